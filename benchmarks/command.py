"""The time and peak memory of the command on adult, each in a new process.

python benchmarks/command.py [analyze] [predict]
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from common import DATA_DIRECTORY, print_table, run_benchmarks

ADULT = DATA_DIRECTORY.resolve() / "tabular" / "adult.csv.gz"
REPEAT_COUNTS = (1, 4, 20)  # of adult, for predict


def measure_run(arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "bayes_nb", *arguments.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages.decode())
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {"seconds": time.perf_counter() - start, "peak, MB": round(megabytes)}


def measure_fastest_run(arguments, repeats):
    return min((measure_run(arguments) for _ in range(repeats)), key=lambda result: result["seconds"])


def write_adult(repeat_count):
    """Write adult `repeat_count` times over, and return the number of rows."""
    header, *rows = gzip.decompress(ADULT.read_bytes()).splitlines(keepends=True)
    with Path("adult.csv").open("wb") as file:
        file.write(header)
        for _ in range(repeat_count):
            file.writelines(rows)
    return repeat_count * len(rows)


def analyze():
    rows = write_adult(1)
    command = "analyze adult.csv --target label"
    measure_run(f"{command} --report page.html")  # compiles the kernels, if need be
    results = [
        {"options": options} | measure_fastest_run(f"{command} {options}", 3)
        for options in ("", "--report page.html")
    ]
    print_table(f"analyze, {rows:,} rows, best of three", results, 2)


def predict():
    write_adult(1)
    measure_run("analyze adult.csv --target label --save model.bnb")
    measure_run("predict model.bnb adult.csv")
    results = []
    for repeat_count in REPEAT_COUNTS:
        rows = write_adult(repeat_count)
        for output in ("out.csv", "out.parquet"):
            results.append(
                {"rows": rows, "output": output} | measure_run(f"predict model.bnb adult.csv -o {output}")
            )
    print_table("predict", results, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        run_benchmarks(analyze, predict)
