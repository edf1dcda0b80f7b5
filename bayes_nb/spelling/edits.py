"""The error model, P(typed | intended).

The intended word is partitioned into segments of one to three letters, and each segment is typed as up to
three letters: "ph" as "f", "ent" as "ant", "l" as "ll", or usually as itself. Each segment's outcome is
categorical, with a Dirichlet prior that favours single-letter edits. A pair is scored by its most probable
segmentation (Brill and Moore 2000).
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayes_nb.numerics.compiled import kernel
from bayes_nb.spelling.letters import (
    MAX_SEGMENT_LENGTH,
    MAX_WORD_LENGTH,
    Words,
    compute_segment_keys,
    find_keys,
    is_consonant,
)

# The prior probability of each edit operation on one letter of a misspelt word.
MATCH = 0.85
DELETION = 0.025
REPEAT_DELETION = 0.2
INSERTION = 0.001
REPEAT_INSERTION = 0.015
SUBSTITUTION = 0.001
PHONETIC_SUBSTITUTION = 0.012
TRANSPOSITION = 0.012
ZERO_PROBABILITIES = (0.0, 0.0, 0.0, 0.0)

PRIOR_STRENGTH = 40.0  # the prior's effective number of observations of a segment
MAX_SEGMENT_COUNT = 2500  # limits each axis of the count table; the most frequent segments are kept
LONG_OUTCOME_KEY = -1  # the key of an outcome longer than MAX_SEGMENT_LENGTH
LATTICE_SHAPE = (MAX_WORD_LENGTH + 2 + MAX_SEGMENT_LENGTH,) * 2


class SegmentedWords(NamedTuple):
    """Words, with the row or column index in the edit table of each of their segments."""

    letters: np.ndarray
    sounds: np.ndarray
    starts: np.ndarray
    table_indices: np.ndarray  # (letters, segment length); 0 for a segment that is not in the table


class EditTable(NamedTuple):
    counts: np.ndarray  # (intended segment, typed segment)
    totals: np.ndarray  # the total concentration of each intended segment's Dirichlet


@dataclass(frozen=True, eq=False)
class EditCounts:
    """How often each intended segment was typed as each typed segment. Both are segment keys."""

    intended: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    typed: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    counts: np.ndarray = field(default_factory=partial(np.zeros, 0))

    def add_pairs(self, typed: Words, intended: Words) -> EditCounts:
        """Return the counts with these word pairs added.

        Pairs are aligned under the prior, so the result does not depend on how they are batched.
        """
        prior = EditCounts()
        spans = _compute_aligned_spans(
            prior.table, prior.segment_intended_words(intended), prior.segment_typed_words(typed)
        )
        intended_keys = compute_segment_keys(intended.letters)
        new_keys = _compute_edit_keys(
            intended_keys, compute_segment_keys(typed.letters), intended.starts, spans
        )
        keys = np.concatenate([np.stack([self.intended, self.typed]), new_keys], axis=1)
        counts = np.concatenate([self.counts, np.ones(new_keys.shape[1])])
        order = np.lexsort(keys)
        keys = keys[:, order]
        counts = counts[order]
        run_starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
        return EditCounts(keys[0, run_starts], keys[1, run_starts], np.add.reduceat(counts, run_starts))

    def check_arrays(self) -> None:
        """Raise ValueError unless the arrays, which may come from a file, satisfy the kernels' invariants."""
        arrays = self.intended, self.typed, self.counts
        if [array.dtype for array in arrays] != [np.int64, np.int64, np.float64]:
            raise ValueError("the counts of edits have an invalid dtype")
        if any(array.shape != (self.counts.size,) for array in arrays):
            raise ValueError("the counts of edits have an invalid shape")
        if not ((self.counts >= 1) & (self.counts < 2.0**53) & (self.intended > 0)).all():
            raise ValueError("the counts of edits have values out of range")

    def segment_intended_words(self, words: Words) -> SegmentedWords:
        return SegmentedWords(*words, find_keys(self._rows, compute_segment_keys(words.letters)))

    def segment_typed_words(self, words: Words) -> SegmentedWords:
        return SegmentedWords(*words, find_keys(self._columns, compute_segment_keys(words.letters)))

    @cached_property
    def table(self) -> EditTable:
        rows = find_keys(self._rows, self.intended)
        columns = find_keys(self._columns, self.typed)
        counts = np.zeros((len(self._rows) + 1, len(self._columns) + 1), np.float32)
        counts[rows, columns] = self.counts * (rows > 0) * (columns > 0)
        return EditTable(counts, np.bincount(rows, self.counts * (rows > 0), len(counts)) + PRIOR_STRENGTH)

    @cached_property
    def _rows(self) -> np.ndarray:
        return _select_frequent_keys(self.intended, self.counts)

    @cached_property
    def _columns(self) -> np.ndarray:
        return _select_frequent_keys(self.typed, self.counts)


def _select_frequent_keys(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the `MAX_SEGMENT_COUNT` most frequent keys, sorted."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    return np.sort(distinct[np.argsort(-np.bincount(inverse, counts), kind="stable")[:MAX_SEGMENT_COUNT]])


@kernel
def _compute_edit_prior(
    intended: tuple[int, int, int], typed: tuple[int, int, int], is_phonetic_match: bool
) -> tuple:
    """Return, at [n - 1][k], the prior probability that the next n intended letters become k letters.

    `typed` holds the next three typed letters. `intended` holds the previous letter and the next two.
    """
    previous, letter, following = intended
    deletion = REPEAT_DELETION if letter == previous else DELETION
    if letter == typed[0]:
        one_insertion = MATCH * (REPEAT_INSERTION if typed[1] == letter else INSERTION)
        two_insertions = one_insertion * (REPEAT_INSERTION if typed[2] == letter else INSERTION)
        return (deletion, MATCH, one_insertion, two_insertions), ZERO_PROBABILITIES, ZERO_PROBABILITIES
    transposition = TRANSPOSITION if letter == typed[1] and following == typed[0] else 0.0
    substitution = PHONETIC_SUBSTITUTION if is_phonetic_match else SUBSTITUTION
    return (deletion, substitution, 0.0, 0.0), (0.0, 0.0, transposition, 0.0), ZERO_PROBABILITIES


@kernel
def compute_likelihood(
    table: EditTable,
    intended: SegmentedWords,
    word: int,
    typed: SegmentedWords,
    query: int,
    floor: float,
    lattice: np.ndarray,
    last_steps: np.ndarray | None,
) -> float:
    """Return P(typed[query] | intended[word]), or any value up to `floor` if it does not exceed `floor`.

    `lattice` is scratch space of shape LATTICE_SHAPE: entry [i, j] is the probability that i intended letters
    are typed as j letters. `last_steps`, if given, receives each entry's last step as (length, typed length,
    concentration).
    """
    start = intended.starts[word]
    end = intended.starts[word + 1]
    typed_start = typed.starts[query]
    typed_end = typed.starts[query + 1]
    for i in range(end - start + 1):
        for j in range(typed_end - typed_start + 1):
            lattice[i, j] = 0.0
    lattice[0, 0] = 1.0
    last_active_row = 0
    for i in range(end - start):
        if i > last_active_row + MAX_SEGMENT_LENGTH:
            break
        position = start + i
        intended_context = (
            intended.letters[position - 1],
            intended.letters[position],
            intended.letters[min(position + 1, end - 1)],
        )
        for j in range(typed_end - typed_start):
            probability = lattice[i, j]
            if probability <= floor:
                continue
            last_active_row = i
            typed_position = typed_start + j
            last = typed_end - 1
            typed_context = (
                typed.letters[typed_position],
                typed.letters[min(typed_position + 1, last)],
                typed.letters[min(typed_position + 2, last)],
            )
            prior = _compute_edit_prior(
                intended_context, typed_context, intended.sounds[position] == typed.sounds[typed_position]
            )
            # Steps past the end of a word write to entries that are never read.
            for size in range(1, MAX_SEGMENT_LENGTH + 1):
                row = np.uint32(intended.table_indices[position, size])
                scale = probability / table.totals[row]
                for typed_size in range(MAX_SEGMENT_LENGTH + 1):
                    count = table.counts[row, np.uint32(typed.table_indices[typed_position, typed_size])]
                    concentration = count + PRIOR_STRENGTH * prior[size - 1][typed_size]
                    target = np.uint32(i + size), np.uint32(j + typed_size)
                    if last_steps is not None and scale * concentration > lattice[target]:
                        last_steps[target[0], target[1], 0] = size
                        last_steps[target[0], target[1], 1] = typed_size
                        last_steps[target[0], target[1], 2] = concentration
                    lattice[target] = max(lattice[target], scale * concentration)
    return lattice[end - start, typed_end - typed_start]


@kernel
def compare_outlines(
    intended: SegmentedWords, word: int, typed: SegmentedWords, query: int
) -> tuple[bool, bool, bool]:
    """Return whether the two words differ in first sound, in last letter, and in consonant sequence."""
    i = intended.starts[word] + 1
    j = typed.starts[query] + 1
    end = intended.starts[word + 1] - 1
    typed_end = typed.starts[query + 1] - 1
    first_differs = intended.sounds[i] != typed.sounds[j]
    last_differs = intended.letters[end - 1] != typed.letters[typed_end - 1]
    if intended.letters[i] == typed.letters[j + 1] and intended.letters[i + 1] == typed.letters[j]:
        first_differs = False  # "hte": the first two letters are only transposed
        i += 2
        j += 2
    while True:
        while i < end and not is_consonant(intended.sounds[i], intended.sounds[i - 1]):
            i += 1
        while j < typed_end and not is_consonant(typed.sounds[j], typed.sounds[j - 1]):
            j += 1
        if i == end or j == typed_end or intended.sounds[i] != typed.sounds[j]:
            return first_differs, last_differs, i < end or j < typed_end
        i += 1
        j += 1


@kernel
def find_best_alignment(
    table: EditTable, intended: SegmentedWords, word: int, typed: SegmentedWords, query: int
) -> list[tuple[int, int, int, int, float]]:
    """Return the steps of the best alignment, last first, or an empty list if it has zero probability.

    Each step is (intended position, length, typed position, length, concentration).
    """
    last_steps = np.empty((*LATTICE_SHAPE, 3))
    lattice = np.empty(LATTICE_SHAPE)
    is_possible = compute_likelihood(table, intended, word, typed, query, 0.0, lattice, last_steps) > 0
    start = intended.starts[word]
    typed_start = typed.starts[query]
    i = intended.starts[word + 1] - start
    j = typed.starts[query + 1] - typed_start
    steps = []
    while is_possible and i:
        size, typed_size, concentration = last_steps[i, j]
        i -= int(size)
        j -= int(typed_size)
        steps.append((start + i, int(size), typed_start + j, int(typed_size), concentration))
    return steps


@kernel
def _compute_aligned_spans(table: EditTable, intended: SegmentedWords, typed: SegmentedWords) -> np.ndarray:
    """Return the span of typed letters aligned to each intended letter; a bound inside a swap is -1."""
    spans = np.full((len(intended.letters), 2), -1, np.int64)
    for pair in range(len(intended.starts) - 1):
        alignment = find_best_alignment(table, intended, pair, typed, pair)
        for position, size, typed_position, typed_size, _ in alignment:
            spans[position, 0] = typed_position
            spans[position + size - 1, 1] = typed_position + typed_size
    return spans


@kernel
def _compute_edit_keys(
    intended: np.ndarray, typed: np.ndarray, starts: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Return the keys of each intended segment and of its typed outcome, with shape (2, segments)."""
    keys = np.empty((2, MAX_SEGMENT_LENGTH * len(intended)), np.int64)
    key_count = 0
    for pair in range(len(starts) - 1):
        for position in range(starts[pair], starts[pair + 1]):
            for size in range(1, min(MAX_SEGMENT_LENGTH, starts[pair + 1] - position) + 1):
                begin = spans[position, 0]
                end = spans[position + size - 1, 1]
                if begin >= 0 and end >= 0:
                    keys[0, key_count] = intended[position, size]
                    keys[1, key_count] = (
                        typed[begin, end - begin] if end - begin <= MAX_SEGMENT_LENGTH else LONG_OUTCOME_KEY
                    )
                    key_count += 1
    return keys[:, :key_count]
