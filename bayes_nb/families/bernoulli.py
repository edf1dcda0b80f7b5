"""Beta-Bernoulli: each column is present or absent.

    θ[class, column] ~ Beta(alpha, alpha)        x[column] ~ Bernoulli(θ[class, column])
    p(present | class) = (alpha + times present) / (2 alpha + times observed)

A Beta is a Dirichlet over two features: column j has feature 2j for absent and 2j + 1 for present.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb.families.base import mask_largest
from bayes_nb.families.dirichlet import Counts, DirichletPosterior
from bayes_nb.families.entries import Entries, HeldOut, subtract_counts
from bayes_nb.families.protocol import Family
from bayes_nb.families.pymc_interface import Observation, Variables
from bayes_nb.families.statistics import Batch
from bayes_nb.families.sums import SumPosterior, count_impossible, restore_impossible
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.numerics.rows import Rows, add_by_class, multiply_rows, split_missing
from bayes_nb.numerics.special import compute_log_beta_cumulants, divide_safely, log_nonnegative
from bayes_nb.priors import format_value_range


def _multiply_complex(rows: Rows, table: np.ndarray) -> np.ndarray:
    """Return rows @ table, where the imaginary part of `table` may count minus infinities."""
    if np.iscomplexobj(table):
        return multiply_rows(rows, table.real.copy()) + 1j * multiply_rows(rows, table.imag.copy())
    return multiply_rows(rows, table)


@dataclass(frozen=True, eq=False)
class PresenceCounts(Counts):
    """The number of times that each column was absent and present in each class."""

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        present = np.zeros((class_count, feature_count // 2))
        class_weight = np.zeros((class_count, 1))
        missing_weight = None
        has_fractions = False
        for rows, labels, weights in batches:
            rows, missing = split_missing(rows)
            add_by_class(present, rows, labels, weights)
            class_weight[:, 0] += np.bincount(labels, weights, class_count)
            has_fractions = has_fractions or bool((weights != np.floor(weights)).any())
            if missing is not None:
                missing_weight = np.zeros_like(present) if missing_weight is None else missing_weight
                add_by_class(missing_weight, missing, labels, weights)
        counts = np.empty((class_count, feature_count))
        counts[:, 1::2] = present
        if missing_weight is not None:
            present += missing_weight
        if has_fractions:
            counts[:, ::2] = subtract_counts(class_weight, present)
        else:
            np.subtract(class_weight, present, out=counts[:, ::2])
        return cls(counts)


@dataclass(frozen=True, eq=False)
class BetaPosterior(DirichletPosterior, SumPosterior):
    reported_features = slice(1, None, 2)  # the probability of being present

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log p(absent) and the log odds of presence, (columns, classes), and the score of an empty row."""
        absent = self.concentration.T[::2]
        present = self.concentration.T[1::2]
        if self.is_proper:
            log_absent = np.log(absent / (absent + present))
            log_odds = np.log(present / absent)
        else:
            log_absent = count_impossible(self.log_probability.T[::2].copy())
            log_odds = count_impossible(self.log_probability.T[1::2].copy()) - log_absent
        return log_absent, log_odds, log_absent.sum(axis=0)

    def compute_log_predictive(self, rows: Rows) -> np.ndarray:
        log_absent, log_odds, empty_score = self._tables
        rows, missing = split_missing(rows)
        scores = _multiply_complex(rows, log_odds)
        scores += empty_score
        return restore_impossible(
            scores if missing is None else scores - _multiply_complex(missing, log_absent)
        )

    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        if self.prior.rule is not None and held_out is not None and held_out.groups is None:
            # The pooled weights change in every class, as the counts do when a group is held out.
            held_out = replace(held_out, groups=np.arange(entries.row_count))
        return super().compute_terms(entries, held_out)

    def _score_zero_rows(self, classes: np.ndarray, removed_weight: np.ndarray) -> np.ndarray:
        if self.prior.rule is None:
            return super()._score_zero_rows(classes, removed_weight)
        distinct_weights, inverse = np.unique(removed_weight, axis=0, return_inverse=True)
        index = (classes, self._columns[:, None])
        totals = [
            count_impossible(self.compute_entry_terms(np.zeros(1), index, 0, weights)).sum(axis=0)
            for weights in distinct_weights
        ]
        return np.array(totals)[inverse]

    def compute_entry_terms(
        self,
        value: np.ndarray,
        index: tuple[np.ndarray, np.ndarray],
        removed_total: np.ndarray | float = 0.0,
        removed_weight: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        classes, column = index
        counts = self.statistics.counts
        absent = (classes, 2 * column)
        present = (classes, 2 * column + 1)
        absent_count = subtract_counts(counts[absent], removed_weight - removed_total)
        present_count = subtract_counts(counts[present], removed_total)
        if self.prior.rule is not None and np.ndim(removed_weight):
            absent_count, present_count = self._interpolated.smooth_pairs(column, absent_count, present_count)
        else:
            absent_count += self._alpha[absent]
            present_count += self._alpha[present]
        return log_nonnegative(
            divide_safely(
                np.where(value > 0, present_count, absent_count), present_count + absent_count, default=0.5
            )
        )

    def compute_entry_cumulants(self, value: np.ndarray, column: np.ndarray, updated: bool) -> np.ndarray:
        feature_indices, inverse = np.unique(2 * column + (value[:, 0] > 0), return_inverse=True)
        table = compute_log_beta_cumulants(
            self.concentration.T[feature_indices] + updated, self.total.T[feature_indices] + updated
        )
        return table.take(inverse, axis=1)

    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        one_hot = np.stack([rows == 0, rows == 1], axis=-1).reshape(len(rows), -1)
        return one_hot @ parameters["log_probability"].swapaxes(1, 2)

    def add_pymc_prior(self, plate: Any, prior: Any) -> Variables:
        alpha = prior.alpha
        counts = self.statistics.counts
        present = np.s_[..., 1::2]
        absent = np.s_[..., ::2]
        return {
            "probability": plate.add_beta(
                "probability", alpha[present], alpha[absent], counts[present], counts[absent]
            )
        }

    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        import pymc as pm

        present = self.statistics.counts[..., 1::2]
        absent = self.statistics.counts[..., ::2]
        plate.add_observations("counts", pm.Binomial, present, n=present + absent, p=variables["probability"])

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        import pymc as pm

        return pm.Bernoulli, rows, {"p": variables["probability"]}

    def convert_to_parameters(self, variables: Variables, math: Any = np) -> Parameters:
        present = variables["probability"]
        # PyTensor stabilizes the gradient of these logarithms, but not with log1p or under `stack`.
        logs = math.concatenate([math.log(1 - present), math.log(present)], axis=-1)
        interleaved_indices = np.arange(self.layout.size).reshape(2, -1).T.ravel()
        return {"log_probability": math.take(logs, interleaved_indices, axis=-1)}

    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        probability = np.exp(parameters["log_probability"][0, :, 1::2])[labels]
        return (rng.random(probability.shape) < probability).astype(float)

    def describe_prior(self, family: Family, feature_slice: slice) -> str:
        alpha = np.broadcast_to(self.pseudo_counts, self.statistics.shape)[:, feature_slice]
        return f"Beta({format_value_range(alpha[:, 1::2])}, {format_value_range(alpha[:, ::2])})"

    def compute_marginal(self, mask: np.ndarray) -> tuple[Self, np.ndarray]:
        """Keep the absent and present features of a column together."""
        return super().compute_marginal(np.repeat(mask[::2] | mask[1::2], 2))

    def select_most_frequent(self, count: int, rows: Any = None) -> np.ndarray:
        return np.repeat(mask_largest(self._feature_counts[1::2], count // 2), 2)


BERNOULLI = Family("bernoulli", "Beta-Bernoulli", "binary", PresenceCounts, BetaPosterior)
