"""The terms of a document: a column of text, or a matrix of counts.

    score[k] = Σ t[part] · log p(tokens of the part | class k) / √length + Σ φ[token] · β[token, k]

A part is one kind of token, such as words or word pairs. φ is the square root of the counts, with unit norm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayes_nb.calibration.constants import MAX_TOKEN_COUNT
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, require_valid
from bayes_nb.data.words import Words
from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.model.terms import Terms, build_label
from bayes_nb.numerics.rows import SparseRows, multiply_rows, replace_stored_values
from bayes_nb.numerics.special import stack_powers
from bayes_nb.text import TOKEN_TYPE_COUNT, Vocabulary

type Tokens = Vocabulary | np.ndarray  # of a text, or the column indices of a matrix


@dataclass(frozen=True, eq=False)
class DocumentParameters:
    """One of the `temperatures` for each part, and `coefficients` (tokens, classes) with their `variances`.

    `offsets` replace the model's own where those do not apply: in a merged model, and beside the subclasses.
    """

    tokens: Tokens
    temperatures: np.ndarray
    coefficients: np.ndarray
    variances: np.ndarray
    prior_variance: float
    offsets: np.ndarray

    def add_classes(self, indices: np.ndarray, class_count: int) -> DocumentParameters:
        """Return the parameters for `class_count` classes, of which the present ones are at `indices`."""
        return replace(
            self,
            coefficients=expand_classes(self.coefficients, indices, class_count),
            offsets=expand_classes(self.offsets, indices, class_count),
        )

    def validate(self, class_count: int) -> None:
        if isinstance(self.tokens, Vocabulary):
            self.tokens.check_arrays()
        else:
            check_array(self.tokens, "the token indices", "i", (None,), 0)
        token_count = len(self.tokens)
        check_array(self.temperatures, "the temperatures", "f", (None,), 0)
        check_array(self.coefficients, "the token coefficients", "f", (token_count, class_count))
        check_array(np.array(self.prior_variance), "the prior variance of tokens", "f", (), 1e-300)
        check_array(self.variances, "the token variances", "f", (token_count,), 1e-300)
        check_array(self.offsets, "the document offsets", "f", (class_count,))


def expand_classes(values: np.ndarray, indices: np.ndarray, class_count: int, fill: float = 0) -> np.ndarray:
    """Return `values` with its last axis moved to `indices` among `class_count` classes."""
    expanded = np.full((*values.shape[:-1], class_count), fill, dtype=float)
    expanded[..., indices] = values
    return expanded


def select_tokens(encoding: Encoding, table: Table) -> Tokens:
    """Return the most frequent tokens of those that occur in two rows or more."""
    rows = SparseRows.from_rows(encoding.encode_cached(table))
    size = len(encoding.get_feature_columns()) if encoding.is_text else len(encoding.columns)
    frequencies = np.bincount(rows.indices[rows.values > 0], minlength=size)[:size]
    cutoff = np.sort(frequencies)[:-MAX_TOKEN_COUNT].max(initial=1)  # tied tokens are dropped together
    indices = np.flatnonzero(frequencies > cutoff)
    if isinstance(encoding, Words):
        return encoding.vocabulary.select_tokens(indices).sort_tokens()[0]
    return indices


def merge_documents(parts: list[DocumentParameters], weights: np.ndarray) -> DocumentParameters:
    """Combine the parameters of one document from fits to disjoint rows.

    The normal posteriors of a token are multiplied, with the prior counted once. The rest is averaged.
    """
    tokens = reduce(_unite_tokens, (part.tokens for part in parts))
    if isinstance(tokens, Vocabulary):
        tokens = tokens.sort_tokens()[0]
    averages: dict[str, Any] = {
        name: np.average([getattr(part, name) for part in parts], axis=0, weights=weights)
        for name in ("temperatures", "prior_variance", "offsets")
    }
    weighted_sums = np.zeros((len(tokens), len(averages["offsets"])))
    precisions = np.full(len(tokens), 1 / averages["prior_variance"])
    for part in parts:
        indices = _find_tokens(tokens, part.tokens)
        weighted_sums[indices] += part.coefficients / part.variances[:, None]
        precisions[indices] += np.maximum(1 / part.variances - 1 / part.prior_variance, 0)
    coefficients = weighted_sums / precisions[:, None]
    return DocumentParameters(tokens, coefficients=coefficients, variances=1 / precisions, **averages)


def _unite_tokens(first: Any, second: Any) -> Tokens:
    return first.merge_tokens(second)[0] if isinstance(first, Vocabulary) else np.union1d(first, second)


def _find_tokens(tokens: Any, subset: Any) -> np.ndarray:
    return tokens.find_tokens(subset) if isinstance(tokens, Vocabulary) else np.searchsorted(tokens, subset)


@dataclass(frozen=True, eq=False)
class DocumentScores:
    """Scores the document of one `encoding`, which has a factor for each of its `parts`."""

    encoding: Encoding
    parts: tuple[Factor, ...]

    @classmethod
    def from_model(cls, model: Model, encoding: Encoding) -> DocumentScores:
        statistics = model.statistics
        parts = encoding.split_parts(statistics.by_encoding[encoding])
        factors = (Factor.from_statistics(*part, statistics, model.priors, model.plug_in) for part in parts)
        return cls(encoding, tuple(factors))

    def compute_parts(self, table: Table, held_out: HeldOut | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return what each temperature multiplies, (parts, rows, classes), and the lengths (parts, rows)."""
        scores = []
        lengths = []
        for part in self.parts:
            rows = part.encoding.encode_cached(table)
            posterior = part.posterior
            scores.append(
                posterior.compute_log_predictive(rows)
                if held_out is None
                else posterior.compute_loo_scores(rows, held_out)
            )
            lengths.append(
                posterior.count_known(rows)
                if held_out is None
                else posterior.count_known_held_out(rows, held_out)
            )
        return np.array(scores) * _compute_length_scales(np.array(lengths))[..., None], np.array(lengths)

    def index_tokens(self, tokens: Any) -> np.ndarray:
        """Return each encoded column's index in `tokens`, or -1."""
        if isinstance(self.encoding, Words):
            require_valid(isinstance(tokens, Vocabulary), "the tokens of a text")
            indices = _find_tokens(tokens, self.encoding.vocabulary)
            return np.append(indices, np.full(TOKEN_TYPE_COUNT, -1)).astype(np.int32)
        indices = np.full(len(self.encoding.columns), -1, dtype=np.int32)
        indices[tokens] = np.arange(len(tokens))
        return indices

    def compute_features(self, table: Table, token_indices: np.ndarray) -> SparseRows:
        """Return φ. `token_indices` is the result of `index_tokens`."""
        rows = SparseRows.from_rows(self.encoding.encode_cached(table)).remap_columns(token_indices)
        counts = np.nan_to_num(rows.values).astype(float)
        totals = np.bincount(rows.row_indices, counts, len(rows))[rows.row_indices]
        return SparseRows(rows.indptr, rows.indices, np.sqrt(counts / np.where(totals > 0, totals, 1)))


@dataclass(frozen=True, eq=False)
class Document:
    """The generative `scores` of a document with its fitted `parameters`."""

    scores: DocumentScores
    parameters: DocumentParameters

    def __post_init__(self) -> None:
        require_valid(len(self.scores.parts) == len(self.parameters.temperatures), "the temperatures")

    @cached_property
    def token_indices(self) -> np.ndarray:
        return self.scores.index_tokens(self.parameters.tokens)

    def compute_token_scores(self, features: SparseRows) -> np.ndarray:
        return multiply_rows(features, self.parameters.coefficients)

    def compute_variance(self, table: Table, features: SparseRows) -> np.ndarray:
        """Return the posterior variance of the score, given the temperatures, (rows, classes).

        A weight w shrinks a noisy log likelihood of variance v, which leaves an error of variance w · v.
        """
        variance = multiply_rows(
            replace_stored_values(features, features.values**2), self.parameters.variances[:, None]
        )
        for part, rows, weights in self._iterate_weighted_parts(table):
            variance = (
                variance + weights[:, None] * part.posterior.compute_row_cumulants(rows, updated=True)[1]
            )
        return variance

    def compute_terms(self, table: Table, features: SparseRows, classes: np.ndarray) -> Iterator[Terms]:
        """Yield a term for each token, between each row's two `classes`."""
        for part, rows, weights in self._iterate_weighted_parts(table):
            cells = part.posterior.list_entries(rows)
            terms = Terms.from_cells(part, cells, classes)
            # As in `compute_variance`, every class is updated by the row.
            cumulants = (
                terms.cumulants[:, :, [1, 1]] * stack_powers(np.sqrt(weights[cells.row])).T[..., None, None]
            )
            yield replace(terms, log_odds=terms.log_odds * weights[cells.row], cumulants=cumulants)
        yield self._compute_token_terms(features, classes)

    def _compute_token_terms(self, features: SparseRows, classes: np.ndarray) -> Terms:
        cells = Entries.from_sparse(features).stored
        coefficients = self.parameters.coefficients[cells.column[:, None], classes[cells.row]]
        variances = cells.value**2 * self.parameters.variances[cells.column]
        terms = Terms.from_variances(
            [], (cells.value * (coefficients @ [1, -1]))[:, None], np.repeat(variances[:, None, None], 2, 2)
        )
        tokens, label = np.unique(cells.column, return_inverse=True)
        vocabulary = self.parameters.tokens
        words = vocabulary.tokens if isinstance(vocabulary, Vocabulary) else None
        indices = tokens if isinstance(vocabulary, Vocabulary) else vocabulary[tokens]
        labels = [build_label(self.scores.parts[0], index, words) for index in indices.tolist()]
        return replace(terms, labels=labels, row=cells.row, label=label)

    def _iterate_weighted_parts(self, table: Table) -> Iterator[tuple[Factor, Any, np.ndarray]]:
        """Yield each part, its encoded rows, and what each row's log likelihood is multiplied by."""
        for part, temperature in zip(self.scores.parts, self.parameters.temperatures, strict=True):
            rows = part.encoding.encode_cached(table)
            yield part, rows, temperature * _compute_length_scales(part.posterior.count_known(rows))


def _compute_length_scales(lengths: np.ndarray) -> np.ndarray:
    """Return 1 / √length, which discounts the correlated tokens of a long document."""
    return np.maximum(lengths, 1) ** -0.5
