"""The training range of each number.

A value beyond it is evidence as strong as the range's edge, so risk never reverses. A value far beyond it is
more likely to be in a wrong unit than real, and is skipped.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_nb.calibration.constants import MAX_KNOT_COUNT, RANGE_FACTOR
from bayes_nb.data import columns
from bayes_nb.data.disclosure import find_small_columns
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_sources
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.threads import map_row_chunks


class RangeCheck(NamedTuple):
    """A table with its values `clipped`, with the skipped ones `blanked`, and with both, which is `usable`.

    `is_skipped` is (rows, columns).
    """

    clipped: Table
    blanked: Table
    usable: Table
    is_skipped: np.ndarray


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each of the `sources`: the `edges` of the range and the `limits` of use, each (2, columns)."""

    sources: tuple[Encoding, ...]
    edges: np.ndarray
    limits: np.ndarray

    @classmethod
    def from_table(cls, encodings: list[Encoding], table: Table) -> Ranges:
        sources = tuple(encoding.untransformed for encoding in encodings)
        is_skewed = np.array(
            [encoding.takes_logarithms for encoding in encodings for _ in encoding.columns], dtype=bool
        )
        values = _stack_values(sources, table)
        with np.errstate(all="ignore"):
            is_small = find_small_columns(values)
            is_skewed &= ~is_small
            edges = _compute_edges(values, is_small)
            low, high = edges
            margin = (RANGE_FACTOR - 1) * (high - low)
            # A column that was never negative tolerates only a small negative value.
            lower = np.where(low >= 0, np.maximum(low - margin, np.minimum(2 * low - high, 0)), low - margin)
            # A skewed column reaches further, the longer its tail.
            logs = np.log(np.where(values > 0, values, np.nan))
            geometric_mean = np.exp(np.nansum(logs, axis=0) / np.count_nonzero(values > 0, axis=0))
            upper = high + margin * np.where(is_skewed, np.fmax(np.sqrt(high / geometric_mean), 1), 1)
        unbounded = np.array([[-np.inf], [np.inf]])
        varies = low < high
        return cls(sources, np.where(varies, edges, unbounded), np.where(varies, [lower, upper], unbounded))

    def add_rows(self, table: Table) -> Ranges:
        """Return ranges that also hold the values of `table`."""
        other = Ranges.from_table(list(self.sources), table)

        def widen(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            new = np.where(np.isinf(new), old, new)
            return np.array([np.minimum(old[0], new[0]), np.maximum(old[1], new[1])])

        return replace(self, edges=widen(self.edges, other.edges), limits=widen(self.limits, other.limits))

    def find_out_of_range(self, table: Table) -> OutOfRange:
        def compare_chunk(rows: slice) -> np.ndarray:
            values = _stack_values(self.sources, table[rows])
            return np.stack([_is_outside(values, self.edges), _is_outside(values, self.limits)], axis=1)

        masks = map_row_chunks(compare_chunk, table.split_rows()).astype(bool, copy=False)
        return OutOfRange.from_sources(self.sources, masks[:, 0], masks[:, 1])

    def check_table(self, table: Table) -> RangeCheck:
        values = _stack_values(self.sources, table)
        is_outside = _is_outside(values, self.edges)
        if not is_outside.any():
            return RangeCheck(table, table, table, is_outside)
        is_skipped = _is_outside(values, self.limits)
        clipped = self._replace_values(table, is_outside, np.clip(values, *self.edges))
        missing = np.full_like(values, np.nan)
        blanked = self._replace_values(table, is_skipped, missing)
        usable = self._replace_values(clipped, is_skipped, missing)
        return RangeCheck(clipped, blanked, usable, is_skipped)

    def _replace_values(self, table: Table, mask: np.ndarray, values: np.ndarray) -> Table:
        if not mask.any():
            return table
        if isinstance(table.data, SparseRows):
            table = Table(table.data.to_dense(table.width), table.width, table.names)
        changed = {}
        start = 0
        for source in self.sources:
            span = slice(start, start := start + len(source.columns))
            decoded = source.decode(np.nan_to_num(values[:, span]), np.random.default_rng(0))
            is_time = decoded.dtype.kind == "M"
            decoded[np.isnan(values[:, span])] = "NaT" if is_time else np.nan
            convert = columns.as_times if is_time else columns.as_numbers
            for index in np.flatnonzero(mask[:, span].any(axis=0)).tolist():
                j = int(source.columns[index])
                original = convert(table.get_column(j), table.get_column_name(j))
                changed[j] = np.where(mask[:, span.start + index], decoded[:, index], original)
        return table.replace_columns(changed).enable_cache()

    def validate(self, width: int) -> None:
        shape = (2, len(check_sources(self.sources, width)))
        check_array(self.edges, "the edges of the ranges", "f", shape, -np.inf, np.inf)
        check_array(self.limits, "the limits of the ranges", "f", shape, -np.inf, np.inf)


def _is_outside(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (values < bounds[0]) | (values > bounds[1])


def _stack_values(sources: tuple[Encoding, ...], table: Table) -> np.ndarray:
    return np.hstack([np.zeros((len(table), 0)), *(source.encode_dense(table) for source in sources)])


def _compute_edges(values: np.ndarray, is_small: np.ndarray) -> np.ndarray:
    """Return the extremes, rounded away from the mean so that they disclose no row, and with their signs.

    The mean of a column that `is_small` would disclose its values, so its edges are powers of two.
    """
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    mean = np.nansum(values, axis=0) / counts
    step = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / counts) / MAX_KNOT_COUNT
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    outward = np.array([[-1], [1]])
    edges = mean + outward * step * np.floor(np.abs(extremes - mean) / step + 1 + 1e-6)
    powers_of_two = mean * 2 ** np.floor(np.log2(extremes / mean))
    edges = np.where((extremes != 0) & (np.sign(edges) != np.sign(extremes)), powers_of_two, edges)
    exponents = np.floor(np.log2(np.abs(extremes))) + (outward * extremes > 0)
    edges = np.where(is_small, np.sign(extremes) * 2**exponents, edges)
    return np.where(extremes[0] < extremes[1], np.where(extremes == 0, 0, edges), np.nan)
