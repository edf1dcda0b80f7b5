"""The curves and the nomogram of `PartialEffects`."""

import math
from datetime import datetime
from typing import Any

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from bayes_nb.analysis.curves import Comparison, Curve
from bayes_nb.escaping import format_plot_label
from bayes_nb.plots.style import (
    GREY,
    GRID_COLOUR,
    compute_grid_shape,
    create_figure,
    estimate_label_width,
    get_colour,
    select_largest,
)

_MAX_LEVEL_COUNT = 12  # in one panel
_MAX_POINTS = 100
_CHARACTER_WIDTH = 1.0  # of a tick label of the nomogram, in points of its scale
_PROBABILITY_TICKS = (0.5, 0.1, 0.9, 0.01, 0.99, 0.3, 0.7, 0.2, 0.8, 0.05, 0.95, 0.4, 0.6, 0.001, 0.999)


def plot_curves(comparisons: list[Comparison], prob: float, max_features: int) -> Figure:
    """Return a panel for each of the `max_features` columns with the largest range of terms."""
    ranges = np.max([[np.ptp(curve.log_odds) for curve in c.curves] for c in comparisons], axis=0)
    indices = select_largest(ranges, max_features)
    row_count, column_count = compute_grid_shape(len(indices))
    size = (max(3.1 * column_count, 5), 2.4 * row_count + 0.7)
    figure = plt.figure(figsize=size, layout="constrained")
    for position, index in enumerate(indices):
        axes = figure.add_subplot(row_count, column_count, position + 1, sharey=next(iter(figure.axes), None))
        _draw_panel(axes, [comparison.curves[index] for comparison in comparisons])
    labels = [format_plot_label(comparison.of, 24) for comparison in comparisons]
    subject = labels[0] if len(labels) == 1 else "each class"
    against = format_plot_label(comparisons[0].against, 24)
    omitted = f"; {len(indices)} of {len(ranges):,} columns" if len(indices) < len(ranges) else ""
    figure.suptitle(f"Partial effects: {subject} against {against}\n{prob:.0%} intervals{omitted}")
    figure.supylabel("contribution to the log odds", fontsize="medium")
    if len(labels) > 1:
        handles = [Line2D([], [], color=get_colour(index)) for index in range(len(labels))]
        figure.legend(handles, labels, loc="outside lower center", ncols=2 * column_count, frameon=False)
    return figure


def _draw_panel(axes: Any, curves: list[Curve]) -> None:
    """Draw one column's curve for each class. The levels of a numeric column go to the right of it."""
    column = curves[0].column
    count = len(curves[0].numbers)
    magnitudes = np.max([np.abs(curve.log_odds[count:]) for curve in curves], axis=0)
    levels = count + np.array(select_largest(magnitudes, _MAX_LEVEL_COUNT), dtype=int)
    level_axes = axes
    if count and len(levels):
        level_axes = axes.inset_axes([1.27, 0, 0.12 * len(levels), 1], sharey=axes)
        level_axes.tick_params(left=False, labelleft=False)
        level_axes.spines[["top", "right", "left"]].set_visible(False)
    for index, curve in enumerate(curves):
        colour = get_colour(index)
        if count:
            numbers = curve.values[:count]
            axes.plot(numbers, curve.log_odds[:count], color=colour)
            axes.fill_between(
                numbers, curve.lower[:count], curve.upper[:count], color=colour, alpha=0.2, lw=0
            )
        if len(levels):
            positions = np.arange(len(levels)) + 0.6 * ((index + 0.5) / len(curves) - 0.5)
            level_axes.vlines(positions, curve.lower[levels], curve.upper[levels], colors=colour)
            level_axes.scatter(positions, curve.log_odds[levels], color=colour, s=16)
    if len(levels):
        labels = [_format_value(curves[0].values[index]) for index in levels]
        is_crowded = max(map(len, labels)) * len(labels) > (9 if count else 27)
        style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        level_axes.set_xticks(range(len(labels)), labels, **style)
        level_axes.set_xlim(-0.6, len(labels) - 0.4)
    if column.type == "date":
        axes.xaxis.set_major_locator(locator := mdates.AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator))
    elif count and column.magnitude_range and column.magnitude_range[1] > 20 * column.magnitude_range[0]:
        threshold = 10 ** math.floor(math.log10(column.magnitude_range[0]))
        axes.set_xscale("symlog", linthresh=threshold, linscale=0.5)
        axes.xaxis.get_major_locator().set_params(numticks=5)
        axes.xaxis.set_major_formatter("{x:g}")
    elif count:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    if count > 1:
        axes.set_xlim(curves[0].values[0], curves[0].values[count - 1])
    omitted = f" ({len(levels)} of {len(magnitudes):,} levels)" if len(levels) < len(magnitudes) else ""
    axes.set_title(format_plot_label(column.name, 30) + omitted, fontsize="medium")
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)


def plot_nomogram(comparison: Comparison, max_features: int) -> Figure:
    """Return a scale for each of the `max_features` columns with the largest range of terms."""
    indices = select_largest([np.ptp(curve.log_odds) for curve in comparison.curves], max_features)
    curves = [comparison.curves[index] for index in indices]
    scale = comparison.compute_point_scale(_MAX_POINTS)
    names = [format_plot_label(curve.column.name, 30) for curve in curves]
    of, against = (format_plot_label(label, 24) for label in (comparison.of, comparison.against))
    condition = f"\ngiven {of} or {against}" if comparison.class_count > 2 else ""
    names = ["Points", *names, "Total points", f"Probability of {of}{condition}"]
    figure, (axes,) = create_figure(
        7.5 + estimate_label_width("\n".join(names).splitlines()), 0.9 + 0.66 * len(names)
    )
    _draw_scale(axes, 0, [(points, str(points)) for points in range(0, _MAX_POINTS + 1, 10)])
    for row, curve in enumerate(curves, 1):
        names[row] += _draw_column_scale(axes, row, curve, (curve.log_odds - curve.log_odds.min()) / scale)
    max_total = max(sum(np.ptp(curve.log_odds) for curve in curves) / scale, 1)
    totals = MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, max_total)
    positions = np.linspace(0, _MAX_POINTS, 1001)
    _draw_scale(axes, len(names) - 2, [(_MAX_POINTS * total / totals[-1], f"{total:g}") for total in totals])
    offset = sum(curve.log_odds.min() for curve in curves)
    proba = comparison.compute_probability(offset + scale * totals[-1] * positions / _MAX_POINTS)
    ticks = [
        (np.interp(p, proba, positions), f"{p:g}") for p in _PROBABILITY_TICKS if proba[0] < p < proba[-1]
    ]
    ends = [(0, f"{proba[0]:.3g}"), (_MAX_POINTS, f"{proba[-1]:.3g}")]
    _draw_scale(axes, len(names) - 1, ticks if len(ticks) > 3 else ticks + ends)
    axes.vlines(range(0, _MAX_POINTS + 1, 10), 0, len(curves) + 0.5, colors=GRID_COLOUR, zorder=0)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-11, _MAX_POINTS + 6), ylim=(len(names) - 0.5, -0.6), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    omitted_count = len(comparison.curves) - len(curves)
    note = (
        f"\n{omitted_count:,} weaker columns are omitted, with a contribution of 0" if omitted_count else ""
    )
    axes.set_title(f"Nomogram: {of} against {against}{note}")
    return figure


def _draw_column_scale(axes: Any, row: int, curve: Curve, points: np.ndarray) -> str:
    """Draw a column's scale, and return a note on the levels without a label, if there are any.

    The scale rises with the value if the term is not monotonic, so that it unfolds.
    """
    count = len(curve.numbers)
    heights = np.full(len(points), float(row))
    steps = np.diff(points[:count])
    if min(steps.clip(0).sum(), -steps.clip(max=0).sum()) > 1:
        heights[:count] += np.linspace(0.25, -0.25, count)
    line = slice(count) if count else np.argsort(points)
    axes.plot(points[line], heights[line], color="black", linewidth=1)
    labels = list(map(_format_value, curve.values))
    # The priority of a label: the ends of the range, extreme terms, levels, and then round numbers.
    ends = [0, count - 1] if count else []
    extremes = [int(points.argmax()), int(points.argmin())]
    by_roundness = sorted(range(count), key=lambda i: len(labels[i].strip("0.-").lstrip("1").rstrip("5")))
    order = list(dict.fromkeys([*ends, *extremes, *range(count, len(points)), *by_roundness]))
    path = Path(np.column_stack([points, heights])[line])
    is_drawn = _draw_ticks(axes, [(points[index], heights[index], labels[index]) for index in order], path)
    omitted = [index for index in np.array(order)[~is_drawn] if index >= count]
    if len(omitted) > 1:
        return f"\n({len(points) - count - len(omitted)} of {len(points) - count:,} levels)"
    return "".join(f"\n{labels[index]}: {points[index]:.0f} points" for index in omitted)


def _draw_scale(axes: Any, row: int, ticks: list[tuple[Any, str]]) -> None:
    positions = [position for position, _ in ticks]
    axes.hlines(row, min(positions), max(positions), colors=get_colour(0), linewidth=1.5)
    _draw_ticks(axes, [(position, row, label) for position, label in ticks])


def _draw_ticks(axes: Any, ticks: list[tuple[Any, Any, str]], line: Path | None = None) -> np.ndarray:
    """Draw each tick (x, y, label) that overlaps neither an earlier label nor `line`, and return their mask.

    A label goes above its tick, or else below it if there is a `line`.
    """
    boxes: list[Bbox] = []
    is_drawn = np.zeros(len(ticks), dtype=bool)
    for index, (x, y, label) in enumerate(ticks):
        half_width = _CHARACTER_WIDTH * (len(label) + 1) / 2
        for side in (-1,) if line is None else (-1, 1):
            top, bottom = sorted([y + 0.08 * side, y + 0.3 * side])
            box = Bbox.from_extents(x - half_width, top, x + half_width, bottom)
            stem = Bbox.from_extents(x - 1e-6, y + 0.002 * side, x + 1e-6, y + 0.08 * side)
            crosses_line = line is not None and any(
                line.intersects_bbox(b, filled=False) for b in (box, stem)
            )
            if not crosses_line and not box.count_overlaps(boxes):
                boxes.append(box.padded(_CHARACTER_WIDTH, 0))
                axes.plot([x, x], [y, y + 0.08 * side], color="black", linewidth=0.8)
                axes.text(x, y + 0.1 * side, label, ha="center", va="bottom" if side < 0 else "top", size=8)
                is_drawn[index] = True
                break
    return is_drawn


def _format_value(value: Any) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return format_plot_label(f"{value:.10g}" if isinstance(value, float) else value, 18)
