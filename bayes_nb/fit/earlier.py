"""`Informative(earlier)` with calibration: the earlier model's calibration carries over.

Coefficients from a few new rows would be so uncertain that they cancelled the prior. So while the earlier
study is the larger, its coefficients stay, and they are applied to the counts of both studies.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit.alpha import FittedHyperparameters
from bayes_nb.fit.settings import Settings
from bayes_nb.fit.state import TrainingState
from bayes_nb.model.calibrated import CalibratedPredictor
from bayes_nb.priors import Informative


def _get_earlier_fit(settings: Settings) -> Any:
    """Return the `Fit` of an earlier model whose counts have full weight, or None."""
    prior = settings.priors.alpha
    return prior.background.earlier_fit if isinstance(prior, Informative) and prior.strength is None else None


def carry_hyperparameters(state: TrainingState) -> FittedHyperparameters | None:
    """Return the earlier calibration with the new rows counted too, or None if it does not apply to them."""
    earlier = _get_earlier_fit(state.settings)
    sample = state.sample
    if earlier is None or sample is None or not sample.is_complete or not state.settings.calibrate:
        return None
    if (calibration := earlier.hyperparameters.calibration) is None:
        return None
    before = earlier.predictor.model.statistics
    if (
        _describe_structure(state.settings, state.statistics) != _describe_structure(earlier.settings, before)
        or (sample.data.weights != 1).any()
        or calibration.scales is not None
        or before.class_counts.sum() < state.statistics.class_counts.sum()
    ):
        return None
    return FittedHyperparameters(
        calibration=calibration.add_rows(before.classes, sample.data), is_carried=True
    )


def _describe_structure(settings: Settings, statistics: TableStatistics) -> tuple[Any, ...]:
    """Return what must be equal for the coefficients to keep their meaning."""
    return (
        statistics.names,
        statistics.classes.tolist(),
        [(type(encoding), encoding.family, encoding.columns.tolist()) for encoding in statistics.by_encoding],
        settings.column_config.tokenizer,
        settings.column_config.binarize,
        settings.interactions,
    )


def build_joint_predictor(
    settings: Settings, hyperparameters: FittedHyperparameters, statistics: TableStatistics
) -> CalibratedPredictor:
    """Return the calibrated model of both studies, with the class prior of the new one."""
    assert hyperparameters.calibration is not None
    study_model = settings.build_model(statistics, settings.priors.alpha)
    stated = settings.priors.feature_priors
    while True:  # the earlier model may itself be one of two studies
        earlier = _get_earlier_fit(settings)
        statistics = replace(earlier.statistics, design=None) + statistics
        settings = earlier.settings
        if not earlier.hyperparameters.is_carried:
            break
    priors = replace(settings.priors, feature_priors=(*settings.priors.feature_priors, *stated))
    joint = earlier.hyperparameters.build_model(replace(settings, priors=priors), statistics)
    joint = replace(joint, fixed_class_prior=np.exp(study_model.log_class_prior))
    return replace(hyperparameters.calibration.apply_to(joint), study_model=study_model)
