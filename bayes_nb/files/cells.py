"""Convert one column of a chunk to numbers, booleans, dates, categories or text."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import polars as pl

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn
from bayes_nb.data.notation import MISSING_TEXT, MISSING_VALUE, Notation, TextColumn, ValueType
from bayes_nb.files.grid import Chunk

SERIAL_HINT = "If its numbers are a spreadsheet's serial dates, give --serial-date with the column's name."
_SERIAL_RANGE = 18_264, 54_789  # 1950 to 2050
_KIND_BY_DTYPE: dict[str, ValueType] = {**dict.fromkeys("iuf", "number"), "b": "boolean", "M": "date"}
_OPTION_HINTS = {"number": "--decimal, or ", "date": "--date-format, or ", "boolean": ""}
_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0+$")


@dataclass(frozen=True)
class SourceColumn:
    """The column `name` of a chunk, with the rules for its missing values."""

    chunk: Chunk
    name: str
    is_label: bool  # if so, only an empty cell is missing
    missing: tuple[str, ...] | None  # markers that replace the default ones
    extra_missing: tuple[str, ...] = ()
    known_levels: Mapping[str, str] = field(default_factory=dict)  # by code, from the training file

    def _get_markers(self, defaults: frozenset[str]) -> frozenset[str]:
        if self.is_label:
            return frozenset([""])
        markers = self.missing
        if markers is None:
            markers = tuple(marker for marker in defaults if marker not in self.known_levels)
        return frozenset(["", *markers, *self.extra_missing])

    @cached_property
    def _stored(self) -> columns.Column:
        if not self.chunk.is_typed:
            return self.chunk.columns[self.name]
        try:
            column = columns.from_pandas(self.chunk.columns[self.name])
            if isinstance(column, CodedColumn) or column.dtype.kind != "m":
                return column
        except TypeError:
            pass
        raise ValueError(
            f"Column {self.name!r} holds lists, records or durations, not numbers, booleans, dates or text. "
            "See --ignore."
        )

    @cached_property
    def stored_kind(self) -> ValueType | None:
        """The kind that the file declares, if it has types."""
        if not self.chunk.is_typed:
            return None
        if not isinstance(self._stored, CodedColumn):
            return _KIND_BY_DTYPE[self._stored.dtype.kind]
        return "boolean" if set(map(type, self._stored.levels)) == {bool} else "text"

    @cached_property
    def value_labels(self) -> dict[str, str]:
        """The file's label for each code, where it is not empty."""
        labels = self.chunk.value_labels.get(self.name, {}).items()
        return {_clean_text(code): text for code, label in labels if (text := _clean_text(label or ""))}

    @cached_property
    def _texts(self) -> TextColumn:
        cells = columns.factorize_column(self._stored)
        if self.chunk.is_typed:
            cells = cells.drop_unused_levels()
            cells = CodedColumn(
                columns.to_object_array([format_value(level) for level in cells.levels]), cells.codes
            )
        return TextColumn.from_column(self.name, cells, self._get_markers(MISSING_TEXT), self.chunk.lines)

    @cached_property
    def values(self) -> TextColumn:
        """The cells as text, without the markers that are missing values among numbers and dates."""
        return self._texts.add_missing_markers(self._get_markers(MISSING_VALUE))

    def may_be_serial_dates(self, decimal: str | None) -> bool:
        """Return True if a spreadsheet would store each of the numbers for a recent date."""
        if self.chunk.value_labels:  # SPSS, Stata and SAS count from other epochs
            return False
        if self.stored_kind == "number":
            days = columns.as_numbers(self._stored, self.name)
        else:
            days = self.values.parse_numbers(decimal)
        low, high = _SERIAL_RANGE
        return bool(low < np.fmin.reduce(days, initial=high) <= np.fmax.reduce(days, initial=low) < high)

    def build_level_names(self) -> dict[str, str]:
        """Map each code of a declared or labelled category to a distinct level, from the lowest code.

        The level is the code's label, followed by the code if the label could also mean another code.
        """
        if not (self.value_labels or getattr(self._stored, "declared", False)):
            return {}
        codes = list(map(_clean_text, columns.factorize_column(self._stored).levels))
        counts = Counter([*self.value_labels.values(), *codes])
        levels = {}
        for code in codes:
            label = self.value_labels.get(code, code)
            is_unambiguous = label == code or (counts[label] == 1 and not label.isdecimal())
            levels[code] = label if is_unambiguous else f"{label} ({code})"
        return levels

    def get_categorical_dtype(self) -> pl.DataType:
        """Return an Enum of `known_levels` if the file declares their order, and otherwise Categorical."""
        is_ordered = getattr(self._stored, "order", None) is not None
        return pl.Enum(list(self.known_levels.values())) if is_ordered else pl.Categorical()

    def _find_level(self, code: str) -> str:
        known = self.known_levels
        if code not in known and (integer := _ZERO_FRACTION.sub("", code)) in known:
            code = integer  # a missing value makes pandas write 1 as 1.0
        if (level := known.get(code, code)) != code:
            return level
        label = self.value_labels.get(code, code)  # the training file may have held the labels as text
        return label if label in known or code not in known else code

    def convert(self, notation: Notation, remedy: str = "") -> pl.Series:
        """Return the column as `notation.kind`. `remedy` ends the message for a cell of another kind."""
        if notation.kind == "text":
            levels = [normalize("NFC", value) for value in self._texts.values]
            if self.known_levels or self.value_labels:
                levels = list(map(self._find_level, levels))
            return pl.Series(self.name, [*levels, None], pl.String).gather(self._texts.codes)
        values = self._stored if notation.kind == self.stored_kind else None
        if not isinstance(values, np.ndarray) or np.isinf(values).any():
            hint = _OPTION_HINTS[notation.kind]
            remedy = f"Correct it, or give {hint}--missing if it marks a missing value{remedy}."
            if notation.kind == "date" and self.may_be_serial_dates(notation.decimal):
                remedy = SERIAL_HINT
            values = self.values.parse_rows(notation, remedy)
        if notation.kind == "date":
            return pl.Series(self.name, values)
        if sentinels := _parse_sentinels(self._get_markers(MISSING_VALUE)):
            values = np.where(np.isin(values, sentinels), np.nan, values)  # -999 is also -999.0
        numbers = pl.Series(self.name, values.astype(float), nan_to_null=True)
        return numbers.cast(pl.Boolean) if notation.kind == "boolean" else numbers

    @cached_property
    def time_zones(self) -> pl.Series:
        """For a column of dates, the time zone of each row, or "" if it has none."""
        if self.stored_kind == "date":
            zone = str(getattr(self.chunk.columns[self.name].dtype, "tz", None) or "")
            return pl.repeat(zone, len(self.chunk.lines), eager=True)
        return pl.Series([*self.values.find_time_zones(), ""]).gather(self.values.codes)

    def align_time_zones(self, times: pl.Series, expected_zone: str, local_zone: str | None) -> pl.Series:
        """Return `times` with the zone UTC if `expected_zone` is a zone, and as local times if it is ""."""
        output_zone = "UTC" if expected_zone else None
        is_mismatched = times.is_not_null() & ((self.time_zones == "") == bool(expected_zone))
        if not is_mismatched.any():
            return times.dt.replace_time_zone(output_zone)
        if local_zone is None:
            row = is_mismatched.arg_true()[0]
            raise ValueError(
                f"Line {self.chunk.lines[row]}, column {self.name!r} has "
                f"{_describe_zone(self.time_zones[row])}, but its other times, here or in the training file, "
                f"have {_describe_zone(expected_zone)}. Give --time-zone for the times that have none."
            )
        index = pd.DatetimeIndex(times.to_numpy())
        if expected_zone:
            index = index.tz_localize(local_zone, ambiguous=True, nonexistent="shift_forward")
            index = index.tz_convert(None)
        else:
            index = index.tz_localize("UTC").tz_convert(local_zone).tz_localize(None)
        aligned = pl.Series(self.name, index.to_numpy()).zip_with(is_mismatched, times)
        return aligned.dt.replace_time_zone(output_zone)

    def find_missing_markers(self, converted: pl.Series) -> set[str]:
        """Return the texts that are null in `converted`."""
        if not converted.null_count() or not isinstance(self._stored, CodedColumn):
            return set()
        cells = self._stored[converted.is_null().to_numpy()].drop_unused_levels().levels
        return {cell.strip() for cell in cells if isinstance(cell, str)} - {""}


@cache
def _parse_sentinels(markers: frozenset[str]) -> list[float]:
    return [float(marker) for marker in markers if marker.lstrip("-").replace(".", "", 1).isdecimal()]


def _describe_zone(zone: str) -> str:
    return f"the time zone {zone}" if zone else "no time zone"


def _clean_text(value: Any) -> str:
    return normalize("NFC", format_value(value).strip())


def format_value(value: Any) -> str:
    """Return a stored value as it is written in a text file."""
    value = columns.normalize_value(value)
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(" 00:00:00")
