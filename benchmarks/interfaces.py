"""The methods shared with scikit-learn, for each input type and for extreme shapes; and the other methods."""

import time
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from common import measure_seconds, print_table, run_benchmarks
from scipy import sparse
from sklearn import naive_bayes as sklearn_naive_bayes
from sklearn.base import clone

import bayes_nb as bnb

SHAPES = {  # rows, columns, classes
    "small": (200, 10, 3),
    "large": (100_000, 20, 4),
    "ten times": (1_000_000, 20, 4),
    "many classes": (20_000, 20, 200),
    "wide": (1_000, 3_000, 3),
}
INPUTS = {
    "array": np.asarray,
    "float32": partial(np.asarray, dtype=np.float32),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": partial(pl.DataFrame, orient="row"),
    "sparse": sparse.csr_array,
}
ESTIMATORS = {
    "MultinomialNB, mean": partial(bnb.MultinomialNB, predictive="mean"),
    "MultinomialNB": bnb.MultinomialNB,
    "BernoulliNB": bnb.BernoulliNB,
    "CategoricalNB": bnb.CategoricalNB,
    "GaussianNB": bnb.GaussianNB,
}


def generate_data(name, row_count, column_count, class_count):
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    X = rng.poisson(rng.gamma(2, 0.3, (class_count, column_count))[y])
    if name == "CategoricalNB":
        X[:, 0] = rng.integers(row_count // 50, size=row_count)  # many categories
    return (rng.normal(X) if name == "GaussianNB" else X), y


def time_interleaved(*calls):
    return measure_seconds(*calls, min_seconds=0.05, min_round_count=2)


def time_separately(*calls):
    """Time each call after a pause, as BLAS's threads busy-wait after a product and occupy a core."""
    return [time.sleep(0.15) or time_interleaved(call)[0] for call in calls]


def compute_ratios(name, X, y, timer):
    def build_calls(model):
        classes = np.unique(y)
        return {
            "fit": partial(model.fit, X, y),
            "partial_fit": partial(clone(model).partial_fit, X, y, classes),
            "predict": partial(model.predict, X),
            "proba": partial(model.predict_proba, X),
            "log_proba": partial(model.predict_log_proba, X),
            "joint": partial(model.predict_joint_log_proba, X),
            "one row": partial(model.predict_proba, X[:1]),
        }

    calls = build_calls(ESTIMATORS[name]())
    reference_calls = build_calls(getattr(sklearn_naive_bayes, name.split(",")[0])())
    times = {method: timer(calls[method], reference_calls[method]) for method in calls}
    return {method: reference_duration / duration for method, (duration, reference_duration) in times.items()}


def time_shared_methods(names=tuple(ESTIMATORS), timer=time_interleaved):
    results = []
    for name in names:
        for shape, sizes in SHAPES.items():
            X, y = generate_data(name, *sizes)
            for input_type, convert in INPUTS.items():
                if (input_type != "sparse" or name in list(ESTIMATORS)[:3]) and (
                    shape != "ten times" or input_type == "array"
                ):
                    results.append(
                        {"model": name, "shape": shape, "input": input_type}
                        | compute_ratios(name, convert(X), y, timer)
                    )
    print_table("scikit-learn's time over ours", results, 1)
    by_model = pd.DataFrame(results).drop(columns=["shape", "input"]).groupby("model", sort=False)
    print_table("The lowest", by_model.min().reset_index(), 1)
    print_table("The median", by_model.median().reset_index(), 1)


def time_multinomial_separately():
    """Time the multinomial without interleaving, since scikit-learn's is one matrix product."""
    time_shared_methods(list(ESTIMATORS)[:2], time_separately)


def time_other_methods():
    """Time the methods that scikit-learn lacks on 1,000 rows, and their growth to 10,000."""
    results = []
    for name in [*list(ESTIMATORS)[1:], "PoissonNB", "NaiveBayes"]:
        times = []
        for row_count in (1_000, 10_000):
            X, y = generate_data(name, row_count, 20, 4)
            model = getattr(bnb, name)().fit(X, y).conformalize(X, y)
            prediction_methods = [
                "score_samples",
                "predict_interval",
                "predict_uncertainty",
                "predict_set",
                "decide",
            ]
            calls = {method: partial(getattr(model, method), X) for method in prediction_methods}
            calls |= {
                method: partial(getattr(model, method), X, y)
                for method in ["loo_proba", "check_independence"]
            }
            calls |= {
                "explain": partial(model.explain, X[: row_count // 10]),
                "simulate": partial(model.simulate, row_count),
            }
            calls |= {method: getattr(model, method) for method in ["feature_effects", "sample_posterior"]}
            times.append(
                pd.Series(
                    {
                        method: measure_seconds(call, min_seconds=0, min_round_count=1)[0]
                        for method, call in calls.items()
                    }
                )
            )
        results.append(pd.DataFrame({(name, "ms"): 1000 * times[0], (name, "× 10"): times[1] / times[0]}))
    print_table(
        "Milliseconds on 1,000 rows, and the growth to 10,000", pd.concat(results, axis=1).reset_index(), 1
    )


if __name__ == "__main__":
    run_benchmarks(time_shared_methods, time_multinomial_separately, time_other_methods)
