"""The encoding of categories: each column's levels, learned from the data or declared."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb.data import columns, sentinels, variants
from bayes_nb.data.columns import MAX_EXACT_INTEGER, CodedColumn, Column
from bayes_nb.data.dataset import sort_values
from bayes_nb.data.encoding import Encoding, FeatureIndices
from bayes_nb.data.table import Table
from bayes_nb.families import Family
from bayes_nb.families.categorical import CATEGORICAL, MISSING, UNSEEN
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.threads import map_in_threads

MEASURED = "(measured)"
_HEAD_ROW_COUNT = 512  # rows; they usually hold every level, which one fast pass then confirms


@dataclass(frozen=True, eq=False)
class Levels:
    """A column's sorted levels, in an object array, and a mask of those that were `declared`.

    If they are `folded`, each level matches all of its spellings, and blank text is missing.
    """

    values: np.ndarray
    declared: np.ndarray
    folded: bool = False

    @classmethod
    def from_values(cls, seen: Iterable[Any], declared: Iterable[Any] = ()) -> Levels:
        declared = dict.fromkeys(map(columns.normalize_value, declared))
        values = sort_values(declared | dict.fromkeys(map(columns.normalize_value, seen)))
        return cls(
            columns.to_object_array(values), np.array([value in declared for value in values], dtype=bool)
        )

    @classmethod
    def from_column(cls, column: Column, name: Hashable) -> Levels:
        if isinstance(column, CodedColumn) or column.dtype.kind in "mM":
            return cls.from_values(columns.factorize_column(column).drop_unused_levels().levels)
        values = _find_distinct(column)
        if values.dtype.kind == "f":
            if np.isinf(values).any():
                raise ValueError(
                    f"Column {name!r} holds infinity, which is not a level. Use NaN for a missing value."
                )
            return cls.from_values(values[~np.isnan(values)].tolist())
        return cls(values.astype(object), np.zeros(len(values), dtype=bool))

    @classmethod
    def from_folded_column(cls, column: Column, name: Hashable) -> Levels:
        """Return the levels of `column`, each under its most frequent spelling."""
        rarer = variants.find_canonical_spellings(column) if isinstance(column, CodedColumn) else {}
        seen = cls.from_column(column, name).values
        return replace(
            cls.from_values(
                level for level in seen if level not in rarer and variants.normalize_spelling(level) != ""
            ),
            folded=True,
        )

    @cached_property
    def signature(self) -> tuple[list[Any], bytes, bool]:
        """A value that is equal for equal sets of levels."""
        return self.values.tolist(), self.declared.tobytes(), self.folded

    def __or__(self, other: Levels) -> Levels:
        if self.signature == other.signature:
            return self
        if self.folded and other.folded:
            new = (level for level in other.values if self._find_index(level) == UNSEEN)
            return replace(Levels.from_values([*self.values, *new]), folded=True)
        return Levels.from_values(
            [*self.values, *other.values], [*self.values[self.declared], *other.values[other.declared]]
        )

    @cached_property
    def index_by_value(self) -> dict[Hashable, int]:
        return {value: index for index, value in enumerate(self.values)}

    @cached_property
    def _index_by_key(self) -> dict[Hashable, int]:
        return {variants.normalize_spelling(value): index for value, index in self.index_by_value.items()} | {
            "": MISSING
        }

    def _find_index(self, value: Any) -> int:
        """Return the index of any form of a level, such as a date for a datetime; or UNSEEN, or MISSING."""
        value = columns.normalize_value(value)
        if self.folded and value not in self.index_by_value:
            return self._index_by_key.get(variants.normalize_spelling(value), UNSEEN)
        return self.index_by_value.get(value, UNSEEN)

    @cached_property
    def keys(self) -> np.ndarray | None:
        """The levels as floats, or None if floats cannot distinguish them."""
        if not self._types <= {int, float, bool}:
            return None
        ends = self.values[[0, -1]] if len(self.values) else ()
        return self.values.astype(float) if all(abs(end) < MAX_EXACT_INTEGER for end in ends) else None

    @cached_property
    def _types(self) -> set[type]:
        return set(map(type, self.values))

    def locate_subset(self, subset: Levels) -> np.ndarray:
        """Return the indices of the levels of `subset`. An empty subset has one placeholder feature."""
        if subset.signature == self.signature:
            return np.arange(max(len(self.values), 1))
        return np.array([self._find_index(value) for value in subset.values] or [0])

    def encode_column(self, column: Column, start: int, name: Hashable) -> np.ndarray:
        """Return the feature index of each value, counting from `start`."""
        if not isinstance(column, CodedColumn) and column.dtype.kind in "biuf" and self.keys is not None:
            rows = np.ascontiguousarray(column, dtype=float)[:, None]
            return _find_features(rows, self.keys, np.array([0, len(self.keys)]), np.array([start]))[:, 0]
        column = columns.factorize_column(column)
        if len(column.levels) > len(column):
            column = column.drop_unused_levels()
        features = [self.index_by_value.get(level, UNSEEN - start) + start for level in column.levels]
        if UNSEEN in features:
            self.require_same_type(column.drop_unused_levels().levels, name)
            features = [
                index if index < 0 else index + start for index in map(self._find_index, column.levels)
            ]
        return np.array([*features, MISSING], dtype=np.int32).take(column.codes)

    def require_same_type(self, values: np.ndarray, name: Hashable) -> None:
        """Raise ValueError for text among numbers or the reverse, so that "1" is not a new level beside 1."""
        is_text = {issubclass(kind, str) for kind in self._types}
        if len(values) and is_text and is_text.isdisjoint(isinstance(value, str) for value in values):
            raise ValueError(
                f"Column {name!r} holds {values[0]!r}, but its levels are like {self.values[0]!r}."
            )


def _build_declared_levels(levels: Any, name: Hashable) -> Levels:
    """Return the declared `levels`, without any missing value that `unique()` left among them."""
    if isinstance(levels, str | bytes) or not np.iterable(levels):
        raise ValueError(f"The categories of column {name!r} must be a list, not {levels!r}.")
    return Levels.from_values((), [level for level in levels if not columns.is_missing(level)])


def _find_distinct(values: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values. Small integers are counted, which is faster than sorting."""
    values = np.ascontiguousarray(values)
    if values.dtype.kind == "i" and values.min() >= 0 and values.max() < 4 * len(values):
        return np.flatnonzero(np.bincount(values))
    return np.unique(values)


@dataclass(frozen=True, eq=False)
class Categories(Encoding):
    """A column without any level keeps one placeholder feature, so that every column has a Dirichlet."""

    levels: tuple[Levels, ...]

    support = "levels"

    @classmethod
    def from_table(
        cls,
        family: Family,
        table: Table,
        column_indices: np.ndarray,
        declared: Mapping[int, Any],
        folded: Collection[int] = (),
    ) -> Categories:
        declared = {
            index: _build_declared_levels(levels, table.get_column_name(index))
            for index, levels in declared.items()
        }
        indices = column_indices.tolist()

        def collect_levels(part: Table, index: int) -> Levels:
            read_levels = Levels.from_folded_column if index in folded else Levels.from_column
            seen = read_levels(cls._read_values(part, index), part.get_column_name(index))
            if index not in declared:
                return seen
            declared[index].require_same_type(seen.values, part.get_column_name(index))
            return seen | declared[index]

        is_large_matrix = len(table) > 8 * _HEAD_ROW_COUNT and isinstance(table.require_dense(), np.ndarray)
        head = table[:_HEAD_ROW_COUNT] if is_large_matrix else table
        levels = [collect_levels(head, index) for index in indices]
        encoding = cls(family, column_indices, tuple(levels))
        if not is_large_matrix:
            return encoding

        def find_unseen(rows: slice) -> np.ndarray:
            return np.flatnonzero(encoding.encode(table[rows]) == UNSEEN) + rows.start * len(indices)

        flat_indices = np.concatenate(map_in_threads(find_unseen, table.split_rows()))
        unseen_rows, unseen_columns = np.divmod(flat_indices, len(indices))
        for index in np.flatnonzero(np.bincount(unseen_columns)).tolist():
            rows = unseen_rows[unseen_columns == index]
            if len(rows) * len(indices) < len(table):
                levels[index] |= collect_levels(table[rows], indices[index])
            else:  # the whole column is faster to read than so many rows
                levels[index] = collect_levels(table, indices[index])
        return cls(family, column_indices, tuple(levels))

    @staticmethod
    def _read_values(table: Table, column_index: int) -> Column:
        return table.get_column(column_index)

    @cached_property
    def layout(self) -> Layout:
        learned = [
            ~levels.declared if len(levels.values) else np.ones(1, dtype=bool) for levels in self.levels
        ]
        bounds = np.cumsum([0, *map(len, learned)])
        return Layout(int(bounds[-1]), bounds[:-1], np.concatenate(learned))

    @cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray] | None:
        keys = [levels.keys for levels in self.levels if levels.keys is not None]
        if len(keys) < len(self.levels):
            return None
        return np.concatenate(keys), np.cumsum([0, *map(len, keys)])

    def encode(self, table: Table) -> np.ndarray:
        if isinstance(table.require_dense(), np.ndarray) and self._keys is not None:
            return _find_features(self._read_matrix(table), *self._keys, self.layout.starts)
        features = np.empty((len(table), len(self.columns)), dtype=np.int32)
        for index, (column_index, levels, start) in enumerate(
            zip(self.columns, self.levels, self.layout.starts.tolist(), strict=True)
        ):
            values = self._read_values(table, column_index)
            features[:, index] = levels.encode_column(values, start, table.get_column_name(column_index))
        return features

    def _read_matrix(self, table: Table) -> Any:
        return table.to_matrix(self.columns, or_integers=True)

    def merge_features(self, other: Self) -> tuple[Self, FeatureIndices, FeatureIndices]:
        if [levels.signature for levels in self.levels] == [levels.signature for levels in other.levels]:
            return self, None, None
        for column_index, left, right in zip(self.columns.tolist(), self.levels, other.levels, strict=True):
            left.require_same_type(right.values, column_index)
        merged = type(self)(
            self.family, self.columns, tuple(map(Levels.__or__, self.levels, other.levels, strict=True))
        )
        return merged, merged._locate_features(self), merged._locate_features(other)

    def adopt_features(self, other: Self, columns: np.ndarray) -> Self:
        pairs = zip(other.columns.tolist(), other.levels, strict=True)
        shared = {index: levels for index, levels in pairs if index in columns}
        return replace(self, levels=tuple(map(shared.get, self.columns.tolist(), self.levels, strict=True)))

    def _locate_features(self, part: Categories) -> np.ndarray:
        return np.concatenate([
            start + levels.locate_subset(subset)
            for start, levels, subset in zip(self.layout.starts, self.levels, part.levels, strict=True)
        ])  # fmt: skip

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        return self.get_feature_levels()[rows]

    def get_feature_levels(self) -> np.ndarray:
        return np.concatenate(
            [levels.values if len(levels.values) else np.array([None]) for levels in self.levels]
        )


@dataclass(frozen=True, eq=False)
class Signs(Categories):
    """Whether each number is negative, zero or positive."""

    name = "sign"
    is_auxiliary = True
    level_format = "{} {}"  # as in "dose > 0"

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        signs = [levels.values if len(levels.values) else [np.nan] for levels in self.levels]
        return np.concatenate(signs).astype(float)[rows]

    @staticmethod
    def _read_values(table: Table, column_index: int) -> Column:
        return np.sign(
            columns.as_numbers(table.get_column(column_index), table.get_column_name(column_index)),
            dtype=float,
        )

    def _read_matrix(self, table: Table) -> Any:
        return np.sign(super()._read_matrix(table))

    def get_feature_levels(self) -> np.ndarray:
        words = {-1: "< 0", 0: "= 0", 1: "> 0"}
        return columns.to_object_array([words.get(sign) for sign in super().get_feature_levels()])


@dataclass(frozen=True, eq=False)
class Sentinels(Categories):
    """Whether each value of a numeric column was measured, or else which sentinel it is, such as 999."""

    name = "mark"
    is_primary = False

    @classmethod
    def from_values(cls, by_column: Mapping[int, Iterable[sentinels.Sentinel]]) -> Sentinels:
        levels = tuple(Levels.from_values([MEASURED, *sentinels]) for sentinels in by_column.values())
        return cls(CATEGORICAL, np.array(list(by_column), dtype=np.intp), levels)

    def encode(self, table: Table) -> np.ndarray:
        features = np.empty((len(table), len(self.columns)), dtype=np.int32)
        for index, (column_index, levels) in enumerate(zip(self.columns.tolist(), self.levels, strict=True)):
            numbers = columns.as_numbers(table.get_column(column_index), table.get_column_name(column_index))
            codes = np.where(
                np.isnan(numbers),
                sentinels.find_tag_indices(numbers, levels.values),
                levels.index_by_value[MEASURED],
            )
            features[:, index] = np.where(codes < 0, MISSING, codes + self.layout.starts[index])
        return features

    def align_counts(
        self, other: Sentinels | None, counts: np.ndarray | None, class_counts: np.ndarray
    ) -> np.ndarray:
        """Return the `counts` of `other` in these features. Columns that it lacks are all measured."""
        known: dict[Any, np.ndarray] = {(index, MEASURED): class_counts for index in self.columns.tolist()}
        if other is not None and counts is not None:
            known.update(zip(other.get_feature_labels(int), counts.T, strict=True))
        return np.column_stack([known.get(label, 0 * class_counts) for label in self.get_feature_labels(int)])

    def combine_draws(self, drawn: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        return np.where(drawn == MEASURED, earlier, drawn)


@kernel
def _find_features(rows: np.ndarray, keys: np.ndarray, bounds: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return feature indices: by subtraction for levels that are consecutive integers, else by bisection."""
    features = np.empty(rows.shape, dtype=np.int32)
    first = np.zeros(len(starts))
    size = np.zeros(len(starts))
    for j in range(len(starts)):
        column_keys = keys[bounds[j] : bounds[j + 1]]
        consecutive = len(column_keys) > 0
        for index in range(len(column_keys)):
            consecutive &= column_keys[index] == np.floor(column_keys[0]) + index
        if consecutive:
            first[j] = column_keys[0]
            size[j] = len(column_keys)
    for i in range(len(rows)):
        needs_search = False
        for j in range(len(starts)):
            offset = rows[i, j] - first[j]
            is_found = (offset >= 0) & (offset < size[j]) & (rows[i, j] == np.floor(rows[i, j]))
            features[i, j] = np.int32(starts[j]) + np.int32(offset) if is_found else np.int32(UNSEEN)
            needs_search |= not is_found
        for j in range(len(starts) if needs_search else 0):
            x = rows[i, j]
            if x != x:
                features[i, j] = MISSING
            elif size[j] == 0 and bounds[j] < bounds[j + 1]:
                low = bounds[j]
                span = bounds[j + 1] - bounds[j]
                while span > 1:
                    half = span >> 1
                    low += half * (keys[np.uint64(low + half)] <= x)
                    span -= half
                features[i, j] = starts[j] + low - bounds[j] if keys[np.uint64(low)] == x else UNSEEN
    return features
