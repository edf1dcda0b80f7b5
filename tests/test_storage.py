import enum
import io
import json
import pickle
import re
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from saved_models.write import build_survey, table
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb import priors
from bayes_nb.storage.format import TYPES
from bayes_nb.storage.legacy import version_1

FIXTURE_DIRECTORY = Path(__file__).parent / "saved_models"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
FIXTURES = {
    f"{json_path.parent.relative_to(FIXTURE_DIRECTORY) / name}": entry
    for json_path in sorted(FIXTURE_DIRECTORY.rglob("expected.json"))
    for name, entry in json.loads(json_path.read_text()).items()
}
INTERVALS = json.loads((FIXTURE_DIRECTORY / "intervals.json").read_text())  # as release 0.1.0 gave them
ADDED_IN_VERSION_3 = {
    "logit calibration", "inclusion prior", "basis", "coefficients", "document", "value ranges",
    "subclass mixture", "harmonics", "outlier reference", "score distribution",
    "absolute discount", "jelinek-mercer", "witten-bell",
}  # fmt: skip
COUNTS = np.array([[2, 0, 1], [1, 1, 0], [0, 3, 1], [0, 2, 2], [1, 4, 0]])
LABELS = list("aabbb")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bnb"


@pytest.fixture
def save_and_load(path):
    def save_and_load_model(model, **options):
        model.save(path, **options)
        return bnb.load(path)

    return save_and_load_model


def assert_same_predictions(loaded, model, X):
    assert type(loaded) is type(model)
    for method in ("predict", "predict_proba", "predict_interval", "score_samples"):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X), strict=True)


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def replace_members(path, replacements):
    contents = read_members(path) | replacements
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def read_manifest(path):
    return json.loads(read_members(path)["model.json"])


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("calibrate", [False, True])
def test_every_family_predicts_the_same_after_loading(family, calibrate, rng, save_and_load):
    X, y = family.generate_data(rng, 80, 4, missing=0.1)
    model = family.create_model(4, calibrate=calibrate).fit(X, y, sample_weight=rng.integers(1, 4, 80))
    loaded = save_and_load(model if calibrate else model.conformalize(*family.generate_data(rng, 40, 4)))
    assert_same_predictions(loaded, model, X)
    assert_array_equal(loaded.predict_set(X), model.predict_set(X))
    assert_frame_equal(loaded.feature_effects(), model.feature_effects(), check_exact=True)


@pytest.mark.parametrize("keep_sample", [False, True])
def test_table_of_every_column_type_predicts_the_same_after_loading(keep_sample, rng, save_and_load):
    (X, y) = table(rng, 300)
    (X_new, _) = table(rng, 30)
    model = bnb.NaiveBayes(interactions=True).fit(X, y, groups=np.arange(300) // 2)
    assert {"text", "date", "lognormal", "bernoulli"} < set(model.families_.values())
    assert "left × right" in model.importance_
    loaded = save_and_load(model, keep_sample=keep_sample)
    assert_same_predictions(loaded, model, X_new)
    assert_array_equal(loaded.predict_set(X_new), model.predict_set(X_new))
    assert_frame_equal(loaded.weights_, model.weights_)
    assert_frame_equal(loaded.feature_effects(), model.feature_effects())
    assert_array_equal(loaded.explain(X_new)["log_odds"].round(9), model.explain(X_new)["log_odds"].round(9))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"calibrate": False, "alpha": priors.Informative({"great": 30, "dull": 5})},
        {"tokenizer": bnb.Tokenizer(stem="english", stop_words={"plot"}, char_ngrams=(3, 3), min_count=2)},
    ],
)
def test_text_model_predicts_the_same_after_loading(settings, rng, save_and_load):
    (X, y) = table(rng, 100)
    X_new = ["a great warm film", "dull dull 好", "", None]
    model = bnb.TextNB(**settings).fit(X["review"], y)
    loaded = save_and_load(model)
    assert_same_predictions(loaded, model, X_new)
    assert_frame_equal(loaded.feature_counts().sort_index(), model.feature_counts().sort_index())
    assert_frame_equal(loaded.feature_effects(), model.feature_effects())
    assert loaded.tokenizer == model.tokenizer


@pytest.mark.parametrize(
    "settings",
    [
        *({"alpha": name} for name in priors.NAMED_PRIORS),
        {"alpha": np.float32(0.3), "predictive": "mean", "fit_prior": np.False_},
        {"alpha": [[1, 2, 3], [3, 2, 1]], "class_alpha": {"a": 2, "b": 0.5}},
        {"alpha": pd.Series([1.0, 2.0, 3.0], list("xyz")), "class_prior": pd.Series({"b": 0.9, "a": 0.1})},
        {"alpha": priors.Lidstone(pd.Series([1.0, 2.0, 3.0]))},
        {"alpha": priors.Informative(bnb.MultinomialNB().fit(COUNTS, LABELS), strength=2)},
        {"random_state": np.random.default_rng(1)},
    ],
)
def test_every_prior_round_trips_and_supports_partial_fit(settings, save_and_load):
    model = bnb.MultinomialNB(**settings).fit(COUNTS, LABELS)
    loaded = save_and_load(model, keep_sample=True)
    assert_same_predictions(loaded, model, COUNTS)
    for estimator in (model, loaded):
        estimator.partial_fit(COUNTS[:2] + 1, ["b", "a"])
    assert_array_equal(loaded.predict_proba(COUNTS), model.predict_proba(COUNTS))


@pytest.mark.parametrize(
    "pair",
    [
        [False, True],
        [2**70, -1],
        [0.5, 1.5],
        ["NA", "猫\0\ud800"],
        [b"a", b"\xff"],
        [1, "1"],
        [("a", 1), ("b", 2)],
        [Decimal("0.1"), Decimal(2)],
        [date(2024, 1, 1), date(2025, 1, 1)],
        [datetime(2024, 1, 1, 5, tzinfo=UTC), pd.Timestamp("2025-01-01", tz="Asia/Tokyo")],
        [time(1), time(2)],
        [timedelta(1), timedelta(microseconds=-3)],
        np.array([1, 2], np.uint8),
        np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]"),
    ],
    ids=ascii,
)
def test_labels_levels_and_names_keep_their_type(pair, save_and_load):
    values = pair[[0, 1, 1]] if isinstance(pair, np.ndarray) else pd.Series([*pair, pair[1]], dtype=object)
    X = pd.DataFrame({0: values}).set_axis(pd.Index([pair[0]], dtype=object, tupleize_cols=False), axis=1)
    model = bnb.CategoricalNB().fit(X, values)
    loaded = save_and_load(model)
    assert_same_predictions(loaded, model, X)
    assert loaded.predict_proba(X)[0, 0] != loaded.predict_proba(X)[1, 0]


@pytest.mark.parametrize(
    "declare", [list, set, pd.Series, pd.Index, lambda levels: dict.fromkeys(levels).keys()]
)
def test_declared_categories_round_trip_in_any_collection(declare, save_and_load):
    X = pd.DataFrame({"size": list("ssmmm")})
    model = bnb.CategoricalNB(categories={"size": declare(["s", "m", "l"])}).fit(X, LABELS)
    assert_same_predictions(
        clone(save_and_load(model)).fit(X, LABELS), model, pd.DataFrame({"size": ["l", "s"]})
    )


def test_partial_fit_of_a_loaded_conjugate_model_equals_one_fit(family, rng, save_and_load):
    X, y = family.generate_data(rng, 60, 3)
    loaded = save_and_load(family.create_model(3).fit(X[y < 2], y[y < 2])).partial_fit(X[y == 2], y[y == 2])
    assert_allclose(loaded.predict_proba(X), family.create_model(3).fit(X, y).predict_proba(X), rtol=1e-9)


def test_partial_fit_is_unaffected_by_saving_with_the_sample(rng, save_and_load):
    (X, y) = table(rng, 150)
    X_batch = table(rng, 100)
    model = bnb.NaiveBayes().fit(X, y)
    loaded = save_and_load(model, keep_sample=True).partial_fit(*X_batch)
    old_weights = model.weights_
    assert_allclose(loaded.predict_proba(X), model.partial_fit(*X_batch).predict_proba(X), atol=1e-9)
    assert not loaded.weights_.equals(old_weights)


def test_partial_fit_without_the_sample_adds_counts_and_keeps_text_weights(rng, save_and_load):
    (X, y) = table(rng, 150)
    (X_batch, labels) = table(rng, 100)
    X_batch["review"] = "a zebra"
    X_batch["left"] = "z"
    labels = np.full(100, "new")
    model = bnb.NaiveBayes(interactions=True).fit(X, y)
    loaded = save_and_load(save_and_load(model).partial_fit(X_batch, labels))
    assert_frame_equal(*(estimator.weights_.query("feature == 'review'") for estimator in (loaded, model)))
    expected = model.partial_fit(X_batch, labels).feature_counts()
    assert_frame_equal(loaded.feature_counts().loc[expected.index], expected)
    assert (loaded.predict(X_batch) == "new").mean() > 0.9
    with pytest.raises(ValueError, match="conformalize"):
        loaded.predict_set(X_batch)


@pytest.mark.parametrize("weight", [1, 0.3, 70_000, 2.0**40])
@pytest.mark.parametrize("rate", [0.001, 3])
def test_large_count_arrays_round_trip_exactly_in_every_packing(weight, rate, rng, save_and_load):
    X = rng.poisson(rate, (20, 30_000))
    y = np.arange(20) % 2
    model = bnb.MultinomialNB().fit(X, y, np.full(20, weight))
    counts = save_and_load(model).feature_count_
    assert counts.dtype == float
    assert_array_equal(counts, model.feature_count_)


def test_sparse_sample_round_trips(rng, save_and_load):
    X = sparse.csr_array(rng.poisson(0.3, (90, 20)))
    y = rng.integers(0, 2, 90)
    model = bnb.MultinomialNB(calibrate=True).fit(X[:60], y[:60])
    loaded = save_and_load(model, keep_sample=True).partial_fit(X[60:], y[60:])
    assert_same_predictions(loaded, model.partial_fit(X[60:], y[60:]), X)


@pytest.mark.parametrize("keep_sample", [False, True])
def test_training_rows_are_in_the_file_only_on_request(keep_sample, rng, path):
    X, y = table(rng, 400)
    X["name"] = [f"person-{row}" for row in range(400)]
    X["height"] = rng.normal(size=400)
    bnb.NaiveBayes().fit(X, y).save(path, keep_sample=keep_sample)
    content = b"".join(read_members(path).values())
    assert b"person-17" not in content
    assert (X["review"][0].encode() in content) == keep_sample
    stored_proportion = np.mean([value.tobytes() in content for value in X["height"].to_numpy()])
    assert (
        stored_proportion == 1 if keep_sample else stored_proportion < 0.1
    )  # a few values serve as quantiles


def test_saved_vocabulary_is_sorted(save_and_load):
    loaded = save_and_load(bnb.TextNB().fit(["my secret is here", "all is well"], [0, 1]))
    assert list(loaded.vocabulary_) == sorted(loaded.vocabulary_)


@pytest.mark.parametrize("random_state", [3, np.random.default_rng(0), np.random.RandomState(0)])
def test_corrector_round_trips_and_supports_partial_fit(random_state, save_and_load):
    model = bnb.SpellingCorrector(error_rate=0.05, random_state=random_state)
    model.fit({"their": 9, "there": 7, "café": 2}, [("thier", "their")])
    loaded = save_and_load(model)
    for estimator in (model, loaded):
        estimator.partial_fit({"three": 5}, [("thre", "three")])
    assert loaded.correct_text("Thier cafe") == "Their café"
    repeatable = slice(None) if random_state == 3 else slice("probability")
    assert_frame_equal(*(estimator.candidates("ther").loc[:, repeatable] for estimator in (loaded, model)))


def test_saving_is_deterministic(path, tmp_path):
    bnb.load(FIXTURE_DIRECTORY / "table.bnb").save(path)
    bnb.load(path).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", FIXTURES)
def test_released_files_give_their_recorded_predictions(name):
    model = bnb.load(FIXTURE_DIRECTORY / f"{name}.bnb")
    rows = FIXTURES[name]["rows"]
    if isinstance(model, bnb.SpellingCorrector):
        proba = model.candidates(rows)["probability"]
    else:
        proba = model.predict_proba(pd.DataFrame(rows) if isinstance(rows, dict) else rows)
    assert_allclose(proba, FIXTURES[name]["proba"], rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "is_refitted", "max_mean_change"),
    [("later_study", False, 0.02), ("stated", True, 0.07), ("survey", True, 0.03), ("table", False, 0.02)],
)
@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_self_merge_doubles_the_statistics_and_keeps_the_log_loss(name, is_refitted, max_mean_change):
    """Predictions do move: the priors weigh half as much, and a refit is to synthetic rows."""
    model = bnb.load(FIXTURE_DIRECTORY / "version_2" / f"{name}.bnb")
    merged = model.merge(model)
    assert_array_equal(merged.class_count_, 2 * model.class_count_)
    assert_frame_equal(merged.feature_counts(), 2 * model.feature_counts(), check_exact=True)
    merged_sums = merged.fit_.statistics.by_encoding.values()
    for actual, original in zip(merged_sums, model.fit_.statistics.by_encoding.values(), strict=True):
        for actual_array, expected_array in zip(actual, original.scale_weights(np.array(2.0)), strict=True):
            assert_allclose(actual_array, expected_array, rtol=1e-12)
    assert merged.weights_.equals(model.weights_) != is_refitted

    X, y = (build_survey if name == "survey" else table)(np.random.default_rng(1), 4000)
    original_proba = model.predict_proba(X)
    merged_proba = merged.predict_proba(X)
    assert np.abs(merged_proba - original_proba).mean() < max_mean_change
    assert log_loss(y, merged_proba) == pytest.approx(
        log_loss(y, original_proba), rel=0.03 if is_refitted else 0.003
    )


def test_fixtures_cover_every_type_of_version_2():
    texts = [
        read_members(file)["model.json"].decode() for file in (FIXTURE_DIRECTORY / "version_2").glob("*.bnb")
    ]
    names = {name for text in texts for name in re.findall('"type": ?"([^"]+)"', text)}
    assert names == set(TYPES) - ADDED_IN_VERSION_3
    assert all(any(f'"{packing}"' in text for text in texts) for packing in ("sparse", "widened"))
    estimators = {name for name in bnb.__all__ if hasattr(getattr(bnb, name), "save")} - {"BaseNB"}
    assert {json.loads(text)["estimator"] for text in texts} == estimators


def test_fixtures_cover_every_record_of_version_1():
    manifests = [read_manifest(FIXTURE_DIRECTORY / f"{name}.bnb") for name in EXPECTED]
    records = {record["type"] for content in manifests for record in content["records"]}
    assert records == set(version_1._RECORDS)
    estimators = {
        name
        for name in bnb.__all__
        if name not in ("plots", "BaseNB", "McmcNB") and hasattr(getattr(bnb, name), "save")
    }
    assert {content["content"]["estimator"] for content in manifests} == estimators


def test_truncated_file_is_rejected(path):
    original = (FIXTURE_DIRECTORY / "multinomial.bnb").read_bytes()
    for length in range(0, len(original), 7):
        path.write_bytes(original[:length])
        with pytest.raises(ValueError, match="truncated"):
            bnb.load(path)


def test_changed_byte_is_rejected_or_has_no_effect(path):
    original = (FIXTURE_DIRECTORY / "multinomial.bnb").read_bytes()
    rejected = 0
    expected = bnb.load(FIXTURE_DIRECTORY / "multinomial.bnb").predict_proba(COUNTS)
    for index in range(len(original)):
        path.write_bytes(original[:index] + bytes([original[index] ^ 0xFF]) + original[index + 1 :])
        try:
            loaded = bnb.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            rejected += 1
        else:
            assert_array_equal(loaded.predict_proba(COUNTS), expected)
    assert rejected > len(original) / 2


def test_files_of_other_formats_are_rejected(path):
    arrays = io.BytesIO()
    other_json = io.BytesIO()
    np.savez(arrays, counts=COUNTS)
    with zipfile.ZipFile(other_json, "w") as archive:
        archive.writestr("model.json", '{"format": "another"}')
    for content in (
        b"a,b\n1,2\n",
        pickle.dumps(bnb.MultinomialNB()),
        arrays.getvalue(),
        other_json.getvalue(),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a bayes-nb model file"):
            bnb.load(path)
    with pytest.raises(FileNotFoundError):
        bnb.load(path.with_name("absent"))


def test_newer_format_version_raises_an_upgrade_error(path):
    bnb.MultinomialNB().fit(COUNTS, LABELS).save(path)
    replace_members(
        path, {"model.json": json.dumps(read_manifest(path) | {"version": 4, "model": "in a new form"})}
    )
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        bnb.load(path)


@pytest.mark.parametrize("fault", ["pickled array", "unlisted class", "wrong shape"])
def test_only_listed_classes_and_plain_arrays_of_the_right_shape_are_loaded(fault, path):
    bnb.MultinomialNB().fit(COUNTS, LABELS).save(path)
    counts = read_manifest(path)["model"]["statistics"]["terms"][0]["counts"]["array"]
    unlisted = read_manifest(path) | {"source file": {"type": "pathlib.Path"}}
    replacements = {
        "pickled array": {f"arrays/{counts}.npy": encode_npy(np.ones((2, 3), object))},
        "wrong shape": {f"arrays/{counts}.npy": encode_npy(np.ones((2, 2)))},
        "unlisted class": {"model.json": json.dumps(unlisted)},
    }
    replace_members(path, replacements[fault])
    with pytest.raises(ValueError, match="damaged"):
        bnb.load(path)


def generate_edits(array):
    """Yield arrays of other shapes, dtypes and ranges."""
    yield from (array[:-1], array[None], np.concatenate([array, array[:1]]), array.T[::-1])
    if array.dtype.kind in "iuf":
        yield from (
            array + array.dtype.type(10**6),
            array.astype(np.int64) - 10**6,
            array.astype(float) * np.nan,
        )


@pytest.mark.parametrize("name", ["table", "table_with_sample", "sparse_with_sample", "spelling"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_edited_array_is_rejected_or_gives_valid_predictions(name, path):
    bnb.load(FIXTURE_DIRECTORY / f"{name}.bnb").save(
        path, **{"keep_sample": True} if "sample" in name else {}
    )
    original = read_members(path)
    rows = EXPECTED[name]["rows"]
    rejected = []
    for member in original.keys() - {"model.json"}:
        for edited in generate_edits(np.load(io.BytesIO(original[member]))):
            replace_members(path, original | {member: encode_npy(edited)})
            try:
                model = bnb.load(path)
            except ValueError as error:
                rejected.append("damaged" in str(error))
                continue
            if name == "spelling":
                assert isinstance(model.correct(rows), str)
            else:
                proba = model.predict_proba(pd.DataFrame(rows) if isinstance(rows, dict) else rows)
                assert_allclose(proba.sum(axis=1), 1)
    assert all(rejected)
    assert len(rejected) > 3 * (len(original) - 1)


@pytest.mark.parametrize("key", ["time type", "lower bound", "rows seen"])
def test_edited_sketch_is_rejected_on_load(key, path):
    bnb.NaiveBayes().fit(np.linspace(0, 1, 40)[:, None], np.arange(40) % 2).save(path)
    content = read_manifest(path)
    sketch = content["model"]["sketch"]
    (sketch if key in sketch else sketch["columns"]["tuple"][0])[key] = "edited"
    replace_members(path, {"model.json": json.dumps(content)})
    with pytest.raises(ValueError, match="damaged"):
        bnb.load(path)


@pytest.mark.parametrize("name", INTERVALS)
def test_a_version_1_model_keeps_its_intervals_also_when_saved_again(name, save_and_load):
    model = bnb.load(FIXTURE_DIRECTORY / f"{name}.bnb")
    rows = EXPECTED[name]["rows"]
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    for estimator in (model, save_and_load(model)):
        assert_allclose(estimator.predict_proba(rows), EXPECTED[name]["proba"], rtol=1e-8)
        # Draws are in single precision.
        assert_allclose(estimator.predict_interval(rows), INTERVALS[name], rtol=1e-4)


class CustomModel(bnb.MultinomialNB):
    pass


class CustomPrior(priors.Laplace):
    pass


Colour = enum.Enum("Colour", "RED BLUE")


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (bnb.TextNB(tokenizer=str.split), list("vwxyz"), LABELS, "your function 'split'"),
        (CustomModel(), COUNTS, LABELS, "CustomModel is your own class"),
        (bnb.MultinomialNB(alpha=CustomPrior()), COUNTS, LABELS, "cannot hold the CustomPrior"),
        (bnb.MultinomialNB(), COUNTS[:2], list(Colour), "cannot hold the Colour"),
    ],
)
def test_user_code_is_rejected_and_the_old_file_is_unchanged(model, X, y, message, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).save(path)
    assert path.read_bytes() == b"old"


def test_full_disk_leaves_only_the_old_file(path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError("No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        bnb.MultinomialNB().fit(COUNTS, LABELS).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize("model", [bnb.NaiveBayes(), bnb.SpellingCorrector()])
def test_an_unfitted_model_cannot_be_saved(model, path):
    with pytest.raises(NotFittedError):
        model.save(path)
