"""Jelinek-Mercer, Witten-Bell and absolute discounting, against hand calculation, NLTK and refits."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import bayes_nb as bnb
from bayes_nb import priors

NAMES = ["jelinek_mercer", "witten_bell", "absolute_discount"]
RULES = [*NAMES, "m_estimate", priors.MEstimate(3), priors.AbsoluteDiscount(1)]


def make_texts(rng, count=24):
    y = np.arange(count) % 3
    words = [rng.zipf(1.6, rng.integers(1, 9)) * (1 + label * rng.integers(2)) for label in y]
    return np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object), y


def make_table(rng, count=24):
    y = np.arange(count) % 3
    values = rng.zipf(1.8, (count, 3)) + y[:, None]
    return pd.DataFrame(values.astype(str), columns=list("abc")).mask(rng.random((count, 3)) < 0.15), y


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (priors.JelinekMercer(0.2), [[0.66, 0.26, 0.08], [0.06, 0.32666666667, 0.61333333333]]),
        ("witten_bell", [[3.6 / 6, 1.6 / 6, 0.8 / 6], [0.6 / 8, 2.6 / 8, 4.8 / 8]]),
        (priors.AbsoluteDiscount(0.5), [[2.8 / 4, 0.8 / 4, 0.4 / 4], [0.3 / 6, 1.8 / 6, 3.9 / 6]]),
    ],
    ids=str,
)
def test_probabilities_match_hand_calculation(alpha, expected):
    """The pooled frequencies are 0.3, 0.3 and 0.4, and each class has two distinct words."""
    model = bnb.MultinomialNB(alpha=alpha).fit([[3, 1, 0], [0, 2, 4]], [0, 1])
    assert_allclose(np.exp(model.feature_log_prob_), expected)
    assert_allclose(model.feature_count_, [[3, 1, 0], [0, 2, 4]])


@pytest.mark.parametrize("alpha", ["witten_bell", "absolute_discount"])
def test_probabilities_match_nltk_with_the_class_as_context(alpha, rng):
    from nltk import lm

    texts, y = make_texts(rng)
    pairs = [(f"class{label}", word) for text, label in zip(texts, y, strict=True) for word in text.split()]
    model_type = lm.WittenBellInterpolated if alpha == "witten_bell" else lm.AbsoluteDiscountingInterpolated
    reference = model_type(order=2, vocabulary=lm.Vocabulary(Counter(sum(pairs, ()))))
    reference.fit([[pair, pair[1:]] for pair in pairs])
    model = bnb.TextNB(alpha=alpha, tokenizer=str.split, calibrate=False).fit(texts, y)
    for word, index in model.vocabulary_.items():
        expected = [reference.score(word, [f"class{label}"]) for label in range(3)]
        assert_allclose(np.exp(model.feature_log_prob_[:, index]), expected)


def make_case(name, rng):
    if name.startswith("text"):
        tokenizer = bnb.Tokenizer(word_ngrams=(1, 1), min_count=2 if name == "text with min_count" else 1)
        return bnb.TextNB(tokenizer=tokenizer, calibrate=False), *make_texts(rng, 12)
    if name == "categories":
        return bnb.CategoricalNB(), *make_table(rng, 12)
    y = np.arange(12) % 3
    if name == "counts":
        return bnb.MultinomialNB(predictive="mean"), rng.poisson(0.3, (12, 9)), y
    if name == "binary":
        return bnb.BernoulliNB(), np.where(rng.random((12, 6)) < 0.1, np.nan, rng.random((12, 6)) < 0.2), y
    return bnb.BernoulliNB(), sparse.csr_array(1.0 * (rng.random((12, 300)) < 0.05)), y


@pytest.mark.parametrize("alpha", RULES, ids=str)
@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize(
    "name", ["text", "text with min_count", "categories", "counts", "binary", "sparse binary"]
)
def test_leave_one_out_equals_refits(name, group_size, alpha, rng):
    model, X, y = make_case(name, rng)
    model.set_params(alpha=alpha, repeats="frequencies")
    groups = np.arange(len(y)) // group_size
    expected = [
        clone(model).fit(X[groups != group], y[groups != group]).predict_proba(X[groups == group])
        for group in np.unique(groups)
    ]
    actual = model.fit(X, y).loo_proba(X, y, groups=groups if group_size > 1 else None)
    assert_allclose(actual, np.vstack(expected), atol=1e-9)


@pytest.mark.parametrize("alpha", NAMES)
def test_merged_and_loaded_models_equal_one_fit(alpha, rng, tmp_path):
    texts, y = make_texts(rng)
    model = bnb.TextNB(alpha=alpha, calibrate=False)
    clone(model).fit(texts[:10], y[:10]).save(tmp_path / "part.bnb")
    merged = bnb.load(tmp_path / "part.bnb").merge(clone(model).fit(texts[10:], y[10:]))
    assert_allclose(merged.predict_proba(texts), model.fit(texts, y).predict_proba(texts))


@pytest.mark.parametrize("alpha", NAMES)
def test_draws_average_to_the_prediction_and_unseen_words_widen_them(alpha, rng):
    texts, y = make_texts(rng)
    model = bnb.TextNB(alpha=alpha, tokenizer=str.split, calibrate=False).fit(texts, y)
    draws = model.predict_draws(["w1 w2", "w1 w2 unseen"], 4000)
    assert_allclose(draws.mean(axis=0)[0], model.predict_proba(["w1 w2"])[0], atol=0.015)
    assert (draws.std(axis=0)[1] > draws.std(axis=0)[0]).all()


@pytest.mark.parametrize("alpha", NAMES)
def test_calibrated_model_beats_the_class_prior_on_new_rows(alpha, rng):
    table, y = make_table(rng, 300)
    X = table.radd("level ").assign(flag=rng.random(300) < 0.02, text=make_texts(rng, 300)[0])
    model = bnb.NaiveBayes(alpha=alpha, families={"text": "text"}).fit(X[:150], y[:150])
    assert -np.log(model.predict_proba(X[150:])[np.arange(150), y[150:]]).mean() < 0.5 * np.log(3)


@pytest.mark.parametrize("alpha", NAMES)
def test_there_is_no_marginal_likelihood_to_rank(alpha, rng):
    X, y = make_table(rng)
    with pytest.raises(ValueError, match="no marginal likelihood"):
        bnb.CategoricalNB(alpha=alpha).fit(X, y).log_marginal_likelihood()
    table = bnb.compare_priors(bnb.CategoricalNB(), X, y, [alpha, "laplace"]).table
    assert table["log_marginal_likelihood"].isna().to_dict() == {alpha: True, "laplace": False}


def test_pymc_model_has_the_pseudo_counts_unless_they_are_negative():
    X = [[3, 1, 0], [0, 2, 4]]
    variable = bnb.MultinomialNB(alpha="witten_bell").fit(X, [0, 1]).to_pymc()["multinomial_probability"]
    assert_allclose(variable.owner.inputs[-1].eval(mode="FAST_COMPILE"), [[0.6, 0.6, 0.8]] * 2)
    with pytest.raises(ValueError, match="negative pseudo-counts"):
        bnb.MultinomialNB(alpha="absolute_discount").fit(X, [0, 1]).to_pymc()


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: priors.JelinekMercer(1), "weight must be less than 1"),
        (lambda: priors.JelinekMercer(0), "weight must be positive"),
        (lambda: priors.AbsoluteDiscount(1.5), "discount must be at most 1"),
        (
            lambda: bnb.MultinomialNB(alpha="witten_bell", feature_prior={0: 2}).fit(np.eye(2), [0, 1]),
            "Witten-Bell sets the pseudo-counts of all levels",
        ),
    ],
)
def test_invalid_parameters_raise_value_error(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
