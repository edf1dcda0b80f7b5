"""What all plots share. Matplotlib's global settings are not changed."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from bayes_nb.escaping import format_plot_label, truncate_text

# The palette of Okabe and Ito, which readers with colour blindness can distinguish.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
GREY = "#777777"
GRID_COLOUR = "#EEEEEE"
_MAX_LABEL_LENGTH = 56


def get_colour(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def create_figure(width: float, height: float, panel_count: int = 1, **options: Any) -> tuple[Any, list[Any]]:
    """Return a figure and its one row of axes."""
    figure, grid = plt.subplots(
        1, panel_count, figsize=(width, height), layout="constrained", squeeze=False, **options
    )
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.06, wspace=0.05)
    for axes in grid[0]:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid[0])


def compute_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns for `panel_count` panels."""
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    return -(-panel_count // column_count), column_count


def create_grid(panel_count: int, size: tuple[float, float], **options: Any) -> tuple[Any, list[Any]]:
    """Return a figure and its `panel_count` axes, in the shape of `compute_grid_shape`."""
    shape = compute_grid_shape(panel_count)
    figure, grid = plt.subplots(*shape, figsize=size, layout="constrained", squeeze=False, **options)
    for axes in grid.flat[panel_count:]:
        axes.remove()
    return figure, list(grid.flat[:panel_count])


def select_largest(values: Any, count: int) -> list[int]:
    """Return the indices of the `count` largest `values`, in increasing order. The earlier of a tie wins."""
    return sorted(np.argsort(-np.asarray(values), kind="stable")[:count].tolist())


def select_classes(model: Any, sizes: np.ndarray, count: int) -> list[int]:
    """Return the indices of the `count` classes with the largest `sizes`, in display order."""
    order = model.fit_.statistics.class_order
    return order[select_largest(sizes[order], count)].tolist()


def draw_forest(
    axes: Any, labels: Iterable[Any], centre: Any, lower: Any, upper: Any, colours: Any, positions: Any = None
) -> None:
    """Draw a line for each interval, from the top down. A centre may lie outside its interval.

    Several lines can share a label, at `positions` around its index.
    """
    names = [format_plot_label(label, _MAX_LABEL_LENGTH) for label in labels]
    positions = np.arange(len(names)) if positions is None else positions
    linewidth = 2 if len(positions) == len(names) else 1.2
    axes.hlines(positions, lower, upper, colors=colours, linewidth=linewidth)
    axes.scatter(centre, positions, c=colours, s=12 * linewidth, zorder=3)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y", color=GRID_COLOUR)
    axes.set_axisbelow(True)


def compute_forest_height(line_count: int) -> float:
    return 1.3 + 0.24 * line_count


def estimate_label_width(labels: Iterable[Any]) -> float:
    """Return the approximate width of the longest label, in inches."""
    return 0.08 * min(max(len(str(label)) for label in labels), _MAX_LABEL_LENGTH)


def format_feature_label(feature: Any, value: Any) -> str:
    """Return a label for `feature` with its level or `value`, if it has one."""
    if _is_missing(value):
        return str(feature)
    if isinstance(value, float):
        value = f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    elif isinstance(value, datetime | np.datetime64):
        value = re.sub(r"[ T]00:00(:00(\.0+)?)?$", "", str(value))
    is_sign = str(value) in ("< 0", "= 0", "> 0")
    return f"{feature} {value}" if is_sign else f"{feature} = {value}"


def format_short_label(feature: Any, value: Any) -> str:
    """Return the label with `feature` truncated, so that a long name does not displace `value`."""
    return format_feature_label(
        truncate_text(feature, _MAX_LABEL_LENGTH if _is_missing(value) else 30), value
    )


def _is_missing(value: Any) -> bool:
    return np.ndim(value) == 0 and bool(pd.isna(value))
