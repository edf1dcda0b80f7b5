"""An evaluation as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_nb.escaping import format_name_list, truncate_text, wrap_text

METRIC_NAMES = {
    "auc": "AUC",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "net_benefit": "Net benefit",
}
_LABEL_WIDTH = 24
_MAX_LINE_COUNT = 20


def format_estimate(metric: str, estimate: float, lower: float, upper: float) -> str:
    """Return an estimate with its interval, as in "0.712 (0.680 to 0.743)"."""
    if np.isnan(estimate):
        return "not estimable"
    spec = "z.2f" if metric.startswith("calibration") else "z.3f"
    interval = "no interval" if np.isnan(lower) else f"{lower:{spec}} to {upper:{spec}}"
    return f"{estimate:{spec}} ({interval})"


def format_evaluation(evaluation: Any) -> str:
    """Return the design, the overall metrics beside their references, and those of classes and subgroups."""
    counts = evaluation.class_counts
    proportions = np.array(list(counts.values())) / sum(counts.values())
    count_name = "n" if np.isclose(sum(counts.values()), evaluation.row_count) else "weighted n"
    classes = format_name_list(
        f"{truncate_text(label, _LABEL_WIDTH)} ({count_name} = {count:,.0f}, {proportion:.1%})"
        for (label, count), proportion in zip(counts.items(), proportions, strict=True)
    )
    is_binary = len(counts) == 2
    target = (
        f"The positive class is {truncate_text(evaluation.positive_class, _LABEL_WIDTH)}."
        if is_binary
        else "The AUC is the mean over classes; calibration is that of the most probable class."
    )
    observed = proportions[proportions > 0]
    references = {
        "auc": "0.5 by chance",
        "log_loss": f"{-observed @ np.log(observed):z.3f} without predictors",
        "brier": f"{(1 - observed @ observed) / (2 if is_binary else 1):z.3f} without predictors",
        "accuracy": f"{observed.max():.3f} without predictors",
        "calibration_slope": "1 is ideal; lower if risks are too extreme",
        "calibration_intercept": "0 is ideal; lower if risks are too high",
    }
    lines = [["", f"Estimate ({100 * evaluation.prob:g}% CI)", "Reference"]]
    lines += [
        [METRIC_NAMES[metric], format_estimate(metric, *values), references[metric]]
        for metric, *values in evaluation.metrics.itertuples()
    ]
    sections = [
        _wrap_lines([f"{evaluation.description}.", f"Classes: {classes}. {target}"]),
        _align_cells(lines),
    ]
    if not is_binary:
        sections.append(
            format_table(evaluation.class_metrics, "Class", ["auc", "sensitivity", "ppv"], counts)
        )
    if evaluation.subgroups:
        sizes = {level: sum(part.class_counts.values()) for level, part in evaluation.subgroups.items()}
        metrics = ["auc", "calibration_slope", "calibration_intercept"]
        sections.append(format_table(evaluation.subgroup_metrics, "Subgroup", metrics, sizes))
    return "\n\n".join(filter(None, [*sections, _wrap_lines(evaluation.notes)]))


def format_table(table: Any, title: str, metrics: list[str], sizes: Mapping[Any, float] | None = None) -> str:
    """Return a line for each key of `table`, whose index is (key, metric), with a column for each metric."""
    cells: dict[Any, dict[str, str]] = {}
    for (key, metric), *values in table.itertuples():
        cells.setdefault(key, {})[metric] = format_estimate(metric, *values)
    lines = [[title, *(["n"] if sizes else []), *map(METRIC_NAMES.__getitem__, metrics)]]
    for key, texts in list(cells.items())[:_MAX_LINE_COUNT]:
        size = [f"{sizes[key]:,.0f}"] if sizes else []
        lines.append([truncate_text(key, _LABEL_WIDTH), *size, *map(texts.__getitem__, metrics)])
    omitted_count = len(cells) - _MAX_LINE_COUNT
    return _align_cells(lines) + (f"\nand {omitted_count:,} more" if omitted_count > 0 else "")


def _align_cells(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def _wrap_lines(lines: list[str]) -> str:
    return "\n".join(map(wrap_text, lines))
