"""Partial effects, their plots and their points tables."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayes_nb as bnb


@pytest.fixture(scope="module")
def study():
    """`proxy` is correlated with `age`, and has no effect of its own."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=1500)
    X = pd.DataFrame(
        {
            "age": 50 + 10 * age,
            "proxy": 0.8 * age + 0.6 * rng.normal(size=1500),
            "dose": np.exp(rng.normal(size=1500)) * (rng.random(1500) < 0.6),
            "visits": rng.poisson(2, 1500),
            "stage": pd.Categorical.from_codes(rng.integers(3, size=1500), ["low", "mid", "high"], True),
        }
    )
    log_odds = 1.2 * age + 0.8 * X["stage"].cat.codes + 0.5 * np.log1p(X["dose"]) - 1
    y = np.where(rng.random(1500) < expit(log_odds), "ill", "fit")
    return bnb.NaiveBayes().fit(X, y), X, y


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_curve(effects, feature):
    return effects.table[effects.table["feature"] == feature].set_index("value")


def list_texts(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(plt.Text)]


def test_effects_recover_the_adjusted_log_odds_ratios(study):
    model, _, _ = study
    effects = model.compute_partial_effects()
    age, proxy, stage = (get_curve(effects, name)["log_odds"] for name in ("age", "proxy", "stage"))
    assert age[60] - age[40] == pytest.approx(2.4, abs=0.4)
    assert proxy[1] - proxy[-1] == pytest.approx(0, abs=0.4)
    assert stage["high"] - stage["low"] == pytest.approx(1.6, abs=0.3)
    assert stage.index.tolist() == ["low", "mid", "high"]
    assert model.feature_effects().set_index("feature").loc["proxy", "lower"] > 0.5


@pytest.mark.parametrize("feature", ["age", "dose", "visits", "stage"])
def test_effects_equal_the_terms_of_explain(study, feature):
    model, X, _ = study
    curve = get_curve(model.compute_partial_effects(prob=0.8), feature)
    rows = X.iloc[[0] * len(curve)].assign(**{feature: curve.index.tolist()})
    terms = model.explain(rows, "ill", "fit", prob=0.8).query("feature == @feature")
    np.testing.assert_allclose(curve["log_odds"], terms["log_odds"], atol=1e-9)
    excess = (curve["upper"] - curve["lower"]).to_numpy() - (terms["upper"] - terms["lower"]).to_numpy()
    assert ((excess > 0) & (excess < 0.3)).all()


def test_bands_hold_an_effect_that_few_rows_shrink_to_zero(rng):
    is_covered = []
    for _ in range(10):
        X = pd.DataFrame(
            {"size": rng.normal(size=80), "noise": rng.normal(size=80), "flag": np.arange(80) % 2}
        )
        y = rng.random(80) < expit(0.7 * (X["flag"] - 0.5) + 0.5 * X["size"])
        curve = get_curve(bnb.NaiveBayes().fit(X, y).compute_partial_effects(), "flag")
        is_covered.append(curve["lower"][1] < 0.35 < curve["upper"][1])
    assert sum(is_covered) >= 9


def test_uncalibrated_effect_is_the_log_ratio_of_beta_variables():
    X = [["a"]] * 12 + [["b"]] * 8 + [["a"]] * 3 + [["b"]] * 17
    effect = get_curve(bnb.CategoricalNB().fit(X, [1] * 20 + [0] * 20).compute_partial_effects(), 0).loc["a"]
    draws = np.log(stats.beta(13, 9).rvs(100_000, 0) / stats.beta(4, 18).rvs(100_000, 1))
    assert effect["log_odds"] == pytest.approx(np.log(13 / 4))
    assert [effect["lower"], effect["upper"]] == pytest.approx(np.quantile(draws, [0.05, 0.95]), abs=0.04)


@pytest.mark.parametrize("max_points", [10, 100])
@pytest.mark.parametrize("class_prior", [None, [0.95, 0.05]])
def test_points_reproduce_probabilities_within_the_stated_error(study, max_points, class_prior):
    model, X, _ = study
    model = model if class_prior is None else model.with_class_prior(class_prior)
    points = model.compute_partial_effects().compute_points(max_points=max_points)
    totals = np.zeros(len(X), dtype=int)
    for feature, listed in points.groupby("feature"):
        if feature == "stage":
            distances = X[[feature]].to_numpy() != listed["value"].to_numpy()
        else:
            values = X[[feature]].to_numpy()
            grid = listed["value"].to_numpy(float)
            distances = np.abs(values - grid) + 1e9 * (feature == "dose") * (np.sign(values) != np.sign(grid))
        totals += listed["points"].to_numpy()[distances.argmin(axis=1)]
    proba = np.array([points.attrs["probability"][total] for total in totals])
    largest_error = np.abs(proba - model.predict_proba(X)[:, 1]).max()
    assert points["points"].dtype.kind == "i"
    assert points["points"].max() == max_points
    assert points.attrs["max_probability_error"] / 4 < largest_error <= points.attrs["max_probability_error"]


@pytest.mark.parametrize("calibrate", [False, True])
def test_grid_has_only_possible_values_and_covers_small_magnitudes(calibrate, rng):
    X = pd.DataFrame(
        {
            "hours": rng.normal(40, 25, 600).round().clip(1, 99),
            "nodes": np.ceil(np.exp(rng.normal(1, 1, 600))) * (rng.random(600) < 0.6),
            "gain": np.exp(rng.normal(5, 1, 600)) * (rng.random(600) < 0.1),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(12, size=600), "D"),
        }
    )
    model = bnb.NaiveBayes(calibrate=calibrate).fit(X, rng.random(600) < expit(np.log1p(X["nodes"]) - 1))
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        effects = fitted.compute_partial_effects()
        hours, nodes, gain, day = (get_curve(effects, name).index.to_numpy() for name in X)
        assert hours[0] == 1
        assert nodes[:3].tolist() == [0, 1, 2]
        assert not (np.append(hours, nodes) % 1).any()
        assert gain[1] < np.sort(X["gain"][X["gain"] > 0])[3]
        assert pd.DatetimeIndex(day).is_normalized


def test_nomogram_labels_overlap_nothing_and_omitted_levels_are_counted(rng):
    X = pd.DataFrame({"folded": rng.normal(size=600), "site": [f"hospital {i % 30}" for i in range(600)]})
    y = rng.random(600) < expit((X["folded"] + 1) ** 2 - 2)
    figure = (
        bnb.NaiveBayes(families={"site": "categorical"}).fit(X, y).compute_partial_effects().plot_nomogram()
    )
    assert any(text.endswith("of 30 levels)") for text in list_texts(figure))
    (axes,) = figure.axes
    boxes = [text.get_window_extent() for text in [*axes.texts, *axes.get_yticklabels()]]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    scale = axes.transData.transform_path(max(axes.lines, key=lambda line: len(line.get_xdata())).get_path())
    assert not any(scale.intersects_bbox(box, filled=False) for box in boxes)


def test_ordered_classes_are_compared_with_the_lowest(study):
    _, X, _ = study
    model = bnb.NaiveBayes(calibrate=False).fit(X[["age", "dose"]], X["stage"])
    effects = model.compute_partial_effects()
    assert effects.table[["class", "against"]].drop_duplicates().to_numpy().tolist() == [
        ["mid", "low"],
        ["high", "low"],
    ]
    assert [text.get_text() for text in effects.plot_curves().legends[0].texts] == ["mid", "high"]
    assert effects.compute_points("mid").attrs["class"] == "mid"
    reverse = model.compute_partial_effects("low", "high").table["log_odds"]
    np.testing.assert_allclose(reverse, -effects.table.query("`class` == 'high'")["log_odds"])
    with pytest.raises(ValueError, match="of must be one of"):
        effects.compute_points("low")


def test_nomogram_scales_give_the_model_probability(study):
    _, X, y = study
    X = X[["stage"]].assign(old=X["age"] > 50)
    model = bnb.NaiveBayes().fit(X, y)
    ticks = pd.DataFrame(
        [
            (*text.get_position(), text.get_text())
            for text in model.compute_partial_effects().plot_nomogram().axes[0].texts
        ],
        columns=["x", "y", "label"],
    )
    _, stage, old, total, proba = (scale.sort_values("x") for _, scale in ticks.groupby(ticks["y"].round()))
    points = stage.set_index("label")["x"]["mid"] + old.set_index("label")["x"]["True"]
    position = np.interp(points, total["label"].astype(float), total["x"])
    expected = model.predict_proba(pd.DataFrame({"stage": ["mid"], "old": [True]}))[0, 1]
    assert np.interp(position, proba["x"], proba["label"].astype(float)) == pytest.approx(expected, abs=0.01)


def test_plots_show_missing_values_sentinels_dates_and_literal_labels(study):
    _, X, y = study
    X = pd.DataFrame(
        {
            r"$\bad$": X["age"].mask(X["visits"] == 0, 999).mask(X["visits"] == 4),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta((X["age"] * 9).round(), "D"),
        }
    )
    effects = pickle.loads(pickle.dumps(bnb.NaiveBayes().fit(X[:300], y[:300]).compute_partial_effects()))
    assert get_curve(effects, r"$\bad$").index[-2:].tolist() == [999, "(missing)"]
    assert {date.year for date in get_curve(effects, "day").index} <= {2020, 2021, 2022}
    assert {r"\$\bad\$", "999", "(missing)"} <= set(list_texts(effects.plot_curves()))
    assert any("1 weaker" in text for text in list_texts(effects.plot_nomogram(max_features=1)))


@pytest.mark.parametrize("calibrate", [False, True])
def test_text_is_omitted_from_curves_and_prevents_points(study, calibrate):
    _, X, y = study
    X = X[["age"]].assign(note=X["stage"].astype(str) + " risk")[:200]
    effects = (
        bnb.NaiveBayes(families={"note": "text"}, calibrate=calibrate)
        .fit(X, y[:200])
        .compute_partial_effects()
    )
    assert set(effects.table["feature"]) == {"age"}
    with pytest.raises(ValueError, match="interactions, text"):
        effects.compute_points()


def test_invalid_requests_raise(study):
    model, X, y = study
    with pytest.raises(ValueError, match="prob"):
        model.compute_partial_effects(prob=90)
    with pytest.raises(ValueError, match="max_points"):
        model.compute_partial_effects().compute_points(max_points=0)
    with pytest.raises(ValueError, match="document"):
        bnb.MultinomialNB().fit(X[["visits", "dose"]], y).compute_partial_effects()
    with pytest.raises(ValueError, match="interactions"):
        bnb.NaiveBayes(interactions=True).fit(X[:100], y[:100]).compute_partial_effects().plot_nomogram()
