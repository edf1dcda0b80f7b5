"""The posterior of the topics view.

A text's direction among the first 4, 8, ... topics is a point x for each topic count, and in each class

    μ ~ Normal(0, I)        x ~ Normal(μ, I)
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_nb.calibration.topics import Topics
from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.families.gaussian import GaussianPosterior, Hyperparameters, Moments
from bayes_nb.families.protocol import Posterior
from bayes_nb.numerics.special import CUMULANT_COUNT

_KNOWN_VARIANCE_FREEDOM = 1e9  # degrees of freedom


def build_topic_posterior(topics: Topics, statistics: Moments) -> Posterior:
    zeros = np.zeros((1, topics.layout.size))
    ones = np.ones((1, topics.layout.size))
    prior = Hyperparameters(zeros, ones, _KNOWN_VARIANCE_FREEDOM * ones, _KNOWN_VARIANCE_FREEDOM * ones, ones)
    return _UnitVariancePosterior(statistics, prior, topics.layout)


@dataclass(frozen=True, eq=False)
class _Points(Entries):
    """A cell for each row and number of topics. `points` holds the rows, with zeros for missing ones."""

    points: np.ndarray


@dataclass(frozen=True, eq=False)
class _UnitVariancePosterior(GaussianPosterior):
    """Gaussians of variance 1, whose scores are then distances: a column is a whole block of features."""

    compute_log_predictive = Posterior.compute_log_predictive
    compute_weighted_log_predictive = Posterior.compute_weighted_log_predictive
    compute_row_cumulants = Posterior.compute_row_cumulants

    def list_entries(self, rows: np.ndarray) -> _Points:
        present = np.repeat(~np.isnan(rows[:, :1]), len(self.layout.starts), axis=1)
        return _Points(**vars(Entries.from_dense(present)), points=np.nan_to_num(rows))

    def compute_terms(self, cells: Any, held_out: HeldOut | None = None) -> np.ndarray:
        mean = self.hyperparameters.mean
        strength = self.hyperparameters.mean_strength[:, 0]
        terms = self._compute_log_density(self._compute_distances(cells.points), strength)
        if held_out is not None:
            rows = np.arange(cells.row_count)
            present = cells.value[cells.column == 0]
            pool = held_out.group_entries(rows)
            for k in pool.classes.T:
                removed_weights = (held_out.weights * present * (held_out.labels == k))[:, None]
                remaining_strength = strength[k, None] - pool.sum_by_group(removed_weights)
                remaining_mean = (
                    strength[k, None] * mean[k] - pool.sum_by_group(removed_weights * cells.points)
                ) / remaining_strength
                distances = np.add.reduceat((cells.points - remaining_mean) ** 2, self.layout.starts, axis=1)
                terms[rows, :, k] = self._compute_log_density(
                    distances[..., None], remaining_strength[..., None]
                )[..., 0]
        return terms.reshape(len(cells.row), -1) * cells.value[:, None]

    def compute_cumulants(self, cells: Any, updated: bool) -> np.ndarray:
        """Return those of minus half a noncentral chi-squared."""
        strength = self.hyperparameters.mean_strength[:, 0]
        variance = 1 / (strength + updated)
        distances = self._compute_distances(cells.points) * (strength * variance) ** 2
        orders = [
            (-1) ** j
            * math.factorial(j - 1)
            / 2
            * variance ** (j - 1)
            * (self._sizes * variance + j * distances)
            for j in range(1, CUMULANT_COUNT + 1)
        ]
        return np.reshape(orders, (CUMULANT_COUNT, len(cells.row), -1)) * cells.value[:, None]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.layout.starts, append=self.layout.size)[:, None]

    def _compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the squared distance of each row from each class's mean, (rows, blocks, classes)."""
        bounds = self.layout.starts[1:]
        blocks = zip(
            np.split(points, bounds, axis=1), np.split(self.hyperparameters.mean, bounds, axis=1), strict=True
        )
        return np.stack(
            [(x**2).sum(axis=1)[:, None] - 2 * x @ m.T + (m**2).sum(axis=1) for x, m in blocks], axis=1
        )

    def _compute_log_density(self, distances: np.ndarray, strength: np.ndarray) -> np.ndarray:
        """Return the log density of the posterior predictive, up to a constant."""
        variance = 1 + 1 / strength
        return -(distances / variance + self._sizes * np.log(variance)) / 2
