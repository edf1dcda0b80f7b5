"""Laplace's approximation for the dense coefficients, with one curvature for each row."""

import numpy as np
from scipy import linalg

from bayes_nb.calibration.constants import SOLVER_TOLERANCE
from bayes_nb.calibration.logit import multiply_contrasts


class DenseCurvature:
    """The inverse of I + AᵀA for the whitened features A, through the smaller of AᵀA and AAᵀ."""

    def __init__(self, features: np.ndarray, curvature: np.ndarray, variances: np.ndarray) -> None:
        self.prior_sd = np.sqrt(variances)
        self.whitened = features * np.sqrt(curvature, dtype=np.float32)[:, None]
        self.whitened *= self.prior_sd.astype(np.float32)
        self.is_wide = features.shape[1] > len(features)
        narrow = self.whitened.T if self.is_wide else self.whitened
        self.gram = (narrow.T @ narrow).astype(float)
        # The diagonal is raised by the rounding error of single precision, which keeps the matrix definite.
        regularized = self.gram + np.diag(1 + 1e-5 * np.diag(self.gram))
        cholesky = linalg.cholesky(regularized, lower=True, check_finite=False)
        inverse_root, _ = linalg.lapack.dtrtri(cholesky, lower=1)
        self.root = inverse_root.astype(np.float32) @ self.whitened if self.is_wide else inverse_root
        squares = np.einsum("ij,ij->j", self.root, self.root)
        self.parameter_counts = squares if self.is_wide else np.maximum(1 - squares, 0)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Return the posterior covariance times `gradient`, (features, classes)."""
        whitened = self.prior_sd[:, None] * gradient
        product = multiply_contrasts(self.root.T, multiply_contrasts(self.root, whitened))
        return self.prior_sd[:, None] * (whitened - product if self.is_wide else product)

    def compute_axes(self, count: int) -> np.ndarray:
        """Return at most `count` leading eigenvectors of AᵀA, (features, axes)."""
        values, vectors = linalg.eigh(self.gram, driver="evd", check_finite=False)
        leading = np.flatnonzero(values > max(SOLVER_TOLERANCE, 1e-6 * values[-1]))[-count:]
        if self.is_wide:
            return self.whitened.T @ (vectors[:, leading] / np.sqrt(values[leading])).astype(np.float32)
        return vectors[:, leading].astype(np.float32)

    def compute_leverages(self) -> np.ndarray:
        """Return the diagonal of A (I + AᵀA)⁻¹ Aᵀ."""
        if self.is_wide:
            return np.diag(np.linalg.solve(self.gram + np.eye(len(self.gram)), self.gram))
        projected = self.whitened @ self.root.T.astype(np.float32)
        return np.einsum("ij,ij->i", projected, projected, dtype=float)
