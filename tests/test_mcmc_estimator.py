"""McmcNB: several sites, and labels that are unknown. Each fit compiles a model, so fits are shared."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import expit, logsumexp
from sklearn.base import clone
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb.analysis import residuals
from bayes_nb.mcmc import sampling
from bayes_nb.model.sampled import build_dims_and_coords
from bayes_nb.numerics import nuts
from bayes_nb.priors import Beta, Gamma, NormalInverseGamma

SIZES = np.geomspace(6, 150, 16).astype(int)
PATTERNS = pd.DataFrame(
    [[bool(i >> bit & 1) for bit in (2, 1, 0)] for i in range(8)], columns=["a", "b", "c"]
)
UNLABELLED = PATTERNS.loc[PATTERNS.index.repeat([103, 13, 13, 6, 13, 6, 6, 40])]


def capture_pymc_model(monkeypatch, model, *data, **options):
    """Return the PyMC model that `fit` would sample."""

    def interrupt_sampling(pymc_model, *_):
        raise InterruptedError(pymc_model)

    monkeypatch.setattr(nuts, "run_sampler", interrupt_sampling)
    with pytest.raises(InterruptedError) as error:
        model.fit(*data, **options)
    return error.value.args[0]


# Sites


@pytest.fixture(scope="module")
def sites():
    """Sites vary normally on the logit scale, which the model does not assume. `steady` does not vary."""
    rng = np.random.default_rng(0)
    sizes = np.append(SIZES + 100, np.full(60, 10))
    site = np.repeat(np.arange(len(sizes)), sizes)
    prevalence = expit(rng.normal(-0.7, 0.7, len(sizes)))[site]
    probability = expit(
        np.array([[-1, -1, -0.5], [0.7, 0.7, 0.5]]) + rng.normal(0, [0.8, 0.8, 0], (len(sizes), 2, 3))
    )[site]
    y = (rng.random(len(site)) < prevalence).astype(int)
    symptoms = rng.random((len(site), 3)) < probability[np.arange(len(y)), y]
    true_probability = expit(
        np.log(prevalence / (1 - prevalence))
        + stats.bernoulli.logpmf(symptoms[:, None], probability).sum(axis=2) @ [-1, 1]
    )
    X = pd.DataFrame(symptoms, columns=["fever", "cough", "steady"]).assign(site=site)
    is_new_site = site >= len(SIZES)
    is_train = ~is_new_site & (X.groupby("site").cumcount() >= 100).to_numpy()
    return (
        bnb.McmcNB(pool_by="site", draws=500).fit(X[is_train], y[is_train]),
        X,
        y,
        true_probability,
        is_train,
        is_new_site,
    )


def test_partial_pooling_has_lower_log_loss_than_complete_or_no_pooling(sites):
    model, X, y, _, is_train, is_new_site = sites
    features = X.drop(columns="site")
    is_test = ~is_train & ~is_new_site
    separate = np.empty((len(X), 2))
    for in_site in (X["site"] == site for site in range(len(SIZES))):
        site_model = bnb.BernoulliNB().partial_fit(
            features[in_site & is_train], y[in_site & is_train], classes=[0, 1]
        )
        separate[in_site] = site_model.predict_proba(features[in_site])
    combined = bnb.BernoulliNB().fit(features[is_train], y[is_train]).predict_proba(features)
    pooled, *others = (
        log_loss(y[is_test], proba[is_test]) for proba in (model.predict_proba(X), combined, separate)
    )
    assert pooled < min(others) - 0.005


def test_intervals_cover_the_true_probability_and_are_widest_at_new_sites(sites):
    model, X, _, true_probability, _, is_new_site = sites
    lower, upper = model.predict_interval(X)[:, 1].T
    is_covered = (lower <= true_probability) & (true_probability <= upper)
    width = upper - lower
    assert 0.85 < is_covered[~is_new_site].mean() < 0.95
    assert is_covered[is_new_site].mean() > 0.85
    assert width[X["site"] == 15].mean() < width[X["site"] == 0].mean() < width[is_new_site].mean()


def test_between_site_sd_is_learned_for_each_column(sites):
    spread = sites[0].site_spread_.fillna({"feature": "share"}).set_index("feature")
    assert spread.loc["steady", "spread"] < min(spread.loc[["fever", "cough", "share"], "lower"])


def test_arviz_summary_labels_sites_correctly(sites):
    for tree in (sites[0].trace_, sites[0].sample_posterior()):
        means = (
            tree["posterior"]["site_bernoulli_probability"]
            .sel({"site": "3", "class": 1})
            .mean(["chain", "draw"])
        )
        assert az.summary(tree, kind="stats")["mean"][
            "site_bernoulli_probability[3, 1, cough]"
        ] == pytest.approx(means[1].item(), abs=0.005)


def test_new_site_and_missing_site_give_equal_intervals(sites):
    model = sites[0]
    rows = sites[1][:5]
    expected = model.predict_interval(rows.assign(site=99))
    for other in (rows.assign(site=None), rows.drop(columns="site")):
        assert_array_equal(model.predict_interval(other), expected)
    assert not np.allclose(model.predict_interval(rows), expected)


def test_explanations_sum_to_log_odds_and_effects_are_detected_with_sites(sites):
    model = sites[0]
    rows = sites[1][::400]
    log_proba = model.predict_log_proba(rows)
    assert_allclose(
        model.explain(rows, 1).groupby("row")["log_odds"].sum(), log_proba[:, 1] - log_proba[:, 0]
    )
    assert (model.feature_effects().query("level == True")["lower"] > 0).sum() == 3


def compute_effects_without_sampling(monkeypatch, model, *data, **options):
    """Return the default effects. They do not depend on the draws, so a constant trace replaces NUTS."""

    def make_constant_trace(fit, observed, *_):
        dims, coords = build_dims_and_coords(fit.density, observed.site_encoding)
        shapes = {
            name: [1, 2, *(len(coords[dim]) for dim in variable_dims)] for name, variable_dims in dims.items()
        }
        draws = {
            name: (("chain", "draw", *dims[name]), np.full(shape, 0.5)) for name, shape in shapes.items()
        }
        return xr.DataTree.from_dict({"posterior": xr.Dataset(draws, coords)})

    monkeypatch.setattr(sampling, "sample_study", make_constant_trace)
    monkeypatch.setattr(residuals, "check_pairs", lambda *_: pd.DataFrame({"p_value": []}))
    return model.fit(*data, **options).feature_effects()


@pytest.mark.parametrize(
    ("prevalences", "trend"),
    [(np.linspace(0.1, 0.6, 6), 0.3), ([0, 0, 0.2, 0.5, 1, 1], 0.3), ([0, 0, 0, 1, 1, 1], 0)],
)
def test_confounding_by_site_gives_no_effect(prevalences, trend, monkeypatch, rng):
    """Columns vary by site, with a `trend` along the prevalence. Only the first has an effect."""
    site = np.arange(600) // 100
    tables = []
    for _ in range(10):
        y = rng.random(600) < np.asarray(prevalences)[site]
        by_site = rng.normal(np.outer(trend * np.arange(6), rng.normal(size=20)), 0.5)
        values = rng.normal(by_site[site] + np.outer(y, np.eye(20)[0]))
        X = pd.DataFrame({f"x{j}": values[:, j] > 0 if j % 2 else values[:, j] for j in range(20)})
        model = bnb.McmcNB(pool_by="site")
        tables.append(compute_effects_without_sampling(monkeypatch, model, X.assign(site=site), y))
    table = pd.concat(tables)
    null_effects = table[table["feature"] != "x0"]
    true_effects = table[table["feature"] == "x0"]
    assert (null_effects["wrong_sign_rate"] <= 0.05).mean() < 0.01
    assert ((null_effects["raw_lower"] > 0) | (null_effects["raw_upper"] < 0)).mean() < 0.15
    if trend:
        assert (true_effects["lower"] > 0).mean() >= 0.9


def test_imputed_labels_do_not_change_effects(monkeypatch, rng):
    clusters = pd.DataFrame(rng.random((540, 6)) < np.where(np.arange(540) % 2, 0.9, 0.1)[:, None])
    X = clusters[:40]
    y = rng.permutation(40) < 15
    table = compute_effects_without_sampling(monkeypatch, bnb.McmcNB(), X, y, unlabelled=clusters[40:])
    expected = bnb.NaiveBayes(calibrate=False).fit(X, y).feature_effects()
    pd.testing.assert_frame_equal(table, expected)


@pytest.fixture
def repeated_measures(rng):
    """Four nearly equal rows for each of 60 patients, and their labels."""
    patient = np.repeat(np.arange(60), 4)
    X = pd.DataFrame(rng.normal(rng.normal(size=(60, 3))[patient], 0.1), columns=["a", "b", "c"])
    return X.assign(patient_id=[f"P{index}" for index in patient]), rng.integers(2, size=60)[patient]


@pytest.mark.parametrize("option", ["unlabelled", "pool_by"])
def test_repeating_identifier_gives_the_same_effects_as_groups(option, repeated_measures, monkeypatch):
    X, y = repeated_measures
    X = X.assign(site=np.arange(240) // 4 % 3) if option == "pool_by" else X

    def compute_effects(X, groups=None):
        model = bnb.McmcNB(pool_by="site" if option == "pool_by" else None)
        unlabelled = X[160:] if option == "unlabelled" else None
        return compute_effects_without_sampling(
            monkeypatch, model, X[:160], y[:160], groups=groups, unlabelled=unlabelled
        ).sort_values("feature", ignore_index=True)

    features = X.drop(columns="patient_id")
    expected = compute_effects(features, X["patient_id"][:160])
    pd.testing.assert_frame_equal(compute_effects(X), expected)
    independent = compute_effects(features)
    assert (expected.eval("raw_upper - raw_lower") > 1.5 * independent.eval("raw_upper - raw_lower")).all()


def test_identifier_in_pool_by_gives_no_groups(repeated_measures, monkeypatch):
    X, y = repeated_measures
    X = X.assign(patient_id=[f"P{index % 20}" for index in range(240)])
    actual = compute_effects_without_sampling(monkeypatch, bnb.McmcNB(pool_by="patient_id"), X, y)
    renamed = X.rename(columns={"patient_id": "stratum"})
    expected = compute_effects_without_sampling(monkeypatch, bnb.McmcNB(pool_by="stratum"), renamed, y)
    assert_allclose(actual["raw_lower"], expected["raw_lower"])


def test_groups_resolve_crossed_identifiers_with_unlabelled_rows(repeated_measures, monkeypatch):
    X, y = repeated_measures
    X = X.assign(customer_id=[f"C{index % 59}" for index in range(240)])
    with pytest.raises(ValueError, match="groups="):
        compute_effects_without_sampling(monkeypatch, bnb.McmcNB(), X[:160], y[:160], unlabelled=X[160:])
    effects = compute_effects_without_sampling(
        monkeypatch, bnb.McmcNB(), X[:160], y[:160], groups=X["patient_id"][:160], unlabelled=X[160:]
    )
    assert set(effects["feature"]) == {"a", "b", "c"}


def test_save_pickle_and_with_posterior_preserve_the_model(sites, tmp_path):
    model = sites[0]
    rows = sites[1][::100]
    model.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    for other in (loaded, pickle.loads(pickle.dumps(model)), model.with_posterior(model.trace_)):
        assert_array_equal(other.predict_interval(rows), model.predict_interval(rows))
        assert other.site_spread_.equals(model.site_spread_)
        assert other.feature_effects().equals(model.feature_effects())
        assert_array_equal(
            other.trace_["posterior"]["site_class_share"], model.trace_["posterior"]["site_class_share"]
        )
    assert "sample_stats" in pickle.loads(pickle.dumps(model)).trace_
    assert model.with_posterior(model.trace_.isel(draw=slice(9))).trace_["posterior"].sizes["draw"] == 9
    assert "site_bernoulli_probability" in model.to_pymc().named_vars
    assert clone(model).get_params() == loaded.get_params()
    with pytest.raises(ValueError, match="fit again"):
        loaded.to_pymc()


def test_unmixed_chains_raise_and_leave_the_model_unchanged(sites, monkeypatch):
    model, X, y, _, is_train, _ = sites
    unmixed = model.trace_.copy(deep=True)
    diverged = model.trace_.copy(deep=True)
    unmixed["posterior"]["class_share_spread"][0] += 1
    diverged["sample_stats"]["diverging"][0, 0] = True
    for trace, message in [
        (unmixed, "class_share_spread has an R-hat"),
        (diverged, "1 transitions diverged"),
    ]:
        monkeypatch.setattr(nuts, "run_sampler", lambda *_, trace=trace: trace)
        before = model.fit_
        with pytest.raises(RuntimeError, match=message):
            model.fit(X[is_train], y[is_train])
        assert model.fit_ is before


def test_site_parameters_of_every_family_vary_about_the_population_value(monkeypatch, rng):
    X = pd.DataFrame({"x": rng.normal(size=40), "n": rng.poisson(2, 40), "c": rng.choice(list("abc"), 40)})
    model = bnb.McmcNB(pool_by="site", families={"x": "gaussian", "n": "poisson"})
    pymc_model = capture_pymc_model(
        monkeypatch, model, X.assign(site=np.arange(40) % 4), rng.integers(2, size=40)
    )
    common = {"gaussian_mean": [5.0], "gaussian_sd": [2.0], "poisson_rate": [3.0]}
    common["categorical_probability"] = [0.3, 0.3, 0.4]
    spreads = {f"{name}_spread": [0.1] for name in common}
    fixed = pm.do(pymc_model, {name: np.array([value] * 2) for name, value in common.items()} | spreads)
    draws = pm.draw([fixed[f"site_{name}"] for name in common], 300, random_seed=0, mode="FAST_COMPILE")
    for values, expected in zip(draws, common.values(), strict=True):
        assert_allclose(values.mean(axis=(0, 1, 2)), expected, rtol=0.02)
    spread = [(draws[0] / 2).std(), *(np.log(values).std(axis=0).mean() for values in draws[1:])]
    assert_allclose(spread, 0.1, rtol=0.25)


# Unknown labels


@pytest.fixture(scope="module")
def one_label_model():
    return bnb.McmcNB(draws=500).fit(PATTERNS.iloc[[7, 0]], ["ill", "well"], unlabelled=UNLABELLED)


def test_one_label_per_class_identifies_the_classes(one_label_model):
    assert one_label_model.class_prior_[0] == pytest.approx(0.28, abs=0.015)
    assert one_label_model.predict(PATTERNS.iloc[[0, 7]]).tolist() == ["well", "ill"]


def test_uninformative_labels_raise_a_label_switching_error(one_label_model, monkeypatch):
    """The chains agree with each other, but the label-switched mode is equally probable."""
    monkeypatch.setattr(nuts, "run_sampler", lambda *_: one_label_model.trace_)
    with pytest.raises(ValueError, match=r"'ill' and 'well' are not identified.*feature_prior="):
        bnb.McmcNB().fit(PATTERNS.iloc[[4, 2]], ["ill", "well"], unlabelled=UNLABELLED)


def test_exchangeable_classes_raise_before_sampling(monkeypatch):
    monkeypatch.setattr(nuts, "run_sampler", None)
    with pytest.raises(ValueError, match=r"probability 50%.*feature_prior="):
        bnb.McmcNB(class_alpha={"ill": 1, "well": 1}).fit(UNLABELLED, None)


def test_strongyloides_posterior_matches_a_gibbs_sampler():
    """Joseph, Gyorkos and Coupal (1995), against an independent Gibbs sampler."""
    results = pd.DataFrame({"stool": [True, False, True, False], "serology": [True, True, False, False]})
    priors = {
        "stool": {"infected": Beta(4.44, 13.31), "clear": Beta(3.75, 71.25)},
        "serology": {"infected": Beta(21.96, 5.49), "clear": Beta(1.76, 4.1)},
    }
    model = bnb.McmcNB(class_alpha={"infected": 1, "clear": 1}, feature_prior=priors, draws=3000)
    posterior = model.fit(results, None, sample_weight=[38, 87, 2, 35]).trace_["posterior"]
    positive = posterior["bernoulli_probability"]
    draws = [posterior["class_share"].sel({"class": "infected"})]
    for assay in results:
        positive_rate = positive.sel(bernoulli_feature=assay)
        draws += [positive_rate.sel({"class": "infected"}), 1 - positive_rate.sel({"class": "clear"})]
    median, *bounds = np.transpose([np.quantile(values, [0.5, 0.025, 0.975]) for values in draws])
    assert_allclose(median, [0.773, 0.305, 0.960, 0.888, 0.698], atol=0.015)
    assert_allclose(
        bounds, [[0.519, 0.223, 0.907, 0.792, 0.373], [0.924, 0.429, 0.989, 0.954, 0.955]], atol=0.03
    )


def test_unlabelled_rows_are_a_mixture_with_a_term_for_each_distinct_row(monkeypatch, rng):
    rows = pd.DataFrame(
        {"x": [0.5, np.nan, 2], "n": [1, 4, np.nan], "c": ["a", None, "b"], "w": [1, 0, 2], "v": [0, 0, 3]}
    )
    families = {"x": "gaussian", "n": "poisson", "c": "categorical", "w": "multinomial", "v": "multinomial"}
    model = bnb.McmcNB(families=families, feature_prior=[NormalInverseGamma(0, 1, 1, 1), Gamma(1, 1)])
    pymc_model = capture_pymc_model(
        monkeypatch, model, rows.iloc[[0, 2]], [0, 1], unlabelled=rows.iloc[[0] * 500 + [1, 2, 2]]
    )
    class_prior = rng.dirichlet([2, 2])
    level = rng.dirichlet([2, 2], 2)
    words = rng.dirichlet([2, 2], 2)
    mean, variance, rate = rng.uniform(1, 2, (3, 2, 1))
    values = class_prior, level, variance, mean, rate, words
    untransformed = remove_value_transforms(pymc_model)
    terms = untransformed.compile_logp(untransformed.potentials, sum=False, mode="FAST_COMPILE")
    log_likelihoods = [
        stats.norm.logpdf(rows["x"], mean, variance**0.5),
        stats.poisson.logpmf(rows["n"], rate),
        np.log(level)[:, [0, 0, 1]] * [1, 0, 1],
        stats.binom.logpmf(rows["v"], rows["v"] + rows["w"], words[:, 1:]),
    ]
    expected = logsumexp(np.log(class_prior)[:, None] + np.nansum(log_likelihoods, axis=0), axis=0) * [
        500,
        1,
        2,
    ]
    assert_allclose(
        np.sort(terms(dict(zip(map(str, pymc_model.free_RVs), values, strict=True)))[0]), np.sort(expected)
    )


def test_default_options_sample_the_uncalibrated_model(monkeypatch, rng):
    X = pd.DataFrame({"x": rng.normal(size=50), "c": rng.choice(list("abc"), 50)})
    y = rng.integers(2, size=50)
    models = (
        capture_pymc_model(monkeypatch, bnb.McmcNB(), X, y),
        bnb.NaiveBayes(calibrate=False).fit(X, y).to_pymc(),
    )
    point = {name: rng.normal(size=values.shape) for name, values in models[0].initial_point().items()}
    first, second = (pymc_model.compile_logp(mode="FAST_COMPILE")(point) for pymc_model in models)
    assert first == pytest.approx(second)


def test_invalid_arguments_raise_descriptive_errors(monkeypatch):
    monkeypatch.setattr(sampling, "sample_study", None)
    X = PATTERNS.assign(site=["p", "q"] * 4)
    y = [0, 0, 1, 1] * 2
    for model, data, message in [
        (bnb.McmcNB(), (X, None), "name the classes in class_alpha"),
        (bnb.McmcNB(draws=10), (X, y), "at least 100"),
        (bnb.McmcNB(pool_by="ward"), (X, y), "pool_by must name one column"),
        (bnb.McmcNB(pool_by="site"), (X.assign(site="p"), y), "one site"),
        (bnb.McmcNB(pool_by="site"), (X.assign(site=["p", "q", None, "q"] * 2), y), "2 row.*row 2"),
        (bnb.McmcNB(families="multinomial"), (np.ones((8, 20_000)), y), "40,000 parameters"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    with pytest.raises(TypeError, match="closed form"):
        bnb.compare_priors(bnb.McmcNB(), X, y, [1, 2])


def test_default_effects_of_labelled_rows_equal_the_closed_form(rng):
    X = pd.DataFrame(rng.random((60, 2)) < 0.3)
    y = np.arange(60) < 10
    model = bnb.McmcNB().fit(X, y)
    pd.testing.assert_frame_equal(model.feature_effects(), bnb.BernoulliNB().fit(X, y).feature_effects())
    assert model.feature_effects(prior="model")["p_depends"].isna().all()
