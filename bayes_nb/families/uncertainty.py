"""What intervals and posterior draws need from a posterior."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from bayes_nb.families.entries import Entries
from bayes_nb.families.scoring import ScoringInterface
from bayes_nb.numerics.special import stack_powers

type Parameters = dict[str, np.ndarray]  # draws by name, each (draws, classes, features)

MAX_PRECISION_RATIO = 1e4  # of constant draws to the closed form, in `match_draws`


class UncertaintyInterface(ScoringInterface):
    """The posterior distribution of the scores, by its cumulants, and of the parameters θ, by draws."""

    @abstractmethod
    def compute_cumulants(self, entries: Entries, updated: bool) -> np.ndarray:
        """Return four cumulants, (4, entries, classes), that sum over a row to those of log p(row | θ).

        θ follows the posterior. If `updated`, that includes the row itself as a member of the class.
        """

    def compute_row_cumulants(
        self, rows: Any, updated: bool, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the sums of the cumulants over each row, (4, rows, classes).

        A posterior with `has_column_terms` accepts one weight per column. It may then omit the means.
        """
        entries = self.list_entries(rows)
        cumulants = self.compute_cumulants(entries, updated)
        if weights is not None:
            cumulants = stack_powers(weights)[:, entries.column, None] * cumulants
        return entries.sum_by_row(cumulants)

    @abstractmethod
    def draw_parameters(self, rng: np.random.Generator, draws: int) -> Parameters:
        """Return exact posterior draws. A key that starts with "log_" is reported as its exponential."""

    def match_draws(self, variables: dict[str, np.ndarray]) -> Self:
        """Return the posterior with the moments of drawn `variables`, by changing the statistics.

        The prior changes only where no statistics give those moments. Only a calibration needs this.
        """
        raise ValueError(
            f"{type(self).__name__} does not define match_draws, which a calibration needs to use draws. "
            "Pass calibrate=False to with_posterior."
        )

    @property
    def parameter_keys(self) -> list[str]:
        return list(self.draw_parameters(np.random.default_rng(0), 0))

    @abstractmethod
    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        """Return log p(row | class, θ) of dense `rows`, (draws, rows, classes)."""

    def compute_log_density(self, parameters: Parameters) -> np.ndarray | None:
        """Return the unnormalized log posterior density, (draws,). Only `az.psense_summary` needs it.

        Positive parameters are on the log scale, so that raising a prior to a power scales its strength.
        """
        return None

    def to_unconstrained(self, parameters: Parameters) -> Parameters:
        """Return the draws on a light-tailed scale, where Monte Carlo standard errors are reliable."""
        return {name.replace("_", " "): values for name, values in parameters.items()}

    @abstractmethod
    def compute_moments(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the closed-form mean and variance of each unconstrained parameter, (classes, features)."""
