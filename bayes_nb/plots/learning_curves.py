"""The plot of `compute_learning_curves`."""

from typing import Any

import numpy as np

from bayes_nb.escaping import format_plot_label
from bayes_nb.plots.style import create_figure, estimate_label_width, get_colour

_METRIC_LABELS = {"log_loss": "Test log loss", "accuracy": "Test accuracy", "brier": "Test Brier score"}
_LINE_STYLES = ["-", "--", ":"]
_STYLE_PERIOD = 7  # the colours repeat after this many priors


def plot_learning_curves(differences: Any, metric: str, prob: float) -> Any:
    """Plot the result of `compute_differences`: the means, and the differences with their bands."""
    figure, (mean_axes, difference_axes) = create_figure(
        9 + estimate_label_width(differences["prior"]), 3.9, 2
    )
    labels = []
    for index, (name, rows) in enumerate(differences.groupby("prior", sort=False)):
        style = {
            "color": get_colour(index),
            "linestyle": _LINE_STYLES[index // _STYLE_PERIOD % 3],
            "marker": ".",
        }
        sizes = rows["train_size"]
        mean_axes.plot(sizes, rows["mean"], **style)
        difference_axes.plot(sizes, rows["difference"], **style)
        difference_axes.fill_between(
            sizes, rows["lower"], rows["upper"], color=style["color"], alpha=0.15, lw=0
        )
        note = " (infinite where not drawn)" if np.isinf(rows["mean"]).any() else ""
        labels.append(format_plot_label(name) + (" (no score)" if rows["mean"].isna().all() else note))
    reference = format_plot_label(differences["reference"].iloc[0], 30)
    mean_axes.set(title="Mean over the repeats", ylabel=_METRIC_LABELS[metric])
    difference_axes.set(title=f"Minus {reference}", ylabel=f"Difference, with {prob:.0%} band")
    for axes in (mean_axes, difference_axes):
        axes.set(xscale="log", xlabel="Training rows")
        axes.set_xticks(sizes.iloc[:: -(-len(sizes) // 7)])
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
    figure.legend(mean_axes.lines, labels, title="Prior", loc="outside right upper", frameon=False)
    return figure
