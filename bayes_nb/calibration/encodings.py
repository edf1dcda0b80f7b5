"""Numeric encodings that the basis derives from ordered categories and from dates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayes_nb.data.categories import Categories
from bayes_nb.data.columns import CodedColumn, normalize_value
from bayes_nb.data.encoding import Encoding
from bayes_nb.data.table import Table
from bayes_nb.data.validation import check_array, check_derived_columns
from bayes_nb.families.gaussian import GAUSSIAN
from bayes_nb.families.statistics import Layout

PERIOD_DAYS = np.array([1, 7, 365.2425])
HARMONICS = np.array([1, 2, 3])  # three span every function of the weekday


@dataclass(frozen=True, eq=False)
class Ranks(Encoding):
    """The rank of each value's level in its column's order. `ranks` is indexed by the codes of `source`."""

    source: Categories
    ranks: np.ndarray

    support = "real"
    is_primary = False
    smoothing = 1.0
    title = "order"

    @classmethod
    def from_categories(cls, categories: Categories, table: Table) -> Self | None:
        """Encode the ordered columns that have three levels or more. Return None if there are none."""
        columns = []
        column_levels = []
        ranks = []
        for j, levels in zip(categories.columns.tolist(), categories.levels, strict=True):
            column = table.get_column(j)
            if isinstance(column, CodedColumn) and column.order is not None and len(levels.values) > 2:
                rank_by_level = {normalize_value(level): rank for rank, level in enumerate(column.order)}
                columns.append(j)
                column_levels.append(levels)
                ranks += [rank_by_level.get(level, np.nan) for level in levels.values]
        if not columns:
            return None
        source = Categories(categories.family, np.array(columns), tuple(column_levels))
        return cls(GAUSSIAN, source.columns, source, np.array(ranks, dtype=float))

    @cached_property
    def _lookup(self) -> np.ndarray:
        return np.append(self.ranks, [np.nan, np.nan])  # for the two negative codes

    def encode(self, table: Table) -> np.ndarray:
        return self._lookup[self.source.encode(table)]

    def validate(self, width: int) -> None:
        check_derived_columns([self.source], self, width)
        check_array(np.nan_to_num(self.ranks), "the ranks", "f", (self.source.layout.size,))


@dataclass(frozen=True, eq=False)
class Harmonics(Encoding):
    """The sines and cosines of each date's phase in a cycle of `period` days."""

    source: Encoding
    period: float

    support = "real"
    is_primary = False

    @cached_property
    def layout(self) -> Layout:
        size = 2 * len(HARMONICS)
        return Layout(size * len(self.columns), size * np.arange(len(self.columns)))

    def encode(self, table: Table) -> np.ndarray:
        phase = self.source.encode_cached(table) % self.period / self.period
        angles = 2 * np.pi * phase[..., None] * HARMONICS
        return np.dstack([np.sin(angles), np.cos(angles)]).reshape(len(table), -1)

    def validate(self, width: int) -> None:
        check_derived_columns([self.source], self, width)
        check_array(np.array(self.period), "the period", "f", (), 1e-9)
