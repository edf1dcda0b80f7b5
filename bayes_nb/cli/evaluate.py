"""`bayes-nb evaluate`: validate a saved model on a labelled file."""

import json
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bayes_nb.cli.arguments import build_read_options
from bayes_nb.cli.new_rows import load_classifier, read_labelled_rows
from bayes_nb.data.notation import MISSING_VALUE
from bayes_nb.data.variants import normalize_spelling
from bayes_nb.escaping import escape_text, format_name_list, quote_text
from bayes_nb.evaluation.formatting import format_table
from bayes_nb.evaluation.result import Evaluation
from bayes_nb.files import FileSchema, ReadOptions, ValueType
from bayes_nb.files.cells import format_value
from bayes_nb.files.reading import normalize_name, preview_columns
from bayes_nb.fit import Fit
from bayes_nb.model.out_of_range import OutOfRangeWarning
from bayes_nb.model.uncertainty import check_proportion
from bayes_nb.schema.weights import AMBIGUOUS_WEIGHTS_MESSAGE

_THRESHOLD_TABLES = (["sensitivity", "specificity", "net_benefit"], ["ppv", "npv"])


def run_command(arguments: Namespace) -> None:
    check_proportion(arguments.prob, "--prob")
    for threshold in arguments.threshold:
        check_proportion(threshold, "--threshold")
    model, schema = load_classifier(arguments.model)
    target = arguments.target or next(iter(schema.labels if schema else ()), None)
    if target is None:
        raise ValueError("The model was saved from Python, so give its column of classes with --target.")
    positive = None
    if arguments.positive is not None:
        positive = model.classes_[
            _match_classes(pl.Series("--positive", [arguments.positive]), model.classes_, ())[0]
        ]
    elif arguments.threshold and len(model.classes_) > 2:
        raise ValueError("With more than two classes, --threshold needs --positive CLASS.")
    options = build_read_options(arguments)
    group_name = arguments.groups or _find_group_name(arguments.file, options, model.fit_, schema)
    extra_kinds: dict[str, ValueType] = dict.fromkeys(
        filter(None, [target, group_name, arguments.by]), "text"
    )
    if arguments.weights is not None:
        extra_kinds[arguments.weights] = "number"
    if arguments.weight_type is not None:
        model.state_ = replace(
            model.fit_, settings=replace(model.fit_.settings, weight_type=arguments.weight_type)
        )
    table, extras = read_labelled_rows(
        arguments.file, options, model.fit_.statistics, schema, extra_kinds, arguments.allow_unknown
    )
    markers = (*(options.missing or ()), *((schema and schema.missing) or MISSING_VALUE))
    labels = _match_classes(extras[target], model.classes_, markers)
    if not len(rows := np.flatnonzero(labels >= 0)):
        raise ValueError(f"No row has a value of {target!r}.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OutOfRangeWarning)
        try:
            evaluation = model.evaluate_performance(
                table[rows],
                model.classes_[labels[rows]],
                extras[arguments.weights].to_numpy()[rows] if arguments.weights else None,
                extras[group_name][rows] if group_name else None,
                prob=arguments.prob,
                by=extras[arguments.by][rows] if arguments.by else None,
            )
        except ValueError as error:
            if str(error) != AMBIGUOUS_WEIGHTS_MESSAGE:
                raise
            raise ValueError(
                f"The weights in {arguments.weights!r} are ambiguous. Give --weight-type."
            ) from None
    evaluation.notes += [str(item.message) for item in caught if str(item.message) not in evaluation.notes]
    if len(rows) < len(labels):
        evaluation.notes.append(f"Rows with no {target!r} were excluded: {len(labels) - len(rows):,}.")
    has_thresholds = positive is not None or len(model.classes_) == 2
    thresholds = (
        evaluation.compute_threshold_metrics(arguments.threshold or None, positive)
        if has_thresholds
        else None
    )
    file_name = Path(arguments.file).name
    if arguments.json:
        results = {"file": file_name, "target": target} | convert_evaluation(evaluation)
        print(json.dumps(results | {"thresholds": _convert_table(thresholds)}, indent=2, allow_nan=False))
        return
    print(f"{escape_text(file_name)}, target {escape_text(target)}\n{evaluation}")
    if thresholds is not None:
        label = evaluation.positive_class if positive is None else positive
        print(f"\nRows are positive at or above a threshold for the risk of {escape_text(label)}.")
        print("\n\n".join(format_table(thresholds, "Threshold", metrics) for metrics in _THRESHOLD_TABLES))


def convert_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return the results as values that JSON can hold. Classes and subgroups are strings."""
    positive = evaluation.positive_class
    return {
        "validation": "cross-validation" if evaluation.is_cross_validated else "external",
        "rows": evaluation.row_count,
        "classes": {str(label): count for label, count in evaluation.class_counts.items()},
        "positive_class": None if positive is None else str(positive),
        "prob": evaluation.prob,
        "metrics": _convert_table(evaluation.metrics),
        "by_class": _convert_table(evaluation.class_metrics),
        "by_subgroup": _convert_table(evaluation.subgroup_metrics),
        "notes": evaluation.notes,
    }


def _convert_table(table: pd.DataFrame | None) -> dict[str, Any] | None:
    """Return nested objects, with a level for each level of the index. JSON has no NaN or infinity."""
    if table is None:
        return None
    result: dict[str, Any] = {}
    for key, row in table.iterrows():
        parent = result.setdefault(str(key[0]), {}) if table.index.nlevels > 1 else result
        bounds = {name: value if np.isfinite(value) else None for name, value in row.items()}
        parent[key[-1] if table.index.nlevels > 1 else key] = bounds
    return result


def _find_group_name(path: str, options: ReadOptions, fit: Fit, schema: FileSchema | None) -> str | None:
    """Return the column that held the training groups, by --groups or an identifier, if the file has it."""
    index = fit.statistics.transforms.group_column
    if schema is not None and len(schema.labels) > 1:
        name = schema.labels[1]
    elif index is not None:
        name = str(fit.statistics.get_column_name(index))
    else:
        return None
    file_names = {normalize_name(column.name) for column in preview_columns(path, options)}
    return name if normalize_name(name) in file_names else None


def _match_classes(labels: pl.Series, classes: np.ndarray, missing_markers: tuple[str, ...]) -> np.ndarray:
    """Return the index of each label's class in any of its spellings, or -1 if it is missing."""
    texts = labels.cast(pl.String)
    index_by_text = {
        normalize_spelling(format_value(label)): index for index, label in enumerate(classes.tolist())
    }
    index_by_text |= {str(label): index for index, label in enumerate(classes.tolist())}
    indices = {}
    for text in texts.drop_nulls().unique(maintain_order=True):
        indices[text] = index_by_text.get(text, index_by_text.get(normalize_spelling(text), -1))
        if indices[text] < 0 and text not in missing_markers:
            raise ValueError(
                f"{labels.name!r} holds {quote_text(text)}, but the model's classes are "
                f"{format_name_list(quote_text(str(label)) for label in classes)}."
            )
    return texts.replace_strict(indices, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy()
