"""How many independent observations the rows are, given their weights and their repeats.

This affects uncertainty alone. The counts that a model reports, and the uncalibrated model, keep the literal
sums.

1. Weights are *frequencies* or *sampling weights* (`weights.py`). Frequencies mean that many repeated rows.
2. Rows are independent unless they are declared or evident *duplicates* (`duplicates.py`), which count once.
3. A class then has Kish's effective sample size, (Σ weight)² / Σ weight².

References
----------
Kish (1965). Survey Sampling. Wiley.
"""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_nb.data import sample as sampling
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample, merge_diagnostic_samples
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.special import divide_safely
from bayes_nb.schema.duplicates import compute_patterns, infer_duplicate_counts
from bayes_nb.schema.weights import AMBIGUOUS_WEIGHTS_MESSAGE, are_unequal_integers, infer_weight_type

REPEAT_TYPES = ("auto", "frequencies", "copies")

_MIN_MEAN_DUPLICATE_COUNT = 1.05  # from which the duplicates outside the sample matter
_SUSPECTED_DUPLICATES = (
    "a few rows that agree beyond chance read as independent (if they are duplicates, set repeats='copies')"
)


@dataclass(frozen=True)
class RepeatRule:
    """What the caller declared: the estimator's parameters `repeats` and `weight_type`."""

    repeat_type: str = "auto"
    weight_type: str = "auto"

    @property
    def declared_weight_type(self) -> str | None:
        """The weight type that either parameter declares, or None."""
        if self.weight_type != "auto":
            return self.weight_type
        return {"frequencies": "frequency", "copies": "sampling"}.get(self.repeat_type)


UNDECLARED = RepeatRule()


@dataclass(frozen=True, eq=False)
class Observations:
    """The training rows as independent observations.

    Attributes
    ----------
    scales : ndarray of shape (class_count,)
        The effective sample size per unit of weight in each class. `TableStatistics.scale_weights` applies
        it to every statistic.
    sample : ReservoirSample
        The rows with frequencies expanded, each set of duplicates as one row, and weights on that scale.
    statistics : TableStatistics
        On the same scale, and such that leaving one of these rows out also removes its duplicates.
    sample_indices : ndarray of int
        For each input row, the index of a row of `sample` that represents it.
    assumptions : str
        The assumptions, in words; empty if there were no weights and no duplicates.
    """

    scales: np.ndarray
    sample: ReservoirSample
    statistics: TableStatistics
    sample_indices: np.ndarray
    assumptions: str


class _Repeats(NamedTuple):
    """The interpretation of some rows' weights and repeats."""

    are_frequencies: bool
    patterns: np.ndarray  # for each row, the index of its distinct combination of values
    duplicate_counts: np.ndarray  # for each row, how many repeats of its pattern make one observation
    suspect_count: float  # of rows that may be duplicates, but count as independent

    def join_duplicates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row of each set of duplicates, and the set of each row."""
        rows = np.arange(len(self.patterns))
        order = np.argsort(self.patterns, kind="stable")
        row_counts = np.bincount(self.patterns)
        ranks = rows - (np.cumsum(row_counts) - row_counts)[self.patterns[order]]
        first_rows = np.empty_like(rows)
        first_rows[order] = order[rows - ranks % self.duplicate_counts[order].astype(int)]
        is_first = first_rows == rows
        return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_rows]


def compute_observations(
    sample: ReservoirSample, statistics: TableStatistics, repeats: RepeatRule = UNDECLARED
) -> Observations:
    """Return the independent observations in `sample`, a random sample of the rows of `statistics`."""
    data = sample.data.reindex_classes(statistics.classes)
    if sample.has_synthetic_rows:
        return _convert_synthetic_rows(replace(sample, data=data), statistics)
    weights = data.weights
    inferred = _infer_repeats(data, statistics, repeats)
    duplicate_counts = inferred.duplicate_counts
    has_duplicates = bool((duplicate_counts > 1).any())

    if inferred.are_frequencies:
        rows, indices, sizes = _expand_frequencies(weights, np.maximum(weights / duplicate_counts, 1))
        squares = weights * duplicate_counts
    else:
        rows, indices = inferred.join_duplicates()
        sizes = np.bincount(indices, weights)
        squares = weights * sizes[indices]
    if has_duplicates:  # one order, whether duplicates came as rows or as weights
        order = np.argsort(inferred.patterns[rows], kind="stable")
        rows = rows[order]
        sizes = sizes[order]
        indices = np.argsort(order)[indices]

    # A sample at rate f holds the proportion f of a sampled row's other duplicates.
    class_count = len(statistics.classes)
    sampled_weights = data.class_counts
    row_squares = np.bincount(data.labels, squares if inferred.are_frequencies else weights**2, class_count)
    joined_squares = np.bincount(data.labels, squares, class_count)
    rate = (
        np.ones(class_count)
        if sample.is_complete
        else divide_safely(sampled_weights, statistics.class_counts)
    )
    estimated_squares = row_squares + divide_safely(joined_squares - row_squares, rate)
    scales = _compute_scales(sampled_weights, estimated_squares)
    has_unsampled_duplicates = (
        not sample.is_complete and (estimated_squares > _MIN_MEAN_DUPLICATE_COUNT * row_squares).any()
    )

    sample_scales = _compute_scales(sampled_weights, joined_squares) if has_unsampled_duplicates else scales
    kept = data if np.array_equal(rows, np.arange(len(data))) else data[rows]
    kept = replace(kept, weights=sizes * sample_scales[kept.labels])
    priority = (
        create_generator(0, len(rows)).random(len(rows)) if len(rows) > len(data) else sample.priority[rows]
    )
    assumptions = []
    if (weights != 1).any():
        is_frequency = inferred.are_frequencies and not has_duplicates
        assumptions.append(f"weights read as {'frequencies' if is_frequency else 'sampling weights'}")
    if has_duplicates and not inferred.are_frequencies:
        assumptions.append("repeated rows read as duplicates")
    if inferred.suspect_count:
        assumptions.append(_SUSPECTED_DUPLICATES)
    return Observations(
        scales,
        ReservoirSample(
            kept,
            priority,
            len(kept) + (0 if has_unsampled_duplicates else sample.total_row_count - len(data)),
        ),
        statistics.recompute_statistics(kept)
        if has_unsampled_duplicates
        else statistics.scale_weights(scales),
        indices,
        _format_assumptions(assumptions, statistics.class_counts @ scales),
    )


def compute_observation_weights(
    data: Dataset, statistics: TableStatistics, repeats: RepeatRule = UNDECLARED
) -> np.ndarray:
    """Return, for each row, the weight of the independent observation that it is a part or a multiple of.

    That is 1 in a frequency table, the row's weight in a survey, and the total weight of a set of duplicates.
    """
    if not data.weights.all():
        weights = np.zeros(len(data))
        rows = np.flatnonzero(data.weights)
        weights[rows] = compute_observation_weights(data[rows], statistics, repeats)
        return weights
    inferred = _infer_repeats(data, statistics, repeats)
    if inferred.are_frequencies:
        return np.minimum(data.weights, inferred.duplicate_counts)
    indices = inferred.join_duplicates()[1]
    return np.bincount(indices, data.weights)[indices]


def remove_duplicates(data: Dataset, statistics: TableStatistics, repeats: RepeatRule) -> Dataset:
    """Return one row of each set of duplicates in unweighted `data`."""
    return data[_infer_repeats(data, statistics, repeats).join_duplicates()[0]]


def assign_held_out_weights(data: Dataset, statistics: TableStatistics, repeats: RepeatRule) -> Dataset:
    """Return `data` with the weight that leave-one-out subtracts for each row. Groups are left out whole."""
    if data.groups is not None:
        return data
    return replace(data, weights=compute_observation_weights(data, statistics, repeats))


def finalize_design(
    statistics: TableStatistics, observations: Observations | None, repeats: RepeatRule
) -> TableStatistics:
    """Return `statistics` with a design that holds summaries of its samples and `observations`, not rows."""
    if (design := statistics.design) is None:
        return statistics
    if design.diagnostic_samples:
        sample = merge_diagnostic_samples(design.diagnostic_samples)
        rate = sample.sampling_rate
        design = replace(design, diagnostic_samples=())
        if len(data := sample.data.reindex_classes(statistics.classes)):
            unit_weights = np.maximum(compute_observation_weights(data, statistics, repeats), data.weights)
            products = np.bincount(
                data.labels, data.weights * (unit_weights - data.weights), len(data.classes)
            )
            # A pair of duplicates is sampled with probability rate².
            design = design.replace_squared_weights(
                statistics, design.sum_squared_weights(statistics) + products / rate**2
            )
            design = design.update_tails(statistics, data, unit_weights)
    if observations is not None:
        squares = statistics.class_counts / observations.scales
        design = replace(design.replace_squared_weights(statistics, squares), tails=None)
        design = design.update_tails(statistics, observations.sample.data, observations.sample.data.weights)
    return replace(statistics, design=design)


def may_have_frequencies(weights: np.ndarray, repeats: RepeatRule) -> bool:
    """Return True if the weights are declared to be frequencies, or could turn out to be."""
    declared = repeats.declared_weight_type
    return declared == "frequency" if declared else are_unequal_integers(weights)


def check_weight_type(
    data: Dataset, statistics: TableStatistics, repeats: RepeatRule, *, affects_predictions: bool
) -> None:
    """Report weights of an ambiguous type: by a ValueError if it `affects_predictions`, else by a warning."""
    if repeats.declared_weight_type or not are_unequal_integers(data.weights):
        return
    if infer_weight_type(data, statistics, compute_patterns(data, statistics)) is not None:
        return
    if affects_predictions:
        raise ValueError(AMBIGUOUS_WEIGHTS_MESSAGE)
    consequence = "Predictions do not depend on it. Effects and leave-one-out assume sampling weights."
    warnings.warn(f"{AMBIGUOUS_WEIGHTS_MESSAGE} {consequence}", stacklevel=2)


def _infer_repeats(data: Dataset, statistics: TableStatistics, repeats: RepeatRule) -> _Repeats:
    """Return the declared or evident interpretation of the weights and repeats of `data`.

    Ambiguous weights, which `fit` has reported, are sampling weights: that gives the wider intervals.
    """
    patterns = compute_patterns(data, statistics)
    declared = repeats.declared_weight_type
    are_frequencies = (declared or infer_weight_type(data, statistics, patterns)) == "frequency"
    counts = np.bincount(patterns.indices, data.weights if are_frequencies else None).astype(float)
    suspect_count = 0.0
    if repeats.repeat_type == "copies":
        duplicate_counts = counts
    elif repeats.repeat_type == "frequencies" or (declared == "frequency" and (data.weights != 1).any()):
        duplicate_counts = np.ones(len(counts))
    else:
        sample_weight = data.weights.sum()
        sampling_rate = sample_weight / max(sample_weight, statistics.class_counts.sum())
        duplicate_counts, suspect_count = infer_duplicate_counts(patterns, counts, sampling_rate)
    return _Repeats(are_frequencies, patterns.indices, duplicate_counts[patterns.indices], suspect_count)


def _convert_synthetic_rows(sample: ReservoirSample, statistics: TableStatistics) -> Observations:
    """Return the observations of synthetic rows, whose effective sample size is `sample.rows_seen`.

    Their weights and repeats are uninformative. A row can only be left out of statistics that include it, so
    the statistics are recomputed from them.
    """
    data = sample.data
    scale = sample.total_row_count / statistics.class_counts.sum()
    data = replace(data, weights=data.weights * data.weights.sum() / (data.weights @ data.weights))
    assumptions = [] if np.isclose(scale, 1, atol=0.01) else ["weights read as sampling weights"]
    return Observations(
        np.full(len(statistics.classes), scale),
        replace(sample, data=data, total_row_count=len(data)),
        statistics.recompute_statistics(data),
        np.arange(len(data)),
        _format_assumptions(assumptions, sample.total_row_count),
    )


def _compute_scales(weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size per unit of weight. A class without rows gets the pooled value."""
    return np.where(squares > 0, divide_safely(weights, squares), weights.sum() / squares.sum())


def _format_assumptions(assumptions: list[str], effective_size: float) -> str:
    return f"{' and '.join(assumptions)}, effective sample size {effective_size:,.0f}" if assumptions else ""


def _expand_frequencies(weights: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Repeat each row `counts` times, thinned in proportion to fit the sample, but at least once.

    Return the source of each new row, the first new row of each source, and the new rows' weights.
    """
    thinning = min(1, max(sampling.MAX_SAMPLE_SIZE, len(counts)) / counts.sum())
    kept_counts = np.ceil(counts * thinning - 1e-9).clip(1).astype(int)
    rows = np.repeat(np.arange(len(counts)), kept_counts)
    return rows, np.cumsum(kept_counts) - kept_counts, (weights * thinning / kept_counts)[rows]
