"""Comparing priors: its speed against scikit-learn, and the coverage of the learning curves' bands."""

from functools import cache, partial
from timeit import timeit

import numpy as np
from common import measure_seconds, print_table, read_dataset, read_first_rows, run_benchmarks
from scipy.special import stdtrit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, learning_curve
from sklearn.naive_bayes import MultinomialNB

import bayes_nb as bnb

ALPHAS = np.geomspace(0.01, 10, 10).tolist()
SAMPLE_COUNT = 150
SAMPLE_SIZE = 250


@cache
def read_counts(name):
    texts, labels = read_first_rows(f"text/{name}")
    return CountVectorizer().fit_transform(texts), np.unique(labels, return_inverse=True)[1]


def measure_ratio(ours, theirs):
    """Return the peer's time over ours. The peer takes seconds, so it is run once."""
    return timeit(theirs, number=1) / measure_seconds(ours, min_seconds=0.3)[0]


def compute_peer_curves(X, y, sizes):
    for alpha in ALPHAS:
        learning_curve(MultinomialNB(alpha=alpha), X, y, train_sizes=sizes, cv=5, scoring="neg_log_loss")


def compare_speed(names=("rt_polarity", "trec", "r8")):
    results = []
    for name in names:
        X, y = read_counts(name)
        search = GridSearchCV(MultinomialNB(), {"alpha": ALPHAS}, scoring="neg_log_loss", cv=5)
        sizes = [1000, 2000, 4000]
        arguments = bnb.MultinomialNB(), X, y, ALPHAS
        results.append({
            "data": name,
            "classes": y.max() + 1,
            "GridSearchCV": measure_ratio(partial(bnb.compare_priors, *arguments), partial(search.fit, X, y)),
            "learning_curve": measure_ratio(
                partial(bnb.compute_learning_curves, *arguments, train_sizes=sizes, repeat_count=5),
                partial(compute_peer_curves, X, y, sizes),
            ),
        })  # fmt: skip
    print_table("Ten alphas: scikit-learn's time over ours", results, 1)


def compare_large_speed():
    compare_speed(["20newsgroups"])


def time_effects():
    results = []
    for name in ["rt_polarity", "trec", "r8", "20newsgroups"]:
        texts, labels = read_first_rows(f"text/{name}")
        words = CountVectorizer(ngram_range=(1, 2), max_features=100_000).fit_transform(texts)
        seconds = measure_seconds(bnb.MultinomialNB().fit(words, labels).feature_effects)[0]
        results.append({"data": name, "words": words.shape[1], "seconds": seconds})
    print_table("feature_effects", results, 2)


def measure_coverage():
    """Draw small samples from a large data set. The truth is the mean difference over all the samples."""
    rng = np.random.default_rng(0)
    table, labels = read_dataset("tabular/nursery")
    populations = {
        "r8": (bnb.MultinomialNB, *read_counts("r8")),
        "airline_tweets": (bnb.MultinomialNB, *read_counts("airline_tweets")),
        "nursery": (bnb.CategoricalNB, table.to_numpy(), labels),
    }
    results = []
    for name, (estimator_type, X, y) in populations.items():
        samples = []
        for seed in range(SAMPLE_COUNT):
            rows = rng.choice(len(y), SAMPLE_SIZE, replace=False)
            curves = bnb.compute_learning_curves(
                estimator_type(random_state=seed), X[rows], y[rows], [0.1, 1], train_sizes=[25, 80, 190]
            )
            bands = curves.compute_differences("alpha=1")[:3]
            repeats = np.subtract(*curves.table["log_loss"].to_numpy().reshape(2, 3, 10))
            naive = stdtrit(9, 0.95) * repeats.std(axis=1, ddof=1) / 10**0.5
            samples.append([bands["difference"], bands["upper"] - bands["difference"], naive])
        differences, half_widths, naive = np.swapaxes(samples, 0, 1)
        errors = np.abs(differences - differences.mean(axis=0))
        results += [
            {
                "data": name,
                "training rows": size,
                "bands": (errors <= half_widths)[:, index].mean(),
                "spread of repeats": (errors <= naive)[:, index].mean(),
                "width over ideal": half_widths[:, index].mean() / np.quantile(errors[:, index], 0.9),
            }
            for index, size in enumerate(bands["train_size"])
        ]
    print_table("Coverage of 90% intervals for the difference in log loss", results, 2)


if __name__ == "__main__":
    run_benchmarks(compare_speed, compare_large_speed, time_effects, measure_coverage)
