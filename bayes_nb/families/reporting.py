"""What effects, diagnostics and simulation need from a posterior."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from bayes_nb.families.uncertainty import Parameters, UncertaintyInterface
from bayes_nb.numerics.rows import Rows
from bayes_nb.numerics.scores import Noise


class ReportingInterface(UncertaintyInterface):
    """The parameters and the rows in the form that is reported to users."""

    reported_features: ClassVar[slice] = slice(None)  # the features whose parameters are reported

    @abstractmethod
    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> Rows:
        """Return one row per label, from the first draw. `lengths` applies to a family with `has_length`."""

    @property
    def counts(self) -> np.ndarray | None:
        """The count of each feature, (classes, features), or None if the family counts nothing."""
        return None

    def decode_values(self, rows: np.ndarray) -> np.ndarray:
        """Return dense `rows` as numbers, with NaN for a missing value."""
        return rows

    def draw_effects(self, feature_indices: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """Return estimates (features, classes) and draws (features, classes, draws) that differ by effects.

        By default they are those of the first unconstrained parameter.
        """
        name, (mean, _) = next(iter(self.compute_moments().items()))
        draws = self.to_unconstrained(self.draw_parameters(np.random.default_rng(0), len(noise.uniform)))[
            name
        ]
        return mean.T[feature_indices], draws.T[feature_indices]

    @property
    def effect_unit(self) -> np.ndarray | float:
        """The factor that converts a difference in each feature's first parameter to an effect."""
        return 1.0
