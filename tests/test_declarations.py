"""What a file declares reaches the model, and the command rejects new rows that contradict it."""

import io
import json
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import bayes_nb as bnb
from bayes_nb import cli
from bayes_nb.files import ReadOptions, read_batches, read_table

pytestmark = pytest.mark.usefixtures("compare_two_priors", "validate_with_three_folds")

SAVED_MODELS = Path(__file__).parent / "saved_models"
VALUE_LABELS = {
    "trust": {1: "Not at all", **dict.fromkeys(range(2, 7), ".."), 7: "Fully"},
    "region": {1: "North", 2: "", 3: "None", 4: "NA"},
    "children": {1: "0", 2: "1", 3: "2"},
    "mood": {0: "Worst", 10: "Best"},
    "vote": {0: "None", 1: "NA"},
}


@pytest.fixture(autouse=True)
def change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(capsys):
    def run_command(command, status=0):
        assert cli.main(command.split()) == status
        return capsys.readouterr()

    return run_command


@pytest.fixture
def predict_proba(run_command):
    def predict_proba(arguments):
        output = run_command(f"predict {arguments}").out
        return pd.read_csv(io.StringIO(output)).filter(regex="^p_").to_numpy()

    return predict_proba


@pytest.fixture
def survey(rng):
    vote = rng.integers(2, size=300)
    return pd.DataFrame({
        "trust": 1 + rng.binomial(6, 0.3 + 0.4 * vote),
        "region": 1 + rng.binomial(3, 0.4 + 0.2 * vote),
        "children": 1 + rng.binomial(2, 0.3 + 0.3 * vote),
        "mood": rng.binomial(10, 0.4 + 0.3 * vote),
        "vote": vote,
    })  # fmt: skip


def read_frame(path, **options):
    return read_table(path, ReadOptions(**options))[0]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_each_code_is_a_distinct_level_whatever_its_label(survey, suffix):
    getattr(pyreadstat, f"write_{suffix}")(survey, f"a.{suffix}", variable_value_labels=VALUE_LABELS)
    table = read_frame(f"a.{suffix}")
    trust_levels = ["Not at all", ".. (2)", ".. (3)", ".. (4)", ".. (5)", ".. (6)", "Fully"]
    assert table["trust"].dtype == pl.Enum(trust_levels)
    assert table["trust"].to_list() == [trust_levels[code - 1] for code in survey["trust"]]
    assert table["region"].to_list() == [["North", "2", "None", "NA"][code - 1] for code in survey["region"]]
    assert table["children"].to_list() == [f"{code - 1} ({code})" for code in survey["children"]]
    assert table["mood"].to_list() == survey["mood"].tolist()


def test_codes_and_relabelled_files_give_the_same_predictions(survey, run_command, predict_proba):
    pyreadstat.write_sav(survey, "a.sav", variable_value_labels=VALUE_LABELS)
    result = json.loads(run_command("analyze a.sav --target vote --json --save model").out)
    assert result["classes"] == survey["vote"].map(VALUE_LABELS["vote"]).value_counts().to_dict()
    expected = bnb.load("model").predict_proba(read_frame("a.sav"))
    assert np.mean(expected.argmax(axis=1) == 1 - survey["vote"]) > 0.85  # "NA" sorts before "None"
    survey.to_csv("codes.csv", index=False)
    survey.astype(float).to_csv("floats.csv", index=False)
    survey.to_parquet("codes.parquet")
    read_frame("a.sav").write_csv("levels.csv")
    translated = VALUE_LABELS | {"region": {1: "Nord", 2: "Sud", 3: "Aucune", 4: "Ouest"}}
    pyreadstat.write_sav(survey, "french.sav", variable_value_labels=translated)
    for name in ("a.sav", "codes.csv", "floats.csv", "codes.parquet", "levels.csv", "french.sav"):
        assert_allclose(predict_proba(f"model {name}"), expected, err_msg=name)


@pytest.mark.parametrize("training_values", [[1, 2, 3], ["low", "mid", "high"]], ids=["codes", "labels"])
def test_a_model_from_csv_predicts_on_a_labelled_file(survey, run_command, predict_proba, training_values):
    codes = survey[["children", "vote"]]
    codes.assign(children=np.take(training_values, codes["children"] - 1)).to_csv("a.csv", index=False)
    pyreadstat.write_sav(codes, "a.sav", variable_value_labels={"children": {1: "low", 2: "mid", 3: "high"}})
    run_command("analyze a.csv --target vote --text children --save model")
    assert_allclose(predict_proba("model a.sav"), predict_proba("model a.csv"))


def test_measurement_levels_decide_the_family(survey, run_command, rng):
    frame = survey.assign(job=1000 + rng.permutation(300) % 60 * 7)
    frame = frame.assign(office=frame["job"].astype(str))
    measures = dict.fromkeys(["job", "office"], "nominal") | {"mood": "ordinal", "children": "scale"}
    labels = {"children": {1: "one", 2: "two", 3: "three"}}
    pyreadstat.write_sav(frame, "a.sav", variable_measure=measures, variable_value_labels=labels)
    table = read_frame("a.sav")
    assert table["mood"].dtype == pl.Enum(list(map(str, sorted(set(frame["mood"])))))
    assert table["children"].to_list() == frame["children"].tolist()
    assert read_frame("a.sav", number=("job",))["job"].to_list() == frame["job"].tolist()
    assert set(read_frame("a.sav", text=("children",))["children"]) == {"one", "two", "three"}
    result = json.loads(run_command("analyze a.sav --target vote --json").out)
    families = {column["column"]: column["family"] for column in result["columns"]}
    assert families["job"] == families["office"] == families["mood"] == "categorical"
    assert "'children' has value labels, but was read as numbers" in " ".join(result["notes"])


@pytest.mark.parametrize("writer", ["pandas parquet", "pandas feather", "polars parquet", "polars feather"])
def test_ordered_categories_keep_their_order(writer):
    order = ["low", "NA", "mid", "high"]
    values = ["high", "low", None, "NA", "mid"]
    frame = pd.DataFrame({"grade": pd.Categorical(values, order, ordered=True)})
    expected = pl.DataFrame({"grade": values}, {"grade": pl.Enum(order)})
    path = f"a.{writer.split()[1]}"
    {
        "pandas parquet": lambda: frame.to_parquet(path, row_group_size=2),
        "pandas feather": lambda: frame.to_feather(path),
        "polars parquet": lambda: expected.write_parquet(path, row_group_size=2),
        "polars feather": lambda: expected.write_ipc(path),
    }[writer]()
    table, schema = read_table(path, ReadOptions())
    assert table.schema == expected.schema
    assert table["grade"].to_list() == values
    assert (
        pl.concat(read_batches(path, ReadOptions(), schema, ["grade"], rows=3))["grade"].to_list() == values
    )


@pytest.mark.parametrize("compression", ["lz4", "uncompressed"])
def test_feather_keeps_intervals_and_periods(compression):
    days = pd.Series(pd.to_datetime(["2024-03-05", None, "2024-01-09"]))
    frame = pd.DataFrame({
        "age": pd.cut([35, np.nan, 5], [0, 9, 30, 100], right=False),
        "season": pd.cut(days, pd.to_datetime(["2024-01-01", "2024-02-01", "2024-06-01"])),
        "month": days.dt.to_period("M").astype("category"),
        "plain_month": days.dt.to_period("M"),
        "plain_interval": pd.arrays.IntervalArray.from_tuples([(0.5, 1), None, (1, 2)]),
        "name": ["pandas.interval", None, "pandas.period"],
    })  # fmt: skip
    frame.to_feather("a.feather", compression=compression)
    table = read_frame("a.feather")
    assert table["age"].dtype == pl.Enum(["[0, 9)", "[9, 30)", "[30, 100)"])
    for name, column in frame.items():
        assert table[name].to_list() == [str(column[0]), None, str(column[2])]
    frame[["plain_month", "plain_interval"]].to_parquet("a.parquet")  # Arrow cannot write the categories
    assert read_frame("a.parquet").equals(table["plain_month", "plain_interval"])


def test_a_declared_category_with_long_labels_is_not_text(run_command, rng):
    words = rng.choice([f"word{letter}" for letter in "abcdefghijk"], (120, 6))
    labels = {"job": dict(enumerate(map(" ".join, words)))}
    frame = pd.DataFrame({"job": np.arange(600) % 120, "vote": rng.integers(2, size=600)})
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels=labels)
    run_command("analyze a.sav --target vote --save model")
    assert bnb.load("model").families_ == {"job": "categorical"}


def test_the_text_option_keeps_prose_as_text(run_command, rng):
    words = rng.choice([f"word{letter}" for letter in "abcdefghijk"], (60, 6))
    frame = pd.DataFrame({"review": list(map(" ".join, words)), "label": ["a", "b"] * 30})
    frame.to_csv("a.csv", index=False)
    run_command("analyze a.csv --target label --text review --save model")
    assert bnb.load("model").families_ == {"review": "text"}


def test_numeric_parquet_categories_stay_categories():
    codes = [10, 2, None, 2]
    pd.DataFrame({"a": pd.Categorical(codes), "b": pd.Categorical(codes, ordered=True)}).to_parquet(
        "a.parquet"
    )
    table = read_frame("a.parquet")
    assert table.dtypes == [pl.Categorical, pl.Enum(["2", "10"])]
    assert table["a"].to_list() == ["10", "2", None, "2"]


def test_declared_order_gives_the_model_of_an_ordered_frame(survey, run_command, predict_proba):
    pyreadstat.write_sav(survey[["mood", "vote"]], "a.sav", variable_measure={"mood": "ordinal"})
    run_command("analyze a.sav --target vote --save model")
    levels = list(map(str, sorted(set(survey["mood"]))))
    expected = {}
    for is_ordered in (True, False):
        X = pd.DataFrame({"mood": pd.Categorical(survey["mood"].astype(str), levels, ordered=is_ordered)})
        expected[is_ordered] = bnb.NaiveBayes().fit(X, survey["vote"]).predict_proba(X)
    assert_allclose(predict_proba("model a.sav"), expected[True])
    assert not np.allclose(expected[True], expected[False])


def test_a_saved_model_holds_no_label_of_an_identifier_or_group(survey, run_command):
    frame = survey.assign(person=np.arange(300), clinic=np.arange(300) % 10)
    labels = {name: {code: f"Planted{code}" for code in range(300)} for name in ("person", "clinic")}
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels=VALUE_LABELS | labels)
    run_command("analyze a.sav --target vote --groups clinic --save model")
    with zipfile.ZipFile("model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"North" in content
    assert b"Planted" not in content


@pytest.mark.parametrize(
    ("display_format", "count", "expected"),
    [
        ("%tdDD/NN/CCYY", (date(2022, 3, 5) - date(1960, 1, 1)).days, datetime(2022, 3, 5)),
        ("%-tdMon_DD", -1, datetime(1959, 12, 31)),
        ("%td", 366, datetime(1961, 1, 1)),
        ("%tcDDmonCCYY_HH:MM", 90_000_000, datetime(1960, 1, 2, 1)),
        ("%tw", 62 * 52 + 2, datetime(2022, 1, 15)),
        ("%tm", 62 * 12 + 2, datetime(2022, 3, 1)),
        ("%tq", 62 * 4 + 2, datetime(2022, 7, 1)),
        ("%th", 62 * 2 + 1, datetime(2022, 7, 1)),
        ("%9.0g", 22_709, 22_709),
    ],
)
def test_stata_dates_count_from_1960(display_format, count, expected):
    pyreadstat.write_dta(
        pd.DataFrame({"day": [count, np.nan]}), "a.dta", variable_format={"day": display_format}
    )
    table, schema = read_table("a.dta", ReadOptions())
    assert table["day"].to_list() == [expected, None]
    assert schema.notes == ()


def test_spss_months_are_dates():
    seconds = (datetime(2022, 3, 1) - datetime(1582, 10, 14)).total_seconds()
    pyreadstat.write_sav(pd.DataFrame({"month": [seconds]}), "a.sav", variable_format={"month": "MOYR8"})
    assert read_frame("a.sav")["month"].to_list() == [datetime(2022, 3, 1)]


@pytest.mark.parametrize(
    ("training_file", "new_file"), [("zoned.parquet", "local.csv"), ("local.csv", "zoned.parquet")]
)
def test_times_with_and_without_a_zone_need_the_option(run_command, predict_proba, training_file, new_file):
    times = pd.date_range("2024-03-08", periods=120, freq="h", tz="America/New_York")  # spans a clock change
    frame = pd.DataFrame({"at": times, "shift": np.where(times.hour < 12, "early", "late")})
    frame.to_parquet("zoned.parquet")
    frame.assign(at=times.tz_localize(None)).to_csv("local.csv", index=False)
    run_command(f"analyze {training_file} --target shift --save model")
    error = run_command(f"predict model {new_file}", status=2).err
    assert all(word in error for word in ("'at'", "America/New_York", "--time-zone"))
    expected = predict_proba(f"model {training_file}")
    assert_allclose(predict_proba(f"model {new_file} --time-zone America/New_York"), expected)
    assert "--time-zone takes" in run_command(f"predict model {new_file} --time-zone Mars", status=2).err


def test_a_model_from_the_command_stores_the_time_zone_of_its_file(run_command, predict_proba):
    times = pd.date_range("2024-03-08", periods=120, freq="h", tz="America/New_York")
    X = pd.DataFrame({"at": times})
    X.assign(shift=times.hour < 12).to_parquet("a.parquet")
    run_command("analyze a.parquet --target shift --save model --report report.html")
    model = bnb.load("model")
    for rows in (X, read_frame("a.parquet")):
        assert_allclose(model.predict_proba(rows), predict_proba("model a.parquet"))
    with pytest.raises(ValueError, match="America/New_York"):
        model.predict(X.assign(at=times.tz_localize(None)))


def test_the_command_checks_the_time_zone_of_a_model_from_python(run_command, predict_proba):
    times = pd.date_range("2024-03-08", periods=120, freq="h", tz="America/New_York")
    X = pd.DataFrame({"at": times})
    model = bnb.NaiveBayes().fit(X, times.hour < 12)
    model.save("model")
    X.assign(at=times.tz_localize(None)).to_csv("local.csv", index=False)
    assert "America/New_York" in run_command("predict model local.csv", status=2).err
    assert_allclose(predict_proba("model local.csv --time-zone America/New_York"), model.predict_proba(X))


@pytest.mark.parametrize(
    ("labels", "marker"),
    [(["ill", "well"], "NA"), (["ill", "well"], "?"), (["0", "1"], "."), (["+", "-"], "NA")],
)
def test_a_missing_marker_in_the_target_is_a_missing_label(run_command, labels, marker):
    rows = (f"{index % 7},{label}\n" for index, label in enumerate([*labels, *labels, marker] * 8))
    Path("a.csv").write_text("x,label\n" + "".join(rows))
    result = json.loads(run_command("analyze a.csv --target label --json").out)
    assert result["classes"] == dict.fromkeys(labels, 16)
    assert f"{marker!r} was read as a missing label in 'label'" in result["notes"][0]
    assert (
        json.loads(run_command("analyze a.csv --target label --json --text label").out)["classes"][marker]
        == 8
    )


@pytest.mark.parametrize("dtype", [int, float])
def test_numbered_classes_are_in_numeric_order(run_command, rng, dtype):
    labels = (np.arange(120) % 12).astype(dtype)
    pd.DataFrame({"x": rng.normal(labels, 0.1), "label": labels}).to_csv("a.csv", index=False)
    result = json.loads(
        run_command("analyze a.csv --target label --json --save model --report page.html").out
    )
    expected = list(map(str, labels[:12]))
    assert list(result["classes"]) == [row["class"] for row in result["by_class"]] == expected
    predictions = pd.read_csv(io.StringIO(run_command("predict model a.csv").out))
    assert list(predictions.filter(regex="^p_")) == [f"p_{label}" for label in expected]
    assert np.mean(predictions["prediction"] == labels) > 0.95


@pytest.mark.parametrize("column", ["colour", "review"])
def test_predict_stops_at_a_column_of_unknown_values(run_command, rng, column):
    words = rng.choice([f"word{letter}" for letter in "abcdefghijk"], (60, 6))
    frame = pd.DataFrame({"colour": ["red", "blue"] * 30, "review": list(map(" ".join, words))})
    frame.assign(label=["a", "b"] * 30).to_csv("a.csv", index=False)
    run_command("analyze a.csv --target label --save model")
    for name, known_count in {"nearly_all.csv": 3, "half.csv": 30}.items():
        frame.assign(**{column: frame[column].where(frame.index < known_count, "autre")}).to_csv(
            name, index=False
        )
    printed = run_command("predict model nearly_all.csv", status=2)
    assert not printed.out
    assert f"In column {column!r}, 57 of 60 values are unknown to the model, such as 'autre'" in printed.err
    assert "--allow-unknown" in printed.err
    for arguments in (f"nearly_all.csv --allow-unknown {column}", "half.csv"):
        printed = run_command(f"predict model {arguments}")
        assert len(printed.out.splitlines()) == 61
        assert "unknown" not in printed.err
    frame[:2].assign(**{column: "autre"}).to_csv("few.csv", index=False)
    assert f"In column {column!r}, 2 of 2 values are unknown" in run_command("predict model few.csv").err


@pytest.mark.parametrize(
    "directory", [SAVED_MODELS, SAVED_MODELS / "version_2"], ids=["format 1", "format 2"]
)
def test_models_that_earlier_releases_saved_predict_through_the_command(predict_proba, directory):
    expected = json.loads((directory / "expected.json").read_text())["command"]
    pd.DataFrame(expected["rows"]).to_csv("new.csv", index=False)
    Path("model").write_bytes((directory / "command.bnb").read_bytes())
    assert_allclose(predict_proba("model new.csv"), expected["proba"])
