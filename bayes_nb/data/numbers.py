"""Encodings of numeric columns. Each validates its values while they are in the CPU cache."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import CHUNK_SIZE, Table
from bayes_nb.families.categorical import MISSING
from bayes_nb.families.protocol import Support
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.dirichlet import WHOLE_AXIS
from bayes_nb.numerics.rows import (
    Rows,
    SparseRows,
    get_stored_values,
    replace_stored_values,
    sum_duplicate_entries,
)

MAX_EVENT_COUNT = 1e18
_DIRECTLY_SCORED_DTYPES = (np.int64, np.float32, np.float64)
MICROSECONDS_PER_DAY = 86_400e6
# A vague prior draws dates that overflow any calendar type, and magnitudes that overflow a float.
_MAX_DAY_COUNT = 3e6
_MAX_LOG = 700


def _reject_values(encoding: Encoding, table: Table, rows: Rows, is_invalid: np.ndarray, rule: str) -> None:
    """Raise ValueError for the first value that `is_invalid`, citing `rule`."""
    if not is_invalid.any():
        return
    value_index = np.flatnonzero(is_invalid)[0]
    column_index = rows.indices[value_index] if isinstance(rows, SparseRows) else value_index % rows.shape[1]
    value = get_stored_values(rows).flat[value_index]
    name = table.get_column_name(encoding.columns[column_index])
    prefix = "Negative values in data: column" if value < 0 and "negative" in rule else "Column"
    raise ValueError(f"{prefix} {name!r} holds {value:g}, but {rule}.")


def _are_all_finite(values: np.ndarray) -> bool:
    """Test in one fast pass. Huge finite values also give False, so the caller must then test each value."""
    return math.isfinite(np.vdot(values, values))


@dataclass(frozen=True, eq=False)
class Measurements(Encoding):
    """Any finite numbers, dense."""

    support = "real"

    def encode(self, table: Table) -> np.ndarray:
        table.require_dense()
        rows = np.asarray(table.to_matrix(self.columns))
        if not _are_all_finite(rows):
            _reject_values(
                self, table, rows, np.isinf(rows), "a measurement must be finite, or NaN if it is missing"
            )
        return rows

    def encode_for_sums(self, table: Table) -> np.ndarray:
        """Return the values unvalidated: an infinity shows in the sums."""
        table.require_dense()
        return np.asarray(table.to_matrix(self.columns))

    def get_chunk_size(self, table: Table) -> int:
        """A float matrix is summed without a copy, so its chunks need not fit the cache."""
        return CHUNK_SIZE * (8 if table.is_float_matrix else 1)

    def check_sums(self, statistics: Any, table: Table) -> None:
        finite = np.isfinite(sum(statistics)).all(axis=0)
        if not finite.all():
            for rows in table.split_rows():
                self.encode(table[rows])  # reports an infinite value, if that is the cause
            name = table.get_column_name(self.columns[finite.argmin()])
            raise ValueError(
                f"Column {name!r} holds numbers so large that their squares overflow. Rescale it."
            )


@dataclass(frozen=True, eq=False)
class Magnitudes(Encoding):
    """log |x|, missing at zero. With the signs as categories, it describes skewed and zero-heavy numbers."""

    support = "real"
    name = "lognormal"
    is_primary = False  # the signs are primary
    takes_logarithms = True

    @cached_property
    def untransformed(self) -> Encoding:
        return Measurements(self.family, self.columns)

    def encode(self, table: Table) -> np.ndarray:
        rows = np.abs(self.untransformed.encode(table))
        rows[rows == 0] = np.nan
        return np.log(rows, out=rows)

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        return np.exp(np.minimum(np.nan_to_num(rows), _MAX_LOG))


@dataclass(frozen=True, eq=False)
class Days(Encoding):
    """Dates and times, as days since 1970."""

    support = "real"
    name = "date"

    def encode(self, table: Table) -> np.ndarray:
        times = (
            columns.as_times(table.get_column(index), table.get_column_name(index)) for index in self.columns
        )
        return np.column_stack([columns.as_numbers(column, None) for column in times])

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        return (np.clip(rows, -_MAX_DAY_COUNT, _MAX_DAY_COUNT) * MICROSECONDS_PER_DAY).astype(
            "datetime64[us]"
        )


@dataclass(frozen=True, eq=False)
class EventCounts(Encoding):
    """Counts, dense or sparse, with NaN where one is missing."""

    support: ClassVar[Support] = "non-negative"

    def encode(self, table: Table) -> Rows:
        return sum_duplicate_entries(
            self._validate_rows(table, table.to_matrix(self.columns))[0], len(self.columns)
        )

    def _validate_rows(self, table: Table, rows: Rows) -> tuple[Rows, bool]:
        """Return the validated rows, and whether any value is missing."""
        values = get_stored_values(rows)
        # Read as unsigned integers, negative numbers and NaN are the largest, so one pass finds them all.
        bits = f"u{values.itemsize}"
        if values.view(bits).max(initial=0) <= np.array(MAX_EVENT_COUNT, values.dtype).view(bits):
            return rows, False
        _reject_values(self, table, rows, values < 0, "a count cannot be negative")
        limit = f"a count must be finite, and at most {MAX_EVENT_COUNT:g}"
        _reject_values(self, table, rows, values > MAX_EVENT_COUNT, limit)
        return rows, bool(np.isnan(values).any())


@dataclass(frozen=True, eq=False)
class WordCounts(EventCounts):
    """The columns of one multinomial, where a missing count is zero."""

    support = "word counts"

    @cached_property
    def layout(self) -> Layout:
        return Layout(len(self.columns), WHOLE_AXIS)

    def encode(self, table: Table) -> Rows:
        if self in table.encoded:
            return table.encoded[self]
        return sum_duplicate_entries(
            self._fill_missing(*self._validate_rows(table, table.to_matrix(self.columns))), len(self.columns)
        )

    def encode_for_sums(self, table: Table) -> Rows:
        return self._fill_missing(
            *self._validate_rows(table, table.to_matrix(self.columns, or_integers=True))
        )

    def encode_to_score(self, table: Table, linear: bool) -> Rows:
        if self in table.encoded:
            return table.encoded[self]
        matrix = table.data  # scored without conversion, which avoids a copy or a transposition
        if (
            isinstance(matrix, np.ndarray)
            and len(self.columns) == table.width
            and matrix.dtype in _DIRECTLY_SCORED_DTYPES
        ):
            return self._fill_missing(*self._validate_rows(table, matrix))
        rows = self.encode_for_sums(table)
        return rows if linear else sum_duplicate_entries(rows, len(self.columns))

    @staticmethod
    def _fill_missing(rows: Rows, any_missing: bool) -> Rows:
        return replace_stored_values(rows, np.nan_to_num(get_stored_values(rows))) if any_missing else rows

    def get_feature_columns(self) -> np.ndarray:
        return self.columns


@dataclass(frozen=True, eq=False)
class Presence(Encoding):
    """One above the `threshold` and zero otherwise. Without a threshold, the values must be 0 or 1."""

    threshold: float | None

    support = "binary"

    @cached_property
    def layout(self) -> Layout:
        return Layout(2 * len(self.columns), np.arange(0, 2 * len(self.columns), 2))

    def get_feature_levels(self) -> np.ndarray:
        return np.tile(np.array([False, True], dtype=object), len(self.columns))

    def encode(self, table: Table) -> Rows:
        rows = sum_duplicate_entries(
            table.to_matrix(self.columns, or_integers=self.threshold is not None), len(self.columns)
        )
        values = get_stored_values(rows)
        if self.threshold is None:
            is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
            _reject_values(
                self, table, rows, is_invalid, "it must be 0 or 1 unless `binarize` gives a threshold"
            )
            return rows
        if self.threshold < 0 and isinstance(rows, SparseRows):
            raise ValueError(
                "A sparse matrix needs binarize >= 0, or all of its zeros would count as present."
            )
        present = np.greater(values, self.threshold, out=np.empty(values.shape))
        if values.dtype == float and not _are_all_finite(values):
            _reject_values(self, table, rows, np.isinf(values), "it must be finite, or NaN if it is missing")
            present[np.isnan(values)] = np.nan
        return replace_stored_values(rows, present)

    def decode(self, rows: Any, rng: np.random.Generator) -> np.ndarray:
        return rows + (self.threshold or 0)

    def encode_indices(self, table: Table) -> np.ndarray:
        return np.nan_to_num(self.encode_dense(table) + self.layout.starts, nan=MISSING).astype(np.int32)
