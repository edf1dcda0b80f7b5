"""The base class of statistics and priors.

A feature is what one parameter describes: a word, a level of a category, or a numeric column. Statistics
and priors are arrays of (classes, features), so one posterior serves many columns at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Arrays:
    """Named arrays that broadcast to (classes, features)."""

    @classmethod
    @cache
    def _get_field_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if not field.kw_only]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (getattr(self, name) for name in self._get_field_names())

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(*map(function, self))

    def select_features(self, feature_indices: np.ndarray | slice) -> Self:
        return self.map(lambda values: values if values.shape[1] == 1 else values[:, feature_indices])
