"""A bounded random sample of the training rows.

The training sample is what families, alpha and the calibration are fitted to. Each row gets a random priority
and the lowest are kept, so two samples merge into a sample of both.

A model that needs no training sample keeps diagnostic samples, to detect duplicates and heavy tails. They
must cost far less than the pass that computes the statistics, so no priority is drawn for each row. A small
table is kept whole. Of n rows, a capacity proportional to √n is enough: as in the birthday problem, the
expected number of duplicate pairs in the sample is then the same at any n.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.seeding import create_generator

MAX_SAMPLE_SIZE = 50_000
MIN_SAMPLE_SIZE = 2_000
_MAX_VALUE_COUNT = 5_000_000
_MIN_CLASS_SIZE = 100  # rows that are kept at any priority, so that a rare class stays in the sample

_MAX_UNSAMPLED_VALUE_COUNT = 1 << 18
_CAPACITY_FACTOR = 5  # times √(rows × classes): a dozen pairs in each class, if every row occurs twice
_MAX_CAPACITY_CLASS_COUNT = 10
_MAX_PENDING_COUNT = 32


@dataclass(frozen=True, eq=False)
class ReservoirSample:
    """A sample of `rows_seen` rows. If `has_synthetic_rows`, some of its rows are synthetic.

    `capacity` is the expected size of a diagnostic sample, and follows from the `value_count` and the
    `class_count` of the rows seen. `seed` is used to subsample it. None means the training sample's limit.
    """

    data: Dataset
    priority: np.ndarray
    total_row_count: int
    has_synthetic_rows: bool = False
    capacity: float | None = None
    value_count: float = 0
    class_count: int = 0
    seed: int = 0

    @classmethod
    def from_all_rows(cls, data: Dataset) -> ReservoirSample:
        """Return a complete sample that holds `data` itself, whatever its size."""
        return cls(data, np.zeros(len(data)), len(data))

    @classmethod
    def from_dataset(cls, data: Dataset, seed: int, stream_index: int) -> ReservoirSample:
        """Return a training sample. Batches that will be merged need different values of `stream_index`."""
        return cls(
            data, create_generator(seed, stream_index).random(len(data)), len(data)
        )._apply_size_limit()

    @classmethod
    def draw_diagnostic(
        cls, data: Dataset, words_per_row: float, seed: int, stream_index: int
    ) -> ReservoirSample:
        """Return a diagnostic sample, which is merged by `merge_diagnostic_samples`."""
        row_count = len(data)
        value_count = row_count * (data.table.values_per_row + words_per_row + 2)
        class_count = len(data.classes)
        capacity = _compute_capacity(row_count, value_count, class_count)
        if capacity == row_count:
            kept = _copy_rows(data)
        else:
            kept = _draw_rows(data, capacity / row_count, create_generator(seed, stream_index))
        return cls(kept, np.zeros(len(kept)), row_count, False, capacity, value_count, class_count, seed)

    @property
    def is_complete(self) -> bool:
        return len(self.data) == self.total_row_count

    @property
    def sampling_rate(self) -> float:
        """The probability that a row is in the sample."""
        return (self.capacity or len(self.data)) / self.total_row_count

    def scale_weights(self, classes: np.ndarray, class_counts: np.ndarray) -> ReservoirSample:
        """Return the sample with weights that sum to the `class_counts` of `classes`."""
        return replace(self, data=self.data.reindex_classes(classes).scale_weights(class_counts))

    def clear_columns(self, ignored_columns: list[int]) -> ReservoirSample:
        """Return the sample with every value of `ignored_columns` missing."""
        empty_columns = dict.fromkeys(ignored_columns, np.full(len(self.data), np.nan))
        return replace(self, data=replace(self.data, table=self.data.table.replace_columns(empty_columns)))

    def interleave_groups(self) -> ReservoirSample:
        """Return the sample with priorities that select one row of every group before a second of any."""
        groups = self._get_group_ids()
        order = np.lexsort((self.priority, groups))
        rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return replace(self, priority=self.priority + rank[np.argsort(order)])

    def resample_indices(self, max_size: int) -> np.ndarray:
        """Return at most about `max_size` row indices, each repeated in proportion to its weight."""
        indices = select_by_priority(self.priority, self.data.labels, max_size)
        data = self.data[indices]
        is_present = np.bincount(data.labels, minlength=len(data.classes)) > 0
        sizes = np.maximum((data.class_counts * min(1, max_size / data.weights.sum())).round(), is_present)
        order = np.argsort(data.labels, kind="stable")
        ends = np.floor(np.cumsum(data.scale_weights(sizes).weights[order]) + 0.5).astype(np.intp)
        return indices[np.repeat(order, np.diff(ends, prepend=0))]

    def __getitem__(self, rows: np.ndarray) -> ReservoirSample:
        return replace(self, data=self.data[rows], priority=self.priority[rows])

    def __add__(self, other: ReservoirSample) -> ReservoirSample:
        data = self.data + other.data
        if self.data.groups is not None or other.data.groups is not None:
            data = replace(data, groups=np.append(self._get_group_ids(), other._get_group_ids()))
        return ReservoirSample(
            data,
            np.append(self.priority, other.priority),
            self.total_row_count + other.total_row_count,
            self.has_synthetic_rows or other.has_synthetic_rows,
        )._apply_size_limit()

    def _get_group_ids(self) -> np.ndarray:
        """Return each row's group. Without groups, each row is a group of its own."""
        return self.priority.view(np.uint64) if self.data.groups is None else self.data.groups

    def _apply_size_limit(self) -> ReservoirSample:
        """Always return a copy, as the caller may modify the arrays that it passed."""
        size = int(
            np.clip(_MAX_VALUE_COUNT / (self.data.table.values_per_row + 1), MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)
        )
        kept = self[select_by_priority(self.priority, self.data.labels, size)]
        return replace(kept, data=replace(kept.data, table=kept.data.table.drop_unused_levels()))


def select_by_priority(priority: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Return the sorted indices of about `size` rows of the lowest priority, with enough of every class."""
    if len(priority) <= size:
        return np.arange(len(priority))
    is_kept = priority <= np.partition(priority, size - 1)[size - 1]
    class_sizes = np.bincount(labels)
    min_sizes = np.minimum(class_sizes, max(2, min(_MIN_CLASS_SIZE, size // (2 * len(class_sizes)))))
    is_underrepresented = np.bincount(labels[is_kept], minlength=len(class_sizes)) < min_sizes
    candidates = np.flatnonzero(is_underrepresented[labels])
    candidates = candidates[np.lexsort((priority[candidates], labels[candidates]))]
    rank = np.arange(len(candidates)) - np.searchsorted(labels[candidates], labels[candidates])
    is_kept[candidates[rank < min_sizes[labels[candidates]]]] = True
    return np.flatnonzero(is_kept)


def limit_diagnostic_samples(samples: tuple[ReservoirSample, ...]) -> tuple[ReservoirSample, ...]:
    """Merge `samples` only once they are many or large, so that adding a small batch stays cheap."""
    size = sum(len(sample.data) for sample in samples)
    if len(samples) > _MAX_PENDING_COUNT or (size and size > 3 * _compute_capacity(*_sum_counts(samples))):
        return (merge_diagnostic_samples(samples),)
    return samples


def merge_diagnostic_samples(samples: tuple[ReservoirSample, ...]) -> ReservoirSample:
    """Return one diagnostic sample of all the rows that `samples` have seen."""
    row_count, value_count, class_count = _sum_counts(samples)
    capacity = _compute_capacity(row_count, value_count, class_count)
    rate = min(capacity / row_count, *(sample.sampling_rate for sample in samples))
    seed = samples[0].seed
    rng = create_generator(seed, row_count)
    data, *others = (
        sample.data
        if sample.sampling_rate == rate
        else _draw_rows(sample.data, rate / sample.sampling_rate, rng)
        for sample in samples
    )
    if others := [other for other in others if len(other)]:
        data += reduce(add, others)  # the first part is large, and is copied once
    return ReservoirSample(
        data, np.zeros(len(data)), row_count, False, rate * row_count, value_count, class_count, seed
    )


def _sum_counts(samples: tuple[ReservoirSample, ...]) -> tuple[int, float, int]:
    """Return the total numbers of rows and values seen, and the largest number of classes."""
    row_count = sum(sample.total_row_count for sample in samples)
    value_count = sum(sample.value_count for sample in samples)
    return row_count, value_count, max(sample.class_count for sample in samples)


def _compute_capacity(row_count: int, value_count: float, class_count: int) -> float:
    if value_count <= _MAX_UNSAMPLED_VALUE_COUNT:
        return row_count
    return min(row_count, _CAPACITY_FACTOR * (min(class_count, _MAX_CAPACITY_CLASS_COUNT) * row_count) ** 0.5)


def _draw_rows(data: Dataset, rate: float, rng: np.random.Generator) -> Dataset:
    drawn = data[np.sort(rng.choice(len(data), rng.binomial(len(data), rate), replace=False, shuffle=False))]
    return replace(drawn, table=drawn.table.drop_unused_levels())


def _copy_rows(data: Dataset) -> Dataset:
    """Return a copy, as the caller may modify its arrays. Indexing is slow for sparse rows."""
    if not isinstance(rows := data.table.data, SparseRows):
        return data[np.arange(len(data))]
    rows = SparseRows(rows.indptr.copy(), rows.indices.copy(), rows.values.copy())
    return replace(data, table=replace(data.table, data=rows), labels=data.labels.copy())
