"""Probabilities of a partly labelled corpus, none of which depends on its own row's label."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from bayes_nb.data.column_transforms import IDENTITY_TRANSFORM
from bayes_nb.data.dataset import Dataset, find_class_indices
from bayes_nb.data.table import Table
from bayes_nb.fit import Fit, count_rows, fit_model
from bayes_nb.numerics.softmax import softmax
from bayes_nb.schema.duplicates import compute_patterns

_MAX_TEST_ROW_COUNT = 4000
_SIGNIFICANCE_LEVEL = 0.02  # a false positive costs precision, and not validity


def compute_out_of_sample_proba(
    fit: Fit, table: Table, labelled: np.ndarray, sample: Dataset
) -> tuple[np.ndarray, str]:
    """Return the probabilities of `sample.classes` for all rows, and how the labelled rows were scored.

    `sample` holds the rows of `table` at the indices `labelled`. Neither is transformed yet.
    """
    if fit.predictor.fixed_class_prior is not None:
        fit = replace(fit, settings=fit.settings.with_training_prior())
    transforms = fit.statistics.transforms
    rows = transforms.transform_table(table)
    scores = fit.predictor.map_scores(rows, lambda scores: scores)
    scoring = "held_out"
    if (matched := _score_training_rows(fit, transforms.transform_dataset(sample))) is not None:
        indices, loo_scores = matched
        scores[labelled[indices]] = loo_scores
        scoring = "cross_validation" if len(indices) else scoring
    elif _may_be_training_rows(fit, rows, labelled, scores):
        fit = fit_model(count_rows(sample, fit.settings))
        transforms = fit.statistics.transforms
        scores = fit.predictor.map_scores(transforms.transform_table(table), lambda scores: scores)
        scores[labelled] = fit.compute_loo_scores(transforms.transform_dataset(sample))
        scoring = "refit"
    proba = np.zeros((len(table), len(sample.classes)))
    proba[:, find_class_indices(fit.statistics.classes, sample.classes)] = np.nan_to_num(softmax(scores))
    return proba, scoring


def hash_rows(data: Dataset, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each transformed row's predictors, without and with its class index."""
    statistics = replace(fit.statistics, transforms=IDENTITY_TRANSFORM)
    patterns = compute_patterns(replace(data, groups=None), statistics)
    hashes = patterns.hashes[patterns.indices]
    return hashes, hashes + data.labels.astype(np.uint64)


def _score_training_rows(fit: Fit, sample: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of the training rows in `sample` and their left-out scores, or None if unknown."""
    statistics = fit.statistics
    if fit.has_draws:
        return None
    has_groups = statistics.design is not None and statistics.design.has_groups
    for data in sample, replace(sample, weights=np.ones(len(sample))):
        if statistics.matches_dataset(data):
            if has_groups and data.groups is None:
                raise ValueError("The model was fitted to the labelled rows with groups. Pass groups= too.")
            return np.arange(len(data)), fit.compute_loo_scores(data)
    if fit.sample is None or not (fit.has_real_rows and fit.sample.is_complete):
        return None
    # Rows are matched one to one by their features and label, since equal rows are interchangeable.
    training = fit.sample.data
    unmatched = defaultdict(list)
    for index, row_hash in enumerate(hash_rows(training.reindex_classes(sample.classes), fit)[1].tolist()):
        unmatched[row_hash].append(index)
    sources = np.array(
        [(unmatched[row_hash] or [-1]).pop() for row_hash in hash_rows(sample, fit)[1].tolist()]
    )
    if not len(indices := np.flatnonzero(sources >= 0)):
        return indices, np.empty((0, len(statistics.classes)))
    if sample.groups is not None and not has_groups:  # the model's folds would split the groups
        return None
    return indices, fit.compute_loo_scores(training)[sources[indices]]


def _may_be_training_rows(fit: Fit, table: Table, labelled: np.ndarray, scores: np.ndarray) -> bool:
    """Return False if the model fits the labelled rows no better than the others, in a test with power.

    The statistic is a row's log density, less that under a model of other unlabelled rows. It uses no label,
    so a random sample has the same distribution as the rest, unless the model was fitted to part of it.
    """
    from scipy.stats import mannwhitneyu

    statistics = fit.statistics
    unlabelled = np.delete(np.arange(len(table)), labelled)
    if len(labelled) >= min(fit.total_row_count, len(unlabelled) / 2):
        return True
    rng = np.random.default_rng(fit.settings.seed)
    subsample = rng.permutation(unlabelled)[:_MAX_TEST_ROW_COUNT]
    fitted, controls = np.array_split(subsample, 2)
    drawn_labels = (scores[fitted] + rng.gumbel(size=scores[fitted].shape)).argmax(axis=1)
    reference = Dataset(table[fitted], statistics.classes, drawn_labels, np.ones(len(fitted)))
    tested = table[np.append(labelled, controls)]
    log_densities = [
        fit.hyperparameters.build_model(fit.settings, sums).map_scores(tested, partial(logsumexp, axis=1))
        for sums in (statistics, statistics.recompute_statistics(reference))
    ]
    with np.errstate(invalid="ignore"):  # a row may be impossible under both
        log_ratios = np.split(np.nan_to_num(np.subtract(*log_densities)), [len(labelled)])
    return bool(mannwhitneyu(*log_ratios, alternative="greater").pvalue < _SIGNIFICANCE_LEVEL)
