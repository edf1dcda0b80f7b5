"""Conversion of a DataTree of draws to a fit. Classes, columns and levels are matched by their labels."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.marginals import MIN_BIN_SIZE
from bayes_nb.fit import Fit
from bayes_nb.mcmc import posterior
from bayes_nb.mcmc.calibration_draws import VARIABLE_DIMS, build_coords, match_calibration
from bayes_nb.mcmc.posterior import SAMPLE_DIMS
from bayes_nb.model.factor import POOLED_LABEL, Factor
from bayes_nb.model.model import Model
from bayes_nb.model.sampled import Draws, build_dims_and_coords


def apply_trace(fit: Fit, tree: Any, calibrate: bool = True) -> Fit:
    """Return a fit that predicts from `tree`: draws of the generative model, its calibration or both."""
    if "posterior" not in getattr(tree, "children", ()):
        raise TypeError("Expected a DataTree with a posterior group, as pm.sample returns it.")
    group = tree["posterior"].to_dataset()
    if "constant_data" in tree.children:  # pm.do stores its interventions here
        constants = tree["constant_data"].to_dataset()
        group = group.assign({name: constants[name] for name in constants.data_vars if name not in group})
    has_calibration_draws = {"temperature", "offset"} <= set(group.data_vars)
    calibration = None
    if calibrate and (has_calibration_draws or fit.hyperparameters.calibration is not None):
        remedy = "" if has_calibration_draws else ", or pass calibrate=False to predict without it"
        calibration = fit.get_logit_calibration("with_posterior", remedy)
        if has_calibration_draws:
            variables = read_calibration_draws(group, cast(LogitPredictor, fit.predictor))
            calibration = match_calibration(
                calibration, variables, max(1, fit.total_row_count // MIN_BIN_SIZE)
            )
            if not group.keys() & build_dims_and_coords(fit.density, None)[0].keys():
                return fit.replace_posterior(calibration, fit.draws)
    return fit.replace_posterior(calibration, _read_generative_draws(fit.sort_vocabulary(), group))


def read_calibration_draws(group: Any, predictor: LogitPredictor) -> dict[str, np.ndarray]:
    """Return the calibration's variables in the Dataset `group`, each (draws, ...)."""
    coords = build_coords(predictor)
    if not coords["basis_function"] and "coefficient" not in group:
        group = group.assign(coefficient=0.0)
    if "coefficient" not in group:
        raise ValueError(f"The draws must contain all of {list(VARIABLE_DIMS)}, or none of them.")
    return {
        name: np.concatenate(_align_variable(group, name, {dim: coords[dim] for dim in dims}, None))
        for name, dims in VARIABLE_DIMS.items()
    }


def _read_generative_draws(fit: Fit, group: Any) -> Draws:
    """Return the generative variables in the Dataset `group`. Absent ones come from the closed form."""
    draws = fit.draws or Draws({})
    dims, coords = build_dims_and_coords(fit.density, draws.sites)
    factors = {
        name: factor for factor in fit.density.compute_marginals() for name in factor.variable_names.values()
    }
    variables = {
        name: _align_variable(group, name, {dim: coords[dim] for dim in dims[name]}, factors.get(name))
        for name in dims
        if name in group
    }
    if not variables:
        raise ValueError(f"The draws contain none of the model's variables, which are {list(dims)}.")
    if incomplete := [name for name in dims if name not in variables or np.isnan(variables[name]).any()]:
        if fit.draws is not None:
            raise ValueError(f"This model has no closed form, so the draws must contain all of {incomplete}.")
        incomplete_factors = dict.fromkeys(factors[name] for name in incomplete if name in factors)
        _fill_from_closed_form(fit, variables, list(incomplete_factors), incomplete)
    _validate_ranges(fit.density, variables)
    return replace(draws, variables=variables)


def _align_variable(group: Any, name: str, coords: dict[str, Any], factor: Factor | None) -> np.ndarray:
    """Return variable `name`, (chains, draws, ...), in the order of `coords`, with absent features NaN."""
    variable = group[name]
    if not np.isfinite(variable).all():
        raise ValueError(f"The draws of {name} are not all finite.")
    if extra_dims := set(variable.dims) - {*SAMPLE_DIMS, *coords}:
        raise ValueError(f"{name} must have the dims {list(coords)}, but has {sorted(extra_dims)}.")
    for dim, labels in coords.items():
        expected = list(map(str, labels))
        if dim not in variable.dims:  # for example, a parameter that is common to all classes
            variable = variable.expand_dims({dim: expected})
        actual = list(map(str, variable[dim].to_numpy().tolist()))
        unexpected = sorted(set(actual) - set(expected))
        absent = set(expected) - set(actual)
        is_marginal = (
            factor is not None and dim == factor.axis[0] and _is_marginal(factor, unexpected, absent)
        )
        if (unexpected or absent) and not is_marginal:
            raise ValueError(
                f"The draws are of another model: in the {dim} of {name}, they have {unexpected[:5]} and "
                f"lack {sorted(absent)[:5]}."
            )
        variable = variable.assign_coords({dim: actual}).reindex({dim: expected})
    variable = variable.expand_dims(
        {dim: group.sizes[dim] for dim in SAMPLE_DIMS if dim not in variable.dims}
    )
    return np.array(variable.transpose(*SAMPLE_DIMS, *coords), dtype=float, order="C")


def _validate_ranges(model: Model, variables: dict[str, np.ndarray]) -> None:
    """Raise ValueError if a parameter is outside its support, where its logarithm is NaN."""
    for name in variables.keys() & {"class_share", "label_error"}:
        if (variables[name] < 0).any() or (variables[name] > 1 + 1e-9).any():
            raise ValueError(f"The draws of {name} are out of range.")
    for factor in model.compute_marginals():
        factor_variables = {key: variables[name] for key, name in factor.variable_names.items()}
        with np.errstate(all="ignore"):
            parameters = factor.posterior.convert_to_parameters(factor_variables)
        if any(np.isnan(values).any() for values in parameters.values()):
            raise ValueError(f"The draws of {', '.join(factor.variable_names.values())} are out of range.")


def _is_marginal(factor: Factor, unexpected: list[str], absent: set[str]) -> bool:
    """Return True if `features=` can give these labels: whole columns, or some words and the remainder."""
    if factor.family.has_length:
        return len(unexpected) == 1 and unexpected[0].endswith(POOLED_LABEL)
    is_absent = np.array([str(label) in absent for label in factor.axis[1]])
    features = factor.features[factor.posterior.reported_features]
    return not unexpected and not set(features[is_absent]) & set(features[~is_absent])


def _fill_from_closed_form(
    fit: Fit, variables: dict[str, np.ndarray], factors: list[Factor], names: list[str]
) -> None:
    """Fill the missing values of `names` in place. Each is the class prior or a variable of `factors`."""
    for factor in factors:
        if len({name in variables for name in factor.variable_names.values()}) > 1:
            raise ValueError(
                f"The draws must contain all of {list(factor.variable_names.values())}, or none of them."
            )
    shape = next(iter(variables.values())).shape[:2]
    rng = np.random.default_rng(fit.settings.seed)
    exact = posterior.draw_data_tree(fit, factors, shape, rng, prior=False)["posterior"]
    word_variables = {
        name for factor in factors if factor.family.has_length for name in factor.variable_names.values()
    }
    for name in names:
        fill_values = exact[name].to_numpy()
        values = variables.get(name, np.full(fill_values.shape, np.nan))
        if name in word_variables:  # absent words divide the remaining mass in closed-form proportions
            remainder = np.maximum(1 - np.nansum(values, axis=-1, keepdims=True), 0)
            fill_values = (
                fill_values * remainder / fill_values.sum(axis=-1, keepdims=True, where=np.isnan(values))
            )
        variables[name] = np.where(np.isnan(values), fill_values, values)
