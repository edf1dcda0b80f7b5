"""Normal-Inverse-Gamma: each column is a measurement.

    σ² ~ InverseGamma(ν / 2, ν s² / 2)        μ ~ Normal(m, σ² / κ)        x ~ Normal(μ, σ²)
    p(x | class) = Student t with ν' degrees of freedom, centre m' and squared scale s'² (κ' + 1) / κ'

Primes denote the posterior. By default ν is `alpha`, and m and s scale with the column, so its units have no
effect: s is the median within-class standard deviation, and m a centre that is robust to distant classes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Means
from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.families.protocol import Family, Posterior
from bayes_nb.families.pymc_interface import Observation, Variables
from bayes_nb.families.statistics import Batch, Layout, Statistics
from bayes_nb.families.uncertainty import MAX_PRECISION_RATIO, Parameters
from bayes_nb.numerics import dirichlet, scores, simd
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.special import (
    CUMULANT_COUNT,
    compute_log_gamma_cumulants,
    differentiate_log1p,
    divide_safely,
    log_rising,
    scalar_log_rising,
    stack_powers,
)
from bayes_nb.priors import NormalInverseGamma, PriorContext, Priors, format_value_range

_MEAN_STRENGTH = 0.01  # class means are expected within about ten standard deviations of the centre
_MIN_DEGREES_OF_FREEDOM = 1e-9  # ν at `alpha=0`, so that a class of zero variance has a density
_NORMAL_DEGREES_OF_FREEDOM = 1e13  # at which a Student t is the plug-in normal
_MAX_DISTANCE = 1e100  # so that products of squared distances do not overflow
_MIN_CHECKABLE_DEGREES_OF_FREEDOM = 0.05  # with fewer, draws overflow
_TILE_SIZE = 128


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    """The weight of the rows with an observed value, their mean, and their sum of squares."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # about the mean, to avoid cancellation

    saved_names = ("rows", "mean", "centred sum of squares")
    signed_names = ("mean",)

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Moments:
        with np.errstate(invalid="ignore", over="ignore"):  # the caller checks for non-finite results
            return reduce(add, (_compute_moments(*batch, class_count) for batch in batches))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(Means(*self) + Means(*other)))

    def scale_weights(self, factor: np.ndarray | float) -> Self:
        return type(self)(self.weight * factor, self.mean, self.squares * factor)

    def compute_averages(self, layout: Layout) -> Means:
        return Means(*self)


@dataclass(frozen=True, eq=False)
class Hyperparameters(Arrays):
    """m, κ, ν and ν s². A column without a known variance has `used` 0, and does not affect scores."""

    mean: np.ndarray
    mean_strength: np.ndarray
    degrees_of_freedom: np.ndarray
    squares: np.ndarray
    is_used: np.ndarray

    def compute_posterior(self, moments: Moments) -> Hyperparameters:
        combined = Moments(self.mean_strength, self.mean, self.squares) + moments
        return Hyperparameters(
            combined.mean,
            combined.weight,
            self.degrees_of_freedom + moments.weight,
            combined.squares,
            self.is_used,
        )


@dataclass(frozen=True, eq=False)
class _StudentT(Arrays):
    """log p(x) = log_peak - power · log(1 + ((x - centre) · inverse_scale)²)"""

    centre: np.ndarray
    inverse_scale: np.ndarray
    power: np.ndarray
    log_peak: np.ndarray

    @classmethod
    def from_hyperparameters(cls, posterior: Hyperparameters, plug_in: bool) -> _StudentT:
        dof = np.maximum(posterior.degrees_of_freedom, _MIN_DEGREES_OF_FREEDOM)
        if plug_in:
            width = posterior.squares / dof * _NORMAL_DEGREES_OF_FREEDOM
            power = _NORMAL_DEGREES_OF_FREEDOM / 2
            log_peak = -np.log(2 * np.pi * posterior.squares / dof) / 2
        else:
            width = posterior.squares * (1 + 1 / posterior.mean_strength)
            power = (dof + 1) / 2
            log_peak = log_rising(dof / 2, 0.5) - np.log(np.pi * width) / 2
        used = posterior.is_used * np.ones_like(log_peak)
        return cls(posterior.mean * used, used / np.sqrt(width), power * used, log_peak * used)

    def compute_log_density(self, column: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Return the log density, (entries, classes), without copying the parameters for each entry."""
        centre, inverse_scale, power, log_peak = self.map(lambda values: np.ascontiguousarray(values.T))
        logs = _compute_squared_distances(column, value, centre, inverse_scale)
        return _scale_log_densities(column, np.log1p(logs, out=logs), power, log_peak)


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's median over the classes: the midpoint of a tie, and arbitrary without weights."""
    order = np.argsort(values, axis=0)
    columns = np.arange(values.shape[1])
    sorted_values = values[order, columns]
    cumulative = np.cumsum(weights[order, columns], axis=0)
    lower, upper = (
        (cumulative >= cumulative[-1] * fraction).argmax(axis=0) for fraction in (0.5 - 1e-9, 0.5 + 1e-9)
    )
    return (sorted_values[lower, columns] + sorted_values[upper, columns]) / 2


def _compute_typical_variance(moments: Moments) -> np.ndarray:
    """Return the median positive within-class variance, or else the between-class variance, or else zero."""
    variance = divide_safely(moments.squares, moments.weight)
    weight = np.where(variance > 0, moments.weight, 0)
    typical = np.exp(_compute_weighted_median(np.log(np.where(variance > 0, variance, 1)), weight))
    if (has_variance := weight.any(axis=0)).all():
        return typical
    pooled = moments.pool_classes([list(range(len(weight)))])
    return np.where(has_variance, typical, divide_safely(pooled.squares, pooled.weight)[0])


def _compute_robust_mean(moments: Moments, variance: np.ndarray) -> np.ndarray:
    """Return the mean of the class means, downweighting those over 100 sd from the median."""
    median = _compute_weighted_median(moments.mean, moments.weight)
    deviation = moments.mean - median
    weight = moments.weight / (1 + np.minimum(np.abs(deviation) / np.sqrt(variance) / 100, 1e50) ** 4)
    return median + divide_safely((weight * deviation).sum(axis=0), weight.sum(axis=0))


@dataclass(frozen=True, eq=False)
class GaussianPosterior(Posterior):
    statistics: Moments
    prior: Hyperparameters

    @staticmethod
    def resolve_prior(statistics: Moments, priors: Priors, features: PriorContext) -> Hyperparameters:
        specified = priors.get_feature_prior(NormalInverseGamma)
        variance = (
            _compute_typical_variance(statistics)[None]
            if specified.sd is None
            else features.broadcast_values(specified.sd, "sd") ** 2
        )
        used = (variance > 0).astype(float)
        variance = np.where(used, variance, 1)
        if specified.mean is None:
            mean = _compute_robust_mean(statistics, variance)[None]
        else:
            mean = features.broadcast_values(specified.mean, "mean")
        if specified.mean_strength is not None:
            mean_strength = features.broadcast_values(specified.mean_strength, "mean_strength")
        else:  # weaker for a distant class, whose distance would otherwise inflate its variance
            deviation = np.abs(statistics.mean - mean) * (statistics.weight > 0) / np.sqrt(variance)
            mean_strength = np.clip(deviation, _MEAN_STRENGTH**-0.5, 1e50) ** -2
        if specified.sd_strength is None:
            dof = priors.alpha.compute_pseudo_count(features)
        else:
            dof = features.broadcast_values(specified.sd_strength, "sd_strength")
        return Hyperparameters(
            mean, mean_strength, dof, np.maximum(dof, _MIN_DEGREES_OF_FREEDOM) * variance, used
        )

    @property
    def is_proper(self) -> bool:
        return bool(self.prior.degrees_of_freedom.all())

    @cached_property
    def hyperparameters(self) -> Hyperparameters:
        return self.prior.compute_posterior(self.statistics).map(
            lambda values: np.broadcast_to(values, self.statistics.shape)
        )

    @cached_property
    def _student_t(self) -> _StudentT:
        return _StudentT.from_hyperparameters(self.hyperparameters, self.plug_in)

    def compute_log_predictive(self, rows: np.ndarray) -> np.ndarray:
        return _sum_log_densities(rows, *self._student_t)

    def compute_weighted_log_predictive(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        centre, inverse_scale, power, log_peak = self._student_t
        return _sum_log_densities(rows, centre, inverse_scale, power * weights, log_peak * weights)

    def count_known(self, rows: np.ndarray) -> np.ndarray:
        return ~np.isnan(rows) @ self.hyperparameters.is_used[0]

    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        present = ~np.isnan(entries.value)
        value = np.where(present, entries.value, 0)[:, None]
        terms = self._student_t.compute_log_density(entries.column, value[:, 0])
        if held_out is not None:
            groups = held_out.group_entries(entries.row, entries.column)
            label_mean = self.statistics.mean.take(groups.labels * self.layout.size + entries.column)
            deviation = present * (value[:, 0] - label_mean)
            removed = (
                groups.compute_removed_amounts(present),
                groups.compute_removed_amounts(deviation),
                groups.compute_removed_amounts(deviation**2),
            )
            classes = np.broadcast_to(groups.classes, removed[0].shape)
            changed = _compute_held_out_densities(
                value[:, 0], entries.column, classes, *removed, self._stacked_parameters, self.plug_in
            )
            terms = groups.replace_changed_classes(terms, changed)
        terms[~present] = 0
        return terms

    @cached_property
    def _stacked_parameters(self) -> np.ndarray:
        """The statistics and then the prior, stacked on the last axis, (classes, features, 8)."""
        return np.stack(np.broadcast_arrays(*self.statistics, *self.prior), axis=-1, dtype=float)

    def compute_cumulants(self, entries: Entries, updated: bool) -> np.ndarray:
        rows = entries.value.reshape(entries.row_count, -1)
        return self._sum_cumulants(rows, updated, None, self.layout.size).reshape(
            CUMULANT_COUNT, rows.size, -1
        )

    def compute_row_cumulants(
        self, rows: np.ndarray, updated: bool, weights: np.ndarray | None = None
    ) -> np.ndarray:
        return self._sum_cumulants(rows, updated, weights, 1)[:, :, 0]

    def _sum_cumulants(
        self, rows: np.ndarray, updated: bool, weights: np.ndarray | None, part_count: int
    ) -> np.ndarray:
        """Return (4, rows, parts, classes), where a part is a whole row or one of its entries."""
        scale = self.is_informative * (1.0 if weights is None else weights)
        out = np.zeros((part_count, self.statistics.shape[0], len(rows), CUMULANT_COUNT))
        values = np.ascontiguousarray(rows.T, dtype=float)
        _add_cumulants(out, values, scale, self._cumulant_parameters[updated], updated, weights is None)
        return out.transpose(3, 2, 0, 1)

    @cached_property
    def _cumulant_parameters(self) -> list[np.ndarray]:
        """m, 2b, a, v and the constant part of each cumulant, before and after the update."""
        posterior = self.hyperparameters
        tables = []
        for updated in (False, True):
            shape = (posterior.degrees_of_freedom + updated) / 2
            inverse_strength = 1 / (posterior.mean_strength + updated)
            constants = (
                stack_powers(np.full((1, 1), 0.5)) * compute_log_gamma_cumulants(shape)
                - differentiate_log1p(inverse_strength) / 2
            )
            tables.append(
                np.stack([posterior.mean, posterior.squares, shape, inverse_strength, *constants], axis=-1)
            )
        return tables

    def compute_column_log_marginals(self) -> np.ndarray:
        prior = self.prior
        posterior = self.hyperparameters
        half_weight = self.statistics.weight / 2
        # The increase in the squares is computed separately, so that a strong prior loses no precision.
        added_squares = (Moments(prior.mean_strength, prior.mean, np.zeros(1)) + self.statistics).squares
        log_growth = np.log1p(added_squares / prior.squares)
        variance_term = prior.degrees_of_freedom / 2 * log_growth + half_weight * np.log(
            np.pi * posterior.squares
        )
        mean_term = np.log1p(self.statistics.weight / prior.mean_strength) / 2
        return (
            log_rising(prior.degrees_of_freedom / 2, half_weight) - variance_term - mean_term
        ) * prior.is_used

    def draw_parameters(self, rng: np.random.Generator, draws: int) -> Parameters:
        posterior = self.hyperparameters
        log_gammas = dirichlet.draw_log_gammas(posterior.degrees_of_freedom / 2, rng, draws)
        sd = np.sqrt(posterior.squares / 2) * np.exp(-log_gammas / 2)
        return {"mean": rng.normal(posterior.mean, sd / np.sqrt(posterior.mean_strength)), "sd": sd}

    def match_draws(self, variables: dict[str, np.ndarray]) -> Self:
        """Match the moments of τ = 1 / σ²: E τ = 1 / s², var τ = 2 (E τ)² / ν, and E τ (μ - m)² = 1 / κ."""
        prior = self.prior
        precision = variables["sd"] ** -2
        variance = 1 / precision.mean(axis=0)
        mean = np.average(variables["mean"], axis=0, weights=precision)
        inverse_strength = (precision * (variables["mean"] - mean) ** 2).mean(axis=0)
        strength = 1 / np.maximum(inverse_strength, 1 / MAX_PRECISION_RATIO / (self.statistics.weight + 1))
        weight = np.maximum(strength - prior.mean_strength, self.statistics.weight)
        min_dof = prior.degrees_of_freedom + weight
        dof = 2 / np.maximum((precision * variance).var(axis=0), 2 / MAX_PRECISION_RATIO / min_dof)
        added_dof = np.maximum(dof - min_dof, 0)  # the variance is known better than the mean
        # The conjugate update is inverted, except for a class without rows, where that is unstable.
        mean += divide_safely(
            prior.mean_strength * (mean - prior.mean), weight * (self.statistics.weight > 0)
        )
        without_squares = prior.compute_posterior(Moments(weight, mean, np.zeros(1)))
        statistics = Moments(weight, mean, np.maximum(min_dof * variance - without_squares.squares, 0))
        prior = replace(
            prior,
            degrees_of_freedom=prior.degrees_of_freedom + added_dof,
            squares=prior.squares + added_dof * variance,
        )
        return replace(self, statistics=statistics, prior=prior)

    def compute_log_density(self, parameters: Parameters) -> np.ndarray:
        posterior = self.hyperparameters
        variance = parameters["sd"] ** 2
        squares = posterior.squares + posterior.mean_strength * (parameters["mean"] - posterior.mean) ** 2
        return (
            -((posterior.degrees_of_freedom + 1) * np.log(variance) + squares / variance).sum(axis=(1, 2)) / 2
        )

    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        mean = parameters["mean"][:, None]
        sd = parameters["sd"][:, None]
        terms = -(((rows[:, None] - mean) / sd) ** 2) / 2 - np.log(math.sqrt(2 * math.pi) * sd)
        return np.nansum(terms * self.hyperparameters.is_used, axis=-1)

    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        values = rng.normal(parameters["mean"][0, labels], parameters["sd"][0, labels])
        if self.is_informative.all():
            return values
        # A constant column keeps its value, and one that was always missing stays missing.
        constant = np.where(self.statistics.weight.any(axis=0), self.hyperparameters.mean[labels], np.nan)
        return np.where(self.is_informative, values, constant)

    @cached_property
    def effect_unit(self) -> np.ndarray:
        posterior = self.hyperparameters
        return posterior.is_used[0] / np.sqrt(
            posterior.squares.sum(axis=0) / posterior.degrees_of_freedom.sum(axis=0)
        )

    def draw_effects(self, feature_indices: np.ndarray, noise: scores.Noise) -> tuple[np.ndarray, np.ndarray]:
        """Return means in pooled standard deviations: they differ by the log ratio per standard deviation."""
        mean, mean_strength, dof, squares, _ = self.hyperparameters.map(
            lambda values: values.T[feature_indices]
        )
        unit = self.effect_unit[feature_indices, None]
        precision = scores.draw_independent(
            scores.match_cumulants(compute_log_gamma_cumulants(dof / 2)), noise
        )
        sd = (unit * np.sqrt(squares / 2 / mean_strength))[..., None] * np.exp(-precision / 2)
        centre = unit * (mean - mean[:, :1])
        # The permutation makes the normal noise independent of the same noise in `precision`.
        return centre, centre[..., None] + sd * np.random.default_rng(0).permuted(noise.normal, axis=1)

    def add_pymc_prior(self, plate: Any, prior: Hyperparameters) -> Variables:
        weight, average, _ = self.statistics
        posterior = self.prior.compute_posterior(self.statistics)
        # Degrees of freedom are added where the variance is too diffuse to sample.
        added_dof = np.maximum(_MIN_CHECKABLE_DEGREES_OF_FREEDOM - posterior.degrees_of_freedom, 0)
        shape = (prior.degrees_of_freedom + added_dof) / 2
        scale = (prior.squares + added_dof * posterior.squares / posterior.degrees_of_freedom) / 2
        gamma_arguments = shape, scale, weight / 2, (posterior.squares - self.prior.squares) / 2
        sd = plate.add_deterministic("sd", plate.add_inverse_gamma("variance", *gamma_arguments) ** 0.5)
        if isinstance(prior.mean_strength, np.ndarray):
            precision = {"relative": weight / prior.mean_strength}
        else:  # it is learned, and a transform cannot depend on it
            precision = {"precision": weight * posterior.degrees_of_freedom / posterior.squares}
        mean = plate.add_normal("mean", prior.mean, sd / prior.mean_strength**0.5, average, **precision)
        return {"mean": mean, "sd": sd}

    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        import pymc as pm

        weight, average, squares = self.statistics
        mean = variables["mean"]
        sd = variables["sd"]
        error = sd / np.sqrt(np.where(weight > 0, weight, 1))
        plate.add_observations(
            "average", pm.Normal, np.where(weight > 0, average, np.nan), mu=mean, sigma=error
        )
        # A Gamma variable is positive, but the sum of squares of equal values is zero.
        observed = np.where(weight > 1, np.maximum(squares, 1e-12 * self.prior.squares), np.nan)
        plate.add_observations("squares", pm.Gamma, observed, alpha=(weight - 1) / 2, beta=0.5 / sd**2)
        if (is_fractional := (weight > 0) & (weight <= 1) & ((weight < 1) | (squares > 0))).any():
            # Fractional weights can leave the squares without a degree of freedom.
            pm.Potential(
                f"{plate.name}_fractions",
                ((1 - weight) * pm.math.log(sd) - squares / sd**2 / 2)[is_fractional],
            )

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        import pymc as pm

        return pm.Normal, rows, {"mu": variables["mean"], "sigma": variables["sd"]}

    def build_site_prior(self, plate: Any, variables: Variables) -> Hyperparameters:
        """Return the site prior. The scale of the means is in units of the site's standard deviation."""
        dof = 1 + plate.add_site_sd("sd") ** -2 / 2
        mean_strength = plate.add_site_sd("mean") ** -2
        squares = dof * variables["sd"] ** 2
        return Hyperparameters(variables["mean"], mean_strength, dof, squares, self.prior.is_used)

    def to_unconstrained(self, parameters: Parameters) -> Parameters:
        """Divide the mean's distance from its centre by the drawn standard deviation, to make it normal."""
        posterior = self.hyperparameters
        sd = parameters["sd"]
        rescaled = (
            (parameters["mean"] - posterior.mean)
            * np.sqrt(posterior.squares / posterior.degrees_of_freedom)
            / sd
        )
        return {"mean": posterior.mean + rescaled, "log sd": np.log(sd)}

    def compute_moments(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        posterior = self.hyperparameters
        mean, variance, *_ = compute_log_gamma_cumulants(posterior.degrees_of_freedom / 2)
        return {
            "mean": (
                posterior.mean,
                posterior.squares / posterior.degrees_of_freedom / posterior.mean_strength,
            ),
            "log sd": ((np.log(posterior.squares / 2) - mean) / 2, variance / 4),
        }

    def find_too_diffuse(self) -> np.ndarray:
        return self.hyperparameters.degrees_of_freedom < _MIN_CHECKABLE_DEGREES_OF_FREEDOM

    @property
    def is_informative(self) -> np.ndarray:
        return self.hyperparameters.is_used[0] > 0

    def describe_prior(self, family: Family, feature_slice: slice) -> str:
        prior = self.prior.select_features(feature_slice)
        if not prior.is_used.any():
            return "none: the column is constant"
        sd = (
            f"sd {format_value_range(np.sqrt(prior.squares / prior.degrees_of_freedom))}"
            if prior.degrees_of_freedom.all()
            else "any sd"
        )
        mean = f"mean {format_value_range(prior.mean)} with weight {format_value_range(prior.mean_strength)}"
        return (
            f"Normal-Inverse-Gamma({mean}, {sd} with weight {format_value_range(prior.degrees_of_freedom)})"
        )


GAUSSIAN = Family(
    "gaussian",
    "Normal-Inverse-Gamma",
    "real",
    Moments,
    GaussianPosterior,
    prior_type=NormalInverseGamma,
    discrete=False,
)


def _compute_moments(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Moments:
    weight, origin, sums, squares = _accumulate_moments(rows, labels, weights, class_count, False)
    if np.isnan(sums).any():
        weight, origin, sums, squares = _accumulate_moments(rows, labels, weights, class_count, True)
    shift = divide_safely(sums, weight)
    return Moments(weight, origin + shift, np.maximum(squares - shift * sums, 0))


@kernel
def _accumulate_moments(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int, has_missing: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sum deviations from the first value of each class and column, so that a constant has zero variance."""
    shape = (class_count, rows.shape[1])
    weight = np.zeros(shape)
    origin = np.zeros(shape)
    sums = np.zeros(shape)
    squares = np.zeros(shape)
    complete_weight = np.zeros(class_count)
    for i in range(len(rows)):
        k = np.uint64(labels[i])
        w = weights[i]
        if has_missing or weight[k, 0] == 0:
            for j in range(shape[1]):
                x = rows[i, j]
                origin[k, j] = x if weight[k, j] == 0 and x == x else origin[k, j]
                deviation = x - origin[k, j] if x == x or not has_missing else 0.0
                weight[k, j] += w if x == x else 0.0
                sums[k, j] += w * deviation
                squares[k, j] += w * deviation * deviation
        else:
            complete_weight[k] += w
            for j in range(shape[1]):
                deviation = rows[i, j] - origin[k, j]
                sums[k, j] += w * deviation
                squares[k, j] += w * deviation * deviation
    for c in range(class_count):
        for j in range(shape[1]):
            weight[c, j] += complete_weight[c]
    return weight, origin, sums, squares


@kernel
def _sum_log_densities(
    rows: np.ndarray, centre: np.ndarray, inverse_scale: np.ndarray, power: np.ndarray, log_peak: np.ndarray
) -> np.ndarray:
    """Return each row's sum of Student t log densities. Adjacent columns of equal power share a logarithm."""
    row_count, width = rows.shape
    out = np.empty((row_count, len(centre)))
    # The tile is transposed, so that the inner loops run over rows, in SIMD.
    tile = np.empty((width, min(_TILE_SIZE, row_count)))
    total = np.empty(_TILE_SIZE)
    excess = np.empty(_TILE_SIZE)  # the running product of 1 + distance², minus one
    for first in range(0, row_count, _TILE_SIZE):
        size = min(_TILE_SIZE, row_count - first)
        for i in range(size):
            for j in range(width):
                tile[j, i] = rows[np.uint64(first + i), j]
        for k in range(len(centre)):
            for i in range(size):
                total[i] = excess[i] = 0.0
            for j in range(width):
                location = centre[k, j]
                factor = inverse_scale[k, j]
                peak = log_peak[k, j]
                may_overflow = False
                for i in range(size):
                    x = tile[j, i]
                    distance = (x - location) * factor if x == x else 0.0
                    total[i] += peak if x == x else 0.0
                    excess[i] += min(distance * distance, _MAX_DISTANCE**2) * (1 + excess[i])
                    may_overflow |= excess[i] > 1e100  # one more factor might overflow
                if may_overflow or j + 1 == width or power[k, j + 1] != power[k, j]:
                    exponent = power[k, j]
                    for i in range(size):
                        total[i] -= exponent * simd.log1p(excess[i])
                        excess[i] = 0.0
            for i in range(size):
                out[np.uint64(first + i), k] = total[i]
    return out


@kernel
def _compute_held_out_densities(
    value: np.ndarray,
    column: np.ndarray,
    classes: np.ndarray,
    removed_weight: np.ndarray,
    removed_deviations: np.ndarray,
    removed_squares: np.ndarray,
    parameters: np.ndarray,
    plug_in: bool,
) -> np.ndarray:
    """Return each entry's log density in `classes`, after removing rows with these deviations."""
    out = np.empty(classes.shape)
    # The last ν of each class and column, and its log gamma difference.
    log_gamma_cache = np.zeros((*parameters.shape[:2], 2))
    for entry in range(len(value)):
        for class_index in range(classes.shape[1]):
            k = np.uint64(classes[entry, class_index])
            j = np.uint64(column[entry])
            weight = parameters[k, j, 0]
            mean = parameters[k, j, 1]
            squares = parameters[k, j, 2]
            centre = parameters[k, j, 3]
            strength = parameters[k, j, 4]
            dof = parameters[k, j, 5]
            total = parameters[k, j, 6]
            remaining_weight = weight - removed_weight[entry, class_index]
            if remaining_weight > 1e-12 * weight:  # less is the rounding error of an emptied class
                removed_sum = removed_deviations[entry, class_index]
                shift = removed_sum / remaining_weight
                remaining_squares = squares - removed_squares[entry, class_index] - shift * removed_sum
                remaining_squares = remaining_squares if remaining_squares > 1e-12 * squares else 0.0
                fraction = remaining_weight / (strength + remaining_weight)
                deviation = mean - shift - centre
                total += remaining_squares + strength * fraction * deviation * deviation
                centre += fraction * deviation
                strength += remaining_weight
                dof += remaining_weight
            dof = max(dof, _MIN_DEGREES_OF_FREEDOM)
            if plug_in:
                width = total / dof * _NORMAL_DEGREES_OF_FREEDOM
                power = _NORMAL_DEGREES_OF_FREEDOM / 2
                log_peak = -math.log(2 * np.pi * total / dof) / 2
            else:
                if log_gamma_cache[k, j, 0] != dof:
                    log_gamma_cache[k, j, 0] = dof
                    log_gamma_cache[k, j, 1] = scalar_log_rising(dof / 2, 0.5)
                width = total * (1 + 1 / strength)
                power = (dof + 1) / 2
                log_peak = log_gamma_cache[k, j, 1] - math.log(np.pi * width) / 2
            distance = min(abs(value[entry] - centre) / math.sqrt(width), _MAX_DISTANCE)
            out[entry, class_index] = (
                log_peak - power * simd.log1p(distance * distance) if parameters[k, j, 7] else 0.0
            )
    return out


@kernel
def _compute_squared_distances(
    column: np.ndarray, value: np.ndarray, centre: np.ndarray, inverse_scale: np.ndarray
) -> np.ndarray:
    out = np.empty((len(value), centre.shape[1]))
    for entry in range(len(value)):
        j = np.uint64(column[entry])
        x = value[entry]
        for k in range(out.shape[1]):
            out[entry, k] = min(abs((x - centre[j, k]) * inverse_scale[j, k]), _MAX_DISTANCE) ** 2
    return out


@kernel
def _scale_log_densities(
    column: np.ndarray, logs: np.ndarray, power: np.ndarray, log_peak: np.ndarray
) -> np.ndarray:
    for entry in range(len(logs)):
        j = np.uint64(column[entry])
        for k in range(logs.shape[1]):
            logs[entry, k] = log_peak[j, k] - power[j, k] * logs[entry, k]
    return logs


@kernel
def _add_cumulants(
    out: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
    parameters: np.ndarray,
    updated: bool,
    with_mean: bool,
) -> None:
    """Add the derivatives at t = 0 of the cumulant generating function of each entry's log likelihood.

    With the shape a = ν / 2, b = ν s² / 2, v = 1 / κ and u = v + (x - m)² / 2b, that is
    log Γ(a + t/2) - (a + t/2) (log(1 + u t) - log(1 + v t)) - log(1 + v t) / 2 - t log(2π b) / 2 - log Γ(a).
    The `values` are (columns, rows), so that the inner loops run over rows, in SIMD.
    """
    for j, weight in enumerate(scale):
        for k in range(out.shape[1] if weight else 0):
            mean, squares, a, v, c1, c2, c3, c4 = parameters[k, j]
            target = out[min(j, len(out) - 1), k].reshape(-1)
            shrinkage = 1 - updated * v  # of the deviation, as the update moves the mean towards x
            for i in range(values.shape[1]):
                x = values[j, i]
                w = weight if x == x else 0.0
                # At larger distances, u⁴ would overflow.
                squared_deviation = min((x - mean) ** 2, 1e30 * squares) if x == x else 0.0
                total = squares + updated * shrinkage * squared_deviation
                d = squared_deviation * shrinkage * shrinkage / total
                u = v + d
                d2 = d * (u + v)  # dn is uⁿ - vⁿ
                d3 = d * (u * u + u * v + v * v)
                d4 = d2 * (u * u + v * v)
                target[4 * i] += w * (c1 - a * d - simd.log(np.pi * total) / 2) if with_mean else 0.0
                target[4 * i + 1] += w * w * (c2 + a * d2 - d)
                target[4 * i + 2] += w * w * w * (c3 - 2 * a * d3 + 1.5 * d2)
                target[4 * i + 3] += w * w * w * w * (c4 + 6 * a * d4 - 4 * d3)
