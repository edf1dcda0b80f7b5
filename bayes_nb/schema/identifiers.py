"""Columns that identify rows or subjects. They are never features.

Each rule needs two signs: a name and a pattern of values, or two properties of the values. None depends on
the order of the rows.
"""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from bayes_nb.data import columns
from bayes_nb.data.column_transforms import ColumnTransform
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import hash_values
from bayes_nb.data.table import Table
from bayes_nb.schema import names
from bayes_nb.schema.margins import parse_numbers

MIN_VALUE_COUNT = 20  # below this, distinct values or many levels may be chance
_MIN_DISTINCT_COUNT = 4
_MIN_SUBJECT_COUNT = 5
_MIN_ARBITRARY_CODE_COUNT = 10  # fewer integers are codes only if they count from 1
_MIN_CLUSTER_COUNT = 30  # `school` may also be years of schooling
_MIN_ROW_NUMBER_COUNT = 10
_MIN_OFFSET_ROW_NUMBER_COUNT = 100  # for row numbers that do not start near 1
MIN_EXPECTED_TIE_COUNT = 10  # a measurement then has no ties with probability exp(-10)
_MAX_REPEAT_PROPORTION = 0.25
_MAX_IMBALANCE = 3  # of a subject's row count over the median
_HEAD_ROW_COUNT = 1_000
YEAR_RANGE = (1500, 2200)

_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")

_REPEATS = "it is an identifier that repeats"
GROUP_COLUMN = ColumnTransform(ignore_reason="it holds the groups")
REPEATED_NAMES = ColumnTransform(ignore_reason="it holds names that repeat", role="row")
_ROW_NUMBERS = ColumnTransform(ignore_reason="it numbers the rows")


def infer_identifier(
    column: Column, name: Hashable, row_count: int, is_weighted: bool, earlier: ColumnTransform
) -> ColumnTransform | None:
    """Return the transform of a column that identifies rows or subjects, or None for any other column.

    The column is a random sample of `row_count` rows. If `is_weighted`, a row may stand for many, so that
    few distinct values are no sign. `earlier` is the transform of the rows that came before.
    """
    if isinstance(column, CodedColumn):
        min_count = MIN_VALUE_COUNT if is_weighted or row_count > len(column) else _MIN_DISTINCT_COUNT
        return _infer_from_levels(column.drop_unused_levels(), name, len(column) / row_count, min_count)
    if column.dtype.kind not in "iuf":
        return None
    # The first values rule out most columns without a pass over all rows.
    head = column[:_HEAD_ROW_COUNT]
    has_ties = len(np.unique(head, equal_nan=False)) < len(head)
    if (head > np.floor(head)).any() or (
        has_ties and not earlier.ignore_reason and not _has_identifier_name(name)
    ):
        return None
    values = column[np.isfinite(column)].astype(float)
    if len(values) < _MIN_DISTINCT_COUNT or (values % 1).any():
        return None
    return _infer_from_integers(values, name, row_count, earlier)


def infer_named_identifier(column: Column, name: Hashable) -> ColumnTransform | None:
    """Return the transform of row names, personal names or contact details, which may look like prose.

    Different people share names, so only `layout.py` can make `REPEATED_NAMES` the groups.
    """
    if isinstance(name, str) and names.SAVED_INDEX.fullmatch(name):
        return ColumnTransform(ignore_reason="it is the index of a saved frame")
    if not isinstance(column, CodedColumn) or len(column.levels) < _MIN_DISTINCT_COUNT:
        return None
    is_repeated = 2 * len(column.levels) <= np.count_nonzero(column.codes >= 0)
    if is_repeated and len(column.levels) < MIN_VALUE_COUNT:
        return None
    words = names.split_name(name)
    if names.CONTACT.fullmatch(words) or _are_email_addresses(column.levels):
        return ColumnTransform(ignore_reason="it holds contact details", role="subject")
    is_full_name = bool(names.FULL_NAME.fullmatch(words))
    if is_full_name or names.PARTIAL_NAME.fullmatch(words):
        return (
            REPEATED_NAMES
            if is_full_name and is_repeated
            else ColumnTransform(ignore_reason="it holds names", role="row")
        )
    return None


def is_group_column(column: Column, groups: np.ndarray) -> bool:
    """Return True if the column holds the values that were passed as `groups`."""
    return hash_values(column[:1])[0] == groups[0] and np.array_equal(hash_values(column), groups)


def has_one_level_per_group(column: CodedColumn, groups: np.ndarray) -> bool:
    """Return True if a category is the `groups` under other names."""
    hashes = hash_values(column)
    return _is_nested(hashes, groups) and _is_nested(groups, hashes)


def find_group_aliases(transforms: Mapping[int, ColumnTransform], table: Table) -> list[int]:
    """Return the categories that have one level for each value of the identifier that gives the groups."""
    group_index = next((index for index, transform in transforms.items() if transform.role == "groups"), None)
    if group_index is None:
        return []
    groups = hash_values(table.get_column(group_index))
    return [
        index
        for index, transform in transforms.items()
        if not transform.ignore_reason
        and isinstance(column := table.get_column(index), CodedColumn)
        and (transform.merges_spellings or column.declared)
        and has_one_level_per_group(column, groups)
    ]


def find_ranks(transforms: Mapping[int, ColumnTransform], table: Table) -> list[int]:
    """Return the columns that look like row numbers, but are ranks: several order the rows differently.

    A column with the order of another index is no rank.
    """
    candidates = [index for index, transform in transforms.items() if transform == _ROW_NUMBERS]
    if len(candidates) < 2:
        return []
    orders = {
        index: _compute_order(table.get_column(index)).tobytes()
        for index, transform in transforms.items()
        if transform.ignore_reason and not transform.role
    }
    order_counts = Counter(orders.values())
    return [index for index in candidates if order_counts[orders[index]] == 1]


def assign_groups(transforms: Mapping[int, ColumnTransform], table: Table) -> dict[int, ColumnTransform]:
    """Give the role "groups" to one of the subject identifiers that repeat, if there is any.

    That is the one that the others are nested in, or else the only one that is named as a subject.
    """
    repeating = {
        index: hash_values(table.get_column(index))
        for index, transform in transforms.items()
        if transform.role == "subject" and _has_repeats(table.get_column(index))
    }
    if not repeating:
        return dict(transforms)
    by_name = sorted(repeating, key=lambda index: str(table.get_column_name(index)))
    outermost = [
        index for index in by_name if all(_is_nested(inner, repeating[index]) for inner in repeating.values())
    ]
    subjects = [
        index for index in by_name if names.SUBJECT.fullmatch(names.split_name(table.get_column_name(index)))
    ]
    if not outermost and len(subjects) != 1:
        raise ValueError(
            f"The identifiers {[table.get_column_name(index) for index in by_name]} all repeat, and none "
            "contains the "
            "others, so the independent unit is ambiguous. Pass one of them as groups= (--groups in the "
            "command), or state in families= those that are predictors."
        )
    index = (outermost or subjects)[0]
    return {**transforms, index: replace(transforms[index], role="groups", ignore_reason=_REPEATS)}


def _infer_from_levels(
    column: CodedColumn, name: Hashable, sampling_rate: float, min_count: int
) -> ColumnTransform | None:
    counts = columns.count_codes(column.codes, len(column.levels))
    value_count = counts.sum()
    words = names.split_name(name)
    are_numbers = all(map(columns.is_number, column.levels))
    if are_numbers and not any(
        pattern.fullmatch(words) for pattern in (names.SUBJECT, names.KEY, names.RECORD)
    ):
        return None
    are_codes = all(re.search(r"\d|^.$", str(level)) for level in column.levels)
    if transform := _infer_repeated_identifier(counts, words, are_codes):
        return transform
    # Two rows with one value meet in a sample at about the sampling rate.
    max_repeats = max(0.02, _MAX_REPEAT_PROPORTION * sampling_rate * (value_count >= MIN_VALUE_COUNT))
    if value_count < min_count or value_count - len(counts) >= max_repeats * value_count:
        return None
    is_named = any(pattern.fullmatch(words) for pattern in (names.SUBJECT, names.KEY, names.RECORD))
    return ColumnTransform(
        ignore_reason="nearly every row has a value of its own", role="subject" if is_named else "row"
    )


def _infer_from_integers(
    values: np.ndarray, name: Hashable, row_count: int, earlier: ColumnTransform
) -> ColumnTransform | None:
    words = names.split_name(name)
    is_index = isinstance(name, str) and bool(names.INDEX.fullmatch(name))
    is_named = any(
        pattern.fullmatch(words) for pattern in (names.ROW_NUMBER, names.SUBJECT, names.KEY, names.RECORD)
    )
    span = np.ptp(values) + 1
    counts = np.unique(values, return_counts=True)[1]
    is_distinct = len(counts) == len(values)
    if earlier.ignore_reason and not earlier.role and len(counts) >= min(len(values), MIN_VALUE_COUNT):
        return ColumnTransform(ignore_reason=earlier.ignore_reason)  # row numbers repeat in a second epoch
    if is_index or names.ROW_NUMBER.fullmatch(words):
        if is_distinct:
            return ColumnTransform(ignore_reason="it holds distinct whole numbers under the name of an index")
        if is_index and values.min() <= 1 and len(counts) >= max(MIN_VALUE_COUNT, span / 2):
            return ColumnTransform(
                ignore_reason="it holds row numbers under the name of an index"
            )  # concatenated tables
        return None
    if is_named and is_distinct:
        reason = "it holds distinct whole numbers under the name of an identifier"
        return ColumnTransform(
            ignore_reason=reason, role="row" if names.RECORD.fullmatch(words) else "subject"
        )
    if is_distinct and not names.QUANTITY.search(words) and _are_row_numbers(values, row_count):
        return _ROW_NUMBERS
    if names.CLUSTER.fullmatch(words) and len(counts) >= _MIN_CLUSTER_COUNT:
        return ColumnTransform(ignore_reason="it holds the codes of many clusters", role="subject")
    are_codes = len(counts) >= _MIN_ARBITRARY_CODE_COUNT or (values.min() == 1 and span == len(counts))
    return _infer_repeated_identifier(counts, words, are_codes)


def _infer_repeated_identifier(counts: np.ndarray, words: str, are_codes: bool) -> ColumnTransform | None:
    """Return the transform of a subject identifier, judged by its name and the row count of each value.

    Few values under the name of a key are the codes of a category, as in `region_id`. Few values under the
    name of a subject are one too if they are words (`subject`), or a count if they are skewed (`child`).
    """
    if len(counts) < _MIN_SUBJECT_COUNT or counts.max() == 1:
        return None
    is_subject = bool(names.SUBJECT.fullmatch(words))
    has_many_values = len(counts) >= MIN_VALUE_COUNT
    is_balanced = counts.max() <= _MAX_IMBALANCE * np.median(counts)
    if (has_many_values and (is_subject or names.KEY.fullmatch(words))) or (
        is_subject and are_codes and is_balanced
    ):
        return ColumnTransform(ignore_reason=_REPEATS, role="subject")
    return None


def _are_row_numbers(values: np.ndarray, row_count: int) -> bool:
    """Return True if distinct integers are too dense to be measurements, which would have ties."""
    if YEAR_RANGE[0] <= values.min() and values.max() <= YEAR_RANGE[1]:
        return False
    span = np.ptp(values) + 1
    mean_step = span / len(values)
    if not 0 <= values.min() <= 5 * mean_step:
        return len(values) >= _MIN_OFFSET_ROW_NUMBER_COUNT and span < 1.5 * row_count
    is_complete = values.min() <= 1 and mean_step == 1 and len(values) >= _MIN_ROW_NUMBER_COUNT
    return bool(is_complete or len(values) / (2 * mean_step) >= MIN_EXPECTED_TIE_COUNT)


def _compute_order(column: Column) -> np.ndarray:
    """Return the indices that sort a column of numbers, which may come as text."""
    return np.argsort(parse_numbers(column)[0] if isinstance(column, CodedColumn) else column, kind="stable")


def _are_email_addresses(levels: np.ndarray) -> bool:
    match_count = sum(type(level) is str and "@" in level and _is_email_address(level) for level in levels)
    return 2 * match_count > len(levels)


def _is_email_address(text: str) -> bool:
    return len(text) < 255 and bool(_EMAIL_ADDRESS.fullmatch(text.strip()))


def _has_identifier_name(name: Hashable) -> bool:
    words = names.split_name(name)
    patterns = (names.ROW_NUMBER, names.SUBJECT, names.KEY, names.CLUSTER)
    return bool(names.INDEX.fullmatch(str(name))) or any(pattern.fullmatch(words) for pattern in patterns)


def _has_repeats(column: Column) -> bool:
    values = columns.factorize_column(column)
    counts = columns.count_codes(values.codes, len(values.levels))
    return any(str(level).strip() for level in values.levels[counts > 1])


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Return True if rows with one value of `inner` have one value of `outer`."""
    _, first_indices, inverse = np.unique(inner, return_index=True, return_inverse=True)
    return np.array_equal(outer[first_indices][inverse], outer)
