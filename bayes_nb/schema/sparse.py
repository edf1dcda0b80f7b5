"""Whether a sparse matrix holds counts, or measurements beside one-hot columns."""

import numpy as np

from bayes_nb.data.table import Table
from bayes_nb.numerics.rows import SparseRows

DENSE_NOTE = "The sparse matrix holds measurements and not counts, so it was read as a dense one."
_MAX_INSPECTED_ROW_COUNT = 2_000
_MIN_MEASUREMENT_DENSITY = 0.9
_MAX_MEAN_WORD_COUNT = 5
_MAX_ONE_HOT_DISPERSION = 0.4  # variance over mean of a row's number of indicators; for words it is 1 or more
_MAX_DENSE_WIDTH = 5_000


def holds_measurements(table: Table) -> bool:
    """Return True if a sparse table evidently holds measurements.

    Counts are never negative. Otherwise two signs are needed: a nearly full column of fractional or large
    values, and one-hot indicators in most entries of the columns that are not full.
    """
    rows = table[np.arange(0, len(table), -(-len(table) // _MAX_INSPECTED_ROW_COUNT))].data
    assert isinstance(rows, SparseRows)
    values = np.nan_to_num(rows.values.astype(float), nan=0, posinf=0, neginf=0)

    def sum_by_column(terms: np.ndarray) -> np.ndarray:
        return np.bincount(rows.indices, terms, table.width)

    if (values < 0).any():
        return True
    entry_counts = sum_by_column(values != 0)
    is_full = entry_counts >= _MIN_MEASUREMENT_DENSITY * len(rows)
    is_large = sum_by_column(values) > _MAX_MEAN_WORD_COUNT * entry_counts
    is_measurement = is_full & (is_large | (sum_by_column(values % 1) > 0))
    is_indicator = sum_by_column(values == 1) == entry_counts
    indicator_counts = np.bincount(rows.row_indices, values * is_indicator[rows.indices], len(rows))
    is_one_hot = indicator_counts.var() < _MAX_ONE_HOT_DISPERSION * indicator_counts.mean()
    return bool(
        is_measurement.any() and is_one_hot and 2 * indicator_counts.sum() > entry_counts[~is_full].sum()
    )


def convert_to_dense(table: Table) -> Table:
    """Return a sparse table as a dense one, unless it is so wide that it may be a bag of words."""
    assert isinstance(table.data, SparseRows)
    if table.width > _MAX_DENSE_WIDTH:
        raise ValueError(
            f"The sparse matrix has {table.width:,} columns, and some hold measurements. Pass X.toarray() or "
            "the frame before one-hot encoding; or families='multinomial' if all columns are counts."
        )
    return Table(table.data.to_dense(table.width), table.width, table.names, table.index)
