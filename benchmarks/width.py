"""The default model at every width: intervals against a known truth, real wide tables, and fit time."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import compute_cv_metrics, measure_seconds, print_table, run_benchmarks
from scipy.signal import lfilter
from scipy.special import softmax
from sklearn.metrics import log_loss
from tables import logistic, read_rdataset

import bayes_nb as bnb

SCENARIOS = ["sparse", "dense", "equal", "chain"]
TEST_ROW_COUNT = 200


def draw_noise(scenario, shape, rng):
    """Return standard normal columns: independent, all correlated 0.5, or correlated 0.7^lag."""
    noise = rng.normal(size=shape)
    if scenario == "equal":
        return (noise + rng.normal(size=(shape[0], 1))) / np.sqrt(2)
    if scenario == "chain":
        noise[:, 1:] *= np.sqrt(1 - 0.7**2)
        return lfilter([1], [1, -0.7], noise)
    return noise


def simulate_table(scenario, row_count, width, class_count, rng):
    """Return balanced classes at a root mean square Mahalanobis distance of 2, and the true probabilities.

    Ten columns differ in their means, or all in the dense scenario.
    """
    lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    covariance = {"equal": np.where(lags, 0.5, 1), "chain": 0.7**lags}.get(scenario, np.eye(width))
    is_informative = (rng.permutation(width) < 10) | (scenario == "dense")
    means = rng.normal(size=(class_count, width)) * is_informative
    means -= means.mean(axis=0)
    slopes = np.linalg.solve(covariance, means.T)
    scale = 2 / np.sqrt(2 * np.trace(means @ slopes) / (class_count - 1))
    y = np.arange(row_count) % class_count
    X = draw_noise(scenario, (row_count, width), rng) + scale * means[y]
    return X, y, softmax(scale * X @ slopes - scale**2 * np.diag(means @ slopes) / 2, axis=1)


def simulate_texts(row_count, vocabulary_size, mean_length, class_count, rng):
    """Return documents from a multinomial model with Zipf's frequencies, and the true probabilities."""
    frequencies = rng.lognormal(0, 2 / np.sqrt(2 * mean_length), (class_count, vocabulary_size))
    frequencies /= np.arange(1, vocabulary_size + 1)
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    y = np.arange(row_count) % class_count
    words = [rng.choice(vocabulary_size, 1 + rng.poisson(mean_length - 1), p=frequencies[k]) for k in y]
    texts = np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object)
    return texts, y, softmax([np.log(frequencies[:, row]).sum(axis=1) for row in words], axis=1)


def score_intervals(model, X, y, truth):
    train = slice(-TEST_ROW_COUNT)
    test = slice(-TEST_ROW_COUNT, None)
    lower, upper = np.moveaxis(model.fit(X[train], y[train]).predict_interval(X[test]), -1, 0)
    return {
        "coverage": np.mean((lower <= truth[test]) & (truth[test] <= upper)),
        "width": np.mean(upper - lower),
        "log loss": log_loss(y[test], model.predict_proba(X[test])),
    }


def score_scenario(scenario, row_count, width, class_count, rng):
    repeat_count = int(np.clip(1_000_000 / (row_count * width), 3, 20))
    simulate = partial(simulate_table, scenario, row_count + TEST_ROW_COUNT, width, class_count, rng)
    scores = pd.DataFrame([score_intervals(bnb.NaiveBayes(), *simulate()) for _ in range(repeat_count)])
    return {"rows": row_count, "columns": width, "scenario": scenario} | scores.mean().to_dict()


def show_intervals(title, results):
    print_table(title, results)
    print_table(
        "Over the settings",
        pd.DataFrame(results)[["coverage", "width"]].agg(["mean", "min", "max"]).reset_index(),
    )


def intervals():
    rng = np.random.default_rng(22)
    settings = [
        (scenario, rows, width)
        for rows in (80, 600)
        for width in (8, 60, 250, 400, 2000)
        for scenario in SCENARIOS
    ]
    show_intervals("90% intervals, two classes", [score_scenario(*setting, 2, rng) for setting in settings])


def five_classes():
    rng = np.random.default_rng(23)
    settings = [
        (scenario, rows, width) for rows in (80, 600) for width in (8, 60, 400) for scenario in SCENARIOS
    ]
    show_intervals("90% intervals, five classes", [score_scenario(*setting, 5, rng) for setting in settings])


def text_intervals(seed=24):
    rng = np.random.default_rng(seed)
    results = []
    for row_count in (80, 300, 2000):
        for size, length, class_count in [(200, 10, 2), (2000, 30, 2), (2000, 100, 2), (2000, 30, 5)]:
            simulate = partial(simulate_texts, row_count + TEST_ROW_COUNT, size, length, class_count, rng)
            scores = pd.DataFrame([score_intervals(bnb.TextNB(), *simulate()) for _ in range(6)])
            setting = {"documents": row_count, "words": size, "length": length, "classes": class_count}
            results.append(setting | scores.mean().to_dict())
    show_intervals("90% intervals, text", results)


def read_wide_tables():
    X, fat = read_rdataset("modeldata", "meats", "fat", "water protein")
    return {
        "pd_speech": read_rdataset("modeldata", "pd_speech", "class"),
        "meats": (X, fat > 14),
        "tissue_gene_expression": read_rdataset("dslabs", "tissue_gene_expression", "y"),
    }


def wide_tables():
    models = {"NaiveBayes": bnb.NaiveBayes(), "logistic": logistic()}
    results = [
        {"table": name}
        | {label: compute_cv_metrics(model, X, y)["log loss"] for label, model in models.items()}
        for name, (X, y) in read_wide_tables().items()
    ]
    print_table(
        "Log loss", [*results, {"table": "mean"} | pd.DataFrame(results).mean(numeric_only=True).to_dict()]
    )


def scale():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    widths = np.array([2_000, 20_000])
    tables = [rng.normal(size=(200, width)) + np.outer(y, np.arange(width) < 10) for width in widths]
    times = measure_seconds(*(partial(bnb.NaiveBayes().fit, X, y) for X in tables), min_round_count=2)
    print_table(
        "Fitting 200 rows",
        pd.DataFrame({"columns": widths, "seconds": times, "ratio": np.divide(times, times[0])}),
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")  # of convergence, and of small classes
    run_benchmarks(intervals, five_classes, text_intervals, wide_tables, scale)
