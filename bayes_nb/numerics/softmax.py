"""The softmax over the classes, on axis 1. Kernels handle a short last axis, which NumPy reduces slowly."""

import numpy as np

from bayes_nb.numerics.compiled import kernel


def softmax(scores: np.ndarray, *, overwrite: bool = False, min_exponent: float | None = None) -> np.ndarray:
    """Return the probabilities of `scores`, (rows, classes) or (rows, classes, draws).

    They are NaN where all classes score minus infinity. With `overwrite`, the result may reuse the memory of
    `scores`. `min_exponent` limits how far a score falls below the maximum, to avoid slow subnormal numbers.
    """
    if scores.ndim == 2:
        shifted, _ = _subtract_maxima(scores)
    else:
        shifted = np.subtract(scores, scores.max(axis=1, keepdims=True), out=scores if overwrite else None)
    if min_exponent is not None:
        np.maximum(shifted, min_exponent, out=shifted)
    proba = np.exp(shifted, out=shifted)
    if proba.ndim == 2:
        _divide_by_sums(proba)
    else:
        proba /= proba.sum(axis=1, keepdims=True)
    return proba


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the log probabilities of `scores`, (rows, classes)."""
    shifted, _ = _subtract_maxima(scores)
    shifted -= np.log(_divide_by_sums(np.exp(shifted)))[:, None]
    return shifted


def log_sum_exp(scores: np.ndarray) -> np.ndarray:
    """Return the logarithm of each row's sum of exponentials."""
    shifted, maxima = _subtract_maxima(scores)
    return np.where(maxima == -np.inf, maxima, maxima + np.log(_divide_by_sums(np.exp(shifted))))


@kernel
def add_row(scores: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Add `row` to every row of `scores` in place, and return `scores`."""
    for i in range(len(scores)):
        for k in range(len(row)):
            scores[i, k] += row[k]
    return scores


@kernel
def _subtract_maxima(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = np.empty_like(scores)
    maxima = np.empty(len(scores))
    for i in range(len(scores)):
        maximum = scores[i, 0]
        for k in range(1, scores.shape[1]):
            maximum = max(maximum, scores[i, k])
        maxima[i] = maximum
        for k in range(scores.shape[1]):
            shifted[i, k] = scores[i, k] - maximum
    return shifted, maxima


@kernel
def _divide_by_sums(values: np.ndarray) -> np.ndarray:
    """Normalize each row in place, and return the sums."""
    sums = np.zeros(len(values))
    for i in range(len(values)):
        total = 0.0
        for k in range(values.shape[1]):
            total += values[i, k]
        sums[i] = total
        scale = 1 / total
        for k in range(values.shape[1]):
            values[i, k] *= scale
    return sums
