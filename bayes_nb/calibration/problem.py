"""The training rows as a logit problem. Each row is scored by the statistics of all the others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_nb.calibration import constants
from bayes_nb.calibration.basis import Basis, Block, build_basis
from bayes_nb.calibration.documents import DocumentScores, Tokens, select_tokens
from bayes_nb.calibration.generative import ColumnScores, InclusionPrior, estimate_inclusion_log_odds
from bayes_nb.calibration.logit import DocumentSpan, LogitProblem
from bayes_nb.calibration.parameters import build_scores, is_document
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.design import estimate_label_effect
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.sample import MIN_SAMPLE_SIZE, select_by_priority
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.words import Words
from bayes_nb.limits import MAX_FITTED_ROW_COUNT, MAX_FITTED_SCORE_COUNT
from bayes_nb.model.calibrated import compute_training_prior
from bayes_nb.model.model import Model
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.special import divide_safely
from bayes_nb.schema.observations import Observations


def count_rows_to_fit(statistics: TableStatistics) -> int:
    """Return how many rows are fitted at most, so that the cost stops growing with the data."""
    column_count = sum(len(encoding.layout.starts) for encoding in statistics.by_encoding)
    max_row_count = MAX_FITTED_SCORE_COUNT / (len(statistics.classes) * max(column_count, 1))
    return int(np.clip(max_row_count, MIN_SAMPLE_SIZE, MAX_FITTED_ROW_COUNT))


def select_fitted_rows(observations: Observations) -> np.ndarray:
    """Return the indices of the sample's rows that the calibration is fitted to."""
    sample = observations.sample
    return select_by_priority(sample.priority, sample.data.labels, count_rows_to_fit(observations.statistics))


@dataclass(frozen=True, eq=False)
class LooScores:
    """A model's generative scores, and their leave-one-out `values`, (temperatures, rows, classes).

    `lengths` are those of the documents' parts, (temperatures - 1, rows).
    """

    model: Model
    inclusion_prior: InclusionPrior
    columns: list[ColumnScores]
    documents: list[DocumentScores]
    values: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The fitted `rows`, which the `statistics` include. Models with different priors can share them."""

    observations: Observations
    statistics: TableStatistics
    rows: Dataset
    uses_missing: bool
    is_one_document: bool

    @classmethod
    def from_observations(
        cls, observations: Observations, uses_missing: bool, is_count_matrix: bool
    ) -> TrainingRows:
        statistics = observations.statistics
        data = observations.sample.data
        indices = select_fitted_rows(observations)
        rows = data if len(indices) == len(data) else data[indices]
        rows = replace(rows, table=rows.table.enable_cache())
        if rows.groups is not None and len(rows) < observations.sample.total_row_count:
            statistics = statistics.recompute_statistics(rows)  # only a complete group can be held out
        is_one_document = is_count_matrix or isinstance(rows.table.data, SparseRows)
        return cls(observations, statistics, rows, uses_missing, is_one_document)

    @cached_property
    def column_encodings(self) -> list[Encoding]:
        return [
            encoding
            for encoding in self.statistics.by_encoding
            if not is_document(encoding, self.is_one_document)
        ]

    @cached_property
    def design_effect(self) -> float:
        return float(estimate_label_effect(self.rows))

    @cached_property
    def effective_row_count(self) -> float:
        return min(len(self.rows), self.rows.weights.sum()) / self.design_effect

    @cached_property
    def weights(self) -> np.ndarray:
        """Row weights that keep each class's proportion, and sum to the effective sample size."""
        rows = self.rows
        counts = self.statistics.class_counts
        removed = rows.held_out.compute_removed_weights()[np.arange(len(rows)), rows.labels]
        # A row whose removal empties its class has no leave-one-out score.
        weights = rows.weights * (removed < (1 - 1e-9) * counts[rows.labels])
        class_scales = divide_safely(counts, np.bincount(rows.labels, weights, len(counts)))
        return weights * class_scales[rows.labels] * (self.effective_row_count / counts.sum())

    @cached_property
    def basis(self) -> Basis:
        texts = (encoding for encoding in self.statistics.by_encoding if isinstance(encoding, Words))
        encodings = self.column_encodings + [topics for words in texts for topics in words.extra_views]
        return build_basis(encodings, self.rows.table, self.rows.weights, self.uses_missing)

    @cached_property
    def values(self) -> np.ndarray:
        return self.basis.compute_values(self.rows.table, self.basis.find_missing(self.rows.table))

    @cached_property
    def tokens(self) -> list[Tokens]:
        documents = (
            encoding
            for encoding in self.statistics.by_encoding
            if is_document(encoding, self.is_one_document)
        )
        return [select_tokens(encoding, self.rows.table) for encoding in documents]

    def select_rows(self, count: int) -> np.ndarray:
        """Return the indices of about `count` random rows, and no fewer than `MAX_BLOCK_SIZE`."""
        priority = create_generator(0).random(len(self.rows))
        return select_by_priority(priority, self.rows.labels, max(count, constants.MAX_BLOCK_SIZE))

    def compute_loo_scores(self, model: Model) -> LooScores:
        """Return the leave-one-out scores under `model`, which must be fitted to `statistics`."""
        prior = InclusionPrior(0.0, constants.POOLED_ROW_COUNT, self.design_effect, constants.MAX_LOG_RATIO)
        columns, documents = build_scores(model, self.statistics, self.is_one_document, prior)
        prior = replace(prior, log_odds=estimate_inclusion_log_odds(columns))
        columns = [replace(scores, prior=prior) for scores in columns]
        class_count = len(model.classes)

        def sum_columns(chunk: Dataset) -> np.ndarray:
            terms = (
                np.einsum("ijk->ik", scores.compute_terms(chunk.table, chunk.held_out)) for scores in columns
            )
            return sum(terms, np.zeros((len(chunk), class_count)))

        def score_documents(chunk: Dataset) -> np.ndarray:
            parts = [scores.compute_parts(chunk.table, chunk.held_out) for scores in documents]
            return np.concatenate([np.dstack(part) for part in parts]).swapaxes(0, 1)

        column_count = sum(len(scores.inclusion) for scores in columns)
        values = self.rows.map_whole_groups(sum_columns, class_count * column_count)[None]
        lengths = np.zeros((0, len(self.rows)))
        if documents:
            results = model.map_groups(self.rows, score_documents).swapaxes(0, 1)
            values = np.concatenate([values, results[..., :-1]])
            lengths = results[..., -1]
        return LooScores(
            model, prior, columns, documents, values - values.max(axis=2, keepdims=True), lengths
        )

    def build_problem(self, scores: LooScores, basis: Basis | None) -> LogitProblem:
        """Return the logit problem. Without a `basis`, it has only the temperatures and offsets.

        A last row, with no evidence, holds the class prior's pseudo-counts.
        """
        counts = self.statistics.class_counts
        targets = np.zeros((len(self.rows) + 1, len(counts)))
        targets[np.arange(len(self.rows)), self.rows.labels] = self.weights
        unfitted_counts = counts * (targets.sum(axis=0) == 0)
        targets[-1] = self.effective_row_count / counts.sum() * (scores.model.class_alpha + unfitted_counts)
        is_known = np.append(scores.lengths.any(axis=0), True)
        features = 1.0 * is_known[:, None]
        tokens = [sparse.csr_array((len(targets), 0))]
        groups = [np.zeros(1, dtype=int)]
        blocks = [0]
        variances = [constants.OFFSET_SD**2]
        spans = [DocumentSpan(slice(1), slice(0), 0)]
        if basis is not None:
            is_known[:-1] |= basis.find_known(self.values)
            padded = np.pad(self.values, [(0, 1), (0, 0)], constant_values=np.nan)
            features = basis.compute_features(padded, is_known)
            group_blocks = basis.all_blocks[np.unique(basis.groups, return_index=True)[1]]
            groups.append(1 + basis.groups)
            blocks += (1 + group_blocks).tolist()
            variances += _compute_block_variances(group_blocks, len(basis.indicator_columns)).tolist()
            for document, selected in zip(scores.documents, self.tokens, strict=True):
                rows = document.compute_features(self.rows.table, document.index_tokens(selected))
                indptr = np.append(rows.indptr, rows.indptr[-1])
                tokens.append(
                    sparse.csr_array((rows.values, rows.indices, indptr), (len(targets), len(selected)))
                )
                temperatures = _follow_slice(spans[-1].temperatures, len(document.parts))
                spans.append(
                    DocumentSpan(temperatures, _follow_slice(spans[-1].tokens, len(selected)), len(blocks))
                )
                groups.append(np.full(len(selected), len(blocks)))
                blocks.append(len(variances))
                variances.append(constants.DOCUMENT_SD**2)
        # The prior's scale for a document is that of an unscaled score at the mean length.
        mean_lengths = np.maximum(scores.lengths.mean(axis=1), 1)
        return LogitProblem(
            targets,
            np.log(compute_training_prior(scores.model)),
            np.pad(scores.values, [(0, 0), (0, 1), (0, 0)]),
            constants.TEMPERATURE_SD * np.sqrt(np.append(1, mean_lengths)),
            features,
            sparse.hstack(tokens, format="csr"),
            np.concatenate(groups),
            np.array(blocks),
            np.array(variances),
            tuple(spans[1:]),
        )


def _follow_slice(previous: slice, size: int) -> slice:
    return slice(previous.stop, previous.stop + size)


def _compute_block_variances(group_blocks: np.ndarray, column_count: int) -> np.ndarray:
    """Return each block's prior scale, such that the variance of a logit is bounded at any width."""
    sizes = np.full(len(Block), column_count)
    sizes[Block.PRODUCT] = constants.REFERENCE_COLUMN_COUNT * np.count_nonzero(group_blocks == Block.PRODUCT)
    variances = constants.COEFFICIENT_SD**2 / (1 + sizes / constants.REFERENCE_COLUMN_COUNT)
    variances[Block.TOPIC] = constants.DOCUMENT_SD**2
    return variances
