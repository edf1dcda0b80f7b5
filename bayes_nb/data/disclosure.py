"""Which summaries of a numeric column would disclose single rows.

A summary needs `MIN_SUMMARY_SIZE` values. A common value, such as the zero of a mostly zero column, does not
count towards them: it can be guessed and subtracted. `values` are (rows, columns), and NaN is missing.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from bayes_nb.numerics.rows import sum_by_index

MIN_SUMMARY_SIZE = 5
_MAX_COMMON_VALUE_COUNT = 10  # so a common value holds at least a tenth of its column


def is_too_small(counts: np.ndarray | np.integer) -> np.ndarray:
    """Return True where a summary of `counts` values is neither empty nor large enough."""
    return np.asarray((counts > 0) & (counts < MIN_SUMMARY_SIZE))


def find_common_values(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that occur in a tenth of their column, and `MIN_SUMMARY_SIZE` times."""
    return reduce(np.logical_or, _mask_common_values(values))


def count_summarized_values(values: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return each label's number of values apart from its most frequent common one, (labels, columns)."""
    common_counts = (sum_by_index(labels, 1.0 * mask, label_count) for mask in _mask_common_values(values))
    return sum_by_index(labels, 1.0 * ~np.isnan(values), label_count) - reduce(np.maximum, common_counts)


def find_small_columns(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that have too few values to summarize."""
    return is_too_small(count_summarized_values(values, np.zeros(len(values), dtype=np.intp), 1)[0])


def _mask_common_values(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield masks that each hold at most one common value of each column, and together hold them all."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    min_counts = np.maximum(counts / _MAX_COMMON_VALUE_COUNT, MIN_SUMMARY_SIZE)
    # In sorted order, a run of that length includes one of these indices.
    indices = np.arange(_MAX_COMMON_VALUE_COUNT)[:, None] * counts // _MAX_COMMON_VALUE_COUNT
    for candidates in np.take_along_axis(np.sort(values, axis=0), indices, axis=0):
        is_equal = values == candidates
        yield is_equal & (np.count_nonzero(is_equal, axis=0) >= min_counts)
