"""What effects need from a family: the unsmoothed average of each feature by class, and its likelihood.

A family describes its statistics as `Proportions`, `Rates` or `Means`, each of which defines how two classes
are compared. Those methods apply to a *contrast*: averages with the two sides on the first axis, without a
prior.

Every likelihood is a function of one `shift`, on the scale of a log odds ratio, so that one prior serves
columns of all types. `compute_effect` converts a shift to the reported effect.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, xlogy

from bayes_nb.families.arrays import Arrays
from bayes_nb.families.entries import subtract_counts
from bayes_nb.numerics.special import divide_safely

type Estimate = tuple[np.ndarray, np.ndarray]  # a value and its variance

_EPSILON = 1e-9  # replaces a zero size or count in a denominator
_LOG_ODDS_PER_SD = np.pi / np.sqrt(3)  # the standard deviation of the logistic distribution


@dataclass(frozen=True, eq=False)
class Averages(Arrays, ABC):
    """The `mean` of `size` independent units (rows or words), and their sum of `squares` about it."""

    size: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    kind: ClassVar[str]
    # A zero count is compatible with any larger shift, so the prior must bound it.
    max_identified_shift: ClassVar[float] = 5.0

    @property
    def total(self) -> np.ndarray:
        return self.size * self.mean

    @property
    def pooled_mean(self) -> np.ndarray:
        return divide_safely(self.total.sum(axis=0), self.size.sum(axis=0))

    def apply_design_effect(self, design_effect: np.ndarray | float) -> Self:
        """Return the averages with their effective sample size under `design_effect`."""
        return type(self)(self.size / design_effect, self.mean, self.squares / design_effect)

    def __add__(self, other: Self) -> Self:
        size = self.size + other.size
        difference = other.mean - self.mean
        proportion = divide_safely(other.size, size)
        squares = self.squares + other.squares + self.size * proportion * difference**2
        return type(self)(size, self.mean + proportion * difference, squares)

    def __sub__(self, subset: Self) -> Self:
        """Return the averages without the data of `subset`."""
        size = subtract_counts(self.size, subset.size)
        difference = self.mean - subset.mean
        mean = self.mean + divide_safely(subset.size, size) * difference
        squares = subtract_counts(
            self.squares, subset.squares + divide_safely(self.size * subset.size, size) * difference**2
        )
        return type(self)(size, mean * (np.abs(mean) > 1e-10 * np.abs(self.mean)), squares)

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda values: values[index])

    def pool_classes(self) -> Self:
        """Return the averages of all classes together."""
        return reduce(add, (self[k] for k in range(len(self.size))))

    @classmethod
    def stack_sides(cls, parts: list[Self]) -> Self:
        return cls(*map(np.stack, zip(*parts, strict=True)))

    @property
    def counts(self) -> np.ndarray:
        """The count of each feature, or NaN if the family counts nothing."""
        return self.total

    # Comparing the two sides of a contrast

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """The degrees of freedom of the variance: infinite if it follows from the mean."""
        return np.full(self.size.shape[1:], np.inf)

    @property
    def is_comparable(self) -> np.ndarray:
        """A mask of the features that have data on both sides and are not constant."""
        return (self.size > 0).all(axis=0) & (self.pool_classes().squares > 0)

    def add_pseudo_data(self, size: np.ndarray) -> Self:
        """Add `size` identical pseudo-observations to each side: a prior centred on no difference."""
        pooled = self.pool_classes()
        return self + pooled.apply_design_effect(
            np.maximum(pooled.size, _EPSILON) / np.maximum(size, _EPSILON)
        )

    def compute_z_score(self) -> np.ndarray:
        """Return the approximate z-score of the first side minus the second."""
        standard_error = np.sqrt(divide_safely(self.pool_classes().squares, self.size.prod(axis=0)))
        return divide_safely(self.mean[0] - self.mean[1], standard_error)

    @abstractmethod
    def estimate_shift(self) -> Estimate:
        """Return a finite approximation of the maximum likelihood shift, and its variance."""

    @abstractmethod
    def compute_deviance(self, shift: np.ndarray) -> np.ndarray:
        """Return twice the difference between the profile log likelihood at its maximum and at `shift`."""

    @abstractmethod
    def compute_effect(self, shift: np.ndarray) -> Estimate:
        """Return the effect that corresponds to `shift`, and its variance given the shift."""

    @abstractmethod
    def estimate_unshrunk_effect(self) -> Estimate:
        """Return the classical estimate of the effect, without shrinkage."""

    def estimate_log_odds_ratio(self) -> Estimate:
        """Return the log odds ratio of proportions, or NaN for other averages."""
        return np.full(self.size.shape[1:], np.nan), np.full(self.size.shape[1:], np.nan)

    def _compute_continuity_correction(self, empty: np.ndarray) -> np.ndarray:
        """Return what to add to the counts of a contingency table that has an `empty` one.

        The usual one half favours the smaller side. This is the correction of Sweeting et al. (2004).
        """
        return empty.any(axis=0) * (self.size + _EPSILON) / (self.size + _EPSILON).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Proportions(Averages):
    """Proportions of a level or a word. The likelihood is binomial, and the shift is the log odds ratio."""

    kind = "log ratio of shares"

    @classmethod
    def from_counts(cls, counts: np.ndarray, size: np.ndarray) -> Self:
        """Return the proportions of `counts` out of `size`."""
        proportion = np.minimum(divide_safely(counts, size), 1)
        return cls(np.broadcast_to(size, proportion.shape), proportion, size * proportion * (1 - proportion))

    def _compute_contingency_table(self) -> tuple[np.ndarray, np.ndarray]:
        successes = self.total
        failures = self.size - self.total
        correction = self._compute_continuity_correction(np.minimum(successes, failures) < 0.01)
        return successes + correction, failures + correction

    def estimate_shift(self) -> Estimate:
        successes, failures = self._compute_contingency_table()
        log_odds = np.log(successes / failures)
        return log_odds[0] - log_odds[1], (1 / successes + 1 / failures).sum(axis=0)

    def estimate_log_odds_ratio(self) -> Estimate:
        return self.estimate_shift()

    def estimate_unshrunk_effect(self) -> Estimate:
        successes, failures = self._compute_contingency_table()
        log_proportion = np.log(successes / (successes + failures))
        return log_proportion[0] - log_proportion[1], (failures / successes / (successes + failures)).sum(
            axis=0
        )

    def _fit_proportions(self, shift: np.ndarray) -> np.ndarray:
        """Solve a quadratic for the two proportions with log odds ratio `shift` and the observed total."""
        size = self.size + _EPSILON
        pooled = np.clip(self.pooled_mean, 1e-15, 1 - 1e-9)
        size_fraction = size / size.sum(axis=0)
        odds_ratio = np.exp(np.stack([shift, -shift]))
        linear = size_fraction[::-1] - pooled + odds_ratio * (size_fraction + pooled)
        quadratic = (odds_ratio - 1) * size_fraction
        root = np.sqrt(np.maximum(linear**2 - 4 * quadratic * odds_ratio * pooled, 0))
        # Use the form of the root that avoids cancellation.
        is_positive = linear > 0
        proportions = np.where(is_positive, 2 * odds_ratio * pooled, linear - root)
        return np.clip(proportions / np.where(is_positive, linear + root, 2 * quadratic), 1e-300, 1 - 1e-15)

    def compute_deviance(self, shift: np.ndarray) -> np.ndarray:
        fitted = self._fit_proportions(shift)
        proportion = self.mean
        max_log_likelihood = xlogy(proportion, proportion) + (1 - proportion) * np.log1p(
            -np.minimum(proportion, 1 - 1e-15)
        )
        log_ratio = max_log_likelihood - proportion * np.log(fitted) - (1 - proportion) * np.log1p(-fitted)
        return np.maximum(2 * (self.size * log_ratio).sum(axis=0), 0)

    def compute_effect(self, shift: np.ndarray) -> Estimate:
        fitted = self._fit_proportions(shift)
        # A ratio of proportions also depends on the pooled one, whose log odds have this precision.
        precision = (self.size * fitted * (1 - fitted)).sum(axis=0) + 1
        return np.log(fitted[0] / fitted[1]), (fitted[0] - fitted[1]) ** 2 / precision


@dataclass(frozen=True, eq=False)
class Rates(Averages):
    """Events per unit of exposure. The likelihood is Poisson, and the shift is the log ratio of the rates."""

    kind = "log ratio of rates"

    @classmethod
    def from_events(cls, events: np.ndarray, exposure: np.ndarray) -> Self:
        """Return the rates of `events` per unit of `exposure`, in rows or in time."""
        return cls(exposure, divide_safely(events, exposure), events)

    def estimate_shift(self) -> Estimate:
        events = self.total + self._compute_continuity_correction(self.total < 0.01)
        log_rate = np.log(events / (self.size + _EPSILON))
        return log_rate[0] - log_rate[1], (1 / events).sum(axis=0)

    def estimate_unshrunk_effect(self) -> Estimate:
        return self.estimate_shift()

    def compute_deviance(self, shift: np.ndarray) -> np.ndarray:
        events = self.total
        log_odds = shift + np.log((self.size[0] + _EPSILON) / (self.size[1] + _EPSILON))
        expected = (events.sum(axis=0) + _EPSILON) * expit(np.stack([log_odds, -log_odds]))
        return np.maximum(2 * xlogy(events, events / expected).sum(axis=0), 0)

    def compute_effect(self, shift: np.ndarray) -> Estimate:
        return shift, np.zeros_like(shift)


@dataclass(frozen=True, eq=False)
class Means(Averages):
    """Means of a measurement. The effect is Cohen's d, and its likelihood is that of a t statistic."""

    kind = "standardised difference"
    max_identified_shift = np.inf

    @property
    def counts(self) -> np.ndarray:
        return np.full(self.size.shape, np.nan)

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        return np.maximum(self.size.sum(axis=0) - 2, _EPSILON)

    @property
    def is_comparable(self) -> np.ndarray:
        return super().is_comparable & (self.degrees_of_freedom > _EPSILON)

    def _compute_cohens_d(self) -> Estimate:
        """Return Cohen's d, and its variance for a known standard deviation."""
        difference = self.mean[0] - self.mean[1]
        size = self.size + _EPSILON
        # Classes of zero variance are rounded data, so they get the variance of one row at the midpoint.
        squares = self.squares.sum(axis=0)
        variance = (
            np.where(squares > 1e-12 * difference**2, squares, difference**2 / 4) / self.degrees_of_freedom
        )
        # Student's variance is too small if the smaller class varies more, and Welch's if that class lacks
        # the rare large values of a skewed column.
        welch = divide_safely(
            divide_safely(self.squares, size * np.maximum(size - 1, 0)).sum(axis=0), variance
        )
        return divide_safely(difference, np.sqrt(variance)), np.maximum((1 / size).sum(axis=0), welch)

    def estimate_unshrunk_effect(self) -> Estimate:
        d, variance = self._compute_cohens_d()
        return d, variance + d**2 / (2 * self.degrees_of_freedom)

    def estimate_shift(self) -> Estimate:
        d, variance = self.estimate_unshrunk_effect()
        return _LOG_ODDS_PER_SD * d, _LOG_ODDS_PER_SD**2 * variance

    def compute_deviance(self, shift: np.ndarray) -> np.ndarray:
        d, variance = self._compute_cohens_d()
        true_d = shift / _LOG_ODDS_PER_SD
        # The error of the standard deviation counts in full at the estimate, and not at all at zero.
        return (d - true_d) ** 2 / (variance + np.maximum(d * true_d, 0) / (2 * self.degrees_of_freedom))

    def compute_effect(self, shift: np.ndarray) -> Estimate:
        return shift / _LOG_ODDS_PER_SD, np.zeros_like(shift)
