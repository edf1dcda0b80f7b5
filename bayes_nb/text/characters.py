"""Converts texts to arrays of normalised code points and their character classes, for the scanner."""

import html
import re
import unicodedata

import numpy as np

from bayes_nb.numerics.compiled import kernel
from bayes_nb.text.normalization import (
    CLEANED,
    UNIFIED,
    clean_text,
    compose_accents,
    lowercase_text,
    normalize_character,
    unify_letters,
)
from bayes_nb.text.sequences import Spans, to_code_points

# The order is significant: every class up to MARK continues a word.
LETTER, DIGIT, MARK, JOINER, UNSPACED, SYMBOL, REGIONAL_INDICATOR, PUNCTUATION, SPACE, _INVISIBLE = range(
    1, 11
)

UNSPACED_BLOCKS = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"  # iteration marks, kana, bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"  # Han
)
# Skin tones, the tags of regional flags, and the non-joiner inside Persian words.
_OTHER_MARKS = re.compile("[\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u200c]")
# Stricter than HTML, which reads "&copy" in a URL's query as "©".
_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")

# Indexed by [lowercase, code point]. An entry is replacement << 8 | class, or 0 until first use.
# Threads that fill an entry concurrently write the same value.
_TABLES = np.zeros((2, 0x110000), np.uint32)


def classify_characters(
    texts: list[str], lowercase: bool, normalization_level: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return normalised code points, their classes, and the text bounds. Each text gets a trailing space."""
    texts = [_ENTITY.sub(_unescape_entity, text) if "&" in text else text for text in texts]
    texts = [text if text.isascii() else _normalize_sequences(text, normalization_level) for text in texts]
    code_points, bounds = to_code_points(texts)
    table = _TABLES[int(lowercase)]
    while True:
        is_complete, characters, classes, new_bounds = _translate_code_points(code_points, bounds, table)
        if is_complete:
            return characters, classes, new_bounds
        for code in np.unique(code_points[table[code_points] == 0]).tolist():
            table[code] = _compute_table_entry(chr(code), lowercase)


def lowercase_words(words: list[str], normalization_level: int) -> Spans:
    """Return `words`, normalised and lowercased."""
    text, _, bounds = classify_characters(words, True, normalization_level)
    return Spans(text, bounds[:-1], bounds[1:] - 1)


def _normalize_sequences(text: str, normalization_level: int) -> str:
    if normalization_level >= CLEANED:
        text = clean_text(text)
    return compose_accents(unify_letters(text) if normalization_level >= UNIFIED else text)


def _unescape_entity(entity: re.Match[str]) -> str:
    return html.unescape(entity[0])


def _compute_table_entry(character: str, lowercase: bool) -> int:
    """Return the entry of `_TABLES` for `character`."""
    character = normalize_character(character)
    if not character:
        return _INVISIBLE
    if lowercase:
        character = lowercase_text(character).replace("ς", "σ")  # Σ has two lowercase forms
    return ord(character) << 8 | _classify_character(character)


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if character == "\u200d":
        return JOINER
    if category[0] == "M" or _OTHER_MARKS.match(character):
        return MARK
    if category[0] == "Z" or category == "Cc" or character == "\u200b":
        return SPACE
    if category == "Nd":
        return DIGIT
    if category[0] in "LN":
        return UNSPACED if UNSPACED_BLOCKS.match(character) else LETTER
    if "\U0001f1e6" <= character <= "\U0001f1ff":
        return REGIONAL_INDICATOR
    # Emoji newer than Python's Unicode tables are unassigned, "Cn".
    return SYMBOL if category in ("So", "Cn", "Co") else PUNCTUATION


@kernel
def _translate_code_points(
    code_points: np.ndarray, bounds: np.ndarray, table: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Return whether `table` has every code point, then the characters, classes and new bounds."""
    size = len(code_points) + len(bounds)
    characters = np.empty(size, np.uint32)
    classes = np.empty(size, np.uint8)
    new_bounds = np.empty(len(bounds), np.int64)
    new_bounds[0] = 0
    is_complete = True
    position = np.uint64(0)
    one = np.uint64(1)
    for row in range(1, len(bounds)):
        for i in range(np.uint64(bounds[row - 1]), np.uint64(bounds[row])):
            entry = table[code_points[i]]
            is_complete &= entry != 0
            characters[position] = entry >> 8
            classes[position] = entry & 0xFF
            position += np.uint64(entry & 0xFF != _INVISIBLE)
        characters[position] = 0x20
        classes[position] = SPACE
        position += one
        new_bounds[row] = position
    return is_complete, characters, classes, new_bounds
