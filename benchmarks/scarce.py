"""NaiveBayes where data are scarce: intervals against a known truth, few rows, and few columns."""

import warnings

import numpy as np
import pandas as pd
from common import print_table, run_benchmarks, split_folds
from scipy.special import expit, ndtri
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from tables import NAMES, RESEARCH_NAMES, logistic, summarize_by_half, table

import bayes_nb as bnb

_LAGS = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
SCENARIOS = {  # the covariance of the columns
    "independent": np.eye(8),
    "one informative": np.eye(8),
    "all correlated 0.5": np.where(_LAGS, 0.5, 1),
    "correlated 0.7^lag": 0.7**_LAGS,
    "logistic": np.eye(8),
}


def simulate_table(scenario, row_count, rng):
    """Return normal columns, balanced classes at a Mahalanobis distance of 1.6, and true probabilities."""
    covariance = SCENARIOS[scenario]
    mean_difference = rng.normal(size=8)
    mean_difference[1:] *= scenario != "one informative"
    mean_difference *= 1.6 / np.sqrt(mean_difference @ np.linalg.solve(covariance, mean_difference))
    X = rng.multivariate_normal(np.zeros(8), covariance, row_count)
    y = np.arange(row_count) % 2
    if scenario != "logistic":
        X += np.outer(y - 0.5, mean_difference)
    truth = expit(X @ np.linalg.solve(covariance, mean_difference))
    return X, (rng.random(row_count) < truth).astype(int) if scenario == "logistic" else y, truth


def compute_logistic_interval(X, y, X_test):
    """Return Laplace intervals under Normal(0, 1) priors on the intercept and the standardised slopes."""
    X, X_test = (
        np.column_stack([np.ones(len(values)), (values - X.mean(0)) / X.std(0)]) for values in (X, X_test)
    )
    slopes = LogisticRegression(fit_intercept=False).fit(X, y).coef_[0]
    proba = expit(X @ slopes)
    covariance = np.linalg.inv((X.T * proba * (1 - proba)) @ X + np.eye(len(slopes)))
    margin = ndtri(0.95) * np.sqrt(((X_test @ covariance) * X_test).sum(axis=1))
    return expit((X_test @ slopes)[:, None] + np.outer(margin, [-1, 1]))


def intervals(repeat_count=60, seed=3):
    rng = np.random.default_rng(seed)
    results = []
    for scenario in SCENARIOS:
        for row_count in np.repeat([40, 150, 600, 4000], repeat_count):
            X, y, truth = simulate_table(scenario, row_count + 100, rng)
            train = X[:row_count], y[:row_count]
            X_test = X[row_count:]
            truth = truth[row_count:]
            intervals_by_model = {
                "": bnb.NaiveBayes().fit(*train).predict_interval(X_test)[:, 1],
                "logistic's ": compute_logistic_interval(*train, X_test),
            }
            results.append({"scenario": scenario, "rows": row_count})
            for prefix, (lower, upper) in (
                (prefix, bounds.T) for prefix, bounds in intervals_by_model.items()
            ):
                results[-1][f"{prefix}coverage"] = np.mean((lower <= truth) & (truth <= upper))
                results[-1][f"{prefix}width"] = np.mean(upper - lower)
    means = pd.DataFrame(results).groupby(["rows", "scenario"], sort=False).mean().sort_index()
    print_table("90% intervals", means.reset_index())
    print_table("Over the settings", means.agg(["mean", "min", "max"]).reset_index())


def draw_small_sample(y, row_count, rng):
    """Return training rows with at least two of each class, and up to 1,000 others."""
    order = rng.permutation(len(y))
    rank = pd.Series(y[order]).groupby(y[order]).cumcount().to_numpy()
    order = order[np.argsort(rank >= 2, kind="stable")]
    return order[:row_count], order[row_count : row_count + 1000]


def score_small_samples(X, y, row_count, repeat_count):
    rng = np.random.default_rng(1)
    losses = []
    for _ in range(repeat_count):
        train, test = draw_small_sample(y, row_count, rng)
        model = bnb.NaiveBayes().fit(X.iloc[train], y[train])
        losses.append(log_loss(y[test], model.predict_proba(X.iloc[test]), labels=model.classes_))
    return np.mean(losses)


def few_rows(include_logistic=True):
    rng = np.random.default_rng(1)
    results = []
    for name in NAMES:
        X, y = table(name)
        classes = np.unique(y)
        for row_count in np.repeat([size for size in (30, 60, 100) if size >= 2 * len(classes)], 10):
            train, test = draw_small_sample(y, row_count, rng)
            counts = np.unique(y[train], return_counts=True)[1]
            predictions = {
                "NaiveBayes": bnb.NaiveBayes().fit(X.iloc[train], y[train]).predict_proba(X.iloc[test]),
                "class prior": np.tile((counts + 1) / (counts + 1).sum(), (len(test), 1)),
            }
            if include_logistic:
                tuned = logistic(StratifiedKFold(min(3, counts.min())))
                predictions["logistic"] = tuned.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
            losses = {label: log_loss(y[test], proba, labels=classes) for label, proba in predictions.items()}
            results.append({"table": name, "rows": row_count} | losses)
    means = pd.DataFrame(results).groupby(["table", "rows"]).mean().reset_index()
    means["excess over the prior"] = means["NaiveBayes"] - means["class prior"]
    by_table = means.drop(columns="rows").groupby("table").mean().reset_index()
    print_table("Log loss from 30, 60 and 100 rows", by_table)
    print_table("Means", summarize_by_half(by_table))
    print_table("The worst tables and sizes", means.nlargest(3, "excess over the prior"))


def hundred_rows():
    results = []
    for name in NAMES + RESEARCH_NAMES:
        X, y = table(name)
        results.append({"table": name, "log loss": score_small_samples(X, y, 100, 10)})
    print_table("Log loss from 100 rows", summarize_by_half(pd.DataFrame(results)), 4)


def few_columns(proportion=0.25):
    rng = np.random.default_rng(1)
    results = []
    for name in NAMES:
        X, y = table(name)
        losses = []
        for train, test in split_folds(y):
            full_model = bnb.NaiveBayes().fit(X.iloc[train], y[train])
            for _ in range(3):
                kept = X.columns[
                    np.sort(rng.permutation(X.shape[1])[: max(1, round(proportion * X.shape[1]))])
                ]
                X_test = X.iloc[test].where(np.tile(X.columns.isin(kept), (len(test), 1)))
                refit = bnb.NaiveBayes().fit(X[kept].iloc[train], y[train])
                losses.append(
                    [log_loss(y[test], model.predict_proba(X_test)) for model in (full_model, refit)]
                )
        full_loss, refit_loss = np.mean(losses, axis=0)
        results.append(
            {
                "table": name,
                "NaiveBayes": full_loss,
                "refitted": refit_loss,
                "excess": full_loss / refit_loss - 1,
            }
        )
    print_table("Log loss with a quarter of the columns, against a model fitted on those alone", results)
    print_table("Means", summarize_by_half(pd.DataFrame(results)))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")  # of convergence, and of empty columns
    run_benchmarks(intervals, few_rows, hundred_rows, few_columns)
