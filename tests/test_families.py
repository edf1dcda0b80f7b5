"""The contract of every family. One line of `conftest.FAMILIES` adds a family to these tests."""

from functools import reduce

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logsumexp, softmax

import bayes_nb as bnb

NARROW = 5
WIDE = 260  # with more than 256 columns, zeros are scored in one total

parametrize_width = pytest.mark.parametrize("width", [NARROW, WIDE])
parametrize_predictive = pytest.mark.parametrize("predictive", ["exact", "mean"])
parametrize_holdout = pytest.mark.parametrize("holdout", ["rows", "weighted rows", "groups"])


def assert_close(actual, expected):
    assert np.isfinite(expected).all()
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def assert_same_proba(actual, expected):
    """Compare on the log scale, since wide rows give probabilities near zero and one."""
    assert_close(np.log(actual + 1e-300), np.log(expected + 1e-300))


def test_oracle_predictive_equals_the_likelihood_averaged_over_draws(family, rng):
    X, y = family.generate_data(rng, 20, 3, missing=0.1)
    reference = family.create_reference(3, 3).condition_on(X[1:], y[1:])
    densities = np.exp(reference.compute_conditional_log_joint(reference.draw(rng, 40_000), X[0]))
    error = densities.mean(axis=0) - np.exp(reference.compute_log_joint(X[:1])[0])
    assert (np.abs(error) < 4 * stats.sem(densities)).all()


@parametrize_width
@parametrize_predictive
@pytest.mark.parametrize("class_count", [2, 7])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_every_prediction_follows_from_the_joint_density(
    family, rng, width, predictive, class_count, missing
):
    X, y = family.generate_data(rng, 170, width, class_count, missing)
    model = family.create_model(width, 0.7, class_alpha=2.5, predictive=predictive).fit(X[:140], y[:140])
    reference = family.create_reference(class_count, width, 0.7, 2.5).condition_on(X[:140], y[:140])
    joint = reference.compute_log_joint(X, predictive == "mean")
    assert_close(model.predict_joint_log_proba(X), joint)
    assert_close(model.score_samples(X), logsumexp(joint, axis=1))
    assert_close(model.predict_log_proba(X), joint - logsumexp(joint, axis=1, keepdims=True))
    assert_close(model.predict_proba(X), softmax(joint, axis=1))
    assert_close(joint[np.arange(len(X)), model.predict(X)], joint.max(axis=1))


@parametrize_predictive
@pytest.mark.parametrize("shape", [(NARROW,), (3, 1), (3, NARROW)], ids=["feature", "class", "both"])
def test_priors_may_differ_by_feature_and_by_class(family, rng, shape, predictive):
    X, y = family.generate_data(rng, 30, NARROW, missing=0.1)
    strength = rng.uniform(0.1, 4, shape)
    class_alpha = np.array([0.5, 3, 9])
    model = family.create_model(NARROW, strength, class_alpha=class_alpha, predictive=predictive).fit(X, y)
    reference = family.create_reference(3, NARROW, strength, class_alpha).condition_on(X, y)
    assert_close(model.predict_joint_log_proba(X), reference.compute_log_joint(X, predictive == "mean"))


@parametrize_width
def test_weights_may_be_fractional(family, rng, width):
    X, y = family.generate_data(rng, 30, width, missing=0.1)
    weights = rng.exponential(size=30) * (np.arange(30) != 4)
    model = family.create_model(width).fit(X, y, sample_weight=weights)
    reference = family.create_reference(3, width).condition_on(X, y, weights)
    assert_close(model.predict_joint_log_proba(X), reference.compute_log_joint(X))


def test_a_class_without_rows_keeps_its_prior(family, rng):
    X, y = family.generate_data(rng, 30, NARROW)
    model = family.create_model(NARROW).partial_fit(X, y, classes=[0, 1, 2, 3])
    assert_close(
        model.predict_joint_log_proba(X),
        family.create_reference(4, NARROW).condition_on(X, y).compute_log_joint(X),
    )


def test_with_class_prior_replaces_the_learned_class_prior(family, rng):
    X, y = family.generate_data(rng, 30, NARROW)
    model = family.create_model(NARROW).fit(X, y)
    reference = family.create_reference(3, NARROW).condition_on(X, y)
    learned = reference.compute_log_joint(X)
    reference.concentration = np.array([0.1, 0.2, 0.7])
    assert_close(
        model.with_class_prior([0.1, 0.2, 0.7]).predict_joint_log_proba(X), reference.compute_log_joint(X)
    )
    assert_close(model.predict_joint_log_proba(X), learned)


def test_predictions_match_the_oracle_across_chunks(family, rng):
    X, y = family.generate_data(rng, 50, 40, missing=0.05)
    rows = rng.integers(50, size=15_000)
    model = family.create_model(40).fit(X[rows], y[rows])
    reference = family.create_reference(3, 40).condition_on(X, y, np.bincount(rows).astype(float))
    assert_close(model.predict_joint_log_proba(X[rows]), reference.compute_log_joint(X)[rows])


@pytest.mark.parametrize("is_specified", [True, False], ids=["specified prior", "default prior"])
@pytest.mark.parametrize("order", ["shuffled", "by class"])
def test_streaming_and_merging_equal_one_fit(family, rng, is_specified, order):
    X, y = family.generate_data(rng, 40, NARROW, missing=0.2)
    weights = rng.exponential(size=40)
    create_model = (lambda: family.create_model(NARROW)) if is_specified else family.estimator
    batches = np.split(rng.permutation(40) if order == "shuffled" else np.argsort(-y), [1, 2, 9, 30])
    streamed = create_model()
    for rows in batches:
        streamed.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    merged = reduce(
        family.estimator.merge, [create_model().fit(X[rows], y[rows], weights[rows]) for rows in batches]
    )
    expected = create_model().fit(X, y, weights).predict_joint_log_proba(X)
    assert_close(streamed.predict_joint_log_proba(X), expected)
    assert_close(merged.predict_joint_log_proba(X), expected)


@parametrize_width
@parametrize_predictive
def test_sparse_equals_dense(sparse_family, rng, width, predictive):
    X, y = sparse_family.generate_data(rng, 30, width, missing=0.1)
    X[3] = 0
    X_sparse = sparse.csr_array(X)
    groups = np.arange(30) // 3
    dense_model, sparse_model = (
        sparse_family.create_model(width, predictive=predictive).fit(rows, y) for rows in (X, X_sparse)
    )
    assert_close(sparse_model.predict_joint_log_proba(X_sparse), dense_model.predict_joint_log_proba(X))
    assert_close(sparse_model.predict_interval(X_sparse), dense_model.predict_interval(X))
    assert_close(sparse_model.log_marginal_likelihood(), dense_model.log_marginal_likelihood())
    assert_same_proba(sparse_model.loo_proba(X_sparse, y), dense_model.loo_proba(X, y))
    assert_same_proba(
        sparse_model.loo_proba(X_sparse, y, groups=groups), dense_model.loo_proba(X, y, groups=groups)
    )


@pytest.mark.parametrize("estimator", [bnb.MultinomialNB, bnb.PoissonNB])
def test_small_and_large_counts_match_the_oracle(estimator, rng):
    """Small counts use a product or a lookup table, and large ones the log gamma function."""
    X = rng.choice([0, 1, 2, 4, 5, 23, 24, 25, 255, 256, 600], (12, 150)).astype(float)
    y = np.arange(12) % 5
    if estimator is bnb.PoissonNB:
        oracle = oracles.Poisson()
        model = estimator(feature_prior=bnb.priors.Gamma(1.5, 1))
    else:
        oracle = oracles.Multinomial()
        model = estimator()
    X_new = np.vstack([X, X % 25])
    expected = oracles.Model.prior(oracle, 5, 150).condition_on(X, y).compute_log_joint(X_new)
    assert_close(model.fit(X, y).predict_joint_log_proba(X_new), expected)


@parametrize_width
@parametrize_predictive
def test_the_marginal_likelihood_follows_the_chain_rule(family, rng, width, predictive):
    X, y = family.generate_data(rng, 12, width, missing=0.1)
    strength = rng.uniform(0.1, 4, (3, width))
    class_alpha = np.array([0.5, 3, 9])
    model = family.create_model(width, strength, class_alpha=class_alpha, predictive=predictive).fit(X, y)
    expected = family.create_reference(3, width, strength, class_alpha).log_evidence(X, y)
    assert_close(model.log_marginal_likelihood(), expected)


def test_the_marginal_likelihood_treats_weights_as_frequencies(family, rng):
    X, y = family.generate_data(rng, 8, NARROW)
    frequencies = rng.integers(1, 4, 8)
    expected = family.create_reference(3, NARROW).log_evidence(
        X.repeat(frequencies, axis=0), y.repeat(frequencies)
    )
    assert_close(family.create_model(NARROW).fit(X, y, frequencies).log_marginal_likelihood(), expected)


def test_a_very_strong_prior_gives_the_marginal_likelihood_of_probability_one_half():
    model = bnb.BernoulliNB(alpha=1e14, fit_prior=False).fit([[0, 1], [1, 1], [0, 0]], [0, 0, 1])
    assert_close(model.log_marginal_likelihood(), 9 * np.log(0.5))


def generate_holdout(holdout, rng, row_count):
    """Return the weights, the `groups` argument, and the unit that each row is held out with."""
    weights = np.ones(row_count) if holdout == "rows" else rng.choice([0.3, 1, 3], row_count)
    groups = rng.integers(6, size=row_count) if holdout == "groups" else None
    return weights, groups, np.arange(row_count) if groups is None else groups


def predict_by_refitting(create_model, X, y, weights, units):
    proba = np.empty((len(y), len(set(y))))
    for unit in np.unique(units):
        is_held_out = units == unit
        model = create_model().partial_fit(
            X[~is_held_out], y[~is_held_out], classes=np.unique(y), sample_weight=weights[~is_held_out]
        )
        proba[is_held_out] = model.predict_proba(X[is_held_out])
    return proba


@parametrize_width
@parametrize_predictive
@parametrize_holdout
def test_leave_one_out_equals_refitting(family, rng, width, predictive, holdout):
    X, y = family.generate_data(rng, 14, width, missing=0.15)
    strength = rng.uniform(0.1, 4, (3, width))
    weights, groups, units = generate_holdout(holdout, rng, 14)
    prior = family.create_reference(3, width, strength)
    expected = np.empty((14, 3))
    for unit in np.unique(units):
        is_held_out = units == unit
        expected[is_held_out] = prior.condition_on(
            X[~is_held_out], y[~is_held_out], weights[~is_held_out]
        ).proba(X[is_held_out], predictive == "mean")
    model = family.create_model(width, strength, predictive=predictive).fit(X, y, weights)
    assert_same_proba(model.loo_proba(X, y, weights, groups), expected)


@parametrize_holdout
def test_a_level_that_occurs_only_in_held_out_rows_becomes_unseen(rng, holdout):
    X = rng.geometric(0.3, (24, 4)).astype(float)
    y = rng.choice(3, 24, p=[0.6, 0.3, 0.1])
    X[rng.random(X.shape) < 0.1] = np.nan
    weights, groups, units = generate_holdout(holdout, rng, 24)

    def create_model():
        return bnb.CategoricalNB(alpha=0.6, categories={0: [1, 2, 3, 4, 5, 6, 99]})

    assert_same_proba(
        create_model().fit(X, y, weights).loo_proba(X, y, weights, groups),
        predict_by_refitting(create_model, X, y, weights, units),
    )


@parametrize_predictive
@parametrize_holdout
@pytest.mark.parametrize(
    "tokenizer",
    [None, bnb.Tokenizer(binary=False), bnb.Tokenizer(binary=False, min_count=3), str.split],
    ids=["presence", "counts", "min_count", "function"],
)
def test_leave_one_out_of_texts_equals_refitting(rng, tokenizer, holdout, predictive):
    X = np.array([" ".join(f"w{n}" for n in rng.zipf(1.6, rng.integers(9))) for _ in range(20)], dtype=object)
    y = rng.choice(3, 20, p=[0.5, 0.3, 0.2])
    weights, groups, units = generate_holdout(holdout, rng, 20)

    def create_model():
        return bnb.TextNB(alpha=0.6, tokenizer=tokenizer, predictive=predictive, calibrate=False)

    assert_same_proba(
        create_model().fit(X, y, weights).loo_proba(X, y, weights, groups),
        predict_by_refitting(create_model, X, y, weights, units),
    )


@parametrize_width
@parametrize_holdout
def test_unsmoothed_leave_one_out_equals_refitting(rng, width, holdout):
    """Some classes get probability zero, which must not corrupt the total score of the zeros."""
    X = (rng.random((60, width)) < 0.5).astype(float)
    y = np.arange(60) % 2
    X[:, 5:] = 0
    X[y == 0, 0] = 1
    X[y == 1, 1] = 1
    X[1, 1] = 0
    X[1, 0] = 1
    weights, groups, units = generate_holdout(holdout, rng, 60)

    def create_model():
        return bnb.BernoulliNB(alpha=0)

    expected = predict_by_refitting(create_model, X, y, weights, units)
    assert expected[1, 1] == 0
    assert_close(create_model().fit(X, y, weights).loo_proba(X, y, weights, groups), expected)


def test_leave_one_out_holds_out_whole_groups_across_chunks(family, rng):
    X, y = family.generate_data(rng, 40, 40, missing=0.05)
    rows = rng.integers(40, size=8_000)
    counts = np.bincount(rows).astype(float)
    prior = family.create_reference(3, 40)
    expected = np.vstack(
        [prior.condition_on(X, y, counts * (np.arange(40) != i)).proba(X[[i]]) for i in range(40)]
    )
    model = family.create_model(40).fit(X[rows], y[rows])
    assert_allclose(model.loo_proba(X[rows], y[rows], groups=rows), expected[rows], rtol=1e-7, atol=1e-12)


def test_leave_one_out_rejects_rows_other_than_the_training_rows(family, rng):
    X, y = family.generate_data(rng, 20, NARROW)
    with pytest.raises(ValueError, match="not the rows"):
        family.create_model(NARROW).fit(X, y).loo_proba(X[::-1], y)


def test_posterior_draws_have_the_moments_of_oracle_draws(family, rng):
    X, y = family.generate_data(rng, 25, 3, missing=0.1)
    strength = rng.uniform(0.2, 4, (3, 3))
    class_alpha = np.array([0.5, 3, 9])
    model = family.create_model(3, strength, class_alpha=class_alpha).fit(X, y)
    posterior = model.sample_posterior(draws=10_000, chains=2).posterior
    class_prior, class_parameters = (
        family.create_reference(3, 3, strength, class_alpha).condition_on(X, y).draw(rng, 20_000)
    )
    variables = [family.oracle.named(values) for values in class_parameters]
    expected = {name: np.stack([values[name] for values in variables], axis=1) for name in variables[0]}
    assert set(posterior.data_vars) == {"class_share", *expected}
    for name, oracle_draws in (expected | {"class_share": class_prior}).items():
        model_draws = posterior[name].values.reshape(oracle_draws.shape)
        for power in (1, 2):
            first, second = (
                (draws - oracle_draws.mean(axis=0)) ** power for draws in (model_draws, oracle_draws)
            )
            assert (np.abs(stats.ttest_ind(first, second).statistic) < 4.5).all(), (name, power)
