"""Dirichlet-multinomial: a row counts words that were drawn from its class's one distribution.

    θ[class] ~ Dirichlet(alpha)        each word ~ Categorical(θ[class])
    p(row | class) = Π a^(x) / A^(n)

Here a = alpha + count, A = Σ a, n is the row's length, and a^(x) = Γ(a + x) / Γ(a). That is the density
of the sequence of words, without the multinomial coefficient. Columns past the last feature are unseen words.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_nb.families.base import mask_largest
from bayes_nb.families.dirichlet import DirichletPosterior
from bayes_nb.families.entries import Entries, HeldOut, subtract_counts
from bayes_nb.families.overdispersion import OverdispersedCounts
from bayes_nb.families.protocol import Family
from bayes_nb.families.pymc_interface import Observation, Variables
from bayes_nb.families.uncertainty import Parameters
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import (
    LogTable,
    RisingTable,
    Rows,
    SparseRows,
    compute_row_sums,
    replace_stored_values,
)
from bayes_nb.numerics.special import (
    CUMULANT_COUNT,
    compute_log_gamma_cumulants,
    log_nonnegative,
    log_rising,
    scalar_log_rising,
    stack_powers,
    write_polygammas,
)

_TABULATED_LENGTH_COUNT = 512
_TERMS_PER_BLOCK = 512  # large enough for SIMD, and small enough for the L1 cache


@dataclass(frozen=True, eq=False)
class MultinomialPosterior(DirichletPosterior):
    @property
    def has_column_terms(self) -> bool:
        return False

    @property
    def is_linear(self) -> bool:
        return self.plug_in

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The total count and the total prior concentration of each class."""
        return self.statistics.counts.sum(axis=1), self._alpha.sum(axis=1)

    @cached_property
    def _class_total(self) -> np.ndarray:
        return np.add(*self._totals)

    @cached_property
    def _has_empty_class(self) -> bool:
        return not self._class_total.all()

    @cached_property
    def _log_table(self) -> LogTable:
        return LogTable.from_logs(self.log_probability.T)

    @cached_property
    def _rising_table(self) -> RisingTable:
        return RisingTable.from_concentrations(self.concentration.T)

    @cached_property
    def _length_table(self) -> np.ndarray:
        return self._compute_normaliser(self._class_total, np.arange(_TABULATED_LENGTH_COUNT)[:, None])

    def _compute_log_power(self, concentration: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Return log a^(x), or its plug-in counterpart x log a."""
        if self.plug_in:
            return count * log_nonnegative(np.where(count == 0, 1, concentration))
        return log_rising(concentration, count)

    def _compute_normaliser(self, total: np.ndarray, length: np.ndarray) -> np.ndarray:
        """Return log A^(n), or zero for a class without counts or prior, whose words score minus infinity."""
        return self._compute_log_power(np.where(total > 0, total, 1), length)

    def compute_log_predictive(self, rows: Rows) -> np.ndarray:
        if self.plug_in:
            return self._log_table.score_rows(rows)
        scores, length = self._rising_table.sum_rows(rows)
        _subtract_normalisers(scores, None, length, self._class_total, self._length_table, False)
        if self._has_empty_class:
            # In the limit of no prior, a class without counts repeats a single word.
            sparse = SparseRows.from_rows(rows)
            distinct_counts = self.count_known(replace_stored_values(sparse, 1.0 * (sparse.values > 0)))
            scores[np.ix_(distinct_counts == 1, self._class_total == 0)] = -np.log(max(self.layout.size, 1))
        return scores

    def compute_loo_scores(self, rows: Rows, held_out: HeldOut) -> np.ndarray:
        if held_out.groups is not None or self.prior.rule is not None:
            return super().compute_loo_scores(rows, held_out)
        rows = SparseRows.from_rows(rows)
        counts, label_scores, total = _score_held_out_rows(
            rows.indptr, rows.indices, rows.values, held_out.labels, held_out.weights, self.concentration.T,
            self.statistics.counts, self._alpha, self._removable_counts, self._class_total, self.plug_in,
        )  # fmt: skip
        known_rows = SparseRows(rows.indptr, rows.indices, counts)
        label_index = (np.arange(len(rows)), held_out.labels)
        if self.plug_in:
            length = self.count_known(known_rows)
            scores = self._log_table.score_rows(known_rows) + self._compute_normaliser(
                self._class_total, length[:, None]
            )
        else:
            scores, length = self._rising_table.sum_rows(known_rows)
        scores[label_index] = label_scores
        # Each class has its own total: a dropped word also removes its prior from the other classes.
        _subtract_normalisers(scores, total, length, self._class_total, self._length_table, self.plug_in)
        # Rounding error would dominate a nearly emptied class, so those rows use the general method.
        unstable_rows = np.flatnonzero(total[label_index] <= 1e-6 * self._class_total[held_out.labels])
        if len(unstable_rows):
            scores[unstable_rows] = super().compute_loo_scores(rows[unstable_rows], held_out[unstable_rows])
        return scores

    def list_entries(self, rows: Rows) -> Entries:
        return Entries.from_sparse(SparseRows.from_rows(rows))

    def count_unseen(self, rows: Rows) -> np.ndarray:
        rows = SparseRows.from_rows(rows)
        return np.bincount(rows.row_indices, rows.values * (rows.indices >= self.layout.size), len(rows))

    def count_known(self, rows: Rows) -> np.ndarray:
        return compute_row_sums(rows, self.layout.size)

    def count_known_held_out(self, rows: Rows, held_out: HeldOut) -> np.ndarray:
        """Return the number of known words, without those that are dropped when the row is held out."""
        rows = SparseRows.from_rows(rows)
        removed = (
            held_out.group_entries(rows.row_indices, rows.indices)
            .compute_removed_amounts(rows.values)
            .sum(axis=1)
        )
        removable = np.append(self._removable_counts, 0).take(rows.indices, mode="clip")
        return self.count_known(replace_stored_values(rows, rows.values * (removed <= removable)))

    def _look_up_words(self, words: Entries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each entry's feature index, count and concentrations. An unseen word has count zero."""
        unseen = words.column >= self.layout.size
        feature_index = np.where(unseen, 0, words.column)
        by_feature = self.concentration.T if self.layout.size else np.ones((1, len(self._class_total)))
        return (
            feature_index,
            np.where(unseen, 0, words.value)[:, None],
            by_feature.take(feature_index, axis=0),
        )

    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        words = entries.stored
        feature_index, count, concentration = self._look_up_words(words)
        total = np.tile(self._class_total, (entries.row_count, 1))
        if held_out is not None and self.layout.size:
            word_groups = held_out.group_entries(words.row, words.column)
            row_groups = held_out.group_entries(np.arange(entries.row_count))
            removed = word_groups.replace_changed_classes(
                np.zeros_like(concentration), word_groups.compute_removed_amounts(count[:, 0])
            )
            is_dropped = (removed.sum(axis=1) > self._removable_counts[feature_index])[:, None] & (count > 0)

            def sum_by_group(amounts: np.ndarray) -> np.ndarray:
                return row_groups.sum_by_group(words.sum_by_row(amounts * word_groups.is_first))

            if self.prior.rule is not None:
                concentration, total = self._interpolated.remove_entries(
                    feature_index, removed, is_dropped, sum_by_group, words.row
                )
            else:
                # Counts and prior are subtracted separately, as the smaller would be lost to rounding.
                counts = self.statistics.counts.T[feature_index]
                alpha = self._alpha.T[feature_index]
                total = subtract_counts(self._totals[0], sum_by_group(np.where(is_dropped, counts, removed)))
                total += subtract_counts(self._totals[1], sum_by_group(is_dropped * alpha))
                concentration = subtract_counts(counts, removed) + alpha
            count = np.where(is_dropped, 0, count)
        # Each word's term includes x log A, so that it is close to x log θ and the remainder is small.
        length = words.sum_by_row(count)
        log_total = np.log(np.where(total > 0, total, 1))
        word_terms = self._compute_log_power(concentration, count) - count * log_total[words.row]
        return np.concatenate([word_terms, length * log_total - self._compute_normaliser(total, length)])

    def compute_cumulants(self, entries: Entries, updated: bool) -> np.ndarray:
        words = entries.stored
        _, count, concentration = self._look_up_words(words)
        length = words.sum_by_row(count)
        scale = stack_powers(count)
        total_cumulants = compute_log_gamma_cumulants(self._class_total + updated * length)
        word_cumulants = compute_log_gamma_cumulants(concentration + updated * count)
        word_cumulants -= total_cumulants.take(words.row, axis=1)
        word_cumulants *= scale
        unseen = words.column >= self.layout.size
        unseen_counts = words.value[unseen, None]
        word_cumulants[:, unseen] = stack_powers(unseen_counts) * compute_log_gamma_cumulants(
            self._unseen_alpha + updated * unseen_counts
        )
        # The words' probabilities share one denominator, which makes them anti-correlated.
        return np.concatenate(
            [word_cumulants, (words.sum_by_row(scale) - stack_powers(length)) * total_cumulants], axis=1
        )

    def compute_row_cumulants(
        self, rows: Rows, updated: bool, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return Σ xʲ ψⱼ₋₁(a) - nʲ ψⱼ₋₁(Σ a)."""
        words = SparseRows.from_rows(rows)
        length = self.count_known(rows)[:, None]
        word_cumulants = _sum_word_cumulants(
            words.indptr, words.indices, words.values, np.ascontiguousarray(self.concentration.T),
            self._unseen_alpha[0], float(updated),
        )  # fmt: skip
        return word_cumulants - stack_powers(length) * compute_log_gamma_cumulants(
            self._class_total + updated * length
        )

    def compute_log_marginal_likelihood(self) -> float:
        return float(super().compute_column_log_marginals().sum())

    def compute_column_log_marginals(self) -> np.ndarray:
        """Return the Beta-binomial log marginal likelihood of each word against all the others."""
        if self.uses_class_counts:
            return np.full(self.statistics.shape, np.nan)
        alpha = self._alpha
        counts = self.statistics.counts
        total_counts, total_alpha = (totals[:, None] for totals in self._totals)
        complement = log_rising(total_alpha - alpha, subtract_counts(total_counts, counts))
        return log_rising(alpha, counts) + complement - log_rising(total_alpha, total_counts)

    def compute_log_likelihood(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        return rows @ parameters["log_probability"].swapaxes(1, 2)

    def observe_statistics(self, plate: Any, variables: Variables) -> None:
        import pymc as pm

        counts = self.statistics.counts
        plate.add_observations(
            "counts", pm.Multinomial, counts, n=counts.sum(axis=-1), p=variables["probability"]
        )

    def build_row_likelihood(self, plate: Any, variables: Variables, rows: np.ndarray) -> Observation:
        import pymc as pm

        # A probability that underflows to zero would leave no gradient.
        return pm.Multinomial, rows, {"n": rows.sum(axis=-1), "p": variables["probability"] + 1e-300}

    def simulate_rows(
        self, parameters: Parameters, labels: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> SparseRows:
        size = self.layout.size
        row = np.repeat(np.arange(len(labels)), lengths)
        cumulative = np.cumsum(np.exp(parameters["log_probability"][0]))
        words = np.searchsorted(cumulative, labels[row] + rng.random(len(row))) - labels[row] * size
        entries, counts = np.unique(row * size + np.clip(words, 0, size - 1), return_counts=True)
        indptr = np.searchsorted(entries, np.arange(len(labels) + 1) * size)
        return SparseRows(indptr, (entries % size).astype(np.int32), counts.astype(float))

    def to_marginal_rows(self, rows: Rows, index_map: np.ndarray) -> np.ndarray:
        rows = SparseRows.from_rows(rows)
        unseen = np.full(max(0, rows.indices.max(initial=0) + 1 - len(index_map)), -1)
        return rows.remap_columns(np.append(index_map, unseen)).to_dense(index_map.max() + 1)

    def select_most_frequent(self, count: int, rows: Rows | None = None) -> np.ndarray:
        priorities = self._feature_counts
        if rows is not None:
            is_needed = np.isin(np.arange(self.layout.size), SparseRows.from_rows(rows).indices)
            priorities = priorities + is_needed * (priorities.max() + 1)
        return mask_largest(priorities, count)


MULTINOMIAL = Family(
    "multinomial",
    "Dirichlet-multinomial",
    "word counts",
    OverdispersedCounts,
    MultinomialPosterior,
    has_length=True,
)


@kernel
def _subtract_normalisers(
    scores: np.ndarray,
    totals: np.ndarray | None,
    length: np.ndarray,
    class_totals: np.ndarray,
    table: np.ndarray,
    plug_in: bool,
) -> None:
    """Subtract log A^(n), where A is in the row's `totals` or else in `class_totals`.

    `table` holds the results for `class_totals` and small integer lengths.
    """
    class_count = scores.shape[1]
    for i in range(len(scores)):
        n = length[i]
        is_tabulated = n < len(table) and n == int(n)
        if totals is None and is_tabulated:
            for k in range(class_count):
                scores[i, k] -= table[np.uint64(n), k]
            continue
        for k in range(class_count):
            total = class_totals[k] if totals is None else totals[i, k]
            if is_tabulated and total == class_totals[k]:
                scores[i, k] -= table[np.uint64(n), k]
            elif total > 0:
                scores[i, k] -= n * np.log(total) if plug_in else scalar_log_rising(total, n)


@kernel
def _score_held_out_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    concentration: np.ndarray,
    counts: np.ndarray,
    alpha: np.ndarray,
    removable: np.ndarray,
    class_total: np.ndarray,
    plug_in: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the counts of the words that stay known, their log Π a^(x) in the row's class, and every A."""
    width, class_count = concentration.shape
    increment = 0.0 if plug_in else 1.0
    known_counts = np.zeros(len(values))
    label_scores = np.zeros(len(labels))
    total = np.empty((len(labels), class_count))
    for i in range(len(labels)):
        label = np.uint64(labels[i])
        product = 1.0
        removed_count = 0.0
        for k in range(class_count):
            total[i, k] = class_total[k]
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint32(indices[entry])
            x = values[entry]
            if j >= width or x == 0:
                continue
            removed = weights[i] * x
            if removed > removable[j]:
                for k in range(class_count):
                    total[i, k] -= concentration[j, k]
                continue
            known_counts[entry] = x
            removed_count += removed
            base = concentration[j, label] - removed
            if base < 1e-6 * removed:  # rounding error would dominate the remainder
                remainder = counts[label, j] - removed
                base = alpha[label, j] + (remainder if remainder > 1e-12 * removed else 0)
            if not 1e-100 < product < 1e100:
                label_scores[i] += np.log(product)
                product = 1.0
            if x <= 4 and x == int(x):  # avoids an unpredictable branch on x
                product *= base * (base + increment if x > 1 else 1.0)
                product *= (base + 2 * increment if x > 2 else 1.0) * (base + 3 * increment if x > 3 else 1.0)
            else:
                label_scores[i] += x * np.log(base) if plug_in else scalar_log_rising(base, x)
        label_scores[i] += np.log(product)
        total[i, label] -= removed_count
    return known_counts, label_scores, total


@kernel
def _sum_word_cumulants(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    concentration: np.ndarray,
    unseen_alpha: float,
    updated: float,
) -> np.ndarray:
    """Return Σ xʲ ψⱼ₋₁(a) over each row's words, (4, rows, classes)."""
    width, class_count = concentration.shape
    block_size = _TERMS_PER_BLOCK // class_count + 1
    stride = np.uint64(class_count * CUMULANT_COUNT)
    out = np.zeros((len(indptr) - 1, class_count * CUMULANT_COUNT))
    scale = np.zeros(stride)
    shapes = np.ones(block_size * class_count)
    terms = np.empty(block_size * class_count * CUMULANT_COUNT)
    i = 0
    for start in range(0, indptr[-1], block_size):
        entries = range(start, min(start + block_size, indptr[-1]))
        for entry in entries:
            j = np.uint32(indices[entry])
            added = updated * values[entry]
            offset = np.uint64((entry - start) * class_count)
            for k in range(np.uint64(class_count)):
                shapes[offset + k] = (concentration[j, k] if j < width else unseen_alpha) + added
        write_polygammas(shapes, terms)
        for entry in entries:
            while entry >= indptr[i + 1]:
                i += 1
            x = np.float64(values[entry])
            offset = np.uint64(entry - start) * stride
            for k in range(class_count if x != scale[0] else 0):
                scale[4 * k] = x
                scale[4 * k + 1] = x**2
                scale[4 * k + 2] = x**3
                scale[4 * k + 3] = x**4
            for index in range(stride if x else np.uint64(0)):
                out[i, index] += scale[index] * terms[offset + index]
    return out.reshape(len(out), class_count, CUMULANT_COUNT).transpose(2, 0, 1)
