"""Plots of calibration and selective prediction, for held-out or leave-one-out probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_nb.analysis import quality
from bayes_nb.data.dataset import argsort_classes, get_declared_order
from bayes_nb.escaping import format_plot_label
from bayes_nb.numerics.dirichlet import compute_beta_interval
from bayes_nb.plots.style import (
    GREY,
    compute_grid_shape,
    create_figure,
    create_grid,
    get_colour,
    select_largest,
)

_MAX_PANEL_COUNT = 12
_ROWS_PER_BIN = 20


def _validate_probabilities(
    proba: Any, y: Any, classes: Any
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return each model's probabilities, the labels and the classes, as arrays."""
    y = np.asarray(y, dtype=object)
    classes = np.asarray(sorted(set(y)) if classes is None else classes, dtype=object)
    probabilities = list(map(np.asarray, proba.values() if isinstance(proba, Mapping) else [proba]))
    for model_proba in probabilities:
        if model_proba.shape != (len(y), len(classes)):
            raise ValueError(
                f"The probabilities have shape {model_proba.shape}, for {len(y)} labels of "
                f"{len(classes)} classes. Pass classes=model.classes_."
            )
    return probabilities, y, classes


def format_as_percent(axes: Any) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda proportion, _: f"{round(100 * proportion, 8):g}%")


def create_class_panels(
    classes: Mapping[int, Any], sizes: Any, xlabel: str, ylabel: str
) -> tuple[Any, dict[int, Any]]:
    """Return a figure, and the axes of the largest `classes` by class index, in the given order."""
    class_indices = [list(classes)[position] for position in select_largest(sizes, _MAX_PANEL_COUNT)]
    row_count, column_count = compute_grid_shape(len(class_indices))
    size = (5, 4.6) if len(classes) == 1 else (2.9 * column_count + 0.3, 2.8 * row_count + 0.3)
    figure, grid = create_grid(len(class_indices), size)
    panels = dict(zip(class_indices, grid, strict=True))
    for index, axes in panels.items():
        axes.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
        axes.spines[["top", "right"]].set_visible(False)
        if len(classes) == 1:
            axes.set(xlabel=xlabel.format(format_plot_label(classes[index], 30)), ylabel=ylabel)
        else:
            axes.set_title(f"{format_plot_label(classes[index], 18)} against the rest", fontsize="medium")
    if len(classes) > 1:
        suffix = (
            f" (the {len(panels)} largest of {len(classes)} classes)" if len(panels) < len(classes) else ""
        )
        figure.supxlabel(xlabel.format("the class") + suffix, fontsize="medium")
        figure.supylabel(ylabel, fontsize="medium")
    return figure, panels


def count_bins(row_count: float) -> int:
    return int(np.clip(round(row_count) // _ROWS_PER_BIN, 3, quality.RELIABILITY_BIN_COUNT))


def draw_risk_curve(axes: Any, predicted: Any, observed: Any, lower: Any, upper: Any, colour: str) -> Any:
    axes.vlines(predicted, lower, upper, colors=colour, alpha=0.3)
    axes.fill_between(predicted, lower, upper, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(predicted, observed, "o-", color=colour, markersize=4)[0]


def reliability(proba: Any, y: Any, classes: Any = None) -> Any:
    """Plot the observed rate against the predicted risk, with its 90% band and the AUC.

    With two classes, the risk is that of the second, or the higher of an ordered `y`. With more, the 12
    largest are plotted one-vs-rest. The rows go in up to ten bins of equal size, and the band assumes that
    they are independent.

    Parameters
    ----------
    proba : array of shape (n_rows, n_classes), or mapping
        Held-out or left-out probabilities; or those of several models, by name.
    y : array-like of shape (n_rows,)
        The true classes.
    classes : array-like, optional
        The class of each column of `proba`; by default those of `y`, sorted.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    probabilities, labels, classes = _validate_probabilities(proba, y, classes)
    events = labels[:, None] == classes
    order = argsort_classes(classes, get_declared_order(y)).tolist()
    class_indices = order[1:] if len(classes) == 2 else order
    figure, panels = create_class_panels(
        {index: classes[index] for index in class_indices},
        events.sum(axis=0)[class_indices],
        "Predicted risk of {}",
        "Observed rate, with 90% band",
    )
    names = [f"{format_plot_label(name)}: " for name in proba] if isinstance(proba, Mapping) else [""]
    for k, axes in panels.items():
        _draw_risk_curves(axes, names, [model_proba[:, k] for model_proba in probabilities], events[:, k])
    return figure


def _draw_risk_curves(axes: Any, names: list[str], risks: list[np.ndarray], event: np.ndarray) -> None:
    lines = []
    labels = []
    limit = 0.0
    bin_count = count_bins(len(event))
    for index, (name, risk) in enumerate(zip(names, risks, strict=True)):
        predicted, observed, mass = quality.compute_reliability(risk, event, np.ones(len(event)), bin_count)
        lower, upper = compute_beta_interval(observed * mass + 0.5, mass + 1, 0.9)  # Jeffreys interval
        lower = np.minimum(lower, observed)
        upper = np.maximum(upper, observed)
        lines.append(draw_risk_curve(axes, predicted, observed, lower, upper, get_colour(index)))
        area = quality.compute_auc(risk, event)
        labels.append(f"{name}no AUC" if np.isnan(area) else f"{name}AUC {area:.2f}")
        limit = max(limit, predicted.max(), upper.max())
    axes.plot([0, limit], [0, limit], "--", color=GREY, linewidth=1, zorder=0)
    axes.legend(lines, labels, frameon=False, loc="upper left")
    format_as_percent(axes)


def error_against_answered(proba: Any, y: Any, classes: Any = None) -> Any:
    """Plot the error rate if only the most confident rows are answered.

    Parameters
    ----------
    proba : array of shape (n_rows, n_classes), or mapping
        Held-out or left-out probabilities; or those of several models, by name.
    y : array-like of shape (n_rows,)
        The true classes.
    classes : array-like, optional
        The class of each column of `proba`; by default those of `y`, sorted.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    figure, (axes,) = create_figure(5.6, 3.8)
    lines = []
    probabilities, y, classes = _validate_probabilities(proba, y, classes)
    for index, model_proba in enumerate(probabilities):
        confidence = model_proba.max(axis=1)
        is_correct = classes[model_proba.argmax(axis=1)] == y
        # Rows of equal confidence are answered together.
        ranks = np.unique(-confidence, return_inverse=True)[1]
        answered = np.cumsum(np.bincount(ranks))
        errors = np.cumsum(np.bincount(ranks, ~is_correct))
        is_plotted = answered >= 0.05 * len(is_correct)
        marker = "o" if is_plotted.sum() < 20 else ""
        lines += axes.plot(
            answered[is_plotted] / len(is_correct),
            (errors / answered)[is_plotted],
            color=get_colour(index),
            marker=marker,
            clip_on=False,
            zorder=3,
        )
    axes.set(
        xlabel="Proportion of rows answered, most confident first",
        ylabel="Error rate among those answered",
        xlim=(0, 1.02),
    )
    axes.set_ylim(bottom=0)
    if isinstance(proba, Mapping):
        axes.legend(lines, map(format_plot_label, proba), frameon=False, loc="upper left")
    format_as_percent(axes)
    return figure
