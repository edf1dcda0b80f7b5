"""The results of `analyze`, which the terminal output, the JSON and the HTML report all show."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone

from bayes_nb.analysis.comparison import PriorComparison
from bayes_nb.analysis.partial_effects import PartialEffects
from bayes_nb.analysis.quality import PredictionMetrics
from bayes_nb.data.dataset import Dataset, as_dataset
from bayes_nb.data.sample import select_by_priority
from bayes_nb.data.table import Table, as_table
from bayes_nb.estimators.automatic import NaiveBayes
from bayes_nb.estimators.prior_comparison import compare_priors
from bayes_nb.evaluation.result import Evaluation
from bayes_nb.files import FileSchema
from bayes_nb.mcmc.verdict import McmcCheck
from bayes_nb.numerics.seeding import create_generator
from bayes_nb.numerics.special import log_nonnegative

PRIORS = ("auto", "perks", "jeffreys", "laplace", "m_estimate")
PROB = 0.9
_DISPLAY_ROW_COUNT = 10
_MAX_CURVE_COUNT = 7  # in one panel of partial effects
_MIN_PRIOR_DIFFERENCE = 0.005  # in log loss; a smaller one is not shown
# Priors are compared on a sample that has the larger of these two sizes.
_PRIOR_ROW_COUNT = 2_000
_PRIOR_VALUE_COUNT = 42_000
_MCMC_ROW_COUNT = 10
_CLASS_COLUMNS = ["class", "against", "actual", "predicted", "runner_up"]
_MCMC_STATISTICS = ("passed", "max_z", "z_limit", "r_hat", "ess", "divergences")


def build_table(features: pl.DataFrame, schema: FileSchema) -> Table:
    """Return `features` with the file's time zones and decimal mark."""
    zones = {
        index: schema.time_zones[name]
        for index, name in enumerate(features.columns)
        if name in schema.time_zones
    }
    return replace(as_table(features), decimal=schema.decimal or "", zones=zones)


@dataclass(eq=False)
class Findings:
    """A fitted model and its results. `row_numbers` count the file's rows of data from 1."""

    file: str
    schema: FileSchema
    notes: list[str]
    features: pl.DataFrame
    labels: pl.Series
    weights: np.ndarray | None
    groups: pl.Series | None
    row_numbers: np.ndarray
    model: NaiveBayes
    mcmc: McmcCheck | None = None

    def compute_results(self, check_mcmc: bool, progress: Callable[..., None]) -> None:
        """Compute the slow results now, and report each step to `progress`."""
        steps = {
            "Cross-validating": "evaluation",
            "Comparing priors": "priors",
            "Computing partial effects": "adjusted_effects",
            "Ranking predictors": "effects",
        }
        for step, name in steps.items():
            progress(step)
            getattr(self, name)
        if check_mcmc:
            progress("Compiling and sampling the PyMC model, which may take a minute", is_slow=True)
            self.mcmc = self.model.check_mcmc(self.features[:_MCMC_ROW_COUNT])

    @property
    def is_grouped(self) -> bool:
        """Whether rows are held out in groups, which --groups or a repeated identifier gives."""
        return self.groups is not None or self.model.fit_.statistics.transforms.group_column is not None

    @cached_property
    def _data(self) -> Dataset:
        return as_dataset(build_table(self.features, self.schema), self.labels, self.weights)

    @cached_property
    def evaluation(self) -> Evaluation:
        table = self._data.table
        return self.model.evaluate_performance(table, self.labels, self.weights, self.groups, prob=PROB)

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The metrics of a model that predicts the class proportions for every row."""
        scores = np.tile(log_nonnegative(self._data.class_counts), (len(self._data), 1))
        metrics = PredictionMetrics.from_scores(scores, self._data).summary
        return metrics | {"brier": metrics["brier"] / (2 if len(self.model.classes_) == 2 else 1)}

    @property
    def is_predictive(self) -> bool:
        """Whether the AUC's interval lies above 0.5, and the log loss is below the baseline's."""
        metrics = self.evaluation.metrics
        return bool(
            metrics["lower"]["auc"] > 0.5 and metrics["estimate"]["log_loss"] < self.baseline["log_loss"]
        )

    @cached_property
    def by_class(self) -> pd.DataFrame:
        order = self.model.fit_.statistics.class_order
        table = pd.DataFrame(
            {"class": self.model.classes_[order], "rows": np.bincount(self._data.labels)[order]}
        )
        estimates = self.evaluation.class_metrics["estimate"]
        metrics = {"recall": "sensitivity", "precision": "ppv", "auc": "auc"}
        return table.assign(
            **{key: estimates.xs(name, level="metric").array for key, name in metrics.items()}
        )

    @cached_property
    def columns(self) -> pd.DataFrame:
        kinds = dict(zip(self.schema.names, self.schema.kinds, strict=True))
        families = self.model.families_
        for index, name in enumerate(families):
            if notation := self.model.fit_.statistics.transforms[index].notation:
                kinds[str(name)] = notation.kind
        importance = self.model.importance_
        return pd.DataFrame([
            {
                "column": column.name,
                "read_as": kinds[column.name],
                "missing": column.null_count(),
                "family": families[column.name],
                "importance": importance.get(column.name, 0.0),
            }
            for column in self.features
        ])  # fmt: skip

    @cached_property
    def prior_rows(self) -> np.ndarray:
        """The rows on which priors are compared: a sample, since each prior needs a new calibration."""
        model = self.model
        row_size = self.features.width * len(model.classes_) / 2 + model.fit_.statistics.words_per_row / 8
        priority = create_generator(0).random(len(self.labels))
        return select_by_priority(
            priority, self._data.labels, max(_PRIOR_ROW_COUNT, int(_PRIOR_VALUE_COUNT / row_size))
        )

    @cached_property
    def priors(self) -> PriorComparison:
        # A sample keeps the whole table's families, unless stating one would change how its column is read.
        rows = self.prior_rows
        transforms = self.model.fit_.statistics.transforms
        families = {
            name: family
            for index, (name, family) in enumerate(self.model.families_.items())
            if transforms[index].ignore_reason
            or not transforms[index].format_notes()
            or name in (self.model.families or ())
        }
        estimator = clone(self.model).set_params(families=families)
        groups = None if self.groups is None else self.groups[rows]
        data = self._data[rows]
        return compare_priors(
            estimator, data.table, self.labels[rows], PRIORS, sample_weight=data.weights, groups=groups
        )

    @property
    def depends_on_prior(self) -> bool:
        return bool(self.priors.table["loo_difference"].min() <= -_MIN_PRIOR_DIFFERENCE)

    @cached_property
    def partial_effects(self) -> PartialEffects | None:
        """Of many classes, those of the two largest. None if the model has none, or is not predictive."""
        if not self.is_predictive:
            return None
        classes = self.model.classes_
        largest = classes[np.argsort(-self.model.class_count_, kind="stable")[[1, 0]]]
        try:
            return self.model.compute_partial_effects(
                *largest if len(classes) > _MAX_CURVE_COUNT else (), prob=PROB
            )
        except ValueError:  # the columns are all text, or too many
            return None

    @cached_property
    def adjusted_effects(self) -> pd.DataFrame:
        """Each predictor's partial effect where its interval is furthest from zero, if it excludes zero."""
        if self.partial_effects is None:
            return pd.DataFrame()
        table = self.partial_effects.table
        margins = np.maximum(table["lower"], -table["upper"])
        table = table.loc[margins[margins > 0].sort_values(ascending=False, kind="stable").index]
        return table.drop_duplicates("feature").head(_DISPLAY_ROW_COUNT)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The strongest marginal effects, with one level of a binary column and at most two of a category."""
        effects = self.model.feature_effects(prob=PROB).head(
            50 * _DISPLAY_ROW_COUNT
        )
        effects = effects[effects["raw_log_ratio"].notna()]  # not a level that every row has
        is_mirrored = effects["odds_ratio"].notna() & effects.duplicated(["feature", "kind"])
        is_text = effects["feature"].map(self.model.families_).eq("text")
        is_leading = ~is_mirrored & (effects.groupby("feature").cumcount() < 2)
        return effects[is_text | is_leading].head(_DISPLAY_ROW_COUNT)

    @property
    def clear_effects(self) -> pd.DataFrame:
        return self.effects.query("lower > 0 or upper < 0")

    @cached_property
    def loo_proba(self) -> np.ndarray:
        return self.model.loo_proba(self._data.table, self.labels, self.weights, self.groups)

    @cached_property
    def least_certain_rows(self) -> np.ndarray:
        return np.argsort(self.loo_proba.max(axis=1), kind="stable")[:_DISPLAY_ROW_COUNT]

    @cached_property
    def least_certain(self) -> pd.DataFrame:
        """The rows with the lowest top probability in cross-validation."""
        rows = self.least_certain_rows
        proba = self.loo_proba[rows]
        ranked = np.argsort(-proba, axis=1, kind="stable")[:, :2]
        classes = self.model.classes_[ranked]
        probabilities = np.take_along_axis(proba, ranked, axis=1)
        return pd.DataFrame({
            "row": self.row_numbers[rows],
            "actual": self.labels[rows].to_list(),
            "predicted": classes[:, 0],
            "probability": probabilities[:, 0],
            "runner_up": classes[:, 1],
            "its_probability": probabilities[:, 1],
        })  # fmt: skip

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The least certain rows under the final model, which was fitted on them."""
        rows = self.features[self.least_certain_rows]
        proba = self.model.predict_proba(rows)
        bounds = self.model.predict_interval(rows, PROB)
        top = np.arange(len(rows)), proba.argmax(axis=1)
        return pd.DataFrame({
            "row": self.row_numbers[self.least_certain_rows],
            "predicted": self.model.classes_[top[1]],
            "probability": proba[top],
            "at_least": bounds[top][:, 0],
            "at_most": bounds[top][:, 1],
        })  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        """Return the results as values that JSON can hold."""
        model = self.model
        check = self.mcmc
        metrics = self.evaluation.metrics
        held_out = PredictionMetrics.from_scores(log_nonnegative(self.loo_proba), self._data)
        result = {
            "file": self.file,
            "target": self.labels.name,
            "rows": len(self.labels),
            "classes": {label: round(count) for label, count in self.evaluation.class_counts.items()},
            "validation": self.evaluation.description,
            "metrics": dict(zip(metrics.index, _to_records(metrics), strict=True)),
            **metrics["estimate"][["log_loss", "accuracy", "brier"]].to_dict(),
            "calibration_error": held_out.summary["calibration_error"],
            "baseline": self.baseline,
            "by_class": _to_records(self.by_class),
            "alpha": model.alpha_,
            "notes": self.notes,
            "columns": _to_records(self.columns),
            "priors": {
                "rows": len(self.prior_rows),
                "verdict": self.priors.verdict,
                "table": _to_records(self.priors.table.reset_index()),
            },
            "partial_effects": _to_records(self.adjusted_effects),
            "strongest_features": _to_records(self.effects),
            "least_certain": _to_records(self.least_certain),
            "predictions": _to_records(self.predictions),
        }
        if check is not None:
            numbers = pd.DataFrame([{name: getattr(check, name) for name in _MCMC_STATISTICS}])
            result["mcmc"] = _to_records(numbers)[0] | {"comparisons": len(check.table), "notes": check.notes}
        return result


def _to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return JSON records. A class is a string even if it is numbered, and JSON has no NaN or infinity."""
    table = table.astype(object)
    for name in table.columns.intersection(_CLASS_COLUMNS):
        table[name] = table[name].map(str, na_action="ignore")
    return table.where(table.notna() & ~table.isin([np.inf, -np.inf]), None).to_dict("records")
