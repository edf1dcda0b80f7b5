"""A summary of the training rows that holds none of them, from which synthetic rows are drawn.

Calibration needs rows, and a model file has none. So it keeps a histogram of every column for each subclass
of similar rows, and the cross products of the columns in each class. Synthetic rows have exactly those
histograms, and their values are swapped within a subclass until the cross products match (after Iman and
Conover 1982). They let saved models be merged and updated as if their rows were available.

As in statistical disclosure control, bins and subclasses hold several rows and cross products are rounded, so
that no row is disclosed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.marginals import BinnedValues, Histogram, TermTable, bin_levels, bin_numbers
from bayes_nb.data.numbers import Days
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Names, Table
from bayes_nb.numerics.compiled import kernel

_ROUNDING_ROW_COUNT = 2
_MIN_DETAIL = 30
_MIN_CLASS_SIZE = 8  # rows; smaller classes pool their cross products
MIN_SUBCLASS_SIZE = 10  # rows
_MAX_TERM_COUNT = 1_000  # along one side of a matrix of cross products
_MAX_PRODUCT_COUNT = 4_000_000  # in all the matrices
_MAX_SWEEP_COUNT = 80  # swaps that are proposed for each value
_MAX_SWAP_COST = 1e9  # rows × columns² × sweeps
# Simulated annealing: the mean increase in the squared residuals that the first and the last sweep accept.
_TEMPERATURE_RANGE = 30.0, 0.3


@dataclass(frozen=True, eq=False)
class Sketch:
    """A `Histogram` for each column, or None; and the rounded cross `products` of each group of classes.

    The histograms count subclasses, which have `sizes` rows and belong to the classes in `parents`. Without
    products, synthetic rows have only the right marginal distributions, and cannot be calibrated on.
    """

    classes: np.ndarray
    histograms: tuple[Histogram | None, ...]
    parents: np.ndarray
    sizes: np.ndarray
    total_row_count: int
    products: np.ndarray | None = None

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        row_indices: np.ndarray,
        subclasses: np.ndarray | None,
        statistics: TableStatistics,
        rows_seen: int,
    ) -> Sketch:
        """Summarize the rows at `row_indices`, which represent `rows_seen` rows. Text columns are skipped."""
        subclasses = _merge_small_subclasses(
            data.labels if subclasses is None else subclasses, data.labels, row_indices
        )
        _, first, subclasses, sizes = np.unique(subclasses, True, True, True)
        binned_columns = _bin_columns(data.table, row_indices, statistics)
        by_column = {
            index: histogram.count_rows(binned, subclasses, len(sizes))
            for index, (histogram, binned) in binned_columns.items()
        }
        histograms = tuple(map(by_column.get, range(data.table.width)))
        sketch = cls(data.classes, histograms, data.labels[row_indices[first]], sizes, rows_seen)
        if not binned_columns:
            return sketch
        term, value = sketch._evaluate_terms([binned for _, binned in binned_columns.values()], subclasses)
        products = sketch._compute_products(term, value, subclasses) / sketch._steps
        return replace(sketch, products=products.round().astype(np.int32))

    def draw_synthetic_rows(self, names: Names | None, rng: np.random.Generator) -> Dataset:
        """Return synthetic rows of weight 1. A column without a histogram is missing."""
        subclasses = np.repeat(np.arange(len(self.sizes)), self.sizes)
        drawn = [histogram.draw_column(rng) for histogram in self.histograms if histogram is not None]
        order = np.repeat(np.arange(len(subclasses))[:, None], len(drawn), axis=1)
        if self.products is not None:
            term, value = self._evaluate_terms([values for _, values in drawn], subclasses)
            residuals = self._compute_products(term, value, subclasses) - self.products * self._steps
            first = (np.cumsum(self.sizes) - self.sizes)[subclasses]
            sweep_cost = term.size * len(self._correlated_histograms)
            sweep_count = int(np.clip(_MAX_SWAP_COST / sweep_cost, _MAX_SWEEP_COUNT / 8, _MAX_SWEEP_COUNT))
            for temperature in np.geomspace(*_TEMPERATURE_RANGE, sweep_count):
                partners = first[:, None] + rng.integers(self.sizes[subclasses, None], size=term.shape)
                slack = rng.exponential(temperature, term.shape)
                _swap_values(order, term, value, partners, slack, self._groups[subclasses], residuals)
        shuffled = (column[rows] for (column, _), rows in zip(drawn, order.T, strict=True))
        values = tuple(
            np.full(len(order), np.nan) if histogram is None else next(shuffled)
            for histogram in self.histograms
        )
        labels = self.parents[subclasses]
        return Dataset(Table(values, len(values), names), self.classes, labels, np.ones(len(labels)))

    @property
    def products_shape(self) -> tuple[int, ...]:
        return *self._magnitudes.shape, self._magnitudes.shape[1]

    @cached_property
    def _correlated_histograms(self) -> list[Histogram]:
        """The columns that have cross products. Any others are correlated only through the subclasses."""
        return [histogram for histogram in self.histograms if histogram is not None][: _MAX_TERM_COUNT // 2]

    @cached_property
    def _widths(self) -> list[int]:
        """The number of terms of each column."""
        max_width = _MAX_TERM_COUNT // len(self._correlated_histograms)
        return [min(histogram.term_count, max_width) for histogram in self._correlated_histograms]

    @cached_property
    def _groups(self) -> np.ndarray:
        """The index of each subclass's matrix of cross products. The first matrix is the pooled one."""
        is_separate = np.bincount(self.parents, self.sizes) >= _MIN_CLASS_SIZE
        is_separate &= is_separate.sum() * sum(self._widths) ** 2 <= _MAX_PRODUCT_COUNT
        return (np.cumsum(is_separate) * is_separate)[self.parents]

    @cached_property
    def _term_tables(self) -> list[TermTable]:
        members = np.arange(self._groups.max() + 1)[:, None] == self._groups
        return [
            TermTable.from_histogram(histogram, members @ histogram.counts.astype(float), width)
            for histogram, width in zip(self._correlated_histograms, self._widths, strict=True)
        ]

    @cached_property
    def _magnitudes(self) -> np.ndarray:
        """The size of each term's values, (groups, terms)."""
        return np.hstack([table.magnitude for table in self._term_tables])

    @cached_property
    def _steps(self) -> np.ndarray:
        """The rounding step of each cross product: 2 + detail / n rows, in a group of n.

        The many products of a few rows would disclose them, especially where columns have many levels.
        """
        levels = np.column_stack(
            [1 / (table.magnitude**-4).sum(axis=1).clip(1e-3) for table in self._term_tables]
        )
        detail = np.maximum(_MIN_DETAIL, (levels**2).sum(axis=1) / 2)
        group_sizes = np.maximum(np.bincount(self._groups, self.sizes), _MIN_CLASS_SIZE)
        rows = _ROUNDING_ROW_COUNT + detail / group_sizes
        return rows[:, None, None] * self._magnitudes[:, :, None] * self._magnitudes[:, None]

    def _evaluate_terms(
        self, binned: list[BinnedValues], subclasses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the term of each binned value and its value in that term, both (rows, columns)."""
        groups = self._groups[subclasses]
        pairs = (table(column, groups) for table, column in zip(self._term_tables, binned, strict=False))
        terms, values = zip(*pairs, strict=True)
        return np.column_stack(terms) + np.cumsum(self._widths) - self._widths, np.column_stack(values)

    def _compute_products(self, term: np.ndarray, value: np.ndarray, subclasses: np.ndarray) -> np.ndarray:
        products = np.zeros(self.products_shape)
        _add_products(term, value, self._groups[subclasses], products)
        return products + products.swapaxes(1, 2)


def _merge_small_subclasses(
    subclasses: np.ndarray, labels: np.ndarray, row_indices: np.ndarray
) -> np.ndarray:
    """Return the subclasses at `row_indices`. One with too few rows joins the largest of its class."""
    sizes = np.bincount(subclasses[np.unique(row_indices)], minlength=subclasses.max() + 1)[subclasses]
    largest = np.zeros(labels.max() + 1, dtype=np.intp)
    by_size = np.argsort(sizes, kind="stable")
    largest[labels[by_size]] = subclasses[by_size]
    return np.where(sizes < MIN_SUBCLASS_SIZE, largest[labels], subclasses)[row_indices]


def _bin_columns(
    table: Table, row_indices: np.ndarray, statistics: TableStatistics
) -> dict[int, tuple[Histogram, BinnedValues]]:
    """Return, by ascending column index, a histogram without counts and the binned `row_indices`."""
    distinct, inverse = np.unique(row_indices, return_inverse=True)  # so that one repeated row fills no bin
    binned_columns: dict[int, tuple[Histogram, BinnedValues]] = {}
    narrow = (encoding for encoding in statistics.by_encoding if not encoding.family.has_length)
    # Numbers come first, as their signs and sentinels are levels of the same columns.
    for encoding in sorted(narrow, key=lambda encoding: encoding.support == "levels"):
        for index in set(encoding.columns.tolist()) - set(binned_columns):
            column = table.get_column(index)[distinct]
            column = columns.as_times(column, None) if isinstance(encoding, Days) else column
            is_boolean = encoding.support == "binary" and (
                isinstance(column, CodedColumn) or column.dtype == bool
            )
            compute_bins = bin_levels if is_boolean or encoding.support == "levels" else bin_numbers
            histogram, values = compute_bins(column)
            binned_columns[index] = histogram, BinnedValues(values.bins[inverse], values.offsets[inverse])
    return dict(sorted(binned_columns.items()))


@kernel
def _add_products(term: np.ndarray, value: np.ndarray, group: np.ndarray, products: np.ndarray) -> None:
    """Add the products of different columns, below the diagonal."""
    for i in range(len(term)):
        for j in range(term.shape[1]):
            row = products[group[i], term[i, j]]
            factor = value[i, j]
            for m in range(j):
                row[np.uint64(term[i, m])] += factor * value[i, m]


@kernel
def _swap_values(
    order: np.ndarray,
    term: np.ndarray,
    value: np.ndarray,
    partners: np.ndarray,
    slack: np.ndarray,
    group: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Swap each value with its partner's, unless the squared `residuals` grow by more than its `slack`.

    Accepting only improvements would match the products with a few extreme rows among many of low variance.
    """
    row_count, width = term.shape
    for j in range(width):
        for a in range(row_count):
            b = partners[a, j]
            residual = residuals[group[a]]
            s = term[a, j]
            t = term[b, j]
            u = value[a, j]
            v = value[b, j]
            if s == t and u == v:
                continue
            slope = curvature = 0.0
            for m in range(width):
                if m != j:
                    p = np.uint64(term[a, m])
                    q = np.uint64(term[b, m])
                    x = value[a, m]
                    y = value[b, m]
                    change_a = v * residual[t, p] - u * residual[s, p]
                    change_b = v * residual[t, q] - u * residual[s, q]
                    slope += x * change_a - y * change_b
                    curvature += (x - y) ** 2 if p == q else x * x + y * y
            if 2 * slope + curvature * ((u - v) ** 2 if s == t else u * u + v * v) > slack[a, j]:
                continue
            for m in range(width):
                if m != j:
                    for changed, change in ((t, v), (s, -u)):
                        for other, amount in ((term[a, m], value[a, m]), (term[b, m], -value[b, m])):
                            residual[changed, other] += change * amount
                            residual[other, changed] += change * amount
            term[a, j], term[b, j] = term[b, j], term[a, j]
            value[a, j], value[b, j] = value[b, j], value[a, j]
            order[a, j], order[b, j] = order[b, j], order[a, j]
