"""Dask frames and arrays: statistics are computed per partition and merged in a tree.

Each task depends on its partition alone, so the scheduler can repeat it when a worker is lost.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import batched, pairwise
from operator import add, call
from typing import Any

import numpy as np

from bayes_nb.data.dataset import Dataset, as_dataset, require_same_order
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.table import Table, get_row_index
from bayes_nb.fit.counting import TableSchema, count_rows
from bayes_nb.fit.merging import merge_states
from bayes_nb.fit.settings import Settings
from bayes_nb.fit.state import TrainingState

_BRANCHING_FACTOR = 4
_SHUFFLE_TASK = re.compile("(disk|task|simple|p2p)shuffle|shuffle-transfer|broadcastjoin|hash-?join")
_ORDER_REMEDY = "Fix the order first with frame.persist(), or by writing the frame to Parquet."

type TableReader = Callable[[Any], Table]
type Mapper[T] = Callable[[Dataset, int], T]  # takes a partition's rows and its index
type Reducer[T] = Callable[[T, T], T]


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def count_partitions(
    settings: Settings, read_table: TableReader, arguments: tuple[Any, ...]
) -> TrainingState:
    """Return the state of the `arguments` of `fit`: X, y, sample_weight and groups."""
    partitions = _align_partitions(*arguments)
    config = settings.column_config
    schema = None

    def sample_partition(data: Dataset, index: int) -> ReservoirSample:
        return ReservoirSample.from_dataset(config.select_data_rows(data)[0], settings.seed, index)

    def count_partition(data: Dataset, index: int) -> TrainingState:
        return count_rows(data, settings, index, schema)

    if not isinstance(config.families, str):  # a first pass, so that all partitions have one schema
        sample = _map_reduce(partitions, read_table, sample_partition, add)
        data = replace(sample.data, table=config.convert_sparse(sample.data.table))
        transforms = config.infer_transforms(data, sample.total_row_count)
        schema = TableSchema(
            settings.infer_column_types(transforms.transform_dataset(data), transforms), transforms
        )
    return _map_reduce(partitions, read_table, count_partition, merge_states)


def predict_partitions(method: Callable[[Any], Any], X: Any, row_axis: int) -> Any:
    """Return `method`'s results as a lazy array, series or frame. One row is computed now for the shape."""
    import dask

    if _find_shuffle_tasks(X):
        raise ValueError(
            "After a merge, shuffle or sort, Dask may give the rows in another order each time, so the "
            f"predictions could not be matched to them. {_ORDER_REMEDY}"
        )
    partitions = _list_partitions(X)
    first_row = _compute_first_row(partitions)
    example = method(first_row)
    is_frame = hasattr(example, "iloc")
    empty = example.iloc[:0] if is_frame else example.take([], axis=row_axis)
    # A separate task, so that the model is sent to each worker once.
    shared = dask.delayed(partial(_call_unless_empty, method, empty), pure=False, traverse=False)
    results = [dask.delayed(call, pure=False)(shared, partition) for partition in partitions]
    with dask.config.set({"dataframe.convert-string": False}):  # labels and values keep their types
        if is_frame:
            import dask.dataframe

            return dask.dataframe.from_delayed(results, empty, verify_meta=False)
        if not _is_array(X) and example.ndim == 1:
            # A column of the frame's expression: Dask cannot align an array with a frame that it optimizes.
            meta = _build_series(first_row.iloc[:0], lambda _: empty)
            return X.map_partitions(_build_series, shared, meta=meta, enforce_metadata=False)
    return _concatenate_lazily(results, empty, _get_partition_lengths(X), row_axis)


def _map_reduce[T](
    partitions: list[tuple[Any, ...]], read_table: TableReader, mapper: Mapper[T], reducer: Reducer[T]
) -> T:
    import dask

    leaf = dask.delayed(partial(_map_partition, read_table, mapper), pure=False)
    node = dask.delayed(partial(_reduce_results, reducer), pure=False)
    level = [leaf(index, *partition) for index, partition in enumerate(partitions)]
    while len(level) > 1:
        level = [node(*children) for children in batched(level, _BRANCHING_FACTOR, strict=False)]
    if (total := level[0].compute()) is None:
        raise ValueError("There are no rows to learn from, or every sample weight is zero.")
    return total


def _map_partition[T](
    read_table: TableReader, mapper: Mapper[T], index: int, X: Any, y: Any, weights: Any, groups: Any
) -> T | None:
    is_empty = not _count_rows(X) and not (np.ndim(y) and _count_rows(y))
    if is_empty or (weights is not None and (np.asarray(weights) == 0).all()):
        return None
    try:
        return mapper(as_dataset(read_table(X), y, weights, groups).drop_zero_weights(), index)
    except (TypeError, ValueError) as error:
        error.add_note(f"This is in partition {index}, whose rows are counted from 0.")
        raise


def _reduce_results[T](reducer: Reducer[T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return reduce(reducer, present) if present else None


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")  # of the type, since a frame has its columns as attributes


def _find_shuffle_tasks(collection: Any) -> set[str]:
    """Return the names of the tasks whose order of rows may change from one computation to the next."""
    from dask.core import istask
    from dask.task_spec import Alias

    if not is_dask(collection):
        return set()
    graph = collection.__dask_graph__()  # a persisted partition keeps its name, but is no task
    keys = [key for key, value in graph.items() if istask(value) and not isinstance(value, Alias)]
    return set(filter(_SHUFFLE_TASK.search, {str(key[0] if isinstance(key, tuple) else key) for key in keys}))


def _has_same_order(X: Any, values: Any) -> bool:
    """Return True if neither is shuffled, or both are frames that come from the same shuffles."""
    shuffle_tasks = _find_shuffle_tasks(X)
    if shuffle_tasks != _find_shuffle_tasks(values):
        return False
    return not shuffle_tasks or not (_is_array(X) or _is_array(values))


def _count_rows(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def _get_partition_lengths(collection: Any) -> Any:
    """Return the number of rows in each partition, or NaN where it is not known without computing."""
    return collection.chunks[0] if _is_array(collection) else [np.nan] * collection.npartitions


def _slice_rows(rows: Any, start: int, stop: int) -> Any:
    return getattr(rows, "iloc", rows)[start:stop]


def _list_partitions(collection: Any) -> list[Any]:
    """Return delayed blocks of whole rows.

    They are not optimized, or X and y from one frame would each be read, shuffled and partitioned separately.
    """
    if not _is_array(collection):
        return collection.to_delayed(optimize_graph=False)
    if max(collection.numblocks[1:], default=1) > 1:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=False).ravel())


def _align_partitions(X: Any, y: Any, weights: Any, groups: Any) -> list[tuple[Any, ...]]:
    """Return each partition of X with its part of the other arguments, which may be in Dask or in memory."""
    import dask

    partitions = _list_partitions(X)
    lengths = _get_partition_lengths(X)
    columns = [partitions]
    for name, values in {"y": y, "sample_weight": weights, "groups": groups}.items():
        if values is None or np.isscalar(values):
            columns.append([values] * len(partitions))
        elif not _has_same_order(X, values):
            raise ValueError(
                f"After a merge, shuffle or sort, Dask may give the rows in any order, so {name} must be a "
                f"column of the same frame as X, and neither an array. {_ORDER_REMEDY}"
            )
        elif is_dask(values):
            columns.append(_match_partitions(X, values, name))
        else:
            if get_row_index(values) is not None and not _is_array(X):
                require_same_order(X.index.compute(), **{name: values})
            if np.isnan(lengths).any():
                lengths = dask.compute(*map(dask.delayed(_count_rows), partitions))
            _check_length(sum(lengths), len(values), name)
            parts = (_slice_rows(values, *bounds) for bounds in pairwise(np.cumsum([0, *lengths])))
            columns.append([dask.delayed(part, pure=False, traverse=False) for part in parts])
    return list(zip(*columns, strict=True))


def _match_partitions(X: Any, values: Any, name: str) -> list[Any]:
    if _is_array(X) and _is_array(values) and not np.isnan(X.shape[0] + values.shape[0]):
        _check_length(len(X), len(values), name)
        values = values.rechunk({0: X.chunks[0]})
    partitions = _list_partitions(values)
    if len(partitions) != (expected_count := len(_get_partition_lengths(X))):
        raise ValueError(
            f"X has {expected_count} partitions and {name} has {len(partitions)}. "
            "Take both from one collection."
        )
    return partitions


def _check_length(row_count: int, value_count: int, name: str) -> None:
    if row_count != value_count:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {row_count} rows, and {name} has {value_count}."
        )


def _compute_first_row(partitions: list[Any]) -> Any:
    import dask

    for partition in partitions:
        if _count_rows(head := dask.delayed(_slice_rows)(partition, 0, 1).compute()):
            return head
    raise ValueError("There are no rows to predict.")


def _call_unless_empty(method: Callable[[Any], Any], empty: Any, rows: Any) -> Any:
    return method(rows) if _count_rows(rows) else empty


def _build_series(rows: Any, method: Callable[[Any], Any]) -> Any:
    import pandas as pd

    values = method(rows)
    return pd.Series(values, rows.index, values.dtype if values.dtype.kind != "U" else object)


def _concatenate_lazily(results: list[Any], empty: np.ndarray, lengths: Any, row_axis: int) -> Any:
    import dask.array

    shapes = [(*empty.shape[:row_axis], length, *empty.shape[row_axis + 1 :]) for length in lengths]
    arrays = [dask.array.from_delayed(*pair, empty.dtype) for pair in zip(results, shapes, strict=True)]
    return dask.array.concatenate(arrays, axis=row_axis, allow_unknown_chunksizes=True)
