"""Reporting the values that lie outside a model's training range."""

import warnings
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import sklearn

from bayes_nb.data.encoding import Encoding, NameGetter
from bayes_nb.escaping import escape_text, format_name_list

_LIBRARY_DIRECTORIES = (str(Path(__file__).parents[1]), str(Path(sklearn.__file__).parent))


class OutOfRangeWarning(UserWarning):
    """A row to predict has a number or date outside the training range.

    Parameters
    ----------
    message : str
        The text, which names the columns.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


class OutOfRange(NamedTuple):
    """Masks (rows, `columns`) of the values outside the training range, and of those that are skipped."""

    columns: np.ndarray
    is_outside: np.ndarray
    is_skipped: np.ndarray

    @classmethod
    def from_sources(
        cls, sources: Iterable[Encoding], is_outside: np.ndarray, is_skipped: np.ndarray
    ) -> Self:
        """Build it from masks that have the columns of `sources` side by side."""
        columns = np.concatenate([np.zeros(0, dtype=int), *(source.columns for source in sources)])
        return cls(columns, is_outside, is_skipped)

    def list_columns(self, name: NameGetter) -> dict[int, tuple[Hashable, ...]]:
        """Return the names of the out-of-range columns, for each row that has any."""
        return {
            row: tuple(map(name, np.unique(self.columns[self.is_outside[row]]).tolist()))
            for row in np.flatnonzero(self.is_outside.any(axis=1)).tolist()
        }

    def warn_if_any(self, name: NameGetter) -> None:
        """Issue one `OutOfRangeWarning` that names the columns, if any value is out of range."""
        if not self.is_outside.any():
            return
        masks = {
            "outside the training range, and were clipped to it": self.is_outside & ~self.is_skipped,
            "far outside the training range, and were skipped; check their unit": self.is_skipped,
        }
        sentences = [
            f"Values of column {format_name_list(repr(name(index)) for index in indices)} are {treatment}."
            for treatment, mask in masks.items()
            if (indices := np.unique(self.columns[mask.any(axis=0)]).tolist())
        ]
        warnings.warn(
            escape_text(" ".join(sentences)), OutOfRangeWarning, skip_file_prefixes=_LIBRARY_DIRECTORIES
        )
