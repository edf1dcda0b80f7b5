"""A model's tokens, stored as integer arrays and converted to strings only on demand."""

import sys
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayes_nb.numerics.rows import SparseRows
from bayes_nb.text.normalization import UNIFIED
from bayes_nb.text.sequences import SequenceTable, Spans, to_strings
from bayes_nb.text.stemming import StemRecord

TOKEN_TYPE_NAMES = (
    "words",
    "word pairs",
    "word triples",
    "word 4-grams",
    "word 5-grams",
    "character n-grams",
)
TOKEN_TYPE_COUNT = len(TOKEN_TYPE_NAMES)
MAX_WORD_NGRAM_SIZE = TOKEN_TYPE_COUNT - 1
# A symbol at or above this offset encodes a code point. A smaller symbol is a word index.
CHARACTER_OFFSET = 1 << 31


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """Distinct tokens, in any order.

    Word i is the code points `letters[word_bounds[i]:word_bounds[i + 1]]`. Token i is
    `symbols[token_bounds[i]:token_bounds[i + 1]]`: either word indices or characters.

    New texts must be processed like the training texts. `cleaned` is their normalisation level (see
    `normalization`), and `stems` records how they were stemmed, if that is known.
    """

    letters: np.ndarray
    word_bounds: np.ndarray
    symbols: np.ndarray
    token_bounds: np.ndarray
    normalization_level: int = UNIFIED
    stems: StemRecord | None = None

    @classmethod
    def from_tables(
        cls,
        words: SequenceTable,
        tokens: SequenceTable | None = None,
        normalization_level: int = UNIFIED,
        stems: StemRecord | None = None,
    ) -> Vocabulary:
        """Return a vocabulary with a copy of the tables. If `tokens` is None, each word is a token."""
        letters, word_bounds = words.get_arrays()
        if tokens is None:
            symbols = np.arange(len(words), dtype=np.uint32)
            token_bounds = np.arange(len(words) + 1)
        else:
            symbols, token_bounds = tokens.get_arrays()
        return cls(
            letters.copy(),
            word_bounds.copy(),
            symbols.copy(),
            token_bounds.copy(),
            normalization_level,
            stems,
        )

    def __len__(self) -> int:
        return len(self.token_bounds) - 1

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens>"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle without the caches."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def tokens(self) -> np.ndarray:
        """Each token as a string: `good`, `not good`, or `chars:"goo"` for a character n-gram."""
        words = to_strings(self.letters, self.word_bounds)
        symbols = self.symbols.tolist()

        def format_token(token: list[int]) -> str:
            if token[0] < CHARACTER_OFFSET:
                return " ".join([words[word] for word in token])
            return 'chars:"' + "".join([chr(symbol - CHARACTER_OFFSET) for symbol in token]) + '"'

        strings = (format_token(symbols[start:stop]) for start, stop in pairwise(self.token_bounds.tolist()))
        return np.fromiter(strings, object, len(self))

    @cached_property
    def token_types(self) -> np.ndarray:
        """Each token's index in `TOKEN_TYPE_NAMES`."""
        starts = self.token_bounds[:-1]
        stops = self.token_bounds[1:]
        kinds = (stops - starts - 1).astype(np.uint8)
        kinds[self.symbols[starts] >= CHARACTER_OFFSET] = TOKEN_TYPE_COUNT - 1
        return kinds

    def find_tokens(self, other: Vocabulary) -> np.ndarray:
        """Return the index in this vocabulary of each token of `other`, or -1."""
        words, tokens = self._tables
        word_indices = words.find_sequences(other._get_word_spans())
        word_indices[word_indices < 0] = len(words)  # an index that matches no token
        return tokens.find_sequences(other._build_token_spans(word_indices))

    def merge_tokens(self, other: Vocabulary) -> tuple[Vocabulary, np.ndarray]:
        """Return this vocabulary with the new tokens of `other` appended, and `other`'s indices in it."""
        words, tokens = self._build_tables()
        indices = tokens.add_sequences(other._build_token_spans(words.add_sequences(other._get_word_spans())))
        stems = self.stems | other.stems if self.stems and other.stems else self.stems or other.stems
        return Vocabulary.from_tables(words, tokens, self.normalization_level, stems), indices

    def select_tokens(self, indices: np.ndarray) -> Vocabulary:
        """Return the tokens at `indices`, without the words that they do not use."""
        symbols, token_bounds = _take_sequences(self.symbols, self.token_bounds, indices)
        is_word = symbols < CHARACTER_OFFSET
        used_words, symbols[is_word] = np.unique(symbols[is_word], return_inverse=True)
        words = _take_sequences(self.letters, self.word_bounds, used_words.astype(np.intp))
        stems = self.stems.select_stems(to_strings(*words)) if self.stems else None
        return Vocabulary(*words, symbols, token_bounds, self.normalization_level, stems)

    def sort_tokens(self) -> tuple[Vocabulary, np.ndarray]:
        """Return the tokens sorted, so that their order discloses no text, and each one's previous index."""
        word_order = np.argsort(
            np.array(to_strings(self.letters, self.word_bounds), dtype=object), kind="stable"
        )
        symbols = self._build_token_spans(np.argsort(word_order).astype(np.int32)).symbols
        # Sort by word rank: converting a million tokens to strings is slower than counting them.
        starts = self.token_bounds[:-1]
        lengths = np.diff(self.token_bounds)
        offsets = reversed(range(lengths.max(initial=1)))
        token_order = np.lexsort(
            [(symbols.take(starts + offset, mode="clip") + 1) * (offset < lengths) for offset in offsets]
        )
        return Vocabulary(
            *_take_sequences(self.letters, self.word_bounds, word_order),
            *_take_sequences(symbols, self.token_bounds, token_order),
            self.normalization_level,
            self.stems.sort_words() if self.stems else None,
        ), token_order

    def check_arrays(self) -> Vocabulary:
        """Raise ValueError unless the arrays, which may come from a file, satisfy the kernels' invariants."""
        for items, bounds in (self.letters, self.word_bounds), (self.symbols, self.token_bounds):
            _require_invariant(
                items.dtype == np.uint32 and bounds.dtype == np.int64, "arrays with an invalid dtype"
            )
            _require_invariant(
                items.ndim == bounds.ndim == 1 and len(bounds) > 0, "arrays with an invalid shape"
            )
            is_increasing = (bounds[1:] > bounds[:-1]).all()
            _require_invariant(
                is_increasing and bounds[0] == 0 and bounds[-1] == len(items),
                "bounds that are inconsistent with its arrays",
            )
        word_count = len(self.word_bounds) - 1
        lengths = np.diff(self.token_bounds)
        is_character_ngram = self.symbols[self.token_bounds[:-1]] >= CHARACTER_OFFSET
        is_character = np.repeat(is_character_ngram, lengths)
        code_points = np.append(self.letters, self.symbols[is_character] - np.uint32(CHARACTER_OFFSET))
        _require_invariant((code_points <= sys.maxunicode).all(), "characters outside Unicode")
        _require_invariant((self.symbols[~is_character] < word_count).all(), "word indices out of range")
        _require_invariant(
            (lengths[~is_character_ngram] <= MAX_WORD_NGRAM_SIZE).all(), "tokens with too many words"
        )
        words, tokens = self._tables
        _require_invariant(len(words) == word_count and len(tokens) == len(self), "duplicate words or tokens")
        pairs = self.stems.stems.items() if self.stems else ()
        _require_invariant(
            all(word and type(word) is type(stem) is str for word, stem in pairs), "invalid stem entries"
        )
        return self

    def _build_tables(self) -> tuple[SequenceTable, SequenceTable]:
        words = SequenceTable.from_arrays(self.letters, self.word_bounds)
        return words, SequenceTable.from_arrays(self.symbols, self.token_bounds)

    @cached_property
    def _tables(self) -> tuple[SequenceTable, SequenceTable]:
        return self._build_tables()

    def _get_word_spans(self) -> Spans:
        return Spans.from_bounds(self.letters, self.word_bounds)

    def _build_token_spans(self, word_indices: np.ndarray) -> Spans:
        """Return the tokens, with their word indices mapped through `word_indices`."""
        symbols = self.symbols
        if len(word_indices):
            renumbered = word_indices.view(np.uint32).take(symbols, mode="clip")
            symbols = np.where(symbols < CHARACTER_OFFSET, renumbered, symbols)
        return Spans.from_bounds(symbols, self.token_bounds)


def _require_invariant(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise ValueError(f"the vocabulary has {problem}")


def _take_sequences(
    items: np.ndarray, bounds: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated sequences at the indices `order`, and their bounds."""
    sequences = SparseRows(bounds, items, items)[order]
    return sequences.indices, sequences.indptr
