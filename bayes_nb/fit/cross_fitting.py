"""Out-of-sample scores of the training rows.

The conjugate model leaves out one row or group at a time, in closed form. A calibration is fitted again
without the row's whole fold, and so are alpha and the statistics of the columns. The class prior and the
counts of documents leave out only the row or its group.
"""

from dataclasses import replace

import numpy as np

from bayes_nb.calibration.documents import DocumentScores
from bayes_nb.calibration.fitting import fit_calibration
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.predictor import ScoredRows
from bayes_nb.calibration.problem import TrainingRows, select_fitted_rows
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import ReservoirSample, select_by_priority
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit.alpha import FittedHyperparameters, select_alpha
from bayes_nb.fit.earlier import build_joint_predictor
from bayes_nb.fit.settings import Settings
from bayes_nb.limits import MAX_FITTED_ROW_COUNT
from bayes_nb.model.calibrated import scale_class_counts
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.threads import map_in_threads
from bayes_nb.schema.observations import (
    Observations,
    RepeatRule,
    assign_held_out_weights,
    compute_observations,
)

FOLD_COUNT = 5


def compute_cross_fitted_scores(
    candidates: list[tuple[Settings, FittedHyperparameters]],
    statistics: TableStatistics,
    data: Dataset,
    held_out: Dataset | None = None,
) -> list[np.ndarray]:
    """Return the scores of all the training rows, for models that differ in their priors alone.

    `held_out` is `assign_held_out_weights` of the rows, if the caller has it already.
    """
    data = data.reindex_classes(statistics.classes)
    repeats = candidates[0][0].repeat_rule
    refitted = [pair for pair in candidates if pair[1].calibration is not None and not pair[1].is_carried]
    log_ratios = {}
    if refitted:
        observations = compute_observations(ReservoirSample.from_all_rows(data), statistics, repeats)
        results = _compute_fold_log_ratios(refitted, observations)
        log_ratios = {
            hyperparameters: values[observations.sample_indices]
            for (_, hyperparameters), values in zip(refitted, results, strict=True)
        }
    if len(refitted) < len(candidates) and held_out is None:
        held_out = assign_held_out_weights(data, statistics, repeats)

    def compute_scores(pair: tuple[Settings, FittedHyperparameters]) -> np.ndarray:
        settings, hyperparameters = pair
        if hyperparameters not in log_ratios:
            # A carried calibration never saw these rows.
            model = (
                build_joint_predictor(settings, hyperparameters, statistics)
                if hyperparameters.is_carried
                else hyperparameters.build_model(settings, statistics)
            )
            return model.compute_loo_scores(held_out or data)
        assert hyperparameters.calibration is not None
        model = scale_class_counts(
            hyperparameters.build_model(settings, statistics), hyperparameters.calibration.scales
        )
        return log_ratios[hyperparameters] + model.log_class_prior

    return map_in_threads(compute_scores, candidates)


def find_independent_units(data: Dataset, statistics: TableStatistics, repeat_rule: RepeatRule) -> np.ndarray:
    """Return the index of each row's group, or else of its set of duplicates, in order of appearance."""
    keys = data.groups
    if keys is None:
        sample = ReservoirSample.from_all_rows(data)
        keys = compute_observations(sample, statistics, repeat_rule).sample_indices
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[inverse]


def _compute_fold_log_ratios(
    candidates: list[tuple[Settings, FittedHyperparameters]], observations: Observations
) -> list[np.ndarray]:
    """Return each calibrated model's scores of the observations, less its log class prior."""
    data = observations.sample.data
    first_settings = candidates[0][0]
    statistics = (
        observations.statistics
        if observations.sample.is_complete
        else observations.statistics.recompute_statistics(data)
    )
    units = (
        _rank_observations(observations)
        if data.groups is None
        else np.unique(data.groups, return_inverse=True)[1]
    )
    unit_count = int(units.max()) + 1
    fold_count = min(FOLD_COUNT, unit_count)
    folds = create_generator(first_settings.seed, FOLD_COUNT).permutation(unit_count)[units] % fold_count
    log_ratios = [np.zeros((len(data), len(data.classes))) for _ in candidates]

    def score_fold(fold: int) -> None:
        indices = np.flatnonzero(folds == fold)
        other_rows = data[np.flatnonzero(folds != fold)]
        sample = ReservoirSample.from_dataset(other_rows, first_settings.seed, fold)
        remaining = replace(
            observations,
            sample=sample,
            statistics=statistics.recompute_statistics(other_rows),
            assumptions="",
        )
        training = first_settings.build_training_rows(remaining)
        for (settings, hyperparameters), values in zip(candidates, log_ratios, strict=True):
            values[indices] = _score_fold(
                settings.with_training_prior(), hyperparameters, training, statistics, data[indices]
            )

    map_in_threads(score_fold, range(fold_count if fold_count > 1 else 0))
    for (settings, hyperparameters), values in zip(candidates, log_ratios, strict=True):
        model = hyperparameters.build_model(settings, statistics)
        if model.fixed_class_prior is None:
            values += model.compute_loo_log_prior(data.held_out) - model.log_class_prior
    return log_ratios


def _rank_observations(observations: Observations) -> np.ndarray:
    """Return each observation's rank in the input's order, so that all models get the same folds."""
    represented, first_rows = np.unique(observations.sample_indices, return_index=True)
    # The repeats of a frequency follow the observation that represents their row.
    keys = np.repeat(first_rows, np.diff(represented, append=len(observations.sample.data)))
    return np.argsort(np.argsort(keys, stable=True))


def _score_fold(
    settings: Settings,
    hyperparameters: FittedHyperparameters,
    training: TrainingRows,
    statistics: TableStatistics,
    fold: Dataset,
) -> np.ndarray:
    """Return the log likelihood ratios of a `fold`, which `statistics` include and `training` does not."""
    if hyperparameters.alpha_draws is None:  # a hierarchical alpha is held fixed
        hyperparameters = select_alpha(settings, training.statistics, training)
    model = hyperparameters.build_model(settings, training.statistics)
    predictor = fit_calibration(training, model, settings.interactions).apply_to(model)
    documents = tuple(
        replace(
            document,
            scores=DocumentScores.from_model(replace(model, statistics=statistics), document.scores.encoding),
        )
        for document in predictor.documents
    )
    predictor = replace(predictor, documents=documents)

    def score_chunk(chunk: Dataset) -> np.ndarray:
        logits = ScoredRows(predictor, chunk.table.enable_cache(), None, chunk.held_out).compute_logits()
        return predictor.label_noise.convert_logits(logits) - predictor.log_class_prior

    return model.map_groups(fold, score_chunk)


def compute_label_set_scores(
    settings: Settings, hyperparameters: FittedHyperparameters, observations: Observations
) -> tuple[np.ndarray, Dataset]:
    """Return out-of-sample log likelihood ratios of some of the observations, and those observations.

    The calibration may hold them for the rows that it was fitted to, and a large sample has other rows too.
    """
    sample = observations.sample
    settings = settings.with_training_prior()
    calibration = hyperparameters.calibration
    if not isinstance(calibration, LogitCalibration) or calibration.loo_log_likelihoods is None:
        return _compute_fold_log_ratios([(settings, hyperparameters)], observations)[0], sample.data
    fitted = select_fitted_rows(observations)
    unused_indices = np.delete(np.arange(len(sample.data)), fitted)
    if not len(unused_indices) or len(fitted) >= MAX_FITTED_ROW_COUNT:
        return calibration.loo_log_likelihoods, sample.data[fitted]
    unused_indices = unused_indices[
        select_by_priority(
            sample.priority[unused_indices],
            sample.data.labels[unused_indices],
            MAX_FITTED_ROW_COUNT - len(fitted),
        )
    ]
    predictor = replace(calibration, scales=None).apply_to(
        hyperparameters.build_model(settings, observations.statistics)
    )
    log_ratios = predictor.compute_loo_scores(sample.data[unused_indices]) - predictor.log_class_prior
    return np.vstack([calibration.loo_log_likelihoods, log_ratios]), sample.data[
        np.append(fitted, unused_indices)
    ]
