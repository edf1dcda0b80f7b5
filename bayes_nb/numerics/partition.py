"""Partitioning of each class into subclasses of similar rows.

References
----------
Boley (1998). Principal direction divisive partitioning. Data Mining and Knowledge Discovery.
"""

import numpy as np

from bayes_nb.numerics.compiled import kernel

_POWER_ITERATION_COUNT = 4
_MAX_SUBCLASSES_PER_CLASS = 48


def partition_classes(
    points: np.ndarray, labels: np.ndarray, min_row_count: int, max_subclass_count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's subclass and each subclass's class, in class order.

    A class of n rows gets about √n subclasses, subject to `max_subclass_count` in total and `min_row_count`
    in each.
    """
    subclass_counts = np.minimum(np.sqrt(np.bincount(labels)), _MAX_SUBCLASSES_PER_CLASS)
    subclass_counts *= min(1, max_subclass_count / subclass_counts.sum())
    subclasses = np.zeros(len(labels), dtype=np.intp)
    parents = list[int]()
    for k in np.flatnonzero(subclass_counts).tolist():
        rows = np.flatnonzero(labels == k)
        cluster = _partition_points(
            np.ascontiguousarray(points[rows], np.float32), max(int(subclass_counts[k]), 1), min_row_count
        )
        subclasses[rows] = len(parents) + cluster
        parents += [k] * (cluster.max() + 1)
    return subclasses, np.array(parents)


@kernel
def _partition_points(points: np.ndarray, cluster_count: int, min_row_count: int) -> np.ndarray:
    """Return each point's cluster. The one of largest scatter is split on its first principal component."""
    cluster = np.zeros(len(points), dtype=np.intp)
    scatter = np.zeros(cluster_count)
    scatter[0] = len(points) >= 2 * min_row_count and points.shape[1] > 0
    for child in range(1, cluster_count):
        parent = scatter.argmax()
        if scatter[parent] <= 0:
            break
        rows = np.flatnonzero(cluster == parent)
        scores = _compute_principal_scores(_centre_points(points, rows))
        order = np.argsort(scores)
        left_counts = np.arange(min_row_count, len(rows) - min_row_count + 1)
        between_scatter = np.cumsum(scores[order])[left_counts - 1] ** 2 / (
            left_counts * (len(rows) - left_counts)
        )
        split_index = left_counts[between_scatter.argmax()]
        for k, members in ((parent, rows[order[:split_index]]), (child, rows[order[split_index:]])):
            cluster[members] = k
            deviations = _centre_points(points, members).ravel()
            scatter[k] = deviations @ deviations if len(members) >= 2 * min_row_count else 0
    return cluster


@kernel
def _centre_points(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    centred = np.empty((len(rows), points.shape[1]), points.dtype)
    mean = np.zeros(points.shape[1])
    for i in rows:
        for j in range(len(mean)):
            mean[j] += points[i, j]
    mean /= len(rows)
    for index, i in enumerate(rows):
        for j in range(len(mean)):
            centred[index, j] = points[i, j] - mean[j]
    return centred


@kernel
def _compute_principal_scores(centred: np.ndarray) -> np.ndarray:
    """Return approximate scores on the first component. The start is fixed, so row order has no effect."""
    scores = centred @ np.cos(np.arange(centred.shape[1])).astype(np.float32)
    for _ in range(_POWER_ITERATION_COUNT):
        direction = scores @ centred
        scores = centred @ (direction / (np.abs(direction).max() + np.float32(1e-30)))
    return scores.astype(np.float64)
