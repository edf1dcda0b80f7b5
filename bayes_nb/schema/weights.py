"""Whether undeclared weights are frequencies or sampling weights."""

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.schema.duplicates import Patterns

WEIGHT_TYPES = ("auto", "frequency", "sampling")
AMBIGUOUS_WEIGHTS_MESSAGE = (
    "sample_weight holds large whole numbers on rows of discrete values that repeat, so it is ambiguous. "
    "Set weight_type='frequency' if each weight counts observations, or weight_type='sampling' if each row "
    "is one observation, as in a survey."
)
_MAX_SMALL_MEAN_WEIGHT = 10
_MAX_DISCRETE_VALUE_COUNT = 20


def are_unequal_integers(weights: np.ndarray) -> bool:
    """Return True if the weights are whole, and not all equal."""
    return bool(weights.min() < weights.max() and not (weights % 1).any())


def infer_weight_type(data: Dataset, statistics: TableStatistics, patterns: Patterns) -> str | None:
    """Return "frequency" or "sampling", or None if the weights of `data` are ambiguous."""
    if not are_unequal_integers(data.weights):
        return "sampling"
    is_listed_once = len(patterns.first_rows) == len(data)
    if not is_listed_once and _are_class_weights(data):
        return "sampling"
    if data.weights.mean() <= _MAX_SMALL_MEAN_WEIGHT:  # as bagging passes them
        return "frequency"
    is_cross_tabulation = is_listed_once and patterns.has_other_label.mean() > 0.5
    if is_cross_tabulation:
        return "frequency"
    if _are_individuals(data, statistics):
        return "sampling"
    return "frequency" if is_listed_once else None


def _are_class_weights(data: Dataset) -> bool:
    class_weights = np.zeros(len(data.classes))
    class_weights[data.labels] = data.weights
    return np.array_equal(class_weights[data.labels], data.weights)


def _are_individuals(data: Dataset, statistics: TableStatistics) -> bool:
    """Return True if the rows have a subject identifier, a text or a measurement."""
    if any(transform.role in ("subject", "groups") for transform in statistics.transforms.by_column.values()):
        return True
    max_value_count = min(_MAX_DISCRETE_VALUE_COUNT, len(data) / 2)
    measurements = (
        values
        for encoding in statistics.by_encoding
        if encoding.support == "real"
        for values in encoding.encode(data.table).T
    )
    has_text = any(encoding.is_text for encoding in statistics.by_encoding)
    return has_text or any(len(np.unique(values)) > max_value_count for values in measurements)
