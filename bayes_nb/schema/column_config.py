"""The column configuration: what the caller declares, completed by inference for the other columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_nb.data.categories import Categories, Sentinels, Signs
from bayes_nb.data.column_transforms import IDENTITY_TRANSFORM, ColumnTransform, TableTransform
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.numbers import (
    Days,
    EventCounts,
    Magnitudes,
    Measurements,
    Presence,
    WordCounts,
)
from bayes_nb.data.table import Table
from bayes_nb.data.words import Words
from bayes_nb.families import FAMILIES
from bayes_nb.families.categorical import CATEGORICAL
from bayes_nb.families.gaussian import GAUSSIAN
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.threads import map_in_threads
from bayes_nb.schema.column_types import (
    MAX_QUANTILE_COUNT,
    ColumnTypes,
    check_column_type,
    infer_column_type,
    list_column_types,
    split_rows_by_class,
)
from bayes_nb.schema.identifiers import GROUP_COLUMN, assign_groups, find_group_aliases, find_ranks
from bayes_nb.schema.inference import infer_column_transform, screen_columns
from bayes_nb.schema.layout import PANEL_UNIT, apply_layout_rules
from bayes_nb.schema.margins import remove_margins
from bayes_nb.schema.sparse import convert_to_dense, holds_measurements
from bayes_nb.schema.values import add_sentinels, find_notation
from bayes_nb.text.normalization import UNIFIED

_NUMERIC_TYPES = ("gaussian", "lognormal", "poisson")  # the types that are inferred for numbers
_UNPARSED_TYPES = ("categorical", "bernoulli", "text")  # the declared types whose text is not parsed


@dataclass(frozen=True, eq=False)
class ColumnConfig:
    """How columns are to be modelled. `families` is one type for all, or the types of some columns."""

    families: str | Mapping[Hashable, str]
    categories: Any = None
    binarize: float | None = None
    tokenizer: Any = None
    normalization_version: int = (
        UNIFIED  # as `Vocabulary.cleaned`; 0 for a version 1 model, which also changes no value
    )
    implied_types: Mapping[Hashable, str] | None = (
        None  # the types that the priors imply, where none is declared
    )

    def __post_init__(self) -> None:
        if not isinstance(self.families, str | Mapping):
            raise ValueError(f"families must be a name, or map columns to names, not {self.families!r}.")

    def infers_types(self, table: Table) -> bool:
        """Return True if any column's type is inferred from the data."""
        if isinstance(self.families, str) or isinstance(table.data, SparseRows):
            return False
        return len(self.families) < table.width

    def select_data_rows(self, data: Dataset) -> tuple[Dataset, tuple[str, ...]]:
        """Return `data` without extra header rows and totals, and a note on each of those."""
        return (
            remove_margins(data)
            if self.normalization_version and self.infers_types(data.table)
            else (data, ())
        )

    def _get_declared_types(self, table: Table) -> dict[int, str]:
        declared_types = dict.fromkeys(_index_by_column(self.categories, table, "categories"), "categorical")
        return declared_types | {
            index: check_column_type(column_type)
            for index, column_type in _index_by_column(self.families, table, "families").items()
        }

    def convert_sparse(self, table: Table, column_types: ColumnTypes | None = None) -> Table:
        """Return a sparse table of measurements as a dense one. Known `kinds` determine what it holds."""
        if isinstance(self.families, str) or not isinstance(table.data, SparseRows):
            return table
        if len(self.families) == table.width:
            return table
        is_dense = holds_measurements(table) if column_types is None else not isinstance(column_types, str)
        return convert_to_dense(table) if is_dense else table

    def infer_transforms(
        self, data: Dataset, row_count: int = 0, earlier: TableTransform = IDENTITY_TRANSFORM
    ) -> TableTransform:
        """Return the transform of each column of `data`, which may be a sample of `row_count` rows.

        Its text may have been parsed by `earlier` transforms. A column with a declared family is unchanged,
        except that its text is parsed as the numbers or dates that the family needs.
        """
        table = data.table
        if isinstance(self.families, str) or isinstance(table.data, SparseRows):
            return IDENTITY_TRANSFORM
        declared_types = self._get_declared_types(table)
        row_count = max(row_count, len(data))
        is_candidate = screen_columns(table)

        def infer_column(index: int) -> ColumnTransform:
            column_type = declared_types.get(index)
            if column_type is None and not (is_candidate[index] or earlier[index].notation):
                return ColumnTransform()
            if column_type is None:
                return infer_column_transform(
                    data, index, row_count, earlier[index], bool(self.normalization_version)
                )
            if column_type == "ignore":  # it is no feature, but may still identify the subjects
                transform = infer_column_transform(
                    data, index, row_count, earlier[index], cleans_values=False
                )
                return transform if transform.role else ColumnTransform()
            return ColumnTransform() if column_type in _UNPARSED_TYPES else infer_notation(index)

        def infer_notation(index: int) -> ColumnTransform:
            if not self.normalization_version:
                return ColumnTransform()
            transform = find_notation(
                table.get_column(index), table.get_column_name(index), table.decimal, is_declared=True
            )
            return ColumnTransform(transform.notation or earlier[index].notation)

        by_column = {index: infer_column(index) for index in range(table.width)}
        for index in find_ranks(by_column, table):
            by_column[index] = infer_notation(index)
        for index, transform in by_column.items():
            zone = table.get_zone(index) if earlier[index].zone is None else earlier[index].zone
            if zone is not None and not transform.ignore_reason and declared_types.get(index) != "ignore":
                by_column[index] = replace(transform, zone=zone)
        group_index = earlier.group_column
        if group_index is not None and (by_column[group_index].role or earlier[group_index] == PANEL_UNIT):
            by_column[group_index] = replace(earlier[group_index], caveat="")
        elif data.groups is None:
            by_column = assign_groups(by_column, table)
        candidates = [index for index in np.flatnonzero(is_candidate).tolist() if index not in declared_types]
        by_column = apply_layout_rules(by_column, data, candidates)
        for index in find_group_aliases(by_column, table):
            if index not in declared_types:
                by_column[index] = GROUP_COLUMN
        return TableTransform.from_columns(by_column)

    def extend_sentinels(
        self, transforms: TableTransform, column_types: ColumnTypes, table: Table, earlier: Table | None
    ) -> TableTransform:
        """Return `transforms` with the sentinel values of a batch that arrives once the types are fixed."""
        if isinstance(column_types, str) or not self.normalization_version:
            return transforms
        declared_types = self._get_declared_types(table)
        by_column = dict(transforms.by_column)
        for index, column_type in enumerate(column_types):
            if column_type in _NUMERIC_TYPES and index not in declared_types:
                earlier_column = None if earlier is None else earlier.get_column(index)
                by_column[index] = add_sentinels(
                    transforms[index], table.get_column(index), table.get_column_name(index), earlier_column
                )
        return replace(TableTransform.from_columns(by_column), table_notes=transforms.table_notes)

    def infer_types(self, data: Dataset, transforms: TableTransform) -> ColumnTypes:
        """Return the declared or inferred type of each column. `data` is already transformed."""
        table = data.table
        if isinstance(self.families, str):
            return check_column_type(self.families)
        if isinstance(table.data, SparseRows) and not self.families:
            return "multinomial"
        declared_types = self._get_declared_types(table)
        implied = self.implied_types or {}
        class_rows = split_rows_by_class(data.labels)

        def infer_type(index: int) -> str:
            if column_type := declared_types.get(index) or implied.get(table.get_column_name(index)):
                return column_type
            return (
                "ignore"
                if transforms[index].ignore_reason
                else infer_column_type(table.get_column(index), data, class_rows)
            )

        map_columns = map_in_threads if len(data) > MAX_QUANTILE_COUNT else map  # long columns are sorted
        return tuple(map_columns(infer_type, range(table.width)))

    def fit_encodings(
        self, table: Table, column_types: ColumnTypes, transforms: TableTransform
    ) -> list[Encoding]:
        """Return the encodings of each type's columns, with the levels and words of `table`."""
        if isinstance(column_types, str):
            return self._fit_type_encodings(table, column_types, np.arange(table.width), transforms)
        type_array = np.array(column_types)
        encodings = [
            encoding
            for column_type in list_column_types()
            if column_type in column_types
            for encoding in self._fit_type_encodings(
                table, column_type, np.flatnonzero(type_array == column_type), transforms
            )
        ]
        return (
            [*encodings, Sentinels.from_values(transforms.sentinels)] if transforms.sentinels else encodings
        )

    def _fit_type_encodings(
        self, table: Table, column_type: str, column_indices: np.ndarray, transforms: TableTransform
    ) -> list[Encoding]:
        match column_type:
            case "ignore":
                return []
            case "lognormal":
                return [
                    Signs.from_table(CATEGORICAL, table, column_indices, {}),
                    Magnitudes(GAUSSIAN, column_indices),
                ]
            case "date":
                return [Days(GAUSSIAN, column_indices)]
            case "text":
                return [
                    Words.from_table(table, index, self.tokenizer, self.normalization_version)
                    for index in column_indices
                ]
        family = FAMILIES[column_type]
        match family.support:
            case "binary":
                return [Presence(family, column_indices, self.binarize)]
            case "levels":
                declared_levels = _index_by_column(self.categories, table, "categories")
                folded = {
                    index for index, transform in transforms.by_column.items() if transform.merges_spellings
                }
                return [Categories.from_table(family, table, column_indices, declared_levels, folded)]
            case "real":
                return [Measurements(family, column_indices)]
            case "non-negative":
                return [EventCounts(family, column_indices)]
            case "word counts":
                return [WordCounts(family, column_indices)]


def _index_by_column(entries: Any, table: Table, parameter_name: str) -> dict[int, Any]:
    """Return `entries` by column index, from a mapping by name or a list with one for each column."""
    if entries is None:
        return {}
    if not isinstance(entries, Mapping):
        are_lists = np.iterable(entries) and all(
            np.iterable(entry) and not isinstance(entry, str) for entry in entries
        )
        if not are_lists or len(entries) != table.width:
            raise ValueError(
                f"{parameter_name} must map columns to lists, "
                f"or hold a list for each of the {table.width} columns."
            )
        return dict(enumerate(entries))
    index_by_name = {table.get_column_name(index): index for index in range(table.width)}
    if unknown_names := [name for name in entries if name not in index_by_name]:
        raise ValueError(
            f"{parameter_name} names the columns {unknown_names}, "
            f"but the table has {list(index_by_name)[:50]}."
        )
    return {index_by_name[name]: entry for name, entry in entries.items()}
