"""Assigns indices to distinct integer sequences, without creating a Python object for each.

A word is a sequence of code points and an n-gram is a sequence of word indices, so one table serves both.
"""

from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np

from bayes_nb.numerics.compiled import kernel

NOT_FOUND = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD_BITS = np.uint64(32)
_LOW_BITS_MASK = 0xFFFFFFFF
_GROWN_CAPACITY = 1 << 15  # a table that exceeds its initial capacity probably holds a corpus


class Spans(NamedTuple):
    """Sequence i is `symbols[starts[i]:stops[i]]`. Sequences may overlap."""

    symbols: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def from_bounds(cls, symbols: np.ndarray, bounds: np.ndarray) -> Self:
        return cls(symbols, bounds[:-1], bounds[1:])

    def select_spans(self, selection: np.ndarray) -> Spans:
        return Spans(self.symbols, self.starts[selection], self.stops[selection])


def compute_bounds(items: list) -> np.ndarray:
    """Return the start of each item in their concatenation, followed by the total length."""
    return np.fromiter(chain([0], map(len, items)), np.int64, len(items) + 1).cumsum()


def to_code_points(strings: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated code points of `strings`, and their bounds."""
    encoded = bytearray("".join(strings), "utf-32-le", "surrogatepass")
    return np.frombuffer(encoded, "<u4"), compute_bounds(strings)


def to_strings(code_points: np.ndarray, bounds: np.ndarray) -> list[str]:
    joined = _decode_code_points(code_points)
    return [joined[start:stop] for start, stop in pairwise(bounds.tolist())]


def to_words(spans: Spans) -> list[str]:
    """Return the sequences as strings, faster than `to_strings`. Each must be non-empty and have no space."""
    return _decode_code_points(_join_with_spaces(*spans)).split()


def _decode_code_points(code_points: np.ndarray) -> str:
    return code_points.tobytes().decode("utf-32-le", "surrogatepass")


class SequenceTable:
    """A hash table that indexes sequences in order of first appearance. Only `add_sequences` mutates it."""

    def __init__(self, capacity: int = 128) -> None:
        capacity = 1 << max(capacity - 1, 1).bit_length()
        self._count = 0
        self._symbols = np.empty(8 * capacity, np.uint32)
        self._bounds = np.zeros(capacity + 1, np.int64)
        # An occupied bucket holds hash << 32 | (sequence index + 1).
        self._buckets = np.zeros(2 * capacity, np.int64)

    @classmethod
    def from_arrays(cls, symbols: np.ndarray, bounds: np.ndarray) -> Self:
        table = cls(len(bounds))
        table.add_sequences(Spans.from_bounds(symbols, bounds))
        return table

    def __len__(self) -> int:
        return self._count

    def get_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the concatenated sequences and of their bounds."""
        return self._symbols[: self._bounds[self._count]], self._bounds[: self._count + 1]

    def find_sequences(self, spans: Spans) -> np.ndarray:
        """Return the index of each sequence, or `NOT_FOUND`."""
        indices = np.empty(len(spans.starts), np.int32)
        _look_up_sequences(*spans, indices, 0, self._buckets, self._symbols, self._bounds, self._count, False)
        return indices

    def add_sequences(self, spans: Spans) -> np.ndarray:
        """Return the index of each sequence, inserting the new ones."""
        indices = np.empty(len(spans.starts), np.int32)
        position = 0
        while True:
            position, self._count = _look_up_sequences(
                *spans, indices, position, self._buckets, self._symbols, self._bounds, self._count, True
            )
            if position == len(indices):
                return indices
            self._grow_storage(spans.stops[position] - spans.starts[position])

    def _grow_storage(self, length: int) -> None:
        symbols, bounds = self.get_arrays()
        if len(symbols) + length > len(self._symbols):
            self._symbols = _enlarge_array(symbols, max(2 * (len(symbols) + length), 8 * _GROWN_CAPACITY))
        if len(bounds) == len(self._bounds):
            capacity = max(2 * self._count, _GROWN_CAPACITY)
            self._bounds = _enlarge_array(bounds, capacity + 1)
            old_buckets = self._buckets
            self._buckets = np.zeros(2 * capacity, np.int64)
            _rehash_buckets(old_buckets, self._buckets)


def _enlarge_array(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _join_with_spaces(symbols: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    size = len(starts)
    for i in range(len(starts)):
        size += stops[i] - starts[i]
    joined = np.empty(size, np.uint32)
    offset = 0
    for i in range(len(starts)):
        for source in range(starts[i], stops[i]):
            joined[offset] = symbols[source]
            offset += 1
        joined[offset] = 0x20
        offset += 1
    return joined


@kernel
def _look_up_sequences(
    symbols: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    first: int,
    buckets: np.ndarray,
    stored: np.ndarray,
    bounds: np.ndarray,
    count: int,
    insert_missing: bool,
) -> tuple[int, int]:
    """Fill `indices[first:]` until the table is full. Return the next position and the sequence count."""
    mask = len(buckets) - 1
    for i in range(first, len(starts)):
        start = starts[i]
        length = stops[i] - starts[i]
        state = _HASH_MULTIPLIER
        for j in range(length):  # unsigned indices avoid Numba's negative-index check
            state = (state ^ (state >> _HALF_WORD_BITS) ^ symbols[np.uint64(start + j)]) * _HASH_MULTIPLIER
        hashed = np.int64(state >> _HALF_WORD_BITS) >> 1
        bucket = hashed & mask
        index = NOT_FOUND
        while buckets[bucket]:
            if buckets[bucket] >> 32 == hashed:
                candidate = (buckets[bucket] & _LOW_BITS_MASK) - 1
                offset = bounds[candidate]
                if bounds[candidate + 1] - offset == length:
                    j = 0
                    while j < length and stored[np.uint64(offset + j)] == symbols[np.uint64(start + j)]:
                        j += 1
                    if j == length:
                        index = candidate
                        break
            bucket = (bucket + 1) & mask
        if index == NOT_FOUND and insert_missing:
            offset = bounds[count]
            if count + 1 == len(bounds) or offset + length > len(stored):
                return i, count
            for j in range(length):
                stored[np.uint64(offset + j)] = symbols[np.uint64(start + j)]
            index = count
            count += 1
            bounds[count] = offset + length
            buckets[bucket] = hashed << 32 | count
        indices[i] = index
    return len(starts), count


@kernel
def _rehash_buckets(old_buckets: np.ndarray, new_buckets: np.ndarray) -> None:
    mask = len(new_buckets) - 1
    for entry in old_buckets:
        if entry:
            bucket = (entry >> 32) & mask
            while new_buckets[bucket]:
                bucket = (bucket + 1) & mask
            new_buckets[bucket] = entry
