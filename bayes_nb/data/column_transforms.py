"""The transform of each column: what is parsed, separated, merged or ignored, and why.

The `schema` package infers it from training rows. It is stored with the model, and applied to every later
table. Applying it is idempotent.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayes_nb.data import columns, variants
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import Dataset, hash_values
from bayes_nb.data.notation import MISSING_VALUE, Notation, TextColumn, find_decimal_separator
from bayes_nb.data.sentinels import Sentinel, compute_tags, find_tag_indices
from bayes_nb.data.table import Table
from bayes_nb.escaping import format_name_list, quote_text

# What an ignored column identifies. Rows that differ in a "row" or "subject" identifier are not duplicates.
# The "subject" identifier that gives the groups has the role "groups". Row numbers have no role.
type Role = Literal["", "row", "subject", "groups"]

_ROLES: tuple[Role, ...] = ("", "row", "subject", "groups")  # in the order of precedence in a merge
BLANK = "(blank)"
_PARSE_REMEDY = "Correct it, or make it a missing value."
_GROUPS_REMEDY = "If different subjects share a value, pass groups= (--groups in the command)"
MAX_EXAMPLE_COUNT = 5


@dataclass(frozen=True)
class ColumnTransform:
    """The transform of one column. The default is the identity."""

    notation: Notation | None = None  # of numbers or dates that come as text
    sentinels: tuple[Sentinel, ...] = ()  # sentinel values among numbers; each is a separate level
    blank_value: Any = None  # the value of an empty checkbox
    merges_spellings: bool = False  # whether the spellings of a level are merged
    ignore_reason: str = ""  # the reason, if the column is ignored
    spelling_examples: tuple[tuple[str, str], ...] = field(
        default=(), compare=False
    )  # examples of (spelling, level)
    unparsed_reason: str = field(
        default="", compare=False
    )  # why text that resembles numbers or dates is not parsed
    role: Role = ""
    zone: str | None = field(default=None, compare=False)  # of times: "" if they have none, None if unknown
    caveat: str = field(default="", compare=False)  # a note on a possible misuse and its remedy

    @property
    def changes_values(self) -> bool:
        """True if the transform changes any value."""
        return bool(self.notation or self.sentinels or self.blank_value is not None)

    @property
    def numeric_sentinels(self) -> list[float]:
        """The sentinel values that are numbers."""
        return [sentinel for sentinel in self.sentinels if not isinstance(sentinel, str)]

    def transform_column(self, column: Column, name: Hashable, decimal: str | None = None) -> Column:
        """Return `column` with its text parsed, its sentinel values tagged and its checkboxes filled."""
        if self.notation is not None and (text_values := get_text_values(column)):
            column = _parse_texts(
                TextColumn.from_column(name, text_values, MISSING_VALUE), self.notation, decimal
            )
        if sentinels := self.numeric_sentinels:
            original = columns.as_numbers(column, name)
            column = original.astype(float)
            for sentinel, tag in zip(sentinels, compute_tags(sentinels), strict=True):
                column[original == sentinel] = tag
        return column if self.blank_value is None else _fill_blanks(column, self.blank_value)

    def restore_column(self, column: Column) -> Column:
        """Return a transformed column with its original sentinel values and blanks. Text stays parsed."""
        if self.blank_value is not None:
            column = columns.factorize_column(column)
            is_blank = np.array([*(level == self.blank_value for level in column.levels), True])
            values = column.to_objects()
            values[is_blank[column.codes]] = None
            return columns.from_array(values)
        if (sentinels := self.numeric_sentinels) and not isinstance(column, CodedColumn):
            indices = find_tag_indices(column, sentinels)
            return np.where(indices < 0, column, np.array(sentinels)[indices])
        return column

    def merge_with(self, other: ColumnTransform, name: Hashable) -> ColumnTransform:
        """Return the transform for the rows of both. Raise ValueError if their units or zones conflict."""
        notation = self.notation or other.notation
        if self.notation and other.notation:
            if len({self.notation.unit, other.notation.unit} - {""}) > 1:
                raise ValueError(
                    f"Column {name!r} is in {self.notation.unit!r} in one model "
                    f"and {other.notation.unit!r} in the other."
                )
            words = concatenate_distinct(self.notation.words, other.notation.words)
            notation = replace(self.notation, unit=self.notation.unit or other.notation.unit, words=words)
        check_zones(name, self.zone, other.zone)
        return ColumnTransform(
            notation,
            concatenate_distinct(self.sentinels, other.sentinels),
            other.blank_value if self.blank_value is None else self.blank_value,
            self.merges_spellings and other.merges_spellings,
            self.ignore_reason or other.ignore_reason,
            concatenate_distinct(self.spelling_examples, other.spelling_examples)[:MAX_EXAMPLE_COUNT],
            self.unparsed_reason or other.unparsed_reason,
            max(self.role, other.role, key=_ROLES.index),
            other.zone if self.zone is None else self.zone,
            self.caveat or other.caveat,
        )

    def format_notes(self) -> list[str]:
        """Return the predicates of sentences whose subject is the column."""
        notation = self.notation
        notes = [f"stays text, as {self.unparsed_reason}"] if self.unparsed_reason else []
        caveats = [self.caveat] if self.caveat else []
        if self.role == "groups":
            return [*notes, f"is no feature but gives the groups, as {self.ignore_reason}. {_GROUPS_REMEDY}"]
        if self.ignore_reason:
            return [*notes, f"is ignored, as {self.ignore_reason}", *caveats]
        if notation is not None:
            unit = {"": "", "%": " (50% is 0.5)"}.get(notation.unit, f" in {notation.unit!r}")
            notes.append(f"is text that was read as {notation.kind}s{unit}")
        if self.sentinels:
            sentinels = format_name_list(
                quote_text(value) if isinstance(value, str) else str(value) for value in self.sentinels
            )
            notes.append(f"holds {sentinels}, which is read as a sentinel value and not as a measurement")
        elif notation is not None and notation.words:
            notes.append(
                f"holds {format_name_list(map(quote_text, notation.words))}, which is read as a missing value"
            )
        if self.blank_value is not None:
            notes.append("holds one value or nothing, as a checkbox does, so an empty cell means no")
        if self.spelling_examples:
            pairs = (
                f"{quote_text(spelling)} is {quote_text(level)}" for spelling, level in self.spelling_examples
            )
            notes.append(f"spells a level in several ways, such as: {format_name_list(pairs)}")
        return notes + caveats


@dataclass(frozen=True)
class TableTransform:
    """A table's transforms by column index, and the notes on the table as a whole, such as skipped rows."""

    by_column: Mapping[int, ColumnTransform] = field(default_factory=dict)
    table_notes: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_columns(cls, by_column: Mapping[int, ColumnTransform]) -> TableTransform:
        """Return the transforms of `by_column`, without those that are the identity and have no note."""
        return cls(
            {
                index: transform
                for index, transform in by_column.items()
                if transform != _IDENTITY
                or transform.unparsed_reason
                or transform.caveat
                or transform.zone is not None
            }
        )

    def __getitem__(self, index: int) -> ColumnTransform:
        return self.by_column.get(index, _IDENTITY)

    @cached_property
    def _value_transforms(self) -> dict[int, ColumnTransform]:
        return {index: transform for index, transform in self.by_column.items() if transform.changes_values}

    @cached_property
    def sentinels(self) -> dict[int, tuple[Sentinel, ...]]:
        """The sentinel values of each column that has any."""
        return {index: self[index].sentinels for index in sorted(self.by_column) if self[index].sentinels}

    @cached_property
    def identifier_columns(self) -> list[int]:
        """The columns whose values distinguish rows or subjects."""
        return [index for index, transform in self.by_column.items() if transform.role]

    @cached_property
    def group_column(self) -> int | None:
        """The identifier that gives the groups, if one does."""
        return next((index for index in self.identifier_columns if self[index].role == "groups"), None)

    @cached_property
    def _zones(self) -> dict[int, str]:
        return {index: zone for index in self.by_column if (zone := self[index].zone) is not None}

    def transform_table(self, table: Table) -> Table:
        """Return `table` with every column transformed."""
        for index, zone in self._zones.items():
            check_zones(table.get_column_name(index), zone, table.get_zone(index))
        transformed = {
            index: transform.transform_column(
                table.get_column(index), table.get_column_name(index), table.decimal
            )
            for index, transform in self._value_transforms.items()
        }
        return table.replace_columns(transformed)

    def transform_dataset(self, data: Dataset) -> Dataset:
        """Return `data` with every column transformed, and with the groups of its identifier."""
        table = self.transform_table(data.table)
        return self.add_groups(data if table is data.table else replace(data, table=table))

    def add_groups(self, data: Dataset) -> Dataset:
        """Return `data` with the groups of its identifier, unless it has groups or lacks that column."""
        if (
            data.groups is not None
            or self.group_column is None
            or data.table.is_all_missing(self.group_column)
        ):
            return data
        return replace(data, groups=hash_values(data.table.get_column(self.group_column)))

    def parse_text(self, data: Dataset) -> Dataset:
        """Return `data` with text parsed as numbers and dates, but sentinel values and blanks unchanged."""
        return TableTransform(
            {index: ColumnTransform(self[index].notation) for index in self.by_column}
        ).transform_dataset(data)

    def restore_dataset(self, data: Dataset) -> Dataset:
        """Return transformed `data` with its original sentinel values and blanks."""
        restored = {
            index: self[index].restore_column(data.table.get_column(index))
            for index in self._value_transforms
        }
        return replace(data, table=data.table.replace_columns(restored))

    def restore_sentinels(self, table: Table) -> Table:
        """Return a transformed table with each tagged NaN replaced by its sentinel value, for display."""
        restored = {}
        for index, sentinels in self.sentinels.items():
            numbers = columns.as_numbers(table.get_column(index), table.get_column_name(index))
            indices = find_tag_indices(numbers, sentinels)
            restored[index] = columns.factorize_column(
                np.where(indices < 0, numbers, columns.to_object_array(sentinels)[indices])
            )
        return table.replace_columns(restored)

    def is_compatible_with(self, other: TableTransform, table: Table | None) -> bool:
        """Return True if a `table` that `other` has transformed is also valid under these transforms.

        They may differ in how text is parsed, and by further sentinel values that `table` does not hold.
        """

        def is_column_compatible(index: int) -> bool:
            new = self[index]
            old = other[index]
            if replace(new, notation=old.notation, sentinels=old.sentinels) != old or set(
                old.sentinels
            ) - set(new.sentinels):
                return False
            if table is None or new.numeric_sentinels == old.numeric_sentinels:
                return True
            numbers = columns.as_numbers(table.get_column(index), table.get_column_name(index))
            return not np.isin(numbers, new.numeric_sentinels).any()

        return all(map(is_column_compatible, {*self.by_column, *other.by_column}))

    def merge_with(self, other: TableTransform, get_name: Callable[[int], Hashable]) -> TableTransform:
        """Return the transforms for the rows of both."""
        if other is self:
            return self
        indices = sorted({*self.by_column, *other.by_column})
        by_column = {index: self[index].merge_with(other[index], get_name(index)) for index in indices}
        return TableTransform(by_column, concatenate_distinct(self.table_notes, other.table_notes))

    def format_notes(self, get_name: Callable[[int], Hashable]) -> list[str]:
        """Return the notes as sentences. Columns with the same note share a sentence."""
        names_by_note: dict[str, list[str]] = {}
        for index, transform in self.by_column.items():
            for note in transform.format_notes():
                names_by_note.setdefault(note, []).append(repr(get_name(index)))
        sentences = (
            f"{'Column' if len(names) == 1 else 'Each of the columns'} {format_name_list(names)} {note}."
            for note, names in names_by_note.items()
        )
        return [*self.table_notes, *sentences]


_IDENTITY = ColumnTransform()
IDENTITY_TRANSFORM = TableTransform()


def check_zones(name: Hashable, expected: str | None, actual: str | None) -> None:
    """Raise ValueError if only one of two sets of times has a zone, as they then cannot be compared."""
    if expected and actual == "":
        raise ValueError(
            f"Column {name!r} had the time zone {expected} in training, but these times have none. "
            f"Give them their zone, as with .dt.tz_localize({expected!r})."
        )
    if actual and expected == "":
        raise ValueError(
            f"Column {name!r} had no time zone in training, but these times have the zone {actual}. "
            "Convert them to the local time of training, and remove the zone with .dt.tz_localize(None)."
        )


def _parse_texts(texts: TextColumn, notation: Notation, decimal: str | None) -> np.ndarray:
    if notation.kind == "date":
        return texts.parse_rows(notation, _PARSE_REMEDY)
    decimal = decimal or find_decimal_separator([texts], notation.decimal == ",", notation.decimal or ".")
    numbers = texts.parse_rows(replace(notation, decimal=decimal), _PARSE_REMEDY)
    for word, tag in zip(notation.words, compute_tags(notation.words), strict=True):
        if word in texts.values:
            numbers[texts.codes == texts.values.index(word)] = tag
    return numbers


def find_blank_values(column: CodedColumn) -> np.ndarray:
    """Return a mask of the rows that are missing or hold only white space."""
    return np.array([*(variants.normalize_spelling(level) == "" for level in column.levels), True])[
        column.codes
    ]


def _fill_blanks(column: Column, blank: Any) -> Column:
    coded = columns.factorize_column(column)
    values = coded.to_objects()
    values[find_blank_values(coded)] = blank
    return columns.from_array(values)


def get_text_values(column: Column) -> CodedColumn | None:
    """Return `column` without its unused levels if any value is text, else None."""
    values = column.drop_unused_levels() if isinstance(column, CodedColumn) else None
    return values if values and any(isinstance(level, str) for level in values.levels) else None


def concatenate_distinct[T](first: Iterable[T], second: Iterable[T]) -> tuple[T, ...]:
    """Return the items of both in order, each once."""
    return tuple(dict.fromkeys([*first, *second]))
