"""The rows of `McmcCheck.table`: MCMC averages, their closed forms, and Monte Carlo standard errors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import exprel

from bayes_nb.data.table import Table
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics import dirichlet, nuts
from bayes_nb.numerics.special import compute_log_gamma_cumulants

if TYPE_CHECKING:
    import pandas as pd

# Bounds on the expected standard error of a prediction's log odds. Below the minimum the prediction is
# deterministic, and above the maximum the comparison has no power.
_MIN_STANDARD_ERROR = 1e-12
_MAX_STANDARD_ERROR = 0.25
_MAX_EXPONENT = 200


def compare_class_prior(model: Model, log_class_prior: np.ndarray) -> Iterator["pd.DataFrame"]:
    """Yield the comparisons of each class's log odds, unless the class prior is fixed."""
    if model.has_random_class_prior:
        cumulants = compute_log_gamma_cumulants(model.class_concentration)
        rest_cumulants = compute_log_gamma_cumulants(
            model.class_concentration.sum() - model.class_concentration
        )
        yield from _compare_moments(
            {"parameter": "class log odds", "class": model.classes, "feature": ""},
            dirichlet.compute_log_odds(log_class_prior),
            mean=cumulants[0] - rest_cumulants[0],
            variance=cumulants[1] + rest_cumulants[1],
        )


def compare_parameters(model: Model, factor: Factor, parameters: Parameters) -> Iterator["pd.DataFrame"]:
    """Yield the comparisons of the parameters of `factor`, on their unconstrained scale."""
    indices = class_indices, feature_indices = np.nonzero(factor.posterior.find_checkable())
    if not len(class_indices):
        return
    with np.errstate(all="ignore"):  # the excluded features may overflow
        unconstrained = factor.posterior.to_unconstrained(parameters)
    features = np.array(factor.labels, dtype=object)[feature_indices]
    for quantity, (mean, variance) in factor.posterior.compute_moments().items():
        yield from _compare_moments(
            {
                "parameter": f"{factor.name} {quantity}",
                "class": model.classes[class_indices],
                "feature": features,
            },
            unconstrained[quantity][:, *indices],
            mean[indices],
            variance[indices],
        )


def compare_predictions(
    model: Model, parameters: dict[Factor, Parameters], log_class_prior: np.ndarray, table: Table
) -> list["pd.DataFrame"]:
    """Compare the top class's log odds, computed from the joint density averaged over the draws."""
    import pandas as pd

    exact, sampled, variance = _compute_joint_densities(model, parameters, log_class_prior, table)
    top_class = exact.argmax(axis=1)
    is_top = np.arange(exact.shape[1]) == top_class[:, None]
    log_top = np.logaddexp.reduce(exact, axis=1, where=is_top)
    log_rest = np.logaddexp.reduce(exact, axis=1, where=~is_top)
    with np.errstate(invalid="ignore"):  # every other class may have a prior probability of zero
        log_total = np.where(is_top, log_top[:, None], log_rest[:, None])
        expected_error = np.sqrt((np.exp(exact - log_total) ** 2 * variance).sum(axis=1) / len(sampled))
    rows = np.flatnonzero((expected_error > _MIN_STANDARD_ERROR) & (expected_error < _MAX_STANDARD_ERROR))
    if not len(rows):
        return []
    # Sampled density over closed-form density. Both sums have mean one if the closed form is correct.
    ratios = np.exp(sampled[:, rows] - log_total[rows])
    top_ratio = ratios.sum(axis=2, where=is_top[rows])
    rest_ratio = ratios.sum(axis=2, where=~is_top[rows])
    log_odds = log_top[rows] - log_rest[rows]
    # The delta method gives the error of the log ratio of the means.
    summary = _summarize_draws(top_ratio / top_ratio.mean(axis=0) - rest_ratio / rest_ratio.mean(axis=0))
    columns = {
        "parameter": "prediction log odds",
        "class": model.classes[top_class[rows]],
        "feature": [f"row {row}" for row in rows],
        "statistic": "prediction",
        "exact": log_odds,
        **summary,
        "mcmc": log_odds + np.log(top_ratio.mean(axis=0) / rest_ratio.mean(axis=0)),
        "mcse": np.maximum(summary["mcse"], expected_error[rows]),  # draws that miss the tail understate it
    }
    return [pd.DataFrame(columns)]


def _compute_joint_densities(
    model: Model, parameters: dict[Factor, Parameters], log_class_prior: np.ndarray, table: Table
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return log p(class, row) in closed form and under each draw, and the density's relative variance."""
    exact = np.tile(model.log_class_prior, (len(table), 1))
    sampled = np.repeat(log_class_prior[:, None], len(table), axis=1)
    log_moment_ratio = np.zeros_like(exact)
    for factor, factor_parameters in parameters.items():
        rows = factor.encode_dense(table)
        score = factor.posterior.compute_log_predictive(rows)
        exact += score
        with np.errstate(over="ignore", invalid="ignore"):  # parameters without data may overflow
            sampled += factor.posterior.compute_log_likelihood(factor_parameters, rows)
        # E[p(x | θ)²] = p(x) p(x | x), which gives the variance of the Monte Carlo average.
        log_moment_ratio += np.array([_compute_updated_score(factor, row) for row in rows]) - score
    return exact, sampled, np.expm1(np.clip(log_moment_ratio, 0, _MAX_EXPONENT))


def _compute_updated_score(factor: Factor, row: np.ndarray) -> np.ndarray:
    """Return log p(row | class) after `row` is added to the statistics of every class."""
    posterior = factor.posterior
    class_count, feature_count = posterior.statistics.shape
    batch = np.tile(row, (class_count, 1)), np.arange(class_count), np.ones(class_count)
    statistics = posterior.statistics + factor.family.compute_statistics([batch], class_count, feature_count)
    return replace(posterior, statistics=statistics).compute_log_predictive(row[None])[0]


def _compare_moments(
    labels: dict[str, Any], draws: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> Iterator["pd.DataFrame"]:
    """Yield the comparison of the means, then that of the standard deviations."""
    import pandas as pd

    yield pd.DataFrame({**labels, "statistic": "mean", "exact": mean, **_summarize_draws(draws)})
    squares = _summarize_draws((draws - draws.mean(axis=0)) ** 2)
    exact_sd = np.sqrt(variance)
    sd = np.sqrt(squares["mcmc"])
    # The error of log(sd) is nearly normal. The logarithmic mean of the two standard deviations converts it
    # to the scale of their difference.
    mcse = squares["mcse"] / squares["mcmc"] / 2 * exact_sd * exprel(np.log(sd / exact_sd))
    yield pd.DataFrame({**labels, "statistic": "sd", "exact": exact_sd, **squares, "mcmc": sd, "mcse": mcse})


def _summarize_draws(draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean of `draws`, (draws, quantities), with its standard error, R-hat and ESS."""
    import arviz as az

    chains = draws.reshape(nuts.CHAIN_COUNT, -1, draws.shape[1])
    axes = {"chain_axis": 0, "draw_axis": 1}
    return {
        "mcmc": draws.mean(axis=0),
        "mcse": az.mcse(chains, **axes),
        "r_hat": az.rhat(chains, **axes),
        "ess": az.ess(chains, **axes),
    }
