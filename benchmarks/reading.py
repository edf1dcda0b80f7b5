"""The time to read a CSV file, as a multiple of that of pandas.read_csv, for growing widths and lengths.

python benchmarks/reading.py [wide] [long]
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import measure_seconds, print_table, run_benchmarks

from bayes_nb.files import ReadOptions, read_table

GENERATORS = {
    "measurements": lambda rng, shape: rng.normal(size=shape).round(3),
    "counts": lambda rng, shape: rng.integers(3, size=shape),
    "words": lambda rng, shape: rng.choice(["AA", "Aa", "aa"], shape),
    "all 17 digits": lambda rng, shape: rng.normal(size=shape),
    "quoted commas": lambda rng, shape: rng.choice(["A, A", "Aa", "aa"], shape),
    "decimal commas": lambda rng, shape: rng.normal(size=shape).round(3),
}


def compare_readers(title, shapes):
    results = []
    for cells, generate in GENERATORS.items():
        csv_options = {"sep": ";", "decimal": ","} if cells == "decimal commas" else {}
        for shape in shapes:
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "table.csv")
                table = pd.DataFrame(generate(np.random.default_rng(0), shape)).add_prefix("c")
                table.to_csv(path, index=False, **csv_options)
                read_seconds, pandas_seconds = measure_seconds(
                    partial(read_table, path, ReadOptions()), partial(pd.read_csv, path, **csv_options)
                )
            size = {"cells": cells, "rows": shape[0], "columns": shape[1]}
            results.append(
                size
                | {"seconds": read_seconds, "pandas": pandas_seconds, "ratio": read_seconds / pandas_seconds}
            )
    print_table(title, results)


def wide():
    compare_readers("Ten times the columns", [(200, 400), (200, 4_000)])


def long():
    compare_readers("Ten times the rows", [(20_000, 10), (200_000, 10)])


if __name__ == "__main__":
    run_benchmarks(wide, long)
