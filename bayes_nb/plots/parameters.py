"""Plots of a model's parameters."""

import re
import textwrap
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayes_nb.escaping import format_plot_label, truncate_text
from bayes_nb.model.factor import POOLED_LABEL
from bayes_nb.plots.style import (
    GREY,
    compute_grid_shape,
    create_grid,
    estimate_label_width,
    get_colour,
    select_classes,
    select_largest,
)

_MAX_CLASS_COUNT = 20
_MAX_DRAWN_VALUES = 10_000_000  # values in all, which matters for a column of thousands of levels
_BIN_COUNT = 240
_QUANTITIES = {
    "lognormal_mean": "mean of the logarithm",
    "lognormal_sd": "sd of the logarithm",
    "date_mean": "mean date",
    "date_sd": "sd, in days",
}


class _Panel(NamedTuple):
    """One parameter, with draws of shape (classes, draws)."""

    title: str
    quantity: str
    prior: np.ndarray
    posterior: np.ndarray

    @property
    def separation(self) -> float:
        """The standard deviation of the class means, in posterior standard deviations."""
        return self.posterior.mean(axis=1).std() / max(self.posterior.std(axis=1).mean(), 1e-300)


def prior_posterior(model: Any, features: Iterable[Hashable] | None = None) -> Any:
    """Plot the prior and posterior densities of some columns' or words' parameters in each class.

    By default they are the strongest features. Of more than 12 parameters (6 by default), those that differ
    most between the classes are shown. Each posterior is scaled to the same height, and its prior with it.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package.
    features : list, optional
        The columns or words to show.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    # ArviZ's plot_prior_posterior spans the prior, and under a vague one every posterior is a vertical line.
    max_panels = 6 if features is None else 12
    if features is None:
        features = _select_strongest_features(model)
    elif isinstance(features, str):
        features = [features]
    classes = select_classes(model, model.class_count_, _MAX_CLASS_COUNT)
    panels = list(_build_panels(model, list(features), classes))
    if not panels:
        raise ValueError("These features have no free parameter to plot.")
    panels = [panels[index] for index in select_largest([panel.separation for panel in panels], max_panels)]
    row_count, column_count = compute_grid_shape(len(panels))
    names = [format_plot_label(name, 20) for name in model.classes_[classes]]
    width = max(2.6 * column_count, 4) + estimate_label_width(names)
    height = row_count * (1.3 + 0.24 * len(classes)) + 0.4
    figure, grid = create_grid(len(panels), (width, height), sharey=True)
    figure.get_layout_engine().set(wspace=0.07, hspace=0.06)
    for axes, panel in zip(grid, panels, strict=True):
        _draw_ridges(axes, panel)
        axes.set_yticks(0.3 - np.arange(len(names)), names)
    figure.legend(
        [Patch(facecolor=(GREY, 0.35), edgecolor=GREY), Line2D([], [], color="black", ls="--", lw=1)],
        ["posterior", "prior"],
        title=f"The {len(classes)} largest classes" if len(classes) < len(model.classes_) else None,
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    return figure


def _select_strongest_features(model: Any) -> Iterable[Hashable]:
    table = model.feature_effects()
    is_word = table["feature"].map(getattr(model, "families_", {})).eq("text")
    return table["feature"].mask(is_word, table["level"]).unique()[:3]


def _build_panels(model: Any, features: list[Hashable], classes: list[int]) -> Iterator[_Panel]:
    model = model.with_class_prior(model.class_prior_)  # not plotted, so their prior may be improper
    probe = model.sample_posterior(1, chains=1, features=features)["posterior"]
    max_draws = 10_000 if "alpha" in probe else 100_000  # a hierarchical prior is drawn one alpha at a time
    draws = np.clip(
        _MAX_DRAWN_VALUES // sum(values.size for values in probe.data_vars.values()), 200, max_draws
    )
    tree = model.sample_posterior(int(draws), chains=1, features=features, prior=True)
    for name, values in tree["posterior"].data_vars.items():
        if values.ndim < 4:
            continue
        prior, posterior = (tree[group][name].to_numpy()[0][:, classes].T for group in ("prior", "posterior"))
        family, *_, key = name.split("_")
        labels = map(str, values[values.dims[-1]].to_numpy())
        labelled_indices = [
            (index, label) for index, label in enumerate(labels) if not label.endswith(POOLED_LABEL)
        ]
        for index, label in labelled_indices:
            # The first of two levels is the complement of the second.
            is_complement = key == "probability" and np.allclose(
                posterior[index : index + 2].sum(axis=0), 1, 0, 1e-12
            )
            if not is_complement or len(labelled_indices) == 1:
                title = re.sub(r"=([<=>] 0)$", r" \1", label) if family == "sign" else label
                yield _Panel(title, _QUANTITIES.get(f"{family}_{key}", key), prior[index], posterior[index])


def _draw_ridges(axes: Any, panel: _Panel) -> None:
    quantiles = np.quantile(panel.posterior, [0.005, 0.995], axis=1)
    low = quantiles.min()
    high = quantiles.max()
    margin = (high - low) / 10 or 1.0
    low = low - margin
    high = high + margin
    if not panel.quantity.startswith("mean"):
        low = max(low, 0)
    if panel.quantity == "probability" and high > 0.3:
        low = 0
        high = 1
    edges = np.linspace(low, high, _BIN_COUNT + 1)
    midpoints = (edges[1:] + edges[:-1]) / 2
    for k, (prior, posterior) in enumerate(zip(panel.prior, panel.posterior, strict=True)):
        prior_density = _smooth_histogram(prior, edges)
        posterior_density = _smooth_histogram(posterior, edges)
        scale = 0.85 / posterior_density.max()
        axes.fill_between(
            midpoints, -k, scale * posterior_density - k, color=get_colour(k), alpha=0.35, linewidth=0
        )
        axes.plot(midpoints, scale * posterior_density - k, color=get_colour(k), linewidth=1.3)
        axes.plot(
            midpoints,
            np.where(scale * prior_density < 1, scale * prior_density, np.nan) - k,
            "k--",
            linewidth=1,
        )
    title = textwrap.wrap(truncate_text(panel.title, 52), 28)
    axes.set_title("\n".join(map(format_plot_label, title)), fontsize="medium")
    axes.set(xlabel=panel.quantity, ylim=(0.9 - len(panel.prior), 1))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.ticklabel_format(axis="x", scilimits=(-3, 5), useMathText=True)
    axes.locator_params(axis="x", nbins=4)
    if panel.quantity == "mean date":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _smooth_histogram(draws: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the smoothed proportion of `draws` in each bin."""
    inside = draws[(edges[0] <= draws) & (draws <= edges[-1])]
    if len(inside) < 2:
        return np.zeros(_BIN_COUNT)
    # The usual bandwidth rules would flatten the spikes that a small alpha puts at 0 and 1.
    min_decile_width = np.diff(np.quantile(inside, np.linspace(0, 1, 11))).min()
    bandwidth = 6 * min_decile_width * len(inside) ** -0.2 / (edges[1] - edges[0])
    # Local linear smoothing, as a local mean would overestimate a density that falls to zero at 0 or 1.
    offset = np.subtract.outer(np.arange(_BIN_COUNT), np.arange(_BIN_COUNT))
    kernel = np.exp(-0.5 * (offset / max(bandwidth, 1)) ** 2)
    weights = kernel * ((kernel * offset**2).sum(axis=0) - offset * (kernel * offset).sum(axis=0))
    return np.maximum(np.histogram(inside, edges)[0] / len(draws) @ weights / weights.sum(axis=0), 0)
