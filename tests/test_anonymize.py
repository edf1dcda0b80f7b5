"""`anonymize` removes what few rows support, from the model and from its file and pickle."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_disclosure import find_stored_values, read_stored_bytes

import bayes_nb as bnb

FILLER = ["pain", "in", "the", "chest", "after", "walking", "mild", "cough", "since", "monday"]


def read_stored_text(model, route, directory):
    """Words are stored as 32-bit code points."""
    return read_stored_bytes(model, route, directory).replace(b"\0", b"").lower()


@pytest.fixture
def clinic(rng):
    y = np.array(["ill", "well"] * 100, dtype=object)
    X = pd.DataFrame({
        "pressure": rng.normal(120 + 20 * (y == "ill"), 10),
        "job": rng.choice(["cook", "nurse", "clerk"], 200).astype(object),
        "note": [" ".join(rng.choice(FILLER, 8)) for _ in y],
    })  # fmt: skip
    y[:2] = "plantedclass"
    X.loc[[0, 5], "job"] = "plantedjob"
    X.loc[7, "note"] += " plantedword" * 6 + " 5550123987"
    return X, y


@pytest.mark.parametrize("route", ["file", "pickle"])
@pytest.mark.parametrize("variant", ["plain", "uncalibrated", "weights", "groups", "ordered"])
def test_rare_classes_levels_and_words_are_not_stored(variant, route, clinic, rng, tmp_path):
    X, y = clinic
    weights = np.where(np.arange(200) < 8, 40.5, 1.5) if variant == "weights" else None
    groups = np.arange(200) // 2 if variant == "groups" else None
    if variant == "ordered":
        X["job"] = pd.Categorical(X["job"], ordered=True)
    model = bnb.NaiveBayes(calibrate=variant != "uncalibrated").fit(X, y, weights, groups)
    planted = [b"plantedclass", b"plantedjob", b"plantedword", b"5550123987"]
    class_mean = [X["pressure"][:2].mean()]
    assert all(value in read_stored_text(model, route, tmp_path) for value in planted)
    assert find_stored_values(read_stored_bytes(model, route, tmp_path), class_mean) == class_mean

    shared = model.anonymize()
    stored = read_stored_text(shared, route, tmp_path)
    assert [value for value in planted if value in stored] == []
    assert b"nurse" in stored
    assert b"walking" in stored
    assert find_stored_values(read_stored_bytes(shared, route, tmp_path), class_mean) == []
    assert shared.classes_.tolist() == ["ill", "well"]
    assert "Removed: classes (1), levels (1), words (" in shared.notes_[0]
    assert shared.score(X[2:], y[2:]) > 0.75
    assert len(model.classes_) == 3


def test_the_counts_that_remain_are_exact(clinic):
    X, y = clinic
    shared = bnb.CategoricalNB().fit(X[["job"]], y).anonymize()
    expected = pd.crosstab(X["job"], y).drop(index="plantedjob", columns="plantedclass")
    assert_array_equal(shared.feature_counts(), expected)
    assert_allclose(shared.predict_proba([["plantedjob"]])[0], shared.class_prior_)


@pytest.mark.parametrize(("min_count", "expected"), [(3, ["a", "b"]), (4, ["b"]), (6, [])])
def test_min_count_is_the_smallest_count_that_is_kept(min_count, expected):
    model = bnb.CategoricalNB().fit([["a"]] * 3 + [["b"]] * 5, [0] * 8).anonymize(min_count)
    (encoding,) = model.fit_.statistics.by_encoding
    assert encoding.levels[0].values.tolist() == expected


def test_frequency_weights_count_as_rows():
    model = bnb.CategoricalNB(weight_type="frequency").fit([["a"], ["b"], ["c"]], [0, 1, 1], [30, 50, 2])
    assert model.anonymize().feature_counts().to_numpy().tolist() == [[30, 0], [0, 50]]


def test_a_class_with_one_value_in_a_column_loses_it(rng, tmp_path):
    y = np.arange(100) % 2
    X = pd.DataFrame({"age": rng.normal(50, 9, 100), "dose": np.where(y, rng.normal(20, 2, 100), np.nan)})
    X.loc[0, "dose"] = planted = 23.456789123
    model = bnb.NaiveBayes().fit(X, y)
    assert find_stored_values(read_stored_bytes(model, "file", tmp_path), [planted]) == [planted]
    assert find_stored_values(read_stored_bytes(model.anonymize(), "file", tmp_path), [planted]) == []


def test_a_rare_word_among_numbers_is_not_stored(rng, tmp_path):
    values = [f"{value:.2f}" for value in rng.normal(20, 2, 200)]
    values[:12] = ["<LOD"] * 10 + ["planted"] * 2
    X = pd.DataFrame({"level": values})
    model = bnb.NaiveBayes().fit(X, np.arange(200) % 2)
    assert b"planted" in read_stored_text(model, "file", tmp_path)
    shared = model.anonymize()
    assert b"planted" not in read_stored_text(shared, "file", tmp_path)
    assert np.isfinite(shared.predict_proba(X[:10])).all()


def test_a_stemmed_model_does_not_store_rare_word_forms(tmp_path):
    model = bnb.TextNB(tokenizer=bnb.Tokenizer(stem="english"))
    model.fit(["walking home", "running late"] * 10 + ["walked home"], [0, 1] * 10 + [0])
    assert b"walked" in read_stored_text(model, "file", tmp_path)
    assert b"walked" not in read_stored_text(model.anonymize(), "file", tmp_path)
    assert model.anonymize().predict(["walks", "runs"]).tolist() == [0, 1]


@pytest.mark.parametrize("columns", [["pressure", "job"], ["pressure", "job", "note"]])
def test_anonymized_files_merge(columns, clinic, tmp_path):
    X, y = clinic
    for site, rows in enumerate([slice(100), slice(100, None)]):
        bnb.NaiveBayes().fit(X[columns][rows], y[rows]).anonymize().save(tmp_path / f"{site}.bnb")
    merged = bnb.load(tmp_path / "0.bnb").merge(bnb.load(tmp_path / "1.bnb"))
    assert merged.class_count_.tolist() == [99, 99]
    assert merged.score(X[2:], y[2:]) > 0.75


def test_a_restored_model_is_anonymized_from_its_sketch_unless_it_has_text(clinic, tmp_path):
    X, y = clinic
    table_model, text_model = (
        pickle.loads(pickle.dumps(bnb.NaiveBayes().fit(rows, y))) for rows in (X[["pressure", "job"]], X)
    )
    assert b"planted" not in read_stored_text(table_model.anonymize(), "file", tmp_path)
    with pytest.raises(ValueError, match="keep_sample=True"):
        text_model.anonymize()


def test_invalid_requests_are_rejected():
    X, y = [["a"], ["b"]] * 5, [0, 1] * 5
    model = bnb.CategoricalNB().fit(X, y)
    with pytest.raises(ValueError, match="min_count"):
        model.anonymize(0)
    with pytest.raises(ValueError, match="No class has min_count=6"):
        model.anonymize(6)
    with pytest.raises(ValueError, match="Informative"):
        bnb.CategoricalNB(alpha=bnb.priors.Informative(model)).fit(X, y).anonymize()
