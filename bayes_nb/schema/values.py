"""How a column's values are read: numbers and dates in text, sentinel values, checkboxes and spellings."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.data import columns, variants
from bayes_nb.data.column_transforms import (
    BLANK,
    MAX_EXAMPLE_COUNT,
    ColumnTransform,
    TableTransform,
    concatenate_distinct,
    find_blank_values,
    get_text_values,
)
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.notation import MISSING_VALUE, AmbiguousError, Notation, TextColumn, find_decimal_separator
from bayes_nb.data.sentinels import find_sentinels
from bayes_nb.data.table import Table

_MIN_CHECKBOX_ROW_COUNT = 10
_MIN_CHECKBOX_BLANK_PROPORTION = 0.05
_MAX_CHECKBOX_SPELLING_COUNT = 5
_MIN_MIXED_CASE_PROPORTION = 0.1
_SUFFIXED_CODE = re.compile(r"\d+[A-Za-z]")


def find_notation(column: Column, name: Hashable, decimal: str | None, is_declared: bool) -> ColumnTransform:
    """Return the transform that parses numbers or dates. If the family `is_declared`, no text is a code."""
    if not (values := get_text_values(column)) or (values.declared and not is_declared):
        return ColumnTransform()
    if not any(character.isdigit() for level in values.levels[:50] for character in str(level)[:12]):
        return ColumnTransform()  # a fast path, as prose may be long
    texts = TextColumn.from_column(name, values, MISSING_VALUE)
    if not is_declared and _are_lists_of_options(texts):
        return ColumnTransform()
    if not is_declared and _are_suffixed_codes(texts):
        return ColumnTransform(
            unparsed_reason="a number with a letter recurs among its whole numbers, as in a code"
        )
    try:
        decimal = decimal or find_decimal_separator([texts], allows_point_grouping=False)
    except AmbiguousError as error:
        raise ValueError(f"{error.reason}. Convert the column to numbers first.") from None
    try:
        notation = texts.infer_notation(decimal)
    except AmbiguousError:
        return ColumnTransform(unparsed_reason="the day or the month could come first in its dates")
    is_parsed = notation.kind in ("number", "date")
    return (
        ColumnTransform(notation)
        if is_parsed
        else ColumnTransform(unparsed_reason=texts.explain_unparsed_numbers(decimal))
    )


def find_blank(column: Column) -> Any:
    """Return what an empty value means if the column is a checkbox, with one label or nothing; else None."""
    if len(column) < _MIN_CHECKBOX_ROW_COUNT:
        return None
    if not isinstance(column, CodedColumn):
        are_ones = column.dtype.kind == "f" and np.fmin.reduce(column) == 1 == np.fmax.reduce(column)
        return 0 if are_ones and np.isnan(column).mean() >= _MIN_CHECKBOX_BLANK_PROPORTION else None
    column = column.drop_unused_levels()
    if len(column.levels) > _MAX_CHECKBOX_SPELLING_COUNT:
        return None
    labels = {str(variants.normalize_spelling(level)).lower() for level in column.levels} - {""}
    if len(labels) != 1 or find_blank_values(column).mean() < _MIN_CHECKBOX_BLANK_PROPORTION:
        return None
    if get_text_values(column):
        return BLANK
    return False if column.levels[0] is True else None


def find_variants(column: CodedColumn) -> ColumnTransform:
    """Return the transform of a category, which merges the spellings of a level unless case matters."""
    if column.declared or _is_case_sensitive(column):
        return ColumnTransform()
    return ColumnTransform(
        merges_spellings=True,
        spelling_examples=tuple(variants.find_canonical_spellings(column).items())[:MAX_EXAMPLE_COUNT],
    )


def add_words(transforms: TableTransform, table: Table) -> TableTransform:
    """Return `transforms` with the words that a new batch has among the numbers that come as text."""
    extended = {
        index: _add_column_words(transform, table.get_column(index), table.get_column_name(index))
        for index, transform in transforms.by_column.items()
        if transform.notation
    }
    return replace(transforms, by_column={**transforms.by_column, **extended})


def add_sentinels(
    transform: ColumnTransform, column: Column, name: Hashable, earlier: Column | None
) -> ColumnTransform:
    """Return `transform` with a batch's words, and its sentinel values as judged beside `earlier` numbers."""
    transform = _add_column_words(transform, column, name)
    parts = [transform.transform_column(column, name), np.empty(0) if earlier is None else earlier]
    sentinels = find_sentinels(np.concatenate([columns.as_numbers(part, name) for part in parts]))
    return replace(transform, sentinels=concatenate_distinct(transform.sentinels, sentinels))


def _add_column_words(transform: ColumnTransform, column: Column, name: Hashable) -> ColumnTransform:
    notation = transform.notation or Notation("number")
    if notation.kind != "number" or not (values := get_text_values(column)):
        return transform
    new_words = TextColumn.from_column(name, values, MISSING_VALUE).find_sentinel_words(notation.decimal)
    words = concatenate_distinct(notation.words, new_words)
    return replace(
        transform,
        notation=replace(notation, words=words),
        sentinels=concatenate_distinct(transform.sentinels, words),
    )


def _are_lists_of_options(texts: TextColumn) -> bool:
    """Return True for a few recurring values such as "1", "1,3" and "2,3", from a multiple-choice item."""
    if not texts.has_few_levels or not any("," in value for value in texts.values):
        return False
    return all(value.replace(",", "").lstrip("-").isdigit() for value in texts.values)


def _are_suffixed_codes(texts: TextColumn) -> bool:
    """Return True for whole numbers among which one such as "136A" recurs, and so is no typing error."""
    if not all(value.isdecimal() or _SUFFIXED_CODE.fullmatch(value) for value in texts.values):
        return False
    is_suffixed = np.array([not value.isdecimal() for value in texts.values], dtype=bool)
    return bool(2 * is_suffixed.sum() < len(is_suffixed) and (texts.counts[is_suffixed] > 1).any())


def _is_case_sensitive(column: CodedColumn) -> bool:
    """Return True if many rows hold a level such as "AaBb" beside "AABB"."""
    spellings_by_lower = defaultdict(set)
    for level in column.levels:
        if isinstance(level, str):
            spellings_by_lower[level.lower()].add(level)
    mixed_case_levels = {
        level
        for spellings in spellings_by_lower.values()
        if len(spellings) > 1
        for level in spellings
        if len(level) >= 3 and level.isalpha() and variants.normalize_spelling(level) != level.lower()
    }
    is_mixed_case = np.array([*(level in mixed_case_levels for level in column.levels), False])
    return bool(mixed_case_levels) and is_mixed_case[column.codes].mean() > _MIN_MIXED_CASE_PROPORTION
