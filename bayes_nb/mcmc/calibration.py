"""The rows that a calibration observes in PyMC, and NUTS against its Laplace approximation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.calibration.fitting import fit_calibration
from bayes_nb.calibration.logit import LogitProblem
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.predictor import LogitPredictor, ScoredRows
from bayes_nb.calibration.problem import LooScores, TrainingRows
from bayes_nb.data.column_transforms import TableTransform
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample, select_by_priority
from bayes_nb.data.table import Table
from bayes_nb.families.entries import HeldOut
from bayes_nb.fit import Fit
from bayes_nb.mcmc.calibration_draws import match_calibration
from bayes_nb.mcmc.sampling import find_convergence_failure
from bayes_nb.mcmc.trace import read_calibration_draws
from bayes_nb.mcmc.verdict import INTERVAL_PROBABILITY
from bayes_nb.numerics import nuts
from bayes_nb.schema.duplicates import compute_patterns
from bayes_nb.schema.observations import Observations, compute_observations

if TYPE_CHECKING:
    import pandas as pd

MAX_COMPARED_ROW_COUNT = 50
_MAX_TERM_COUNT = 200_000  # rows × classes × features, in `check_mcmc`
_TOKEN_COST = 8  # in features: a token also adds parameters
_MIN_ROW_COUNT = 200
_MAX_FEATURE_COUNT = 5_000  # whose covariance is factorized
_MAX_VALUE_COUNT = 20_000_000  # rows × classes × features, in `to_pymc`


def export_calibration(fit: Fit, data: Dataset | None) -> Any:
    """Return the PyMC model of the calibration. It observes `data`, or else the training sample."""
    purpose = "to_pymc(calibration=True)"
    calibration = fit.require_closed_form(purpose).get_logit_calibration(purpose)
    if len(calibration.classes) < 2:
        raise ValueError(f"{purpose} needs two classes or more, but the model has one class.")
    if (feature_count := len(calibration.basis)) > _MAX_FEATURE_COUNT:
        raise ValueError(
            f"The calibration has {feature_count:,} basis functions, which exceeds the limit of "
            f"{_MAX_FEATURE_COUNT:,}."
        )
    from bayes_nb.mcmc.calibration_model import build_calibration_model

    return build_calibration_model(calibration.apply_to(fit.density), _select_problem(fit, calibration, data))


def _select_problem(fit: Fit, calibration: LogitCalibration, data: Dataset | None) -> LogitProblem:
    """Return the fitted problem if `data` is None or all the training rows, and else that of `data`."""
    statistics = fit.statistics
    if data is not None and not statistics.matches_dataset(data):
        weights = _find_training_weights(fit, data)
        if fit.sample is not None and fit.has_real_rows:
            may_lack_weights = int(np.count_nonzero(weights)) >= len(fit.sample.data)
        else:
            may_lack_weights = calibration.scales is not None
        if len(data) != fit.total_row_count or not may_lack_weights:
            return _build_recalibration_problem(fit, calibration, data, weights)
        data = None
    if fit.has_real_rows:
        return _build_training_problem(fit, calibration, fit.observations)
    if data is None or (statistics.design is not None and statistics.design.has_groups):
        raise ValueError(
            "to_pymc(calibration=True) needs the training rows, which this model did not keep. Pass X and y, "
            "or if they had weights or groups, save the model with keep_sample=True."
        )
    sample = ReservoirSample.from_dataset(data, fit.settings.seed, 0)
    observations = compute_observations(sample, statistics, fit.settings.repeat_rule)
    return _build_training_problem(fit, calibration, observations)


def _find_training_weights(fit: Fit, data: Dataset) -> np.ndarray:
    """Return the mean weight of the sample's rows with the values and label of each row of `data`, or 0."""
    if fit.sample is None or not fit.has_real_rows:
        return np.zeros(len(data))
    sample = fit.sample.data.reindex_classes(data.classes)
    statistics = replace(fit.statistics, transforms=TableTransform())  # identifiers are not compared
    patterns = compute_patterns(replace(data, groups=None) + replace(sample, groups=None), statistics)
    indices, sample_indices = np.split(patterns.indices, [len(data)])
    counts = np.bincount(sample_indices, minlength=len(patterns.indices))
    return (np.bincount(sample_indices, sample.weights, len(counts)) / np.maximum(counts, 1))[indices]


def _build_training_problem(
    fit: Fit, calibration: LogitCalibration, observations: Observations
) -> LogitProblem:
    """Return the problem that `fit_calibration` solves for `observations`."""
    training, model = fit.prepare_training(observations)
    predictor = replace(calibration, scales=None).apply_to(model)
    return _build_problem(training, calibration, predictor, training.rows.held_out)


def _build_recalibration_problem(
    fit: Fit, calibration: LogitCalibration, data: Dataset, weights: np.ndarray
) -> LogitProblem:
    """Return the problem of independent rows from the population, each held out by its training weight."""
    predictor = calibration.apply_to(fit.density)
    if (value_count := len(data) * len(data.classes) * (1 + len(predictor.basis))) > _MAX_VALUE_COUNT:
        raise ValueError(
            f"X has {value_count:,} terms (rows × classes × basis functions), which exceeds the limit of "
            f"{_MAX_VALUE_COUNT:,}. Pass fewer rows."
        )
    scales = np.ones(len(data.classes)) if calibration.scales is None else calibration.scales
    held_out = replace(data.held_out, weights=weights * scales[data.labels]) if weights.any() else None
    sample = ReservoirSample.from_all_rows(data)
    observations = Observations(scales, sample, fit.statistics, np.arange(len(data)), "")
    rows = replace(data, table=data.table.enable_cache())
    training = TrainingRows(observations, fit.statistics, rows, False, calibration.is_one_document)
    targets = np.vstack([np.eye(len(data.classes))[data.labels], fit.density.class_alpha])
    problem = _build_problem(training, calibration, predictor, held_out)
    return replace(problem, targets=targets, log_prior=predictor.log_class_prior)


def _build_problem(
    training: TrainingRows, calibration: LogitCalibration, predictor: LogitPredictor, held_out: HeldOut | None
) -> LogitProblem:
    """Return the problem of `training`, with the basis and the tokens of `predictor` in place of its own."""
    rows = ScoredRows(predictor, training.rows.table, held_out, held_out)
    tokens = [document.parameters.tokens for document in predictor.documents]
    vars(training).update(values=rows.values, tokens=tokens)  # cached properties
    values = rows.generative_scores - rows.generative_scores.max(axis=2, keepdims=True)
    lengths = np.vstack([np.zeros((0, len(rows.table))), *(lengths for _, lengths in rows.document_parts)])
    documents = [document.scores for document in predictor.documents]
    scores = LooScores(
        predictor.model, calibration.inclusion_prior, list(predictor.columns), documents, values, lengths
    )
    return training.build_problem(scores, predictor.basis)


def check_calibration(
    fit: Fit, table: Table | None, draws: int, seed: int, progress: bool | None
) -> tuple["pd.DataFrame | None", list[str]]:
    """Return both intervals for each row of `table`, or for some training rows, and notes on the check."""
    import pandas as pd

    prefix = "The calibration was not checked: "
    calibration = fit.hyperparameters.calibration
    if fit.sample is None or not fit.has_enough_rows or not isinstance(calibration, LogitCalibration):
        return None, [prefix + "the check needs the training rows, which this model did not keep."]
    if not fit.statistics.by_encoding:
        return None, [prefix + "it has no feature."]
    feature_count = 1 + len(calibration.basis) + _TOKEN_COST * fit.statistics.words_per_row
    row_count = int(_MAX_TERM_COUNT / (len(fit.statistics.classes) * feature_count))
    if row_count < min(_MIN_ROW_COUNT, len(fit.sample.data)):
        return None, [prefix + "it has too many classes and columns for NUTS."]
    observations = fit.observations
    indices = select_by_priority(observations.sample.priority, observations.sample.data.labels, row_count)
    notes = []
    if len(indices) < len(observations.sample.data) or fit.hyperparameters.is_carried:
        observations = replace(observations, sample=observations.sample[indices])
        calibration = fit_calibration(*fit.prepare_training(observations), fit.settings.interactions)
        notes.append(f"The calibration was fitted again on {len(indices):,} rows to be checked.")
    from bayes_nb.mcmc.calibration_model import build_calibration_model, fix_variances

    predictor = calibration.apply_to(fit.density)
    problem = _build_training_problem(fit, calibration, observations)
    pymc_model = fix_variances(build_calibration_model(predictor, problem), predictor, problem)
    trace = nuts.run_sampler(pymc_model, draws, seed, progress, small_steps=True)
    if (failure := find_convergence_failure(pymc_model, trace)) is not None:
        return None, [prefix + f"its chains did not mix, as {failure}."]
    sampled = match_calibration(
        calibration, read_calibration_draws(trace["posterior"].to_dataset(), predictor)
    )
    table = observations.sample.data.table[:MAX_COMPARED_ROW_COUNT] if table is None else table
    intervals = [
        candidate.compute_intervals(table, INTERVAL_PROBABILITY, nuts.CHAIN_COUNT * draws, seed)
        for candidate in (predictor, sampled.apply_to(fit.density))
    ]
    rows, classes = np.indices(intervals[0].shape[:2]).reshape(2, -1)
    bounds = np.dstack(intervals).reshape(-1, 4).T
    columns = dict(zip(["lower", "upper", "mcmc_lower", "mcmc_upper"], bounds, strict=True))
    return pd.DataFrame({"row": rows, "class": predictor.classes[classes], **columns}), notes
