"""The interface through which a family adds named, labelled and transformed variables to a PyMC model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_nb.families.statistics import Layout
from bayes_nb.mcmc.transforms import (
    BetaTransform,
    DirichletTransform,
    GammaTransform,
    GuidedTransform,
    NormalTransform,
)

# The Gamma prior of a between-site standard deviation: mode 0.25, rarely above 1.5, and zero density at 0.
_SITE_SD_SHAPE = 2
_SITE_SD_RATE = 4
_MIN_SITE_CONCENTRATION = 0.01  # however rare the level is in the population


@dataclass(frozen=True, eq=False)
class Plate:
    """The variables of one factor in the current PyMC model. Each is named `f"{name}_{key}"`.

    Their first dimensions are `outer_dims`, such as the classes. The last is `feature_dim` for a parameter,
    and `column_dim` for an observation.

    A method that adds a prior takes the prior's parameters, then the statistics that guide its transform.
    """

    name: str
    outer_dims: tuple[str, ...]
    feature_dim: str
    column_dim: str
    layout: Layout
    is_multinomial: bool

    # Priors

    def add_beta(self, key: str, a: Any, b: Any, successes: np.ndarray, failures: np.ndarray) -> Any:
        return self._add_prior(key, BetaTransform(successes, failures), a, b)

    def add_gamma(
        self, key: str, shape: Any, rate: Any, data_shape: np.ndarray, data_rate: np.ndarray
    ) -> Any:
        return self._add_prior(key, GammaTransform(data_shape, data_rate, 1), shape, rate)

    def add_inverse_gamma(
        self, key: str, shape: Any, scale: Any, data_shape: np.ndarray, data_scale: np.ndarray
    ) -> Any:
        return self._add_prior(key, GammaTransform(data_shape, data_scale, -1), shape, scale)

    def add_normal(
        self, key: str, mean: Any, sd: Any, data_mean: np.ndarray, precision: Any = 0.0, relative: Any = 0.0
    ) -> Any:
        """Add a normal prior. `data_mean` has a known `precision`, or one `relative` to the prior's."""
        return self._add_prior(key, NormalTransform(data_mean, precision, relative), mean, sd)

    def add_dirichlet(self, key: str, alpha: Any, counts: np.ndarray) -> Any:
        """Add a Dirichlet for each column, and return their concatenation.

        Columns with equal level counts use one variable, since compilation time grows with each variable.
        """
        name = f"{self.name}_{key}"
        sizes = self._column_sizes
        if len(sizes) == 1 and sizes[0] > 1:
            return self._add_prior(key, DirichletTransform(counts), alpha)
        log_probabilities = pt.zeros(counts.shape)
        for size in np.unique(sizes[sizes > 1]).tolist():
            indices = self.layout.starts[sizes == size, None] + np.arange(size)
            columns = np.array(pm.modelcontext(None).coords[self.column_dim])[sizes == size]
            dims = (
                *self.outer_dims,
                add_dim(f"{self.column_dim}_{size}", columns),
                add_dim(f"{self.feature_dim}_{size}", range(size)),
            )
            transform = DirichletTransform(counts[..., indices])
            variable = pm.Dirichlet(
                f"{name}_{size}", alpha[..., indices], dims=dims, default_transform=transform
            )
            log_probabilities = log_probabilities[..., indices].set(pt.log(variable))
        return self.add_deterministic(key, pt.exp(log_probabilities))  # logarithms do not underflow

    def add_deterministic(self, key: str, value: Any) -> Any:
        return pm.Deterministic(f"{self.name}_{key}", value, dims=(*self.outer_dims, self.feature_dim))

    def _add_prior(self, key: str, transform: GuidedTransform, *parameters: Any) -> Any:
        dims = (*self.outer_dims, self.feature_dim)
        return transform.distribution(
            f"{self.name}_{key}", *parameters, dims=dims, default_transform=transform
        )

    # Sites

    def add_site_sd(self, key: str) -> Any:
        """Add the approximate between-site standard deviation of a parameter's logarithm."""
        dims = None if self.is_multinomial else self.column_dim
        return pm.Gamma(f"{self.name}_{key}_spread", _SITE_SD_SHAPE, _SITE_SD_RATE, dims=dims)

    def add_site_concentration(self, key: str, probability: Any) -> Any:
        """Add the concentration of the sites' Dirichlets, which vary about the population's `probability`."""
        strength = self._column_sizes / self.add_site_sd(key) ** 2
        return strength[self.layout.column_indices] * probability + _MIN_SITE_CONCENTRATION

    # Observations

    def reshape_by_column(self, values: Any) -> Any:
        """Reshape counts or probabilities from (..., features) to zero-padded (..., columns, levels)."""
        codes = np.arange(self._column_sizes.max())
        is_level = codes < self._column_sizes[:, None]
        indices = self.layout.starts[:, None] + codes * is_level
        if isinstance(values, np.ndarray):
            return values[..., indices] * is_level
        return pt.exp(pt.log(values)[..., indices] + np.where(is_level, 0, -np.inf))

    def add_observations(self, key: str, distribution: Any, values: np.ndarray, **parameters: Any) -> None:
        """Add `values` as observations of `distribution`, whose `parameters` have the same leading axes.

        If any are NaN, the others are observed as a flat vector. Row-level arrays are wrapped in `pm.Data`.
        """
        name = f"{self.name}_{key}" if key else self.name
        dims = (*self.outer_dims, self.column_dim)
        if values.ndim > len(dims):
            dims += (add_dim(f"{self.name}_code", range(values.shape[-1])),)

        def wrap_data(role: str, array: Any) -> Any:
            is_row_level = "row" in self.outer_dims and isinstance(array, np.ndarray)
            return pm.Data(f"{name}_{role}", array, dims=dims[: array.ndim]) if is_row_level else array

        if np.isnan(values).all():
            return
        if np.isnan(values).any():
            indices = np.nonzero(~np.isnan(values))
            values = values[indices]
            dims = (add_dim(f"{name}_cell", range(len(values))),)
            index_data = tuple(map(wrap_data, [*self.outer_dims, "column"], indices, strict=False))
            parameters = {role: pt.as_tensor(value)[index_data] for role, value in parameters.items()}
        if _has_fractional_counts(distribution, values, parameters):
            pm.Potential(name, build_log_density(distribution, values, parameters))
        else:
            observed = wrap_data(
                "values", values.astype(int if issubclass(distribution, pm.Discrete) else float)
            )
            parameters = {role: wrap_data(role, value) for role, value in parameters.items()}
            distribution(name, **parameters, observed=observed, dims=dims)

    @property
    def _column_sizes(self) -> np.ndarray:
        return np.diff(self.layout.starts, append=self.layout.size)


def add_dim(name: str, labels: Iterable[Any]) -> str:
    """Add a dimension to the current PyMC model, and return its `name`."""
    pm.modelcontext(None).add_coord(name, list(labels))
    return name


def build_log_density(distribution: Any, values: np.ndarray, parameters: dict[str, Any]) -> Any:
    """Return the log density of `values`. Unlike `pm.logp`, it does not round fractional counts."""
    if not _has_fractional_counts(distribution, values, parameters):
        return pm.logp(distribution.dist(**parameters), values)
    counts = pt.as_tensor(values)
    total = {"n": counts.sum(axis=-1)} if distribution is pm.Multinomial else {}  # n must be the exact sum
    return distribution.logp(counts, **parameters | total)


def _has_fractional_counts(distribution: Any, values: np.ndarray, parameters: dict[str, Any]) -> bool:
    arrays = [values, parameters.get("n", np.zeros(1))]
    return issubclass(distribution, pm.Discrete) and any((counts % 1).any() for counts in arrays)
