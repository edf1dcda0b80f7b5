"""Rows of counts, dense or sparse, and the kernels over them that the families share.

The kernels use unsigned indices, which avoids Numba's test for negative ones. They skip every index outside
the table, which excludes missing values and unseen words.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from bayes_nb.numerics.compiled import inline_kernel, kernel
from bayes_nb.numerics.lanes import LANE_COUNT, fill_vector, load_vector, store_vector
from bayes_nb.numerics.simd import add_reassociated
from bayes_nb.numerics.special import log_gamma, log_rising, scalar_log_rising

_MAX_PRODUCT_COUNT = 24  # beyond this count, two log gammas are cheaper than a product
_TOKEN_BUFFER_SIZE = 1024
_MAX_TABLE_DEPTH = 64  # distinct counts in a lookup table
_MIN_TABLE_DEPTH = 8
_MAX_TABLE_SIZE = 1 << 18
_INSPECTED_VALUE_COUNT = 1024  # values that are tested for a fractional part
_MIN_FRACTIONAL_SIZE = 1 << 13  # smaller inputs are not tested
_MAX_LOG_GAMMA_ARGUMENT = 1e6  # below it, a log gamma difference keeps eight decimals


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The arrays of a CSR matrix. Unlike SciPy's class, it is sliced without a copy or validation."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_rows(cls, rows: Rows) -> SparseRows:
        return rows if isinstance(rows, SparseRows) else cls(*_compress_rows(rows))

    @classmethod
    def concatenate_rows(cls, first: SparseRows, second: SparseRows) -> SparseRows:
        return cls(
            np.concatenate([first.indptr, second.indptr[1:] + first.indptr[-1]]),
            np.concatenate([first.indices, second.indices]),
            np.concatenate([first.values, second.values]),
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> SparseRows:
        if not isinstance(rows, slice):
            return SparseRows(*_take_rows(self.indptr, self.indices, self.values, rows))
        start, stop, _ = rows.indices(len(self))
        entries = slice(self.indptr[start], self.indptr[stop])
        return SparseRows(
            self.indptr[start : stop + 1] - entries.start, self.indices[entries], self.values[entries]
        )

    @cached_property
    def row_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def remap_columns(self, index_map: np.ndarray) -> SparseRows:
        """Return the rows with column j moved to `index_map[j]`, or dropped where that is negative."""
        return SparseRows(*_remap_columns(self.indptr, self.indices, self.values, index_map))

    def to_dense(self, width: int) -> np.ndarray:
        out = np.zeros((len(self), width), dtype=self.values.dtype)
        np.add.at(out, (self.row_indices, self.indices), self.values)
        return out

    def has_duplicate_entries(self, width: int) -> bool:
        return _has_duplicate_entries(self.indptr, self.indices, width)


type Rows = np.ndarray | SparseRows


def sum_duplicate_entries(rows: Rows, width: int) -> Rows:
    """Return `rows` with duplicate sparse entries summed, as every nonlinear formula requires."""
    if not isinstance(rows, SparseRows) or not rows.has_duplicate_entries(width):
        return rows
    matrix = sparse.csr_array((rows.values, rows.indices, rows.indptr), shape=(len(rows), width), copy=True)
    matrix.sum_duplicates()
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def get_stored_values(rows: Rows) -> np.ndarray:
    return rows.values if isinstance(rows, SparseRows) else rows


def replace_stored_values(rows: Rows, values: np.ndarray) -> Rows:
    return SparseRows(rows.indptr, rows.indices, values) if isinstance(rows, SparseRows) else values


def encode_one_hot(feature_indices: np.ndarray, weights: np.ndarray | None = None) -> SparseRows:
    """Return sparse rows that hold one, or the column's weight, at each of `feature_indices`."""
    values = (
        np.ones(feature_indices.size, dtype=np.int8)
        if weights is None
        else np.tile(weights, len(feature_indices))
    )
    return SparseRows(
        np.arange(0, feature_indices.size + 1, feature_indices.shape[1]), feature_indices.ravel(), values
    )


def split_missing(rows: Rows) -> tuple[Rows, Rows | None]:
    """Return `rows` with zero for NaN, and an indicator of the missing values if there are any."""
    values = get_stored_values(rows)
    if not values.size or not math.isnan(values.max()):
        return rows, None
    missing = np.isnan(values)
    return replace_stored_values(rows, np.where(missing, 0, values)), replace_stored_values(
        rows, missing.astype(float)
    )


def add_by_class(
    totals: np.ndarray,
    rows: Rows,
    labels: np.ndarray,
    weights: np.ndarray,
    square_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Add each weighted row to its class's row of `totals`.

    With `square_weights`, also add the weighted squares of all rows to the last row of `totals`, and return
    the sum of each input row.
    """
    if isinstance(rows, SparseRows):
        return _add_sparse_rows(
            totals, rows.indptr, rows.indices, rows.values, labels, weights, square_weights
        )
    return _add_dense_rows(totals, rows, labels, weights, square_weights)


def sum_by_index(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Return the sums of the rows of `values` that have the same `index`."""
    totals = np.zeros((size, values.shape[1]), dtype=values.dtype)
    _add_dense_rows(totals, np.ascontiguousarray(values), index, np.ones(len(index)), None)
    return totals


def multiply_rows(rows: Rows, table: np.ndarray) -> np.ndarray:
    """Return rows @ table, for a finite `table`, (columns, classes)."""
    table = np.ascontiguousarray(table)
    if isinstance(rows, SparseRows):
        return _multiply_sparse(rows.indptr, rows.indices, rows.values, table)
    return (
        _multiply_dense(rows, table)
        if table.shape[1] <= LANE_COUNT
        else rows.astype(float, copy=False) @ table
    )


def compute_row_sums(rows: Rows, width: int) -> np.ndarray:
    """Return each row's sum over the first `width` columns."""
    if isinstance(rows, SparseRows):
        return _sum_sparse_rows(rows.indptr, rows.indices, rows.values, width)
    return rows @ np.ones(width)


@dataclass(frozen=True, eq=False)
class LogTable:
    """A table of logarithms to multiply rows by, where zero times log(0) is zero."""

    finite: np.ndarray
    impossible: np.ndarray | None

    @classmethod
    def from_logs(cls, logs: np.ndarray) -> LogTable:
        logs = np.ascontiguousarray(logs)
        if not logs.size or logs.min() > -np.inf:
            return cls(logs, None)
        impossible = np.isinf(logs)
        return cls(np.where(impossible, 0, logs), impossible.astype(float))

    def score_rows(self, rows: Rows) -> np.ndarray:
        scores = multiply_rows(rows, self.finite)
        if self.impossible is not None:
            scores[multiply_rows(rows, self.impossible) > 0] = -np.inf
        return scores


@dataclass(frozen=True, eq=False)
class RisingTable:
    """Concentrations a, (columns, classes), for sums of log Γ(a + x) - log Γ(a) over a row's entries.

    For integer x that is the logarithm of a (a + 1) ... (a + x - 1), so a product of many factors needs only
    one logarithm. A product of `max_factor_count` factors can neither overflow nor underflow.
    """

    table: np.ndarray
    max_factor_count: int

    @classmethod
    def from_concentrations(cls, table: np.ndarray) -> RisingTable:
        table = np.ascontiguousarray(table)
        minimum = table.min(initial=1.0) or table.min(initial=1.0, where=table > 0)
        digits = max(-math.log10(minimum), math.log10(table.max(initial=0.0) + _MAX_PRODUCT_COUNT))
        return cls(table, max(1, int(300 / digits)))

    @cached_property
    def _lookup_table(self) -> np.ndarray | None:
        """For a small table, the terms of every column and small count, (counts, columns, classes)."""
        depth = min(_MAX_TABLE_DEPTH, _MAX_TABLE_SIZE // max(self.table.size, 1))
        return log_rising(self.table, np.arange(depth)[:, None, None]) if depth >= _MIN_TABLE_DEPTH else None

    @cached_property
    def _log_gammas(self) -> np.ndarray | None:
        is_safe = self.table.size and self.table.min() > 0 and self.table.max() < _MAX_LOG_GAMMA_ARGUMENT
        return gammaln(self.table) if is_safe else None

    def sum_rows(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums, (rows, classes), and the length of each row."""
        if _has_fractional_prefix(get_stored_values(rows)) and self._log_gammas is not None:
            rows = SparseRows.from_rows(rows)
            if rows.values.max() < _MAX_LOG_GAMMA_ARGUMENT:
                sums = _sum_log_rising_fractional(
                    rows.indptr, rows.indices, rows.values, self.table, self._log_gammas
                )
                return sums, compute_row_sums(rows, len(self.table))
        if (lookup_table := self._lookup_table) is None:
            rows = SparseRows.from_rows(rows)
            return _sum_log_rising_by_product(
                rows.indptr, rows.indices, rows.values, self.table, self.max_factor_count
            )
        if isinstance(rows, SparseRows):
            return _sum_log_rising_by_lookup(
                rows.indptr, rows.indices, rows.values[None], lookup_table, self.table
            )
        return _sum_log_rising_by_lookup(
            np.arange(len(rows) + 1) * rows.shape[1], None, rows, lookup_table, self.table
        )


def _has_fractional_prefix(values: np.ndarray) -> bool:
    """Return True if the first values include a fraction. This selects a kernel, and affects only speed."""
    return (
        values.dtype.kind == "f"
        and values.size > _MIN_FRACTIONAL_SIZE
        and bool((values.flat[:_INSPECTED_VALUE_COUNT] % 1).any())
    )


@kernel
def _compress_rows(dense: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = np.zeros(len(dense) + 1, dtype=np.int64)
    indices = np.empty(dense.size, dtype=np.int32)
    values = np.empty(dense.size)
    size = 0
    for i in range(len(dense)):
        for j in range(dense.shape[1]):
            indices[size] = j
            values[size] = dense[i, j]
            size += dense[i, j] != 0
        indptr[i + 1] = size
    return indptr, indices[:size], values[:size]


@kernel
def _sum_log_rising_fractional(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, table: np.ndarray, log_gammas: np.ndarray
) -> np.ndarray:
    """Return the sums for values such as TF-IDF, whose log gammas are buffered for SIMD."""
    width, class_count = table.shape
    out = np.empty((len(indptr) - 1, class_count))
    terms = np.ones(LANE_COUNT * (_get_max_row_size(indptr) + 3))
    for i in range(len(out)):
        for first_class in range(0, class_count, LANE_COUNT):
            count = min(class_count - first_class, LANE_COUNT)
            total = fill_vector(0.0)
            size = 0
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j = np.uint32(indices[entry])
                if j < width:
                    offset = j * class_count + first_class
                    store_vector(terms, size, LANE_COUNT, load_vector(table, offset, count) + values[entry])
                    total = total - load_vector(log_gammas, offset, count)
                    size += count
            for index in range((size + 15) & ~15):  # whole vectors
                terms[index] = log_gamma(terms[index])
            for index in range(0, size, count):
                total = total + load_vector(terms, index, LANE_COUNT)
            store_vector(out, i * class_count + first_class, count, total)
    return out


@kernel
def _sum_log_rising_by_lookup(
    indptr: np.ndarray,
    indices: np.ndarray | None,
    values: np.ndarray,
    lookup_table: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums and row lengths of sparse `values` (1, entries) or, without `indices`, dense ones."""
    depth, width, class_count = lookup_table.shape
    row_count = len(indptr) - 1
    out = np.empty((row_count, class_count))
    row_sums = np.empty(row_count)
    offsets = np.empty(_get_max_row_size(indptr) + 1, np.int64)
    stride = width * class_count
    for i in range(row_count):
        start = indptr[i]
        size = indptr[i + 1] - indptr[i]
        total = fill_vector(0.0)
        integer_sum = 0
        tabulated_count = 0
        offset_count = np.uint64(0)
        for entry in range(size):
            j, x = _get_entry(indices, values, i, start, entry)
            if _is_integer_below(x, depth) and (indices is None or j < width):
                total = total + load_vector(lookup_table, int(x) * stride + j * class_count, class_count)
                integer_sum += int(x)
                tabulated_count += 1
        store_vector(out, i * class_count, class_count, total)
        # With more classes, it is faster to list the nonzero entries first.
        for entry in range(size if class_count > LANE_COUNT else 0):
            j, x = _get_entry(indices, values, i, start, entry)
            offsets[offset_count] = int(x) * stride + j * class_count
            offset_count += np.uint64(_is_integer_below(x, depth) & (x > 0) & (j < width))
        for first_class in range(LANE_COUNT, class_count, LANE_COUNT):
            total = fill_vector(0.0)
            for index in range(offset_count):
                total = total + load_vector(
                    lookup_table, offsets[index] + first_class, class_count - first_class
                )
            store_vector(out, i * class_count + first_class, class_count - first_class, total)
        row_sums[i] = integer_sum
        for entry in range(size if tabulated_count < size else 0):
            j, x = _get_entry(indices, values, i, start, entry)
            if j < width and not _is_integer_below(x, depth):
                row_sums[i] += x
                for k in range(class_count):
                    out[i, k] += scalar_log_rising(table[j, k], np.float64(x))
    return out, row_sums


@inline_kernel
def _is_integer_below(x: float, limit: int) -> bool:
    """Return True if `x` is a non-negative integer below `limit`."""
    return (np.uint64(np.int64(x)) < np.uint64(limit)) & (np.int64(x) == x)


@inline_kernel
def _get_entry(
    indices: np.ndarray | None, values: np.ndarray, i: int, start: int, entry: int
) -> tuple[int, float]:
    """Return the column and the value of an entry of row `i`."""
    if indices is None:
        return entry, values[np.uint64(i), np.uint64(entry)]
    return int(np.uint32(indices[np.uint64(start + entry)])), values[0, np.uint64(start + entry)]


@inline_kernel
def _get_max_row_size(indptr: np.ndarray) -> int:
    max_size = 0
    for i in range(len(indptr) - 1):
        max_size = max(max_size, indptr[i + 1] - indptr[i])
    return max_size


@kernel
def _take_rows(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_indptr = np.zeros(len(rows) + 1, np.int64)
    for index, i in enumerate(rows):
        new_indptr[index + 1] = new_indptr[index] + indptr[i + 1] - indptr[i]
    new_indices = np.empty(new_indptr[-1], indices.dtype)
    new_values = np.empty(new_indptr[-1], values.dtype)
    for index, i in enumerate(rows):
        source = np.uint64(indptr[i])
        target = np.uint64(new_indptr[index])
        for entry in range(np.uint64(indptr[i + 1] - indptr[i])):
            new_indices[target + entry] = indices[source + entry]
            new_values[target + entry] = values[source + entry]
    return new_indptr, new_indices, new_values


@kernel
def _remap_columns(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, index_map: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_indptr = np.zeros_like(indptr)
    new_indices = np.empty_like(indices)
    new_values = np.empty_like(values)
    size = 0
    for i in range(len(indptr) - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            index = index_map[indices[entry]]
            new_indices[size] = index
            new_values[size] = values[entry]
            size += index >= 0
        new_indptr[i + 1] = size
    return new_indptr, new_indices[:size], new_values[:size]


@kernel
def _has_duplicate_entries(indptr: np.ndarray, indices: np.ndarray, width: int) -> bool:
    # Rows with increasing indices have no duplicates, and this count is vectorized.
    descents = 0
    for entry in range(len(indices) - 1):
        descents += indices[entry + 1] <= indices[entry]
    for i in range(1, len(indptr) - 1):
        entry = indptr[i]
        if indptr[i - 1] < entry < len(indices):
            descents -= indices[entry] <= indices[entry - 1]
    if not descents:
        return False
    last_row = np.zeros(width, dtype=np.int32)
    for i in range(1, len(indptr)):
        for entry in range(np.uint64(indptr[i - 1]), np.uint64(indptr[i])):
            j = np.uint32(indices[entry])
            if j < width:
                if last_row[j] == i:
                    return True
                last_row[j] = i
    return False


@kernel
def _add_dense_rows(
    totals: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    square_weights: np.ndarray | None,
) -> np.ndarray:
    last = np.uint64(len(totals) - 1)
    row_sums = np.zeros(0 if square_weights is None else len(rows))
    for i in range(len(rows)):
        k = np.uint64(labels[i])
        weight = weights[i]
        total = rows.dtype.type(0)
        square_weight = 1.0 if square_weights is None else square_weights[i]
        for j in range(rows.shape[1] if square_weight else 0):
            x = rows[i, j]
            totals[k, j] += weight * x
            if square_weights is not None:
                totals[last, j] += square_weight * x * x
                total = add_reassociated(total, x)
        if square_weights is not None:
            row_sums[i] = total
    return row_sums


@kernel
def _add_sparse_rows(
    totals: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    square_weights: np.ndarray | None,
) -> np.ndarray:
    last = np.uint64(len(totals) - 1)
    row_sums = np.zeros(0 if square_weights is None else len(labels))
    for i in range(len(labels)):
        k = np.uint64(labels[i])
        weight = weights[i]
        total = values.dtype.type(0)
        square_weight = 1.0 if square_weights is None else square_weights[i]
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1] if square_weight else 0)):
            j = np.uint32(indices[entry])
            x = values[entry]
            if j < totals.shape[1]:
                totals[k, j] += weight * x
                if square_weights is not None:
                    totals[last, j] += square_weight * x * x
                    total += x
        if square_weights is not None:
            row_sums[i] = total
    return row_sums


@kernel
def _sum_sparse_rows(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    out = np.empty(len(indptr) - 1)
    for i in range(len(out)):
        total = 0.0
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += values[entry] * (np.uint32(indices[entry]) < width)
        out[i] = total
    return out


@kernel
def _multiply_sparse(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, table: np.ndarray
) -> np.ndarray:
    width, class_count = table.shape
    out = np.empty((len(indptr) - 1, class_count))
    for i in range(len(out)):
        for first_class in range(0, class_count, LANE_COUNT):
            total = fill_vector(0.0)
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j = np.uint32(indices[entry])
                if j < width:
                    table_row = load_vector(table, j * class_count + first_class, class_count - first_class)
                    total = total + table_row * values[entry]
            store_vector(out, i * class_count + first_class, class_count - first_class, total)
    return out


@kernel
def _multiply_dense(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return rows @ table for up to `LANE_COUNT` classes, four rows at a time and with no copy."""
    last = len(rows) - 1
    width, class_count = table.shape
    out = np.empty((len(rows), class_count))
    for i in range(0, len(rows), 4):
        i1 = min(i + 1, last)
        i2 = min(i + 2, last)
        i3 = min(i + 3, last)
        sum0 = sum1 = sum2 = sum3 = fill_vector(0.0)
        for j in range(width):
            table_row = load_vector(table, j * class_count, class_count)
            sum0 = sum0 + table_row * rows[np.uint64(i), j]
            sum1 = sum1 + table_row * rows[np.uint64(i1), j]
            sum2 = sum2 + table_row * rows[np.uint64(i2), j]
            sum3 = sum3 + table_row * rows[np.uint64(i3), j]
        for row, total in (i, sum0), (i1, sum1), (i2, sum2), (i3, sum3):
            store_vector(out, row * class_count, class_count, total)
    return out


@kernel
def _sum_log_rising_by_product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, table: np.ndarray, max_factor_count: int
) -> tuple[np.ndarray, np.ndarray]:
    width, class_count = table.shape
    out = np.zeros((len(indptr) - 1, class_count))
    row_sums = np.zeros(len(indptr) - 1)
    # A row is first expanded into tokens, each with its number of earlier occurrences.
    token_columns = np.empty(_TOKEN_BUFFER_SIZE + _MAX_PRODUCT_COUNT, dtype=np.uint32)
    occurrences = np.empty(_TOKEN_BUFFER_SIZE + _MAX_PRODUCT_COUNT)
    products = np.empty(LANE_COUNT)
    for i in range(len(out)):
        entry = indptr[i]
        stop = indptr[i + 1]
        while entry < stop:
            token_count = 0
            while entry < stop and token_count < _TOKEN_BUFFER_SIZE:
                j = np.uint32(indices[np.uint64(entry)])
                x = values[np.uint64(entry)]
                entry += 1
                if j >= width:
                    continue
                if x <= _MAX_PRODUCT_COUNT and x == int(x):
                    for repeat in range(4):  # written unconditionally, to avoid a branch on x
                        token_columns[np.uint64(token_count + repeat)] = j
                        occurrences[np.uint64(token_count + repeat)] = repeat
                    for repeat in range(4, int(x)):
                        token_columns[token_count + repeat] = j
                        occurrences[token_count + repeat] = repeat
                    token_count += int(x)
                else:
                    row_sums[i] += x
                    for k in range(class_count):
                        out[i, k] += scalar_log_rising(table[j, k], x)
            row_sums[i] += token_count
            for first_class in range(0, class_count, LANE_COUNT):
                for start in range(0, token_count, max_factor_count):
                    product = fill_vector(1.0)
                    end = min(start + max_factor_count, token_count)
                    for token in range(np.uint64(start), np.uint64(end)):
                        offset = token_columns[token] * class_count + first_class
                        table_row = load_vector(table, offset, class_count - first_class)
                        product = product * (table_row + occurrences[token])
                    store_vector(products, 0, LANE_COUNT, product)
                    for k in range(first_class, min(first_class + LANE_COUNT, class_count)):
                        out[i, k] += np.log(products[k - first_class])
    return out, row_sums
