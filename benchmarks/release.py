"""This checkout against another, such as the last release, in alternating processes.

python benchmarks/release.py OTHER_CHECKOUT [part of a case's name]
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import measure_seconds, print_table, read_first_rows

ROUND_COUNT = 2
ROW_COUNT = 2_000


def build_many_classes(class_count):
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=6_000)
    return rng.normal(rng.normal(size=(class_count, 12))[y]), y


def build_cases():
    """Return, by case name, a function that prepares the call to time."""
    import bayes_nb as bnb

    def prepare_interval(estimator, load_data):
        X, y = load_data()
        return partial(estimator().fit(X, y).predict_interval, X[:ROW_COUNT])

    def prepare_fit(next_step, estimator, load_data):
        X, y = load_data()
        if next_step == "stop":
            return lambda: estimator().fit(X, y)
        if next_step == "save":
            return lambda: estimator().fit(X, y).save(Path(tempfile.gettempdir(), "benchmark.bnb"))
        return lambda: estimator().fit(X, y).predict_set(X[:10])

    cases = {
        f"interval, {name}": partial(
            prepare_interval, bnb.NaiveBayes, partial(read_first_rows, f"tabular/{name}", 4_000)
        )
        for name in ["letter", "soybean", "segment", "vehicle", "nursery", "splice", "adult"]
    }
    cases["interval, 77 classes"] = partial(prepare_interval, bnb.NaiveBayes, partial(build_many_classes, 77))
    cases["interval, 77 classes, uncalibrated"] = partial(
        prepare_interval, bnb.GaussianNB, partial(build_many_classes, 77)
    )
    cases["interval, 20newsgroups"] = partial(
        prepare_interval, bnb.TextNB, partial(read_first_rows, "text/20newsgroups", ROW_COUNT)
    )
    for name in ["credit_g", "segment", "spambase", "splice", "letter", "adult"]:
        cases[f"fit only, {name}"] = partial(
            prepare_fit, "stop", bnb.NaiveBayes, partial(read_first_rows, f"tabular/{name}")
        )
    for name in ["airline_tweets", "rt_polarity", "trec", "sms_spam", "tweeteval_emotion", "r8"]:
        cases[f"fit only, {name}"] = partial(
            prepare_fit, "stop", bnb.TextNB, partial(read_first_rows, f"text/{name}", 12_000)
        )
    for next_step in ("save", "predict_set"):
        for name in ["credit_g", "segment", "spambase", "adult"]:
            cases[f"fit and {next_step}, {name}"] = partial(
                prepare_fit, next_step, bnb.NaiveBayes, partial(read_first_rows, f"tabular/{name}")
            )
        cases[f"fit and {next_step}, rt_polarity"] = partial(
            prepare_fit, next_step, bnb.TextNB, partial(read_first_rows, "text/rt_polarity")
        )
    return cases


def time_checkout(checkout, name_filter):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(
        subprocess.check_output([sys.executable, __file__, "--time", name_filter], env=environment)
    )


def main(other, name_filter=""):
    if other == "--time":
        selected = {name: prepare for name, prepare in build_cases().items() if name_filter in name}
        print(
            json.dumps(
                {
                    name: measure_seconds(prepare(), min_seconds=0, min_round_count=2)[0]
                    for name, prepare in selected.items()
                }
            )
        )
        return
    rounds = [
        [time_checkout(checkout, name_filter) for checkout in (Path(__file__).parents[1], other)]
        for _ in range(ROUND_COUNT)
    ]
    results = []
    for name in rounds[0][0]:
        current_seconds, other_seconds = (min(pair[side][name] for pair in rounds) for side in (0, 1))
        results.append(
            {
                "case": name,
                "seconds": current_seconds,
                "the other's time over ours": other_seconds / current_seconds,
            }
        )
    print_table("Against the other checkout", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
