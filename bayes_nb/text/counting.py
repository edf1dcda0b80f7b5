"""Counts the tokens of many texts, as the arrays of a CSR matrix."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeGuard

import numpy as np

from bayes_nb.numerics.compiled import kernel
from bayes_nb.text.normalization import UNIFIED
from bayes_nb.text.sequences import NOT_FOUND, SequenceTable, Spans, compute_bounds, to_code_points
from bayes_nb.text.tokenizer import Tokenizer, TokenReader, build_fixed_vocabulary
from bayes_nb.text.vocabulary import Vocabulary

type TokenFunction = Callable[[str], Iterable[str]]
type Texts = Sequence[str | None] | np.ndarray
type CsrParts = tuple[np.ndarray, np.ndarray, np.ndarray]

_BATCH_CHARACTERS = 1 << 17  # small enough for a batch's arrays to stay in cache


def fit_vocabulary(
    tokenizer: Tokenizer | TokenFunction, texts: Texts, normalization_level: int = UNIFIED
) -> tuple[Vocabulary, CsrParts]:
    """Return the vocabulary, and `(indptr, indices, values)` with one entry per distinct token of a row."""
    observed, counts = _count_tokens(tokenizer, texts, normalization_level)
    if not has_fixed_vocabulary(tokenizer):
        return observed, counts
    fixed = build_fixed_vocabulary(tokenizer, normalization_level)
    if fixed.stems and observed.stems:  # words that are not counted must not be stored in the model
        stems = fixed.stems | observed.stems.select_stems(fixed.stems.stems.values())
        fixed = replace(fixed, stems=stems.sort_words())
    return fixed, _reindex_counts(fixed.find_tokens(observed), counts)


def encode_texts(tokenizer: Tokenizer | TokenFunction, vocabulary: Vocabulary, texts: Texts) -> CsrParts:
    """Return the CSR token counts under `vocabulary`.

    Each distinct unseen token has the index `len(vocabulary) + token_type`.
    """
    if vocabulary.stems:
        vocabulary.stems.require_same_stemmer()
    observed, (indptr, indices, values) = _count_tokens(tokenizer, texts, vocabulary.normalization_level)
    token_indices = vocabulary.find_tokens(observed)
    if has_fixed_vocabulary(tokenizer):
        return _reindex_counts(token_indices, (indptr, indices, values))
    token_indices = np.where(
        token_indices == NOT_FOUND, observed.token_types + np.int32(len(vocabulary)), token_indices
    )
    return indptr, token_indices.take(indices), values


def has_fixed_vocabulary(tokenizer: Tokenizer | TokenFunction) -> TypeGuard[Tokenizer]:
    """Return True if the vocabulary is fixed. All its tokens are then features, and others are ignored."""
    return isinstance(tokenizer, Tokenizer) and tokenizer.vocabulary is not None


def _reindex_counts(new_indices: np.ndarray, counts: CsrParts) -> CsrParts:
    """Return `counts` with each token index mapped through `new_indices`, omitting `NOT_FOUND` tokens."""
    indptr, indices, values = counts
    kept = np.flatnonzero((new_indices != NOT_FOUND)[indices])
    return np.searchsorted(kept, indptr), new_indices[indices[kept]], values[kept]


def _count_tokens(
    tokenizer: Tokenizer | TokenFunction, texts: Texts, normalization_level: int
) -> tuple[Vocabulary, CsrParts]:
    if isinstance(tokenizer, Tokenizer):
        reader: TokenReader | _FunctionReader = TokenReader(tokenizer, normalization_level)
        binary = tokenizer.binary
    elif callable(tokenizer):
        reader = _FunctionReader(tokenizer)
        binary = False
    else:
        raise TypeError(f"tokenizer must be a Tokenizer or a function of a string, not {tokenizer!r}")
    row_sizes = [np.zeros(1, np.int64)]
    indices = []
    counts = []
    for batch in _split_batches(_validate_texts(texts)):
        batch_row_sizes, tokens, occurrences = _count_distinct(*reader.read_tokens(batch))
        row_sizes.append(batch_row_sizes)
        indices.append(tokens.copy())
        if not binary:
            counts.append(occurrences.copy())
    vocabulary = reader.build_vocabulary()
    all_indices = np.concatenate(indices)
    del reader, indices  # free memory before allocating the largest array
    values = np.ones(len(all_indices)) if binary else np.concatenate(counts, dtype=np.float64)
    return vocabulary, (np.concatenate(row_sizes).cumsum(), all_indices, values)


def _validate_texts(texts: Texts) -> list[str]:
    values = texts.tolist() if isinstance(texts, np.ndarray) else texts
    if isinstance(values, str | bytes):
        raise TypeError("expected a list of texts, not one string: put it in a list")
    rows: list = list(values)
    if set(map(type, rows)) == {str}:
        return rows
    for row, text in enumerate(rows):
        if text is not None and not isinstance(text, str):
            raise TypeError(f"row {row} is {type(text).__name__}, but a text must be a string or None")
    return [text or "" for text in rows]


def _split_batches(texts: list[str]) -> Iterator[list[str]]:
    """Yield batches of about `_BATCH_CHARACTERS` characters. Empty `texts` yield one empty batch."""
    if len(texts) < 2:
        yield texts
        return
    bounds = compute_bounds(texts)
    start = 0
    while start < len(texts):
        stop = int(bounds.searchsorted(bounds[start] + _BATCH_CHARACTERS))
        yield texts[start:stop]
        start = stop


class _FunctionReader:
    """A `TokenReader` for a user-defined function. Each string that it returns is one word, unmodified."""

    def __init__(self, function: TokenFunction) -> None:
        self._function = function
        self._words = SequenceTable()

    def read_tokens(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [self._tokenize_text(text) if text else [] for text in texts]
        tokens = list(chain.from_iterable(rows))
        for token_class in set(map(type, tokens)):
            if not issubclass(token_class, str):
                raise TypeError(
                    f"the tokenizer function must return strings, but a token is {token_class.__name__}"
                )
        return self._words.add_sequences(Spans.from_bounds(*to_code_points(tokens))), compute_bounds(rows)

    def build_vocabulary(self) -> Vocabulary:
        return Vocabulary.from_tables(self._words)

    def _tokenize_text(self, text: str) -> list[str]:
        tokens = self._function(text)
        if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
            raise TypeError(
                f"the tokenizer function must return a list of strings, not {type(tokens).__name__}"
            )
        return list(tokens)


@kernel
def _count_distinct(tokens: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's number of distinct tokens, those tokens, and their occurrence counts."""
    sizes = np.empty(len(bounds) - 1, np.int64)
    distinct = np.empty(len(tokens), np.int32)
    occurrences = np.empty(len(tokens), np.int32)
    # Each row uses a prefix of one open-addressing hash table. Entries of earlier rows count as empty.
    buckets = np.empty(8 * len(tokens) + 1, np.int32)
    cleared_count = 0
    count = 0
    for row in range(len(sizes)):
        row_start = count
        capacity = 1
        while capacity < 4 * (bounds[row + 1] - bounds[row]):
            capacity *= 2
        while cleared_count < capacity:
            buckets[cleared_count] = -1
            cleared_count += 1
        for position in range(bounds[row], bounds[row + 1]):
            token = tokens[position]
            bucket = (token * 0x9E3779B1 >> 15) & (capacity - 1)
            while buckets[bucket] >= row_start and distinct[buckets[bucket]] != token:
                bucket = (bucket + 1) & (capacity - 1)
            if buckets[bucket] >= row_start:
                occurrences[buckets[bucket]] += 1
            else:
                buckets[bucket] = count
                distinct[count] = token
                occurrences[count] = 1
                count += 1
        sizes[row] = count - row_start
    return sizes, distinct[:count], occurrences[:count]
