"""Read the formats that have types as pandas frames, with what they declare about each column.

A declared category becomes a pandas categorical of its codes. Value labels are returned separately.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_nb.data.notation import NUMBER_LIKE
from bayes_nb.data.table import arrow_to_pandas
from bayes_nb.files.delimited import DECOMPRESSORS, open_text

type Frames = Iterator[tuple[pd.DataFrame, dict[str, dict[Any, str]]]]  # with the value labels

_EXTENSION_KEY = b"ARROW:extension:name"
_WHITESPACE = re.compile(r"\s*")
# pyreadstat leaves these SPSS and SAS date formats as numbers, and all but eight of Stata's.
_EXTRA_SPSS_DATE_FORMATS = ["MOYR", "QYR", "WKYR"]
_EXTRA_SAS_DATE_FORMATS = ["MONYY", "YYMON", "YYMM", "YYQ", "WORDDATE", "WORDDATX", "JULIAN"]
_STATA_DATE_FORMAT = re.compile(r"%-?(?:t([cCdwmqh])|d)")
_STATA_UNITS = {"c": "ms", "C": "ms", "d": "D", "m": "M", "q": "3M", "h": "6M"}


def _read_parquet(path: Path, encoding: str | None, size: int) -> Frames:
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) as file:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        pandas_columns = (parquet.schema_arrow.pandas_metadata or {}).get("columns", [])
        # A batch of a categorical column ends with its row group, however large `size` is.
        for batch in [parquet.read()] if size >= parquet.metadata.num_rows else parquet.iter_batches(size):
            frame = arrow_to_pandas(batch)
            for column in pandas_columns:  # Arrow restores only the categories that are strings
                if "ordered" in (column["metadata"] or {}) and (name := column["field_name"]) in frame:
                    frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
            yield frame, {}


def _read_feather(path: Path, encoding: str | None, size: int) -> Frames:
    from pyarrow import feather

    with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
        content = bytearray(file.read())
    # Arrow cannot read back a dictionary of pandas intervals or periods, as `pd.cut` gives: it applies the
    # extension type to the dictionary, not to its values. Renamed in the file's footer, the type is skipped.
    footer = slice(-10 - int.from_bytes(content[-10:-6], "little"), None)
    content[footer] = re.sub(rb"pandas\.(interval|period)", rb"pandas_\1", content[footer])
    # Arrow's threads can deadlock at exit while they hold a Python object.
    table = feather.read_table(pa.BufferReader(content), use_threads=False)
    for index, field in enumerate(table.schema):
        if (field.metadata or {}).get(_EXTENSION_KEY) in (b"pandas_interval", b"pandas_period"):
            table = table.set_column(index, field.name, _format_extension_values(field, table[index]))
    yield arrow_to_pandas(table), {}


def _format_extension_values(field: pa.Field, column: pa.ChunkedArray) -> pa.Array:
    """Return pandas intervals or periods as strings. A dictionary keeps its order."""
    array = column.combine_chunks()
    if pa.types.is_dictionary(array.type):
        levels = _format_extension_values(field, pa.chunked_array([array.dictionary]))
        return pa.DictionaryArray.from_arrays(array.indices, levels, ordered=array.type.ordered)
    parameters = json.loads(field.metadata[b"ARROW:extension:metadata"])
    present = array.drop_null()
    if "closed" in parameters:
        left, right = (bounds.to_pandas() for bounds in present.flatten())
        values = pd.IntervalIndex.from_arrays(left, right, parameters["closed"])
    else:
        values = pd.PeriodIndex.from_ordinals(present.to_numpy(), freq=parameters["freq"])
    texts = np.full(len(array), None)
    texts[array.is_valid().to_numpy(zero_copy_only=False)] = list(map(str, values))
    return pa.array(texts, pa.string())


def _read_json(path: Path, encoding: str | None, size: int) -> Frames:
    """Read a list of records, or a sequence of records."""
    with open_text(path, encoding) as file:
        text = file.read().rstrip()
    decoder = json.JSONDecoder(parse_constant=_reject_constant)
    records = []
    offset = 0
    while offset < len(text):
        value, offset = decoder.raw_decode(text, _WHITESPACE.match(text, offset).end())  # type: ignore[union-attr]
        records += value if isinstance(value, list) else [value]
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each row must be an object. In pandas, give orient='records'.")
    if (
        len(records) == 1
        and value is records[0]
        and any(isinstance(item, dict | list) for item in value.values())
    ):
        raise ValueError("it holds one object, not a record for each row. In pandas, give orient='records'.")
    yield pd.DataFrame(records, dtype=object), {}


def _reject_constant(constant: str) -> None:
    raise ValueError(f"it holds {constant}, which JSON does not allow. Write a missing value as null.")


def _read_statistical(reader_name: str, path: Path, encoding: str | None, size: int) -> Frames:
    """Read an SPSS, Stata or SAS file. pyreadstat turns declared missing values into NaN."""
    import pyreadstat

    read_file = getattr(pyreadstat, reader_name)
    date_formats = _EXTRA_SPSS_DATE_FORMATS + _EXTRA_SAS_DATE_FORMATS
    frame, metadata = read_file(path, encoding=encoding, extra_date_formats=date_formats)
    value_labels = {name: metadata.variable_value_labels.get(name, {}) for name in frame}
    for name, labels in value_labels.items():
        column = frame[name]
        date_format = _STATA_DATE_FORMAT.match(metadata.original_variable_types[name] or "")
        if date_format and pd.api.types.infer_dtype(column) in ("integer", "floating"):
            frame[name] = _convert_stata_dates(column.to_numpy(float, na_value=np.nan), date_format[1] or "d")
        elif measure := _infer_measure(column, metadata.variable_measure.get(name), labels):
            frame[name] = pd.Categorical(column, ordered=measure == "ordinal")
    yield frame, value_labels


def _convert_stata_dates(counts: np.ndarray, unit: str) -> np.ndarray:
    """Return the dates that lie `counts` of `unit` after 1960-01-01. A Stata year has 52 weeks."""
    if unit == "w":
        years, weeks = np.divmod(counts, 52)
        return _convert_stata_dates(12 * years, "m") + weeks.astype("timedelta64[W]")
    elapsed = np.floor(counts).astype(f"timedelta64[{_STATA_UNITS[unit]}]")
    return (np.datetime64("1960-01") + elapsed).astype("datetime64[us]")


def _infer_measure(column: pd.Series, declared: str | None, labels: dict[Any, str]) -> str | None:
    """Return "nominal" or "ordinal" for a column of categories, and None for any other column."""
    value_type = pd.api.types.infer_dtype(column)
    if declared == "scale" or value_type not in ("integer", "floating", "string"):
        return None
    codes = column.dropna().unique()
    if declared == "nominal" and value_type == "string" and not labels:
        # SPSS calls every string nominal, prose too. That is informative only for strings of digits.
        return declared if all(map(NUMBER_LIKE.fullmatch, filter(None, codes))) else None
    if declared in ("nominal", "ordinal"):
        return declared
    used_labels = [labels[code] for code in codes if code in labels]
    if 2 * len(used_labels) <= len(codes):
        return None
    # Where labels do not distinguish the codes, as between the ends of a rating scale, their order does.
    return "nominal" if value_type == "string" or len(set(used_labels) - {""}) == len(codes) else "ordinal"


# By suffix: the format's name, and its reader, which takes a path, an encoding and a batch size.
READERS: dict[str, tuple[str, Callable[[Path, str | None, int], Frames]]] = {
    **dict.fromkeys([".parquet", ".pq"], ("Parquet", _read_parquet)),
    **dict.fromkeys([".feather", ".arrow"], ("Feather", _read_feather)),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], ("JSON", _read_json)),
    **dict.fromkeys([".sav", ".zsav"], ("SPSS", partial(_read_statistical, "read_sav"))),
    ".dta": ("Stata", partial(_read_statistical, "read_dta")),
    ".sas7bdat": ("SAS", partial(_read_statistical, "read_sas7bdat")),
    ".xpt": ("SAS", partial(_read_statistical, "read_xport")),
}
