"""Each column's term of the log odds between two classes, on a grid of its values."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayes_nb.analysis.inputs import AdditivePredictor, InputColumn
from bayes_nb.calibration.basis import Block
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.table import Table
from bayes_nb.fit import Fit
from bayes_nb.model.label_noise import LabelNoise
from bayes_nb.model.terms import sum_terms, tabulate_terms
from bayes_nb.numerics.softmax import softmax

MISSING_LABEL = "(missing)"
_MAX_GRID_SIZE = 50  # steps of a numeric column
_LOG_GRID_MANTISSAS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8)


class Curve(NamedTuple):
    """One column's term at the `numbers` of its grid, and then at its other `values`.

    `midpoint_log_odds` is the term halfway between successive `numbers`. `cycle_amplitude` bounds the
    periodic part of a date's term, which the curve omits.
    """

    column: InputColumn
    numbers: np.ndarray
    values: list[Any]
    log_odds: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    midpoint_log_odds: np.ndarray
    cycle_amplitude: float


class Comparison(NamedTuple):
    """The log odds of class `of` against class `against`: the `intercept` plus one term of each curve."""

    of: Any
    against: Any
    curves: list[Curve]
    intercept: float
    label_noise: LabelNoise | None
    class_count: int

    def compute_probability(self, term_sums: np.ndarray) -> np.ndarray:
        """Return the probability of `of` among the two classes, given sums of the columns' terms."""
        logits = np.column_stack([self.intercept + term_sums, np.zeros(len(term_sums))])
        return softmax(logits if self.label_noise is None else self.label_noise.convert_logits(logits))[:, 0]

    def compute_point_scale(self, max_points: int) -> float:
        """Return the log odds of one point, such that the curve with the largest range has `max_points`."""
        return max(float(np.ptp(curve.log_odds)) for curve in self.curves) / max_points or 1.0


class Grid(NamedTuple):
    """The `values` of a column's curve as they are displayed. `inputs` has them, and then the midpoints."""

    column: InputColumn
    numbers: np.ndarray
    values: list[Any]
    inputs: list[Any]

    @classmethod
    def from_column(cls, column: InputColumn, indicator_columns: list[int]) -> Grid:
        numbers = _build_number_grid(column)
        inputs = [*numbers.tolist(), *column.levels]
        values = inputs.copy()
        if column.type == "date":
            values = (numbers * 86_400).round().astype("datetime64[s]").tolist()
        elif column.type == "binarized":
            inputs = [column.threshold, math.nextafter(column.threshold, math.inf)]
            values = [f"≤ {column.threshold:g}", f"> {column.threshold:g}"]
        if column.index in indicator_columns:
            inputs.append(None)
            values.append(MISSING_LABEL)
        return cls(column, numbers, values, inputs + ((numbers[:-1] + numbers[1:]) / 2).tolist())


def _build_number_grid(column: InputColumn) -> np.ndarray:
    """Return the ends of the column's range, and the round numbers between them."""
    if column.display_range is None:
        return np.zeros(0)
    low, high = column.display_range
    exponent = math.floor(math.log10((high - low) / _MAX_GRID_SIZE))
    step = next(s for m in (1, 2, 5, 10) if (high - low) / (s := m * 10.0**exponent) <= _MAX_GRID_SIZE)
    step = max(step, 1) if column.is_integral else step
    numbers = np.round(step * np.arange(math.ceil(low / step), high / step), -exponent)
    if column.magnitude_range is not None:
        smallest, largest = column.magnitude_range
        decades = np.arange(math.floor(math.log10(smallest)), math.ceil(math.log10(largest)) + 1)
        magnitudes = np.array([float(f"{m}e{decade}") for decade in decades for m in _LOG_GRID_MANTISSAS])
        magnitudes = np.unique(magnitudes.round()) if column.is_integral else magnitudes
        magnitudes = magnitudes[(magnitudes >= smallest) & (magnitudes <= largest)]
        if len(magnitudes) > len(_LOG_GRID_MANTISSAS):
            numbers = np.outer(column.signs, magnitudes[:: math.ceil(len(magnitudes) / _MAX_GRID_SIZE)])
        numbers = numbers[(numbers == 0) | (np.abs(numbers) >= smallest)]
    numbers = np.unique(np.append(numbers.clip(low, high), [low, high]) + 0.0)
    return numbers[~np.isin(numbers, [level for level in column.levels if not isinstance(level, str)])]


def compare_classes(
    fit: Fit, predictor: AdditivePredictor, grids: list[Grid], table: Table, pair: list[int], prob: float
) -> Comparison:
    """Return the terms of `explain` for the values of `grids`, which `table` holds."""
    intercepts = predictor.log_class_prior
    amplitudes = np.zeros(table.width)
    if noise := predictor.label_noise:
        assert isinstance(predictor, LogitPredictor)
        coefficients = predictor.coefficients
        intercepts = np.log(noise.training_prior) + coefficients.values[0]
        noise = LabelNoise(noise.rate, noise.log_prior[pair], noise.training_prior[pair])
        basis = predictor.basis
        cycles = np.flatnonzero(basis.blocks == Block.CYCLE)
        sizes = np.abs(coefficients.values[1 + cycles][:, pair] @ [1, -1])
        np.add.at(amplitudes, basis.columns[cycles, 0], sizes * (1 + np.abs(1 - basis.centres[cycles])))
        is_trend = np.append(True, basis.all_blocks != Block.CYCLE)
        coefficients = replace(
            coefficients,
            values=coefficients.values * is_trend[:, None],
            prior_sd=coefficients.prior_sd * is_trend,
        )
        predictor = replace(predictor, coefficients=coefficients)
    with np.errstate(invalid="ignore"):  # without smoothing, a value may be impossible in both classes
        terms = sum_terms(list(predictor.compute_feature_terms(table, np.tile(pair, (len(table), 1)))))
        if isinstance(predictor, LogitPredictor):
            terms = terms.centre_cumulants()
            # A term that is shrunk to zero may be real. The columns share the score's variance for that.
            terms.cumulants[:, 1] += predictor.coefficients.undetected_variance / len(grids)
        # With probabilities of zero, the intervals are not conditioned on a row's class.
        frame = tabulate_terms(terms, np.zeros((len(table), 2)), prob, fit.settings.seed, True)
    results = np.empty((len(terms.labels), 3, len(table)))
    results[frame["label"], :, frame["row"]] = frame[["log_odds", "lower", "upper"]]
    by_column = dict(zip((label.column for label in terms.labels), results, strict=True))
    curves = []
    for column, numbers, values, inputs in grids:
        log_odds, lower, upper = by_column[column.index][:, : len(values)]
        midpoints = by_column[column.index][0, len(values) : len(inputs)]
        amplitude = amplitudes[column.index]
        curves.append(Curve(column, numbers, values, log_odds, lower, upper, midpoints, amplitude))
    of, against = fit.statistics.classes[pair].tolist()
    intercept = float(intercepts[pair[0]]) - float(intercepts[pair[1]])
    return Comparison(of, against, curves, intercept, noise, len(intercepts))
