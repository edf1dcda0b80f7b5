"""One column of a sketch: its histogram, values drawn from it, and their terms in cross products."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from bayes_nb.data import columns, sentinels
from bayes_nb.data.columns import CodedColumn, Column
from bayes_nb.data.disclosure import MIN_SUMMARY_SIZE, find_common_values, is_too_small
from bayes_nb.data.numbers import MICROSECONDS_PER_DAY
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.special import divide_safely

MIN_BIN_SIZE = MIN_SUMMARY_SIZE  # rows
_MAX_BIN_COUNT = 100
_MIN_NORMALITY = 0.9  # a correlation with the normal scores
_NO_COUNTS = np.zeros((0, 0), dtype=np.int32)


class BinnedValues(NamedTuple):
    """The bin of each value, and its offset from the bin's centre.

    In a logarithmic bin that is centre × log(value / centre), so no outlier dominates the cross products.
    """

    bins: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class Histogram:
    """One column in bins, with `counts` (subclasses, bins). `centres` is a column with a value for each bin.

    `spread` is the standard deviation in each bin; of the logarithms in a bin that is `logarithmic`. Levels
    have none. `lowest`, `whole` and `time_type` restrict the values that are drawn.
    """

    centres: Column
    counts: np.ndarray
    sd: np.ndarray | None = None
    logarithmic: np.ndarray | None = None
    lower_bound: float = -np.inf
    is_integral: bool = False
    time_type: str | None = None

    @property
    def term_count(self) -> int:
        """One for each level; or one each for low, high and missing numbers."""
        return len(self.centres) if self.sd is None else 2 + int(np.isnan(np.asarray(self.centres)).any())

    def count_rows(self, binned: BinnedValues, subclasses: np.ndarray, subclass_count: int) -> Self:
        bin_count = len(self.centres)
        counts = np.bincount(subclasses * bin_count + binned.bins, minlength=subclass_count * bin_count)
        return replace(self, counts=counts.reshape(-1, bin_count).astype(np.int32))

    def draw_column(self, rng: np.random.Generator) -> tuple[Column, BinnedValues]:
        """Return a column with exactly these counts, ordered by subclass and shuffled within each."""
        flat_indices = np.repeat(np.arange(self.counts.size), self.counts.ravel())
        subclasses, bins = np.divmod(flat_indices, len(self.centres))
        bins = bins[np.lexsort((rng.random(len(bins)), subclasses))]
        if self.sd is None or self.logarithmic is None:
            return self.centres[bins], BinnedValues(bins, np.zeros(len(bins)))
        values = np.asarray(self.centres)[bins]
        varied = np.flatnonzero(self.sd[bins])
        centre = values[varied]
        noise = self.sd[bins[varied]] * rng.uniform(-1, 1, len(varied)) * 3**0.5
        is_logarithmic = self.logarithmic[bins[varied]]
        offsets = np.zeros(len(bins))
        drawn = np.maximum(
            np.where(is_logarithmic, centre * np.exp(noise * is_logarithmic), centre + noise),
            self.lower_bound,
        )
        values[varied] = drawn.round() if self.is_integral else drawn
        offsets[varied] = np.where(is_logarithmic, centre * noise, noise)
        column = values if self.time_type is None else (values * MICROSECONDS_PER_DAY).astype(self.time_type)
        return column, BinnedValues(bins, offsets)


@dataclass(frozen=True, eq=False)
class TermTable:
    """How a column enters the cross products of each group of rows. The first three are (groups, bins).

    A level has a `term` of its own. A number has a score, with a term for either sign: its bin's `value`,
    plus a `slope` times its offset from the centre. Each term has a mean square of 1, and its nonzero values
    have the size `magnitude`, (groups, terms).
    """

    term: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    magnitude: np.ndarray

    @classmethod
    def from_histogram(cls, histogram: Histogram, counts: np.ndarray, term_count: int) -> Self:
        """Build the terms from the `counts` of each group. Rare levels share the last term."""
        proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        if histogram.sd is None or histogram.logarithmic is None:
            term = np.minimum(np.argsort(np.argsort(-proportions, kind="stable")), term_count - 1)
            value = np.ones(term.shape)
            slope = np.zeros(term.shape)
            sd = np.zeros(1)
        else:
            is_missing = np.isnan(centres := np.asarray(histogram.centres))
            score, slope = _compute_bin_scores(
                np.where(is_missing, np.nanmax(centres, initial=1), centres), proportions * ~is_missing
            )
            term = np.where(is_missing, 2, score > 0)
            value = np.where(is_missing, 1, score)
            sd = histogram.sd * np.where(histogram.logarithmic, centres, 1)
        flat_indices = np.arange(len(counts))[:, None] * term_count + term
        mass, squares = (
            np.bincount(flat_indices.ravel(), (proportions * factor).ravel(), len(counts) * term_count)
            for factor in (1, value**2 + (slope * sd) ** 2)
        )
        scale = np.maximum(squares, 1e-6)[flat_indices] ** -0.5
        return cls(term, value * scale, slope * scale, np.maximum(mass, 1e-6).reshape(-1, term_count) ** -0.5)

    def __call__(self, binned: BinnedValues, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the term of each binned value, and its value in that term."""
        flat_indices = groups * self.term.shape[1] + binned.bins
        values = self.value.take(flat_indices) + self.slope.take(flat_indices) * binned.offsets
        return self.term.take(flat_indices), values


def _compute_bin_scores(centres: np.ndarray, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's standard scores of the bins, and their slopes, on a roughly normal scale.

    That is the original or the logarithmic scale. Ranks, which lose the distances, are the fallback.
    """
    proportions = divide_safely(proportions, proportions.sum(axis=1, keepdims=True))
    order = np.argsort(centres)
    below = (np.cumsum(proportions[:, order], axis=1))[:, np.argsort(order)] - proportions / 2
    ranks = ndtri(np.clip(below, 1e-9, 1 - 1e-9))
    size = np.abs(centres).max() + 1e-100
    scales = [(ranks, 0.0), (centres / size, 1 / size)]
    if centres.min() > 1e-280:  # so that the slopes stay finite
        scales.append((np.log(centres), 1 / centres))
    scores, slopes = (
        np.array([np.broadcast_to(array, proportions.shape) for array in candidates])
        for candidates in zip(*scales, strict=True)
    )
    scores -= np.vecdot(scores, proportions)[..., None]
    varies = np.count_nonzero(proportions, axis=1) > 1
    precision = divide_safely(varies, np.sqrt(np.vecdot(scores**2, proportions)))[..., None]
    scores = scores * precision
    slopes = slopes * precision
    normality = np.vecdot(scores * scores[0], proportions)
    normality[0] = _MIN_NORMALITY
    best = normality.argmax(axis=0), np.arange(len(proportions))
    return scores[best], slopes[best]


def bin_levels(column: Column) -> tuple[Histogram, BinnedValues]:
    """Return a bin for each level, sorted so that their order discloses nothing of the first rows."""
    coded = columns.factorize_column(column).drop_unused_levels()
    order = np.argsort([str(level) for level in coded.levels], kind="stable")
    codes = np.append(np.argsort(order), -1)[coded.codes]
    _, first, bins = np.unique(codes, return_index=True, return_inverse=True)
    if isinstance(column, CodedColumn):
        column = CodedColumn(coded.levels[order], codes, column.declared, column.order)
    return Histogram(column[first], _NO_COUNTS), BinnedValues(bins, np.zeros(len(bins)))


def bin_numbers(column: Column) -> tuple[Histogram, BinnedValues]:
    """Return bins of about equal size, each described by its mean and standard deviation."""
    values = columns.as_numbers(column, None).astype(float)
    # A value that later rows may show to be a sentinel must not be averaged with measurements.
    present = ~np.isnan(values) & ~np.isin(values, sentinels.find_possible_sentinels(values))
    if is_too_small(present.sum()):
        values[present] = np.nan
        present[:] = False
    bins = np.empty(len(values), dtype=np.intp)
    distinct, inverse, repeats = np.unique(values[present], return_inverse=True, return_counts=True)
    # A common value takes only one bin.
    capped_count = np.minimum(repeats, len(inverse) // _MAX_BIN_COUNT).sum()
    bin_indices = _assign_bins(repeats, max(MIN_BIN_SIZE, int(capped_count) // _MAX_BIN_COUNT))
    is_common = np.zeros(len(distinct), dtype=bool)
    is_common[inverse] = find_common_values(np.where(present, values, np.nan)[:, None])[present, 0]
    distinct = _absorb_rare_values(distinct, repeats, bin_indices, is_common)
    starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))
    minima = distinct[starts]
    sizes = np.bincount(bin_indices, repeats)
    scaled = np.log(distinct, out=distinct.copy(), where=minima[bin_indices] > 0)
    mean = np.bincount(bin_indices, repeats * scaled) / sizes
    deviations = scaled - mean[bin_indices]
    sd = np.sqrt(np.bincount(bin_indices, repeats * deviations**2) / sizes)
    centres = np.exp(mean, out=mean.copy(), where=minima > 0)
    is_constant = np.bincount(bin_indices, distinct != minima[bin_indices]) == 0
    offsets = np.zeros(len(values))
    offsets[present] = (deviations * (np.where(minima > 0, centres, 1) * ~is_constant)[bin_indices])[inverse]
    # Each sentinel and missing value gets a bin. A NaN may carry a sentinel as payload, so bits are compared.
    special_bits, special_indices = np.unique(values[~present].view(np.uint64), return_inverse=True)
    bins[present] = bin_indices[inverse]
    bins[~present] = len(starts) + special_indices
    centres = np.append(np.where(is_constant, minima, centres), special_bits.view(float))
    is_time = not isinstance(column, CodedColumn) and column.dtype.kind in "mM"
    histogram = Histogram(
        centres,
        _NO_COUNTS,
        np.pad(sd * ~is_constant, (0, len(special_bits))),
        np.pad(minima > 0, (0, len(special_bits))),
        0.0 if (distinct >= 0).all() else -np.inf,
        not (distinct % 1).any(),
        str(np.asarray(column).dtype) if is_time else None,
    )
    return histogram, BinnedValues(bins, offsets)


def _absorb_rare_values(
    distinct: np.ndarray, repeats: np.ndarray, bins: np.ndarray, is_common: np.ndarray
) -> np.ndarray:
    """Return `distinct`, where a bin with a common value and too few others has only the common one."""
    common_values = np.full(len(distinct), np.nan)
    common_values[bins[is_common]] = distinct[is_common]
    is_absorbed = is_too_small(np.bincount(bins, repeats * ~is_common))[bins] & ~is_common
    return np.where(is_absorbed & ~np.isnan(common_values[bins]), common_values[bins], distinct)


@kernel
def _assign_bins(repeats: np.ndarray, size: int) -> np.ndarray:
    """Return the bin of each distinct value: bins of about `size` rows, or of one value that fills it."""
    bins = np.empty(len(repeats), dtype=np.intp)
    current = filled = 0
    for i in range(len(repeats)):
        if filled >= size or (repeats[i] >= size and filled >= MIN_BIN_SIZE):
            current += 1
            filled = 0
        bins[i] = current
        filled += repeats[i]
    return np.minimum(bins, max(current - 1, 0)) if filled < MIN_BIN_SIZE else bins
