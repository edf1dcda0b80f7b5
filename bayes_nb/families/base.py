"""The state of a posterior, its marginal likelihood, and the posteriors that derive from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayes_nb.families.statistics import Layout
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.priors import PriorContext, Priors


@dataclass(frozen=True, eq=False)
class BasePosterior(ABC):
    """A prior updated by statistics.

    With `plug_in`, scores use the posterior means instead of the exact posterior predictive. With
    `is_dense`, every column has a term in every row, at any number of columns.
    """

    statistics: Any
    prior: Any
    layout: Layout
    plug_in: bool = False
    is_dense: bool = False

    @staticmethod
    @abstractmethod
    def resolve_prior(statistics: Any, priors: Priors, features: PriorContext) -> Any:
        """Return the prior's parameters as arrays. They may depend on the scale or the pooled frequencies."""

    @abstractmethod
    def compute_column_log_marginals(self) -> np.ndarray:
        """Return the log marginal likelihood of each column or word, (classes, columns)."""

    def compute_log_marginal_likelihood(self) -> float:
        """Return the log marginal likelihood of all the statistics."""
        return float(self.compute_column_log_marginals().sum())

    @property
    def is_proper(self) -> bool:
        """Whether the prior integrates to one."""
        return all(values.all() for values in self.prior)

    @property
    def uses_class_counts(self) -> bool:
        """Whether each class's own counts set its prior, which then gives no marginal likelihood."""
        return False

    @property
    def hyperparameters(self) -> Any:
        """The posterior in the form of `prior`, so that it can be the prior of a later study."""
        raise ValueError(f"{type(self).__name__} does not define the hyperparameters that Informative needs.")

    @property
    def is_informative(self) -> np.ndarray:
        """A mask of the features that have parameters. A constant measurement has none."""
        return np.ones(self.layout.size, dtype=bool)

    def get_dirichlet_counts(self) -> np.ndarray | None:
        """Return the counts, (classes, features), if the prior is a Dirichlet, or else None."""
        return None

    def scale_alpha(self, multiple: np.ndarray | float) -> Self:
        """Return the posterior under a `multiple` of its Dirichlet prior, if it has one."""
        return self

    def drop_data(self) -> Self:
        """Return the prior, as a posterior with empty statistics."""
        return replace(self, statistics=self.statistics.map(np.zeros_like))

    def pool_classes(self, groups: list[list[int]]) -> Self:
        """Return a posterior with one class per group of classes, with their rows and their mean prior."""

        def average_groups(values: np.ndarray) -> np.ndarray:
            return values if len(values) == 1 else np.vstack([values[group].mean(axis=0) for group in groups])

        return replace(
            self, statistics=self.statistics.pool_classes(groups), prior=self.prior.map(average_groups)
        )

    def compute_marginal(self, mask: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the exact posterior of the features in `mask`, and each feature's new index, or -1."""
        selected = np.flatnonzero(mask)
        statistics = self.statistics.select_features(selected)
        prior = self.prior.select_features(selected)
        layout = Layout(len(selected), np.arange(len(selected)))
        index_map = np.where(mask, np.cumsum(mask) - 1, -1)
        return replace(self, statistics=statistics, prior=prior, layout=layout), index_map

    def to_marginal_rows(self, rows: Any, index_map: np.ndarray) -> np.ndarray:
        """Return `rows` as dense rows of the marginal posterior that has this `index_map`."""
        mask = index_map[self.layout.starts] >= 0
        if isinstance(rows, SparseRows):
            return rows.remap_columns(np.where(mask, np.cumsum(mask) - 1, -1)).to_dense(mask.sum())
        return np.ascontiguousarray(rows[:, mask])

    def select_most_frequent(self, count: int, rows: Any = None) -> np.ndarray:
        """Return a mask of about `count` features: those that `rows` need, then those with the most data."""
        return mask_largest(next(iter(self.statistics)).sum(axis=0), count)


def mask_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` largest `values`."""
    mask = np.zeros(len(values), dtype=bool)
    mask[np.argsort(-values, kind="stable")[:count]] = True
    return mask
