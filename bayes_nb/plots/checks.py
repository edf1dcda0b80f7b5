"""The plots of `compare_priors` and `check_mcmc`."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_nb.plots.style import (
    GREY,
    compute_forest_height,
    create_figure,
    draw_forest,
    estimate_label_width,
    get_colour,
)


def plot_prior_comparison(table: Any, curve: Any = None) -> Any:
    """Plot each prior's difference from the best; with a `curve`, also both criteria over alpha."""
    width = estimate_label_width(table.index)
    height = compute_forest_height(len(table))
    figure, (score_axes, *sweep_axes) = (
        create_figure(4.5 + width, height + 0.3)
        if curve is None
        else create_figure(9.6 + width, max(3.4, height), 3)
    )
    difference = table["loo_difference"]
    error = 2 * table["loo_se"]
    draw_forest(
        score_axes,
        table.index,
        difference.where(np.isfinite(difference)),
        difference - error,
        difference + error,
        get_colour(0),
    )
    for position in np.flatnonzero(~np.isfinite(difference)):
        note = "minus infinity" if difference.iloc[position] < 0 else "no score"
        score_axes.text(
            0.02, position, note, transform=score_axes.get_yaxis_transform(), va="center", color=GREY
        )
    score_axes.axvline(0, color=GREY, linewidth=1)
    score_axes.locator_params(axis="x", nbins=4)
    score_axes.set(
        title="The priors compared",
        xlabel="Leave-one-out log score per row,\nminus the best (± 2 standard errors)",
    )
    criteria = [
        ("loo_log_score", "Predicting the labels", "Leave-one-out log score"),
        ("log_bayes_factor", "Explaining the features", "Log Bayes factor"),
    ]
    for index, (axes, (column, title, name)) in enumerate(zip(sweep_axes, criteria, strict=False)):
        axes.semilogx(curve.index, curve[column], color=get_colour(index))
        if np.isfinite(curve[column]).any():
            axes.plot(curve[column].idxmax(), curve[column].max(), "o", color=get_colour(index))
        axes.set(title=title, xlabel="alpha", ylabel=name)
        axes.locator_params(axis="y", nbins=5)
        axes.yaxis.set_major_formatter(lambda value, _: f"{round(value, 12) + 0:,.10g}".replace("-", "−"))
    return figure


def plot_mcmc_check(table: Any, z_limit: float) -> Any:
    """Plot NUTS against the closed form, and a normal quantile plot of their differences."""
    figure, (value_axes, z_axes) = create_figure(9, 4.2, 2)
    for index, (statistic, rows) in enumerate(table.groupby("statistic", sort=False)):
        value_axes.scatter(
            rows["exact"], rows["mcmc"], s=14, color=get_colour(index), label=statistic, alpha=0.8
        )
    limits = [table["exact"].min(), table["exact"].max()]
    value_axes.plot(limits, limits, color=GREY, linewidth=1, zorder=0)
    if np.abs(limits).max() > 30:  # parameters in very different units
        value_axes.set(xscale="symlog", yscale="symlog")
    value_axes.set(xlabel="Closed form", ylabel="PyMC (NUTS)", title="Posterior summaries")
    value_axes.legend(frameon=False, loc="upper left")
    expected = ndtri((np.arange(len(table)) + 0.5) / len(table))
    z_axes.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=1, zorder=0)
    z_axes.scatter(expected, np.sort(table["z"]), s=14, color=get_colour(0))
    for limit in (-z_limit, z_limit):
        z_axes.axhline(limit, color=get_colour(1), linestyle="--", linewidth=1)
    z_axes.annotate(
        "significance threshold",
        (0.03, z_limit),
        (0, -12),
        z_axes.get_yaxis_transform(),
        "offset points",
        color=get_colour(1),
    )
    z_axes.set(
        xlabel="Normal quantile", ylabel="Difference, in Monte Carlo standard errors", title="Differences"
    )
    return figure
