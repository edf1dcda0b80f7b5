"""`explain`: terms sum to the log odds, and their values and intervals match the oracles."""

import numpy as np
import oracles
import pandas as pd
import pytest
from scipy import sparse

import bayes_nb as bnb


def assert_terms_sum_to_log_odds(model, X, **pair):
    terms = model.explain(X, **pair)
    log_proba = pd.DataFrame(model.predict_log_proba(X), columns=model.classes_)
    rows = terms.groupby("row", sort=False)
    compared = zip(log_proba.index, rows["class"].first(), rows["against"].first(), strict=True)
    expected = [log_proba.loc[i, first] - log_proba.loc[i, second] for i, first, second in compared]
    np.testing.assert_allclose(rows["log_odds"].sum(skipna=False), expected, atol=1e-9)
    assert (terms["lower"] <= terms["upper"]).all()
    assert (rows["feature"].first() == "(prior)").all()
    if model.calibrate:
        assert_terms_match_logits(model, X, terms, log_proba.to_numpy())
    return terms


def assert_terms_match_logits(model, X, terms, log_proba):
    """Check the other terms against the logits before label noise, as the last term is a remainder."""
    calibration = model.fit_.hyperparameters.calibration
    has_offset = terms[terms["feature"] == "(calibration)"]["log_odds"].to_numpy() != 0
    offsets = np.outer(has_offset, calibration.coefficients.values[0])
    logits = np.log(np.exp(log_proba) - calibration.noise_rate * model.class_prior_) - offsets
    rows = terms[~terms["feature"].isin(["(calibration)", "(limit on certainty)"])].groupby("row", sort=False)
    first, second = (
        logits[np.arange(len(logits)), np.searchsorted(model.classes_, rows[side].first())]
        for side in ("class", "against")
    )
    np.testing.assert_allclose(rows["log_odds"].sum(), first - second, atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"predictive": "mean"}, {"calibrate": True}], ids=str)
@pytest.mark.parametrize("width", [4, 300])
def test_terms_sum_to_the_log_odds(family, rng, settings, width):
    X, y = family.generate_data(rng, 60, width, missing=0.1)
    model = family.create_model(width, **settings).fit(X, rng.permutation(y))
    for pair in [{}, {"of": 2}, {"against": 0}, {"of": 2, "against": 1}]:
        terms = assert_terms_sum_to_log_odds(model, X[:6], **pair)
    feature_terms = terms[terms["feature"].isin(range(width))]
    np.testing.assert_array_equal(
        feature_terms["value"].astype(float), X[feature_terms["row"], feature_terms["feature"].astype(int)]
    )


@pytest.mark.parametrize("width", [4, 300])
@pytest.mark.parametrize("calibrate", [False, True])
def test_sparse_rows_are_explained_like_dense_ones(sparse_family, rng, width, calibrate):
    X, y = sparse_family.generate_data(rng, 40, width)
    model = sparse_family.create_model(width, calibrate=calibrate).fit(
        sparse.csr_array(X), rng.permutation(y)
    )
    pd.testing.assert_frame_equal(
        assert_terms_sum_to_log_odds(model, sparse.csr_array(X[:5])), model.explain(X[:5])
    )


@pytest.fixture
def table(rng):
    first, second = rng.random((2, 300)) < 0.5
    y = np.where((first ^ second) ^ (rng.random(300) < 0.15), "odd", "even")
    odd = y == "odd"
    X = pd.DataFrame({
        "first": first,
        "second": np.where(second, "up", "down"),
        "size": rng.normal(odd / 2, 1),
        "price": rng.lognormal(odd / 2, 2) * (rng.random(300) < 0.7),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=300), "D"),
        "note": [" ".join(rng.choice(list("abcdefg")[k : k + 6], 3)) for k in odd.astype(int)],
    })  # fmt: skip
    return X, y


@pytest.mark.parametrize("settings", [{"calibrate": False}, {}, {"interactions": True}], ids=str)
def test_missing_and_unseen_values_of_a_mixed_table_contribute_zero(table, settings):
    X, y = table
    model = bnb.NaiveBayes(families={"note": "text", "price": "lognormal"}, **settings).fit(X, y)
    new = X[:3].assign(second=["up", "sideways", None], size=[0.5, 1.0, np.nan], note=["a b", "zebra", None])
    terms = assert_terms_sum_to_log_odds(model, new.set_axis(["p", "q", "r"]))
    indexed_terms = terms.set_index(["row", "feature"]).sort_index()
    numbers = indexed_terms[["log_odds", "lower", "upper"]]
    # The calibration's decorrelated view fills in a missing measurement from the others.
    for skipped in ["second"] if model.calibrate else ["second", "size"]:
        assert (numbers.loc[[("r", skipped)]] == 0).all(axis=None)
    assert indexed_terms.loc[[("q", "second")], ["value", "log_odds"]].to_numpy().tolist() == [
        ["sideways", 0]
    ]
    assert indexed_terms.loc[[("q", "note")], ["value", "log_odds"]].to_numpy().tolist() == [
        ["(unseen words)", 0]
    ]
    assert indexed_terms.loc[[("p", "price")], "value"].tolist() == [X["price"][0]]
    assert set(indexed_terms.loc[[("p", "note")], "value"]) == {"a", "b", "a b"}
    if model.interactions:
        largest = terms.query("row == 'p' and feature != 'note' and feature != '(prior)'").iloc[0]
        assert set(largest["feature"].split(" × ")) == {"first", "second"}


@pytest.mark.parametrize("calibrate", [False, True])
def test_text_terms_show_word_counts(table, calibrate):
    model = bnb.TextNB(calibrate=calibrate).fit(table[0]["note"], table[1])
    terms = assert_terms_sum_to_log_odds(model, ["a b", "g zebra"])
    assert terms.set_index("feature").loc[["a", "b", "a b", "g"], "value"].tolist() == [1] * 4
    empty_terms = model.explain(["", None])
    np.testing.assert_allclose(empty_terms["log_odds"][empty_terms["feature"] != "(prior)"], 0, atol=1e-12)


def test_rows_keep_their_order_across_chunks(rng):
    X = rng.poisson(1, (400, 60))
    y = rng.integers(3, size=400)
    model = bnb.PoissonNB().fit(X, y)
    terms = assert_terms_sum_to_log_odds(model, X)
    np.testing.assert_array_equal(terms["row"], np.repeat(np.arange(400), 61))
    np.testing.assert_array_equal(terms["class"][::61], model.predict(X))


@pytest.mark.parametrize("predictive", ["exact", "mean"])
def test_intervals_match_oracle_draws(family, rng, predictive):
    X, y = family.generate_data(rng, 41, 3)
    x = X[0]
    X = X[1:]
    y = y[1:]
    posterior = family.create_reference(3, 3).condition_on(X, y)
    counts = rng.multinomial(40_000, posterior.proba(x[None])[0])
    given_row = [posterior.condition_on(x[None], [k]).draw(rng, count) for k, count in enumerate(counts)]
    terms = family.create_model(3, predictive=predictive).fit(X, y).explain([x], of=1, against=0, prob=0.8)

    def compute_term_draws(feature, class_priors, class_parameters):
        if feature == "(prior)":
            return np.log(class_priors[:, 1] / class_priors[:, 0])
        isolated_row = np.where(
            np.arange(3) == feature, x, 0 if isinstance(family.oracle, oracles.Multinomial) else np.nan
        )
        return family.oracle.log_likelihood(class_parameters[1], isolated_row) - family.oracle.log_likelihood(
            class_parameters[0], isolated_row
        )

    for term in terms.query("feature != '(length)'").itertuples():
        draws = np.concatenate([compute_term_draws(term.feature, *parameters) for parameters in given_row])
        assert [(draws < term.lower).mean(), (draws > term.upper).mean()] == pytest.approx(
            [0.1, 0.1], abs=0.025
        )


def test_uncalibrated_word_terms_equal_log_likelihood_ratios():
    model = bnb.TextNB(
        tokenizer=bnb.Tokenizer.tweets(), alpha=1, class_alpha=0, predictive="mean", calibrate=False
    )
    model.fit(["Great, great day!", "good day @you", "great", "Bad day http://t.co/x"], [1, 1, 1, 0])
    lambdas = {"great": np.log((4 / 10) / (1 / 6)), "bad": np.log((1 / 10) / (2 / 6))}
    terms = model.explain(["great great bad"], of=1).set_index("feature")
    expected = {"(prior)": np.log(3), "great": 2 * lambdas["great"], "bad": lambdas["bad"]}
    assert terms["log_odds"].to_dict() == pytest.approx(expected)
    assert terms["value"][1:].to_dict() == {"great": 2, "bad": 1}
    assert model.feature_effects(prior="model").set_index("feature")["log_ratio"][
        list(lambdas)
    ].to_dict() == pytest.approx(lambdas)


@pytest.mark.parametrize("calibrate", [False, True])
def test_zero_class_prior_makes_only_the_prior_term_infinite(rng, calibrate):
    X = rng.poisson(2, (30, 3))
    y = np.arange(30) % 2
    terms = bnb.MultinomialNB(class_prior=[1, 0], calibrate=calibrate).fit(X, y).explain(X[:1])
    assert terms["log_odds"][0] == np.inf
    assert np.isfinite(terms[["log_odds", "lower", "upper"]][1:]).all(axis=None)


def test_label_noise_term_is_separate_from_the_offset():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(10 * y[:, None], size=(200, 3))
    terms = bnb.NaiveBayes().fit(X, y).explain(X[:1]).set_index("feature")["log_odds"]
    assert abs(terms["(calibration)"]) < 1
    assert terms["(limit on certainty)"] < -3
