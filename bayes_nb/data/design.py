"""Estimators of design effects.

A design effect (Kish 1965) is the true variance of a mean, divided by its variance under independent rows.
Feature effects divide their counts by it. `SamplingDesign`, in statistics.py, accumulates the inputs.

Weights     The statistics under the squared weights give the variance of a weighted mean.
Groups      Each group is hashed by its name to one of up to 256 bins, also when its rows come in several
            batches. The variance between the bins is the random groups estimate (Wolter 2007).
Duplicates  Sums do not show them, so `schema/observations.py` searches a sample of the rows later.
Tails       That sample also gives the kurtosis of each measurement, which sets the error of its variance.
"""

from dataclasses import dataclass

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Averages
from bayes_nb.families.entries import subtract_counts
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.special import divide_safely

# A sample of n rows underestimates heavy tails, so the excess kurtosis is multiplied by 1 + this / √n. The
# value was chosen for the coverage on Student's t, on lognormal columns and on those of spambase.
_KURTOSIS_INFLATION = 80
_POOLED_GROUP_COUNT = 10  # with this many groups, a class's estimate and the pooled one have equal weights


@dataclass(frozen=True, eq=False)
class DesignEffects(Arrays):
    """The design effects of `rows` (weights and overdispersion) and of `groups`, which multiply.

    Both are estimates with `freedom` degrees of freedom. `tails` is the design effect of a measurement's
    variance, and not of its mean.
    """

    rows: np.ndarray
    groups: np.ndarray
    freedom: np.ndarray
    tails: np.ndarray


def compute_effective_sizes(data: Dataset, unit_weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the effective sample size of each class's mean of `values`, (rows, values).

    `unit_weights` are the weights of the independent observations that the rows belong to. Within groups,
    one intraclass correlation is estimated for all classes.
    """
    labels = data.labels
    weights = data.weights
    totals = data.class_counts
    class_count = len(totals)
    squares = np.bincount(labels, weights * unit_weights, class_count)
    if data.groups is not None:
        means = divide_safely(sum_by_index(labels, weights[:, None] * values, class_count), totals[:, None])
        residuals = weights[:, None] * (values - means[labels])
        keys = np.unique(data.groups, return_inverse=True)[1] * class_count + labels
        keys, group_indices = np.unique(keys, return_inverse=True)
        group_squares = np.bincount(keys % class_count, np.bincount(group_indices, weights) ** 2, class_count)
        # Bessel's correction, for the estimated class means.
        correction = max(1 - class_count / len(keys), 1e-9)
        between_groups = (sum_by_index(group_indices, residuals, len(keys)) ** 2).sum() / correction
        variance = (residuals**2).sum() / (weights @ weights)
        excess = np.maximum(group_squares - squares, 0)
        covariance = np.array(between_groups - variance * squares.sum())
        correlation = divide_safely(covariance, variance * excess.sum(), default=1)
        squares = squares + (np.clip(correlation, 0, 1) if len(keys) > class_count else 1) * excess
    return divide_safely(totals**2, squares)


def estimate_label_effect(data: Dataset) -> float:
    """Return the design effect of the class proportions: above 1 if labels are correlated within groups."""
    if data.groups is None:
        return 1.0
    residuals = np.eye(len(data.classes))[data.labels]
    residuals -= residuals.mean(axis=0)
    groups, group_indices = np.unique(data.groups, return_inverse=True)
    group_squares = (sum_by_index(group_indices, residuals, len(groups)) ** 2).sum()
    row_squares = (residuals**2).sum()
    return group_squares / row_squares if group_squares > row_squares else 1.0


def estimate_tail_effect(
    values: np.ndarray, averages: Averages, data: Dataset, unit_weights: np.ndarray
) -> np.ndarray:
    """Return (kurtosis - 1) / 2 for each column of `values`, which are the encoded rows of `data`.

    That is 1 for a normal column. An estimate below 1, or within a standard error of it, becomes 1.
    """
    weights = data.weights / data.weights.sum()
    sample_size = data.weights.sum() / (weights @ unit_weights)
    variance = divide_safely(averages.squares.sum(axis=0), averages.size.sum(axis=0))
    squares = divide_safely((values - averages.mean[data.labels]) ** 2, variance)
    deviations = (
        squares - divide_safely(divide_safely(averages.squares, averages.size), variance)[data.labels]
    )
    variance_of_squares = divide_safely(
        weights @ np.nan_to_num(deviations) ** 2, weights @ ~np.isnan(deviations)
    )
    excess = np.maximum(variance_of_squares / 2 - (1 + np.sqrt(6 / sample_size)), 0)
    return 1 + excess * (1 + _KURTOSIS_INFLATION / np.sqrt(sample_size))


def estimate_group_effect(
    binned: Averages, unit_variance: np.ndarray, row_effect: np.ndarray, group_counts: np.ndarray
) -> np.ndarray:
    """Return the design effect of each class against the rest, (classes, features).

    `binned` is (classes, bins, features), and `group_counts` are effective numbers of groups.
    """
    size = binned.size.sum(axis=1)
    deviations = binned.mean - divide_safely(binned.total.sum(axis=1), size)[:, None]
    # Leverage correction: a large bin moves its class's mean towards itself, which shrinks its residual.
    residuals = (
        binned.size
        * deviations
        * np.sqrt(divide_safely(size[:, None], subtract_counts(size[:, None], binned.size)))
    )
    independent = unit_variance * size
    # The sandwich estimate allows for groups with several classes, but is noisy for a class of few groups.
    class_scale = divide_safely(1, size)
    rest_scale = divide_safely(1, subtract_counts(size.sum(axis=0), size))
    contrasts = residuals * class_scale[:, None] - (residuals.sum(axis=0) - residuals) * rest_scale[:, None]
    expected = (
        independent * class_scale**2 + subtract_counts(independent.sum(axis=0), independent) * rest_scale**2
    )
    sandwich = divide_safely((contrasts**2).sum(axis=1), expected)
    replicated = independent[group_counts > 1.001].sum(axis=0)
    pooled = divide_safely((residuals**2).sum(axis=(0, 1)), replicated)
    weight = _compute_sandwich_weight(group_counts)
    # Where the variance between groups cannot be estimated, each group is one observation.
    max_effect = divide_safely(size / row_effect, group_counts[:, None])
    return np.maximum(np.where(replicated > 0, weight * sandwich + (1 - weight) * pooled, max_effect), 1)


def compute_group_freedom(group_counts: np.ndarray) -> np.ndarray:
    """Return Satterthwaite's degrees of freedom for `estimate_group_effect`, (classes, 1).

    They are lower for a class of very few groups, one of which may hold a skewed column's rare large value.
    """
    weight = _compute_sandwich_weight(group_counts)
    pooled = max(np.maximum(group_counts - 1, 0).sum(), 1)
    mixture = 1 / (weight * (1 - weight) / _POOLED_GROUP_COUNT + (1 - weight**2) / pooled)
    return np.minimum(mixture, np.maximum(2 * group_counts[:, None] - 1, 1))


def _compute_sandwich_weight(group_counts: np.ndarray) -> np.ndarray:
    """Return the weight of the sandwich estimate for each class, (classes, 1)."""
    freedom = np.maximum(np.minimum(group_counts, group_counts.sum() - group_counts) - 1, 0)[:, None]
    return freedom / (freedom + _POOLED_GROUP_COUNT)
