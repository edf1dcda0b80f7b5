"""Named, informative and data-dependent priors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb import priors

# The classes count the words (3, 1, 0, 0) and (0, 2, 2, 0) times.
WORD_COUNTS = pd.DataFrame([[2, 1, 0, 0], [1, 0, 0, 0], [0, 2, 2, 0]], columns=list("abcd"))
COUNTS = np.array([[3, 1, 0, 0], [0, 2, 2, 0]])
LABELS = ["x", "x", "y"]
TABLE = pd.DataFrame({"size": ["s", "m", "l"], "open": ["no", "yes", "yes"]})
UNIGRAM_TOKENIZER = bnb.Tokenizer(word_ngrams=(1, 1))


def assert_normalized_counts(log_probability, counts):
    counts = np.asarray(counts, dtype=float)
    assert_allclose(np.exp(log_probability), counts / counts.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("alpha", "pseudo_counts"),
    [
        ("haldane", 0),
        ("perks", 1 / 4),
        ("jeffreys", 1 / 2),
        ("Laplace", 1),
        (priors.Jeffreys(), 1 / 2),
        (priors.Lidstone(0.3), 0.3),
        (np.float32(2), 2),
        ([1, 2, 3, 0], np.array([1, 2, 3, 0])),
        ("m-estimate", 4 * np.array([3, 3, 2, 0.5]) / 8.5),
        (priors.MEstimate(17), np.array([6, 6, 4, 1])),
        (priors.Informative({"b": 5, "d": 1, "other": 9}), np.array([1, 6, 1, 2])),
        (priors.Informative(pd.Series({"b": 5, "d": 1}), strength=5), np.array([1, 6, 1, 2]) / 2),
        (priors.Informative([4, 0, 1, 0], smoothing=0.5), np.array([4.5, 0.5, 1.5, 0.5])),
        (priors.Informative([[1, 0, 0, 0], [0, 0, 0, 7]]), np.array([[2, 1, 1, 1], [1, 1, 1, 8]])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_prior_adds_its_pseudo_counts(alpha, pseudo_counts):
    assert_normalized_counts(
        bnb.MultinomialNB(alpha=alpha).fit(WORD_COUNTS, LABELS).feature_log_prob_, COUNTS + pseudo_counts
    )


@pytest.mark.parametrize(
    ("alpha", "size_pseudo_counts", "open_pseudo_counts"),
    [
        ("perks", 1 / 3, 1 / 2),
        (priors.MEstimate(6), 2, [2, 4]),
        (priors.Informative({"size": {"l": 3}}), [4, 1, 1], 1),
        (priors.Informative({"size": {"l": 3}, "open": {"no": 2}}, strength=12), [8, 2, 2], [9, 3]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pseudo_counts_are_computed_per_column(alpha, size_pseudo_counts, open_pseudo_counts):
    size, is_open = bnb.CategoricalNB(alpha=alpha).fit(TABLE, LABELS).feature_log_prob_
    assert_normalized_counts(size, np.array([[0, 1, 1], [1, 0, 0]]) + size_pseudo_counts)
    assert_normalized_counts(is_open, np.array([[1, 1], [0, 1]]) + open_pseudo_counts)


def test_beta_prior_distinguishes_present_from_absent():
    model = bnb.BernoulliNB(alpha=priors.Beta(present=[1, 2], absent=7)).fit([[1, 0], [1, 1], [0, 0]], LABELS)
    assert_allclose(np.exp(model.feature_log_prob_), [[3 / 10, 3 / 11], [1 / 9, 2 / 10]])
    with pytest.raises(ValueError, match="two levels"):
        bnb.CategoricalNB(alpha=priors.Beta(1, 2)).fit(TABLE, LABELS)


@pytest.mark.parametrize("estimator", [bnb.BernoulliNB, bnb.CategoricalNB, bnb.MultinomialNB])
@pytest.mark.parametrize("as_table", [False, True])
def test_an_earlier_model_as_the_prior_equals_one_fit_on_both(estimator, as_table, rng):
    frame = pd.DataFrame(rng.integers(3, size=(80, 3)), columns=list("abc"))
    y = rng.choice(["x", "y"], 80, p=[0.7, 0.3])
    shuffled = frame[["c", "a", "b"]]
    earlier = estimator().fit(shuffled[:40], y[:40])
    prior = priors.Informative(earlier.feature_counts() if as_table else earlier)
    later = estimator(alpha=prior, fit_prior=False).fit(frame[40:], y[40:])
    assert_allclose(later.predict_proba(frame), estimator(fit_prior=False).fit(frame, y).predict_proba(frame))


def test_class_absent_from_earlier_model_gets_pooled_counts():
    prior = priors.Informative(bnb.MultinomialNB().fit(WORD_COUNTS, LABELS))
    model = bnb.MultinomialNB(alpha=prior).fit(0 * WORD_COUNTS, ["y", "z", "z"])
    assert_normalized_counts(model.feature_log_prob_, [COUNTS[1] + 1, COUNTS.sum(axis=0) + 1])


def test_informative_prior_is_unaffected_by_updates_to_its_source():
    earlier = bnb.MultinomialNB().fit(WORD_COUNTS, LABELS)
    prior = priors.Informative(earlier)
    earlier.partial_fit(WORD_COUNTS, LABELS)
    assert_normalized_counts(
        bnb.MultinomialNB(alpha=prior).fit(WORD_COUNTS, LABELS).feature_log_prob_, 2 * COUNTS + 1
    )


def test_word_count_background_adds_to_text_counts():
    texts = ["good film", "good", "bad film"]
    earlier = bnb.TextNB(tokenizer=UNIGRAM_TOKENIZER).fit(["bad", "good plot", "good"], ["y", "x", "x"])
    for background, pseudo_counts in [({"film": 4, "plot": 9}, [0, 4, 0]), (earlier, [[0, 0, 2], [1, 0, 0]])]:
        model = bnb.TextNB(alpha=priors.Informative(background), tokenizer=UNIGRAM_TOKENIZER, calibrate=False)
        model.fit(texts, LABELS)
        order = [model.vocabulary_[word] for word in ("bad", "film", "good")]
        assert_normalized_counts(
            model.feature_log_prob_[:, order], np.array([[0, 1, 2], [1, 1, 0]]) + pseudo_counts + 1
        )


def test_a_background_may_cover_only_part_of_a_model():
    """The background has no bigram, which calibration scores separately, and no Bernoulli column."""
    texts = bnb.TextNB(alpha=priors.Informative({"good": 5})).fit(["good film", "good", "bad film"], LABELS)
    assert texts.predict(["good"]) == ["x"]
    frame = TABLE.assign(open=[False, True, True])
    prior = priors.Informative({"size": {"l": 3}})
    model = bnb.NaiveBayes(alpha=prior, class_alpha=0, calibrate=False).fit(frame, LABELS)
    joint = np.exp(model.predict_joint_log_proba([["l", True]]))
    assert_allclose(joint, [[2 / 3 * 4 / 8 * 2 / 4, 1 / 3 * 5 / 7 * 2 / 3]])


@pytest.mark.parametrize(
    ("estimator", "background", "message"),
    [
        (bnb.MultinomialNB, {"e": 1}, "none of the model's features"),
        (bnb.CategoricalNB, {"e": {0: 1}}, "none of the model's features"),
        (bnb.BernoulliNB, {"a": 1}, "none of the model's features"),
        (bnb.MultinomialNB, [1, 2], r"expected shape \(1, 4\) or \(2, 4\), got \(1, 2\)"),
    ],
)
def test_mismatched_background_raises_value_error(estimator, background, message):
    with pytest.raises(ValueError, match=message):
        estimator(alpha=priors.Informative(background)).fit(WORD_COUNTS, LABELS)


def test_default_poisson_prior_adds_alpha_events_at_the_column_mean():
    X = [[4], [6], [2]]
    y = [0, 0, 1]
    rate = 3 / (12.5 / 3.5)
    assert_allclose(bnb.PoissonNB(alpha=3).fit(X, y).rate_, [[13 / (2 + rate)], [5 / (1 + rate)]])


def test_default_gaussian_prior_adds_alpha_rows_of_typical_variance(rng):
    """The largest class determines the prior variance, which dominates in a class with one row."""
    X = np.array([*rng.normal(0, 2, 30), *rng.normal(0, 9, 5), 0])[:, None]
    y = np.repeat([0, 1, 2], [30, 5, 1])
    X[-1] = X[:-1].mean()
    for alpha in (1, 10):
        expected = X[:30].var() * alpha / (alpha + 1)
        assert_allclose(bnb.GaussianNB(alpha=alpha).fit(X, y).var_[2], expected, rtol=1e-6)


def test_empirical_bayes_finds_the_highest_marginal_likelihood(rng):
    X = np.array(
        [rng.multinomial(300, probabilities) for probabilities in rng.dirichlet(np.full(60, 0.2), 4)]
    )

    def compute_loss(log_alpha):
        return -stats.dirichlet_multinomial.logpmf(X, np.full(60, np.exp(log_alpha)), 300).sum()

    expected = np.exp(optimize.minimize_scalar(compute_loss, bounds=(-6, 3)).x)
    assert_allclose(bnb.MultinomialNB(alpha="empirical_bayes").fit(X, range(4)).alpha_, expected, rtol=0.01)


@pytest.mark.parametrize("true_alpha", [0.05, 8])
def test_auto_finds_the_true_alpha_on_many_rows(true_alpha, rng):
    y = rng.choice(2, 3000)
    X = rng.multinomial(2 if true_alpha < 1 else 12, rng.dirichlet(np.full(2000, true_alpha), 2)[y])
    chosen = bnb.MultinomialNB(alpha="auto").fit(X, y).alpha_
    assert true_alpha / 4 < chosen < true_alpha * 4


def test_auto_keeps_the_accuracy_of_an_overconfident_model(rng):
    """Repeated words make the model overconfident, so the least log loss is at a huge alpha."""
    y = rng.choice(4, 2060, p=[0.4, 0.2, 0.2, 0.2])
    X = 5 * rng.multinomial(6, rng.dirichlet(np.full(150, 0.5), 4)[y])
    auto, jeffreys, flat = (
        bnb.MultinomialNB(alpha=alpha, predictive="mean").fit(X[:60], y[:60]) for alpha in ("auto", 0.5, 100)
    )
    assert log_loss(y[60:], flat.predict_proba(X[60:])) < log_loss(y[60:], jeffreys.predict_proba(X[60:]))
    assert flat.score(X[60:], y[60:]) < jeffreys.score(X[60:], y[60:]) - 0.05
    assert auto.score(X[60:], y[60:]) > jeffreys.score(X[60:], y[60:]) - 0.02


def test_auto_ignores_rows_that_are_alone_in_their_class():
    assert bnb.MultinomialNB(alpha="auto").fit(np.eye(5), range(5)).alpha_ == 0.5


@pytest.mark.parametrize(
    ("alpha", "expected", "by_column"),
    [
        (2, 2, [2, 2]),
        ("jeffreys", 0.5, [0.5, 0.5]),
        ([1, 4], 2.5, [1, 4]),
        ("perks", 5 / 12, [1 / 3, 1 / 2]),
        ("absolute_discount", 15 / 32, [0.75 * 1.5 / 3, 0.75 * 1.5 / 2]),
    ],
    ids=str,
)
def test_fitted_alpha_is_the_mean_pseudo_count_as_a_float(alpha, expected, by_column):
    model = bnb.CategoricalNB(alpha=alpha).fit(TABLE, LABELS)
    assert type(model.alpha_) is float
    assert_allclose(model.alpha_, expected)
    assert_allclose(model.column_alpha_, by_column)


@pytest.mark.parametrize("settings", [{"alpha": "haldane"}, {"class_alpha": 0}], ids=str)
def test_an_improper_prior_has_no_marginal_likelihood(settings):
    with pytest.raises(ValueError, match="improper"):
        bnb.MultinomialNB(**settings).fit(WORD_COUNTS, LABELS).log_marginal_likelihood()


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: priors.as_prior("uniform"), "Unknown prior 'uniform'.*laplace"),
        (lambda: priors.as_prior(None), "alpha must be"),
        (lambda: priors.as_prior(priors.Gamma(1, 1)), "as feature_prior"),
        (lambda: priors.Lidstone([1, -1]), "alpha must be zero or positive"),
        (lambda: priors.MEstimate([1, 2]), "m must be one number"),
        (lambda: priors.Beta(1, np.inf), "absent must be"),
        (lambda: priors.Informative({"a": -1}), "background must be"),
        (lambda: priors.Informative({"a": 1}, strength=[1, 2]), "strength must be one number"),
        (lambda: priors.Hierarchical(log_sd=0), "log_sd must be positive"),
        (lambda: priors.Gamma(rate=0), "rate must be positive"),
        (lambda: priors.NormalInverseGamma(mean=np.nan), "mean must be finite"),
        (
            lambda: bnb.GaussianNB(feature_prior=priors.Gamma()).fit(WORD_COUNTS, LABELS),
            "feature_prior must be",
        ),
        (lambda: bnb.PoissonNB(feature_prior=priors.Gamma([1, 2])).fit(WORD_COUNTS, LABELS), r"shape \(2,\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_prior_raises_descriptive_error(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


# Priors by name

PATIENTS = pd.DataFrame({
    "fever": [True, True, False, False, False, True],
    "site": ["north", "south", "south", "north", "south", "south"],
    "visits": [3, 5, 0, 1, 2, 1],
    "weight": [70.5, 81.2, 64.0, 58.3, 77.7, 69.1],
})  # fmt: skip
HEALTH = np.array(["ill", "ill", "well", "well", "well", "well"])
FEATURE_PRIOR = {
    "fever": {"ill": priors.Beta(8, 2)},
    "site": priors.Dirichlet({"north": 3}),
    "visits": {"ill": priors.Gamma(12, 3), "well": priors.Gamma(2, 2)},
    "weight": priors.NormalInverseGamma(mean=70, mean_strength=2, sd=9, sd_strength=5),
}


def fit_with_prior(feature_prior, **parameters):
    return bnb.NaiveBayes(feature_prior=feature_prior, **{"alpha": 1, "calibrate": False} | parameters).fit(
        PATIENTS, HEALTH
    )


def test_priors_by_name_give_the_conjugate_predictives():
    def compute_student_density(values):
        n = len(values)
        difference = values.mean() - 70
        squares = 5 * 81 + n * values.var(ddof=0) + 2 * n / (2 + n) * difference**2
        return stats.t.pdf(
            75, 5 + n, 70 + n * difference / (2 + n), np.sqrt(squares / (5 + n) * (3 + n) / (2 + n))
        )

    ill = (
        3
        / 8
        * 10
        / 12
        * 4
        / 6
        * stats.nbinom.pmf(2, 12 + 8, 5 / 6)
        * compute_student_density(PATIENTS["weight"][:2])
    )
    well = (
        5
        / 8
        * 2
        / 6
        * 4
        / 8
        * stats.nbinom.pmf(2, 2 + 4, 6 / 7)
        * compute_student_density(PATIENTS["weight"][2:])
    )
    joint = fit_with_prior(FEATURE_PRIOR).predict_joint_log_proba([[True, "north", 2, 75.0]])
    assert_allclose(np.exp(joint), [[ill, well]])


def test_priors_by_name_are_printed_saved_and_calibrated(tmp_path):
    model = fit_with_prior(FEATURE_PRIOR, alpha="auto", calibrate=True)
    model.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert_allclose(loaded.predict_proba(PATIENTS), model.predict_proba(PATIENTS))
    for fragment in [
        "Beta(8, 2) for ill; Beta(",
        "north: 3",
        "Gamma(12, 3) for ill",
        "mean 70 with weight 2, sd 9 with weight 5",
    ]:
        assert fragment in repr(loaded)


def test_every_estimator_takes_priors_by_name():
    flags = [[1, 0], [1, 1], [0, 0]]
    expected = [[10 / 12, 2 / 4], [1 / 3, 1 / 3]]
    feature_prior = {0: {"x": priors.Beta(8, 2)}}
    assert_allclose(
        np.exp(bnb.BernoulliNB(feature_prior=feature_prior).fit(flags, LABELS).feature_log_prob_), expected
    )
    levels = bnb.CategoricalNB(feature_prior=feature_prior).fit(flags, LABELS).feature_log_prob_
    assert_allclose(np.exp(np.array(levels)[..., 1].T), expected)
    for feature_prior in ({"b": {"y": 9}}, {"text": {"y": priors.Dirichlet({"b": 9})}}):
        pseudo_counts = [[1, 1, 1, 1], [1, 9, 1, 1]]
        assert_normalized_counts(
            bnb.MultinomialNB(feature_prior=feature_prior).fit(WORD_COUNTS, LABELS).feature_log_prob_,
            COUNTS + pseudo_counts,
        )
        text = bnb.TextNB(feature_prior=feature_prior, tokenizer=str.split, alpha=1).fit(
            ["a b", "a", "b"], LABELS
        )
        assert_normalized_counts(text.feature_log_prob_, np.array([[3, 2], [1, 10]]))
    rates = (
        bnb.PoissonNB(feature_prior={"visits": FEATURE_PRIOR["visits"]})
        .fit(PATIENTS[["visits"]], HEALTH)
        .rate_
    )
    assert_allclose(rates, [[20 / 5], [6 / 6]])


@pytest.mark.parametrize(
    ("feature_prior", "message"),
    [
        ({"fevr": priors.Beta(1, 2)}, "column 'fevr'.*Is 'fever' meant"),
        ({"fever": {"Ill": priors.Beta(1, 2)}}, "class 'Ill'.*Is 'ill' meant"),
        ({"site": priors.Dirichlet({"north": 1, "sowth": 2})}, "level 'sowth'.*Is 'south' meant"),
        ({"site": priors.Beta(1, 2)}, "booleans and 0/1.*'site'.*Dirichlet"),
        ({"weight": priors.Beta(1, 2)}, "'weight'.*Dirichlet"),
        ({"weight": 2}, "does not suit the column 'weight'"),
        ({"site": "flat"}, "prior of column 'site'"),
        (priors.Dirichlet({"east": 2}), "level 'east'"),
    ],
)
def test_unmatched_prior_name_raises_value_error(feature_prior, message):
    with pytest.raises(ValueError, match=message):
        fit_with_prior(feature_prior)


def test_inapplicable_prior_raises_or_warns():
    with pytest.raises(ValueError, match="family is gaussian"):
        fit_with_prior({"weight": priors.Gamma(1, 1)}, families={"weight": "gaussian"})
    with pytest.warns(UserWarning, match="not used"):
        fit_with_prior(priors.Gamma(1, 1), families={"visits": "gaussian"})
    with pytest.raises(ValueError, match="hierarchical"):
        fit_with_prior(FEATURE_PRIOR, alpha="hierarchical")


def test_only_a_class_specific_prior_changes_effects(rng):
    def compute_fever_effect(feature_prior):
        return (
            fit_with_prior(feature_prior)
            .feature_effects("ill")
            .set_index(["feature", "level"])
            .loc[("fever", True)]
        )

    pd.testing.assert_series_equal(
        compute_fever_effect({"fever": priors.Beta(80, 20)}), compute_fever_effect(None)
    )
    effect = compute_fever_effect({"fever": {"ill": priors.Beta(80, 20), "well": priors.Beta(10, 90)}})
    draws = np.log(rng.beta(82, 20, 50_000) / rng.beta(11, 93, 50_000))
    assert_allclose(effect[["lower", "upper"]].astype(float), np.quantile(draws, [0.05, 0.95]), atol=0.02)
    assert effect["raw_log_ratio"] == compute_fever_effect(None)["raw_log_ratio"]


def simulate_study(rng, row_count):
    y = rng.choice(["ill", "well"], row_count, p=[0.25, 0.75])
    ill = y == "ill"
    columns = {
        "weight": rng.normal(70 + 8 * ill, 9),
        "dose": rng.lognormal(ill, 1),
        "visits": rng.poisson(2 + 2 * ill),
        "fever": rng.random(row_count) < 0.3 + 0.3 * ill,
    }
    return pd.DataFrame(columns), y


def test_an_earlier_model_carries_over_every_family(rng, tmp_path):
    X, y = simulate_study(rng, 440)
    settings = {"calibrate": False, "fit_prior": False}
    families = {"weight": "gaussian", "dose": "lognormal", "visits": "poisson"}
    earlier = bnb.NaiveBayes(families=families, alpha=1, **settings).fit(X[:400], y[:400])
    bnb.NaiveBayes(alpha=priors.Informative(earlier), **settings).fit(X[400:].iloc[:, ::-1], y[400:]).save(
        tmp_path / "m"
    )
    later = bnb.load(tmp_path / "m")
    single_fit = bnb.NaiveBayes(families=families, alpha=1, **settings).fit(X, y)
    assert later.families_ == single_fit.families_
    assert_allclose(later.predict_proba(X), single_fit.predict_proba(X))
    columns = ["log_ratio", "lower", "upper"]
    assert_allclose(later.feature_effects()[columns], single_fit.feature_effects()[columns], atol=0.02)


def test_strength_limits_an_earlier_gaussian_model(rng):
    earlier = bnb.GaussianNB().fit(rng.normal(10, 1, (1000, 1)), np.arange(1000) % 2)
    X = rng.normal(12, 1, (20, 1))
    y = np.arange(20) % 2
    later = bnb.GaussianNB(alpha=priors.Informative(earlier, strength=10)).fit(X, y)
    assert_allclose(
        later.theta_[:, 0], (earlier.theta_[:, 0] + [X[::2].mean(), X[1::2].mean()]) / 2, atol=0.01
    )


def test_misspelt_background_name_raises_value_error(rng):
    X, y = simulate_study(rng, 60)
    earlier = bnb.NaiveBayes(alpha=1, calibrate=False).fit(X, y)
    for background, rows, labels, families, message in [
        ({"fever": {True: 3}, "fevr": {True: 3}}, X, y, None, "column 'fevr'"),
        ({"fever": {True: 3, "no": 3}}, X, y, None, "level 'no'"),
        (earlier, X.rename(columns={"weight": "Weight"}), y, None, "column 'weight'"),
        (earlier, X, np.where(y == "ill", "Ill", y), None, "class 'ill'"),
        (earlier, X, y == "ill", None, "class 'ill'"),
        (earlier, X, y, {"weight": "poisson"}, "'weight' is .* in the earlier model and poisson here"),
    ]:
        with pytest.raises(ValueError, match=message):
            bnb.NaiveBayes(alpha=priors.Informative(background), families=families).fit(rows, labels)


def test_earlier_calibration_narrows_intervals_and_keeps_coverage(rng, tmp_path):
    X, y = simulate_study(rng, 2040)
    old = slice(1000)
    new = slice(1000, 1040)
    test = slice(1040, None)
    earlier = bnb.NaiveBayes().fit(X[old], y[old])
    later = bnb.NaiveBayes(alpha=priors.Informative(earlier)).fit(X[new], y[new])
    without_prior = bnb.NaiveBayes().fit(X[new], y[new])
    widths = [np.diff(model.predict_interval(X[test][:200])).mean() for model in (later, without_prior)]
    assert widths[0] < widths[1] / 2
    same_class_prior = earlier.with_class_prior(later.class_prior_)
    assert np.abs(later.predict_proba(X[test]) - same_class_prior.predict_proba(X[test])).mean() < 0.02
    assert np.abs(later.loo_proba(X[new], y[new]) - same_class_prior.predict_proba(X[new])).mean() < 0.02
    assert later.predict_set(X[test])[np.arange(1000), 1 * (y[test] == "well")].mean() > 0.78
    terms = later.explain(X[:3], "ill", "well")
    log_proba = later.predict_log_proba(X[:3])
    assert_allclose(terms.groupby("row")["log_odds"].sum(), log_proba[:, 0] - log_proba[:, 1])
    later.save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert_allclose(loaded.predict_proba(X[test]), later.predict_proba(X[test]))
    assert "earlier model's calibration" in repr(loaded)
    assert loaded.partial_fit(X[test][:9], y[test][:9]).score(X[test], y[test]) > 0.8
    third = bnb.NaiveBayes(alpha=priors.Informative(later)).fit(X[test][:40], y[test][:40])
    assert np.diff(third.predict_interval(X[test][:200])).mean() < widths[1] / 2


def test_an_earlier_calibrated_text_model_keeps_its_words(rng):
    y = rng.integers(2, size=330)
    texts = [" ".join(f"w{word}" for word in rng.integers(100 * k, 100 * k + 200, 5)) for k in y]
    earlier = bnb.TextNB().fit(texts[:200], y[:200])
    later = bnb.TextNB(alpha=priors.Informative(earlier), fit_prior=False).fit(texts[200:210], y[200:210])
    assert later.score(texts[210:], y[210:]) > earlier.score(texts[210:], y[210:]) - 0.03 > 0.75
