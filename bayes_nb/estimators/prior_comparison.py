"""`compare_priors`: count once, then score each prior."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from bayes_nb.analysis.comparison import Candidate, PriorComparison
from bayes_nb.analysis.quality import PredictionMetrics
from bayes_nb.data.dataset import Dataset, as_dataset
from bayes_nb.data.sample import ReservoirSample
from bayes_nb.data.table import Table
from bayes_nb.estimators.base import BaseNB
from bayes_nb.families import FAMILIES
from bayes_nb.fit import Fit, Settings, TrainingState, fit_model
from bayes_nb.fit.alpha_grid import AlphaGrid
from bayes_nb.fit.counting import compute_statistics, infer_schema
from bayes_nb.fit.cross_fitting import compute_cross_fitted_scores
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.threads import map_in_threads
from bayes_nb.priors import (
    Auto,
    Dirichlet,
    EmpiricalBayes,
    Interpolation,
    Priors,
    as_prior,
    format_value_range,
)
from bayes_nb.schema.observations import assign_held_out_weights

DEFAULT_PRIORS = ("perks", "jeffreys", "laplace", "m_estimate", "empirical_bayes", "auto")
_SWEPT_ALPHAS = np.geomspace(1e-3, 1e2, 16).tolist()


def compare_priors(
    estimator: BaseNB,
    X: Any,
    y: Any,
    priors: Any = DEFAULT_PRIORS,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    sample_weight_test: Any = None,
    groups_test: Any = None,
) -> PriorComparison:
    """Score an estimator under several priors, by marginal likelihood and by exact leave-one-out.

    Parameters
    ----------
    estimator : estimator of this package
        Fitted or not. It is not changed.
    X : table of shape (n_rows, n_features)
        The rows, in memory. They are counted once for all the priors.
    y : array-like of shape (n_rows,)
        The class of each row.
    priors : list, or mapping from your own names, optional
        Whatever `alpha` or `feature_prior` takes: numbers, names, prior objects and mappings from columns. By
        default Perks, Jeffreys, Laplace, the m-estimate, empirical Bayes and "auto".
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.
    groups : array-like of shape (n_rows,), optional
        The group of each row. Rows of one group are left out together.
    X_test, y_test : optional
        Other rows and their classes, on which each fitted model is scored too. They do not select `best`.
    sample_weight_test, groups_test : array-like of shape (n_test_rows,), optional
        The weights and groups of those rows.

    Returns
    -------
    PriorComparison
        Print it for the verdict.

    References
    ----------
    Kass and Raftery (1995). Bayes factors. Journal of the American Statistical Association 90.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> X, y = [[3, 0], [2, 0], [0, 3], [0, 4]], ["a", "a", "b", "b"]
    >>> bnb.compare_priors(bnb.MultinomialNB(), X, y, ["jeffreys", "laplace"]).table.index.tolist()
    ['jeffreys', 'laplace']
    """
    estimators = create_candidates(estimator, priors)
    data = as_dataset(estimator._read_table(X), y, sample_weight, groups).drop_zero_weights()
    # All priors are scored on the same families, so a column gets the family that any of them implies.
    all_settings = {name: candidate._build_settings() for name, candidate in estimators.items()}
    implied_families: dict[Any, str] = {}
    for settings in all_settings.values():
        implied_families.update(settings.column_config.implied_types or {})
    settings = next(iter(all_settings.values()))
    config = replace(settings.column_config, implied_types=implied_families or None)
    state, data = count_dataset(data, replace(settings, column_config=config))
    cache_word_counts(data.table, state)
    test = None
    if (X_test is None) != (y_test is None) or (
        X_test is None and (sample_weight_test is not None or groups_test is not None)
    ):
        raise ValueError("A test set needs both X_test and y_test.")
    if X_test is not None:
        table = estimator._with_state(state)._select_columns(X_test)
        test = as_dataset(table, y_test, sample_weight_test, groups_test).drop_zero_weights()
        test = transform_test_rows(test, state)
    sweep_alpha = partial(_sweep_alpha, clone(estimator), state, data)
    return PriorComparison(_score_candidates(estimators, state, data, test), sweep_alpha)


def create_candidates(estimator: BaseNB, priors: Any) -> dict[Any, BaseNB]:
    """Return an unfitted copy of `estimator` under each of `priors`, by name."""
    if not isinstance(estimator, BaseNB):
        estimator_type = type(estimator)
        raise TypeError(
            "Comparing priors needs an estimator of bayes_nb, "
            f"not {estimator_type.__module__}.{estimator_type.__name__}."
        )
    if not hasattr(estimator, "partial_fit"):
        raise TypeError("Priors are compared in closed form. Use NaiveBayes(calibrate=False).")
    unfitted = clone(estimator)
    return {name: _copy_with_prior(unfitted, prior) for name, prior in _name_priors(priors).items()}


def count_dataset(data: Dataset, settings: Settings) -> tuple[TrainingState, Dataset]:
    """Return the state of `data`, and its rows as the inferred schema transforms them."""
    data, schema = infer_schema(data, settings, None)
    return compute_statistics(data, schema, settings, 0), data


def cache_word_counts(table: Table, state: TrainingState) -> None:
    """Tokenize and validate the words of `table` once, and not again for every prior."""
    for encoding in state.statistics.by_encoding:
        if encoding.family.has_length and isinstance(counts := encoding.encode(table), SparseRows):
            table.encoded[encoding] = counts


def transform_test_rows(test: Dataset, state: TrainingState) -> Dataset:
    """Return `test` in the schema and the classes of `state`."""
    table = state.settings.column_config.convert_sparse(test.table, state.column_types)
    test = state.statistics.transforms.transform_dataset(replace(test, table=table[:]))
    cache_word_counts(test.table, state)
    return test.reindex_classes(state.statistics.classes)


def fit_priors(priors: dict[Any, Priors], state: TrainingState, data: Dataset) -> dict[Any, Fit]:
    """Fit each of `priors` to the `state` of `data`. An improper prior is omitted under calibration."""
    sample = state.sample
    states = {}
    for name, prior in priors.items():
        settings = replace(state.settings, priors=prior)
        if settings.needs_rows and sample is None:
            sample = ReservoirSample.from_dataset(data, settings.seed, 0)
        states[name] = replace(
            state, settings=settings, sample=sample if settings.needs_rows else state.sample
        )
    usable = {
        name: other for name, other in states.items() if not other.settings.calibrate or other.is_proper
    }
    if not usable:
        next(iter(states.values())).check_settings()  # raises, with the reason
    first = next((other for other in states.values() if other.settings.needs_rows), None)
    training = None if first is None else first.settings.build_training_rows(first.observations)
    return {name: fit_model(other, training) for name, other in usable.items()}


def score_test_rows(
    fits: dict[Any, Fit], test: Dataset, held_out_weights: np.ndarray | None = None
) -> dict[Any, PredictionMetrics]:
    """Return the metrics of each fit on transformed `test` rows."""
    predictors = {name: fit.predictor for name, fit in fits.items()}
    scores = AlphaGrid.from_predictors(predictors).compute_scores(test, is_held_out=False)
    for name in predictors.keys() - scores.keys():
        scores[name] = replace(fits[name]).predictor.map_scores(test.table, np.asarray)
    return {name: PredictionMetrics.from_scores(scores[name], test, held_out_weights) for name in fits}


def _name_priors(priors: Any) -> dict[Any, Any]:
    """Return `priors` by name. A repeated name gets its position as a suffix."""
    if isinstance(priors, str) or not isinstance(priors, Iterable):
        raise TypeError(f"priors must be a list, such as [{priors!r}, 'laplace'].")
    if isinstance(priors, Mapping):
        priors_by_name = dict(priors)
    else:
        priors_by_name = {}
        for position, prior in enumerate(priors, 1):
            name = _format_prior(prior)
            priors_by_name[f"{name} ({position})" if name in priors_by_name else name] = prior
    if not priors_by_name:
        raise ValueError("There are no priors to compare.")
    return priors_by_name


def _is_feature_prior(prior: Any) -> bool:
    prior_types = (family.prior_type for family in FAMILIES.values())
    return isinstance(prior, Mapping | Dirichlet) or type(prior) in prior_types


def _format_prior(prior: Any) -> str:
    if isinstance(prior, Mapping):
        return f"stated for {', '.join(map(str, prior))}" if prior else "none stated"
    if _is_feature_prior(prior) and not isinstance(prior, Dirichlet):
        arguments = (
            f"{name}={format_value_range(value)}" for name, value in vars(prior).items() if value is not None
        )
        return f"{type(prior).__name__}({', '.join(arguments)})"
    return str(prior if isinstance(prior, str | Dirichlet) else as_prior(prior))


def _copy_with_prior(estimator: BaseNB, prior: Any) -> BaseNB:
    """Return a copy of an unfitted `estimator`, in which `prior` replaces its prior of the same type."""
    candidate: Any = copy.copy(estimator)
    if _is_feature_prior(prior):
        prior_type = dict if isinstance(prior, Mapping) else type(prior)
        others = [
            other
            for other in estimator._build_settings().priors.feature_priors
            if type(other) is not prior_type
        ]
        candidate.feature_prior = [*others, prior] if others else prior
    else:
        candidate.alpha = prior
    return candidate


def _sweep_alpha(estimator: BaseNB, state: TrainingState, data: Dataset) -> list[Candidate]:
    estimators = {alpha: _copy_with_prior(estimator, alpha) for alpha in _SWEPT_ALPHAS}
    return _score_candidates(estimators, state, data)


def _score_candidates(
    estimators: dict[Any, BaseNB], state: TrainingState, data: Dataset, test: Dataset | None = None
) -> list[Candidate]:
    """Fit each estimator's priors to the statistics of `state`, and score the left-out rows of `data`."""
    statistics = state.statistics
    repeat_rule = state.settings.repeat_rule
    fits = fit_priors(
        {name: other._build_settings().priors for name, other in estimators.items()}, state, data
    )
    held_out = assign_held_out_weights(data, statistics, repeat_rule)
    grid = AlphaGrid.from_predictors({name: fit.predictor for name, fit in fits.items()})
    log_marginals = grid.compute_feature_log_marginals()
    scores = grid.compute_scores(held_out, is_held_out=True)
    if others := {
        name: (fit.settings, fit.hyperparameters) for name, fit in fits.items() if name not in scores
    }:
        other_scores = compute_cross_fitted_scores(list(others.values()), statistics, data, held_out)
        scores.update(zip(others, other_scores, strict=True))
    test_metrics = {}
    if test is not None:
        test_weights = assign_held_out_weights(
            test, statistics.recompute_statistics(test), repeat_rule
        ).weights
        test_metrics = score_test_rows(fits, test, test_weights)

    def build_candidate(name: Any) -> Candidate:
        if (fit := fits.get(name)) is None:
            return Candidate(name)
        prior = fit.settings.priors.alpha
        alpha = fit.hyperparameters.alpha or getattr(prior, "alpha", np.nan)
        has_dirichlet = any(
            factor.posterior.get_dirichlet_counts() is not None for factor in fit.density.factors
        )
        is_data_dependent = has_dirichlet and isinstance(prior, Interpolation)
        if name not in log_marginals and fit.is_proper and not is_data_dependent:
            log_marginals[name] = replace(fit).compute_feature_log_marginal()  # a copy takes the caches
        return Candidate(
            name,
            estimators[name]._with_state(replace(fit)),
            PredictionMetrics.from_scores(scores[name], data, held_out.weights),
            test_metrics.get(name),
            alpha=np.nan if np.ndim(alpha) else alpha,
            log_feature_likelihood=log_marginals.get(name, np.nan),
            log_label_likelihood=fit.density.compute_label_log_marginal(),
            has_selected_alpha=isinstance(prior, Auto | EmpiricalBayes),
            is_data_dependent=is_data_dependent,
        )

    return map_in_threads(build_candidate, list(estimators))
