"""A row's log odds between two classes, as a table of terms with intervals."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayes_nb.data import columns
from bayes_nb.data.table import Table
from bayes_nb.fit import Fit
from bayes_nb.model.terms import Label
from bayes_nb.numerics.rows import SparseRows

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["row", "class", "against", "feature", "value", "log_odds", "lower", "upper"]


def explain_predictions(
    fit: Fit, table: Table, log_proba: np.ndarray, pair: tuple[int | None, int | None], prob: float
) -> "pd.DataFrame":
    """Return the terms of each row's log odds. `pair` holds the class indices `of` and `against`, or None."""
    import pandas as pd

    classes = _select_classes(log_proba, *pair)
    first, second = np.take_along_axis(log_proba, classes, axis=1).T
    with np.errstate(invalid="ignore"):  # both classes may be impossible
        log_odds = first - second
    terms, labels = fit.predictor.compute_terms(table, classes, log_odds, prob, fit.settings.seed)
    terms = terms.sort_values("row", kind="stable", ignore_index=True)
    rows, label_indices, counts = (terms[name].to_numpy() for name in ("row", "label", "count"))
    values = _get_term_values(
        fit.statistics.transforms.restore_sentinels(table), rows, label_indices, counts, labels
    )
    values[terms["is_missing"].to_numpy()] = "(missing)"
    features = columns.to_object_array([label.feature for label in labels])
    terms["feature"] = pd.Series(features[label_indices], dtype=object)
    terms["value"] = pd.Series(values, dtype=object)
    terms["class"], terms["against"] = fit.statistics.classes[classes[rows].T]
    return terms[_COLUMNS]


def _select_classes(log_proba: np.ndarray, of: int | None, against: int | None) -> np.ndarray:
    """Return (rows, 2) class indices: `of` and `against` where given, and otherwise the most probable."""
    best, second_best = np.argsort(-log_proba, axis=1, kind="stable")[:, :2].T
    first = np.where(best == against, second_best, best) if of is None else np.full(len(best), of)
    second = np.where(best == first, second_best, best) if against is None else np.full(len(best), against)
    return np.column_stack([first, second])


def _get_term_values(
    table: Table, rows: np.ndarray, label_indices: np.ndarray, counts: np.ndarray, labels: list[Label]
) -> np.ndarray:
    """Return what each term shows as its value: a word, a count or an entry of `table`."""
    values = columns.to_object_array([label.word for label in labels])[label_indices]
    is_count = np.array([label.is_counted for label in labels])[label_indices]
    column_indices = np.array([-1 if label.column is None else label.column for label in labels])
    column_indices = column_indices[label_indices]
    values[is_count] = counts[is_count]
    if (in_table := column_indices >= 0).any():
        values[in_table] = _get_entries(table, rows[in_table], column_indices[in_table])
    return values


def _get_entries(table: Table, rows: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    data = table.data
    if isinstance(data, np.ndarray):
        return data[rows, column_indices]
    if isinstance(data, SparseRows):
        matrix = sparse.csr_array((data.values, data.indices, data.indptr), (len(table), table.width))
        return matrix[rows, column_indices]
    entries = np.empty(len(rows), dtype=object)
    for j in np.unique(column_indices).tolist():
        entries[column_indices == j] = columns.factorize_column(table.get_column(j)).to_objects()[
            rows[column_indices == j]
        ]
    return entries
