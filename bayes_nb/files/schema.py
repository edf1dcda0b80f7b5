"""The options for reading a file, and the schema that reading it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bayes_nb.data.notation import ValueType

type Notify = Callable[[str], None]


@dataclass(frozen=True)
class ReadOptions:
    """The options that resolve an ambiguous file. Each is an option of the command; None means "infer it".

    Parameters
    ----------
    header : bool, optional
        Whether the first row names the columns. If not, they are `column_1`, `column_2` and so on.
    separator : str, optional
        One character, or "tab".
    quotes : bool, optional
        Whether quotation marks enclose cells; by default they do.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The name of a Python codec, such as "cp1252"; by default UTF-8.
    skip_rows : int, optional
        The number of lines above the table. It turns off the search for titles.
    sheet : str, optional
        The sheet of a workbook; by default the first visible one.
    date_format : str, optional
        A `strftime` format, such as "%d/%m/%Y".
    missing : tuple of str, optional
        The markers of a missing value, in place of the default ones.
    text, number : tuple of str
        Columns to read as text, and as numbers, regardless of their values.
    all_rows : bool, default False
        Take every row below the header for data, even further headings, totals and remarks.
    serial_date : tuple of str
        Columns whose numbers are dates, as days since 30 December 1899: a spreadsheet's serial numbers.
    time_zone : str, optional
        Such as "Europe/Paris" or "+02:00": the zone of times without one, where others in their column or in
        the training file have one.
    quote_mark : str, default is the double quotation mark
        The character that encloses cells.
    """

    header: bool | None = None
    separator: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None
    text: tuple[str, ...] = ()
    number: tuple[str, ...] = ()
    all_rows: bool = False
    serial_date: tuple[str, ...] = ()
    time_zone: str | None = None
    quote_mark: str = '"'

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator takes one character or 'tab', not {self.separator!r}.")
        if len(self.quote_mark) != 1:
            raise ValueError(f"--quote-mark takes one character, not {self.quote_mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"--skip-rows takes 0 or more, not {self.skip_rows}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding takes a name such as cp1252, not {self.encoding!r}.") from None
        if self.time_zone is not None:
            import pandas as pd

            try:
                pd.Timestamp(0, tz=self.time_zone)
            except LookupError, ValueError, OSError:
                raise ValueError(
                    f"--time-zone takes a zone such as Europe/Paris, not {self.time_zone!r}."
                ) from None


@dataclass(frozen=True)
class FileSchema:
    """A file's columns and how they were written, so that later files can be read in the same way.

    Attributes
    ----------
    names : tuple of str
        The columns, in the file's order.
    kinds : tuple of {"number", "boolean", "date", "text"}
        One for each name.
    date_formats : tuple of str or None
        One for each name; None unless it needs one.
    labels : tuple of str
        The columns in which only an empty cell is missing.
    header : bool
        Whether the file named its columns.
    separator : str or None
        None unless the file was delimited text.
    decimal : str or None
        The decimal mark; None if no number showed it.
    missing : tuple of str or None
        The user's markers of a missing value, or None for the default ones.
    notes : tuple of str
        One message for each thing that was skipped or assumed.
    levels : mapping of str to mapping of str to str
        For each declared category, the level of each code.
    time_zones : mapping of str to str
        For each column of dates, its time zone, or "" if it has none.
    """

    names: tuple[str, ...]
    kinds: tuple[ValueType, ...]
    date_formats: tuple[str | None, ...]
    labels: tuple[str, ...] = ()
    header: bool = True
    separator: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    time_zones: Mapping[str, str] = field(default_factory=dict, hash=False)
