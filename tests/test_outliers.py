"""`detect_outliers` gives uniform p-values to rows like the training rows, and small ones to others."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_nb as bnb

WORDS = np.array([f"w{index}" for index in range(5_000)])
FREQUENCIES = 1 / np.arange(1, 5_001) / (1 / np.arange(1, 5_001)).sum()
WIDTH = 8


def simulate_texts(rng, lengths, words=WORDS):
    tokens = rng.choice(words, np.sum(lengths), p=FREQUENCIES)
    return [" ".join(text) for text in np.split(tokens, np.cumsum(lengths)[:-1])]


def simulate_table(rng, row_count, missing_count=0):
    y = rng.integers(2, size=row_count)
    values = rng.normal(2 * y[:, None], 1, (row_count, WIDTH)) * 10.0 ** np.arange(-3, WIDTH - 3)
    values[rng.random(values.shape).argsort(axis=1) < missing_count] = np.nan
    return pd.DataFrame(values).add_prefix("x"), y


def assert_uniform(p_values, reference_count):
    """Allow 3.5 standard errors, of the reference rows and of the tested ones."""
    for level in (0.05, 0.25, 0.5, 0.75):
        error = np.sqrt(level * (1 - level) * (1 / reference_count + 1 / len(p_values)))
        assert np.mean(p_values <= level) == pytest.approx(level, abs=3.5 * error)


@pytest.fixture(scope="module")
def text_model():
    rng = np.random.default_rng(1)
    return bnb.TextNB().fit(simulate_texts(rng, rng.integers(3, 150, 2_000)), np.arange(2_000) % 2)


@pytest.fixture(scope="module")
def table_model():
    return bnb.NaiveBayes().fit(*simulate_table(np.random.default_rng(2), 2_000))


@pytest.mark.parametrize("length", [2, 5, 20, 100])
def test_p_values_of_texts_are_uniform_at_each_length(length, text_model, rng):
    assert_uniform(text_model.detect_outliers(simulate_texts(rng, [length] * 2_000))["p_value"], 500)


@pytest.mark.parametrize("length", [5, 20, 100, 1_000])
def test_texts_of_other_word_frequencies_are_detected_at_each_length(length, text_model, rng):
    texts = simulate_texts(rng, [length] * 200, rng.permutation(WORDS))
    assert np.mean(text_model.detect_outliers(texts)["p_value"] <= 0.05) > 0.8


def test_texts_longer_than_any_in_training_are_not_flagged(text_model, rng):
    assert np.mean(text_model.detect_outliers(simulate_texts(rng, [1_000] * 200))["p_value"] <= 0.05) < 0.05


@pytest.mark.parametrize("missing_count", [0, 2, 5, 7])
def test_p_values_of_rows_are_uniform_at_each_missing_count(missing_count, table_model, rng):
    X, _ = simulate_table(rng, 2_000, missing_count)
    assert_uniform(table_model.detect_outliers(X)["p_value"], 2_000)


@pytest.mark.parametrize("missing_rate", [0, 0.3, 0.7])
def test_p_values_of_mostly_zero_columns_are_uniform_at_each_missing_rate(missing_rate, rng):
    is_positive = rng.random((4_000, 30)) < rng.beta(2, 4, (4_000, 1))
    X = rng.lognormal(0, 2, is_positive.shape) * is_positive
    model = bnb.NaiveBayes(calibrate=False).fit(X[:2_000], np.arange(2_000) % 2)
    rows = np.where(rng.random((2_000, 30)) < missing_rate, np.nan, X[2_000:])
    assert_uniform(model.detect_outliers(rows)["p_value"], 2_000)


@pytest.mark.parametrize("missing_count", [0, 5])
def test_a_wrong_value_is_detected_and_named(missing_count, table_model, rng):
    X, _ = simulate_table(rng, 200, missing_count)
    results = table_model.detect_outliers(X.assign(x3=9.0).set_axis(X.index + 10))
    assert results.index.equals(X.index + 10)
    assert results["p_value"].max() < 0.01
    assert all("x3" in columns for columns in results["out_of_range"])


def test_values_typical_of_different_classes_are_detected(table_model):
    X = pd.DataFrame([[-1, 3] * 4 * 10.0 ** np.arange(-3, WIDTH - 3)]).add_prefix("x")
    ((p_value, columns),) = table_model.detect_outliers(X).to_numpy()
    assert p_value < 0.01
    assert columns == ()


def test_an_empty_row_has_a_p_value_of_one(table_model, text_model, rng):
    assert table_model.detect_outliers(simulate_table(rng, 1, WIDTH)[0])["p_value"].tolist() == [1]
    assert text_model.detect_outliers([""])["p_value"].tolist() == [1]


def test_an_unseen_level_is_an_outlier_only_where_levels_are_rarely_new(rng):
    y = np.arange(400) % 2
    common = rng.choice(["a", "b", "c"], 400)
    p_values = [
        bnb.NaiveBayes(families="categorical")
        .fit(levels[:, None], y)
        .detect_outliers([["new"]])["p_value"]
        .item()
        for levels in (common, np.append(common[:300], [f"rare{index}" for index in range(100)]))
    ]
    assert p_values[0] < 0.01
    assert p_values[1] > 0.2


def test_a_table_with_a_text_has_uniform_p_values(rng):
    X, y = simulate_table(rng, 3_000, 1)
    X["note"] = simulate_texts(rng, rng.integers(10, 30, 3_000))
    model = bnb.NaiveBayes(calibrate=False).fit(X[:1_000], y[:1_000])
    assert_uniform(model.detect_outliers(X[1_000:])["p_value"], 500)


def test_groups_are_left_out_whole(rng):
    """Each author repeats unique words, which do not occur in a new author's texts."""
    authors = np.arange(2_400) // 4
    texts = [
        f"{text} a{author} b{author}"
        for text, author in zip(simulate_texts(rng, [6] * 2_400), authors, strict=True)
    ]
    model = bnb.TextNB().fit(texts[:1_200], authors[:1_200] % 2, groups=authors[:1_200])
    assert_uniform(model.detect_outliers(texts[1_200:])["p_value"], 1_000)


@pytest.mark.parametrize("rows", [slice(1_000), slice(1_000, 2_000)], ids=["training rows", "new rows"])
def test_a_model_without_a_sample_needs_conformalize(rows, rng):
    X, y = simulate_table(rng, 4_000)
    model = bnb.GaussianNB().fit(X[:1_000], y[:1_000])
    with pytest.raises(ValueError, match="conformalize"):
        model.detect_outliers(X)
    assert_uniform(model.conformalize(X[rows], y[rows]).detect_outliers(X[2_000:])["p_value"], 1_000)


def test_files_pickles_and_dask_give_the_same_p_values(table_model, text_model, rng, tmp_path):
    table, _ = simulate_table(rng, 50, 2)
    for model, X in ((text_model, simulate_texts(rng, [9] * 50)), (table_model, table)):
        expected = model.detect_outliers(X)["p_value"]
        model.save(tmp_path / "model.bnb")
        for restored in (bnb.load(tmp_path / "model.bnb"), pickle.loads(pickle.dumps(model))):
            assert_allclose(restored.detect_outliers(X)["p_value"], expected)
    assert_allclose(table_model.detect_outliers(dd.from_pandas(table, 2)).compute()["p_value"], expected)
