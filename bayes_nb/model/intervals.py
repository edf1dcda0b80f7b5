"""Equal-tailed intervals of the class probabilities, from draws that stay in the CPU cache.

With few classes they are the quantiles of `Predictor.draw_scores`, in single precision. With many, only each
row's top classes get all the draws. The others get an eighth, their sum is normalized with the top classes,
and they are correlated with each other only through the top classes.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayes_nb.model.draws import ScorePosterior, draw_shared_noise
from bayes_nb.model.label_noise import LabelNoise, apply_binary_label_noise, apply_label_noise
from bayes_nb.numerics import scores, simd
from bayes_nb.numerics.compiled import inline_kernel, kernel
from bayes_nb.numerics.special import log_nonnegative
from bayes_nb.numerics.threads import map_row_chunks, split_row_range

DEFAULT_DRAW_COUNT = 1024
_TOP_CLASS_COUNT = 7  # classes of a row that get all the draws
_THINNING = 8  # the other classes get one draw in this many
_MIN_TAIL_DRAW_COUNT = 6  # beyond each bound, after thinning
_DRAWS_PER_TASK = 1 << 20  # enough to amortize the overhead of a thread


class _Noise(NamedTuple):
    """The random numbers of a set of draws. `rank` is the number of draws beyond each bound."""

    tables: scores.NoiseTables
    shared: np.ndarray
    rates: np.ndarray
    rank: int

    @classmethod
    def from_seed(
        cls, noise: LabelNoise | None, class_count: int, draws: int, seed: int, prob: float
    ) -> _Noise:
        shared = draw_shared_noise(class_count, draws, seed)[0]
        rates = np.zeros(0) if noise is None else noise.draw_rates(class_count, draws, seed)
        tables = scores.create_noise(class_count, draws, seed).float32_tables
        rank = scores.compute_tail_rank(draws, prob)
        return cls(tables, shared.astype(np.float32), rates.astype(np.float32), rank)


def create_noise_pair(
    noise: LabelNoise | None, class_count: int, draws: int, seed: int, prob: float
) -> tuple[_Noise, _Noise]:
    """Return the random numbers of the top classes and of all classes. Without thinning they are the same."""
    thinning = math.gcd(draws, _THINNING) if draws * (1 - prob) / 2 >= _THINNING * _MIN_TAIL_DRAW_COUNT else 1
    if _TOP_CLASS_COUNT + 1 + class_count / thinning < 0.85 * class_count:  # thinning saves at least 15%
        fine = _Noise.from_seed(noise, _TOP_CLASS_COUNT + 1, draws, seed, prob)
        return fine, _Noise.from_seed(noise, class_count, draws // thinning, seed, prob)
    fine = _Noise.from_seed(noise, class_count, draws, seed, prob)
    return fine, fine


def compute_bounds(
    distribution: ScorePosterior, noise: LabelNoise | None, prob: float, draws: int, seed: int
) -> np.ndarray:
    """Return the interval of each probability, (rows, classes, 2). Only a calibration has label `noise`."""
    class_count = distribution.independent.shape[3]
    fine, coarse = create_noise_pair(noise, class_count, draws, seed, prob)
    classes = distribution.tile_classes() if fine is coarse else distribution.rank_classes()
    count = class_count if fine is coarse else _TOP_CLASS_COUNT
    independent, shared = distribution.factorize_covariance(classes, count if noise else 0)
    priors = np.stack([np.exp(noise.log_prior), noise.training_prior]) if noise else np.ones((2, class_count))

    def compute_chunk(rows: slice) -> np.ndarray:
        return _compute_quantiles(
            independent[rows], distribution.proba[rows], shared[rows], classes[rows], priors, fine, coarse
        )

    bounds = map_row_chunks(compute_chunk, split_row_range(len(classes), count * draws / _DRAWS_PER_TASK))
    if class_count == 2:
        log_odds = log_nonnegative(bounds[:, 1]) + np.diff(noise.log_prior) if noise else bounds[:, 1]
        return expit(np.stack([-log_odds[:, ::-1], log_odds], axis=1))
    return bounds if noise else np.exp(bounds)


@kernel
def _compute_quantiles(
    independent: np.ndarray,
    proba: np.ndarray,
    shared: np.ndarray,
    classes: np.ndarray,
    priors: np.ndarray,
    fine: _Noise,
    coarse: _Noise,
) -> np.ndarray:
    """Return the bounds, (rows, classes, 2), on the scale that `_normalize_draws` produces.

    With two classes, only the second gets bounds: of its log odds, or with label noise of its likelihood
    ratio. `priors` has a row for the population and one for training. If `fine` covers fewer than all the
    classes, its last row represents the sum of the others, which are drawn with `coarse`.
    """
    row_count, class_count = classes.shape
    top_draws = np.empty_like(fine.tables[0])
    coarse_draws = np.empty_like(coarse.tables[0])
    count = class_count if len(top_draws) == class_count else len(top_draws) - 1
    out = np.zeros((row_count, class_count, 2))
    ranked_priors = np.empty_like(priors)
    for i in range(row_count):
        for k in range(class_count):
            ranked_priors[0, k] = priors[0, classes[i, k]]
            ranked_priors[1, k] = priors[1, classes[i, k]]
        _draw_row(independent[i], proba[i], shared[i], classes[i], fine, top_draws[:count])
        if class_count == 2:
            log_odds = top_draws[1]
            for d in range(len(log_odds)):
                log_odds[d] -= top_draws[0, d]
            apply_binary_label_noise(log_odds, ranked_priors[1], fine.rates)
            out[i, 1, 0], out[i, 1, 1] = simd.select_order_statistics(log_odds, fine.rank)
            continue
        if count < class_count:
            _draw_row(independent[i], proba[i], shared[i], classes[i], coarse, coarse_draws)
            maxima, log_remainders = _compute_log_sum(coarse_draws[count:])
            thinning = top_draws.shape[1] // len(maxima)
            for d in range(len(maxima)):
                for repeat in range(thinning):
                    top_draws[count, np.uint64(d * thinning + repeat)] = maxima[d] + log_remainders[d]
            _normalize_draws(coarse_draws, ranked_priors, coarse.rates)
            for k in range(count, class_count):
                out[i, classes[i, k], 0], out[i, classes[i, k], 1] = simd.select_order_statistics(
                    coarse_draws[k], coarse.rank
                )
            for k in range(count + 1, class_count):
                ranked_priors[0, count] += ranked_priors[0, k]
                ranked_priors[1, count] += ranked_priors[1, k]
        _normalize_draws(top_draws, ranked_priors, fine.rates)
        for k in range(count):
            out[i, classes[i, k], 0], out[i, classes[i, k], 1] = simd.select_order_statistics(
                top_draws[k], fine.rank
            )
    return out


@inline_kernel
def _draw_row(
    independent: np.ndarray,
    proba: np.ndarray,
    shared: np.ndarray,
    classes: np.ndarray,
    noise: _Noise,
    out: np.ndarray,
) -> None:
    """Draw one row's scores into `out`. Shared noise is added four components per pass, for speed."""
    scores.draw_row(independent, proba, classes, noise.tables, out)
    shared_noise = noise.shared
    last = shared.shape[1] - 1
    for k in range(len(out)):
        for m in range(0, min(k, last) + 1, 4):
            m1 = min(m + 1, last)
            m2 = min(m + 2, last)
            m3 = min(m + 3, last)
            w = np.float32(shared[k, m])
            w1 = np.float32(shared[k, m1] * (m1 > m))
            w2 = np.float32(shared[k, m2] * (m2 > m1))
            w3 = np.float32(shared[k, m3] * (m3 > m2))
            for d in range(out.shape[1] if w or w1 or w2 or w3 else 0):
                first_pair = w * shared_noise[m, d] + w1 * shared_noise[m1, d]
                second_pair = w2 * shared_noise[m2, d] + w3 * shared_noise[m3, d]
                out[k, d] += first_pair + second_pair


@kernel
def _normalize_draws(drawn: np.ndarray, priors: np.ndarray, rates: np.ndarray) -> None:
    """Convert scores, (classes, draws), to probabilities in place.

    If `rates` is empty there is no label noise and they may be very near 0 or 1, so they stay logarithms.
    """
    count, draws = drawn.shape
    if len(rates):
        maxima = _compute_maxima(drawn)
        for k in range(count):
            for d in range(draws):
                drawn[k, d] = simd.exp(drawn[k, d] - maxima[d])
        apply_label_noise(drawn.reshape(1, count, draws), priors[0], priors[1], rates)
    else:
        maxima, log_remainders = _compute_log_sum(drawn)
        for k in range(count):
            for d in range(draws):
                drawn[k, d] = (drawn[k, d] - maxima[d]) - log_remainders[d]


@kernel
def _compute_maxima(drawn: np.ndarray) -> np.ndarray:
    maxima = drawn[0].copy()
    for k in range(1, len(drawn)):
        for d in range(len(maxima)):
            maxima[d] = max(maxima[d], drawn[k, d])
    return maxima


@kernel
def _compute_log_sum(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log Σ exp over the classes in two parts: the maximum, and a remainder that may be tiny."""
    maxima = _compute_maxima(drawn)
    log_remainders = np.zeros_like(maxima)
    ties = np.zeros_like(maxima)
    for k in range(len(drawn)):
        for d in range(len(maxima)):
            is_maximum = drawn[k, d] == maxima[d]
            log_remainders[d] += np.float32(0) if is_maximum else simd.exp(drawn[k, d] - maxima[d])
            ties[d] += np.float32(is_maximum)
    for d in range(len(maxima)):
        log_remainders[d] = simd.log(np.float64(ties[d]) + log_remainders[d])
    return maxima, log_remainders
