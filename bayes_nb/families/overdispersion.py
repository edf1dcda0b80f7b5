"""The multinomial's statistics, which also measure the overdispersion of each word.

A word that occurs once in a document tends to occur again, so its count varies more than a multinomial's.
With x the count, n the document's length and p the word's proportion, the dispersion is

    Σ (x - p n)² / Σ n p (1 - p)        as in McCullagh and Nelder (1989)

Predictions do not use it. Effects divide their counts by it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bayes_nb.families.averages import Proportions
from bayes_nb.families.dirichlet import Counts
from bayes_nb.families.entries import subtract_counts
from bayes_nb.families.statistics import Batch
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import SparseRows, add_by_class, sum_duplicate_entries
from bayes_nb.numerics.special import divide_safely

# Σ x n would double the time of a large fit, and matters only for common words. So after the first rows it is
# estimated from a sample of decreasing rate, which favours long rows.
_EXACT_ROW_COUNT = 4096
_UNIFORM_SAMPLE_SIZE = 1024
_LONG_ROW_SAMPLE_SIZE = 256
_CLASSES_PER_CACHE_LINE = 4
_INSPECTED_ROW_COUNT = 256  # rows that are tested for duplicate entries


@dataclass(frozen=True, eq=False)
class OverdispersedCounts(Counts):
    """Counts, with Σ x² and Σ x n over all classes, (2, features), and each class's Σ n², (classes,).

    The extra sums are None in statistics that are derived from the counts alone.
    """

    products: np.ndarray | None = field(default=None, kw_only=True)
    squared_lengths: np.ndarray | None = field(default=None, kw_only=True)

    optional_fields = (
        ("products", "sums of squares and of products"),
        ("squared_lengths", "sum of squared lengths"),
    )

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        table = None
        products = np.zeros((2, feature_count))
        squared_lengths = np.zeros(class_count)
        state = np.zeros(3)
        for rows, labels, weights in batches:
            is_sparse = isinstance(rows, SparseRows)
            # Σ x² is the last row of `table`, and is nearly free in the cache line of the word's counts.
            if table is None:
                is_column_major = is_sparse and class_count <= _CLASSES_PER_CACHE_LINE
                table = np.zeros((class_count + 1, feature_count), order="F" if is_column_major else "C")
                # Duplicate entries, as in a matrix built word by word, would hide the overdispersion.
                has_duplicates = is_sparse and rows[:_INSPECTED_ROW_COUNT].has_duplicate_entries(
                    feature_count
                )
            rows = sum_duplicate_entries(rows, feature_count) if has_duplicates else rows
            row_lengths = add_by_class(table, rows, labels, weights, square_weights=weights)
            sampled_weights = _sample_row_weights(weights, row_lengths, labels, state, squared_lengths)
            product_weights = sampled_weights * row_lengths
            add_by_class(products, rows, np.zeros_like(labels), product_weights, sampled_weights)
        assert table is not None
        counts = np.ascontiguousarray(table[:-1])
        if state[0] > _EXACT_ROW_COUNT:
            # The three sums of a common word nearly cancel, so they must all come from the same rows.
            totals = counts.sum(axis=0)
            cancellation = divide_safely(
                (totals / max(totals.sum(), 1e-300)) ** 2 * squared_lengths.sum(), table[-1]
            )
            products[1] += (table[-1] - products[1]) * np.maximum(1 - cancellation, 0)
        return cls(counts, products=products[::-1].copy(), squared_lengths=squared_lengths)

    def __add__(self, other: Self) -> Self:
        total = super().__add__(other)
        if self.products is None or other.products is None:
            return total
        squared_lengths = np.add(self.squared_lengths, other.squared_lengths)  # type: ignore[arg-type]
        return replace(total, products=self.products + other.products, squared_lengths=squared_lengths)

    def select_features(self, feature_indices: np.ndarray | slice) -> Self:
        products = None if self.products is None else self.products[:, feature_indices]
        return replace(self, counts=self.counts[:, feature_indices], products=products)

    def expand_shape(
        self, shape: tuple[int, int], classes: np.ndarray, feature_indices: np.ndarray | None
    ) -> Self:
        expanded = super().expand_shape(shape, classes, feature_indices)
        if expanded is self or self.products is None:
            return expanded
        products = Counts(self.products).expand_shape((2, shape[1]), np.arange(2), feature_indices).counts
        return replace(
            expanded, products=products, squared_lengths=np.bincount(classes, self.squared_lengths, shape[0])
        )

    def compute_dispersion(self, row_weight: np.ndarray) -> np.ndarray | None:
        if self.products is None or self.squared_lengths is None:
            return None
        word_counts = self.counts.sum(axis=1)
        squared_lengths = self.squared_lengths
        proportions = Proportions.from_counts(self.counts, word_counts[:, None])
        pooled = proportions.pooled_mean
        typical_length = divide_safely(squared_lengths, word_counts)
        pooled_squares = self.products[0] - 2 * pooled * self.products[1] + pooled**2 * squared_lengths.sum()
        within_squares = pooled_squares - squared_lengths @ (proportions.mean - pooled) ** 2
        variances = proportions.mean * (1 - proportions.mean)
        expected = subtract_counts(word_counts, row_weight * typical_length) @ variances
        # Overdispersion grows with length, so it is larger in a class of a few long documents.
        length_ratio = np.maximum(
            divide_safely(typical_length, divide_safely(squared_lengths.sum(), word_counts.sum())), 1
        )
        return 1 + np.outer(length_ratio, np.maximum(divide_safely(within_squares, expected) - 1, 0))


@kernel
def _sample_row_weights(
    weights: np.ndarray,
    row_lengths: np.ndarray,
    labels: np.ndarray,
    state: np.ndarray,
    squared_lengths: np.ndarray,
) -> np.ndarray:
    """Return each row's weight in a systematic sample, or zero, and add Σ n² to `squared_lengths`.

    `state` holds the number and the Σ n² of the rows so far, and the remainder of their inclusion
    probabilities.
    """
    sampled_weights = np.zeros(len(weights))
    row_count, squares, remainder = state
    for i in range(len(weights)):
        square = weights[i] * row_lengths[i] * row_lengths[i]
        row_count = row_count + 1
        squares = squares + square
        probability = 1.0
        if row_count > _EXACT_ROW_COUNT:
            probability = min(
                1.0,
                max(_UNIFORM_SAMPLE_SIZE / row_count, _LONG_ROW_SAMPLE_SIZE * square / (squares + 1e-300)),
            )
        remainder += probability
        if remainder >= 1:
            sampled_weights[i] = weights[i] / probability
            remainder = remainder - 1
            squared_lengths[labels[i]] += square / probability
    state[0] = row_count
    state[1] = squares
    state[2] = remainder
    return sampled_weights
