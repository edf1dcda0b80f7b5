"""One column of a table, in a form that does not depend on the library that it came from.

A column is an array of numbers, booleans or times, with NaN or NaT for missing values; or else `CodedColumn`.
"""

import datetime
import math
import numbers
import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

MAX_EXACT_INTEGER = 2**53  # larger ones collide as floats
_MAX_PYTHON_LOOP_SIZE = 500  # up to this, a loop costs less than the overhead of a library call
_DAY = np.timedelta64(1, "D")
_DATETIME_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64)


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """Values of any type, as indices into an object array of `levels`; -1 is missing. Levels may be unused.

    Ordered categories also have the `order` of all their levels, from the lowest.
    """

    levels: np.ndarray
    codes: np.ndarray
    declared: bool = False  # whether it came as a categorical type
    order: tuple[Hashable, ...] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> CodedColumn:
        return CodedColumn(self.levels, self.codes[rows], self.declared, self.order)

    def drop_unused_levels(self) -> CodedColumn:
        """Return the column without its unused levels."""
        if len(self.levels) > 4 * len(self.codes):
            used, codes = np.unique(np.append(self.codes, -1), return_inverse=True)
            return replace(self, levels=self.levels[used[1:]], codes=codes[:-1] - 1)
        used = count_codes(self.codes, len(self.levels)) > 0
        if used.all():
            return self
        return replace(self, levels=self.levels[used], codes=np.append(np.cumsum(used) - 1, -1)[self.codes])

    def to_objects(self) -> np.ndarray:
        """Return an object array, with None for missing values."""
        values = self.levels[self.codes] if len(self.levels) else np.empty(len(self), dtype=object)
        values[self.codes < 0] = None
        return values


type Column = np.ndarray | CodedColumn


def count_codes(codes: np.ndarray, level_count: int) -> np.ndarray:
    """Return the number of rows at each level."""
    return np.bincount(codes + 1, minlength=level_count + 1)[1:]


def to_object_array(values: Any) -> np.ndarray:
    """Return a one-dimensional object array, even of tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def is_missing(value: Any) -> bool:
    if type(value) is str:
        return False
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def factorize_column(column: Column) -> CodedColumn:
    if isinstance(column, CodedColumn):
        return column
    if len(column) > _MAX_PYTHON_LOOP_SIZE:
        import pandas as pd

        codes, levels = pd.factorize(column)
        return CodedColumn(levels.astype(object), codes)
    indices: dict[Hashable, int] = {}
    codes = [
        -1 if is_missing(value) else indices.setdefault(value, len(indices)) for value in column.tolist()
    ]
    return CodedColumn(to_object_array(indices), np.array(codes, dtype=np.intp))


def from_array(values: np.ndarray) -> Column:
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported.")
    if kind in "mM":
        return values.astype("timedelta64[us]" if kind == "m" else "datetime64[us]", copy=False)
    if kind in "bf" or (kind in "iu" and not exceeds_float_precision(values)):
        return values
    try:
        return _narrow_dtype(factorize_column(values))
    except TypeError as error:
        raise TypeError(f"Each argument must be a string, a number, a date or missing ({error}).") from None


def from_list(values: Any) -> np.ndarray:
    """Return an array; of objects where NumPy would convert numbers to strings, or round integers."""
    array = np.asarray(values)
    was_converted = array.dtype.kind == "f" and isinstance(values, list | tuple)
    is_rounded = was_converted and (np.abs(array) >= MAX_EXACT_INTEGER).any()
    return np.array(values, dtype=object) if is_rounded or array.dtype.kind in "US" else array


def fill_masked(array: np.ma.MaskedArray) -> np.ndarray:
    """Return an object array, with None where `array` is masked."""
    return np.where(array.mask, np.array(None), array.data)


def exceeds_float_precision(integers: np.ndarray) -> bool:
    """Return True if `integers` holds an integer that a float would round."""
    is_wide = integers.dtype.kind in "iu" and integers.itemsize == 8 and integers.size > 0
    return is_wide and max(-int(integers.min()), integers.max()) > MAX_EXACT_INTEGER


def _narrow_dtype(column: CodedColumn) -> Column:
    """Return a typed array if the levels are all numbers, all dates or all durations; else `column`."""
    levels = column.levels
    if all(is_number(level) and not isinstance(level, bool | np.bool_) for level in levels):
        integers = (level for level in levels if isinstance(level, numbers.Integral))
        if all(abs(int(level)) <= MAX_EXACT_INTEGER for level in integers):
            return np.append(levels.astype(float), np.nan)[column.codes]
    elif all(isinstance(level, _DATETIME_TYPES) for level in levels):
        return build_time_lookup([_convert_to_utc(level) for level in levels])[column.codes]
    elif all(isinstance(level, _DURATION_TYPES) for level in levels):
        return np.array([*levels, "NaT"], dtype="timedelta64[us]")[column.codes]
    return column


def normalize_value(value: Any) -> Any:
    """Return one Python value for all forms of a level. 2.0 becomes 2, as NaN makes integers floats."""
    if type(value) in (str, int):
        return value
    if isinstance(value, _DATETIME_TYPES):
        return np.array(_convert_to_utc(value), dtype="datetime64[us]").item()
    if isinstance(value, _DURATION_TYPES):
        return np.array(value, dtype="timedelta64[us]").item()
    if isinstance(value, float | np.floating | Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _convert_to_utc(timestamp: Any) -> Any:
    return (
        timestamp.astimezone(datetime.UTC).replace(tzinfo=None)
        if getattr(timestamp, "tzinfo", None)
        else timestamp
    )


def build_time_lookup(levels: Any) -> np.ndarray:
    """Return dates or ISO strings as times, with NaT appended for the code -1."""
    return np.array([*levels, "NaT"], dtype="datetime64[us]")


def from_pandas(series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(series.to_numpy())
    if dtype.name.startswith("Sparse"):
        return from_array(np.asarray(series))
    if dtype.name == "category":
        levels = dtype.categories.tolist()
        codes = series.array.codes.astype(np.intp)
        return CodedColumn(to_object_array(levels), codes, True, tuple(levels) if dtype.ordered else None)
    if dtype.kind == "M" and getattr(dtype, "tz", None):
        return from_array(series.dt.tz_convert(None).to_numpy())
    if dtype.kind == "f" or (dtype.kind in "iub" and not series.hasnans):
        return from_array(series.to_numpy())
    if len(series) <= _MAX_PYTHON_LOOP_SIZE:
        return from_array(to_object_array(series.tolist()))
    codes, levels = series.array.factorize()
    return _narrow_dtype(CodedColumn(to_object_array(levels.tolist()), codes))


def from_polars(series: Any) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"Column {series.name!r} holds {dtype} values; expected a single value per row.")
    if dtype == pl.Enum:
        levels = dtype.categories.to_list()
        codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return CodedColumn(to_object_array(levels), codes, True, tuple(levels))
    # Neither NumPy nor Arrow has integers of 128 bits.
    is_integral = dtype == pl.Boolean or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))
    if (
        dtype.is_float()
        or dtype in (pl.Date, pl.Datetime, pl.Duration)
        or (is_integral and not series.has_nulls())
    ):
        return from_array(series.to_numpy())
    declared = dtype == pl.Categorical
    if not declared and (len(series) <= _MAX_PYTHON_LOOP_SIZE or not (is_integral or dtype == pl.String)):
        return from_array(to_object_array(series.to_list()))
    encoded = series.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
    return _narrow_dtype(CodedColumn(to_object_array(encoded.dictionary.to_pylist()), codes, declared))


def as_numbers(column: Column, name: Hashable) -> np.ndarray:
    """Return the column as numbers, with NaN for missing values and days for times."""
    if isinstance(column, CodedColumn):
        column = _narrow_dtype(column.drop_unused_levels())
    if isinstance(column, CodedColumn):
        return np.array([*(_parse_number(level, name) for level in column.levels), np.nan])[column.codes]
    if column.dtype.kind in "mM":
        return (column if column.dtype.kind == "m" else column - np.datetime64(0, "D")) / _DAY
    return column


def _parse_number(value: Any, name: Hashable) -> float:
    if is_number(value):
        return float(value)
    if isinstance(value, str) and "_" not in value:  # Python would read 1_2 as 12
        with suppress(ValueError):
            return float(value.strip() or "nan")
    raise ValueError(f"Column {name!r} must hold numbers, but holds {value!r}.")


def as_times(column: Column, name: Hashable) -> np.ndarray:
    if not isinstance(column, CodedColumn) and column.dtype.kind == "M":
        return column
    column = factorize_column(column).drop_unused_levels()
    try:
        parse = datetime.datetime.fromisoformat
        timestamps = [
            level if isinstance(level, _DATETIME_TYPES) else parse(level) for level in column.levels
        ]
        return build_time_lookup(map(_convert_to_utc, timestamps))[column.codes]
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold dates, or text such as 2024-12-31 ({error}).") from None


def concatenate_columns(first: Column, second: Column) -> Column:
    """Return the concatenation of two columns."""
    if not isinstance(first, CodedColumn) and not isinstance(second, CodedColumn):
        kinds = {first.dtype.kind, second.dtype.kind}
        if len(kinds) == 1 or kinds <= set("iuf"):
            return np.concatenate([first, second])
    first = factorize_column(first)
    second = factorize_column(second)
    indices: dict[Hashable, int] = {}
    codes = [  # both are renumbered, since a column of texts may list a level twice
        np.array([*(indices.setdefault(level, len(indices)) for level in part.levels), -1])[part.codes]
        for part in (first, second)
    ]
    joined = CodedColumn(
        to_object_array(indices),
        np.concatenate(codes),
        first.declared or second.declared,
        first.order or second.order,
    )
    return joined if joined.declared else _narrow_dtype(joined)
