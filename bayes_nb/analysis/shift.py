"""Whether a batch could be a mixture of the training classes, judged by the mean of each feature.

A fitted family matches the mean of each column, level and word, even where its shape is misspecified. So a
mean that no mixture of the classes gives shows a shift in more than the class proportions.
"""

import numpy as np

from bayes_nb.data.table import Table
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.special import divide_safely

_MAX_FEATURE_COUNT = 256
_SIMULATED_ROW_COUNT = 2000
_MIN_ROWS_PER_CLASS = 20
# A shift is reported only if it is both significant and large.
_MIN_Z_SCORE = 5.0
_MIN_EFFECT_SIZE = 0.25  # in standard deviations


def find_shifted_feature(
    model: Model,
    table: Table,
    membership: np.ndarray,
    estimate: np.ndarray,
    sample_size: float,
    class_sizes: np.ndarray,
    rng: np.random.Generator,
) -> str | None:
    """Return a phrase that describes the most significant shift, or None if no feature has clearly shifted.

    `membership`, (rows, classes), sums to 1. Its class totals differ from `estimate` if the model is
    miscalibrated, and a mean must be far from what either gives. `sample_size` and `class_sizes` are the
    effective sample sizes of the batch and of each training class.
    """
    max_z = _MIN_Z_SCORE
    failure = None
    weights = membership.sum(axis=1)
    for full_factor in model.nonempty_factors:
        factor = full_factor.select_most_frequent(_MAX_FEATURE_COUNT)
        values = _expand_values(factor, factor.encode_dense(table))
        class_means, class_variances, sizes = _estimate_class_moments(factor, model, class_sizes, rng)
        is_present = ~np.isnan(values)
        values = np.where(is_present, values, 0)
        present_weight = weights @ is_present
        proportions = divide_safely(
            membership.T @ is_present, present_weight
        )  # among the rows that have the feature
        observed = divide_safely(weights @ values, present_weight)
        expected = (proportions * class_means).sum(axis=0)
        rescaled = proportions * divide_safely(estimate, membership.sum(axis=0))[:, None]
        corrected = divide_safely((rescaled * class_means).sum(axis=0), rescaled.sum(axis=0))
        expected = np.median([expected, corrected, observed], axis=0)  # the nearest value between the two
        variance = np.maximum(
            divide_safely(weights @ (is_present * (values - observed) ** 2), present_weight),
            (proportions * (class_variances + (class_means - expected) ** 2)).sum(axis=0),
        )
        rounding_error = 1e-9 * np.abs(expected)
        effect_size = divide_safely(np.abs(observed - expected), np.sqrt(variance) + rounding_error)
        # A small class gives an imprecise variance: Welch's t, as a normal deviate by Wallace's formula.
        class_errors = proportions**2 / sizes[:, None]
        error = 1 / sample_size + class_errors.sum(axis=0)
        freedom = divide_safely(error**2, (1 / sizes) @ class_errors**2, default=1)
        z = np.sqrt(freedom * np.log1p(effect_size**2 * present_weight / (error * freedom)))
        z = np.where(_get_testable_mask(factor) & (effect_size > _MIN_EFFECT_SIZE), z, 0)
        if z[index := z.argmax()] > max_z:
            max_z = z[index]
            direction = "higher" if observed[index] > expected[index] else "lower"
            label = factor.labels[factor.posterior.reported_features][index]
            failure = (
                f"the batch's mean of {label!r} is {effect_size[index]:.1f} standard deviations {direction} "
                "than its classes would give"
            )
    return failure


def _get_testable_mask(factor: Factor) -> np.ndarray:
    """Exclude the feature that pools all other words: new rows always hold fewer rare training words."""
    is_single = (
        True if factor.index_map is None else np.bincount(factor.index_map[factor.index_map >= 0]) == 1
    )
    return (factor.posterior.is_informative & is_single)[factor.posterior.reported_features]


def _expand_values(factor: Factor, rows: np.ndarray | SparseRows) -> np.ndarray:
    """Return (rows, reported features), with levels as indicators and NaN for a missing value."""
    layout = factor.posterior.layout
    rows = rows.to_dense(len(layout.starts)) if isinstance(rows, SparseRows) else rows
    if factor.family.support != "levels":
        return factor.posterior.decode_values(rows).astype(float)
    codes = rows[:, layout.column_indices]
    return np.where(codes < 0, np.nan, codes == np.arange(layout.size))


def _estimate_class_moments(
    factor: Factor, model: Model, class_sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means and variances, (classes, features), and the effective sample size of each class's."""
    posterior = factor.posterior
    if factor.family.has_length:  # unsmoothed, as smoothing moves mass from common words to rare ones
        means = divide_safely(posterior.statistics.counts, model.statistics.class_counts[:, None])
        return means, means, class_sizes
    class_count = len(class_sizes)
    rows_per_class = max(_SIMULATED_ROW_COUNT // class_count, _MIN_ROWS_PER_CLASS)
    labels = np.repeat(np.arange(class_count), rows_per_class)
    with np.errstate(all="ignore"):  # a vague posterior can overflow, and then detects no shift
        rows = posterior.simulate_rows(posterior.draw_parameters(rng, 1), labels, np.zeros_like(labels), rng)
        values = _expand_values(factor, rows).reshape(class_count, rows_per_class, -1)
        # A draw is as far from the fitted parameters as those are from the truth, which doubles the variance.
        return values.mean(axis=1), values.var(axis=1), 1 / (2 / class_sizes + 1 / rows_per_class)
