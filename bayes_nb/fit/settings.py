"""The user's choices that turn rows into a model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_nb.calibration.problem import TrainingRows
from bayes_nb.data.column_transforms import TableTransform
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.model.model import Model
from bayes_nb.priors import Auto, Prior, Priors, validate_pseudo_counts
from bayes_nb.schema.column_config import ColumnConfig
from bayes_nb.schema.column_types import ColumnTypes, is_count_matrix
from bayes_nb.schema.observations import Observations, RepeatRule


@dataclass(frozen=True, eq=False)
class Settings:
    """An estimator's parameters, checked, as they were when it was fitted."""

    column_config: ColumnConfig
    priors: Priors
    class_alpha: Any
    class_prior: Any
    fit_prior: bool
    plug_in: bool
    calibrate: bool
    interactions: bool
    seed: int
    repeat_type: str = "auto"
    gap_evidence: bool = True
    weight_type: str = "auto"

    @property
    def repeat_rule(self) -> RepeatRule:
        """What the caller declared about repeated rows and weights."""
        return RepeatRule(self.repeat_type, self.weight_type)

    @property
    def needs_rows(self) -> bool:
        """Whether something is selected by leaving rows out, for which the statistics are not enough."""
        return self.calibrate or isinstance(self.priors.alpha, Auto)

    def infer_column_types(self, data: Dataset, transforms: TableTransform) -> ColumnTypes:
        """Return each column's type. With calibration no label is used, or it would leak into the fit."""
        if self.calibrate:
            data = replace(data, labels=np.zeros_like(data.labels))
        return self.column_config.infer_types(data, transforms)

    def build_training_rows(self, observations: Observations) -> TrainingRows:
        """Return the rows to calibrate on. A count matrix has the same model, whether dense or sparse."""
        return TrainingRows.from_observations(
            observations, self.gap_evidence, is_count_matrix(self.column_config.families)
        )

    def with_training_prior(self) -> Settings:
        """Return the settings with the class prior of the training rows, in place of a stated one."""
        return replace(self, class_prior=None, fit_prior=True)

    def build_model(self, statistics: TableStatistics, alpha: Prior) -> Model:
        """Return the conjugate model under `alpha`."""
        class_alpha = _expand_per_class(self.class_alpha, statistics.classes, "class_alpha")
        return Model.from_statistics(
            statistics,
            replace(self.priors, alpha=alpha),
            class_alpha,
            self._get_fixed_class_prior(statistics),
            self.plug_in,
        )

    def _get_fixed_class_prior(self, statistics: TableStatistics) -> np.ndarray | None:
        if self.class_prior is None:
            return None if self.fit_prior else np.full(len(statistics.classes), 1 / len(statistics.classes))
        class_prior = _expand_per_class(self.class_prior, statistics.classes, "class_prior")
        if abs(class_prior.sum() - 1) > 1e-3:
            raise ValueError(f"class_prior must sum to 1, but sums to {class_prior.sum():g}.")
        return class_prior / class_prior.sum()


def _expand_per_class(values: Any, classes: np.ndarray, parameter_name: str) -> np.ndarray:
    """Return one value per class, from a number, a sequence in the order of `classes`, or a mapping."""
    if hasattr(values, "items"):
        by_class = dict(values.items())
        if set(by_class) != set(classes.tolist()):
            raise ValueError(
                f"{parameter_name} names {list(by_class)}, but the classes are {classes.tolist()}."
            )
        values = [by_class[label] for label in classes.tolist()]
    array = validate_pseudo_counts(values, parameter_name)
    if array.shape not in [(), classes.shape]:
        raise ValueError(
            f"{parameter_name} has {array.size} entries, but the classes are {classes.tolist()}. "
            "If some are still to come, name them all in partial_fit(classes=...)."
        )
    return np.full(len(classes), array)
