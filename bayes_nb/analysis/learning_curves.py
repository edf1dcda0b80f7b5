"""The result of `compute_learning_curves`, and the variance of its differences."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from bayes_nb.analysis.comparison import LINE_WIDTH, compute_negligible_difference, join_names
from bayes_nb.analysis.quality import PredictionMetrics
from bayes_nb.escaping import escape_text
from bayes_nb.model.uncertainty import check_proportion
from bayes_nb.numerics.rows import sum_by_index

if TYPE_CHECKING:
    import pandas as pd

type Split = tuple[np.ndarray, np.ndarray]  # the training rows in the order of their use, and the test rows

METRICS = ("log_loss", "accuracy", "brier")
_FAMILYWISE_ERROR_RATE = 0.05  # over all the pairs of priors at one training size


def stack_row_metrics(metrics: PredictionMetrics) -> np.ndarray:
    """Return each row's `METRICS`, (metrics, rows)."""
    return np.stack([-metrics.log_score, metrics.predicted == metrics.data.labels, metrics.squared_error])


@dataclass(frozen=True, eq=False)
class CurvePoint:
    """The scores at one training size.

    `means` is (metrics, priors, repeats). `variances` is (metrics, priors, priors): the variance of the mean
    difference between two priors, as an estimate of its expectation over new training and test rows.
    """

    means: np.ndarray
    variances: np.ndarray
    degrees_of_freedom: np.ndarray  # Satterthwaite's, for each of `variances`

    @classmethod
    def from_repeats(
        cls, repeats: Iterable[tuple[np.ndarray, np.ndarray]], unit_count: int, train_proportion: float
    ) -> CurvePoint:
        """Each of `repeats` has the scores (metrics, priors, test rows), and the unit of each test row.

        Repeats share their rows, so more of them do not remove the sampling error of the data set. That has
        a part from the test rows, and one from the training rows; docs/comparing.md derives both.
        """
        means = []
        test_noise: Any = 0.0
        by_unit: Any = None
        is_tested = np.zeros(unit_count, dtype=bool)
        with np.errstate(invalid="ignore", divide="ignore"):  # an infinite log loss, or a single repeat
            for scores, units in repeats:
                means.append(scores.mean(axis=-1))
                residuals = ((scores - means[-1][..., None]) / len(units)).reshape(-1, len(units))
                tested, inverse = np.unique(units, return_inverse=True)
                residuals = sum_by_index(inverse, residuals.T, len(tested))
                test_noise += _sum_squared_differences(residuals)
                by_unit = np.zeros((unit_count, residuals.shape[1])) if by_unit is None else by_unit
                by_unit[tested] += residuals
                is_tested[tested] = True
            stacked = np.stack(means, axis=-1)
            count = np.float64(len(means))
            deviations = (stacked - stacked.mean(axis=-1, keepdims=True)).reshape(-1, len(means))
            between = _sum_squared_differences(deviations.T) / (count - 1)
            training = (1 / count + train_proportion) * np.maximum(between - test_noise / count, 0)
            test = (1 + train_proportion) * _sum_squared_differences(by_unit) / count**2
            # Accuracy gets one more discordant unit, so that priors that always agreed have a band too.
            test[METRICS.index("accuracy")] += (1 - np.eye(len(test[0]))) / is_tested.sum() ** 2
            variances = test + training
            squares = test**2 / (is_tested.sum() - 1) + training**2 / (count - 1)
            return cls(stacked, variances, np.where(variances > 0, variances**2 / squares, 1))

    def compute_half_widths(self, metric_index: int, reference_index: int, prob: float) -> np.ndarray:
        """Return the half width of each prior's interval for its difference from the reference."""
        index = metric_index, reference_index
        return stdtrit(self.degrees_of_freedom[index], (1 + prob) / 2) * np.sqrt(self.variances[index])


def _sum_squared_differences(values: np.ndarray) -> np.ndarray:
    """Return Σ (a - b)² for each pair of priors, (metrics, priors, priors), of (n, metrics × priors)."""
    products = np.stack([part.T @ part for part in np.hsplit(values, len(METRICS))])
    squares = np.einsum("mpp->mp", products)
    return np.maximum(squares[:, :, None] + squares[:, None] - 2 * products, 0)


class LearningCurves:
    """The result of `compute_learning_curves`. Print it for the summary.

    It holds the indices of the subsamples, and no training row.

    Attributes
    ----------
    table : DataFrame
        A row for each `prior`, `train_size` and `repeat`, with the `log_loss`, `accuracy` and `brier` score
        of that fit on the repeat's test rows. They are NaN for an improper prior under calibration.
    """

    def __init__(self, names: list[Any], points: dict[int, CurvePoint], splits: list[Split]) -> None:
        import pandas as pd

        self._names = pd.Index(names, name="prior", tupleize_cols=False)
        self._points = points
        self._splits = splits
        self._means = np.stack([point.means for point in points.values()], axis=2)
        priors, sizes, repeats = np.indices(self._means.shape[1:]).reshape(3, -1)
        keys = {"prior": self._names[priors], "train_size": np.array(list(points))[sizes], "repeat": repeats}
        self.table = pd.DataFrame(keys | dict(zip(METRICS, self._means.reshape(3, -1), strict=True)))

    def get_split(self, train_size: int, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows behind one row of `table`. They are the same for every prior.

        Parameters
        ----------
        train_size, repeat : int
            As in `table`.

        Returns
        -------
        train, test : ndarray of int
            Positions in `X`.
        """
        if train_size not in self._points or repeat not in range(len(self._splits)):
            raise ValueError(
                f"train_size must be one of {list(self._points)} and repeat from 0 to "
                f"{len(self._splits) - 1}, but they are {train_size!r} and {repeat!r}."
            )
        train, test = self._splits[repeat]
        return np.sort(train[:train_size]), np.sort(test)

    def compute_differences(
        self, reference: Any = None, *, metric: str = "log_loss", prob: float = 0.9
    ) -> "pd.DataFrame":
        """Compare each prior with a reference, on the same training and test rows.

        Parameters
        ----------
        reference : name of a prior, optional
            By default the one with the lowest log loss at the largest size.
        metric : {"log_loss", "accuracy", "brier"}, default="log_loss"
            The score to compare.
        prob : float, default=0.9
            The confidence level of each interval.

        Returns
        -------
        DataFrame with a row for each `prior` and `train_size`
            The `mean` over the repeats, and its `difference` from the `reference`. `lower` and `upper`
            bound the expected difference for new training and test rows from the same population.
        """
        import pandas as pd

        check_proportion(prob, "prob")
        if metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}, not {metric!r}.")
        names = self._names.tolist()
        if reference is not None and reference not in names:
            raise ValueError(f"reference must be one of the priors {names}, not {reference!r}.")
        index = np.argsort(self._means[0, :, -1].mean(axis=-1), kind="stable")[0]
        index = index if reference is None else names.index(reference)
        metric_index = METRICS.index(metric)
        means = self._means[metric_index].mean(axis=-1)
        half_widths = np.column_stack(
            [point.compute_half_widths(metric_index, index, prob) for point in self._points.values()]
        )
        with np.errstate(invalid="ignore"):  # both may be infinite
            differences = means - means[index]
        columns = {
            "prior": self._names.repeat(len(self._points)),
            "train_size": list(self._points) * len(names),
            "reference": self._names[[index] * means.size],
            "mean": means.ravel(),
            "difference": differences.ravel(),
            "lower": (differences - half_widths).ravel(),
            "upper": (differences + half_widths).ravel(),
        }
        return pd.DataFrame(columns)

    @property
    def summary(self) -> "pd.DataFrame":
        """For each `train_size`: the `best` prior, its `log_loss`, those that are `worse`, and `matters`.

        A prior is worse if its difference from the best is not negligible, and is significant at 5% after
        Bonferroni's correction for all the pairs. The choice matters if any is.
        """
        import pandas as pd

        pair_count = max(len(self._names) * (len(self._names) - 1) // 2, 1)
        rows = []
        for point in self._points.values():
            losses = point.means[0].mean(axis=-1)
            best = np.argsort(losses, kind="stable")[0]
            half_widths = point.compute_half_widths(0, best, 1 - _FAMILYWISE_ERROR_RATE / pair_count)
            margins = np.maximum(half_widths, compute_negligible_difference(losses[best]))
            is_finite = np.isfinite(losses[best])
            worse = self._names[is_finite & ((losses > losses[best] + margins) | np.isinf(losses))].tolist()
            rows.append((self._names[best] if is_finite else None, losses[best], worse, bool(worse)))
        sizes = pd.Index(list(self._points), name="train_size")
        return pd.DataFrame(rows, sizes, ["best", "log_loss", "worse", "matters"])

    @property
    def verdict(self) -> str:
        """The training sizes at which the choice of prior matters, and at which each prior is worse."""
        return " ".join(self._describe_summary(self.summary))

    def _describe_summary(self, summary: "pd.DataFrame") -> Iterator[str]:
        def format_sizes(mask: Any, quantifier: str = "every") -> str:
            sizes = join_names(f"{size:,}" for size in summary.index[mask])
            return f"{quantifier} size" if all(mask) and len(mask) > 1 else f"{sizes} training rows"

        matters = summary["matters"].to_numpy()
        if matters.any():
            yield f"The choice of prior matters at {format_sizes(matters)}."
        if (is_infinite := np.isinf(summary["log_loss"].to_numpy())).any():
            yield f"Every prior has an infinite log loss at {format_sizes(is_infinite)}. Try alpha > 0."
        if len(self._splits) == 1:
            yield "One repeat cannot show whether a finite difference is significant."
        elif (is_tied := ~matters & ~is_infinite).any():
            sizes = format_sizes(is_tied, "any")
            yield f"No difference is both significant and more than negligible at {sizes}."
        names_by_sizes: dict[str, list[Any]] = {}
        for name in self._names:
            if any(is_worse := [name in worse for worse in summary["worse"]]):
                names_by_sizes.setdefault(format_sizes(is_worse), []).append(name)
        for sizes, names in names_by_sizes.items():
            yield f"Worse than the best at {sizes}: {join_names(names)}."

    def plot_curves(self, reference: Any = None, *, metric: str = "log_loss", prob: float = 0.9) -> Any:
        """Plot each prior's mean score over the training size, and its difference from a reference.

        Parameters
        ----------
        reference, metric, prob
            As for `compute_differences`.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from bayes_nb.plots.learning_curves import plot_learning_curves

        return plot_learning_curves(
            self.compute_differences(reference, metric=metric, prob=prob), metric, prob
        )

    def __repr__(self) -> str:
        import pandas as pd

        names = self._names.map(escape_text).rename(None)
        table = pd.DataFrame(self._means[0].mean(axis=-1), names, list(self._points))
        return (
            f"Mean test log loss over {len(self._splits)} repeats, by training size\n"
            f"{table.to_string(float_format='{:.4f}'.format, na_rep='-')}\n\n"
            f"{textwrap.fill(escape_text(self.verdict), LINE_WIDTH)}"
        )
