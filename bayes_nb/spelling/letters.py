"""Encodes words as arrays for the kernels."""

import unicodedata
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from bayes_nb.numerics.compiled import kernel

MAX_WORD_LENGTH = 60  # with its two delimiters, a word needs at most one bit per letter of a 64-bit integer
MAX_SEGMENT_LENGTH = 3  # three code points fit one 64-bit integer
START = "\x02"
END = "\x03"

# Phonetically similar letters in Latin, Greek and Cyrillic. The first letter represents each group.
PHONETIC_GROUPS = ("aeiouyαεηιουωаеиоуыэюяі", "ckqsxz", "gj", "fv", "mn", "σς")
VOWEL = ord("a")
START_CODE = ord(START)
# Word-initial pairs whose first letter is silent.
SILENT_FIRST = tuple((np.int32(ord(silent)), np.int32(ord(voiced))) for silent, voiced in ("kn", "ps", "wr"))


class Words(NamedTuple):
    """Concatenated words, each between START and END delimiters, so that edits can depend on boundaries."""

    letters: np.ndarray  # code points
    sounds: np.ndarray  # phonetic codes: without accents, and with one code for each of PHONETIC_GROUPS
    starts: np.ndarray  # word i is letters[starts[i] : starts[i + 1]]


def encode_words(words: Collection[str]) -> Words:
    text = START + (END + START).join(words) + END if len(words) else ""
    letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32).copy()
    starts = np.zeros(len(words) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, words), np.int64, len(words)) + 2, out=starts[1:])
    return Words(letters, _compute_sounds(letters, _build_sound_table()), starts)


@kernel
def _compute_sounds(letters: np.ndarray, table: np.ndarray) -> np.ndarray:
    sounds = letters.copy()
    for position, letter in enumerate(letters):
        if letter == ord("h") and letters[position - 1] == ord("p"):
            sounds[position - 1] = sounds[position] = ord("f")
        elif (
            position > 1
            and letters[position - 2] == START_CODE
            and (letters[position - 1], letter) in SILENT_FIRST
        ):
            sounds[position - 1] = sounds[position] = table[letter]
        elif letter < len(table):
            sounds[position] = table[letter]
    return sounds


@cache
def _build_sound_table() -> np.ndarray:
    representatives = {letter: group[0] for group in PHONETIC_GROUPS for letter in group}
    base_letters = (
        unicodedata.normalize("NFD", chr(code))[0] for code in range(0x2000)
    )  # up to accented Greek
    return np.array([ord(representatives.get(letter, letter)) for letter in base_letters], np.int32)


@kernel
def is_consonant(sound: int, previous_sound: int) -> bool:
    """Return True if `sound` is a consonant that does not repeat `previous_sound`."""
    return sound != VOWEL and sound != previous_sound


@kernel
def compute_segment_keys(letters: np.ndarray) -> np.ndarray:
    """Return an array whose [i, n] is a unique key of `letters[i : i + n]`, or -1 past the end."""
    keys = np.full((len(letters), MAX_SEGMENT_LENGTH + 1), -1, np.int64)
    for i in range(len(letters)):
        keys[i, 0] = 0
        for n in range(min(MAX_SEGMENT_LENGTH, len(letters) - i)):
            keys[i, n + 1] = (keys[i, n] << 21) + letters[i + n] + 1
    return keys


def find_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the 1-based index of each key in `sorted_keys`, or 0 for a key that is absent."""
    indices = np.searchsorted(sorted_keys, keys, side="right").astype(np.int32)
    return indices * (sorted_keys[indices - 1] == keys) if len(sorted_keys) else indices
