"""Views: the weighted factors of a format 1 or 2 calibration. A file's weights depend on their order."""

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np

from bayes_nb.calibration.topics import Topics
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model
from bayes_nb.numerics.special import stack_powers
from bayes_nb.priors import MEstimate, Priors
from bayes_nb.storage.legacy.encodings import Decorrelated, MissingIndicators
from bayes_nb.storage.legacy.topics import build_topic_posterior

_MAX_COLUMN_WEIGHT_COUNT = 256  # up to this many columns, each has its own weight
_PRIOR_MULTIPLE = 8  # the multiple of the model's prior in the second view of word counts
_SHARED_VARIANCE_STRENGTH = 1e5  # rows; a prior this strong gives every class the same variance
_LENGTH_POWERS = np.array([0.5, 1.0])  # the words of a long document are dependent


@cache
def _freeze_layout(posterior_type: type, by_column: bool) -> type:
    """Return a subclass with a constant `by_column`, on which the layout of the posterior's cells depends."""
    return type(posterior_type.__name__, (posterior_type,), {"has_column_terms": by_column})


@dataclass(frozen=True, eq=False)
class View(Factor):
    """A factor times `weights`: one for each column if they are few, else for each of `length_powers`."""

    weights: Any = None  # an array, once the calibration has assigned it

    @classmethod
    def from_factor(cls, factor: Factor) -> View:
        posterior = factor.posterior
        by_column = not factor.family.has_length and len(posterior.layout.starts) <= _MAX_COLUMN_WEIGHT_COUNT
        values = {field.name: getattr(posterior, field.name) for field in fields(posterior)}
        frozen = _freeze_layout(type(posterior), by_column)(**values)
        return cls(factor.name, factor.encoding, frozen, factor.training)

    @property
    def scores_missingness(self) -> bool:
        """Whether it scores which values are missing, and not the values."""
        return isinstance(self.encoding, MissingIndicators)

    @property
    def length_powers(self) -> np.ndarray:
        """The powers of a row's length that its score is divided by, before it is weighted."""
        return _LENGTH_POWERS if self.family.has_length else np.zeros(1)

    @property
    def weight_count(self) -> int:
        return (
            len(self.posterior.layout.starts) if self.posterior.has_column_terms else len(self.length_powers)
        )

    def count_known(self, rows: Any, held_out: HeldOut | None) -> np.ndarray:
        """Return the number of values or words in each row that the posterior scores."""
        return (
            self.posterior.count_known(rows)
            if held_out is None
            else self.posterior.count_known_held_out(rows, held_out)
        )

    def compute_weighted_scores(self, rows: Any, held_out: HeldOut | None) -> np.ndarray:
        """Return the weighted log predictive of encoded rows, (rows, classes)."""
        posterior = self.posterior
        if held_out is not None:
            return self.compute_design(rows, held_out) @ self.weights
        if posterior.has_column_terms:
            return posterior.compute_weighted_log_predictive(rows, self.weights)
        return posterior.compute_log_predictive(rows) * self._compute_row_weights(rows, self.weights)[:, None]

    def compute_weighted_cumulants(self, rows: Any, updated: bool) -> np.ndarray:
        """Return those of the weighted log likelihood, (4, rows, classes). The first is not valid."""
        posterior = self.posterior
        if posterior.has_column_terms:
            return posterior.compute_row_cumulants(rows, updated, np.abs(self.weights))
        return (
            posterior.compute_row_cumulants(rows, updated)
            * stack_powers(np.abs(self._compute_row_weights(rows, self.weights)))[..., None]
        )

    def compute_design(self, rows: Any, held_out: HeldOut | None = None) -> np.ndarray:
        """Return the term that each weight multiplies, (rows, classes, weights)."""
        posterior = self.posterior
        if posterior.has_column_terms:
            terms = posterior.compute_terms(posterior.list_entries(rows), held_out)
            return terms.reshape(len(rows), self.weight_count, -1).swapaxes(1, 2)
        scores = (
            posterior.compute_log_predictive(rows)
            if held_out is None
            else posterior.compute_loo_scores(rows, held_out)
        )
        return scores[..., None] * self._compute_length_scales(self.count_known(rows, held_out))[:, None]

    def compute_cell_weights(self, rows: Any, cells: Entries, weights: np.ndarray) -> np.ndarray:
        """Return the multiplier of each cell under `weights`."""
        if self.posterior.has_column_terms:
            return weights[cells.column]
        return self._compute_row_weights(rows, weights)[cells.row]

    def _compute_row_weights(self, rows: Any, weights: np.ndarray) -> np.ndarray:
        return self._compute_length_scales(self.posterior.count_known(rows)) @ weights

    def _compute_length_scales(self, length: np.ndarray) -> np.ndarray:
        return np.maximum(length, 1)[:, None] ** -self.length_powers


def build_model_views(model: Model, counted: TableStatistics) -> list[View]:
    """Return the views of the model's own encodings in `counted`, with each text split by type of token."""
    views = []
    parts = (part for encoding, sums in counted.by_encoding.items() for part in encoding.split_parts(sums))
    for title, encoding, statistics in parts:
        view = View.from_factor(
            Factor.from_statistics(title, encoding, statistics, model.statistics, model.priors, model.plug_in)
        )
        views.append(view)
        if view.family.has_length:
            stronger = view.posterior.scale_alpha(_PRIOR_MULTIPLE)
            views.append(replace(view, name=f"{title}, {_PRIOR_MULTIPLE} × prior", posterior=stronger))
    return views


def build_derived_views(derived: TableStatistics) -> list[View]:
    """Return the views of the `derived` statistics. Levels are smoothed towards the pooled frequencies."""
    factors = []
    encoding: Any
    for encoding, statistics in derived.by_encoding.items():
        if isinstance(encoding, Topics):
            factors.append(
                Factor(encoding.title, encoding, build_topic_posterior(encoding, statistics), derived)
            )
            continue
        factor = Factor.from_statistics(encoding.title, encoding, statistics, derived, Priors(MEstimate()))
        if isinstance(encoding, Decorrelated):
            prior = factor.posterior.prior
            strength = _SHARED_VARIANCE_STRENGTH
            shared = replace(
                prior,
                degrees_of_freedom=strength * prior.degrees_of_freedom,
                squares=strength * prior.squares,
            )
            posterior = replace(factor.posterior, prior=shared)
            factors += [factor, replace(factor, name=f"{factor.name}, one spread", posterior=posterior)]
        else:
            factors.append(replace(factor, posterior=factor.posterior.scale_alpha(encoding.smoothing)))
    return [View.from_factor(factor) for factor in factors]
