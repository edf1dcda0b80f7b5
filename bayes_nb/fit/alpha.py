"""Selecting alpha from the data: by leave-one-out, by the marginal likelihood, or under a hyperprior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import expit

from bayes_nb.calibration.fitting import compute_generative_loss
from bayes_nb.calibration.problem import TrainingRows
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.fit.hierarchy import QUANTILE_COUNT, AlphaPosterior
from bayes_nb.fit.settings import Settings
from bayes_nb.model.calibrated import Calibration
from bayes_nb.model.model import Model
from bayes_nb.numerics.softmax import log_softmax
from bayes_nb.priors import Auto, DirichletAlpha, EmpiricalBayes, Hierarchical, LearnedBase, Lidstone

_PENALTY = 0.5  # nats against an alpha of 0.1 or 10, so that a flat objective does not send it to a bound
_ALPHA_STEP = 8  # the ratio of successive alphas that a calibrated model tries
# Without calibration; benchmarks/smoothing.py has the ablation.
_DEFAULT_ALPHA = 0.5
_UNCALIBRATED_PENALTY = 10.0  # nats against an alpha of a tenth of the default, or ten times it
_ACCURACY_TOLERANCE = 0.005
_MARGIN_BANDWIDTH = 0.25  # of the median absolute margin


@dataclass(frozen=True, eq=False)
class FittedHyperparameters:
    """What is fitted beyond the sufficient statistics.

    `alpha` is None where it was stated. Under a hierarchical prior it is the median of `alpha_draws`, and
    `column_alphas` are those of `AlphaPosterior`.
    """

    alpha: float | None = None
    alpha_draws: np.ndarray | None = None
    calibration: Calibration | None = None
    is_carried: bool = False  # whether the calibration is that of `Informative`'s earlier model
    column_alphas: np.ndarray | None = None

    def drop_rows(self) -> FittedHyperparameters:
        return replace(self, calibration=self.calibration and self.calibration.drop_rows())

    def build_model(self, settings: Settings, statistics: TableStatistics) -> Model:
        """Return the conjugate model under this alpha."""
        if self.alpha is None:
            return settings.build_model(statistics, settings.priors.alpha)
        if self.alpha_draws is None:
            prior_type = DirichletAlpha if settings.calibrate else Lidstone
            return settings.build_model(statistics, prior_type(self.alpha))
        ranges = np.array_split(np.sort(np.log(self.alpha_draws), axis=None), QUANTILE_COUNT)
        alphas = [self.alpha, *(np.exp(log_alphas.mean()) for log_alphas in ranges)]
        rule = LearnedBase if getattr(settings.priors.alpha, "learn_base", False) else DirichletAlpha
        median, *alternatives = (
            settings.build_model(statistics, rule(alpha))
            for alpha in (alphas if self.column_alphas is None else self.column_alphas)
        )
        return replace(median, alternatives=tuple(alternatives))


def select_alpha(
    settings: Settings, statistics: TableStatistics, training: TrainingRows | None
) -> FittedHyperparameters:
    """Return the alpha that the prior specifies how to select. `training` has the rows to leave out."""
    prior = settings.priors.alpha
    if isinstance(prior, EmpiricalBayes):
        return FittedHyperparameters(_maximize_marginal_likelihood(settings, statistics))
    if isinstance(prior, Hierarchical):
        posterior = AlphaPosterior.from_model(settings.build_model(statistics, Lidstone()), prior)
        draws = posterior.draw_alphas()
        return FittedHyperparameters(float(np.median(draws)), draws, column_alphas=posterior.column_alphas)
    if not isinstance(prior, Auto) or training is None:
        return FittedHyperparameters()
    if settings.calibrate:
        return FittedHyperparameters(_minimize_calibrated_loss(settings, training))
    # The uncalibrated model keeps the literal counts, so alpha is converted back to their scale.
    scale = statistics.class_counts @ training.observations.scales / statistics.class_counts.sum()
    return FittedHyperparameters(
        float(_minimize_loo_loss(settings, training.statistics, training.rows) / scale)
    )


def _maximize_marginal_likelihood(settings: Settings, statistics: TableStatistics) -> float:
    def compute_objective(alpha: float) -> float:
        return settings.build_model(statistics, Lidstone(alpha)).compute_feature_log_marginal()

    steps = tuple(0.5**exponent for exponent in range(10))
    return _maximize_log_alpha(compute_objective, steps, bounds=(-8, 8))


def _minimize_loo_loss(settings: Settings, statistics: TableStatistics, data: Dataset) -> float:
    """Return the alpha of least penalized log loss, among those that are as accurate as the default.

    Log loss alone would cure overconfidence by a huge alpha, under which every row gets the largest class.
    """
    settings = settings.with_training_prior()
    class_scales = statistics.class_counts / np.maximum(data.class_counts, 1e-300)
    label_index = (np.arange(len(data)), data.labels)
    # A row whose removal empties its class has no leave-one-out score.
    is_scored = data.held_out.compute_removed_weights() < (1 - 1e-9) * statistics.class_counts
    weights = data.weights * class_scales[data.labels] * is_scored[label_index]
    if not weights.any():
        return _DEFAULT_ALPHA

    @cache
    def compute_metrics(alpha: float) -> tuple[float, float]:
        log_proba = log_softmax(settings.build_model(statistics, Lidstone(alpha)).compute_loo_scores(data))
        log_likelihoods = np.where(np.isfinite(log_proba[label_index]), log_proba[label_index], 0)
        log_proba[label_index] = -np.inf
        margins = np.minimum(log_likelihoods - np.fmax.reduce(log_proba, axis=1), 1e100)
        # A smooth step has less variance than a count of errors. Its width cancels the scale of the scores.
        width = _MARGIN_BANDWIDTH * np.quantile(np.abs(margins), 0.5, weights=weights, method="inverted_cdf")
        return weights @ log_likelihoods, np.average(expit(margins / (width + 1e-9)), weights=weights)

    def compute_objective(alpha: float) -> float:
        log_likelihood, accuracy = compute_metrics(alpha)
        if accuracy < compute_metrics(_DEFAULT_ALPHA)[1] - _ACCURACY_TOLERANCE:
            return -np.inf
        return log_likelihood - _UNCALIBRATED_PENALTY * np.log10(alpha / _DEFAULT_ALPHA) ** 2

    return _maximize_log_alpha(compute_objective, steps=(1, 0.5, 0.25), bounds=(-4, 3), start=_DEFAULT_ALPHA)


def _minimize_calibrated_loss(settings: Settings, training: TrainingRows) -> float:
    """Return the best alpha for documents. The inclusion prior smooths every other column."""
    if not any(encoding.family.has_length for encoding in training.statistics.by_encoding):
        return 1.0
    if len(training.statistics.classes) == 1:
        return 1 / _ALPHA_STEP  # one class cannot select it, and it matters once other classes are merged in

    def compute_objective(alpha: float) -> float:
        loss = compute_generative_loss(
            training, FittedHyperparameters(alpha).build_model(settings, training.statistics)
        )
        return -loss - _PENALTY * np.log10(alpha) ** 2

    return _maximize_log_alpha(compute_objective, steps=(np.log10(_ALPHA_STEP),), bounds=(-3, 1))


def _maximize_log_alpha(
    objective: Callable[[float], float],
    steps: tuple[float, ...],
    bounds: tuple[float, float],
    start: float = 1.0,
) -> float:
    """Return the best alpha on a grid of log10(alpha / start), by a pattern search from 0 with these `steps`.

    A grid makes the result independent of rounding errors in the objective. A tie does not move the search.
    """
    cached_objective = cache(objective)

    def compute_alpha(exponent: float) -> float:
        return float(f"{start * 10.0**exponent:.12g}")  # the same, by whichever steps it is reached

    def is_better(exponent: float, current: float) -> bool:
        return cached_objective(compute_alpha(current)) + 1e-6 < cached_objective(compute_alpha(exponent))

    best = 0.0
    for step in steps:
        for move in (-step, step):
            while bounds[0] <= best + move <= bounds[1] and is_better(best + move, best):
                best += move
    return compute_alpha(best)
