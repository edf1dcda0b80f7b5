"""Converting scores and probabilities to predicted classes and minimum-cost actions."""

from typing import Any

import numpy as np

from bayes_nb.data.columns import is_number
from bayes_nb.data.dataset import find_class_indices
from bayes_nb.numerics.compiled import kernel


@kernel
def find_best_class(scores: np.ndarray) -> np.ndarray:
    """Return the first class within rounding error of the maximum, (rows, 1); NaN if all are impossible."""
    best = np.empty((len(scores), 1))
    for i in range(len(scores)):
        maximum = -np.inf
        for k in range(scores.shape[1]):
            maximum = max(maximum, scores[i, k])
        threshold = maximum - 1e-14 * abs(maximum)
        first = scores.shape[1]
        for k in range(scores.shape[1]):  # branchless, to avoid mispredictions
            first = min(first, k + scores.shape[1] * (not scores[i, k] >= threshold))
        best[i, 0] = first if maximum > -np.inf else np.nan
    return best


def require_possible(result: np.ndarray) -> np.ndarray:
    """Return `result`, (rows, ...). Raise ValueError if a row is NaN: impossible in every class."""
    if np.isnan(result[:, 0]).any():
        rows = np.flatnonzero(np.isnan(result[:, 0]))
        raise ValueError(
            f"Row {rows[0]} is impossible in every class ({len(rows)} such rows): without smoothing, "
            "each class gives one of its values a probability of zero. Use alpha > 0."
        )
    return result


def choose_actions(
    proba: np.ndarray, classes: np.ndarray, costs: Any, abstain_cost: float | None
) -> np.ndarray:
    """Return the action of minimum expected cost for each row, or None where `abstain_cost` is lower.

    `proba` is (scenarios, rows, classes). An action's expected cost is its maximum over the scenarios.
    """
    actions, matrix = _parse_costs(costs, classes)
    expected = (proba @ matrix).max(axis=0)
    chosen = actions[expected.argmin(axis=1)]
    if abstain_cost is None:
        return chosen
    if not (is_number(abstain_cost) and abstain_cost == abstain_cost):
        raise ValueError(f"abstain_cost must be a number, not {abstain_cost!r}.")
    chosen = chosen.astype(object)
    chosen[expected.min(axis=1) > abstain_cost] = None
    return chosen


def _parse_costs(costs: Any, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions, and their costs as a matrix of (true class, action)."""
    if costs is None:
        return classes, 1 - np.eye(len(classes))
    actions = classes
    matrix = np.asarray(costs, dtype=float)
    is_frame = hasattr(costs, "index") and hasattr(costs, "columns")
    if is_frame:
        actions = costs.columns.to_numpy()
    if matrix.shape != (len(classes), len(actions)) or not np.isfinite(matrix).all():
        raise ValueError(
            f"costs must be finite, with a row for each of the {len(classes)} classes and a column for "
            f"each of the {len(actions)} actions; its shape is {matrix.shape}."
        )
    return actions, matrix[
        np.argsort(find_class_indices(costs.index.to_numpy(), classes))
    ] if is_frame else matrix
