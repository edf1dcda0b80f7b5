"""Repeated, stratified cross-validation by complete refits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.sample import MAX_SAMPLE_SIZE, ReservoirSample
from bayes_nb.data.words import Words
from bayes_nb.evaluation.metrics import Predictions, compute_log_odds
from bayes_nb.evaluation.sampling import Sample
from bayes_nb.fit import Fit, Settings, count_rows, fit_model
from bayes_nb.fit.unlabelled import add_text_views
from bayes_nb.limits import MAX_FITTED_ROW_COUNT
from bayes_nb.numerics.progress import track_progress
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.threads import map_in_threads
from bayes_nb.priors import Lidstone
from bayes_nb.schema.duplicates import compute_patterns
from bayes_nb.schema.observations import compute_observations

# Takes the indices and weights of the training rows, and the indices of the rows to predict.
type FitAndPredict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

REPEAT_COUNT = 2
_FOLD_COUNT = 10
_LARGE_SAMPLE_FOLD_COUNT = 5  # once that leaves as many rows as a calibration uses
_REFERENCE_ROW_COUNT = 200


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The `sample`, which lists all rows once for each repeat, and their `folds`, (repeats, rows)."""

    sample: Sample
    folds: np.ndarray

    @classmethod
    def from_sample(cls, sample: Sample, data: Dataset, fit: Fit) -> CrossValidation:
        """Assign the transformed training rows `data` to folds, in a way that their order does not affect."""
        order = np.argsort(compute_patterns(data, fit.statistics).indices, kind="stable")
        units = np.arange(len(data))
        if sample.frequencies is not None and (sample.frequencies < 1).any():  # duplicates share a fold
            rows = ReservoirSample.from_all_rows(data)
            units = compute_observations(rows, fit.statistics, fit.settings.repeat_rule).sample_indices
            sample = replace(sample, frequencies=np.maximum(sample.frequencies, 1))
        sample = replace(sample[order], units=_number_by_appearance(units[order]))
        if sample.frequencies is not None and not sample.has_groups and (sample.frequencies > 1).any():
            sample = _split_frequencies(sample, sample.frequencies)
        clusters = sample.groups if sample.has_groups else sample.units
        assert clusters is not None
        if not clusters.any():
            raise ValueError("These are the training rows, and cross-validation needs at least two of them.")
        is_large = len(clusters) * (1 - 1 / _LARGE_SAMPLE_FOLD_COUNT) >= MAX_FITTED_ROW_COUNT
        fold_count = min(_LARGE_SAMPLE_FOLD_COUNT if is_large else _FOLD_COUNT, clusters.max() + 1)
        rng = create_generator(fit.settings.seed, fold_count)
        folds = np.stack([_draw_folds(sample, clusters, fold_count, rng) for _ in range(REPEAT_COUNT)])
        return cls(sample[np.tile(np.arange(len(clusters)), REPEAT_COUNT)], folds)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def predict(self, fit_and_predict: FitAndPredict, *, in_threads: bool) -> Predictions:
        """Return the held-out predictions of all repeats."""
        size = self.folds.shape[1]
        rows = self.sample.rows[:size]
        weights = self.sample.weights[:size]
        reference_rows = rows[:: -(-size // _REFERENCE_ROW_COUNT)]
        masks = [folds == fold for folds in self.folds for fold in range(self.fold_count)]

        def predict_fold(is_held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            training_weights = np.bincount(rows, weights * ~is_held_out)
            training_rows = np.flatnonzero(training_weights)
            predicted_rows, indices = np.unique(
                np.append(reference_rows, rows[is_held_out]), return_inverse=True
            )
            proba = fit_and_predict(training_rows, training_weights[training_rows], predicted_rows)[indices]
            advance()
            reference, held_out = np.split(proba.T, [len(reference_rows)], axis=1)
            centre = compute_log_odds(reference.mean(axis=1))
            return held_out, np.stack([centre, compute_log_odds(reference).std(axis=1)])

        with track_progress("Cross-validating", len(masks)) as advance:
            results = map_in_threads(predict_fold, masks) if in_threads else list(map(predict_fold, masks))
        fold_probas, moments = zip(*results, strict=True)
        refits = (self.folds + self.fold_count * np.arange(REPEAT_COUNT)[:, None]).ravel()
        proba = np.hstack(fold_probas).take(np.argsort(np.argsort(refits, kind="stable")), axis=1)
        return Predictions(self.inflate_variance(self.sample, proba), proba, refits, np.stack(moments))

    def inflate_variance(self, sample: Sample, values: np.ndarray) -> Sample:
        """Return `sample` with the variance inflation of the predicted `values`, (classes, rows).

        Each row is both predicted and used to predict the others, so the part of a prediction that depends on
        the training rows enters the variance twice. The differences between the repeats are a delete-d
        jackknife estimate of that part. The factor is 1 for a stable model, and 2 for one that fits noise.
        """
        repeats = values.reshape(len(values), REPEAT_COUNT, -1)
        proportions = sample.proportions[: repeats.shape[2]] * REPEAT_COUNT
        training_variance = (self.fold_count - 1) * repeats.var(axis=1, ddof=1).sum(axis=0) @ proportions
        class_totals = np.stack([np.bincount(sample.labels, sample.proportions * row) for row in values])
        class_means = (
            class_totals[:, sample.labels] / np.bincount(sample.labels, sample.proportions)[sample.labels]
        )
        total_variance = ((values - class_means) ** 2).sum(axis=0) @ sample.proportions
        ratio = training_variance / total_variance if training_variance < total_variance else 1
        return replace(sample, inflation=1 + float(ratio))


def prepare_refit(fit: Fit, data: Dataset, has_frequencies: bool) -> FitAndPredict:
    """Return a function that repeats the whole of `fit`, from the schema on, on some of the raw `data`.

    A subset can hide an identifier or the type of the weights, so those decisions are kept.
    """
    settings = fit.settings
    config = settings.column_config
    if not isinstance(config.families, str) and fit.ignored_names:
        families = {**config.families, **dict.fromkeys(fit.ignored_names, "ignore")}
        settings = replace(settings, column_config=replace(config, families=families))
    if (data.weights != 1).any() and not settings.repeat_rule.declared_weight_type:
        settings = replace(settings, weight_type="frequency" if has_frequencies else "sampling")
    if fit.hyperparameters.alpha_draws is not None:  # a hierarchical alpha is held fixed in every fold
        settings = replace(
            settings, priors=replace(settings.priors, alpha=Lidstone(fit.hyperparameters.alpha))
        )
    return partial(_refit_and_predict, fit, settings, data)


def _refit_and_predict(
    fit: Fit,
    settings: Settings,
    data: Dataset,
    rows: np.ndarray,
    weights: np.ndarray,
    predicted_rows: np.ndarray,
) -> np.ndarray:
    training = replace(data[rows], weights=weights)
    state = count_rows(replace(training, table=training.table.drop_unused_levels()), settings)
    views = next((words.extra_views for words in fit.statistics.by_encoding if isinstance(words, Words)), ())
    if views:  # the topics of unlabelled texts, which no label has influenced
        state = add_text_views(state, views)
    try:
        refit = fit_model(state)
    except ValueError as error:  # for example, a prior names a level that only the held-out rows have
        raise ValueError(
            f"Cross-validation cannot refit the model without one of its folds: {error}"
        ) from error
    table = settings.column_config.convert_sparse(data.table[predicted_rows], refit.column_types)
    proba = refit.predictor.map_scores(refit.statistics.transforms.transform_table(table), softmax)
    if np.isnan(proba[:, 0]).any():
        raise ValueError("Without smoothing, a held-out row is impossible in every class. Use alpha > 0.")
    return proba


def _number_by_appearance(values: np.ndarray) -> np.ndarray:
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


def _split_frequencies(sample: Sample, frequencies: np.ndarray) -> Sample:
    """Return a row for each observation, or for several if there are more than `MAX_SAMPLE_SIZE`."""
    counts = np.ceil(frequencies * min(1, MAX_SAMPLE_SIZE / frequencies.sum()) - 1e-9).clip(1).astype(int)
    parts = replace(sample, weights=sample.weights / counts, frequencies=frequencies / counts)
    return replace(parts[np.repeat(np.arange(len(counts)), counts)], units=np.arange(counts.sum()))


def _draw_folds(
    sample: Sample, clusters: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign the clusters to the folds in turn, sorted by their mean class index, with ties shuffled."""
    mean_labels = np.bincount(clusters, sample.labels) / np.bincount(clusters)
    order = np.lexsort((rng.random(len(mean_labels)), mean_labels))
    return np.argsort(order)[clusters] % fold_count
