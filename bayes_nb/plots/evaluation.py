"""The plots of an `Evaluation`: a panel for each class, and a curve for each subgroup."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from bayes_nb.escaping import format_plot_label
from bayes_nb.evaluation.formatting import format_estimate
from bayes_nb.evaluation.metrics import Predictions
from bayes_nb.plots.quality import count_bins, create_class_panels, draw_risk_curve, format_as_percent
from bayes_nb.plots.style import GREY, estimate_label_width, get_colour, select_largest

type Curves = dict[Any, Predictions]

_MAX_CURVE_COUNT = 7  # the number of colours
_THRESHOLD_COUNT = 50
_HISTOGRAM_HEIGHT = 0.08  # as a proportion of the panel


def plot_calibration(curves: Curves, classes: dict[int, Any]) -> Any:
    figure = _plot_panels(
        curves, classes, _draw_calibration, "Predicted risk of {}", "Observed rate", "upper left"
    )
    for axes in figure.axes:
        limit = max(axes.dataLim.x1, axes.dataLim.y1)
        axes.plot([0, limit], [0, limit], "--", color=GREY, linewidth=1, zorder=0)
        axes.set_ylim(-1.2 * _HISTOGRAM_HEIGHT * limit, 1.03 * limit)
        format_as_percent(axes)
    return figure


def plot_roc(curves: Curves, classes: dict[int, Any]) -> Any:
    figure = _plot_panels(curves, classes, _draw_roc, "1 − specificity", "Sensitivity", "lower right")
    for axes in figure.axes:
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, zorder=0)
        format_as_percent(axes)
    return figure


def plot_decision_curve(curves: Curves, classes: dict[int, Any], thresholds: Sequence[float] | None) -> Any:
    draw = partial(_draw_net_benefit, thresholds=thresholds)
    references = ("Treat all", "--"), ("Treat none", "-")
    figure = _plot_panels(
        curves, classes, draw, "Threshold for the risk of {}", "Net benefit", "best", references
    )
    for axes in figure.axes:
        axes.axhline(0, color=GREY, linewidth=1)
        top = max(axes.dataLim.y1, 0.01)
        axes.set_ylim(-0.15 * top, 1.1 * top)
        axes.xaxis.set_major_formatter(lambda proportion, _: f"{round(100 * proportion, 8):g}%")
    return figure


def _plot_panels(
    curves: Curves,
    classes: dict[int, Any],
    draw: Callable[..., Any],
    xlabel: str,
    ylabel: str,
    location: str,
    references: Sequence[tuple[str, Any]] = (),
) -> Any:
    """Call `draw` for each class and subgroup. It returns a line and its label.

    `references` are the labels and line styles of further legend entries.
    """
    levels = list(curves)
    class_weights = [
        sum(part.sample.weights @ (part.sample.labels == index) for part in curves.values())
        for index in classes
    ]
    figure, panels = create_class_panels(classes, class_weights, xlabel, ylabel)
    plotted = select_largest([part.sample.weights.sum() for part in curves.values()], _MAX_CURVE_COUNT)
    title = f"{100 * curves[levels[0]].sample.prob:g}% intervals"
    if len(plotted) < len(levels):
        title += f"; the {len(plotted)} largest of {len(levels)} subgroups"
    for class_index, axes in panels.items():
        lines = []
        labels = []
        for colour_index, level in enumerate(levels[index] for index in plotted):
            line, label = draw(axes, curves[level], class_index, get_colour(colour_index))
            name = "" if level is None else format_plot_label(level, 18)
            lines.append(line)
            label = "" if len(panels) > 1 and len(levels) > 1 else label  # all panels share one legend
            labels.append(": ".join(filter(None, [name, label])) or "Model")
        lines += [Line2D([], [], linestyle=style, color=GREY, linewidth=1) for _, style in references]
        labels += [label for label, _ in references]
        if len(levels) == 1:
            axes.legend(lines, labels, frameon=False, loc=location, fontsize="small")
    if len(levels) > 1:  # inside a panel, the legend would hide the curves
        figure.legend(lines, labels, frameon=False, loc="outside right center", fontsize="small")
        figure.set_figwidth(figure.get_figwidth() + 0.5 + estimate_label_width(labels))
    figure.suptitle(title, x=0.99, ha="right", fontsize="small", color=GREY)
    return figure


def _draw_calibration(axes: Any, predictions: Predictions, class_index: int, colour: str) -> tuple[Any, str]:
    sample = predictions.sample
    risk = predictions.proba[class_index]
    is_event = sample.labels == class_index
    bin_count = count_bins(sample.effective_size)
    # Ranks by log odds are comparable between refits.
    log_odds = predictions.log_odds[class_index]
    edges = np.quantile(
        log_odds, np.arange(1, bin_count) / bin_count, method="inverted_cdf", weights=sample.weights
    )
    bins = np.searchsorted(edges, log_odds)
    points = [
        (np.average(risk, weights=sample.weights * is_member), *sample.estimate_rate(is_event, is_member)[:3])
        for is_member in (bins == index for index in np.unique(bins))
    ]
    predicted, observed, lower, upper = np.transpose(points)
    line = draw_risk_curve(axes, predicted, observed, lower, upper, colour)
    mass, bounds = np.histogram(risk, 40, (0, max(risk.max(), 1e-6)), weights=sample.weights)
    heights = 0.9 * _HISTOGRAM_HEIGHT * mass / mass.max()
    axes.stairs(heights, bounds, fill=True, color=colour, alpha=0.35, transform=axes.get_xaxis_transform())
    slope = predictions.estimate_calibration(class_index)["calibration_slope"]
    return line, f"slope {format_estimate('calibration_slope', *slope[:3])}"


def _draw_roc(axes: Any, predictions: Predictions, class_index: int, colour: str) -> tuple[Any, str]:
    auc = predictions.estimate_auc(class_index)
    _, events, others = predictions.sum_by_rank(class_index)
    rates: list[Any] = [
        [] if np.isnan(auc.value) else np.append(0, weights[::-1].cumsum()) / weights.sum()
        for weights in (others, events)
    ]
    return axes.plot(*rates, color=colour)[0], f"AUC {format_estimate('auc', *auc[:3])}"


def _draw_net_benefit(
    axes: Any, predictions: Predictions, class_index: int, colour: str, thresholds: Any
) -> tuple[Any, str]:
    if thresholds is None:
        limit = np.clip(1.1 * np.quantile(predictions.proba[class_index], 0.99), 0.01, 0.95)
        thresholds = np.linspace(0, limit, _THRESHOLD_COUNT + 1)[1:]
    estimates = [
        [estimate[:3] for estimate in predictions.estimate_net_benefits(class_index, threshold).values()]
        for threshold in thresholds
    ]
    (value, lower, upper), (treat_all, _, _) = np.transpose(estimates, (1, 2, 0))
    axes.fill_between(thresholds, lower, upper, color=colour, alpha=0.15, linewidth=0)
    axes.plot(thresholds, treat_all, "--", color=colour, linewidth=1)
    return axes.plot(thresholds, value, color=colour)[0], ""
