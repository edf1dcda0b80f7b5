"""The generative model in PyMC's standard distributions.

It observes either the sufficient statistics, at a cost independent of the row count, or each row.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_nb.data.dataset import Dataset
from bayes_nb.families.pymc_interface import Variables
from bayes_nb.families.statistics import Layout
from bayes_nb.fit import Fit
from bayes_nb.mcmc.plate import Plate, add_dim, build_log_density
from bayes_nb.mcmc.posterior import require_proper_prior
from bayes_nb.mcmc.structure import MAX_ERROR_RATE
from bayes_nb.mcmc.study import ObservedStatistics, Study
from bayes_nb.model.dependence import DependentGroup, find_patterns
from bayes_nb.model.factor import Factor, build_coordinate
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import (
    compute_label_likelihood,
    find_site_indices,
    list_dependence_labels,
    list_site_labels,
)
from bayes_nb.numerics.dirichlet import WHOLE_AXIS
from bayes_nb.priors import Hierarchical

_MAX_OBSERVED_VALUE_COUNT = 20_000_000  # rows × features, when each row is observed
_MIN_CLASS_ALPHA = 1e-6  # replaces zero, which pm.Dirichlet rejects
_LOG_ODDS_RATIO_SD = 3  # between those of a 2 × 2 table under the uniform prior, 2.6, and Jeffreys', 4.4


@dataclass(frozen=True, eq=False)
class ModelVariables:
    """The PyMC variables of the class prior and of each factor, with a first axis of sites if `by_site`."""

    class_prior: Any
    by_factor: dict[Factor, Variables]
    by_site: bool = False


def build_pymc_model(fit: Fit, features: Iterable[Hashable] | None, data: Dataset | None) -> pm.Model:
    """Return the model of `features`, or of all. It observes `data`, or else the fit's statistics."""
    model = fit.density
    factors = model.compute_marginals(features)
    if data is None:
        observed = ObservedStatistics.from_model(model, factors)
    else:
        value_count = len(data) * sum(factor.posterior.layout.size for factor in factors)
        if value_count > _MAX_OBSERVED_VALUE_COUNT:
            raise ValueError(
                f"X has {value_count:,} encoded values, which exceeds the limit of "
                f"{_MAX_OBSERVED_VALUE_COUNT:,}. Select a subset with features=[...], or omit X and y."
            )
        observed = ObservedStatistics.from_dataset(data, factors)
    with pm.Model() as pymc_model:
        variables = add_priors(model, observed, _add_alpha_scale(fit))
        if data is None:
            observe_statistics(variables, observed)
        else:
            _observe_rows(variables, data)
    return pymc_model


def build_study_model(fit: Fit, study: Study) -> pm.Model:
    """Return the model of a study with any of sites, dependent columns, and unknown or uncertain labels."""
    with pm.Model(check_bounds=False) as pymc_model:
        variables = add_priors(fit.density, study.guide, _add_alpha_scale(fit))
        if study.site_guide is not None:
            add_dim("site", list_site_labels(study.site_encoding))
            variables = _add_site_priors(fit.density, variables, study.site_guide)
        observe_statistics(variables, study.labelled)
        log_ratios = _add_dependence(variables, list(study.labelled_patterns))
        for index, (group, counts) in enumerate(study.labelled_patterns.items()):
            if counts.any():
                pm.Potential(f"labelled_dependence_{index}", (counts * log_ratios[group]).sum())
        if len(study.latent):
            _observe_latent_rows(variables, log_ratios, study)
    return pymc_model


# Priors


def _add_alpha_scale(fit: Fit) -> Any:
    """Add the hyperprior of alpha, if there is one, and return the ratio of alpha to the fitted alpha."""
    prior = fit.settings.priors.alpha
    if not isinstance(prior, Hierarchical):
        return 1.0
    return pm.LogNormal("alpha", np.log(prior.median), prior.log_sd) / fit.hyperparameters.alpha


def add_priors(model: Model, guide: ObservedStatistics, alpha_scale: Any = 1.0) -> ModelVariables:
    """Add the priors of `model`, for the factors of `guide`, to the current PyMC model."""
    require_proper_prior(list(guide.by_factor), "A PyMC model")
    add_dim("class", build_coordinate(model.classes))
    if model.has_random_class_prior:
        alpha = np.maximum(model.class_alpha, _MIN_CLASS_ALPHA)
        class_prior = _make_class_plate().add_dirichlet("share", alpha, guide.class_counts)
    else:
        class_prior = pm.Data("class_share", np.exp(model.log_class_prior), dims="class")
    by_factor = {}
    for factor, statistics in guide.by_factor.items():
        prior = factor.posterior.scale_alpha(alpha_scale).prior
        by_factor[factor] = _add_factor_prior(factor, prior, statistics, "class")
    return ModelVariables(class_prior, by_factor)


def _add_site_priors(model: Model, population: ModelVariables, guide: ObservedStatistics) -> ModelVariables:
    """Add each site's variables, which vary about those of the `population`."""
    plate = _make_class_plate("site")
    if model.has_random_class_prior:
        alpha = _make_class_plate().add_site_concentration("share", population.class_prior)
        class_prior = plate.add_dirichlet("share", alpha, guide.class_counts)
    else:
        fixed_prior = pt.broadcast_to(population.class_prior, guide.class_counts.shape)
        class_prior = plate.add_deterministic("share", fixed_prior)
    by_factor = {}
    for factor, statistics in guide.by_factor.items():
        prior = factor.posterior.build_site_prior(_make_plate(factor, "class"), population.by_factor[factor])
        by_factor[factor] = _add_factor_prior(factor, prior, statistics, "site", "class")
    return ModelVariables(class_prior, by_factor, by_site=True)


def _add_factor_prior(factor: Factor, prior: Any, statistics: Any, *outer_dims: str) -> Variables:
    """Add `prior`, broadcast to the shape of the `statistics` that guide its transform."""

    def broadcast_values(values: Any) -> Any:
        return (np if isinstance(values, np.ndarray) else pt).broadcast_to(values, statistics.shape)

    posterior = replace(factor.posterior, statistics=statistics)
    return posterior.add_pymc_prior(_make_plate(factor, *outer_dims), prior.map(broadcast_values))


def _add_dependence(variables: ModelVariables, groups: list[DependentGroup]) -> dict[DependentGroup, Any]:
    """Add the log odds ratios, which all sites share, and return each group's `compute_log_ratios`."""
    if not groups:
        return {}
    dims = "class", add_dim("dependence", list_dependence_labels(groups))
    log_odds_ratios = pm.Normal("log_odds_ratio", 0, _LOG_ODDS_RATIO_SD, dims=dims)
    parameters = {
        factor: factor.posterior.convert_to_parameters(factor_variables, pt)
        for factor, factor_variables in variables.by_factor.items()
    }
    return {group: group.compute_log_ratios(parameters, log_odds_ratios, pt) for group in groups}


# Observations


def observe_statistics(variables: ModelVariables, observed: ObservedStatistics) -> None:
    """Add the likelihood of the sufficient statistics to the current PyMC model."""
    counts = observed.class_counts
    if not counts.any():
        return
    site_dims = ["site"] if variables.by_site else []
    class_plate = _make_class_plate(*site_dims)
    class_plate.add_observations(
        "counts", pm.Multinomial, counts, n=counts.sum(axis=-1), p=variables.class_prior
    )
    for factor, statistics in observed.by_factor.items():
        posterior = replace(factor.posterior, statistics=statistics)
        posterior.observe_statistics(_make_plate(factor, *site_dims, "class"), variables.by_factor[factor])


def _observe_rows(variables: ModelVariables, data: Dataset) -> None:
    labels = pm.Data("label_values", data.labels, dims=add_dim("row", range(len(data))))
    pm.Categorical("label", variables.class_prior, observed=labels, dims="row")
    for factor, factor_variables in variables.by_factor.items():
        plate = _make_plate(factor, "row")
        rows = factor.encode_dense(data.table)
        distribution, values, parameters = factor.posterior.build_row_likelihood(
            plate, factor_variables, rows
        )
        row_parameters = {
            key: value if isinstance(value, np.ndarray) else value[labels]
            for key, value in parameters.items()
        }
        plate.add_observations("", distribution, values, **row_parameters)


def _observe_latent_rows(
    variables: ModelVariables, log_ratios: dict[DependentGroup, Any], study: Study
) -> None:
    """Add each distinct row as a mixture over the classes. An uncertain label is one more factor."""
    data = study.latent
    rows = {factor: factor.encode_dense(data.table) for factor in variables.by_factor}
    site_indices = find_site_indices(study.site_encoding, data.table) if variables.by_site else None
    log_joint = pt.log(variables.class_prior)[site_indices]  # (rows, classes)
    if study.label_error_prior is not None:
        prior = pm.Beta.dist(*study.label_error_prior)
        error_rates = pm.Truncated("label_error", prior, lower=0, upper=MAX_ERROR_RATE, dims="class")
        log_joint += pt.log(compute_label_likelihood(error_rates, len(data.classes)))[data.labels]
    for group, table in log_ratios.items():
        patterns = find_patterns(group.columns, rows)
        log_joint += table.T[patterns] if site_indices is None else table.mT[site_indices, patterns]
    for factor, factor_variables in variables.by_factor.items():
        distribution, values, parameters = factor.posterior.build_row_likelihood(
            _make_plate(factor, "row"), factor_variables, rows[factor]
        )
        row_parameters = {
            key: value[:, None] if isinstance(value, np.ndarray) else value[site_indices]
            for key, value in parameters.items()
        }
        is_missing = np.isnan(values)
        placeholders = np.nan_to_num(np.fmax.reduce(values))  # any values within the support
        filled = np.where(is_missing, placeholders, values)
        terms = build_log_density(distribution, filled[:, None], row_parameters)
        log_joint += (
            terms if factor.family.has_length else pt.where(is_missing[:, None], 0, terms).sum(axis=-1)
        )
    weights = pm.Data("unlabelled_weights", data.weights, shape=data.weights.shape)
    pm.Potential("unlabelled", weights * pt.logsumexp(log_joint, axis=-1))


# Plates


def _make_class_plate(*outer_dims: str) -> Plate:
    layout = Layout(len(pm.modelcontext(None).coords["class"]), WHOLE_AXIS)
    return Plate("site_class" if outer_dims else "class", outer_dims, "class", "class", layout, True)


def _make_plate(factor: Factor, *outer_dims: str) -> Plate:
    name = f"site_{factor.name}" if "site" in outer_dims else factor.name
    feature_dim = add_dim(*factor.axis)
    column_dim = add_dim(*factor.column_axis)
    return Plate(name, outer_dims, feature_dim, column_dim, factor.posterior.layout, factor.family.has_length)
