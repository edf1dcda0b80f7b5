"""The predictor of a format 1 or 2 calibration."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayes_nb.data.encoding import format_pair_name
from bayes_nb.data.table import Table
from bayes_nb.families.entries import HeldOut
from bayes_nb.model.calibrated import CalibratedPredictor
from bayes_nb.model.draws import ScorePosterior
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.terms import Label, Remainders, Terms
from bayes_nb.numerics.softmax import log_softmax
from bayes_nb.numerics.special import CUMULANT_COUNT, stack_powers
from bayes_nb.storage.legacy.adjustment import AdjustedRows, Adjustment
from bayes_nb.storage.legacy.correction import Correction
from bayes_nb.storage.legacy.views import View

_OUT_OF_RANGE_VARIANCE = 0.5  # of a class's score for each such value: about that of an unseen category
_MIXTURE_VARIANCE = 0.05  # of a class's score, for the error of the subclasses


@dataclass(frozen=True, eq=False)
class LegacyPredictor(CalibratedPredictor):
    """The sum of weighted `views` and an `adjustment`."""

    views: tuple[View, ...]
    adjustment: Adjustment

    def adjust_rows(self, table: Table, held_out: HeldOut | None = None) -> AdjustedRows:
        return AdjustedRows(
            self.views, self.adjustment, np.log(self.training_prior), table.enable_cache(), held_out
        )

    def compute_logits(self, table: Table, held_out: HeldOut | None = None) -> np.ndarray:
        return self.adjust_rows(table, held_out).compute_logits()

    def find_out_of_range(self, table: Table) -> OutOfRange:
        ranges = self.adjustment.ranges
        is_skipped = self.adjust_rows(table).out_of_range
        return OutOfRange.from_sources(() if ranges is None else ranges.sources, is_skipped, is_skipped)

    def compute_distribution(self, table: Table) -> ScorePosterior:
        """Combine the errors of the counts, weights, offsets and corrections."""
        rows = self.adjust_rows(table)
        cumulants = np.zeros((CUMULANT_COUNT, len(table), len(self.classes)))
        for view in self.views:
            if view.weights.any():
                cumulants += view.compute_weighted_cumulants(rows.encoded[view.encoding], updated=True)
        prediction = rows.compute_logits()
        variance = cumulants[1]
        if self.adjustment.correction is not None:
            variance += self.adjustment.correction.compute_variances(rows.features, rows.known_proportion)
        out_of_range_count = rows.out_of_range.sum(axis=1)
        extra_variance = _OUT_OF_RANGE_VARIANCE * out_of_range_count + _MIXTURE_VARIANCE * rows.mixture_weight
        variance += extra_variance[:, None]
        # The offsets' error includes that of the class prior, but only in the proportion that they apply.
        variance += np.outer(1 - rows.known_proportion**2, self.compute_prior_cumulants(updated=False)[1])
        loadings, conflict = rows.compute_loadings_and_conflict()
        shift = self._compute_mixture_shift(rows, prediction, conflict)
        return ScorePosterior.from_prediction(prediction, variance, loadings, shift, cumulants[2:])

    def _compute_mixture_shift(
        self, rows: AdjustedRows, prediction: np.ndarray, conflict: np.ndarray
    ) -> np.ndarray | None:
        """For outlying rows, return the difference between an alternative prediction and `prediction`."""
        adjustment = self.adjustment
        shift = np.zeros_like(prediction)
        if adjustment.ranges is not None and len(indices := np.flatnonzero(rows.out_of_range.any(axis=1))):
            clipped = adjustment.ranges.clip_values(rows.source[indices], rows.out_of_range[indices])
            shift[indices] = log_softmax(self.compute_logits(clipped)) - log_softmax(prediction[indices])
        if adjustment.max_conflict is not None:
            indices = np.flatnonzero(conflict > adjustment.max_conflict)
            discount = 1 - np.exp(adjustment.max_conflict - conflict[indices, None])
            shift[indices] += discount * (rows.log_prior - log_softmax(prediction[indices]))
        return shift if shift.any() else None

    def compute_feature_terms(self, table: Table, classes: np.ndarray) -> Iterator[Terms]:
        rows = self.adjust_rows(table)
        if self.adjustment.correction is not None:
            yield from self._compute_correction_terms(self.adjustment.correction, rows.features, classes)
        counted_encodings = set()
        error = self.adjustment.weight_error
        for view in self.views:
            view_error, error = np.split(error, [view.weight_count])
            encoded = rows.encoded[view.encoding]
            cells = view.posterior.list_entries(encoded)
            terms = Terms.from_cells(view, cells, classes)
            scale = view.compute_cell_weights(encoded, cells, view.weights)
            yield replace(
                terms,
                log_odds=terms.log_odds * scale,
                # As in `compute_distribution`, every class is updated by the row.
                cumulants=terms.cumulants[:, :, [1, 1]] * stack_powers(np.abs(scale)).T[..., None, None],
                count=terms.count * (view.encoding not in counted_encodings),  # views share their words
                is_missing=view.scores_missingness
                and cells.value == view.encoding.layout.starts[cells.column] + 1,
                loadings=terms.log_odds[:, None] * view.compute_cell_weights(encoded, cells, view_error),
            )
            counted_encodings.add(view.encoding)

    def _compute_correction_terms(
        self, correction: Correction, features: np.ndarray, classes: np.ndarray
    ) -> Iterator[Terms]:
        name = self.model.statistics.get_column_name
        pair_index = np.arange(len(classes))[:, None], classes
        columns, term_indices = np.unique(correction.basis.columns, axis=0, return_inverse=True)
        for index, (first, second) in enumerate(columns.tolist()):
            mask = term_indices == index
            label = (
                Label(name(first), first) if first == second else Label(format_pair_name(name, first, second))
            )
            log_odds = (features[:, mask] @ correction.coefficients[mask])[pair_index] @ [1, -1]
            variances = (features[:, mask] @ correction.axes[mask]) ** 2 @ correction.variances
            yield Terms.from_variances([label], log_odds[:, None], variances[pair_index][:, None])

    def compute_remainders(self, table: Table, classes: np.ndarray) -> Remainders:
        rows = self.adjust_rows(table)
        mixture = np.take_along_axis(rows.compute_logits() - rows.additive_logits, classes, axis=1) @ [1, -1]
        first_error, second_error = self.adjustment.offset_error[classes.T]
        offset = rows.known_proportion * (self.adjustment.offsets[classes] @ [1, -1])
        return {
            "(calibration)": (
                offset,
                rows.known_proportion * np.linalg.norm(first_error - second_error, axis=1),
            ),
            "(few cells)": (np.where(rows.mixture_weight > 0, mixture, np.nan), 0.0),
        }
