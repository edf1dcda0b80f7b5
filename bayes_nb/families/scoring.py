"""What predictions and leave-out scores need from a posterior."""

from abc import abstractmethod
from typing import Any

import numpy as np

from bayes_nb.families.base import BasePosterior
from bayes_nb.families.entries import Entries, HeldOut

MAX_DENSE_COLUMN_COUNT = 256  # with more columns, the zeros of a row of counts share one term


class ScoringInterface(BasePosterior):
    """The log predictive density, as a sum of one term per entry of a row."""

    @abstractmethod
    def compute_terms(self, entries: Entries, held_out: HeldOut | None = None) -> np.ndarray:
        """Return each entry's term, (entries, classes), under the statistics without the `held_out` rows."""

    @abstractmethod
    def count_known(self, rows: Any) -> np.ndarray:
        """Return the number of values or words that contribute to the score of each row."""

    def count_known_held_out(self, rows: Any, held_out: HeldOut) -> np.ndarray:
        """Return `count_known` of training rows that are held out."""
        return self.count_known(rows)

    def count_unseen(self, rows: Any) -> np.ndarray:
        """Return the number of values or words in each row that did not occur in training."""
        return np.zeros(len(rows))

    def list_entries(self, rows: Any) -> Entries:
        """Return the entries of `rows`."""
        return Entries.from_dense(rows)

    def compute_log_predictive(self, rows: Any) -> np.ndarray:
        """Return log p(row | class), (rows, classes). A family overrides this only for speed."""
        entries = self.list_entries(rows)
        return entries.sum_by_row(self.compute_terms(entries))

    def compute_weighted_log_predictive(self, rows: Any, weights: np.ndarray) -> np.ndarray:
        """Return the log predictive density with one weight per column. Requires `has_column_terms`."""
        entries = self.list_entries(rows)
        return entries.sum_by_row(self.compute_terms(entries) * weights[entries.column, None])

    def compute_loo_scores(self, rows: Any, held_out: HeldOut) -> np.ndarray:
        """Return the log predictive density of training rows, each under the statistics of the others."""
        entries = self.list_entries(rows)
        return entries.sum_by_row(self.compute_terms(entries, held_out))

    @property
    def has_column_terms(self) -> bool:
        """Whether each column has an entry in every row."""
        return self.is_dense or len(self.layout.starts) <= MAX_DENSE_COLUMN_COUNT

    @property
    def is_linear(self) -> bool:
        """Whether a score is a linear function of the row, so that sparse rows may hold duplicate entries."""
        return False
