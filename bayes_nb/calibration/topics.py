"""Topic features of a text, learned from unlabelled texts.

The topics are the leading singular vectors of the texts' weighted tokens (latent semantic analysis,
Deerwester et al. 1990), so words that co-occur get similar features, even if no labelled text has them. No
label, observed or imputed, is used.

In-sample projections differ in distribution from those of new texts, which would bias predictions for the
given texts. So a hash of its tokens assigns every text to a fold, and it is projected on topics that were
learned without that fold. Only the rotation that aligns the folds depends on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from bayes_nb.data.encoding import Encoding, NameGetter
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_encoding, require_valid
from bayes_nb.data.words import Words
from bayes_nb.families.gaussian import GAUSSIAN
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.special import divide_safely
from bayes_nb.text import Vocabulary

TOPIC_COUNTS = np.array([4, 8, 16, 32, 64, 128])
FOLD_COUNT = 4
_MAX_TEXT_COUNT = 20_000
_MAX_TOKEN_COUNT = 20_000
_MIN_DOCUMENT_FREQUENCY = 2
_FREQUENCY_POWER = 0.25  # a discount beyond IDF, so that frequent words do not dominate the first topics
_NGRAM_WEIGHT = 0.5  # relative to a word: n-grams are numerous, and redundant with their words
_POWER_ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class Topics(Encoding):
    """`axes` (folds, tokens, topics) project the tokens of `words` on topics. Each size has a column."""

    words: Words
    axes: np.ndarray

    support = "real"
    is_primary = False
    title = "topics"

    @classmethod
    def from_texts(cls, table: Table, tokenizer: Any, seed: int) -> Self | None:
        """Fit topics to a table of one text column. Return None if the texts share too few tokens."""
        rows = np.random.default_rng(seed).permutation(len(table))[:_MAX_TEXT_COUNT]
        words = Words.from_table(table := table[np.sort(rows)], 0, tokenizer)
        present = _encode_presence(words, table)
        # Drop duplicate texts, which would form a topic.
        keys = present @ np.random.default_rng(0).integers(2**40, size=present.shape[1])
        present = present[np.unique(keys, return_index=True)[1]]
        frequency = present.sum(axis=0)
        common = np.argsort(-frequency * _compute_kind_weights(words.vocabulary) ** 2, kind="stable")
        common = common[frequency[common] >= _MIN_DOCUMENT_FREQUENCY][:_MAX_TOKEN_COUNT]
        if len(common) <= TOPIC_COUNTS[0]:
            return None
        vocabulary, order = words.vocabulary.select_tokens(common).sort_tokens()
        present = present[:, common[order]]
        training_sets = [
            present[np.flatnonzero(_assign_folds(present) != fold)] for fold in range(FOLD_COUNT)
        ]
        sizes = TOPIC_COUNTS[min(min(matrix.shape) for matrix in training_sets) > TOPIC_COUNTS]
        if not len(sizes):
            return None
        axes = _fit_aligned_axes(training_sets, _compute_kind_weights(vocabulary), int(sizes[-1]))
        return cls(GAUSSIAN, np.zeros(len(sizes), int), replace(words, vocabulary=vocabulary), axes)

    @cached_property
    def layout(self) -> Layout:
        sizes = TOPIC_COUNTS[: len(self.columns)]
        return Layout(int(sizes.sum()), np.cumsum(sizes) - sizes)

    def encode(self, table: Table) -> np.ndarray:
        """Return the projection at each size, scaled to a mean square of 1; NaN if no token is known."""
        present = _encode_presence(self.words, table)
        projection = np.empty((len(table), self.axes.shape[2]))
        folds = _assign_folds(present)
        for fold, axes in enumerate(self._single_precision_axes):
            projection[folds == fold] = present[np.flatnonzero(folds == fold)].astype(np.float32) @ axes
        parts = [projection[:, :size] for size in TOPIC_COUNTS[: len(self.columns)]]
        rows = np.hstack(
            [divide_safely(part, np.sqrt((part**2).mean(axis=1, keepdims=True))) for part in parts]
        )
        rows[~projection.any(axis=1)] = np.nan
        return rows

    @cached_property
    def _single_precision_axes(self) -> np.ndarray:
        return self.axes.astype(np.float32)  # half precision is for the file; SciPy cannot multiply by it

    def describe_column(self, index: int, name: NameGetter) -> tuple[str, None]:
        return "(topics)", None

    def validate(self, width: int) -> None:
        count = len(self.columns)
        check_encoding(self.words, width)
        require_valid(count <= len(TOPIC_COUNTS) and self.axes.dtype == np.float16, "the topics")
        shape = FOLD_COUNT, len(self.words.vocabulary), TOPIC_COUNTS[count - 1]
        check_array(self.axes.astype(float), "the topics", "f", shape)


def _encode_presence(words: Words, table: Table) -> csr_array:
    """Return the binary matrix of texts by known tokens."""
    counts = words.encode(table)
    size = len(words.vocabulary)
    known = counts.indices < size
    bounds = np.append(0, np.cumsum(known))[counts.indptr]
    return csr_array((np.ones(bounds[-1], np.int64), counts.indices[known], bounds), (len(table), size))


def _compute_kind_weights(vocabulary: Vocabulary) -> np.ndarray:
    return np.where(vocabulary.token_types == 0, 1, _NGRAM_WEIGHT)


def _assign_folds(present: csr_array) -> np.ndarray:
    return present @ np.arange(present.shape[1]) % FOLD_COUNT


def _fit_aligned_axes(training_sets: list[csr_array], kind_weights: np.ndarray, size: int) -> np.ndarray:
    """Return the topics of each training set, rotated to match the first's (orthogonal Procrustes)."""
    from sklearn.utils.extmath import randomized_svd

    axes = []
    reference = None
    for present in training_sets:
        text_count = present.shape[0]
        frequency = np.maximum(present.sum(axis=0), 1)
        token_weights = np.log(text_count / frequency) / frequency**_FREQUENCY_POWER
        token_weights *= kind_weights * (frequency >= _MIN_DOCUMENT_FREQUENCY)
        weighted = present * token_weights
        lengths = np.sqrt((weighted * weighted).sum(axis=1))
        unit_rows = (
            (weighted * divide_safely(np.ones(text_count), lengths)[:, None]).tocsr().astype(np.float32)
        )
        components = randomized_svd(unit_rows, size, n_iter=_POWER_ITERATIONS, random_state=0)[2].T
        reference = components if reference is None else reference
        left, _, right = np.linalg.svd(components.T @ reference)
        axes.append((components @ (left @ right) * token_weights[:, None]).astype(np.float16))
    return np.stack(axes)
