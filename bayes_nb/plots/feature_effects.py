"""The forest plot of effects."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.lines import Line2D

from bayes_nb.analysis.effects import REST, assign_effect_ids
from bayes_nb.escaping import format_plot_label
from bayes_nb.plots.style import GREY, draw_forest, estimate_label_width, format_short_label, get_colour

_MAX_MARGIN = 12.0  # of the axis beyond the most extreme estimate, as a log ratio


def effects(table: Any, top: int = 15) -> Any:
    """Plot the first effects of a table. Log ratios and standardised differences get an axis each.

    Parameters
    ----------
    table : DataFrame
        The result of `feature_effects`, or some of its rows. With several classes, each is named beside
        its row. Or the `effects` of `compare_priors`, which are drawn side by side.
    top : int, default=15
        The number of effects to show.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    priors = table["prior"].unique().tolist() if "prior" in table else []
    prob = table.attrs.get("prob", 0.9)
    ranks = {label: rank for rank, label in enumerate(table.attrs.get("class_order", ()))}
    table = assign_effect_ids(table).assign(class_rank=[ranks.get(label, 0) for label in table["class"]])
    is_finite = np.isfinite(table["log_ratio"])
    infinite_count = (np.isinf(table["log_ratio"]) & (table["effect_id"] < top)).sum()
    table = table[is_finite & table["effect_id"].isin(table["effect_id"][is_finite].unique()[:top])]
    if table.empty:
        raise ValueError("There is no finite effect to plot.")
    panels = [rows for _, rows in table.groupby(table["kind"].str.startswith("log ratio"), sort=False)]
    show_classes = table["class"].nunique() > 1
    width = 4.8 + estimate_label_width(map(format_short_label, table["feature"], table["level"], strict=True))
    if show_classes:
        width += estimate_label_width(table["class"])
    if priors:
        width += estimate_label_width(priors) + 0.6
    heights = [max(0.24, 0.09 * len(priors) + 0.06) * (rows["effect_id"].nunique() + 0.4) for rows in panels]
    height = max(sum(heights) + 0.95 * len(panels) + 0.2, 0.25 * len(priors) + 0.6)
    figure, grid = plt.subplots(
        len(panels), figsize=(width, height), layout="constrained", squeeze=False, height_ratios=heights
    )
    for axes, rows in zip(grid[:, 0], panels, strict=True):
        _draw_panel(axes, rows, priors, show_classes)
        axes.set_xlabel(_format_caption(axes, rows, show_classes, prob, infinite_count))
        infinite_count = 0  # only the first panel reports it
    if priors:
        handles = [Line2D([], [], color=get_colour(i), marker="o", markersize=4) for i in range(len(priors))]
        labels = map(format_plot_label, priors)
        figure.legend(handles, labels, title="Prior", loc="outside right upper", frameon=False)
    return figure


def _draw_panel(axes: Any, rows: Any, priors: list[Any], show_classes: bool) -> None:
    unique = rows.drop_duplicates("effect_id")
    unique = unique.iloc[
        np.lexsort((-unique["log_ratio"], unique["class"].factorize()[0], unique["class_rank"]))
    ]
    position_by_id = {effect_id: index for index, effect_id in enumerate(unique["effect_id"])}
    rows = rows.assign(position=rows["effect_id"].map(position_by_id)).sort_values("position", kind="stable")
    estimates = rows["log_ratio"]
    if priors:
        colour_indices = np.array(list(map(priors.index, rows["prior"])))
        positions = rows["position"] + 0.75 * ((colour_indices + 0.5) / len(priors) - 0.5)
    else:
        colour_indices = np.where(estimates > 0, 0, 1)
        positions = rows["position"]
    labels = map(format_short_label, unique["feature"], unique["level"], strict=True)
    colours = list(map(get_colour, colour_indices))
    draw_forest(axes, labels, estimates, rows["lower"], rows["upper"], colours, positions)
    axes.spines[["top", "right"]].set_visible(False)
    axes.axvline(0, color=GREY, linewidth=1)
    left, right = axes.get_xlim()
    axes.set_xlim(
        max(left, min(estimates.min(), 0) - _MAX_MARGIN), min(right, max(estimates.max(), 0) + _MAX_MARGIN)
    )
    if show_classes:
        class_axis = axes.secondary_yaxis("right")
        class_axis.set_yticks(range(len(unique)), [format_plot_label(name, 20) for name in unique["class"]])
        class_axis.tick_params(length=0)
        class_axis.spines["right"].set_visible(False)


def _format_caption(axes: Any, rows: Any, show_classes: bool, prob: float, infinite_count: int) -> str:
    first = rows.iloc[0]
    measure = "Log ratio" if first["kind"].startswith("log ratio") else "Difference in standard deviations"
    of = "the class on the right" if show_classes else format_plot_label(first["class"], 20)
    against = "the rest" if first["against"] == REST else format_plot_label(first["against"], 20)
    lines = [f"{measure}, with {prob:.0%} interval:", f"{of} against {against}"]
    if rows["lower"].min() < axes.get_xlim()[0] or rows["upper"].max() > axes.get_xlim()[1]:
        lines.append("An interval that reaches the edge extends beyond it")
    if infinite_count:
        lines.append(f"Infinite, and not drawn: {infinite_count} of the strongest")
    return "\n".join(lines)
