"""`to_pymc` and `with_posterior`. One model is compiled; densities are evaluated without compilation."""

import subprocess
import sys
import warnings
from datetime import date
from unittest.mock import Mock

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import bayes_nb as bnb
from bayes_nb.mcmc import transforms
from bayes_nb.numerics import nuts
from bayes_nb.priors import Gamma, NormalInverseGamma

WORDS = ["w0", "w1", "w2"]
FAMILIES = {"flag": "bernoulli", "colour": "categorical", "side": "categorical", "size": "gaussian"}
FAMILIES |= {"events": "poisson"} | dict.fromkeys(WORDS, "multinomial")
PRIORS = [NormalInverseGamma(mean=2, mean_strength=3, sd=1.5, sd_strength=12), Gamma(3, 2)]


@pytest.fixture(autouse=True)
def disable_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def make_table(row_count, seed=0, class_count=2):
    rng = np.random.default_rng(seed)
    labels = rng.choice(class_count, row_count, p=softmax(-0.8 * np.arange(class_count)))
    X = pd.DataFrame({
        "flag": 1.0 * (rng.random(row_count) < 0.3 + 0.3 * labels),
        "colour": np.array(["b", "g", "r"])[rng.binomial(2, 0.3 + 0.2 * labels)],
        "side": rng.choice(["left", "right"], row_count),
        "size": rng.normal(3 + labels, 1 + labels / 2),
        "events": rng.poisson(1 + labels),
    })  # fmt: skip
    X = X.mask(rng.random(X.shape) < 0.1)
    X[WORDS] = rng.multinomial(
        rng.integers(0, 5, row_count), softmax(np.outer(labels - 0.5, [0, 1, 2]), axis=1)
    )
    return X, labels


def fit_model(X, y, weights=None, **settings):
    families = {name: FAMILIES[name] for name in X}
    priors = PRIORS if "events" in X else PRIORS[:1]
    settings = {"alpha": 0.7, "class_alpha": 2, "feature_prior": priors, "calibrate": False} | settings
    return bnb.NaiveBayes(families=families, **settings).fit(X, y, weights)


# The density


def draw_point(rng):
    return {
        "class_share": rng.dirichlet([3, 3]),
        "bernoulli_probability": rng.uniform(0.1, 0.9, (2, 1)),
        "categorical_probability_3": rng.dirichlet([3, 3, 3], (2, 1)),
        "categorical_probability_2": rng.dirichlet([3, 3], (2, 1)),
        "gaussian_variance": rng.uniform(0.5, 3, (2, 1)),
        "gaussian_mean": rng.normal(3, 1, (2, 1)),
        "poisson_rate": rng.uniform(0.5, 3, (2, 1)),
        "multinomial_probability": rng.dirichlet([3, 3, 3], 2),
    }


def compute_scipy_log_joint(point, X, y, weights):
    class_prior, flag, colour, side, variance, mean, rate, words = (
        values.squeeze() for values in point.values()
    )
    prior = stats.dirichlet.logpdf(class_prior, [2, 2]) + sum(
        stats.dirichlet.logpdf(probabilities, np.full(len(probabilities), 0.7))
        for probabilities in (*colour, *side, *words)
    )
    prior += np.sum(stats.beta.logpdf(flag, 0.7, 0.7) + stats.gamma.logpdf(rate, 3, scale=1 / 2))
    prior += np.sum(
        stats.invgamma.logpdf(variance, 6, scale=13.5) + stats.norm.logpdf(mean, 2, (variance / 3) ** 0.5)
    )
    terms = [
        np.log(class_prior[y]),
        stats.bernoulli.logpmf(X["flag"], flag[y]),
        (pd.get_dummies(X["colour"]) * np.log(colour[y])).sum(axis=1),
        (pd.get_dummies(X["side"]) * np.log(side[y])).sum(axis=1),
        stats.norm.logpdf(X["size"], mean[y], variance[y] ** 0.5),
        stats.poisson.logpmf(X["events"], rate[y]),
        (X[WORDS] * np.log(words[y])).sum(axis=1),
    ]
    return prior + weights @ np.nansum(terms, axis=0)


@pytest.mark.parametrize("case", ["statistics", "rows", "fractional weights", "no spread", "one value"])
def test_log_density_equals_scipy_up_to_a_constant(case, rng):
    X, y = make_table(30)
    weights = rng.uniform(0.01, 0.15, 30) if case == "fractional weights" else np.ones(30)
    if case in ("no spread", "one value"):
        X.loc[y == 1, "size"] = [5.0] + [5.0 if case == "no spread" else np.nan] * (y.sum() - 1)
    # X and y replace the rows that the model was fitted on.
    pymc_model = (
        fit_model(*make_table(50, 1)).to_pymc(X=X, y=y)
        if case == "rows"
        else fit_model(X, y, weights).to_pymc()
    )
    log_joint = remove_value_transforms(pymc_model).compile_logp()
    points = [draw_point(rng) for _ in range(4)]
    assert (
        np.ptp([log_joint(point) - compute_scipy_log_joint(point, X, y, weights) for point in points]) < 1e-6
    )


@pytest.mark.parametrize("rows", [False, True])
def test_model_uses_standard_distributions(rows):
    X, y = make_table(30)
    model = fit_model(X, y)
    pymc_model = model.to_pymc(X=X, y=y) if rows else model.to_pymc()
    assert {variable.owner.op.name for variable in pymc_model.free_RVs} == {
        "dirichlet",
        "beta",
        "invgamma",
        "normal",
        "gamma",
    }
    observed = {"categorical", "bernoulli"} if rows else {"binomial", "gamma"}
    assert {variable.owner.op.name for variable in pymc_model.observed_RVs} == {
        "multinomial",
        "normal",
        "poisson",
        *observed,
    }
    assert not pymc_model.potentials
    assert set(model.sample_posterior(1)["posterior"].data_vars) < set(pymc_model.named_vars)
    assert (
        all(
            f"{variable.name}_values" in map(str, pymc_model.data_vars)
            for variable in pymc_model.observed_RVs
        )
        == rows
    )


def test_model_size_is_independent_of_row_count():
    def count_observed_values(row_count):
        pymc_model = fit_model(*make_table(row_count)).to_pymc()
        return sum(pymc_model.rvs_to_values[variable].eval().size for variable in pymc_model.observed_RVs)

    assert count_observed_values(100) == count_observed_values(20_000)


@pytest.mark.parametrize("count", [0, 0.4, 30])
@pytest.mark.parametrize("shape", [0.01, 3])
def test_guided_transform_preserves_the_distribution(shape, count):
    """Otherwise `check_mcmc` could agree with a wrong closed form."""
    z = np.linspace(-60, 60, 60_001) * (1 + count)
    one = np.ones(1)
    cases = [
        (pm.Beta, (shape, 2), transforms.BetaTransform(count * one, one), stats.beta(shape, 2)),
        (
            pm.Gamma,
            (shape, 2),
            transforms.GammaTransform(count * one, one, 1),
            stats.gamma(shape, scale=1 / 2),
        ),
        (
            pm.InverseGamma,
            (3, shape),
            transforms.GammaTransform(count * one, one, -1),
            stats.invgamma(3, scale=shape),
        ),
        (pm.Normal, (1, 2), transforms.NormalTransform(one, count, shape), stats.norm(1, 2)),
    ]
    for distribution, parameters, transform, reference in cases:
        inputs = distribution.dist(*parameters).owner.inputs
        values, log_slope = (
            method(pt.as_tensor(z), *inputs).eval() for method in (transform.backward, transform.log_jac_det)
        )
        is_central = (reference.cdf(values) > 0.01) & (reference.cdf(values) < 0.99)
        slope = np.abs(np.gradient(reference.cdf(values), z))
        assert_allclose(
            (reference.logpdf(values) + log_slope)[is_central], np.log(slope[is_central]), atol=0.02
        )
        assert_allclose(
            transform.forward(pt.as_tensor(values[is_central]), *inputs).eval(), z[is_central], atol=1e-4
        )


@pytest.mark.parametrize("shapes", [(0.01, 0.01), (1, 1), (3, 0.5)])
def test_stable_beta_has_the_density_of_beta(shapes):
    values = np.array([-0.1, 0, 1e-200, 0.3, 1 - 1e-9, 1, 1.1])
    with np.errstate(all="ignore"):
        actual = pm.logp(transforms.StableBeta.dist(*shapes), values).eval()
        expected = pm.logp(pm.Beta.dist(*map(np.float64, shapes)), values).eval()
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("has_sites", [False, True])
def test_gradient_is_finite_where_a_binary_probability_rounds_to_zero_or_one(has_sites, monkeypatch):
    X = pd.DataFrame({"flag": [True, True, False, False] * 2})
    y = [0, 0, 1, 1] * 2
    if has_sites:
        monkeypatch.setattr(nuts, "run_sampler", Mock(side_effect=InterruptedError))
        with pytest.raises(InterruptedError):
            bnb.McmcNB(pool_by="site", alpha=0.01).fit(X.assign(site=["p", "q"] * 4), y)
        pymc_model = nuts.run_sampler.call_args.args[0]
    else:
        pymc_model = bnb.BernoulliNB(alpha=0.01).fit(X, y).to_pymc()
    compute_gradient = pymc_model.compile_dlogp()
    for z in (-20.0, 20.0):  # the logit is beyond ±1,000 in one class
        point = pymc_model.initial_point() | {"bernoulli_probability_guided__": np.full((2, 1), z)}
        assert np.isfinite(compute_gradient(point)).all()


def test_chains_start_near_the_posterior_at_large_row_counts():
    X, y = make_table(30)
    start = fit_model(X, y, np.full(30, 1e6)).to_pymc().initial_point()
    assert all((values == 0).all() for values in start.values())


# PyMC's and ArviZ's own tools


@pytest.fixture(scope="module")
def sampled_example():
    X, y = make_table(60)
    X = X[["size", *WORDS]]
    model = fit_model(X, y)
    pymc_model = model.to_pymc(X=X, y=y)
    trace = nuts.run_sampler(pymc_model, 500, 0, False)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        pm.compute_log_likelihood(trace, model=pymc_model, progressbar=False)
        pm.stats.compute_log_prior(trace, model=pymc_model, progressbar=False)
    return X, y, model, pymc_model, trace


def test_prior_predictive_draws_match_the_closed_form(sampled_example):
    *_, pymc_model, _ = sampled_example
    draws = pm.sample_prior_predictive(400, pymc_model, random_seed=0)
    assert stats.kstest(draws["prior"]["class_share"][0, :, 0], stats.beta(2, 2).cdf).pvalue > 0.001
    predictive = stats.t(12, 2, 1.5 * (4 / 3) ** 0.5)
    assert stats.kstest(draws["prior_predictive"]["gaussian"][0, :, 0], predictive.cdf).pvalue > 0.001


def test_posterior_predictive_draws_match_the_closed_form(sampled_example):
    X, y, _, pymc_model, trace = sampled_example
    draws = pm.sample_posterior_predictive(trace, pymc_model, random_seed=0, progressbar=False)
    replicas = draws["posterior_predictive"]
    rows = trace["constant_data"]["gaussian_row"].to_numpy()
    assert_array_equal(rows, np.flatnonzero(X["size"].notna()))
    sizes = X["size"][y == 1].dropna()
    assert replicas["gaussian"][..., y[rows] == 1].mean() == pytest.approx(
        (sizes.sum() + 6) / (len(sizes) + 3), abs=0.1
    )
    assert replicas["label"].mean() == pytest.approx((y.sum() + 2) / 64, abs=0.02)
    assert (replicas["multinomial"].sum("multinomial_feature") == X[WORDS].sum(axis=1).to_numpy()).all()


def test_intervention_changes_predictive_draws(sampled_example):
    *_, pymc_model, _ = sampled_example
    intervened = pm.do(
        pymc_model,
        {"class_share": [0.0, 1.0], "gaussian_mean": [[50.0], [50.0]], "gaussian_sd": [[0.1], [0.1]]},
    )
    draws = pm.sample_prior_predictive(20, intervened, random_seed=0)["prior_predictive"]
    assert (draws["label"] == 1).all()
    assert_allclose([draws["gaussian"].mean(), draws["gaussian"].std()], [50, 0.1], atol=0.02)


def test_with_posterior_reads_interventions(sampled_example):
    *_, model, pymc_model, trace = sampled_example
    intervened = pm.do(pymc_model, {"gaussian_sd": [[1.0], [3.0]]})
    tree = pm.sample_prior_predictive(1, intervened, random_seed=0)
    tree["posterior"] = trace["posterior"].to_dataset().drop_vars("gaussian_sd")
    assert (
        model.with_posterior(tree).sample_posterior(5)["posterior"]["gaussian_sd"][..., 0] == [1, 3]
    ).all()


def test_find_map_returns_the_posterior_mode(sampled_example):
    X, y, _, pymc_model, _ = sampled_example
    mode = pm.find_MAP(model=pymc_model, progressbar=False, jitter=False)
    counts = X[WORDS].groupby(y).sum().to_numpy() + 0.7 - 1
    assert_allclose(mode["class_share"], (np.bincount(y) + 1) / 62, atol=1e-3)
    assert_allclose(mode["multinomial_probability"], counts / counts.sum(axis=1, keepdims=True), atol=1e-3)


def test_log_prior_matches_scipy(sampled_example):
    trace = sampled_example[-1]
    assert_allclose(
        trace["log_prior"]["class_share"], stats.beta.logpdf(trace["posterior"]["class_share"][..., 0], 2, 2)
    )


def test_psis_agrees_with_exact_leave_one_out(sampled_example):
    """For the joint density of a row and its label, and for the label given the row."""
    X, y, model, _, trace = sampled_example
    terms = trace["log_likelihood"]
    rows = trace["constant_data"]["gaussian_row"].rename("row")
    measured = terms["gaussian"].groupby(rows).sum().reindex(row=terms["row"], fill_value=0)
    tree = trace.copy()
    tree["log_likelihood"] = xr.Dataset({"joint": terms["label"] + terms["multinomial"] + measured})
    psis = az.loo(tree)
    exact = [
        fit_model(X.drop(i), np.delete(y, i)).predict_joint_log_proba(X[i : i + 1])[0, y[i]]
        for i in range(60)
    ]
    counts = X[WORDS].to_numpy()
    orderings = gammaln(counts.sum(axis=1) + 1) - gammaln(counts + 1).sum(axis=1)
    assert psis.n_data_points == 60
    assert_allclose(psis.elpd_i, exact + orderings, atol=0.12)
    assert psis.elpd == pytest.approx(np.sum(exact + orderings), abs=0.5)
    assert (
        np.abs(model.predict_joint_log_proba(X)[range(60), y].sum() - np.sum(exact)) > 3
    )  # the test has power


def test_psense_detects_an_influential_prior(sampled_example):
    sensitivity = az.psense(sampled_example[-1], group="prior", var_names=["gaussian_mean", "class_share"])
    assert sensitivity["gaussian_mean"].max() > 0.05 > sensitivity["class_share"].max()


@pytest.mark.parametrize("calibrate", [False, True])
def test_nuts_draws_reproduce_the_models_probabilities(sampled_example, calibrate):
    X, y, *_, trace = sampled_example
    model = fit_model(X, y, calibrate=calibrate)
    assert_allclose(model.with_posterior(trace).predict_proba(X), model.predict_proba(X), atol=0.02)


# Draws as an estimator. Exact draws replace those of NUTS.


@pytest.fixture(scope="module")
def model_pair():
    model = fit_model(*make_table(80, class_count=3))
    return model, model.with_posterior(model.sample_posterior(5000)), make_table(25, 1, class_count=3)[0]


def test_sampled_probabilities_intervals_and_decisions_match_the_closed_form(model_pair):
    exact, sampled, X_new = model_pair
    assert_allclose(sampled.predict_proba(X_new), exact.predict_proba(X_new), atol=0.015)
    assert_allclose(sampled.score_samples(X_new), exact.score_samples(X_new), atol=0.1)
    assert_allclose(sampled.predict_interval(X_new, draws=8000), exact.predict_interval(X_new), atol=0.035)
    assert_allclose(sampled.predict_draws(X_new, 4000).mean(axis=0), sampled.predict_proba(X_new), atol=0.01)
    assert_allclose(sampled.predict_uncertainty(X_new), exact.predict_uncertainty(X_new), atol=0.06)
    assert (sampled.decide(X_new, abstain_cost=0.3) == exact.decide(X_new, abstain_cost=0.3)).mean() > 0.9
    assert sampled.conformalize(*make_table(50, 2, 3)).predict_set(X_new).shape == (25, 3)


def test_draws_give_the_posterior_predictive_and_not_the_mean_probability():
    texts = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao", "Tokyo Japan Chinese"]
    model = bnb.TextNB(alpha=1, tokenizer=str.split, calibrate=False).fit(texts, ["China"] * 3 + ["other"])
    sampled = model.with_posterior(model.sample_posterior(50_000))
    X_new = ["Chinese Chinese Chinese Tokyo Japan"]
    assert sampled.predict_proba(X_new)[0, 0] == pytest.approx(143 / 279, abs=0.008)
    assert_allclose(sampled.predict_interval(X_new, 0.5, draws=20_000)[0, 0], [0.121, 0.906], atol=0.012)
    terms = sampled.explain(X_new, "China").set_index("feature")
    assert terms.loc[["Chinese", "Tokyo"], "value"].tolist() == [3, 1]
    assert terms.loc["Tokyo", "log_odds"] == pytest.approx(np.log((1 / 14) / (2 / 9)), abs=0.02)


def test_an_unseen_level_widens_the_interval_as_in_the_closed_form(model_pair):
    exact, sampled, X_new = model_pair
    unseen = X_new.assign(colour="mauve")
    assert_allclose(sampled.predict_proba(unseen), sampled.predict_proba(X_new.assign(colour=None)))
    assert_allclose(sampled.predict_interval(unseen, draws=8000), exact.predict_interval(unseen), atol=0.07)


@pytest.mark.parametrize("classes", [(2, 0), (1,)])
def test_sampled_effects_match_the_closed_form(model_pair, classes):
    exact, sampled = (
        model.feature_effects(*classes, prior="model")
        .astype({"level": str})
        .set_index(["feature", "level"])
        .sort_index()
        for model in model_pair[:2]
    )
    columns = ["log_ratio", "lower", "upper"]
    assert_allclose(sampled[columns], exact[columns], atol=0.12)


def test_sampled_explanations_match_the_closed_form(model_pair):
    exact, sampled, X_new = model_pair
    terms = sampled.explain(X_new, 2, 0)
    log_proba = sampled.predict_log_proba(X_new)
    assert_allclose(terms.groupby("row")["log_odds"].sum(), log_proba[:, 2] - log_proba[:, 0])
    merged = terms.merge(exact.explain(X_new, 2, 0), on=["row", "feature"]).query("feature not in @WORDS")
    assert len(merged) >= 5 * len(X_new)
    assert merged["value_x"].equals(merged["value_y"])
    for column in ("log_odds", "lower", "upper"):
        assert_allclose(merged[f"{column}_x"], merged[f"{column}_y"], atol=0.15, rtol=0.1)


def test_modified_draws_are_aligned_by_coordinate_labels(model_pair):
    exact, _, X_new = model_pair
    draws = exact.sample_posterior(200)["posterior"].to_dataset()
    shuffled = draws.isel({"class": [2, 0, 1], "categorical_level": [4, 2, 0, 1, 3]}).transpose(..., "chain")
    constants = xr.Dataset({"gaussian_sd": 2.0})  # as pm.do stores them
    tree = xr.DataTree.from_dict({"posterior": shuffled.drop_vars("gaussian_sd"), "constant_data": constants})
    X_new = X_new.iloc[:3].assign(
        flag=None, colour=None, side=None, events=None, size=[2.0, 4, 7], w0=0, w1=0, w2=0
    )
    class_prior, mean = (np.concatenate(draws[name].to_numpy()) for name in ("class_share", "gaussian_mean"))
    joint = np.log(class_prior)[..., None] + stats.norm.logpdf(X_new["size"], mean, 2)
    assert_allclose(
        exact.with_posterior(tree).predict_proba(X_new), softmax(logsumexp(joint, axis=0).T, axis=1)
    )


def test_variables_absent_from_the_draws_keep_their_closed_form(model_pair):
    exact, _, X_new = model_pair
    sampled = exact.with_posterior(exact.sample_posterior(5000, features=["colour", "w1"], random_state=1))
    assert_allclose(sampled.predict_proba(X_new), exact.predict_proba(X_new), atol=0.015)
    words = sampled.sample_posterior(features=["w2"])["posterior"]
    assert list(words.data_vars) == ["class_share", "multinomial_probability"]
    expected = exact.sample_posterior(features=["w2"])["posterior"]["multinomial_probability"]
    xr.testing.assert_allclose(
        *(values.mean(["chain", "draw"]) for values in (words[expected.name], expected)), atol=0.01
    )


def test_low_effective_sample_size_warns_and_names_the_row(model_pair):
    _, sampled, X_new = model_pair
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sampled.predict_proba(X_new)
    X_new = X_new.copy()
    X_new.loc[7, WORDS] = [3000, 100, 3000]
    for method in (sampled.predict_proba, sampled.predict_interval):
        with pytest.warns(UserWarning, match="too few for 1 of 25 rows.*row 7"):
            method(X_new)


def test_sampled_model_round_trips_and_loads_without_pymc(tmp_path):
    texts = ["zebra yak", "yak ant ant", "moth zebra", "ant"]
    labels = [date(2020, 1, 1 + i % 2) for i in range(4)]
    model = bnb.TextNB(alpha=1, calibrate=False).fit(texts, labels)
    sampled = model.with_posterior(model.sample_posterior(2000))
    sampled.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert_allclose(loaded.predict_proba(texts), model.predict_proba(texts), atol=0.02)
    assert_array_equal(loaded.predict_interval(texts), sampled.predict_interval(texts))
    assert model.to_pymc().coords["class"] == ("2020-01-01", "2020-01-02")
    code = "import sys, bayes_nb as b; b.load(sys.argv[1]).predict(['ant']); assert 'pymc' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.bnb"], check=True)


def test_invalid_arguments_raise_descriptive_errors(model_pair):
    exact, sampled, X_new = model_pair
    X, y = make_table(80, class_count=3)
    draws = exact.sample_posterior(5)["posterior"].to_dataset()

    def bind_posterior(posterior):
        return lambda: exact.with_posterior(xr.DataTree.from_dict({"posterior": posterior}))

    for call, message in [
        (bind_posterior(draws.isel({"class": [0, 1]})), "another model.*lack \\['2'\\]"),
        (bind_posterior(draws.isel(categorical_level=[0, 1, 3, 4])), "another model.*colour=r"),
        (bind_posterior(draws.drop_vars("gaussian_sd")), "all of .*gaussian_sd"),
        (bind_posterior(draws.where(draws["draw"] > 0)), "not all finite"),
        (bind_posterior(draws.assign(poisson_rate=-draws["poisson_rate"])), "poisson_rate.*range"),
        (bind_posterior(xr.Dataset({"other": draws["class_share"]})), "none of the model's variables"),
        (lambda: exact.to_pymc(X=X), "both X and y"),
        (lambda: sampled.partial_fit(X, y), "closed form"),
        (lambda: sampled.merge(exact), "closed form"),
        (lambda: sampled.loo(X, y), "closed form"),
        (lambda: sampled.predictive_check(X, y), "closed form"),
        (lambda: sampled.sample_posterior(prior=True), "closed form"),
        (sampled.log_marginal_likelihood, "closed form"),
        (sampled.simulate, "closed form"),
        (sampled.check_mcmc, "closed form"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="DataTree"):
        exact.with_posterior(X_new)
