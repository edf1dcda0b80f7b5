"""A calibrated model through `to_pymc` and `with_posterior`. Nothing is compiled or sampled by NUTS."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import log_softmax, logit
from test_pymc import fit_model, make_table

import bayes_nb as bnb
from bayes_nb.calibration.predictor import ScoredRows
from bayes_nb.data.dataset import as_dataset
from bayes_nb.mcmc import calibration, sampling
from bayes_nb.mcmc.calibration_draws import build_coords
from bayes_nb.mcmc.posterior import draw_data_tree
from bayes_nb.priors import Hierarchical, Informative


@pytest.fixture(autouse=True)
def disable_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def make_texts(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    words = (rng.zipf(1.5, (row_count, 8)) + y[:, None] * rng.integers(2, size=(row_count, 8))) % 40
    return [" ".join(f"w{word}" for word in row) for row in words], y


def make_measurements(row_count, seed=0):
    """Return correlated columns, of which the coefficients explain more than the generative scores do."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    values = rng.normal(size=(row_count, 3)) + 1.5 * rng.normal(size=(row_count, 1)) + np.outer(y, [2, 1, 0])
    return pd.DataFrame(values, columns=["a", "b", "c"]), y


def build_tree(posterior):
    return xr.DataTree.from_dict({"posterior": posterior})


def compute_log_odds(model, X):
    return logit(model.predict_proba(X)[:, 1])


@pytest.fixture(scope="module")
def measurement_model():
    model = bnb.NaiveBayes(families="gaussian").fit(*make_measurements(400))
    return model, model.sample_posterior(2000)["posterior"].to_dataset(), make_measurements(200, 1)[0] / 2


# Draws of the generative model


@pytest.mark.parametrize("case", ["table", "large weights", "small weights", "text"])
def test_unchanged_draws_give_the_models_own_results(case, rng, tmp_path):
    if case == "text":
        X_new = make_texts(60, 1)[0]
        model = bnb.TextNB().fit(*make_texts(200))
    else:
        X_new = make_table(60, 1, 3)[0].assign(constant=1.5)
        X, y = make_table(200, 0, 3)
        scale = {"large weights": 1e3, "small weights": 1e-3}.get(case)
        model = bnb.NaiveBayes(families={"events": "poisson", "constant": "gaussian"})
        model.fit(X.assign(constant=1.5), y, scale and scale * rng.uniform(0.5, 2, 200))
    tree = model.sample_posterior(2000)
    sampled = model.with_posterior(tree)
    assert_allclose(sampled.predict_proba(X_new), model.predict_proba(X_new), atol=0.02)
    assert_allclose(sampled.predict_interval(X_new), model.predict_interval(X_new), atol=0.03)
    assert (sampled.predict_set(X_new) == model.predict_set(X_new)).mean() > 0.95
    assert "4,000 draws" in repr(sampled)

    sampled.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert_allclose(loaded.predict_interval(X_new), sampled.predict_interval(X_new))
    assert_array_equal(loaded.predict_set(X_new), sampled.predict_set(X_new))


def test_calibrate_false_predicts_from_the_draws_alone(measurement_model):
    model, draws, X_new = measurement_model
    conjugate = bnb.NaiveBayes(families="gaussian", alpha=1, calibrate=False).fit(*make_measurements(400))
    expected = conjugate.predict_proba(X_new)
    assert_allclose(
        model.with_posterior(build_tree(draws), calibrate=False).predict_proba(X_new), expected, atol=0.01
    )
    assert np.abs(model.predict_proba(X_new) - expected).max() > 0.2


def test_set_class_proportions_shift_predictions_by_bayes_rule(measurement_model):
    model, draws, X_new = measurement_model
    sampled = model.with_posterior(build_tree(draws.assign(class_share=("class", [0.9, 0.1]))))
    assert_allclose(
        sampled.predict_proba(X_new), model.with_class_prior([0.9, 0.1]).predict_proba(X_new), atol=0.01
    )


def test_label_sets_are_for_the_drawn_class_proportions(measurement_model):
    model, draws, X_new = measurement_model
    sampled = model.with_posterior(build_tree(draws.assign(class_share=("class", [0.9, 0.1]))))
    expected = model.with_class_prior([0.9, 0.1]).predict_set(X_new, 0.95)
    assert (sampled.predict_set(X_new, 0.95) == expected).mean() > 0.98


@pytest.mark.parametrize(
    "alpha", ["witten_bell", "jelinek_mercer", "absolute_discount", Hierarchical(by_column=True)], ids=str
)
def test_round_trip_keeps_predictions_under_priors_that_follow_the_counts(alpha):
    model = bnb.NaiveBayes(alpha=alpha).fit(*make_table(200, 0, 3))
    X_new = make_table(60, 1, 3)[0]
    sampled = model.with_posterior(model.sample_posterior(2000))
    assert_allclose(sampled.predict_proba(X_new), model.predict_proba(X_new), atol=0.02)


def test_changed_parameter_moves_the_log_odds_by_the_tempered_likelihood_ratio(measurement_model):
    model, draws, X_new = measurement_model
    changed = draws.copy(deep=True)
    changed["gaussian_mean"][..., 1, 0] -= 1
    sampled = model.with_posterior(build_tree(changed))
    mean, sd = (draws[name][..., 1, 0].mean().item() for name in ("gaussian_mean", "gaussian_sd"))
    log_ratios = stats.norm.logpdf(X_new["a"], mean - 1, sd) - stats.norm.logpdf(X_new["a"], mean, sd)

    # The temperature of Naive Bayes on the informative columns, by maximum likelihood.
    X, y = make_measurements(400)
    X = X[["a", "b"]]
    scores = compute_log_odds(bnb.GaussianNB().fit(X, y), X)
    grid = np.linspace(0, 2, 201)
    temperature = grid[np.logaddexp(0, -np.outer(grid, scores * (2 * y - 1))).sum(axis=1).argmin()]
    shifts = compute_log_odds(sampled, X_new) - compute_log_odds(model, X_new)
    assert np.corrcoef(shifts, log_ratios)[0, 1] > 0.98
    assert np.polyfit(log_ratios, shifts, 1)[0] == pytest.approx(temperature, rel=0.2)

    before, after = (
        candidate.explain(X_new, 1).set_index(["feature", "row"])["log_odds"]
        for candidate in (model, sampled)
    )
    assert_allclose(after["a"] - before["a"], shifts, atol=0.08)
    assert_allclose(after.groupby("row").sum(), compute_log_odds(sampled, X_new))
    only_changed = X_new.assign(b=np.nan, c=np.nan)
    shifts = compute_log_odds(sampled, only_changed) - compute_log_odds(model, only_changed)
    assert np.polyfit(log_ratios, shifts, 1)[0] == pytest.approx(temperature, rel=0.2)


@pytest.mark.parametrize("alpha", [0.2, 20])
def test_draws_under_another_alpha_give_the_scores_of_that_alpha(alpha):
    model, other = (bnb.TextNB(alpha=value).fit(*make_texts(200)) for value in (2, alpha))
    expected = other._with_state(replace(other.fit_, hyperparameters=model.fit_.hyperparameters))
    texts = make_texts(60, 1)[0]
    actual = model.with_posterior(other.sample_posterior(2000)).predict_proba(texts)
    assert_allclose(actual, expected.predict_proba(texts), atol=0.02)
    assert np.abs(actual - model.predict_proba(texts)).max() > 0.05


@pytest.mark.parametrize("name", ["bernoulli", "categorical", "gaussian", "multinomial", "poisson"])
def test_matched_posterior_is_that_of_the_draws(name):
    posterior, other = (
        next(factor for factor in fit_model(*make_table(*shape)).fit_.density.factors if factor.name == name)
        for shape in [(30, 0), (120, 1)]
    )
    variables = other.convert_to_variables(other.posterior.draw_parameters(np.random.default_rng(0), 40_000))
    matched = posterior.posterior.match_draws(
        {key: variables[full] for key, full in other.variable_names.items()}
    )
    for key, (mean, variance) in other.posterior.compute_moments().items():
        assert_allclose(matched.compute_moments()[key][0], mean, atol=0.02)
        assert_allclose(matched.compute_moments()[key][1], variance, rtol=0.06)


def test_label_sets_keep_their_coverage_after_a_change(measurement_model):
    model, draws, _ = measurement_model
    changed = draws.copy(deep=True)
    changed["gaussian_mean"][..., 1, :] += 1.5
    X, y = make_measurements(3000, 2)
    sampled = model.with_posterior(build_tree(changed))
    stale = sampled._with_state(replace(sampled.fit_, stored_conformal=model.fit_.conformal))
    errors = [
        abs(np.asarray(candidate.predict_set(X, 0.9))[np.arange(3000), y].mean() - 0.9)
        for candidate in (sampled, stale)
    ]
    assert errors[0] < 0.035 < errors[1]


@pytest.fixture
def label_error_model(monkeypatch):
    """An `McmcNB` of `make_measurements(100)`, with the draws of its initial fit in place of NUTS's."""

    def draw_closed_form(fit, *_):
        rng = np.random.default_rng(0)
        tree = draw_data_tree(fit, fit.density.compute_marginals(), (2, 100), rng, prior=False)
        return build_tree(tree["posterior"].to_dataset().assign(label_error=0.1))

    monkeypatch.setattr(sampling, "sample_study", draw_closed_form)
    with pytest.warns(UserWarning, match="depend on each other"):
        return bnb.McmcNB(label_error=0.1).fit(*make_measurements(100))


def test_conformalize_rejects_training_rows_whose_labels_were_imputed(label_error_model):
    with pytest.raises(ValueError, match="Leaving training rows out"):
        label_error_model.conformalize(*make_measurements(100))


@pytest.mark.parametrize("name", ["class_share", "label_error"])
def test_drawn_proportions_above_one_are_rejected(label_error_model, name):
    draws = label_error_model.trace_["posterior"].to_dataset().assign({name: 1.5})
    with pytest.raises(ValueError, match=f"{name} are out of range"):
        label_error_model.with_posterior(build_tree(draws))


# The calibration


def compute_scipy_log_joint(point, predictor, row_arguments, y, labels):
    """Return the density of docs/mathematics.md for a table of three measurements."""
    terms = [label.split(" #")[0] for label in labels["basis_function"]]
    term_variances = pd.Series(point["term_variance"], labels["term"])
    block_variances = pd.Series(point["block_variance"], labels["block"])
    coefficients = np.sqrt(term_variances[terms].to_numpy())[:, None] * point["standard_coefficient"]
    rows = ScoredRows(predictor, *row_arguments)
    offsets = np.log((np.bincount(y) + 1) / (len(y) + 2)) + point["offset"]
    logits = offsets + point["temperature"] * rows.generative_scores[0] + rows.features[:, 1:] @ coefficients
    parents = block_variances[[term.split(": ")[1] for term in labels["term"]]]
    return (
        log_softmax(logits, axis=1)[np.arange(len(y)), y].sum()
        + log_softmax(offsets).sum()
        + stats.norm.logpdf(point["temperature"], 0.7, 0.5).sum()
        + stats.norm.logpdf(point["offset"], 0, 3).sum()
        + stats.norm.logpdf(point["standard_coefficient"]).sum()
        + stats.invgamma.logpdf(term_variances, 0.75, scale=0.75 * parents).sum()
        + stats.invgamma.logpdf(block_variances, 0.01, scale=0.01 * 0.35**2 / (1 + 3 / 32)).sum()
    )


def test_calibration_density_equals_scipy_up_to_a_constant(measurement_model, rng):
    model = measurement_model[0]
    X, y = make_measurements(400)
    pymc_model = model.to_pymc(X=X, y=y, calibration=True)
    assert not pymc_model.potentials
    assert pymc_model.coords["term"][:2] == ("a: linear", "b: linear")
    sizes = {dim: len(labels) for dim, labels in pymc_model.coords.items()}
    log_joint = remove_value_transforms(pymc_model).compile_logp()
    held_out = model.fit_.sample.data.held_out
    differences = []
    for _ in range(3):
        point = {
            "temperature": rng.uniform(0, 1, 1),
            "offset": rng.normal() * np.array([1.0, -1]),
            "block_variance": rng.uniform(0.1, 1, sizes["block"]),
            "term_variance": rng.uniform(0.1, 1, sizes["term"]),
            "standard_coefficient": rng.normal(size=(sizes["basis_function"], 1)) * [1, -1],
        }
        arguments = model._apply_schema(X), held_out
        expected = compute_scipy_log_joint(point, model.fit_.predictor, arguments, y, pymc_model.coords)
        differences.append(log_joint(point) - expected)
    assert np.ptp(differences) < 1e-6


def test_only_training_rows_are_held_out_of_their_scores(tmp_path):
    texts, y = make_texts(200)
    new_texts, new_y = make_texts(20, 1)
    model = bnb.TextNB().fit(texts, y)

    def compute_scores(model, texts=None, y=None):
        data = texts and as_dataset(model._apply_schema(texts), y)
        fit = model.fit_
        return calibration._select_problem(fit, fit.hyperparameters.calibration, data).scores[:, :-1]

    fitted = compute_scores(model)
    mixed = compute_scores(model, texts[:30] + new_texts, np.append(y[:30], new_y))
    assert_allclose(mixed[:, :30], fitted[:, :30], atol=1e-9)
    plain = ScoredRows(model.fit_.predictor, model._apply_schema(new_texts)).generative_scores
    assert_allclose(np.diff(mixed[:, 30:]), np.diff(plain), atol=1e-9)
    model.save(tmp_path / "model.bnb")
    assert_allclose(compute_scores(bnb.load(tmp_path / "model.bnb"), texts, y), fitted, atol=1e-9)


def test_calibration_of_weighted_rows_observes_their_weights(rng):
    X, y = make_table(80)
    model = bnb.NaiveBayes().fit(X, y, rng.uniform(0.5, 2, 80))
    pymc_models = model.to_pymc(X=X, y=y, calibration=True), model.to_pymc(calibration=True)
    assert_allclose(
        *(
            candidate["label"].eval(
                {
                    "temperature": [1.0],
                    "offset": [0.0, 0],
                    "coefficient": np.zeros((len(candidate.coords["basis_function"]), 2)),
                }
            )
            for candidate in pymc_models
        )
    )
    assert {"colour: level b", "colour: level g"} < set(pymc_models[0].coords["basis_function"])


def test_set_calibration_parameters_replace_the_fitted_ones(tmp_path):
    texts, y = make_texts(200)
    model = bnb.TextNB().fit(texts, y)
    coords = model.to_pymc(calibration=True).coords
    posterior = xr.Dataset(
        {
            "temperature": 0.0,
            "offset": 0.0,
            "coefficient": (("basis_function", "class"), np.zeros((len(coords["basis_function"]), 2))),
        },
        {"chain": [0], "draw": [0, 1], "class": [0, 1], "basis_function": list(coords["basis_function"])},
    )
    posterior["coefficient"].loc["text: token w3", 1] = 2
    model.with_posterior(build_tree(posterior)).save(tmp_path / "model.bnb")
    sampled = bnb.load(tmp_path / "model.bnb")
    assert_allclose(
        compute_log_odds(sampled, ["w3", "w2"]), logit((y.sum() + 1) / 202) + np.array([2, 0]), atol=0.02
    )
    assert "from 2 draws" in repr(sampled)
    with pytest.raises(ValueError, match="closed form"):
        sampled.partial_fit(texts, y)
    for invalid, message in [
        (posterior.assign(temperature=-1.0), "temperature.*negative"),
        (posterior.drop_vars("coefficient"), "must contain all of"),
        (posterior.isel(basis_function=slice(1, None)), "another model"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.with_posterior(build_tree(invalid))


def test_sampled_calibration_keeps_too_few_axes_to_span_the_training_rows(rng):
    X, y = make_measurements(30)
    model = bnb.NaiveBayes().fit(X, y)
    predictor = model.fit_.predictor
    features = ScoredRows(predictor, model._apply_schema(X)).features
    covariance = np.linalg.inv(np.diag(0.5 / predictor.coefficients.prior_sd**2) + features.T @ features / 5)
    values = rng.multivariate_normal(np.zeros(len(covariance)), covariance, (1, 2000))[..., None] * [0, 1]
    variables = {
        "temperature": 0.5,
        "offset": (("chain", "draw", "class"), values[:, :, 0]),
        "coefficient": (("chain", "draw", "basis_function", "class"), values[:, :, 1:]),
    }
    sampled = model.with_posterior(build_tree(xr.Dataset(variables, build_coords(predictor))))
    coefficients = sampled.fit_.predictor.coefficients
    assert coefficients.axes.shape[1] == len(X) // 5 < len(covariance)
    expected = np.einsum("if,fg,ig->i", features, covariance, features)
    assert_allclose(coefficients.compute_variances(features).sum(axis=1), expected, rtol=0.25)


def test_models_without_their_own_calibration_raise_descriptive_errors(measurement_model, tmp_path):
    model, draws, _ = measurement_model
    X, y = make_measurements(50, 3)
    carried = bnb.NaiveBayes(families="gaussian", alpha=Informative(model)).fit(X, y)
    legacy = bnb.load(Path(__file__).parent / "saved_models" / "version_2" / "table.bnb")
    model.save(tmp_path / "model.bnb")
    for call, message in [
        (lambda: bnb.GaussianNB().fit(X, y).to_pymc(calibration=True), "calibrate=True"),
        (lambda: model.to_pymc(["a"], calibration=True), "no features"),
        (lambda: bnb.NaiveBayes().fit(X, 0 * y).to_pymc(calibration=True), "one class"),
        (lambda: bnb.load(tmp_path / "model.bnb").to_pymc(calibration=True), "Pass X and y"),
        (lambda: model.with_posterior(build_tree(draws)).to_pymc(calibration=True), "closed form"),
        (lambda: carried.with_posterior(build_tree(draws)), "earlier model.*calibrate=False"),
        (lambda: legacy.with_posterior(legacy.sample_posterior(5)), "format 1 or 2.*calibrate=False"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
