"""The sampling error of a statistic, from each row's influence on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

_ONE = 1 - 1e-9  # less a rounding error


class Estimate(NamedTuple):
    """A statistic and its interval. To first order, its error is the sum of the rows' `influence`."""

    value: float
    lower: float
    upper: float
    influence: np.ndarray


UNDEFINED = Estimate(np.nan, np.nan, np.nan, np.array(np.nan))


@dataclass(frozen=True, eq=False)
class Sample:
    """The evaluated rows. Cross-validation lists each once for every repeat.

    Attributes
    ----------
    rows, labels, weights : ndarray of shape (row_count,)
        Each row's index in the caller's `X`, its class index, and its weight.
    frequencies : ndarray of shape (row_count,), or None
        The number of independent observations that a row represents: below 1 for a duplicate. None means 1.
    units, groups : ndarray of shape (row_count,), or None
        Indices that are equal for the rows of one observation, and for those of one group.
    prob : float
        The probability mass of the intervals.
    inflation : float
        The factor by which the variance exceeds that of a fixed model's predictions.
    """

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    frequencies: np.ndarray | None
    units: np.ndarray | None
    groups: np.ndarray | None
    prob: float
    inflation: float = 1.0

    def __getitem__(self, indices: np.ndarray) -> Sample:
        arrays = ("rows", "labels", "weights", "frequencies", "units", "groups")
        present = (name for name in arrays if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name)[indices] for name in present})

    @cached_property
    def proportions(self) -> np.ndarray:
        """The weights, scaled to sum to 1."""
        return self.weights / self.weights.sum()

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective number of observations, regardless of groups."""
        return 1 / self.sum_unit_powers(self.proportions)

    @cached_property
    def has_groups(self) -> bool:
        """Whether there are several groups. The rows of a single group, such as one site, are independent."""
        return self.groups is not None and bool(np.ptp(self.groups))

    @cached_property
    def cluster_count(self) -> float:
        """The effective number of groups, or else of observations; at least 2."""
        return max(1 / self._sum_cluster_powers(self.proportions), 2)

    def sum_unit_powers(self, values: np.ndarray, power: int = 2) -> float:
        """Return the sum over the independent observations of their total of `values`, to an even `power`."""
        scaled = values if self.frequencies is None else values / self.frequencies ** (1 - 1 / power)
        return _sum_powers(scaled, self.units, power)

    def _sum_cluster_powers(self, values: np.ndarray, power: int = 2) -> float:
        return (
            _sum_powers(values, self.groups, power)
            if self.has_groups
            else self.sum_unit_powers(values, power)
        )

    def compute_variance(self, influence: np.ndarray) -> float:
        """Return the variance of the sum of `influence`. Groups never lower it."""
        between_groups = self._sum_cluster_powers(influence) if self.has_groups else 0
        return self.inflation * max(self.sum_unit_powers(influence), between_groups)

    def _compute_quantile(self, influence: np.ndarray) -> float:
        """Return the half-width of an interval in standard errors, with Bessel's correction.

        It is Student's t with Satterthwaite's degrees of freedom, which fall if a few clusters dominate.
        One observation has no variance estimate, and gives NaN.
        """
        if self.effective_size * _ONE <= 1:
            return np.nan
        count = self.cluster_count
        squared_total = self._sum_cluster_powers(influence) ** 2
        dispersion = (
            self._sum_cluster_powers(influence, 4) / squared_total - 1 / count if squared_total else 0
        )
        freedom = 1 / max(dispersion / 2, 1 / (count - 1))
        return float(stdtrit(freedom, (1 + self.prob) / 2) * np.sqrt(count / (count - 1)))

    def estimate_normal(self, value: float, influence: np.ndarray, min_variance: float = 0) -> Estimate:
        """Return `value` with a symmetric interval."""
        variance = max(self.compute_variance(influence), self.inflation * min_variance)
        margin = self._compute_quantile(influence) * np.sqrt(variance)
        return Estimate(value, value - margin, value + margin, influence)

    def estimate_difference(self, first: Estimate, second: Estimate) -> Estimate:
        """Return the paired difference of two statistics of these rows."""
        if not np.isfinite([first.value, second.value]).all():
            return UNDEFINED
        return self.estimate_normal(first.value - second.value, first.influence - second.influence)

    def estimate_rate(self, is_success: np.ndarray, is_trial: np.ndarray | bool = True) -> Estimate:
        """Return the weighted proportion of `is_success` among the rows of the mask `is_trial`."""
        weights = self.weights * is_trial
        if not (total := weights.sum()):
            return UNDEFINED
        weights /= total
        rate = float(weights @ is_success)
        return self.estimate_proportion(rate, weights * (is_success - rate), weights)

    def estimate_proportion(self, value: float, influence: np.ndarray, weights: np.ndarray) -> Estimate:
        """Return `value` with the Clopper-Pearson interval at its effective sample size (Korn and Graubard).

        At 0 or 1 the variance does not give that size, so it is the one of `weights`, which sum to 1.
        """
        tail = (1 - self.prob) / 2
        value = min(round(value, 14), 1)
        variance = self.compute_variance(influence)
        is_degenerate = value in (0, 1) or variance < 1e-24
        size = 1 / self.compute_variance(weights) if is_degenerate else value * (1 - value) / variance
        if self.has_groups and not is_degenerate:
            size *= (ndtri(tail) / self._compute_quantile(influence)) ** 2
        successes = size * value
        failures = size * (1 - value)
        # A fraction of one failure, as when one refit errs, does not exclude a proportion of 1.
        lower = betaincinv(successes, failures + 1, tail) if successes > _ONE else 0.0
        upper = betaincinv(successes + 1, failures, 1 - tail) if failures > _ONE else 1.0
        return Estimate(value, lower, upper, influence)

    def estimate_loss(self, losses: np.ndarray, error_size: float) -> Estimate:
        """Return the mean of non-negative `losses`, with an interval on the scale of its logarithm.

        A small sample often lacks the rare large losses. So the upper bound is that of the sample with one
        more loss, of `error_size`, as in Fay and Feuer's interval for a weighted sum of rare events.
        """
        mean = float(self.proportions @ losses)
        influence = self.proportions * (losses - mean)
        variance = self.compute_variance(influence)
        quantile = self._compute_quantile(influence)
        design_effect = variance / (self.inflation * self.sum_unit_powers(influence)) if variance else 1
        size = self.effective_size / design_effect
        increment = error_size / size
        lower = mean * np.exp(-quantile * np.sqrt(variance) / mean) if mean else 0.0
        excess = max(error_size - mean, 0) / size
        upper = (mean + increment) * np.exp(quantile * np.sqrt(variance + excess**2) / (mean + increment))
        return Estimate(mean, lower, upper, influence)


def _sum_powers(values: np.ndarray, clusters: np.ndarray | None, power: int) -> float:
    totals = (values if clusters is None else np.bincount(clusters, values)) ** (power // 2)
    return float(totals @ totals)
