"""Gamma-Poisson: each column counts events.

    λ[class, column] ~ Gamma(shape, rate)        x[column] ~ Poisson(λ[class, column])
    p(x | class) = Γ(a + x) / (Γ(a) x!) · (b / (b + 1))^a · (b + 1)^-x

That is a negative binomial, with a = shape + Σ x and b = rate + rows observed. By default the shape is
`alpha`, and the rate puts the prior's mean at the column's mean over all classes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Rates
from bayes_nb.families.entries import subtract_counts
from bayes_nb.families.protocol import Family
from bayes_nb.families.pymc_interface import Observation, Variables
from bayes_nb.families.statistics import Batch, Layout, Statistics
from bayes_nb.families.sums import SumPosterior
from bayes_nb.families.uncertainty import MAX_PRECISION_RATIO, Parameters
from bayes_nb.numerics import dirichlet, scores
from bayes_nb.numerics.rows import (
    LogTable,
    RisingTable,
    Rows,
    add_by_class,
    compute_row_sums,
    get_stored_values,
    multiply_rows,
    replace_stored_values,
    split_missing,
)
from bayes_nb.numerics.special import (
    compute_log_gamma_cumulants,
    differentiate_log1p,
    divide_safely,
    log_factorial,
    log_nonnegative,
    log_rising,
    multiply_by_t,
    stack_powers,
)
from bayes_nb.priors import Gamma, PriorContext, Priors


@dataclass(frozen=True, eq=False)
class Events(Statistics):
    """The sum of the counts, the weight of the rows where they are observed, Σ log x! and Σ x²."""

    total: np.ndarray
    weight: np.ndarray
    log_factorials: np.ndarray
    squares: np.ndarray

    saved_names = ("sum", "rows", "sum of log factorials", "sum of squares")
    signed_names = ("sum of log factorials",)  # for a count between 0 and 1

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        total, missing_weight, log_factorials, squares = np.zeros((4, class_count, feature_count))
        class_weight = np.zeros((class_count, 1))
        for rows, labels, weights in batches:
            rows, missing = split_missing(rows)
            add_by_class(total, rows, labels, weights)
            add_by_class(log_factorials, _compute_log_factorials(rows), labels, weights)
            add_by_class(
                squares, replace_stored_values(rows, np.square(get_stored_values(rows))), labels, weights
            )
            class_weight[:, 0] += np.bincount(labels, weights, class_count)
            if missing is not None:
                add_by_class(missing_weight, missing, labels, weights)
        return cls(total, subtract_counts(class_weight, missing_weight), log_factorials, squares)

    def compute_averages(self, layout: Layout) -> Rates:
        return Rates.from_events(self.total, self.weight)

    def compute_dispersion(self, row_weight: np.ndarray) -> np.ndarray:
        """Return the pooled within-class variance over the mean, or a class's own ratio if that is larger."""
        mean = divide_safely(self.total, self.weight)
        squares = self.squares - mean * self.total
        expected = mean * subtract_counts(self.weight, row_weight[:, None])
        pooled = divide_safely(squares.sum(axis=0), expected.sum(axis=0))
        return np.maximum(np.maximum(pooled, divide_safely(squares, expected)), 1)


@dataclass(frozen=True, eq=False)
class ShapeAndRate(Arrays):
    shape: np.ndarray
    rate: np.ndarray


def _compute_log_factorials(rows: Rows) -> Rows:
    return replace_stored_values(rows, log_factorial(get_stored_values(rows)))


@dataclass(frozen=True, eq=False)
class GammaPosterior(SumPosterior):
    statistics: Events
    prior: ShapeAndRate

    @staticmethod
    def resolve_prior(statistics: Events, priors: Priors, features: PriorContext) -> ShapeAndRate:
        specified = priors.get_feature_prior(Gamma)
        shape = (
            priors.alpha.compute_pseudo_count(features)
            if specified.shape is None
            else features.broadcast_values(specified.shape, "shape")
        )
        # With no prior and no rows, a class's limit is the pooled mean.
        shape = shape if shape.all() else np.where((shape == 0) & (statistics.weight == 0), 1e-30, shape)
        if specified.rate is not None:
            return ShapeAndRate(shape, features.broadcast_values(specified.rate, "rate"))
        pooled_mean = (statistics.total.sum(axis=0) + 0.5) / (statistics.weight.sum(axis=0) + 0.5)
        return ShapeAndRate(shape, shape / pooled_mean)

    @property
    def counts(self) -> np.ndarray:
        return self.statistics.total

    @cached_property
    def hyperparameters(self) -> ShapeAndRate:
        return ShapeAndRate(
            self.prior.shape + self.statistics.total, self.prior.rate + self.statistics.weight
        )

    @cached_property
    def _tables(self) -> tuple[LogTable, RisingTable | None]:
        """The coefficients of x, and the bases of its rising factorials."""
        shape, rate = self.hyperparameters.map(np.transpose)
        if self.plug_in:
            return LogTable.from_logs(log_nonnegative(divide_safely(shape, rate))), None
        return LogTable.from_logs(-np.log1p(rate)), RisingTable.from_concentrations(shape)

    def compute_log_predictive(self, rows: Rows) -> np.ndarray:
        rows, missing = split_missing(rows)
        linear, rising = self._tables
        out = (
            linear.score_rows(rows)
            + self._zero_total
            - compute_row_sums(_compute_log_factorials(rows), self.layout.size)[:, None]
        )
        if rising is not None:
            out += rising.sum_rows(rows)[0]
        return (
            out if missing is None else out - multiply_rows(missing, np.ascontiguousarray(self._zero_terms))
        )

    def compute_entry_terms(
        self,
        value: np.ndarray,
        index: tuple[np.ndarray, np.ndarray],
        removed_total: np.ndarray | float = 0.0,
        removed_weight: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        prior = self.prior.map(lambda values: np.broadcast_to(values, self.statistics.shape)[index])
        shape = prior.shape + subtract_counts(self.statistics.total[index], removed_total)
        rate = prior.rate + subtract_counts(self.statistics.weight[index], removed_weight)
        if self.plug_in:
            mean = divide_safely(shape, rate)
            return value * log_nonnegative(np.where(value > 0, mean, 1)) - mean - log_factorial(value)
        zero_term = -shape * np.log1p(divide_safely(1, rate))
        return zero_term + log_rising(shape, value) - value * np.log1p(rate) - log_factorial(value)

    def compute_entry_cumulants(self, value: np.ndarray, column: np.ndarray, updated: bool) -> np.ndarray:
        # log E[p(x | λ)^t] = log Γ(a + x t) - (a + x t) log(1 + t / b) - t log(b^x x!) - log Γ(a)
        shape = self.hyperparameters.shape.T[column] + updated * value
        rate = self.hyperparameters.rate.T[column] + updated
        rate = np.where(rate > 0, rate, 1)
        derivatives = differentiate_log1p(1 / rate)
        cumulants = (
            stack_powers(value) * compute_log_gamma_cumulants(shape)
            - shape * derivatives
            - value * multiply_by_t(derivatives)
        )
        cumulants[0] -= value * np.log(rate) + log_factorial(value)
        return cumulants

    def compute_column_log_marginals(self) -> np.ndarray:
        prior = self.prior
        total, weight, log_factorials, _ = self.statistics
        shrinkage = prior.shape * np.log1p(weight / prior.rate) + total * np.log(self.hyperparameters.rate)
        return log_rising(prior.shape, total) - shrinkage - log_factorials

    def draw_parameters(self, rng: np.random.Generator, draws: int) -> Parameters:
        shape, rate = self.hyperparameters
        return {"log_rate": dirichlet.draw_log_gammas(shape, rng, draws) - log_nonnegative(rate)}

    def match_draws(self, variables: dict[str, np.ndarray]) -> Self:
        mean = variables["rate"].mean(axis=0)
        rate = divide_safely(mean, variables["rate"].var(axis=0), default=np.inf)
        rate = np.clip(rate, self.prior.rate, MAX_PRECISION_RATIO * self.hyperparameters.rate)
        prior_shape = np.clip(mean * rate, self.prior.shape / MAX_PRECISION_RATIO, self.prior.shape)
        statistics = replace(
            self.statistics, total=np.maximum(mean * rate - prior_shape, 0), weight=rate - self.prior.rate
        )
        return replace(self, statistics=statistics, prior=replace(self.prior, shape=prior_shape))

    def compute_log_density(self, parameters: Parameters) -> np.ndarray:
        shape, rate = self.hyperparameters
        log_rate = parameters["log_rate"]
        return (shape * log_rate - rate * np.exp(log_rate)).sum(axis=(1, 2))

    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        log_rate = parameters["log_rate"].swapaxes(1, 2)
        counts = np.nan_to_num(rows)
        return (
            counts @ log_rate - ~np.isnan(rows) @ np.exp(log_rate) - gammaln(counts + 1).sum(axis=1)[:, None]
        )

    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.exp(parameters["log_rate"][0])[labels]).astype(float)

    def draw_effects(self, feature_indices: np.ndarray, noise: scores.Noise) -> tuple[np.ndarray, np.ndarray]:
        shape = self.hyperparameters.shape.T[feature_indices]
        rate = self.hyperparameters.rate.T[feature_indices]
        cumulants = compute_log_gamma_cumulants(shape)
        cumulants[0] += log_nonnegative(divide_safely(shape > 0, rate))
        return log_nonnegative(divide_safely(shape, rate)), scores.draw_independent(
            scores.match_cumulants(cumulants), noise
        )

    def add_pymc_prior(self, plate: Any, prior: ShapeAndRate) -> Variables:
        return {"rate": plate.add_gamma("rate", *prior, self.statistics.total, self.statistics.weight)}

    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        import pymc as pm

        total = self.statistics.total
        weight = self.statistics.weight
        plate.add_observations(
            "totals", pm.Poisson, np.where(weight > 0, total, np.nan), mu=weight * variables["rate"]
        )

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        import pymc as pm

        return pm.Poisson, rows, {"mu": variables["rate"]}

    def build_site_prior(self, plate: Any, variables: Variables) -> ShapeAndRate:
        shape = plate.add_site_sd("rate") ** -2
        return ShapeAndRate(shape, shape / variables["rate"])

    def compute_moments(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        mean, variance, *_ = compute_log_gamma_cumulants(self.hyperparameters.shape)
        return {"log rate": (mean - np.log(self.hyperparameters.rate), variance)}


POISSON = Family("poisson", "Gamma-Poisson", "non-negative", Events, GammaPosterior, prior_type=Gamma)
