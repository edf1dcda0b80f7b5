"""The plot of class proportions: of one batch, by subgroup or over time."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter

from bayes_nb.analysis.subgroups import are_ordered
from bayes_nb.escaping import format_plot_label
from bayes_nb.plots.style import (
    GRID_COLOUR,
    compute_forest_height,
    compute_grid_shape,
    draw_forest,
    estimate_label_width,
    get_colour,
    select_largest,
)

_MAX_LINE_COUNT = 60
_MAX_PANEL_COUNT = 9
_MAX_TICK_COUNT = 7
_COLUMNS = ["share", "lower", "upper"]


def prevalence(shares: Any) -> Any:
    """Plot each class's proportion with its interval.

    A result with subgroups has a panel for each of the nine largest classes. Ordered subgroups, such as
    periods, form a line. Otherwise the first 60 subgroups, or the 60 largest classes, are listed.

    Parameters
    ----------
    shares : DataFrame
        The result of `estimate_prevalence`.

    Returns
    -------
    matplotlib.figure.Figure
        The plot. If the batch failed the check of the assumption, it says why.
    """
    if shares.index.nlevels == 1:
        panels = {"": shares.sort_values("share", ascending=False, kind="stable")}
    else:
        panels = {label: rows.droplevel(1) for label, rows in shares.groupby(level=1, sort=False)}
    names = list(panels)
    shown = [
        names[index]
        for index in select_largest([rows["share"].mean() for rows in panels.values()], _MAX_PANEL_COUNT)
    ]
    labels = panels[shown[0]].index
    is_series = shares.index.nlevels > 1 and are_ordered(labels)
    notes = [f"the {len(shown)} largest of {len(names)} classes"] if len(shown) < len(names) else []
    if not is_series and len(labels) > _MAX_LINE_COUNT:
        notes.append(f"the first {_MAX_LINE_COUNT} of {len(labels)} rows")
        labels = labels[:_MAX_LINE_COUNT]
    failure = shares.attrs.get("failed_check")
    warning = textwrap.wrap(f"The mean probability, as {failure}.", 64) if failure else []

    row_count, column_count = compute_grid_shape(len(shown))
    width = 2.2 + 3 * column_count + (0 if is_series else estimate_label_width(labels))
    height = row_count * (3.4 if is_series else compute_forest_height(len(labels))) + 0.2 * len(warning)
    figure = plt.figure(figsize=(width, height), layout="constrained")
    limit = min(1, 1.15 * shares["upper"].max())
    for index, name in enumerate(shown):
        axes: Any = figure.add_subplot(row_count, column_count, index + 1)
        values = panels[name][_COLUMNS].to_numpy()[: len(labels)].T
        if is_series:
            _draw_series(axes, labels, values, get_colour(index))
        else:
            draw_forest(axes, labels, values[0], values[1], values[2], get_colour(index))
        axis_name = "y" if is_series else "x"
        axes.set(**{f"{axis_name}lim": (-0.02 * limit, 1.02 * limit)})
        getattr(axes, f"{axis_name}axis").set_major_formatter(PercentFormatter(1))
        axes.grid(axis=axis_name, color=GRID_COLOUR)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelleft=index % column_count == 0)
        axes.set_title(format_plot_label(name, 30))

    caption = f"Proportion of the rows, with {shares.attrs.get('prob', 0.9):.0%} credible interval"
    caption += "".join(f"\n({note})" for note in notes)
    title = "\n".join(format_plot_label(line, 80) for line in warning)
    if shares.index.nlevels == 1:
        axes.set_xlabel(caption)
        axes.set_title(title, fontsize="small", color=get_colour(1))
    else:
        figure.supxlabel(caption, fontsize="medium")
        figure.suptitle(title, fontsize="small", color=get_colour(1))
    return figure


def _draw_series(axes: Any, labels: Any, values: np.ndarray, colour: str) -> None:
    """Draw the estimates and their band. Numbers and times are spaced by their values."""
    has_scale = labels.dtype.kind in "iuf" or hasattr(labels, "asi8")
    positions = np.array(getattr(labels, "asi8", labels) if has_scale else range(len(labels)), dtype=float)
    axes.fill_between(positions, values[1], values[2], color=colour, alpha=0.2, linewidth=0)
    axes.plot(positions, values[0], color=colour, marker="o", markersize=3)
    ticks = slice(None, None, -(-len(labels) // _MAX_TICK_COUNT))
    names = [format_plot_label(name, 22) for name in labels.astype(str)[ticks]]
    axes.set_xticks(positions[ticks], names, rotation=45, ha="right", rotation_mode="anchor")
