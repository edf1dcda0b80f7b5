"""The terms of the log odds between two classes: one for each row and feature, with its uncertainty."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayes_nb.families.entries import REMAINDER_COLUMN, Entries
from bayes_nb.model.factor import Factor
from bayes_nb.numerics import scores
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.special import CUMULANT_COUNT

if TYPE_CHECKING:
    import pandas as pd


class Label(NamedTuple):
    """A feature, and what is displayed as its value: the entry in `column`, a `word`, or its count."""

    feature: Hashable
    column: int | None = None
    word: str | None = None
    is_counted: bool = False


PRIOR = Label("(prior)")
LENGTH = Label("(length)")
ZEROS = Label("(zeros)")
UNSEEN_WORDS = "(unseen words)"


# By name: each row's log odds, NaN where the term does not apply, and its standard deviation.
type Remainders = dict[str, tuple[np.ndarray, np.ndarray | float]]

_DRAW_COUNT = 1024
_BATCH_SIZE = 128  # terms that are drawn at once


@dataclass(frozen=True, eq=False)
class Terms:
    """Arrays with one entry for each term. `label` indexes `labels`."""

    labels: list[Label]
    row: np.ndarray
    label: np.ndarray
    log_odds: np.ndarray
    cumulants: np.ndarray  # (terms, orders, before and after the row's own update, the two classes)
    count: np.ndarray | float = 0.0  # of a word
    is_missing: np.ndarray | bool = False  # whether the term is the evidence of a missing value
    loadings: np.ndarray | None = None  # (terms, errors): the coefficients of shared standard normal errors

    @classmethod
    def from_variances(cls, labels: list[Label], log_odds: np.ndarray, variances: np.ndarray) -> Terms:
        """Build normal terms from `log_odds`, (rows, labels), and `variances`, (rows, labels, 2 classes)."""
        row, label = np.indices(log_odds.shape).reshape(2, -1)
        cumulants = np.zeros((len(row), CUMULANT_COUNT, 2, 2))
        cumulants[:, 1] = variances.reshape(-1, 1, 2)
        return cls(labels, row, label, log_odds.ravel(), cumulants)

    @classmethod
    def from_prior(cls, log_shares: np.ndarray, cumulants: np.ndarray, classes: np.ndarray) -> Terms:
        """Build the class prior's terms from its `cumulants`, (orders, before and after, classes)."""
        first, second = log_shares[classes.T]
        row = np.arange(len(classes))
        return cls([PRIOR], row, 0 * row, first - second, np.moveaxis(cumulants[..., classes], 2, 0))

    @classmethod
    def from_cells(cls, factor: Factor, cells: Entries, classes: np.ndarray) -> Terms:
        """Build one conjugate term for each of the factor's `cells`."""
        posterior = factor.posterior
        index = np.arange(len(cells.row))[:, None], classes[cells.row]
        first, second = posterior.compute_terms(cells)[index].T
        cumulants = np.stack(
            [posterior.compute_cumulants(cells, updated)[:, *index] for updated in (False, True)], axis=2
        )
        words = factor.encoding.get_feature_levels() if factor.encoding.is_text else None
        columns, label = np.unique(cells.column, return_inverse=True)
        labels = [build_label(factor, column, words) for column in columns.tolist()]
        return cls(
            labels, cells.row, label, first - second, cumulants.swapaxes(0, 1), cells.value.astype(float)
        )

    def centre_cumulants(self) -> Terms:
        """Return the terms with `log_odds` as their mean, and with the variance of `loadings` added."""
        cumulants = self.cumulants.copy()
        cumulants[:, 0] = 0
        cumulants[:, 0, :, 0] = self.log_odds[:, None]
        if self.loadings is not None:
            cumulants[:, 1, :, 0] += (self.loadings**2).sum(axis=1, keepdims=True)
        return replace(self, cumulants=cumulants, loadings=None)


def sum_terms(parts: list[Terms]) -> Terms:
    """Return one term for each row and label."""
    labels = list(dict.fromkeys(label for part in parts for label in part.labels))
    indices = {label: index for index, label in enumerate(labels)}
    part_keys = [
        part.row * len(labels) + np.array([indices[label] for label in part.labels], int)[part.label]
        for part in parts
    ]
    keys, inverse = np.unique(np.concatenate(part_keys), return_inverse=True)

    def sum_field(name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        arrays = [
            np.broadcast_to(
                0.0 if getattr(part, name) is None else getattr(part, name), (len(part.row), *shape)
            )
            for part in parts
        ]
        values = np.concatenate(arrays, dtype=float).reshape(len(inverse), -1)
        return sum_by_index(inverse, values, len(keys)).reshape(len(keys), *shape)

    error_count = max((part.loadings.shape[1] for part in parts if part.loadings is not None), default=0)
    row, label = np.divmod(keys, len(labels))
    return Terms(
        labels,
        row,
        label,
        sum_field("log_odds"),
        sum_field("cumulants", (CUMULANT_COUNT, 2, 2)),
        sum_field("count"),
        sum_field("is_missing") > 0,
        sum_field("loadings", (error_count,)),
    )


def tabulate_terms(
    terms: Terms, proba: np.ndarray, prob: float, seed: int, include_length: bool
) -> "pd.DataFrame":
    """Return the terms with intervals: the prior, then others by magnitude. `proba` is (rows, 2 classes)."""
    import pandas as pd

    is_prior = np.array([label == PRIOR for label in terms.labels])[terms.label]
    is_length = np.array([label == LENGTH for label in terms.labels])[terms.label]
    bounds = _compute_term_bounds(terms, proba[terms.row], prob, seed)
    # The length term results from averaging over the parameters, so it has no posterior of its own.
    is_constant = is_length | ~np.isfinite(terms.log_odds)
    bounds[is_constant] = terms.log_odds[is_constant, None]
    columns = {name: getattr(terms, name) for name in ("row", "label", "count", "is_missing", "log_odds")}
    frame = pd.DataFrame(columns | {"lower": bounds[:, 0], "upper": bounds[:, 1]})
    order = np.lexsort((-np.abs(terms.log_odds), ~is_prior))
    return frame.take(order if include_length else order[~is_length[order]])


def _compute_term_bounds(terms: Terms, proba: np.ndarray, prob: float, seed: int) -> np.ndarray:
    """Condition on the row: its true class is the first, the second or neither, according to `proba`."""
    cumulants = np.zeros((CUMULANT_COUNT, len(proba), 2, 3))  # "neither" is a third class, with no score
    cumulants[..., :2] = terms.cumulants.swapaxes(0, 1)
    proba = np.column_stack([proba, np.maximum(1 - proba.sum(axis=1), 0)])
    distributions = scores.match_cumulants(cumulants)[:, None]
    noise = scores.create_noise(proba.shape[1], _DRAW_COUNT, seed)
    bounds = np.empty((len(proba), 2))
    for start in range(0, len(bounds), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        drawn = scores.draw_given_class(distributions[batch], proba[batch], noise)
        bounds[batch] = scores.compute_tail_quantiles(drawn[:, 0] - drawn[:, 1], prob)
    return bounds


def build_label(factor: Factor, column: int, words: np.ndarray | None) -> Label:
    """Return the label of one of the factor's columns. The columns of a text are its `words`."""
    encoding = factor.encoding
    name = factor.training.get_column_name
    if column == REMAINDER_COLUMN:
        return LENGTH if factor.family.has_length else ZEROS
    if words is None:
        return Label(*encoding.describe_column(column, name))
    word = words[column] if column < len(words) else UNSEEN_WORDS
    text = name(encoding.columns[0])
    return Label(word, is_counted=True) if text is None else Label(text, word=word)
