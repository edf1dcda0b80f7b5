"""Find the table among a file's rows, and split it into chunks of named columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, islice, takewhile
from statistics import mode
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.notation import MISSING_VALUE, NUMBER_LIKE
from bayes_nb.escaping import quote_text
from bayes_nb.files.delimited import Row
from bayes_nb.files.schema import Notify, ReadOptions
from bayes_nb.schema import margins

TRANSPOSE_HINT = "If each line holds a variable, transpose the table."
_TOTAL = re.compile(r"(?i)(.{1,40} )?(sub-?)?total:?\s*")  # anywhere in a table, so narrower than at its end
_MAX_REMARK_COUNT = 10
_BLOCK_ROW_COUNT = 500  # rows that are held as Python strings at a time


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. A column is `CodedColumn` text or, in a format that has types, a pandas Series."""

    columns: dict[str, Any]
    lines: np.ndarray  # the line number of each row
    header: Row | None = None
    is_typed: bool = False
    separator: str | None = None
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)  # for all SPSS, Stata, SAS columns


def split_chunks(rows: Iterable[Row], options: ReadOptions, size: int, notify: Notify) -> Iterator[Chunk]:
    """Yield the table in chunks of `size` rows. The first rows determine its header and its columns."""
    rows = _skip_blank_rows_and_remarks(rows, options.all_rows, notify)
    sample = list(islice(rows, margins.HEADER_SAMPLE_ROW_COUNT))
    if sample and options.header is not False and options.skip_rows is None:
        sample = _skip_titles(sample, notify)
    header = sample.pop(0) if sample and options.header is not False else None
    if not sample:
        return
    modal_width = mode(len(cells) for _, cells in sample)
    if header and _has_unnamed_row_names(header[1], sample):
        notify(f"Line {header[0]} has one name too few, so the first column was taken for row names.")
        header = header[0], ["rownames", *header[1]]
    header_cells = header[1] if header else [""] * modal_width
    names = _name_columns(header_cells, notify)
    width = len(names)
    if header and not options.all_rows:
        complete_rows = takewhile(lambda cells: len(cells) == width, (cells for _, cells in sample))
        heading_count = margins.count_header_rows(list(complete_rows))
        for line, cells in sample[:heading_count]:
            notify(f"Line {line} was skipped as a further heading: {_quote_row(cells)}. See --all-rows.")
        del sample[:heading_count]

    def check_rows() -> Iterator[Row]:
        for line, cells in chain(sample, rows):
            if len(cells) != width:
                # A trailing separator in only the header, or only the data rows, loses no value.
                if len(cells) != modal_width or _count_filled(cells[width:] + header_cells[modal_width:]):
                    reference = f"the header on line {header[0]} has" if header else "most lines have"
                    raise ValueError(
                        f"Line {line} has {len(cells)} cells, but {reference} {width}: {_quote_row(cells)}. "
                        "Correct it, or give --separator, or --skip-rows if the table starts lower down."
                    )
                cells = (cells + [""] * width)[:width]
            if cells == header_cells and width > 1 and not options.all_rows:
                notify(f"Line {line} repeats the header, and was skipped. See --all-rows.")
            else:
                yield line, cells

    body = check_rows()
    for first_row in body:
        lines, columns = _transpose_rows(chain([first_row], islice(body, size - 1)))
        if not options.all_rows and (total_count := _count_totals(columns, lines, options.decimal, notify)):
            lines = lines[:-total_count]
            columns = [column[:-total_count].drop_unused_levels() for column in columns]
        yield Chunk(dict(zip(names, columns, strict=True)), lines, header)


def _transpose_rows(rows: Iterable[Row]) -> tuple[np.ndarray, list[CodedColumn]]:
    """Return the line numbers and the columns of rows that have equal widths."""
    lines: list[int] = []
    blocks = []
    for block in batched(rows, _BLOCK_ROW_COUNT, strict=False):
        lines += [line for line, _ in block]
        blocks.append(pa.array([cells for _, cells in block], pa.list_(pa.large_string())).flatten())
    encoded = pa.chunked_array(blocks).dictionary_encode().combine_chunks()
    texts = encoded.dictionary.to_numpy(zero_copy_only=False)
    factorized = map(pd.factorize, encoded.indices.to_numpy().reshape(len(lines), -1).T)
    return np.array(lines), [CodedColumn(texts[text_indices], codes) for codes, text_indices in factorized]


def _count_totals(columns: list[CodedColumn], lines: np.ndarray, decimal: str | None, notify: Notify) -> int:
    last_rows = list(
        zip(*(column[-margins.MAX_MARGIN_ROW_COUNT :].to_objects() for column in columns), strict=True)
    )
    total_count = margins.count_totals(
        last_rows, lambda index: margins.parse_numbers(columns[index], decimal)
    )
    for line in lines[len(lines) - total_count :]:
        notify(f"Line {line} was skipped, as it sums up the rows above. See --all-rows.")
    first_column = columns[0][: len(lines) - total_count]
    is_total = np.array(
        ["total" in cell.lower() and bool(_TOTAL.fullmatch(cell)) for cell in columns[0].levels]
    )
    is_total = is_total[first_column.codes]
    if not total_count and margins.match_total_label(last_rows[-1][:1]):
        is_total[-1] = True
    if len(total_lines := lines[np.flatnonzero(is_total)]):
        notify(
            f"Line {total_lines[0]} looks like a row of totals, but was read as data. Delete it if it is one."
            + (
                f" There are {len(total_lines)} such rows, down to line {total_lines[-1]}."
                if len(total_lines) > 1
                else ""
            )
        )
    return total_count


def _quote_row(cells: list[str]) -> str:
    return quote_text(" ".join(cells).strip())


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _skip_blank_rows_and_remarks(rows: Iterable[Row], keep_remarks: bool, notify: Notify) -> Iterator[Row]:
    """Yield the rows that are neither blank nor remarks.

    Remarks end the file, follow a blank row, hold no number, and fill at most half of the row above.
    """
    blank_count = 0
    first_blank_line = 0
    follows_blank = False
    previous_cells: list[str] = []
    remarks: list[Row] = []
    for line, cells in rows:
        # In a table of one column, "" is a missing value.
        if not any(map(str.strip, cells)) and not len(cells) == len(previous_cells) == 1:
            blank_count += 1
            first_blank_line = first_blank_line or line
            follows_blank = not keep_remarks
        elif (
            follows_blank
            and len(remarks) < _MAX_REMARK_COUNT
            and 2 * _count_filled(cells) <= _count_filled(previous_cells)
            and not any(NUMBER_LIKE.fullmatch(cell.strip()) for cell in cells)
        ):
            remarks.append((line, cells))
        else:
            yield from remarks  # data follows, so they are data too
            yield line, cells
            remarks.clear()
            follows_blank = False
            previous_cells = cells
    for line, cells in remarks:
        notify(f"Line {line} was skipped as a remark below the table: {_quote_row(cells)}. See --all-rows.")
    if blank_count:
        notify(f"Blank rows were skipped: {blank_count}, the first on line {first_blank_line}.")


def _skip_titles(sample: list[Row], notify: Notify) -> list[Row]:
    """Drop the leading rows that fill at most half as many cells as most rows do, or lack two or more."""
    frequencies = Counter(_count_filled(cells) for _, cells in sample)
    modal_count = max(frequencies, key=lambda count: (frequencies[count], count))

    def is_title(row: Row) -> bool:
        cells = row[1]
        if len(cells) == modal_count == _count_filled(cells[1:]) + 1:  # a header with an unnamed index
            return False
        return 2 * _count_filled(cells) <= modal_count or len(cells) < modal_count - 1

    titles = list(takewhile(is_title, sample))
    for line, cells in titles:
        notify(f"Line {line} was skipped as a title: {_quote_row(cells)}. See --skip-rows.")
    return sample[len(titles) :]


def _has_unnamed_row_names(names: list[str], sample: list[Row]) -> bool:
    """Return True if each row starts with a name or number that has no header cell, as from R."""
    row_names = {cells[0] for _, cells in sample if len(cells) == len(names) + 1}
    ends_in_data = any(cells[-1].strip() for _, cells in sample)
    return len(row_names) == len(sample) and ends_in_data and len(set(map(str.isdigit, row_names))) == 1


def _name_columns(header_cells: list[str], notify: Notify) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header_cells, 1):
        stem = normalize("NFC", cell.strip()) or f"column_{position}"
        if stem.startswith("^") and stem.endswith("$"):  # Polars would take it for a regular expression
            stem += f"_{position}"
            notify(f"Column {position} was renamed to {stem!r}.")
        name = stem
        while name in names:
            name += f"_{position}"
        if name != stem:
            notify(f"Column {position} repeats the name {stem!r}, and was renamed to {name!r}.")
        names[name] = None
    return list(names)


def check_header(chunk: Chunk) -> None:
    """Raise a ValueError if the header resembles the data, unless a word heads some column of numbers."""
    if chunk.header is None:
        return
    line, cells = chunk.header
    names = list(filter(str.strip, cells))
    if 0 < 4 * len(set(names)) <= len(names):
        raise ValueError(
            f"Line {line} looks like data, as {quote_text(mode(names))} occurs repeatedly in it. "
            f"{TRANSPOSE_HINT} Otherwise give --header, --no-header or --skip-rows."
        )
    data_cells = []
    for cell, column in zip(map(str.strip, cells), chunk.columns.values(), strict=True):
        if cell in MISSING_VALUE:
            continue
        values = set(map(str.strip, column[:1000].drop_unused_levels().levels)) - MISSING_VALUE
        number_count = sum(1 for value in values if NUMBER_LIKE.fullmatch(value))
        if cell in values or (NUMBER_LIKE.fullmatch(cell) and not any(map(str.isalpha, cell))):
            data_cells.append(cell)
        elif not NUMBER_LIKE.fullmatch(cell) and number_count > len(values) / 2:
            return
    if data_cells:
        raise ValueError(
            f"Line {line} looks like data and not like column names: it holds {quote_text(data_cells[0])}. "
            "Give --no-header if it is data, --header if it is not, --skip-rows if the header is lower, or "
            "--separator if the cells are split wrongly."
            + (f" {TRANSPOSE_HINT}" if len(cells) > len(chunk.lines) else "")
        )
