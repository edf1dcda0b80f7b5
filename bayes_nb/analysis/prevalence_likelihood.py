"""The likelihood of a batch's class proportions, from the mean of its rows' summary statistics.

A row's summary statistics start with g, its class probabilities under provisional proportions.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri

from bayes_nb.calibration.conformal import ConformalScores
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely

_DRAW_COUNT = 4000
_WARM_UP_COUNT = 200
# The labelled rows also fitted the model and its calibration, so their means vary more than those of new
# rows would. This factor was chosen for the coverage in benchmarks/unlabelled.py.
_REUSE_VARIANCE_INFLATION = 1.6
# The least standard deviation within a class, relative to a probability's range: an observed error rate of
# zero does not imply a true one of zero.
_MIN_RELATIVE_SD = 0.03
_SIGNIFICANCE_LEVEL = 1e-3
# From each diagnostic of misspecification to its allowance. Chosen for the coverage in the same benchmark.
_ATTENUATION_PER_CORRELATION = 0.5
_CONFUSION_PER_CORRELATION = 0.35
_CONFUSION_PER_PRIOR_SENSITIVITY = 2.0


def compute_posterior(ratios: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Return the class probabilities of rows with these likelihood `ratios`, (rows, classes)."""
    return ratios * proportions * divide_safely(np.ones(len(ratios)), ratios @ proportions)[:, None]


def compute_summary_statistics(ratios: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Return each row's g; then, for the goodness-of-fit test, its `ratios` and their sum of squares."""
    squares = np.einsum("ik,ik->i", ratios, ratios)
    return np.column_stack([compute_posterior(ratios, proportions), ratios, squares])


@dataclass(frozen=True)
class PrevalenceLikelihood:
    """The distribution of the summary statistics in each class, estimated from about `counts` rows of it.

    Row i of `values` has the weight `membership[i, k]` in class k, whose mean is `means[k]`.
    `extra_covariance` is that of the mean of g, from uncertainty that `counts` do not cover.
    """

    values: np.ndarray
    membership: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    extra_covariance: np.ndarray | float = 0.0

    @classmethod
    def from_batch(
        cls, values: np.ndarray, weights: np.ndarray, proportions: np.ndarray, counts: np.ndarray
    ) -> Self:
        """Assume a correct model, so that the batch weighted by a class's probabilities is a sample of it."""
        membership = _normalize_columns(values[:, : len(proportions)] * weights[:, None])
        means = membership.T @ values
        mean_proba = means[:, : len(proportions)]
        mean_proba += proportions - proportions @ mean_proba  # probabilities average to their prior
        return cls(values, membership, means, counts + 1)

    def attenuate_differences(self, proportions: np.ndarray, reliability: float) -> Self:
        """Return a copy whose differences between class means are multiplied by `reliability`."""
        centre = proportions @ self.means
        return replace(self, means=centre + reliability * (self.means - centre))

    def add_misspecification(self, correlation: float, prior_sensitivity: float) -> Self:
        """Return a copy that allows for the errors that these two diagnostics suggest.

        Correlated features make the classes look further apart than they are. In addition, each class may
        be confused with others, in an unknown direction.
        """
        uniform = np.full(len(self.means), 1 / len(self.means))
        rate = _CONFUSION_PER_CORRELATION * correlation + _CONFUSION_PER_PRIOR_SENSITIVITY * prior_sensitivity
        reliability = 1 - _ATTENUATION_PER_CORRELATION * min(correlation, 1)
        covariance = rate**2 * (np.diag(uniform) - np.outer(uniform, uniform))
        return replace(self.attenuate_differences(uniform, reliability), extra_covariance=covariance)

    def add_labelled_rows(
        self, labelled: ConformalScores, proportions: np.ndarray, prior_strength: float
    ) -> Self:
        """Return a copy updated by left-out scores, against which `self` weighs `prior_strength` rows."""
        values = compute_summary_statistics(softmax(labelled.log_likelihoods.copy()), proportions)
        membership = _normalize_columns(np.eye(len(proportions))[labelled.labels] * labelled.weights[:, None])
        kish_sizes = divide_safely(membership.sum(axis=0), (membership**2).sum(axis=0))
        counts = kish_sizes if labelled.effective_counts is None else labelled.effective_counts
        data_weight = counts / (counts + prior_strength)
        updated = type(self)(
            np.vstack([self.values, values]),
            np.vstack([self.membership * (1 - data_weight), membership * data_weight]),
            self.means + data_weight[:, None] * (membership.T @ values - self.means),
            (counts + 1) / _REUSE_VARIANCE_INFLATION,
        )
        # Leaving a row out lowers its true class's score, so an uninformative model's scores are negatively
        # associated with the labels, as those of new rows are not. The trace is 1 under independence.
        return updated if np.trace(updated.means) > 1 else updated.attenuate_differences(proportions, 0)

    def draw_proportions(
        self, observed: np.ndarray, sample_size: float, initial: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return posterior draws, (draws, classes), given the `observed` mean of g.

        The covariance depends on the proportions, so a short pilot run sets it.
        """
        draws = initial[None]
        tilted = self
        g = slice(len(initial))
        means = self.means[:, g]
        ranges = np.maximum(np.ptp(self.values, axis=0), _MIN_RELATIVE_SD)
        for draw_count in _DRAW_COUNT // 8, _DRAW_COUNT:
            covariance = tilted._compute_covariance(draws, sample_size, ranges)[g, g] + self.extra_covariance
            scaled_means = np.linalg.solve(covariance, means.T).T
            draws = draw_normal_on_simplex(
                scaled_means @ means.T, scaled_means @ observed, draws[-1], _WARM_UP_COUNT + draw_count, rng
            )[_WARM_UP_COUNT:]
            proportions = draws.mean(axis=0)
            slope = np.linalg.solve(covariance, observed - proportions @ means)
            scales = 1 / sample_size + proportions / self.counts
            tilted = self._tilt_membership(np.outer(self.values[:, g] @ slope, scales) / 2)
        return draws

    def is_consistent(self, observed: np.ndarray, sample_size: float, draws: np.ndarray) -> bool:
        """Return True if any drawn proportions fit the `observed` mean statistics, by a chi-squared test."""
        residuals = draws @ self.means - observed
        precision = np.linalg.inv(self._compute_covariance(draws, sample_size))
        distances = (residuals @ precision * residuals).sum(axis=1)
        return distances.min() <= chdtri(len(observed) - 2, _SIGNIFICANCE_LEVEL)

    def _compute_covariance(
        self, draws: np.ndarray, sample_size: float, ranges: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return the covariance of the batch's mean about `draws @ means`, averaged over the `draws`."""
        scales = draws.mean(axis=0) / sample_size + (draws**2).mean(axis=0) / self.counts
        centres = self.membership.T @ self.values
        squares = (self.values.T * (self.membership @ scales)) @ self.values
        floor = (_MIN_RELATIVE_SD * ranges) ** 2 * scales.sum() * np.eye(len(squares))
        return squares - (centres.T * scales) @ centres + floor

    def _tilt_membership(self, log_factors: np.ndarray) -> Self:
        """Return a copy with `membership` multiplied by exp(`log_factors`).

        Where no proportions fit the batch, the class means must be in error, and so must their variances, as
        with a binomial rate. The variances halfway to the means that would fit approximate the likelihood.
        """
        centred = log_factors - (self.membership * log_factors).sum(axis=0)
        return replace(self, membership=_normalize_columns(self.membership * np.exp(np.clip(centred, -1, 1))))


def _normalize_columns(weights: np.ndarray) -> np.ndarray:
    return divide_safely(weights, weights.sum(axis=0))


@kernel
def draw_normal_on_simplex(
    precision: np.ndarray, linear: np.ndarray, initial: np.ndarray, draw_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a Markov chain on the simplex, with the log density linear · s - s · precision · s / 2.

    Each step moves mass from one class to another by slice sampling (Neal 2003). Along that line the density
    is normal, so the slice is known exactly.
    """
    size = len(initial)
    state = initial.copy()
    draws = np.empty((draw_count, size))
    gradient = linear - (precision * state).sum(axis=1)
    for draw in range(draw_count):
        for i in range(size):
            j = (i + 1 + int(rng.random() * (size - 1))) % size
            curvature = max(precision[i, i] + precision[j, j] - 2 * precision[i, j], 1e-9)
            mode = (gradient[i] - gradient[j]) / curvature
            radius = np.sqrt(mode**2 + 2 * rng.exponential() / curvature)
            lower = max(mode - radius, -state[i])
            upper = min(mode + radius, state[j])
            step = lower + (upper - lower) * rng.random()
            state[i] += step
            state[j] -= step
            for k in range(size):
                gradient[k] -= step * (precision[i, k] - precision[j, k])
        draws[draw] = state
    return draws
