"""Time and memory at the usual size and at ten times it, each in a separate process with limited memory."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import print_table, read_first_rows

import bayes_nb as bnb

MEMORY_LIMIT = 6 * 2**30  # of the data segment


def build_many_classes(class_count, row_count):
    rng = np.random.default_rng(0)
    y = rng.permutation(row_count) % class_count
    table = pd.DataFrame(rng.normal(rng.normal(size=(class_count, 10))[y])).add_prefix("x")
    return table.assign(kind=np.array(list("abcde"))[(y + rng.poisson(1, row_count)) % 5]), y


CASES = {
    "100 classes, 2,000 rows": (bnb.NaiveBayes, build_many_classes, 100, 2_000),
    "1,000 classes, 20,000 rows": (bnb.NaiveBayes, build_many_classes, 1_000, 20_000),
    "1,000 classes, 200,000 rows": (bnb.NaiveBayes, build_many_classes, 1_000, 200_000),
    "adult, 4,800 rows": (bnb.NaiveBayes, read_first_rows, "tabular/adult", 4_800),
    "adult, 48,000 rows": (bnb.NaiveBayes, read_first_rows, "tabular/adult", 48_000),
    "20newsgroups, 1,800 posts": (bnb.TextNB, read_first_rows, "text/20newsgroups", 1_800),
    "20newsgroups, 18,000 posts": (bnb.TextNB, read_first_rows, "text/20newsgroups", 18_000),
}


def measure_case(name):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    estimator, load_data, *arguments = CASES[name]
    model = estimator()
    (X, y) = load_data(*arguments)
    result = {"case": name}
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.bnb")
        warmup_rows = np.flatnonzero(np.isin(y, np.unique(y)[:3]))[:300]
        model.fit(X.iloc[warmup_rows], y[warmup_rows]).save(path)  # loads the kernels
        for step, call in {"fit": lambda: model.fit(X, y), "save": lambda: model.save(path)}.items():
            start = time.perf_counter()
            call()
            result[f"{step}, seconds"] = time.perf_counter() - start
            result[f"peak GB after {step}"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return result


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure_case(sys.argv[1])))
    else:
        outputs = (subprocess.check_output([sys.executable, __file__, name]) for name in CASES)
        print_table("The whole process", map(json.loads, outputs), 2)
