"""Posteriors that depend on a column only through the sum of its values and the number of its rows.

A zero is informative in these families, yet sparse rows are scored without visiting the zeros: their score is
that of an all-zero row, minus the zero terms of the columns that the row stores.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.families.protocol import Posterior
from bayes_nb.numerics.rows import Rows, SparseRows, compute_row_sums, split_missing


def count_impossible(terms: np.ndarray) -> np.ndarray:
    """Return `terms` in a form that can be subtracted: the imaginary part counts minus infinities."""
    impossible = terms == -np.inf
    return np.where(impossible, 1j, terms) if impossible.any() else terms


def restore_impossible(sums: np.ndarray) -> np.ndarray:
    """Return real `sums`, with minus infinity where the imaginary part counts one."""
    return np.where(sums.imag > 0.5, -np.inf, sums.real) if np.iscomplexobj(sums) else sums


@dataclass(frozen=True, eq=False)
class SumPosterior(Posterior):
    """Derives all scoring, with missing values, groups and sparse rows, from two formulas for one entry."""

    @abstractmethod
    def compute_entry_terms(
        self,
        value: np.ndarray,
        index: tuple[np.ndarray, np.ndarray],
        removed_total: np.ndarray | float = 0.0,
        removed_weight: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return log p(value) at `index` (class, column), after removing a total and a weight."""

    @abstractmethod
    def compute_entry_cumulants(self, value: np.ndarray, column: np.ndarray, updated: bool) -> np.ndarray:
        """Return the cumulants of the log likelihood of `value`, (entries, 1), which has no NaN."""

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.arange(len(self.layout.starts))

    @cached_property
    def _classes(self) -> np.ndarray:
        return np.arange(self.statistics.shape[0])[None]

    @cached_property
    def _zero_terms(self) -> np.ndarray:
        """The term of a zero, (columns, classes), with minus infinity counted in the imaginary part."""
        return count_impossible(
            self.compute_entry_terms(np.zeros((1, 1)), (self._classes, self._columns[:, None]))
        )

    @cached_property
    def _zero_total(self) -> np.ndarray:
        return self._zero_terms.sum(axis=0)

    @cached_property
    def _zero_cumulants(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The cumulants of a zero, per column and in total, before and after the update."""
        zeros = np.zeros((len(self._columns), 1))
        tables = [self.compute_entry_cumulants(zeros, self._columns, updated) for updated in (False, True)]
        return [(table, table.sum(axis=1, keepdims=True)) for table in tables]

    def list_entries(self, rows: Rows) -> Entries:
        if not self.has_column_terms:
            return Entries.from_sparse(SparseRows.from_rows(rows))
        return Entries.from_dense(rows.to_dense(len(self._columns)) if isinstance(rows, SparseRows) else rows)

    def count_known(self, rows: Rows) -> np.ndarray:
        _, missing = split_missing(rows)
        width = len(self._columns)
        return np.full(len(rows), float(width)) - (0 if missing is None else compute_row_sums(missing, width))

    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        stored = entries if self.has_column_terms else entries.stored
        present = ~np.isnan(stored.value)
        value = np.where(present, stored.value, 0)[:, None]
        column = stored.column[:, None]
        terms = self.compute_entry_terms(value, (self._classes, column))
        if not self.has_column_terms:
            remainder = self._zero_total - stored.sum_by_row(self._zero_terms[stored.column])
        if held_out is not None:
            entry_groups = held_out.group_entries(stored.row, stored.column)
            row_groups = held_out.group_entries(np.arange(entries.row_count))
            index = (entry_groups.classes, column)
            group_weight = row_groups.compute_removed_amounts(1)
            removed = (
                entry_groups.compute_removed_amounts(value[:, 0]),
                group_weight[stored.row] - entry_groups.compute_removed_amounts(~present),
            )
            terms = entry_groups.replace_changed_classes(
                terms, self.compute_entry_terms(value, index, *removed)
            )
            if not self.has_column_terms:
                unstored_terms = count_impossible(
                    self.compute_entry_terms(0 * value, index, 0, group_weight[stored.row])
                )
                zero_terms = count_impossible(self.compute_entry_terms(0 * value, index, *removed))
                correction = row_groups.sum_by_group(
                    stored.sum_by_row((zero_terms - unstored_terms) * entry_groups.is_first)
                )
                zero_scores = self._score_zero_rows(row_groups.classes, group_weight)
                changed = zero_scores + correction - stored.sum_by_row(zero_terms)
                remainder = row_groups.replace_changed_classes(remainder.astype(complex), changed)
        terms[~present] = 0
        return terms if self.has_column_terms else np.concatenate([terms, restore_impossible(remainder)])

    def _score_zero_rows(self, classes: np.ndarray, removed_weight: np.ndarray) -> np.ndarray:
        """Return the score of an all-zero row after removing a weight from a class, per distinct pair."""
        pairs, inverse = np.unique(classes + 1j * removed_weight, return_inverse=True)
        totals = [
            count_impossible(
                self.compute_entry_terms(np.zeros(1), (pair.real.astype(int), self._columns), 0, pair.imag)
            ).sum()
            for pair in pairs
        ]
        return np.array(totals)[inverse]

    def compute_cumulants(self, entries: Entries, updated: bool) -> np.ndarray:
        stored = entries if self.has_column_terms else entries.stored
        value = stored.value[:, None]
        cumulants = self.compute_entry_cumulants(np.nan_to_num(value), stored.column, updated) * ~np.isnan(
            value
        )
        if self.has_column_terms:
            return cumulants
        zero_cumulants, total = self._zero_cumulants[updated]
        return np.concatenate(
            [cumulants, total - stored.sum_by_row(zero_cumulants.take(stored.column, axis=1))], axis=1
        )
