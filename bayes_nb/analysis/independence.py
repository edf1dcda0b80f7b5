"""Which pairs of features violate conditional independence given the class.

Each pair's G statistic is compared with those of null replicates, which are independent within each class.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc, xlogy

from bayes_nb.data.columns import to_object_array
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.table import Table
from bayes_nb.data.words import Words
from bayes_nb.model.factor import POOLED_LABEL, Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics import dirichlet

if TYPE_CHECKING:
    import pandas as pd

_MAX_ROW_COUNT = 20_000
_MAX_FEATURE_COUNT = 200
_MAX_LEVEL_COUNT = 12
_REPLICATE_COUNT = 8
_QUARTILES = [0.25, 0.5, 0.75]


@dataclass(frozen=True, eq=False)
class _FeatureBlock:
    """Features that are resampled in the same way.

    `values` holds level codes, with -1 for a missing value. If `is_text`, it holds the counts of the words in
    `names` and then of all other words, and a word's code is its presence.
    """

    names: list[Hashable]
    values: np.ndarray
    is_text: bool = False

    def get_codes(self, rows: np.ndarray) -> np.ndarray:
        return np.sign(self.values[rows, : len(self.names)]) if self.is_text else self.values[rows]

    def draw_null_codes(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = self.values[rows]
        if not self.is_text:
            return rng.permuted(values, axis=0)
        # Lengths are kept: the model already implies that a long document holds more of every word.
        counts = rng.multinomial(values.sum(axis=1), dirichlet.compute_mean(values.sum(axis=0)))
        return np.sign(counts[:, : len(self.names)])


def find_dependent_pairs(model: Model, data: Dataset, seed: int) -> "pd.DataFrame":
    """Return every pair's conditional mutual information and Bonferroni-adjusted p-value, largest first."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    data = data[np.sort(rng.permutation(len(data))[:_MAX_ROW_COUNT])]
    blocks = _build_blocks(model, data.table)
    names = to_object_array([name for block in blocks for name in block.names])
    if len(names) < 2:
        raise ValueError("There are fewer than two features, so there is no pair to check.")
    totals = np.zeros((3, len(names), len(names)))
    for k in np.unique(data.labels):
        rows = np.flatnonzero(data.labels == k)
        totals[:2] += _compute_g_statistics(np.hstack([block.get_codes(rows) for block in blocks]))
        for _ in range(_REPLICATE_COUNT):
            null_codes = np.hstack([block.draw_null_codes(rows, rng) for block in blocks])
            totals[2] += _compute_g_statistics(null_codes)[0] / _REPLICATE_COUNT
    first, second = np.triu_indices(len(names), 1)
    observed, degrees_of_freedom, null_mean = totals[:, first, second]
    null_mean = np.maximum(null_mean, degrees_of_freedom)
    table = pd.DataFrame({
        "first": names[first],
        "second": names[second],
        "information": np.maximum(observed - null_mean, 0) / (2 * len(data)),
        "p_value": np.minimum(_compute_p_values(observed, null_mean, degrees_of_freedom) * len(first), 1),
    })  # fmt: skip
    return table.sort_values("information", ascending=False, ignore_index=True, kind="stable")


def _compute_p_values(observed: np.ndarray, mean: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the p-values of G under a scaled chi-squared distribution with the null `mean`.

    Sparse tables and unequal lengths raise G above its degrees of freedom, as a non-centrality would. The
    variance is that of such a non-central distribution, plus the Monte Carlo error of `mean`.
    """
    mean = np.maximum(mean, 1)
    scale = (2 * mean - degrees_of_freedom) * (1 + 1 / _REPLICATE_COUNT) / mean
    return chdtrc(mean / scale, np.maximum(observed, 0) / scale)


def _build_blocks(model: Model, table: Table) -> list[_FeatureBlock]:
    blocks = []
    codes: dict[Hashable, np.ndarray] = {}  # a lognormal column's magnitudes replace its signs
    for factor in model.nonempty_factors:
        if factor.family.has_length:
            blocks.append(_build_text_block(factor, table))
        else:
            subset = (
                factor
                if factor.posterior.has_column_terms
                else factor.select_most_frequent(_MAX_FEATURE_COUNT)
            )
            codes |= _discretize_columns(subset, table)
    return [_FeatureBlock(list(codes), np.column_stack(list(codes.values()))), *blocks] if codes else blocks


def _build_text_block(factor: Factor, table: Table) -> _FeatureBlock:
    encoding = factor.encoding
    if (
        isinstance(encoding, Words) and len(encoding.token_types) > 1
    ):  # a bigram trivially depends on its words
        is_unigram = np.array([" " not in token for token in encoding.get_feature_levels()])
        factor = factor.compute_marginal(is_unigram) if is_unigram.any() else factor
    factor = factor.select_most_frequent(_MAX_FEATURE_COUNT)
    is_pooled = (factor.features if factor.levels is None else factor.levels) == POOLED_LABEL
    names = to_object_array(factor.features if factor.levels is None else factor.labels)
    counts = np.ceil(factor.encode_dense(table)).astype(np.int64)
    values = np.hstack([counts[:, ~is_pooled], counts[:, is_pooled]])
    return _FeatureBlock(list(names[~is_pooled]), values, is_text=True)


def _discretize_columns(factor: Factor, table: Table) -> dict[Hashable, np.ndarray]:
    posterior = factor.posterior
    if factor.encoding.takes_logarithms and factor.parent is None:
        rows = factor.encoding.untransformed.encode(table)  # with their signs
    else:
        rows = posterior.decode_values(factor.encode_dense(table))
    codes = {}
    for name, values in zip(factor.features[posterior.layout.starts], rows.T, strict=True):
        is_present = ~np.isnan(values)
        codes[name] = np.full(len(values), -1)
        codes[name][is_present] = _discretize_values(values[is_present], factor.levels is not None)
    return codes


def _discretize_values(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return codes for the commonest levels of a category, or for the quartiles of a number."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if is_categorical:
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        return np.minimum(ranks, _MAX_LEVEL_COUNT - 1)[codes]
    if len(distinct) <= len(_QUARTILES) + 1:
        return codes
    return np.searchsorted(np.unique(np.quantile(values, _QUARTILES)), values)


def _compute_g_statistics(codes: np.ndarray) -> np.ndarray:
    """Return every pair's G statistic and degrees of freedom, (2, columns, columns), from one product."""
    sizes = codes.max(axis=0, initial=0) + 1
    starts = np.cumsum(sizes) - sizes
    indicators = np.zeros((len(codes), sizes.sum() + 1), dtype=np.float32)  # the last is for missing values
    np.put_along_axis(indicators, np.where(codes < 0, -1, codes + starts), 1, axis=1)
    counts = (indicators.T @ indicators)[:-1, :-1].astype(float)
    margins = np.add.reduceat(counts, starts, axis=1)
    totals = np.add.reduceat(margins, starts)
    joint_term = np.add.reduceat(np.add.reduceat(xlogy(counts, counts), starts), starts, axis=1)
    margin_term = np.add.reduceat(xlogy(margins, margins), starts)
    free_levels = np.maximum(np.add.reduceat(1.0 * (margins > 0), starts) - 1, 0)
    g_statistics = 2 * (joint_term - margin_term - margin_term.T + xlogy(totals, totals))
    return np.stack([g_statistics, free_levels * free_levels.T])
