"""Label noise: with probability `rate`, a label is drawn from the class prior alone.

    p(class | row) ∝ population prior · ((1 - rate) · softmax(logits) / training prior + rate)

`LabelNoise.compute_ratios` is the factor in parentheses. The kernels fuse it with the normalization of draws.
"""

from typing import NamedTuple

import numpy as np

from bayes_nb.model.draws import draw_shared_noise
from bayes_nb.numerics import simd
from bayes_nb.numerics.compiled import inline_kernel, kernel
from bayes_nb.numerics.softmax import add_row, softmax


class LabelNoise(NamedTuple):
    """A calibration's rate of random labels, and the class priors of the population and the training rows."""

    rate: float
    log_prior: np.ndarray
    training_prior: np.ndarray

    def compute_ratios(self, proba: np.ndarray, classes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return likelihood ratios with label noise. `classes` are those along the last axis of `proba`."""
        ratios = proba * ((1 - self.rate) / self.training_prior[classes])
        ratios += self.rate
        return ratios

    def convert_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return scores for the population from `logits` among the training rows."""
        ratios = self.compute_ratios(softmax(logits))
        return add_row(np.log(ratios, out=ratios), self.log_prior)

    def draw_rates(self, class_count: int, draws: int, seed: int) -> np.ndarray:
        return np.minimum(self.rate * draw_shared_noise(class_count, draws, seed)[1], 1)

    def normalize_draws(self, drawn: np.ndarray, seed: int) -> np.ndarray:
        """Convert drawn logits, (rows, classes, draws), to probabilities for the population, in place."""
        rates = self.draw_rates(drawn.shape[1], drawn.shape[2], seed)
        proba = softmax(drawn, overwrite=True)
        return apply_label_noise(proba, np.exp(self.log_prior), self.training_prior, rates)


@kernel
def apply_label_noise(
    odds: np.ndarray, prior: np.ndarray, training_prior: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """Convert `odds`, (rows, classes, draws), to probabilities in place, with one of the `rates` per draw."""
    totals = np.empty_like(rates)
    shifted_totals = np.empty_like(rates)
    cast = rates.dtype.type
    prior_ratios = prior / np.maximum(training_prior, 1e-30)
    one = cast(1)
    for i in range(len(odds)):
        for d in range(len(rates)):
            totals[d] = 0
            shifted_totals[d] = 0
        for k in range(odds.shape[1]):
            prior_ratio = cast(prior_ratios[k])
            for d in range(len(rates)):
                totals[d] += odds[i, k, d]
                shifted_totals[d] += prior_ratio * odds[i, k, d]
        # The two buffers now become the normalized weights of the odds and of the prior.
        for d in range(len(rates)):
            clean = one - rates[d]
            noisy = rates[d] * totals[d]
            scale = one / (clean * shifted_totals[d] + noisy)
            totals[d] = clean * scale
            shifted_totals[d] = noisy * scale
        for k in range(odds.shape[1]):
            prior_ratio = cast(prior_ratios[k])
            class_prior = cast(prior[k])
            for d in range(len(rates)):
                proba = prior_ratio * odds[i, k, d] * totals[d] + class_prior * shifted_totals[d]
                odds[i, k, d] = min(proba, one)
    return odds


@inline_kernel
def apply_binary_label_noise(log_odds: np.ndarray, training_prior: np.ndarray, rates: np.ndarray) -> None:
    """Convert draws of the second class's `log_odds` to its likelihood ratio against the first, in place.

    If `rates` is empty, `log_odds` is unchanged.
    """
    one = np.float32(1)
    first_scale = np.float32(1 / max(training_prior[0], 1e-30))
    second_scale = np.float32(1 / max(training_prior[1], 1e-30))
    for d in range(len(rates)):
        smaller = simd.exp(-abs(log_odds[d]))
        first, second = (smaller, one) if log_odds[d] > 0 else (one, smaller)
        clean = one - rates[d]
        noisy = rates[d] * (one + smaller)
        log_odds[d] = (clean * second * second_scale + noisy) / (clean * first * first_scale + noisy)
