"""Spellings of one level, as people type them: "Yes", "yes " and "YES"."""

import re
from collections import defaultdict
from collections.abc import Hashable
from unicodedata import normalize

from bayes_nb.data.columns import CodedColumn, count_codes

_INVISIBLE = re.compile("[\0\u00ad\u200b\u2060\ufeff]")
_WORDS = re.compile(r"[^\W\d_]+(?:[-'’/ ][^\W\d_]+)*")


def normalize_spelling(level: Hashable) -> Hashable:
    """Return the normal form that all spellings of `level` share.

    Case is significant in codes such as "Aa" and "Sox2", and where it is neither lower, Title nor UPPER.
    """
    if not isinstance(level, str):
        return level
    text = " ".join(_INVISIBLE.sub("", normalize("NFKC", level)).split())
    text = text.removesuffix(".0") if text[:-2].isdecimal() else text
    text = text.removesuffix(".") if text[:-1].isalpha() and len(text) > 2 else text
    lower = text.lower()
    is_word = (len(text) >= 3 or lower == "no") and _WORDS.fullmatch(text)
    return lower if is_word and text in (lower, text.upper(), text.title(), text.capitalize()) else text


def find_canonical_spellings(column: CodedColumn) -> dict[str, str]:
    """Return the most frequent spelling of a level for each of its other spellings."""
    counts = count_codes(column.codes, len(column.levels)).tolist()
    spellings = defaultdict(list)
    for level, count in zip(column.levels, counts, strict=True):
        if count and isinstance(level, str):
            spellings[normalize_spelling(level)].append((-count, len(level), level))
    groups = [[level for *_, level in sorted(group)] for group in spellings.values() if len(group) > 1]
    return {variant: canonical for canonical, *others in groups for variant in others}
