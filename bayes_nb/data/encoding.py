"""The base class of encodings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bayes_nb.data.table import CHUNK_SIZE, Table
from bayes_nb.families import Family
from bayes_nb.families.protocol import Support
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.rows import SparseRows

type NameGetter = Callable[[int], Hashable]  # a column's name, from its index in the table
type FeatureIndices = np.ndarray | None  # the new index of each feature; None if unchanged


def format_pair_name(get_name: NameGetter, first: int, second: int) -> str:
    """Return the name of a pair of the table's columns."""
    return f"{get_name(first)} × {get_name(second)}"


@dataclass(frozen=True, eq=False)
class Encoding(ABC):
    """Converts some `columns` of a table to the rows that a `family` takes, and names its features."""

    family: Family
    columns: np.ndarray

    support: ClassVar[Support]  # the kind of values that it gives
    name: ClassVar[str | None] = None  # of its variables in ArviZ and PyMC, if not the family's
    level_format: ClassVar[str] = "{}={}"  # a feature with one of its levels
    is_text: ClassVar[bool] = False  # then each level is a word, which users treat as a feature
    is_primary: ClassVar[bool] = True  # False if another encoding covers the same values
    takes_logarithms: ClassVar[bool] = False  # then a density of the user's values needs a Jacobian
    is_auxiliary: ClassVar[bool] = False  # then its levels are derived, and have an effect only if they vary

    def validate(self, width: int) -> None:
        """Raise ValueError if a loaded field is invalid for a table of `width` columns."""
        if (np.diff(self.columns) <= 0).any():
            raise ValueError("Invalid columns of an encoding: expected ascending indices.")

    # Encoding rows

    @cached_property
    def layout(self) -> Layout:
        """The features of each column; by default there is one."""
        return Layout(len(self.columns), np.arange(len(self.columns)))

    @property
    def has_levels(self) -> bool:
        """Whether the values are levels, and not numbers."""
        return self.support in ("binary", "levels")

    @abstractmethod
    def encode(self, table: Table) -> Any:
        """Return the family's rows, with every value validated."""

    def encode_cached(self, table: Table) -> Any:
        """As `encode`, but cached if the table `caches_encoded`. The rows must not be modified."""
        if (rows := table.encoded.get(self)) is None:
            rows = self.encode(table)
        if table.caches_encoded:
            table.encoded[self] = rows
        return rows

    def encode_to_score(self, table: Table, linear: bool) -> Any:
        """As `encode`, for the log predictive alone. If that is `linear`, the rows need no normalization."""
        return self.encode(table)

    def encode_dense(self, table: Table) -> np.ndarray:
        """Return the encoded rows as a dense array. For few columns only."""
        rows = self.encode_cached(table)
        return rows.to_dense(len(self.columns)) if isinstance(rows, SparseRows) else rows

    def encode_indices(self, table: Table) -> np.ndarray:
        """For an encoding with levels, return the feature index of each value, or a negative code."""
        return self.encode_cached(table)

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        """Return simulated rows in the form of the user's input, (rows, columns)."""
        return rows.to_dense(len(self.columns)) if isinstance(rows, SparseRows) else rows

    def combine_draws(self, drawn: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Combine a decoded column with an `earlier` encoding's draw; by default a magnitude times a sign."""
        return drawn * earlier

    @property
    def untransformed(self) -> Encoding:
        """The encoding of the same numbers on their original scale."""
        return self

    # Counting rows

    def encode_for_sums(self, table: Table) -> Any:
        """As `encode`, for values that will only be summed. It may defer validation to `check_sums`."""
        return self.encode(table)

    def check_sums(self, statistics: Any, table: Table) -> None:  # noqa: B027
        """Raise ValueError if `statistics` show a value that `encode` would have rejected."""

    def get_chunk_size(self, table: Table) -> int:
        """Return the number of values to sum at a time."""
        return CHUNK_SIZE

    def merge_features(self, other: Self) -> tuple[Self, FeatureIndices, FeatureIndices]:
        """Return an encoding with the features of both, and the indices of each one's features in it."""
        return self, None, None

    def adopt_features(self, other: Self, columns: np.ndarray) -> Self:
        """Return the encoding with the features that `other` has for `columns`, which both encode."""
        return self

    # Selecting features, with their statistics

    def select_used_features(self, statistics: Any) -> tuple[Encoding, Any]:
        """Return the features that the model uses. Others are counted as later rows may make them common."""
        return self, statistics

    @property
    def source_indices(self) -> np.ndarray | slice:
        """The indices of its features among those that were counted, after a selection of them."""
        return slice(None)

    def split_parts(self, statistics: Any) -> list[tuple[str, Encoding, Any]]:
        """Return the title, encoding and statistics of each part of a document that has a temperature."""
        return [(self.family.name, self, statistics)]

    def sort_features(self, statistics: Any) -> tuple[Encoding, Any]:
        """Return the encoding and `statistics` in an order that discloses nothing of the rows, for saving."""
        return self, statistics

    # Naming features

    def get_feature_columns(self) -> np.ndarray:
        """Return the index in the table of each feature's column."""
        return self.columns[self.layout.column_indices]

    def get_feature_levels(self) -> np.ndarray | None:
        """Return each feature's level or word; None if each feature is a whole column."""
        return None

    def get_feature_labels(self, get_name: NameGetter) -> list[Hashable]:
        """Return each feature's column name, or its (name, level) pair."""
        names = [get_name(index) for index in self.get_feature_columns()]
        levels = self.get_feature_levels()
        return names if levels is None else list(zip(names, levels, strict=True))

    def describe_column(self, index: int, get_name: NameGetter) -> tuple[Hashable, int | None]:
        """Return the name of an encoded column, and the index of the table's column for it, if any."""
        return get_name(int(self.columns[index])), int(self.columns[index])
