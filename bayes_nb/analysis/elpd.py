"""Leave-one-out scores as ArviZ's result type. Importing this module imports ArviZ."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import xarray as xr

from bayes_nb.analysis.quality import PredictionMetrics
from bayes_nb.data.dataset import Dataset
from bayes_nb.fit import Fit
from bayes_nb.fit.cross_fitting import FOLD_COUNT, find_independent_units
from bayes_nb.schema.observations import compute_observation_weights

_MAX_POINT_COUNT = 1_000_000  # that a frequency table is expanded to


@dataclass(kw_only=True, repr=False)
class LooResult(az.ELPDDataLOO):
    """An `ELPDDataLOO` that needed no posterior samples. It prints `description` in place of their number."""

    description: str = ""

    def __str__(self) -> str:
        return "\n\n".join([self.description, *super().__str__().split("\n\n")[1:]])


def compute_elpd(fit: Fit, data: Dataset) -> LooResult:
    """Return the leave-one-out result of the training rows `data`, with one point per independent unit.

    Weights are rescaled to sum to the number of observations, so their scale and duplicates add no precision.
    """
    rows = np.flatnonzero(data.weights)
    data = (data if len(rows) == len(data) else data[rows]).reindex_classes(fit.statistics.classes)
    log_scores = PredictionMetrics.from_scores(fit.compute_loo_scores(data), data).log_score
    if len(impossible := rows[np.isinf(log_scores)]):
        raise ValueError(
            f"Left out, row {impossible[0]} gives its label a probability of zero ({len(impossible):,} "
            "row(s) in all), so elpd is minus infinity and cannot be compared. "
            "Use alpha > 0 and class_alpha > 0, and no class_prior of zero."
        )
    repeat_rule = fit.settings.repeat_rule
    observation_counts = data.weights / compute_observation_weights(data, fit.statistics, repeat_rule)
    weights = data.weights * observation_counts.sum() / data.weights.sum()
    units = find_independent_units(data, fit.statistics, repeat_rule)
    first_rows = np.unique(units, return_index=True)[1]
    sizes = np.bincount(units, observation_counts) if data.groups is None else np.ones(len(first_rows))
    repeats = np.ceil(sizes * min(1, _MAX_POINT_COUNT / sizes.sum()) - 1e-9).clip(1).astype(int)
    totals = np.bincount(units, weights * log_scores)
    elpd = totals.sum()
    squares = sizes @ (totals / sizes - elpd / sizes.sum()) ** 2
    in_sample = PredictionMetrics.from_scores(fit.predictor.map_scores(data.table, np.asarray), data)
    point_rows = np.repeat(first_rows, repeats)
    coords = {"row": ("obs", rows[point_rows])}
    is_exact = fit.hyperparameters.calibration is None or fit.hyperparameters.is_carried
    method = "in closed form" if is_exact else f"by {FOLD_COUNT} refits of the calibration"
    unit_name = "observations" if data.groups is None else "groups"
    return LooResult(
        elpd=float(elpd),
        se=float(np.sqrt(squares * sizes.sum() / (sizes.sum() - 1))) if sizes.sum() > 1 else 0.0,
        p=float(weights @ in_sample.log_score - elpd),
        n_samples=0,
        n_data_points=len(point_rows),
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=xr.DataArray(np.repeat(totals / repeats, repeats), coords, "obs"),
        observed=xr.DataArray(data.labels[point_rows], coords, "obs") if data.groups is None else None,
        description=f"Computed {method}, from the labels of {sizes.sum():,.0f} {unit_name}.",
    )
