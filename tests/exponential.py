"""Gamma-exponential: each column is a waiting time. A complete family in one file, as a user would add it.

λ[class, column] ~ Gamma(a, b)        x[column] ~ Exponential(λ[class, column])
p(x | class) = a' b'^a' / (b' + x)^(a' + 1), with a' = a + rows observed and b' = b + Σ x
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bayes_nb.families import Family, register
from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Rates
from bayes_nb.families.entries import subtract_counts
from bayes_nb.families.statistics import Statistics
from bayes_nb.families.sums import SumPosterior
from bayes_nb.numerics.dirichlet import draw_log_gammas
from bayes_nb.numerics.rows import add_by_class, split_missing
from bayes_nb.numerics.special import compute_log_gamma_cumulants, differentiate_log1p, multiply_by_t
from bayes_nb.priors import Gamma


@dataclass(frozen=True, eq=False)
class WaitingTimes(Statistics):
    weight: np.ndarray
    total: np.ndarray

    saved_names = ("rows", "sum")

    @classmethod
    def from_batches(cls, batches, class_count, feature_count):
        weight, total, missing_weight = np.zeros((3, class_count, feature_count))
        for rows, labels, weights in batches:
            rows, missing = split_missing(rows)
            add_by_class(total, rows, labels, weights)
            weight += np.bincount(labels, weights, class_count)[:, None]
            if missing is not None:
                add_by_class(missing_weight, missing, labels, weights)
        return cls(subtract_counts(weight, missing_weight), total)

    def compute_averages(self, layout):
        return Rates.from_events(events=self.weight, exposure=self.total)


@dataclass(frozen=True, eq=False)
class ShapeAndRate(Arrays):
    shape: np.ndarray
    rate: np.ndarray


@dataclass(frozen=True, eq=False)
class ExponentialPosterior(SumPosterior):
    @staticmethod
    def resolve_prior(statistics, priors, features):
        """By default the prior is equivalent to `alpha` observations of the column's mean."""
        specified = priors.get_feature_prior(Gamma)
        weight, total = statistics.map(lambda values: values.sum(axis=0))
        shape = (
            priors.alpha.compute_pseudo_count(features)
            if specified.shape is None
            else features.broadcast_values(specified.shape, "shape")
        )
        rate = (
            shape * (total + 1e-9) / (weight + 1e-9)
            if specified.rate is None
            else features.broadcast_values(specified.rate, "rate")
        )
        return ShapeAndRate(shape, rate)

    @property
    def hyperparameters(self):
        return ShapeAndRate(*map(np.add, self.prior, self.statistics, strict=True))

    def compute_entry_terms(self, value, index, removed_total=0.0, removed_weight=0.0):
        prior = self.prior.map(lambda values: np.broadcast_to(values, self.statistics.shape)[index])
        shape = prior.shape + subtract_counts(self.statistics.weight[index], removed_weight)
        rate = prior.rate + subtract_counts(self.statistics.total[index], removed_total)
        decay = value * shape / rate if self.plug_in else (shape + 1) * np.log1p(value / rate)
        return np.log(shape / rate) - decay

    def compute_entry_cumulants(self, value, column, updated):
        # log E[p(x | λ)^t] = log Γ(a + t) - (a + t) log(1 + t x / b) - t log b - log Γ(a)
        shape = self.hyperparameters.shape.T[column] + updated
        rate = self.hyperparameters.rate.T[column] + updated * value
        derivatives = differentiate_log1p(value / rate)
        cumulants = compute_log_gamma_cumulants(shape) - shape * derivatives - multiply_by_t(derivatives)
        cumulants[0] -= np.log(rate)
        return cumulants

    def compute_column_log_marginals(self):
        log_posterior_constant, log_prior_constant = (
            gammaln(shape) - shape * np.log(rate) for shape, rate in (self.hyperparameters, self.prior)
        )
        return log_posterior_constant - log_prior_constant

    def draw_parameters(self, rng, draws):
        shape, rate = self.hyperparameters
        return {"log_rate": draw_log_gammas(shape, rng, draws) - np.log(rate)}

    def compute_moments(self):
        mean, variance, *_ = compute_log_gamma_cumulants(self.hyperparameters.shape)
        return {"log rate": (mean - np.log(self.hyperparameters.rate), variance)}

    def compute_log_likelihood(self, parameters, rows):
        log_rate = parameters["log_rate"].swapaxes(1, 2)
        return ~np.isnan(rows) @ log_rate - np.nan_to_num(rows) @ np.exp(log_rate)

    def simulate_rows(self, parameters, labels, lengths, rng):
        return rng.exponential(np.exp(-parameters["log_rate"][0, labels]))

    def add_pymc_prior(self, plate, prior):
        return {"rate": plate.add_gamma("rate", *prior, *self.statistics)}

    def observe_statistics(self, plate, variables):
        import pymc as pm

        weight, total = self.statistics
        plate.add_observations(
            "totals", pm.Gamma, np.where(weight > 0, total, np.nan), alpha=weight, beta=variables["rate"]
        )


register(
    Family(
        "exponential",
        "Gamma-exponential",
        "non-negative",
        WaitingTimes,
        ExponentialPosterior,
        Gamma,
        discrete=False,
    )
)
