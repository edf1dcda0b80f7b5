"""A table of features, whether it came as an array, a sparse matrix or a frame."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from narwhals.dependencies import (
    is_narwhals_dataframe,
    is_narwhals_lazyframe,
    is_pandas_dataframe,
    is_polars_dataframe,
    is_polars_lazyframe,
)
from scipy import sparse

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.numerics.rows import Rows, SparseRows, get_stored_values
from bayes_nb.numerics.threads import split_row_range

type Names = tuple[Hashable, ...]

CHUNK_SIZE = 1 << 18  # small enough for the cache, large enough to amortize Python's overhead
_MAX_MEASUREMENT_COUNT = 256
_MAX_COUNT_DENSITY = 0.1
_TIME_TEXT = re.compile(r"\d\d?[-/. ]\w+[-/. ]\d{4}.{0,30}|\d{4}[-/]\d\d?[-/]\d.{0,30}")
_UTC_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$")
_NUMPY_INTEGERS = {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}  # by Polars' names


@dataclass(frozen=True, eq=False)
class Table:
    """`data` is one numeric matrix, or a column for each feature. It is never modified."""

    data: Rows | tuple[Column, ...]
    width: int
    names: Names | None = None
    index: Any = None  # of a pandas frame, to check the order of labels; a slice of the table has none
    decimal: str | None = None  # of the file that it was read from, without its margins; "" if unknown
    caches_encoded: bool = False  # whether every encoding's rows are cached, and not only word counts
    zones: Mapping[int, str] = field(default_factory=dict)  # of a frame's times, by column; "" for no zone
    # The cache of encoded and validated rows, by encoding.
    encoded: dict[Any, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.data[0] if isinstance(self.data, tuple) else self.data)

    def __getitem__(self, rows: slice | np.ndarray) -> Table:
        data = (
            tuple(column[rows] for column in self.data) if isinstance(self.data, tuple) else self.data[rows]
        )
        part = Table(data, self.width, self.names, decimal=self.decimal, zones=self.zones)
        part.encoded.update((encoding, encoded[rows]) for encoding, encoded in self.encoded.items())
        return part

    def __add__(self, other: Table) -> Table:
        data: Rows | tuple[Column, ...]
        if isinstance(self.data, SparseRows) or isinstance(other.data, SparseRows):
            data = SparseRows.concatenate_rows(
                *(SparseRows.from_rows(part.to_matrix(None)) for part in (self, other))
            )
        elif (
            isinstance(self.data, np.ndarray)
            and isinstance(other.data, np.ndarray)
            and (
                self.data.dtype == other.data.dtype
                or not any(map(columns.exceeds_float_precision, (self.data, other.data)))
            )
        ):
            data = np.concatenate([self.data, other.data])
        else:
            data = tuple(
                columns.concatenate_columns(self.get_column(index), other.get_column(index))
                for index in range(self.width)
            )
        return Table(data, self.width, self.names, zones={**other.zones, **self.zones})

    def drop_unused_levels(self) -> Table:
        """Return the table without the levels that none of its rows has."""
        if not isinstance(self.data, tuple):
            return self
        data = tuple(
            column.drop_unused_levels() if isinstance(column, CodedColumn) else column for column in self.data
        )
        table = Table(data, self.width, self.names, zones=self.zones)
        table.encoded.update(self.encoded)
        return table

    def enable_cache(self) -> Table:
        """Return a short-lived copy that caches its encoded rows, for several readers."""
        table = replace(self, caches_encoded=True)
        table.encoded.update(self.encoded)
        return table

    def replace_columns(self, replacements: Mapping[int, Column]) -> Table:
        """Return a copy with `replacements` as the columns at their indices."""
        if not replacements:
            return self
        arrays = [column for column in replacements.values() if isinstance(column, np.ndarray)]
        are_floats = len(arrays) == len(replacements) and all(array.dtype == float for array in arrays)
        if isinstance(self.data, np.ndarray) and self.data.dtype.kind == "f" and are_floats:
            matrix = self.data.astype(float)
            matrix[:, list(replacements)] = np.column_stack(arrays)
            return replace(self, data=matrix)
        data = (
            replacements[index] if index in replacements else self.get_column(index)
            for index in range(self.width)
        )
        return replace(self, data=tuple(data))

    def count_values(self, index: int) -> int:
        """Return the number of values in a column that are not missing."""
        return int(np.count_nonzero(columns.factorize_column(self.get_column(index)).codes >= 0))

    def is_all_missing(self, index: int) -> bool:
        """Return True if every value of a column is missing."""
        return self.count_values(index) == 0

    def get_zone(self, index: int) -> str | None:
        """Return the time zone of a column: "" if its times have none, and None if that is unknown.

        It is unknown for a column that holds no times, and for times that are not listed in `zones`.
        """
        if not isinstance(self.data, tuple):
            return None
        column = self.data[index]
        if not isinstance(column, CodedColumn):
            return self.zones.get(index) if column.dtype.kind == "M" and not np.isnat(column).all() else None
        code = column.codes[np.argmax(column.codes >= 0)]
        text = column.levels[code] if code >= 0 else None
        if not isinstance(text, str) or not _TIME_TEXT.fullmatch(text):
            return None
        offset = _UTC_OFFSET.search(text.strip())
        return offset[1].replace("Z", "UTC") if offset else ""

    def get_column_name(self, index: int) -> Hashable:
        return int(index) if self.names is None else self.names[index]

    def require_dense(self) -> np.ndarray | tuple[Column, ...]:
        if isinstance(self.data, SparseRows):
            raise TypeError("Sparse input is for counts only. Pass a dense array or a frame for this model.")
        return self.data

    def get_column(self, index: int) -> Column:
        data = self.require_dense()
        return data[index] if isinstance(data, tuple) else columns.from_array(data[:, index])

    def to_matrix(self, column_indices: np.ndarray | None, *, or_integers: bool = False) -> Rows:
        """Return some columns, or all, as C-ordered floats. `or_integers` keeps int64, to avoid a copy."""
        data = self.data
        keeps_integers = (
            or_integers and not isinstance(data, tuple) and get_stored_values(data).dtype == np.int64
        )
        dtype = np.int64 if keeps_integers else float
        is_all_columns = column_indices is None or len(column_indices) == self.width
        if isinstance(data, SparseRows) and is_all_columns:
            indptr = data.indptr.astype(np.int64, copy=False)
            indices = data.indices.astype(np.int32, copy=False)
            return SparseRows(indptr, indices, data.values.astype(dtype, copy=False))
        if isinstance(data, np.ndarray):
            return np.ascontiguousarray(data if is_all_columns else data[:, column_indices], dtype=dtype)
        column_indices = np.arange(self.width) if column_indices is None else column_indices
        result = np.empty((len(self), len(column_indices)))
        for result_index, index in enumerate(column_indices.tolist()):
            result[:, result_index] = columns.as_numbers(self.get_column(index), self.get_column_name(index))
        return result

    @property
    def is_float_matrix(self) -> bool:
        """Whether `data` is a C-ordered float matrix, which needs no conversion."""
        return isinstance(self.data, np.ndarray) and self.data.dtype == float and self.data.flags.c_contiguous

    @property
    def values_per_row(self) -> float:
        if isinstance(self.data, SparseRows):
            return len(self.data.values) / len(self)
        return self.width

    def split_rows(self, extra_cost: float = 0, chunk_size: float = CHUNK_SIZE) -> list[slice]:
        """Return row slices of about `chunk_size` values, where each row costs `extra_cost` more values."""
        return split_row_range(len(self), (self.values_per_row + extra_cost) / chunk_size)


def as_table(X: Any, expected_names: Names | None = None, optional_names: Collection[Hashable] = ()) -> Table:
    """Read `X`. From a frame, `expected_names` are selected by name; `optional_names` may be absent."""
    if isinstance(X, Table):
        return X
    if isinstance(X, np.ndarray):
        return _read_array(X)
    if sparse.issparse(X):
        return _read_sparse(X)
    if (frame := _convert_to_frame(X)) is not None:
        return _read_frame(frame, expected_names, optional_names)
    if isinstance(X, Mapping):
        raise TypeError("Expected a table, but got a mapping. Make a DataFrame of it first.")
    return _read_array(columns.from_list(X))


def _convert_to_frame(X: Any) -> Any:
    """Return `X` as a pandas or Polars frame, or None if it is not a frame of any library."""
    if is_narwhals_dataframe(X) or is_narwhals_lazyframe(X):
        X = X.lazy().collect().to_native()
    if is_pandas_dataframe(X) or is_polars_dataframe(X):
        return X
    if is_polars_lazyframe(X):
        return X.collect()
    if hasattr(X, "__arrow_c_stream__") and (hasattr(X, "schema") or hasattr(X, "columns")):
        import pyarrow as pa

        return arrow_to_pandas(pa.table(X))
    return None


def _read_frame(frame: Any, expected_names: Names | None, optional_names: Collection[Hashable]) -> Table:
    read = _read_pandas if is_pandas_dataframe(frame) else _read_polars
    absent = set(optional_names).difference(frame.columns) if optional_names else ()
    if not absent or expected_names is None:
        return replace(read(frame, expected_names), index=get_row_index(frame))
    present = read(frame, tuple(name for name in expected_names if name not in absent))
    present_columns = map(present.get_column, range(present.width))
    data = tuple(
        np.full(len(present), np.nan) if name in absent else next(present_columns) for name in expected_names
    )
    zones = {
        expected_names.index(present.get_column_name(index)): zone for index, zone in present.zones.items()
    }
    return Table(data, len(expected_names), expected_names, get_row_index(frame), zones=zones)


def _validate_shape(shape: Sequence[int]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a table of rows and columns, but got {len(shape)} dimension(s). Reshape your data: "
            "X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single row."
        )
    if 0 in shape:
        unit = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"Found array with 0 {unit} (shape={tuple(shape)}) while a minimum of 1 is required."
        )


def _read_array(array: np.ndarray, names: Names | None = None) -> Table:
    _validate_shape(array.shape)
    if isinstance(array, np.ma.MaskedArray):
        array = columns.fill_masked(array)
    array = np.asarray(array)
    if array.dtype.kind in "biuf":
        return Table(array, array.shape[1], names)
    return _read_series(array.T, columns.from_array, names)


def _read_series(sources: Any, read_column: Callable[[Any], Column], names: Names | None) -> Table:
    """Return the table of arrays or series, with the zone that each column of times had before conversion."""
    data = tuple(map(read_column, sources))
    zones = {
        index: _get_source_zone(sources[index], column)
        for index, column in enumerate(data)
        if not isinstance(column, CodedColumn) and column.dtype.kind == "M"
    }
    return Table(data, len(data), names, zones=zones)


def _get_source_zone(source: Any, times: np.ndarray) -> str:
    first_value = getattr(source, "iloc", source)[int(np.isnat(times).argmin())]
    return str(first_value.tzinfo or "") if isinstance(first_value, datetime.datetime) else ""


def _read_sparse(matrix: Any, names: Names | None = None) -> Table:
    _validate_shape(matrix.shape)
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    matrix = matrix.tocsr()
    return Table(SparseRows(matrix.indptr, matrix.indices, matrix.data), matrix.shape[1], names)


def _check_column_names(names: Names, expected_names: Names | None) -> bool:
    """Raise ValueError for absent or repeated names. Return True if the columns must be selected by name."""
    if names == expected_names:
        return False
    present = Counter(names)
    if absent := [name for name in expected_names or () if name not in present]:
        raise ValueError(f"The model needs the columns {absent}, but the table has {list(names[:50])}.")
    if repeated := [name for name in expected_names or present if present[name] > 1]:
        raise ValueError(f"Column names must be distinct, but these are repeated: {repeated}.")
    return expected_names is not None


def _read_pandas(frame: Any, expected_names: Names | None) -> Table:
    names = tuple(frame.columns.tolist())
    if _check_column_names(names, expected_names) and expected_names is not None:
        frame = frame[list(expected_names)]
        names = expected_names
    _validate_shape(frame.shape)
    dtypes = set(frame.dtypes.tolist())
    if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes) and _holds_counts(frame, dtypes):
        return _read_sparse(frame.sparse.to_coo(), names)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        return _read_array(frame.to_numpy(), names)
    return _read_series([series for _, series in frame.items()], columns.from_pandas, names)


def _holds_counts(frame: Any, dtypes: Set[Any]) -> bool:
    """Return True if a sparse frame holds integers, or floats as wide and as sparse as word weights."""
    is_integral = all(dtype.kind in "biu" for dtype in dtypes)
    return is_integral or (
        frame.shape[1] > _MAX_MEASUREMENT_COUNT and frame.sparse.density < _MAX_COUNT_DENSITY
    )


def _read_polars(frame: Any, expected_names: Names | None) -> Table:
    names = tuple(frame.columns)
    if _check_column_names(names, expected_names) and expected_names is not None:
        frame = frame[list(expected_names)]
        names = expected_names
    _validate_shape(frame.shape)
    dtypes = frame.dtypes
    dtype = dtypes[0]
    is_uniform = len(set(map(type, dtypes))) == 1
    if is_uniform and (dtype.is_float() or str(dtype) in _NUMPY_INTEGERS):
        array = frame.to_numpy()
        if dtype.is_float() or array.dtype.kind != "f":  # else a null has turned integers into floats
            return _read_array(array, names)
    return _read_series(frame.get_columns(), columns.from_polars, names)


def arrow_to_pandas(table: Any) -> Any:
    """Return every column of an Arrow table or batch, including one that pandas saved as its index."""
    import pandas as pd
    import pyarrow as pa

    pa.array(pd.PeriodIndex([], freq="D"))  # makes pandas tell Arrow about its periods and intervals
    return table.to_pandas(ignore_metadata=True, integer_object_nulls=True, split_blocks=True)


def as_texts(X: Any, expected_names: Names | None = None, optional_names: Collection[Hashable] = ()) -> Table:
    """Read a sequence of strings, or a table with one column of them."""
    if isinstance(X, str | bytes):
        raise TypeError("Expected a list of texts, but got a single string. Wrap it in a list: [text].")
    if isinstance(X, Table):
        return X
    if hasattr(X, "collect") or len(getattr(X, "shape", ())) == 2:
        table = as_table(X, expected_names, optional_names)
        if table.width != 1:
            raise ValueError(
                f"Expected one column of texts, but got {table.width}. NaiveBayes takes whole tables."
            )
        return table
    if isinstance(X, Mapping | Set) or not np.iterable(X):
        raise TypeError(f"Expected a list of texts, but got a {type(X).__name__}.")
    as_list = getattr(X, "to_list", None) or getattr(X, "to_pylist", None)
    texts = columns.to_object_array(as_list() if as_list else list(X))
    _validate_shape((len(texts), 1))
    codes = np.arange(len(texts))
    for row in [row for row, text in enumerate(texts) if type(text) is not str]:
        if not isinstance(texts[row], str):
            if np.ndim(texts[row]) or not columns.is_missing(texts[row]):
                raise TypeError(f"Expected texts, but row {row} holds {texts[row]!r}.")
            codes[row] = -1
            texts[row] = ""
    return Table((CodedColumn(texts, codes),), 1, index=get_row_index(X))


def get_row_index(X: Any) -> Any:
    """Return the index of a pandas input, to label results with; else None."""
    index = getattr(X, "index", None)
    return None if callable(index) else index
