"""`bayes-nb analyze`: read a file, fit a model and print the results."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayes_nb import storage
from bayes_nb.cli import terminal
from bayes_nb.cli.findings import Findings, build_table
from bayes_nb.cli.new_rows import get_levels
from bayes_nb.cli.progress import Progress
from bayes_nb.cli.prose import describe_methods
from bayes_nb.cli.training_file import (
    order_numbered_classes,
    pop_weights,
    read_training_file,
    require_classes,
    require_groups,
)
from bayes_nb.escaping import format_name_list
from bayes_nb.estimators.automatic import NaiveBayes
from bayes_nb.files import FileSchema, atomic_write, refuse_input
from bayes_nb.files.atomic import require_writable
from bayes_nb.schema.weights import AMBIGUOUS_WEIGHTS_MESSAGE

_LARGE_FILE_BYTES = 20_000_000
_MIN_ROW_COUNT = 30
_MIN_CLASS_SIZE = 5


def run_command(arguments: Namespace) -> None:
    outputs = [path for path in (arguments.save, arguments.report) if path is not None]
    for index, path in enumerate(outputs):
        refuse_input(path, [arguments.file, *outputs[:index]])
        require_writable(path)
    progress = Progress()
    progress("Reading", is_slow=Path(arguments.file).stat().st_size > _LARGE_FILE_BYTES)
    findings = fit_file(arguments, progress)
    findings.compute_results(arguments.check_mcmc, progress)
    if arguments.save is not None:
        progress("Saving the model")
        schema = _drop_unused_levels(findings.schema, findings.model)
        storage.save_classifier(arguments.save, findings.model, findings.model.fit_, source_file=schema)
    if arguments.report is not None:
        progress("Rendering the report")
        _write_report(findings, arguments.report)
    if arguments.json:
        progress("Finding the least certain rows")
        results = findings.to_dict() | {"methods": describe_methods(findings)}
        print(json.dumps(results, indent=2, default=str, allow_nan=False))
    else:
        print(terminal.format_findings(findings))


def _drop_unused_levels(schema: FileSchema, model: NaiveBayes) -> FileSchema:
    """Keep only the codes of levels that the model holds, so that no identifier or group is saved."""
    names = list(map(str, model.families_))
    used_levels_by_name = {}
    for index, levels in get_levels(model.fit_.statistics).items():
        if level_by_code := schema.levels.get(names[index]):
            used_levels = set(levels)
            used_levels_by_name[names[index]] = {
                code: level for code, level in level_by_code.items() if level in used_levels
            }
    return replace(schema, levels=used_levels_by_name)


def _write_report(findings: Findings, path: str) -> None:
    from bayes_nb.cli.report import render_report  # Matplotlib is slow to import

    with atomic_write(path) as file:
        file.write(render_report(findings).encode())


def fit_file(
    arguments: Namespace, progress: Progress, columns: Sequence[str] = (), *, calibrate: bool = True
) -> Findings:
    """Read the file, and fit a model to its `columns`, or by default to all of them."""
    target = arguments.target
    group_name = arguments.groups
    weight_name = arguments.weights
    table, schema, notes = read_training_file(arguments)
    is_unlabelled = table[target].is_null().to_numpy()
    row_numbers = np.flatnonzero(~is_unlabelled) + 1
    table = table.filter(~is_unlabelled)
    weights = None
    if weight_name is not None:
        weights = pop_weights(table, weight_name, row_numbers)
        if not (is_counted := weights > 0).all():
            notes.append(f"Rows with a weight of 0 were excluded: {np.count_nonzero(~is_counted):,}.")
        table = table.filter(is_counted)
        row_numbers = row_numbers[is_counted]
        weights = weights[is_counted]
    require_classes(table[target])
    labels = order_numbered_classes(table[target])
    groups = None if group_name is None else table[group_name]
    if groups is not None:
        require_groups(groups, row_numbers)
    features = pl.DataFrame([column for column in table if column.name not in (target, group_name)])
    if unknown_names := [name for name in columns if name not in features.columns]:
        names = format_name_list(features.columns)
        raise ValueError(f"--column names {unknown_names[0]!r}, but the predictors are {names}.")
    features = features[list(dict.fromkeys(columns))] if columns else features
    if not features.width:
        raise ValueError(
            f"There is no column to predict {target!r} from. If there should be, see --separator."
        )

    progress(f"Fitting {len(table):,} rows")
    model = NaiveBayes(
        families=dict(arguments.family) or None,
        interactions=arguments.interactions,
        weight_type=arguments.weight_type,
        calibrate=calibrate,
    )
    try:
        model.fit(build_table(features, schema), labels, weights, groups)
    except ValueError as error:
        if str(error) != AMBIGUOUS_WEIGHTS_MESSAGE:
            raise
        raise ValueError(
            f"The weights in {weight_name!r} are ambiguous. Give --weight-type frequency if each counts "
            "observations, or --weight-type sampling if each row is one observation, as in a survey."
        ) from None
    if set(model.families_.values()) == {"ignore"}:
        raise ValueError("Every column looks like an identifier, so there is no predictor. See --family.")
    notes += _build_notes(model, target, is_unlabelled)
    if weight_name is not None:
        notes.append(f"Rows are weighted by {weight_name!r}.")
    file_name = Path(arguments.file).name
    return Findings(file_name, schema, notes, features, labels, weights, groups, row_numbers, model)


def _build_notes(model: NaiveBayes, target: str, is_unlabelled: np.ndarray) -> list[str]:
    """Return the notes on the columns, the excluded rows and the sample size."""
    notes = model.notes_
    counts = model.class_count_ * model.fit_.observations.scales
    if notes:
        notes.append("To set a column's family, give --family COLUMN=FAMILY.")
    if is_unlabelled.any():
        notes.append(
            f"Rows with no {target!r} were excluded: {is_unlabelled.sum():,}, "
            f"the first being row {is_unlabelled.argmax() + 1} of the data."
        )
    if counts.sum() < _MIN_ROW_COUNT:
        notes.append(f"With only {counts.sum():.0f} rows, all estimates are imprecise.")
    elif len(rare_classes := model.classes_[counts < _MIN_CLASS_SIZE]):
        names = format_name_list(repr(str(label)) for label in rare_classes)
        notes.append(
            f"Classes with under {_MIN_CLASS_SIZE} rows are poorly estimated, and may be typos: {names}."
        )
    if model.interactions:
        pairs = [name for name, loss in model.importance_.items() if loss > 0 and name not in model.families_]
        notes.append(f"Interactions that reduce the log loss: {format_name_list(pairs) or 'none'}.")
    return notes
