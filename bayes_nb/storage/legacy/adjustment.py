"""The parameters of a calibration beside the weights of its views, and the scores that result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.table import Table
from bayes_nb.families.entries import HeldOut
from bayes_nb.model.factor import EncodedRows, encode_factors
from bayes_nb.numerics.softmax import log_softmax
from bayes_nb.storage.legacy.correction import Correction, encode_sources
from bayes_nb.storage.legacy.ranges import Ranges
from bayes_nb.storage.legacy.subclasses import Subclasses
from bayes_nb.storage.legacy.views import View

_MAX_TERM = 1e15  # its square fits single precision too


@dataclass(frozen=True, eq=False)
class Adjustment:
    """An offset for each class, the error of the calibration, and label noise.

    `error` times standard normals is a draw of the error in all the weights and then the offsets.
    `noise_rate` is the probability that a label is drawn from the class prior alone.
    `max_conflict` is the conflict between views that all but a few training rows stay within.
    The last four fields need a weight for each column, so a text model has none of them.
    """

    offsets: np.ndarray
    error: np.ndarray
    noise_rate: float
    correction: Correction | None = None
    ranges: Ranges | None = None
    subclasses: Subclasses | None = None
    max_conflict: float | None = None

    @property
    def weight_error(self) -> np.ndarray:
        return self.error[: -len(self.offsets)]

    @property
    def offset_error(self) -> np.ndarray:
        return self.error[-len(self.offsets) :]

    def add_rows(self, classes: np.ndarray, class_indices: np.ndarray, data: Dataset | None) -> Adjustment:
        """Return the adjustment for `classes`, with its own at `class_indices`, and with `data` counted."""
        offsets = np.zeros(len(classes))
        offsets[class_indices] = self.offsets
        error = np.zeros((len(classes), self.error.shape[1]))
        error[class_indices] = self.offset_error
        return replace(
            self,
            offsets=offsets,
            error=np.vstack([self.weight_error, error]),
            correction=self.correction and self.correction.expand_classes(class_indices, len(classes)),
            subclasses=self.subclasses and self.subclasses.add_rows(classes, class_indices, data),
        )


@dataclass(frozen=True, eq=False)
class AdjustedRows:
    """The scores of the rows of `source`. With `held_out`, they are training rows that are left out.

    `log_prior` is that of the classes among the training rows.
    """

    views: Sequence[View]
    adjustment: Adjustment
    log_prior: np.ndarray
    source: Table
    held_out: HeldOut | None = None

    @cached_property
    def out_of_range(self) -> np.ndarray:
        """A mask of the skipped values, (rows, numeric columns)."""
        if self.adjustment.ranges is None:
            return np.zeros((len(self.source), 0), dtype=bool)
        return self.adjustment.ranges.find_outside(self.source)

    @cached_property
    def table(self) -> Table:
        """The rows without those values."""
        if self.adjustment.ranges is None or not self.out_of_range.any():
            return self.source
        return self.adjustment.ranges.remove_values(self.source, self.out_of_range)

    @cached_property
    def encoded(self) -> EncodedRows:
        """The rows of each encoding. The missing indicators do not count a skipped value as missing."""
        indicator_views = [view for view in self.views if view.scores_missingness]
        value_views = [view for view in self.views if not view.scores_missingness]
        return encode_factors(value_views, self.table) | encode_factors(indicator_views, self.source)

    @cached_property
    def known_proportion(self) -> np.ndarray:
        """The proportion of each row's columns that are scored, by which the offsets are multiplied."""
        total = np.zeros(len(self.source))
        column_count = 0
        for encoding, view in {view.encoding: view for view in self.views}.items():
            if encoding.is_primary:
                counts = view.count_known(self.encoded[encoding], self.held_out)
                total += counts > 0 if encoding.family.has_length else counts  # a text is one column
                column_count += len(view.posterior.layout.starts)
        return total / max(column_count, 1)

    @cached_property
    def _values(self) -> np.ndarray:
        correction = self.adjustment.correction
        return encode_sources(() if correction is None else correction.basis.sources, self.table)

    @cached_property
    def features(self) -> np.ndarray:
        """The features of the corrections, (rows, features)."""
        correction = self.adjustment.correction
        return self._values if correction is None else correction.basis.compute_features(self._values)

    @cached_property
    def _is_absent(self) -> np.ndarray:
        """A mask of the corrections' columns in which a row has no usable value, (rows, width)."""
        is_absent = np.zeros((self.source.width, len(self.source)), dtype=bool)
        if (correction := self.adjustment.correction) is not None:
            is_absent[correction.basis.source_columns] = True
            for column_index, values in zip(correction.basis.source_columns, self._values.T, strict=True):
                is_absent[column_index] &= np.isnan(values)
        return is_absent.T

    @cached_property
    def mixture_weight(self) -> np.ndarray:
        """The weight of the subclass mixture in each prediction, which grows with the absent values."""
        subclasses = self.adjustment.subclasses
        return (
            np.zeros(len(self.source)) if subclasses is None else subclasses.compute_weight(self._is_absent)
        )

    @cached_property
    def _view_scores(self) -> np.ndarray:
        return self._sum_views(self.views)

    @cached_property
    def additive_logits(self) -> np.ndarray:
        """The sum of the offsets, the weighted views, the corrections and the log prior, (rows, classes)."""
        total = np.outer(self.known_proportion, self.adjustment.offsets) + self._view_scores
        if (correction := self.adjustment.correction) is not None:
            total += self.features @ correction.coefficients
        return total + self.log_prior

    def compute_logits(self) -> np.ndarray:
        """Return the unnormalized log probabilities among the training rows, (rows, classes)."""
        subclasses = self.adjustment.subclasses
        logits = self.additive_logits.copy()
        if subclasses is None or not len(indices := np.flatnonzero(self.mixture_weight)):
            return logits
        other_views = [
            view for view in self.views if view.scores_missingness or not view.posterior.has_column_terms
        ]
        value_counts = self.source.width - self._is_absent[indices].sum(axis=1)
        mixture = subclasses.compute_scores(self.table[indices], value_counts)
        mixture = mixture + self._sum_views(other_views)[indices] + self.log_prior
        weight = self.mixture_weight[indices, None]
        with np.errstate(divide="ignore"):
            logits[indices] = np.logaddexp(
                np.log1p(-weight) + log_softmax(logits[indices]), np.log(weight) + log_softmax(mixture)
            )
        return logits

    def _sum_views(self, views: Sequence[View]) -> np.ndarray:
        total = np.zeros((len(self.source), len(self.log_prior)))
        for view in views:
            if view.weights.any():
                total += view.compute_weighted_scores(self.encoded[view.encoding], self.held_out)
        return total

    def compute_loadings_and_conflict(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of the logits in the errors, (rows, classes, errors), and the conflicts.

        A row's conflict is the nats that it would gain if every view could take its own best class.
        Single precision is twice as fast, and enough for an error.
        """
        terms = [np.zeros((len(self.source), len(self.log_prior), 0), np.float32)]
        conflict = -self._view_scores.max(axis=1)
        for view in self.views:
            design = view.compute_design(self.encoded[view.encoding])
            maxima = design.max(axis=1)
            conflict += np.where(view.weights != 0, maxima, 0) @ view.weights
            # Subtracting the maxima keeps the significant digits.
            terms.append(np.maximum(design - maxima[:, None], -_MAX_TERM).astype(np.float32))
        error = self.adjustment.error.astype(np.float32)
        weight_error, offset_error = np.split(error, [len(error) - len(self.log_prior)])
        loadings = np.tensordot(np.concatenate(terms, axis=2), weight_error, 1)
        loadings += self.known_proportion.astype(np.float32)[:, None, None] * offset_error
        return loadings, conflict
