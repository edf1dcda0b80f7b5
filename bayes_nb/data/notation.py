"""Parsing of text columns as numbers, dates or booleans.

Files and frames share this parser. Each distinct value is parsed once.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count, product
from statistics import mode
from typing import TYPE_CHECKING, Literal, Self
from unicodedata import normalize

import numpy as np

from bayes_nb.data.columns import CodedColumn, count_codes, to_object_array
from bayes_nb.escaping import quote_text

if TYPE_CHECKING:
    import polars as pl

type ValueType = Literal["number", "boolean", "date", "text"]

MISSING_TEXT = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
# Among words these could be categories; among numbers they cannot.
MISSING_VALUE = MISSING_TEXT | {
    *("na", "n.a.", "NAN", "NaT", "Null", "None", "none", "missing", r"\N"),
    *(".", "..", "-", "--", "–", "—", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
}
BOOLEANS = {"true": 1.0, "false": 0.0}
NUMBER_LIKE = re.compile(r"[-+−(<>≤≥~]?\s?([A-Z]{0,2}[$¢-¥₠-₿]|[A-Z]{3}\s)?\s?[-−]?[.,]?\d\S*(\s\S+){0,3}")

SERIAL = "serial"  # in place of a date format: days since 30 December 1899, as spreadsheets count them

_MAX_INVALID_PROPORTION = 0.05  # up to which words among numbers are errors, and not levels of a category
_MAX_WORD_COUNT = 10
_MAX_LEVEL_COUNT = 12
_PREVIEW_VALUE_COUNT = 20
_CURRENCY = r"[A-Z]{0,2}[$¢-¥₠-₿]"
_QUANTITY = re.compile(
    rf"""(?P<sign>[-+]?) (?P<before>{_CURRENCY}|[A-Z]{{3}}(?=\s)|)\s?
    (?P<digits>[-+]?[.,]?\d(?:[\d.,'’]|\s(?=\d))*(?:[eE][-+]?\d+)?)
    \s?(?P<after>{_CURRENCY}|[%‰°]\w?|[^\W\d_]+[23]?(?:/\w+)*\.?|)""",
    re.VERBOSE,
)
_CLOCK = re.compile(r"(?i)(\d\d?):([0-5]\d)(?::([0-5]\d))?(?: ?(?P<half>[ap])m)?")
_ACCOUNTING = re.compile(r"\((.*[.,$¢-¥₠-₿].*)\)")  # a negative amount
_THOUSANDS_SEPARATORS = {".": r"[, '’]", ",": r"[. '’]"}  # by decimal separator
_NUMBER = {
    separator: rf"[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    rf"(?:[{separator}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    for separator, thousands in _THOUSANDS_SEPARATORS.items()
}
_AMBIGUOUS_NUMBER = r"[-+]?[1-9][0-9]{{0,2}}[{}][0-9]{{3}}$"  # 1,234 is about one, or about a thousand
_UNAMBIGUOUS_NUMBER = {
    separator: re.compile(rf"^(?=.*[.,])(?!{_AMBIGUOUS_NUMBER.format('.,')}){number}$", re.MULTILINE)
    for separator, number in _NUMBER.items()
}
_CODE = re.compile(r"\n(?:0\d+|\d{16,})\n")  # a leading zero, or more digits than a float keeps

_UNAMBIGUOUS_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d %Y")
_AMBIGUOUS_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
_SERIAL_EPOCH = np.datetime64("1899-12-30", "us")
_MAX_SERIAL = 2_958_466  # the year 10000
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_TIME_FORMATS = ("", *(f" {clock}{offset}" for offset in ("", "%#z") for clock in _CLOCK_FORMATS))
_DATE_PATTERN = r"^(\d{4}[-/]\d\d?[-/]\d|\d\d?[-/. ](\d\d?|[A-Za-z]{3})[-/. ]\d{4}|[A-Za-z]{3} \d\d? \d{4})"
_MONTH_SUFFIXES = "uary|ruary|ch|il|e|y|ust|tember|t|ober|ember"
# Applied in order, these reduce the spellings of a date to those of the formats above.
_DATE_REWRITES = {
    r"(?i)^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\.?,?\s": "",
    rf"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:{_MONTH_SUFFIXES})?\b\.?": "${1}",
    r"(?i)(\d)(?:st|nd|rd|th)\b(?: of)?": "${1}",
    r",?\s+(?:at\s+)?": " ",
    r"(\d)T(\d)": "${1} ${2}",
    r"(?i)(\d) ?([ap])\.?m\b\.?": "${1} ${2}m",
    r" ?(?:UTC|GMT)$": "Z",
    r" ?(?:UTC|GMT)?([-+]\d\d:?\d\d)$": "${1}",
    # A month or a quarter is its first day.
    r"^(\d{4})[- ]([A-Za-z]{3})$": "1 ${2} ${1}",
    r"^([A-Za-z]{3})[- ](\d{4})$": "1 ${1} ${2}",
    r"(?i)^(Q[1-4])[- ](\d{4})$": "${2} ${1}",
    **{rf"(?i)^(\d{{4}})[- ]?Q{index + 1}$": f"${{1}}-{3 * index + 1:02}-01" for index in range(4)},
}
_TIME_ZONE = r"(?i):\d\d(?:\.\d+)?(?: [ap]m)? ?(Z|[-+]\d\d(?::?\d\d)?)$"


class AmbiguousError(ValueError):
    """Text that has two interpretations. `option` is the command-line option that selects one."""

    def __init__(self, reason: str, option: str) -> None:
        super().__init__(f"{reason}. Give {option}")
        self.reason = reason


@dataclass(frozen=True)
class Notation:
    """How a column's values are written."""

    kind: ValueType
    decimal: str | None = None  # None if no number determines it
    unit: str = ""  # "%" divides by 100
    words: tuple[str, ...] = ()  # the sentinel values that are text, such as "<LOD"
    date_format: str | None = None  # None for the unambiguous formats


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column's distinct trimmed `values`, and each row's index in them, or -1 if it is missing."""

    name: object
    values: list[str]
    codes: np.ndarray
    line_numbers: np.ndarray | None = None  # the line number of each row in its file
    _number_cache: dict[str, np.ndarray] = field(default_factory=dict, init=False)  # by decimal separator

    @classmethod
    def from_column(
        cls, name: object, column: CodedColumn, missing_markers: Set[str], lines: np.ndarray | None = None
    ) -> Self:
        """Return the texts of `column`, in which the `missing_markers` are missing values."""
        original = list(map(str, column.levels.tolist()))
        trimmed = list(map(str.strip, original))
        if trimmed == original and missing_markers.isdisjoint(trimmed):
            return cls(name, trimmed, column.codes, lines)
        index_by_value = defaultdict(count().__next__, dict.fromkeys(missing_markers, -1))
        codes = np.fromiter(map(index_by_value.__getitem__, trimmed), np.intp, len(trimmed))
        return cls(
            name, list(index_by_value)[len(missing_markers) :], np.append(codes, -1)[column.codes], lines
        )

    def add_missing_markers(self, missing_markers: Set[str]) -> Self:
        """Return these texts with further `missing_markers` as missing values."""
        if missing_markers.isdisjoint(self.values):
            return self
        return self.from_column(
            self.name,
            CodedColumn(to_object_array(self.values), self.codes),
            missing_markers,
            self.line_numbers,
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """The row count of each value."""
        return count_codes(self.codes, len(self.values))

    @property
    def has_few_levels(self) -> bool:
        """True if a few values recur, as the levels of a category do."""
        return len(self.values) <= min(_MAX_LEVEL_COUNT, self.counts.sum() / 2)

    def describe_first_row(self, mask: np.ndarray) -> str:
        """Return the location and text of the first row whose value is in `mask`."""
        row = int(np.append(mask, False)[self.codes].argmax())
        location = f"Row {row}" if self.line_numbers is None else f"Line {self.line_numbers[row]}"
        return f"{location}, column {self.name!r} holds {quote_text(self.values[self.codes[row]])}"

    @cached_property
    def _joined(self) -> str:
        return "\n".join(self.values)

    @cached_property
    def resembles_numbers(self) -> bool:
        """True if at least half of the first values resemble numbers."""
        preview = self.values[:_PREVIEW_VALUE_COUNT]
        return 2 * len(list(filter(NUMBER_LIKE.fullmatch, preview))) >= len(preview) > 0

    @cached_property
    def _quantities(self) -> tuple[str, list[str]]:
        """Each value's digits, one to a line, and its unit. Bare numbers have an empty list."""
        if _is_bare("".join(self.values)):
            return self._joined, []
        pairs = list(map(_split_quantity, self.values))
        return "\n".join(digits for digits, _ in pairs), [unit for _, unit in pairs]

    @property
    def _units(self) -> list[str]:
        return self._quantities[1]

    @property
    def _modal_unit(self) -> str:
        pairs = zip(self._quantities[0].split("\n"), self._units, strict=False)
        return mode([unit for digits, unit in pairs if digits] or [""]) if any(self._units) else ""

    def parse_numbers(self, decimal: str | None) -> np.ndarray:
        """Return each value without its unit, or NaN if it is no number."""
        separator = decimal or "."
        if separator not in self._number_cache:
            self._number_cache[separator] = self._parse_numbers(separator)
        return self._number_cache[separator].copy()

    def _parse_numbers(self, separator: str) -> np.ndarray:
        digits = self._quantities[0]
        if ("," if separator == "." else ".") not in digits:
            try:
                plain = (
                    digits.replace(",", ".").split("\n") if separator == "," or self._units else self.values
                )
                return np.fromiter(map(float, plain), float, len(self.values))
            except ValueError:
                pass
        pattern = re.compile(_NUMBER[separator] + "|[-+]?inf")
        bare = re.sub(_THOUSANDS_SEPARATORS[separator], "", digits).replace(",", ".").split("\n")
        pairs = zip(bare, map(pattern.fullmatch, digits.split("\n")), strict=True)
        numbers = [float(text) if is_valid and text else np.nan for text, is_valid in pairs]
        return np.array(numbers if self.values else [])

    def find_time_zones(self) -> list[str]:
        """Return the UTC offset that ends each value, such as "+02:00" or "UTC", or "" if there is none."""
        offsets = self._normalized_dates.str.extract(_TIME_ZONE)
        return offsets.str.replace("(?i)Z", "UTC").fill_null("").to_list()

    @cached_property
    def _normalized_dates(self) -> "pl.Series":
        return _normalize_dates(self.values)

    def parse_dates(self, date_format: str | None) -> np.ndarray:
        """Return each value as a UTC time, by `date_format` or any unambiguous format; or NaT."""
        import polars as pl

        text = pl.Series(self.values, dtype=pl.String)
        dates = pl.Series([None] * len(text), dtype=pl.Datetime("us"))
        if date_format == SERIAL:
            days = text.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
            seconds = np.where((days > 0) & (days < _MAX_SERIAL), np.round(days * 86_400), np.nan)
            dates = pl.Series(_SERIAL_EPOCH + seconds.astype("timedelta64[s]"))
            date_format = None
        # %Y alone would take the 24 of 01.02.24 for a year of the first century.
        date_like = self._normalized_dates.set(~self._normalized_dates.str.contains(_DATE_PATTERN), None)
        formats = list(product(_UNAMBIGUOUS_DATE_FORMATS, _TIME_FORMATS))
        if date_format:  # a custom format is applied to the text as written, where a "T" may precede the time
            formats[:0] = product(
                [date_format], [*_TIME_FORMATS, *(f"T{time[1:]}" for time in _TIME_FORMATS[1:])]
            )
        for day, time in formats:
            source = date_like if day in _UNAMBIGUOUS_DATE_FORMATS + _AMBIGUOUS_DATE_FORMATS else text
            if not (source.is_not_null() & dates.is_null()).any() or (time and "%H" in day):
                continue
            try:
                parsed = source.str.to_datetime(day + time, time_unit="us", strict=False)
            except pl.exceptions.PolarsError:
                raise ValueError(f"--date-format takes a format such as %d/%m/%Y, not {day!r}.") from None
            dates = dates.fill_null(parsed.dt.replace_time_zone(None))
        return dates.to_numpy()

    def parse_rows(self, notation: Notation, remedy: str) -> np.ndarray:
        """Return each row as a number or a time. Missing values and `notation.words` are NaN or NaT.

        Any other value that does not parse raises a ValueError that ends with `remedy`.
        """
        if notation.kind == "date":
            parsed = self.parse_dates(notation.date_format)
            expected = "a date in a known format"
        elif notation.kind == "boolean":
            parsed = np.array([BOOLEANS.get(value.lower(), np.nan) for value in self.values])
            expected = "true or false"
        else:
            parsed = self.parse_numbers(notation.decimal)
            expected = f"a number in {notation.unit!r}" if notation.unit else "a plain number"
            parsed[~self._have_unit(notation.unit, parsed)] = np.nan
            if notation.unit == "%" and any(self._units):
                parsed = np.array(
                    [float(f"{proportion:.15g}") for proportion in parsed / 100]
                )  # exactly 0.623
        is_invalid = ~np.isfinite(parsed)
        if is_invalid.any() and (is_invalid := is_invalid & ~self._find_values(notation.words)).any():
            raise ValueError(f"{self.describe_first_row(is_invalid)}, which is not {expected}. {remedy}")
        missing_value = np.array("NaT" if notation.kind == "date" else np.nan, parsed.dtype)
        return np.append(parsed, missing_value)[self.codes]

    def _have_unit(self, unit: str, numbers: np.ndarray) -> np.ndarray:
        """Return a mask of the values in `unit`, singular or plural. Zero is the same in any unit."""
        if not any(self._units):  # also where a column that had a unit in training now comes without it
            return np.ones(len(numbers), dtype=bool)
        is_same_unit = {text: _singularize_unit(text) == _singularize_unit(unit) for text in set(self._units)}
        return np.array([is_same_unit[text] for text in self._units]) | (numbers == 0)

    def infer_notation(self, decimal: str | None, date_format: str | None = None) -> Notation:
        """Return the notation of the column. A few invalid values do not change it: parsing reports them."""
        if self.values and all(value.lower() in BOOLEANS for value in self.values):
            return Notation("boolean")
        if date_format and self._are_mostly_valid(~np.isnat(self.parse_dates(date_format))):
            return Notation("date", date_format=date_format)
        return self._infer_number_notation(decimal) or self._infer_date_notation() or Notation("text")

    def find_sentinel_words(self, decimal: str | None) -> tuple[str, ...]:
        """Return the words among numbers that recur or state a limit. Any other may be a typing error."""
        others = compress(zip(self.values, self.counts, strict=True), np.isnan(self.parse_numbers(decimal)))
        sentinels = (
            word for word, row_count in others if word[0] in "<>≤≥" or (row_count > 1 and not _is_bare(word))
        )
        return tuple(sorted(sentinels))

    def _find_values(self, words: Sequence[str]) -> np.ndarray:
        return np.array([value in words for value in self.values], dtype=bool)

    def explain_unparsed_numbers(self, decimal: str | None) -> str:
        """Return why text that resembles numbers is not parsed. It is saved, so it quotes no value."""
        if self.has_few_levels or not self.resembles_numbers:
            return ""
        if _CODE.search(f"\n{self._joined}\n"):
            return "it has numbers with a leading zero, or with too many digits"
        is_word = np.isnan(self.parse_numbers(decimal))
        if is_word.mean() >= 0.5:
            return ""
        if is_word.any():
            return "too many of its values are not numbers"
        return "its numbers differ in their units"

    def _are_mostly_valid(self, is_parsed: np.ndarray) -> bool:
        invalid_count = self.counts[~is_parsed].sum()
        total = self.counts.sum()
        return bool(2 * invalid_count < total and invalid_count <= max(1, _MAX_INVALID_PROPORTION * total))

    def _infer_number_notation(self, decimal: str | None) -> Notation | None:
        if not self.resembles_numbers or _CODE.search(f"\n{self._joined}\n"):
            return None
        numbers = self.parse_numbers(decimal)
        unit = self._modal_unit
        is_parsed = ~np.isnan(numbers) & self._have_unit(unit, numbers)
        if is_parsed.all():
            return Notation("number", decimal, unit)
        if self.has_few_levels or 2 * is_parsed.sum() <= len(is_parsed):
            return None
        words = self.find_sentinel_words(decimal)
        is_valid = len(words) <= _MAX_WORD_COUNT and self._are_mostly_valid(
            is_parsed | self._find_values(words)
        )
        return Notation("number", decimal, unit, words) if is_valid else None

    def _infer_date_notation(self) -> Notation | None:
        preview = self.values[:_PREVIEW_VALUE_COUNT]
        with_year = [value for value in preview if re.search(r"\d{4}", value)]  # avoids importing Polars
        if not with_year or 2 * _normalize_dates(with_year).str.contains(_DATE_PATTERN).sum() <= len(preview):
            return None
        if not np.isnat(self.parse_dates(None)).any():
            return Notation("date")
        dates_by_format = {
            date_format: self.parse_dates(date_format) for date_format in _AMBIGUOUS_DATE_FORMATS
        }
        failures = {date_format: np.isnat(dates) for date_format, dates in dates_by_format.items()}
        best, second, *_ = sorted(dates_by_format, key=lambda date_format: failures[date_format].sum())
        if not self._are_mostly_valid(~failures[best]):
            return None
        is_different = (
            (dates_by_format[best] != dates_by_format[second]) & ~failures[best] & ~failures[second]
        )
        if is_different.any() and failures[best].sum() == failures[second].sum():
            reason = f"{self.describe_first_row(is_different)}, where the day or the month could come first"
            raise AmbiguousError(reason, f"--date-format {best} or {second}")
        return Notation("date", date_format=best)


def _normalize_dates(values: list[str]) -> "pl.Series":
    import polars as pl

    text = pl.Series(values, dtype=pl.String)
    for pattern, replacement in _DATE_REWRITES.items():
        text = text.str.replace_all(pattern, replacement)
    return text


def _is_bare(text: str) -> bool:
    return text.isascii() and not text.encode().translate(None, b"-+0123456789.,eE")


def _split_quantity(value: str) -> tuple[str, str]:
    """Return the digits and the unit of `value`. Both are empty for a word."""
    value = _ACCOUNTING.sub(r"-\1", " ".join(normalize("NFKC", value).split())).replace("−", "-")
    if value.lower().lstrip("+-") in ("inf", "infinity"):
        return "inf", ""
    if clock := _CLOCK.fullmatch(value):
        hours, minutes, seconds = (int(part or 0) for part in clock.groups()[:3])
        hours = hours % 12 + 12 * (clock["half"] in "pP") if clock["half"] else hours
        return str(3600 * hours + 60 * minutes + seconds), "seconds"
    match = _QUANTITY.fullmatch(value)
    if not match or (match["sign"] and match["digits"][0] in "+-"):
        return "", ""
    return match["sign"] + match["digits"], match["before"] + match["after"]


def _singularize_unit(unit: str) -> str:
    unit = unit.casefold().removesuffix(".")
    return unit.removesuffix("s") if len(unit) > 2 else unit


def find_decimal_separator(
    columns: Iterable[TextColumn], allows_point_grouping: bool, earlier: str | None = None
) -> str | None:
    """Return the decimal separator of the numbers in `columns`, or None if it does not matter.

    1.5 and 1,5 determine it. 1,234 does not, and raises AmbiguousError unless the `earlier` separator is
    known. So does 1.234 if `allows_point_grouping`, where a thousand may be written 1.000.
    """
    numeric = [(column, column._quantities[0]) for column in columns if column.resembles_numbers]
    all_digits = "\n".join(digits for _, digits in numeric)
    separators = [separator for separator in ".," if separator in all_digits]
    if not separators:
        return None
    if len(separators) == 1 and (
        (separators == ["."] and not allows_point_grouping)
        or _UNAMBIGUOUS_NUMBER[separators[0]].search(all_digits)
    ):
        return separators[0]
    votes = {
        separator: len(pattern.findall(all_digits)) for separator, pattern in _UNAMBIGUOUS_NUMBER.items()
    }
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    ambiguous_pattern = re.compile(_AMBIGUOUS_NUMBER.format(".," if allows_point_grouping else ","))
    for column, digits in numeric:
        is_ambiguous = np.array([bool(ambiguous_pattern.match(number)) for number in digits.split("\n")])
        if is_ambiguous.any() and (earlier or column._joined[0] in "$£¥"):
            return earlier or "."
        if is_ambiguous.any():
            first_row = column.describe_first_row(is_ambiguous)
            reason = f"{first_row}, whose separator could be for decimals or thousands"
            raise AmbiguousError(reason, "--decimal . or ,")
    return None
