"""Conversion of values to JSON and separate arrays. Only the listed classes are ever built from a file."""

import base64
import math
import sys
from collections.abc import Callable, Iterable, Mapping, MappingView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from bayes_nb.data.columns import to_object_array
from bayes_nb.limits import MAX_PARAMETER_COUNT

type Types = Mapping[str, tuple[type, Mapping[str, str]]]  # by name: a class, and its field for each key
type KeyHandlers = Mapping[str, Callable[..., Any]]  # by key: what writes or reads its value

_MIN_PACKED_SIZE = 1 << 12  # numbers; only a larger array is worth packing


# The scalars that JSON lacks, by tag: type, encoder and decoder. A datetime is a date, so it comes first.
_SCALAR_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda delta: [delta.days, delta.seconds, delta.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "float": (float, repr, float),
}


def _decode_series(index_and_values: list[Any]) -> Any:
    import pandas as pd

    index, values = index_and_values
    return pd.Series(values, index)


def _decode_sparse(shape_steps_and_values: list[Any]) -> np.ndarray:
    shape, steps, values = shape_steps_and_values
    if math.prod(shape) > MAX_PARAMETER_COUNT:
        raise ValueError(f"an array of shape {shape} exceeds the limit of {MAX_PARAMETER_COUNT:,} numbers")
    array = np.zeros(shape)
    array.put(np.cumsum(steps), values)
    return array


def _decode_widened(name_and_array: list[Any]) -> np.ndarray:
    name, array = name_and_array
    if np.dtype(name).kind not in "iuf":
        raise ValueError(f"counts cannot have the type {name}")
    return array.astype(name)


def _decode_interval(ends_and_side: list[Any]) -> Any:
    import pandas as pd

    *ends, closed = ends_and_side
    return pd.Interval(*pd.Series(ends).tolist(), closed)  # times become pandas' own, as it requires


def _decode_period(start_and_length: list[Any]) -> Any:
    import pandas as pd

    return pd.Period(*start_and_length)


_COLLECTION_DECODERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "objects": to_object_array,
    "series": _decode_series,
    "sparse": _decode_sparse,
    "widened": _decode_widened,
    "interval": _decode_interval,
    "period": _decode_period,
    "element": lambda array: array[0],
}


class Writer:
    """Converts values to JSON. Each array is appended to `arrays` once, however often it is referenced."""

    def __init__(self, types: Types, handlers: KeyHandlers) -> None:
        self._types = {cls: (name, fields) for name, (cls, fields) in types.items()}
        self._handlers = handlers
        self._written: dict[int, tuple[Any, Any]] = {}  # by id; holding the value prevents reuse of its id
        self.arrays: list[np.ndarray] = []

    def write_value(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":  # Python's times are coarser
            value = float(value) if isinstance(value, np.floating) else value.item()
        if _is_json(value):
            return value
        if id(value) not in self._written:
            self._written[id(value)] = value, self._write_tagged(value)
        return self._written[id(value)][1]

    def _write_items(self, values: Iterable[Any]) -> list[Any]:
        return [self.write_value(value) for value in values]

    def _write_tagged(self, value: Any) -> Any:
        if type(value) in self._types:
            return self._write_object(value)
        if isinstance(value, list | range | MappingView):
            return self._write_items(value)  # type: ignore[arg-type]
        if isinstance(value, tuple):
            return {"tuple": self._write_items(value)}
        if type(value) in (set, frozenset):  # sorted, so that one model always gives the same bytes
            return {"set" if type(value) is set else "frozenset": self._write_items(sorted(value, key=repr))}
        if isinstance(value, Mapping):
            return {"dict": [self._write_items(pair) for pair in value.items()]}
        if is_pandas_series(value):  # serves as a mapping and as a sequence, so it must stay both
            return {"series": self._write_items([value.index.tolist(), value.tolist()])}
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Interval):
            return {"interval": self._write_items([value.left, value.right, value.closed])}
        if pandas and isinstance(value, pandas.Period):
            return {"period": self._write_items([value.start_time, value.freqstr])}
        if isinstance(value, np.generic):
            return {"element": self._write_array(np.array([value]))}
        if hasattr(value, "__array__"):
            return self._write_array(np.asarray(value))
        for tag, (scalar_type, encode, _) in _SCALAR_CODECS.items():
            if isinstance(value, scalar_type):
                return {tag: encode(value)}
        raise _build_unsupported_error(value)

    def _write_object(self, value: Any) -> dict[str, Any]:
        name, fields = self._types[type(value)]
        written = {"type": name}
        for key, field in fields.items():
            content = getattr(value, field)
            written[key] = (
                self._handlers[key](content, self) if key in self._handlers else self.write_value(content)
            )
        return written

    def _write_array(self, array: np.ndarray) -> Any:
        if array.dtype.hasobject:  # NumPy would pickle these
            return (
                {"objects": self._write_items(array)} if array.ndim == 1 else self.write_value(array.tolist())
            )
        if (
            array.dtype == float
            and array.size > _MIN_PACKED_SIZE
            and np.count_nonzero(array) < array.size / 4
        ):
            # Counts of words are mostly zeros, which would take longer to compress than they took to count.
            indices = np.flatnonzero(array)
            parts = self._write_array(np.diff(indices, prepend=0)), self._write_array(array.take(indices))
            return {"sparse": [list(array.shape), *parts]}
        if array.size > _MIN_PACKED_SIZE and (narrow := _narrow_dtype(array)).itemsize < array.itemsize:
            return {"widened": [array.dtype.name, self._write_array(narrow)]}
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}


def _narrow_dtype(array: np.ndarray) -> np.ndarray:
    """Return counts in the smallest dtype that holds them, which leaves far less to compress."""
    if array.dtype.kind not in "iuf" or not 0 <= array.min() <= (largest := array.max()) < 2**32:
        return array
    narrow = array.astype(np.min_scalar_type(int(largest)))
    return narrow if np.array_equal(narrow, array) else array


def _is_json(value: Any) -> bool:
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _build_unsupported_error(value: Any) -> ValueError:
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        return ValueError(
            f"The model holds your function {name!r}, and a model file holds no code. Use a Tokenizer."
        )
    return ValueError(
        f"A model file cannot hold the {type(value).__name__} {value!r:.80}: "
        "it takes strings, numbers, dates and the priors of bayes_nb, and no code."
    )


class Reader:
    """The inverse of `Writer`."""

    def __init__(self, types: Types, handlers: KeyHandlers, arrays: list[np.ndarray]) -> None:
        self._types = types
        self._handlers = handlers
        self._arrays = arrays

    def read_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.read_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "type" in value:
            return self._read_object(value)
        ((tag, content),) = value.items()
        if tag == "array":
            return self._arrays[content]
        if tag in _COLLECTION_DECODERS:
            return _COLLECTION_DECODERS[tag](self.read_value(content))
        _, _, decode = _SCALAR_CODECS[tag]
        return decode(content)

    def _read_object(self, written: dict[str, Any]) -> Any:
        cls, fields = self._types[written["type"]]
        values = {
            fields[key]: self._handlers[key](content, self)
            if key in self._handlers
            else self.read_value(content)
            for key, content in written.items()
            if key != "type"
        }
        return cls(**values)
