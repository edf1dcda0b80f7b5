"""`compute_learning_curves`: draw paired subsamples, count each once, and score every prior on it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayes_nb.analysis.learning_curves import METRICS, CurvePoint, LearningCurves, Split, stack_row_metrics
from bayes_nb.data.dataset import Dataset, as_dataset
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.prior_comparison import (
    DEFAULT_PRIORS,
    count_dataset,
    create_candidates,
    fit_priors,
    score_test_rows,
    transform_test_rows,
)
from bayes_nb.fit import Settings
from bayes_nb.fit.cross_fitting import FOLD_COUNT, find_independent_units
from bayes_nb.model.uncertainty import check_draws
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.threads import map_in_threads

_DEFAULT_SIZE_COUNT = 6
_DEFAULT_ROWS_PER_CLASS = 10  # at the smallest default size


def compute_learning_curves(
    estimator: BaseNB,
    X: Any,
    y: Any,
    priors: Any = DEFAULT_PRIORS,
    *,
    train_sizes: Any = None,
    repeat_count: int = 10,
    groups: Any = None,
) -> LearningCurves:
    """Score an estimator under several priors at several training sizes, on paired subsamples.

    Each repeat holds out a fifth of the rows, and draws nested, stratified training sets from the others.
    Every score equals that of `fit` on those rows alone, with their own vocabulary and families.

    Parameters
    ----------
    estimator : estimator of this package
        Fitted or not. It is not changed. Its `random_state` selects the subsamples.
    X : table of shape (n_rows, n_features)
        The rows, in memory.
    y : array-like of shape (n_rows,)
        The class of each row.
    priors : list, or mapping from your own names, optional
        As for `compare_priors`.
    train_sizes : sequence of int or float, optional
        Numbers of rows, or floats up to 1.0 as proportions of the four fifths that are not held out. A larger
        number of rows makes the test sets smaller. By default six sizes in geometric progression.
    repeat_count : int, default=10
        The number of test sets. Every five consecutive ones partition the rows.
    groups : array-like of shape (n_rows,), optional
        The group of each row. No group, or set of duplicates, is in both a training set and its test set.

    Returns
    -------
    LearningCurves
        Print it for the sizes at which the choice matters.

    References
    ----------
    Nadeau and Bengio (2003). Inference for the generalization error. Machine Learning 52.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> X, y = [[3, 0], [2, 1], [0, 3], [1, 4]] * 10, ["a", "a", "b", "b"] * 10
    >>> curves = bnb.compute_learning_curves(bnb.MultinomialNB(), X, y, [1, 100], train_sizes=[4, 16])
    >>> curves.summary["best"].tolist()
    ['alpha=1', 'alpha=1']
    """
    check_draws(repeat_count, parameter_name="repeat_count")
    all_settings = {
        name: other._build_settings() for name, other in create_candidates(estimator, priors).items()
    }
    settings = next(iter(all_settings.values()))
    data = as_dataset(estimator._read_table(X), y, None, groups)
    rows, units = _find_units(data, settings)
    requested = _read_train_sizes(train_sizes)
    max_requested = 0 if requested.dtype.kind == "f" else requested.max()
    fold_count = max(FOLD_COUNT, math.ceil(len(rows) / max(len(rows) - max_requested, 1)))
    while True:  # groups and duplicates make the folds unequal, so `max_requested` may need more of them
        splits = _draw_splits(data.labels[rows], units, fold_count, repeat_count, settings.seed)
        max_size = min(len(train) for train, _ in splits)
        if max_size >= max_requested or fold_count > units.max():
            break
        fold_count += fold_count // FOLD_COUNT
    sizes = _resolve_train_sizes(requested, len(np.unique(data.labels[rows])), max_size)

    def score_split(size: int, split: Split) -> tuple[np.ndarray, np.ndarray]:
        train, test = split
        try:
            scores = _score_priors(all_settings, data[rows[np.sort(train[:size])]], data[rows[test]])
        except ValueError as error:
            raise ValueError(f"On a subsample of {size:,} training rows: {error}") from error
        return scores, units[test]

    points = {
        size: CurvePoint.from_repeats(
            map_in_threads(partial(score_split, size), splits), units.max() + 1, size / len(rows)
        )
        for size in sizes
    }
    return LearningCurves(list(all_settings), points, [(rows[train], rows[test]) for train, test in splits])


def _find_units(data: Dataset, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are no headings or totals, and the independent unit of each."""
    numbered = replace(data, weights=np.arange(1.0, len(data) + 1))  # the weights carry the row numbers
    rows = settings.column_config.select_data_rows(numbered)[0].weights.astype(np.intp) - 1
    state, transformed = count_dataset(data, settings)
    return rows, find_independent_units(transformed, state.statistics, settings.repeat_rule)


def _read_train_sizes(train_sizes: Any) -> np.ndarray:
    """Return the sizes as integers, or as floats if they are proportions. The default is an empty array."""
    if train_sizes is None:
        return np.zeros(0)
    sizes = np.asarray(train_sizes)
    if (
        sizes.ndim == 1
        and sizes.size
        and sizes.dtype.kind in "iuf"
        and (np.isfinite(sizes) & (sizes > 0)).all()
    ):
        if sizes.dtype.kind == "f" and sizes.max() <= 1:
            return sizes
        if not (sizes % 1).any():
            return sizes.astype(np.int64)
    raise ValueError(
        f"train_sizes must be a list of positive integers, or of proportions up to 1.0, not {train_sizes!r}."
    )


def _resolve_train_sizes(sizes: np.ndarray, class_count: int, max_size: int) -> list[int]:
    """Return the distinct numbers of training rows, in increasing order."""
    if not len(sizes):
        min_size = max(class_count, min(_DEFAULT_ROWS_PER_CLASS * class_count, max_size // 4))
        sizes = np.geomspace(min_size, max_size, _DEFAULT_SIZE_COUNT)
        sizes = np.clip([int(float(f"{size:.2g}")) for size in sizes[:-1]] + [max_size], min_size, max_size)
    elif sizes.dtype.kind == "f":
        sizes = np.round(sizes * max_size).astype(int)
    if sizes.min() < class_count or sizes.max() > max_size:
        raise ValueError(
            f"train_sizes must lie between {class_count:,}, the number of classes, and {max_size:,}, "
            f"the number of rows outside a test set, but they are {sizes.tolist()}."
        )
    return np.unique(sizes).tolist()


def _draw_splits(
    labels: np.ndarray, units: np.ndarray, fold_count: int, repeat_count: int, seed: int
) -> list[Split]:
    """Return the folds of repeated stratified cross-validation over `units`.

    A training order starts with one row of every class, so a class of one unit is never tested.
    """
    unit_labels = labels[np.unique(units, return_index=True)[1]]
    unit_count = len(unit_labels)
    fold_count = min(fold_count, unit_count)
    rng = create_generator(seed, FOLD_COUNT + 1)
    splits = []
    for repeat in range(repeat_count):
        if repeat % fold_count == 0:
            folds = _draw_ranks(unit_labels, rng) % fold_count
        is_test = folds[units] == repeat % fold_count
        for label in np.setdiff1d(labels[is_test], labels[~is_test]):
            is_test &= units != units[np.argmax(labels == label)]
        if not is_test.any():
            raise ValueError(
                f"There are too few independent rows or groups ({unit_count:,}) to hold some out "
                "and still train on every class."
            )
        train = rng.permutation(np.flatnonzero(~is_test))
        train_units, inverse = np.unique(units[train], return_inverse=True)
        priorities = _draw_stratified_priorities(unit_labels[train_units], rng)
        train = train[np.argsort(priorities[inverse], stable=True)]
        first = np.unique(labels[train], return_index=True)[1]
        splits.append((np.append(train[first], np.delete(train, first)), np.flatnonzero(is_test)))
    return splits


def _draw_ranks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each item's index in an order that is sorted by label, and random within a label."""
    ranks = np.empty_like(labels)
    ranks[np.argsort(labels + rng.random(len(labels)))] = np.arange(len(labels))
    return ranks


def _draw_stratified_priorities(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return random priorities, such that the rows below any threshold have about the class proportions."""
    class_sizes = np.bincount(labels)
    ranks = _draw_ranks(labels, rng) - (class_sizes.cumsum() - class_sizes)[labels]
    return (ranks + rng.random(len(labels))) / class_sizes[labels]


def _score_priors(all_settings: dict[Any, Settings], train: Dataset, test: Dataset) -> np.ndarray:
    """Return each test row's scores under each prior, (metrics, priors, rows)."""
    # Priors share the counts, unless they imply different families.
    by_families: dict[Any, dict[Any, Settings]] = {}
    for name, settings in all_settings.items():
        families = frozenset((settings.column_config.implied_types or {}).items())
        by_families.setdefault(families, {})[name] = settings
    scores = dict.fromkeys(all_settings, np.full((len(METRICS), len(test)), np.nan))
    for members in by_families.values():
        state, transformed = count_dataset(train, next(iter(members.values())))
        fits = fit_priors({name: settings.priors for name, settings in members.items()}, state, transformed)
        metrics = score_test_rows(fits, transform_test_rows(test, state))
        scores.update(zip(metrics, map(stack_row_metrics, metrics.values()), strict=True))
    return np.stack(list(scores.values()), axis=1)
