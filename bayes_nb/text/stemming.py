"""Snowball stems, and a record of them, since releases of PyStemmer stem some words differently."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from typing import Self

import Stemmer

_MAX_STEMMED_LENGTH = 100  # longer strings are not words, and some stemmers are quadratic


def stem_words(words: list[str], language: str) -> list[str]:
    """Return the stem of each word. Handles are not stemmed, and no stem is empty."""
    stem = Stemmer.Stemmer(language, 0).stemWord  # no cache, since the words are distinct
    return [
        (stem(word) or word) if len(word) <= _MAX_STEMMED_LENGTH and word[0] != "@" else word
        for word in words
    ]


@cache
def _get_installed_release() -> str:
    return version("pystemmer")  # in 3.0, `Stemmer.version()` still returns 2.0.1


@dataclass(frozen=True, eq=False)
class StemRecord:
    """The stem of each training word, and the PyStemmer release that produced it.

    If the installed release produces the same stems, the model is identical to a refit and remains valid.
    """

    language: str
    release: str
    stems: dict[str, str]

    @classmethod
    def from_stems(cls, language: str, stems: dict[str, str]) -> Self:
        """Return a record of stems produced by the installed release, which need no verification."""
        record = cls(language, _get_installed_release(), stems)
        record.__dict__["_changed_words"] = []
        return record

    def __reduce__(self) -> tuple[type, tuple[str, str, dict[str, str]]]:
        """Pickle without the cached verification, since another release may unpickle the record."""
        return type(self), (self.language, self.release, self.stems)

    def __or__(self, other: StemRecord) -> StemRecord:
        self.require_same_stemmer()
        other.require_same_stemmer()
        return self.from_stems(self.language, self.stems | other.stems)

    def select_stems(self, stems: Iterable[str]) -> Self:
        """Return the record restricted to the words whose stem is in `stems`."""
        selected = set(stems)
        return replace(self, stems={word: stem for word, stem in self.stems.items() if stem in selected})

    def sort_words(self) -> Self:
        return replace(self, stems=dict(sorted(self.stems.items())))

    def require_same_stemmer(self) -> None:
        if changed := self._changed_words:
            word = changed[0]
            raise ValueError(
                f"This model was fitted with PyStemmer {self.release}. "
                f"The installed {_get_installed_release()} "
                f"stems {len(changed):,} of its {len(self.stems):,} words differently: {word!r} was "
                f"{self.stems[word]!r} and is now {stem_words([word], self.language)[0]!r}. "
                f"Install pystemmer=={self.release}, or fit the model again."
            )

    @cached_property
    def _changed_words(self) -> list[str]:
        new_stems = stem_words(list(self.stems), self.language)
        return [word for word, stem in zip(self.stems, new_stems, strict=True) if stem != self.stems[word]]
