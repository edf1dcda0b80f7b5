"""Words in running text: their positions, their lookup forms, and the evidence from their case."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import regex  # unlike `re`, it treats the vowel signs of Indic scripts as word characters

from bayes_nb.spelling.letters import MAX_WORD_LENGTH
from bayes_nb.text.normalization import USES_ZERO_WIDTH, lowercase_text, normalize_text

_CHUNK = regex.compile(r"\S+")
_ADDRESS = regex.compile(r"[/\\@]|\w\.\w")  # a URL, an email address, a path or a file name
_INVISIBLE = rf"[\p{{Cf}}--\u200b]|(?<!{USES_ZERO_WIDTH})\u200b"  # in Thai, a zero-width space ends a word
_TOKEN = regex.compile(rf"\w++(?:(?:['’]|(?:{_INVISIBLE})++)\w++)*+", regex.V1)
_VISIBLE_TOKEN = regex.compile(r"\w++(?:['’]\w++)*+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\p{Cf}'’]*")
_LETTER = regex.compile(r"\p{L}")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}(?!\w)|\n[^\S\n]*+\n")

# For Title case and UPPER case words that do not start a sentence, approximate values for edited English:
# their proportion of the listed words, and the number of such new words per lowercase new word.
_PRIOR_PROPORTIONS = {"title": 0.04, "upper": 0.005}
_NAMES_PER_NEW_WORD = {"title": 1.0, "upper": 0.25}
_PRIOR_STRENGTH = 5.0  # words


def to_lookup_form(word: str, normalized: bool = True) -> str:
    """Return the form under which `word` is listed, or "" if it is too long or has no letter.

    If `normalized` is False, only case, accents and apostrophes are normalised.
    """
    if not isinstance(word, str):
        raise TypeError(f"A word must be a string, not {type(word).__name__}.")
    if len(word) > 4 * MAX_WORD_LENGTH:  # too long even after its accents are composed
        return ""
    if word.isascii():
        word = word.lower()
    elif normalized:
        word = normalize_text(
            lowercase_text(normalize_text(word))
        )  # some accents compose only with lowercase letters
    else:
        word = unicodedata.normalize("NFC", word.lower()).replace("’", "'")
    return word if len(word) <= MAX_WORD_LENGTH and (word.isalpha() or _LETTER.search(word)) else ""


def match_case(typed: str, word: str) -> str:
    """Return `word` in the case of `typed`."""
    if typed.isupper() and len(typed) > 1:
        return word.upper()
    return word.capitalize() if typed[:1].isupper() else word


def find_words(text: str, normalized: bool = True) -> Iterator[regex.Match]:
    """Yield the words of `text`, skipping addresses and tokens with digits or underscores.

    If `normalized` is True, invisible characters do not end a word.
    """
    token = _TOKEN if normalized else _VISIBLE_TOKEN
    for chunk in _CHUNK.finditer(text):
        if chunk[0].isalpha():
            yield chunk
        elif not _ADDRESS.search(chunk[0]):
            yield from (match for match in token.finditer(text, *chunk.span()) if _WORD.fullmatch(match[0]))


def is_correctable(word: str) -> bool:
    """Return False for initials, contractions and mixed-case names like iPhone, which are rarely listed."""
    is_regular_case = word.isupper() or word[1:] == word[1:].lower()
    return len(word) > 1 and is_regular_case and "'" not in word and "’" not in word


def compute_case_bayes_factors(words: Sequence[regex.Match], listed_mask: np.ndarray) -> np.ndarray:
    """Return the Bayes factor of each word's case, for a new word against a misspelt one.

    A misspelt word is capitalised as often as the text's listed words, so capitals are weak evidence in a
    text that has many. A sentence-initial capital is no evidence, unless the word is also capitalised mid-
    sentence.
    """
    cases = []
    end = 0
    for word in words:
        starts_sentence = not end or _SENTENCE_END.search(word.string, end, word.start())
        is_upper = word[0].isupper() and len(word[0]) > 1
        if is_upper:
            cases.append("upper")
        elif starts_sentence:
            cases.append("")
        else:
            cases.append("title" if word[0][0].isupper() else "lower")
        end = word.end()
    case_counts = Counter(
        case for case, is_listed in zip(cases, listed_mask, strict=True) if case and is_listed
    )
    factor_by_case = {}
    for case, prior_proportion in _PRIOR_PROPORTIONS.items():
        proportion = (case_counts[case] + _PRIOR_STRENGTH * prior_proportion) / (
            case_counts.total() + _PRIOR_STRENGTH
        )
        factor_by_case[case] = 1 + _NAMES_PER_NEW_WORD[case] / max(proportion, prior_proportion)
    factors = {
        word[0]: factor_by_case[case]
        for word, case in zip(words, cases, strict=True)
        if case in factor_by_case
    }
    return np.array([factors.get(word[0], 1.0) for word in words])
