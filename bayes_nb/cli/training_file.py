"""Reading a file to fit a model to: its target, groups and weights."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import polars as pl

from bayes_nb.cli.arguments import build_read_options
from bayes_nb.data.columns import factorize_column, from_polars
from bayes_nb.data.notation import MISSING_TEXT, MISSING_VALUE
from bayes_nb.data.variants import find_canonical_spellings
from bayes_nb.escaping import format_name_list
from bayes_nb.files import FileSchema, read_table
from bayes_nb.files.reading import normalize_name
from bayes_nb.schema.column_types import infer_object_type
from bayes_nb.schema.values import find_variants

_MAX_CLASS_COUNT = 1000
_MAX_UNCHECKED_CLASS_COUNT = 20


def read_training_file(
    arguments: Namespace, subgroup_name: str | None = None
) -> tuple[pl.DataFrame, FileSchema, list[str]]:
    """Return the table, its schema and notes. Spellings merge in the target, groups and `subgroup_name`."""
    target = arguments.target
    group_name = arguments.groups
    weight_name = arguments.weights
    if group_name == target:
        raise ValueError("--groups and --target must be different columns.")
    if weight_name is None and arguments.weight_type != "auto":
        raise ValueError("--weight-type needs --weights COLUMN.")
    if weight_name is not None and weight_name in (target, group_name, *arguments.ignore):
        raise ValueError("--weights must not name the column of --target, --groups or --ignore.")
    label_names = [target] if group_name is None else [target, group_name]
    families = dict(arguments.family)
    options = build_read_options(arguments)
    options = replace(options, text=(*options.text, *(name for name in families if families[name] == "text")))
    if weight_name is not None:
        options = replace(options, number=(*options.number, weight_name))
    table, schema = read_table(arguments.file, options, label_names, arguments.ignore)
    literal_names = {normalize_name(name) for name in arguments.text or ()}
    notes = list(schema.notes)
    if target not in schema.levels and normalize_name(target) not in literal_names:
        table = table.with_columns(_nullify_missing_labels(table[target], options.missing, notes))
    target_dtype = table[target].dtype
    if subgroup_name is not None and table.schema.get(subgroup_name) == pl.String:
        label_names.append(subgroup_name)
    table = _merge_label_spellings(table, label_names, literal_names, notes)
    if target_dtype == pl.Enum:  # the file declares the order of the classes
        table = table.cast({target: target_dtype})
    return table, schema, notes


def pop_weights(table: pl.DataFrame, name: str, row_numbers: np.ndarray) -> np.ndarray:
    """Remove the column `name` from `table`, and return its values."""
    name_by_key = {normalize_name(column_name): column_name for column_name in table.columns}
    column = table.drop_in_place(name if name in table.columns else name_by_key[normalize_name(name)])
    weights = column.cast(pl.Float64, strict=False).to_numpy()
    if (is_invalid := ~np.isfinite(weights) | (weights < 0)).any():
        raise ValueError(
            f"--weights needs a number of at least 0 in every row, but {name!r} has none in row "
            f"{row_numbers[is_invalid.argmax()]} of the data."
        )
    return weights


def _nullify_missing_labels(
    labels: pl.Series, markers: tuple[str, ...] | None, notes: list[str]
) -> pl.Series:
    """Replace the `markers`, or the default ones, by null, and add a note on those that occur."""
    values = set(labels.drop_nulls().unique())
    are_numbers = bool(values - MISSING_VALUE) and all(map(str.isdecimal, values - MISSING_VALUE))
    defaults = MISSING_VALUE if are_numbers else MISSING_TEXT
    if not (present_markers := sorted(values.intersection(defaults if markers is None else markers))):
        return labels
    notes.append(
        f"{format_name_list(map(repr, present_markers))} was read as a missing label in {labels.name!r}. "
        "If it is a class, give --text with the column's name."
    )
    return labels.set(labels.is_in(present_markers), None)


def _merge_label_spellings(
    table: pl.DataFrame, label_names: list[str], literal_names: set[str], notes: list[str]
) -> pl.DataFrame:
    """Merge each label's spellings, with a note. Features under --text, except prose, become categories."""
    converted = []
    for column in table:
        is_literal = normalize_name(column.name) in literal_names
        if column.name in label_names:
            cells = factorize_column(from_polars(column))
            column = column.cast(pl.String)
            if not is_literal and (transform := find_variants(cells)).spelling_examples:
                notes += [f"Column {column.name!r} {note}. See --text." for note in transform.format_notes()]
                column = column.replace(find_canonical_spellings(cells))
        elif is_literal and column.dtype == pl.String and not _is_prose(column):
            column = column.cast(pl.Categorical)
        converted.append(column)
    return pl.DataFrame(converted)


def _is_prose(column: pl.Series) -> bool:
    return infer_object_type(factorize_column(from_polars(column)).drop_unused_levels()) == "text"


def order_numbered_classes(labels: pl.Series) -> pl.Series:
    """Return the labels as numbers if they are numbers whose text order differs, as for 2 and 10."""
    if labels.dtype == pl.Enum:
        return labels
    classes = labels.unique().sort()
    for dtype in (pl.Int64, pl.Float64):
        numbers = classes.cast(dtype, strict=False)
        if numbers.cast(pl.String).equals(classes) and numbers.is_finite().all():  # no class is renamed
            return labels if numbers.is_sorted() else labels.cast(dtype)
    return labels


def require_classes(labels: pl.Series) -> None:
    class_count = labels.n_unique()
    if class_count < 2:
        raise ValueError(
            f"The target {labels.name!r} must hold at least two classes, but holds {class_count}."
        )
    numbers = labels.unique().cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    is_continuous = not numbers.has_nulls() and (numbers != numbers.round()).any()
    if class_count > _MAX_CLASS_COUNT or (
        class_count > _MAX_UNCHECKED_CLASS_COUNT and (is_continuous or class_count > len(labels) / 2)
    ):
        raise ValueError(
            f"The target {labels.name!r} holds {class_count:,} distinct values in {len(labels):,} rows, "
            "so it looks like a measurement or an identifier. "
            f"It must hold at most {_MAX_CLASS_COUNT:,} classes."
        )


def require_groups(groups: pl.Series, row_numbers: np.ndarray) -> None:
    if groups.has_nulls():
        first = row_numbers[groups.is_null().arg_true()[0]]
        raise ValueError(f"Every row needs a group, but {groups.name!r} is empty in row {first} of the data.")
    if groups.n_unique() < 2:
        raise ValueError(f"{groups.name!r} holds one group, but cross-validation needs at least two.")
