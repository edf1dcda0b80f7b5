"""The probability that an out-of-vocabulary word is correct, which is common in running text.

Such a word is either derived from listed words, as a regular inflection or a compound, or it is new: a rare
word, a term or a name. A new word is more probable if it is capitalised or spelt like listed words.

benchmarks/spelling_constants.py fits the constants of a new word and the rates of derived ones.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bayes_nb.spelling.letters import Words, find_keys

# The log probability of a new word is linear in its length and in its log probability under `LetterModel`.
NEW_BASE = -10.05
NEW_PER_LETTER = -0.75
NEW_LETTER_MODEL_POWER = 0.28
# The log rate of each type of unlisted derived word, relative to the product of its base probabilities.
LOG_DERIVED_RATES = (-6.29, -8.65, -4.66)
PLURAL, SUFFIXED, COMPOUND = range(3)

# English suffixes, each with its replacement in the base word. "occured" and "citys" match none.
_PLURALS = (
    (r"(?<![sxz])(?<![cs]h)(?<![^aeiou]y)s$", ""),  # cats
    (r"(?:(?<=[sxz])|(?<=[cs]h))es$", ""),  # boxes
    (r"(?<=[^aeiou])ies$", "y"),  # cities
    (r"(?<!s)$", "s"),  # cat, where only the plural is listed
)
_SUFFIXES = (
    (r"(?<=[^aeiou])ie[dr]$", "y"),  # tried
    (r"(?<=e)(?:d|rs?)$", ""),  # named
    (r"(?<=[^e])(?:ing|able)$", "e"),  # naming
    (r"(?<![^aeiou][aeiou][bdglmnprt])(?<!e)(?<![^aeiou]y)(?:ed|ing|ers?|able)$", ""),  # walked
    (r"(?<=([bdglmnprt]))\1(?:ed|ing)$", ""),  # stopped
    (r"(?<!y)(?<!le)(?<!ic)(?:ly|ness)$", ""),  # softly
)
_ENDINGS = [
    (derivation_type, re.compile(ending), replacement)
    for derivation_type, rules in ((PLURAL, _PLURALS), (SUFFIXED, _SUFFIXES))
    for ending, replacement in rules
]
_MIN_BASE_LENGTH = 3

_MAX_CONTEXT_LENGTH = 4  # letters
_BACKOFF_STRENGTH = 5.0  # the next shorter context's effective number of observations
_ALPHABET_SIZE = 27
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

type _CountTable = tuple[np.ndarray, np.ndarray]  # sorted keys, and their counts


def generate_derivations(word: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each derivation of `word`: its type, and its one or two base words."""
    for derivation_type, ending, replacement in _ENDINGS:
        if (match := ending.search(word)) and len(
            base := word[: match.start()] + replacement
        ) >= _MIN_BASE_LENGTH:
            yield derivation_type, (base,)
    for split in range(_MIN_BASE_LENGTH, len(word) - _MIN_BASE_LENGTH + 1):
        yield COMPOUND, (word[:split], word[split:])


class LetterModel(NamedTuple):
    """P(letter | preceding letters), as a hierarchical Dirichlet (MacKay and Peto 1995).

    The prior of each context is the prediction of the next shorter one. A shorter context counts a letter
    once for each longer context in which it occurs, as in Kneser-Ney smoothing.
    """

    counts: list[tuple[_CountTable, _CountTable]]  # of contexts and of n-grams, shortest context first

    @classmethod
    def from_words(cls, words: Words) -> Self:
        positions = np.delete(np.arange(len(words.letters)), words.starts[:-1])
        counts: list[tuple[_CountTable, _CountTable]] = []
        for contexts, ngrams in reversed(_hash_ngrams(words)):
            distinct, first_indices, occurrences = np.unique(
                ngrams[positions], return_index=True, return_counts=True
            )
            counts.append((np.unique(contexts[positions], return_counts=True), (distinct, occurrences)))
            positions = positions[first_indices]
        return cls(counts[::-1])

    def compute_log_probabilities(self, words: Words) -> np.ndarray:
        """Return the log probability of each word's letters and END delimiter, with shape (words,)."""
        probability = np.full(len(words.letters), 1 / _ALPHABET_SIZE)
        for (totals, counts), (contexts, ngrams) in zip(self.counts, _hash_ngrams(words), strict=True):
            numerator = _look_up_counts(counts, ngrams) + _BACKOFF_STRENGTH * probability
            probability = numerator / (_look_up_counts(totals, contexts) + _BACKOFF_STRENGTH)
        probability[words.starts[:-1]] = 1  # every word begins with START
        return np.add.reduceat(np.log(probability), words.starts[:-1])


def _look_up_counts(table: _CountTable, keys: np.ndarray) -> np.ndarray:
    """Return the count of each key, or 0 for a key that is not in `table`."""
    sorted_keys, counts = table
    indices = find_keys(sorted_keys, keys)
    return counts[indices - 1] * (indices > 0)


def _hash_ngrams(words: Words) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each context length, the hashes of each letter's context and of its n-gram."""
    letters = words.letters.astype(np.uint64)
    positions = np.arange(len(words.letters))
    word_starts = np.repeat(words.starts[:-1], np.diff(words.starts))
    contexts = [np.zeros_like(letters)]
    for lag in range(1, _MAX_CONTEXT_LENGTH + 1):
        contexts.append((contexts[-1] + letters[np.maximum(positions - lag, word_starts)]) * _HASH_MULTIPLIER)
    return [(context, context + letters) for context in contexts]
