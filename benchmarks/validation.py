"""The coverage of `evaluate_performance`'s 90% intervals, and its speed.

`python benchmarks/validation.py speed` takes seconds, `external` a minute, and `cross_validated` about ten.
A fitted model's true performance is measured on a large new sample from the same population.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import measure_seconds, print_table, run_benchmarks

import bayes_nb as bnb

TRUTH_VALUE_COUNT = 1_000_000
MAX_TRUTH_ROW_COUNT = 20_000
THRESHOLD = 0.3


@dataclass(frozen=True)
class Scenario:
    """Normal columns, of which the first five separate the classes by `distance` in Mahalanobis units."""

    row_count: int
    column_count: int
    distance: float
    class_proportions: tuple = (0.5, 0.5)
    group_size: int = 1  # a group has one class, and half of each column's variance
    is_weighted: bool = False  # rows are sampled at unequal rates, with lognormal weights
    calibrate: bool = True

    def draw_rows(self, rng, row_count):
        groups = np.arange(row_count) // self.group_size
        class_count = len(self.class_proportions)
        y = rng.choice(class_count, row_count, p=self.class_proportions)[groups]
        X = rng.standard_normal((row_count, self.column_count))
        if self.group_size > 1:
            X = (X + rng.standard_normal(X.shape)[groups]) / np.sqrt(2)
        X[:, :5] += y[:, None] * self.distance / np.sqrt(5)
        weights = np.exp(0.7 * X[:, 0].clip(-2, 3)) if self.is_weighted else None
        return X, y, weights, groups if self.group_size > 1 else None

    def fit_model(self, rng):
        rows = self.draw_rows(rng, self.row_count)
        return (bnb.NaiveBayes() if self.calibrate else bnb.GaussianNB()).fit(*rows), rows


SCENARIOS = {
    "60 × 5": Scenario(60, 5, 1.2),
    "60 × 5, strong": Scenario(60, 5, 3.5),
    "60 × 200, noise": Scenario(60, 200, 0),
    "60 × 200, signal": Scenario(60, 200, 2),
    "60 × 500, noise, uncalibrated": Scenario(60, 500, 0, calibrate=False),
    "60 × 50, signal, uncalibrated": Scenario(60, 50, 2, calibrate=False),
    "100 × 10, 15% events": Scenario(100, 10, 1.2, (0.85, 0.15)),
    "90 × 10, 3 classes": Scenario(90, 10, 1.5, (0.5, 0.3, 0.2)),
    "150 × 10, 30 groups": Scenario(150, 10, 1.5, group_size=5),
    "150 × 10, weighted": Scenario(150, 10, 1.2, is_weighted=True),
    "500 × 10": Scenario(500, 10, 1.2),
}


def summarize_evaluation(evaluation):
    rates = evaluation.compute_threshold_metrics(THRESHOLD, of=1).loc[THRESHOLD]
    return pd.concat([evaluation.metrics, rates.drop("net_benefit_all")])


def measure_truth(scenario, model, rng):
    row_count = min(TRUTH_VALUE_COUNT // scenario.column_count, MAX_TRUTH_ROW_COUNT)
    return summarize_evaluation(model.evaluate_performance(*scenario.draw_rows(rng, row_count)))["estimate"]


def simulate_run(scenario, seed, is_external):
    """Return an evaluation of a new model, and that model's true performance."""
    rng = np.random.default_rng(seed)
    model, rows = scenario.fit_model(rng)
    rows = scenario.draw_rows(rng, scenario.row_count) if is_external else rows
    return model.evaluate_performance(*rows), measure_truth(scenario, model, rng)


def compute_coverage(runs):
    """Return the percentage of intervals that hold the truth, among the runs in which both are defined."""
    results = []
    for evaluation, truth in runs:
        table = summarize_evaluation(evaluation)
        is_covered = (table["lower"] <= truth) & (truth <= table["upper"])
        results.append(is_covered.astype(float).where(truth.notna() & table["estimate"].notna()))
    return (100 * pd.DataFrame(results).mean()).rename(lambda name: name.removeprefix("calibration_"))


def print_coverage(title, is_external, run_count):
    warnings.simplefilter("ignore", bnb.OutOfRangeWarning)
    rows = [
        {"scenario": name}
        | compute_coverage(simulate_run(scenario, seed, is_external) for seed in range(run_count)).to_dict()
        for name, scenario in SCENARIOS.items()
    ]
    print_table(f"{title}: coverage of 90% intervals in {run_count} runs", rows, 0)


def cross_validated():
    print_coverage("Cross-validation", False, 50)


def external():
    print_coverage("External validation", True, 100)


def speed():
    rng = np.random.default_rng(0)
    rows = []
    for name, scenario in {
        "10 columns": Scenario(2000, 10, 1.2),
        "30 columns": Scenario(2000, 30, 1.2),
        "10 columns, 5 classes": Scenario(2000, 10, 1.2, (0.2,) * 5),
        "10 columns, weighted": Scenario(2000, 10, 1.2, is_weighted=True),
        "10 columns, groups": Scenario(2000, 10, 1.2, group_size=5),
        "10 columns, uncalibrated": Scenario(2000, 10, 1.2, calibrate=False),
    }.items():
        model, _ = scenario.fit_model(rng)
        new_rows = scenario.draw_rows(rng, 100_000)
        predict_seconds, evaluate_seconds = measure_seconds(
            lambda model=model, X=new_rows[0]: model.predict_proba(X),
            lambda model=model, new_rows=new_rows: model.evaluate_performance(*new_rows).metrics,
        )
        rows.append({
            "model": name,
            "predict_proba, ms": 1000 * predict_seconds,
            "evaluation, ms": 1000 * evaluate_seconds,
            "ratio": evaluate_seconds / predict_seconds,
        })  # fmt: skip
    print_table("100,000 external rows, with the metrics table (target: a ratio of at most 20)", rows, 1)


if __name__ == "__main__":
    run_benchmarks(speed, external, cross_validated)
