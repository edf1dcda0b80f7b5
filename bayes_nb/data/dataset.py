"""Training rows with their labels, weights and groups."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_index, is_pandas_series, is_polars_series
from sklearn.exceptions import DataConversionWarning

from bayes_nb.data import columns
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.table import CHUNK_SIZE, Table, get_row_index
from bayes_nb.families.entries import HeldOut
from bayes_nb.limits import MAX_CLASS_COUNT
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import map_row_chunks

_MAX_FRACTIONAL_CLASS_COUNT = 20
_MAX_WEIGHT = 1e30  # as for a pseudo-count

type DeclaredOrder = tuple[Hashable, ...] | None  # the categories of an ordered target, from the lowest


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated rows with their labels, weights and groups.

    `labels` are indices into the sorted `classes`. `groups` are integers, or None.
    """

    table: Table
    classes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None
    declared_order: DeclaredOrder = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> Dataset:
        groups = None if self.groups is None else self.groups[rows]
        return Dataset(
            self.table[rows], self.classes, self.labels[rows], self.weights[rows], groups, self.declared_order
        )

    def __add__(self, other: Dataset) -> Dataset:
        """Concatenate the rows, in the union of the classes. Groups are kept only if both have them."""
        classes = merge_classes(self.classes, other.classes)
        labels = np.append(self.reindex_classes(classes).labels, other.reindex_classes(classes).labels)
        groups = None if self.groups is None or other.groups is None else np.append(self.groups, other.groups)
        weights = np.append(self.weights, other.weights)
        order = self.declared_order or other.declared_order  # `TableStatistics` has the merged order
        return Dataset(self.table + other.table, classes, labels, weights, groups, order)

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels, self.weights, len(self.classes))

    @property
    def held_out(self) -> HeldOut:
        return HeldOut(self.labels, self.weights, self.groups, len(self.classes))

    def reindex_classes(self, classes: np.ndarray) -> Dataset:
        """Return the same rows, with labels that are indices into `classes`."""
        return replace(self, classes=classes, labels=find_class_indices(self.classes, classes)[self.labels])

    def scale_weights(self, class_counts: np.ndarray) -> Dataset:
        """Return the rows with weights that sum to `class_counts` in each class that has rows."""
        return replace(
            self, weights=self.weights * divide_safely(class_counts, self.class_counts)[self.labels]
        )

    def drop_zero_weights(self) -> Dataset:
        """Return the rows of positive weight, without the classes that have none."""
        if self.weights.all():
            return self
        kept = self[np.flatnonzero(self.weights)]
        used, labels = np.unique(kept.labels, return_inverse=True)
        return replace(kept, classes=self.classes[used], labels=labels)

    def map_whole_groups(self, function: Callable[[Dataset], np.ndarray], cost: float) -> np.ndarray:
        """Apply `function`, which needs `cost` numbers per row, to chunks that split no group."""
        slices = self.table.split_rows(cost, 2 * CHUNK_SIZE)
        if self.groups is None or len(slices) == 1:
            return map_row_chunks(lambda rows: function(self[rows]), slices)
        order = np.argsort(self.groups, kind="stable")
        groups = self.groups[order]
        bounds = np.unique([*np.searchsorted(groups, groups[[rows.start for rows in slices]]), len(self)])
        group_chunks = [slice(*ends) for ends in pairwise(bounds.tolist())]
        return map_row_chunks(lambda rows: function(self[order[rows]]), group_chunks)[np.argsort(order)]


def as_dataset(table: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Dataset:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    require_same_order(table.index, y=y, sample_weight=sample_weight, groups=groups)
    vector = _read_vector(y, "y", len(table))
    classes, labels = _encode_labels(vector)
    weights = np.ones(len(table)) if sample_weight is None else as_weights(sample_weight, len(table))
    hashes = None if groups is None else _hash_groups(groups, len(table))
    return Dataset(table, classes, labels, weights, hashes, getattr(vector, "order", None))


def require_same_order(index: Any, **arguments: Any) -> None:
    """Raise ValueError if a pandas index is a permutation of `index`, as rows are matched by position."""
    for name, values in arguments.items():
        other = get_row_index(values)
        if not (is_pandas_index(index) and is_pandas_index(other)) or index.equals(other):
            continue
        if len(index) == len(other) and index.isin(other).all() and other.isin(index).all():
            raise ValueError(
                f"The index of {name} holds the rows of X in another order. Align it with "
                f"{name}.loc[X.index], or pass {name}.to_numpy() if the positions are right."
            )


def sort_values(values: Iterable[Any]) -> list[Any]:
    """Return `values` sorted; by type and then by text if they cannot be compared."""
    values = list(values)
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda value: (type(value).__name__, str(value)))


def merge_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the sorted union of two arrays of classes."""
    known = set(first.tolist())
    if known.issuperset(second.tolist()):
        return first
    _require_distinct_spellings(known, set(second.tolist()))
    if first.dtype.kind == second.dtype.kind != "O" or {first.dtype.kind, second.dtype.kind} <= set("iuf"):
        return np.union1d(first, second)
    return columns.to_object_array(sort_values(known.union(second.tolist())))


def get_declared_order(y: Any) -> DeclaredOrder:
    return getattr(_read_vector(y, "y", len(y)), "order", None)


def argsort_classes(classes: np.ndarray, order: DeclaredOrder) -> np.ndarray:
    """Return the indices of `classes` in `order`, followed by those that it lacks."""
    ranks = {label: rank for rank, label in enumerate(order or ())}
    return np.argsort([ranks.get(label, len(ranks)) for label in classes.tolist()], kind="stable")


def merge_orders(first: DeclaredOrder, second: DeclaredOrder, classes: np.ndarray) -> DeclaredOrder:
    """Return the only order that agrees with both. Raise ValueError unless it exists and ranks `classes`."""
    order = first or second
    if first and second and first != second:
        links = {*pairwise(first), *pairwise(second)}
        sorter: TopologicalSorter[Hashable] = TopologicalSorter(dict.fromkeys(first + second, ()))
        for lower, higher in links:
            sorter.add(higher, lower)
        order = ()
        with suppress(CycleError):
            order = tuple(sorter.static_order())
        if not order or not links.issuperset(pairwise(order)):
            raise ValueError(
                f"y is ordered as {list(first)} and as {list(second)}, which define no single order. "
                "Give y the same categories in every batch and model."
            )
    if order and (unranked := set(classes.tolist()).difference(order)):
        raise ValueError(
            f"y is ordered as {list(order)}, which lacks the classes {sort_values(unranked)}. "
            "Give y ordered categories that include every class."
        )
    return order


def _require_distinct_spellings(first: set[Any], second: set[Any]) -> None:
    """Raise ValueError if a label is a string in one set and another type in the other, as "1" and 1 are."""
    for strings, others in ((first - second, second - first), (second - first, first - second)):
        for label in others:
            if not isinstance(label, str) and (
                text := strings & {str(label), str(columns.normalize_value(label))}
            ):
                raise ValueError(
                    f"The labels {label!r} and {min(text)!r} differ only in their type, and would be two "
                    "classes. Convert y to one type in every batch and model."
                )


def find_class_indices(classes: np.ndarray, all_classes: np.ndarray) -> np.ndarray:
    """Return the index of each of `classes` in `all_classes`."""
    indices = {label: index for index, label in enumerate(all_classes.tolist())}
    try:
        return np.array([indices[label] for label in classes.tolist()], dtype=np.intp)
    except KeyError as error:
        raise ValueError(
            f"The model has no class {error.args[0]!r}. Its classes are {list(indices)}."
        ) from None


def as_classes(values: Any) -> np.ndarray:
    return _encode_labels(_read_vector(values, "y", len(values)))[0]


def _read_vector(values: Any, name: str, row_count: int) -> np.ndarray | CodedColumn:
    vector: np.ndarray | CodedColumn
    if getattr(getattr(values, "dtype", getattr(values, "type", None)), "ordered", False):
        import pandas as pd

        # A Categorical, a CategoricalIndex or an Arrow dictionary array would lose its order in NumPy.
        values = values.to_pandas() if hasattr(values, "to_pandas") else pd.Series(values)
    if is_pandas_series(values) and not isinstance(values.dtype, np.dtype) and values.dtype.kind == "O":
        vector = columns.from_pandas(values)
    elif is_polars_series(values):
        vector = columns.from_polars(values)
    elif isinstance(values, list | tuple) and not all(
        isinstance(value, int | float | list | np.ndarray) for value in values
    ):
        is_uniform = len(set(map(type, values))) == 1 and np.isscalar(values[0])
        vector = np.array(values) if is_uniform else columns.to_object_array(values)
    else:
        if np.ma.is_masked(values):
            values = columns.fill_masked(values)
        vector = columns.from_list(values) if isinstance(values, list | tuple) else np.asarray(values)
        if vector.ndim == 2 and vector.shape[1] == 1:
            message = f"A column-vector {name} was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            vector = vector[:, 0]
        if vector.ndim != 1:
            raise ValueError(f"{name} should be a 1d array, but has shape {vector.shape}.")
    if isinstance(vector, np.ndarray) and vector.dtype.kind in "mM":
        vector = columns.from_array(vector)  # in one unit, so that batches agree on their classes
    if len(vector) != row_count:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {row_count} rows, and {name} has {len(vector)}."
        )
    return vector


def _encode_complete(vector: np.ndarray | CodedColumn, name: str, advice: str = "") -> CodedColumn:
    """Return `vector` as codes. Raise ValueError if a value is missing or blank."""
    try:
        column = columns.factorize_column(vector).drop_unused_levels()
    except TypeError as error:
        raise TypeError(f"{name} must hold one hashable value for each row ({error}).") from None
    is_blank = np.array([*(isinstance(level, str) and not level.strip() for level in column.levels), True])
    if column.codes.min() < 0 or is_blank[:-1].any():
        missing = np.flatnonzero(is_blank[column.codes])
        raise ValueError(
            f"{name} is missing (None, NaN or blank) in {len(missing)} row(s), first in row {missing[0]}."
            + advice
        )
    return column


def _encode_labels(vector: np.ndarray | CodedColumn) -> tuple[np.ndarray, np.ndarray]:
    integers = vector if isinstance(vector, np.ndarray) and vector.dtype.kind in "iub" else None
    if integers is not None and 0 <= integers.min() <= integers.max() < MAX_CLASS_COUNT:
        labels = integers.astype(np.intp, copy=False)  # a mask of small integers avoids a sort
        used = np.zeros(labels.max() + 1, dtype=bool)
        used[labels] = True
        classes = np.flatnonzero(used).astype(integers.dtype)
        return classes, labels if used.all() else (np.cumsum(used) - 1)[labels]
    column = _encode_complete(
        vector, "y", " Leave those rows out, or pass them to TextNB or McmcNB as unlabelled=."
    )
    _validate_classes(column.levels)
    classes = columns.to_object_array(sort_values(column.levels))
    labels = find_class_indices(column.levels, classes)[column.codes]
    if isinstance(vector, np.ndarray) and vector.dtype != object:
        return classes.astype(vector.dtype), labels
    return (columns.from_list(classes.tolist()) if all(map(columns.is_number, classes)) else classes), labels


def _validate_classes(levels: np.ndarray) -> None:
    if len(levels) > MAX_CLASS_COUNT:
        raise ValueError(
            f"y holds {len(levels):,} different values, above the limit of {MAX_CLASS_COUNT:,} classes. "
            "It is probably a measurement or an identifier."
        )
    fractional = [
        level for level in levels if isinstance(level, float | np.floating) and not level.is_integer()
    ]
    if np.isinf(np.array(fractional)).any():
        raise ValueError("Input y contains infinity.")
    if len(fractional) > _MAX_FRACTIONAL_CLASS_COUNT:
        raise ValueError(
            f"Unknown label type: continuous. y holds {len(levels)} different numbers, not classes."
        )


def as_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    try:
        weights = np.array(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold a number for each row ({error}).") from None
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    if (is_invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = is_invalid.argmax()
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[row]} in row {row}."
        )
    if weights.max() > _MAX_WEIGHT:
        raise ValueError(
            f"sample_weight must be at most {_MAX_WEIGHT:g}, but reaches {weights.max():g}. Rescale it."
        )
    if not weights.any():
        raise ValueError("Every sample weight is zero: there is nothing to learn from.")
    return weights


def _hash_groups(groups: Any, row_count: int) -> np.ndarray:
    return hash_values(_encode_complete(_read_vector(groups, "groups", row_count), "groups"))


def hash_values(column: Column) -> np.ndarray:
    """Return a hash of each value's text, which is the same in every batch and for 7, 7.0 and "7".

    Each missing or blank value gets a hash of its own, so that it matches no other row.
    """
    import pandas as pd

    values = columns.factorize_column(column).drop_unused_levels()
    names = [str(columns.normalize_value(level)) for level in values.levels]
    level_hashes = pd.util.hash_array(columns.to_object_array(names), categorize=False)
    hashes = np.append(level_hashes, np.uint64(0))[values.codes]
    is_missing = np.array([*(not name.strip() for name in names), True])[values.codes]
    hashes[is_missing] = pd.util.hash_array(np.flatnonzero(is_missing).astype(np.uint64) + hashes.sum())
    return hashes
