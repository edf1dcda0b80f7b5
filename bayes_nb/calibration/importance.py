"""The importance of each column: what the out-of-sample log loss would gain without it.

A column's terms are removed, and the others compensate by one Newton step (Hassibi and Stork 1993).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_nb.calibration.basis import Basis, Block
from bayes_nb.calibration.constants import MAX_BLOCK_SIZE
from bayes_nb.calibration.problem import LooScores, TrainingRows
from bayes_nb.calibration.solver import LogitFit
from bayes_nb.limits import MAX_FITTED_SCORE_COUNT
from bayes_nb.model.label_noise import LabelNoise
from bayes_nb.numerics.softmax import log_softmax, softmax
from bayes_nb.numerics.special import divide_safely


@dataclass(frozen=True, eq=False)
class ColumnTerms:
    """What each column or pair adds to the `logits` of some fitted rows, in parts of (terms, classes, rows).

    A term belongs to a row of `columns`, which holds one column twice, or a pair. `optimism` is what it gains
    in log loss only because its coefficients were fitted to the `labels`.
    """

    columns: np.ndarray
    generative: np.ndarray
    corrections: np.ndarray
    missing_indicators: np.ndarray
    optimism: np.ndarray
    logits: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_fit(cls, training: TrainingRows, scores: LooScores, basis: Basis, fit: LogitFit) -> ColumnTerms:
        singles = [column_scores.factor.encoding.columns for column_scores in scores.columns]
        singles += [document.encoding.columns[:1] for document in scores.documents]
        pairs = [np.column_stack([single, single]) for single in singles]
        columns, term_indices = np.unique(np.vstack([*pairs, basis.columns]), axis=0, return_inverse=True)
        *single_terms, feature_terms = np.split(term_indices, np.cumsum(list(map(len, singles)), dtype=int))
        indices = training.select_rows(MAX_FITTED_SCORE_COUNT // (4 * fit.class_count * len(columns) + 1))
        rows = training.rows[indices]
        generative = np.zeros((len(columns), fit.class_count, len(rows)), dtype=np.float32)
        for column_scores, terms in zip(scores.columns, single_terms, strict=False):
            values = column_scores.compute_terms(rows.table, rows.held_out)
            generative[terms] += fit.temperatures[0] * values.transpose(1, 2, 0)
        features = fit.problem.features[indices, 1:]
        coefficients = fit.coefficients[1 : fit.dense_count]
        is_indicator = basis.all_blocks[:, None] == Block.MISSING
        corrections = _sum_by_term(features, coefficients * ~is_indicator, feature_terms, len(columns))
        indicators = _sum_by_term(features, coefficients * is_indicator, feature_terms, len(columns))
        counts = np.bincount(feature_terms, fit.parameter_counts[1 : fit.dense_count], len(columns)).astype(
            float
        )
        for span, (term,) in zip(fit.problem.documents, single_terms[len(scores.columns) :], strict=True):
            generative_logits, token_logits = fit.compute_document_logits(span)
            generative[term] += generative_logits[indices].T
            corrections[term] += token_logits[indices].T
            counts[term] += fit.parameter_counts[fit.dense_count :][span.tokens].sum()
        optimism = counts / training.effective_row_count
        logits = log_softmax(fit.logits[indices])
        return cls(
            columns,
            generative,
            corrections,
            indicators,
            optimism,
            logits,
            rows.labels,
            training.weights[indices],
        )

    def compute_column_variances(self, width: int) -> np.ndarray:
        """Return the variance of the log odds that goes with the values of each of a table's columns."""
        halves = _compute_variances(self.generative + self.corrections) / 2
        return np.bincount(self.columns.ravel(), np.repeat(halves, 2), width).astype(float)

    def compute_correction_proportion(self) -> float:
        """Return the proportion of the variance of the scores that is due to the coefficients."""
        parts = [self.generative.sum(axis=0), (self.corrections + self.missing_indicators).sum(axis=0)]
        variances = _compute_variances(np.array(parts))
        return float(divide_safely(variances[1], variances.sum()))

    def compute_importance(self, noise: LabelNoise) -> np.ndarray:
        """Return each term's importance in nats per row. A column is removed together with its pairs."""
        values = self.generative + self.corrections + self.missing_indicators
        weights = self.weights / max(self.weights.sum(), 1e-300)
        logits = np.ascontiguousarray(self.logits.T, dtype=np.float32)
        labels = self.labels
        optimism = self.optimism
        rows = np.arange(len(labels))

        def compute_losses(removed: np.ndarray) -> np.ndarray:
            proba = softmax(logits - removed, overwrite=True, min_exponent=-60)[:, labels, rows]
            return -np.log(noise.compute_ratios(proba, labels)) @ weights  # up to a constant

        proba = softmax(logits[None].copy(), overwrite=True, min_exponent=-60)[0]
        curvature = weights * (proba * (1 - proba) + 1e-6)
        curvature = (curvature / (curvature.sum(axis=1, keepdims=True) + 1e-300)).astype(np.float32)
        # The offsets always compensate, and so do the largest terms.
        terms = values - np.einsum("tki,ki->ti", values, proba)[:, None]
        terms -= np.einsum("tki,ki->tk", terms, curvature)[..., None]
        largest = np.sort(np.argsort(-_compute_variances(values), kind="stable")[:MAX_BLOCK_SIZE])
        removal = self._find_removed_terms(largest)
        centred = terms[largest] - np.einsum("tki,ki->ti", terms[largest], proba)[:, None]
        centred = (centred * np.sqrt(weights * proba, dtype=np.float32)).reshape(len(largest), logits.size)
        hessian = (centred @ centred.T).astype(float)
        covariance = np.linalg.inv(hessian + np.diag(1e-5 * np.diag(hessian) + 1e-9))
        steps = np.zeros(hessian.shape, dtype=np.float32)
        for step, mask in zip(steps, removal, strict=True):
            step[:] = covariance[:, mask] @ np.linalg.solve(
                covariance[np.ix_(mask, mask)], np.ones(mask.sum())
            )
        compensated = compute_losses(np.tensordot(steps, terms[largest], 1))
        terms[largest] = np.tensordot(removal.astype(np.float32), terms[largest], 1)
        losses = compute_losses(terms) - optimism
        losses[largest] = (
            np.minimum(losses[largest] + optimism[largest], compensated) - removal @ optimism[largest]
        )
        return np.maximum(losses - compute_losses(np.zeros_like(logits[None])), 0)

    def _find_removed_terms(self, indices: np.ndarray) -> np.ndarray:
        """Return which of these terms are removed with each: itself, and a single column's pairs."""
        first, second = self.columns[indices].T
        is_pair_of = (first[:, None] == first) | (first[:, None] == second)
        return np.eye(len(indices), dtype=bool) | ((first == second)[:, None] & is_pair_of)


def _sum_by_term(
    features: np.ndarray, coefficients: np.ndarray, terms: np.ndarray, term_count: int
) -> np.ndarray:
    """Return features @ coefficients separately for the features of each term, (terms, classes, rows)."""
    class_count = coefficients.shape[1]
    feature, k = np.nonzero(coefficients)
    shape = (term_count * class_count, len(coefficients))
    matrix = sparse.csr_array((coefficients[feature, k], (terms[feature] * class_count + k, feature)), shape)
    return (matrix @ features.T).reshape(term_count, class_count, len(features)).astype(np.float32)


def _compute_variances(terms: np.ndarray) -> np.ndarray:
    """Return the variance of each of the `terms` (terms, classes, rows) in the log odds of two classes."""
    return 2 * (terms - terms.mean(axis=1, keepdims=True)).var(axis=2, dtype=float).mean(axis=1)
