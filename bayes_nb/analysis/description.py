"""The printed form of a fitted model: its families, its priors and the importance of each column."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayes_nb.data.categories import Signs
from bayes_nb.fit import Fit
from bayes_nb.model.factor import Factor, format_columns
from bayes_nb.model.stated import NamedFeatures
from bayes_nb.priors import format_value_range

_MAX_LINE_COUNT = 60
_MAX_LISTED_NAMES = 10  # classes, or levels
_MIN_PAIR_IMPORTANCE = 0.0005  # a smaller one would be printed as zero


def list_view_weights(fit: Fit) -> list[tuple[Any, str, float]]:
    """Return (feature, view, weight) tuples; an empty list for an uncalibrated model."""
    calibration = fit.hyperparameters.calibration
    return [] if calibration is None else calibration.list_weights(fit.predictor)


def get_importance(fit: Fit) -> dict[Any, float]:
    """Return the increase in left-out log loss without each column, multi-column factor or pair."""
    calibration = fit.hyperparameters.calibration
    if calibration is None:
        return {}
    if (losses := calibration.get_importance(fit.predictor)) is None:
        raise ValueError("This model was saved without the importance of its columns. Fit it again.")
    return losses


def format_model_summary(fit: Fit) -> list[str]:
    """Return the lines that follow the estimator's parameters when it is printed."""
    lines = [_format_classes(fit), _format_alpha(fit)]
    if (calibration := fit.hyperparameters.calibration) is not None:
        if calibration.weight_description:
            lines.append(f"rows: {calibration.weight_description}")
        lines += calibration.format_summary(fit.predictor)
    rows = _build_column_table(fit)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    if notes := fit.statistics.transforms.format_notes(fit.statistics.get_column_name)[:_MAX_LINE_COUNT]:
        lines += [*notes, "To decide a column yourself, state it in families=."]
    return lines


def _build_column_table(fit: Fit) -> list[list[str]]:
    """Return the headings, then a row for each column, multi-column factor and important pair."""
    statistics = fit.statistics
    rows: dict[Any, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    column_types = [] if isinstance(fit.column_types, str) else fit.column_types
    for j, column_type in enumerate(column_types if len(column_types) <= _MAX_LINE_COUNT else []):
        rows[format_columns(statistics, np.array([j]))]["family"].append(column_type)
    for factor in fit.density.factors:
        has_named_prior = NamedFeatures(factor.encoding, statistics).find_stated(fit.settings.priors)
        for columns, features in _split_factor(factor, has_named_prior, statistics.width):
            key = format_columns(statistics, columns)
            row = rows[key if len(columns) == 1 or not column_types else f"{key} ({factor.family.name})"]
            row["family"] = row["family"] or [factor.family.title]
            has_one_sign = isinstance(factor.encoding, Signs) and len(has_named_prior[features]) == 1
            if not has_one_sign:
                row["prior"].append(_format_feature_prior(fit, factor, features, has_named_prior))
    calibration = fit.hyperparameters.calibration
    losses = None if calibration is None else calibration.get_importance(fit.predictor)
    for feature, loss in (losses or {}).items():
        if feature in rows or (loss >= _MIN_PAIR_IMPORTANCE and " × " in str(feature)):
            rows[feature]["family"] = rows[feature]["family"] or ["pair"]
            rows[feature]["importance"].append(f"{loss:.3f}")
    headings = ["family", "prior"] if losses is None else ["family", "importance", "prior"]
    body = [[str(key), *(" + ".join(row[heading]) for heading in headings)] for key, row in rows.items()]
    return [["feature", *headings], *body]


def _split_factor(
    factor: Factor, has_named_prior: np.ndarray, table_width: int
) -> list[tuple[np.ndarray, slice]]:
    """Return the column indices and the features of each of the factor's printed rows.

    A narrow table has a row for each column. A wide one has a row for the factor, and one for each column
    whose prior is stated by name.
    """
    columns = factor.encoding.columns
    layout = factor.posterior.layout
    whole_factor = (columns, slice(None))
    if factor.family.has_length:
        return [whole_factor]
    bounds = np.append(layout.starts, layout.size)

    def select_column(index: int) -> tuple[np.ndarray, slice]:
        return columns[index : index + 1], slice(bounds[index], bounds[index + 1])

    if factor.posterior.has_column_terms and table_width <= _MAX_LINE_COUNT:
        return list(map(select_column, range(len(columns))))
    named_columns = np.unique(layout.column_indices[has_named_prior])[:_MAX_LINE_COUNT]
    return [whole_factor, *map(select_column, named_columns)]


def _format_feature_prior(fit: Fit, factor: Factor, features: slice, has_named_prior: np.ndarray) -> str:
    """Return the prior of `features`. One stated by name is listed by class and level."""
    posterior = factor.posterior
    named_indices = np.arange(len(has_named_prior))[features][has_named_prior[features]]
    if not len(named_indices):
        return posterior.describe_prior(factor.family, features)
    names = NamedFeatures(factor.encoding, fit.statistics)
    classes_by_text = defaultdict(list)
    prior = posterior.prior.map(lambda values: np.broadcast_to(values, posterior.statistics.shape))
    for k, label in enumerate(fit.statistics.classes):
        class_prior = prior.map(partial(np.take, indices=[k], axis=0))
        text = replace(posterior, prior=class_prior).describe_prior(factor.family, features)
        if names.has_levels and factor.family.support != "binary":
            pseudo_counts = (
                f"{names.levels[index]}: {class_prior.alpha[0, index]:.4g}"
                for index in named_indices[:_MAX_LISTED_NAMES]
            )
            text += f" ({', '.join(pseudo_counts)})"
        classes_by_text[text].append(str(label))
    if len(classes_by_text) == 1:
        return next(iter(classes_by_text))
    return "; ".join(
        f"{text} for {', '.join(labels[:_MAX_LISTED_NAMES])}" for text, labels in classes_by_text.items()
    )


def _format_classes(fit: Fit) -> str:
    statistics = fit.statistics
    model = fit.density
    order = statistics.class_order[:_MAX_LISTED_NAMES]
    listed = zip(statistics.classes[order], statistics.class_counts[order], strict=True)
    counts = ", ".join(f"{label} ({count:,.6g})" for label, count in listed)
    ellipsis = ", ..." if len(statistics.classes) > _MAX_LISTED_NAMES else ""
    class_prior = (
        f"Dirichlet({format_value_range(model.class_alpha)})" if model.fixed_class_prior is None else "fixed"
    )
    return f"classes: {counts}{ellipsis}; class prior {class_prior}"


def _format_alpha(fit: Fit) -> str:
    settings = fit.settings
    prior = str(settings.priors.alpha)
    if fit.hyperparameters.alpha is not None:
        prior += f", alpha={fit.hyperparameters.alpha:.3g}"
    if fit.draws is not None:
        source = f"{len(fit.draws.stack_chains('class_share')):,} draws"
        if (sites := fit.draws.sites) is not None:
            source += f", for {sites.layout.size} sites of {format_columns(fit.statistics, sites.columns)}"
        return f"predicts from {source}; prior given to PyMC: {prior}"
    if fit.hyperparameters.is_carried:
        prior += ", with the earlier model's calibration"
    predictive = "posterior means" if settings.plug_in else "exact predictive"
    return f"prior: {prior}; {predictive}{', calibrated' if settings.calibrate else ''}"
