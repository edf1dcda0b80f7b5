"""The closed form against PyMC. Compiling is slow, so few models are sampled and their draws are reused."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit

import bayes_nb as bnb
from bayes_nb import families
from bayes_nb.calibration.predictor import ScoredRows
from bayes_nb.mcmc import calibration
from bayes_nb.numerics import nuts
from bayes_nb.priors import Gamma, NormalInverseGamma

CLASSES = ["<b>", "NA", "empty"]
WORDS = ["w0", "w1", "w2"]
COLUMN_TYPES = {"class": "bernoulli", "chain": "categorical", "km/h": "gaussian", "draw": "poisson"}
NAMES = ["bernoulli", "categorical", "gaussian", "multinomial", "poisson"]
FAMILIES = {name: families.FAMILIES[name].posterior for name in NAMES}
COLUMNS = {family: [name] for name, family in COLUMN_TYPES.items()}
COLUMNS |= {"multinomial": WORDS, "bernoulli": ["class", "rare"]}
ALPHA = 0.7
CLASS_ALPHA = 2.0


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    labels = (rng.random(40) < 0.3).astype(int)
    X = pd.DataFrame({
        "class": rng.random(40) < 0.3 + 0.4 * labels,
        "chain": np.array(["x", "y", "z"])[rng.binomial(2, 0.3 + 0.3 * labels)],
        "km/h": rng.normal(3 + labels, 1 + labels),
        "draw": rng.poisson(1 + 2 * labels),
    })  # fmt: skip
    X[WORDS] = rng.multinomial(rng.integers(1, 5, 40), np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])[labels])
    X.loc[0, "km/h"] = np.nan
    X["rare"] = labels * rng.integers(2, size=40) > 0
    X["note"] = ["", "word0 word1"] * 18 + [
        " ".join(f"word{j}" for j in range(i, 50_000, 4)) for i in range(4)
    ]
    return X, np.array(CLASSES)[labels]


def fit_mixed_model(X, y):
    """Fit every family, a class without rows, and optionally a text of 50,000 words at an alpha of 0.01."""
    model = bnb.NaiveBayes(
        families=COLUMN_TYPES
        | dict.fromkeys(WORDS, "multinomial")
        | ({"note": "text"} if "note" in X else {}),
        tokenizer=str.split,
        alpha=[0.01 if name in ("note", "rare") else ALPHA for name in X],
        class_alpha=CLASS_ALPHA,
        feature_prior=[NormalInverseGamma(mean=2, mean_strength=3, sd=1.5, sd_strength=12), Gamma(3, 2)],
        calibrate=False,
    )
    return model.partial_fit(X, y, classes=CLASSES)


@pytest.fixture(scope="module")
def mixed_report(data):
    return fit_mixed_model(*data).check_mcmc(data[0][:8])


@pytest.fixture
def rerun_check(data, mixed_report, monkeypatch):
    """Return a function that checks a new fit against the cached trace, or against another `trace`."""

    def run_check(family, rows=None, trace=mixed_report.trace):
        monkeypatch.setattr(nuts, "run_sampler", lambda *arguments: trace)
        return fit_mixed_model(data[0].drop(columns="note"), data[1]).check_mcmc(
            rows, features=COLUMNS[family]
        )

    return run_check


def get_failed_parameters(report):
    return set(report.table["parameter"][report.table["z"].abs() > report.z_limit])


def test_closed_form_of_every_family_matches_nuts(mixed_report):
    assert mixed_report.passed, mixed_report
    assert {name.split()[0] for name in mixed_report.table["parameter"]} == {
        *FAMILIES,
        "text",
        "class",
        "prediction",
    }
    assert {f"row {i}" for i in (0, 2, 4, 6)} <= set(
        mixed_report.table["feature"]
    )  # those without rare words
    assert 0.6 < mixed_report.table["z"].std() < 1.4  # the errors are neither overstated nor understated
    assert all(
        word in repr(mixed_report) for word in ["PASSED: the closed form agrees", "R-hat", "0 divergences"]
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("shift", "scale"), [(0.25, 1), (0, 1.25)], ids=["mean", "sd"])
def test_wrong_moments_fail_the_check(rerun_check, monkeypatch, family, shift, scale):
    original = FAMILIES[family].compute_moments

    def compute_wrong_moments(self):
        return {
            name: (mean + shift * variance**0.5, variance * scale**2)
            for name, (mean, variance) in original(self).items()
        }

    monkeypatch.setattr(FAMILIES[family], "compute_moments", compute_wrong_moments)
    report = rerun_check(family)
    assert report.mixed and not report.passed
    assert {name.split()[0] for name in get_failed_parameters(report)} == {family}
    assert repr(report).startswith("FAILED")


@pytest.mark.parametrize("family", FAMILIES)
def test_wrong_predictive_fails_the_check_of_predictions(rerun_check, data, monkeypatch, family):
    assert rerun_check(family, data[0][:8]).passed
    original = FAMILIES[family].compute_log_predictive
    monkeypatch.setattr(
        FAMILIES[family],
        "compute_log_predictive",
        lambda *arguments: original(*arguments) + np.array([0.2, 0, 0]),
    )
    assert get_failed_parameters(rerun_check(family, data[0][:8])) == {"prediction log odds"}


def test_unmixed_chains_never_pass(rerun_check, mixed_report):
    assert rerun_check("poisson").passed

    # Sorted across the chains, the draws keep their means and standard deviations.
    unmixed = mixed_report.trace.copy(deep=True)
    rates = unmixed["posterior"]["poisson_log_rate"].to_numpy()
    rates[:] = np.sort(np.concatenate(rates), axis=0).reshape(rates.shape)
    diverged = mixed_report.trace.copy(deep=True)
    diverged["sample_stats"]["diverging"][0, 0] = True
    for report in (rerun_check("poisson", trace=unmixed), rerun_check("poisson", trace=diverged)):
        assert report.max_z < report.z_limit
        assert not report.passed
        assert "did not mix" in repr(report)


def test_rows_with_excessive_monte_carlo_error_are_skipped_with_a_note(rerun_check, data):
    report = rerun_check("multinomial", data[0][:2].assign(w0=[1, 5000], w1=[1, 5000], w2=[1, 5000]))
    assert report.passed
    assert report.table.query("statistic == 'prediction'")["feature"].tolist() == ["row 0"]
    assert "1 of 2 rows were not compared" in repr(report)


def test_large_vocabulary_passes_at_small_alpha(mixed_report):
    words = mixed_report.table.query("parameter == 'text log odds' and statistic == 'mean'")
    assert mixed_report.passed
    assert words["exact"].min() < -100  # a word that a class never had, at a concentration of 0.01
    assert f"Of the 50,000 text features, {len(words) // 3} were checked" in repr(mixed_report)


def test_binary_column_passes_at_small_alpha(mixed_report):
    rare = mixed_report.table.query("feature == 'rare=True' and `class` == 'empty' and statistic == 'sd'")
    assert mixed_report.passed
    assert rare["exact"].item() > 100  # the probability rounds to zero or to one in most draws


def test_wrong_conjugate_update_fails_the_check(rerun_check, monkeypatch):
    corrupted = property(lambda self: self.statistics.counts + 2 * self.prior.alpha)
    monkeypatch.setattr(FAMILIES["categorical"], "concentration", corrupted)
    assert get_failed_parameters(rerun_check("categorical")) == {"categorical log odds"}


@pytest.fixture(scope="module")
def vocabulary():
    rng = np.random.default_rng(1)
    frequencies = 1 / np.arange(1, 50_001)
    rows = np.repeat(np.arange(200), 5)
    words = rng.choice(50_000, 1000, p=frequencies / frequencies.sum())
    return sparse.csr_array((np.ones(1000), (rows, words)), (200, 50_000)), rng.integers(2, size=200)


@pytest.fixture(scope="module")
def calibration_example():
    """A default model, its rows, and the draws of its calibration that `check_mcmc` compared."""
    rng = np.random.default_rng(0)
    y = (rng.random(300) < 0.35).astype(int)
    X = rng.normal(size=(300, 3)) + rng.normal(size=(300, 1)) + np.outer(y, [2, 0.5, 0])
    model = bnb.NaiveBayes().fit(X, y)
    traces = []
    run_sampler = nuts.run_sampler

    def record_trace(*arguments, **options):
        traces.append(run_sampler(*arguments, **options))
        return traces[0]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(nuts, "run_sampler", record_trace)
        calibration.check_calibration(model.fit_, None, 500, 0, False)
    return model, X[:20], traces[0]


@pytest.fixture
def check_calibration(calibration_example, mixed_report, monkeypatch):
    """Return a function that checks a fit's calibration against the cached draws."""
    model, X, trace = calibration_example
    monkeypatch.setattr(nuts, "run_sampler", lambda *arguments, **options: trace)

    def run_check(fit):
        intervals, notes = calibration.check_calibration(fit, model._apply_schema(X), 500, 0, False)
        return replace(mixed_report, calibration=intervals, notes=notes)

    return run_check


def test_calibration_draws_give_the_predictions_of_the_draws(calibration_example):
    model, X, trace = calibration_example
    draws = az.extract(trace).transpose("sample", ...)
    predictor = model.fit_.predictor
    rows = ScoredRows(predictor, model._apply_schema(X))
    logits = draws["offset"].to_numpy()[:, None] + rows.features[:, 1:] @ draws["coefficient"].to_numpy()
    logits += draws["temperature"].to_numpy()[..., None] * rows.generative_scores[0]
    log_odds = np.diff(logits + predictor.log_class_prior)[..., 0]

    sampled = model.with_posterior(trace)
    np.testing.assert_allclose(sampled.predict_proba(X)[:, 1], expit(log_odds).mean(axis=0), atol=0.02)
    np.testing.assert_allclose(sampled.predict_proba(X), model.predict_proba(X), atol=0.05)
    coefficients = sampled.fit_.predictor.coefficients
    variances = coefficients.compute_variances(rows.features).sum(axis=1)
    variances += (np.diff(rows.generative_scores[0])[:, 0] * coefficients.temperature_root.item()) ** 2
    assert np.mean(np.sqrt(variances) / log_odds.std(axis=0)) == pytest.approx(1, abs=0.15)


def test_calibration_passes_within_the_tolerance(calibration_example, check_calibration):
    model, X, _ = calibration_example
    report = check_calibration(model.fit_)
    assert report.passed and report.calibration_passed, report
    expected = model.predict_interval(X, draws=2000).reshape(-1, 2)
    np.testing.assert_allclose(report.calibration[["lower", "upper"]], expected)
    assert f"lie {report.calibration_error:.3f} from" in repr(report)


@pytest.mark.parametrize("field", ["values", "reductions"], ids=["mode", "covariance"])
def test_wrong_calibration_fails_the_check(calibration_example, check_calibration, field):
    fit = calibration_example[0].fit_
    original = fit.hyperparameters.calibration
    values = original.coefficients.values.copy()
    values[0, 0] += 1
    wrong = {"values": values, "reductions": 0.9 * original.coefficients.reductions}[field]
    corrupted = replace(original, coefficients=replace(original.coefficients, **{field: wrong}))
    report = check_calibration(
        replace(fit, hyperparameters=replace(fit.hyperparameters, calibration=corrupted))
    )
    assert report.calibration_passed is False and not report.passed
    assert repr(report).startswith("FAILED: the closed form agrees with PyMC, but the calibration")


def test_calibration_without_training_rows_is_not_checked(calibration_example, check_calibration):
    report = check_calibration(calibration_example[0].fit_.prepare_for_storage())
    assert report.calibration_passed is None and "needs the training rows" in repr(report)


def test_reserved_and_markup_names_are_preserved_as_coordinates(data, mixed_report):
    tree = fit_mixed_model(*data).sample_posterior(200, features=[*COLUMN_TYPES, "rare", *WORDS], prior=True)
    for group in (tree["posterior"], tree["prior"], mixed_report.trace["posterior"]):
        assert group["class"].to_numpy().tolist() == CLASSES
        assert group["bernoulli_feature"].to_numpy().tolist() == ["class", "rare"]
        assert group["categorical_level"].to_numpy().tolist() == ["chain=x", "chain=y", "chain=z"]
        assert group["gaussian_mean"].sel({"class": "NA", "gaussian_feature": "km/h"}).dims == (
            "chain",
            "draw",
        )
    summary = az.summary(tree)
    assert len(summary) == 3 * (1 + 2 + 3 + 2 + 1 + 3)
    assert {"gaussian_sd[<b>, km/h]", "poisson_rate[NA, draw]"} <= set(summary.index)


def test_selected_words_keep_their_exact_posterior_and_prior(vocabulary):
    X, y = vocabulary
    tree = bnb.MultinomialNB(alpha=0.5).fit(X, y).sample_posterior(features=[0, 49_999], prior=True)
    assert tree["posterior"]["multinomial_feature"].to_numpy().tolist() == ["0", "49999", "(all others)"]
    counts = X[y == 1].sum(axis=0)
    for group, concentration in [("posterior", counts + 0.5), ("prior", np.full(50_000, 0.5))]:
        for index, word_concentration in enumerate(concentration[[0, -1]]):
            draws = tree[group]["multinomial_probability"].to_numpy()[..., 1, index].ravel()
            assert (
                stats.kstest(
                    draws, stats.beta(word_concentration, concentration.sum() - word_concentration).cdf
                ).pvalue
                > 0.001
            )


def test_constant_measurement_has_no_parameters():
    X = pd.DataFrame({"varies": [0, 1, 2, 4.0], "constant": 7.0, "missing": np.nan})
    posterior = bnb.GaussianNB().fit(X, [0, 0, 1, 1]).sample_posterior(10)["posterior"]
    assert posterior["gaussian_feature"].to_numpy().tolist() == ["varies"]


def test_invalid_arguments_raise_descriptive_errors(vocabulary):
    X, y = vocabulary
    model = bnb.MultinomialNB().fit(X, y)
    unsmoothed = bnb.MultinomialNB(alpha=0).fit(X, y)
    half_proper = bnb.MultinomialNB(class_alpha=[0, 1]).fit(X, y)
    for call, message in [
        (unsmoothed.check_mcmc, "proper prior"),
        (unsmoothed.to_pymc, "proper prior"),
        (lambda: half_proper.sample_posterior(5, prior=True), "class_alpha=0"),
        (lambda: model.check_mcmc(draws=10), "at least 100"),
        (lambda: model.sample_posterior(features=["absent"]), "no parameters for"),
        (lambda: model.sample_posterior(10_000), "features="),
        (bnb.CategoricalNB().fit([["a"], ["a"]], [0, 0]).check_mcmc, "no free parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
