"""Rows without labels: `estimate_prevalence` against QuaPy, and `unlabelled=` against self-training.

QuaPy is in the dependency group `benchmarks`.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import tables
import text
from common import compute_metrics, measure_seconds, print_table, run_benchmarks
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.semi_supervised import SelfTrainingClassifier

import bayes_nb as bnb

BATCH_SIZE = 500
BATCH_COUNT = 5
SPLIT_COUNT = 3


def generate_splits(max_row_count):
    """Yield, for each data set and seed: its name, an estimator, and training and held-out data."""
    for name in tables.NAMES + text.NAMES:
        X, y = text.load_texts(name, 8000) if name in text.NAMES else tables.table(name, 8000)
        X, estimator = (pd.Series(X), bnb.TextNB) if name in text.NAMES else (X, bnb.NaiveBayes)
        for seed in range(SPLIT_COUNT):
            size = min(max_row_count, len(y) // 2)
            train, rest = train_test_split(np.arange(len(y)), train_size=size, stratify=y, random_state=seed)
            rest = rest[np.isin(y[rest], y[train])]
            yield name, estimator(), X.iloc[train], y[train], X.iloc[rest], y[rest]


def generate_shifted_batches(labels):
    """Yield row indices with class proportions from Dirichlet(1), and those proportions.

    A class with too few rows is sampled with replacement.
    """
    rng = np.random.default_rng(labels.astype(str).argsort(kind="stable")[:8])
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(BATCH_COUNT):
        counts = rng.multinomial(BATCH_SIZE, rng.dirichlet(np.ones(len(members))))
        rows = [
            rng.choice(class_rows, count, replace=count > len(class_rows))
            for class_rows, count in zip(members, counts, strict=True)
        ]
        yield np.concatenate(rows), counts / BATCH_SIZE


def evaluate_prevalence(model, X, truth):
    result = model.estimate_prevalence(X)
    return {
        "error": np.abs(result["share"] - truth).mean(),
        "error of mean probability": np.abs(model.predict_proba(X).mean(axis=0) - truth).mean(),
        "coverage": ((result["lower"] <= truth) & (truth <= result["upper"])).mean(),
        "width": (result["upper"] - result["lower"]).mean(),
        "check failed": result.attrs["failed_check"] is not None,
    }


def compute_errors(max_row_count):
    results = []
    for name, model, X, y, held_out, labels in generate_splits(max_row_count):
        model.fit(X, y)
        results += [
            {"data": name} | evaluate_prevalence(model, held_out.iloc[rows], truth)
            for rows, truth in generate_shifted_batches(labels)
        ]
    return pd.DataFrame(results).groupby("data").mean()


def compute_quapy_errors(max_row_count):
    """Return QuaPy's errors with its defaults, on standardised and one-hot columns or on TF-IDF."""
    from quapy.method.aggregative import EMQ, PACC, KDEyML

    results = []
    for name, _, X, y, held_out, labels in generate_splits(max_row_count):
        features = TfidfVectorizer(sublinear_tf=True) if name in text.NAMES else tables.logistic()[0]
        if name == "chinese_waimai":
            features.set_params(analyzer="char", ngram_range=(1, 2))
        X = features.fit_transform(X)
        held_out = features.transform(held_out)
        y = np.unique(y, return_inverse=True)[1]
        folds = int(min(5, np.bincount(y).min()))
        for method in EMQ, partial(PACC, val_split=folds), partial(KDEyML, val_split=folds):
            peer = method(LogisticRegression(max_iter=300)).fit(X, y)
            errors = [
                np.abs(peer.predict(held_out[rows]) - truth).mean()
                for rows, truth in generate_shifted_batches(labels)
            ]
            results.append({"data": name, "peer": type(peer).__name__, "error": np.mean(errors)})
    return pd.DataFrame(results).pivot_table("error", "data", "peer")


def prevalence():
    for max_row_count, errors in (
        (1000, compute_errors(1000).join(compute_quapy_errors(1000))),
        (100, compute_errors(100)),
    ):
        errors.loc["tables"], errors.loc["texts"], errors.loc["all"] = (
            errors.loc[names].mean() for names in (tables.NAMES, text.NAMES, errors.index)
        )
        print_table(
            f"Mean absolute error of the class proportions, from at most {max_row_count} training rows",
            errors.reset_index(),
        )


def uncalibrated():
    """Evaluate an uncalibrated model, with and without the leave-one-out scores of its training rows."""
    results = []
    for name, model, X, y, held_out, labels in generate_splits(1000):
        model.set_params(alpha=1, calibrate=False)
        for variant, prepare in {"as fitted": model.fit, "after conformalize": model.conformalize}.items():
            prepare(X, y)
            key = {"data": "texts" if name in text.NAMES else "tables", "model": variant}
            results += [
                key | evaluate_prevalence(model, held_out.iloc[rows], truth)
                for rows, truth in generate_shifted_batches(labels)
            ]
    print_table(
        "The uncalibrated model", pd.DataFrame(results).groupby(["data", "model"]).mean().reset_index()
    )


def selected_rows():
    """Evaluate batches that violate label shift: one side of a column, or the least confident quarter."""
    results = []
    rng = np.random.default_rng(0)
    for name, model, X, y, held_out, labels in generate_splits(1000):
        selections = {
            "least confident": np.argsort(model.fit(X, y).predict_proba(held_out).max(axis=1))[
                : len(held_out) // 4
            ]
        }
        if name in tables.NAMES:
            column = held_out[rng.choice(held_out.columns)]
            side = column == column.mode()[0] if column.dtype == "category" else column > column.median()
            selections |= {"by a column": np.flatnonzero(side)} if 50 < side.sum() < 0.8 * len(side) else {}
        for variant, rows in selections.items():
            truth = (labels[rows, None] == model.classes_).mean(axis=0)
            results.append({"selection": variant} | evaluate_prevalence(model, held_out.iloc[rows], truth))
    print_table(
        "Rows selected by their features", pd.DataFrame(results).groupby("selection").mean().reset_index()
    )


def speed():
    results = []
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(1000, 4))
    for name, model, (X, y) in [
        ("adult", bnb.NaiveBayes(), tables.table("adult", 1000)),
        ("letter", bnb.NaiveBayes(), tables.table("letter", 1000)),
        ("rt_polarity", bnb.TextNB(), text.load_texts("rt_polarity", 1000)),
        ("four numbers", bnb.GaussianNB(), (numbers, numbers[:, 0] > rng.normal(size=1000))),
    ]:
        rows = rng.integers(len(y), size=100_000)
        batch = (
            X.iloc[rows]
            if isinstance(X, pd.DataFrame)
            else np.asarray(X, object if name in text.NAMES else float)[rows]
        )
        model.fit(X, y)
        prevalence_seconds, predict_seconds = measure_seconds(
            partial(model.estimate_prevalence, batch), partial(model.predict_proba, batch)
        )
        results.append({"data": name, "x predict_proba": prevalence_seconds / predict_seconds})
    print_table("Time for a batch of 100,000", results)


def generate_text_splits(per_class):
    """Yield five splits of each data set: labelled texts, up to 5,000 unlabelled, up to 2,000 held out."""
    for name in text.NAMES:
        X, y = text.load_texts(name)
        X = np.array(X, object)
        test_size = min(2000, len(y) // 4)
        for seed in range(5):
            test, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [test_size])
            labelled = np.concatenate([rest[y[rest] == label][:per_class] for label in np.unique(y)])
            others = rest[~np.isin(rest, labelled)][:5000]
            yield name, *((X[rows], y[rows]) for rows in (labelled, others, test))


def predict_with_self_training(X, y, unlabelled, held_out):
    counts = CountVectorizer().fit([*X, *unlabelled])
    labels = np.append(np.unique(y, return_inverse=True)[1], np.full(len(unlabelled), -1))
    peer = SelfTrainingClassifier(MultinomialNB()).fit(counts.transform([*X, *unlabelled]), labels)
    return peer.predict_proba(counts.transform(held_out))


def learning():
    """Report scores on new texts, and the estimated class proportions of the unlabelled texts."""
    for per_class in 25, 250:
        results = []
        prevalence_results = []
        for name, (X, y), (unlabelled, true_labels), (held_out, labels) in generate_text_splits(per_class):
            results.append(
                {"data": name, "model": "self-training"}
                | compute_metrics(predict_with_self_training(X, y, unlabelled, held_out), labels)
            )
            for key, extra_texts in {"labels alone": None, "unlabelled=": unlabelled}.items():
                model = bnb.TextNB().fit(X, y, unlabelled=extra_texts)
                results.append(
                    {"data": name, "model": key} | compute_metrics(model.predict_proba(held_out), labels)
                )
                prevalence_results.append(
                    {"model": key}
                    | evaluate_prevalence(
                        model, unlabelled, (true_labels[:, None] == model.classes_).mean(axis=0)
                    )
                )
        for score in "accuracy", "log loss":
            table = pd.DataFrame(results).pivot_table(score, "data", "model", margins=True)
            print_table(
                f"{score.capitalize()} with {per_class} labels per class",
                table.drop(columns="All").reset_index(),
            )
        print_table(
            "Class proportions of the unlabelled texts",
            pd.DataFrame(prevalence_results).groupby("model").mean().reset_index(),
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "More than the class shares")
    run_benchmarks(prevalence, uncalibrated, selected_rows, speed, learning)
