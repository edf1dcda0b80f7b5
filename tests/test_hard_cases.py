"""Edge cases that commonly break Naive Bayes implementations, tested on every applicable estimator."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn import naive_bayes

import bayes_nb as bnb

SINGLE_FAMILY_ESTIMATORS = [
    bnb.BernoulliNB,
    bnb.CategoricalNB,
    bnb.GaussianNB,
    bnb.MultinomialNB,
    bnb.PoissonNB,
]
TABLE_ESTIMATORS = [*SINGLE_FAMILY_ESTIMATORS, bnb.NaiveBayes]
UNCALIBRATED = {"alpha": 1, "calibrate": False}


def parametrize_estimators(*estimators):
    return pytest.mark.parametrize("estimator", estimators)


for_all_estimators = parametrize_estimators(*TABLE_ESTIMATORS, bnb.TextNB)
for_measurements = parametrize_estimators(bnb.GaussianNB, bnb.NaiveBayes)
for_categories = parametrize_estimators(bnb.CategoricalNB, bnb.NaiveBayes)
for_counts = parametrize_estimators(bnb.MultinomialNB, bnb.PoissonNB)
for_both_calibrations = pytest.mark.parametrize("calibrate", [False, True])
for_four_labels = pytest.mark.parametrize("y", [[0, 0, 1, 1], [0, 0, 0, 1]], ids=["balanced", "unbalanced"])


@pytest.fixture(params=[*TABLE_ESTIMATORS, bnb.TextNB])
def case(request, rng):
    """An estimator class and 60 valid rows for it, in three classes of unequal size."""
    y = rng.permutation(np.repeat([0, 1, 2], [35, 17, 8]))
    X = rng.poisson(np.array([[2, 0.5, 1], [0.5, 2, 1], [1, 1, 3]])[y]).astype(float)
    if request.param is bnb.TextNB:
        X = np.array([f"{'red ' * a}{'green ' * b}{'blue ' * c}" for a, b, c in X.astype(int)], dtype=object)
    elif request.param is bnb.NaiveBayes:
        X = np.column_stack(
            [
                X[:, 0],
                rng.normal(y),
                np.array(["x", "y", "z"], dtype=object)[np.minimum(X[:, 2], 2).astype(int)],
            ]
        )
    return request.param, X, y


def compute_class_prior(y):
    return (np.bincount(y) + 1) / (len(y) + max(y) + 1)


def to_column(values):
    return [[value] for value in values]


def assert_valid_predictions(model, X):
    proba = model.predict_proba(X)
    interval = model.predict_interval(X)
    assert_allclose(proba.sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(X)).all() and np.isfinite(model.score_samples(X)).all()
    assert ((interval >= 0) & (interval <= 1)).all() and (np.diff(interval) >= 0).all()


# Units and coding

for_unit_changes = pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-7, 0), (1, 1e9)])


@for_measurements
@for_four_labels
@for_unit_changes
def test_units_do_not_change_probabilities(estimator, y, scale, shift):
    X = np.array([[0, 1], [0.1, 2], [1, 1], [1.1, 2]])
    for j in range(2):
        other = X.copy()
        other[:, j] = X[:, j] * scale + shift
        expected = estimator().fit(X, y).predict_proba(X)
        assert_allclose(
            estimator().fit(other, y).predict_proba(other), expected, atol=1e-5 if shift else 1e-9
        )


@for_measurements
@for_both_calibrations
@for_unit_changes
def test_units_do_not_change_predictions_in_a_larger_table(estimator, calibrate, scale, shift, rng):
    y = rng.choice(3, 150, p=[0.6, 0.3, 0.1])
    X = rng.normal(y[:, None], [1, 2], (150, 2))
    other = X * [scale, 1] + [shift, 0]
    first, second = (estimator(calibrate=calibrate).fit(rows, y) for rows in (X, other))
    assert_allclose(second.predict_proba(other), first.predict_proba(X), atol=1e-5)
    assert_allclose(second.predict_interval(other), first.predict_interval(X), atol=1e-4)


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_units_of_a_skewed_column_do_not_change_probabilities(scale, rng):
    y = rng.choice(2, 150, p=[0.7, 0.3])
    X = (rng.lognormal(y, 1.5) * (rng.random(150) < 0.8))[:, None]
    first, second = (bnb.NaiveBayes().fit(rows, y) for rows in (X, X * scale))
    assert first.families_ == {0: "lognormal"}
    assert_allclose(second.predict_proba(X * scale), first.predict_proba(X), atol=1e-6)


@for_categories
@for_four_labels
@pytest.mark.parametrize("name", [1000, 0.8, -5, "one", 2**62 + 1])
def test_level_coding_does_not_change_probabilities(estimator, y, name):
    first = to_column([0, 0, 1, 1])
    second = to_column([0, 0, name, name])
    expected = estimator().fit(first, y).predict_proba(first)
    assert_allclose(estimator().fit(second, y).predict_proba(second), expected)


def test_class_names_do_not_change_probabilities(case):
    estimator, X, y = case
    renamed = estimator().fit(X, np.array(["c", "a", "b"])[y]).predict_proba(X)
    assert_allclose(renamed[:, [2, 0, 1]], estimator().fit(X, y).predict_proba(X), atol=1e-6)


# Batches and weights


@for_measurements
@for_four_labels
def test_batch_order_does_not_change_probabilities(estimator, y):
    X = np.array(to_column([0, 0.1, 1, 1.1, -1e5, 1e5]))
    y = np.array([*y, 2, 2])
    expected = estimator(**UNCALIBRATED).fit(X, y).predict_log_proba(X)
    for split in ([[0, 1, 2, 3], [4, 5]], [[0, 4], [1, 2], [3, 5]], [[5], [0, 1, 2], [3, 4]]):
        for batches in itertools.permutations(split):
            model = estimator(**UNCALIBRATED)
            for rows in batches:
                model.partial_fit(X[rows], y[rows])
            assert_allclose(model.predict_log_proba(X), expected, atol=1e-9)


def test_partial_fit_and_merge_equal_single_fit(case):
    estimator, X, y = case
    expected = estimator(**UNCALIBRATED).fit(X, y).predict_proba(X)
    streamed = estimator(**UNCALIBRATED)
    for rows in np.split(np.argsort(-y), [1, 3, 20, 45]):
        streamed.partial_fit(X[rows], y[rows])
    merged = (
        estimator(**UNCALIBRATED)
        .fit(X[y > 0], y[y > 0])
        .merge(estimator(**UNCALIBRATED).fit(X[y == 0], y[y == 0]))
    )
    assert_allclose(streamed.predict_proba(X), expected)
    assert_allclose(merged.predict_proba(X), expected)


@pytest.mark.parametrize("new_label", [2, -1])
def test_a_new_label_in_an_update_is_a_new_class(case, new_label):
    estimator, X, y = case
    model = estimator().fit(X[y < 2], y[y < 2]).partial_fit(X[y == 2], [new_label] * 8)
    assert dict(zip(model.classes_, model.class_count_, strict=True)) == {0: 35, 1: 17, new_label: 8}
    assert model.predict_proba(X).shape == (60, 3)


def test_weights_equal_repeated_rows(case, rng):
    estimator, X, y = case
    weights = rng.choice([0, 1, 3], 60)
    weighted = estimator(**UNCALIBRATED).fit(X, y, weights)
    repeated = estimator(**UNCALIBRATED).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))
    assert_allclose(weighted.predict_interval(X), repeated.predict_interval(X), atol=1e-9)


@pytest.mark.parametrize("row_count", [2, 5, 25])
def test_weights_equal_repeated_rows_with_inferred_families(row_count, rng):
    y = (np.arange(row_count) % 3 == 1).astype(int)
    weights = rng.integers(2, 6, row_count)
    X = np.column_stack([rng.poisson(1 + y), rng.lognormal(y, 2), rng.normal(y)])
    weighted = bnb.NaiveBayes(**UNCALIBRATED).fit(X, y, weights)
    repeated = bnb.NaiveBayes(**UNCALIBRATED).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert weighted.families_ == repeated.families_
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_zero_weight_excludes_the_row(case):
    estimator, X, y = case
    model = estimator().fit(X, y, y < 2)
    assert model.classes_.tolist() == [0, 1]
    assert_allclose(model.predict_proba(X), estimator().fit(X[y < 2], y[y < 2]).predict_proba(X))


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_invalid_weight_raises_value_error(case, weight):
    estimator, X, y = case
    with pytest.raises(ValueError, match=r"sample_weight.*row 7"):
        estimator().fit(X, y, np.where(np.arange(60) == 7, weight, 1))


# Unseen and missing values


@parametrize_estimators(bnb.CategoricalNB, bnb.NaiveBayes, bnb.TextNB)
@for_four_labels
def test_unseen_value_gives_class_prior_and_wide_interval(estimator, y):
    to_rows = list if estimator is bnb.TextNB else to_column
    model = estimator().fit(to_rows("aabb"), y)
    before = model.predict_proba(to_rows("ab")), model.feature_counts()
    assert_allclose(model.predict_proba(to_rows("c"))[0], compute_class_prior(y))
    assert (np.diff(model.predict_interval(to_rows("c"))) > 0.5).all()
    assert_array_equal(model.predict_proba(to_rows("ab")), before[0])
    assert model.feature_counts().equals(before[1])


@for_categories
def test_unseen_value_is_scored_as_missing_with_wider_interval(estimator, rng):
    y = rng.choice(2, 80, p=[0.8, 0.2])
    X = np.array(["a", "b", "c"])[rng.binomial(2, 0.3 + 0.4 * y[:, None], (80, 2))]
    model = estimator().fit(X, y)
    rows = [["b", "new"], ["b", None]]
    assert_allclose(*model.predict_proba(rows))
    unseen, missing = np.diff(model.predict_interval(rows))[:, 0, 0]
    assert unseen > missing


def test_zero_column_and_declared_level_are_smoothed():
    counts = bnb.MultinomialNB(class_alpha=0).fit([[3, 0], [1, 0]], [0, 1])
    assert_allclose(counts.predict_proba([[0, 1]])[0], [3 / 8, 5 / 8])
    levels = bnb.CategoricalNB(categories=[["a", "b"]], class_alpha=0).fit(to_column("aaaa"), [0, 0, 0, 1])
    assert_allclose(levels.predict_proba([["b"]])[0], [9 / 14, 5 / 14])


MISSING_VALUE_ENCODERS = {
    "NaN": lambda rows: np.array(rows, dtype=float),
    "None": lambda rows: rows,
    "pd.NA": lambda rows: pd.DataFrame(rows, dtype="Int64"),
    "pd.NA as object": lambda rows: [[pd.NA if value is None else value for value in row] for row in rows],
    "null": lambda rows: pl.DataFrame(rows, orient="row"),
    "masked": lambda rows: np.ma.masked_equal(
        [[9 if value is None else value for value in row] for row in rows], 9
    ),
}


@parametrize_estimators(bnb.BernoulliNB, bnb.CategoricalNB, bnb.GaussianNB, bnb.PoissonNB, bnb.NaiveBayes)
@for_four_labels
@pytest.mark.parametrize("missing", MISSING_VALUE_ENCODERS)
def test_missing_value_is_excluded_from_its_column_only(estimator, y, missing):
    settings = UNCALIBRATED | ({"families": "categorical"} if estimator is bnb.NaiveBayes else {})
    model = estimator(**settings).fit(MISSING_VALUE_ENCODERS[missing]([[0, 1], [None, 0], [1, 0], [1, 1]]), y)
    single_column = estimator(class_prior=compute_class_prior(y), **settings).fit(
        [[0], [1], [1]], [y[0], *y[2:]]
    )
    proba = model.predict_proba(MISSING_VALUE_ENCODERS[missing]([[0, None], [1, None], [None, None]]))
    assert_allclose(proba, [*single_column.predict_proba([[0], [1]]), compute_class_prior(y)])


@pytest.mark.parametrize("missing", MISSING_VALUE_ENCODERS)
def test_a_missing_count_of_a_multinomial_is_zero(missing):
    X = MISSING_VALUE_ENCODERS[missing]([[0, 1], [None, 2], [1, 0], [1, None]])
    zeros = [[0, 1], [0, 2], [1, 0], [1, 0]]
    y = [0, 0, 0, 1]
    assert_allclose(
        bnb.MultinomialNB().fit(X, y).predict_proba(X), bnb.MultinomialNB().fit(zeros, y).predict_proba(zeros)
    )


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_text_is_an_empty_one(missing):
    texts = ["good film", missing, "good", "bad film"]
    y = [0, 0, 0, 1]
    expected = bnb.TextNB().fit(["good film", "", "good", "bad film"], y).predict_proba(["good", ""])
    assert_allclose(bnb.TextNB().fit(texts, y).predict_proba(["good", missing]), expected)
    assert_allclose(expected[1], compute_class_prior(y))


def test_all_missing_row_gives_class_prior(case):
    estimator, X, y = case
    assert_allclose(
        estimator(calibrate=True).fit(X, y).predict_proba(np.full(X[:1].shape, None))[0],
        compute_class_prior(y),
    )


@for_all_estimators
@pytest.mark.parametrize(
    "y",
    [
        [0, 1, None, None],
        [0, 1, np.nan, np.nan],
        ["a", "b", np.nan, None],
        pd.Series([0, 1, None, None], dtype="Int64"),
        pd.Series(["a", "b", None, None], dtype="category"),
        pl.Series(["a", "b", None, None]),
        np.ma.masked_equal([0, 1, 2, 2], 2),
    ],
)
def test_a_missing_label_is_an_error(estimator, y):
    with pytest.raises(ValueError, match=r"missing .* 2 row.*first in row 2"):
        estimator().fit(list("abab") if estimator is bnb.TextNB else to_column([0, 1, 0, 1]), y)


# Degenerate training data


@for_measurements
@for_four_labels
@pytest.mark.parametrize("value", [0.1, 0, 1e9, np.nan])
def test_constant_columns_give_class_prior(estimator, y, value):
    model = estimator().fit(np.full((4, 2), value), y)
    new_rows = [[value, value], [5, -3]]
    assert_valid_predictions(model, new_rows)
    assert_allclose(model.predict_proba(new_rows), [compute_class_prior(y)] * 2)


@for_measurements
@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_constant_or_empty_column_changes_nothing(estimator, value, rng):
    y = rng.choice(2, 50, p=[0.8, 0.2])
    X = rng.normal(y)[:, None]
    padded = np.column_stack([X, np.full(50, value)])
    expected = estimator(**UNCALIBRATED).fit(X, y).predict_proba(X)
    assert_allclose(estimator(**UNCALIBRATED).fit(padded, y).predict_proba(padded), expected)


@for_measurements
@pytest.mark.parametrize("X", [[1, 1, 1, 1, 3, 4, 5], [1, 1, 1, 1, 4, 4, 4]], ids=["one class", "both"])
def test_column_constant_within_a_class_gives_valid_predictions(estimator, X):
    model = estimator().fit(to_column(X), [0, 0, 0, 0, 1, 1, 1])
    assert_valid_predictions(model, to_column([1, 1.001, 4, 100]))
    assert model.predict(to_column([1, 4])).tolist() == [0, 1]


@for_measurements
def test_column_missing_within_a_class_gives_valid_predictions(estimator):
    X = [[0, 1.0], [1, 2.0], [2, 1.5], [9, None], [8, None]]
    y = [0, 0, 0, 1, 1]
    model = estimator().fit(X, y)
    assert_valid_predictions(model, [[1, 1.2], [8.5, 1.2]])
    if "gap_evidence" in model.get_params():  # that the second value is present is evidence for class 0
        assert model.predict([[1, 1.2], [8.5, None]]).tolist() == [0, 1]
        model.set_params(gap_evidence=False).fit(X, y)
    assert model.predict([[1, 1.2], [8.5, 1.2]]).tolist() == [0, 1]


@for_measurements
def test_class_with_one_row_is_predicted(estimator):
    assert estimator().fit(to_column([0, 1, 2, 10]), [0, 0, 0, 1]).predict([[9.9]]) == [1]


@for_measurements
@pytest.mark.parametrize("sizes", [(20, 20), (30, 6), (3, 2)])
def test_distant_class_does_not_change_odds_of_other_classes(estimator, sizes, rng):
    y = np.repeat([0, 1], sizes)
    X = rng.normal(y, 0.1)[:, None]
    new_rows = to_column([0, 0.3, 0.7, 1])
    near = estimator(**UNCALIBRATED).fit(X, y).predict_proba(new_rows)
    far = estimator(**UNCALIBRATED).fit([*X, [99999]], [*y, 2]).predict_proba(new_rows)
    assert_allclose(np.log(far[:, 0] / far[:, 1]), np.log(near[:, 0] / near[:, 1]), rtol=0.02, atol=0.02)
    assert far[:, 2].max() < 0.01


def test_distant_class_does_not_reduce_calibrated_confidence(rng):
    y = np.repeat([0, 1], [30, 12])
    proba = bnb.NaiveBayes().fit([*rng.normal(y, 0.1)[:, None], [99999]], [*y, 2]).predict_proba([[0], [1]])
    assert logit(proba[0, 0]) > 2 and logit(proba[1, 1]) > 2


@for_both_calibrations
@pytest.mark.parametrize("row_count", [1, 2, 60])
def test_one_class_has_probability_one(case, calibrate, row_count):
    estimator, X, _ = case
    model = estimator(calibrate=calibrate).fit(X[:row_count], ["only"] * row_count)
    assert_allclose(model.predict_proba(X), np.ones((60, 1)))
    assert_allclose(model.predict_interval(X), np.ones((60, 1, 2)))
    assert set(model.predict(X)) == {"only"}


@parametrize_estimators(*SINGLE_FAMILY_ESTIMATORS)
def test_a_tie_goes_to_the_first_class(estimator):
    assert estimator().fit([[1, 0], [0, 1]], ["b", "a"]).predict([[1, 1], [0, 0]]).tolist() == ["a", "a"]


# Extreme values


@for_measurements
@for_both_calibrations
@pytest.mark.parametrize("predictive", ["exact", "mean"])
def test_extreme_outliers_give_valid_predictions(estimator, calibrate, predictive, rng):
    y = rng.choice(2, 40, p=[0.7, 0.3])
    X = rng.normal(y[:, None], size=(40, 3))
    new_rows = np.array([[1e6, 0, 0], [-1e30, 1e30, 0], [1e300, -1e300, 1e300]])
    assert_valid_predictions(estimator(calibrate=calibrate, predictive=predictive).fit(X, y), new_rows)
    X[0, 0] = 1e30
    assert_valid_predictions(
        estimator(calibrate=calibrate, predictive=predictive).fit(X, y), np.vstack([X, new_rows])
    )


@parametrize_estimators(*TABLE_ESTIMATORS)
def test_wide_tables_give_valid_predictions(estimator, rng):
    X = rng.poisson(1.0, (8, 3_000))
    assert_valid_predictions(estimator().fit(X[:6], [0, 0, 0, 1, 1, 2]), X)


@for_counts
@for_both_calibrations
@pytest.mark.parametrize("length", [1e3, 1e9, 1e17])
def test_large_counts_give_valid_predictions(estimator, calibrate, length):
    X = np.array([[3, 1, 0], [2, 2, 0], [4, 0, 1], [0, 3, 2]])
    y = [0, 0, 0, 1]
    assert_valid_predictions(estimator(calibrate=calibrate).fit(X, y), X * length)
    assert_valid_predictions(estimator(calibrate=calibrate).fit(X * length, y), np.vstack([X, X * length]))


@for_both_calibrations
def test_long_texts_give_valid_predictions(calibrate):
    model = bnb.TextNB(tokenizer=bnb.Tokenizer(binary=False), calibrate=calibrate)
    model.fit(["good film", "good fun", "fun film", "bad film"], [0, 0, 0, 1])
    assert_valid_predictions(model, ["good film bad " * 30_000, " ".join(map(str, range(30_000)))])


@pytest.mark.parametrize("alpha", [1e-6, 1e-30, 1e12])
def test_extreme_alphas_give_valid_predictions(case, alpha):
    estimator, X, y = case
    assert_valid_predictions(estimator(alpha=alpha).fit(X[:9], y[:9]), X)


# No smoothing


@pytest.mark.parametrize("predictive", ["exact", "mean"])
def test_zero_alpha_is_the_limit_of_small_alpha(case, predictive):
    estimator, X, y = case
    unsmoothed, weakly_smoothed = (
        estimator(alpha=alpha, predictive=predictive, calibrate=False).fit(X, y) for alpha in (0, 1e-12)
    )
    assert_allclose(unsmoothed.predict_proba(X), weakly_smoothed.predict_proba(X), atol=1e-8)
    assert_allclose(unsmoothed.predict_interval(X), weakly_smoothed.predict_interval(X), atol=1e-6)


@parametrize_estimators(bnb.BernoulliNB, bnb.MultinomialNB, bnb.PoissonNB)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("predictive", ["exact", "mean"])
def test_zero_alpha_gives_zero_probabilities(estimator, container, predictive):
    model = estimator(alpha=0, predictive=predictive).fit(container([[1, 0], [1, 0], [0, 1]]), [0, 0, 1])
    assert_array_equal(model.predict_proba(container([[1, 0], [0, 1]])), np.eye(2))
    assert_array_equal(model.predict_interval(container([[1, 0]])), [[[1, 1], [0, 0]]])
    assert model.score_samples(container([[1, 1]])) == [-np.inf]
    for method in (model.predict, model.predict_proba, model.predict_log_proba, model.predict_interval):
        with pytest.raises(ValueError, match=r"Row 1 is impossible.*alpha > 0"):
            method(container([[1, 0], [1, 1]]))


@pytest.mark.parametrize("predictive", ["exact", "mean"])
@parametrize_estimators(bnb.BernoulliNB, bnb.CategoricalNB, bnb.MultinomialNB, bnb.PoissonNB)
def test_zero_alpha_is_the_limit_in_a_class_without_data(estimator, predictive):
    X = [[1, 0], [0, 1], [1, 1], [None, None]]
    y = [0, 0, 0, 1]
    new_rows = [[1, 0], [1, 1], [0, 0]]
    unsmoothed, weakly_smoothed = (
        estimator(alpha=alpha, predictive=predictive).fit(X, y) for alpha in (0, 1e-12)
    )
    assert_allclose(unsmoothed.predict_proba(new_rows), weakly_smoothed.predict_proba(new_rows), atol=1e-8)


def test_an_impossible_category_or_text_names_its_row():
    table = bnb.CategoricalNB(alpha=0).fit([["a", "x"], ["b", "y"]], [0, 1])
    texts = bnb.TextNB(alpha=0, calibrate=False).fit(["a", "b"], [0, 1])
    for model, new_rows in [(table, [["a", "x"], ["a", "y"]]), (texts, ["a", "a b"])]:
        with pytest.raises(ValueError, match=r"Row 1 is impossible.*alpha > 0"):
            model.predict(new_rows)


# Invalid input


@for_counts
@pytest.mark.parametrize("value", [-1, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("container", "name"),
    [(np.array, "1"), (sparse.csc_array, "1"), (lambda rows: pd.DataFrame(rows, columns=["a", "b"]), "'b'")],
)
def test_invalid_count_error_names_its_column(estimator, value, container, name):
    valid = container([[1, 2], [0, 3]])
    invalid = container([[np.nan, 2], [0, value]])
    model = estimator().fit(valid, [0, 1])
    for call in (
        lambda: estimator().fit(invalid, [0, 1]),
        lambda: model.predict(invalid),
        lambda: model.predict_interval(invalid),
    ):
        with pytest.raises(ValueError, match=f"olumn {name} holds"):
            call()


@parametrize_estimators(bnb.BernoulliNB, bnb.CategoricalNB, bnb.GaussianNB, bnb.NaiveBayes)
def test_infinity_names_its_column(estimator):
    with pytest.raises(ValueError, match="Column 'b' holds inf"):
        estimator().fit(pd.DataFrame({"a": [0, 1, 2], "b": [1, np.inf, 0]}), [0, 1, 1])


def test_fractional_counts_are_accepted(rng):
    X = rng.random((20, 4)) * (rng.random((20, 4)) < 0.6)
    y = rng.choice(2, 20, p=[0.7, 0.3])
    model = bnb.MultinomialNB(class_alpha=0, predictive="mean").fit(X, y)
    assert_allclose(model.predict_proba(X), naive_bayes.MultinomialNB().fit(X, y).predict_proba(X), atol=1e-9)
    assert_valid_predictions(bnb.MultinomialNB().fit(X, y), X)
    assert_valid_predictions(bnb.PoissonNB().fit(X, y), X)


@pytest.mark.parametrize(
    "settings",
    [
        {"class_prior": [-1, 2, 0]},
        {"class_prior": [0.5, 0.5]},
        {"class_prior": [0.5, 0.5, 0.5]},
        {"class_prior": {0: 0.5, 1: 0.3, 7: 0.2}},
        {"class_alpha": -1},
        {"alpha": [1, 1]},
        {"alpha": np.ones((2, 3))},
        {"alpha": -1},
        {"alpha": np.nan},
        {"predictive": "map"},
    ],
    ids=str,
)
def test_invalid_prior_raises_value_error(case, settings):
    estimator, X, y = case
    with pytest.raises(ValueError, match=next(iter(settings))):
        estimator(**settings).fit(X, y)


def test_class_prior_with_rounding_error_is_accepted(case):
    estimator, X, y = case
    assert_allclose(estimator(class_prior=[0.7, 0.2, 0.1]).fit(X, y).class_prior_, [0.7, 0.2, 0.1])


@parametrize_estimators(*TABLE_ESTIMATORS)
@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_matched_by_name(estimator, library, rng):
    y = rng.choice(2, 30, p=[0.7, 0.3])
    columns = {"a": rng.poisson(1 + 2 * y), "b": rng.poisson(2 - y), "c": rng.poisson(1, 30)}
    frame = library.DataFrame(columns)
    wider = library.DataFrame({"extra": ["x"] * 30} | columns)[["c", "extra", "a", "b"]]
    model = estimator().fit(frame, y)
    assert_array_equal(model.predict_proba(wider), model.predict_proba(frame))
    with pytest.raises(ValueError, match=r"needs the columns \['b'\]"):
        model.predict(wider[["c", "extra", "a"]])
    expected = estimator().fit(frame, y).partial_fit(frame, y).predict_proba(frame)
    assert_array_equal(model.partial_fit(wider, y).predict_proba(frame), expected)
    with pytest.raises(ValueError, match="different columns"):
        model.merge(estimator().fit(frame[["b", "a"]], y))


@pytest.mark.parametrize(
    ("row_count", "pattern"),
    [
        (4, "user-{}"),
        (12, "user-{}"),
        (200, "user-{}"),
        (12, "Guest number {} of ours"),
        (200, "Guest number {} of ours"),
    ],
)
def test_an_identifier_has_no_influence(row_count, pattern, rng):
    y = (np.arange(row_count) % 4 == 0).astype(int)
    format_identifier = pattern.format
    frame = pd.DataFrame({"size": rng.normal(y), "who": list(map(format_identifier, range(row_count)))})
    expected = bnb.NaiveBayes().fit(frame[["size"]], y).predict_proba(frame)
    unseen_identifiers = frame.assign(who=list(map(format_identifier, range(1000, 1000 + row_count))))
    model = bnb.NaiveBayes().fit(frame, y)
    assert_allclose(model.predict_proba(unseen_identifiers), expected, atol=0.02)
    assert_allclose(model.predict_proba(frame), expected, atol=0.02)


@parametrize_estimators(*TABLE_ESTIMATORS)
def test_names_with_special_characters_are_preserved(estimator, rng):
    names = ["class", "chain", "km/h"]
    labels = ["<b>", "=1+1", "NA"]
    frame = pd.DataFrame(rng.poisson(2, (12, 3)), columns=names)
    model = estimator().fit(frame, labels * 4)
    assert model.feature_names_in_.tolist() == names and model.classes_.tolist() == labels
    assert set(model.predict(frame)) <= set(labels)


# The caller's arrays


@for_both_calibrations
def test_input_arrays_are_neither_mutated_nor_retained(case, calibrate):
    estimator, X, y = case
    X[5] = np.nan
    arrays = X, y, np.linspace(1, 2, 60), np.arange(60) // 2, np.array([0.5, 0.3, 0.2])
    originals = copy.deepcopy(arrays)
    model = estimator(calibrate=calibrate, class_prior=arrays[-1]).partial_fit(X, y, None, *arrays[2:4])
    restored = pickle.loads(pickle.dumps(model))
    restored.loo_proba(*arrays[:4]), restored.predict_interval(X), restored.score_samples(X)
    for array, original in zip(arrays, originals, strict=True):
        assert pd.DataFrame(array).equals(pd.DataFrame(original))
        array[:] = array[::-1].copy()
    assert_allclose(model.predict_proba(originals[0]), restored.predict_proba(originals[0]))


def test_read_only_arrays_are_accepted(case):
    estimator, X, y = case
    weights = np.ones(60)
    expected = estimator().fit(X, y, weights).predict_proba(X)
    for array in (X, y, weights):
        array.flags.writeable = False
    assert_array_equal(estimator().fit(X, y, weights).predict_proba(X), expected)


@parametrize_estimators(bnb.BernoulliNB, bnb.MultinomialNB, bnb.PoissonNB)
def test_non_canonical_sparse_matrix_is_not_mutated(estimator):
    """The matrix has unsorted indices, a duplicate entry, an explicit zero and a missing value."""
    parts = np.array([1, 2, 1, 0, np.nan, 3]), np.array([2, 0, 2, 1, 0, 1]), np.array([0, 3, 5, 6])
    matrix = sparse.csr_array(copy.deepcopy(parts), shape=(3, 3))
    y = [0, 0, 1]
    X = [[2, 0, 2], [np.nan, 0, 0], [0, 3, 0]]
    assert_allclose(estimator().fit(matrix, y).predict_proba(matrix), estimator().fit(X, y).predict_proba(X))
    for actual, expected in zip((matrix.data, matrix.indices, matrix.indptr), parts, strict=True):
        assert_array_equal(actual, expected)
