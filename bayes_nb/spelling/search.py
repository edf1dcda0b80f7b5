"""Candidate generation: selects the few words to score with the error model.

Two words share an index bucket if their prefixes match after up to two deletions from each, or if their
phonetic consonant sequences match after one. That covers every pair within two edits, and many that are
further apart. A fast similarity measure then selects the candidates.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayes_nb.numerics.compiled import kernel
from bayes_nb.spelling.edits import SegmentedWords
from bayes_nb.spelling.letters import is_consonant

PREFIX_LENGTH = 7
MAX_CONSONANT_COUNT = 6
MAX_KEY_COUNT = (1 + PREFIX_LENGTH * (PREFIX_LENGTH + 1) // 2) + (1 + MAX_CONSONANT_COUNT)
MAX_CANDIDATE_COUNT = 16
SCORE_MARGIN = 5.0  # the largest allowed difference from the best candidate, in approximate log odds


class CandidateIndex(NamedTuple):
    """A hash table from keys to word indices. A collision only adds a word to examine."""

    starts: np.ndarray
    words: np.ndarray


def build_index(words: SegmentedWords) -> CandidateIndex:
    count = len(words.starts) - 1
    bucket_count = 1 << (count * MAX_KEY_COUNT).bit_length()
    keys, starts = _compute_all_keys(words, bucket_count)
    by_key = csr_array((np.ones(len(keys), bool), keys, starts), shape=(count, bucket_count)).tocsc()
    by_key.sum_duplicates()
    return CandidateIndex(by_key.indptr.astype(np.int32), by_key.indices.astype(np.int32))


@kernel
def _compute_all_keys(words: SegmentedWords, bucket_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated bucket keys of all words, and each word's start in them."""
    starts = np.zeros(len(words.starts), np.int64)
    keys = np.empty(len(starts) * MAX_KEY_COUNT, np.int64)
    for word in range(len(starts) - 1):
        starts[word + 1] = starts[word] + _write_keys(words, word, bucket_count, keys[starts[word] :])
    return keys[: starts[-1]], starts


@kernel
def _write_keys(words: SegmentedWords, word: int, bucket_count: int, keys: np.ndarray) -> int:
    """Write the word's bucket keys to `keys`, and return their number."""
    start = words.starts[word] + 1
    end = words.starts[word + 1] - 1
    prefix = words.letters[start : min(end, start + PREFIX_LENGTH)]
    consonants = np.empty(MAX_CONSONANT_COUNT, np.int32)
    size = 0
    for position in range(start, end):
        if size < MAX_CONSONANT_COUNT and is_consonant(words.sounds[position], words.sounds[position - 1]):
            consonants[size] = -words.sounds[position]  # negated, to differ from prefix keys
            size += 1
    key_count = 0
    for skip in range(-1, len(prefix)):
        for second_skip in range(-1, max(skip, 0)):
            keys[key_count] = _hash_letters(prefix, skip, second_skip) & (bucket_count - 1)
            key_count += 1
    for skip in range(-1, size if size > 3 else 0):  # fewer consonants would match too many words
        keys[key_count] = _hash_letters(consonants[:size], skip, -1) & (bucket_count - 1)
        key_count += 1
    return key_count


@kernel
def _hash_letters(letters: np.ndarray, skip: int, second_skip: int) -> int:
    state = 0
    for position in range(len(letters)):
        if position != skip and position != second_skip:
            state = (state + letters[position]) * 0x5851F42D4C957F2D
    return state >> 32


@kernel
def _find_neighbours(
    index: CandidateIndex, typed: SegmentedWords, query: int, word_limit: int, last_query: np.ndarray
) -> np.ndarray:
    """Return the words that share a bucket with the typed word.

    `last_query` records the last query that returned each word, to remove duplicates.
    """
    keys = np.empty(MAX_KEY_COUNT, np.int64)
    keys = keys[: _write_keys(typed, query, len(index.starts) - 1, keys)]
    # Short branch-free loops let the processor overlap many cache misses.
    begins = index.starts[keys]
    ends = index.starts[keys + 1]
    neighbours = np.empty((ends - begins).sum(), np.int32)
    size = 0
    for bucket in range(len(keys)):
        for entry in range(begins[bucket], ends[bucket]):
            neighbours[size] = index.words[entry]
            size += 1
    size = 0
    for word in neighbours:
        neighbours[size] = word
        size += (word < word_limit) & (last_query[word] != query)
        last_query[word] = query
    return neighbours[:size]


@kernel
def find_candidates(
    index: CandidateIndex,
    words: SegmentedWords,
    log_prior: np.ndarray,
    typed: SegmentedWords,
    query: int,
    word_limit: int,
    last_query: np.ndarray,
) -> np.ndarray:
    """Return the best candidates among the first `word_limit` (most frequent) words, best first."""
    start = typed.starts[query] + 1
    length = typed.starts[query + 1] - typed.starts[query] - 2
    masks = np.zeros((2, 256), np.int64)  # position bit masks, by letter and by sound
    for position in range(length):
        masks[0, typed.letters[start + position] & 255] |= 1 << position
        masks[1, typed.sounds[start + position] & 255] |= 1 << position

    best = np.empty(MAX_CANDIDATE_COUNT + 1, np.int64)
    scores = np.empty(MAX_CANDIDATE_COUNT + 1)
    size = 0
    cutoff = -np.inf
    for word in _find_neighbours(index, typed, query, word_limit, last_query):
        begin = words.starts[word] + 1
        end = words.starts[word + 1] - 1
        # The longest common subsequences, by the bit-vector method: each match clears one bit.
        letter_bits = -1
        sound_bits = -1
        for position in range(begin, end):
            matches = letter_bits & masks[0, words.letters[position] & 255]
            letter_bits = (letter_bits + matches) | (letter_bits - matches)
            matches = sound_bits & masks[1, words.sounds[position] & 255]
            sound_bits = (sound_bits + matches) | (sound_bits - matches)
        overlap = _count_bits(~letter_bits) + _count_bits(~sound_bits)
        # Each unmatched letter or sound costs about one in log odds.
        score = log_prior[word] - 2 * (length + end - begin - overlap)
        if score <= cutoff or overlap < length or letter_bits == -1:  # low score, or too little overlap
            continue
        rank = size
        while rank and scores[rank - 1] < score:
            best[rank] = best[rank - 1]
            scores[rank] = scores[rank - 1]
            rank -= 1
        best[rank] = word
        scores[rank] = score
        size = min(size + 1, MAX_CANDIDATE_COUNT)
        cutoff = max(scores[0] - SCORE_MARGIN, scores[size - 1] if size == MAX_CANDIDATE_COUNT else -np.inf)
    while size and scores[size - 1] < cutoff:
        size -= 1
    return best[:size]


@kernel
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count
