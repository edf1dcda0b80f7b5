"""The transform of one column whose family is not declared."""

from dataclasses import replace

import numpy as np

from bayes_nb.data.column_transforms import ColumnTransform
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sentinels import find_sentinels, is_sentinel
from bayes_nb.data.table import Table
from bayes_nb.schema.column_types import infer_object_type
from bayes_nb.schema.identifiers import (
    GROUP_COLUMN,
    has_one_level_per_group,
    infer_identifier,
    infer_named_identifier,
    is_group_column,
)
from bayes_nb.schema.values import find_blank, find_notation, find_variants

_MIN_SCREENED_ROW_COUNT = 4_000


def screen_columns(table: Table) -> np.ndarray:
    """Return a mask of the columns that may need a transform. Two passes rule out most of a large matrix."""
    matrix = table.data
    if (
        not isinstance(matrix, np.ndarray)
        or matrix.dtype.kind != "f"
        or len(matrix) < _MIN_SCREENED_ROW_COUNT
    ):
        return np.ones(table.width, dtype=bool)
    extremes = np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])
    is_candidate = (extremes == np.floor(extremes)) | np.isnan(extremes) | np.vectorize(is_sentinel)(extremes)
    return is_candidate.any(axis=0)


def infer_column_transform(
    data: Dataset, index: int, row_count: int, earlier: ColumnTransform, cleans_values: bool
) -> ColumnTransform:
    """Return the transform of column `index` of `data`, which is a random sample of `row_count` rows.

    `earlier` is the transform of the rows that came before. Unless `cleans_values`, no value is changed.
    """
    table = data.table
    name = table.get_column_name(index)
    column = table.get_column(index)
    column_type = None
    if isinstance(column, CodedColumn):
        column = column.drop_unused_levels()
        column_type = infer_object_type(column)
    # Groups that an earlier identifier gave do not make it a declared column.
    groups = None if earlier.role == "groups" else data.groups
    if groups is not None and is_group_column(column, groups):
        return GROUP_COLUMN
    if identifier := infer_named_identifier(column, name):
        return identifier
    if column_type == "date":
        return ColumnTransform()
    transform = ColumnTransform(earlier.notation)
    if cleans_values and not earlier.notation:
        transform = find_notation(column, name, table.decimal, is_declared=False)
    column = transform.transform_column(column, name, table.decimal)
    if isinstance(column, CodedColumn) and column_type == "text":
        return transform
    if groups is not None and isinstance(column, CodedColumn) and has_one_level_per_group(column, groups):
        return GROUP_COLUMN
    if not (transform.notation and transform.notation.unit):
        # R and pandas write no name above their row numbers, which a file's reader then calls column_1.
        header = "" if (index, name) == (0, "column_1") else name
        if identifier := infer_identifier(column, header, row_count, data.weights.max() > 1, earlier):
            return replace(identifier, unparsed_reason=transform.unparsed_reason)
    return _infer_value_rules(column, data.labels, transform) if cleans_values else transform


def _infer_value_rules(column: Column, labels: np.ndarray, transform: ColumnTransform) -> ColumnTransform:
    """Return `transform` with the spellings, sentinel values and checkbox default of a parsed column."""
    if isinstance(column, CodedColumn):
        return replace(
            find_variants(column), blank_value=find_blank(column), unparsed_reason=transform.unparsed_reason
        )
    if column.dtype.kind not in "iuf":
        return transform
    column = np.ascontiguousarray(column)
    if np.isnan(column[0]) and np.isnan(column).all():
        return replace(transform, merges_spellings=True)  # empty so far; it may turn out to be a category
    words = transform.notation.words if transform.notation else ()
    return replace(
        transform, sentinels=(*find_sentinels(column, labels), *words), blank_value=find_blank(column)
    )
