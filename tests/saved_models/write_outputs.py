"""Record the outputs of the format 1 and 2 fixtures in version_2/outputs.json.

The file holds what release 0.2.0 computes. Run this script only with that release on PYTHONPATH.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_nb as bnb

DIRECTORY = Path(__file__).parent
OUTPUT_PATH = DIRECTORY / "version_2" / "outputs.json"
SIGNIFICANT_DIGITS = 10
OUT_OF_RANGE_VALUES = {"height": 90.0, "income": 1e12, "visits": 500, "north": -400.0, "price": "$9000.00"}
UNSEEN_VALUES = {"left": "z", "exercise": "daily", "review": "zebra film quartz"}
BOUNDS = ["lower", "upper"]


def read_fixture_rows(name):
    path = DIRECTORY / name
    return json.loads((path.parent / "expected.json").read_text())[path.name]["rows"]


def build_rows(name):
    """Return two of the fixture's rows, then rows with missing, out-of-range and unseen values."""
    rows = read_fixture_rows(name)
    if isinstance(rows, dict):
        first, second = pd.DataFrame(rows).to_dict("records")[:2]
        columns = list(rows)
        return pd.DataFrame([
            first,
            second,
            second | {columns[0]: None},
            second | dict.fromkeys(columns[1:]),
            dict.fromkeys(columns),
            second | {key: value for key, value in OUT_OF_RANGE_VALUES.items() if key in rows},
            second | {key: value for key, value in UNSEEN_VALUES.items() if key in rows},
        ])  # fmt: skip
    if isinstance(rows[0], str):
        return [*rows[:2], None, f"{rows[0]} zebra", "zebra quartz"]
    return np.array([*rows, [np.nan, 1, 2], [np.nan, np.nan, 2], [60, 1, 2]])


def convert_table(table):
    """Return the columns as lists: floats stay numbers, and any other value becomes a string."""
    return {
        column: values.tolist() if values.dtype.kind == "f" else [str(value) for value in values]
        for column, values in table.items()
    }


def compute_outputs(model, rows):
    """Return {method: {column: values}} for every method whose output is recorded."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The draws are too few")
        tables = {
            "predict_proba": pd.DataFrame({"probability": model.predict_proba(rows).ravel()}),
            "predict_interval": pd.DataFrame(model.predict_interval(rows).reshape(-1, 2), columns=BOUNDS),
            "predict_uncertainty": model.predict_uncertainty(rows),
            "explain": model.explain(rows)[["row", "feature", "value", "log_odds", *BOUNDS]],
            "feature_effects": model.feature_effects().head(20),
        }
    if model.fit_.hyperparameters.calibration is not None:
        tables["weights_"] = model.weights_
        if model.fit_.conformal is not None:
            sets = {str(level): model.predict_set(rows, level).ravel() for level in (0.6, 0.9)}
            tables["predict_set"] = pd.DataFrame(sets)
        if model.fit_.hyperparameters.calibration.importance is not None:
            tables["importance_"] = model.importance_.reset_index()
    return {method: convert_table(table) for method, table in tables.items()}


def round_floats(text):
    return float(f"{float(text):.{SIGNIFICANT_DIGITS}g}")


def main():
    lines = []
    for path in sorted(DIRECTORY.glob("version_2/*.bnb")) + sorted(DIRECTORY.glob("*.bnb")):
        model = bnb.load(path)
        if isinstance(model, bnb.SpellingCorrector) or (path.parent == DIRECTORY and not model.calibrate):
            continue
        name = path.relative_to(DIRECTORY).with_suffix("").as_posix()
        outputs = json.loads(json.dumps(compute_outputs(model, build_rows(name))), parse_float=round_floats)
        lines.append(f"{json.dumps(name)}:{json.dumps(outputs, separators=(',', ':'))}")
    OUTPUT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
