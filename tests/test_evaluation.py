"""`evaluate_performance` and `bayes-nb evaluate`, against scikit-learn, SciPy, dcurves and simulation."""

import json
import pickle
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import bayes_nb as bnb
from bayes_nb.cli import main
from bayes_nb.numerics import progress


def draw_rows(rng, row_count, class_count=2, column_count=3, shift=0.7):
    y = rng.integers(class_count, size=row_count)
    return rng.normal(shift * y[:, None], size=(row_count, column_count)), y


def compute_widths(table):
    return table["upper"] - table["lower"]


@pytest.fixture
def model(rng):
    return bnb.GaussianNB().fit(*draw_rows(rng, 100))


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_external_metrics_equal_those_of_scikit_learn(rng, class_count, is_weighted):
    model = bnb.GaussianNB().fit(*draw_rows(rng, 100, class_count))
    X, y = draw_rows(rng, 300, class_count)
    X = X.round()  # so that risks are tied
    weights = rng.lognormal(size=300) if is_weighted else np.ones(300)
    evaluation = model.evaluate_performance(X, y, weights)
    proba = model.predict_proba(X)
    risks = proba[:, 1] if class_count == 2 else proba
    is_correct = model.predict(X) == y
    events = y if class_count == 2 else is_correct
    log_odds = special.logit(risks if class_count == 2 else proba.max(axis=1))
    regression = LogisticRegression(alpha=0, tol=1e-10).fit(log_odds[:, None], events, weights)
    expected = {
        "auc": metrics.roc_auc_score(y, risks, sample_weight=weights, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, proba, sample_weight=weights),
        "brier": metrics.brier_score_loss(y, risks, sample_weight=weights),
        "accuracy": np.average(is_correct, weights=weights),
        "calibration_slope": regression.coef_.item(),
        "calibration_intercept": optimize.brentq(
            lambda intercept: weights @ (events - special.expit(intercept + log_odds)), -9, 9
        ),
    }
    assert not evaluation.is_cross_validated
    assert evaluation.metrics["estimate"].to_dict() == pytest.approx(expected, abs=1e-6)
    assert_allclose(
        evaluation.class_metrics["estimate"].xs("ppv", level="metric"),
        metrics.precision_score(y, model.predict(X), average=None, sample_weight=weights),
    )


def test_net_benefit_equals_that_of_dcurves():
    risks = (np.arange(40) % 19 + 1) / 20
    y = (np.arange(40) * 7 % 20 / 20 < risks).astype(int)
    levels = np.arange(1, 20)  # level k has k events and 20 - k others, so its predicted risk is k / 20
    model = bnb.CategoricalNB(alpha=0, class_alpha=0).fit(
        np.repeat(levels, 20)[:, None], (np.arange(20) < levels[:, None]).ravel().astype(int)
    )
    evaluation = model.evaluate_performance((20 * risks).round().astype(int)[:, None], y)
    thresholds = np.array([0.1, 0.25, 0.5, 0.8]) - 1e-12
    estimates = evaluation.compute_threshold_metrics(thresholds)["estimate"].unstack()
    assert_allclose(
        estimates["net_benefit"], [0.397222, 0.283333, 0.15, -0.175], atol=1e-6
    )  # from dcurves 1.1.7
    assert_allclose(estimates["net_benefit_all"], [0.416667, 0.3, -0.05, -1.625], atol=1e-6)


def test_threshold_rates_have_exact_binomial_intervals(model, rng):
    X, y = draw_rows(rng, 80)
    risks = model.predict_proba(X)[:, 1]
    threshold = np.sort(risks)[30]  # a risk at the threshold is positive
    table = model.evaluate_performance(X, y, prob=0.8).compute_threshold_metrics(threshold).loc[threshold]
    (tn, fp), (fn, tp) = metrics.confusion_matrix(y, risks >= threshold)
    counts = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
    for name, (successes, failures) in counts.items():
        test = stats.binomtest(successes, successes + failures)
        assert_allclose(table.loc[name], [test.statistic, *test.proportion_ci(0.8)])


def test_interval_widths_match_the_sampling_distribution(model, rng):
    evaluations = [model.evaluate_performance(*draw_rows(rng, 1500)) for _ in range(150)]
    tables = [
        pd.concat([evaluation.metrics, evaluation.compute_threshold_metrics(0.4).loc[0.4]])
        for evaluation in evaluations
    ]
    expected = 2 * stats.norm.ppf(0.95) * np.std([table["estimate"] for table in tables], axis=0)
    assert_allclose(np.mean([compute_widths(table) for table in tables], axis=0), expected, rtol=0.2)


def test_cross_validated_intervals_hold_the_chance_level_of_wide_noise(rng):
    tables = []
    for _ in range(30):
        X, y = draw_rows(rng, 60, column_count=300, shift=0)
        tables.append(bnb.GaussianNB().fit(X, y).evaluate_performance(X, y).metrics)
    for name, truth in {"auc": 0.5, "accuracy": 0.5, "calibration_slope": 0}.items():
        estimate, lower, upper = np.transpose([table.loc[name] for table in tables])
        assert np.mean((lower <= truth) & (truth <= upper)) >= 0.85
        assert estimate.mean() == pytest.approx(truth, abs=0.05)


def test_cross_validated_auc_of_a_constant_predictor_is_one_half():
    X = np.zeros((47, 1))
    y = np.arange(47) < 13  # the folds differ in their class proportions, and so do the refits
    table = bnb.BernoulliNB().fit(X, y).evaluate_performance(X, y).metrics
    assert table.loc["auc", "estimate"] == 0.5
    assert table.loc["calibration_slope"].isna().all()


def test_cross_validation_of_ten_rows_equals_leave_one_out_refits(rng):
    X = rng.poisson(1, (10, 30))
    y = np.arange(10) % 2
    estimator = bnb.MultinomialNB(alpha="auto")
    refitted = [
        estimator.fit(np.delete(X, row, 0), np.delete(y, row)).predict_proba(X[[row]])[0] for row in range(10)
    ]
    evaluation = estimator.fit(X, y).evaluate_performance(sparse.csr_array(X), y)
    assert evaluation.metrics.loc["log_loss", "estimate"] == pytest.approx(metrics.log_loss(y, refitted))


def test_training_rows_are_recognised_in_any_order_and_after_loading(rng, tmp_path):
    X, y = draw_rows(rng, 60)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(colour=rng.choice(["red", "blue"], 60))
    model = bnb.NaiveBayes().fit(frame, y)
    model.save(tmp_path / "model.bnb")
    order = rng.permutation(60)
    evaluation = bnb.load(tmp_path / "model.bnb").evaluate_performance(frame.iloc[order, ::-1], y[order])
    assert evaluation.is_cross_validated
    assert_allclose(evaluation.metrics, model.evaluate_performance(frame, y).metrics, atol=1e-3)


def test_row_numbers_stay_ignored_in_the_refits(rng):
    frame = pd.DataFrame({"row": np.arange(1, 81), "noise": rng.normal(size=80)})
    y = np.arange(80) >= 40
    model = bnb.NaiveBayes(calibrate=False).fit(frame, y)
    assert model.evaluate_performance(frame, y).metrics.loc["auc", "estimate"] < 0.7


@pytest.mark.parametrize("structure", ["groups", "identifier", "duplicates"])
def test_correlated_rows_are_held_out_together(rng, structure):
    X, y = draw_rows(rng, 40, column_count=100, shift=0)
    subjects = np.repeat(np.arange(40), 4)
    frame = pd.DataFrame(X[subjects] + (structure != "duplicates") * rng.normal(0, 0.1, (160, 100)))
    groups = subjects if structure == "groups" else None
    estimator = bnb.GaussianNB()
    if structure == "identifier":
        estimator = bnb.NaiveBayes(families=dict.fromkeys(frame, "gaussian"), calibrate=False, alpha=1)
        frame["patient_id"] = subjects
    model = estimator.fit(frame, y[subjects], groups=groups)
    auc = model.evaluate_performance(frame, y[subjects]).metrics.loc["auc"]
    assert auc["lower"] < 0.5 < auc["upper"]
    assert auc["upper"] - auc["lower"] > 0.3


@pytest.mark.parametrize("row_count", [200, 2000])
def test_groups_and_duplicates_do_not_narrow_external_intervals(model, rng, row_count):
    X, y = draw_rows(rng, row_count)
    expected = compute_widths(model.evaluate_performance(X, y).metrics)
    rows = rng.permutation(np.repeat(np.arange(row_count), 5))
    grouped = model.evaluate_performance(X[rows] + rng.normal(0, 1e-6, (len(rows), 3)), y[rows], groups=rows)
    assert_allclose(compute_widths(grouped.metrics), expected, rtol=0.1)
    assert_allclose(compute_widths(model.evaluate_performance(X[rows], y[rows]).metrics), expected)


def test_frequency_weights_equal_repeated_rows_and_sampling_weights_have_no_scale(rng):
    training_rows = draw_rows(rng, 100)
    model = bnb.GaussianNB().fit(*training_rows)
    declared = bnb.GaussianNB(weight_type="frequency").fit(*training_rows)
    X, y = draw_rows(rng, 100)
    counts = rng.integers(0, 5, 100)
    rows = np.repeat(np.arange(100), counts)
    repeated = model.evaluate_performance(X[rows] + rng.normal(0, 1e-9, (len(rows), 3)), y[rows])
    counted = declared.evaluate_performance(X, y, counts)
    assert_allclose(counted.metrics, repeated.metrics, atol=1e-6)
    sampled = model.evaluate_performance(X, y, counts / 7.3).metrics
    assert_allclose(model.evaluate_performance(X, y, counts * 100.1).metrics, sampled, atol=1e-6)
    assert (compute_widths(sampled) > 1.3 * compute_widths(repeated.metrics)).all()


def test_frequency_table_is_cross_validated_by_observation():
    X = np.array([[0], [0], [1], [1]])
    y = np.array([0, 1, 0, 1])
    counts = np.array([300, 100, 100, 300])
    evaluation = bnb.BernoulliNB().fit(X, y, counts).evaluate_performance(X, y, counts)
    expected = [0.75, *stats.binomtest(600, 800).proportion_ci(0.9)]
    assert_allclose(evaluation.metrics.loc["accuracy"], expected, atol=1e-3)
    assert evaluation.class_counts == {0: 400, 1: 400}
    assert evaluation.compare_with(LogisticRegression()).loc["accuracy", "other"] == 0.75


def test_training_rows_among_new_rows_are_excluded_or_refused(rng):
    X, y = draw_rows(rng, 300)
    model = bnb.GaussianNB().fit(X[:200], y[:200])
    with pytest.warns(UserWarning, match="200 of the 300 rows equal training rows"):
        evaluation = model.evaluate_performance(X, y)
    assert_allclose(evaluation.metrics, model.evaluate_performance(X[200:], y[200:]).metrics)
    with pytest.raises(ValueError, match="50 of these 50 rows are training rows"):
        model.evaluate_performance(X[:50], y[:50])
    assert "assumed to be new" in pickle.loads(pickle.dumps(model)).evaluate_performance(X, y).notes[0]


@pytest.mark.parametrize("column_count", [3, 8, 12])
def test_discrete_rows_that_agree_by_chance_are_kept(rng, column_count):
    X, y = draw_rows(rng, 2000, column_count=column_count)
    model = bnb.BernoulliNB().fit(X[:500] > 0, y[:500])
    assert model.evaluate_performance(X[500:] > 0, y[500:]).row_count == 1500


@pytest.mark.parametrize("scale", [1, 0.001])
def test_another_frequency_table_of_the_same_cells_is_external(rng, scale):
    cells = np.indices((2,) * 7).reshape(7, -1).T
    X = cells[:, 1:]
    y = cells[:, 0]
    model = bnb.NaiveBayes(calibrate=False).fit(X, y, scale * rng.integers(1, 9, 128))
    assert model.evaluate_performance(X, y, scale * rng.integers(1, 9, 128)).row_count == 128


def test_subgroups_equal_separate_evaluations(model, rng):
    X, y = draw_rows(rng, 200)
    sites = rng.choice(np.array(["north", "south", None]), 200)
    evaluation = model.evaluate_performance(X, y, groups=sites.astype(str), by=sites)
    assert list(evaluation.subgroups) == ["north", "south", "(missing)"]
    expected = model.evaluate_performance(X[sites == "south"], y[sites == "south"])
    assert_allclose(evaluation.subgroup_metrics.loc["south"], expected.metrics)
    assert f"{expected.metrics.loc['auc', 'lower']:.3f}" in repr(evaluation)


def test_held_out_site_equals_its_external_validation(rng):
    sites = np.arange(400) % 2
    y = rng.random(400) < 0.1 + 0.4 * sites
    X = rng.normal(y[:, None], size=(400, 2))
    actual = bnb.GaussianNB().fit(X, y).evaluate_performance(X, y, groups=sites, by=sites).subgroups[1]
    expected = bnb.GaussianNB().fit(X[::2], y[::2]).evaluate_performance(X[1::2], y[1::2])
    assert_allclose(actual.metrics, expected.metrics, atol=1e-6)


def test_tuples_are_one_level_of_the_subgroup_index(model, rng):
    X, y = draw_rows(rng, 60)
    evaluation = model.evaluate_performance(X, y, by=[("north", 1), ("south", 2)] * 30)
    table = evaluation.subgroup_metrics
    assert table.index.names == ["subgroup", "metric"]
    assert (
        table["estimate"].to_dict()[("south", 2), "auc"] == evaluation.subgroups["south", 2].metrics.iat[0, 0]
    )
    assert "('south', 2)  30" in repr(evaluation)


def test_one_row_gives_no_interval_of_a_loss_or_a_difference(model):
    evaluation = model.evaluate_performance([[0, 0, 0]], [1], [2.5])
    assert evaluation.metrics.loc["log_loss"].isna().tolist() == [False, True, True]
    assert evaluation.compare_with([0.3])[["lower", "upper"]].isna().all(axis=None)
    assert "(no interval)" in repr(evaluation)
    assert "weighted n = 2" in repr(evaluation)


def test_comparison_refuses_a_permuted_index(model, rng):
    X, y = draw_rows(rng, 30)
    frame = pd.DataFrame(X)
    evaluation = model.evaluate_performance(frame, y)
    for arguments in (pd.Series(rng.random(30))[::-1],), (model, frame[::-1]):
        with pytest.raises(ValueError, match="in another order"):
            evaluation.compare_with(*arguments)


def test_weights_reach_a_pipeline_within_a_grid_search(rng):
    X, y = draw_rows(rng, 40)
    weights = rng.lognormal(size=40)
    evaluation = bnb.GaussianNB().fit(X, y, weights).evaluate_performance(X, y, weights, np.arange(40) % 2)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    assert_allclose(
        evaluation.compare_with(GridSearchCV(pipeline, {}, cv=2)), evaluation.compare_with(pipeline)
    )


def test_comparison_is_paired(model, rng):
    other = make_pipeline(StandardScaler(), LogisticRegression()).fit(*draw_rows(rng, 100))
    X, y = draw_rows(rng, 2000)
    evaluation = model.evaluate_performance(X, y)
    table = evaluation.compare_with(other, thresholds=0.3)
    risks = other.predict_proba(X)[:, 1]
    test = stats.ttest_rel((model.predict_proba(X)[:, 1] - y) ** 2, (risks - y) ** 2)
    assert_allclose(table.loc["brier", ["lower", "upper"]], test.confidence_interval(0.9), atol=2e-5)
    assert table.loc["auc", "other"] == pytest.approx(metrics.roc_auc_score(y, risks))
    assert_allclose(evaluation.compare_with(risks, thresholds=0.3), table, atol=1e-9)


def test_comparator_is_refitted_on_the_same_folds(rng):
    X, y = draw_rows(rng, 80)
    weights = rng.integers(0, 3, 80)
    model = bnb.GaussianNB(weight_type="frequency").fit(X, y, weights)
    evaluation = model.evaluate_performance(X, y, weights, by=X[:, 0] > 0)
    assert_allclose(evaluation.subgroups[True].compare_with(model)[["estimate", "upper"]], 0, atol=1e-6)
    unweighted = bnb.GaussianNB().fit(X, y).evaluate_performance(X, y)
    assert unweighted.compare_with(KNeighborsClassifier(1).fit(X, y)).loc["accuracy", "other"] < 0.8
    with pytest.raises(ValueError, match="has no sample_weight"):
        evaluation.compare_with(KNeighborsClassifier())


def test_texts_and_a_class_of_one_row_are_cross_validated(rng):
    y = np.array(["good", "bad"] * 15 + ["rare"])
    words = [f"w{index}" for index in range(20)]
    texts = [" ".join([label, *rng.choice(words, 4)]) for label in y]
    model = bnb.TextNB().fit(texts, y, unlabelled=[" ".join(rng.choice(words, 5)) for _ in range(30)])
    evaluation = model.evaluate_performance(texts, y)
    assert evaluation.metrics.loc["accuracy", "estimate"] == pytest.approx(30 / 31)


def test_undetermined_metrics_are_nan_or_unbounded(model):
    X = np.linspace(-1, 2, 20)[:, None] * np.ones(3)
    one_class = model.evaluate_performance(X, np.ones(20, dtype=int))
    assert one_class.metrics["estimate"].isna().tolist() == [True, False, False, False, True, True]
    assert "not estimable" in repr(one_class)
    separated = model.evaluate_performance(X, np.arange(20) // 10).metrics
    assert separated.loc["auc", "lower"] < separated.loc["auc", "estimate"] == 1
    assert 0 < separated.loc["calibration_slope", "lower"] < separated.loc["calibration_slope", "estimate"]


def test_invalid_arguments_are_named(model, rng):
    X, y = draw_rows(rng, 30)
    evaluation = model.evaluate_performance(X, y)
    calls = {
        "prob must lie": lambda: model.evaluate_performance(X, y, prob=90),
        "no class 2": lambda: model.evaluate_performance(X, y + 1),
        "30 rows of X, but has 29": lambda: model.evaluate_performance(X, y, by=y[1:]),
        "by must be one-dimensional": lambda: model.evaluate_performance(X, y, by=X),
        "no column 'site'": lambda: model.evaluate_performance(X, y, by="site"),
        "two groups": lambda: bnb.GaussianNB().fit(X, y).evaluate_performance(X, y, groups=y * 0),
        "threshold must lie": lambda: evaluation.compute_threshold_metrics(20),
        "no predict_proba": lambda: evaluation.compare_with(SVC()),
        "must already be fitted": lambda: evaluation.compare_with(LogisticRegression()),
        "between 0 and 1": lambda: evaluation.compare_with(np.full(30, 2)),
        "holds no rows": lambda: pickle.loads(pickle.dumps(evaluation)).compare_with(model),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError, NotFittedError), match=message):
            call()


def test_plots_draw_the_curves_and_keep_an_ordered_target(rng):
    levels = ["low", "$mid$", "high"]
    X, codes = draw_rows(rng, 400, 3)
    y = pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True))
    model = bnb.GaussianNB().fit(X[:200], y[:200])
    evaluation = model.evaluate_performance(X[200:], y[200:])
    risks = model.predict_proba(X[200:])[:, model.classes_.tolist().index("high")]
    events = codes[200:] == 2
    assert evaluation.class_metrics.index.unique("class").tolist() == levels
    panels = evaluation.plot_roc().axes
    assert [axes.get_title().split()[0] for axes in panels] == ["low", r"\$mid\$", "high"]
    assert_allclose(
        panels[2].lines[0].get_data(), metrics.roc_curve(events, risks, drop_intermediate=False)[:2]
    )
    bins = np.argsort(risks).reshape(10, 20)
    curve = evaluation.plot_calibration("high").axes[0].lines[0]
    assert_allclose(curve.get_data(), [risks[bins].mean(axis=1), events[bins].mean(axis=1)])
    curve = evaluation.plot_decision_curve([0.5], "high").axes[0].lines[1]
    assert_allclose(curve.get_ydata(), np.mean((risks >= 0.5) * (2 * events - 1)))
    plt.close("all")


def test_legend_of_subgroups_is_outside_the_panel(model, rng):
    figure = model.evaluate_performance(*draw_rows(rng, 60), by=["_a", "b"] * 30).plot_decision_curve(
        [0.2, 0.5]
    )
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == ["_a", "b", "Treat all", "Treat none"]
    assert legend.get_window_extent().x0 >= figure.axes[0].get_window_extent().x1
    plt.close("all")


def test_long_cross_validation_shows_progress_only_in_a_terminal(rng, monkeypatch, capsys):
    X, y = draw_rows(rng, 30)
    model = bnb.GaussianNB().fit(X, y)
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    model.evaluate_performance(X, y)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model.evaluate_performance(X, y)
    assert "Cross-validating: 20 of 20" in capsys.readouterr().err


def run_command(capsys, *arguments):
    status = main(list(map(str, arguments)))
    output = capsys.readouterr()
    return output.err if status else json.loads(output.out) if "--json" in arguments else output.out


def test_command_evaluates_a_model_from_python(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = draw_rows(rng, 200)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = bnb.GaussianNB().fit(frame[:100], y[:100] == 1)
    model.save("model.bnb")
    weights = rng.lognormal(size=100)
    sites = rng.choice(["x", "y"], 100)
    labels = ["NA", *np.where(y[101:], "TRUE", "false")]
    frame[100:].assign(ill=labels, weight=weights, site=sites).to_csv("new.csv", index=False)
    command = ["evaluate", "model.bnb", "new.csv", "--target", "Ill", "--weights", "weight", "--by", "site"]
    results = run_command(capsys, *command, "--json", "--threshold", 0.25)
    expected = model.evaluate_performance(frame[101:], y[101:] == 1, weights[1:], by=sites[1:])
    assert (results["validation"], results["rows"], results["positive_class"]) == ("external", 99, "True")
    assert_allclose(pd.DataFrame(results["metrics"]).T, expected.metrics)
    assert_allclose(pd.DataFrame(results["by_subgroup"]["y"]).T, expected.subgroups["y"].metrics)
    assert_allclose(pd.DataFrame(results["thresholds"]["0.25"]).T, expected.compute_threshold_metrics(0.25))
    assert f"{expected.metrics.loc['auc', 'estimate']:.3f}" in run_command(capsys, *command)
    assert "--target" in run_command(capsys, *command[:3])
    assert "the model's classes are" in run_command(capsys, *command[:4], "site")


def test_command_cross_validates_the_training_file_by_its_groups(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = draw_rows(rng, 60)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        ill=np.where(y, "yes", "no"), ward=np.arange(60) % 4, smokes=rng.choice(["never", "daily"], 60)
    )
    frame.to_csv("rows.csv", index=False)
    run_command(capsys, "analyze", "rows.csv", "--target", "ill", "--groups", "ward", "--save", "model.bnb")
    output = run_command(capsys, "evaluate", "model.bnb", "rows.csv", "--by", "smokes")
    assert "4-fold cross-validation" in output
    assert "60 training rows in 4 groups" in output
    assert "\nnever " in output
