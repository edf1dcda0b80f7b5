"""Batches, merging and Dask give the same model as one fit, and no file holds a training row."""

import io
import pickle
import zipfile
from functools import reduce

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models.write import table
from scipy.special import expit
from sklearn.metrics import log_loss

import bayes_nb as bnb
from bayes_nb.data import columns, sample

FAMILIES = {
    "height": "gaussian", "income": "lognormal", "visits": "poisson", "member": "bernoulli",
    "left": "categorical", "grade": "categorical", "day": "date", "review": "text",
}  # fmt: skip


def build_weighted_table(rng, row_count, with_text):
    """Return every column type, with missing values and weights. The grades are numeric categories."""
    X, y = table(rng, row_count)
    X["grade"] = pd.Categorical(rng.binomial(6, 0.4 + 0.2 * (y == "yes")))
    X = X[[name for name in FAMILIES if with_text or name != "review"]].astype({"member": "boolean"})
    return X.mask(rng.random(X.shape) < 0.05), y, rng.uniform(0.5, 2, row_count)


def fit_by_every_route(build_model, X, y, weights, rng, reload_model):
    bounds = np.sort(rng.choice(np.arange(50, len(y), 50), 4, replace=False))
    parts = [(X.iloc[rows], y[rows], weights[rows]) for rows in np.split(rng.permutation(len(y)), bounds)]
    streamed = build_model()
    interrupted = build_model()
    for index, (rows, labels, part_weights) in enumerate(parts):
        streamed.partial_fit(rows, labels, sample_weight=part_weights)
        interrupted = reload_model(interrupted) if index == 2 else interrupted
        interrupted.partial_fit(rows, labels, sample_weight=part_weights)

    def merge_randomly(models):
        while len(models) > 1:
            models.append(models.pop(rng.integers(len(models))).merge(models.pop(0)))
        return models[0]

    frames = [rows.assign(label=labels, weight=part_weights) for rows, labels, part_weights in parts]
    with dask.config.set({"dataframe.convert-string": False, "scheduler": "synchronous"}):
        lazy = dd.from_delayed([dask.delayed(frames[i]) for i in rng.permutation(5)], verify_meta=False)
        on_dask = build_model().fit(lazy[list(X)], lazy["label"], lazy["weight"])
    return {
        "batches": streamed,
        "saved midway": interrupted,
        "merged": merge_randomly([build_model().fit(*part) for part in parts]),
        "saved and merged": merge_randomly([reload_model(build_model().fit(*part)) for part in parts]),
        "Dask": on_dask,
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_route_gives_the_same_counts_under_declared_families(seed, reload_model):
    rng = np.random.default_rng(seed)
    X, y, weights = build_weighted_table(rng, 400, with_text=True)

    def build_model():
        return bnb.NaiveBayes(families=FAMILIES, alpha=1, calibrate=False)

    single_fit = build_model().fit(X, y, weights)
    counts = single_fit.feature_counts()
    for route, model in fit_by_every_route(build_model, X, y, weights, rng, reload_model).items():
        assert len(model.feature_counts()) == len(counts), route
        assert_allclose(model.feature_counts().loc[counts.index], counts, rtol=1e-12, err_msg=route)
        assert_allclose(model.predict_joint_log_proba(X), single_fit.predict_joint_log_proba(X), rtol=1e-9)


@pytest.mark.parametrize("with_text", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_every_route_keeps_column_types_and_predictions_under_the_defaults(seed, with_text, reload_model):
    rng = np.random.default_rng(seed)
    (X, y, weights) = build_weighted_table(rng, 1200, with_text)
    (X_new, labels, _) = build_weighted_table(rng, 1000, with_text)
    single_fit = bnb.NaiveBayes().fit(X, y, weights)
    typed = [name for name in X if FAMILIES[name] not in ("gaussian", "lognormal", "poisson")]
    for route, model in fit_by_every_route(bnb.NaiveBayes, X, y, weights, rng, reload_model).items():
        assert [model.families_[name] for name in typed] == [FAMILIES[name] for name in typed], route
        assert_allclose(model.class_count_, single_fit.class_count_)
        assert np.abs(model.predict_proba(X_new) - single_fit.predict_proba(X_new)).mean() < 0.05, route
        losses = [log_loss(labels, estimator.predict_proba(X_new)) for estimator in (model, single_fit)]
        assert losses[0] < 1.1 * losses[1], route


def build_correlated_table(row_count, seed):
    """Return four classes that differ along minor axes of correlated columns, which Naive Bayes misses."""
    rng = np.random.default_rng(seed)
    y = rng.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1])
    X = pd.DataFrame(2 * rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, 4)) / 2 + np.eye(4)[y])
    X[3] = np.exp(X[3] / 2)
    return X.add_prefix("x").assign(high=np.where(rng.random(row_count) < expit(X[0]), "yes", "no")), y


SPLITS = {
    "in two": lambda y: np.array_split(np.arange(len(y)), 2),
    "in ten": lambda y: np.array_split(np.arange(len(y)), 10),
    "one class each": lambda y: [np.flatnonzero(y == k) for k in range(4)],
}


@pytest.mark.parametrize("split", SPLITS)
def test_merged_saved_models_have_nearly_the_log_loss_of_one_fit(split, reload_model):
    (X, y) = build_correlated_table(2000, 0)
    (X_new, labels) = build_correlated_table(4000, 1)
    sites = [reload_model(bnb.NaiveBayes().fit(X.iloc[rows], y[rows])) for rows in SPLITS[split](y)]
    merged = reload_model(reduce(bnb.NaiveBayes.merge, sites))
    single_fit = bnb.NaiveBayes().fit(X, y)
    assert log_loss(labels, merged.predict_proba(X_new)) < 1.07 * log_loss(
        labels, single_fit.predict_proba(X_new)
    )
    assert (pd.Series(merged.predict(X_new) == labels).groupby(labels).mean() > 0.6).all()


def test_merged_model_fits_nonlinear_corrections_as_one_fit_does(reload_model):
    """The labels follow a nonlinear function of columns so correlated that only corrections fit it."""
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(8000, 1)) + rng.normal(size=(8000, 4))
    y = rng.random(8000) < expit(3 * (np.abs(X[:, 0]) - np.abs(X[:, 1])) - 1)
    sites = [
        reload_model(bnb.NaiveBayes().fit(X[rows], y[rows])) for rows in (slice(1000), slice(1000, 2000))
    ]
    merged = sites[0].merge(sites[1])
    single_fit = bnb.NaiveBayes().fit(X[:2000], y[:2000])
    losses = [log_loss(y[2000:], model.predict_proba(X[2000:])) for model in (merged, single_fit)]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize("shape", [(20, 20), (40, 20), (80, 30), (400, 20), (60, 60), (160, 150)])
def test_synthetic_rows_differ_from_the_training_rows(shape, rng, reload_model):
    X = rng.integers(6, size=shape)
    model = reload_model(bnb.NaiveBayes(families="categorical").fit(X, np.arange(len(X)) % 2))
    table = model.fit_.draw_synthetic_sample(0).data.table
    drawn = np.column_stack([columns.as_numbers(table.get_column(j), j) for j in range(shape[1])])
    assert_array_equal(np.sort(drawn, axis=0), np.sort(X, axis=0))
    shared = (drawn[:, None] == X).mean(axis=2).max(axis=1)
    assert shared.max() < 1
    assert shared.mean() < 0.6


def test_merging_models_of_noise_does_not_overfit(reload_model):
    excess = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2400, 10))
        y = rng.random(2400) < 0.3
        sites = [
            reload_model(bnb.NaiveBayes().fit(X[i : i + 100], y[i : i + 100])) for i in range(0, 400, 100)
        ]
        proba = reduce(bnb.NaiveBayes.merge, sites).predict_proba(X[400:])
        excess.append(log_loss(y[400:], proba) - log_loss(y[400:], np.full(2000, 0.3)))
    assert np.mean(excess) < 0.015


@pytest.mark.parametrize("shift", [0, 0.8])
def test_grouped_sites_of_one_class_merge_to_nearly_the_log_loss_of_one_fit(shift, rng, reload_model):
    patient = np.repeat(np.arange(700), 10)
    y = (rng.random(700) < 0.3)[patient]
    X = rng.normal(size=(700, 8))[patient] + rng.normal(size=(7000, 8)) / 2 + shift * y[:, None]
    sites = [np.flatnonzero(y[:1500] == k) for k in (False, True)]
    first, second = (
        reload_model(bnb.NaiveBayes().fit(X[rows], y[rows], groups=patient[rows])) for rows in sites
    )
    single_fit = bnb.NaiveBayes().fit(X[:1500], y[:1500], groups=patient[:1500])
    losses = [
        log_loss(y[1500:], model.predict_proba(X[1500:])) for model in (first.merge(second), single_fit)
    ]
    assert losses[0] < 1.1 * losses[1]


def test_merging_text_sites_of_one_class_keeps_recall_of_the_rare_class(rng, reload_model):
    common = 1 / np.arange(1, 5001)
    probabilities = [rates / rates.sum() for rates in common * rng.lognormal(0, 1, (2, 5000))]
    y = 1 * (rng.random(2000) < 0.1)
    texts = np.array([" ".join(f"w{word}" for word in rng.choice(5000, 15, p=probabilities[k])) for k in y])
    first, second = (
        reload_model(bnb.TextNB().fit(texts[:1000][y[:1000] == k], y[:1000][y[:1000] == k])) for k in (0, 1)
    )
    merged = first.merge(second)
    single_fit = bnb.TextNB().fit(texts[:1000], y[:1000])
    recalls = [model.predict(texts[1000:][y[1000:] == 1]).mean() for model in (merged, single_fit)]
    assert recalls[0] > recalls[1] / 2 > 0.3


def test_saved_model_learns_new_classes_and_requires_conformalize(reload_model):
    (X, y) = build_correlated_table(2000, 0)
    (X_new, labels) = build_correlated_table(4000, 1)
    early = np.flatnonzero(y < 2)[:100]
    model = reload_model(bnb.NaiveBayes().fit(X.iloc[early], y[early]))
    for rows in np.array_split(np.setdiff1d(np.arange(2000), early), 4):
        model.partial_fit(X.iloc[rows], y[rows])
    single_fit = bnb.NaiveBayes().fit(X, y)
    assert log_loss(labels, model.predict_proba(X_new)) < 1.03 * log_loss(
        labels, single_fit.predict_proba(X_new)
    )
    with pytest.raises(ValueError, match="conformalize"):
        model.predict_set(X_new)
    sets = model.conformalize(X_new[:2000], labels[:2000]).predict_set(X_new[2000:])
    assert sets[np.arange(2000), labels[2000:]].mean() == pytest.approx(0.9, abs=0.03)


def test_saved_text_model_keeps_its_weights_until_enough_rows_are_added(rng, reload_model):
    (X, y) = table(rng, 1500)
    (X_new, labels) = table(rng, 2000)
    texts = X["review"]
    first = bnb.TextNB().fit(X["review"][:100], y[:100])
    model = reload_model(first).partial_fit(texts[100:110], y[100:110])
    assert_array_equal(model.weights_["weight"], first.weights_["weight"])
    model.partial_fit(texts[110:], y[110:])
    losses = [
        log_loss(labels, estimator.predict_proba(X_new["review"]))
        for estimator in (model, bnb.TextNB().fit(texts, y))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.005)
    assert model.predict_set(X_new["review"])[np.arange(2000), 1 * (labels == "yes")].mean() > 0.86


@pytest.mark.parametrize("saved", [True, False])
def test_models_that_chose_different_families_merge(saved, rng, reload_model, monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLE_SIZE", 2000)
    y = rng.integers(2, size=6000)
    dose = np.append(rng.poisson(1 + y[:3000]), rng.lognormal(y[3000:], 1.5))
    X = pd.DataFrame(
        {"dose": dose, "age": rng.normal(50 + y, 5), "ward": rng.zipf(2, 6000).astype(str) + "w"}
    )
    sites = [bnb.NaiveBayes().fit(X[rows], y[rows]) for rows in (slice(3000), slice(3000, None))]
    assert sites[0].families_["dose"] != sites[1].families_["dose"]
    merged = reduce(bnb.NaiveBayes.merge, map(reload_model, sites) if saved else sites)
    single_fit = bnb.NaiveBayes().fit(X, y)
    assert merged.families_ == single_fit.families_
    assert_array_equal(merged.feature_counts().loc["ward"], single_fit.feature_counts().loc["ward"])
    assert np.abs(merged.predict_proba(X) - single_fit.predict_proba(X)).mean() < 0.03


def test_ignored_column_is_not_stored_and_stays_ignored(rng, reload_model, tmp_path):
    X, y = build_correlated_table(200, 0)
    X["name"] = [f"person-{row}" for row in range(200)]
    model = bnb.NaiveBayes().fit(X, y)
    model.save(tmp_path / "whole.bnb", keep_sample=True)
    assert b"person-17" not in pickle.dumps(model) + zipfile.ZipFile(tmp_path / "whole.bnb").read(
        "model.json"
    )
    for copy in (pickle.loads(pickle.dumps(model)), reload_model(model)):
        assert copy.partial_fit(X[:3], y[:3]).families_["name"] == "ignore"


@pytest.mark.parametrize("row_count", [12, 40])
def test_a_file_of_few_rows_holds_none_of_their_values(row_count, rng, tmp_path):
    X = rng.normal(size=(row_count, 3))
    bnb.NaiveBayes().fit(X, np.arange(row_count) % 2).save(tmp_path / "model.bnb")
    with zipfile.ZipFile(tmp_path / "model.bnb") as archive:
        arrays = [
            np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith("npy")
        ]
    numbers = np.concatenate([array.ravel() for array in arrays if array.dtype == float])
    ordered = np.sort(X, axis=0)
    assert not np.isclose(numbers[:, None], X.ravel(), rtol=1e-9).any()
    # All midpoints, with the mean, would determine the values.
    midpoints = ((ordered[1:] + ordered[:-1]) / 2).ravel()
    assert np.isclose(numbers[:, None], midpoints, rtol=1e-9).any(axis=0).mean() < 0.5


@pytest.mark.parametrize("form", ["duplicates", "survey weights"])
def test_duplicates_and_survey_weights_do_not_overfit_after_a_merge(form, rng, reload_model):
    def fit_site():
        X = rng.normal(size=(60, 8))
        y = rng.random(60) < 0.3
        if form == "duplicates":
            return bnb.NaiveBayes().fit(X.repeat(10, axis=0), y.repeat(10))
        return bnb.NaiveBayes().fit(X, y, rng.integers(1000, 5000) * rng.uniform(0.9, 1.1, 60))

    merges = [reload_model(fit_site()).merge(reload_model(fit_site())) for _ in range(4)]
    assert np.mean([model.predict_proba(rng.normal(size=(300, 8)))[:, 1].std() for model in merges]) < 0.08


def test_row_of_large_weight_does_not_fill_a_sketch_bin(rng, reload_model):
    X = rng.normal(size=(300, 20))
    y = rng.random(300) < 0.5
    model = reload_model(bnb.NaiveBayes().fit(X, y, np.where(np.arange(300) == 0, 17.5, 1)))
    assert not any(np.isin(histogram.centres, X).any() for histogram in model.fit_.sketch.histograms)


def test_outlier_does_not_dominate_the_cross_products(rng, reload_model):
    X = rng.lognormal(size=(300, 4))
    y = rng.random(300) < 0.5
    X[0, 0] *= 1e9
    # A product of standard scores is at most about the rows of a class, and is rounded to two rows.
    assert np.abs(reload_model(bnb.NaiveBayes().fit(X, y)).fit_.sketch.products).max() < 100


def test_saved_model_of_heterogeneous_groups_keeps_its_log_loss_after_partial_fit(rng, reload_model):
    y = rng.random(3000) < 0.5
    site = np.arange(1000) % 4
    X = rng.normal(size=(3000, 1)) + 0.4 * rng.normal(size=(3000, 4)) + np.outer(y, [0.8, 0, -0.3, 0.2])
    model = bnb.NaiveBayes().fit(X[:1000] + site[:, None] - 1.5, y[:1000], groups=site)
    later = reload_model(model).partial_fit(X[1000:1030], y[1000:1030])
    before, after = (log_loss(y[1030:], estimator.predict_proba(X[1030:])) for estimator in (model, later))
    assert after < 1.15 * before


def test_a_column_whose_variance_underflows_is_saved(rng, reload_model):
    X = rng.normal(size=(100, 3)) * [1, 1e-200, 1e-310]
    y = rng.random(100) < 0.5
    model = bnb.NaiveBayes().fit(X, y)
    assert_allclose(reload_model(model).predict_proba(X), model.predict_proba(X))


def test_prior_from_a_model_holds_no_per_row_data(rng):
    y = rng.random(200) < 0.5
    model = bnb.NaiveBayes().fit(rng.normal(size=(200, 3)) + y[:, None], y)
    calibration = model.fit_.hyperparameters.calibration
    pickled = pickle.dumps(bnb.priors.Informative(model))
    assert calibration.subclass_labels.tobytes() not in pickled
    assert calibration.loo_log_likelihoods.tobytes() not in pickled
