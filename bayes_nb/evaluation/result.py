"""`Evaluation`: the result of `evaluate_performance`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.data.columns import CodedColumn, to_object_array
from bayes_nb.data.dataset import find_class_indices, require_same_order
from bayes_nb.data.table import get_row_index
from bayes_nb.evaluation import comparison
from bayes_nb.evaluation.cross_validation import CrossValidation
from bayes_nb.evaluation.formatting import format_evaluation
from bayes_nb.evaluation.metrics import Predictions
from bayes_nb.evaluation.sampling import Estimate
from bayes_nb.model.uncertainty import check_proportion

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_BOUNDS = ["estimate", "lower", "upper"]


@dataclass(eq=False, repr=False)
class Evaluation:
    """A model's out-of-sample performance, with confidence intervals. Print it for a summary.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The model's `classes_`.
    notes : list of str
        What was assumed or excluded.
    """

    classes: np.ndarray
    _class_order: np.ndarray
    notes: list[str]
    _predictions: Predictions
    _validation: CrossValidation | None
    _by: CodedColumn | None
    _X: Any
    _input_row_count: int
    _subset: np.ndarray | None = None  # a subgroup's indices into the sample of `_validation`

    @property
    def is_cross_validated(self) -> bool:
        """Whether the rows were the training rows. Otherwise this is an external validation."""
        return self._validation is not None

    @property
    def prob(self) -> float:
        """The confidence level of the intervals."""
        return self._predictions.sample.prob

    @property
    def positive_class(self) -> Any:
        """Of two classes, the one whose risk is evaluated: the last in order. None for more classes."""
        return self.classes.tolist()[self._class_order[-1]] if len(self.classes) == 2 else None

    @property
    def row_count(self) -> int:
        """The number of rows that were evaluated."""
        return int(np.count_nonzero(np.bincount(self._predictions.sample.rows)))

    @property
    def class_counts(self) -> dict[Any, float]:
        """The total weight of each class's rows, in display order."""
        sample = self._predictions.sample
        repeat_count = 1 if self._validation is None else len(self._validation.folds)
        counts = np.bincount(sample.labels, sample.weights, len(self.classes)) / repeat_count
        return dict(
            zip(self.classes[self._class_order].tolist(), counts[self._class_order].tolist(), strict=True)
        )

    @property
    def description(self) -> str:
        """The design of the validation, as a phrase for a report."""
        sample = self._predictions.sample
        groups = (
            "" if sample.groups is None else f" in {np.count_nonzero(np.bincount(sample.groups)):,} groups"
        )
        if self._validation is None:
            return f"External validation on {self.row_count:,} rows{groups}"
        return (
            f"{self._validation.fold_count}-fold cross-validation of the whole fit, repeated "
            f"{len(self._validation.folds)} times, on {self.row_count:,} training rows{groups}"
        )

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """The `estimate`, `lower` and `upper` of each metric, over all rows.

        The index is `auc`, `log_loss`, `brier`, `accuracy`, `calibration_slope` and `calibration_intercept`.
        With more than two classes, the AUC is the mean of the one-vs-rest ones, and the calibration is that
        of the most probable class. A metric that the rows do not determine is NaN.
        """
        return _build_table(self._predictions.estimate_metrics(self._class_order[-1]))

    @cached_property
    def class_metrics(self) -> "pd.DataFrame":
        """Each class against the rest, indexed by class and metric. Rates are those of `predict`."""
        predictions = self._predictions
        predicted = predictions.proba.argmax(axis=0)
        tables = {
            self.classes.tolist()[index]: _build_table(
                {"auc": predictions.estimate_auc(index)}
                | predictions.estimate_class_metrics(index, predicted == index)
                | predictions.estimate_calibration(index)
            )
            for index in self._class_order
        }
        return _stack_tables(tables, "class")

    @cached_property
    def subgroups(self) -> "dict[Any, Evaluation]":
        """An `Evaluation` of each value of `by`, from the same predictions. It is empty without `by`."""
        if self._by is None:
            return {}
        codes = self._by.codes[self._predictions.sample.rows]
        subsets = {
            level: np.flatnonzero(codes == code) for code, level in enumerate(self._by.levels.tolist())
        }
        return {
            level: replace(self, _predictions=self._predictions[subset], _by=None, _subset=subset)
            for level, subset in subsets.items()
            if len(subset)
        }

    @property
    def subgroup_metrics(self) -> "pd.DataFrame | None":
        """The `metrics` of the `subgroups`, indexed by subgroup and metric. It is None without `by`."""
        tables = {level: subgroup.metrics for level, subgroup in self.subgroups.items()}
        return _stack_tables(tables, "subgroup") if tables else None

    def compute_threshold_metrics(self, thresholds: Any = None, of: Any = None) -> "pd.DataFrame":
        """Evaluate the rule that treats a row as positive if its risk is at or above a threshold.

        Parameters
        ----------
        thresholds : float or sequence of float, optional
            Between 0 and 1. By default 0.05, and 0.1 to 0.9 in steps of 0.1.
        of : class label, optional
            The class whose risk is used; by default `positive_class`. More than two classes need it.

        Returns
        -------
        DataFrame indexed by threshold and metric
            The `estimate`, `lower` and `upper` of `sensitivity`, `specificity`, `ppv`, `npv`, `net_benefit`,
            and `net_benefit_all`, which is that of treating every row.

        References
        ----------
        Vickers and Elkin (2006). Decision curve analysis. Medical Decision Making 26(6).
        """
        index = self._find_class(of)
        predictions = self._predictions
        tables = {
            threshold: _build_table(
                predictions.estimate_class_metrics(index, predictions.proba[index] >= threshold)
                | predictions.estimate_net_benefits(index, threshold)
            )
            for threshold in _check_thresholds(_DEFAULT_THRESHOLDS if thresholds is None else thresholds)
        }
        if not tables:
            raise ValueError("thresholds is empty. Give at least one probability.")
        return _stack_tables(tables, "threshold")

    def compare_with(
        self, other: Any, X: Any = None, *, thresholds: Any = (), of: Any = None
    ) -> "pd.DataFrame":
        """Return the paired differences from another classifier, on the same rows.

        Parameters
        ----------
        other : classifier or array-like
            A scikit-learn classifier or pipeline with `predict_proba`. In cross-validation, clones of it are
            fitted on the same folds. In an external validation it must be fitted already. Or out-of-sample
            probabilities of the rows: a column for each of `classes`, or the risk of `positive_class`.
        X : table of shape (n_rows, n_other_features), optional
            The same rows in the form that `other` takes; by default as they were evaluated.
        thresholds : float or sequence of float, optional
            Thresholds at which to compare the net benefit too, as the rows `net_benefit_0.2` and so on.
        of : class label, optional
            The class of the net benefit; by default `positive_class`.

        Returns
        -------
        DataFrame indexed by metric
            The `estimate`, `lower` and `upper` of this model's value minus the other's, and the two values,
            `model` and `other`. A positive difference in `auc` favours this model, and in a loss the other.
        """
        thresholds = _check_thresholds(thresholds)
        class_index = self._find_class(of) if thresholds else 0
        first = self._predictions
        second = self._predict_other(other, self._X if X is None else X)
        sample = first.sample
        if self._validation is not None:
            sample = self._validation.inflate_variance(sample, first.proba - second.proba)

        def estimate_metrics(predictions: Predictions) -> dict[str, Estimate]:
            return predictions.estimate_metrics(self._class_order[-1]) | {
                f"net_benefit_{threshold:g}": predictions.estimate_net_benefits(class_index, threshold)[
                    "net_benefit"
                ]
                for threshold in thresholds
            }

        ours = estimate_metrics(first)
        theirs = estimate_metrics(second)
        differences = {name: sample.estimate_difference(ours[name], theirs[name]) for name in ours}
        return _build_table(differences).assign(
            model=[estimate.value for estimate in ours.values()],
            other=[estimate.value for estimate in theirs.values()],
        )

    def plot_calibration(self, of: Any = None) -> Any:
        """Plot the observed rate against the predicted risk, with intervals and the distribution of risks.

        Parameters
        ----------
        of : class label, optional
            The class to plot. By default `positive_class`, or a panel for each of the 12 largest classes.

        Returns
        -------
        matplotlib.figure.Figure
            The plot, with a curve for each subgroup.
        """
        from bayes_nb.plots.evaluation import plot_calibration

        return plot_calibration(self._get_curves(), self._select_panels(of))

    def plot_roc(self, of: Any = None) -> Any:
        """Plot the sensitivity against 1 - specificity, with the AUC and its interval.

        Parameters
        ----------
        of : class label, optional
            The class to plot. By default `positive_class`, or a panel for each of the 12 largest classes.

        Returns
        -------
        matplotlib.figure.Figure
            The plot, with a curve for each subgroup.
        """
        from bayes_nb.plots.evaluation import plot_roc

        return plot_roc(self._get_curves(), self._select_panels(of))

    def plot_decision_curve(self, thresholds: Any = None, of: Any = None) -> Any:
        """Plot the net benefit with its pointwise band, beside that of treating all rows or none.

        Parameters
        ----------
        thresholds : sequence of float, optional
            By default 50, up to about the largest risk.
        of : class label, optional
            The class to plot. By default `positive_class`, or a panel for each of the 12 largest classes.

        Returns
        -------
        matplotlib.figure.Figure
            The plot, with a curve for each subgroup.
        """
        from bayes_nb.plots.evaluation import plot_decision_curve

        thresholds = None if thresholds is None else sorted(_check_thresholds(thresholds))
        return plot_decision_curve(self._get_curves(), self._select_panels(of), thresholds)

    def __repr__(self) -> str:
        return format_evaluation(self)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the predictions and labels, but not the rows."""
        return vars(self) | {"_X": None}

    def _predict_other(self, other: Any, X: Any) -> Predictions:
        try:
            require_same_order(get_row_index(self._X), other=other, X=X)
        except ValueError:
            raise ValueError(
                "The index of other or X holds the evaluated rows in another order. Align it with .loc, or "
                "pass .to_numpy() if the positions are right."
            ) from None
        sample = self._predictions.sample
        if not hasattr(other, "fit") and not hasattr(other, "predict_proba"):
            shape = self._input_row_count, len(self.classes)
            proba = comparison.read_probabilities(other, shape, self._class_order[-1])
            return Predictions.from_proba(sample, proba[sample.rows])
        comparison.check_classifier(other, X, self._input_row_count)
        if self._validation is None:
            return Predictions.from_proba(
                sample, comparison.predict_rows(other, X, sample.rows, self.classes)
            )
        predictions = comparison.cross_validate(other, X, self.classes, self._validation)
        return predictions if self._subset is None else predictions[self._subset]

    def _get_curves(self) -> dict[Any, Predictions]:
        """Return the predictions of each subgroup, or all of them under the key None."""
        return {level: subgroup._predictions for level, subgroup in (self.subgroups or {None: self}).items()}

    def _select_panels(self, of: Any) -> dict[int, Any]:
        indices = self._class_order if of is None and len(self.classes) > 2 else [self._find_class(of)]
        return {index: self.classes[index] for index in indices}

    def _find_class(self, of: Any) -> int:
        if of is not None:
            return int(find_class_indices(to_object_array([of]), self.classes)[0])
        if len(self.classes) > 2:
            raise ValueError(f"There are {len(self.classes)} classes. Name the positive one with of=.")
        return int(self._class_order[-1])


def _check_thresholds(thresholds: Any) -> list[float]:
    values = np.ravel(np.asarray(thresholds, dtype=float)).tolist()
    for value in values:
        check_proportion(value, "A threshold")
    return values


def _build_table(estimates: Mapping[str, Estimate]) -> "pd.DataFrame":
    import pandas as pd

    values = np.array([estimate[:3] for estimate in estimates.values()], dtype=float)
    return pd.DataFrame(values, pd.Index(list(estimates), name="metric"), _BOUNDS)


def _stack_tables(tables: Mapping[Any, "pd.DataFrame"], name: str) -> "pd.DataFrame":
    import pandas as pd

    # Integer keys first, as `concat` would split a tuple into several levels.
    stacked = pd.concat(tables.values(), keys=range(len(tables)), names=[name, "metric"])
    keys = pd.Index(list(tables), tupleize_cols=False)
    return stacked.set_axis(stacked.index.set_levels([keys], level=[name]))
