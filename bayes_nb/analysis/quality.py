"""Scores of out-of-sample predictions."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from bayes_nb.data.dataset import Dataset
from bayes_nb.numerics.compiled import kernel

RELIABILITY_BIN_COUNT = 10
_MIN_LOG_ODDS = -40  # smaller odds are lost to rounding in a sum that includes 1


@dataclass(frozen=True, eq=False)
class PredictionMetrics:
    """Each row's log probability of its label, predicted class and its probability, and Brier score.

    A row that is impossible in every class has a log probability of minus infinity, and the prediction -1.
    `held_out_weights` is the weight that was left out to score each row; by default the row's weight.
    """

    data: Dataset
    held_out_weights: np.ndarray
    log_score: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    squared_error: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, data: Dataset, held_out_weights: np.ndarray | None = None
    ) -> PredictionMetrics:
        log_score, *others = _score_rows(np.ascontiguousarray(scores), data.labels)
        weights = data.weights if held_out_weights is None else held_out_weights
        return cls(data, weights, np.where(data.weights > 0, log_score, 0), *others)

    def compute_mean(self, values: np.ndarray) -> float:
        return float(self.data.weights @ values / self.data.weights.sum())

    @property
    def summary(self) -> dict[str, float]:
        is_correct = self.predicted == self.data.labels
        confidence, accuracy, mass = compute_reliability(self.confidence, is_correct, self.data.weights)
        return {
            "log_loss": -self.compute_mean(self.log_score),
            "accuracy": self.compute_mean(is_correct),
            "brier": self.compute_mean(self.squared_error),
            "calibration_error": float(mass @ np.abs(confidence - accuracy) / mass.sum()),
        }

    def compute_standard_error(self, values: np.ndarray) -> float:
        """Return the standard error of `compute_mean(values)`, over the units that were left out."""
        if not np.isfinite(values).all():
            return np.nan
        weights = self.data.weights
        residuals = (values - self.compute_mean(values)) / weights.sum()
        if self.data.groups is None:
            return float(np.sqrt((weights * self.held_out_weights) @ residuals**2))
        units = np.unique(self.data.groups, return_inverse=True)[1]
        return float(np.linalg.norm(np.bincount(units, weights * residuals)))


@kernel
def _score_rows(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the last four fields of `PredictionMetrics`, in one pass over `scores`."""
    log_score = np.full(len(labels), -np.inf)
    predicted = np.full(len(labels), -1)
    confidence = np.zeros(len(labels))
    squared_error = np.ones(len(labels))
    for i, label in enumerate(labels):
        best = 0
        for k in range(1, scores.shape[1]):
            best = k if scores[i, k] > scores[i, best] else best
        if not scores[i, best] > -np.inf:
            continue
        total = squares = label_odds = 0.0
        for k in range(scores.shape[1]):
            log_odds = scores[i, k] - scores[i, best]
            odds = 1.0 if k == best else math.exp(log_odds) if log_odds > _MIN_LOG_ODDS else 0.0
            total += odds
            squares += odds * odds
            label_odds = odds if k == label else label_odds
        log_score[i] = scores[i, label] - scores[i, best] - math.log(total)
        predicted[i] = best
        confidence[i] = 1 / total
        squared_error[i] = (squares / total - 2 * label_odds) / total + 1
    return log_score, predicted, confidence, squared_error


def compute_reliability(
    risk: np.ndarray, event: np.ndarray, weights: np.ndarray, bin_count: int = RELIABILITY_BIN_COUNT
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean `risk`, the rate of `event` and the mass, in bins of equal mass. Ties share a bin."""
    edges = np.quantile(
        risk,
        np.arange(1, bin_count) / bin_count,
        method="inverted_cdf",
        weights=None if np.ptp(weights) == 0 else weights,
    )
    bin_indices = np.searchsorted(edges, risk)
    mass, expected, observed = (np.bincount(bin_indices, weights * values) for values in (1, risk, event))
    is_used = mass > 0
    return expected[is_used] / mass[is_used], observed[is_used] / mass[is_used], mass[is_used]


def compute_auc(risk: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the area under the ROC curve, or NaN if `event` is constant."""
    if event.all() or not event.any():
        return np.nan
    return float(roc_auc_score(event, risk, sample_weight=weights))
