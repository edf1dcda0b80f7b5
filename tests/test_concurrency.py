"""Prediction from several threads and after a fork, and the modules that fitting imports."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_nb as bnb
from bayes_nb.numerics.threads import map_in_threads

THREAD_COUNT = 4


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    """Make the package start its threads, even on one core."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


@pytest.fixture(params=["MultinomialNB", "GaussianNB", "CategoricalNB", "NaiveBayes", "TextNB"])
def unused_model(request, rng):
    """Return a factory of models whose lookup tables are not built yet, and rows for several chunks."""
    y = rng.choice(3, 200, p=[0.5, 0.3, 0.2])
    X = rng.poisson(1 + y[:, None] / 5, (200, 40))
    rows = rng.integers(200, size=15_000)
    texts = np.array(
        [" ".join(f"w{j}x{count}" for j, count in enumerate(row[:15])) for row in X], dtype=object
    )
    if request.param == "TextNB":
        X = texts
    elif request.param == "NaiveBayes":
        X = pd.DataFrame(
            {"count": X[:, 0], "size": rng.normal(y), "kind": X[:, 1].astype(str), "note": texts}
        )
    return lambda: getattr(bnb, request.param)().partial_fit(X, y), X.take(rows, axis=0)


def compute_predictions(model, X):
    return np.append(model.predict_proba(X), model.predict_interval(X[:20]))


def test_concurrent_predictions_equal_serial_predictions(unused_model):
    create_model, X = unused_model
    model = create_model()
    barrier = threading.Barrier(THREAD_COUNT)

    def predict(offset):
        barrier.wait()
        return compute_predictions(model, X[offset:])

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = list(pool.map(predict, range(THREAD_COUNT)))
    serial_model = create_model()
    for offset, result in enumerate(results):
        assert_allclose(result, compute_predictions(serial_model, X[offset:]), rtol=1e-9)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_child_predicts_like_its_parent(unused_model):
    create_model, X = unused_model
    model = create_model()
    context = multiprocessing.get_context("fork")
    expected = compute_predictions(model, X)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(compute_predictions(model, X)))
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "The child process timed out."
        assert_allclose(receiver.recv(), expected, rtol=1e-9)
    finally:
        child.kill()
        child.join()


def test_fitting_and_predicting_import_neither_pymc_nor_arviz():
    script = """
import sys
import bayes_nb as bnb

for model in (bnb.GaussianNB(), bnb.MultinomialNB(), bnb.NaiveBayes()):
    model.fit([[0, 1], [1, 2], [3, 1], [4, 0]], [0, 0, 1, 1]).predict_interval([[1, 1]])
    model.predict_proba([[1, 1]]), repr(model)
print(*sys.modules)
"""
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "bayes_nb" in loaded
    assert {"pymc", "pytensor", "arviz", "arviz_base", "arviz_stats", "matplotlib"}.isdisjoint(loaded)


@pytest.mark.parametrize("estimator", [bnb.MultinomialNB, bnb.NaiveBayes])
def test_batches_from_eight_threads_are_all_counted(estimator, rng):
    X = rng.poisson(2, (64, 200, 5))
    y = rng.integers(3, size=(64, 200))
    model = estimator()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.partial_fit, X, y))
    np.testing.assert_array_equal(model.class_count_, np.bincount(y.ravel()))


def test_thread_map_preserves_order_and_raises_the_earliest_error(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")

    def process_item(item):
        time.sleep(0.05 if item == 3 else 0)
        if item in (3, 5):
            raise IndexError(item)
        return item

    assert map_in_threads(lambda item: 2 * item, range(50)) == list(range(0, 100, 2))
    with pytest.raises(IndexError, match="3"):
        map_in_threads(process_item, range(50))
    assert len(set(map_in_threads(lambda _: time.sleep(0.05) or threading.get_ident(), range(6)))) > 1
