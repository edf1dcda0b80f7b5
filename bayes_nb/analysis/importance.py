"""One importance for each input column, as scikit-learn's feature selectors need."""

import numpy as np

from bayes_nb.analysis.description import get_importance
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit import Fit
from bayes_nb.numerics.special import divide_safely


def compute_column_importances(fit: Fit) -> np.ndarray:
    """Return the calibration's importances if it has one for every used column, else the marginal ones."""
    statistics = fit.statistics
    by_name = get_importance(fit)
    names = [statistics.get_column_name(index) for index in range(statistics.width)]
    if all(name in by_name or name in fit.ignored_names for name in names):
        return np.maximum([by_name.get(name, 0.0) for name in names], 0)
    return _compute_marginal_importances(statistics)


def _compute_marginal_importances(statistics: TableStatistics) -> np.ndarray:
    """Return each column's score statistic for a difference between classes, per row."""
    totals = np.zeros(statistics.width)
    for encoding, sums in statistics.by_encoding.items():
        averages = sums.compute_averages(encoding.layout)
        pooled = averages.pool_classes()
        between_squares = (averages.size * (averages.mean - pooled.mean) ** 2).sum(axis=0)
        scores = pooled.size * divide_safely(between_squares, pooled.squares)
        totals += np.bincount(encoding.get_feature_columns(), scores, statistics.width)
    return totals / statistics.class_counts.sum()
