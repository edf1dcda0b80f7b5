"""From a `TrainingState` to a `Fit`, which predicts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.exceptions import NotFittedError

from bayes_nb.calibration.conformal import ConformalScores
from bayes_nb.calibration.fitting import fit_calibration, fit_temperatures
from bayes_nb.calibration.outliers import OutlierReference
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.problem import TrainingRows
from bayes_nb.data.dataset import Dataset
from bayes_nb.fit import earlier, hierarchy
from bayes_nb.fit.alpha import FittedHyperparameters, select_alpha
from bayes_nb.fit.cross_fitting import compute_cross_fitted_scores
from bayes_nb.fit.references import (
    build_conformal,
    compute_loo_conformal,
    compute_loo_outlier_reference,
    compute_shifted_conformal,
)
from bayes_nb.fit.sketching import compute_sketch
from bayes_nb.fit.state import TrainingState
from bayes_nb.model.model import Model
from bayes_nb.model.predictor import Predictor
from bayes_nb.model.sampled import Draws, SampledModel
from bayes_nb.numerics.special import divide_safely
from bayes_nb.priors import Hierarchical
from bayes_nb.schema.observations import Observations, assign_held_out_weights


def fit_model(state: TrainingState, training: TrainingRows | None = None) -> Fit:
    """Select alpha, compute the posteriors and fit the calibration, unless `state` is a `Fit` already.

    States that differ only in their priors can share their `training` rows.
    """
    if isinstance(state, Fit):
        return state
    settings = state.check_settings().settings
    if (carried := earlier.carry_hyperparameters(state)) is not None:
        return Fit.from_state(state, carried)
    if training is None and settings.needs_rows and state.sample is not None:
        training = settings.build_training_rows(state.observations)
    hyperparameters = select_alpha(settings, state.statistics, training)
    if settings.calibrate and training is not None:
        model = hyperparameters.build_model(settings, training.statistics)
        calibration = fit_calibration(training, model, settings.interactions)
        hyperparameters = replace(hyperparameters, calibration=calibration)
    return Fit.from_state(state, hyperparameters)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(TrainingState):
    """A training state with its hyperparameters, and the `Predictor` that they define."""

    hyperparameters: FittedHyperparameters
    draws: Draws | None = None  # from MCMC, in place of the conjugate posterior
    # From a file or from `conformalize`. Otherwise both are computed from the sample on first use.
    stored_conformal: ConformalScores | None = None
    stored_outlier_reference: OutlierReference | None = None

    @classmethod
    def from_state(cls, state: TrainingState, hyperparameters: FittedHyperparameters) -> Fit:
        fit = cls(
            state.settings,
            state.column_types,
            state.statistics,
            state.sample,
            state.sketch,
            hyperparameters=hyperparameters,
        )
        for name in vars(state).keys() & {"stated_model", "observations"}:  # cached, and still valid
            vars(fit)[name] = vars(state)[name]
        return fit

    @cached_property
    def _conjugate_model(self) -> Model:
        if self.hyperparameters.alpha is None:
            return self.stated_model
        return self.hyperparameters.build_model(self.settings, self.statistics)

    @cached_property
    def density(self) -> Model:
        """The uncalibrated model, which is a joint density of rows and labels."""
        model = self._conjugate_model
        return model if self.draws is None else SampledModel.from_model(model, self.draws)

    @cached_property
    def predictor(self) -> Predictor:
        if self.hyperparameters.is_carried:
            return earlier.build_joint_predictor(self.settings, self.hyperparameters, self.statistics)
        if (calibration := self.hyperparameters.calibration) is None:
            return self.density
        if isinstance(self.density, SampledModel):
            return self.get_logit_calibration("Using draws").apply_to(self._conjugate_model, self.density)
        return calibration.apply_to(self.density)

    @cached_property
    def conformal(self) -> ConformalScores | None:
        """The scores behind label sets. Only real rows can guarantee a coverage."""
        if self.stored_conformal is None and self.settings.calibrate and self.has_real_rows:
            return compute_loo_conformal(self, self.hyperparameters, self.predictor)
        return self.stored_conformal

    @cached_property
    def outlier_reference(self) -> OutlierReference | None:
        """The scores that `detect_outliers` ranks a row among."""
        if self.stored_outlier_reference is None and self.has_real_rows:
            return compute_loo_outlier_reference(self, self.density)
        return self.stored_outlier_reference

    def require_closed_form(self, purpose: str) -> Self:
        if self.has_draws:
            raise NotFittedError(f"{purpose} needs the closed form, and this model predicts from MCMC draws.")
        return self

    @property
    def has_draws(self) -> bool:
        """Whether draws replace the posterior of the generative model or of its calibration."""
        calibration = self.hyperparameters.calibration
        is_sampled = isinstance(calibration, LogitCalibration) and calibration.draw_count > 0
        return is_sampled or self.draws is not None

    def get_logit_calibration(self, purpose: str, remedy: str = "") -> LogitCalibration:
        """Return the calibration, or raise if it is not one that was fitted to this model's own rows."""
        calibration = self.hyperparameters.calibration
        if calibration is None:
            cause = "this model has none. Fit it with calibrate=True"
        elif self.hyperparameters.is_carried:
            cause = "this model has that of Informative's earlier model. Fit it with another prior"
        elif not isinstance(calibration, LogitCalibration):
            cause = "this model has one from a file of format 1 or 2. Fit it again"
        else:
            return calibration
        raise ValueError(f"{purpose} needs a fitted calibration, but {cause}{remedy}.")

    def replace_posterior(self, calibration: LogitCalibration | None, draws: Draws | None) -> Fit:
        """Return a copy without the sample that predicts from `draws`, whose vocabulary is sorted."""
        if calibration is not None and not self.has_draws:
            calibration = self._fit_change_weight(calibration)
        fit = replace(
            self.sort_vocabulary(),
            sample=None,
            hyperparameters=replace(
                self.hyperparameters, calibration=calibration, is_carried=False
            ).drop_rows(),
            draws=draws,
        )
        if calibration is None:
            return replace(fit, stored_conformal=None)
        predictor = fit.predictor  # raises ValueError if a family cannot use draws
        conformal = self.stored_conformal
        if conformal is None and self.has_real_rows:
            conformal = compute_shifted_conformal(self, self.hyperparameters, self.predictor, predictor)
        if conformal is not None:  # label sets are for the population with the drawn class proportions
            new_prior, old_prior = np.exp([predictor.log_class_prior, self.predictor.log_class_prior])
            ratios = divide_safely(new_prior, old_prior, default=1.0)
            conformal = replace(conformal, weights=conformal.weights * ratios[conformal.labels])
        return replace(fit, stored_conformal=conformal, stored_outlier_reference=self.outlier_reference)

    def _fit_change_weight(self, calibration: LogitCalibration) -> LogitCalibration:
        """Set `change_weight` to the columns' temperature without coefficients, if there are rows to fit.

        The fitted temperature would understate a change, as the coefficients take over any part of it.
        """
        state = self.add_synthetic_sample(0)
        if not state.has_enough_rows or calibration.subclasses is None:
            return calibration
        temperatures = fit_temperatures(*self.prepare_training(state.observations)).temperatures
        return replace(calibration, change_weight=float(temperatures[0]))

    def prepare_training(self, observations: Observations) -> tuple[TrainingRows, Model]:
        """Return the rows that a calibration is fitted to, and their conjugate model at the fitted alpha."""
        training = self.settings.build_training_rows(observations)
        return training, self.hyperparameters.build_model(self.settings, training.statistics)

    def sort_vocabulary(self) -> Fit:
        """Return a copy whose vocabulary is sorted, so that its order reveals nothing of the rows."""
        return replace(self, statistics=self.independent_statistics.drop_row_data())

    def prepare_for_storage(self, keep_sample: bool = False) -> Fit:
        """Return what a file or pickle holds: all that is learned, and a sketch in place of the sample."""
        fit = replace(
            self.sort_vocabulary(),
            stored_conformal=self.conformal,
            stored_outlier_reference=self.outlier_reference,
        )
        if keep_sample and self.sample is not None:
            return replace(fit, sample=self.sample.clear_columns(self.statistics.ignored_columns))
        sketch = compute_sketch(self, self.hyperparameters)
        return replace(fit, sample=None, sketch=sketch, hyperparameters=self.hyperparameters.drop_rows())

    def drop_rows(self) -> Fit:
        """Return a copy with only the statistics and hyperparameters."""
        return replace(
            self.sort_vocabulary(),
            sample=None,
            sketch=None,
            hyperparameters=self.hyperparameters.drop_rows(),
            stored_conformal=None,
            stored_outlier_reference=None,
        )

    def compute_feature_log_marginal(self) -> float:
        """Return log p(rows | labels), with a hierarchical alpha integrated out."""
        prior = self.settings.priors.alpha
        if isinstance(prior, Hierarchical):
            return hierarchy.integrate_alpha(self.density, prior)
        return self.density.compute_feature_log_marginal()

    def draw_alphas(self, rng: np.random.Generator, draws: int, prior: bool) -> np.ndarray | None:
        """Return draws of alpha from its `prior` or posterior, or None if it has no hyperprior."""
        hyperprior = self.settings.priors.alpha
        alpha_draws = self.hyperparameters.alpha_draws
        if alpha_draws is None or not isinstance(hyperprior, Hierarchical):
            return None
        if prior and (hyperprior.by_column or hyperprior.learn_base):
            raise ValueError(f"Drawing from the prior needs one alpha for all levels, not {hyperprior!r}.")
        if hyperprior.by_column:  # parameters are drawn at each column's median
            return None
        if prior:
            return rng.lognormal(np.log(hyperprior.median), hyperprior.log_sd, draws)
        return rng.choice(alpha_draws.ravel(), draws, replace=draws > alpha_draws.size)

    def compute_loo_scores(self, data: Dataset, held_out: Dataset | None = None) -> np.ndarray:
        """Return out-of-sample scores of all the training rows. `held_out` has their held-out weights."""
        self.require_closed_form("Leaving training rows out")
        return compute_cross_fitted_scores(
            [(self.settings, self.hyperparameters)], self.statistics, data, held_out
        )[0]

    def matches_training_rows(self, data: Dataset) -> bool:
        """Return True if `data` is all the labelled training rows, even if some labels were imputed."""
        labelled = None if self.draws is None else self.draws.labelled
        return any(sums is not None and sums.matches_dataset(data) for sums in (self.statistics, labelled))

    def conformalize(self, data: Dataset) -> Fit:
        """Return a copy with reference scores from new rows, or from the training rows left out in turn."""
        data = data.reindex_classes(self.statistics.classes)
        is_training_data = self.matches_training_rows(data)
        if is_training_data:
            self.require_closed_form("Leaving training rows out")
            conformal = compute_loo_conformal(self, self.hyperparameters, self.predictor, data)
            data = assign_held_out_weights(data, self.statistics, self.settings.repeat_rule)
        else:
            scores = self.predictor.map_scores(data.table, lambda scores: scores)
            conformal = build_conformal(self, self.predictor, scores, data)
        reference = OutlierReference.from_rows(self.density, data, is_training_data, self.settings.seed)
        return replace(self, stored_conformal=conformal, stored_outlier_reference=reference)
