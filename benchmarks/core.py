"""The conjugate estimators against scikit-learn's: speed, memory, intervals and start-up time."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from common import measure_peak_bytes, measure_seconds, print_table, read_dataset, run_benchmarks
from scipy import sparse
from scipy.special import softmax
from sklearn import naive_bayes as sklearn_naive_bayes
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

import bayes_nb as bnb

ROW_COUNT = 100_000
COUNT_MODEL_PAIRS = {
    "multinomial, mean": (bnb.MultinomialNB(predictive="mean"), sklearn_naive_bayes.MultinomialNB()),
    "multinomial, exact": (bnb.MultinomialNB(), sklearn_naive_bayes.MultinomialNB()),
    "Bernoulli": (bnb.BernoulliNB(), sklearn_naive_bayes.BernoulliNB()),
}
START_UP_SCRIPT = """
import numpy as np
from {} import {} as Model
X, y = np.random.default_rng(0).poisson(2, (100, 5)), np.arange(100) % 2
Model().fit(X, y).predict_proba(X)
"""


def load_documents(name, row_count=ROW_COUNT):
    """Return real documents as counts, repeated up to `row_count` rows, and their labels."""
    table, labels = read_dataset(f"text/{name}")
    counts = CountVectorizer().fit_transform(table["text"].fillna(""))
    repeat_count = -(-row_count // len(labels))
    return sparse.vstack([counts] * repeat_count, format="csr")[:row_count], np.tile(
        np.unique(labels, return_inverse=True)[1], repeat_count
    )[:row_count]


def generate_cases():
    for name in ["rt_polarity", "trec", "r8", "20newsgroups"]:
        X, y = load_documents(name)
        for model, pair in COUNT_MODEL_PAIRS.items():
            yield model, f"{name}, {y.max() + 1} classes", pair, X, y
    rng = np.random.default_rng(0)
    for row_count, class_count in [(ROW_COUNT, 2), (ROW_COUNT, 20), (10 * ROW_COUNT, 5)]:
        y = rng.integers(class_count, size=row_count)
        description = f"{row_count:,} × 30, {class_count} classes"
        counts = rng.poisson(rng.gamma(2, 0.5, (class_count, 30))[y])
        for model, pair in COUNT_MODEL_PAIRS.items():
            yield model, description, pair, counts, y
        yield (
            "categorical",
            description,
            (bnb.CategoricalNB(), sklearn_naive_bayes.CategoricalNB()),
            np.minimum(counts, 5),
            y,
        )
        yield (
            "Gaussian",
            description,
            (bnb.GaussianNB(), sklearn_naive_bayes.GaussianNB()),
            rng.normal(counts),
            y,
        )


def compute_ratio(call, reference_call, measure=measure_seconds):
    cost, reference_cost = measure(call, reference_call)
    return reference_cost / cost


def measure_peaks(*calls):
    return map(measure_peak_bytes, calls)


def measure_speed():
    large_results = []
    small_results = []
    for model, description, pair, X, y in generate_cases():
        fits = [partial(estimator.fit, X, y) for estimator in pair]
        predictions = [partial(estimator.predict_proba, X) for estimator in pair]
        row = {"model": model, "data": description}
        large_results.append(
            row | {"fit": compute_ratio(*fits), "predict_proba": compute_ratio(*predictions)}
        )
        large_results[-1] |= {
            "fit memory": compute_ratio(*fits, measure_peaks),
            "predict memory": compute_ratio(*predictions, measure_peaks),
        }
        measure_briefly = partial(measure_seconds, min_seconds=0.2)
        for count in (100, 1):
            row[f"predict {count}"] = compute_ratio(
                *(partial(estimator.predict_proba, X[:count]) for estimator in pair), measure_briefly
            )
        small_results.append(
            row
            | {
                "fit 100": compute_ratio(
                    *(partial(estimator.fit, X[:100], y[:100]) for estimator in pair), measure_briefly
                )
            }
        )
    print_table("scikit-learn's time, or peak memory, over ours", large_results, 1)
    print_table("The same on 100 rows and on one", small_results, 1)


def measure_tf_idf():
    results = []
    for name in ["rt_polarity", "trec", "r8", "20newsgroups"]:
        counts, y = load_documents(name, 20_000)
        X = TfidfTransformer().fit_transform(counts)
        row = {"data": name}
        for model in ("multinomial, mean", "multinomial, exact"):
            row[model] = compute_ratio(
                *(partial(estimator.fit(X, y).predict_proba, X) for estimator in COUNT_MODEL_PAIRS[model])
            )
        results.append(row)
    print_table("scikit-learn's time over ours, for predict_proba on TF-IDF", results, 2)


def compute_direct_interval(model, X):
    rng = np.random.default_rng(0)
    concentration = model.feature_count_ + 1
    scores = [X @ np.log(rng.dirichlet(class_concentration, 1000)).T for class_concentration in concentration]
    proba = softmax(np.stack(scores, axis=1) + model.class_log_prior_[:, None], axis=1)
    return np.quantile(proba, [0.05, 0.95], axis=2)


def measure_intervals():
    results = []
    for name in ["rt_polarity", "trec", "r8"]:
        X, y = load_documents(name, 10_000)
        model = bnb.MultinomialNB().fit(X, y)
        speeds = {
            f"{row_count:,} rows": compute_ratio(
                partial(model.predict_interval, X[:row_count]),
                partial(compute_direct_interval, model, X[:row_count]),
            )
            for row_count in (1_000, 10_000)
        }
        results.append({"data": name, "classes": y.max() + 1} | speeds)
    print_table("1,000 direct Dirichlet draws' time over predict_interval's", results, 1)


def measure_start_up():
    results = []
    for name in ["MultinomialNB", "BernoulliNB", "CategoricalNB", "GaussianNB"]:
        with tempfile.TemporaryDirectory() as cache_directory:
            call, reference_call = (
                partial(
                    subprocess.run,
                    [sys.executable, "-c", START_UP_SCRIPT.format(module, name)],
                    check=True,
                    env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
                )
                for module in ("bayes_nb", "sklearn.naive_bayes")
            )
            start = time.perf_counter()
            call()
            first_seconds = time.perf_counter() - start
            results.append(
                {
                    "model": name,
                    "first process, seconds": first_seconds,
                    "later, over scikit-learn's": 1 / compute_ratio(call, reference_call),
                }
            )
    print_table("Import, fit and predict in a new process", results, 2)


if __name__ == "__main__":
    run_benchmarks(measure_speed, measure_tf_idf, measure_intervals, measure_start_up)
