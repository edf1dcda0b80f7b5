"""The posterior of a hierarchical alpha by quadrature, with the Dirichlets' probabilities integrated out.

log alpha ~ Normal(log median, log_sd)        counts ~ Dirichlet-multinomial(alpha)
by column:  log alpha[column] ~ Normal(log alpha, τ)        τ ~ HalfNormal(1)
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import logsumexp, softmax

from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics.base_distribution import BaseEvidence
from bayes_nb.numerics.special import log_rising
from bayes_nb.priors import Hierarchical

QUANTILE_COUNT = 16  # equally probable ranges of alpha, over which predictions average
MAX_COLUMN_COUNT = 20_000  # with an alpha each
_DRAW_COUNT = 4000
_MAX_LOG_ALPHA = 70.0  # covers every alpha that a prior accepts
_DIFFERENCE_STEP = 0.05  # of log alpha, to measure the curvature
_SINH_GRID, _SINH_STEP = np.linspace(-5, 5, 101, retstep=True)
_COLUMN_GRID, _COLUMN_STEP = np.linspace(-12, 12, 481, retstep=True)  # log(a column's alpha / median)
_CELL_CENTRES = (np.arange(32) + 0.5) / 32  # along each axis of the grid of log alpha and τ
_MAX_TAU = 5.0
_NEGLIGIBLE_LOG_DENSITY = 15.0  # below the maximum


@dataclass(frozen=True, eq=False)
class AlphaPosterior:
    """The joint `log_masses` of the counts and `log_alphas`.

    `column_alphas` (1 + QUANTILE_COUNT, table columns) has each column's median, and then its quantiles.
    """

    log_alphas: np.ndarray
    log_masses: np.ndarray
    column_alphas: np.ndarray | None = None

    @classmethod
    def from_model(cls, model: Model, prior: Hierarchical) -> AlphaPosterior:
        if not (factors := _list_dirichlet_factors(model)):
            raise ValueError(
                "A hierarchical prior is for words, categories and binary features, and there are none."
            )
        likelihoods = [_build_likelihood(factor, prior.learn_base) for factor in factors]

        def compute_log_likelihoods(log_alpha: float) -> np.ndarray:
            return np.concatenate([likelihood(np.exp(log_alpha)) for likelihood in likelihoods])

        if prior.by_column:
            return _fit_column_alphas(compute_log_likelihoods, prior, factors)
        return _fit_shared_alpha(compute_log_likelihoods, prior)

    def draw_alphas(self) -> np.ndarray:
        """Return evenly spaced quantiles of alpha in a random order, (chains, draws)."""
        weights = softmax(self.log_masses)
        levels = _shuffle_levels(_DRAW_COUNT, 1).reshape(4, -1)
        return np.exp(np.interp(levels, np.cumsum(weights) - weights / 2, self.log_alphas))


def integrate_alpha(model: Model, prior: Hierarchical) -> float:
    """Return log p(rows | labels), integrated over the hyperprior."""
    integral = logsumexp(AlphaPosterior.from_model(model, prior).log_masses)
    fitted = sum(
        factor.posterior.compute_log_marginal_likelihood() for factor in _list_dirichlet_factors(model)
    )
    return model.compute_feature_log_marginal() - fitted + integral


def _list_dirichlet_factors(model: Model) -> list[Factor]:
    return [factor for factor in model.factors if factor.posterior.get_dirichlet_counts() is not None]


def _build_likelihood(factor: Factor, learn_base: bool) -> Callable[[float], np.ndarray]:
    """Return the function from alpha to the log marginal likelihood of each of the factor's distributions."""
    counts = factor.posterior.statistics.counts
    layout = factor.posterior.layout
    if not layout.size:
        return lambda alpha: np.zeros(0)
    classes, features = np.nonzero(counts)
    values = counts[classes, features]
    distributions = layout.column_indices
    sizes = np.bincount(distributions)
    totals = np.add.reduceat(counts, layout.starts, axis=1)
    evidence = BaseEvidence(counts, layout.starts)

    def compute_log_likelihoods(alpha: float) -> np.ndarray:
        result = -log_rising(alpha * sizes, totals).sum(axis=0)
        pseudo_counts = np.full(layout.size, alpha)
        if learn_base:
            pseudo_counts = evidence.fit_alpha(alpha * sizes[distributions])
            result += evidence.compute_log_occam_factors(pseudo_counts)
        terms = log_rising(pseudo_counts[features], values)
        return result + np.bincount(distributions[features], terms, len(sizes))

    return compute_log_likelihoods


def _compute_normal_log_density(deviation: np.ndarray | float, sd: float) -> np.ndarray:
    return -np.square(deviation / sd) / 2 - np.log(np.sqrt(2 * np.pi) * sd)


def _shuffle_levels(level_count: int, column_count: int) -> np.ndarray:
    """Return a Latin hypercube of probabilities, (levels, columns)."""
    levels = (np.arange(level_count)[:, None] + np.full(column_count, 0.5)) / level_count
    return np.random.default_rng(0).permuted(levels, axis=0)


def _fit_shared_alpha(likelihood: Callable[[float], np.ndarray], prior: Hierarchical) -> AlphaPosterior:
    from scipy.optimize import minimize_scalar

    def compute_log_density(log_alpha: float) -> float:
        log_prior = _compute_normal_log_density(log_alpha - np.log(prior.median), prior.log_sd)
        return likelihood(log_alpha).sum() + log_prior

    bounds = (-_MAX_LOG_ALPHA, _MAX_LOG_ALPHA)
    mode = minimize_scalar(lambda log_alpha: -compute_log_density(log_alpha), bounds=bounds).x
    below, peak, above = (compute_log_density(mode + step * _DIFFERENCE_STEP) for step in (-1, 0, 1))
    sd = max((2 * peak - below - above) / _DIFFERENCE_STEP**2, prior.log_sd**-2) ** -0.5
    # A sinh grid is dense at the mode, and reaches far into the tails.
    grid = _SINH_GRID[np.abs(mode + sd * np.sinh(_SINH_GRID)) <= _MAX_LOG_ALPHA]
    log_alphas = mode + sd * np.sinh(grid)
    log_widths = np.log(sd * np.cosh(grid) * _SINH_STEP)
    return AlphaPosterior(log_alphas, list(map(compute_log_density, log_alphas)) + log_widths)


def _fit_column_alphas(
    likelihood: Callable[[float], np.ndarray], prior: Hierarchical, factors: list[Factor]
) -> AlphaPosterior:
    from scipy.interpolate import CubicSpline

    # A matrix of word counts is one distribution, which the index of its first column identifies.
    owners = np.full(factors[0].training.width, -1)
    distribution_owners = []
    for factor in (factor for factor in factors if factor.posterior.layout.size):
        layout = factor.posterior.layout
        columns = factor.encoding.get_feature_columns()
        distribution_owners += columns[layout.starts].tolist()
        owners[columns] = columns[layout.starts][layout.column_indices]
    units, unit_indices = np.unique(np.array(distribution_owners, dtype=int), return_inverse=True)
    if len(units) > MAX_COLUMN_COUNT:
        raise ValueError(f"by_column=True takes at most {MAX_COLUMN_COUNT:,} columns, not {len(units):,}.")
    log_median = np.log(prior.median)
    knots = _COLUMN_GRID[::5]
    spline = CubicSpline(knots, [np.bincount(unit_indices, likelihood(log_median + knot)) for knot in knots])
    # The likelihood of a text is narrower than a step of the grid, so it is averaged over the step.
    offsets = np.arange(-2, 3) / 5 * _COLUMN_STEP
    log_likelihoods = reduce(np.logaddexp, (spline(_COLUMN_GRID + offset) for offset in offsets)) - np.log(5)
    peaks = log_likelihoods.max(axis=0)
    likelihoods = np.exp(log_likelihoods - peaks)  # (grid, units)

    high = min(_COLUMN_GRID[-1], 6 * prior.log_sd)
    low = -high
    max_tau = _MAX_TAU
    for _ in range(3):  # each round narrows the grid to where the posterior is
        means = low + (high - low) * _CELL_CENTRES
        taus = max_tau * _CELL_CENTRES
        kernels = softmax(-(((_COLUMN_GRID - means[:, None, None]) / taus[:, None]) ** 2) / 2, axis=2)
        marginals = np.maximum(kernels @ likelihoods, 1e-300)  # (means, taus, units)
        mean_step = means[1] - means[0]
        log_masses = np.log(marginals).sum(axis=2) + peaks.sum() + np.log(2 * mean_step * (taus[1] - taus[0]))
        log_masses += _compute_normal_log_density(means[:, None], prior.log_sd)
        log_masses += _compute_normal_log_density(taus, 1)
        mean_indices, tau_indices = np.nonzero(log_masses > log_masses.max() - _NEGLIGIBLE_LOG_DENSITY)
        low = means[mean_indices.min()] - mean_step
        high = means[mean_indices.max()] + mean_step
        max_tau = taus[tau_indices.max()] + taus[1]
    weights = softmax(log_masses)[..., None] / marginals
    cdf = np.cumsum(likelihoods * np.tensordot(kernels, weights, ((0, 1), (0, 1))), axis=0)
    levels = np.vstack([np.full(len(units), 0.5), _shuffle_levels(QUANTILE_COUNT, len(units))])
    quantiles = np.array([_COLUMN_GRID[(cdf < level).sum(axis=0)] for level in levels])
    column_alphas = np.ones((len(levels), len(owners)))
    column_alphas[:, owners >= 0] = np.exp(log_median + quantiles)[:, units.searchsorted(owners[owners >= 0])]
    return AlphaPosterior(log_median + means, logsumexp(log_masses, axis=1), column_alphas)
