"""A training state with its columns in another order, so that models can be merged by column name."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_nb.data.categories import Categories
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Names, Table
from bayes_nb.fit.state import TrainingState
from bayes_nb.numerics.rows import SparseRows


def reorder_columns(state: TrainingState, names: Names) -> TrainingState:
    """Return the statistics and sample of `state` in the order of `names`, without hyperparameters."""
    old_indices = {name: index for index, name in enumerate(state.statistics.names or ())}
    order = np.array([old_indices[name] for name in names])
    column_types = (
        state.column_types
        if isinstance(state.column_types, str)
        else tuple(state.column_types[index] for index in order)
    )
    sample = state.sample and replace(state.sample, data=_reorder_dataset(state.sample.data, order, names))
    sketch = state.sketch
    if sketch is not None:
        sketch = replace(sketch, histograms=tuple(sketch.histograms[index] for index in order), products=None)
    statistics = _reorder_statistics(state.statistics, order, names)
    return TrainingState(state.settings, column_types, statistics, sample, sketch)


def _reorder_dataset(data: Dataset, order: np.ndarray, names: Names) -> Dataset:
    values = data.table.data
    if isinstance(values, SparseRows):
        values = values.remap_columns(np.argsort(order).astype(np.int32))
    elif isinstance(values, tuple):
        values = tuple(values[index] for index in order)
    else:
        values = np.ascontiguousarray(values[:, order])
    return replace(data, table=Table(values, len(names), names))


def _reorder_statistics[T: TableStatistics](statistics: T, order: np.ndarray, names: Names) -> T:
    new_indices = np.argsort(order)
    terms = [_reorder_term(*term, new_indices) for term in statistics.by_encoding.items()]
    # Each text column has a separate encoding, and those are in the order of the columns.
    text_terms = iter(
        sorted((term for term in terms if term[0].is_text), key=lambda term: term[0].columns[0])
    )
    by_encoding = dict(next(text_terms) if term[0].is_text else term for term in terms)
    by_column = {
        int(new_indices[index]): transform for index, transform in statistics.transforms.by_column.items()
    }
    transforms = replace(statistics.transforms, by_column=dict(sorted(by_column.items())))
    design = statistics.design and statistics.design.map_statistics(
        lambda part: _reorder_statistics(part, order, names)
    )
    if design is not None and design.tails is not None:
        design = replace(design, tails=design.tails[order])
    if design is not None:
        samples = tuple(
            replace(sample, data=_reorder_dataset(sample.data, order, names))
            for sample in design.diagnostic_samples
        )
        design = replace(design, diagnostic_samples=samples)
    return replace(statistics, by_encoding=by_encoding, names=names, transforms=transforms, design=design)


def _reorder_term(encoding: Encoding, sums: Any, new_indices: np.ndarray) -> tuple[Encoding, Any]:
    feature_indices = np.argsort(new_indices[encoding.get_feature_columns()], kind="stable")
    columns = new_indices[encoding.columns]
    if isinstance(encoding, Categories):
        encoding = replace(encoding, levels=tuple(encoding.levels[index] for index in np.argsort(columns)))
    return replace(encoding, columns=np.sort(columns)), sums.select_features(feature_indices)
