"""An ordered target keeps its order, and its label sets are contiguous."""

import io
import json
import pickle

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import bayes_nb as bnb
from bayes_nb import cli

ORDER = ["none", "mild", "moderate", "severe"]


def as_ordered(labels, categories=ORDER):
    return pd.Series(pd.Categorical(labels, categories, ordered=True))


def generate_data(rng, row_count):
    """Return rows in which the two extreme classes are alike, so that unordered label sets skip a class."""
    ranks = rng.integers(0, 4, row_count)
    X = pd.DataFrame({
        "dose": rng.normal(np.array([2.0, 0.0, -1.0, 2.0])[ranks]),
        "ward": np.where(rng.random(row_count) < 0.35 + 0.1 * ranks, "east", "west"),
    })  # fmt: skip
    return X, as_ordered(np.array(ORDER)[ranks])


def get_display_order(model):
    return model.classes_[model.fit_.statistics.class_order].tolist()


def count_runs(model, sets):
    """Return the number of runs of adjacent classes in each label set."""
    members = pd.DataFrame(sets, columns=model.classes_)[ORDER].to_numpy(int)
    return (np.diff(members, prepend=0) == 1).sum(axis=1)


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        pd.Categorical,
        pd.CategoricalIndex,
        pa.array,
        lambda y: pl.Series(y.tolist(), dtype=pl.Enum([*ORDER, "fatal"])),
    ],
    ids=["series", "categorical", "index", "arrow", "enum"],
)
def test_the_order_changes_neither_classes_nor_probabilities(rng, convert):
    X, y = generate_data(rng, 60)
    model = bnb.NaiveBayes(calibrate=False).fit(X, convert(y))
    unordered = bnb.NaiveBayes(calibrate=False).fit(X, y.cat.as_unordered())
    assert get_display_order(model) == ORDER
    assert model.classes_.tolist() == get_display_order(unordered) == sorted(ORDER)
    assert_allclose(model.predict_proba(X), unordered.predict_proba(X))


def test_the_order_survives_updates_dask_and_storage(rng, tmp_path):
    X, y = generate_data(rng, 80)
    model = bnb.NaiveBayes().fit(X, y)
    unordered = bnb.NaiveBayes().fit(X, y.astype(str))
    model.save(tmp_path / "model.bnb")
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    models = {
        "loaded": bnb.load(tmp_path / "model.bnb"),
        "pickled": pickle.loads(pickle.dumps(model)),
        "merged": unordered.merge(model),
        "updated": bnb.load(tmp_path / "model.bnb").partial_fit(X, y.astype(str)),
        "recounted": bnb.NaiveBayes().partial_fit(X.round()[:8], y[:8]).partial_fit(X, y.astype(str)),
        "dask": bnb.NaiveBayes().fit(frame[list(X)], frame["y"]),
        "grouped": bnb.NaiveBayes().fit(X, y, groups=X.index // 2).partial_fit(X, y, groups=X.index // 2),
    }
    orders = {name: get_display_order(model) for name, model in models.items()}
    assert orders == dict.fromkeys(models, ORDER)


def test_overlapping_orders_are_joined():
    model = bnb.GaussianNB().partial_fit([[0.0], [1.0], [2.0]], as_ordered(ORDER[1:], ORDER[1:]))
    assert get_display_order(model.partial_fit([[0.0], [1.0]], as_ordered(ORDER[:2], ORDER[:2]))) == ORDER


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (as_ordered(["none"], ORDER[::-1]), "no single order"),
        (as_ordered(["none"], ["none", "slight", "severe"]), "no single order"),
        (["fatal"], r"lacks the classes \['fatal'\]"),
    ],
    ids=["conflicting", "ambiguous", "unranked"],
)
def test_a_batch_that_does_not_fit_the_order_is_rejected(y, message):
    model = bnb.GaussianNB().fit(np.arange(4.0)[:, None], as_ordered(ORDER))
    with pytest.raises(ValueError, match=message):
        model.partial_fit([[1.0]], y)
    assert get_display_order(model) == ORDER


def test_anonymize_removes_a_rare_class_from_the_order(rng):
    X, y = generate_data(rng, 80)
    y = as_ordered(["fatal", *y[1:]], [*ORDER, "fatal"])
    model = bnb.NaiveBayes(calibrate=False).fit(X, y).anonymize()
    assert get_display_order(model) == ORDER
    assert b"fatal" not in pickle.dumps(model)


def test_label_sets_are_contiguous_and_keep_their_coverage(rng):
    X, y = generate_data(rng, 2000)
    new, labels = generate_data(rng, 10_000)
    model = bnb.NaiveBayes().fit(X, y)
    unordered = bnb.NaiveBayes().fit(X, y.astype(str))
    assert (count_runs(unordered, unordered.predict_set(new, 0.8)) > 1).mean() > 0.1
    is_label = labels.to_numpy(object)[:, None] == model.classes_
    sets = model.predict_set(new, 0.8)
    assert count_runs(model, sets).max() == 1
    assert sets[is_label].mean() == pytest.approx(0.8, abs=0.03)  # three standard errors
    sets = model.predict_set(new, 0.8, per_class=True)
    assert count_runs(model, sets).max() == 1
    assert pd.Series(sets[is_label]).groupby(labels).mean().min() > 0.8 - 0.06
    with pytest.warns(UserWarning, match="range"):
        sets = model.predict_set(new[:50].assign(dose=1e6), 0.3, allow_empty=False)
    assert (count_runs(model, sets) == 1).all()


def test_tables_and_plots_list_the_classes_in_order(rng):
    X, y = generate_data(rng, 400)
    model = bnb.NaiveBayes(calibrate=False).fit(X, y)
    assert model.feature_counts().columns.tolist() == ORDER
    assert ", ".join(f"{label} ({(y == label).sum()})" for label in ORDER) in str(model)
    assert [axes.get_title() for axes in bnb.plots.intervals(model, X[:3]).axes] == ORDER
    titles = [axes.get_title() for axes in bnb.plots.reliability(model.predict_proba(X), y).axes]
    assert titles == [f"{label} against the rest" for label in ORDER]
    shares = model.estimate_prevalence(X)
    assert shares.index.tolist() == ORDER
    assert_allclose(shares["share"], y.value_counts(normalize=True)[ORDER], atol=0.1)
    assert [tick.get_text() for tick in bnb.plots.prevalence(shares).axes[0].get_yticklabels()] == ORDER
    ticks = bnb.plots.prior_posterior(model, ["ward"]).axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ORDER
    effects = pd.concat([model.feature_effects(label) for label in sorted(ORDER)]).query("feature == 'dose'")
    ticks = bnb.plots.effects(effects).axes[0].child_axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ORDER
    plt.close("all")


def test_effects_and_risks_are_those_of_the_higher_of_two_classes(rng):
    y = as_ordered(["low", "high"] * 30, ["low", "high"])
    X = pd.DataFrame({"dose": rng.normal(2.0 * (y == "high"))})
    model = bnb.GaussianNB().fit(X, y)
    [effect] = model.feature_effects().to_dict("records")
    assert (effect["class"], effect["lower"] > 0) == ("high", True)
    assert "Probability of high" in bnb.plots.intervals(model, X[:2]).axes[0].get_xlabel()
    assert "risk of high" in bnb.plots.reliability(model.predict_proba(X), y).axes[0].get_xlabel()
    plt.close("all")


@pytest.mark.parametrize("file_name", ["rows.parquet", "rows.sav"])
def test_the_command_keeps_the_order_that_a_file_declares(rng, file_name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = generate_data(rng, 200)
    X.assign(grade=y).to_parquet("rows.parquet")
    pyreadstat.write_sav(
        X.assign(grade=y.cat.codes.astype(float)),
        "rows.sav",
        variable_value_labels={"grade": dict(enumerate(ORDER))},
        variable_measure={"grade": "ordinal"},
    )
    assert cli.main(["analyze", file_name, "--target", "grade", "--json", "--save", "model.bnb"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert list(results["classes"]) == [record["class"] for record in results["by_class"]] == ORDER
    assert cli.main(["predict", "model.bnb", file_name, "--coverage", "0.8"]) == 0
    predictions = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert predictions.filter(regex="^p_").columns.tolist() == [f"p_{label}" for label in ORDER]
    assert all(label_set in "|".join(ORDER) for label_set in predictions["label_set"])
    assert "none|mild" in set(predictions["label_set"])
