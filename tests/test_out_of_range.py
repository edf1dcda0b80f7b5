"""A row with an out-of-range value is flagged. Label sets and decisions cover it skipped and clipped."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayes_nb as bnb
from bayes_nb import cli

ROWS = pd.DataFrame({"glucose": [100.0, 300, 9000, 100], "age": [50.0, 50, 50, 120]})


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    y = (rng.random(600) < 0.08).astype(int)
    X = pd.DataFrame({"glucose": rng.normal(100 + 50 * y, 15), "age": rng.normal(50, 8, 600)})
    return bnb.NaiveBayes().fit(X, y)


@pytest.mark.parametrize(
    "method",
    [
        "predict",
        "predict_proba",
        "predict_log_proba",
        "predict_joint_log_proba",
        "predict_interval",
        "predict_draws",
        "predict_uncertainty",
        "predict_set",
        "decide",
        "explain",
        "estimate_prevalence",
    ],
)
def test_each_prediction_warns_once_and_names_the_columns(method, model):
    with warnings.catch_warnings(record=True, action="always") as records:
        getattr(model, method)(ROWS[:1])
        getattr(model, method)(ROWS)
    (record,) = [record for record in records if record.category is bnb.OutOfRangeWarning]
    clipped, skipped = str(record.message).split(". ")
    assert "'glucose', 'age'" in clipped
    assert "'glucose'" in skipped
    assert "'age'" not in skipped
    assert record.filename == __file__


def test_a_table_of_several_chunks_warns_once(model):
    with pytest.warns(bnb.OutOfRangeWarning, match="'age'") as records:
        model.predict(ROWS.iloc[np.append(np.zeros(300_000, dtype=int), 3)])
    assert len(records) == 1


@pytest.mark.filterwarnings("ignore::bayes_nb.OutOfRangeWarning")
def test_label_sets_and_decisions_cover_the_skipped_and_the_clipped_value(model):
    rows = pd.DataFrame({"glucose": [np.nan, 300, 9000], "age": 50.0})
    assert model.predict(rows).tolist() == [0, 1, 0]
    assert_array_equal(model.predict_set(rows, allow_empty=False), [[1, 0], [0, 1], [1, 1]])
    assert model.decide(rows, abstain_cost=0.3).tolist() == [0, 1, None]
    assert model.decide(rows, [[0, 1], [3, 0]]).tolist() == [0, 1, 1]


def test_the_command_flags_each_row(model, tmp_path, capsys):
    model.save(tmp_path / "model.bnb")
    pd.concat([ROWS, pd.DataFrame({"glucose": [300], "age": [120]})]).to_csv(
        tmp_path / "new.csv", index=False
    )
    assert cli.main(["predict", str(tmp_path / "model.bnb"), str(tmp_path / "new.csv")]) == 0
    output = capsys.readouterr()
    predictions = pd.read_csv(io.StringIO(output.out), keep_default_na=False, dtype=str)
    assert predictions["out_of_range"].tolist() == ["", "glucose", "glucose", "age", "glucose|age"]
    assert predictions["label_set"][:3].tolist() == ["0", "1", "0|1"]
    assert "outside the training range: 4, in age, glucose" in output.err
