"""The posterior distribution of class scores, approximated from their cumulants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bayes_nb.numerics import scores, simd
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.special import CUMULANT_COUNT

_MAX_SCORE_DISTANCE = 1e34  # from the row's maximum; close to the limit of single precision


@dataclass(frozen=True, eq=False)
class ScorePosterior:
    """The distribution of the class scores of some rows, with each row's maximum near zero.

    Given the true class, whose probability is `proba` (rows, alternatives × classes), the scores are
    `independent`: see `scores.draw_given_class`. A calibration centres them on its `prediction`. It adds
    `loadings` (rows, classes, errors) times standard normals; and in a third of the draws `mixture_shift`
    (rows, classes), which leads to an alternative prediction, such as one that uses an out-of-range value.
    """

    independent: np.ndarray
    proba: np.ndarray
    prediction: np.ndarray | None = None
    loadings: np.ndarray | None = None
    mixture_shift: np.ndarray | None = None

    @classmethod
    def from_prediction(
        cls,
        prediction: np.ndarray,
        variance: np.ndarray,
        loadings: np.ndarray | None = None,
        mixture_shift: np.ndarray | None = None,
        higher_cumulants: np.ndarray | float = 0.0,
    ) -> ScorePosterior:
        """Centre independent errors of this `variance`, (rows, classes), on calibrated logits."""
        cumulants = np.empty((CUMULANT_COUNT, *prediction.shape))
        cumulants[0] = prediction
        cumulants[1] = variance
        cumulants[2:] = higher_cumulants
        independent, proba = scores.broadcast_over_classes(scores.match_cumulants(cumulants))
        return cls(centre_distributions(independent), proba, prediction, loadings, mixture_shift)

    def rank_classes(self) -> np.ndarray:
        """Return each row's class indices, in descending order of an upper quantile of their scores."""
        envelope = np.maximum(self.independent[:, 0, 0], self.independent[:, 0, -1])
        mean, normal_sd, gamma_sd, _ = np.moveaxis(envelope, -1, 0)
        return np.argsort(-(mean + 2 * normal_sd + np.minimum(gamma_sd, 1)), axis=1, kind="stable")

    def tile_classes(self) -> np.ndarray:
        """Return each row's class indices, in the order of the model."""
        return np.tile(np.arange(self.independent.shape[3]), (len(self.independent), 1))

    def factorize_covariance(self, classes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `independent`, and the coefficients of `draw_shared_noise`, (rows, `classes`, `count`).

        The coefficients reproduce all covariances with the first `count` classes. The residual variance is
        added to `independent`.
        """
        shared = np.zeros((*classes.shape, count))
        residual_variances = np.zeros(classes.shape)
        if self.loadings is not None:
            _orthogonalize_loadings(self.loadings, classes, shared, residual_variances)
        if self.mixture_shift is not None:
            shared[..., 0] = np.take_along_axis(self.mixture_shift, classes, axis=1)
        if not residual_variances.any():
            return self.independent, shared
        independent = self.independent.copy()
        independent[:, 0, 0, :, 1] = np.sqrt(independent[:, 0, 0, :, 1] ** 2 + residual_variances)
        return independent, shared

    def build_sampler(self, draws: int, seed: int) -> Callable[[slice], np.ndarray]:
        """Return a function from a slice of the rows to their drawn scores, (rows, classes, draws)."""
        class_count = self.independent.shape[3]
        noise = scores.create_noise(class_count, draws, seed)
        if self.prediction is None:
            return lambda rows: scores.draw_given_class(self.independent[rows], self.proba[rows], noise)
        _, shared = self.factorize_covariance(self.tile_classes(), class_count)
        shared_noise, _ = draw_shared_noise(class_count, draws, seed)
        return lambda rows: (
            scores.draw_given_class(self.independent[rows], self.proba[rows], noise)
            + shared[rows] @ shared_noise
        )


@lru_cache(maxsize=8)
def draw_shared_noise(class_count: int, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a calibration's correlated noise, (classes, draws), and a factor of its noise rate per draw.

    Row 0 of the noise indicates the draws that get the `mixture_shift`. The other rows are standard normal.
    """
    normal = scores.create_noise(class_count, draws, seed).normal
    rng = np.random.default_rng(seed)
    noise = rng.permuted(normal, axis=1)
    # No noisy label is observed, so the rate has a pseudo-count of 1/2: a scaled chi-squared variable.
    rate_factors = rng.permutation(normal[0]) ** 2 + 1e-9
    noise[0] = rng.permutation(draws) < draws / 3
    return noise, rate_factors


@kernel
def centre_distributions(distributions: np.ndarray) -> np.ndarray:
    """Shift each row's largest mean to zero and clip finite values to single precision, in place."""
    flat = distributions.reshape(len(distributions), -1, 4)
    for i in range(len(flat)):
        maximum = -np.inf
        for k in range(flat.shape[1]):
            maximum = max(maximum, flat[i, k, 0])
        for k in range(flat.shape[1]):
            if flat[i, k, 0] > -np.inf:
                flat[i, k, 0] = max(flat[i, k, 0] - maximum, -100 * _MAX_SCORE_DISTANCE)
            flat[i, k, 1] = min(flat[i, k, 1], _MAX_SCORE_DISTANCE)
            flat[i, k, 2] = min(flat[i, k, 2], _MAX_SCORE_DISTANCE)
    return distributions


@kernel
def _orthogonalize_loadings(
    loadings: np.ndarray, classes: np.ndarray, shared: np.ndarray, residual_variances: np.ndarray
) -> None:
    """Apply Gram-Schmidt to the differences between each class's loadings and those of the row's first.

    Write the leading columns of a Cholesky factor to `shared`, and the rest to `residual_variances`.
    """
    row_count, class_count, count = shared.shape
    width = loadings.shape[2]
    axes = np.zeros((count + 1, width), loadings.dtype)
    for i in range(row_count):
        for k in range(1, class_count):
            current = np.uint64(classes[i, k])
            first = np.uint64(classes[i, 0])
            axis = min(k, count)
            for e in range(width):
                axes[axis, e] = loadings[i, current, e] - loadings[i, first, e]
            variance = simd.compute_inner_product(axes, axis, axis)
            residual = variance
            for m in range(1, axis):
                projection = simd.compute_inner_product(axes, axis, m)
                shared[i, k, m] = projection
                residual -= projection * projection
                for e in range(width if k < count else 0):
                    axes[axis, e] -= projection * axes[m, e]
            if k >= count:
                residual_variances[i, current] = max(residual, 0)
                continue
            length = np.sqrt(simd.compute_inner_product(axes, axis, axis))
            # A shorter axis is rounding error.
            inverse = np.float32(1 / length if length**2 > 1e-9 * variance + 1e-12 else 0)
            shared[i, k, k] = length
            for e in range(width):
                axes[axis, e] *= inverse
