"""The range of each number in the training rows.

A value far outside it is probably an error or in another unit, and is treated as unseen. A skewed measurement
is compared by its logarithm, so it may be many times the largest one seen.
"""

from dataclasses import dataclass

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.storage.legacy.correction import encode_sources


@dataclass(frozen=True, eq=False)
class Ranges:
    """`low` and `high` hold a limit for each column of the concatenated `sources`."""

    sources: tuple[Encoding, ...]
    low: np.ndarray
    high: np.ndarray

    def find_outside(self, table: Table) -> np.ndarray:
        """Return a mask of the sources' values that are out of range, (rows, columns)."""
        values = encode_sources(self.sources, table)
        return (values < self.low) | (values > self.high)

    def remove_values(self, table: Table, is_outside: np.ndarray) -> Table:
        """Return `table` without the values where `is_outside`."""
        return self._replace_values(table, is_outside, np.full(is_outside.shape, np.nan))

    def clip_values(self, table: Table, is_outside: np.ndarray) -> Table:
        """Return `table` with the values where `is_outside` at the edge of their range."""
        inset = 1e-6 * np.nan_to_num(self.high - self.low, posinf=0)  # so that rounding leaves them inside
        edges = np.clip(encode_sources(self.sources, table), self.low + inset, self.high - inset)
        return self._replace_values(table, is_outside, edges)

    def _replace_values(self, table: Table, is_outside: np.ndarray, encoded: np.ndarray) -> Table:
        if isinstance(table.data, SparseRows):
            table = Table(table.data.to_dense(table.width), table.width, table.names)
        replacements = {}
        start = 0
        for source in self.sources:
            span = slice(start, start := start + len(source.columns))
            decoded = source.decode(np.nan_to_num(encoded[:, span]), np.random.default_rng(0))
            is_time = decoded.dtype.kind == "M"
            decoded[np.isnan(encoded[:, span])] = "NaT" if is_time else np.nan
            read_column = columns.as_times if is_time else columns.as_numbers
            for index, mask, values in zip(source.columns, is_outside[:, span].T, decoded.T, strict=True):
                if mask.any():
                    replacements[int(index)] = np.where(
                        mask, values, read_column(table.get_column(index), table.get_column_name(index))
                    )
        return table.replace_columns(replacements)
