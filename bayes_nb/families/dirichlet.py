"""What the Bernoulli, categorical and multinomial families share.

θ[class, column] ~ Dirichlet(alpha)        posterior: Dirichlet(alpha + counts)
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Proportions
from bayes_nb.families.interpolation import InterpolatedCounts
from bayes_nb.families.protocol import Family, Posterior
from bayes_nb.families.pymc_interface import Variables
from bayes_nb.families.statistics import Batch, Layout, Statistics
from bayes_nb.families.uncertainty import MAX_PRECISION_RATIO, Parameters
from bayes_nb.numerics import dirichlet, scores
from bayes_nb.numerics.rows import add_by_class, sum_by_index
from bayes_nb.numerics.special import (
    compute_log_beta_cumulants,
    compute_log_gamma_cumulants,
    divide_safely,
    log_nonnegative,
)
from bayes_nb.priors import Interpolation, PriorContext, Priors, format_value_range


@dataclass(frozen=True, eq=False)
class Counts(Statistics):
    """The count of each feature in each class."""

    counts: np.ndarray

    saved_names = ("counts",)

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        """Return the counts of rows that hold a count for each feature."""
        counts = np.zeros((class_count, feature_count))
        for rows, labels, weights in batches:
            add_by_class(counts, rows, labels, weights)
        return cls(counts)

    def compute_averages(self, layout: Layout) -> Proportions:
        return Proportions.from_counts(self.counts, dirichlet.sum_by_distribution(self.counts, layout.starts))


@dataclass(frozen=True, eq=False)
class Concentration(Arrays):
    """Pseudo-counts. Leave-one-out recomputes them by their `rule`, or without one holds them fixed."""

    alpha: np.ndarray
    rule: Interpolation | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class DirichletPosterior(Posterior):
    statistics: Counts
    prior: Concentration

    @staticmethod
    def resolve_prior(statistics: Counts, priors: Priors, features: PriorContext) -> Concentration:
        rule = priors.alpha if isinstance(priors.alpha, Interpolation) else None
        return Concentration(priors.alpha.compute_concentration(features, statistics.counts), rule=rule)

    @property
    def uses_class_counts(self) -> bool:
        return self.prior.rule is not None and self.prior.rule.uses_class_counts

    @property
    def is_proper(self) -> bool:
        """A discount may cancel a pseudo-count, but it leaves every concentration positive."""
        return self.uses_class_counts or super().is_proper

    def pool_classes(self, groups: list[list[int]]) -> Self:
        pooled = super().pool_classes(groups)
        return replace(pooled, prior=replace(pooled.prior, rule=self.prior.rule))

    def get_dirichlet_counts(self) -> np.ndarray:
        return self.statistics.counts

    def scale_alpha(self, multiple: np.ndarray | float) -> Self:
        return replace(self, prior=Concentration(multiple * self.pseudo_counts - self._discounts))

    @property
    def _discounts(self) -> np.ndarray | float:
        return 0.0 if self.prior.rule is None else self.prior.rule.compute_discounts(self.statistics.counts)

    @property
    def pseudo_counts(self) -> np.ndarray:
        """What is added to the counts, after any discount has been subtracted from them."""
        return self.prior.alpha + self._discounts

    @cached_property
    def _interpolated(self) -> InterpolatedCounts:
        assert self.prior.rule is not None
        return InterpolatedCounts(self.prior.rule, self.statistics.counts, self._alpha, self.layout)

    @property
    def counts(self) -> np.ndarray:
        return self.statistics.counts

    @property
    def starts(self) -> np.ndarray:
        """The index of the first feature of each Dirichlet."""
        return self.layout.starts

    @cached_property
    def concentration(self) -> np.ndarray:
        """The posterior concentration, in column-major order: scoring reads a feature's classes together."""
        by_feature = np.empty(self.statistics.shape[::-1])
        return np.add(self.statistics.counts.T, self.prior.alpha.T, out=by_feature).T

    @cached_property
    def total(self) -> np.ndarray:
        """The total concentration of each feature's Dirichlet."""
        return np.broadcast_to(
            dirichlet.sum_by_distribution(self.concentration, self.starts), self.concentration.shape
        )

    @cached_property
    def log_probability(self) -> np.ndarray:
        """The logarithm of the posterior mean: the smoothed frequencies."""
        return log_nonnegative(dirichlet.compute_mean(self.concentration, self.starts))

    @cached_property
    def _feature_counts(self) -> np.ndarray:
        return self.statistics.counts.sum(axis=0)

    @cached_property
    def _removable_counts(self) -> np.ndarray:
        return self.layout.compute_removable_counts(self._feature_counts)

    @cached_property
    def _alpha(self) -> np.ndarray:
        return np.broadcast_to(self.prior.alpha, self.statistics.shape)

    @cached_property
    def _unseen_alpha(self) -> np.ndarray:
        """The prior concentration that an unseen feature would get in each Dirichlet."""
        if not self.layout.size:
            return np.array([self.prior.alpha.mean() if self.prior.alpha.size else 1.0])
        sizes = np.diff(self.starts, append=self.layout.size)
        alpha = np.broadcast_to(self.pseudo_counts, self.statistics.shape)
        return np.add.reduceat(alpha.mean(axis=0), self.starts) / sizes

    def compute_column_log_marginals(self) -> np.ndarray:
        if self.uses_class_counts:
            return np.full((self.statistics.shape[0], len(self.starts)), np.nan)
        return dirichlet.compute_log_marginal_likelihood(
            self.prior.alpha, self.statistics.counts, self.starts
        )

    def draw_parameters(self, rng: np.random.Generator, draws: int) -> Parameters:
        if not self.total.all():
            raise ValueError(
                "With alpha=0, the posterior is improper for a class that has no data in some column. "
                "Use alpha > 0."
            )
        return {
            "log_probability": dirichlet.draw_log_probabilities(self.concentration, rng, draws, self.starts)
        }

    def match_draws(self, variables: dict[str, np.ndarray]) -> Self:
        """Match each mean m, and each Dirichlet's sum of variances, which is Σ m (1 - m) / (total + 1)."""
        mean = variables["probability"].mean(axis=0)
        variances = np.zeros((2, *self.statistics.shape))
        variances[..., self.reported_features] = variables["probability"].var(axis=0), mean * (1 - mean)
        variance, max_variance = dirichlet.sum_by_distribution(variances, self.starts)
        total = divide_safely(max_variance, variance, default=np.inf) - 1
        total = np.clip(total, self.total / MAX_PRECISION_RATIO, self.total * MAX_PRECISION_RATIO)
        with np.errstate(divide="ignore"):
            concentration = total * np.exp(
                self.convert_to_parameters({"probability": mean})["log_probability"]
            )
        alpha = np.clip(concentration, self._alpha / MAX_PRECISION_RATIO, self._alpha)
        counts = np.maximum(concentration - alpha, 0)
        return replace(self, statistics=type(self.statistics)(counts), prior=Concentration(alpha))

    def compute_log_density(self, parameters: Parameters) -> np.ndarray:
        return np.tensordot(parameters["log_probability"], self.concentration, 2)

    def draw_effects(self, feature_indices: np.ndarray, noise: scores.Noise) -> tuple[np.ndarray, np.ndarray]:
        concentration = self.concentration.T[feature_indices]
        total = self.total.T[feature_indices]
        cumulants = compute_log_beta_cumulants(concentration, total)
        cumulants[0, concentration == 0] = -np.inf
        return log_nonnegative(divide_safely(concentration, total)), scores.draw_independent(
            scores.match_cumulants(cumulants), noise
        )

    def add_pymc_prior(self, plate: Any, prior: Concentration) -> Variables:
        return {"probability": plate.add_dirichlet("probability", prior.alpha, self.statistics.counts)}

    def build_site_prior(self, plate: Any, variables: Variables) -> Concentration:
        import pytensor.tensor as pt

        common = pt.exp(self.convert_to_parameters(variables, pt)["log_probability"])
        return Concentration(plate.add_site_concentration("probability", common))

    def to_unconstrained(self, parameters: Parameters) -> Parameters:
        return {"log odds": dirichlet.compute_log_odds(parameters["log_probability"], self.starts)}

    def compute_moments(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        level_cumulants = compute_log_gamma_cumulants(self.concentration)
        complement_cumulants = compute_log_gamma_cumulants(self.total - self.concentration)
        return {
            "log odds": (
                level_cumulants[0] - complement_cumulants[0],
                level_cumulants[1] + complement_cumulants[1],
            )
        }

    def find_checkable(self) -> np.ndarray:
        """Exclude a single level, whose probability is one, and the first of two, which is redundant."""
        mask = super().find_checkable()
        mask[:, self.starts[np.diff(self.starts, append=self.layout.size) <= 2]] = False
        return mask

    def describe_prior(self, family: Family, feature_slice: slice) -> str:
        alpha = Concentration(self.pseudo_counts).select_features(feature_slice).alpha
        size = len(range(self.layout.size)[feature_slice])
        unit = "words" if family.has_length else "levels"
        return f"Dirichlet({format_value_range(alpha) if alpha.size else 'any'}) on {size:,} {unit}"

    def compute_marginal(self, mask: np.ndarray) -> tuple[Self, np.ndarray]:
        """Keep the columns with a feature in `mask`. Their other features merge, which leaves a Dirichlet."""
        size = self.layout.size
        column = self.layout.column_indices
        selected = np.flatnonzero(np.logical_or.reduceat(mask, self.starts)[column])
        # Within each column the selected features come first, in order, and the merged one last.
        keys = column[selected] * (size + 1) + np.where(mask[selected], selected, size)
        _, first, inverse, merged_counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )

        def sum_merged(values: np.ndarray) -> np.ndarray:
            if values.shape[1] == 1:
                return values * merged_counts
            return sum_by_index(
                inverse, values.T if len(selected) == size else values.T[selected], len(first)
            ).T

        layout = Layout(len(first), np.flatnonzero(np.diff(column[selected[first]], prepend=-1)))
        statistics = self.statistics.map(sum_merged)
        prior = self.prior.map(sum_merged)
        index_map = np.full(size, -1)
        index_map[selected] = inverse
        return replace(self, statistics=statistics, prior=prior, layout=layout), index_map
