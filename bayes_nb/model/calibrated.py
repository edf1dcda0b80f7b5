"""What all calibrations share: the interface of the stored object, and the base class of its predictor."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.families.entries import HeldOut
from bayes_nb.model.analytic import AnalyticPredictor
from bayes_nb.model.decisions import require_possible
from bayes_nb.model.draws import ScorePosterior
from bayes_nb.model.intervals import DEFAULT_DRAW_COUNT, compute_bounds
from bayes_nb.model.label_noise import LabelNoise
from bayes_nb.model.model import Model
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.predictor import ScoreReducer
from bayes_nb.model.terms import Remainders
from bayes_nb.numerics import dirichlet
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.threads import map_row_chunks


def compute_training_prior(model: Model, scales: np.ndarray | None = None) -> np.ndarray:
    """Return the class proportions among the independent training rows, to which a calibration is fitted."""
    counts = model.statistics.class_counts * (1 if scales is None else scales)
    return np.maximum(dirichlet.compute_mean(counts + model.class_alpha), 1e-300)


def scale_class_counts(model: Model, scales: np.ndarray | None) -> Model:
    """Return `model` with class counts in the same proportions that sum to the effective sample size."""
    if scales is None:
        return model
    counts = model.statistics.class_counts
    statistics = replace(model.statistics, class_counts=counts * (counts @ scales / counts.sum()))
    return replace(model, statistics=statistics)


@dataclass(frozen=True, eq=False)
class CalibratedPredictor(AnalyticPredictor):
    """Turns logits among the training rows into predictions for the population of the conjugate `model`.

    `noise_rate` is the probability that a label is drawn from the class prior alone. `scales` are each
    class's independent rows per unit of weight. If `model` includes an earlier study's counts, `study_model`
    is that of the new study alone. The class prior of `population_model` replaces that of `model`. A subclass
    also implements `compute_distribution` and `compute_feature_terms`.
    """

    model: Model
    noise_rate: float
    scales: np.ndarray | None
    study_model: Model | None = field(default=None, kw_only=True)
    population_model: Model | None = field(default=None, kw_only=True)

    @abstractmethod
    def compute_logits(self, table: Table, held_out: HeldOut | None = None) -> np.ndarray:
        """Return new logits under `training_prior`, without label noise, (rows, classes)."""

    @abstractmethod
    def compute_remainders(self, table: Table, classes: np.ndarray) -> Remainders:
        """Return the terms that belong to no feature, except those of the prior and the label noise."""

    @abstractmethod
    def find_out_of_range(self, table: Table) -> OutOfRange:
        """Return which values are outside the training range."""

    @property
    def classes(self) -> np.ndarray:
        return self.model.classes

    @property
    def fixed_class_prior(self) -> np.ndarray | None:
        return self.model.fixed_class_prior

    @property
    def log_class_prior(self) -> np.ndarray:
        return self._population.log_class_prior

    def compute_prior_cumulants(self, updated: bool) -> np.ndarray:
        return self._population.compute_prior_cumulants(updated)

    @cached_property
    def training_prior(self) -> np.ndarray:
        return compute_training_prior(self.model, self.scales)

    @property
    def label_noise(self) -> LabelNoise:
        return LabelNoise(self.noise_rate, self.log_class_prior, self.training_prior)

    def compute_scores(self, table: Table) -> np.ndarray:
        return self.label_noise.convert_logits(self.compute_logits(table))

    def map_scores(self, table: Table, reducer: ScoreReducer) -> np.ndarray:
        return map_row_chunks(
            lambda rows: reducer(self.compute_scores(table[rows])), self.model.split_rows(table)
        )

    def compute_loo_scores(self, data: Dataset) -> np.ndarray:
        return self.model.map_groups(
            data,
            lambda chunk: self.label_noise.convert_logits(self.compute_logits(chunk.table, chunk.held_out)),
        )

    def predict_with_intervals(self, table: Table, prob: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and their intervals, from one pass over the rows."""

        def predict_chunk(distribution: ScorePosterior, _: slice) -> np.ndarray:
            assert distribution.prediction is not None
            proba = softmax(self.label_noise.convert_logits(distribution.prediction))
            return np.dstack(
                [proba, compute_bounds(distribution, self.label_noise, prob, DEFAULT_DRAW_COUNT, seed)]
            )

        results = self._map_distributions(table, predict_chunk)
        return require_possible(results[..., 0]), results[..., 1:]

    def _split_residual(self, table: Table, classes: np.ndarray, residual: np.ndarray) -> Remainders:
        remainders = self.compute_remainders(table, classes)
        for log_odds, _ in remainders.values():
            residual = residual - np.nan_to_num(log_odds)
        return remainders | {"(limit on certainty)": (residual, 0.0)}

    @property
    def _conjugate(self) -> Model:
        return self.study_model or self.model

    @cached_property
    def _population(self) -> Model:
        return self.population_model or scale_class_counts(self.model, self.scales)


class Calibration[P: CalibratedPredictor](Protocol):
    """The fitted parameters of a calibration. Each `predictor` argument is a result of `apply_to`."""

    @property
    def scales(self) -> np.ndarray | None:
        """Each class's independent rows per unit of weight, or None if the weights count rows."""

    @property
    def weight_description(self) -> str:
        """How sample weights and duplicates were interpreted, for the printed model; may be empty."""

    @property
    def subclass_labels(self) -> np.ndarray | None:
        """The subclass of each fitted row, which the sketch reuses; None lets the sketch cluster them."""

    def apply_to(self, model: Model) -> P:
        """Return the calibrated counterpart of `model`. Raise ValueError if their layouts differ."""

    def add_rows(self, classes: np.ndarray, data: Dataset | None) -> Self:
        """Return the same parameters for a superset of the classes, with `data` added to any statistics."""

    def drop_rows(self) -> Self:
        """Return a copy without per-row data."""

    def validate(self, statistics: TableStatistics) -> None:
        """Raise ValueError if a loaded field has an invalid type, shape or range."""

    def list_weights(self, predictor: P) -> list[tuple[Hashable, str, float]]:
        """Return the rows of `weights_`: feature, view and weight."""

    def get_importance(self, predictor: P) -> dict[Hashable, float] | None:
        """Return `importance_` by feature, or None if it was not stored."""

    def format_summary(self, predictor: P) -> list[str]:
        """Return lines for the printed model."""
