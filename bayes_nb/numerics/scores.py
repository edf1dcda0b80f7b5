"""Draws of a log-likelihood score from its first four cumulants.

A score is modelled as a normal variable minus a Gamma variable. That is exact when one rare count or one
squared distance dominates, and when many terms are summed, and close in between. The noise is stratified and
shared by all rows, so a row's draws do not depend on the other rows.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy.special import gammaincinv, ndtri

from bayes_nb.numerics.compiled import inline_kernel, kernel

type NoiseTables = tuple[np.ndarray, np.ndarray, np.ndarray]  # normals, and indices into the skewed quantiles

_QUANTILE_COUNT = 2048
_MAX_PRECOMPUTED_SIZE = 1 << 21
_WEYL_STEPS = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])
SKEW_STEP = 0.08  # skewness is tabulated at sinh(0), sinh(step), ... up to about 30
_SKEW_STEP_COUNT = 52


@dataclass(frozen=True, eq=False)
class Noise:
    """For each draw, a uniform number in increasing order, and per class a normal and a quantile index."""

    uniform: np.ndarray
    normal: np.ndarray
    quantile: np.ndarray

    @cached_property
    def float32_tables(self) -> NoiseTables:
        """The tables in single precision. If they are small, the quantiles are precomputed for each draw."""
        normal = self.normal.astype(np.float32)
        table = compute_skewed_quantiles().astype(np.float32)
        if self.quantile.size * len(table) > _MAX_PRECOMPUTED_SIZE:
            return normal, self.quantile, table
        return normal, self.quantile[:0], table.take(self.quantile.ravel(), axis=1)


@lru_cache(maxsize=4)
def create_noise(class_count: int, draws: int, seed: int) -> Noise:
    # A Latin hypercube, whose first axes follow a Weyl sequence: nearly as uniform as Sobol' points, and
    # without the import time of scipy.stats, which is about a second.
    keys = np.random.default_rng(seed).random((2 * class_count, draws))
    steps = _WEYL_STEPS[: 2 * class_count, None]
    keys[: len(steps)] = (keys[: len(steps), :1] + steps * np.arange(draws)) % 1
    points = (np.vstack([np.arange(draws), keys.argsort(axis=1).argsort(axis=1)]) + 0.5) / draws
    quantile = np.ascontiguousarray(points[2::2] * _QUANTILE_COUNT, dtype=np.uint16)
    return Noise(points[0].copy(), np.ascontiguousarray(ndtri(points[1::2])), quantile)


@cache
def compute_skewed_quantiles() -> np.ndarray:
    """Return the quantiles of minus a standardised Gamma variable, (skewness, quantile)."""
    levels = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    shapes = 4 / np.sinh(SKEW_STEP * np.arange(1, _SKEW_STEP_COUNT + 1))[:, None] ** 2
    return np.vstack([-ndtri(levels), (shapes - gammaincinv(shapes, levels)) / np.sqrt(shapes)])


def match_cumulants(cumulants: np.ndarray, max_normal_variance: np.ndarray | float = np.inf) -> np.ndarray:
    """Return the distribution that has these `cumulants`.

    Its last axis holds the mean, the standard deviations of the normal and of the Gamma variable, and the
    fractional index of the skewness in the quantile table.
    """
    shape = cumulants.shape[1:]
    limits = np.full(shape, max_normal_variance, dtype=float).ravel()
    return _match_cumulants(np.ascontiguousarray(cumulants).reshape(len(cumulants), -1), limits).reshape(
        *shape, 4
    )


def draw_independent(distributions: np.ndarray, noise: Noise) -> np.ndarray:
    """Return independent scores (rows, classes, draws) from `distributions` (rows, classes, 4)."""
    return draw_given_class(*broadcast_over_classes(distributions), noise)


def broadcast_over_classes(distributions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first two arguments of `draw_given_class` for scores that ignore the true class."""
    weights = np.zeros(distributions.shape[:2])
    weights[:, 0] = 1
    return distributions[:, None, None], weights


def draw_given_class(distributions: np.ndarray, weights: np.ndarray, noise: Noise) -> np.ndarray:
    """Return scores for which each draw first selects a model and a true class.

    `weights` (rows, models × classes) gives their probabilities. `distributions` (rows, models, 2, classes,
    4) holds each class's distribution when it is not selected, and when it is.
    """
    tables = noise.normal, noise.quantile, compute_skewed_quantiles()
    return _draw_rows(np.ascontiguousarray(distributions), np.ascontiguousarray(weights), tables)


def compute_tail_rank(draws: int, prob: float) -> int:
    """Return the number of draws beyond each bound of an equal-tailed interval."""
    return min(int(draws * (1 - prob) / 2), (draws - 1) // 2)


def compute_tail_quantiles(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return the equal-tailed interval along the last axis, which is sorted in place."""
    rank = compute_tail_rank(draws.shape[-1], prob)
    draws.sort(axis=-1)  # faster than NumPy's selection
    return draws[..., [rank, -1 - rank]]


@kernel
def _match_cumulants(cumulants: np.ndarray, max_normal_variance: np.ndarray) -> np.ndarray:
    out = np.empty((cumulants.shape[1], 4))
    for i in range(len(out)):
        variance = max(cumulants[1, i], 0)
        third = max(-cumulants[2, i], 0)
        fourth = cumulants[3, i]
        skewed_variance = 1.5 * third * (third / fourth) if fourth > 0 else 0.0
        normal_variance = min(max(variance - skewed_variance, 0), max_normal_variance[i])
        gamma_sd = math.sqrt(variance - normal_variance)
        skewness = third / gamma_sd**3 if gamma_sd**3 > 0 else 0.0
        out[i, 0] = cumulants[0, i]
        out[i, 1] = math.sqrt(normal_variance)
        out[i, 2] = gamma_sd
        out[i, 3] = min(_SKEW_STEP_COUNT - 1e-9, math.log(skewness + math.sqrt(skewness**2 + 1)) / SKEW_STEP)
    return out


@kernel
def _draw_rows(distributions: np.ndarray, weights: np.ndarray, tables: NoiseTables) -> np.ndarray:
    classes = np.arange(distributions.shape[3])
    out = np.empty((len(weights), len(classes), tables[0].shape[1]))
    for i in range(len(out)):
        draw_row(distributions[i], weights[i], classes, tables, out[i])
    return out


@inline_kernel
def draw_row(
    distributions: np.ndarray, weights: np.ndarray, classes: np.ndarray, tables: NoiseTables, out: np.ndarray
) -> None:
    """Write one row of `draw_given_class` to `out`, in its precision, for the first `len(out)` `classes`."""
    normal, quantile, table = tables
    model_count, side_count, class_count, _ = distributions.shape
    draws = out.shape[1]
    dtype = out.dtype.type
    total = 0.0
    for component in range(len(weights)):
        total += weights[component]
    # Each model and true class gets a range of draws proportional to its weight. A class has the same
    # distribution in the ranges before and after its own.
    scale = draws / total
    cumulative = 0.0
    for model in range(model_count):
        model_start = model_stop = cumulative
        for k in range(class_count):
            model_stop += weights[model * class_count + classes[k]]
        for k in range(len(out)):
            class_stop = cumulative + weights[model * class_count + classes[k]]
            bounds = (model_start, cumulative, class_stop, model_stop)
            cumulative = class_stop
            for side in range(3 if total > 0 else 0):
                start = np.ceil(bounds[side] * scale - 0.5)
                stop = np.ceil(bounds[side + 1] * scale - 0.5)
                if stop <= start:
                    continue
                index = model, side_count - 1 if side == 1 else 0, classes[k]
                gamma_sd = distributions[(*index, 2)]
                skew_index = distributions[(*index, 3)]
                mean = dtype(distributions[(*index, 0)])
                normal_sd = dtype(distributions[(*index, 1)])
                lower_index = np.uint64(skew_index)
                offset = np.uint64(k * draws)
                upper_weight = gamma_sd * (skew_index - lower_index)
                lower_weight = dtype(gamma_sd - upper_weight)
                upper_weight = dtype(upper_weight)
                upper_index = lower_index + np.uint64(1)
                for d in range(np.uint64(start), np.uint64(stop)):
                    entry = np.uint64(quantile[k, d]) if len(quantile) else offset + d
                    skewed = (
                        lower_weight * table[lower_index, entry] + upper_weight * table[upper_index, entry]
                    )
                    out[k, d] = mean + normal_sd * normal[k, d] + skewed
        cumulative = model_stop
