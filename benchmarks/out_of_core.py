"""Fit and predict on a Parquet data set that is larger than the memory of two Dask workers together.

python benchmarks/out_of_core.py [--files 96] [--rows 250000] [--memory 1GB]
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from common import print_table
from dask.utils import parse_bytes
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss

import bayes_nb as bnb

WORKER_COUNT = 2
NUMERIC_COLUMNS = [f"x{index}" for index in range(16)]


def simulate_rows(seed, row_count):
    """Return three classes, sixteen correlated numbers and two categories. Random floats hardly compress."""
    rng = np.random.default_rng([seed, 1])
    label = rng.choice(3, row_count, p=[0.6, 0.3, 0.1])
    means = np.sin(np.outer(np.arange(3), np.arange(len(NUMERIC_COLUMNS)))) / 2
    frame = pd.DataFrame(rng.normal(means[label] + rng.normal(size=(row_count, 1))), columns=NUMERIC_COLUMNS)
    for name, level_count in {"region": 20, "channel": 4}.items():
        names = pd.array([f"{name} {level}" for level in range(level_count)], dtype="str")
        frame[name] = names.take(rng.binomial(level_count - 1, 0.4 + 0.05 * label))
    return frame.assign(label=label)


def get_peak_gigabytes():
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def measure_estimator(client, data, estimator, columns, test_rows):
    one_file = data.partitions[0]
    estimator.fit(one_file[columns], one_file["label"]).predict_proba(one_file[columns]).compute()  # warm up
    first_loss = log_loss(test_rows["label"], estimator.predict_proba(test_rows))
    start = time.perf_counter()
    estimator.fit(data[columns], data["label"])
    fitted = time.perf_counter()
    estimator.predict_proba(data[columns]).sum(axis=0).compute()
    return {
        "model": type(estimator).__name__,
        "rows counted": int(estimator.class_count_.sum()),
        "fit, s": fitted - start,
        "predict, s": time.perf_counter() - fitted,
        "log loss": log_loss(test_rows["label"], estimator.predict_proba(test_rows)),
        "from one file": first_loss,
        "worker peak, GB": max(client.run(get_peak_gigabytes).values()),
        "client peak, GB": get_peak_gigabytes(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=96)
    parser.add_argument("--rows", type=int, default=250_000, help="in each file")
    parser.add_argument("--memory", default="1GB", help="the limit of each worker")
    options = parser.parse_args()
    limits = {"n_workers": WORKER_COUNT, "threads_per_worker": 1, "memory_limit": options.memory}
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **limits) as cluster,
        Client(cluster) as client,
    ):
        for index in range(options.files):
            simulate_rows(index, options.rows).to_parquet(Path(directory, f"{index:04}.parquet"))
        size = sum(file.stat().st_size for file in Path(directory).iterdir())
        data = dd.read_parquet(directory)
        test_rows = simulate_rows(options.files, 50_000)
        workers = set(client.nthreads())
        rows = [
            measure_estimator(client, data, bnb.GaussianNB(), NUMERIC_COLUMNS, test_rows),
            measure_estimator(
                client, data, bnb.NaiveBayes(), [*NUMERIC_COLUMNS, "region", "channel"], test_rows
            ),
        ]
        memory = WORKER_COUNT * parse_bytes(options.memory)
        restarted = len(workers - set(client.nthreads()))
    print_table(
        f"{size / 1e9:.2f} GB of Parquet, {memory / 1e9:.2f} GB for all workers, {restarted} restarted", rows
    )


if __name__ == "__main__":
    main()
