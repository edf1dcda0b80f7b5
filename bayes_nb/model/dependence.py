"""Discrete columns that depend on each other within a class, as one joint categorical distribution.

The joint is parametrized by the columns' own probabilities and by log odds ratios, so each column keeps its
prior and its variable. It multiplies the Naive Bayes product by p(joint cell) / Π p(level).
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from bayes_nb.families.uncertainty import Parameters
from bayes_nb.model.factor import Factor

type DenseRows = Mapping[Factor, np.ndarray]

_MIN_PROBABILITY = 1e-12  # added to each level, so that one that underflows gives no 0 / 0


@dataclass(frozen=True, eq=False)
class FactorColumn:
    """The column at `index` among those of `factor`."""

    name: Hashable
    factor: Factor
    index: int

    @property
    def feature_indices(self) -> list[int]:
        return np.flatnonzero(self.factor.posterior.layout.column_indices == self.index).tolist()

    @property
    def is_discrete(self) -> bool:
        return self.factor.encoding.has_levels

    @property
    def level_count(self) -> int:
        return len(self.feature_indices)

    def get_values(self, rows: DenseRows) -> np.ndarray:
        """Return the numbers or level indices of `rows`, (..., columns), with NaN for a missing value."""
        return self.factor.posterior.decode_values(rows[self.factor])[..., self.index]


def index_columns(factors: Sequence[Factor]) -> dict[Hashable, FactorColumn]:
    """Return the columns by name, without words. A lognormal column is represented by its magnitudes."""
    return {
        name: FactorColumn(name, factor, index)
        for factor in factors
        if not (factor.family.has_length or (encoding := factor.encoding).is_text)
        and (encoding.takes_logarithms or (encoding.is_primary and not encoding.is_auxiliary))
        for index, name in enumerate(factor.features[factor.posterior.layout.starts])
    }


def find_patterns(columns: Sequence[FactorColumn], rows: DenseRows) -> np.ndarray:
    """Return each row's flat index in the contingency table of `columns`, with "missing" as a last level."""
    codes = [np.nan_to_num(column.get_values(rows), nan=column.level_count).astype(int) for column in columns]
    return np.ravel_multi_index(codes, [column.level_count + 1 for column in columns])


@dataclass(frozen=True, eq=False)
class DependentGroup:
    """Columns with an unrestricted joint distribution. Its log odds ratios start at index `offset`."""

    columns: list[FactorColumn]
    offset: int

    @property
    def name(self) -> str:
        return " × ".join(str(column.name) for column in self.columns)

    @property
    def shape(self) -> list[int]:
        return [column.level_count for column in self.columns]

    @property
    def parameter_count(self) -> int:
        return prod(self.shape) - 1 - sum(size - 1 for size in self.shape)

    def compute_joint(self, parameters: Mapping[Factor, Parameters], log_odds_ratios: Any, math: Any) -> Any:
        """Return the probability of each cell, (..., classes, cells). `math` is NumPy or PyTensor."""
        odds_ratios = (math.exp(log_odds_ratios[..., self.offset + i]) for i in range(self.parameter_count))
        cells = reduce(
            lambda first, second: _couple_margins(first, second, odds_ratios),
            self._list_margins(parameters, math),
        )
        return math.stack(cells, axis=-1)

    def compute_log_ratios(
        self, parameters: Mapping[Factor, Parameters], log_odds_ratios: Any, math: Any
    ) -> Any:
        """Return log p(pattern) - Σ log p(level), (..., classes, patterns), summed over missing values."""
        products = reduce(
            lambda first, second: [a * b for a in first for b in second], self._list_margins(parameters, math)
        )
        is_compatible = reduce(np.kron, [np.c_[np.eye(size), np.ones(size)] for size in self.shape])
        joint = self.compute_joint(parameters, log_odds_ratios, math) @ is_compatible
        return math.log(joint / (math.stack(products, axis=-1) @ is_compatible))

    def _list_margins(self, parameters: Mapping[Factor, Parameters], math: Any) -> list[list[Any]]:
        return [
            [
                math.exp(parameters[column.factor]["log_probability"][..., index]) + _MIN_PROBABILITY
                for index in column.feature_indices
            ]
            for column in self.columns
        ]


def build_groups(factors: Sequence[Factor], names: Sequence[Sequence[Hashable]]) -> list[DependentGroup]:
    """Return a group for each sequence of column `names`."""
    columns = index_columns(factors) if names else {}
    groups: list[DependentGroup] = []
    for group_names in names:
        offset = sum(group.parameter_count for group in groups)
        groups.append(DependentGroup([columns[name] for name in group_names], offset))
    return groups


def _couple_margins(rows: list[Any], columns: list[Any], odds_ratios: Any) -> list[Any]:
    """Return the cells, in row-major order, of the table with these margins and continuation odds ratios.

    Each odds ratio is that of row i against the later rows, by column j against the later columns. They range
    freely over all tables with these margins, and are all 1 under independence.
    """
    cells = []
    columns = list(columns)
    for i, row in enumerate(rows[:-1]):
        later_rows = sum(rows[i + 1 :])
        for j in range(len(columns) - 1):
            cell, row, columns[j], later_rows = _solve_two_by_two(
                row, later_rows, columns[j], sum(columns[j + 1 :]), next(odds_ratios)
            )
            cells.append(cell)
        cells.append(row)
        columns[-1] = later_rows
    return cells + columns


def _solve_two_by_two(top: Any, bottom: Any, left: Any, right: Any, odds_ratio: Any) -> list[Any]:
    """Return the four cells with these margins (Plackett 1965). None is a difference, which could be zero."""
    total = top + bottom
    excess = odds_ratio - 1
    root = (total**2 + 2 * excess * (top * right + bottom * left) + (excess * (top - left)) ** 2) ** 0.5
    return [
        2 * odds_ratio * top * left / (total + excess * (top + left) + root),
        2 * top * right / (odds_ratio * total - excess * (top + right) + root),
        2 * bottom * left / (odds_ratio * total - excess * (bottom + left) + root),
        2 * odds_ratio * bottom * right / (total + excess * (bottom + right) + root),
    ]
