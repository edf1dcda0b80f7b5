"""`bayes-nb prevalence`: the class proportions of a file in which a random sample of the rows is labelled."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from bayes_nb.cli.findings import build_table
from bayes_nb.cli.progress import print_note
from bayes_nb.cli.training_file import (
    order_numbered_classes,
    pop_weights,
    read_training_file,
    require_classes,
    require_groups,
)
from bayes_nb.escaping import format_name_list
from bayes_nb.estimators.automatic import NaiveBayes
from bayes_nb.files import FileSchema, atomic_write, refuse_input, write_batches
from bayes_nb.files.atomic import require_writable
from bayes_nb.files.reading import normalize_name
from bayes_nb.model.uncertainty import check_proportion


def run_command(arguments: Namespace) -> None:
    _check_arguments(arguments)
    table, schema, notes = read_training_file(arguments, arguments.by)
    for note in notes:
        print_note(note)
    row_numbers = np.arange(len(table)) + 1
    by = None
    if arguments.by is not None:
        by = _pop_subgroups(table, schema, arguments.by, arguments.period)
        has_subgroup = by.notna().to_numpy()
        if not has_subgroup.all():
            print_note(f"Rows with no {arguments.by!r} were excluded: {(~has_subgroup).sum():,}.")
        table = table.filter(has_subgroup)
        row_numbers = row_numbers[has_subgroup]
        by = by[has_subgroup]
    weights = None if arguments.weights is None else pop_weights(table, arguments.weights, row_numbers)
    groups = None if arguments.groups is None else table.drop_in_place(arguments.groups)
    if groups is not None:
        require_groups(groups, row_numbers)
    labels = table.drop_in_place(arguments.target)
    if not table.width:
        raise ValueError(f"There is no column to predict {arguments.target!r} from, other than that of --by.")
    labelled = labels.is_not_null().arg_true().to_numpy()
    require_classes(labels[labelled])
    labels = labels.cast(order_numbered_classes(labels[labelled]).dtype)

    model = NaiveBayes(families=dict(arguments.family) or None, weight_type=arguments.weight_type)
    rows = build_table(table, schema)
    design = [None if values is None else values[labelled] for values in (weights, groups)]
    model.fit(build_table(table[labelled], schema), labels[labelled], *design)
    result = model.estimate_prevalence(
        rows, arguments.prob, weights, groups, y=labels.to_list(), by=by, against=arguments.against
    )
    for note in model.notes_:
        print_note(note)
    print_note(
        f"Proportions of the file's {len(table):,} rows, with {arguments.prob:.0%} intervals. They assume "
        f"that the {len(labelled):,} labelled rows are a random sample."
    )
    output = result.round(6).reset_index()
    columns = [
        pl.Series(name, values.tolist() if name in result else list(map(str, values)))
        for name, values in output.items()
    ]
    write_batches([pl.DataFrame(columns)], arguments.output, [arguments.file])
    if arguments.plot is not None:
        from bayes_nb import plots  # Matplotlib is slow to import

        with atomic_write(arguments.plot) as file:
            plots.prevalence(result).savefig(file, format=Path(arguments.plot).suffix[1:], dpi=150)


def _check_arguments(arguments: Namespace) -> None:
    check_proportion(arguments.prob, "--prob")
    options = arguments.target, arguments.by, arguments.groups, arguments.weights, *set(arguments.ignore)
    names = [normalize_name(name) for name in options if name is not None]
    if len(set(names)) < len(names):
        raise ValueError("--target, --by, --groups, --weights and --ignore must name different columns.")
    if arguments.by is None and (arguments.period or arguments.against):
        raise ValueError("--period and --against need --by COLUMN.")
    if arguments.plot is not None and Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError("The name for --plot must end in .png, .svg or .pdf.")
    for path in filter(None, [arguments.output, arguments.plot]):
        refuse_input(path, [arguments.file])
        require_writable(path)


def _pop_subgroups(table: pl.DataFrame, schema: FileSchema, name: str, period: str | None) -> pd.Series:
    """Remove the column `name` from `table`, and return its values, or their calendar periods."""
    matches = [column for column in table.columns if normalize_name(column) == normalize_name(name)]
    if not matches:
        raise ValueError(
            f"The file has no column {name!r}. Its columns are {format_name_list(table.columns, 50)}."
        )
    column = table.drop_in_place(name if name in matches else matches[0])
    values = column.to_pandas()
    if column.dtype in (pl.Date, pl.Datetime):
        if values.dt.tz is not None:  # a period starts at midnight in the file's zone
            values = values.dt.tz_convert(schema.time_zones.get(column.name) or "UTC").dt.tz_localize(None)
        return values.dt.to_period((period or "day")[0].upper())
    if period is not None:
        raise ValueError(f"--period needs dates, but {name!r} holds none. See --date-format.")
    return values.convert_dtypes() if column.dtype.is_float() else values  # a year is 2024, and not 2024.0
