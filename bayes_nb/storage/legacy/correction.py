"""Signed corrections: a linear term that is added to the weighted views.

    score[class] += Σ coefficient[feature, class] · feature(row)        coefficient ~ Normal(0, τ²)

With τ = 0 the model is Naive Bayes, and with a large τ it is logistic regression. A feature belongs to one
column or to one pair of columns, so a prediction is still a sum of terms that can be named.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_sources, require_valid


@dataclass(frozen=True, eq=False)
class Basis:
    """The features that corrections are linear in. Each is zero where its value is missing or unseen.

    Feature f reads column `value_indices[f]` of the concatenated `sources`. It is (v - centre) · scale, where
    v is the number clipped to [low, high]; or, where low equals high, an indicator of that level. After these
    come the products of the `pairs` of features, (products, 2), times `pair_scale`.
    """

    sources: tuple[Encoding, ...]
    value_indices: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    pairs: np.ndarray
    pair_scale: np.ndarray

    def __len__(self) -> int:
        return len(self.value_indices) + len(self.pairs)

    @cached_property
    def source_columns(self) -> np.ndarray:
        """The table's column index for each column of the concatenated `sources`."""
        return np.concatenate([np.zeros(0, dtype=int), *(source.columns for source in self.sources)])

    @cached_property
    def columns(self) -> np.ndarray:
        """The table's two columns of each feature, (features, 2). They differ only in a product."""
        single_columns = self.source_columns[self.value_indices]
        return np.vstack([np.column_stack([single_columns, single_columns]), single_columns[self.pairs]])

    def compute_features(self, values: np.ndarray) -> np.ndarray:
        """Return the features, (rows, features), from the result of `encode_sources`."""
        values = values[:, self.value_indices]
        basis = np.where(self.low == self.high, values == self.low, np.clip(values, self.low, self.high))
        features = np.where(np.isnan(values), 0, (basis - self.centre) * self.scale)
        first, second = self.pairs.T
        return np.hstack([features, self.pair_scale * features[:, first] * features[:, second]])


def encode_sources(sources: tuple[Encoding, ...], table: Table) -> np.ndarray:
    """Return numbers, or feature indices of levels, with NaN for missing or unseen ones, (rows, columns)."""
    blocks = [np.zeros((len(table), 0))]
    for source in sources:
        if source.has_levels:
            indices = source.encode_indices(table)
            blocks.append(np.where(indices < 0, np.nan, indices))
        else:
            blocks.append(source.encode_dense(table))
    return np.hstack(blocks)


@dataclass(frozen=True, eq=False)
class Correction:
    """The `coefficients`, (features, classes), and their error.

    Along the orthogonal `axes` through `origin`, a class's coefficients have independent errors with
    `variances`, (axes, classes). `proportion` is the corrections' part of the variation in scores.
    `effective_parameters` and `prior_sd`, which is τ, are only kept to be saved again.
    """

    basis: Basis
    coefficients: np.ndarray
    origin: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    effective_parameters: np.ndarray
    prior_sd: float
    proportion: float

    def compute_variances(self, features: np.ndarray, known_proportion: np.ndarray) -> np.ndarray:
        """Return the variance of each correction, (rows, classes). The origin scales like the offsets."""
        return np.square((features - known_proportion[:, None] * self.origin) @ self.axes) @ self.variances

    def expand_classes(self, class_indices: np.ndarray, class_count: int) -> Correction:
        """Return the correction among more classes. A new one has mean zero and the largest variance."""
        coefficients = np.zeros((len(self.basis), class_count))
        variances = np.repeat(self.variances.max(axis=1, keepdims=True), class_count, axis=1)
        coefficients[:, class_indices] = self.coefficients
        variances[:, class_indices] = self.variances
        return replace(self, coefficients=coefficients, variances=variances)

    def validate(self, statistics: TableStatistics) -> None:
        basis = self.basis
        field_name = "the features of the corrections"
        check_array(
            basis.value_indices,
            field_name,
            "i",
            (None,),
            0,
            len(check_sources(basis.sources, statistics.width)) - 1,
        )
        for values in (basis.low, basis.high, basis.centre, basis.scale):
            check_array(values, field_name, "f", basis.value_indices.shape)
        check_array(basis.pairs, field_name, "i", (None, 2), 0, len(basis.value_indices) - 1)
        check_array(basis.pair_scale, field_name, "f", (len(basis.pairs),))
        size = len(basis)
        class_count = len(statistics.classes)
        check_array(self.coefficients, "the corrections", "f", (size, class_count))
        check_array(self.variances, "the variances of the corrections", "f", (size, class_count), 0)
        check_array(self.axes, "the axes of the corrections", "f", (size, size))
        for values in (self.origin, self.effective_parameters):
            check_array(values, field_name, "f", (size,))
        require_valid(0 <= self.proportion <= 1, "the proportion of the corrections")
