"""Unicode normalisation for the tokenizer and the spelling corrector.

`normalize_text` applies `clean_text`, `compose_accents`, and then `normalize_character` to each character.
The tokenizer does the last step by table lookup, while it classifies characters. Case is unchanged.
"""

import re
import unicodedata
from functools import lru_cache

import regex  # unlike `re`, it supports Unicode scripts and properties

# Characters next to which a zero-width character is significant: emoji, and scripts such as Arabic,
# Devanagari and Thai.
USES_ZERO_WIDTH = (
    r"[[\p{Alphabetic}\p{M}]--[\p{Latin}\p{Greek}\p{Cyrillic}\p{Common}\p{Inherited}]||[\p{So}\p{Cn}\u20e3]]"
)
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
_INSIGNIFICANT_INVISIBLE = regex.compile(
    rf"(?<![{USES_ZERO_WIDTH}{_INVISIBLE}]){_INVISIBLE}++(?!{USES_ZERO_WIDTH})", regex.V1
)
# Latin, Armenian and Arabic ligatures, and half-width kana, whose voicing marks are separate code points.
_LIGATURES = "\u0132\u0133\u01c4-\u01cc\u01f1-\u01f3\ufb00-\ufb17\ufc00-\ufd3d\ufef5-\ufefc\uff66-\uff9f"
_LIGATURE_RUN = re.compile(f"[{_LIGATURES}]{{1,100}}")
_MAY_NEED_CLEANING = re.compile(
    f"[\xad\u0307\u034f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff{_LIGATURES}]"
)
# The values of `Vocabulary.cleaned`. Level 0 applies neither function. A model file may store levels 0 and 1
# as False and True.
CLEANED = 1  # `clean_text` is applied
UNIFIED = 2  # `unify_letters` is also applied

# Tatweel, and the optional vowel and cantillation marks of Arabic and Hebrew
_OPTIONAL_MARKS = [
    0x0640,
    *range(0x064B, 0x0653),
    0x0670,
    *range(0x0591, 0x05BE),
    0x05BF,
    0x05C1,
    0x05C2,
    0x05C7,
]
# Persian yeh and alef maksura become Arabic yeh, and Persian kaf becomes Arabic kaf.
_LETTER_VARIANTS = {0x06CC: "\u064a", 0x0649: "\u064a", 0x06A9: "\u0643"} | dict.fromkeys(_OPTIONAL_MARKS, "")
_PRESENTATION_FORMS = [*range(0xFB1D, 0xFC00), *range(0xFE70, 0xFEF5)]
_UNIFIED_LETTERS = _LETTER_VARIANTS | {
    code: unicodedata.normalize("NFKC", chr(code)).strip().translate(_LETTER_VARIANTS)
    for code in _PRESENTATION_FORMS
}
_MAY_NEED_UNIFYING = re.compile("[\u0591-\u06cc\ufb1d-\ufbff\ufe70-\ufef4]")
# NFC is quadratic in a run of combining marks, so long texts are split into chunks, at spaces if possible.
_CHUNK_LENGTH = 1000
_CHUNK = re.compile(rf".{{1,{_CHUNK_LENGTH}}}(?!\S)|.{{{_CHUNK_LENGTH}}}", re.DOTALL)


def normalize_text(text: str) -> str:
    """Return `text` in normalised form, preserving case."""
    return text if text.isascii() else "".join(map(normalize_character, compose_accents(clean_text(text))))


def clean_text(text: str) -> str:
    """Return `text` with ligatures decomposed and insignificant invisible characters removed."""
    if not _MAY_NEED_CLEANING.search(text):
        return text
    text = _LIGATURE_RUN.sub(
        lambda run: unicodedata.normalize("NFKC", run[0]), _INSIGNIFICANT_INVISIBLE.sub("", text)
    )
    return text.replace("i\u0307", "i")  # the result of `str.lower` for the Turkish İ


def unify_letters(text: str) -> str:
    """Return Arabic and Hebrew script with one code point for each letter, and without optional marks.

    Use it for tokens only: the corrector must return a word as its language spells it.
    """
    return text.translate(_UNIFIED_LETTERS) if _MAY_NEED_UNIFYING.search(text) else text


def compose_accents(text: str) -> str:
    """Return `text` in Unicode Normalization Form C."""
    if len(text) <= _CHUNK_LENGTH:
        return unicodedata.normalize("NFC", text)
    return "".join([unicodedata.normalize("NFC", chunk) for chunk in _CHUNK.findall(text)])


@lru_cache(maxsize=4096)
def normalize_character(character: str) -> str:
    """Return the standard form of a full-width, styled or curly character, or "" for a format character."""
    category = unicodedata.category(character)
    if character in "‘’ʼ´":
        return "'"
    if category == "Cs":  # a lone surrogate could not be printed or saved
        return "\ufffd"
    is_zero_width_or_tag = "\u200b" <= character <= "\u200d" or "\U000e0020" <= character <= "\U000e007f"
    is_variation_selector = "\ufe00" <= character <= "\ufe0f"
    if is_variation_selector or (category == "Cf" and not is_zero_width_or_tag):
        return ""
    normalized = unicodedata.normalize("NFKC", character)
    return normalized if len(normalized) == 1 else character


def lowercase_text(text: str) -> str:
    """Return `text.lower()`, except that the Turkish İ becomes i without a combining dot."""
    return text.replace("İ", "i").lower()
