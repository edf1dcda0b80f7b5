"""From a fitted model and labelled rows to an `Evaluation`: cross-validated or external."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.analysis.subgroups import check_size, read_series
from bayes_nb.data.columns import CodedColumn, to_object_array
from bayes_nb.data.dataset import Dataset
from bayes_nb.evaluation.cross_validation import CrossValidation, prepare_refit
from bayes_nb.evaluation.metrics import Predictions
from bayes_nb.evaluation.overlap import MAX_SCREENED_ROW_COUNT, find_training_rows, get_training_sample
from bayes_nb.evaluation.result import Evaluation
from bayes_nb.evaluation.sampling import Sample
from bayes_nb.fit import Fit
from bayes_nb.model.decisions import require_possible
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.softmax import softmax
from bayes_nb.schema.observations import check_weight_type, compute_observation_weights, may_have_frequencies


def evaluate_fit(fit: Fit, X: Any, raw: Dataset, prob: float, by: Any) -> Evaluation:
    """Evaluate `fit` on the untransformed rows `raw`, which were read from the caller's `X`."""
    statistics = fit.statistics
    if len(statistics.classes) < 2:
        raise ValueError("The model has one class, so there is nothing to evaluate.")
    subgroups = None if by is None else _encode_subgroups(by, len(raw))
    # Row indices in place of the groups show which rows are kept.
    kept, row_notes = fit.settings.column_config.select_data_rows(
        replace(raw, groups=np.arange(len(raw))).drop_zero_weights()
    )
    rows = kept.groups
    assert rows is not None
    kept = replace(kept, groups=None if raw.groups is None else raw.groups[rows])
    kept = kept.reindex_classes(statistics.classes)
    data = statistics.transforms.transform_dataset(kept)
    notes = list(row_notes)
    if not fit.matches_training_rows(data):
        if len(new_rows := _select_new_rows(fit, data, notes)) < len(data):
            data = data[new_rows]
            rows = rows[new_rows]
        fit.predictor.find_out_of_range(data.table).warn_if_any(statistics.get_column_name)
        proba = require_possible(fit.predictor.map_scores(data.table, softmax))
        predictions = Predictions.from_proba(_build_sample(fit, data, rows, prob, notes), proba)
        return Evaluation(
            statistics.classes, statistics.class_order, notes, predictions, None, subgroups, X, len(raw)
        )

    fit.require_closed_form("Cross-validating the training rows")
    if statistics.design is not None:
        data = statistics.design.restore_groups(data, statistics)
    elif data.groups is None:
        notes.append("The model file has no record of groups, so the rows are assumed to be independent.")
    sample = _build_sample(fit, data, rows, prob, notes)
    if data.groups is not None and not sample.has_groups:
        raise ValueError("These are the training rows, and cross-validation needs at least two groups.")
    has_frequencies = sample.frequencies is not None and bool((sample.frequencies > 1).any())
    refit = prepare_refit(fit, replace(kept, groups=data.groups), has_frequencies)
    validation = CrossValidation.from_sample(sample, data, fit)
    predictions = validation.predict(
        lambda training_rows, weights, predicted_rows: refit(
            np.searchsorted(rows, training_rows), weights, np.searchsorted(rows, predicted_rows)
        ),
        in_threads=True,
    )
    return Evaluation(
        statistics.classes, statistics.class_order, notes, predictions, validation, subgroups, X, len(raw)
    )


def _encode_subgroups(by: Any, row_count: int) -> CodedColumn:
    """Return `by` as codes, with its levels sorted or in their declared order, and missing values last."""
    codes, levels = read_series(by, "by", row_count).factorize(sort=True)
    check_size(len(levels), 1)
    return CodedColumn(
        codes=codes % (len(levels) + 1), levels=to_object_array([*levels.tolist(), "(missing)"])
    )


def _select_new_rows(fit: Fit, data: Dataset, notes: list[str]) -> np.ndarray:
    """Return the indices of the rows that are not training rows, or raise if they cannot be separated."""
    training = get_training_sample(fit)
    if training is None or not len(training.data):
        notes.append(
            "The model holds no training rows, so it recognises only all of them, with their weights. "
            "These rows are assumed to be new."
        )
        return np.arange(len(data))
    is_training_row = find_training_rows(data, training.data, fit)
    if overlap_count := int(is_training_row.sum()):
        if is_training_row.all() or not training.is_complete:
            raise ValueError(
                f"At least {overlap_count:,} of these {len(data):,} rows are training rows, so their metrics "
                "would be optimistically biased. Pass only new rows; or, to cross-validate, exactly the X, y "
                "and sample_weight of fit, with by= for a subgroup."
            )
        notes.append(f"{overlap_count:,} of the {len(data):,} rows equal training rows, and were excluded.")
        warnings.warn(notes[-1], stacklevel=4)
    new_rows = np.flatnonzero(~is_training_row)
    if data.groups is not None and training.data.groups is not None:
        shared_count = len(np.intersect1d(data.groups[new_rows], training.data.groups))
        if shared_count:
            notes.append(
                f"{shared_count:,} groups have the name of a training group. If they are the same groups, "
                "the metrics do not describe new ones."
            )
    return new_rows


def _build_sample(fit: Fit, data: Dataset, rows: np.ndarray, prob: float, notes: list[str]) -> Sample:
    frequencies = _compute_frequencies(fit, data)
    if (data.weights != 1).any():
        are_frequencies = frequencies is not None and frequencies.max() > 1
        notes.append(f"Weights were read as {'frequencies' if are_frequencies else 'sampling weights'}.")
    if frequencies is not None and frequencies.min() < 1:
        notes.append("Repeated rows were read as duplicates, which count once.")
    groups = None if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
    return Sample(rows, data.labels, data.weights, frequencies, None, groups, prob)


def _compute_frequencies(fit: Fit, data: Dataset) -> np.ndarray | None:
    """Return each row's number of independent observations, by the estimator's rule; None if all are 1."""
    rule = fit.settings.repeat_rule
    statistics = replace(fit.statistics, class_counts=data.class_counts)
    check_weight_type(data, statistics, rule, affects_predictions=True)
    if len(data) > MAX_SCREENED_ROW_COUNT and not may_have_frequencies(data.weights, rule):
        # A search of all rows for duplicates takes far longer than predicting them.
        screened = data[create_generator(0).choice(len(data), MAX_SCREENED_ROW_COUNT, replace=False)]
        if np.array_equal(compute_observation_weights(screened, statistics, rule), screened.weights):
            return None
    frequencies = data.weights / compute_observation_weights(data, statistics, rule)
    return frequencies if (frequencies != 1).any() else None
