"""Models that are fitted separately, saved, loaded and merged, against one fit on all the rows."""

from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import compute_metrics, print_table, run_benchmarks, split_folds
from tables import NAMES, table

import bayes_nb as bnb
from bayes_nb.data import columns

MIN_ROW_COUNT = 2_000


def save_and_load(model):
    with TemporaryDirectory() as directory:
        model.save(Path(directory, "model.bnb"))
        return bnb.load(Path(directory, "model.bnb"))


def merge_parts(X, y, parts):
    return reduce(
        bnb.NaiveBayes.merge, (save_and_load(bnb.NaiveBayes().fit(X.iloc[rows], y[rows])) for rows in parts)
    )


def continue_fitting(X, y, first, rest):
    return save_and_load(bnb.NaiveBayes().fit(X.iloc[first], y[first])).partial_fit(X.iloc[rest], y[rest])


def fit_by_every_route(X, y):
    """Return a model for each route. The rows are already shuffled."""
    rows = np.arange(len(y))
    is_early = np.isin(y, np.unique(y)[::2])
    halves = rows[is_early], rows[~is_early]
    return {
        "one fit": bnb.NaiveBayes().fit(X, y),
        "2 parts": merge_parts(X, y, np.array_split(rows, 2)),
        "10 parts": merge_parts(X, y, np.array_split(rows, 10)),
        "by class": merge_parts(X, y, halves),
        "a tenth, then the rest": continue_fitting(X, y, *np.split(rows, [len(rows) // 10])),
        "then new classes": continue_fitting(X, y, *halves),
    }


def accuracy():
    losses = []
    recalls = []
    for name in NAMES:
        X, y = table(name)
        if len(y) < MIN_ROW_COUNT:
            continue
        probabilities = {}
        for train, test in split_folds(y):
            for route, model in fit_by_every_route(X.iloc[train], y[train]).items():
                proba = probabilities.setdefault(route, np.empty((len(y), len(model.classes_))))
                proba[test] = model.predict_proba(X.iloc[test])
        losses.append(
            {"table": name}
            | {route: compute_metrics(proba, y)["log loss"] for route, proba in probabilities.items()}
        )
        is_correct = pd.DataFrame(
            {route: np.unique(y)[proba.argmax(axis=1)] == y for route, proba in probabilities.items()}
        )
        recall = is_correct.groupby(y).mean()
        recalls.append({"table": name} | recall.sub(recall["one fit"], axis=0).min().to_dict())
    means = pd.DataFrame(losses).mean(numeric_only=True)
    print_table(
        "Log loss",
        [
            *losses,
            {"table": "mean"} | means.to_dict(),
            {"table": "over one fit's"} | (means / means["one fit"]).to_dict(),
        ],
    )
    print_table("The largest loss of recall in any class", recalls)


def coincidences():
    """Show how often a synthetic row equals a row of its own part and, as a baseline, of another part."""

    def list_rows(data):
        values = (
            columns.factorize_column(data.table.get_column(index)).to_objects()
            for index in range(data.table.width)
        )
        return [tuple(str(value).removesuffix(".0") for value in row) for row in zip(*values, strict=True)]

    results = []
    for name in NAMES:
        X, y = table(name)
        if len(y) < MIN_ROW_COUNT:
            continue
        results.append({"table": name})
        for part_count in (2, 10):
            parts = np.array_split(np.arange(len(y)), part_count)[:2]
            model_of_part, other = (bnb.NaiveBayes().fit(X.iloc[part], y[part]) for part in parts)
            synthetic_rows = pd.Series(
                list_rows(save_and_load(model_of_part).fit_.draw_synthetic_sample(0).data)
            )
            for title, model in {"own": model_of_part, "other": other}.items():
                results[-1][f"{title} of {part_count}"] = synthetic_rows.isin(
                    set(list_rows(model.fit_.sample.data))
                ).mean()
    print_table("Synthetic rows that equal a training row", results)


if __name__ == "__main__":
    run_benchmarks(accuracy, coincidences)
