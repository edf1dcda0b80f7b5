"""Multinomial models that differ only in one scalar alpha, scored together in one pass over the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.model.model import Model
from bayes_nb.numerics import simd
from bayes_nb.numerics.compiled import inline_kernel, kernel
from bayes_nb.numerics.lanes import LANE_COUNT, fill_vector, load_vector, store_vector
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.special import log_rising, scalar_log_rising
from bayes_nb.numerics.threads import map_row_chunks

_MAX_EXPANDED_COUNT = 32  # a larger count of one word in one row takes log gammas, and not a product
_BLOCK_SIZE = 256  # tokens whose counts fit the L1 cache


@dataclass(frozen=True, eq=False)
class AlphaGrid:
    """The `models` that are one multinomial under a positive scalar alpha. They share their statistics."""

    models: dict[Any, Model]

    @classmethod
    def from_predictors(cls, predictors: Mapping[Any, Any]) -> AlphaGrid:
        """Return the grid of the eligible `predictors`, under the same keys. It may be empty."""
        return cls({key: model for key, model in predictors.items() if _has_scalar_alpha(model)})

    @property
    def _alphas(self) -> np.ndarray:
        return np.array([model.factors[0].posterior.prior.alpha.item() for model in self.models.values()])

    def compute_scores(self, data: Dataset, *, is_held_out: bool) -> dict[Any, np.ndarray]:
        """Return each model's `compute_loo_scores` if `is_held_out`, and otherwise its `compute_scores`.

        The result is empty for held-out groups and fractional counts, which each model scores by itself.
        """
        if not self.models or (is_held_out and data.groups is not None):
            return {}
        model = next(iter(self.models.values()))
        factor = model.factors[0]
        rows = SparseRows.from_rows(factor.encoding.encode(data.table))
        if (np.floor(rows.values) != rows.values).any():
            return {}
        counts = factor.posterior.statistics.counts
        by_word = np.ascontiguousarray(counts.T)
        totals = counts.sum(axis=1)
        removable = factor.posterior.layout.compute_removable_counts(counts.sum(axis=0))
        weights = data.weights * is_held_out
        alphas = self._alphas
        # Each factor of a product lies between the smallest alpha and the largest total concentration.
        largest = totals.max() + alphas.max() * len(by_word) + rows.values.sum() + 1
        block_size = min(_BLOCK_SIZE, int(300 / math.log10(10 * largest / min(alphas.min(), 1))))

        def score_chunk(chunk: slice) -> np.ndarray:
            part = rows[chunk]
            return _score_rows(
                part.indptr, part.indices, part.values, data.labels[chunk], weights[chunk], by_word, totals,
                removable, alphas, 0.0 if model.plug_in else 1.0, max(block_size, 1),
            )  # fmt: skip

        scores = map_row_chunks(score_chunk, model.split_rows(data.table))
        log_prior = model.compute_loo_log_prior(data.held_out) if is_held_out else model.log_class_prior
        return {key: scores[:, index] + log_prior for index, key in enumerate(self.models)}

    def compute_feature_log_marginals(self) -> dict[Any, float]:
        """Return each model's `compute_feature_log_marginal`, from the distinct values of the counts."""
        if not self.models:
            return {}
        counts = next(iter(self.models.values())).factors[0].posterior.statistics.counts
        values, multiplicities = np.unique(counts[counts > 0], return_counts=True)
        alphas = self._alphas[:, None]
        normalisers = log_rising(alphas * counts.shape[1], counts.sum(axis=1)).sum(axis=1)
        return dict(zip(self.models, log_rising(alphas, values) @ multiplicities - normalisers, strict=True))


def _has_scalar_alpha(model: Any) -> bool:
    if type(model) is not Model or model.alternatives or len(model.factors) != 1:
        return False
    posterior = model.factors[0].posterior
    if not model.factors[0].family.has_length or posterior.get_dirichlet_counts() is None:
        return False
    return posterior.layout.size > 1 and posterior.prior.alpha.size == 1 and posterior.prior.alpha.item() > 0


@inline_kernel
def _subtract_count(count: float, removed: float) -> float:
    return count - removed if count - removed > 1e-12 * count else 0.0


@kernel
def _score_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    class_totals: np.ndarray,
    removable: np.ndarray,
    alphas: np.ndarray,
    increment: float,
    block_size: int,
) -> np.ndarray:
    """Return log Π a^(x) / A^(n), (rows, alphas, classes), with `weights` of each row removed from `counts`.

    A row is expanded to tokens. The counts of `block_size` tokens are gathered once for all the alphas.
    """
    width, class_count = counts.shape
    out = np.zeros((len(labels), len(alphas), class_count))
    block = np.ones((block_size, -(-class_count // LANE_COUNT) * LANE_COUNT))  # whole vectors
    totals = np.empty(class_count)
    products = np.empty((2, len(alphas) * class_count))
    for i in range(len(labels)):
        label = labels[i]
        scores = out[i].reshape(-1)
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        totals[:] = 0
        word_count = width
        for entry in entries:
            j = np.uint32(indices[entry])
            if j < width and weights[i] * values[entry] > max(removable[j], 0):  # it leaves the vocabulary
                word_count -= 1
                for k in range(class_count):
                    totals[k] += counts[j, k]
            elif j < width:
                totals[label] += weights[i] * values[entry]
        for k in range(class_count):
            totals[k] = _subtract_count(class_totals[k], totals[k])
        size = 0
        length = 0.0  # of the tokens before the block
        for entry in entries:
            j = np.uint32(indices[entry])
            x = values[entry]
            if j >= width or weights[i] * x > max(removable[j], 0):
                continue
            label_count = _subtract_count(counts[j, label], weights[i] * x)
            for step in range(int(x) if x <= _MAX_EXPANDED_COUNT else 0):
                if size == block_size:
                    _add_block(scores, block, size, totals, alphas, word_count, length, increment, products)
                    length += size
                    size = 0
                for k in range(0, class_count, LANE_COUNT):
                    vector = load_vector(counts, j * class_count + k, class_count - k) + step * increment
                    store_vector(block, size * block.shape[1] + k, LANE_COUNT, vector)
                block[size, label] = label_count + step * increment
                size += 1
            if x > _MAX_EXPANDED_COUNT:  # its denominators come before those of the pending block
                for index in range(len(scores)):
                    k = index % class_count
                    alpha = alphas[index // class_count]
                    base = alpha + (label_count if k == label else counts[j, k])
                    total = totals[k] + alpha * word_count + length * increment
                    scores[index] += (
                        scalar_log_rising(base, x) - scalar_log_rising(total, x)
                        if increment
                        else x * math.log(base / total)
                    )
                length += x
        _add_block(scores, block, size, totals, alphas, word_count, length, increment, products)
    return out


@inline_kernel
def _add_block(
    scores: np.ndarray,
    block: np.ndarray,
    size: int,
    totals: np.ndarray,
    alphas: np.ndarray,
    word_count: int,
    length: float,
    increment: float,
    products: np.ndarray,
) -> None:
    """Add to `scores` the log probability of the first `size` tokens of `block`, after `length` others."""
    class_count = len(totals)
    for index, alpha in enumerate(alphas):
        for k in range(0, class_count, LANE_COUNT):
            count = class_count - k
            total = load_vector(totals, k, count) + (alpha * word_count + length * increment)
            numerator = fill_vector(1.0)
            denominator = fill_vector(1.0)
            for token in range(size):
                counts = load_vector(block, token * block.shape[1] + k, LANE_COUNT)
                numerator = numerator * (counts + alpha)
                denominator = denominator * total
                total = total + increment
            store_vector(products, index * class_count + k, count, numerator)
            store_vector(products, len(scores) + index * class_count + k, count, denominator)
    for index in range(len(scores)):
        scores[index] += simd.log(products[0, index] / products[1, index])
