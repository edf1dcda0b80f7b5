"""The columns that a model scores one by one, described as a user enters them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bayes_nb.calibration.encodings import Ranks
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.categories import Categories, Signs
from bayes_nb.data.columns import CodedColumn, Column, as_times, to_object_array
from bayes_nb.data.marginals import Histogram, bin_numbers
from bayes_nb.data.numbers import MICROSECONDS_PER_DAY, Days, Presence
from bayes_nb.data.sentinels import compute_tags
from bayes_nb.data.table import Table
from bayes_nb.fit import Fit
from bayes_nb.model.factor import Factor
from bayes_nb.model.model import Model

type InputType = Literal["category", "boolean", "binarized", "number", "count", "date"]
type AdditivePredictor = Model | LogitPredictor

UNSEEN_LEVEL = object()  # equal to no level
_RANGE_SD_COUNT = 3  # on either side of the mean, where the model has no edges and no histogram


@dataclass(frozen=True, eq=False)
class InputColumn:
    """The table's column at `index`. The `levels` of a numeric column are its sentinel values.

    A calibrated model clips a number to `edges`, and skips one beyond `limits`. `display_range` is None for
    a constant. A column on the log scale has the `signs` that occurred, and a `magnitude_range`.
    """

    index: int
    name: Hashable
    type: InputType
    levels: tuple[Any, ...]
    threshold: float = 0.0
    edges: tuple[float, float] | None = None
    limits: tuple[float, float] | None = None
    display_range: tuple[float, float] | None = None
    signs: tuple[int, ...] = ()
    magnitude_range: tuple[float, float] | None = None
    is_integral: bool = False  # whether the training values are integers, or dates without a time

    @property
    def is_numeric(self) -> bool:
        return self.type not in ("category", "boolean")

    def build_column(self, values: Sequence[Any]) -> Column:
        """Return the transformed column of `values`: levels, numbers, days since 1970, or None if missing."""
        if self.type == "category":
            codes = {level: code for code, level in enumerate([*self.levels, UNSEEN_LEVEL])}
            return CodedColumn(to_object_array(codes), np.array([codes.get(value, -1) for value in values]))
        tags = dict(zip(self.levels, compute_tags(self.levels), strict=True)) if self.is_numeric else {}
        tags[UNSEEN_LEVEL] = np.nan
        numbers = np.array([tags.get(value, value) for value in values], dtype=float)
        return (numbers * MICROSECONDS_PER_DAY).astype("datetime64[us]") if self.type == "date" else numbers


def get_additive_predictor(fit: Fit, purpose: str) -> AdditivePredictor:
    """Return the predictor, with a term for each column in every row, or raise ValueError if it has none."""
    predictor = fit.require_closed_form(purpose).predictor
    if isinstance(predictor, Model):
        factors = (replace(f, posterior=replace(f.posterior, is_dense=True)) for f in predictor.factors)
        return replace(predictor, factors=tuple(factors))
    if not isinstance(predictor, LogitPredictor):
        raise ValueError(f"{purpose} cannot read the calibration of a file in format 1 or 2. Fit it again.")
    # The missing indicators are then evaluated in rows with any number of missing values.
    return replace(predictor, basis=replace(predictor.basis, max_missing_count=fit.statistics.width))


def list_column_factors(predictor: AdditivePredictor) -> list[Factor]:
    """Return the factors that are scored column by column, which excludes those of documents."""
    if isinstance(predictor, LogitPredictor):
        return [scores.factor for scores in predictor.columns]
    return [factor for factor in predictor.factors if not factor.family.has_length]


def list_input_columns(fit: Fit, predictor: AdditivePredictor) -> list[InputColumn]:
    """Return the columns of `list_column_factors`, in the order of the table."""
    columns: dict[int, InputColumn] = {}
    for factor in list_column_factors(predictor):
        for position, index in enumerate(factor.encoding.columns.tolist()):
            sentinels = fit.statistics.transforms[index].sentinels
            column = InputColumn(index, fit.statistics.get_column_name(index), "number", sentinels)
            columns[index] = _add_encoding(columns.get(index, column), factor, position)
    for index, column in columns.items():
        if column.type in ("number", "date"):
            columns[index] = _add_histogram(column, _get_histogram(fit, column))
    if isinstance(predictor, LogitPredictor):
        _add_calibration(columns, predictor)
    return [_round_to_integers(columns[index]) for index in sorted(columns)]


def _get_histogram(fit: Fit, column: InputColumn) -> Histogram | None:
    """Return the histogram of a number or date, or None if the model has neither a sample nor a sketch."""
    if fit.sample is None:
        return None if fit.sketch is None else fit.sketch.histograms[column.index]
    values = fit.sample.data.table.get_column(column.index)
    return bin_numbers(as_times(values, None) if column.type == "date" else values)[0]


def _add_histogram(column: InputColumn, histogram: Histogram | None) -> InputColumn:
    """Return `column` with the ranges that the bins cover, if each is uniform."""
    if histogram is None or histogram.sd is None or histogram.logarithmic is None:
        return column
    centres = np.asarray(histogram.centres)
    margins = np.outer([-1, 0, 1], math.sqrt(3) * histogram.sd)
    ends = np.where(
        histogram.logarithmic, centres * np.exp(margins * histogram.logarithmic), centres + margins
    )
    ends = np.maximum(ends[np.isfinite(ends)], histogram.lower_bound)
    ends = ends[np.isin(np.sign(ends), column.signs or (-1, 0, 1))]
    if not ends.any():
        return column
    if column.magnitude_range is not None:
        magnitudes = np.abs(ends[ends != 0])
        column = replace(column, magnitude_range=(magnitudes.min(), magnitudes.max()))
        ends = np.append(ends, [sign for sign in column.signs if sign == 0])
    display_range = _round_outward(ends.min().item(), ends.max().item()) or column.display_range
    return replace(column, display_range=display_range, is_integral=histogram.is_integral)


def _round_to_integers(column: InputColumn) -> InputColumn:
    """Return `column` with integer ranges. `edges` already enclose all the values, so they round inward."""
    if column.display_range is None or not column.is_integral:
        return column
    low, high = column.display_range
    low, high = (np.ceil(low), np.floor(high)) if column.edges else (np.round(low), np.ceil(high))
    if column.magnitude_range is not None:
        smallest, largest = column.magnitude_range
        column = replace(column, magnitude_range=(max(np.floor(smallest), 1.0), largest))
    return replace(column, display_range=(float(low) + 0.0, float(high)) if low < high else None)


def _add_encoding(column: InputColumn, factor: Factor, position: int) -> InputColumn:
    """Return `column` with the fields that follow from the factor's column at `position`."""
    encoding = factor.encoding
    if isinstance(encoding, Signs):
        return replace(column, signs=tuple(encoding.levels[position].values))
    if type(encoding) is Categories:
        return replace(column, type="category", levels=tuple(encoding.levels[position].values))
    if isinstance(encoding, Presence):
        if encoding.threshold is None:
            return replace(column, type="boolean", levels=(False, True))
        return replace(column, type="binarized", threshold=float(encoding.threshold))
    if encoding.has_levels:
        return column
    is_count = encoding.support == "non-negative"
    column = replace(column, type="date" if isinstance(encoding, Days) else "count" if is_count else "number")
    averages = factor.posterior.statistics.compute_averages(encoding.layout)[:, position].pool_classes()
    size, mean, squares = (values.item() for values in averages)
    margin = _RANGE_SD_COUNT * math.sqrt(squares / size) if size else 0.0
    if encoding.takes_logarithms:
        low, high = np.exp([mean - margin, mean + margin] if margin else [0, 0]).tolist()
        ends = [sign * magnitude for sign in column.signs for magnitude in (low, high)] or [0]
        return replace(
            column, magnitude_range=(low, high), display_range=_round_outward(min(ends), max(ends))
        )
    low = max(mean - margin, 0) if is_count else mean - margin
    return replace(column, display_range=_round_outward(low, mean + margin), is_integral=is_count)


def _add_calibration(columns: dict[int, InputColumn], predictor: LogitPredictor) -> None:
    """Add the training ranges and the order of ordered levels to `columns`, in place."""
    ranges = predictor.ranges
    indices = [index for source in ranges.sources for index in source.columns.tolist()]
    for index, edges, limits in zip(indices, ranges.edges.T.tolist(), ranges.limits.T.tolist(), strict=True):
        if not np.isfinite([edges, limits]).all():
            continue
        column = replace(
            columns[index], edges=tuple(edges), limits=tuple(limits), display_range=_round_outward(*edges)
        )
        if column.magnitude_range is not None:
            magnitudes = np.abs([*edges, column.magnitude_range[0]])
            column = replace(column, magnitude_range=(magnitudes[magnitudes > 0].min(), magnitudes.max()))
        columns[index] = column
    for ranks in (source for source in predictor.basis.sources if isinstance(source, Ranks)):
        column_ranks = np.split(ranks.ranks, ranks.source.layout.starts[1:])
        for index, order in zip(ranks.columns.tolist(), map(np.argsort, column_ranks), strict=True):
            columns[index] = replace(columns[index], levels=tuple(columns[index].levels[i] for i in order))


def _round_outward(low: float, high: float) -> tuple[float, float] | None:
    """Widen a range to three significant digits of its width, keeping its signs. None if it has no width."""
    if not high > low:
        return None
    ends = []
    for end, round_function in ((low, math.floor), (high, math.ceil)):
        digits = 2 - math.floor(math.log10(min(high - low, 10 * abs(end) or math.inf)))
        ends.append(round(round_function(end * 10.0**digits) / 10.0**digits, digits))
    return ends[0], ends[1]


def build_value_table(fit: Fit, columns: list[InputColumn], values: list[list[Any]]) -> Table:
    """Return a transformed table whose `columns` start with `values`. All its other entries are missing."""
    row_count = max(map(len, values))
    empty_column = CodedColumn(to_object_array([]), np.full(row_count, -1))
    data: list[Column] = [empty_column] * fit.statistics.width
    for column, entries in zip(columns, values, strict=True):
        blank_value = fit.statistics.transforms[column.index].blank_value
        entries = [blank_value if entry is None else entry for entry in entries]
        data[column.index] = column.build_column(entries + [None] * (row_count - len(entries)))
    return Table(tuple(data), len(data), fit.statistics.names).enable_cache()
