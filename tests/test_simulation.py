"""Simulated rows, predictive checks, and the search for dependent pairs."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import clone

import bayes_nb as bnb


def compute_posterior_moments(model):
    posterior = model.sample_posterior(500)["posterior"].to_dataset()
    return posterior.mean(["chain", "draw"]), posterior.std(["chain", "draw"])


def test_a_refit_recovers_the_parameters(family, rng):
    model = family.create_model(3).fit(*family.generate_data(rng, 2000, 3))
    X, y = model.simulate(20_000)
    (mean, sd) = compute_posterior_moments(model)
    (new_mean, new_sd) = compute_posterior_moments(clone(model).fit(X, y))
    assert X.shape == (20_000, 3)
    for name, difference in (abs(new_mean - mean) / np.hypot(sd, new_sd)).items():
        assert difference.max() < 4, name


@pytest.mark.parametrize("prior", [False, True])
def test_rows_follow_the_predictive_and_share_one_draw(family, rng, prior):
    X, y = family.generate_data(rng, 8, 2, n_classes=2)
    model = family.create_model(2).fit(X, y)
    reference = family.create_reference(2, 2)
    reference = reference if prior else reference.condition_on(X, y)
    actual = []
    expected = []
    for seed in range(200):
        rows, labels = model.simulate(20, prior=prior, length=6.5, random_state=seed)
        actual.append((rows.toarray() if sparse.issparse(rows) else rows.astype(float), labels))
        drawn = reference.draw(rng, 1)
        labels = rng.choice(2, 20, p=drawn[0][0])
        expected.append((reference.simulate(drawn, labels, rng), labels))
    for statistic in (lambda X, y: y.mean(), lambda X, y: X[:, 0].mean(), lambda X, y: X[:, 1] @ y):
        assert (
            stats.ks_2samp(*([statistic(*sample) for sample in runs] for runs in (actual, expected))).pvalue
            > 0.001
        )


@pytest.fixture
def table(rng):
    y = rng.choice(["NA", "<b>"], 600, p=[0.7, 0.3])
    k = y == "<b>"
    X = pd.DataFrame({
        "class": rng.random(600) < 0.3 + 0.4 * k,
        "chain": np.array(["x", "y", "z"])[rng.binomial(2, 0.3 + 0.3 * k)],
        "km/h": np.where(rng.random(600) < 0.1, np.nan, rng.normal(3 + 2 * k)),
        "calls": rng.poisson(1 + 2 * k),
        "gain": rng.lognormal(k) * rng.choice([-1, 0, 1], 600, p=[0.1, 0.3, 0.6]),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.normal(100 * k, 30), "D"),
        "note": [" ".join(rng.choice(list("abcdefg")[j : j + 5], rng.integers(1, 9))) for j in 2 * k],
        "empty": np.nan,
    })  # fmt: skip
    families = {
        "calls": "poisson",
        "gain": "lognormal",
        "note": "text",
        "km/h": "gaussian",
        "empty": "gaussian",
    }
    return bnb.NaiveBayes(families=families, tokenizer=str.split, alpha=1, calibrate=False).fit(X, y), X, y


def test_simulated_table_has_the_training_columns_and_means(table):
    model, X, y = table
    new, labels = model.simulate(5000)
    assert new.columns.tolist() == X.columns.tolist()
    assert new["empty"].isna().all()

    def extract_features(rows):
        return pd.DataFrame({
            "class": rows["class"].astype(float),
            "x": rows["chain"] == "x",
            "km/h": rows["km/h"],
            "calls": rows["calls"],
            "sign": np.sign(rows["gain"]),
            "magnitude": np.log(rows["gain"].abs().where(rows["gain"] != 0)),
            "day": (rows["day"] - pd.Timestamp("2020-01-01")).dt.days,
            "word": rows["note"].str.count("c"),
        })  # fmt: skip

    old = extract_features(X).groupby(y)
    assert ((extract_features(new).groupby(labels).mean() - old.mean()).abs() < 4 * old.sem()).all(axis=None)


def test_texts_have_the_requested_length_and_follow_the_seed():
    model = bnb.TextNB(tokenizer=str.split, alpha=1, calibrate=False).fit(["a b", "c"], [0, 1])
    texts, _ = model.simulate(1000, length=7)
    assert np.mean([len(text.split()) for text in texts]) == pytest.approx(7, abs=0.3)
    assert texts == model.simulate(1000, length=7)[0] != model.simulate(1000, length=7, random_state=1)[0]
    for invalid in (-1, 1e12, "long"):
        with pytest.raises(ValueError, match="length must be"):
            model.simulate(length=invalid)


def test_replicates_keep_features_labels_and_missing_values(table):
    model, X, y = table
    tree = model.predictive_check(X, y, draws=50)
    observed = tree["observed_data"]
    replicas = tree["posterior_predictive"]
    assert set(tree.children) == {"observed_data", "posterior_predictive", "prior_predictive"}
    np.testing.assert_array_equal(observed["km∕h"], X["km/h"])
    assert observed["km∕h"].attrs["feature"] == "km/h"
    np.testing.assert_array_equal(observed["chain #2"], np.searchsorted(["x", "y", "z"], X["chain"]))
    assert (replicas["km∕h"].isnull() == observed["km∕h"].isnull()).all()
    for name, values in observed.data_vars.items():
        means = values.groupby("class").mean()
        drawn = replicas[name].groupby("class").mean()
        if name != "label":
            difference = abs(means - drawn.mean(["chain", "draw"]))
            assert (difference <= 0.01 + drawn.std(["chain", "draw"])).all(), name
    mean_labels = replicas["label"].mean(["chain", "draw"])
    assert np.abs(mean_labels - model.predict_proba(X)[:, 1]).mean() < 0.03


def test_a_predictive_check_shows_a_wrong_family(rng):
    X = rng.negative_binomial(1, 0.1, (200, 1))
    y = rng.integers(2, size=200)
    tree = bnb.PoissonNB().fit(X, y).predictive_check(X, y)
    assert tree["posterior_predictive"]["0"].var("row").max() < X.var() / 3


def test_arviz_plots_and_saves_a_predictive_check(table, tmp_path):
    model, X, y = table
    tree = model.predictive_check(X[:100], y[:100], draws=20)
    plt.switch_backend("agg")
    for plot in (
        az.plot_ppc_dist(tree, num_samples=3),
        az.plot_ppc_rootogram(tree, var_names="chain #2"),
        az.plot_ppc_pava(tree, var_names="label"),
    ):
        assert any(axes.has_data() for axes in plot.viz["figure"].item().axes)
    (axes,) = (
        az.plot_ppc_dist(tree, var_names="km∕h", group="prior_predictive", num_samples=5)
        .viz["figure"]
        .item()
        .axes
    )
    assert np.ptp(axes.get_xlim()) < 12 * (X["km/h"].max() - X["km/h"].min())
    plt.close("all")
    for data_tree in (tree, model.sample_posterior(10, prior=True)):
        data_tree.to_netcdf(tmp_path / "tree.nc")
        with az.from_netcdf(tmp_path / "tree.nc") as saved:
            assert saved.equals(data_tree)


def test_independent_columns_are_not_significant(table):
    model, X, y = table
    assert model.check_independence(X, y)["p_value"].min() > 0.05


def test_independent_features_of_any_family_are_not_significant(family, rng):
    X, y = family.generate_data(rng, 500, 12, missing=0.05)
    for rows in np.arange(500), np.arange(500).repeat(5):  # also with duplicate rows
        assert family.create_model(12).fit(X, y).check_independence(X[rows], y[rows])["p_value"].min() > 0.05


def test_a_planted_pair_is_found_with_its_information(rng):
    y = rng.integers(2, size=4000)
    X = pd.DataFrame(rng.random((4000, 6)) < 0.5, columns=list("abcdef"))
    X["e"] = X["b"] ^ (rng.random(4000) < 0.2)
    X["a"], X["f"] = (y ^ (rng.random(4000) < 0.05) for _ in range(2))  # conditionally independent
    pairs = bnb.BernoulliNB().fit(X, y).check_independence(X, y, top=3)
    assert pairs.loc[0, ["first", "second"]].tolist() == ["b", "e"]
    assert pairs["information"][0] == pytest.approx(np.log(2) - stats.entropy([0.2, 0.8]), abs=0.02)
    assert (pairs["p_value"] < 0.05).tolist() == [True, False, False]


def test_a_pair_of_different_families_is_found(table, rng):
    model, X, y = table
    X = X.assign(calls=rng.poisson(np.where(X["chain"] == "x", 1, 4)))
    pairs = clone(model).fit(X, y).check_independence(X, y)
    assert set(pairs.loc[0, ["first", "second"]]) == {"calls", "chain"}


def test_document_length_does_not_count_as_dependence(rng):
    y = rng.integers(2, size=2000)
    X = rng.multinomial(rng.geometric(0.03, 2000), rng.dirichlet(np.ones(30), 2)[y])
    assert bnb.MultinomialNB().fit(X, y).check_independence(X, y)["p_value"].min() > 0.05
    phrase = np.column_stack([X, *[rng.random(2000) < 0.1] * 2])
    pairs = bnb.MultinomialNB().fit(phrase, y).check_independence(phrase, y)
    assert pairs.loc[0, ["first", "second"]].tolist() == [30, 31]
    assert pairs["p_value"][0] < 1e-6
