"""Sentinel values among numbers: codes such as 999 or -1, and words such as "<LOD".

A sentinel value is no measurement, but may be informative. It becomes a tagged missing value, as in Stata and
R's haven: a NaN whose payload identifies it. Code that reads numbers skips it like any other missing value.
"""

import re
import zlib
from collections.abc import Iterable

import numpy as np

type Sentinel = int | float | str

_SENTINEL_PATTERN = re.compile(r"-[1-9]|9|-?(9+[6-9]|9{2,}\.9+|8{2,}|7{2,}|6{3,})|-1000+")
_MAX_SENTINEL_COUNT = 4  # at either end
_MIN_ROW_COUNT = 15
_MIN_REPEAT_COUNT = 3  # from which a value is a point mass, and no single outlier
_NAN_BITS = np.array(np.nan).view(np.uint64)


def compute_tags(sentinels: Iterable[Sentinel]) -> np.ndarray:
    """Return a NaN for each of the `sentinels`. It depends on the value alone, so that batches agree."""
    payloads = np.array([zlib.crc32(str(sentinel).encode()) for sentinel in sentinels], np.uint64)
    return (_NAN_BITS | payloads).view(float)


def find_tag_indices(values: np.ndarray, sentinels: Iterable[Sentinel]) -> np.ndarray:
    """Return, for each value, the index of the sentinel that it is tagged with, or -1."""
    bits = np.asarray(values, dtype=float).view(np.uint64)
    indices = np.full(len(values), -1)
    for index, tag in enumerate(compute_tags(sentinels).view(np.uint64)):
        indices[bits == tag] = index
    return indices


def find_sentinels(values: np.ndarray, labels: np.ndarray | None = None) -> tuple[Sentinel, ...]:
    """Return the conventional sentinels that lie at either end of `values`, separated from the rest.

    A value is no sentinel if the classes that hold it hold nothing else: it is then their measurement.
    """
    if len(values) < _MIN_ROW_COUNT or not (
        is_sentinel(np.fmin.reduce(values)) or is_sentinel(np.fmax.reduce(values))
    ):
        return ()
    distinct, counts = np.unique(values[np.isfinite(values)].astype(float), return_counts=True)
    # Each end is judged without the candidates at the other.
    low_count = _count_candidates(distinct)
    high_count = _count_candidates(distinct[::-1])
    stop = len(distinct) - high_count
    sentinels = [
        *_find_separated_values(distinct[:stop], counts[:stop], low_count),
        *_find_separated_values(distinct[low_count:][::-1], counts[low_count:][::-1], high_count),
    ]
    if labels is not None:
        sentinels = [
            value for value in sentinels if np.isin(labels[values == value], labels[values != value]).any()
        ]
    return tuple(int(value) if value.is_integer() else float(value) for value in sorted(sentinels))


def find_possible_sentinels(values: np.ndarray) -> tuple[Sentinel, ...]:
    """Return the sentinels that would be found in more rows of the same `values`."""
    return find_sentinels(
        np.repeat(values, max(_MIN_REPEAT_COUNT, _MIN_ROW_COUNT // max(len(values), 1) + 1))
    )


def is_sentinel(value: float) -> bool:
    """Return True if `value` is a conventional sentinel for a missing value."""
    return bool(_SENTINEL_PATTERN.fullmatch(f"{float(value):.15g}"))


def _count_candidates(ordered: np.ndarray) -> int:
    """Return the number of conventional sentinels at the start of `ordered`."""
    is_candidate = [is_sentinel(value) for value in ordered[: min(_MAX_SENTINEL_COUNT, len(ordered) // 2)]]
    return [*is_candidate, False].index(False)


def _find_separated_values(ordered: np.ndarray, counts: np.ndarray, max_length: int) -> np.ndarray:
    """Return the longest prefix of `ordered`, up to `max_length` values, that is separated from the rest."""
    for length in range(max_length, 0, -1):
        prefix, rest = np.split(ordered, [length])
        if len(rest) < 2:
            continue
        row_count = counts[:length].sum()
        is_repeated = row_count >= _MIN_REPEAT_COUNT
        distance = abs(rest[0] - prefix[-1])
        max_step = np.abs(np.diff(rest)).max()
        median = rest[np.searchsorted(np.cumsum(counts[length:]), counts[length:].sum() / 2)]
        # A single value must lie far beyond the tail. A point mass need only be separated from it.
        is_far = distance > 3 * max_step and distance > (0.25 if is_repeated else 3) * abs(rest[0] - median)
        # Among non-negative amounts, a negative number is invalid at any distance.
        is_negative = prefix.max() < 0 <= rest.min() and len(rest) > 2
        is_spike = is_repeated and row_count > 2 * counts[length] and len(rest) > 10
        if is_far or (is_negative and (rest[0] >= 1 or is_spike)):
            return prefix
    return ordered[:0]
