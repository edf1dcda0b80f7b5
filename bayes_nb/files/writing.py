"""Write batches of rows as CSV, TSV or Parquet."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from bayes_nb.files.atomic import FilePath, atomic_write, refuse_input

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Where a spreadsheet may start a cell (it may split at semicolons, whatever the file uses), then a
# character that starts a formula, unless all that follows is a plain number or a lone sign.
_FORMULA_START = re.compile(
    r"""(?:^|(?<=[;\t\r\n])) (?=[ "]*[-+=@－＋＝＠])
    (?![ ]*[-+](?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)?(?:\Z|;))""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_batches(frames: Iterable[pl.DataFrame], path: FilePath | None, inputs: Iterable[FilePath]) -> None:
    """Write batches of rows to one file, atomically.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe.

    Parameters
    ----------
    frames : iterable of polars.DataFrame
        At least one, all with the same columns and types.
    path : str, path or None
        A name that ends in `.csv`, `.tsv` or `.parquet`; None writes CSV to standard output.
    inputs : iterable of str or path
        The files that `path` must not replace.

    Raises
    ------
    ValueError
        If `path` cannot be written. This is checked before the first frame is consumed.
    """
    if path is None:
        sys.stdout.flush()
        for text in _format_delimited(frames, ","):
            output = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text) if sys.stdout.isatty() else text
            sys.stdout.buffer.write(output.encode())
            sys.stdout.buffer.flush()
        return
    refuse_input(path, inputs)
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SEPARATORS, ".parquet"):
        raise ValueError(f"Cannot write {str(path)!r}: the name must end in .csv, .tsv or .parquet.")
    with atomic_write(path) as file:
        if suffix in _SEPARATORS:
            file.writelines(map(str.encode, _format_delimited(frames, _SEPARATORS[suffix])))
            return
        import pyarrow.parquet as pq

        first, frames = _peek_first(frames)
        with pq.ParquetWriter(file, first.to_arrow().schema) as writer:
            for frame in frames:
                writer.write_table(frame.to_arrow())


def _peek_first(frames: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
    iterator = iter(frames)
    if (first := next(iterator, None)) is None:
        raise ValueError("There are no rows to write.")
    return first, chain([first], iterator)


def _format_delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    """Yield the header and then each frame as delimited text, with formulas escaped."""
    first, frames = _peek_first(frames)
    for frame in chain([pl.DataFrame([first.columns], orient="row")], frames):
        escaped = pl.DataFrame([_escape_formulas(column) for column in frame])
        yield escaped.write_csv(include_header=False, separator=separator)


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Insert an apostrophe, which marks text in a spreadsheet, wherever a formula would start."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    formulas = [cell for cell in text.drop_nulls().unique() if _FORMULA_START.search(cell)]
    return text.replace(formulas, [_FORMULA_START.sub("'", cell) for cell in formulas]) if formulas else text
