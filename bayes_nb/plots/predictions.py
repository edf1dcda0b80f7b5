"""Plots of single predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayes_nb.escaping import format_plot_label, truncate_text
from bayes_nb.plots.style import (
    GREY,
    GRID_COLOUR,
    compute_forest_height,
    create_figure,
    draw_forest,
    estimate_label_width,
    format_short_label,
    get_colour,
    select_classes,
    select_largest,
)

_MAX_ROW_COUNT = 60
_MAX_CLASS_COUNT = 5


def intervals(model: Any, X: Any, prob: float = 0.9, labels: Iterable[Any] | None = None) -> Any:
    """Plot each row's probabilities with their intervals, for up to 60 rows and their five likeliest classes.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package.
    X : table of shape (n_rows, n_features)
        The rows to predict.
    prob : float, default=0.9
        The mass of each interval.
    labels : list, optional
        A name for each row; by default its index or its text.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    proba = model.predict_proba(X)
    bounds = model.predict_interval(X, prob)
    if len(proba) > _MAX_ROW_COUNT:
        raise ValueError(f"{len(proba):,} rows would not be legible. Pass at most {_MAX_ROW_COUNT}.")
    labels = _build_row_labels(X, len(proba)) if labels is None else list(labels)
    if len(labels) != len(proba):
        raise ValueError(f"There are {len(labels)} labels for {len(proba)} rows.")
    class_count = proba.shape[1]
    classes = select_classes(model, proba.max(axis=0), _MAX_CLASS_COUNT)
    if class_count == 2:
        classes = classes[1:]
    width = estimate_label_width(labels) + max(4.2, 1.7 * len(classes))
    figure, panels = create_figure(width, compute_forest_height(len(proba)), len(classes), sharey=True)
    for position, (axes, k) in enumerate(zip(panels, classes, strict=True)):
        draw_forest(axes, labels, proba[:, k], bounds[:, k, 0], bounds[:, k, 1], get_colour(position))
        axes.set_xlim(-0.05, 1.05)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.grid(axis="x", color=GRID_COLOUR)
        if len(classes) > 1:
            axes.set_title(format_plot_label(model.classes_[k], 18), fontsize="medium")
    interval = f"with {prob:.0%} credible interval"
    if len(classes) == 1:
        panels[0].set_xlabel(
            f"Probability of {format_plot_label(model.classes_[classes[0]], 20)}, {interval}"
        )
    else:
        suffix = (
            f" (the {len(classes)} likeliest of {class_count} classes)" if class_count > len(classes) else ""
        )
        centre = 0.5 + estimate_label_width(labels) / width / 2
        figure.supxlabel(f"Probability, {interval}{suffix}", x=centre, fontsize="medium")
    return figure


def _build_row_labels(X: Any, row_count: int) -> list[str]:
    """Return each row's text, or else its index."""
    if (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1) and isinstance(next(iter(X)), str):
        return [truncate_text(" ".join(str(text).split()), 44) for text in X]
    index = getattr(X, "index", None)
    names = range(row_count) if index is None or callable(index) else index
    return [name if isinstance(name, str) else f"row {name}" for name in names]


def explanation(terms: Any, row: Any = None, top: int = 12) -> Any:
    """Plot the largest terms of one `row` of `model.explain(X)`, by default the first, and their sum.

    Parameters
    ----------
    terms : DataFrame
        The result of `explain`.
    row : label, optional
        A value of its column `row`.
    top : int, default=12
        The number of terms to show one by one.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    terms = terms[terms["row"].isin([terms["row"].iloc[0] if row is None else row])]
    if terms.empty:
        raise ValueError(f"The explanation has no row {row!r}.")
    if not np.isfinite(terms["log_odds"]).all():
        raise ValueError("A term is infinite, as happens without smoothing, and cannot be drawn.")
    is_largest = np.zeros(len(terms), dtype=bool)
    is_largest[select_largest(terms["log_odds"].abs(), top)] = True
    largest_terms = terms[is_largest]
    remainder = terms["log_odds"][~is_largest]
    # A word that occurs once needs no count beside it.
    is_text = terms["feature"].isin(["(length)", "(unseen words)"]).any()
    labels = [
        format_short_label(feature, None if is_text and isinstance(value, float) and value == 1 else value)
        for feature, value in zip(largest_terms["feature"], largest_terms["value"], strict=True)
    ]
    centre, lower, upper = (largest_terms[name].tolist() for name in ("log_odds", "lower", "upper"))
    sums = (
        [(f"{len(remainder)} smaller term{'s' * (len(remainder) > 1)}", remainder.sum())]
        if len(remainder)
        else []
    )
    for label, value in [*sums, ("Total", terms["log_odds"].sum())]:
        labels.append(label)
        for values in (centre, lower, upper):
            values.append(value)
    figure, (axes,) = create_figure(4.8 + estimate_label_width(labels), compute_forest_height(len(labels)))
    draw_forest(
        axes,
        labels,
        centre,
        lower,
        upper,
        [*(get_colour(int(value < 0)) for value in centre[:-1]), "#000000"],
    )
    axes.axvline(0, color=GREY, linewidth=1)
    axes.axhline(len(labels) - 1.5, color=GREY, linewidth=0.6)
    of, against = (format_plot_label(terms[name].iloc[0], 20) for name in ("class", "against"))
    prob = terms.attrs.get("prob", 0.9)
    axes.set_xlabel(f"Log odds of {of} against {against},\nwith {prob:.0%} interval for each single term")
    return figure
