"""The reference scores of labelled rows, behind label sets and outlier p-values."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.calibration.conformal import ConformalScores
from bayes_nb.calibration.outliers import OutlierReference
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.fit.alpha import FittedHyperparameters
from bayes_nb.fit.cross_fitting import compute_cross_fitted_scores, compute_label_set_scores
from bayes_nb.fit.state import TrainingState
from bayes_nb.model.model import Model
from bayes_nb.model.predictor import Predictor
from bayes_nb.numerics.softmax import softmax
from bayes_nb.schema.observations import compute_observation_weights


def compute_loo_conformal(
    state: TrainingState,
    hyperparameters: FittedHyperparameters,
    predictor: Predictor,
    data: Dataset | None = None,
) -> ConformalScores:
    """Return out-of-sample scores of the training rows: all of them in `data`, or else the sample."""
    settings = state.settings
    statistics = state.statistics
    if hyperparameters.is_carried or not settings.calibrate:
        if data is None:
            assert state.sample is not None
            data = state.sample.data.reindex_classes(statistics.classes)
        (scores,) = compute_cross_fitted_scores([(settings, hyperparameters)], statistics, data)
        return build_conformal(state, predictor, scores, data)
    if data is not None:
        state = replace(state, sample=ReservoirSample.from_all_rows(data))
        hyperparameters = hyperparameters.drop_rows()
    log_ratios, data = compute_label_set_scores(settings, hyperparameters, state.observations)
    data = data.scale_weights(statistics.class_counts)
    return ConformalScores.from_scores(log_ratios, np.zeros(1), data, data.weights, settings.seed)


def compute_shifted_conformal(
    state: TrainingState, hyperparameters: FittedHyperparameters, original: Any, changed: Any
) -> ConformalScores:
    """Return the sample's out-of-sample scores, plus the difference between two calibrated predictors."""
    log_ratios, data = compute_label_set_scores(state.settings, hyperparameters, state.observations)

    def compute_shift(chunk: Dataset) -> np.ndarray:
        before, after = (
            predictor.label_noise.compute_ratios(softmax(predictor.compute_logits(chunk.table)))
            for predictor in (original, changed)
        )
        return np.log(after / before)

    log_ratios = log_ratios + original.model.map_groups(data, compute_shift)
    data = data.scale_weights(state.statistics.class_counts)
    return ConformalScores.from_scores(log_ratios, np.zeros(1), data, data.weights, state.settings.seed)


def build_conformal(
    state: TrainingState, predictor: Predictor, scores: np.ndarray, data: Dataset
) -> ConformalScores:
    """Return the reference for label sets, from the out-of-sample `scores` of `data`."""
    weights = compute_observation_weights(data, state.statistics, state.settings.repeat_rule)
    return ConformalScores.from_scores(scores, predictor.log_class_prior, data, weights, state.settings.seed)


def compute_loo_outlier_reference(state: TrainingState, density: Model) -> OutlierReference | None:
    """Return the leave-one-out surprisals of the sample, or None if the table is too wide for them."""
    data = state.observations.sample.data
    data = replace(data, weights=data.weights / state.observations.scales[data.labels])
    return OutlierReference.from_rows(density, data, True, state.settings.seed)
