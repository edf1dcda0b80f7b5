"""Smoothing without calibration: "auto" against fixed defaults, and leave-one-out against real refits.

python benchmarks/smoothing.py [benchmark_auto] [benchmark_leave_one_out]
"""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import print_table, read_first_rows, run_benchmarks
from sklearn.base import clone

import bayes_nb as bnb
from bayes_nb.families.dirichlet import DirichletPosterior
from bayes_nb.fit import alpha
from bayes_nb.priors import Hierarchical

# None of these was used to choose the constants of "auto".
TEXTS = ["airline_tweets", "chinese_waimai", "rt_polarity", "tweeteval_sentiment", "tweets_german"]
TABLES = ["adult", "bank_marketing", "letter", "mushroom", "nursery", "segment", "telco_churn"]
REPEAT_COUNTS = {30: 5, 100: 5, 300: 2, 2000: 1}  # by the number of training rows
TEST_ROW_COUNT = 300
ABLATIONS = {
    "auto": {},
    "no accuracy constraint": {"_ACCURACY_TOLERANCE": 1},
    "no penalty": {"_UNCALIBRATED_PENALTY": 0},
    "neither": {"_ACCURACY_TOLERANCE": 1, "_UNCALIBRATED_PENALTY": 0},
}


def build_model(name, prior):
    return (bnb.TextNB if name.startswith("text/") else bnb.NaiveBayes)(alpha=prior, calibrate=False)


def compute_losses(model, proba, y):
    return -np.log(np.maximum(proba[np.arange(len(y)), np.searchsorted(model.classes_, y)], 1e-15))


def score_split(name, prior, X, y, train, test):
    model = build_model(name, prior).fit(X.iloc[train], y[train])
    proba = model.predict_proba(X.iloc[test])
    return compute_losses(model, proba, y[test]).mean(), np.mean(
        model.classes_[proba.argmax(axis=1)] == y[test]
    )


def benchmark_auto():
    """Compare with the better of Jeffreys and Laplace, which is chosen on the test rows for each metric."""
    records = []
    for name in [f"text/{name}" for name in TEXTS] + [f"tabular/{name}" for name in TABLES]:
        X, y = read_first_rows(name)
        rng = np.random.default_rng(0)
        for size in np.repeat(list(REPEAT_COUNTS), list(REPEAT_COUNTS.values())):
            train, test = np.split(rng.permutation(len(y))[: size + TEST_ROW_COUNT], [size])
            split = (X, y, train, test[np.isin(y[test], y[train])])
            losses, accuracies = np.transpose([score_split(name, prior, *split) for prior in (0.5, 1)])
            for variant, constants in ABLATIONS.items():
                with patch.multiple(alpha, **constants) if constants else nullcontext():
                    loss, accuracy = score_split(name, "auto", *split)
                records.append((variant, size, name, accuracy - accuracies.max(), loss / losses.min()))
    frame = pd.DataFrame(records, columns=["variant", "rows", "data", "accuracy", "loss"])
    by_data = frame.groupby(["variant", "rows", "data"], sort=False).mean()
    summary = by_data.groupby(["variant", "rows"], sort=False).agg(
        accuracy_difference=("accuracy", "mean"),
        worst_difference=("accuracy", "min"),
        log_loss_ratio=("loss", "mean"),
        worst_ratio=("loss", "max"),
    )
    print_table("Against the better fixed default: the mean and the worst data set", summary.reset_index())


def benchmark_leave_one_out(row_count=60):
    """Print the log loss of real refits, and the bias of `loo_proba` with and without fixed pseudo-counts."""
    resolve_prior = DirichletPosterior.resolve_prior
    without_rule = staticmethod(lambda *arguments: replace(resolve_prior(*arguments), rule=None))
    interpolations = ["m_estimate", "jelinek_mercer", "witten_bell", "absolute_discount"]
    for name, priors in [
        ("text/trec", ["auto", Hierarchical(), Hierarchical(learn_base=True)]),
        ("tabular/house_votes_84", ["auto", Hierarchical(by_column=True)]),
    ]:
        X, y = read_first_rows(name, row_count)
        rows = []
        for prior in interpolations + priors:
            model = build_model(name, prior).fit(X, y)
            refits = [
                clone(model).fit(X.drop(index), np.delete(y, index)).predict_proba(X.iloc[[index]])[0]
                for index in range(row_count)
                if np.sum(y == y[index]) > 1
            ]
            is_scored = np.array([np.sum(y == label) > 1 for label in y])
            with (
                patch.object(DirichletPosterior, "resolve_prior", without_rule),
                np.errstate(invalid="ignore"),
            ):
                fitted = clone(model).fit(X, y).fit_
                scores = fitted.compute_loo_scores(model._read_training_data(X, y, None, None))
                fixed = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
            refit_loss, loo_loss, fixed_loss = (
                compute_losses(model, proba, y[is_scored]).mean()
                for proba in (np.array(refits), model.loo_proba(X, y)[is_scored], fixed[is_scored])
            )
            rows.append({
                "prior": str(prior),
                "refits": refit_loss,
                "bias": loo_loss - refit_loss,
                "bias with fixed pseudo-counts": fixed_loss - refit_loss,
            })  # fmt: skip
        print_table(f"Log loss on {row_count} rows of {name}", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_auto, benchmark_leave_one_out)
