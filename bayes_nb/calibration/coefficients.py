"""The posterior of the logit's temperature, offsets and coefficients, as a normal distribution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.calibration.documents import expand_classes
from bayes_nb.data.validation import check_array, require_valid


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The `temperature` of the columns, and the `values` (features, classes) whose first row is the offsets.

    A class's values have the covariance S (I - `axes` · diag(`reductions`[:, class]) · `axes`ᵀ) S, where S is
    diag(`prior_sd`). `temperature_root` times its transpose is the covariance of all temperatures, the
    documents' included. A score also has the `undetected_variance`, and an `unseen_variance` for each value
    that is unseen or skipped.
    """

    temperature: float
    values: np.ndarray
    prior_sd: np.ndarray
    axes: np.ndarray
    reductions: np.ndarray
    temperature_root: np.ndarray
    undetected_variance: float
    unseen_variance: float

    def compute_variances(
        self, features: np.ndarray, indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the variance of features[:, indices] @ values[indices], (rows, classes)."""
        whitened = features[:, indices] * self.prior_sd[indices]
        projections = whitened @ self._double_axes[indices]
        prior = np.einsum("if,if->i", whitened, whitened)[:, None]
        return np.maximum(prior - np.square(projections, out=projections) @ self.reductions, 0)

    @cached_property
    def _double_axes(self) -> np.ndarray:
        return self.axes.astype(float)

    def add_classes(self, indices: np.ndarray, class_count: int) -> Coefficients:
        """Return the posterior for `class_count` classes. A new class keeps the prior."""
        values = expand_classes(self.values, indices, class_count)
        return replace(self, values=values, reductions=expand_classes(self.reductions, indices, class_count))

    def validate(self, feature_count: int, class_count: int, temperature_count: int) -> None:
        scalars = np.array([self.temperature, self.undetected_variance, self.unseen_variance])
        check_array(scalars, "the temperature and the variances of a score", "f", (3,), 0)
        check_array(self.values, "the coefficients", "f", (feature_count, class_count))
        check_array(self.prior_sd, "the prior of the coefficients", "f", (feature_count,), 0)
        check_array(self.reductions, "the variance reductions", "f", (None, class_count), 0, 1)
        require_valid(self.axes.dtype == np.float32, "the type of the axes")
        check_array(self._double_axes, "the axes", "f", (feature_count, len(self.reductions)))
        check_array(
            self.temperature_root, "the covariance of the temperatures", "f", (temperature_count,) * 2
        )
