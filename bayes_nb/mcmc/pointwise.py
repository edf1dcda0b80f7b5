"""Results for single rows under the draws: their log likelihood, and whether their labels are wrong.

In each `Dataset` here, a label equal to the number of classes is unknown.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp, softmax

from bayes_nb.data.dataset import Dataset
from bayes_nb.mcmc.posterior import SAMPLE_DIMS
from bayes_nb.mcmc.study import find_distinct_rows
from bayes_nb.model.sampled import SampledModel

if TYPE_CHECKING:
    import pandas as pd

_MAX_VALUE_COUNT = 50_000_000  # draws × observations


def build_log_likelihood(model: SampledModel, data: Dataset) -> Any:
    """Return a Dataset of log p(row, label | θ) by observation, or None if it exceeds `_MAX_VALUE_COUNT`.

    A row with an integer weight is that many observations. Fractional weights multiply the log likelihood.
    """
    import xarray as xr

    shape = model.draws.variables["class_share"].shape[:2]
    is_frequency = not (data.weights % 1).any()
    counts = data.weights if is_frequency else np.ones(len(data))
    if counts.sum() * shape[0] * shape[1] > _MAX_VALUE_COUNT:
        return None
    first_indices, inverse = find_distinct_rows(data, model.sampled_factors, model.draws.sites)
    distinct = data[first_indices]
    values = np.empty((shape[0] * shape[1], len(distinct)))
    for batch in model.split_batches(distinct.table):
        log_joint = batch.log_joint + model.label_log_likelihood[:, distinct.labels[batch.indices]]
        values[:, batch.indices] = logsumexp(log_joint, axis=2)
    for factor in model.sampled_factors:
        if factor.encoding.takes_logarithms:  # the Jacobian makes different families comparable
            values -= np.nansum(factor.encode_dense(distinct.table), axis=1)
    rows = np.repeat(np.arange(len(data)), counts.astype(int))
    values = values[:, inverse[rows]]
    values *= (data.weights / counts)[rows]
    coords = dict(zip(SAMPLE_DIMS, map(np.arange, shape), strict=True))
    coords |= {"observation": np.arange(len(rows)), "row": ("observation", rows)}
    return xr.Dataset({"joint": ((*SAMPLE_DIMS, "observation"), values.reshape(*shape, -1))}, coords)


def rank_label_errors(model: SampledModel, data: Dataset, index: Any) -> "pd.DataFrame":
    """Return each row's label, its most probable other class and P(label is wrong), the largest first."""
    import pandas as pd

    proba = np.empty((len(data), len(model.classes)))
    for batch in model.split_batches(data.table):  # no importance weights: the draws condition on these rows
        log_joint = batch.log_joint + model.label_log_likelihood[:, data.labels[batch.indices]]
        proba[batch.indices] = softmax(log_joint, axis=2).mean(axis=0)
    is_label = data.labels[:, None] == np.arange(len(model.classes))
    columns = {
        "label": model.classes[data.labels],
        "suggested": model.classes[np.where(is_label, -1, proba).argmax(axis=1)],
        "p_wrong": proba.sum(axis=1, where=~is_label),
    }
    return pd.DataFrame(columns, index=index).sort_values("p_wrong", ascending=False, kind="stable")
