"""Dirichlet-categorical: each column takes one of its levels.

    θ[class, column] ~ Dirichlet(alpha)        x[column] ~ Categorical(θ[class, column])
    p(x = level | class) = (alpha[level] + count[level]) / (Σ alpha + Σ count)

An encoded value is the feature index of its level, `MISSING` or `UNSEEN`. The last two do not affect scores.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_nb.families.dirichlet import Counts, DirichletPosterior
from bayes_nb.families.entries import Entries, HeldOut, subtract_counts
from bayes_nb.families.protocol import Family
from bayes_nb.families.pymc_interface import Observation, Variables
from bayes_nb.families.statistics import Batch
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import LogTable, compute_row_sums, encode_one_hot
from bayes_nb.numerics.special import (
    compute_log_beta_cumulants,
    compute_log_gamma_cumulants,
    divide_safely,
    log_nonnegative,
    stack_powers,
)

MISSING = -1
UNSEEN = -2


@dataclass(frozen=True, eq=False)
class LevelCounts(Counts):
    """The count of each level in each class."""

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        as_counts = ((encode_one_hot(rows), labels, weights) for rows, labels, weights in batches)
        return super().from_batches(as_counts, class_count, feature_count)


@dataclass(frozen=True, eq=False)
class CategoricalPosterior(DirichletPosterior):
    @cached_property
    def _table(self) -> LogTable:
        return LogTable.from_logs(self.log_probability.T)

    def compute_log_predictive(self, rows: np.ndarray) -> np.ndarray:
        return self._table.score_rows(encode_one_hot(rows))

    def compute_weighted_log_predictive(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._table.score_rows(encode_one_hot(rows, weights))

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        return (rows == UNSEEN).sum(axis=1)

    def count_known(self, rows: np.ndarray) -> np.ndarray:
        return compute_row_sums(encode_one_hot(rows), self.layout.size)

    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        if held_out is None or held_out.groups is not None:
            return self._compute_terms_directly(entries, held_out)
        # An ungrouped row's terms depend only on its class, weight and levels, so they can be tabulated.
        pairs, pair_indices = np.unique(held_out.labels + 1j * held_out.weights, return_inverse=True)
        size = self.layout.size + 1  # index 0 is for a missing value
        if len(entries.row) < 2 * len(pairs) * size:
            return self._compute_terms_directly(entries, held_out)
        rows, feature_indices = np.divmod(np.arange(len(pairs) * size), size)
        all_entries = Entries(
            len(pairs), rows, np.append(0, self.layout.column_indices)[feature_indices], feature_indices - 1
        )
        table = self._compute_terms_directly(
            all_entries, HeldOut(pairs.real.astype(int), pairs.imag, None, held_out.class_count)
        )
        return table.take((pair_indices * size)[entries.row] + np.maximum(entries.value + 1, 0), axis=0)

    def _compute_terms_directly(self, entries: Entries, held_out: HeldOut | None) -> np.ndarray:
        is_known = entries.value >= 0
        feature_index = np.maximum(entries.value, 0)
        terms = self.log_probability.T.take(feature_index, axis=0)
        if held_out is not None:
            level_groups = held_out.group_entries(entries.row, entries.value)
            column_groups = held_out.group_entries(entries.row, entries.column)
            index = level_groups.classes, feature_index[:, None]
            removed = level_groups.compute_removed_amounts(is_known)
            is_dropped = is_known & (removed.sum(axis=1) > self._removable_counts[feature_index])
            uniform = 1 / np.diff(self.starts, append=self.layout.size)[entries.column, None]

            def sum_by_group(amounts: np.ndarray) -> np.ndarray:
                return column_groups.sum_by_group(amounts * level_groups.is_first)

            if self.prior.rule is not None:  # the pooled weights change in every class
                removed = level_groups.replace_changed_classes(np.zeros_like(terms), removed)
                concentration, total = self._interpolated.remove_entries(
                    feature_index, removed, is_dropped[:, None], sum_by_group
                )
                terms = log_nonnegative(divide_safely(concentration, total, default=uniform))
            else:
                concentration = subtract_counts(self.statistics.counts[index], removed) + self._alpha[index]
                # A level that occurs only in this group is removed together with its prior concentration.
                removed_prior = sum_by_group(self._alpha[index] * is_dropped[:, None])
                total = subtract_counts(
                    self.total[index], column_groups.compute_removed_amounts(is_known) + removed_prior
                )
                terms = level_groups.replace_changed_classes(
                    terms, log_nonnegative(divide_safely(concentration, total, default=uniform))
                )
            is_known &= ~is_dropped
        terms[~is_known] = 0
        return terms

    @cached_property
    def _cumulant_tables(self) -> list[np.ndarray]:
        """The cumulants before and after the update, each (table indices, 4, classes)."""
        class_count = self.statistics.shape[0]
        tables = []
        for updated in (False, True):
            known = compute_log_beta_cumulants(self.concentration.T + updated, self.total.T + updated)
            unseen = np.repeat(
                compute_log_gamma_cumulants(self._unseen_alpha + updated)[..., None], class_count, axis=2
            )
            tables.append(
                np.concatenate([known, unseen, np.zeros_like(known[:, :1])], axis=1).swapaxes(0, 1).copy()
            )
        return tables

    def _get_table_indices(self, feature_indices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return indices into the features, then one unseen level per column, then a missing value."""
        return np.where(
            feature_indices == UNSEEN,
            self.layout.size + columns.astype(feature_indices.dtype),
            feature_indices,
        )

    def compute_cumulants(self, entries: Entries, updated: bool) -> np.ndarray:
        return self._cumulant_tables[updated][
            self._get_table_indices(entries.value, entries.column)
        ].swapaxes(0, 1)

    def compute_row_cumulants(
        self, rows: np.ndarray, updated: bool, weights: np.ndarray | None = None
    ) -> np.ndarray:
        table = self._cumulant_tables[updated]
        columns = np.arange(rows.shape[1])
        scale = stack_powers(np.ones(len(columns)) if weights is None else weights).T.repeat(
            table.shape[2], axis=1
        )
        sums = _sum_scaled_table_rows(
            table.reshape(len(table), -1), self._get_table_indices(rows, columns), scale
        )
        return sums.reshape(len(rows), *table.shape[1:]).swapaxes(0, 1)

    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        logs = parameters["log_probability"][:, :, np.maximum(rows, 0)]
        return logs.sum(axis=-1, where=rows >= 0).swapaxes(1, 2)

    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        import pymc as pm

        counts, probability = map(plate.reshape_by_column, (self.statistics.counts, variables["probability"]))
        plate.add_observations("counts", pm.Multinomial, counts, n=counts.sum(axis=-1), p=probability)

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        import pymc as pm

        codes = np.where(rows < 0, np.nan, rows - self.starts)
        return pm.Categorical, codes, {"p": plate.reshape_by_column(variables["probability"])}

    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # Every distribution sums to one, so one cumulative sum inverts them all.
        cumulative = np.cumsum(np.exp(parameters["log_probability"][0]))
        column_count = len(self.starts)
        size = self.layout.size
        points = (
            labels[:, None] * column_count + np.arange(column_count) + rng.random((len(labels), column_count))
        )
        feature_indices = np.searchsorted(cumulative, points) - labels[:, None] * size
        return np.clip(feature_indices, self.starts, np.append(self.starts[1:], size) - 1).astype(np.int32)

    def decode_values(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of each level within its column."""
        return np.where(rows < 0, np.nan, rows - self.starts)

    def to_marginal_rows(self, rows: np.ndarray, index_map: np.ndarray) -> np.ndarray:
        rows = super().to_marginal_rows(rows, index_map)
        return np.where(rows < 0, MISSING, index_map[np.maximum(rows, 0)]).astype(np.int32)


CATEGORICAL = Family("categorical", "Dirichlet-categorical", "levels", LevelCounts, CategoricalPosterior)


@kernel
def _sum_scaled_table_rows(table: np.ndarray, indices: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return, for each row i, the sum over columns j of `table[indices[i, j]] * scale[j]`."""
    out = np.zeros((len(indices), table.shape[1]))
    for i in range(len(indices)):
        for j in range(indices.shape[1]):
            index = indices[i, j]
            for k in range(table.shape[1]):
                out[i, k] += scale[j, k] * table[index, k]
    return out
