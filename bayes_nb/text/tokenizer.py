"""`Tokenizer` configures the tokenization pipeline, and `TokenReader` runs it.

The stages are character normalisation, word splitting, stop word removal, stemming and n-grams.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
import Stemmer

from bayes_nb.numerics.compiled import kernel
from bayes_nb.text.characters import classify_characters, lowercase_words
from bayes_nb.text.ngrams import build_ngrams
from bayes_nb.text.normalization import UNIFIED
from bayes_nb.text.scanner import scan_words
from bayes_nb.text.sequences import NOT_FOUND, SequenceTable, Spans, to_code_points, to_words
from bayes_nb.text.stemming import StemRecord, stem_words
from bayes_nb.text.stop_words import STOP_WORDS
from bayes_nb.text.vocabulary import MAX_WORD_NGRAM_SIZE, TOKEN_TYPE_COUNT, Vocabulary

_MAX_CHARACTER_NGRAM_SIZE = 10
_MAX_REPR_WORD_COUNT = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class Tokenizer:
    """The configuration that converts a string to tokens. Call it on a string to get them.

    The text is first normalised: HTML entities are decoded, accents are composed, insignificant invisible
    characters are removed, and ligatures, full-width or styled letters and curly apostrophes are replaced by
    their standard forms. Arabic and Hebrew lose tatweel and vowel marks, and Persian yeh and kaf become the
    Arabic letters.

    The text is then split into words. A contraction, number, @handle, emoji, emoticon or punctuation mark is
    one word, and so is each character of Chinese, Japanese, Thai, Lao, Khmer or Burmese. A hashtag is the
    symbol `#` and a word. The steps below follow in order.

    A tokenizer is immutable. An estimator sets its parameters by names such as `tokenizer__min_count`.

    Parameters
    ----------
    lowercase : bool, default True
        Ignore case.
    drop_urls : bool, default False
        Remove what starts with `http://`, `https://` or `www.`. A URL that stays is split like other text.
    drop_handles : bool, default False
        Remove @handles.
    drop_punctuation : bool, default False
        Remove punctuation marks. Emoji and emoticons stay.
    stop_words : {"english", "german"} or collection of str, optional
        Words to remove, in any case. Neither built-in list has negations.
    stem : str, optional
        The language of a Snowball stemmer, such as "english" or "german".
    word_ngrams : (int, int) or None, default (1, 2)
        The minimum and maximum number of words in a token, up to 5, or None for character n-grams only.
    char_ngrams : (int, int), optional
        The minimum and maximum number of characters in a token, up to 10. They are taken from the remaining
        words, padded with spaces.
    vocabulary : collection of str, optional
        The only tokens to count, instead of `word_ngrams`: words, or phrases of up to 5 words. Each goes
        through the steps above, as a text does. A model keeps them all, even those that occur in no text.
    min_count : int, default 1
        A model ignores tokens that it has counted fewer times than this.
    binary : bool, default True
        A model counts a token once in a text, however often it occurs there.

    References
    ----------
    Wang and Manning (2012), "Baselines and bigrams", for the presence of words and word pairs.

    Examples
    --------
    >>> from bayes_nb import Tokenizer
    >>> Tokenizer()("Not good!")
    ['not', 'good', '!', 'not good', 'good !']
    >>> Tokenizer(vocabulary=["good", "bad", "not good"])("Not good, not cheap.")
    ['good', 'not good']
    """

    lowercase: bool = True
    drop_urls: bool = False
    drop_handles: bool = False
    drop_punctuation: bool = False
    stop_words: str | Iterable[str] | None = None
    stem: str | None = None
    word_ngrams: tuple[int, int] | None = (1, 2)
    char_ngrams: tuple[int, int] | None = None
    vocabulary: Iterable[str] | None = None
    min_count: int = 1
    binary: bool = True

    def __post_init__(self) -> None:
        flag_names = ("lowercase", "drop_urls", "drop_handles", "drop_punctuation", "binary")
        validated = {
            **{name: _validate_flag(name, getattr(self, name)) for name in flag_names},
            "stop_words": _validate_stop_words(self.stop_words),
            "word_ngrams": _validate_ngram_range("word_ngrams", self.word_ngrams, MAX_WORD_NGRAM_SIZE),
            "char_ngrams": _validate_ngram_range("char_ngrams", self.char_ngrams, _MAX_CHARACTER_NGRAM_SIZE),
            "vocabulary": _validate_words("vocabulary", self.vocabulary),
            "min_count": _validate_count("min_count", self.min_count),
        }
        for name, value in validated.items():
            object.__setattr__(self, name, value)
        if self.stem is not None and self.stem not in Stemmer.algorithms():
            raise ValueError(f"stem must be None or one of {Stemmer.algorithms()}, not {self.stem!r}")
        if self.vocabulary is not None:
            if self.char_ngrams:
                raise ValueError("vocabulary lists the only tokens to count, so char_ngrams must be None")
            if not len(build_fixed_vocabulary(self)):
                raise ValueError("vocabulary leaves no tokens: it is empty, or other steps drop all of it")
        elif self.word_ngrams is None and self.char_ngrams is None:
            raise ValueError("word_ngrams and char_ngrams are both None, which leaves no tokens")

    @classmethod
    def tweets(cls, **changes: Any) -> Self:
        """Return the sentiment preset: English stems without stop words, URLs, handles or punctuation.

        Parameters
        ----------
        **changes
            Parameters of `Tokenizer` to override.

        Returns
        -------
        Tokenizer
            It produces single words, and a model counts each occurrence.

        Examples
        --------
        >>> from bayes_nb import Tokenizer
        >>> Tokenizer.tweets()("@Ann I don't like the DELAYS :( https://t.co/a1")
        ["don't", 'like', 'delay', ':(']
        """
        defaults: dict[str, Any] = {
            "drop_urls": True,
            "drop_handles": True,
            "drop_punctuation": True,
            "stop_words": "english",
            "stem": "english",
            "word_ngrams": (1, 1),
            "binary": False,
        }
        return cls(**defaults | changes)

    def __call__(self, text: str) -> list[str]:
        """Return the tokens of one text.

        Parameters
        ----------
        text : str
            The raw text.

        Returns
        -------
        list of str
            Every occurrence of a token: words in order, then longer n-grams, then those of characters.

        Examples
        --------
        >>> from bayes_nb import Tokenizer
        >>> Tokenizer(stem="english", word_ngrams=(1, 1))("Flying cats")
        ['fli', 'cat']
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be one string, not {type(text).__name__}")
        reader = TokenReader(self)
        token_indices, _ = reader.read_tokens([text])
        observed = reader.build_vocabulary()
        if self.vocabulary:
            token_indices = token_indices[
                build_fixed_vocabulary(self).find_tokens(observed)[token_indices] >= 0
            ]
        return observed.tokens[token_indices].tolist()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, following scikit-learn's protocol.

        Parameters
        ----------
        deep : bool, default True
            Has no effect, as there are no nested parameters.

        Returns
        -------
        dict
            The parameter values by name.

        Examples
        --------
        >>> from bayes_nb import Tokenizer
        >>> Tokenizer(min_count=2).get_params()["min_count"]
        2
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        if self == self.tweets():
            return "Tokenizer.tweets()"
        arguments = {
            f.name: repr(getattr(self, f.name)) for f in fields(self) if getattr(self, f.name) != f.default
        }
        for name, words in ("stop_words", self.stop_words), ("vocabulary", self.vocabulary):
            if isinstance(words, tuple) and len(words) > _MAX_REPR_WORD_COUNT:
                arguments[name] = f"<{len(words)} words>"
        return f"Tokenizer({', '.join(f'{name}={value}' for name, value in arguments.items())})"


class TokenReader:
    """Assigns indices to the words and n-grams of successive batches of texts. Not thread-safe."""

    def __init__(self, tokenizer: Tokenizer, normalization_level: int = UNIFIED) -> None:
        self._tokenizer = tokenizer
        self._normalization_level = normalization_level
        self._words = SequenceTable()
        self._ngrams: SequenceTable | None = None  # None while each token is a single word
        self._stems: dict[str, str] = {}
        # Stop word removal and stemming run once for each distinct surface form.
        self._forms = SequenceTable()
        self._word_index_by_form = np.empty(0, np.int32)

    def read_tokens(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the token index of each occurrence, and the bounds of each text's occurrences."""
        word_indices, bounds = self.read_words(texts)
        if self._ngram_ranges == ((1, 1), None):
            return word_indices, bounds
        spans, bounds = build_ngrams(word_indices, bounds, self._words, *self._ngram_ranges)
        return self.add_ngrams(spans), bounds

    def read_words(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the word index of each occurrence, and the bounds of each text's occurrences."""
        tokenizer = self._tokenizer
        text, classes, bounds = classify_characters(texts, tokenizer.lowercase, self._normalization_level)
        starts, stops, bounds = scan_words(
            text, classes, bounds, tokenizer.drop_urls, tokenizer.drop_handles, tokenizer.drop_punctuation
        )
        if not tokenizer.stop_words and not tokenizer.stem:
            return self._words.add_sequences(Spans(text, starts, stops)), bounds
        form_indices = self._forms.add_sequences(Spans(text, starts, stops))
        self._process_new_forms()
        return _map_forms_to_words(form_indices, bounds, self._word_index_by_form)

    def add_ngrams(self, spans: Spans) -> np.ndarray:
        """Return the token index of each n-gram in `spans`, inserting the new ones."""
        if self._ngrams is None:
            self._ngrams = SequenceTable()
        return self._ngrams.add_sequences(spans)

    def build_vocabulary(self) -> Vocabulary:
        """Return the tokens read so far, in index order."""
        language = self._tokenizer.stem
        stems = StemRecord.from_stems(language, self._stems) if language else None
        return Vocabulary.from_tables(self._words, self._ngrams, self._normalization_level, stems)

    @cached_property
    def _ngram_ranges(self) -> tuple[tuple[int, int] | None, tuple[int, int] | None]:
        """The (min, max) sizes of word n-grams and of character n-grams."""
        if not self._tokenizer.vocabulary:
            return self._tokenizer.word_ngrams, self._tokenizer.char_ngrams
        token_types = list_token_types(self._tokenizer)
        return (token_types[0] + 1, token_types[-1] + 1), None

    def _process_new_forms(self) -> None:
        """Extend `_word_index_by_form` to the new surface forms. A stop word maps to `NOT_FOUND`."""
        tokenizer = self._tokenizer
        level = self._normalization_level
        letters, bounds = self._forms.get_arrays()
        forms = Spans.from_bounds(letters, bounds[len(self._word_index_by_form) :])
        lowercase_forms = forms if tokenizer.lowercase else lowercase_words(to_words(forms), level)
        stop_words = _build_stop_word_table(cast(Hashable, tokenizer.stop_words), level)
        is_kept = stop_words.find_sequences(lowercase_forms) == NOT_FOUND
        words = forms.select_spans(is_kept)
        if tokenizer.stem:
            unstemmed = to_words(words)
            stems = stem_words(unstemmed, tokenizer.stem)
            self._stems.update(zip(unstemmed, stems, strict=True))
            words = Spans.from_bounds(*to_code_points(stems))
        word_indices = np.full(len(is_kept), NOT_FOUND, np.int32)
        word_indices[is_kept] = self._words.add_sequences(words)
        self._word_index_by_form = np.concatenate([self._word_index_by_form, word_indices])


@lru_cache(maxsize=16)
def build_fixed_vocabulary(tokenizer: Tokenizer, normalization_level: int = UNIFIED) -> Vocabulary:
    """Return the tokens of `tokenizer.vocabulary`. Each entry is processed as a text, and is one token."""
    entries = list(tokenizer.vocabulary or ())
    reader = TokenReader(tokenizer, normalization_level)
    word_indices, bounds = reader.read_words(entries)
    lengths = np.diff(bounds)
    if (lengths > MAX_WORD_NGRAM_SIZE).any():
        raise ValueError(
            f"vocabulary takes phrases of up to {MAX_WORD_NGRAM_SIZE} words, "
            f"but {entries[lengths.argmax()]!r:.80} has {lengths.max()}"
        )
    reader.add_ngrams(Spans.from_bounds(word_indices.view(np.uint32), bounds).select_spans(lengths > 0))
    return reader.build_vocabulary()


def list_token_types(tokenizer: Tokenizer) -> list[int]:
    """Return the token types that `tokenizer` can produce, as indices into `TOKEN_TYPE_NAMES`."""
    if tokenizer.vocabulary:
        return np.flatnonzero(np.bincount(build_fixed_vocabulary(tokenizer).token_types)).tolist()
    min_size, max_size = tokenizer.word_ngrams or (1, 0)
    return [*range(min_size - 1, max_size), *([TOKEN_TYPE_COUNT - 1] if tokenizer.char_ngrams else [])]


@lru_cache(maxsize=16)
def _build_stop_word_table(
    stop_words: str | tuple[str, ...] | None, normalization_level: int
) -> SequenceTable:
    words = STOP_WORDS[stop_words] if isinstance(stop_words, str) else stop_words
    table = SequenceTable()
    table.add_sequences(lowercase_words(list(words or ()), normalization_level))
    return table


@kernel
def _map_forms_to_words(
    form_indices: np.ndarray, bounds: np.ndarray, word_index_by_form: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the word index of each form that is not a stop word, and the new bounds of the texts."""
    word_indices = np.empty(len(form_indices), np.int32)
    new_bounds = np.empty(len(bounds), np.int64)
    new_bounds[0] = 0
    count = 0
    for row in range(1, len(bounds)):
        for position in range(bounds[row - 1], bounds[row]):
            word_indices[count] = word_index_by_form[form_indices[position]]
            count += word_indices[count] != NOT_FOUND
        new_bounds[row] = count
    return word_indices[:count], new_bounds


def _validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _validate_count(name: str, value: object) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


def _validate_ngram_range(name: str, sizes: object, limit: int) -> tuple[int, int] | None:
    if sizes is None:
        return None
    if not isinstance(sizes, tuple | list) or len(sizes) != 2:
        raise TypeError(f"{name} must be None or a pair (min, max) such as (1, 2), not {sizes!r}")
    min_size, max_size = (_validate_count(name, size) for size in sizes)
    if not min_size <= max_size <= limit:
        raise ValueError(f"{name} must be (min, max) with min <= max <= {limit}, not {sizes!r}")
    return min_size, max_size


def _validate_stop_words(stop_words: object) -> str | tuple[str, ...] | None:
    if not isinstance(stop_words, str):
        words = _validate_words("stop_words", stop_words)
        return None if words is None else tuple(sorted(words))
    if stop_words not in STOP_WORDS:
        raise ValueError(
            f"stop_words must be one of {list(STOP_WORDS)} or a list of words, not {stop_words!r}"
        )
    return stop_words


def _validate_words(name: str, collection: object) -> tuple[str, ...] | None:
    """Return the distinct words in their original order. A set is unordered, so it is sorted."""
    if collection is None:
        return None
    if isinstance(collection, str) or not isinstance(collection, Iterable):
        raise TypeError(f"{name} must be a collection of words, not {collection!r:.80}")
    words = list(collection)
    for word in words:
        if not isinstance(word, str):
            raise TypeError(f"{name} must contain only strings, not {word!r}")
    return tuple(dict.fromkeys(map(str, sorted(words) if isinstance(collection, set | frozenset) else words)))
