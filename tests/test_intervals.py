"""Intervals, draws and entropies, against simulation and direct parameter draws."""

import tracemalloc

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import entr, softmax

import bayes_nb as bnb

parametrize_class_count = pytest.mark.parametrize("class_count", [2, 5])

# The fast path matches four cumulants of each score, not its whole distribution. This is the maximum
# difference between a quantile's level and the proportion of reference draws below that quantile.
QUANTILE_ERROR = 0.03


def compute_quantile_error(drawn, reference_draws):
    """Return the largest error in probability mass between the quantiles of two samples (draws, classes)."""
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = np.quantile(drawn, levels, axis=0)[:, None]
    below = (reference_draws < quantiles - 1e-13 * (quantiles > 0.5)).mean(axis=1)
    at_most = (reference_draws <= quantiles * (1 + 1e-13)).mean(axis=1)
    return np.maximum(below - levels[:, None], levels[:, None] - at_most).max()


def simulate_coverage(family, rng, class_count, width, row_count, strength, run_count):
    """Return the coverage of each run, which draws parameters from the prior and then rows from those."""
    prior = family.create_reference(class_count, width, strength)
    covered = np.empty((run_count, 2))
    for run in range(run_count):
        truth = prior.draw(rng, 1)
        y = rng.choice(class_count, row_count + 4, p=truth[0][0])
        X = prior.simulate(truth, y, rng)
        model = family.create_model(width, strength).partial_fit(X[4:], y[4:], classes=range(class_count))
        proba = softmax(np.vstack([prior.compute_conditional_log_joint(truth, x) for x in X[:4]]), axis=1)
        for index, prob in enumerate([0.5, 0.9]):
            lower, upper = np.moveaxis(model.predict_interval(X[:4], prob), -1, 0)
            covered[run, index] = ((lower <= proba) & (proba <= upper)).mean()
    return covered


@parametrize_class_count
def test_intervals_have_nominal_coverage(family, rng, class_count):
    covered = simulate_coverage(family, rng, class_count, width=4, row_count=12, strength=1.0, run_count=600)
    assert (np.abs(covered.mean(axis=0) - [0.5, 0.9]) < 3.5 * stats.sem(covered)).all(), covered.mean(axis=0)


def test_intervals_cover_where_the_row_is_much_of_the_evidence(sparse_family, rng):
    """With many features and few rows, draws that ignore the row would undercover."""
    covered = simulate_coverage(sparse_family, rng, 2, width=30, row_count=6, strength=3.0, run_count=400)
    assert (np.abs(covered.mean(axis=0) - [0.5, 0.9]) < 3.5 * stats.sem(covered)).all(), covered.mean(axis=0)


@parametrize_class_count
@pytest.mark.parametrize("predictive", ["exact", "mean"])
def test_the_mean_of_the_draws_is_the_exact_prediction(family, rng, class_count, predictive):
    X, y = family.generate_data(rng, 36, 4, class_count, missing=0.1)
    drawn = family.create_model(4, predictive=predictive).fit(X[:30], y[:30]).predict_draws(X[30:], 4096)
    expected = family.create_reference(class_count, 4).condition_on(X[:30], y[:30]).proba(X[30:])
    assert drawn.shape == (4096, 6, class_count)
    assert_allclose(drawn.sum(axis=2), 1)
    assert (np.abs(drawn.mean(axis=0) - expected) < 4 * stats.sem(drawn) + 1e-4).all()


def test_draws_conditioned_on_the_row_equal_importance_weighted_draws(family, rng):
    """The reference for the fast path is itself correct: p(θ | D, x) ∝ p(x | θ) p(θ | D)."""
    X, y = family.generate_data(rng, 16, 3)
    reference = family.create_reference(3, 3).condition_on(X[1:], y[1:])
    drawn, weights = reference.draw_weighted_proba(X[0], rng, 100_000)
    below = weights @ (drawn < np.median(reference.draw_proba(X[0], rng, 100_000), axis=0))
    assert_allclose(below, 0.5, atol=4 * np.sqrt(0.25 * (weights @ weights + 1e-5)))


@parametrize_class_count
@pytest.mark.parametrize(
    ("width", "row_count", "strength"), [(2, 12, 1.0), (4, 12, 0.1), (6, 200, 0.5), (260, 14, 20.0)]
)
def test_the_fast_path_agrees_with_parameter_draws(family, rng, class_count, width, row_count, strength):
    prior = family.create_reference(class_count, width, strength)
    X, y = family.generate_data(rng, row_count + 3, width, class_count, missing=0.1)
    if width > 256:  # similar classes, or every probability would round to zero or one
        X = prior.simulate(prior.draw(rng, 1), 0 * y, rng)
    X_test = X[: 1 if width > 256 else 3]
    drawn = (
        family.create_model(width, strength)
        .partial_fit(X[3:], y[3:], range(class_count))
        .predict_draws(X_test, 4096)
    )
    reference = prior.condition_on(X[3:], y[3:])
    draws = 4_000 if width > 256 else 20_000
    for row, x in enumerate(X_test):
        assert compute_quantile_error(drawn[:, row], reference.draw_proba(x, rng, draws)) < QUANTILE_ERROR


@parametrize_class_count
def test_interval_bounds_are_quantiles_of_the_draws(family, rng, class_count):
    X, y = family.generate_data(rng, 30, 4, class_count)
    model = family.create_model(4).fit(X, y)
    interval = model.predict_interval(X, 0.8, draws=1000)
    drawn = model.predict_draws(X, 1000)
    for bound_index, level in enumerate([0.1, 0.9]):
        low, high = np.quantile(drawn, [level - 0.002, level + 0.002], axis=0)
        assert (
            (low * (1 - 1e-12) <= interval[..., bound_index])
            & (interval[..., bound_index] <= high * (1 + 1e-12))
        ).all()


@pytest.mark.parametrize("estimator", [bnb.GaussianNB, bnb.NaiveBayes])
@pytest.mark.parametrize("class_count", [2, 3, 9, 30])
def test_intervals_match_the_draws_at_any_class_count(rng, estimator, class_count):
    """Many classes are drawn more coarsely. These overlap so much that no subset dominates."""
    y = rng.permutation(np.arange(300) % class_count)
    X = rng.normal(0.7 * rng.normal(size=(class_count, 4))[y]) + rng.normal(size=(300, 1))
    model = estimator().fit(X, y)
    X_test = np.vstack([X[:10], [0, 1, np.nan, 50]])
    interval = model.predict_interval(X_test)
    drawn = model.predict_draws(X_test, 4000, random_state=1)
    error = (drawn[..., None] < interval).mean(axis=0) - [0.05, 0.95]
    # All rows share their noise, so only more classes average out its standard error of 0.008.
    assert np.abs(error[:10].mean(axis=(0, 1))).max() < 0.024 / np.sqrt(min(class_count - 1, 6))
    assert np.abs(error[:10]).mean() < 0.02
    assert np.abs(error[10]).mean() < 0.03 or estimator is bnb.GaussianNB  # its probability rounds to one


def test_an_all_missing_row_has_the_interval_of_the_class_prior(family, rng):
    X, y = family.generate_data(rng, 30, 4)
    interval = family.create_model(4).fit(X, y).predict_interval(np.full((1, 4), np.nan), draws=4096)[0]
    concentration = np.bincount(y)[:, None] + 1
    assert_allclose(
        stats.beta.cdf(interval, concentration, 33 - concentration), [[0.05, 0.95]] * 3, atol=0.01
    )


def test_a_fixed_class_prior_has_no_uncertainty(family, rng):
    X, y = family.generate_data(rng, 30, 4)
    model = family.create_model(4, class_prior=[0.7, 0.3, 0]).fit(X, y)
    assert_allclose(model.predict_interval(np.full((1, 4), np.nan))[0], [[0.7, 0.7], [0.3, 0.3], [0, 0]])


@pytest.mark.parametrize("repeats", [[1], [1, 1, 1], [2, 1]])
@pytest.mark.parametrize("alpha", [0.5, 2])
def test_unseen_words_widen_the_interval_as_new_features_would(rng, repeats, alpha):
    """In long classes of equal length, a column of zeros is no evidence and takes negligible prior mass."""
    counts = 20 * np.array([[30, 10], [25, 15], [10, 30], [20, 20], [15, 25], [20, 20]], dtype=float)
    y = np.array([0, 0, 1, 1, 1, 0])
    words = ["a ", "b ", "c ", "d ", "e "]

    def format_text(row):
        return "".join(word * int(count) for word, count in zip(words, row, strict=False))

    model = bnb.TextNB(
        alpha=alpha, tokenizer=bnb.Tokenizer(word_ngrams=(1, 1), binary=False), calibrate=False
    )
    X_test = np.array([2.0, 1, *repeats])
    drawn = model.fit(list(map(format_text, counts)), y).predict_draws([format_text(X_test)], 4096)[:, 0]
    padded = np.pad(counts, [(0, 0), (0, len(repeats))])
    reference = oracles.Model.prior(oracles.Multinomial(), 2, len(X_test), alpha).condition_on(padded, y)
    assert compute_quantile_error(drawn, reference.draw_proba(X_test, rng, 20_000)) < QUANTILE_ERROR


def test_an_unseen_category_widens_the_interval_as_a_new_level_would(rng):
    y = np.arange(120) % 2
    X = rng.binomial(1, 0.3 + 0.4 * y)[:, None]
    drawn = bnb.CategoricalNB().fit(X, y).predict_draws([[2]], 4096)[:, 0]
    reference = oracles.Model.prior(oracles.Categorical(), 2, 1).condition_on(X, y)
    assert compute_quantile_error(drawn, reference.draw_proba(np.array([2.0]), rng, 20_000)) < QUANTILE_ERROR


def test_an_interval_depends_on_the_seed_and_not_on_other_rows(family, rng):
    X, y = family.generate_data(rng, 30, 4)
    model = family.create_model(4).fit(X, y)
    rows = rng.integers(30, size=2500)
    alone = model.predict_interval(X)
    assert_allclose(model.predict_interval(X[rows]), alone[rows], rtol=1e-9)
    assert_array_equal(family.create_model(4).fit(X, y).predict_interval(X), alone)
    assert not np.array_equal(model.predict_interval(X, random_state=1), alone)


def test_memory_does_not_grow_as_draws_times_vocabulary(rng):
    X = sparse.random_array((50, 100_000), density=2e-4, rng=rng, format="csr")
    model = bnb.MultinomialNB().fit(X, np.arange(50) % 5)
    model.predict_interval(X[:1])
    tracemalloc.start()
    model.predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1024 * 5 * 100_000 / 200


@parametrize_class_count
def test_the_entropy_decomposition_agrees_with_parameter_draws(family, rng, class_count):
    X, y = family.generate_data(rng, 23, 3, class_count)
    reference = family.create_reference(class_count, 3).condition_on(X[3:], y[3:])
    model = family.create_model(3).partial_fit(X[3:], y[3:], range(class_count))
    parts = model.predict_uncertainty(X[:3], draws=4096)
    proba = reference.proba(X[:3])
    reference_draws = np.array([reference.draw_proba(x, rng, 20_000) for x in X[:3]])
    assert_allclose(parts["entropy"], stats.entropy(proba, axis=1))
    assert_allclose(parts["aleatoric"] + parts["epistemic"], parts["entropy"])
    assert_allclose(parts["aleatoric"], entr(reference_draws).sum(axis=2).mean(axis=1), atol=0.015)
    win_rates = (reference_draws.argmax(axis=2) == model.predict(X[:3])[:, None]).mean(axis=1)
    assert_allclose(parts["win_rate"], win_rates, atol=QUANTILE_ERROR)
    assert (parts["unseen_share"] == 0).all()


def test_more_data_removes_only_the_epistemic_part():
    small_sample, large_sample = (
        bnb.BernoulliNB().fit([[0], [1], [0], [1]], [0, 0, 1, 1], [weight] * 4).predict_uncertainty([[1]])
        for weight in (1, 10_000)
    )
    assert small_sample["epistemic"][0] > 0.03
    assert large_sample["epistemic"][0] < 1e-4
    assert_allclose(large_sample["aleatoric"], np.log(2), atol=1e-4)


def test_unseen_share_excludes_missing_values():
    model = bnb.CategoricalNB().fit([["a", "x", "p"], ["b", "y", "q"]], [0, 1])
    rows = [["a", "x", "p"], ["a", "new", "p"], [None, "new", "p"], [None, None, None]]
    assert_allclose(model.predict_uncertainty(rows)["unseen_share"], [0, 1 / 3, 1 / 2, 0])
    words = bnb.TextNB(tokenizer=bnb.Tokenizer(word_ngrams=(1, 1))).fit(["good film", "bad film"], [0, 1])
    assert_allclose(words.predict_uncertainty(["good odd new film", "", "odd"])["unseen_share"], [0.5, 0, 1])


@pytest.mark.parametrize(
    "arguments", [{"prob": 0}, {"prob": 90}, {"prob": np.nan}, {"draws": 0}, {"draws": 2.5}]
)
def test_errors_name_the_invalid_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        bnb.BernoulliNB().fit([[0], [1]], [0, 1]).predict_interval([[0]], **arguments)
