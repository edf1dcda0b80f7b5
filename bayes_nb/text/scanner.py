"""Finds the words in normalised text, in one pass.

A "word" here is any unit: also a number, handle, emoji, emoticon, punctuation mark, or character of an
unspaced script. Each text ends in a space and no rule reads past one, so no bounds checks are needed.
"""

import numpy as np

from bayes_nb.numerics.compiled import kernel
from bayes_nb.text.characters import (
    DIGIT,
    JOINER,
    LETTER,
    MARK,
    PUNCTUATION,
    REGIONAL_INDICATOR,
    SPACE,
    SYMBOL,
)

(
    _APOSTROPHE,
    _AT,
    _CARET,
    _COLON,
    _COMMA,
    _DOT,
    _HYPHEN,
    _LESS_THAN,
    _SLASH,
    _CLOSING_PARENTHESIS,
    _THREE,
    _UNDERSCORE,
) = map(ord, "'@^:,.-</)3_")
_H, _P, _S, _T, _W = map(ord, "hpstw")
_CASE_BIT = 0x20


def _build_ascii_mask(members: str) -> np.ndarray:
    """Return a membership mask by code point, with one final entry for all non-ASCII characters."""
    return np.array([chr(code) in members for code in range(129)])


_EYES = _build_ascii_mask(":;=")
_NOSES = _build_ascii_mask("-'^")
_MOUTHS = _build_ascii_mask(")(][/\\|*DPOdpo")
_NOT_IN_URL = _build_ascii_mask('<>"')
_NOT_LAST_IN_URL = _build_ascii_mask(".,:;!?'()[]-")


@kernel
def scan_words(
    text: np.ndarray,
    classes: np.ndarray,
    bounds: np.ndarray,
    drop_urls: bool,
    drop_handles: bool,
    drop_punctuation: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the words' starts and stops, and the bounds of each text's words. Changes :d to :D in place."""
    starts = np.empty(len(text), np.int64)
    stops = np.empty(len(text), np.int64)
    word_bounds = np.empty(len(bounds), np.int64)
    word_bounds[0] = 0
    count = 0
    for row in range(1, len(bounds)):
        start = bounds[row - 1]
        while start < bounds[row]:
            first_class = classes[start]
            stop = start + 1
            keep = True
            if first_class in (SPACE, JOINER):
                keep = False
            elif first_class <= DIGIT:
                while classes[np.uint64(stop)] <= MARK:
                    stop += 1
                if classes[stop] != SPACE:
                    url_stop = _find_url_stop(text, classes, start, stop) if drop_urls else 0
                    keep = not url_stop
                    stop = _find_word_stop(text, classes, stop) if keep else url_stop
            elif first_class != PUNCTUATION:
                stop = _find_symbol_stop(classes, start)
            elif text[start] == _AT and (start == 0 or classes[start - 1] > MARK):  # not an e-mail address
                while classes[stop] <= MARK or text[stop] == _UNDERSCORE:
                    stop += 1
                keep = not (drop_handles if stop > start + 1 else drop_punctuation)
            else:
                stop = _find_emoticon_stop(text, classes, start)
                if not stop:
                    stop = _find_symbol_stop(classes, start)
                    keep = not drop_punctuation
                elif classes[stop - 1] == LETTER:
                    text[stop - 1] &= ~_CASE_BIT
            if keep:
                starts[count] = start
                stops[count] = stop
                count += 1
            start = stop + (classes[stop - 1] != SPACE and classes[stop] == SPACE)
        word_bounds[row] = count
    return starts[:count], stops[:count], word_bounds


@kernel
def _find_word_stop(text: np.ndarray, classes: np.ndarray, position: int) -> int:
    """Return the end of a word, including inner punctuation as in don't, snake_case and 1,000.5."""
    while True:
        character = text[position]
        if character in (_APOSTROPHE, _UNDERSCORE) or classes[position] == JOINER:
            is_inside = classes[position + 1] <= DIGIT
        elif character in (_DOT, _COMMA):
            is_inside = classes[position - 1] == DIGIT and classes[position + 1] == DIGIT
        else:
            is_inside = classes[position] <= MARK
        if not is_inside:
            return position
        position += 1


@kernel
def _find_symbol_stop(classes: np.ndarray, start: int) -> int:
    """Return the end of one character with its combining marks, a flag, or a sequence of joined emoji."""
    position = start + 1
    if classes[start] == REGIONAL_INDICATOR and classes[position] == REGIONAL_INDICATOR:
        position += 1
    while True:
        if classes[position] == MARK:
            position += 1
        elif (
            classes[start] == SYMBOL
            and classes[position] == JOINER
            and SYMBOL <= classes[position + 1] <= PUNCTUATION
        ):
            position += 2  # some emoji, such as ↔, are classified as mathematical symbols
        else:
            return position


@kernel
def _find_url_stop(text: np.ndarray, classes: np.ndarray, start: int, position: int) -> int:
    """Return the end of the URL that begins with `text[start:position]`, or 0 if it is not a URL."""
    length = position - start
    if length < 3 or length > 5:
        return 0
    first = text[start] | _CASE_BIT
    second = text[start + 1] | _CASE_BIT
    third = text[start + 2] | _CASE_BIT
    if length == 3:
        is_match = (
            first == second == third == _W and text[position] == _DOT and classes[position + 1] <= DIGIT
        )
    else:
        is_match = (
            first == _H
            and second == third == _T
            and text[start + 3] | _CASE_BIT == _P
            and (length == 4 or text[start + 4] | _CASE_BIT == _S)
            and text[position] == _COLON
            and text[position + 1] == _SLASH
        )
    if not is_match:
        return 0
    while classes[position] <= MARK or (
        classes[position] == PUNCTUATION and text[position] < 128 and not _NOT_IN_URL[text[position]]
    ):
        position += 1
    while text[position - 1] < 128 and _NOT_LAST_IN_URL[text[position - 1]]:
        position -= 1
    return position


@kernel
def _find_emoticon_stop(text: np.ndarray, classes: np.ndarray, start: int) -> int:
    """Return the end of an emoticon such as :-), ^_^ or <3, or 0 if none begins at `start`."""
    first_character = text[start]
    position = start + 1
    if _EYES[min(first_character, 128)]:
        position += _NOSES[min(text[position], 128)]
        if text[position] == _CLOSING_PARENTHESIS:
            return position + 1
        is_match = _MOUTHS[min(text[position], 128)] and text[position + 1] != _SLASH
    elif first_character == _LESS_THAN:
        position += text[position] == _SLASH
        is_match = text[position] == _THREE
    elif first_character in (_CARET, _HYPHEN):
        has_mouth = text[position] == _UNDERSCORE
        position += has_mouth
        is_match = text[position] == first_character and (has_mouth or first_character == _CARET)
    else:
        is_match = False
    return position + 1 if is_match and classes[position + 1] > MARK else 0
