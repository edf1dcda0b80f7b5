"""The sufficient statistics of a table, and those of its sampling design.

Statistics add, so batches, merging and Dask are one operation.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from bayes_nb.data.categories import Sentinels
from bayes_nb.data.column_transforms import IDENTITY_TRANSFORM, TableTransform
from bayes_nb.data.columns import to_object_array
from bayes_nb.data.dataset import (
    Dataset,
    DeclaredOrder,
    argsort_classes,
    find_class_indices,
    merge_classes,
    merge_orders,
)
from bayes_nb.data.design import (
    DesignEffects,
    compute_group_freedom,
    estimate_group_effect,
    estimate_tail_effect,
)
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.sample import ReservoirSample, limit_diagnostic_samples
from bayes_nb.data.table import Names
from bayes_nb.families.dirichlet import Counts
from bayes_nb.limits import MAX_LEVEL_COUNT, MAX_PARAMETER_COUNT
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import get_thread_count, map_in_threads

_MIN_BIN_COUNT = 16
_MAX_BIN_COUNT = 256
_MAX_BINNED_VALUE_COUNT = 1 << 23
_MAX_GROUP_ID_COUNT = 1_000_000  # rows whose group is kept


@dataclass(frozen=True, eq=False)
class TableStatistics:
    """The weight of each class, and the `Statistics` of each encoding, of a table with `width` columns.

    Those of a fit have the `design` that effects need, unless they come from a file that predates it.
    """

    classes: np.ndarray
    class_counts: np.ndarray
    by_encoding: dict[Encoding, Any]
    width: int
    names: Names | None
    transforms: TableTransform = IDENTITY_TRANSFORM
    design: SamplingDesign | None = None
    declared_order: DeclaredOrder = None

    @classmethod
    def from_dataset(
        cls, data: Dataset, encodings: Iterable[Encoding], transforms: TableTransform = IDENTITY_TRANSFORM
    ) -> TableStatistics:
        """Return the statistics of `data`, to which `transforms` have already been applied."""
        sums = {encoding: _compute_sums(data, encoding) for encoding in encodings}
        return cls(data.classes, data.class_counts, sums, data.table.width, data.table.names, transforms)

    @property
    def class_order(self) -> np.ndarray:
        """The indices of `classes` in display order: from the lowest of an ordered target, else sorted."""
        return argsort_classes(self.classes, self.declared_order)

    def get_column_name(self, column_index: int) -> Hashable:
        """Return a column's name or index. A single text column that came as a list has neither."""
        if self.names is not None:
            return self.names[column_index]
        is_single_text = self.width == 1 and any(encoding.is_text for encoding in self.by_encoding)
        return None if is_single_text else int(column_index)

    @cached_property
    def words_per_row(self) -> float:
        """The mean number of tokens in a row."""
        word_counts = (sums.counts.sum() for encoding, sums in self.by_encoding.items() if encoding.is_text)
        return sum(word_counts) / self.class_counts.sum()

    def recompute_statistics(self, data: Dataset) -> TableStatistics:
        """Return the statistics of `data`, with the same classes and features."""
        data = data.reindex_classes(self.classes)
        statistics = TableStatistics.from_dataset(data, self.by_encoding, self.transforms)
        return replace(statistics, declared_order=self.declared_order)

    @property
    def ignored_columns(self) -> list[int]:
        used = np.concatenate([np.zeros(0, dtype=int), *(encoding.columns for encoding in self.by_encoding)])
        return np.setdiff1d(np.arange(self.width), used).tolist()

    def convert_encodings(
        self,
        sample: Dataset,
        encodings: list[Encoding],
        transforms: TableTransform,
        unchanged_columns: list[int],
    ) -> Self:
        """Return the statistics under `encodings`: exact for `unchanged_columns`, else from `sample`."""
        sample = sample.reindex_classes(self.classes).scale_weights(self.class_counts)
        sums = {}
        for new in encodings:
            shared = np.intersect1d(new.columns, unchanged_columns)
            similar = (old for old in self.by_encoding if type(old) is type(new) and old.family == new.family)
            old = next((old for old in similar if np.isin(old.columns, shared).any()), None)
            if old is None:
                sums[new] = _compute_sums(sample, new)
            elif len(shared) == len(new.columns) == len(old.columns):
                sums[old] = self.by_encoding[old]
            else:
                new = new.adopt_features(old, shared)
                sums[new] = _compute_sums(sample, new)
                target_mask = np.isin(new.get_feature_columns(), shared)
                source_mask = np.isin(old.get_feature_columns(), shared)
                for estimated, exact in zip(sums[new], self.by_encoding[old], strict=True):
                    estimated[:, target_mask] = exact[:, source_mask]
        design = self.design and self.design.convert_encodings(sample, encodings, unchanged_columns)
        return replace(self, by_encoding=sums, transforms=transforms, design=design)

    def expand_classes(self, classes: np.ndarray) -> Self:
        """Return the statistics with zeros for any of `classes` that they lack."""
        classes = merge_classes(self.classes, classes)
        class_indices = find_class_indices(self.classes, classes)
        class_counts = np.zeros(len(classes))
        class_counts[class_indices] = self.class_counts
        expanded = {
            encoding: sums.expand_shape((len(classes), encoding.layout.size), class_indices, None)
            for encoding, sums in self.by_encoding.items()
        }
        return replace(self, classes=classes, class_counts=class_counts, by_encoding=expanded)

    @property
    def sentinel_columns(self) -> list[int]:
        encodings = (encoding for encoding in self.by_encoding if isinstance(encoding, Sentinels))
        return [index for encoding in encodings for index in encoding.columns.tolist()]

    def align_sentinels(self, sentinels: Mapping[int, Any]) -> Self:
        """Return the statistics with a level for exactly these sentinel values, given by column."""
        old = next((encoding for encoding in self.by_encoding if isinstance(encoding, Sentinels)), None)
        by_encoding = {encoding: sums for encoding, sums in self.by_encoding.items() if encoding is not old}
        if sentinels:
            new = Sentinels.from_values(sentinels)
            counts = None if old is None else self.by_encoding[old].counts
            by_encoding[new] = Counts(new.align_counts(old, counts, self.class_counts))
        design = self.design and self.design.map_statistics(lambda part: part.align_sentinels(sentinels))
        return replace(self, by_encoding=by_encoding, design=design)

    def add_rows(self, classes: np.ndarray, data: Dataset | None) -> TableStatistics:
        """Return the statistics with `classes` and the rows of `data` added, and the same features."""
        statistics = self.expand_classes(classes)
        return statistics if data is None else statistics + statistics.recompute_statistics(data)

    def scale_weights(self, scales: np.ndarray) -> TableStatistics:
        """Return the statistics as if the weights of each class had been multiplied by its scale."""
        if (scales == 1).all():
            return self
        by_encoding = {
            encoding: sums.scale_weights(scales[:, None]) for encoding, sums in self.by_encoding.items()
        }
        return replace(self, class_counts=self.class_counts * scales, by_encoding=by_encoding, design=None)

    def __add__(self, other: Self) -> Self:
        transforms = self.transforms.merge_with(other.transforms, self.get_column_name)
        if transforms.sentinels:
            self = self.align_sentinels(transforms.sentinels)
            other = other.align_sentinels(transforms.sentinels)
        classes = merge_classes(self.classes, other.classes)
        left_classes = find_class_indices(self.classes, classes)
        right_classes = find_class_indices(other.classes, classes)
        class_counts = np.zeros(len(classes))
        class_counts[left_classes] += self.class_counts
        class_counts[right_classes] += other.class_counts
        sums = {}
        for left, right in zip(self.by_encoding, other.by_encoding, strict=True):
            encoding, left_features, right_features = (
                (left, None, None) if left is right else left.merge_features(right)
            )
            shape = len(classes), encoding.layout.size
            left_sums = self.by_encoding[left].expand_shape(shape, left_classes, left_features)
            sums[encoding] = left_sums + other.by_encoding[right].expand_shape(
                shape, right_classes, right_features
            )
        order = merge_orders(self.declared_order, other.declared_order, classes)
        total = type(self)(classes, class_counts, sums, self.width, self.names, transforms, None, order)
        if self.design is None or other.design is None:
            return total
        return replace(total, design=self.design.merge_with(other.design, self, other, total))

    def drop_row_data(self) -> Self:
        """Return the statistics without information on single rows or groups, for saving."""
        by_encoding = dict(encoding.sort_features(sums) for encoding, sums in self.by_encoding.items())
        return replace(self, by_encoding=by_encoding, design=self.design and self.design.drop_row_data(self))

    def matches_dataset(self, data: Dataset) -> bool:
        """Return True if these are the statistics of exactly the rows of `data`."""
        if not set(data.classes.tolist()) <= set(self.classes.tolist()):
            return False
        if not np.allclose(data.reindex_classes(self.classes).class_counts, self.class_counts):
            return False
        recomputed = self.recompute_statistics(data).by_encoding
        return all(sums.is_close(recomputed[encoding]) for encoding, sums in self.by_encoding.items())


@dataclass(frozen=True, eq=False)
class GroupEffects(TableStatistics):
    """The summary of the group bins. A bin may hold a single patient, so a model file keeps only this.

    `class_counts` are effective numbers of groups. Each encoding has `Counts` of (design effect - 1) × size,
    which add when the groups are disjoint.
    """


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """How the rows were sampled, as the families' own statistics, so that it adds and serves any family.

    Attributes
    ----------
    reweighted
        The statistics with each row's weight times that of its independent observation: the squared weights,
        unless `replace_squared_weights` has changed them.
    binned
        The statistics whose classes are pairs of a class and a bin of groups.
    settled
        The effects of groups that can get no more rows.
    groups
        The group of each row, while the rows are few.
    diagnostic_samples
        Rows that have not yet been searched for duplicates and heavy tails.
    tails
        The design effect of each column's variance.
    """

    reweighted: TableStatistics | None = None
    binned: TableStatistics | None = None
    group_effects: GroupEffects | None = None
    groups: np.ndarray | None = None
    diagnostic_samples: tuple[ReservoirSample, ...] = ()
    tails: np.ndarray | None = None

    @classmethod
    def from_dataset(
        cls, data: Dataset, statistics: TableStatistics, unit_weights: np.ndarray | None = None
    ) -> Self:
        """`unit_weights` are those of the rows' independent observations; by default the row weights."""
        unit_weights = data.weights if unit_weights is None else unit_weights
        encodings = statistics.by_encoding
        reweighted = binned = None
        if (unit_weights != 1).any():
            reweighted = TableStatistics.from_dataset(
                replace(data, weights=data.weights * unit_weights), encodings
            )
        if data.groups is not None:
            binned = TableStatistics.from_dataset(
                _label_by_bin(data, _choose_bin_count(statistics)), encodings
            )
        return cls(reweighted, binned, None, data.groups if len(data) <= _MAX_GROUP_ID_COUNT else None)

    @property
    def has_groups(self) -> bool:
        return self.binned is not None or self.group_effects is not None

    def sum_squared_weights(self, statistics: TableStatistics) -> np.ndarray:
        """Return each class's total in `reweighted`: the denominator of Kish's effective sample size."""
        return (self.reweighted or statistics).expand_classes(statistics.classes).class_counts

    def replace_squared_weights(self, statistics: TableStatistics, totals: np.ndarray) -> Self:
        """Return the design with other `totals` of squared weights, as for duplicates or frequencies."""
        scales = divide_safely(totals, self.sum_squared_weights(statistics), default=1)
        if np.allclose(scales, 1, rtol=0.05):  # a coincidental duplicate, or sampling error
            return self
        if np.allclose(totals, statistics.class_counts, atol=0):
            return replace(self, reweighted=None)
        reweighted = (self.reweighted or _drop_metadata(statistics)).expand_classes(statistics.classes)
        return replace(self, reweighted=reweighted.scale_weights(scales))

    def update_tails(self, statistics: TableStatistics, data: Dataset, unit_weights: np.ndarray) -> Self:
        """Return the design with the tail effects of `data`, where those are larger."""
        tails = np.ones(statistics.width)
        for encoding, sums in statistics.by_encoding.items():
            if encoding.support == "real":
                values = encoding.encode(data.table)
                averages = sums.compute_averages(encoding.layout)
                tails[encoding.columns] = estimate_tail_effect(values, averages, data, unit_weights)
        return replace(self, tails=_merge_tails(self.tails, tails if tails.max() > 1 else None))

    def restore_groups(self, data: Dataset, statistics: TableStatistics) -> Dataset:
        """Return the training rows `data` with the groups that they were fitted with."""
        if data.groups is not None or not self.has_groups:
            return data
        has_weight = data.weights > 0
        if self.binned is not None and self.groups is not None and len(self.groups) == has_weight.sum():
            groups = np.arange(len(data), dtype=self.groups.dtype)
            groups[has_weight] = self.groups
            data = replace(data, groups=groups)
            if self.binned.matches_dataset(
                _label_by_bin(data.drop_zero_weights(), _choose_bin_count(statistics))
            ):
                return data
        raise ValueError(
            "The model was fitted with groups, but the groups of these rows are unknown: it was loaded, or "
            f"the rows are reordered or more than {_MAX_GROUP_ID_COUNT:,}. Pass groups= again."
        )

    def merge_with(
        self, other: Self, left: TableStatistics, right: TableStatistics, total: TableStatistics
    ) -> Self:
        """Return the design of `total`, the sum of this design's statistics `left` and `other`'s `right`."""

        def add_parts(left_part: Any, right_part: Any, build_default: Callable[..., Any]) -> Any:
            if left_part is None and right_part is None:
                return None
            return (left_part or build_default(left)) + (right_part or build_default(right))

        binned = add_parts(self.binned, other.binned, _build_empty_statistics)
        groups = None
        if (
            self.groups is not None
            and other.groups is not None
            and len(self.groups) + len(other.groups) <= _MAX_GROUP_ID_COUNT
        ):
            groups = np.append(self.groups, other.groups)
        samples = self.diagnostic_samples + other.diagnostic_samples
        if self.diagnostic_samples and other.diagnostic_samples:
            samples = limit_diagnostic_samples(samples)
        return type(self)(
            add_parts(self.reweighted, other.reweighted, _drop_metadata),
            binned and _fold_bins(binned, _choose_bin_count(total)),
            add_parts(self.group_effects, other.group_effects, _build_zero_effects),
            groups,
            samples,
            _merge_tails(self.tails, other.tails),
        )

    def map_statistics(self, transform: Callable[[Any], Any]) -> Self:
        """Return the design with `transform` applied to each of its statistics."""
        return replace(
            self,
            reweighted=self.reweighted and transform(self.reweighted),
            binned=self.binned and transform(self.binned),
            group_effects=self.group_effects and transform(self.group_effects),
        )

    def convert_encodings(
        self, sample: Dataset, encodings: list[Encoding], unchanged_columns: list[int]
    ) -> Self | None:
        """As for `TableStatistics`. Return None with groups, whose design effect a sample does not give."""
        if self.has_groups:
            return None
        if self.reweighted is None:
            return self
        squared = replace(sample, weights=sample.weights**2)
        reweighted = self.reweighted.expand_classes(sample.classes)
        return replace(
            self,
            reweighted=reweighted.convert_encodings(
                squared, encodings, IDENTITY_TRANSFORM, unchanged_columns
            ),
        )

    def drop_row_data(self, statistics: TableStatistics) -> Self:
        """Return the design for saving, with the bins reduced to their design effects."""
        design = type(self)(
            self.reweighted, group_effects=self._summarize_groups(statistics), tails=self.tails
        )
        return design.map_statistics(TableStatistics.drop_row_data)

    def compute_effects(self, statistics: TableStatistics) -> list[DesignEffects]:
        """Return the design effects of each encoding."""
        groups = self._summarize_groups(statistics)
        results = []
        for encoding, sums in statistics.by_encoding.items():
            row_effect, freedom = self._estimate_row_effect(statistics, encoding)
            group_effect = np.ones(1)
            if groups is not None:
                excess = _get_matching_sums(groups, statistics, encoding).counts
                group_effect = 1 + divide_safely(excess, sums.compute_averages(encoding.layout).size)
                freedom = np.minimum(freedom, compute_group_freedom(groups.class_counts))
            tails = 1 if self.tails is None or encoding.support != "real" else self.tails[encoding.columns]
            arrays = row_effect, group_effect, freedom, tails
            results.append(DesignEffects(*(np.broadcast_to(array, sums.shape) for array in arrays)))
        return results

    def compute_effective_sizes(self, statistics: TableStatistics) -> np.ndarray:
        """Return each class's effective sample size: Kish's, divided by the mean design effect of groups."""
        sample_sizes = divide_safely(statistics.class_counts**2, self.sum_squared_weights(statistics))
        if not self.has_groups or not statistics.by_encoding:
            return sample_sizes
        sizes = np.hstack(
            [sums.compute_averages(encoding.layout).size for encoding, sums in statistics.by_encoding.items()]
        )
        group_effects = np.hstack([effect.groups for effect in self.compute_effects(statistics)])
        return sample_sizes / divide_safely((group_effects * sizes).sum(axis=1), sizes.sum(axis=1), default=1)

    def _estimate_row_effect(
        self, statistics: TableStatistics, encoding: Encoding
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the design effect of weights and overdispersion, and its degrees of freedom."""
        sums = statistics.by_encoding[encoding]
        kish = np.ones(len(statistics.classes))  # the weight of one effective row
        inflation = np.ones(1)  # above 1 for a feature that is associated with large weights
        if self.reweighted is not None:
            reweighted = self.reweighted.expand_classes(statistics.classes)
            kish = divide_safely(reweighted.class_counts, statistics.class_counts, default=1)
            plain = sums.compute_averages(encoding.layout)
            weighted = _get_matching_sums(reweighted, statistics, encoding).compute_averages(encoding.layout)
            squares = weighted.squares + weighted.size * (weighted.mean - plain.mean) ** 2
            inflation = np.maximum(divide_safely((1 / kish**2) @ squares, (1 / kish) @ plain.squares), 1)
        effect = kish[:, None] * inflation
        dispersion = sums.compute_dispersion(kish)
        freedom = np.maximum(statistics.class_counts / kish - 1, 0).sum()
        if dispersion is None or freedom < 0.5:  # one row for each class is a table of totals
            return effect, np.array(np.inf)
        return effect * dispersion, freedom

    def _summarize_groups(self, statistics: TableStatistics) -> GroupEffects | None:
        """Return the effects of all groups, in the classes and features of `statistics`; None without any."""
        if self.binned is None:
            return self.group_effects and self.group_effects.expand_classes(statistics.classes)
        labels, bins = zip(*self.binned.classes.tolist(), strict=True)
        class_indices = find_class_indices(to_object_array(labels), statistics.classes)
        bin_indices = np.unique(bins, return_inverse=True)[1]

        def unstack_bins(values: np.ndarray) -> np.ndarray:
            result = np.zeros((len(statistics.classes), bin_indices.max() + 1, *values.shape[1:]))
            result[class_indices, bin_indices] = values
            return result

        weights = unstack_bins(self.binned.class_counts)
        group_counts = divide_safely(weights.sum(axis=1) ** 2, (weights**2).sum(axis=1))
        excess = {}
        for encoding, sums in statistics.by_encoding.items():
            binned_sums = _get_matching_sums(self.binned, statistics, encoding)
            binned = binned_sums.compute_averages(encoding.layout).map(unstack_bins)
            averages = sums.compute_averages(encoding.layout)
            row_effect = self._estimate_row_effect(statistics, encoding)[0]
            unit_variance = divide_safely(averages.squares, averages.size) * row_effect
            effect = estimate_group_effect(binned, unit_variance, row_effect, group_counts)
            excess[encoding] = Counts((effect - 1) * binned.size.sum(axis=1))
        summary = GroupEffects(statistics.classes, group_counts, excess, statistics.width, statistics.names)
        return summary if self.group_effects is None else summary + self.group_effects


def compute_statistics_with_design(
    data: Dataset, encodings: Iterable[Encoding], transforms: TableTransform
) -> TableStatistics:
    """Return the statistics of `data`, with their sampling design and the order of their classes."""
    order = merge_orders(data.declared_order, None, data.classes)
    statistics = TableStatistics.from_dataset(data, encodings, transforms)
    return replace(statistics, design=SamplingDesign.from_dataset(data, statistics), declared_order=order)


def _compute_sums(data: Dataset, encoding: Encoding) -> Any:
    table = data.table
    class_count = len(data.classes)
    feature_count = encoding.layout.size
    if encoding.support == "levels" and feature_count > MAX_LEVEL_COUNT:
        sizes = np.diff(encoding.layout.starts, append=feature_count)
        if sizes.max() > MAX_LEVEL_COUNT:
            name = table.get_column_name(encoding.columns[sizes.argmax()])
            raise ValueError(f"Column {name!r} has {sizes.max():,} levels; the limit is {MAX_LEVEL_COUNT:,}.")
    if class_count * feature_count > MAX_PARAMETER_COUNT:
        raise ValueError(
            f"{class_count:,} classes by {feature_count:,} features exceeds the limit of "
            f"{MAX_PARAMETER_COUNT:,} parameters."
        )

    def sum_chunks(slices: list[slice]) -> Any:
        batches = (
            (encoding.encode_for_sums(table[rows]), data.labels[rows], data.weights[rows]) for rows in slices
        )
        return encoding.family.compute_statistics(batches, class_count, feature_count)

    chunk_size = encoding.get_chunk_size(table)
    slices = table.split_rows(chunk_size=chunk_size)
    # A thread has a start-up cost and an accumulator of its own, so it needs more input values than both.
    max_worker_count = len(table) * table.values_per_row // (2 * class_count * feature_count + 2 * chunk_size)
    worker_count = max(1, min(len(slices), get_thread_count(), int(max_worker_count)))
    with np.errstate(invalid="ignore", over="ignore"):
        tasks = [slices[start::worker_count] for start in range(worker_count)]
        sums = reduce(add, map_in_threads(sum_chunks, tasks))
        encoding.check_sums(sums, table)
    return sums


def _merge_tails(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    return right if left is None else left if right is None else np.maximum(left, right)


def _get_matching_sums(other: TableStatistics, statistics: TableStatistics, encoding: Encoding) -> Any:
    """Return the sums of `other` at the index that `encoding` has in `statistics`."""
    return list(other.by_encoding.values())[list(statistics.by_encoding).index(encoding)]


def _label_by_bin(data: Dataset, bin_count: int) -> Dataset:
    """Return `data` with each row labelled by the pair of its class and its group's bin."""
    assert data.groups is not None
    keys = data.labels * bin_count + (data.groups % bin_count).astype(int)
    keys, labels = np.unique(keys, return_inverse=True)
    pairs = zip(data.classes[keys // bin_count].tolist(), (keys % bin_count).tolist(), strict=True)
    return replace(data, classes=to_object_array(list(pairs)), labels=labels)


def _drop_metadata(statistics: TableStatistics) -> TableStatistics:
    return replace(statistics, transforms=IDENTITY_TRANSFORM, design=None)


def _build_empty_statistics(statistics: TableStatistics) -> TableStatistics:
    empty = {encoding: sums.map(lambda array: array[:0]) for encoding, sums in statistics.by_encoding.items()}
    return TableStatistics(to_object_array([]), np.zeros(0), empty, statistics.width, statistics.names)


def _build_zero_effects(statistics: TableStatistics) -> GroupEffects:
    zeros = {encoding: Counts(np.zeros(sums.shape)) for encoding, sums in statistics.by_encoding.items()}
    group_counts = np.zeros(len(statistics.classes))
    return GroupEffects(statistics.classes, group_counts, zeros, statistics.width, statistics.names)


def _choose_bin_count(statistics: TableStatistics) -> int:
    """Return a power of two, so that a growing model can fold its bins."""
    value_count = len(statistics.classes) * sum(encoding.layout.size for encoding in statistics.by_encoding)
    bin_count = 2 ** np.floor(np.log2(_MAX_BINNED_VALUE_COUNT / (value_count + 1)))
    return int(np.clip(bin_count, _MIN_BIN_COUNT, _MAX_BIN_COUNT))


def _fold_bins(binned: TableStatistics, bin_count: int) -> TableStatistics:
    members = defaultdict(list)
    for index, (label, bin_index) in enumerate(binned.classes.tolist()):
        members[label, bin_index % bin_count].append(index)
    if len(members) == len(binned.classes):
        return binned
    index_lists = list(members.values())
    return replace(
        binned,
        classes=to_object_array(list(members)),
        class_counts=np.array([binned.class_counts[indices].sum() for indices in index_lists]),
        by_encoding={
            encoding: sums.pool_classes(index_lists) for encoding, sums in binned.by_encoding.items()
        },
    )
