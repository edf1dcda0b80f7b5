import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models.write import table

import bayes_nb as bnb
from bayes_nb import cli
from bayes_nb.cli import findings, predict, progress
from bayes_nb.estimators.loading import load_with_source_file

pytestmark = pytest.mark.usefixtures("compare_two_priors")

SPECIAL_LABELS = ["<b>", "=1+1", "$x$", "\x1b[31mred", "猫"]


@pytest.fixture(autouse=True)
def change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", np.inf)


@pytest.fixture
def run_command(capsys):
    def run_command(command, status=0):
        try:
            assert cli.main(command.split()) == status
        except SystemExit as exit:
            assert exit.code == status
        return capsys.readouterr()

    return run_command


@pytest.fixture
def run_analyze(run_command):
    """Return a function that runs `analyze --json` on a frame, and parses the output as strict JSON."""

    def run_analyze(frame, options=""):
        frame.to_csv("rows.csv", index=False)
        printed = run_command(f"analyze rows.csv --target label --json {options}").out
        return json.loads(printed, parse_constant=pytest.fail)

    return run_analyze


@pytest.fixture
def frame(rng):
    X, y = table(rng, 120)
    frame = X[["height", "left", "member", "day"]].assign(label=y)
    frame.to_csv("rows.csv", index=False)
    return frame


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def get_probabilities(predictions):
    return predictions.filter(regex="^p_").to_numpy()


def test_the_metrics_are_cross_validated(run_analyze, frame):
    results = run_analyze(frame)
    X = frame.drop(columns="label")
    y = frame["label"]
    model = bnb.NaiveBayes().fit(X, y)
    proba = model.loo_proba(X, y)
    evaluation = model.evaluate_performance(X, y)
    assert evaluation.is_cross_validated
    assert_allclose(pd.DataFrame(results["metrics"]).T, evaluation.metrics)
    for name in ("log_loss", "accuracy", "brier"):
        assert results[name] == results["metrics"][name]["estimate"]
    assert results["baseline"]["brier"] == pytest.approx(np.var(y == "yes"))
    assert results["classes"] == y.value_counts().to_dict()
    assert results["baseline"]["accuracy"] == pytest.approx(y.value_counts(normalize=True).max())
    by_class = pd.DataFrame(results["by_class"])
    assert by_class["recall"] @ by_class["rows"] / len(y) == pytest.approx(results["accuracy"])
    assert_allclose(by_class["precision"], evaluation.class_metrics["estimate"].xs("ppv", level="metric"))
    documented_keys = "file target rows classes by_class alpha notes columns priors strongest_features"
    assert results.keys() >= {*documented_keys.split(), "predictions", "calibration_error", "methods"}
    assert results["least_certain"][0]["row"] == proba.max(axis=1).argmin() + 1
    assert {record["prior"] for record in results["priors"]["table"]} == set(findings.PRIORS)
    assert [record["read_as"] for record in results["columns"]] == ["number", "text", "boolean", "date"]


def test_the_terminal_shows_aligned_tables(run_command, frame):
    frame.rename(columns={"left": "左右"}).to_csv("rows.csv", index=False)
    printed = run_command("analyze rows.csv --target label")
    assert not printed.err
    assert "\n  column  read as  missing  family " in printed.out
    assert "\n  height  number         0  gaussian " in printed.out
    assert "\n  左右    text           0  categorical " in printed.out
    titles = [line.split()[0].strip(",") for line in printed.out.splitlines()[1:] if line[:1].strip()]
    assert titles == ["Validation", "Adjusted", "Strongest", "Columns", "Methods"]


def test_a_wide_noise_table_is_summarized_as_not_predictive(run_command, rng):
    noise = pd.DataFrame(rng.normal(size=(40, 100))).add_prefix("gene")
    noise.assign(label=rng.integers(0, 2, 40)).to_csv("rows.csv", index=False)
    printed = run_command("analyze rows.csv --target label").out
    assert "do not show that the model predicts label better than chance" in printed.splitlines()[3]
    assert "gene" not in printed.partition("Methods")[0]
    assert len(printed.splitlines()) < 45


def test_noise_and_identifiers_do_not_beat_the_baseline(run_analyze, rng):
    noise = pd.DataFrame(rng.integers(0, 30, (200, 8))).add_prefix("c").map("v{}".format)
    labels = np.sort(rng.integers(0, 2, 200))  # the row number would predict them
    results = run_analyze(noise.assign(id=range(200), name=[f"n{row}" for row in range(200)], label=labels))
    assert results["log_loss"] > 0.97 * results["baseline"]["log_loss"]
    assert [record["family"] for record in results["columns"][-2:]] == ["ignore", "ignore"]


def test_groups_are_held_out_together(run_analyze, rng):
    subject = np.repeat(np.arange(40), 5)
    frame = pd.DataFrame({"subject": subject, "town": [f"t{index}" for index in subject]})
    frame = frame.assign(noise=rng.normal(size=200), label=subject % 2)
    assert run_analyze(frame, "--ignore subject")["log_loss"] < 0.3
    assert run_analyze(frame, "--groups subject")["log_loss"] > 0.65


def test_groups_from_a_repeated_identifier_are_reported_as_groups(run_command, rng, tmp_path):
    patient_ids = np.repeat(np.arange(40), 3)
    frame = pd.DataFrame({"patient_id": patient_ids, "x": rng.normal(size=120), "label": patient_ids % 2})
    frame.to_csv("rows.csv", index=False)
    assert "in 40 groups" in run_command("analyze rows.csv --target label --report report.html").out
    assert "Each group was held out" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "group" not in run_command("analyze rows.csv --target label --family patient_id=gaussian").out


def test_options_choose_the_columns_and_their_families(run_command, frame):
    frame.assign(tags=[[1, 2]] * 120).to_parquet("rows.parquet")
    options = "--ignore TAGS --ignore day --family height=text --save model"
    run_command(f"analyze rows.parquet --target label {options}")
    model = bnb.load("model")
    assert model.families_ == {"height": "text", "left": "categorical", "member": "bernoulli"}
    assert len(parse_csv(run_command("predict model rows.parquet").out)) == 120


def test_interactions_reduce_the_log_loss_of_a_joint_effect(run_analyze, rng):
    X, y = table(rng, 200)
    frame = X[["left", "right"]].assign(label=y)
    additive = run_analyze(frame)
    interacting = run_analyze(frame, "--interactions")
    assert interacting["log_loss"] < 0.7 * additive["log_loss"]
    assert "left × right" in interacting["notes"][0]


def test_unlabelled_rows_are_reported_and_do_not_shift_row_numbers(run_analyze, frame):
    expected = run_analyze(frame[3:])
    results = run_analyze(frame.assign(label=frame["label"].mask(frame.index < 3)))
    assert "excluded: 3, the first being row 1" in results["notes"][0]
    assert results["least_certain"][0]["row"] == expected["least_certain"][0]["row"] + 3


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        (["a", "b"], "only 2 rows"),
        (["a", "a", "b"], "only 3 rows"),
        (["a", "b"] * 20 + ["A"], "may be typos: 'A'"),
        ([f"k{row % 60}" for row in range(180)], "and 48 more"),
    ],
    ids=["two rows", "three rows", "a rare class", "many classes"],
)
def test_small_samples_are_analysed_with_a_note(run_analyze, run_command, rng, labels, note):
    frame = pd.DataFrame({"x": rng.normal(size=len(labels)), "same": 1, "empty": None, "label": labels})
    results = run_analyze(frame, "--save model")
    assert note in results["notes"][0]
    assert np.isfinite(results["log_loss"])
    assert_allclose(
        get_probabilities(parse_csv(run_command("predict model rows.csv").out)).sum(axis=1),
        np.ones(len(labels)),
    )


def test_check_mcmc_adds_its_verdict(run_analyze, frame, tmp_path):
    check = run_analyze(frame[["left", "label"]], "--check-mcmc --report page.html")["mcmc"]
    assert "The two agree" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert check["passed"] is True
    assert 0 < check["max_z"] < check["z_limit"]


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet"])
def test_predict_writes_the_predictions_of_the_model(run_command, frame, output):
    run_command("analyze rows.csv --target label --save model")
    frame[["day", "member", "left", "height"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    assert not run_command(f"predict model new.csv -o {output} --prob 0.5 --coverage 0.95").out
    written = (
        pd.read_parquet(output) if "parquet" in output else pd.read_csv(output, sep=None, engine="python")
    )
    model = bnb.load("model")
    assert_array_equal(written["prediction"], model.predict(frame))
    assert_allclose(get_probabilities(written), model.predict_proba(frame))
    assert_allclose(written[["lower_yes", "upper_yes"]], model.predict_interval(frame, 0.5)[:, 1])
    sets = model.predict_set(frame, 0.95, allow_empty=False)
    assert written["label_set"].tolist() == ["|".join(model.classes_[row]) for row in sets]
    assert "no|yes" in set(written["label_set"])


def test_a_column_is_read_as_it_was_at_fit(run_command, tmp_path):
    rows = "".join(f"id{row},0{row % 2},{13 + row % 9}/0{1 + row % 2}/2024,{row % 2}\n" for row in range(40))
    (tmp_path / "rows.csv").write_text("Secret survey\nname,code,day,label\n" + rows)
    (tmp_path / "new.csv").write_text("day,code\n01/02/2024,01\n02/01/2024,1\n")
    run_command("analyze rows.csv --target label --save model")
    new = pd.DataFrame({"name": "", "code": ["01", "1"], "day": pd.to_datetime(["2024-02-01", "2024-01-02"])})
    assert_allclose(
        get_probabilities(parse_csv(run_command("predict model new.csv").out)),
        bnb.load("model").predict_proba(new),
    )
    assert load_with_source_file("model")[1].notes == ()


def test_predict_takes_a_named_model_from_python(run_command, rng):
    X, y = table(rng, 150)
    X["left"] = X["left"].map({"a": "NA", "b": " spaced"})
    X["right"] = X["right"].mask(X.index % 5 == 0)
    X["flag"] = y == "yes"
    X[7] = rng.integers(0, 2, 150)
    X["code"] = np.where(y == "yes", "1", "01")
    X["name"] = [f"n{row}" for row in range(150)]
    families = {"flag": "gaussian", 7: "bernoulli", "member": "categorical"}
    model = bnb.NaiveBayes(families=families, calibrate=False, alpha=50).fit(X, y)
    model.save("model")
    new = X.drop(columns="name").rename(columns=str).iloc[:, ::-1]
    new.to_csv("new.csv", index=False)
    new.to_parquet("new.parquet")
    for file in ("new.csv", "new.parquet"):
        printed = run_command(f"predict model {file}")
        assert_allclose(get_probabilities(parse_csv(printed.out)), model.predict_proba(X))
        assert "label_set" not in printed.out
        assert "no label sets" in printed.err


def test_predict_takes_unnamed_columns_in_order(family, run_command, rng):
    X, y = family.generate_data(rng, 40, 3, missing=0.05)
    model = family.create_model(3).fit(X, y).conformalize(X, y)
    model.save("model")
    pd.DataFrame(X, columns=list("cab")).to_csv("new.csv", index=False)
    pd.DataFrame(X).to_csv("headerless.csv", index=False, header=False)
    for source in ("new.csv", "headerless.csv --no-header"):
        written = parse_csv(run_command(f"predict model {source}").out)
        assert_allclose(get_probabilities(written), model.predict_proba(X))
        assert "label_set" in written
    assert "Give --no-header" in run_command("predict model headerless.csv", status=2).err


def test_predict_takes_a_text_model(run_command, rng):
    X, y = table(rng, 60)
    model = bnb.TextNB().fit(X["review"], y)
    model.save("model")
    X.to_csv("all.csv", index=False)
    X["review"].to_csv("one.csv", index=False)
    assert "--text" in run_command("predict model all.csv", status=2).err
    for source in ("one.csv", "all.csv --text review"):
        printed = run_command(f"predict model {source}")
        assert_allclose(get_probabilities(parse_csv(printed.out)), model.predict_proba(X["review"]))
        assert "Line 1 was taken for the header" in printed.err


def test_predict_writes_the_batches_before_an_invalid_row(run_command, frame, monkeypatch, tmp_path):
    run_command("analyze rows.csv --target label --save model")
    pd.concat([frame] * 20).to_csv("new.csv", index=False)
    expected = parse_csv(run_command("predict model new.csv").out)
    monkeypatch.setattr(predict, "_MAX_BATCH_ROW_COUNT", 500)
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", -1)
    printed = run_command("predict model new.csv")
    pd.testing.assert_frame_equal(parse_csv(printed.out), expected)
    assert printed.err.splitlines() == [
        f"Predicted {row_count:,} rows ..." for row_count in (500, 1000, 1500, 2000, 2400)
    ]

    with (tmp_path / "new.csv").open("a") as file:
        file.write("tall,a,True,2024-01-01,no\n")
    printed = run_command("predict model new.csv", status=2)
    assert len(parse_csv(printed.out)) == 2000
    assert "Line 2402" in printed.err
    run_command("predict model new.csv -o out.csv", status=2)
    assert not (tmp_path / "out.csv").exists()


def test_progress_is_printed_to_standard_error(run_command, frame, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", -1)
    printed = run_command("analyze rows.csv --target label --json")
    assert json.loads(printed.out)["rows"] == 120
    assert "Fitting 120 rows ...\n" in printed.err


def test_priors_are_shown_if_they_differ(run_command, frame, monkeypatch, tmp_path):
    monkeypatch.setattr(findings, "PRIORS", ("laplace", 10_000))
    frame[["height", "member", "label"]].to_csv("rows.csv", index=False)
    monkeypatch.setattr(findings, "_MIN_PRIOR_DIFFERENCE", 1e-9)
    printed = run_command("analyze rows.csv --target label --report page.html").out
    assert printed.partition("\n\nPriors\n")[2].split()[:4] == ["prior", "log", "loss", "difference"]
    assert "<h2>Dependence on the prior</h2>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_labels_with_special_characters_are_escaped(run_analyze, run_command):
    labels = SPECIAL_LABELS * 8
    results = run_analyze(
        pd.DataFrame({"=\x1b[2J": labels, "*": 1, "^l.*$": "x", "label": labels}), "--save model"
    )
    assert set(results["classes"]) == set(SPECIAL_LABELS)
    printed = run_command("analyze rows.csv --target label").out
    assert "\x1b" not in printed
    assert all(label.replace("\x1b", r"\x1b") in printed for label in SPECIAL_LABELS)
    rows = list(csv.reader(io.StringIO(run_command("predict model rows.csv").out)))
    assert [row[0] for row in rows[1:6]] == ["<b>", "'=1+1", *SPECIAL_LABELS[2:]]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    run_command("predict model rows.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == labels


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: command"),
        ("analyze rows.csv", "required: --target"),
        ("analyze absent.csv --target label", "'absent.csv': No such file"),
        ("analyze . --target label", "not a regular file"),
        ("analyze model --target label", "bayes-nb: "),
        ("analyze rows.csv --target lable", "'height', 'left', 'member', 'day', 'label'"),
        ("analyze rows.csv --target height", "looks like a measurement"),
        ("analyze rows.csv --target same", "at least two classes"),
        ("analyze rows.csv --target label --ignore hight", "no column 'hight'"),
        ("analyze rows.csv --target label --family left", "COLUMN=FAMILY"),
        ("analyze rows.csv --target label --family left=normal", "Choose from: bernoulli"),
        ("analyze rows.csv --target label --family lift=date", "['lift']"),
        ("analyze rows.csv --target label --family left=gaussian", "'left' must hold numbers"),
        ("analyze rows.csv --target label --family height=poisson", "'height' holds -"),
        ("analyze rows.csv --target label --groups label", "different columns"),
        ("analyze rows.csv --target label --groups same", "one group"),
        ("analyze rows.csv --target label --groups empty", "empty in row 1"),
        ("analyze rows.csv --target label --save ./rows.csv", "would replace"),
        ("analyze rows.csv --target label --report rows.csv", "would replace"),
        ("analyze rows.csv --target label --save both --report both", "would replace"),
        ("analyze rows.csv --target label --save absent/model", "directory does not exist"),
        ("analyze names.csv --target label", "identifier"),
        ("analyze names.csv --target label --ignore name", "no column to predict"),
        ("predict absent rows.csv", "'absent': No such file"),
        ("predict rows.csv model", "not a bayes-nb model file"),
        ("predict corrector rows.csv", "does not classify rows"),
        ("predict model names.csv", "no column 'height'"),
        ("predict model rows.csv --prob 90", "--prob"),
        ("predict model rows.csv -o rows.csv", "would replace"),
        ("predict model rows.csv -o model", "would replace"),
        ("predict model rows.csv -o out.xlsx", "must end in .csv"),
    ],
)
def test_an_error_prints_one_line_and_changes_no_file(run_command, frame, tmp_path, command, message):
    frame.assign(same=1, empty=None).to_csv("rows.csv", index=False)
    frame[["label"]].assign(name=[f"n{row}" for row in range(120)]).to_csv("names.csv", index=False)
    bnb.GaussianNB().fit(frame[["height"]], frame["label"]).save("model")
    bnb.SpellingCorrector().fit("word").save("corrector")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    printed = run_command(command, status=2)
    assert not printed.out
    [line] = printed.err.splitlines()
    assert message in line
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_closed_pipe_is_not_an_error(frame):
    bnb.GaussianNB().fit(frame[["height"]], frame["label"]).save("model")
    pd.concat([frame] * 30).to_csv("new.csv", index=False)
    command = [sys.executable, "-m", "bayes_nb", "predict", "model", "new.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("prediction,")
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0
