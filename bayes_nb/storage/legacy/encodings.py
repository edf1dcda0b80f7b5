"""The derived encodings of format 1 and 2 calibrations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_nb.data.encoding import Encoding, NameGetter, format_pair_name
from bayes_nb.data.table import Table
from bayes_nb.data.validation import (
    MAX_FLOAT,
    check_array,
    check_derived_columns,
    check_encoding,
    check_sources,
    require_valid,
)
from bayes_nb.families.categorical import MISSING
from bayes_nb.families.statistics import Layout

_KNOT_COUNT = 32
_PERIODS = {"time of day": (1, 12), "weekday": (7, 7), "season": (365.2425, 12)}  # days, levels


def _build_layout(sizes: np.ndarray) -> Layout:
    return Layout(int(sizes.sum()), np.cumsum(sizes) - sizes)


@dataclass(frozen=True, eq=False)
class Bins(Encoding):
    """Quantile bins. `edges` is (columns, bins - 1), padded with infinity where a column has fewer."""

    source: Encoding
    edges: np.ndarray

    support = "levels"
    is_primary = False
    smoothing = 1.0

    @cached_property
    def layout(self) -> Layout:
        return _build_layout(np.isfinite(self.edges).sum(axis=1) + 1)

    @property
    def title(self) -> str:
        return f"{self.edges.shape[1] + 1} bins"

    def encode(self, table: Table) -> np.ndarray:
        values = self.source.encode_dense(table)
        features = sum((values > edges for edges in self.edges.T), self.layout.starts)
        return np.where(np.isnan(values), MISSING, features).astype(np.int32, order="C")

    def validate(self, width: int) -> None:
        check_derived_columns([self.source], self, width)
        check_array(self.edges, "the edges of bins", "f", (len(self.columns), None), high=np.inf)


@dataclass(frozen=True, eq=False)
class Cycle(Encoding):
    """The phase of each date in the day, the week or the year, as a level."""

    source: Encoding
    title: str

    support = "levels"
    is_primary = False
    smoothing = 1.0

    @cached_property
    def layout(self) -> Layout:
        return _build_layout(np.full(len(self.columns), _PERIODS[self.title][1]))

    def encode(self, table: Table) -> np.ndarray:
        day_count, level_count = _PERIODS[self.title]
        levels = np.floor(self.source.encode(table) * (level_count / day_count) + 1e-9) % level_count
        return np.nan_to_num(levels + self.layout.starts, nan=MISSING).astype(np.int32)

    def validate(self, width: int) -> None:
        check_derived_columns([self.source], self, width)


@dataclass(frozen=True, eq=False)
class Decorrelated(Encoding):
    """Normal scores, whitened symmetrically so that each stays closest to its own column.

    `knots` and their normal `scores` are (columns, knots). `precision` is that of the scores.
    """

    sources: tuple[Encoding, ...]
    knots: np.ndarray
    scores: np.ndarray
    precision: np.ndarray
    whitening: np.ndarray

    support = "real"
    is_primary = False
    title = "decorrelated"

    def encode(self, table: Table) -> np.ndarray:
        values = np.hstack([source.encode_dense(table) for source in self.sources])
        scores = np.column_stack(list(map(np.interp, values.T, self.knots, self.scores, strict=True)))
        is_constant = self.knots[:, -1] <= self.knots[:, 0]
        is_missing = np.isnan(values) | is_constant
        scores[is_missing] = 0
        self._impute_scores(scores, is_missing & ~is_constant)
        # An imputed value is scored too, because the whitened columns' evidence cancels only in their sum.
        whitened = scores @ self.whitening
        whitened[:, is_constant] = np.nan
        whitened[is_missing.all(axis=1)] = np.nan
        return whitened

    def _impute_scores(self, scores: np.ndarray, is_missing: np.ndarray) -> None:
        """Replace the zeros that are missing by their conditional means, given the rest of the row."""
        missing_counts = is_missing.sum(axis=1)
        for count in np.unique(missing_counts[missing_counts > 0]):
            rows = np.flatnonzero(missing_counts == count)
            indices = np.nonzero(is_missing[rows])[1].reshape(-1, count)
            gradient = np.take_along_axis(scores[rows] @ self.precision, indices, axis=1)[..., None]
            precision = self.precision[indices[:, :, None], indices[:, None]]
            scores[rows[:, None], indices] = -np.linalg.solve(precision, gradient)[..., 0]

    def validate(self, width: int) -> None:
        column_count = len(self.columns)
        check_derived_columns(self.sources, self, width)
        for values in (self.knots, self.scores):
            check_array(values, "the quantiles of the numbers", "f", (column_count, _KNOT_COUNT))
        for values in (self.precision, self.whitening):
            check_array(values, "the correlations of the numbers", "f", (column_count, column_count))


@dataclass(frozen=True, eq=False)
class MissingIndicators(Encoding):
    """Whether each value is present or missing. In a row of an unusual pattern, missing ones are skipped.

    `rates` are the probabilities of a missing value, (training classes, columns of the `sources`). A pattern
    is usual if its negative log probability is at most `limit` in some class.
    """

    sources: tuple[Encoding, ...]
    rates: np.ndarray
    limit: float

    support = "levels"
    is_primary = False
    smoothing = 1.0
    title = "gaps"  # as release 0.2.0 named the view in `weights_`

    @cached_property
    def layout(self) -> Layout:
        return _build_layout(np.full(len(self.columns), 2))

    @cached_property
    def _source_columns(self) -> np.ndarray:
        return np.unique(np.concatenate([source.columns for source in self.sources]))

    def encode(self, table: Table) -> np.ndarray:
        # A value is missing if no source can read it: a zero has no logarithm, but it has a sign.
        is_missing = np.ones((len(table), table.width), dtype=bool)
        for source in self.sources:
            is_missing[:, source.columns] &= (
                source.encode_indices(table) == MISSING
                if source.has_levels
                else np.isnan(source.encode_dense(table))
            )
        log_probabilities = is_missing[:, self._source_columns] @ np.log(self.rates / (1 - self.rates)).T
        log_probabilities += np.log1p(-self.rates).sum(axis=1)
        is_unusual = -log_probabilities.max(axis=1, keepdims=True) > self.limit
        indicators = is_missing[:, self.columns]
        features = np.where(indicators & is_unusual, MISSING, indicators + self.layout.starts)
        return features.astype(np.int32, order="C")

    def validate(self, width: int) -> None:
        columns = np.unique(check_sources(self.sources, width))
        check_array(self.rates, "the missing rates", "f", (None, len(columns)), 1e-300, 1 - 1e-16)
        has_valid_columns = np.array_equal(np.intersect1d(columns, self.columns), self.columns)
        require_valid(len(self.rates) and has_valid_columns, "the columns with missing values")
        require_valid(0 <= self.limit <= MAX_FLOAT, "the limit on missing values")


@dataclass(frozen=True, eq=False)
class CoarseLevels(Encoding):
    """Each column as one of `sizes` levels: bins, or its most frequent categories and the rest."""

    sources: tuple[Encoding, ...]
    level_tables: tuple[np.ndarray, ...]  # by feature index, followed by entries for the negative codes
    sizes: np.ndarray

    support = "levels"

    def encode(self, table: Table) -> np.ndarray:
        """Return levels, and not feature indices."""
        lookups = zip(self.sources, self.level_tables, strict=True)
        return np.hstack([levels[source.encode_indices(table)] for source, levels in lookups])

    def validate(self, width: int) -> None:
        check_derived_columns(self.sources, self, width)
        check_array(self.sizes, "the numbers of coarse levels", "i", (len(self.columns),), 1, 1 << 10)
        source_sizes = np.split(self.sizes, np.cumsum([len(source.columns) for source in self.sources]))
        for source, levels, sizes in zip(self.sources, self.level_tables, source_sizes[:-1], strict=True):
            check_array(levels, "the coarse levels", "i", (source.layout.size + 2,), -1)
            limits = np.append(sizes[source.layout.column_indices], [0, 0])
            require_valid((levels < limits).all(), "a coarse level")


@dataclass(frozen=True, eq=False)
class Pairs(Encoding):
    """For all `pairs` of coarse columns: the joint levels, then the first columns', then the second ones'.

    All three are missing where either column is. Only format 1 calibrations have this encoding.
    """

    coarse: CoarseLevels
    pairs: np.ndarray

    support = "levels"
    is_primary = False
    title = "pair"

    def describe_column(self, index: int, get_name: NameGetter) -> tuple[str, None]:
        return format_pair_name(get_name, *self.coarse.columns[self.pairs[index % len(self.pairs)]]), None

    @cached_property
    def layout(self) -> Layout:
        first, second = self.coarse.sizes[self.pairs.T]
        return _build_layout(np.concatenate([first * second, first, second]))

    @property
    def smoothing(self) -> np.ndarray:
        """The margins get the prior strength of the joint table, so that they are its margins exactly."""
        first, second = self.coarse.sizes[self.pairs.T]
        return np.concatenate([np.ones_like(first), second, first])[self.layout.column_indices]

    def encode(self, table: Table) -> np.ndarray:
        first, second = np.moveaxis(self.coarse.encode(table)[:, self.pairs], 2, 0)
        levels = np.hstack([first * self.coarse.sizes[self.pairs[:, 1]] + second, first, second])
        is_present = np.tile((first >= 0) & (second >= 0), 3)
        return np.where(is_present, levels + self.layout.starts, MISSING).astype(np.int32, order="C")

    def validate(self, width: int) -> None:
        pair_count, remainder = divmod(len(self.columns), 3)
        check_encoding(self.coarse, width)
        require_valid(isinstance(self.coarse, CoarseLevels) and remainder == 0, "the pairs")
        check_array(self.pairs, "the pairs", "i", (pair_count, 2), 0, len(self.coarse.columns) - 1)
