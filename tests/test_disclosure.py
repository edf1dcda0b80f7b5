"""A default file or pickle holds no training row, identifier or summary of fewer than five values."""

import copy
import io
import pickle
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_validate

import bayes_nb as bnb
from bayes_nb.calibration.basis import build_basis
from bayes_nb.calibration.ranges import Ranges
from bayes_nb.data.dataset import as_dataset
from bayes_nb.data.marginals import bin_numbers
from bayes_nb.data.table import as_table


def read_stored_bytes(model, route, directory):
    if route == "pickle":
        return pickle.dumps(model)
    model.save(directory / "model.bnb")
    with zipfile.ZipFile(directory / "model.bnb") as archive:
        return b"".join(map(archive.read, archive.namelist()))


def find_stored_values(stored, values):
    """Return the `values` that are in `stored` as doubles at any offset, or whose logarithms are."""
    numbers = np.concatenate(
        [np.frombuffer(stored, float, (len(stored) - offset) // 8, offset) for offset in range(8)]
    )
    numbers = numbers[np.isfinite(numbers) & (np.abs(numbers) < 1e12)]
    return [
        value
        for value in values
        if any(np.isclose(numbers, form, rtol=1e-11, atol=0).any() for form in (value, np.log(value)))
    ]


@pytest.fixture
def patients(rng):
    y = np.arange(300) % 2
    X = pd.DataFrame(rng.normal(50 + y[:, None], 2, (300, 3)), columns=["a", "b", "c"])
    return X, y


@pytest.mark.parametrize("estimator", [bnb.NaiveBayes, bnb.GaussianNB])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_pickle_holds_no_row_or_group_hash(estimator, method, patients):
    X, y = patients
    groups = [f"patient-{row // 3}" for row in range(len(y))]
    model = getattr(estimator(), method)(X, y, groups=groups)
    stored = pickle.dumps(model)
    assert find_stored_values(stored, X["a"]) == []
    assert not any(value.tobytes() in stored for value in as_dataset(as_table(X), y, None, groups).groups)
    restored = pickle.loads(stored)
    assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    assert_array_equal(restored.predict_interval(X[:5]), model.predict_interval(X[:5]))


def test_the_search_finds_the_rows_of_a_kept_sample(patients, tmp_path):
    X, y = patients
    bnb.NaiveBayes().fit(X, y).save(tmp_path / "model.bnb", keep_sample=True)
    with zipfile.ZipFile(tmp_path / "model.bnb") as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    assert find_stored_values(stored, X["a"]) == X["a"].tolist()


def test_a_pickle_holds_no_text_or_word_order():
    texts = ["zebra quartz apple", "mango violet birch"] * 10
    model = bnb.TextNB().fit(texts, [0, 1] * 10)
    stored = pickle.dumps(model).replace(b"\0", b"")
    assert b"zebra quartz" not in stored
    assert b"zebraquartz" not in stored
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), model.predict_proba(texts))


def test_joblib_keeps_predictions_and_label_sets(patients):
    X, y = patients
    model = bnb.NaiveBayes().fit(X, y)
    buffer = io.BytesIO()
    joblib.dump(model, buffer)
    assert find_stored_values(buffer.getvalue(), X["a"]) == []
    restored = joblib.load(io.BytesIO(buffer.getvalue()))
    assert_array_equal(restored.predict_set(X), model.predict_set(X))
    assert_allclose(restored.loo_proba(X, y), model.loo_proba(X, y))


def test_cross_validate_returns_estimators_from_worker_processes(patients):
    X, y = patients
    results = cross_validate(
        bnb.NaiveBayes(), X, y, cv=2, n_jobs=2, return_estimator=True, return_indices=True
    )
    scores = [
        model.score(X.iloc[rows], y[rows])
        for model, rows in zip(results["estimator"], results["indices"]["test"], strict=True)
    ]
    assert_array_equal(scores, results["test_score"])


@pytest.mark.parametrize("copy_model", [copy.copy, copy.deepcopy])
def test_a_copy_in_memory_keeps_the_sample(copy_model, patients):
    X, y = patients
    model = bnb.NaiveBayes().fit(X[:200], y[:200])
    actual = copy_model(model).partial_fit(X[200:], y[200:])
    assert model.class_count_.sum() == 200
    assert_array_equal(actual.predict_proba(X), model.partial_fit(X[200:], y[200:]).predict_proba(X))


@pytest.mark.parametrize("route", ["file", "pickle"])
@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_values_of_a_mostly_constant_column_are_not_stored(fill, route, patients, rng, tmp_path):
    X, y = patients
    planted = rng.lognormal(5, 1, 24)
    X["dose"] = np.append(planted, np.full(len(y) - len(planted), fill))
    stored = read_stored_bytes(bnb.NaiveBayes().fit(X, y), route, tmp_path)
    assert find_stored_values(stored, planted) == []


@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_subclass_sums_and_their_complement_do_not_give_a_value(fill, patients, rng):
    X, y = patients
    planted = rng.normal(100, 10, 24)
    X["dose"] = np.append(planted, np.full(len(y) - len(planted), fill))
    model = bnb.NaiveBayes(families="gaussian").fit(X, y)
    subclasses = model.fit_.hyperparameters.calibration.subclasses
    (moments,) = subclasses.statistics.by_encoding.values()
    totals = (moments.weight * moments.mean)[:, 3]
    assert len(totals) > 10
    assert find_stored_values(totals.tobytes(), planted) == []
    assert_allclose(np.bincount(subclasses.parents, totals), np.bincount(y[:24], planted))


@pytest.mark.parametrize("fill", [0.0, np.nan])
@pytest.mark.parametrize("value_count", [1, 4])
def test_summaries_of_a_column_do_not_depend_on_its_few_values(fill, value_count):
    (encoding,) = bnb.GaussianNB().fit([[0.0], [1.0]], [0, 1]).fit_.statistics.by_encoding

    def summarize_column(scale):
        column = np.append(scale * np.arange(70.0, 70 + value_count), np.full(100, fill))
        table = as_table(column[:, None])
        histogram, _ = bin_numbers(column)
        ranges = Ranges.from_table([encoding], table)
        basis = build_basis([encoding], table, np.ones(len(column)), False)
        return histogram.centres, histogram.sd, ranges.edges, ranges.limits, basis.segments

    for actual, expected in zip(summarize_column(1.1), summarize_column(1), strict=True):
        assert_array_equal(actual, expected)


def test_no_knot_averages_a_value_with_zeros(rng):
    (encoding,) = bnb.GaussianNB().fit([[0.0], [1.0]], [0, 1]).fit_.statistics.by_encoding
    planted = rng.normal(100, 10, 41)
    table = as_table(np.append(planted, np.zeros(59))[:, None])
    segments = build_basis([encoding], table, np.ones(100), False).segments
    assert find_stored_values((5 * segments).tobytes(), planted) == []


def test_a_pickle_of_an_mcmc_model_holds_no_unlabelled_row(rng):
    y = np.arange(40) % 2
    X, unlabelled = rng.normal(50 + 5 * y[:, None], 1, (2, 40, 1))
    model = bnb.McmcNB(families="gaussian", draws=500, progress=False).fit(X, y, unlabelled=unlabelled)
    stored = pickle.dumps(model)
    assert find_stored_values(stored, np.append(X, unlabelled)) == []
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))
