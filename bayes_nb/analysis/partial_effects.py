"""`PartialEffects`: the curves of all columns as a table, as plots and as integer points."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.analysis.curves import Comparison, Curve, Grid, compare_classes
from bayes_nb.analysis.inputs import (
    build_value_table,
    get_additive_predictor,
    list_column_factors,
    list_input_columns,
)
from bayes_nb.calibration.basis import Block
from bayes_nb.calibration.predictor import LogitPredictor
from bayes_nb.data.columns import to_object_array
from bayes_nb.fit import Fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MAX_COLUMN_COUNT = 5_000


@dataclass(frozen=True, eq=False)
class PartialEffects:
    """The result of `compute_partial_effects`.

    Attributes
    ----------
    table : DataFrame
        A row for each `feature` and `value`, with its term of the `log_odds` of `class` versus `against`, and
        the bounds `lower` and `upper`. A numeric column has a grid of values over its range.
    prob : float
        The mass of each interval.
    """

    table: "pd.DataFrame"
    prob: float
    _comparisons: list[Comparison] = field(repr=False)
    _is_additive: bool = field(repr=False)

    def plot_curves(self, max_features: int = 12) -> "Figure":
        """Plot each column's term against its value, with its interval, on a common scale.

        Parameters
        ----------
        max_features : int, default=12
            The number of panels. The columns whose terms have the largest range are shown.

        Returns
        -------
        matplotlib.figure.Figure
            With a colour for each class that is compared.
        """
        from bayes_nb.plots.partial_effects import plot_curves

        return plot_curves(self._comparisons, self.prob, _check_positive(max_features, "max_features"))

    def plot_nomogram(self, of: Any = None, *, max_features: int = 20) -> "Figure":
        """Plot a scale of points for each column, and the probability for each total.

        Parameters
        ----------
        of : label, optional
            One of the classes in `table`; by default the last.
        max_features : int, default=20
            The number of scales. The terms of further columns are fixed at zero, and the plot says so.

        Returns
        -------
        matplotlib.figure.Figure
            Its points are those of `compute_points()`, before rounding.
        """
        from bayes_nb.plots.partial_effects import plot_nomogram

        return plot_nomogram(self._get_additive_comparison(of), _check_positive(max_features, "max_features"))

    def compute_points(self, of: Any = None, *, max_points: int = 100) -> "pd.DataFrame":
        """Round the terms to integer points, which add up to a risk score.

        A number gets the points of the nearest listed value; on the log scale, the nearest of its own sign.

        Parameters
        ----------
        of : label, optional
            One of the classes in `table`; by default the last.
        max_points : int, default=100
            The points of the largest term. Fewer give a shorter table and a larger error.

        Returns
        -------
        DataFrame
            The `points` of each `feature` and `value`, and the column's largest `rounding_error` in log odds.
            In `attrs`, `probability` maps each total to its probability, and the log odds are `intercept`
            plus the total times `log_odds_per_point`. For a complete row within the listed ranges,
            `max_rounding_error` and `max_probability_error` are the worst-case errors of the two.
        """
        import pandas as pd

        comparison = self._get_additive_comparison(of)
        scale = comparison.compute_point_scale(_check_positive(max_points, "max_points"))
        frames = [pd.DataFrame(_round_curve(curve, scale)) for curve in comparison.curves]
        offset = sum(curve.log_odds.min() for curve in comparison.curves)
        error = sum(frame["rounding_error"].max() for frame in frames)
        term_sums = offset + scale * np.arange(sum(frame["points"].max() for frame in frames) + 1)
        proba, lowest, highest = (comparison.compute_probability(term_sums + e) for e in (0, -error, error))
        points = pd.concat(frames, ignore_index=True)
        points.attrs = {
            "class": comparison.of,
            "against": comparison.against,
            "intercept": float(comparison.intercept + offset),
            "log_odds_per_point": scale,
            "max_rounding_error": float(error),
            "max_probability_error": float(np.maximum(highest - proba, proba - lowest).max()),
            "probability": dict(enumerate(proba.tolist())),
        }
        return points

    def _get_additive_comparison(self, of: Any) -> Comparison:
        if not self._is_additive:
            raise ValueError(
                "Points cannot represent this model: it has interactions, text or multinomial counts, so its "
                "log odds are not a sum over single columns. Fit it without them."
            )
        matches = [comparison for comparison in self._comparisons if of is None or comparison.of == of]
        if not matches:
            raise ValueError(f"of must be one of {[c.of for c in self._comparisons]}, not {of!r}.")
        comparison = matches[-1]
        if not np.isfinite(comparison.intercept + sum(curve.log_odds.sum() for curve in comparison.curves)):
            raise ValueError(
                "Points cannot represent infinite log odds. Use a positive alpha and class prior."
            )
        return comparison


def _check_positive(value: int, name: str) -> int:
    if not isinstance(value, Integral) or not 1 <= value <= 10_000:
        raise ValueError(f"{name} must be an integer from 1 to 10,000, not {value!r}.")
    return value


def _round_curve(curve: Curve, scale: float) -> dict[str, Any]:
    """Return the columns of a points table, without the numbers inside a run of equal points."""
    points = np.round((curve.log_odds - curve.log_odds.min()) / scale)
    rounded = curve.log_odds.min() + scale * points
    count = len(curve.numbers)
    has_values_between = np.diff(curve.numbers) > (1 if curve.column.is_integral else 0)
    if curve.column.signs:
        has_values_between &= np.diff(np.sign(curve.numbers)) == 0
    neighbours = np.stack([rounded[:count][:-1], rounded[:count][1:]])
    errors = np.append(rounded - curve.log_odds, (neighbours - curve.midpoint_log_odds) * has_values_between)
    is_listed = np.ones(len(points), dtype=bool)
    is_step = (np.diff(points[:count]) != 0) | ~has_values_between
    is_listed[:count][1:-1] = is_step[:-1] | is_step[1:]
    return {
        "feature": to_object_array([curve.column.name] * is_listed.sum()),
        "value": to_object_array(curve.values)[is_listed],
        "points": points[is_listed].astype(int),
        "rounding_error": np.abs(errors).max() + curve.cycle_amplitude,
    }


def compute_partial_effects(fit: Fit, of: int | None, against: int | None, prob: float) -> PartialEffects:
    """Compare class `of`, or else each class, with class `against`, or else the first in display order."""
    import pandas as pd

    if fit.statistics.width > _MAX_COLUMN_COUNT:
        raise ValueError(f"compute_partial_effects takes at most {_MAX_COLUMN_COUNT:,} columns.")
    predictor = get_additive_predictor(fit, "compute_partial_effects")
    columns = list_input_columns(fit, predictor)
    is_additive = len(columns) + len(fit.statistics.ignored_columns) == fit.statistics.width
    indicator_columns = []
    if isinstance(predictor, LogitPredictor):
        basis = predictor.basis
        is_additive &= not len(basis.pairs)
        indicator_columns = basis.columns[basis.all_blocks == Block.MISSING, 0].tolist()
    else:
        predictor = replace(predictor, factors=tuple(list_column_factors(predictor)))
    grids = [Grid.from_column(column, indicator_columns) for column in columns]
    grids = [grid for grid in grids if len(grid.values) > 1]
    if not grids:
        raise ValueError(
            "The model has no partial effects: its columns are constant, or are scored together as a "
            "document (text, or a matrix of counts). Use feature_effects or explain."
        )
    table = build_value_table(fit, [grid.column for grid in grids], [grid.inputs for grid in grids])
    order = fit.statistics.class_order.tolist()
    reference = next(index for index in order if index != of) if against is None else against
    pairs = [[index, reference] for index in (order if of is None else [of]) if index != reference]
    comparisons = [compare_classes(fit, predictor, grids, table, pair, prob) for pair in pairs]
    rows = [
        (comparison.of, comparison.against, curve.column.name, *row)
        for comparison in comparisons
        for curve in comparison.curves
        for row in zip(curve.values, curve.log_odds, curve.lower, curve.upper, strict=True)
    ]
    names = ["class", "against", "feature", "value", "log_odds", "lower", "upper"]
    frame = pd.DataFrame(rows, columns=names, dtype=object).astype(dict.fromkeys(names[-3:], float))
    return PartialEffects(frame, prob, comparisons, is_additive)
