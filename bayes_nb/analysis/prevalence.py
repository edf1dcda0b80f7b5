"""The proportion of each class in a batch of unlabelled rows, assuming label shift since training.

1. EM on the model's probabilities gives provisional proportions (Saerens, Latinne and Decaestecker 2002).
2. Under those each row has probabilities g. Their mean over the batch is nearly normal about
   Σ proportion · E[g | class], which is the equation of adjusted counting (Bella et al. 2010).
3. E[g | class] comes from the left-out scores of labelled rows, and from the model itself where they are few.
   Its error is added to that of the batch. For a model of MCMC draws, the draws give that error directly.
4. Proportions are drawn from that likelihood under a uniform prior, at a cost independent of batch size.
5. With neither labelled rows nor calibration to correct the model, the interval also allows for confusion
   between the classes, according to two diagnostics of misspecification.
6. If the batch contradicts label shift, the estimate is the mean probability, and the interval spans both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayes_nb.analysis.prevalence_likelihood import (
    PrevalenceLikelihood,
    compute_posterior,
    compute_summary_statistics,
)
from bayes_nb.analysis.shift import find_shifted_feature
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.design import compute_effective_sizes
from bayes_nb.data.statistics import SamplingDesign
from bayes_nb.data.table import Table
from bayes_nb.families.entries import REMAINDER_COLUMN
from bayes_nb.fit import Fit
from bayes_nb.model.model import Model
from bayes_nb.model.predictor import Predictor
from bayes_nb.model.sampled import SampledModel
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import single_blas_thread
from bayes_nb.schema.observations import RepeatRule, compute_observation_weights

_EM_STEP_COUNT = 50
_MAX_SUBSAMPLE_SIZE = 2000  # only the mean probabilities use the whole batch
# The model's E[g | class] weighs as this many labelled rows of the class. The weak value applies to an
# uncalibrated model, and in the test of the assumption.
_PRIOR_STRENGTH = 20.0
_WEAK_PRIOR_STRENGTH = 2.0
_MIN_ROWS_PER_CLASS = 5
_FEATURE_SUBSET_COUNT = 8
_SENSITIVITY_ALPHA_SCALE = 0.1


class BatchEstimate(NamedTuple):
    """The proportions with their lower and upper bounds, (3, classes), by each method."""

    label_shift: np.ndarray
    mean_probability: np.ndarray
    failure: str | None  # why the assumption of label shift fails, if it clearly does


def compute_unit_weights(fit: Fit, batch: Dataset) -> np.ndarray:
    """Return the weight of each row's independent observation. Equal weights count only as frequencies."""
    weight_type = fit.settings.repeat_rule.declared_weight_type or "auto"
    if np.ptp(batch.weights) or (weight_type == "frequency" and batch.weights[0] > 1):
        return compute_observation_weights(batch, fit.statistics, RepeatRule(weight_type=weight_type))
    return batch.weights


@single_blas_thread
def estimate_batch(fit: Fit, batch: Dataset, units: np.ndarray, prob: float) -> BatchEstimate:
    """Estimate the proportions of a `batch` of one placeholder class, whose unit weights are `units`."""
    rng = np.random.default_rng(fit.settings.seed)
    model = _get_predictor_of_all_classes(fit)
    all_ratios = model.compute_likelihood_ratios(batch.table)
    class_count = all_ratios.shape[1]
    if class_count == 1:
        return BatchEstimate(np.ones((3, 1)), np.ones((3, 1)), None)
    all_weights = batch.weights / batch.weights.sum()
    # The classes are unknown, so their clustering within groups lowers the effective sample size too.
    batch_size = float(compute_effective_sizes(batch, units, all_ratios)[0])

    indices, weights = _subsample_rows(all_weights, np.ceil(batch.weights / units), rng)
    subsample_size = min(batch_size, len(indices))
    table = batch.table[indices]
    ratios = all_ratios[indices]
    initial = _run_em(ratios, weights, subsample_size)
    values = compute_summary_statistics(ratios, initial)

    counts = fit.statistics.class_counts if fit.conformal else _compute_effective_class_sizes(fit)
    implied = PrevalenceLikelihood.from_batch(values, weights, initial, counts)
    test_likelihood = implied
    if fit.conformal is not None:
        test_likelihood = implied.add_labelled_rows(fit.conformal, initial, _WEAK_PRIOR_STRENGTH)
        strength = _PRIOR_STRENGTH if fit.hyperparameters.calibration else _WEAK_PRIOR_STRENGTH
        likelihood = implied.add_labelled_rows(fit.conformal, initial, strength)
    elif isinstance(model, SampledModel):
        covariance = _compute_draw_covariance(model, table, weights, initial)
        covariance *= fit.statistics.class_counts.sum() / counts.sum()  # the draws assume independent rows
        likelihood = replace(implied, counts=np.full(class_count, np.inf), extra_covariance=covariance)
    else:
        reliability = _estimate_reliability(fit, counts.sum(), table, ratios, weights, rng)
        likelihood = implied.attenuate_differences(initial, reliability)
    observed = _compute_mean_posterior(all_ratios, all_weights, initial)
    draws = likelihood.draw_proportions(observed, batch_size, initial, rng)
    estimate = draws.mean(axis=0)
    intervals = [compute_interval(draws, prob)]

    failure = None
    if fit.draws is None or fit.draws.sites is None:  # sites are expected to differ in their features
        membership = compute_posterior(ratios, estimate) * weights[:, None]
        failure = find_shifted_feature(
            fit.density, table, membership, subsample_size, test_likelihood.counts, rng
        )
    if failure is None and not test_likelihood.is_consistent(weights @ values, subsample_size, draws):
        failure = "no mixture of the classes gives probabilities like those of the batch"
    if fit.conformal is None and isinstance(model, Model):
        # The diagnostics are imprecise, so they widen the interval and do not move the estimate.
        proba = values[:, :class_count]
        sensitivity = _compute_prior_sensitivity(model, table, proba, weights, initial)
        correlation = _estimate_correlation(model, table, proba, weights, subsample_size, rng)
        likelihood = likelihood.add_misspecification(correlation, sensitivity)
        intervals.append(
            compute_interval(likelihood.draw_proportions(observed, batch_size, initial, rng), prob)
        )

    proba = compute_posterior(all_ratios, np.exp(fit.predictor.log_class_prior))
    mean_proba = all_weights @ proba
    variance = all_weights @ (proba * (1 - proba))
    variance *= 1 / batch_size + class_count / test_likelihood.counts.sum()
    mean_interval = mean_proba + np.outer([-1, 1], ndtri((1 + prob) / 2) * np.sqrt(variance))
    return BatchEstimate(
        _span_intervals(estimate, intervals, batch_size),
        _span_intervals(mean_proba, [*intervals, mean_interval], batch_size),
        failure,
    )


def _span_intervals(estimate: np.ndarray, intervals: list[np.ndarray], batch_size: float) -> np.ndarray:
    """Return `estimate` and the bounds that span all `intervals`, as (3, classes)."""
    lower = np.min(intervals, axis=0)[0]
    upper = np.max(intervals, axis=0)[1]
    resolution = 0.5 / batch_size  # half a row
    lower[lower < resolution] = 0
    upper[upper > 1 - resolution] = 1
    return np.stack([estimate, lower, upper])


def _get_predictor_of_all_classes(fit: Fit) -> Predictor:
    """Return the predictor, with a uniform class prior if one is zero: that class may be in the batch."""
    if np.isfinite(log_priors := fit.predictor.log_class_prior).all():
        return fit.predictor
    settings = replace(fit.settings, class_prior=1 / len(log_priors))
    return replace(fit, settings=settings).predictor


def _compute_draw_covariance(
    model: SampledModel, table: Table, weights: np.ndarray, proportions: np.ndarray
) -> np.ndarray:
    """Return the covariance, over the model's draws, of the rows' mean probabilities under `proportions`."""
    means = np.zeros(model.get_class_prior_draws().shape)
    for chunk in model.iterate_batches(table):
        scores = chunk.log_joint - chunk.log_class_prior[:, None] + np.log(proportions)
        means += weights[chunk.indices] @ softmax(scores.reshape(-1, len(proportions))).reshape(scores.shape)
    return np.cov(means.T)


def _subsample_rows(
    weights: np.ndarray, frequencies: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of at most `_MAX_SUBSAMPLE_SIZE` rows, with `frequencies` expanded."""
    if frequencies.sum() <= _MAX_SUBSAMPLE_SIZE:
        indices = np.repeat(np.arange(len(weights)), frequencies.astype(int))
        return indices, (weights / frequencies)[indices]
    indices = np.sort(rng.choice(len(weights), _MAX_SUBSAMPLE_SIZE, p=weights))
    return indices, np.full(len(indices), 1 / len(indices))


def _compute_effective_class_sizes(fit: Fit) -> np.ndarray:
    statistics = fit.independent_statistics
    return (statistics.design or SamplingDesign()).compute_effective_sizes(statistics)


def _compute_mean_posterior(ratios: np.ndarray, weights: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    return proportions * (weights / (ratios @ proportions) @ ratios)


def _run_em(ratios: np.ndarray, weights: np.ndarray, sample_size: float) -> np.ndarray:
    """Return provisional proportions, with a pseudo-count of one for each class so that none is zero."""
    proportions = np.full(ratios.shape[1], 1 / ratios.shape[1])
    for _ in range(_EM_STEP_COUNT):
        counts = sample_size * _compute_mean_posterior(ratios, weights, proportions)
        proportions = (counts + 1) / (sample_size + len(proportions))
    return proportions


def compute_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return (2, ...) bounds: equal-tailed, or one-sided if clearly shorter, as for an absent class."""
    lower, upper, from_zero, to_one = np.quantile(
        draws, [(1 - prob) / 2, (1 + prob) / 2, prob, 1 - prob], axis=0
    )
    is_one_sided = [width < 0.97 * (upper - lower) for width in (from_zero, 1 - to_one)]
    return np.stack(
        [np.select(is_one_sided, [0, to_one], lower), np.select(is_one_sided, [from_zero, 1], upper)]
    )


# Diagnostics for a model without calibration or left-out scores


def _estimate_reliability(
    fit: Fit,
    effective_size: float,
    table: Table,
    ratios: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Return the proportion of the variance of the rows' log odds that is not sampling error of the fit.

    An uncalibrated model treats every observed difference as real. Fitting half of `table` with random
    labels and scoring the rest estimates the differences that chance gives `effective_size` training rows.
    """
    statistics = fit.statistics
    total_weight = statistics.class_counts.sum()
    row_count = int(min(effective_size, len(table) // 2))
    if row_count < _MIN_ROWS_PER_CLASS * len(statistics.classes):
        return 1.0
    positions = (np.arange(row_count) + 0.5) * total_weight / row_count
    labels = np.searchsorted(statistics.class_counts.cumsum(), positions)
    fit_weights = np.full(row_count, total_weight / effective_size)
    order = rng.permutation(len(table))
    null_dispersions = []
    for rows in order, order[::-1]:
        shuffled = Dataset(table[rows[:row_count]], statistics.classes, labels, fit_weights)
        model = fit.hyperparameters.build_model(fit.settings, statistics.recompute_statistics(shuffled))
        scored = rows[row_count:]
        dispersion = _compute_dispersion(model.map_scores(table[scored], softmax), weights[scored])
        null_dispersions.append(dispersion * row_count / effective_size)
    return float(max(0, 1 - np.mean(null_dispersions) / max(_compute_dispersion(ratios, weights), 1e-12)))


def _compute_dispersion(proba: np.ndarray, weights: np.ndarray) -> float:
    """Return the squared mean absolute deviation of the log odds, a robust analogue of their variance."""
    log_odds = np.log(np.maximum(np.nan_to_num(proba), 1e-300))
    log_odds -= log_odds.mean(axis=1, keepdims=True)
    deviations = np.abs(log_odds - np.average(log_odds, axis=0, weights=weights))
    return np.average(deviations.mean(axis=1), weights=weights) ** 2


def _compute_prior_sensitivity(
    model: Model, table: Table, proba: np.ndarray, weights: np.ndarray, proportions: np.ndarray
) -> float:
    """Return the mean total variation distance from `proba` to the probabilities under less smoothing."""
    # The scores of rare words and levels depend on the smoothing, which favours some classes over others.
    factors = tuple(
        replace(factor, posterior=factor.posterior.scale_alpha(_SENSITIVITY_ALPHA_SCALE))
        for factor in model.factors
    )
    ratios = replace(model, factors=factors, alternatives=()).compute_likelihood_ratios(table)
    return float(weights @ np.abs(compute_posterior(ratios, proportions) - proba).sum(axis=1) / 2)


def _estimate_correlation(
    model: Model,
    table: Table,
    proba: np.ndarray,
    weights: np.ndarray,
    sample_size: float,
    rng: np.random.Generator,
) -> float:
    """Return the root mean square within-class correlation between predictions from disjoint features."""
    mean_square = 0.0
    for predictions, membership in zip(_predict_from_subsets(model, table, rng).T, proba.T, strict=True):
        scale = divide_safely(membership, weights @ membership)
        class_weights = weights * scale
        centred = predictions.T - class_weights @ predictions.T
        sd = np.sqrt(class_weights @ centred**2)
        z = centred[:, sd > 1e-9] / sd[sd > 1e-9]
        sampling_variance = (z.T**2 * class_weights * scale) @ z**2 / sample_size
        squares = (((z.T * class_weights) @ z) ** 2 - sampling_variance)[np.triu_indices(z.shape[1], 1)]
        mean_square += weights @ membership * squares.sum() / max(len(squares), 1)
    return float(np.sqrt(max(mean_square, 0)))


def _predict_from_subsets(model: Model, table: Table, rng: np.random.Generator) -> np.ndarray:
    """Return the probabilities from each random subset of the columns or words, (rows, subsets, classes)."""
    subset_count = _FEATURE_SUBSET_COUNT
    scores = np.zeros((len(table), subset_count, len(model.classes)))
    offset = 0
    for factor in model.nonempty_factors:
        subset_of_column = (offset + rng.permutation(len(factor.posterior.layout.starts))) % subset_count
        offset += len(subset_of_column)
        for rows in table.split_rows(model.implicit_value_count):
            entries = factor.posterior.list_entries(factor.encoding.encode(table[rows]))
            if factor.family.has_length:  # a word's occurrences are independent draws too
                counts = np.ceil(entries.value).clip(1, 1e9).astype(int)
                fractions = rng.multinomial(counts, np.full(subset_count, 1 / subset_count)) / counts[:, None]
            else:
                fractions = np.eye(subset_count)[subset_of_column.take(entries.column, mode="wrap")]
            fractions[entries.column == REMAINDER_COLUMN] = 1 / subset_count
            terms = np.maximum(
                factor.posterior.compute_terms(entries), -1e100
            )  # zero times -inf would be NaN
            for subset in range(subset_count):
                scores[rows, subset] += entries.sum_by_row(terms * fractions[:, [subset]])
    return softmax(scores.reshape(-1, len(model.classes))).reshape(scores.shape)
