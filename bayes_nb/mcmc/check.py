"""`check_mcmc`: select a subset of the parameters, sample it by NUTS, and compare with the closed form."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from bayes_nb.data.table import Table
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.fit import Fit
from bayes_nb.mcmc.calibration import MAX_COMPARED_ROW_COUNT, check_calibration
from bayes_nb.mcmc.comparisons import compare_class_prior, compare_parameters, compare_predictions
from bayes_nb.mcmc.posterior import require_proper_prior
from bayes_nb.mcmc.sampling import validate_draw_count
from bayes_nb.mcmc.study import ObservedStatistics
from bayes_nb.mcmc.verdict import McmcCheck
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics import nuts

_MAX_CHECKED_PARAMETER_COUNT = 600  # beyond this, the features with the most data are checked
_MIN_CHECKED_FEATURE_COUNT = 4


def check_closed_form(
    fit: Fit,
    features: Iterable[Hashable] | None,
    table: Table | None,
    draws: int,
    seed: int,
    progress: bool | None,
) -> McmcCheck:
    """Compare the posterior of `features`, and the predictions for `table`, with draws from NUTS."""
    import pandas as pd

    validate_draw_count(draws)
    fit.require_closed_form("check_mcmc")
    model = fit.density.exact
    notes = []
    if table is not None and len(table) > MAX_COMPARED_ROW_COUNT:
        table = table[:MAX_COMPARED_ROW_COUNT]
        notes.append(f"Predictions were compared for the first {MAX_COMPARED_ROW_COUNT} rows.")
    factors, selection_notes = _select_factors(model, features, table)
    notes += selection_notes

    trace, log_class_prior, parameters = _sample_parameters(model, factors, draws, seed, progress)
    comparisons = list(compare_class_prior(model, log_class_prior))
    for factor, factor_parameters in parameters.items():
        comparisons += compare_parameters(model, factor, factor_parameters)
    if table is not None and len(model.classes) > 1:
        predictions = compare_predictions(model, parameters, log_class_prior, table)
        comparisons += predictions
        if skipped_count := len(table) - sum(map(len, predictions)):
            notes.append(
                f"{skipped_count} of {len(table)} rows were not compared: their likelihood is constant over "
                "the draws, or varies too much for a Monte Carlo estimate."
            )
    if table is not None and fit.settings.plug_in:
        notes.append("The predictions checked are the exact ones, not those of posterior means.")
    if fit.hyperparameters.alpha is not None:
        notes.append(f"Alpha was fixed at {fit.hyperparameters.alpha:.4g}.")
    intervals = None
    if fit.settings.calibrate and len(model.classes) > 1:
        intervals, calibration_notes = check_calibration(fit, table, draws, seed, progress)
        notes += calibration_notes
    divergences = int(trace["sample_stats"]["diverging"].sum())
    return McmcCheck(pd.concat(comparisons, ignore_index=True), divergences, notes, trace, intervals)


def _select_factors(
    model: Model, features: Iterable[Hashable] | None, table: Table | None
) -> tuple[list[Factor], list[str]]:
    """Return the marginal factors to sample, and notes on what they exclude."""
    factors = model.compute_marginals(features)
    require_proper_prior(factors, "A PyMC model")
    max_feature_count = max(
        _MIN_CHECKED_FEATURE_COUNT,
        _MAX_CHECKED_PARAMETER_COUNT // (len(model.classes) * max(len(factors), 1)),
    )
    subsets = [factor.select_most_frequent(max_feature_count, table) for factor in factors]
    notes = []
    for factor, subset in zip(factors, subsets, strict=True):
        if subset is not factor:
            priority = (
                ", and first those in the rows" if table is not None and factor.family.has_length else ""
            )
            notes.append(
                f"Of the {len(factor.features):,} {factor.name} features, {len(subset.features):,} were "
                f"checked: those with the most data{priority}. "
                "Dropping columns and merging levels leaves their posterior exact."
            )
    if overflow_count := sum(subset.posterior.find_too_diffuse().sum() for subset in subsets):
        notes.append(f"{overflow_count} parameters without data were not compared, as their draws overflow.")
    if not model.has_random_class_prior and not any(
        subset.posterior.find_checkable().any() for subset in subsets
    ):
        raise ValueError("The model has no free parameter to check.")
    return subsets, notes


def _sample_parameters(
    model: Model, factors: list[Factor], draws: int, seed: int, progress: bool | None
) -> tuple[Any, np.ndarray, dict[Factor, Parameters]]:
    """Return the trace, and the concatenated chains of the log class prior and each factor's parameters."""
    import pymc as pm
    import pytensor.tensor as pt

    from bayes_nb.mcmc.pymc_model import add_priors, observe_statistics

    observed = ObservedStatistics.from_model(model, factors)
    with pm.Model(check_bounds=False) as pymc_model:
        variables = add_priors(model, observed)
        observe_statistics(variables, observed)
        # Logarithms are recorded too, as the probabilities may underflow.
        pm.Deterministic("class_log_share", pt.log(variables.class_prior))
        for factor, factor_variables in variables.by_factor.items():
            for key, value in factor.posterior.convert_to_parameters(factor_variables, pt).items():
                if (name := f"{factor.name}_{key}") not in pymc_model.named_vars:
                    pm.Deterministic(name, value)
    trace = nuts.run_sampler(pymc_model, draws, seed, progress)

    def get_draws(name: str) -> np.ndarray:
        return np.concatenate(trace["posterior"][name].to_numpy())

    parameters = {
        factor: {key: get_draws(f"{factor.name}_{key}") for key in factor.posterior.parameter_keys}
        for factor in factors
    }
    return trace, get_draws("class_log_share"), parameters
