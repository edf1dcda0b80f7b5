"""Read a table to fit on, and later files in the same way."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args
from unicodedata import normalize

import polars as pl

from bayes_nb.data.notation import SERIAL, Notation, TextColumn, find_decimal_separator
from bayes_nb.escaping import format_name_list, quote_text
from bayes_nb.files.atomic import FilePath
from bayes_nb.files.cells import SERIAL_HINT, SourceColumn
from bayes_nb.files.grid import TRANSPOSE_HINT, Chunk, check_header
from bayes_nb.files.schema import FileSchema, Notify, ReadOptions, ValueType
from bayes_nb.files.sources import read_chunks
from bayes_nb.limits import MAX_FILE_BYTES

_PREVIEW_ROW_COUNT = 1000
_HEADER_OPTIONS = "--no-header, --skip-rows, --separator, --quote-mark, --encoding and --sheet"
_FIT_REMEDY = ", or --text with the column's name to read it as categories"


def read_table(
    path: FilePath, options: ReadOptions, text_columns: Sequence[str] = (), ignore: Sequence[str] = ()
) -> tuple[pl.DataFrame, FileSchema]:
    """Read a whole file, and infer the kind of each column.

    Parameters
    ----------
    path : str or path
        The file. The end of its name gives its format.
    options : ReadOptions
        The options that resolve an ambiguous file.
    text_columns : sequence of str
        Columns of labels. They stay as written, and only an empty cell in them is missing.
    ignore : sequence of str
        Columns that are not read. They are in the schema, but not in the table.

    Returns
    -------
    table : polars.DataFrame of shape (rows, columns)
        Floats, booleans, times and text, with null for a missing value. Declared categories are Categorical
        or, if ordered, Enum. Times with a zone have the zone UTC. Numbers with a unit, or with a word
        such as "<LOD" among them, stay text, which `NaiveBayes` reads.
    schema : FileSchema
        How the file was read, with notes on what was skipped or assumed.

    Raises
    ------
    ValueError
        If the file is malformed or ambiguous. The message names the line and the option.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "plots.csv").write_text("plot;height\\n01;1,5\\n02;?\\n")
    ...     table, schema = read_table(Path(directory, "plots.csv"), ReadOptions())
    >>> table.rows(), schema.kinds
    ([('01', 1.5), ('02', None)], ('text', 'number'))
    """
    if (size := Path(path).stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(
            f"{str(path)!r} has {size >> 30} GB, past the limit of {MAX_FILE_BYTES >> 30} GB for a "
            "file that is read whole. Fit it in batches or on Dask."
        )
    notes: list[str] = []
    [chunk] = read_chunks(path, options, sys.maxsize, notes.append)
    if options.header is None:
        check_header(chunk)
    chunk = _drop_empty_unnamed_columns(chunk, notes.append)
    label_names = {file_name: name for name, file_name in _match_names(text_columns, chunk).items()}
    ignored = set(_match_names(ignore, chunk).values()).difference(label_names)
    stated_kinds: dict[str, ValueType] = dict.fromkeys(_match_names(options.number, chunk).values(), "number")
    stated_kinds |= dict.fromkeys(_match_names(options.serial_date, chunk).values(), "date")
    stated_kinds |= dict.fromkeys([*label_names, *_match_names(options.text, chunk).values()], "text")

    used_names = [name for name in chunk.columns if name not in ignored]
    columns = [SourceColumn(chunk, name, name in label_names, options.missing) for name in used_names]
    decimal = options.decimal or _find_decimal(
        [column for column in columns if stated_kinds.get(column.name) != "text"]
    )
    if decimal == "," and not options.decimal:
        notes.append("Numbers were read with a decimal comma.")
    notations = {label_names.get(name, name): Notation("text") for name in chunk.columns}
    table = {}
    levels = {}
    time_zones = {}
    columns_by_marker = defaultdict(list)
    for column in columns:
        name = label_names.get(column.name, column.name)
        notation = _choose_notation(
            column, stated_kinds.get(column.name), decimal, options.date_format, notes.append
        )
        if notation.kind == "text" and (level_by_code := column.build_level_names()):
            levels[name] = level_by_code
            column = replace(column, known_levels=level_by_code)
        series = column.convert(notation, _FIT_REMEDY)
        if column.is_label:
            _check_merged_cells(series)
        if name in levels:
            series = series.cast(column.get_categorical_dtype())
        if notation.kind == "date":
            time_zones[name] = next(filter(None, column.time_zones.unique(maintain_order=True)), "")
            series = column.align_time_zones(series, time_zones[name], options.time_zone)
        for marker in sorted(column.find_missing_markers(series)):
            columns_by_marker[marker].append(quote_text(name))
        notations[name] = notation
        table[name] = series
    for marker, names in columns_by_marker.items():
        notes.append(f"{marker!r} was read as missing in {format_name_list(names, 5)}. See --missing.")
    return pl.DataFrame(table), FileSchema(
        names=tuple(notations),
        kinds=tuple(notation.kind for notation in notations.values()),
        date_formats=tuple(notation.date_format for notation in notations.values()),
        labels=tuple(text_columns),
        header=options.header is not False,
        separator=chunk.separator,
        decimal=decimal,
        missing=options.missing,
        notes=tuple(notes),
        levels=levels,
        time_zones=time_zones,
    )


def _choose_notation(
    column: SourceColumn,
    stated_kind: ValueType | None,
    decimal: str | None,
    date_format: str | None,
    notify: Notify,
) -> Notation:
    """Return the kind that an option states, else the one that the file declares, else the evident one."""
    if stated_kind:
        return Notation(stated_kind, decimal, date_format=SERIAL if stated_kind == "date" else None)
    kind = column.stored_kind
    notation = Notation(kind, decimal) if kind else column.values.infer_notation(decimal, date_format)
    if notation.unit or notation.words:  # the model parses these, but only here can an error name the line
        column.values.parse_rows(
            notation, f"Correct it, or give --missing if it marks a missing value{_FIT_REMEDY}."
        )
        return Notation("text")
    if notation.kind == "number" and column.may_be_serial_dates(decimal):
        notify(f"Column {column.name!r} was read as numbers. {SERIAL_HINT}")
    if notation.kind == "number" and column.value_labels:
        notify(f"Column {column.name!r} has value labels, but was read as numbers. See --text and --missing.")
    return notation


def read_batches(
    path: FilePath,
    options: ReadOptions,
    layout: FileSchema | None,
    columns: Sequence[str] | Mapping[str, ValueType],
    rows: int = 50_000,
    notify: Notify = warnings.warn,
) -> Iterator[pl.DataFrame]:
    """Read a later file as an earlier one was read, a batch at a time.

    Parameters
    ----------
    path : str or path
        The file. Its format, separator, encoding and decimal mark may differ from the earlier one's.
    options : ReadOptions
        The options that resolve an ambiguous file. Their `missing` adds to the earlier file's markers.
    layout : FileSchema or None
        The schema that `read_table` returned for the earlier file.
    columns : sequence of str, or mapping of str to {"number", "boolean", "date", "text"}
        The columns to read, which are found in any order and letter case. Without a `layout`, their kinds.
    rows : int, default 50,000
        The maximum number of rows in a batch.
    notify : callable, default `warnings.warn`
        Called with each note on this file, such as that blank rows were skipped.

    Yields
    ------
    polars.DataFrame of shape (at most `rows`, len(columns))
        The columns under those names and in that order. Categories are text.

    Raises
    ------
    ValueError
        If a column is absent, a cell is not of its column's kind, or times have a zone in only one of the two
        files. Earlier batches have been yielded.
    """
    if rows < 1:
        raise ValueError(f"rows must be at least 1, got {rows}.")
    schema = layout or _build_schema(columns)
    kinds = dict(zip(schema.names, schema.kinds, strict=True))
    serial_names = set(map(normalize_name, options.serial_date))
    date_formats = {
        name: SERIAL if normalize_name(name) in serial_names else options.date_format or date_format
        for name, date_format in zip(schema.names, schema.date_formats, strict=True)
    }
    if unknown := [name for name in columns if name not in kinds]:
        raise ValueError(f"The model was not fitted on columns named {unknown}.")
    if options.header is None:
        options = replace(options, header=schema.header)

    file_names: dict[str, str] = {}
    extra_missing = options.missing or ()
    decimal = options.decimal
    for chunk in read_chunks(path, options, rows, notify):
        if not file_names:
            has_names = chunk.header or chunk.is_typed
            file_names = (
                _match_names(columns, chunk) if has_names else _match_positions(schema, chunk, notify)
            )
        if absent_names := [name for name in columns if name not in file_names]:
            raise ValueError(f"The file has too few columns to hold {absent_names}.")
        sources = {}
        for name in columns:
            is_label = name in schema.labels
            levels = schema.levels.get(name, {})
            sources[name] = SourceColumn(
                chunk, file_names[name], is_label, schema.missing, extra_missing, levels
            )
        numeric = [sources[name] for name in columns if kinds[name] == "number"]
        decimal = decimal or _find_decimal(
            numeric, schema.decimal if chunk.separator == schema.separator else None
        )
        batch = {}
        for name, column in sources.items():
            batch[name] = column.convert(Notation(kinds[name], decimal, date_format=date_formats[name]))
            if name in schema.time_zones:
                batch[name] = column.align_time_zones(batch[name], schema.time_zones[name], options.time_zone)
        yield pl.DataFrame(batch)


def preview_columns(path: FilePath, options: ReadOptions, notify: Notify | None = None) -> list[SourceColumn]:
    """Return the first rows of a file, by column.

    Pass `notify` if no known names will confirm the header. The header is then checked and reported.
    """
    chunk = next(read_chunks(path, options, _PREVIEW_ROW_COUNT, lambda note: None))
    if notify and chunk.header and options.header is None:
        check_header(chunk)
        notify(f"Line {chunk.header[0]} was taken for the header. If it is data, give --no-header.")
    return [SourceColumn(chunk, name, False, options.missing) for name in chunk.columns]


def _build_schema(columns: Sequence[str] | Mapping[str, ValueType]) -> FileSchema:
    kinds = get_args(ValueType.__value__)
    if not isinstance(columns, Mapping) or not set(columns.values()) <= set(kinds):
        raise TypeError(f"Without a layout, `columns` must map each name to one of {list(kinds)}.")
    return FileSchema(tuple(columns), tuple(columns.values()), (None,) * len(columns))


def _find_decimal(columns: Sequence[SourceColumn], earlier: str | None = None) -> str | None:
    if not columns or columns[0].chunk.separator is None:
        return None
    # Among delimited files, only those with semicolons are likely to write a thousand as 1.000.
    return find_decimal_separator(
        (column.values for column in columns), columns[0].chunk.separator == ";", earlier
    )


def _match_names(names: Iterable[str], chunk: Chunk) -> dict[str, str]:
    """Map each name to the file's: the same one or, failing that, one in another letter case."""
    names = list(names)
    matches = {name: name for name in names if name in chunk.columns}
    candidates = defaultdict(list)
    for name in chunk.columns.keys() - matches if len(matches) < len(names) else ():
        candidates[normalize_name(name)].append(name)
    for name in names:
        if name not in matches and len(candidates[normalize_name(name)]) == 1:
            matches[name] = candidates[normalize_name(name)].pop()
    if absent_names := [name for name in names if name not in matches]:
        message = (
            f"The file has no column {format_name_list(map(quote_text, absent_names), 50)}. "
            f"Its columns are {format_name_list(map(quote_text, chunk.columns), 50)}."
        )
        if chunk.header:
            message += f" If that is not its header, see {_HEADER_OPTIONS}."
        if chunk.header and absent_names[0] in next(iter(chunk.columns.values())).levels:
            message += f" {absent_names[0]!r} is in the first column. {TRANSPOSE_HINT}"
        raise ValueError(message)
    return {name: matches[name] for name in names}


def normalize_name(name: str) -> str:
    """Return the form in which column names are compared."""
    return normalize("NFC", name).strip().casefold()


def _match_positions(schema: FileSchema, chunk: Chunk, notify: Notify) -> dict[str, str]:
    features = [name for name in schema.names if name not in schema.labels]
    width = len(chunk.columns)
    names = schema.names if width == len(schema.names) else features
    if width != len(names):
        raise ValueError(
            f"The file has {width} columns and no header; it needs the model's {len(features)}, "
            "in order, with or without the target. If it has a header, give --header."
        )
    if [cells[:1].to_objects()[0].strip() for cells in chunk.columns.values()] == list(names):
        raise ValueError(f"Line {chunk.lines[0]} holds the names of the columns. Give --header.")
    notify(f"The file was read without a header, as {len(names)} columns in the order of the model's.")
    return dict(zip(names, chunk.columns, strict=True))


def _drop_empty_unnamed_columns(chunk: Chunk, notify: Notify) -> Chunk:
    if chunk.header is None:
        return chunk
    unnamed = [name for name, cell in zip(chunk.columns, chunk.header[1], strict=True) if not cell.strip()]
    counts = {name: TextColumn.from_column(name, chunk.columns[name], {""}).counts.sum() for name in unnamed}
    if empty := [name for name in unnamed if not counts[name]]:
        notify(f"Columns with no name and no values were dropped: {', '.join(empty)}.")
    for name in filter(counts.get, unnamed):
        notify(f"An unnamed column, filled in {counts[name]} of {len(chunk.lines)} rows, was named {name}.")
    return replace(chunk, columns={name: chunk.columns[name] for name in chunk.columns if name not in empty})


def _check_merged_cells(labels: pl.Series) -> None:
    """Raise a ValueError if `labels` are filled only where they change, as merged cells are exported."""
    filled = labels.drop_nulls()
    if 1 < len(filled) <= len(labels) / 2 and labels[0] is not None and (filled[1:] != filled[:-1]).all():
        raise ValueError(
            f"Column {labels.name!r} is empty except where its value changes, as merged cells are saved. "
            "Fill each value down, or give the workbook as .xlsx. If those rows have no label, delete them."
        )
