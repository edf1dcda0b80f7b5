"""A family that a user registers supports every feature of the built-in families."""

import exponential  # noqa: F401  registers the family
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

import bayes_nb as bnb

MEANS = np.array([1.0, 3.0, 9.0])
UNCALIBRATED = {"alpha": 1, "calibrate": False, "feature_prior": bnb.priors.Gamma(2, 3)}


def generate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    X = pd.DataFrame({"wait": rng.exponential(MEANS[y]), "noise": rng.exponential(2, row_count)})
    return X.mask(rng.random(X.shape) < 0.05), y


def fit_model(X, y, **settings):
    return bnb.NaiveBayes(families=dict.fromkeys(X, "exponential"), **settings).fit(X, y)


@pytest.fixture(scope="module", params=[UNCALIBRATED, {}], ids=["uncalibrated", "calibrated"])
def model(request):
    return fit_model(*generate_data(400), **request.param)


def test_predictive_matches_scipy_lomax():
    X, y = generate_data(50)
    log_densities = [
        stats.lomax.logpdf(X, 2 + X[y == k].count(), scale=3 + X[y == k].sum()) for k in range(3)
    ]
    joint = np.nansum(log_densities, axis=2).T + np.log((np.bincount(y) + 1) / 53)
    assert_allclose(fit_model(X, y, **UNCALIBRATED).predict_joint_log_proba(X), joint)


def test_leave_one_out_equals_refitting():
    X, y = generate_data(30)
    refits = [
        fit_model(X.drop(i), np.delete(y, i), **UNCALIBRATED).predict_proba(X.loc[[i]])[0] for i in range(30)
    ]
    assert_allclose(fit_model(X, y, **UNCALIBRATED).loo_proba(X, y), refits)


def test_repr_shows_family_and_prior():
    printed = repr(fit_model(*generate_data(50), **UNCALIBRATED))
    assert "exponential" in printed
    assert "Gamma(2, 3)" in printed


def test_calibration_uses_the_same_terms_as_for_a_gaussian_column():
    X, y = generate_data(400)
    exponential_terms = set(fit_model(X, y).weights_["view"])
    gaussian_terms = set(bnb.NaiveBayes(families="gaussian").fit(X, y).weights_["view"])
    assert exponential_terms == gaussian_terms - {"gaussian"} | {"exponential"}


@pytest.mark.parametrize("settings", [UNCALIBRATED, {}], ids=["uncalibrated", "calibrated"])
def test_intervals_cover_the_true_probability(settings):
    X_new = generate_data(100, seed=99)[0].dropna()
    true_proba = softmax(stats.expon.logpdf(X_new[["wait"]], scale=MEANS) + np.log([0.5, 0.3, 0.2]), axis=1)
    lower, upper = np.transpose(
        [fit_model(*generate_data(400, seed), **settings).predict_interval(X_new) for seed in range(30)],
        (3, 0, 1, 2),
    )
    assert 0.84 < ((lower <= true_proba) & (true_proba <= upper)).mean() < 0.99
    assert (upper - lower).mean() < 0.2


def test_effect_is_the_log_rate_ratio(model):
    top_effect = model.feature_effects(0, 2).iloc[0]
    assert top_effect["feature"] == "wait"
    assert top_effect["log_ratio"] == pytest.approx(np.log(9), abs=0.35)
    assert 0 < top_effect["lower"] < top_effect["log_ratio"] < top_effect["upper"]


def test_explanations_sum_to_the_log_odds(model):
    X_new = generate_data(5, seed=1)[0]
    log_proba = model.predict_log_proba(X_new)
    assert_allclose(
        model.explain(X_new, 2, 0).groupby("row")["log_odds"].sum(), log_proba[:, 2] - log_proba[:, 0]
    )


def test_plots_show_the_column(model):
    X_new = generate_data(5, seed=1)[0]
    figures = [
        bnb.plots.effects(model.feature_effects()),
        bnb.plots.prior_posterior(model),
        bnb.plots.explanation(model.explain(X_new)),
    ]
    for figure in figures:
        assert any("wait" in text.get_text() for text in figure.findobj(plt.Text))
    plt.close("all")


def test_simulated_rows_have_the_class_means(model):
    X, y = model.simulate(3000)
    assert_allclose(X["wait"].groupby(y).mean(), MEANS, rtol=0.35)


def test_loaded_model_predicts_identically_and_supports_partial_fit(model, tmp_path):
    model.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    X_new, labels = generate_data(20, seed=1)
    assert_array_equal(loaded.predict_interval(X_new), model.predict_interval(X_new))
    assert loaded.partial_fit(X_new, labels).class_count_.sum() == 420


def test_mcmc_check_passes():
    X, y = generate_data(100)
    report = fit_model(X, y, **UNCALIBRATED).check_mcmc(X.head())
    assert report.passed, report
    assert {"exponential log rate", "prediction log odds"} <= set(report.table["parameter"])
