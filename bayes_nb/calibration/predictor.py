"""The default model's scores, with their uncertainty and their terms.

score[k] = log π[k] + b[k] + t · Σ s[column, k] + Σ φ[feature] · β[feature, k] + the documents' terms
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.calibration.basis import Basis, Block
from bayes_nb.calibration.coefficients import Coefficients
from bayes_nb.calibration.constants import GENERATIVE_VARIANCE_SCALE
from bayes_nb.calibration.documents import Document
from bayes_nb.calibration.generative import ColumnScores
from bayes_nb.calibration.ranges import RangeCheck, Ranges
from bayes_nb.calibration.subclasses import Subclasses
from bayes_nb.data.encoding import format_pair_name
from bayes_nb.data.table import Table
from bayes_nb.data.validation import require_valid
from bayes_nb.families.entries import HeldOut
from bayes_nb.model.calibrated import CalibratedPredictor
from bayes_nb.model.draws import ScorePosterior
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.predictor import ScoreReducer
from bayes_nb.model.terms import Label, Remainders, Terms
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.softmax import add_row, log_softmax, softmax
from bayes_nb.numerics.threads import map_row_chunks


@dataclass(frozen=True, eq=False)
class LogitPredictor(CalibratedPredictor):
    """The generative scores of the `columns` and `documents`, and the basis functions.

    `sampled_columns` are the columns under MCMC draws. `change_weight` multiplies their change in score.
    """

    columns: tuple[ColumnScores, ...]
    documents: tuple[Document, ...]
    basis: Basis
    coefficients: Coefficients
    ranges: Ranges
    subclasses: Subclasses | None
    sampled_columns: tuple[ColumnScores, ...] = ()
    change_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.subclasses is not None:
            expected = [scores.factor.encoding.columns.tolist() for scores in self.columns]
            actual = [encoding.columns.tolist() for encoding in self.subclasses.statistics.by_encoding]
            require_valid(actual == expected, "the columns of the subclasses")

    def compute_logits(self, table: Table, held_out: HeldOut | None = None) -> np.ndarray:
        return ScoredRows(self, table.enable_cache(), held_out, held_out).compute_logits()

    def map_scores(self, table: Table, reducer: ScoreReducer) -> np.ndarray:
        column_count = sum(len(scores.factor.encoding.columns) for scores in self.columns)
        cost = len(self.classes) * (1 + column_count) + len(self.basis) + self.model.statistics.words_per_row
        return map_row_chunks(
            lambda rows: reducer(self.compute_scores(table[rows])), table.split_rows(cost / 2)
        )

    def find_out_of_range(self, table: Table) -> OutOfRange:
        return self.ranges.find_out_of_range(table)

    def compute_edge_proba(self, table: Table, proba: np.ndarray, out_of_range: OutOfRange) -> np.ndarray:
        if len(rows := np.flatnonzero(out_of_range.is_skipped.any(axis=1))):
            proba = proba.copy()
            proba[rows] = self.map_scores(self.ranges.check_table(table[rows]).clipped, softmax)
        return proba

    def compute_distribution(self, table: Table) -> ScorePosterior:
        rows = ScoredRows(self, table.enable_cache())
        prediction = rows.compute_logits()
        shift = None
        if len(skipped := np.flatnonzero(rows.range_check.is_skipped.any(axis=1))):  # the value may be real
            shift = np.zeros_like(prediction)
            at_edge = self.compute_logits(rows.range_check.clipped[skipped])
            shift[skipped] = log_softmax(at_edge) - log_softmax(prediction[skipped])
        scores = np.moveaxis(rows.generative_scores, 0, -1)
        loadings = (scores - scores.max(axis=1, keepdims=True)) @ self.coefficients.temperature_root
        loadings *= 1 - rows.mixture_weights[:, None, None]
        loadings = np.ascontiguousarray(loadings.clip(-1e15, 1e15), dtype=np.float32)
        return ScorePosterior.from_prediction(prediction, rows.compute_variances(), loadings, shift)

    def compute_feature_terms(self, table: Table, classes: np.ndarray) -> Iterator[Terms]:
        rows = ScoredRows(self, table.enable_cache())
        temperature = self.coefficients.temperature
        for index, scores in enumerate(self.sampled_columns or self.columns):
            labels = [self._label_columns(j, j) for j in scores.factor.encoding.columns.tolist()]
            variances = scores.compute_variances(rows.range_check.usable)
            values = temperature * rows.column_terms[index]
            if self.sampled_columns:
                values += rows.column_changes[index]
            log_odds = np.take_along_axis(values, classes[:, None], axis=2) @ [1, -1]
            variances = temperature**2 * np.take_along_axis(variances, classes[:, None], axis=2)
            yield Terms.from_variances(labels, log_odds, variances)
        for document, features in zip(self.documents, rows.token_features, strict=True):
            yield from document.compute_terms(rows.table, features, classes)
        yield self._compute_basis_terms(rows, classes)

    def _compute_basis_terms(self, rows: ScoredRows, classes: np.ndarray) -> Terms:
        basis = self.basis
        pair_index = np.arange(len(classes))[:, None], classes
        columns, term_indices = np.unique(basis.columns, axis=0, return_inverse=True)
        members = np.split(1 + np.argsort(term_indices, kind="stable"), np.cumsum(np.bincount(term_indices)))[
            :-1
        ]
        log_odds = np.zeros((len(classes), len(columns)))
        variances = np.zeros((*log_odds.shape, 2))
        labels = [self._label_columns(*pair) for pair in columns.tolist()]
        for term, indices in enumerate(members):
            logits = rows.features[:, indices] @ self.coefficients.values[indices]
            log_odds[:, term] = logits[pair_index] @ [1, -1]
            variances[:, term] = self.coefficients.compute_variances(rows.features, indices)[pair_index]
            if basis.all_blocks[indices[0] - 1] == Block.TOPIC:
                labels[term] = Label("(topics)")
        is_missing = np.zeros(log_odds.shape, dtype=bool)
        indicators = np.flatnonzero(basis.blocks == Block.MISSING)
        is_missing[:, term_indices[indicators]] = rows.values[:, basis.value_indices[indicators]] == 1
        return replace(Terms.from_variances(labels, log_odds, variances), is_missing=is_missing.ravel())

    def _label_columns(self, first: int, second: int) -> Label:
        name = self.model.statistics.get_column_name
        return Label(name(first), first) if first == second else Label(format_pair_name(name, first, second))

    def compute_remainders(self, table: Table, classes: np.ndarray) -> Remainders:
        rows = ScoredRows(self, table.enable_cache())
        mixture = np.take_along_axis(rows.compute_logits() - rows.additive_logits, classes, axis=1) @ [1, -1]
        offset = rows.features[:, 0] * (self.coefficients.values[0, classes] @ [1, -1])
        variances = self.coefficients.compute_variances(rows.features, slice(1))
        return {
            "(calibration)": (offset, np.sqrt(np.take_along_axis(variances, classes, axis=1).sum(axis=1))),
            "(few cells)": (np.where(rows.mixture_weights > 0, mixture, np.nan), 0.0),
        }


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The scores of `table`, in parts. Its rows can be held out of the columns' or documents' counts."""

    predictor: LogitPredictor
    table: Table
    column_held_out: HeldOut | None = None
    document_held_out: HeldOut | None = None

    @cached_property
    def range_check(self) -> RangeCheck:
        check = self.predictor.ranges.check_table(self.table)
        # A row can leave the statistics only with the values that it added to them.
        return check if self.column_held_out is None else check._replace(usable=self.table)

    @cached_property
    def values(self) -> np.ndarray:
        """A skipped value is not a missing one, so its absence is no evidence."""
        basis = self.predictor.basis
        check = self.range_check
        return basis.compute_values(check.usable, basis.find_missing(self.table), check.blanked)

    @cached_property
    def features(self) -> np.ndarray:
        basis = self.predictor.basis
        is_known = basis.find_known(self.values)
        for _, lengths in self.document_parts:
            is_known |= lengths.any(axis=0)
        return basis.compute_features(self.values, is_known)

    @cached_property
    def column_terms(self) -> list[np.ndarray]:
        usable = self.range_check.usable
        return [scores.compute_terms(usable, self.column_held_out) for scores in self.predictor.columns]

    @cached_property
    def column_changes(self) -> list[np.ndarray]:
        """What MCMC draws add to each column's logits. Empty without draws."""
        predictor = self.predictor
        return [
            predictor.change_weight * (scores.compute_terms(self.range_check.usable) - terms)
            for scores, terms in zip(predictor.sampled_columns, self.column_terms, strict=False)
        ]

    @cached_property
    def document_parts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        documents = self.predictor.documents
        return [document.scores.compute_parts(self.table, self.document_held_out) for document in documents]

    @cached_property
    def token_features(self) -> list[SparseRows]:
        documents = self.predictor.documents
        return [
            document.scores.compute_features(self.table, document.token_indices) for document in documents
        ]

    @cached_property
    def generative_scores(self) -> np.ndarray:
        """What each temperature multiplies, (temperatures, rows, classes). The first is the columns'."""
        total = np.zeros((1, len(self.table), len(self.predictor.classes)))
        for terms in self.column_terms:
            total += np.einsum("ijk->ik", terms)
        return np.concatenate([total, *(scores for scores, _ in self.document_parts)])

    @cached_property
    def document_logits(self) -> list[np.ndarray]:
        parts = zip(self.predictor.documents, self.document_parts, self.token_features, strict=True)
        return [
            np.tensordot(document.parameters.temperatures, scores, 1)
            + document.compute_token_scores(features)
            for document, (scores, _), features in parts
        ]

    @cached_property
    def additive_logits(self) -> np.ndarray:
        coefficients = self.predictor.coefficients
        logits = self.features @ coefficients.values + coefficients.temperature * self.generative_scores[0]
        for changes in self.column_changes:
            logits += changes.sum(axis=1)
        return add_row(sum(self.document_logits, logits), np.log(self.predictor.training_prior))

    @cached_property
    def mixture_weights(self) -> np.ndarray:
        subclasses = self.predictor.subclasses
        if subclasses is None or not np.isnan(self.values).any():
            return np.zeros(len(self.table))
        return subclasses.compute_weights(self.predictor.basis.find_absent(self.values, self.table.width))

    def compute_logits(self) -> np.ndarray:
        """Return the additive logits, mixed with the subclasses' in rows that have absent values."""
        logits = self.additive_logits.copy()
        if len(rows := np.flatnonzero(self.mixture_weights > 0)):
            weights = self.mixture_weights[rows, None]
            with np.errstate(divide="ignore"):
                additive = np.log1p(-weights) + log_softmax(logits[rows])
            logits[rows] = np.logaddexp(additive, np.log(weights) + log_softmax(self._compute_mixture(rows)))
        return logits

    def _compute_mixture(self, rows: np.ndarray) -> np.ndarray:
        """The subclasses replace the values of the columns. Missing indicators and documents stay."""
        predictor = self.predictor
        assert predictor.subclasses is not None
        inclusions = [scores.inclusion for scores in predictor.columns]
        usable = self.range_check.usable[rows]
        logits = predictor.subclasses.compute_scores(usable, inclusions, len(predictor.classes))
        for changes in self.column_changes:
            logits += changes[rows].sum(axis=1)
        indicators = 1 + np.flatnonzero(predictor.basis.blocks == Block.MISSING)
        logits += self.features[np.ix_(rows, indicators)] @ predictor.coefficients.values[indicators]
        parts = zip(predictor.documents, self.document_logits, self.document_parts, strict=True)
        for document, document_logits, (_, lengths) in parts:
            logits += document_logits[rows] + np.outer(lengths.any(axis=0)[rows], document.parameters.offsets)
        return add_row(logits, np.log(predictor.training_prior))

    def compute_variances(self) -> np.ndarray:
        """Return the posterior variance of each logit, given the temperatures, (rows, classes)."""
        predictor = self.predictor
        coefficients = predictor.coefficients
        is_known = self.features[:, :1]
        usable = self.range_check.usable
        unseen_counts = self.range_check.is_skipped.sum(axis=1)
        generative = np.zeros((len(self.table), len(predictor.classes)))
        for scores in predictor.sampled_columns or predictor.columns:
            generative += np.einsum("ijk->ik", scores.compute_variances(usable))
            unseen_counts += scores.factor.posterior.count_unseen(
                scores.factor.encoding.encode_dense(usable)
            ).astype(int)
        weights = self.mixture_weights[:, None]
        generative *= (1 - weights) * coefficients.temperature**2 + weights  # the subclasses are not tempered
        variances = GENERATIVE_VARIANCE_SCALE * generative + coefficients.compute_variances(self.features)
        variances += is_known * coefficients.undetected_variance
        for document, features in zip(predictor.documents, self.token_features, strict=True):
            variances += document.compute_variance(self.table, features)
        # The variance of the offsets includes that of the class prior.
        variances += (1 - is_known) * predictor.compute_prior_cumulants(updated=False)[1]
        return variances + coefficients.unseen_variance * unseen_counts[:, None]
