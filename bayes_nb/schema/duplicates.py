"""Whether equal rows are duplicates of one observation, or independent observations that agree.

Where rows agree by chance, more rows nearly agree: they differ in one value, or only in their label.
Duplicates from oversampling, joins or several epochs have no such near matches. Unlike a calculation of
collision probabilities, this comparison does not assume that the columns are independent.
"""

from dataclasses import dataclass

import numpy as np

from bayes_nb.data.dataset import Dataset, hash_values
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import SparseRows

_MIN_PATTERN_COUNT = 8  # fewer distinct rows are the levels of a category
_MIN_FACTOR_PATTERN_COUNT = 12  # so many counts are all even with probability 1 / 4096
_MIN_EXCESS_DOUBLING_COUNT = 3  # three pairs, or one row eight times
_MIN_EXACT_TO_NEAR_RATIO = 2
_MIN_DUPLICATE_PROPORTION = 0.2  # of a class; a few subjects may agree through imputed or rounded values
_MIN_COMBINATIONS_PER_ROW = 50
_MAX_INSPECTED_PATTERN_COUNT = 2_000
# A class's default row, such as an empty text, has this proportion, and this multiple of the median count.
_MIN_DEFAULT_PROPORTION = 0.05
_MIN_DEFAULT_MULTIPLE = 10


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct combinations of features, identifiers, group and label in some rows.

    Attributes
    ----------
    indices : ndarray of shape (row_count,)
        The pattern of each row.
    first_rows, row_counts, labels : ndarray of shape (pattern_count,)
        Each pattern's first row, number of rows and label.
    hashes : ndarray of shape (pattern_count,)
        A hash of all but the label. It is a sum with a term for each nonzero value.
    terms : list of SparseRows
        For each encoding, those terms of every row.
    """

    indices: np.ndarray
    first_rows: np.ndarray
    row_counts: np.ndarray
    labels: np.ndarray
    hashes: np.ndarray
    terms: list[SparseRows]

    @property
    def has_other_label(self) -> np.ndarray:
        """A mask of the patterns whose features also occur with another label."""
        _, inverse, label_counts = np.unique(self.hashes, return_inverse=True, return_counts=True)
        return label_counts[inverse] > 1


def compute_patterns(data: Dataset, statistics: TableStatistics) -> Patterns:
    """Return the patterns of `data`. Rows that differ in an identifier or a group never share one."""
    hashes = np.zeros(len(data), dtype=np.uint64)
    terms = []
    for salt, encoding in enumerate(statistics.by_encoding):
        rows = _encode_sparse(encoding, data.table)
        bits = rows.values.astype(float, copy=False).view(np.uint64)
        terms.append(
            SparseRows(
                rows.indptr, rows.indices, _hash_entries(rows.indptr, rows.indices, bits, salt, hashes)
            )
        )
    identifiers = [
        hash_values(data.table.get_column(index))
        for index in statistics.transforms.identifier_columns
        if data.groups is None
        or not data.table.is_all_missing(index)  # a stored sample keeps only the groups
    ]
    if data.groups is not None:
        identifiers.append(data.groups.astype(np.uint64) * np.uint64(len(data.classes)))
    for identifier in identifiers:
        hashes += identifier
    _, first_rows, indices, row_counts = np.unique(
        hashes + data.labels.astype(np.uint64), return_index=True, return_inverse=True, return_counts=True
    )
    return Patterns(indices, first_rows, row_counts, data.labels[first_rows], hashes[first_rows], terms)


def infer_duplicate_counts(
    patterns: Patterns, counts: np.ndarray, sampling_rate: float
) -> tuple[np.ndarray, float]:
    """Return how many of each pattern's `counts` repeats make one observation, and how many more rows may.

    That is 1 unless duplicates are evident in its class: all counts share a factor; or repeats are frequent,
    and chance does not explain them. It does not if the columns allow far more combinations than there are
    rows, and the repeated patterns far outnumber those with a near match. Repeats with only that second sign
    count as independent, and their number is returned. The rows are a random sample at `sampling_rate`.
    """
    duplicate_counts = np.ones(len(counts))
    suspect_count = 0.0
    if counts.max() <= 1 or len(counts) < _MIN_PATTERN_COUNT:
        return duplicate_counts, suspect_count
    integer_counts = np.clip(counts, 1, 2**62).astype(np.int64)
    table_factor = np.gcd.reduce(integer_counts) if len(counts) >= _MIN_FACTOR_PATTERN_COUNT else 1
    has_other_label = patterns.has_other_label
    limit = np.log(_MIN_COMBINATIONS_PER_ROW * len(counts) * counts.max())  # no class needs more
    log_combination_count = _compute_log_combination_count(patterns, limit)
    for label in np.unique(patterns.labels[counts > 1]).tolist():
        members = np.flatnonzero(patterns.labels == label)
        has_class_factor = len(members) >= _MIN_FACTOR_PATTERN_COUNT
        duplicate_counts[members] = (
            np.gcd.reduce(integer_counts[members]) if has_class_factor else table_factor
        )
        remaining = counts[members] / duplicate_counts[members]
        min_combination_count = _MIN_COMBINATIONS_PER_ROW * len(members) * np.median(remaining)
        # Near matches are searched for last, as that takes a sort of all values.
        if (
            log_combination_count >= np.log(min_combination_count)
            and _outnumber_near_matches(remaining, has_other_label[members])
            and _outnumber_near_matches(
                remaining, has_other_label[members] | _find_near_matches(patterns, members)
            )
        ):
            is_default = remaining > max(
                _MIN_DEFAULT_PROPORTION * remaining.sum(), _MIN_DEFAULT_MULTIPLE * np.median(remaining)
            )
            repeat_count = (remaining[~is_default] - 1).sum()
            # A sample holds a row's duplicate with probability `sampling_rate`.
            if repeat_count >= _MIN_DUPLICATE_PROPORTION * sampling_rate * remaining[~is_default].sum():
                duplicate_counts[members[~is_default]] = counts[members[~is_default]]
            else:
                suspect_count += repeat_count
    return duplicate_counts, suspect_count


def _outnumber_near_matches(counts: np.ndarray, has_near_match: np.ndarray) -> bool:
    """Return True if more patterns repeat than those with a near match explain, and by more than chance."""
    threshold = _MIN_EXACT_TO_NEAR_RATIO * has_near_match.sum()
    doubling_count = np.log2(counts[counts > 1]).sum()
    return bool((counts > 1).sum() >= threshold and doubling_count >= threshold + _MIN_EXCESS_DOUBLING_COUNT)


def _compute_log_combination_count(patterns: Patterns, limit: float) -> float:
    """Return the log of the product of the columns' numbers of distinct values, or a bound above `limit`."""
    rows = patterns.first_rows[np.argsort(patterns.hashes)[:_MAX_INSPECTED_PATTERN_COUNT]]
    total = 0.0
    for terms in patterns.terms:
        selected = terms[rows]
        entry_counts = np.bincount(selected.indices)
        has_zero = entry_counts < len(rows)
        if (bound := np.log(2) * np.count_nonzero(entry_counts[has_zero])) > limit:  # it saves a sort
            return bound
        first_entries = np.unique(selected.values, return_index=True)[1]
        total += np.log(
            np.bincount(selected.indices[first_entries], minlength=len(has_zero)) + has_zero
        ).sum()
    return total


def _find_near_matches(patterns: Patterns, members: np.ndarray) -> np.ndarray:
    """Return a mask of the `members` that equal another once each has lost at most one nonzero value.

    That covers a changed number or level, a word more or less, and another level of a one-hot category.
    """
    hashes = patterns.hashes[members]
    reduced_hashes = [hashes]
    member_indices = [np.arange(len(members))]
    for terms in patterns.terms:
        selected = terms[patterns.first_rows[members]]
        reduced_hashes.append(hashes[selected.row_indices] - selected.values)
        member_indices.append(selected.row_indices)
    keys = np.concatenate(reduced_hashes)
    ordered = np.sort(keys)
    shared_keys = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(shared_keys):
        return np.zeros(len(members), dtype=bool)
    is_shared = shared_keys.take(np.searchsorted(shared_keys, keys), mode="clip") == keys
    return np.bincount(np.concatenate(member_indices)[is_shared], minlength=len(members)) > 0


def _encode_sparse(encoding: Encoding, table: Table) -> SparseRows:
    """Return the encoded rows without their zeros. A category's first level is its zero."""
    rows = encoding.encode(table)
    if isinstance(rows, SparseRows):
        return rows
    values = rows - encoding.layout.starts if encoding.support == "levels" else rows
    is_stored = values != 0
    indptr = np.append(0, np.cumsum(is_stored.sum(axis=1)))
    return SparseRows(indptr, np.nonzero(is_stored)[1].astype(np.int32), values[is_stored])


@kernel
def _hash_entries(
    indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray, salt: int, row_hashes: np.ndarray
) -> np.ndarray:
    """Return a hash of each entry, and add it to `row_hashes`, whose sums ignore the order of the entries."""
    hashes = np.empty(len(bits), dtype=np.uint64)
    for row in range(len(row_hashes)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            mixed = bits[entry] + np.uint64((salt << 32) + indices[entry] + 1) * np.uint64(0x9E3779B97F4A7C15)
            for _ in range(2):
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            hashes[entry] = mixed ^ (mixed >> np.uint64(32))
            row_hashes[row] += hashes[entry]
    return hashes
