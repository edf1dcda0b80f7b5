"""Every public method returns a valid result or raises the expected error, in edge cases too."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, clone

import bayes_nb as bnb

SINGLE_FAMILY_ESTIMATORS = [
    bnb.BernoulliNB,
    bnb.CategoricalNB,
    bnb.GaussianNB,
    bnb.MultinomialNB,
    bnb.PoissonNB,
]


def save_and_load(model, path):
    model.save(path)
    return bnb.load(path)


def measure_export(export, path):
    export(path)
    return Path(path).stat().st_size


CALLS = {
    "fit": lambda model, X, y: clone(model).fit(X, y).predict_proba(X),
    "partial_fit": lambda model, X, y: clone(model).partial_fit(X, y).partial_fit(X, y).predict_proba(X),
    "merge": lambda model, X, y: model.merge(model).predict_proba(X),
    "with_class_prior": lambda model, X, y: model.with_class_prior(model.class_prior_[::-1]).predict_proba(X),
    "save": lambda model, X, y: save_and_load(model, "model.bnb").predict_proba(X),
    "anonymize": lambda model, X, y: save_and_load(model.anonymize(2), "model.bnb").predict_proba(X),
    "predict": lambda model, X, y: np.searchsorted(model.classes_, model.predict(X)),
    "decide": lambda model, X, y: np.searchsorted(model.classes_, model.decide(X)),
    "predict_proba": lambda model, X, y: model.predict_proba(X),
    "predict_log_proba": lambda model, X, y: model.predict_log_proba(X),
    "predict_joint_log_proba": lambda model, X, y: model.predict_joint_log_proba(X),
    "predict_interval": lambda model, X, y: model.predict_interval(X, draws=32),
    "predict_draws": lambda model, X, y: model.predict_draws(X, 32),
    "predict_uncertainty": lambda model, X, y: model.predict_uncertainty(X, draws=32),
    "estimate_prevalence": lambda model, X, y: model.with_class_prior(
        model.estimate_prevalence(X)
    ).predict_proba(X),
    "conformalize": lambda model, X, y: model.conformalize(X, y).predict_proba(X),
    "predict_set": lambda model, X, y: model.predict_set(X),
    "detect_outliers": lambda model, X, y: model.detect_outliers(X)["p_value"],
    "score": lambda model, X, y: model.score(X, y),
    "evaluate_performance": lambda model, X, y: model.evaluate_performance(X, y[::-1]).metrics[:4],
    "score_samples": lambda model, X, y: model.score_samples(X),
    "log_marginal_likelihood": lambda model, X, y: model.log_marginal_likelihood(),
    "loo_proba": lambda model, X, y: model.loo_proba(X, y),
    "loo": lambda model, X, y: model.loo(X, y).elpd,
    "feature_counts": lambda model, X, y: model.feature_counts(),
    "feature_effects": lambda model, X, y: model.feature_effects()[["log_ratio", "lower", "upper", "p_sign"]],
    "explain": lambda model, X, y: model.explain(X)[["log_odds", "lower", "upper"]],
    "compute_partial_effects": lambda model, X, y: model.compute_partial_effects().table[["lower", "upper"]],
    "export_equation": lambda model, X, y: measure_export(model.export_equation, "equation.json"),
    "export_calculator": lambda model, X, y: measure_export(model.export_calculator, "calculator.html"),
    "check_independence": lambda model, X, y: model.check_independence(X, y)[["information", "p_value"]],
    "sample_posterior": lambda model, X, y: np.concatenate(
        [values.to_numpy().ravel() for values in model.sample_posterior(5)["posterior"].data_vars.values()]
    ),
    "simulate": lambda model, X, y: model.score_samples(model.simulate(5)[0]),
    "predictive_check": lambda model, X, y: model.predictive_check(X, y, draws=2)["posterior_predictive"][
        "label"
    ],
    "to_pymc": lambda model, X, y: len(model.to_pymc().named_vars),
    "with_posterior": lambda model, X, y: model.with_posterior(model.sample_posterior(200)).explain(X)[
        "log_odds"
    ],
    "compare_priors": lambda model, X, y: bnb.compare_priors(model, X, y, [0.5, "auto"]).table[
        "loo_log_score"
    ],
    "__repr__": lambda model, X, y: len(repr(model)),
}


def get_expected_errors(estimator, case):
    """Return the pattern of the ValueError that each method must raise. All others must succeed."""
    errors = {}
    if estimator is bnb.GaussianNB:
        errors["feature_counts"] = "only measurements"
    if case in ("one class", "one row"):
        errors |= dict.fromkeys(["explain", "feature_effects", "with_posterior"], "one class")
        errors["compute_partial_effects"] = "one class"
        errors["evaluate_performance"] = "one class"
    elif estimator in (bnb.MultinomialNB, bnb.TextNB) or (
        case == "calibrated" and estimator in (bnb.BernoulliNB, bnb.PoissonNB)
    ):
        errors["compute_partial_effects"] = "document"
    if case == "one row":
        errors["anonymize"] = "No class has"
    if case == "alpha=0":
        errors |= {"log_marginal_likelihood": "improper prior", "to_pymc": "proper prior"}
        if estimator in (bnb.BernoulliNB, bnb.CategoricalNB):  # some row is the only one with its level
            errors["loo_proba"] = "impossible in every class"
        if estimator in (bnb.BernoulliNB, bnb.CategoricalNB, bnb.NaiveBayes, bnb.TextNB):
            errors["loo"] = "probability of zero"
    if case == "alpha=0" or "compute_partial_effects" in errors:
        errors |= dict.fromkeys(["export_equation", "export_calculator"], "cannot be exported")
    return errors


def draw_rows(estimator, rng):
    X = pd.DataFrame(rng.poisson(1.5, (24, 3)), columns=["class", "km/h", "row"])
    texts = [" ".join(rng.choice(["red", "green", "blue", "pink"], 3)) for _ in range(24)]
    if estimator is bnb.TextNB:
        return pd.DataFrame({"text": texts})
    if estimator is bnb.NaiveBayes:
        return X.assign(
            size=rng.normal(size=24), flag=rng.random(24) < 0.5, colour=[text[:3] for text in texts]
        )
    return X


def build_case(name, estimator, rng):
    X = draw_rows(estimator, rng)
    y = np.array(["NA", "<b>", "NA", "=1+1"] * 6)
    unnamed = X["text"].tolist() if estimator is bnb.TextNB else X.to_numpy()
    return {
        "frame": ({"calibrate": False}, X, y),
        "calibrated": ({"calibrate": True}, X, y),
        "posterior means": ({"predictive": "mean", "fit_prior": False}, X, y == "NA"),
        "alpha=0": ({"alpha": 0, "class_alpha": 0, "calibrate": False}, X, y),
        "one class": ({}, X, np.zeros(24, dtype=int)),
        "one row": ({}, X[:1], y[:1]),
        "unnamed": ({}, unnamed, np.arange(24) % 2),
        "integer names": ({}, X.set_axis(range(X.shape[1], 0, -1), axis=1), y),
        "tuple names": ({}, X.set_axis(pd.MultiIndex.from_product([["a"], X.columns]), axis=1), y),
        "polars": ({}, pl.from_pandas(X), pl.Series(y)),
    }[name]


CASES = [
    "frame",
    "calibrated",
    "posterior means",
    "one class",
    "one row",
    "alpha=0",
    "unnamed",
    "integer names",
    "tuple names",
    "polars",
]


@pytest.mark.parametrize("estimator", [*SINGLE_FAMILY_ESTIMATORS, bnb.NaiveBayes, bnb.TextNB])
@pytest.mark.parametrize("case", CASES)
def test_every_method_returns_a_valid_result_or_raises(estimator, case, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, X, y = build_case(case, estimator, rng)
    model = estimator(**settings).fit(X, y)
    expected_errors = get_expected_errors(estimator, case)
    assert expected_errors.keys() <= CALLS.keys()
    for name, call in CALLS.items():
        if name in expected_errors:
            with pytest.raises(ValueError, match=expected_errors[name]):
                call(model, X, y)
            continue
        result = np.asarray(call(model, X, y), dtype=float)
        assert result.size, name
        if case != "alpha=0":
            assert np.isfinite(result).all(), name
        elif "effects" not in name:  # without smoothing a ratio may be infinite, and an effect 0 / 0
            assert not np.isnan(result).any(), name


def test_check_independence_rejects_a_single_feature():
    X = [[0], [1], [1], [0]]
    y = [0, 0, 1, 1]
    with pytest.raises(ValueError, match="fewer than two features"):
        bnb.BernoulliNB().fit(X, y).check_independence(X, y)


@pytest.mark.parametrize("estimator", [*SINGLE_FAMILY_ESTIMATORS, bnb.NaiveBayes, bnb.TextNB])
def test_calls_cover_every_public_method(estimator):
    public = {name for name in dir(estimator) if name[0] != "_" and callable(getattr(estimator, name))}
    declared = {name for name in public - set(dir(BaseEstimator)) if not name.endswith("_request")}
    assert declared - set(CALLS) == {"check_mcmc"}
