"""Subjects and frequencies that the layout of a table shows, whatever their columns are named.

Two signs make a column the groups. One sign leaves it a feature, with a `ColumnTransform.caveat` that names
the remedy. No sign depends on the order of the rows or of the columns.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from bayes_nb.data.column_transforms import ColumnTransform
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import Dataset
from bayes_nb.schema import names
from bayes_nb.schema.column_types import infer_object_type, is_category
from bayes_nb.schema.identifiers import MIN_EXPECTED_TIE_COUNT, MIN_VALUE_COUNT, REPEATED_NAMES, YEAR_RANGE

PANEL_UNIT = ColumnTransform(
    ignore_reason="it identifies the units of a panel, each observed once at a time", role="groups"
)

_MAX_COLUMN_COUNT = 200  # every candidate is compared with every other column
_MAX_CELL_COUNT = 50_000  # of a table of frequencies
_MIN_LEVEL_COUNT = 5
_MIN_UNIT_COUNT = 8  # fewer levels that repeat equally often are usually a design factor
_MIN_NAMED_UNIT_COUNT = 10
_MIN_NUMBERED_UNIT_COUNT = 30  # a score may take every value from 1 to 20
_MIN_CODE_DENSITY = 0.9  # of the integers from 1 to the maximum
_MIN_MEAN_UNIT_ROW_COUNT = 4 / 3
_MIN_TURNING_POINT_COUNT = 3  # a bin, logarithm or square of a quantity has fewer
_MIN_CELL_TIE_COUNT = 5  # the expected number of rows that share a cell, in a table that has none
_HEAD_ROW_COUNT = 200

_GROUPS_REMEDY = "If so, pass it as groups= (--groups in the command); if not, state its family"
_FREQUENCY_CAVEAT = (
    "is used as a feature, but may hold frequencies, as the other columns list each combination once. "
    "If so, drop it and pass it as sample_weight= (--weights in the command); if not, state its family"
)
_WEIGHT_CAVEAT = "is used as a feature, but equals sample_weight. Drop it, or state its family"
_NAMES_CAVEAT = (
    "may identify subjects, but only its name suggests so, and the rows count as independent. "
    "If it does, pass it as groups= (--groups in the command)"
)


def apply_layout_rules(
    transforms: Mapping[int, ColumnTransform], data: Dataset, candidates: Collection[int]
) -> dict[int, ColumnTransform]:
    """Return `transforms` with the groups and caveats that the layout gives to the `candidates`."""
    updated = dict(transforms)
    if not candidates or data.table.width > _MAX_COLUMN_COUNT:
        return updated
    layout = _Layout(transforms, data)
    has_groups = data.groups is not None or any(
        transform.role == "groups" for transform in transforms.values()
    )
    for index in sorted(candidates, key=lambda index: str(data.table.get_column_name(index))):
        transform = transforms[index]
        if transform == REPEATED_NAMES and not has_groups:
            has_groups = layout.has_subject_sign(index)
            updated[index] = (
                replace(transform, role="groups") if has_groups else replace(transform, caveat=_NAMES_CAVEAT)
            )
        elif not transform.ignore_reason and (signs := layout.find_unit_signs(index, has_groups)):
            sign, is_evident = signs
            caveat = (
                f"is used as a feature, but may identify subjects or clusters, as {sign}. {_GROUPS_REMEDY}"
            )
            updated[index] = (
                PANEL_UNIT if is_evident and not has_groups else replace(transform, caveat=caveat)
            )
            has_groups |= is_evident
    if np.ptp(data.weights):
        for index, column in layout.columns.items():
            if (
                index in candidates
                and not isinstance(column, CodedColumn)
                and np.array_equal(column, data.weights)
            ):
                updated[index] = replace(transforms[index], caveat=_WEIGHT_CAVEAT)
    elif not has_groups:
        for index in layout.find_frequency_columns(candidates):
            updated[index] = replace(transforms[index], caveat=_FREQUENCY_CAVEAT)
    return updated


class _Layout:
    """The parsed columns of a table that are not ignored, and how their levels combine."""

    def __init__(self, transforms: Mapping[int, ColumnTransform], data: Dataset) -> None:
        self.table = table = data.table
        self.labels = CodedColumn(data.classes, data.labels)
        self.columns = {
            index: ColumnTransform(transform.notation).transform_column(
                table.get_column(index), table.get_column_name(index), table.decimal
            )
            for index, transform in transforms.items()
            if not transform.ignore_reason
        }
        self.time_indices = [index for index in self.columns if self._is_time(index)]
        self._codes: dict[int, np.ndarray] = {}

    def get_codes(self, index: int) -> np.ndarray:
        """Return the level of each row in column `index`, from 0. Missing values are one level."""
        if index not in self._codes:
            self._codes[index] = _factorize(self._get_column(index))
        return self._codes[index]

    def find_unit_signs(self, index: int, has_groups: bool) -> tuple[str, bool] | None:
        """Return a sign that column `index` identifies units, and whether a second sign confirms it."""
        column = self.columns[index]
        words = names.split_name(self.table.get_column_name(index))
        is_text = isinstance(column, CodedColumn)
        is_predictor = names.QUANTITY.search(words) or names.TREATMENT.search(words)
        if is_predictor or index in self.time_indices or not _may_be_codes(column):
            return None
        counts = np.bincount(self.get_codes(index)[~_find_missing(column)])
        counts = counts[counts > 0]
        if len(counts) < _MIN_LEVEL_COUNT or counts.mean() < _MIN_MEAN_UNIT_ROW_COUNT:
            return None
        has_many_levels = len(counts) >= MIN_VALUE_COUNT
        has_cluster_name = bool(names.CLUSTER.fullmatch(words.removesuffix(" name")))
        is_named = has_cluster_name and len(counts) >= _MIN_NAMED_UNIT_COUNT
        is_numbered = not isinstance(column, CodedColumn) and (
            np.nanmin(column) == 1 and _MIN_CODE_DENSITY * np.nanmax(column) <= len(counts)
        )
        is_balanced = len(counts) >= _MIN_UNIT_COUNT and counts.min() == counts.max()
        attributes = self._find_attributes(index) if len(counts) >= _MIN_UNIT_COUNT else []
        if (is_text or is_named or is_numbered or is_balanced or attributes) and self._crosses_time(index):
            level_counts = [count for count in attributes if count < len(counts)]
            is_factorial = math.prod(level_counts) == len(counts)  # it labels the cells of other factors
            is_evident = is_named or (has_many_levels and bool(level_counts) and not is_factorial)
            return "each of its values occurs once at each time", is_evident
        if is_text and has_groups:
            return None
        if is_named or (not is_text and (has_cluster_name or names.KEY_SUFFIX.search(words))):
            return "its name suggests", False
        if attributes and (has_many_levels or is_balanced):
            return "the target or another column is constant within each of its values", False
        if is_balanced and (is_text or is_numbered):
            return "each of its values occurs equally often", False
        if is_numbered and len(counts) >= _MIN_NUMBERED_UNIT_COUNT:
            return "it holds nearly every whole number from 1 to its maximum", False
        return None

    def has_subject_sign(self, index: int) -> bool:
        """Return True if more than its name shows that the rows of an identifier are one subject."""
        return bool(self._find_attributes(index)) or self._crosses_time(index)

    def find_frequency_columns(self, candidates: Collection[int]) -> list[int]:
        """Return the one or two `candidates` without which the table lists each combination once."""
        candidates = [
            index
            for index, column in self.columns.items()
            if index in candidates and index not in self.time_indices and _are_counts(column)
        ]
        if not candidates or len(self.table) > _MAX_CELL_COUNT:
            return []
        match_rates = {}
        for index in self.columns:
            match_rates[index] = _compute_match_rate(self.get_codes(index))
            if math.prod(sorted(match_rates.values())[2:]) * len(self.table) ** 2 < 1:
                return []  # no two rows would agree by chance, whichever two columns are excluded
        ranked = sorted(
            candidates, key=lambda index: (match_rates[index], str(self.table.get_column_name(index)))
        )
        for excluded in [*([index] for index in ranked), ranked[:2]]:
            factors = [self.get_codes(index) for index in self.columns if index not in excluded]
            if factors and _lists_cells_once([*factors, self.labels.codes], _MIN_CELL_TIE_COUNT):
                return excluded
        return []

    def _get_column(self, index: int) -> Column:
        return self.columns[index] if index in self.columns else self.table.get_column(index)

    def _is_time(self, index: int) -> bool:
        column = self.columns[index]
        if names.TIME.search(names.split_name(self.table.get_column_name(index))):
            return True
        if isinstance(column, CodedColumn):
            column = column.drop_unused_levels()
            return 2 * len(column.levels) <= len(column) and infer_object_type(column) == "date"
        if column.dtype.kind in "iuf" and not (column[:_HEAD_ROW_COUNT] < YEAR_RANGE[0]).any():
            return bool(YEAR_RANGE[0] <= np.fmin.reduce(column) and np.fmax.reduce(column) <= YEAR_RANGE[1])
        return column.dtype.kind == "M"

    def _crosses_time(self, index: int) -> bool:
        """Return True if no level of column `index` occurs twice at one time, as it would by chance."""
        rows = ~_find_missing(self._get_column(index))
        times = [self.get_codes(time_index)[rows] for time_index in self.time_indices]
        if len(times) > 1:  # such as a year and a month
            times.append(_combine_codes(times))
        units = self.get_codes(index)[rows]
        return any(_lists_cells_once([units, time], MIN_EXPECTED_TIE_COUNT) for time in times)

    def _find_attributes(self, index: int) -> list[int]:
        """Return the level count of each column, or target, that is constant within those of column `index`.

        Excluded are those that may be constant by chance or in duplicate rows, and those that may be a
        transformation of a quantity.
        """
        column = self._get_column(index)
        rows = np.flatnonzero(~_find_missing(column))
        units = self.get_codes(index)[rows]
        representatives = np.full(units.max() + 1, -1)
        representatives[units] = rows
        partners = representatives[units]
        representatives = representatives[representatives >= 0]
        others = [self.labels, *(other for key, other in self.columns.items() if key != index)]
        constants = [
            other
            for other in others
            if _are_equal(other, rows[:_HEAD_ROW_COUNT], partners[:_HEAD_ROW_COUNT])
            and _are_equal(other, rows, partners)
        ]
        if not isinstance(column, CodedColumn):
            constants = [other for other in constants if _is_irregular(other[representatives])]
        if not constants:
            return []
        row_codes = _combine_codes([units, *(self.get_codes(key)[rows] for key in self.columns)])
        repeat_count = row_codes.max() + 1 - len(representatives)
        attribute_codes = [_factorize(other[rows]) for other in constants]
        return [
            codes.max() + 1
            for codes in attribute_codes
            if repeat_count * (1 - _compute_match_rate(codes)) >= MIN_EXPECTED_TIE_COUNT
        ]


def _may_be_codes(column: Column) -> bool:
    """Return True for whole numbers, and for categories that have no order."""
    if isinstance(column, CodedColumn):
        column = column.drop_unused_levels()
        has_repeats = _MIN_MEAN_UNIT_ROW_COUNT * len(column.levels) <= len(column)
        return has_repeats and column.order is None and is_category(column)
    if column.dtype.kind not in "iuf":
        return False
    return not any((part > np.floor(part)).any() for part in (column[:_HEAD_ROW_COUNT], column))


def _are_counts(column: Column) -> bool:
    if isinstance(column, CodedColumn) or not _may_be_codes(column):
        return False
    return bool(column.min() >= 0 and column.max() > 2)


def _find_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, CodedColumn) else column != column


def _are_equal(column: Column, first_rows: np.ndarray, second_rows: np.ndarray) -> bool:
    values = column.codes if isinstance(column, CodedColumn) else column
    return np.array_equal(values[first_rows], values[second_rows], equal_nan=True)


def _factorize(column: Column) -> np.ndarray:
    """Return consecutive codes from 0, which for numbers are in increasing order of value."""
    if isinstance(column, CodedColumn):
        column = column.codes + 1
    if column.dtype.kind in "iuf" and len(column) and 0 <= column.min() <= column.max() <= len(column):
        integers = column.astype(np.intp)
        if np.array_equal(integers, column):  # counting is several times faster than sorting
            return (np.cumsum(np.bincount(integers) > 0) - 1)[integers]
    return np.unique(column, return_inverse=True)[1]


def _combine_codes(factors: Iterable[np.ndarray]) -> np.ndarray:
    """Return a code for each combination of the `factors`."""
    return reduce(lambda first, second: _factorize(first * (second.max() + 1) + second), factors)


def _compute_match_rate(codes: np.ndarray) -> float:
    """Return the probability that two different rows have the same code."""
    counts = np.bincount(codes).astype(float)
    return counts @ (counts - 1) / max(len(codes) * (len(codes) - 1), 1)


def _lists_cells_once(factors: list[np.ndarray], min_tie_count: float) -> bool:
    """Return True if no two rows agree in all `factors`, though `min_tie_count` pairs would by chance.

    A small table passes without that count if it lists every combination.
    """
    row_count = len(factors[0])
    level_counts = [int(codes.max(initial=0)) + 1 for codes in factors]
    cell_count = math.prod(level_counts)
    tie_count = math.comb(row_count, 2) * math.prod(map(_compute_match_rate, factors))
    is_complete = cell_count == row_count > max(level_counts)
    if cell_count < row_count or not (is_complete or tie_count >= min_tie_count):
        return False
    return _combine_codes(factors).max() + 1 == row_count


def _is_irregular(values: Column) -> bool:
    """Return True if a sequence changes direction more often than a transformation of its index does."""
    codes = _factorize(values)
    if isinstance(values, CodedColumn):  # levels have no order, so they are ranked by first occurrence
        codes = np.unique(codes, return_index=True)[1][codes]
    steps = np.sign(np.diff(codes))
    return bool(np.count_nonzero(np.diff(steps[steps != 0])) >= _MIN_TURNING_POINT_COUNT)
