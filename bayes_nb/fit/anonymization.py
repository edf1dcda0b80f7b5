"""Removing rare classes, levels, words and values from a fit that is to be shared."""

from collections import Counter
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from bayes_nb.data.categories import MEASURED, Categories, Sentinels
from bayes_nb.data.column_transforms import TableTransform
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.dataset import Dataset, find_class_indices
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.statistics import SamplingDesign, TableStatistics
from bayes_nb.data.words import Words
from bayes_nb.fit.fitting import Fit, fit_model
from bayes_nb.fit.sketching import compute_sketch
from bayes_nb.fit.state import TrainingState
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Informative
from bayes_nb.text.counting import has_fixed_vocabulary

_TOLERANCE = 1e-6  # of a row count that is computed from weights


def anonymize_state(state: TrainingState, min_count: int) -> Fit:
    """Return a fit without the sample, and without what fewer than `min_count` rows support.

    The calibration describes the rows too, so it is fitted again to what remains.
    """
    prior = state.settings.priors.alpha
    if isinstance(prior, Informative) and prior.background.earlier_fit is not None:
        raise ValueError("alpha=Informative(model) holds that model's counts. Share each model anonymized.")
    statistics = state.independent_statistics.drop_row_data()
    state = state.add_synthetic_sample(0)
    if state.settings.needs_rows and not state.has_enough_rows:
        raise ValueError(
            "anonymize fits alpha or the calibration again, and this model has no rows for that. "
            "Call it before saving or pickling, or save with keep_sample=True."
        )
    min_rows = min_count - _TOLERANCE
    row_counts = divide_safely(
        statistics.class_counts**2, (statistics.design or SamplingDesign()).sum_squared_weights(statistics)
    )
    if not (is_kept := row_counts >= min_rows).any():
        raise ValueError(f"No class has min_count={min_count} rows.")
    if not is_kept.all():
        statistics = _select_classes(statistics, statistics.classes[is_kept])
    sample = state.sample and _select_rows(state.sample, statistics.classes)
    data = sample.data if sample and sample.is_complete and not sample.has_synthetic_rows else None
    masks = [
        _find_rare_entries(statistics, index, data, min_rows) for index in range(len(statistics.by_encoding))
    ]

    removed_counts = Counter({"classes": int((~is_kept).sum())})
    for encoding, is_rare in zip(statistics.by_encoding, masks, strict=True):
        noun = "words" if encoding.is_text else "levels" if encoding.has_levels else "sums of a class"
        removed_counts[noun] += int(is_rare.sum())
        if sample is not None and is_rare.any() and not encoding.is_text:
            sample = replace(sample, data=_blank_rare_values(sample.data, encoding, is_rare))
    summary = ", ".join(f"{noun} ({count:,})" for noun, count in removed_counts.items() if count)
    note = f"Anonymized with min_count={min_count}. Removed: {summary or 'nothing'}."

    statistics = _remove_rare_entries(statistics, masks)
    order = statistics.declared_order and tuple(statistics.classes[statistics.class_order].tolist())
    statistics = replace(statistics, transforms=_strip_transforms(statistics, note), declared_order=order)
    fit = fit_model(TrainingState(state.settings, state.column_types, statistics, sample))
    sketch = compute_sketch(fit, fit.hyperparameters)
    return replace(fit.drop_rows(), sketch=sketch, stored_outlier_reference=fit.outlier_reference)


def _select_classes(statistics: TableStatistics, classes: np.ndarray) -> TableStatistics:
    statistics = statistics.expand_classes(classes)
    indices = find_class_indices(classes, statistics.classes)
    return replace(
        statistics,
        classes=classes,
        class_counts=statistics.class_counts[indices],
        by_encoding={
            encoding: sums.map(itemgetter(indices)) for encoding, sums in statistics.by_encoding.items()
        },
        design=statistics.design
        and statistics.design.map_statistics(lambda part: _select_classes(part, classes)),
    )


def _select_rows(sample: ReservoirSample, classes: np.ndarray) -> ReservoirSample:
    """Return the rows of `classes`, with labels that index them."""
    index_by_class = {label: index for index, label in enumerate(classes.tolist())}
    labels = np.array([index_by_class.get(label, -1) for label in sample.data.classes.tolist()])
    labels = labels[sample.data.labels]
    rows = np.flatnonzero(labels >= 0)
    data = replace(sample.data[rows], classes=classes, labels=labels[rows])
    return replace(sample[rows], data=data, total_row_count=sample.total_row_count * len(rows) // len(labels))


def _find_rare_entries(
    statistics: TableStatistics, index: int, data: Dataset | None, min_rows: float
) -> np.ndarray:
    """Return a mask for the encoding at `index`: (features,) if discrete, (classes, features) of numbers.

    Rows are counted by Kish's formula, so one heavy row is one row. `data` is all the rows, or None.
    """
    encoding, sums = list(statistics.by_encoding.items())[index]
    reweighted = (statistics.design and statistics.design.reweighted) or statistics
    squares = list(reweighted.by_encoding.values())[index]
    if not encoding.has_levels and not encoding.family.has_length:
        sizes, square_sizes = (part.compute_averages(encoding.layout).size for part in (sums, squares))
        return (sizes > 0) & (divide_safely(sizes**2, square_sizes) < min_rows)
    is_removable = np.zeros(encoding.layout.size, dtype=bool)
    if isinstance(encoding, Words):
        is_removable[:] = not has_fixed_vocabulary(encoding.tokenizer)
    elif isinstance(
        encoding, Sentinels
    ):  # a numeric sentinel is customary, and must not become a measurement
        is_removable[:] = [
            isinstance(level, str) and level != MEASURED for level in encoding.get_feature_levels()
        ]
    elif type(encoding) is Categories:
        is_removable[:] = [level is not None for level in encoding.get_feature_levels()]
    if not is_removable.any():
        return is_removable
    row_counts = divide_safely(sums.counts.sum(axis=0) ** 2, squares.counts.sum(axis=0))
    if isinstance(encoding, Words) and data is not None:  # a text may repeat a word
        rows = encoding.encode(data.table)
        weights = data.weights * divide_safely(statistics.class_counts, reweighted.class_counts)[data.labels]
        text_counts = np.bincount(rows.indices, weights[rows.row_indices], len(row_counts))
        row_counts = np.minimum(row_counts, text_counts[: len(row_counts)])
    return is_removable & (row_counts < min_rows)


def _select_features(encoding: Encoding, is_rare: np.ndarray) -> tuple[Encoding, np.ndarray | slice]:
    """Return `encoding` without its rare levels or words, and the old indices of its features."""
    if isinstance(encoding, Words):
        feature_indices = np.flatnonzero(~is_rare)
        # Words as written before stemming, and the tokens of unlabelled texts, have no counts to check.
        vocabulary = replace(encoding.vocabulary.select_tokens(feature_indices), stems=None)
        return replace(encoding, vocabulary=vocabulary, extra_views=()), feature_indices
    if not isinstance(encoding, Categories) or not is_rare.any():
        return encoding, slice(None)
    kept_levels = []
    kept_indices = []
    for start, levels in zip(encoding.layout.starts, encoding.levels, strict=True):
        indices = np.flatnonzero(~is_rare[start : start + len(levels.values)])
        kept_levels.append(replace(levels, values=levels.values[indices], declared=levels.declared[indices]))
        kept_indices.append(start + indices if len(indices) else [start])  # an empty column keeps one feature
    return replace(encoding, levels=tuple(kept_levels)), np.concatenate(kept_indices)


def _remove_rare_entries(statistics: TableStatistics, masks: list[np.ndarray]) -> TableStatistics:
    """Return the statistics and their design without the entries in `masks`, one for each encoding."""
    selections = list(map(_select_features, statistics.by_encoding, masks, strict=True))

    def remove_entries(part: TableStatistics) -> TableStatistics:
        by_encoding = {}
        for sums, mask, (encoding, feature_indices) in zip(
            part.by_encoding.values(), masks, selections, strict=True
        ):
            sums = sums.select_features(feature_indices)
            is_zeroed = mask[..., feature_indices]
            by_encoding[encoding] = sums.map(partial(np.where, is_zeroed, 0)) if is_zeroed.any() else sums
        return replace(
            part, by_encoding=by_encoding, design=part.design and part.design.map_statistics(remove_entries)
        )

    return remove_entries(statistics)


def _blank_rare_values(data: Dataset, encoding: Encoding, is_rare: np.ndarray) -> Dataset:
    """Return `data` with a missing value wherever `encoding` counts one in a rare feature."""
    if encoding.has_levels:
        feature_indices = encoding.encode_indices(data.table)
        mask = (feature_indices >= 0) & is_rare[feature_indices.clip(0)]
    else:
        mask = is_rare[data.labels] & ~np.isnan(encoding.encode_dense(data.table))
    changed = {
        index: _blank_values(data.table.get_column(index), is_blanked)
        for index, is_blanked in zip(encoding.columns.tolist(), mask.T, strict=True)
        if is_blanked.any() or isinstance(data.table.get_column(index), CodedColumn)
    }
    return replace(data, table=data.table.replace_columns(changed))


def _blank_values(column: Column, mask: np.ndarray) -> Column:
    if not isinstance(column, CodedColumn):
        return np.where(mask, np.array("NaT", column.dtype) if column.dtype.kind in "mM" else np.nan, column)
    column = replace(column, codes=np.where(mask, -1, column.codes)).drop_unused_levels()
    levels = set(column.levels)
    return replace(column, order=column.order and tuple(level for level in column.order if level in levels))


def _strip_transforms(statistics: TableStatistics, note: str) -> TableTransform:
    """Return the transforms with `note`, and without any quoted value that `statistics` does not count."""
    counted_sentinels = {
        label
        for encoding in statistics.by_encoding
        if isinstance(encoding, Sentinels)
        for label in encoding.get_feature_labels(int)
    }
    by_column = {}
    for index, transform in statistics.transforms.by_column.items():
        sentinels = tuple(
            value
            for value in transform.sentinels
            if not isinstance(value, str) or (index, value) in counted_sentinels
        )
        if (notation := transform.notation) is not None:
            notation = replace(notation, words=tuple(word for word in notation.words if word in sentinels))
        by_column[index] = replace(
            transform, notation=notation, sentinels=sentinels, spelling_examples=(), unparsed_reason=""
        )
    return TableTransform(by_column, (*statistics.transforms.table_notes, note))
