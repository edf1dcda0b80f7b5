"""One term of the Naive Bayes product: an encoding of some columns, with its posterior."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_nb.data.columns import to_object_array
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.families import Family, Posterior
from bayes_nb.model.stated import NamedFeatures
from bayes_nb.priors import Priors

type EncodedRows = dict[Encoding, Any]  # the rows of each encoding, which several factors may share

POOLED_LABEL = "(all others)"


@dataclass(frozen=True, eq=False)
class Factor:
    """log p(some columns | class).

    `training` names the columns. A marginal keeps the `parent` factor that it came from, and `index_map` from
    the parent's features to its own.
    """

    name: str
    encoding: Encoding
    posterior: Posterior
    training: TableStatistics
    parent: Factor | None = None
    index_map: np.ndarray | None = None

    @classmethod
    def from_statistics(
        cls,
        name: str,
        encoding: Encoding,
        statistics: Any,
        training: TableStatistics,
        priors: Priors,
        plug_in: bool = False,
    ) -> Factor:
        """Return the conjugate update of `priors` by an encoding's `statistics`."""
        return cls(
            name,
            encoding,
            NamedFeatures(encoding, training).compute_posterior(statistics, priors, plug_in),
            training,
        )

    @property
    def family(self) -> Family:
        return self.encoding.family

    # Marginals

    def compute_marginal(self, mask: np.ndarray) -> Factor:
        """Return the exact marginal posterior of the features in `mask`."""
        if mask.all():
            return self
        posterior, index_map = self.posterior.compute_marginal(mask)
        if self.index_map is not None:
            index_map = np.append(index_map, -1)[self.index_map]
        return replace(self, posterior=posterior, parent=self.parent or self, index_map=index_map)

    def select_most_frequent(self, count: int, table: Table | None = None) -> Factor:
        """Return the marginal of about `count` features: any words of `table`, then the most frequent."""
        if self.posterior.layout.size <= count:
            return self
        rows = None if table is None else self.encode_dense(table)
        return self.compute_marginal(self.posterior.select_most_frequent(count, rows))

    def encode_dense(self, table: Table) -> np.ndarray:
        """Return the encoded rows in the layout of this factor's posterior, which may be a marginal."""
        index_map = np.arange(self.posterior.layout.size) if self.index_map is None else self.index_map
        return (self.parent or self).posterior.to_marginal_rows(self.encoding.encode(table), index_map)

    # Names

    @property
    def features(self) -> np.ndarray:
        """For each feature, the name of its column; or its word, if the text has no column name."""
        return self._features_and_levels[0]

    @property
    def levels(self) -> np.ndarray | None:
        """For each feature, its level or word; None if `features` identifies it."""
        return self._features_and_levels[1]

    @cached_property
    def _features_and_levels(self) -> tuple[np.ndarray, np.ndarray | None]:
        if self.parent is None or self.index_map is None:
            training = self.training
            levels = self.encoding.get_feature_levels()
            if levels is not None and training.get_column_name(0) is None:
                return levels, None
            names = (
                to_object_array(training.names)
                if training.names
                else np.arange(training.width).astype(object)
            )
            return names[self.encoding.get_feature_columns()], levels
        kept = np.flatnonzero(self.index_map >= 0)
        _, first, member_counts = np.unique(self.index_map[kept], return_index=True, return_counts=True)
        features = self.parent.features[kept[first]]
        levels = self.parent.levels
        levels = None if levels is None else levels[kept[first]]
        (features if levels is None else levels)[member_counts > 1] = POOLED_LABEL
        return features, levels

    @cached_property
    def labels(self) -> list[str]:
        """A unique string for each feature."""
        if self.levels is None:
            return make_unique(self.features, " #")
        return make_unique(
            map(self.encoding.level_format.format, self.features, self.levels, strict=True), " #"
        )

    def convert_to_variables(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return drawn `parameters` by variable name, with logarithms converted back."""
        reported = {}
        for key, values in parameters.items():
            name = key.removeprefix("log_")
            selected = values[..., self.posterior.reported_features]
            reported[f"{self.name}_{name}"] = selected if name == key else np.exp(selected)
        return reported

    @cached_property
    def variable_names(self) -> dict[str, str]:
        """The name of each reported variable, by parameter key."""
        keys = (key.removeprefix("log_") for key in self.posterior.parameter_keys)
        return {key: f"{self.name}_{key}" for key in keys}

    @property
    def axis(self) -> tuple[str, list[Any]]:
        """The name and the labels of the last dimension of the reported variables."""
        if self.levels is not None and self.posterior.reported_features == slice(None):
            return f"{self.name}_level", self.labels
        return f"{self.name}_feature", build_coordinate(self.features[self.posterior.reported_features])

    @property
    def column_axis(self) -> tuple[str, list[Any]]:
        """The name and the labels of the dimension that indexes the values of a row."""
        if self.family.has_length:
            return self.axis
        return f"{self.name}_feature", build_coordinate(self.features[self.posterior.layout.starts])


def build_coordinate(names: np.ndarray) -> list[Any]:
    """Return labels for ArviZ and PyMC, which accept numbers or booleans of one type, or else strings."""
    labels = names.tolist()
    return labels if set(map(type, labels)) in ({int}, {float}, {bool}) else make_unique(labels, " #")


def make_unique(names: Iterable[Any], separator: str) -> list[str]:
    """Return `names` as strings, with `separator` and an ordinal appended to each duplicate."""
    counts: Counter[str] = Counter()
    numbered = []
    for name in map(str, names):
        counts[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name}{separator}{counts[name]}")
    return numbered


def encode_factors(factors: Sequence[Factor], table: Table, only_to_score: bool = False) -> EncodedRows:
    """Return the encoded rows of the factors. Each encoding is evaluated once."""
    encoded: EncodedRows = {}
    for factor in factors:
        if (encoding := factor.encoding) not in encoded:
            is_linear = factor.posterior.is_linear
            encoded[encoding] = (
                encoding.encode_to_score(table, is_linear) if only_to_score else encoding.encode_cached(table)
            )
    return encoded


def format_columns(statistics: TableStatistics, columns: np.ndarray) -> Any:
    """Return a single column's name, or else the number of columns as text."""
    name = statistics.get_column_name(columns[0])
    return f"{len(columns):,} columns" if len(columns) > 1 else "text" if name is None else name
