"""The basis functions φ of the columns. Each is continuous in a number, and zero where it is missing."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_nb.calibration.constants import MAX_BLOCK_SIZE, MAX_KNOT_COUNT, SCORE_LIMIT
from bayes_nb.calibration.encodings import PERIOD_DAYS, Harmonics, Ranks
from bayes_nb.calibration.topics import Topics
from bayes_nb.data.categories import Categories
from bayes_nb.data.disclosure import find_common_values, find_small_columns
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.marginals import MIN_BIN_SIZE
from bayes_nb.data.numbers import Days
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_sources, require_valid
from bayes_nb.families.categorical import MISSING
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.special import divide_safely


class Block(IntEnum):
    """The type of a feature. Each type has its own prior variance."""

    LINEAR = 0
    RAMP = 1
    LEVEL = 2
    MISSING = 3
    CYCLE = 4
    TOPIC = 5
    PRODUCT = 6


class Segments(NamedTuple):
    """Summands: `slope` · (clip(value, `low`, `high`) - low), or `slope` if low = high = value."""

    value_index: np.ndarray
    block: np.ndarray
    number: np.ndarray  # distinguishes the features of one value and block
    low: np.ndarray
    high: np.ndarray
    slope: np.ndarray


@dataclass(frozen=True, eq=False)
class Basis:
    """Features of the values that `compute_values` returns.

    Feature f reads value `value_indices[f]`. It is the sum of the `segments` (low, high, slope) from
    `bounds[f]` to `bounds[f + 1]`, less `centres[f]`. Then come the products of `pairs` of features. The
    missing indicators are used only in rows with at most `max_missing_count` missing values.
    """

    sources: tuple[Encoding, ...]
    value_indices: np.ndarray
    blocks: np.ndarray
    bounds: np.ndarray
    segments: np.ndarray
    centres: np.ndarray
    pairs: np.ndarray
    max_missing_count: int

    def __len__(self) -> int:
        return len(self.blocks) + len(self.pairs)

    @cached_property
    def all_blocks(self) -> np.ndarray:
        return np.append(self.blocks, np.full(len(self.pairs), Block.PRODUCT))

    @cached_property
    def value_columns(self) -> np.ndarray:
        """The table's column of each value of the sources, and then of each missing indicator."""
        columns = [source.columns[_index_source_columns(source)] for source in self.sources]
        return np.concatenate([*columns, self.indicator_columns])

    @cached_property
    def indicator_columns(self) -> np.ndarray:
        sources = (source.columns for source in self.sources if not isinstance(source, Topics))
        return np.unique(np.concatenate([np.zeros(0, dtype=int), *sources]))

    @cached_property
    def columns(self) -> np.ndarray:
        """The table's two columns of each feature, (features, 2). They differ only in a product."""
        single = self.value_columns[self.value_indices]
        return np.vstack([np.column_stack([single, single]), single[self.pairs]])

    @cached_property
    def groups(self) -> np.ndarray:
        """For each feature, the index of the variance τ² that it shares with its block in its column."""
        source_columns = [_index_source_columns(source) for source in self.sources]
        is_first = np.concatenate(
            [np.zeros(0), *(np.diff(indices, prepend=-1) for indices in source_columns)]
        )
        column_ids = np.cumsum(np.append(is_first, np.ones(len(self.indicator_columns))))[self.value_indices]
        column_ids = np.vstack([np.column_stack([column_ids, column_ids]), column_ids[self.pairs]]).astype(
            np.int64
        )
        size = len(self.value_columns) + 1
        keys = (self.all_blocks * size + column_ids[:, 0]) * size + column_ids[:, 1]
        return np.unique(keys, return_inverse=True)[1]

    @cached_property
    def main_indices(self) -> np.ndarray:
        """The features that describe a row without redundancy: levels, and each number's normal score."""
        is_first = np.diff(self.value_indices, prepend=-1) > 0
        return np.flatnonzero((self.blocks == Block.LEVEL) | (is_first & (self.blocks == Block.LINEAR)))

    def find_missing(self, table: Table) -> np.ndarray:
        """Return which values no source can read, (rows, `indicator_columns`)."""
        is_missing = np.ones((len(self.indicator_columns), len(table)), dtype=bool)
        for source in self.sources:
            indices = np.searchsorted(self.indicator_columns, source.columns)
            if source.has_levels:
                is_missing[indices] &= source.encode_indices(table).T == MISSING
            elif not isinstance(source, Topics | Harmonics):
                is_missing[indices] &= np.isnan(source.encode_dense(table)).T
        return is_missing.T

    def compute_values(
        self, table: Table, is_missing: np.ndarray, unclipped: Table | None = None
    ) -> np.ndarray:
        """Return the sources' numbers and level codes, and then the missing indicators. NaN is no evidence.

        A cycle goes on beyond the training range, so it is read from the `unclipped` table.
        """
        parts = [np.zeros((len(table), 0))]
        for source in self.sources:
            if source.has_levels:
                codes = source.encode_indices(table)
                parts.append(np.where(codes < 0, np.nan, codes))
            else:
                parts.append(
                    source.encode_dense(unclipped or table if isinstance(source, Harmonics) else table)
                )
        is_usual = is_missing.sum(axis=1, keepdims=True) <= self.max_missing_count
        return np.hstack([*parts, np.where(is_usual, is_missing, np.nan)])

    def find_known(self, values: np.ndarray) -> np.ndarray:
        """Return which rows have any usable value."""
        return ~np.isnan(values[:, : self._source_value_count]).all(axis=1)

    def find_absent(self, values: np.ndarray, width: int) -> np.ndarray:
        """Return which of a table's columns are missing, unseen or skipped in `values`, (rows, width)."""
        count = self._source_value_count
        present_counts = sum_by_index(self.value_columns[:count], 1.0 * ~np.isnan(values[:, :count].T), width)
        return (present_counts.T == 0) & np.isin(np.arange(width), self.indicator_columns)

    @property
    def _source_value_count(self) -> int:
        return len(self.value_columns) - len(self.indicator_columns)

    def compute_features(self, values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """Return the offsets' feature, which is `is_known`, and then φ, (rows, 1 + features)."""
        features = _evaluate(values, self.value_indices, self.bounds, self.segments, self.centres, self.pairs)
        features[:, 0] = is_known
        return features

    def validate(self, width: int) -> None:
        check_sources(self.sources, width)
        name = "the basis"
        check_array(self.value_indices, name, "i", (None,), 0, len(self.value_columns) - 1)
        shape = self.value_indices.shape
        check_array(self.blocks, name, "i", shape, 0, Block.TOPIC)
        check_array(self.centres, name, "f", shape)
        check_array(self.segments, name, "f", (None, 3))
        check_array(self.bounds, name, "i", (shape[0] + 1,), 0, len(self.segments))
        check_array(self.pairs, name, "i", (None, 2), 0, shape[0] - 1)
        require_valid(isinstance(self.max_missing_count, int), name)


def _index_source_columns(source: Encoding) -> np.ndarray:
    """Return the index in `source.columns` of each of the source's values."""
    return np.arange(len(source.columns)) if source.has_levels else source.layout.column_indices


def build_basis(encodings: list[Encoding], table: Table, weights: np.ndarray, use_missing: bool) -> Basis:
    """Return the basis of the columns of `encodings`, centred on these rows. No label is used."""
    indices = np.zeros(0, dtype=int)
    basis = Basis(
        _list_sources(encodings, table),
        value_indices=indices,
        blocks=indices,
        bounds=np.zeros(1, dtype=int),
        segments=np.zeros((0, 3)),
        centres=np.zeros(0),
        pairs=indices.reshape(0, 2),
        max_missing_count=table.width,
    )
    is_missing = basis.find_missing(table)
    values = basis.compute_values(table, is_missing)
    segments = _list_segments(basis.sources, values, use_missing)
    keys = np.column_stack(segments[:3])
    starts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    basis = replace(
        basis,
        value_indices=segments.value_index[starts],
        blocks=segments.block[starts],
        bounds=np.append(starts, len(keys)),
        segments=np.column_stack(segments[3:]),
        centres=np.zeros(len(starts)),
        max_missing_count=int(is_missing.sum(axis=1).max()),
    )
    present_weights = (weights @ ~np.isnan(values))[basis.value_indices]
    totals = weights @ basis.compute_features(values, basis.find_known(values))
    return replace(basis, centres=divide_safely(totals[1:], present_weights))


def _list_sources(encodings: list[Encoding], table: Table) -> tuple[Encoding, ...]:
    sources: list[Encoding] = []
    for encoding in encodings:
        if not encoding.is_auxiliary:
            sources.append(encoding.untransformed)
        if type(encoding) is Categories and (ranks := Ranks.from_categories(encoding, table)):
            sources.append(ranks)
        if isinstance(encoding, Days):
            sources += [Harmonics(encoding.family, encoding.columns, encoding, days) for days in PERIOD_DAYS]
    return tuple(sources)


def _list_segments(sources: tuple[Encoding, ...], values: np.ndarray, use_missing: bool) -> Segments:
    """Return the segments of all values that vary, in the order of their features."""
    varies = np.fmin.reduce(values) < np.fmax.reduce(values)
    ramp_count = max(2, 2 * MAX_BLOCK_SIZE // max(int(varies.sum()), 1))
    parts = [_build_segments(np.zeros((0, 1), dtype=int), Block.LINEAR, 0, 0.0, 0.0, 0.0)]
    start = 0
    for source in sources:
        stop = start + len(_index_source_columns(source))
        indices = start + np.flatnonzero(varies[start:stop])
        if source.has_levels:
            parts += [_build_level_segments(index, values[:, index]) for index in indices.tolist()]
        elif isinstance(source, Harmonics):
            parts.append(_build_segments(indices, Block.CYCLE, 0, -1.0, 1.0, 1.0))
        elif isinstance(source, Topics):
            layout = source.layout
            sizes = np.diff(layout.starts, append=layout.size)
            norms = np.sqrt(sizes[layout.column_indices[indices - start]])
            parts.append(_build_segments(indices, Block.TOPIC, 0, -norms, norms, 1 / norms))
        elif len(indices := indices[~find_small_columns(values[:, indices])]):
            parts += _build_number_segments(indices, values[:, indices], ramp_count)
        start = stop
    if use_missing:
        parts.append(_build_segments(start + np.flatnonzero(varies[start:]), Block.MISSING, 0, 1.0, 1.0, 2.0))
    segments = Segments(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort(segments[2::-1])
    order = order[segments.slope[order] > 0]
    return Segments(*(field[order] for field in segments))


def _build_segments(*fields: np.ndarray | float) -> Segments:
    return Segments(*(field.ravel() for field in np.broadcast_arrays(*fields)))


def _build_level_segments(index: int, codes: np.ndarray) -> Segments:
    """Return indicators of the most frequent levels, scaled so that any two levels are a distance 2 apart."""
    levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    if len(levels) == 2:  # one indicator determines the other
        return _build_segments(index, Block.LEVEL, 0, levels[1], levels[1], 2.0)
    levels = levels[np.argsort(-counts, kind="stable")[: 2 * MAX_KNOT_COUNT]]
    return _build_segments(index, Block.LEVEL, levels.astype(int), levels, levels, np.sqrt(2))


def _build_number_segments(indices: np.ndarray, values: np.ndarray, ramp_count: int) -> list[Segments]:
    """Return a normal score, a clipped standard score, and ramps with a random-walk prior in the former."""
    knots, scores = _compute_knots(values)
    ramp_knots = np.unique(np.linspace(0, len(knots) - 1, ramp_count + 1).round().astype(int))
    ramps = _build_ramps(indices, Block.RAMP, knots[ramp_knots], np.sqrt(np.diff(scores[ramp_knots], axis=0)))
    with np.errstate(over="ignore"):
        mean = np.nanmean(values, axis=0)
        margin = SCORE_LIMIT * np.nanstd(values, axis=0)
    limits = np.array([mean - margin, mean + margin])
    scale = np.sqrt(0.5)  # the two linear features have the variance of one
    normal_score = _build_ramps(indices, Block.LINEAR, knots, scale * np.diff(scores, axis=0))
    standard_score = _build_ramps(indices, Block.LINEAR, limits, scale * 2 * SCORE_LIMIT)
    return [
        normal_score._replace(number=0 * normal_score.number),
        standard_score._replace(number=standard_score.number + 1),
        ramps,
    ]


def _build_ramps(indices: np.ndarray, block: Block, knots: np.ndarray, heights: np.ndarray) -> Segments:
    """Return segments that rise by `heights` between successive `knots`, (knots, columns)."""
    widths = np.diff(knots, axis=0)
    slopes = divide_safely(heights, widths * (widths > 1e-300))
    return _build_segments(indices, block, np.arange(len(widths))[:, None], knots[:-1], knots[1:], slopes)


def _compute_knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles at equally spaced normal scores, and the scores of their mid-ranks, (knots, columns).

    Each knot is the mean of several neighbouring values, so that it discloses no row. Where they include a
    common value, the mean would disclose the others, so only the common ones are averaged.
    """
    ordered = np.sort(values, axis=0)
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    knot_count = int(np.clip(np.sqrt(len(values)), 2, MAX_KNOT_COUNT))
    levels = ndtr(np.linspace(-SCORE_LIMIT, SCORE_LIMIT, knot_count))[:, None]
    # Windows do not overlap, or the difference of two knots would be that of two rows.
    window_count = np.maximum(counts // MIN_BIN_SIZE, 1)
    window = (levels * window_count).astype(int)
    first = (window * counts / window_count).round().astype(int)
    sizes = ((window + 1) * counts / window_count).round().astype(int) - first
    offsets = np.arange(2 * MIN_BIN_SIZE)[:, None, None]
    indices = first + np.minimum(offsets, sizes - 1), np.arange(len(counts))
    is_common = find_common_values(ordered)[indices]
    is_averaged = (offsets < sizes) & (is_common | ~is_common.any(axis=0))
    members = ordered[indices]
    lowest = members.min(axis=0, where=is_averaged, initial=np.inf)
    knots = lowest + (members - lowest).mean(axis=0, where=is_averaged)
    rounding = 1e-6 * np.ptp(knots, axis=0)
    below = np.array([np.count_nonzero(values < row - rounding, axis=0) for row in knots])
    at_most = np.array([np.count_nonzero(values <= row + rounding, axis=0) for row in knots])
    return knots, ndtri((below + at_most + 1) / (2 * counts + 2))


@kernel
def _evaluate(
    values: np.ndarray,
    value_indices: np.ndarray,
    bounds: np.ndarray,
    segments: np.ndarray,
    centres: np.ndarray,
    pairs: np.ndarray,
) -> np.ndarray:
    count = len(centres)
    features = np.empty((len(values), 1 + count + len(pairs)))
    for i in range(len(values)):
        for f in range(count):
            value = values[i, np.uint64(value_indices[f])]
            total = -centres[f]
            for s in range(np.uint64(bounds[f]), np.uint64(bounds[f + 1])):
                low = segments[s, 0]
                high = segments[s, 1]
                rise = 1.0 * (value == low) if low == high else min(max(value, low), high) - low
                total += segments[s, 2] * rise
            features[i, 1 + f] = total if value == value else 0.0
        for p in range(len(pairs)):
            features[i, 1 + count + p] = features[i, 1 + pairs[p, 0]] * features[i, 1 + pairs[p, 1]]
    return features
