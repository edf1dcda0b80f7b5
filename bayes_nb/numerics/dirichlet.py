"""Dirichlet distributions, concatenated along the last axis.

`starts` holds the first index of each distribution. By default the whole axis is one distribution.
"""

import numpy as np
from scipy.special import betaincinv

from bayes_nb.numerics.special import log_rising

WHOLE_AXIS = np.zeros(1, dtype=np.intp)


def sum_by_distribution(
    values: np.ndarray, starts: np.ndarray = WHOLE_AXIS, add: np.ufunc = np.add
) -> np.ndarray:
    """Return, at every index, the sum over the distribution that it belongs to."""
    if not values.shape[-1]:
        return values
    sums = add.reduceat(values, starts, axis=-1)
    return sums if len(starts) == 1 else np.repeat(sums, np.diff(starts, append=values.shape[-1]), axis=-1)


def compute_mean(concentration: np.ndarray, starts: np.ndarray = WHOLE_AXIS) -> np.ndarray:
    """Return the expected probabilities. Where every concentration is zero, they are the uniform limit."""
    total = sum_by_distribution(concentration, starts)
    if not total.all():
        concentration = concentration + (total == 0)
        total = sum_by_distribution(concentration, starts)
    return concentration / total


def compute_beta_interval(
    concentration: np.ndarray, total: np.ndarray, prob: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the equal-tailed interval of a probability with this `concentration` out of `total`."""
    tail = (1 - prob) / 2
    return betaincinv(concentration, total - concentration, tail), betaincinv(
        concentration, total - concentration, 1 - tail
    )


def draw_log_gammas(shape: np.ndarray, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Return logarithms of Gamma(shape) draws, (draws, ...). Direct draws underflow for small shapes."""
    size = (draws, *np.shape(shape))
    with np.errstate(divide="ignore"):
        return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


def draw_log_probabilities(
    concentration: np.ndarray, rng: np.random.Generator, draws: int, starts: np.ndarray = WHOLE_AXIS
) -> np.ndarray:
    """Return logarithms of drawn probabilities, (draws, ...)."""
    log_proba = draw_log_gammas(concentration, rng, draws)
    log_proba -= sum_by_distribution(log_proba, starts, np.maximum)
    return log_proba - np.log(sum_by_distribution(np.exp(log_proba), starts))


def compute_log_marginal_likelihood(
    alpha: np.ndarray, counts: np.ndarray, starts: np.ndarray = WHOLE_AXIS
) -> np.ndarray:
    """Return the log probability of a sequence with `counts` under the prior `alpha`, per distribution."""
    if not counts.shape[-1]:
        return np.zeros((*counts.shape[:-1], len(starts)))
    alpha = np.broadcast_to(alpha, counts.shape)
    alpha_total, count_total, numerator = (
        np.add.reduceat(values, starts, axis=-1) for values in (alpha, counts, log_rising(alpha, counts))
    )
    return numerator - log_rising(alpha_total, count_total)


def compute_log_odds(log_proba: np.ndarray, starts: np.ndarray = WHOLE_AXIS) -> np.ndarray:
    """Return log(θ / (1 - θ)) from log θ, accurately even where θ rounds to one."""
    is_dominant = log_proba > np.log(0.6)
    log_complement = sum_by_distribution(np.where(is_dominant, -np.inf, log_proba), starts, np.logaddexp)
    return log_proba - np.where(
        is_dominant, log_complement, np.log1p(-np.exp(np.where(is_dominant, -1, log_proba)))
    )
