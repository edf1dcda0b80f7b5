"""Conformal label sets: a class is included if its probability reaches a quantile of the true class's.

For an ordered target, the probabilities' unimodal envelope takes their place, so that each set is contiguous.
"""

from dataclasses import dataclass

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.design import compute_effective_sizes
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.model.predictor import Predictor
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely

MAX_CONFORMAL_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class ConformalScores:
    """Out-of-sample scores less the log class prior, which may change, with their labels and weights.

    `effective_counts` has the effective sample size of each class, or is None in an old file.
    """

    log_likelihoods: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    effective_counts: np.ndarray | None = None

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, log_prior: np.ndarray, data: Dataset, units: np.ndarray, seed: int
    ) -> ConformalScores:
        """Keep a random subset of `scores`. `units` are the weights of the independent sampling units."""
        rows = create_generator(seed).permutation(len(data))[:MAX_CONFORMAL_ROW_COUNT]
        log_likelihoods = scores - np.where(np.isfinite(log_prior), log_prior, 0)
        counts = compute_effective_sizes(data, units, np.nan_to_num(softmax(log_likelihoods)))
        return cls(
            log_likelihoods[rows], data.labels[rows], data.weights[rows], counts * len(rows) / len(data)
        )

    def compute_sets(
        self,
        proba: np.ndarray,
        predictor: Predictor,
        statistics: TableStatistics,
        coverage: float,
        per_class: bool,
        allow_empty: bool,
    ) -> np.ndarray:
        """Return each row's union of sets, (rows, classes), given `proba` of (scenarios, rows, classes)."""
        thresholds = self._compute_thresholds(predictor, statistics, coverage, per_class)
        sets = _compute_envelope(proba, statistics) >= thresholds
        if not allow_empty:
            empty = np.nonzero(~sets.any(axis=2))
            sets[*empty, proba[empty].argmax(axis=1)] = True
        # A union of sets, or a threshold for each class, can still skip a class.
        return _compute_envelope(sets.any(axis=0), statistics)

    def _compute_thresholds(
        self, predictor: Predictor, statistics: TableStatistics, coverage: float, per_class: bool
    ) -> np.ndarray:
        """Return each class's minimum probability in a set. A fixed class prior reweights the rows."""
        labels = self.labels
        weights = self.weights
        log_prior = predictor.log_class_prior
        class_count = len(log_prior)
        proba = np.nan_to_num(softmax(self.log_likelihoods + log_prior))
        label_proba = _compute_envelope(proba, statistics)[np.arange(len(labels)), labels]
        if per_class:
            members = (labels == k for k in range(class_count))
            return np.array(
                [_compute_threshold(label_proba[rows], weights[rows], coverage) for rows in members]
            )
        if predictor.fixed_class_prior is not None:
            weights = (
                weights * divide_safely(np.exp(log_prior), np.bincount(labels, weights, class_count))[labels]
            )
        return np.full(class_count, _compute_threshold(label_proba, weights, coverage))


def _compute_envelope(values: np.ndarray, statistics: TableStatistics) -> np.ndarray:
    """Return the least upper bound of `values`, (..., classes), that is unimodal in a target's order."""
    if statistics.declared_order is None:
        return values
    order = statistics.class_order
    rising = np.maximum.accumulate(values[..., order], axis=-1)
    falling = np.maximum.accumulate(values[..., order[::-1]], axis=-1)[..., ::-1]
    return np.minimum(rising, falling)[..., np.argsort(order)]


def _compute_threshold(label_proba: np.ndarray, weights: np.ndarray, coverage: float) -> float:
    """Return the ⌊(n + 1)(1 - coverage)⌋-th smallest of n probabilities, or zero if that rank is zero."""
    if not weights.any():
        return 0.0
    order = np.argsort(label_proba)
    rank = np.cumsum(weights[order]) / weights.mean()
    allowed = np.searchsorted(rank, (len(label_proba) + 1) * (1 - coverage) + 1e-9, side="right")
    return float(label_proba[order[allowed - 1]]) * (1 - 1e-9) if allowed else 0.0
