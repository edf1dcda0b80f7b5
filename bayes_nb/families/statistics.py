"""Sufficient statistics: immutable arrays (classes, features) that add."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from bayes_nb.families.arrays import Arrays
from bayes_nb.families.averages import Averages

type Batch = tuple[Any, np.ndarray, np.ndarray]  # encoded rows, their labels and their weights


@dataclass(frozen=True, eq=False)
class Statistics(Arrays):
    """Sufficient statistics. All zeros represent no data."""

    saved_names: ClassVar[tuple[str, ...]]  # each array's name in a model file, which must never change
    signed_names: ClassVar[tuple[str, ...]] = ()  # the saved names of arrays that may be negative
    # Keyword fields of other shapes, and their names in a model file.
    optional_fields: ClassVar[tuple[tuple[str, str], ...]] = ()

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], class_count: int, feature_count: int) -> Self:
        """Return the statistics of `batches`."""
        raise NotImplementedError

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, self, other, strict=True))

    def scale_weights(self, factor: np.ndarray | float) -> Self:
        """Return the statistics with the weight of every row multiplied by `factor`."""
        return self.map(lambda values: values * factor)

    def compute_averages(self, layout: Layout) -> Averages:
        """Return the `Proportions`, `Rates` or `Means` that effects compare."""
        raise NotImplementedError

    def compute_dispersion(self, row_weight: np.ndarray) -> np.ndarray | None:
        """Return the variance of the rows over the variance that their averages assume.

        Return None if the family has no overdispersion, or if it is unknown. `row_weight` is the weight of
        one independent row in each class.
        """
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self)).shape

    def select_features(self, feature_indices: np.ndarray | slice) -> Self:
        return self.map(lambda values: values[:, feature_indices])

    def expand_shape(
        self, shape: tuple[int, int], classes: np.ndarray, feature_indices: np.ndarray | None
    ) -> Self:
        """Return the statistics in a larger `shape`, at the indices `classes` and `feature_indices`."""

        def expand_array(values: np.ndarray) -> np.ndarray:
            out = np.zeros(shape)
            out[classes if feature_indices is None else np.ix_(classes, feature_indices)] = values
            return out

        is_unchanged = shape == self.shape and feature_indices is None and (np.diff(classes) > 0).all()
        return self if is_unchanged else self.map(expand_array)

    def pool_classes(self, groups: list[list[int]]) -> Self:
        """Return statistics with one class per group of classes."""
        sums = [reduce(add, (self._select_class(k) for k in group)) for group in groups]
        return type(self)(*map(np.vstack, zip(*sums, strict=True)))

    def _select_class(self, k: int) -> Self:
        return self.map(lambda values: values[k : k + 1])

    def is_close(self, other: Self) -> bool:
        """Return True if the two differ by rounding error at most."""
        return all(
            np.array_equal(first, second)
            or np.allclose(first, second, 1e-6, 1e-9 * np.abs(first).max(axis=0))
            for first, second in zip(self, other, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """How features form columns: `starts` holds the index of each column's first feature.

    `learned` is a mask of the features that exist only because they occur at least `min_count` times.
    """

    size: int
    starts: np.ndarray
    learned: np.ndarray | bool = False
    min_count: int = 1

    @property
    def column_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=self.size))

    def compute_removable_counts(self, totals: np.ndarray) -> np.ndarray:
        """Return how much of each feature's count can be held out before the feature leaves the model."""
        if self.learned is False:
            return np.full(self.size, np.inf)
        min_total = np.maximum(1e-10 * totals, self.min_count - 1e-9 if self.min_count > 1 else 0)
        return np.where(self.learned, totals - min_total, np.inf)
