"""Shared by the benchmarks: reading data sets, timing calls, scoring predictions and printing tables."""

import os
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict

DATA_DIRECTORY = Path(
    os.environ.get("BAYES_NB_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
)


def read_dataset(name):
    """Return a data set such as "text/cr", in a fixed shuffled order, as (features, labels)."""
    frame = pd.read_csv(DATA_DIRECTORY / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    return frame.drop(columns="label"), frame["label"].to_numpy()


def read_first_rows(name, rows=None):
    """Return the first `rows` of a data set, or all. The features of a text set are the texts alone."""
    X, y = read_dataset(name)
    return (X["text"].fillna("") if name.startswith("text/") else X)[:rows], y[:rows]


def measure_seconds(*calls, min_seconds=1.0, min_round_count=3):
    """Return each call's best time after one warm-up. The calls are interleaved, so noise affects all."""
    for call in calls:
        call()
    best = [float("inf")] * len(calls)
    deadline = time.perf_counter() + min_seconds
    round_count = 0
    while round_count < min_round_count or time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
        round_count += 1
    return best


def measure_peak_bytes(call):
    """Return the peak memory that Python, NumPy and Numba allocated during `call`."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_table(title, rows, digits=3):
    """Print a list of dictionaries as a table."""
    print(f"\n{title}\n{pd.DataFrame(rows).round(digits).to_string(index=False)}", flush=True)


def split_folds(labels, count=3):
    return StratifiedKFold(count, shuffle=True, random_state=0).split(labels, labels)


def compute_metrics(proba, labels):
    """Return log loss, accuracy, and the top label's calibration error in ten bins of equal mass."""
    label_indices = np.unique(labels, return_inverse=True)[1]
    residuals = (proba.max(axis=1) - (proba.argmax(axis=1) == label_indices))[
        np.argsort(proba.max(axis=1), kind="stable")
    ]
    return {
        "log loss": -np.log(np.maximum(proba[np.arange(len(label_indices)), label_indices], 1e-15)).mean(),
        "accuracy": np.mean(proba.argmax(axis=1) == label_indices),
        "ECE": sum(abs(bin_residuals.sum()) for bin_residuals in np.array_split(residuals, 10))
        / len(label_indices),
    }


def compute_cv_metrics(model, X, labels, count=3):
    """Return the metrics of the held-out predictions of all folds together."""
    return compute_metrics(
        cross_val_predict(model, X, labels, cv=split_folds(labels, count), method="predict_proba"), labels
    )


def run_benchmarks(*benchmarks):
    """Run the `benchmarks` that are named on the command line, or all."""
    warnings.filterwarnings("ignore", "Values of column")  # held-out rows often extend a training range
    for benchmark in benchmarks:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
