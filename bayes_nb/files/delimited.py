"""Read delimited text as rows of cells, with the standard library's `csv` module."""

import bz2
import codecs
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bayes_nb.files.schema import Notify, ReadOptions

type Row = tuple[int, list[str]]  # the number of its first line, and its cells

MAX_CELL_LENGTH = 1 << 24
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_QUOTED = re.compile('"[^"]*"|["\']')  # text in double quotation marks, or any other quote


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Open a text file, which may be compressed. Decoding errors in the block become a ValueError."""
    opener = DECOMPRESSORS.get(path.suffix.lower(), open)
    codec = codecs.lookup(encoding or "utf-8").name
    try:
        with opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
            yield file
    except UnicodeError:
        raise ValueError(
            f"{str(path)!r} is not text in {encoding or 'UTF-8'}. Give its --encoding: cp1252 for Excel's "
            "CSV in Western Europe and the Americas, utf-16 for its Unicode Text. If it is a binary format, "
            "give it that format's extension, such as .xlsx."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # raised by the operating system, not by a decompressor
            raise
        raise ValueError(
            f"{str(path)!r} is damaged, or its compression does not match its extension."
        ) from None


def sniff_separator(lines: list[str], suffix: str) -> str:
    """Return the separator that occurs equally often on nearly every line, by default a comma."""
    # A tie goes to the first, since commas and spaces also occur in numbers. R's write.table uses spaces.
    separators = "\t;|," if suffix == ".csv" else "\t;|, "
    sniffer = csv.Sniffer()
    sniffer.preferred = list(separators)
    # Given quotation marks, Sniffer goes by the characters next to them, which is wrong for prose.
    unquoted_lines = _QUOTED.sub("x", "".join(lines)).split("\n")
    sample = "\n".join(line for line in unquoted_lines if not set(separators).isdisjoint(line))
    try:
        return sniffer.sniff(sample, separators).delimiter
    except csv.Error:  # a file of one column has no separator
        return ","


def split_rows(lines: Iterable[str], separator: str, options: ReadOptions, notify: Notify) -> Iterator[Row]:
    """Yield the rows of `lines`, which start below line `options.skip_rows`."""
    quote = None if options.quotes is False else options.quote_mark
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
    first_line = (options.skip_rows or 0) + 1
    line = first_line
    has_multiline_cell = False
    try:
        for cells in reader:
            next_line = first_line + reader.line_num
            if next_line > line + 1 and not has_multiline_cell:  # two stray quotation marks would merge rows
                has_multiline_cell = True
                notify(f"Quoted cells span several lines, first on line {line}. See --no-quotes.")
            yield line, cells
            line = next_line
    except csv.Error:
        raise ValueError(
            f"Line {line} has a cell that does not end at its closing quotation mark, or exceeds "
            f"{MAX_CELL_LENGTH:,} characters. Correct it, or give --separator, or --no-quotes if quotation "
            "marks are plain text."
        ) from None
