"""McmcNB: dependent columns, wrong labels, and checks without labels. Most tests avoid compiling a model."""

import itertools
import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile import Mode
from scipy import stats
from scipy.special import logsumexp
from test_mcmc_estimator import capture_pymc_model

import bayes_nb as bnb
from bayes_nb.mcmc import sampling
from bayes_nb.model.sampled import SampledModel, build_dims_and_coords
from bayes_nb.priors import Beta

PATTERNS = pd.DataFrame(itertools.product([False, True], repeat=4), columns=list("abcd"))
NO_LABELS = {
    "class_alpha": {"ill": 1, "well": 1},
    "feature_prior": {"c": {"ill": Beta(4, 1), "well": Beta(1, 4)}},
}


def count_patterns(copy_probability, rng, row_count=1000):
    """Four tests of sensitivity 0.8 and specificity 0.9, at a prevalence of 0.3. Test b may copy test a."""
    results = rng.random((row_count, 4)) < np.where(rng.random((row_count, 1)) < 0.3, 0.8, 0.1)
    results[:, 1] = np.where(rng.random(row_count) < copy_probability, results[:, 0], results[:, 1])
    return np.bincount(results @ [8, 4, 2, 1], minlength=16)


def fit_with_draws(model, variables, *data, **options):
    """Fit `model` with NUTS replaced by `variables`, each (draws, ...). Site variables have a site axis."""

    def make_trace(fit, study, *_):
        sampled = SampledModel.from_model(fit.density, study.empty_draws)
        dims, coords = build_dims_and_coords(sampled, study.site_encoding)
        draws = {name: (("chain", "draw", *dims[name]), variables[name][None]) for name in dims}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(draws, coords)})

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sampling, "sample_study", make_trace)
        return model.fit(*data, **options)


def run_gibbs_sampler(counts, rng):
    """Return draws of the conditional independence model under `NO_LABELS`, from 500 parallel chains."""
    results = PATTERNS.to_numpy(dtype=float)
    prior = np.ones((2, 2, 4))
    prior[..., 2] = [[4, 1], [1, 4]]
    prevalence = np.tile([0.3, 0.7], (500, 1))
    positive = np.tile([[0.8], [0.1]], (500, 1, 4))
    for _ in range(60):
        joint = prevalence[..., None] * np.exp(
            np.log(positive) @ results.T + np.log1p(-positive) @ (1 - results.T)
        )
        ill_counts = rng.binomial(counts, joint[:, 0] / joint.sum(axis=1))
        by_class = np.stack([ill_counts, counts - ill_counts], axis=1)
        prevalence = rng.gamma(1 + by_class.sum(axis=2))
        prevalence /= prevalence.sum(axis=1, keepdims=True)
        positive = rng.beta(prior[0] + by_class @ results, prior[1] + by_class @ (1 - results))
    return {"class_share": prevalence, "bernoulli_probability": positive}


def fit_independent_model(counts, rng):
    return fit_with_draws(bnb.McmcNB(**NO_LABELS), run_gibbs_sampler(counts, rng), PATTERNS, None, counts)


# Checks without labels


@pytest.fixture(scope="module")
def dependent_counts():
    return count_patterns(0.7, np.random.default_rng(0))


@pytest.fixture(scope="module")
def misfitted(dependent_counts):
    with pytest.warns(UserWarning, match="depend on each other") as record:
        return fit_independent_model(dependent_counts, np.random.default_rng(0)), str(record[0].message)


def test_fit_names_the_dependent_pair_its_remedy_and_the_equivalent_pair(misfitted):
    model, message = misfitted
    assert "dependent_features=[('a', 'b')]" in message
    assert "('c', 'd') explains the data about as well" in message
    table = model.check_independence()
    assert table.query("p_value < 0.05")[["first", "second"]].to_numpy().tolist() == [["a", "b"], ["c", "d"]]


def test_independent_tests_give_no_warning_and_calibrated_p_values(rng):
    """The draws are replaced for each data set, which avoids repeating EM."""
    with warnings.catch_warnings(action="error"):
        model = fit_independent_model(count_patterns(0, rng), rng)
    tree = model.trace_.copy()
    p_values = []
    for _ in range(10):
        counts = count_patterns(0, rng, 300)
        for name, values in run_gibbs_sampler(counts, rng).items():
            tree["posterior"][name].values = values[None]
        p_values.append(model.with_posterior(tree).check_independence(PATTERNS, None, counts)["p_value"][0])
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_expected_patterns_and_log_likelihood_match_enumeration(misfitted, dependent_counts):
    model = misfitted[0]
    posterior = model.trace_["posterior"]
    likelihood = stats.bernoulli.pmf(
        PATTERNS.to_numpy()[:, None, None], posterior["bernoulli_probability"].to_numpy()[0]
    ).prod(axis=3)
    probability = (likelihood * posterior["class_share"].to_numpy()[0]).sum(axis=2)  # (patterns, draws)
    table = model.compare_patterns().sort_index()
    assert_array_equal(table["observed"], dependent_counts)
    assert_allclose(table["expected"], 1000 * probability.mean(axis=1), rtol=0.02, atol=0.5)
    assert table.loc[(False, False, True, True), "p_value"] < 0.01
    assert_allclose(
        model.trace_["log_likelihood"]["joint"][0], np.log(probability).repeat(dependent_counts, 0).T
    )


def test_predictive_check_without_labels_keeps_missing_values(misfitted):
    rows = PATTERNS.astype(float).assign(a=np.nan)
    tree = misfitted[0].predictive_check(rows, features=["a", "c"], draws=50)
    assert list(tree["posterior_predictive"].data_vars) == ["a", "c"]
    assert tree["posterior_predictive"]["a"].isnull().all()
    tree = misfitted[0].predictive_check()
    assert tree["posterior_predictive"]["c"].mean().item() == pytest.approx(
        tree["observed_data"]["c"].mean().item(), abs=0.01
    )


def test_pickle_holds_no_pointwise_values_and_checks_given_rows(misfitted, dependent_counts):
    model = misfitted[0]
    assert "log_likelihood" in model.trace_
    restored = pickle.loads(pickle.dumps(model))
    assert set(restored.trace_.children) == {"posterior"}
    with pytest.raises(ValueError, match="Pass the rows as X"):
        restored.check_independence()
    assert restored.check_independence(PATTERNS, None, dependent_counts).equals(model.check_independence())


def test_check_allows_for_sites_and_finds_dependent_numbers(rng):
    """All columns follow the site, which is no dependence. Only `u` and `v` are correlated within a site."""
    site = np.arange(600) % 3
    y = rng.integers(2, size=600)
    means = np.arange(3)[:, None, None] + np.arange(2)[:, None] + np.zeros(3)
    values = rng.multivariate_normal(np.zeros(3), [[1, 0.4, 0], [0.4, 1, 0], [0, 0, 1]], 600) + means[site, y]
    X = pd.DataFrame(values, columns=list("uvw")).assign(site=site)
    site_means = rng.normal(np.concatenate([means, means[:1]]), 0.1, (500, 4, 2, 3))
    variables = {"site_gaussian_mean": site_means, "site_gaussian_sd": np.ones_like(site_means)}
    variables["site_class_share"] = np.full((500, 4, 2), 0.5)
    variables |= {name.removeprefix("site_"): draws[:, 0] for name, draws in variables.items()}
    variables |= {f"gaussian_{name}_spread": np.ones((500, 3)) for name in ("mean", "sd")}
    variables["class_share_spread"] = np.ones(500)
    with pytest.warns(UserWarning, match="'u' and 'v'.*binned"):
        model = fit_with_draws(bnb.McmcNB(pool_by="site", families="gaussian"), variables, X, y)
    table = model.check_independence()
    assert table["residual_correlation"][0] == pytest.approx(0.4, abs=0.1)
    assert (table["p_value"][1:] > 0.05).all()
    tree = model.predictive_check(X, y)
    assert_allclose(tree["posterior_predictive"]["w"].mean(["chain", "draw"]), means[site, y, 2], atol=0.35)
    assert "label" in tree["observed_data"]


# Dependent columns


def test_declared_pair_restores_the_sensitivities_and_wins_the_comparison(misfitted, dependent_counts):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The columns")
        model = bnb.McmcNB(dependent_features=[("a", "b")], draws=500, **NO_LABELS)
        model.fit(PATTERNS, None, dependent_counts)
    biased, corrected = (
        fitted.trace_["posterior"]["bernoulli_probability"]
        .sel({"class": "ill"})
        .quantile([0.005, 0.995], ["chain", "draw"])
        for fitted in (misfitted[0], model)
    )
    assert biased[0, 0] > 0.85
    assert (corrected[0] < 0.8).all() and (corrected[1] > 0.8).all()
    assert az.compare({"independent": misfitted[0].trace_, "dependent": model.trace_}).index[0] == "dependent"


def make_mixed_rows():
    """Return every combination of a binary, a three-level and two more binary columns."""
    return pd.DataFrame(
        itertools.product([0.0, 1.0], list("xyz"), [0.0, 1.0], [0.0, 1.0]), columns=["a", "g", "b", "c"]
    )


MIXED = {
    "families": {"a": "bernoulli", "b": "bernoulli", "c": "bernoulli"},
    "dependent_features": [("a", "g"), ("b", "g")],
    "label_error": {0: 0.1, 1: Beta(1, 5)},
}


@pytest.fixture(scope="module")
def mixed():
    """A model with one group of three columns and wrong labels, whose 200 draws are equal."""
    rng = np.random.default_rng(0)
    point = {
        "class_share": np.array([0.4, 0.6]),
        "bernoulli_probability": rng.uniform(0.1, 0.9, (2, 3)),
        "categorical_probability": rng.dirichlet([3, 3, 3], 2),
        "log_odds_ratio": rng.normal(0, 2, (2, 7)),
        "label_error": np.array([0.1, 0.2]),
    }
    variables = {name: np.stack([values] * 200) for name, values in point.items()}
    with warnings.catch_warnings(action="ignore"):  # the rows are not from this model
        return fit_with_draws(bnb.McmcNB(**MIXED), variables, make_mixed_rows(), np.arange(24) % 2), point


def compute_joint(model, rows):
    """Return p(row, class)."""
    return np.exp(model.score_samples(rows))[:, None] * model.predict_proba(rows)


def test_joint_of_a_group_keeps_the_margins_and_sums_out_missing_values(mixed):
    model, point = mixed
    rows = make_mixed_rows()
    joint = compute_joint(model, rows).reshape(2, 3, 2, 2, 2)
    likelihood = joint / point["class_share"]
    assert_allclose(likelihood.sum(axis=(0, 2, 3)).T, point["categorical_probability"])
    assert_allclose(likelihood.sum(axis=(1, 2, 3))[1], point["bernoulli_probability"][:, 0])
    assert_allclose(likelihood.sum(axis=(0, 1, 3))[1], point["bernoulli_probability"][:, 1])
    for missing in (None, "unseen"):
        actual = compute_joint(model, rows.query("g == 'x'").assign(g=missing))
        assert_allclose(actual, joint.sum(axis=1).reshape(-1, 2))
    pair = likelihood.sum(axis=(1, 3))
    assert_allclose(np.log(pair[0, 0] * pair[1, 1] / pair[0, 1] / pair[1, 0]), point["log_odds_ratio"][:, 0])


@pytest.mark.parametrize("has_label_error", [True, False])
def test_pymc_likelihood_equals_that_of_the_predictions(has_label_error, mixed, monkeypatch, rng):
    """The potentials hold the latent rows, and the dependence of the labelled ones."""
    model, point = mixed
    rows = make_mixed_rows()
    rows.loc[::5, "a"] = np.nan
    y = rng.integers(2, size=24)
    options = MIXED if has_label_error else MIXED | {"label_error": None}
    pymc_model = capture_pymc_model(monkeypatch, bnb.McmcNB(**options), rows, y, unlabelled=rows[:7])
    pymc_model = remove_value_transforms(pymc_model)
    terms = pymc_model.compile_logp(pymc_model.potentials, mode=Mode("py", None))
    actual = terms({variable.name: point[variable.name] for variable in pymc_model.free_RVs})
    joint = compute_joint(model, rows)
    expected = np.log(joint[:7].sum(axis=1)).sum()
    if has_label_error:
        expected += np.log((joint * np.array([[0.9, 0.2], [0.1, 0.8]])[y]).sum(axis=1)).sum()
    else:  # the stock distributions hold the rest
        tree = model.trace_.copy(deep=True)
        tree["posterior"]["log_odds_ratio"][:] = 0
        expected += np.log(joint / compute_joint(model.with_posterior(tree), rows))[np.arange(24), y].sum()
    assert actual == pytest.approx(expected)


def test_replicates_follow_the_joint_given_the_labels(mixed):
    model, _ = mixed
    rows = make_mixed_rows()
    table = model.compare_patterns(rows, np.zeros(24, dtype=int), np.full(24, 20))
    table = table.reorder_levels(list(rows)).sort_index()
    expected = compute_joint(model, rows) @ [0.9, 0.2]
    assert_allclose(table["expected"], 480 * expected / expected.sum(), rtol=0.03, atol=0.4)


def test_explanations_and_saved_files_include_the_dependence(mixed, tmp_path):
    model, _ = mixed
    rows = make_mixed_rows()
    terms = model.explain(rows, 1).pivot(index="row", columns="feature", values="log_odds")
    assert_allclose(terms["(averaging over draws)"], 0, atol=1e-9)
    assert terms["a × b × g"].abs().max() > 0.5
    model.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_interval(rows), model.predict_interval(rows))
    assert loaded.label_error_.equals(model.label_error_)
    assert {"log_odds_ratio", "label_error"} < set(loaded.sample_posterior()["posterior"].data_vars)


@pytest.mark.parametrize(
    ("columns", "pairs", "class_count", "deficit"),
    [
        ("abc", [("a", "b")], 2, 2),
        ("abcd", [("a", "b"), ("c", "d")], 2, 2),
        ("abcd", [("a", "b"), ("b", "c")], 2, 2),
        ("abcd", [("a", "b")], 3, 3),  # 17 parameters, and 4 × 4 tables of rank 3 have 14
    ],
)
def test_unidentified_model_is_rejected_before_sampling(columns, pairs, class_count, deficit, monkeypatch):
    monkeypatch.setattr(sampling, "sample_study", None)
    model = bnb.McmcNB(dependent_features=pairs, class_alpha=dict.fromkeys(range(class_count), 1))
    with pytest.raises(ValueError, match=f"not identified.* leave {deficit} parameter"):
        model.fit(PATTERNS[list(columns)], None)


# Wrong labels


def test_label_errors_are_ranked_by_bayes_rule(mixed):
    model, _ = mixed
    rows = make_mixed_rows().set_axis(range(100, 124))
    y = np.arange(24) % 2
    joint = compute_joint(model, rows) * np.array([[0.9, 0.2], [0.1, 0.8]])[y]
    table = model.find_label_errors(rows, y)
    assert table["p_wrong"].is_monotonic_decreasing
    assert_allclose(table["p_wrong"].sort_index(), joint[np.arange(24), 1 - y] / joint.sum(axis=1))
    assert_array_equal(table["suggested"], 1 - table["label"])
    assert_allclose(model.trace_["log_likelihood"]["joint"][0, 0], logsumexp(np.log(joint), axis=1))
    assert_allclose(model.label_error_["rate"], [0.1, 0.2])


def test_invalid_options_raise_descriptive_errors(misfitted, monkeypatch):
    monkeypatch.setattr(sampling, "sample_study", None)
    X = PATTERNS.assign(x=np.linspace(0.1, 2, 16), g=list("pqrstuvw") * 2)
    y = np.arange(16) % 2
    for options, message in [
        ({"dependent_features": ("a", "b")}, "list of pairs"),
        ({"dependent_features": [("a", "e")]}, "names 'e'"),
        ({"dependent_features": [("a", "a")]}, "two different columns"),
        ({"dependent_features": [("a", "x")]}, "'x' is not one"),
        ({"dependent_features": [("a", "b", "c", "g")]}, "64 combinations"),
        *(({"label_error": value}, "label_error must be") for value in (0, 0.5, True, "low", Beta(9, 1))),
        ({"label_error": {0: 0.1}}, "must name the classes"),
        ({"label_error": 0.1, "alpha": "witten_bell"}, "follows each class's counts"),
    ]:
        with pytest.raises(ValueError, match=message):
            bnb.McmcNB(**options).fit(X, y)
    with pytest.raises(ValueError, match="y is None"):
        bnb.McmcNB(label_error=0.1, **NO_LABELS).fit(PATTERNS, None)
    with pytest.raises(ValueError, match="fitted with label_error"):
        misfitted[0].find_label_errors(PATTERNS, ["ill"] * 16)
