"""Leave-one-out under an `Interpolation`, whose pseudo-counts are recomputed without the held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_nb.families.entries import subtract_counts
from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Interpolation

type Terms = list[
    np.ndarray
]  # discounted counts, terms of the strength, and weights; (entries, classes or 1)


@dataclass(frozen=True, eq=False)
class InterpolatedCounts:
    """The `counts` (classes, features) of all the rows, and the `alpha` that `rule` gave them."""

    rule: Interpolation
    counts: np.ndarray
    alpha: np.ndarray
    layout: Layout

    def remove_entries(
        self,
        feature_indices: np.ndarray,
        removed: np.ndarray,
        is_dropped: np.ndarray,
        sum_by_group: Callable[[np.ndarray], np.ndarray],
        rows: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each entry's concentration, and its distribution's total, after subtracting `removed`.

        A feature that `is_dropped` leaves the model. `sum_by_group` sums over the distinct features of one
        distribution that are held out together. It returns a sum for each entry, or, if the entries are the
        words of `rows`, for each row; and so do the totals.
        """
        remaining = subtract_counts(self.counts.T[feature_indices], removed)
        after = [terms * ~is_dropped for terms in self._compute_terms(remaining, feature_indices)]
        columns = self.layout.column_indices[feature_indices] if rows is None else 0
        count_sum, term_sum, weight_sum = (
            subtract_counts(sums[columns], sum_by_group(before[feature_indices] - terms))
            for sums, before, terms in zip(self._sums, self._terms, after, strict=True)
        )
        strength = self.rule.compute_strength(term_sum)
        scale = divide_safely(strength, weight_sum)
        return after[0] + (scale if rows is None else scale[rows]) * after[2], count_sum + strength

    def smooth_pairs(self, columns: np.ndarray, *counts: np.ndarray) -> list[np.ndarray]:
        """Return the concentrations of binary `columns` (entries, 1) that have these two `counts`."""
        absent, present = (self._compute_terms(counts[level], 2 * columns[:, 0] + level) for level in (0, 1))
        scale = self.rule.compute_strength(absent[1] + present[1]) / (absent[2] + present[2])
        return [discounted + scale * weights for discounted, _, weights in (absent, present)]

    def _compute_terms(self, counts: np.ndarray, feature_indices: np.ndarray | slice) -> Terms:
        alpha = self.alpha[:1, feature_indices]
        return [
            counts - self.rule.compute_discounts(counts),
            self.rule.compute_strength_terms(counts.T, alpha).T,
            self.rule.compute_weights(counts.T, alpha).T,
        ]

    @cached_property
    def _terms(self) -> Terms:
        return self._compute_terms(np.ascontiguousarray(self.counts.T), slice(None))

    @cached_property
    def _sums(self) -> Terms:
        return [np.add.reduceat(terms, self.layout.starts) for terms in self._terms]
