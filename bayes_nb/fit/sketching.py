"""The sketch that a model file keeps in place of the sample."""

import numpy as np

from bayes_nb.calibration.problem import count_rows_to_fit, select_fitted_rows
from bayes_nb.data.design import estimate_label_effect
from bayes_nb.data.sketch import Sketch
from bayes_nb.fit.alpha import FittedHyperparameters
from bayes_nb.fit.state import TrainingState
from bayes_nb.numerics.rows import SparseRows


def compute_sketch(state: TrainingState, hyperparameters: FittedHyperparameters) -> Sketch | None:
    """Return a sketch of the sample, or the state's earlier sketch if the sample cannot give one."""
    if state.sample is None or not state.has_enough_rows:
        return state.sketch
    if isinstance(state.sample.data.table.data, SparseRows):
        return state.sketch
    observations = state.observations
    sample = observations.sample[select_fitted_rows(observations)]
    max_row_count = count_rows_to_fit(observations.statistics)
    effective_size = observations.scales @ state.statistics.class_counts
    if sample.data.groups is not None and (design := state.independent_statistics.design) is not None:
        # Synthetic rows have no groups, so their number is the effective sample size. A group that holds
        # several classes, as a site does, separates them however much it differs from other groups.
        size_by_labels = (
            effective_size / estimate_label_effect(sample.data) if np.ptp(sample.data.labels) else 0
        )
        size_by_features = design.compute_effective_sizes(state.statistics).sum()
        effective_size = min(effective_size, max(size_by_labels, size_by_features))
        sample = sample.interleave_groups()
        max_row_count = min(max_row_count, round(effective_size))
    # The calibration's subclasses are reused, as two partitions that differ by a row would disclose it.
    calibration = None if hyperparameters.is_carried else hyperparameters.calibration
    subclass_labels = None if calibration is None else calibration.subclass_labels
    indices = sample.resample_indices(max_row_count)
    return Sketch.from_dataset(sample.data, indices, subclass_labels, state.statistics, round(effective_size))
