"""Open a file of any supported format as chunks of rows."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_nb.data import columns
from bayes_nb.data.notation import MISSING_VALUE, TextColumn, find_decimal_separator
from bayes_nb.files.atomic import FilePath
from bayes_nb.files.cells import format_value
from bayes_nb.files.delimited import DECOMPRESSORS, Row, open_text, sniff_separator, split_rows
from bayes_nb.files.grid import Chunk, split_chunks
from bayes_nb.files.schema import Notify, ReadOptions
from bayes_nb.files.typed import READERS

_SAMPLE_LENGTH = 1 << 15  # characters from which the separator is chosen
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_UNSUPPORTED_FORMATS = {
    ".arff": "Weka's ARFF",
    **dict.fromkeys([".rds", ".rda", ".rdata"], "R's binary format"),
    **dict.fromkeys([".pkl", ".pickle"], "a pickle"),
    **dict.fromkeys([".htm", ".html"], "a web page"),
    ".xlsb": "Excel's binary format",  # its reader can drop columns without an error
    ".xml": "XML",
    ".md": "Markdown",
    ".zip": "a ZIP archive",
}


def read_chunks(path: FilePath, options: ReadOptions, size: int, notify: Notify) -> Iterator[Chunk]:
    """Yield at least one chunk of at most `size` rows."""
    path = Path(path)
    suffix = (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()
    if not path.is_file():
        raise ValueError(f"{str(path)!r} {'is not a regular file' if path.exists() else 'does not exist'}.")
    if format_name := _UNSUPPORTED_FORMATS.get(suffix):
        raise ValueError(f"{str(path)!r} is {format_name}, which is not supported. Save the table as CSV.")
    if suffix in READERS:
        chunks = _read_typed_chunks(path, suffix, options, size, notify)
    elif suffix in _WORKBOOK_SUFFIXES:
        chunks = split_chunks(_read_sheet(path, options, notify), options, size, notify)
    else:
        chunks = _read_text_chunks(path, suffix, options, size, notify)
    chunk = None
    for chunk in chunks:
        yield chunk
    if chunk is None:
        hint = " If the table is on another sheet, give --sheet." if suffix in _WORKBOOK_SUFFIXES else ""
        raise ValueError(f"{str(path)!r} has no rows of data.{hint}")


def _read_text_chunks(
    path: Path, suffix: str, options: ReadOptions, size: int, notify: Notify
) -> Iterator[Chunk]:
    with open_text(path, options.encoding) as file:
        for _ in islice(file, options.skip_rows or 0):
            pass
        sample = file.readlines(_SAMPLE_LENGTH)
        separator = options.separator or ("\t" if suffix == ".tsv" else sniff_separator(sample, suffix))
        rows = split_rows(chain(sample, file), separator, options, notify)
        for chunk in split_chunks(rows, options, size, notify):
            yield replace(chunk, separator=separator)


def _read_typed_chunks(
    path: Path, suffix: str, options: ReadOptions, size: int, notify: Notify
) -> Iterator[Chunk]:
    format_name, read_frames = READERS[suffix]
    first_line = 1
    try:
        for frame, value_labels in read_frames(path, options.encoding, size):
            index_names = [name for name in frame.columns if name.startswith("__index_level_")]
            if index_names and first_line == 1:
                notify(f"The index that pandas saved was dropped: {', '.join(index_names)}.")
            for start in range(0, len(frame), size):
                rows = frame.iloc[start : start + size].drop(columns=index_names)
                lines = first_line + np.arange(len(rows))
                yield Chunk(dict(rows.items()), lines, is_typed=True, value_labels=value_labels)
                first_line += len(rows)
    except Exception as error:  # the libraries share no narrower base class
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{str(path)!r} is not readable {format_name}: {cause}") from None


def _read_sheet(path: Path, options: ReadOptions, notify: Notify) -> list[Row]:
    """Return one sheet of a workbook as text, with a merged cell's value in each of its rows."""
    import python_calamine as calamine

    reports_merges = path.suffix.lower() != ".ods"
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = book.sheet_names
            visible_names = (
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            )
            if (name := options.sheet or next(visible_names, names[0])) not in names:
                raise ValueError(f"There is no sheet {name!r}. --sheet takes one of {names}.")
            sheet = book.get_sheet_by_name(name, load_merged_cells=reports_merges)
    except calamine.CalamineError as error:
        raise ValueError(
            f"The file is not a readable workbook ({str(error).splitlines()[0]}). "
            "Some programs give that extension to plain text: if so, rename it to end in .txt."
        ) from None
    if not options.sheet and len(names) > 1:
        notify(f"Sheet {name!r} was read. --sheet takes one of {names}.")

    def format_cell(cell: Any) -> str:
        if isinstance(cell, float):  # with all its digits, a huge one would be taken for an identifier
            text = f"{cell:.16e}" if abs(cell) > 2**53 else format_value(cell)
            return text.replace(".", options.decimal or ".")
        if isinstance(cell, time) and cell.microsecond:
            cell = datetime.combine(datetime.min, cell) - datetime.min
        if isinstance(cell, timedelta):  # the notation H:MM:SS has neither days nor fractions
            return f"{format_cell(cell.total_seconds())} seconds"
        return cell.value if isinstance(cell, calamine.CellError) else format_value(cell)

    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if options.decimal is None:
        _check_numbers_stored_as_text(cells)
    rows = [list(map(format_cell, row)) for row in cells]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if reports_merges else ():
        for row in filter(any, rows[top + 1 : bottom + 1]):  # a blank row stays blank
            row[left : left + 1] = rows[top][left : left + 1]
    first_column = (sheet.start or (0, 0))[1]
    return [(line, row[first_column:]) for line, row in enumerate(rows, 1)][options.skip_rows :]


def _check_numbers_stored_as_text(rows: list[list[Any]]) -> None:
    """Raise a ValueError for a text such as "1.234", unless another in its column shows the decimal mark."""
    lines = np.arange(1, len(rows) + 1)
    for position, cells in enumerate(zip(*rows, strict=True), 1):
        codes, texts = pd.factorize(
            columns.to_object_array([cell if isinstance(cell, str) else "" for cell in cells])
        )
        find_decimal_separator(
            [TextColumn.from_column(position, columns.CodedColumn(texts, codes), MISSING_VALUE, lines)], True
        )
