"""Dask collections, on a local cluster of two worker processes."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from saved_models.write import table
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb.data import sample


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def partition_frame(frame, *ends):
    """Return a Dask frame whose partitions end at the rows `ends`. A repeated end gives an empty one."""
    parts = [frame.iloc[start:stop] for start, stop in zip((0, *ends), (*ends, len(frame)), strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], frame.iloc[:0])


def make_labelled_table(rng, row_count):
    X, y = table(rng, row_count)
    return X.assign(label=y), list(X)


def compute_held_out_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def test_array_fit_equals_in_memory_fit(family, rng):
    X, y = family.generate_data(rng, 200, 4, missing=0.1)
    X = X[np.argsort(y)]
    y = np.sort(y)
    weights = rng.integers(0, 4, 200)
    weights[:20] = 0
    lazy = da.from_array(X, ((20, 0, 1, 70, 50, 59), (3, 1)))
    model = family.create_model(4).fit(lazy, da.from_array(y, 33), sample_weight=weights)
    expected = family.create_model(4).fit(X, y, sample_weight=weights)
    assert_array_equal(model.classes_, expected.classes_, strict=True)
    proba = model.predict_proba(lazy)
    assert proba.shape == (200, 3)
    assert_allclose(proba.compute(), expected.predict_proba(X), rtol=1e-9)
    assert model.fit_.sample is None


def test_sparse_block_fit_equals_in_memory_fit(rng):
    X = rng.poisson(0.3, (90, 30))
    y = rng.integers(0, 3, 90)
    lazy = da.from_array(X, (25, 30)).map_blocks(sparse.csr_matrix)
    proba = bnb.MultinomialNB().fit(lazy, y).predict_proba(lazy).compute()
    assert_allclose(proba, bnb.MultinomialNB().fit(X, y).predict_proba(X), rtol=1e-9)


@pytest.mark.parametrize("families", [None, {"review": "text", "visits": "poisson"}])
def test_partitions_may_lack_classes_levels_values_and_rows(families, rng):
    frame, names = make_labelled_table(rng, 300)
    frame = frame.sort_values(["label", "left"], ignore_index=True).assign(weight=rng.uniform(0.5, 2, 300))
    frame.loc[:39, ["height", "right", "day", "review"]] = None
    frame.loc[299, "right"] = "only here"
    lazy = partition_frame(frame, 0, 40, 40, 41, 150, 300)
    estimator = bnb.NaiveBayes(alpha=1, calibrate=False)
    estimator.set_params(families=families)
    model = clone(estimator).fit(lazy[names], lazy["label"], lazy["weight"])
    expected = estimator.fit(frame[names], frame["label"], frame["weight"])
    assert model.families_ == expected.families_
    reordered = lazy[list(frame)[::-1]]
    assert_allclose(model.predict_proba(reordered).compute(), expected.predict_proba(frame), rtol=1e-8)


def test_column_selections_of_one_parquet_dataset_stay_aligned(rng, tmp_path):
    """Dask's optimiser would fuse the files of a narrow selection, and shuffle each selection apart."""
    frame, _ = make_labelled_table(rng, 240)
    frame = frame.rename(columns={"left": "chunks"})
    names = [name for name in frame if name != "label"]
    dd.from_pandas(frame, 12).to_parquet(tmp_path)
    estimator = bnb.NaiveBayes(alpha=1, calibrate=False)
    expected = clone(estimator).fit(frame[names], frame["label"]).predict_proba(frame)
    source = dd.read_parquet(tmp_path)
    for lazy in (source, source.shuffle("visits"), source[source["visits"] >= 0].repartition(npartitions=5)):
        model = estimator.fit(lazy[names], lazy["label"])
        assert_allclose(model.predict_proba(frame), expected, rtol=1e-8)
    assert_allclose(model.predict_proba(source[names]).compute(), expected, rtol=1e-8)


def test_calibrated_log_loss_is_within_one_percent_beyond_the_sample_size(rng):
    frame, names = make_labelled_table(rng, sample.MAX_SAMPLE_SIZE + 10_000)
    X_new, labels = table(rng, 5_000)
    names.remove("review")
    lazy = dd.from_pandas(frame.drop(columns="review").sort_values("label", ignore_index=True), 6)
    model = bnb.NaiveBayes().fit(lazy[names], lazy["label"])
    expected = bnb.NaiveBayes()
    expected.fit(frame[names], frame["label"])
    assert len(model.fit_.sample.data) == sample.MAX_SAMPLE_SIZE
    assert_array_equal(model.class_count_, expected.class_count_)
    assert compute_held_out_loss(model, X_new, labels) == pytest.approx(
        compute_held_out_loss(expected, X_new, labels), rel=0.01
    )


def test_text_log_loss_is_within_one_percent_of_in_memory_fit(rng):
    frame, _ = make_labelled_table(rng, 2_000)
    X_new, labels = table(rng, 1_000)
    frame["label"] = frame["label"].mask(rng.random(2_000) < 0.2, "other")
    labels = np.where(rng.random(1_000) < 0.2, "other", labels)
    lazy = partition_frame(frame.sort_values("label"), 500, 500, 1_700)
    model = bnb.TextNB().fit(lazy["review"], lazy["label"])
    expected = bnb.TextNB().fit(frame["review"], frame["label"])
    assert_frame_equal(model.feature_counts().sort_index(), expected.feature_counts().sort_index())
    loss = log_loss(labels, model.predict_proba(dd.from_pandas(X_new["review"], 3)).compute())
    assert loss == pytest.approx(compute_held_out_loss(expected, X_new["review"], labels), rel=0.01)


def test_group_split_across_partitions_is_held_out_together(rng):
    """The columns identify each subject, but do not predict a new subject's class."""
    subject = np.tile(np.arange(150), 4)
    X = pd.DataFrame(rng.integers(0, 40, (150, 6))[subject]).add_prefix("x")
    X["noise"] = rng.integers(0, 40, 600)  # prevents duplicate detection
    lazy = dd.from_pandas(X.assign(label=rng.integers(0, 2, 150)[subject], subject=subject), 4)
    X_new = pd.DataFrame(rng.integers(0, 40, (200, 7)), columns=X.columns)

    def compute_mean_confidence(groups):
        model = bnb.CategoricalNB(calibrate=True).fit(lazy[list(X)], lazy["label"], groups=groups)
        return model.predict_proba(X_new).max(axis=1).mean()

    assert compute_mean_confidence(lazy["subject"]) < 0.62 < 0.72 < compute_mean_confidence(None)


def test_every_prediction_is_lazy_and_equals_the_one_in_memory(rng):
    X, y = table(rng, 120)
    model = bnb.NaiveBayes().fit(X, y)
    X_new = X[:30].set_axis(range(100, 130))
    lazy = partition_frame(X_new, 0, 11, 11)
    for name in (
        *("predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba", "score_samples"),
        *("predict_set", "decide"),
    ):
        result = getattr(model, name)(lazy)
        expected = getattr(model, name)(X_new)
        assert isinstance(result, dd.Series if expected.ndim == 1 else da.Array)
        (assert_allclose if expected.dtype == float else assert_array_equal)(result.compute(), expected)
    assert_array_equal(model.decide(lazy, abstain_cost=0.1).compute(), model.decide(X_new, abstain_cost=0.1))
    for method in (model.predict_interval, model.predict_draws):  # these draw in single precision
        assert isinstance(method(lazy), da.Array)
        assert_allclose(method(lazy).compute(), method(X_new), rtol=1e-5)
    assert_frame_equal(model.predict_uncertainty(lazy).compute(), model.predict_uncertainty(X_new))
    terms = model.explain(lazy).compute().reset_index(drop=True)
    assert_frame_equal(terms, model.explain(X_new))


PLANS = {
    "filtered": lambda lazy: lazy[lazy["key"] % 3 > 0],
    "repartitioned": lambda lazy: lazy.repartition(npartitions=2),
    "concatenated": lambda lazy: dd.concat([lazy, lazy]),
    "persisted": lambda lazy: lazy.shuffle("key").persist(),
}
REORDERINGS = {
    "shuffled": lambda lazy: lazy.shuffle("key"),
    "merged": lambda lazy: lazy.merge(lazy[["key"]].assign(one=1).repartition(npartitions=3), on="key"),
    "sorted": lambda lazy: lazy.sort_values("label"),
}


@pytest.fixture
def separable(rng, tmp_path):
    y = rng.integers(2, size=600)
    frame = pd.DataFrame({"key": np.arange(600), "x": rng.normal(20 * y), "label": np.array(["a", "b"])[y]})
    dd.from_pandas(frame, 4).to_parquet(tmp_path / "rows")
    return frame, dd.read_parquet(tmp_path / "rows")


@pytest.mark.parametrize("plan", PLANS)
def test_predictions_are_aligned_with_their_frame(plan, separable):
    frame = separable[0]
    lazy = PLANS[plan](separable[1])
    model = bnb.GaussianNB().fit(frame[["x"]], frame["label"])
    result = lazy.assign(predicted=model.predict(lazy))[["predicted", "label"]].compute()
    assert result["predicted"].tolist() == result["label"].tolist()
    assert_array_equal(model.predict_proba(lazy).compute().argmax(axis=1), result["label"] == "b")


@pytest.mark.parametrize("plan", REORDERINGS)
def test_arrays_of_a_frame_that_workers_shuffle_are_rejected(plan, separable, client):
    lazy = REORDERINGS[plan](separable[1])
    with pytest.raises(ValueError, match="persist"):
        bnb.GaussianNB().fit(lazy[["x"]].values, lazy["label"].values)
    persisted = lazy.persist()
    model = bnb.GaussianNB().fit(persisted[["x"]].values, persisted["label"].values)
    assert model.score(separable[0][["x"]].to_numpy(), separable[0]["label"]) == 1


@pytest.mark.parametrize("plan", REORDERINGS)
def test_rows_without_a_fixed_order_are_never_matched_by_position(plan, separable, client):
    frame, source = separable
    lazy = REORDERINGS[plan](separable[1])
    model = bnb.GaussianNB().fit(lazy[["x"]], lazy["label"])
    assert model.score(frame[["x"]], frame["label"]) == 1
    for labels in (frame["label"].to_numpy(), source["label"]):
        with pytest.raises(ValueError, match="column of the same frame"):
            bnb.GaussianNB().fit(lazy[["x"]], labels)
    with pytest.raises(ValueError, match="persist"):
        model.predict(lazy)


def test_worker_failure_during_fit_does_not_change_probabilities(client, rng, tmp_path):
    frame, names = make_labelled_table(rng, 800)
    read_log = tmp_path / "reads"
    kill_marker = tmp_path / "killed"
    test_pid = os.getpid()

    def read_partition(index, kills_worker):
        """Kill the worker late in the second pass, when it holds statistics that must be recomputed."""
        with read_log.open("a") as log:
            log.write(".")
        if (
            kills_worker
            and read_log.stat().st_size >= 14
            and not kill_marker.exists()
            and os.getpid() != test_pid
        ):
            kill_marker.touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return frame[100 * index : 100 * (index + 1)]

    def fit_and_predict(kills_worker):
        read_log.write_text("")
        lazy = dd.from_map(read_partition, range(8), kills_worker=kills_worker, meta=frame[:0])
        return bnb.NaiveBayes().fit(lazy[names], lazy["label"]).predict_proba(frame)

    expected = fit_and_predict(False)
    worker_pids = set(client.run(os.getpid).values())
    assert read_log.stat().st_size == 16
    assert_array_equal(fit_and_predict(True), expected)
    client.wait_for_workers(2)
    assert read_log.stat().st_size > 16
    assert set(client.run(os.getpid).values()) != worker_pids


def test_invalid_inputs_raise_descriptive_errors(rng):
    frame, names = make_labelled_table(rng, 40)
    lazy = dd.from_pandas(frame, 4)
    model = bnb.NaiveBayes()
    X = lazy[names]
    with pytest.raises(ValueError, match="X has 4 partitions and y has 2"):
        model.fit(X, dd.from_pandas(frame["label"], 2))
    with pytest.raises(ValueError, match="X has 40 rows, and y has 39"):
        model.fit(X, frame["label"][1:])
    with pytest.raises(ValueError, match="X has 40 rows, and y has 39"):
        model.fit(da.ones((40, 2)), da.ones(39))
    with pytest.raises(ValueError, match=r"(?s)y is missing.*row 5.*partition 2"):
        model.fit(X, frame["label"].mask(frame.index == 25))
    with pytest.raises(ValueError, match="no rows to learn from"):
        model.fit(X, lazy["label"], sample_weight=0)
    model.fit(frame[names], frame["label"])
    with pytest.raises(ValueError, match=r"needs the columns \['height'\]"):
        model.predict(X.drop(columns="height"))
    with pytest.raises(ValueError, match="no rows to predict"):
        model.predict(X[X["visits"] < 0])
    for method in (model.partial_fit, model.loo_proba):
        with pytest.raises(TypeError, match="in memory"):
            method(X, lazy["label"])
