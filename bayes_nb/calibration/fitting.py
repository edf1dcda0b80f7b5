"""Fitting the default model: solve the logit, then summarise its posterior and its terms."""

import numpy as np

from bayes_nb.calibration import constants
from bayes_nb.calibration.basis import Basis
from bayes_nb.calibration.coefficients import Coefficients
from bayes_nb.calibration.documents import DocumentParameters
from bayes_nb.calibration.importance import ColumnTerms
from bayes_nb.calibration.interactions import add_products
from bayes_nb.calibration.parameters import LogitCalibration
from bayes_nb.calibration.problem import LooScores, TrainingRows
from bayes_nb.calibration.ranges import Ranges
from bayes_nb.calibration.solver import LogitFit
from bayes_nb.calibration.subclasses import Subclasses
from bayes_nb.data.marginals import MIN_BIN_SIZE
from bayes_nb.model.label_noise import LabelNoise
from bayes_nb.model.model import Model
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import single_blas_thread


@single_blas_thread
def fit_calibration(training: TrainingRows, model: Model, interactions: bool) -> LogitCalibration:
    """Fit the calibration of `model`, which is of the statistics of `training`."""
    scores = training.compute_loo_scores(model)
    basis = training.basis
    fit = LogitFit(training.build_problem(scores, basis)).solve()
    if interactions:
        basis = _add_interactions(training, scores, fit)
        fit = LogitFit(training.build_problem(scores, basis)).solve()
    observations = training.observations
    loo_logits = fit.compute_loo_logits()[:-1]
    log_prior = fit.problem.log_prior
    noise = LabelNoise(
        constants.NOISY_ROW_COUNT / (training.effective_row_count + 1), log_prior, np.exp(log_prior)
    )
    terms = ColumnTerms.from_fit(training, scores, basis, fit)
    numbers = [encoding for encoding in training.column_encodings if not encoding.has_levels]
    # One Newton step removes neither a whole group, nor a row's part in the choice of pairs.
    has_loo_evidence = training.rows.groups is None and not interactions
    return LogitCalibration(
        classes=model.classes,
        is_one_document=training.is_one_document,
        inclusion_prior=scores.inclusion_prior,
        basis=basis,
        coefficients=_summarize_coefficients(training, fit, loo_logits),
        documents=_summarize_documents(training, fit),
        ranges=Ranges.from_table(numbers, observations.sample.data.table),
        noise_rate=noise.rate,
        subclasses=_fit_subclasses(training, fit, terms.compute_column_variances(training.statistics.width)),
        term_columns=terms.columns,
        importance=terms.compute_importance(noise),
        correction_proportion=terms.compute_correction_proportion(),
        scales=observations.scales if observations.assumptions else None,
        weight_description=observations.assumptions,
        loo_log_likelihoods=noise.convert_logits(loo_logits) - log_prior if has_loo_evidence else None,
    )


@single_blas_thread
def fit_temperatures(training: TrainingRows, model: Model) -> LogitFit:
    """Fit the logit that has only the temperatures and offsets."""
    return LogitFit(training.build_problem(training.compute_loo_scores(model), None)).solve()


@single_blas_thread
def compute_generative_loss(training: TrainingRows, model: Model) -> float:
    """Return the negative log posterior of `fit_temperatures`."""
    fit = fit_temperatures(training, model)
    return fit.compute_loss(fit.vector, fit.logits)


def _add_interactions(training: TrainingRows, scores: LooScores, fit: LogitFit) -> Basis:
    basis = training.basis
    problem = fit.problem
    features = problem.features[:-1, 1:]
    coefficients = fit.coefficients[1 : fit.dense_count]
    strengths = np.bincount(
        basis.columns[:, 0], (coefficients**2).sum(axis=1) * features.var(axis=0), training.statistics.width
    ).astype(float)
    for columns in scores.columns:
        information = np.minimum(np.logaddexp(0, columns.log_bayes_factors) / training.effective_row_count, 1)
        strengths[columns.factor.encoding.columns] += information
    proba = softmax(fit.logits)[:-1]
    weights = problem.weights[:-1, None]
    # Groups of similar rows raise the variance of a sum.
    variances = training.rows.weights.sum() / training.effective_row_count * proba * (1 - proba) * weights**2
    return add_products(basis, features, problem.targets[:-1] - weights * proba, variances, strengths)


def _summarize_coefficients(training: TrainingRows, fit: LogitFit, loo_logits: np.ndarray) -> Coefficients:
    """Return the normal posterior, with too few covariance axes to span the training rows."""
    dense = fit.dense
    axes = dense.compute_axes(max(1, len(training.rows) // MIN_BIN_SIZE))
    class_ratios = divide_safely(fit.class_curvature, fit.class_curvature.mean(axis=1, keepdims=True))
    curvatures = np.square(dense.whitened @ axes).T.astype(float) @ class_ratios
    return Coefficients(
        temperature=float(fit.temperatures[0]),
        values=fit.coefficients[: fit.dense_count].copy(),
        prior_sd=dense.prior_sd,
        axes=axes,
        reductions=curvatures / (1 + curvatures),
        temperature_root=fit.compute_temperature_root(),
        undetected_variance=_compute_undetected_variance(training, fit, loo_logits),
        unseen_variance=constants.UNSEEN_VARIANCE,
    )


def _compute_undetected_variance(training: TrainingRows, fit: LogitFit, loo_logits: np.ndarray) -> float:
    """Return the variance of a score that is spread too thinly over the columns to have been learned.

    With many columns and few rows, a τ² far above its estimate is nearly as likely. The allowance falls as
    the rows outnumber the features, and as the model finds a signal elsewhere.
    """
    feature_count = len(training.basis.main_indices)
    if not feature_count or fit.class_count < 2:
        return 0.0
    prior = np.exp(fit.problem.log_prior)
    information = training.effective_row_count * (1 - prior @ prior) / (fit.class_count - 1)
    detected_variance = (loo_logits - fit.problem.log_prior).var(axis=1, ddof=1).mean()
    return float(
        constants.UNDETECTED_VARIANCE * np.exp(-detected_variance) / (1 + information / feature_count)
    )


def _fit_subclasses(training: TrainingRows, fit: LogitFit, variances: np.ndarray) -> Subclasses | None:
    """Cluster the rows by their main features, each scaled by its column's variance in the log odds."""
    if not training.column_encodings:
        return None
    basis = training.basis
    main = basis.main_indices
    scales = (
        divide_safely(variances, variances.sum())[basis.columns[main, 0]] + 1e-4
    ) ** constants.CLUSTER_SCALE_POWER
    points = fit.problem.features[:-1, 1 + main] * scales
    return Subclasses.from_rows(training.column_encodings, training.rows, points, variances)


def _summarize_documents(training: TrainingRows, fit: LogitFit) -> tuple[DocumentParameters, ...]:
    problem = fit.problem
    documents = []
    for tokens, span in zip(training.tokens, problem.documents, strict=True):
        logits = sum(fit.compute_document_logits(span), problem.log_prior)
        documents.append(
            DocumentParameters(
                tokens,
                fit.temperatures[span.temperatures].copy(),
                fit.coefficients[fit.dense_count :][span.tokens].copy(),
                fit.token_variances[span.tokens].copy(),
                float(fit.group_variances[span.group]),
                _fit_offsets(logits, problem.targets),
            )
        )
    return tuple(documents)


def _fit_offsets(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the offsets that match the predicted class totals to the observed, by iterative scaling."""
    offsets = np.zeros(targets.shape[1])
    weights = targets.sum(axis=1)
    for _ in range(constants.ROUND_COUNT):
        offsets += np.log((targets.sum(axis=0) + 1) / (weights @ softmax(logits + offsets) + 1))
    return offsets
