"""N-grams as windows over rows of word indices."""

import numpy as np

from bayes_nb.numerics.compiled import kernel
from bayes_nb.text.sequences import SequenceTable, Spans
from bayes_nb.text.vocabulary import CHARACTER_OFFSET

_SPACE = CHARACTER_OFFSET + ord(" ")
_EMPTY_RANGE = (1, 0)


def build_ngrams(
    word_indices: np.ndarray,
    bounds: np.ndarray,
    words: SequenceTable,
    word_sizes: tuple[int, int] | None,
    character_sizes: tuple[int, int] | None,
) -> tuple[Spans, np.ndarray]:
    """Return all n-grams of the rows `word_indices[bounds[i]:bounds[i + 1]]`, and their bounds by row."""
    symbols = word_indices.view(np.uint32)
    sizes = [word_sizes or _EMPTY_RANGE]
    if character_sizes:
        symbols, bounds = _append_characters(symbols, bounds, *words.get_arrays())
        sizes.append(character_sizes)
    starts, stops, window_bounds = _list_windows(bounds, np.array(sizes, np.int64))
    return Spans(symbols, starts, stops), np.ascontiguousarray(window_bounds[:: len(sizes)])


@kernel
def _list_windows(bounds: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all windows of each segment. Segment i has the (min, max) sizes `sizes[i % len(sizes)]`."""
    capacity = 0
    for segment in range(len(bounds) - 1):
        size_index = segment % len(sizes)
        capacity += (bounds[segment + 1] - bounds[segment]) * (
            sizes[size_index, 1] - sizes[size_index, 0] + 1
        )
    starts = np.empty(capacity, np.int64)
    stops = np.empty(capacity, np.int64)
    window_bounds = np.empty(len(bounds), np.int64)
    window_bounds[0] = 0
    count = 0
    for segment in range(len(bounds) - 1):
        size_index = segment % len(sizes)
        for size in range(sizes[size_index, 0], sizes[size_index, 1] + 1):
            for start in range(bounds[segment], bounds[segment + 1] - size + 1):
                starts[count] = start
                stops[count] = start + size
                count += 1
        window_bounds[segment + 1] = count
    return starts[:count], stops[:count], window_bounds


@kernel
def _append_characters(
    word_indices: np.ndarray, bounds: np.ndarray, letters: np.ndarray, word_bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two segments per row: its words, then their characters with a space around each word."""
    capacity = len(bounds)
    for word in word_indices:
        capacity += word_bounds[word + 1] - word_bounds[word] + 2
    symbols = np.empty(capacity, np.uint32)
    segments = np.empty(2 * len(bounds) - 1, np.int64)
    segments[0] = 0
    position = 0
    for row in range(len(bounds) - 1):
        words = word_indices[bounds[row] : bounds[row + 1]]
        for word in words:
            symbols[position] = word
            position += 1
        segments[2 * row + 1] = position
        symbols[position] = _SPACE
        position += len(words) > 0
        for word in words:
            for letter in range(word_bounds[word], word_bounds[word + 1]):
                symbols[position] = CHARACTER_OFFSET + letters[letter]
                position += 1
            symbols[position] = _SPACE
            position += 1
        segments[2 * row + 2] = position
    return symbols, segments
