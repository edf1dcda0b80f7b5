"""Rows as lists of entries, and what held-out rows remove from the statistics of each entry."""

from dataclasses import dataclass

import numpy as np

from bayes_nb.numerics.rows import SparseRows, sum_by_index

REMAINDER_COLUMN = -1  # the column of the entry for the remainder of a sparse row: its length, or its zeros


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries of some rows. A row's score is the sum of one term per entry."""

    row_count: int
    row: np.ndarray
    column: np.ndarray
    value: np.ndarray

    @classmethod
    def from_dense(cls, rows: np.ndarray) -> Entries:
        row_count, width = rows.shape
        return cls(
            row_count,
            np.repeat(np.arange(row_count), width),
            np.tile(np.arange(width), row_count),
            rows.ravel(),
        )

    @classmethod
    def from_sparse(cls, rows: SparseRows) -> Entries:
        """Return the nonzero entries, followed by one `REST` entry for each row."""
        is_nonzero = rows.values != 0
        row_count = len(rows)
        return cls(
            row_count,
            np.concatenate([rows.row_indices[is_nonzero], np.arange(row_count)]),
            np.concatenate([rows.indices[is_nonzero], np.full(row_count, REMAINDER_COLUMN)]),
            np.concatenate([rows.values[is_nonzero], np.zeros(row_count)]),
        )

    @property
    def stored(self) -> Entries:
        """The entries of sparse rows, without the `REST` entries."""
        count = len(self.row) - self.row_count
        return Entries(self.row_count, self.row[:count], self.column[:count], self.value[:count])

    def sum_by_row(self, terms: np.ndarray) -> np.ndarray:
        """Return the sums of `terms` by row, from (..., entries, classes) to (..., rows, classes)."""
        if terms.ndim > 2:
            return np.stack([self.sum_by_row(layer) for layer in terms])
        return sum_by_index(self.row, terms, self.row_count)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Training rows to leave out: each alone, or each with all the rows of its group."""

    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    class_count: int

    def __getitem__(self, rows: slice | np.ndarray) -> HeldOut:
        groups = None if self.groups is None else self.groups[rows]
        return HeldOut(self.labels[rows], self.weights[rows], groups, self.class_count)

    def group_entries(self, row: np.ndarray, feature_index: np.ndarray | int = 0) -> EntryGroups:
        """Return the entries of rows `row`, grouped by held-out group and by `feature_index`."""
        group_indices = None
        if self.groups is not None:
            keys = np.unique(self.groups, return_inverse=True)[1][row] * 2**32 + feature_index
            group_indices = np.unique(keys, return_inverse=True)[1]
        return EntryGroups(self.labels[row], self.weights[row], group_indices, self.class_count)

    def compute_removed_weights(self) -> np.ndarray:
        """Return the weight that is removed from each class together with each row, (rows, classes)."""
        groups = self.group_entries(np.arange(len(self.labels)))
        return groups.replace_changed_classes(
            np.zeros((len(self.labels), self.class_count)), groups.compute_removed_amounts(1)
        )


@dataclass(frozen=True, eq=False)
class EntryGroups:
    """Entries that are held out together. A single row changes only its class, so others are not computed."""

    labels: np.ndarray
    weights: np.ndarray
    group_indices: np.ndarray | None
    class_count: int

    @property
    def classes(self) -> np.ndarray:
        """The classes that change: (entries, 1) or (1, classes)."""
        return self.labels[:, None] if self.group_indices is None else np.arange(self.class_count)[None]

    def compute_removed_amounts(self, amounts: np.ndarray | float) -> np.ndarray:
        """Return what the changed classes lose, given that each entry added its weighted amount."""
        weighted = (self.weights * amounts)[:, None]
        if self.group_indices is None:
            return weighted
        return self.sum_by_group(weighted * (self.labels[:, None] == self.classes))

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Return, for each entry, the sum of `values` over its group."""
        if self.group_indices is None:
            return values
        return sum_by_index(self.group_indices, values, self.group_indices.max(initial=-1) + 1)[
            self.group_indices
        ]

    @property
    def is_first(self) -> np.ndarray:
        """A mask of one entry per group, (entries, 1), for terms that count once per group."""
        if self.group_indices is None:
            return np.ones((len(self.labels), 1), dtype=bool)
        mask = np.zeros((len(self.labels), 1), dtype=bool)
        mask[np.unique(self.group_indices, return_index=True)[1]] = True
        return mask

    def replace_changed_classes(self, terms: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """Return `terms` (entries, classes) with the changed classes replaced."""
        if self.group_indices is not None:
            return changed
        terms[np.arange(len(terms)), self.labels] = changed[:, 0]
        return terms


def subtract_counts(counts: np.ndarray, removed: np.ndarray | float) -> np.ndarray:
    """Return `counts - removed`, with the rounding error of an emptied count set to zero."""
    remainder = counts - removed
    return remainder * (remainder > 1e-12 * counts)
