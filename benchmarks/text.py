"""TextNB on real text, against scikit-learn's pipelines and NLTK's recipe."""

import resource
import string
import subprocess
import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from common import (
    DATA_DIRECTORY,
    compute_cv_metrics,
    measure_seconds,
    print_table,
    read_dataset,
    run_benchmarks,
)
from nltk.stem import PorterStemmer
from nltk.tokenize import TweetTokenizer
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import bayes_nb as bnb

NAMES = sorted(path.name.split(".")[0] for path in (DATA_DIRECTORY / "text").glob("*.gz"))
EXCLUDED_NAMES = [
    "20newsgroups",
    "r8",
    "chinese_waimai",
]  # too long for the logistic grid search, or without spaces
UNCALIBRATED = {"alpha": 1, "class_alpha": 0, "predictive": "mean", "calibrate": False}


def load_texts(name, max_row_count=12_000):
    table, labels = read_dataset(f"text/{name}")
    return table["text"].fillna("").tolist()[:max_row_count], labels[:max_row_count]


def build_peer_models():
    pairs = partial(CountVectorizer, ngram_range=(1, 2))
    tuned = GridSearchCV(
        LogisticRegression(max_iter=300), {"alpha": [1, 0.1, 0.01, 0.001]}, scoring="neg_log_loss", cv=3
    )
    return {
        "logistic": make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), tuned),
        "calibrated, words": make_pipeline(CountVectorizer(), CalibratedClassifierCV(MultinomialNB())),
        "calibrated, pairs": make_pipeline(pairs(), CalibratedClassifierCV(MultinomialNB())),
        "ComplementNB": make_pipeline(TfidfVectorizer(), ComplementNB()),
    }


def compare_models(models_by_label):
    results = pd.DataFrame([
        {"data": name, "model": label} | compute_cv_metrics(model, *load_texts(name))
        for name in NAMES
        for label, model in models_by_label.items()
        if label != "logistic" or name not in EXCLUDED_NAMES
    ])  # fmt: skip
    print_table(
        "Log loss",
        results.pivot(index="data", columns="model", values="log loss")[list(models_by_label)].reset_index(),
    )
    complete_results = results[~results["data"].isin(EXCLUDED_NAMES)]
    print_table(
        "Means over the eight data sets with all models",
        complete_results.groupby("model", sort=False).mean(numeric_only=True).reset_index(),
    )


def accuracy():
    compare_models({"TextNB": bnb.TextNB()})


def peers():
    compare_models(build_peer_models())


def wang_and_manning():
    def extract_ngrams(text, pairs):
        words = text.split()
        return {*words, *(map(" ".join, pairwise(words)) if pairs else ())}

    published = {"rt_polarity": (0.779, 0.790), "cr": (0.798, 0.800)}
    results = []
    for name, accuracies in published.items():
        for pairs, published_accuracy in enumerate(accuracies):
            model = bnb.TextNB(tokenizer=partial(extract_ngrams, pairs=pairs), **UNCALIBRATED)
            measured = compute_cv_metrics(model, *load_texts(name), count=10)["accuracy"]
            results.append(
                {"data": name, "pairs": bool(pairs), "published": published_accuracy, "bayes_nb": measured}
            )
    print_table("Wang and Manning (2012), table 2", results)


def build_nltk_analyzer():
    split = TweetTokenizer(preserve_case=False, strip_handles=True).tokenize
    stem = PorterStemmer().stem
    dropped = ENGLISH_STOP_WORDS | set(string.punctuation)
    return lambda text: [
        stem(word) for word in split(text) if word not in dropped and not word.startswith("http")
    ]


def fit_and_predict(model, X, y):
    train_size = len(y) * 2 // 3
    model.fit(X[:train_size], y[:train_size]).predict_proba(X[train_size:])


def speed():
    tweets = bnb.Tokenizer.tweets()
    baseline = make_pipeline(CountVectorizer(), MultinomialNB())
    comparisons = {
        "default": (bnb.TextNB(), make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB())),
        "recipe": (bnb.TextNB(tokenizer=tweets, **UNCALIBRATED), baseline),
        "recipe, calibrated": (bnb.TextNB(tokenizer=tweets), baseline),
        "recipe, NLTK": (
            bnb.TextNB(tokenizer=tweets, **UNCALIBRATED),
            make_pipeline(CountVectorizer(analyzer=build_nltk_analyzer()), MultinomialNB()),
        ),
    }
    results = []
    for name in ["airline_tweets", "tweeteval_sentiment", "tweeteval_emotion", "rt_polarity", "r8"]:
        X, y = load_texts(name)
        row = {"data": name}
        for label, pair in comparisons.items():
            bayes_nb_seconds, peer_seconds = measure_seconds(
                *(partial(fit_and_predict, model, X, y) for model in pair), min_round_count=2
            )
            row[label] = peer_seconds / bayes_nb_seconds
        bayes_nb_seconds, peer_seconds = measure_seconds(
            *(partial(model.predict_proba, X[:1]) for model in comparisons["default"]), min_seconds=0.3
        )
        results.append(row | {"one text": peer_seconds / bayes_nb_seconds})
    print_table("Ratio of the peer's time to bayes_nb's, from strings to probabilities", results, 1)


def fit_million_tweets():
    """Fit on halves of real tweets joined at random, so that new bigrams keep appearing."""
    X, y = load_texts("tweeteval_sentiment", None)
    first, second = np.random.default_rng(0).integers(len(X), size=(2, 1_000_000))
    bnb.TextNB().fit(
        [X[i][: len(X[i]) // 2] + X[j][len(X[j]) // 2 :] for i, j in zip(first, second, strict=True)],
        y[first],
    )


def scale():
    command = [
        sys.executable,
        "-c",
        f"import sys; sys.path[:0] = {sys.path[:1]}; import text; text.fit_million_tweets()",
    ]
    subprocess.run(command, check=True)
    print_table(
        "A million tweets",
        [{"peak resident memory, GB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6}],
        2,
    )
    X, y = load_texts("r8")
    model = bnb.TextNB().fit(X, y)
    document = " ".join(X) * 3
    lengths = {
        "document": (document[:1_000_000], document[:10_000_000]),
        "token": ("a" * 100_000, "a" * 1_000_000),
    }
    times = {
        name: measure_seconds(*(partial(model.predict_proba, [text]) for text in pair))
        for name, pair in lengths.items()
    }
    print_table(
        "Ten times the length",
        [{"input": name, "time ratio": long / short} for name, (short, long) in times.items()],
        1,
    )


if __name__ == "__main__":
    run_benchmarks(accuracy, peers, wang_and_manning, speed, scale)
