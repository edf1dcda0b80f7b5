"""The default model at any width: its solver against SciPy, and its claims against simulated truth."""

from functools import reduce

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import betaln, expit, log_softmax, softmax
from sklearn.metrics import log_loss, roc_auc_score

import bayes_nb as bnb
from bayes_nb.calibration import constants, solver
from bayes_nb.calibration.curvature import DenseCurvature
from bayes_nb.calibration.logit import LogitProblem


def simulate_normal_classes(rng, row_count, width, correlation=0.0, informative_count=10):
    """Return rows of two even classes at a Mahalanobis distance of 2, their labels and true probabilities."""
    covariance = correlation + (1 - correlation) * np.eye(width)
    difference = rng.normal(size=width) * (np.arange(width) < informative_count)
    difference *= 2 / np.sqrt(difference @ np.linalg.solve(covariance, difference))
    y = np.arange(row_count) % 2
    X = np.sqrt(1 - correlation) * rng.normal(size=(row_count, width)) + np.outer(y - 0.5, difference)
    X += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    return X, y, expit(X @ np.linalg.solve(covariance, difference))


def compute_coverage(intervals, truth):
    return np.mean((intervals[:, 1, 0] <= truth) & (truth <= intervals[:, 1, 1]))


# The solver, with its variances held fixed


@pytest.fixture
def exact_solver(monkeypatch):
    monkeypatch.setattr(solver.LogitFit, "_update_variances", lambda self: None)
    monkeypatch.setattr(solver, "SOLVER_TOLERANCE", 1e-9)


def build_problem(rng, row_count, feature_count, class_count, token_count=0):
    labels = rng.integers(class_count, size=row_count)
    targets = np.eye(class_count)[labels] * rng.uniform(0.5, 2, (row_count, 1))
    scores = rng.normal(size=(2, row_count, class_count))
    scores[:, np.arange(row_count), labels] += [[0.8], [-0.8]]
    features = np.column_stack(
        [np.ones(row_count), rng.normal(size=(row_count, feature_count)) + labels[:, None] / 9]
    )
    tokens = sparse.csr_array(1.0 * (rng.random((row_count, token_count)) < 0.1))
    groups = np.repeat([0, 1, 2], [1, feature_count, token_count])
    log_prior = log_softmax(rng.normal(size=class_count))
    variances = np.array([9, 1 / feature_count, 0.3])
    return LogitProblem(
        targets, log_prior, scores, np.array([0.5, 1]), features, tokens, groups, np.arange(3), variances
    )


@pytest.mark.parametrize(("feature_count", "class_count", "token_count"), [(4, 2, 0), (4, 4, 12), (90, 3, 0)])
def test_the_solver_finds_the_optimum_of_scipy(feature_count, class_count, token_count, rng, exact_solver):
    problem = build_problem(rng, 60, feature_count, class_count, token_count)
    design = np.hstack([problem.features, problem.tokens.toarray()])
    variances = problem.block_variances[problem.groups, None]

    def compute_loss(vector):
        temperatures = vector[:2]
        coefficients = vector[2:].reshape(-1, class_count)
        logits = problem.log_prior + design @ coefficients + np.tensordot(temperatures, problem.scores, 1)
        deviations = (temperatures - constants.TEMPERATURE_MEAN) / problem.temperature_sd
        penalty = (coefficients**2 / variances).sum() + deviations @ deviations
        return penalty / 2 - (problem.targets * log_softmax(logits, axis=1)).sum()

    fit = solver.LogitFit(problem).solve()
    bounds = [(0, None)] * 2 + [(None, None)] * (len(fit.vector) - 2)
    expected = minimize(compute_loss, 0 * fit.vector, bounds=bounds, tol=1e-13, options={"maxfun": 10**6}).x
    assert_allclose(fit.vector, expected, atol=2e-3)
    assert fit.temperatures[0] > 0 == fit.temperatures[1]


@pytest.mark.parametrize("feature_count", [8, 70])
def test_the_curvature_equals_the_explicit_inverse_at_either_shape(feature_count, rng):
    features = rng.normal(size=(30, feature_count))
    curvature = rng.uniform(0.1, 0.5, 30)
    variances = rng.uniform(0.1, 2, feature_count)
    covariance = np.linalg.inv(features.T * curvature @ features + np.diag(1 / variances))
    result = DenseCurvature(features.astype(np.float32), curvature, variances)
    gradient = np.outer(rng.normal(size=feature_count), [1, -1])
    assert_allclose(result.solve(gradient), covariance @ gradient, atol=1e-3)
    assert_allclose(result.parameter_counts, 1 - np.diag(covariance) / variances, atol=1e-3)
    assert_allclose(
        result.compute_leverages(), curvature * np.diag(features @ covariance @ features.T), atol=1e-3
    )


@pytest.mark.parametrize(("feature_count", "token_count"), [(10, 0), (150, 0), (1, 150)])
def test_approximate_leave_one_out_logits_match_refits(feature_count, token_count, rng, exact_solver):
    problem = build_problem(rng, 100, feature_count, 2, token_count)
    problem.scores[:] = 0
    fit = solver.LogitFit(problem).solve()
    expected = []
    for row in range(20):
        targets = problem.targets * (np.arange(100) != row)[:, None]
        fields = {name: getattr(problem, name) for name in LogitProblem.__dataclass_fields__}
        expected.append(solver.LogitFit(LogitProblem(**fields | {"targets": targets})).solve().logits[row])
    optimism = np.abs(np.diff(fit.logits[:20]) - np.diff(expected)).mean()
    assert np.abs(np.diff(fit.compute_loo_logits()[:20]) - np.diff(expected)).mean() < optimism / 8


# The inclusion prior


def test_the_bayes_factor_and_the_score_equal_the_beta_binomial_formulas():
    X = np.repeat([[1], [0], [1], [0]], [14, 6, 9, 21], axis=0)
    y = np.repeat([0, 1], [20, 30])
    model = bnb.NaiveBayes(families={0: "bernoulli"}, repeats="frequencies").fit(X, y)
    (scores,) = model.fit_.predictor.columns
    counts = np.array([[14, 6], [9, 21]])
    pooled = counts.sum(axis=0)
    centre = constants.POOLED_ROW_COUNT * pooled / 50
    alternative = sum(betaln(*(1 + centre + row)) - betaln(*(1 + centre)) for row in counts)
    null = betaln(*(1 + 2 * centre + pooled)) - betaln(*(1 + 2 * centre))
    assert scores.log_bayes_factors[0] == pytest.approx(alternative - null)
    # Under a uniform prior, the inclusion rate's posterior is proportional to rate · factor + 1 - rate.
    factor = np.exp(alternative - null)
    rate = (factor / 3 + 1 / 6) / (factor / 2 + 1 / 2)
    inclusion = rate * factor / (rate * factor + 1 - rate)
    by_class, overall = (
        (1 + centre + totals)[..., 0] / (1 + centre + totals).sum(axis=-1) for totals in (counts, pooled)
    )
    expected = np.log(inclusion * by_class / overall + 1 - inclusion)
    assert_allclose(scores.compute_terms(model._apply_schema([[1]]))[0, 0], expected, atol=1e-4)


def test_few_informative_columns_are_found_among_many(rng):
    y = np.arange(80) % 2
    X = rng.normal(size=(80, 400)) + 1.5 * np.outer(y, np.arange(400) < 3)
    weights = bnb.NaiveBayes().fit(X, y).weights_["weight"]
    assert weights[:3].min() > 0.5
    assert weights[3:].mean() < 0.02


# Width


def test_predictions_are_continuous_in_the_column_count(rng):
    X, y, truth = simulate_normal_classes(rng, 1000, 257, correlation=0.5, informative_count=20)
    narrower, wider = (bnb.NaiveBayes().fit(X[:500, :width], y[:500]) for width in (256, 257))
    proba = wider.predict_proba(X[500:])[:, 1]
    assert np.abs(narrower.predict_proba(X[500:, :256])[:, 1] - proba).mean() < 0.02
    assert roc_auc_score(y[500:], proba) > roc_auc_score(y[500:], truth[500:]) - 0.05
    assert compute_coverage(wider.predict_interval(X[500:]), truth[500:]) > 0.8


@pytest.mark.parametrize("width", [60, 400])
@pytest.mark.parametrize("informative_count", [10, 400])
def test_intervals_cover_the_true_probability_in_wide_short_tables(width, informative_count, rng):
    coverages = []
    for _ in range(10):
        X, y, truth = simulate_normal_classes(rng, 180, width, informative_count=informative_count)
        intervals = bnb.NaiveBayes().fit(X[:80], y[:80]).predict_interval(X[80:])
        coverages.append(compute_coverage(intervals, truth[80:]))
    assert 0.8 < np.mean(coverages) < 0.97


def test_intervals_of_a_wide_short_table_with_a_clear_signal_are_informative(rng):
    widths = []
    for _ in range(8):
        X, y, _ = simulate_normal_classes(rng, 160, 50)
        widths.append(np.diff(bnb.NaiveBayes().fit(X[:60], y[:60]).predict_interval(X[60:])).mean())
    assert np.mean(widths) < 0.8


def test_intervals_of_texts_cover_the_true_probability(rng):
    coverages = []
    for _ in range(8):
        frequencies = rng.dirichlet(np.full(300, 8), 2)
        y = np.arange(400) % 2
        words = np.array([rng.choice(300, 20, p=frequencies[k]) for k in y])
        texts = [" ".join(f"w{word}" for word in row) for row in words]
        truth = softmax(np.log(frequencies)[:, words].sum(axis=2), axis=0)[1]
        intervals = bnb.TextNB().fit(texts[:300], y[:300]).predict_interval(texts[300:])
        coverages.append(compute_coverage(intervals, truth[300:]))
    assert 0.85 < np.mean(coverages) < 0.97


# Risk curves


@pytest.fixture(scope="module")
def risk_model():
    """Glucose is skewed among the healthy, so their density has the heavier tail."""
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.35
    glucose = np.where(y, rng.normal(145, 18, 1500), 60 + rng.gamma(4, 11, 1500)).clip(None, 199).round()
    X = pd.DataFrame({"glucose": glucose, "age": rng.normal(40 + 6 * y, 10).round()})
    return bnb.NaiveBayes().fit(X, y)


def test_a_risk_curve_is_continuous(risk_model):
    def compute_largest_step(point_count):
        rows = pd.DataFrame({"glucose": np.linspace(40, 400, point_count), "age": 42})
        return np.abs(np.diff(risk_model.predict_proba(rows)[:, 1])).max()

    assert compute_largest_step(20_000) < compute_largest_step(2_000) / 8


def test_risk_beyond_the_training_range_is_that_at_its_edge(risk_model):
    rows = pd.DataFrame({"glucose": [199, 205, 300, 350, 700], "age": 42})
    risk = risk_model.predict_proba(rows)[:, 1]
    assert_allclose(risk[2:], risk[1])
    assert risk[1] == pytest.approx(risk[0], abs=0.02)
    assert (risk_model.predict_set(rows) == risk_model.predict_set(rows[:1])).all()


# Leave-one-out


def test_leave_one_out_finds_no_signal_in_wide_noise(rng):
    y = np.arange(40) % 2
    tables = (rng.gamma(4, size=(40, 2000)) for _ in range(4))
    areas = [roc_auc_score(y, bnb.NaiveBayes().fit(X, y).loo_proba(X, y)[:, 1]) for X in tables]
    assert np.mean(areas) < 0.58


def test_leave_one_out_of_many_small_classes_equals_refits(rng):
    X = rng.normal(size=(60, 4))
    y = np.arange(60) % 10
    others = ~np.eye(60, dtype=bool)
    refits = [bnb.NaiveBayes().fit(X[mask], y[mask]).predict_proba(X[~mask])[0] for mask in others]
    assert log_loss(y, bnb.NaiveBayes().fit(X, y).loo_proba(X, y)) == pytest.approx(
        log_loss(y, refits), abs=0.04
    )


def test_a_constant_column_gives_arviz_no_preference():
    X = np.ones((90, 1))
    y = np.repeat(np.arange(9), np.arange(6, 15))
    results = {str(flag): bnb.NaiveBayes(calibrate=flag).fit(X, y).loo(X, y) for flag in (True, False)}
    assert az.compare(results, round_to="none")["elpd_diff"].abs().max() < 1e-6


@pytest.mark.parametrize("interactions", [False, True])
def test_the_leave_one_out_score_of_a_row_is_independent_of_its_label(interactions, rng):
    X, y, _ = simulate_normal_classes(rng, 80, 6)
    words = [" ".join(f"w{word}" for word in rng.integers(5 * label, 30 + 5 * label, 6)) for label in y]
    X = pd.DataFrame(np.exp(X)).assign(note=words, site=rng.choice(list("abc"), 80))
    flipped = np.append(1 - y[0], y[1:])
    first, second = (
        bnb.NaiveBayes(interactions=interactions).fit(X, labels).loo_proba(X, labels)
        for labels in (y, flipped)
    )
    assert_allclose(first[0], second[0], atol=1e-6)
    assert np.abs(first[1:] - second[1:]).max() > 1e-3


@pytest.mark.parametrize("width", [8, 300])
def test_label_sets_reach_their_coverage_in_short_tables(width, rng):
    coverages = []
    for _ in range(15):
        X, y, _ = simulate_normal_classes(rng, 400, width)
        sets = bnb.NaiveBayes().fit(X[:100], y[:100]).predict_set(X[100:])
        coverages.append(sets[np.arange(300), y[100:]].mean())
    assert 0.87 < np.mean(coverages) < 0.94


# Merging


@pytest.mark.parametrize("width", [300, 700])
def test_wide_models_saved_by_class_merge_into_nearly_one_fit(width, rng, reload_model):
    X, y, _ = simulate_normal_classes(rng, 1400, width, correlation=0.5, informative_count=20)
    parts = [reload_model(bnb.NaiveBayes().fit(X[k:400:2], y[k:400:2])) for k in (0, 1)]
    models = parts[0].merge(parts[1]), bnb.NaiveBayes().fit(X[:400], y[:400])
    merged, single_fit = (log_loss(y[400:], model.predict_proba(X[400:])) for model in models)
    assert merged < min(1.1 * single_fit, np.log(2))


@pytest.mark.parametrize("signal", [0, 0.4])
def test_a_table_with_a_text_column_merges_into_nearly_one_fit(signal, rng, reload_model):
    X, y, _ = simulate_normal_classes(rng, 3000, 12, correlation=0.8)
    frequencies = softmax(rng.normal(size=300) + signal * rng.normal(size=(2, 300)), axis=1)
    words = [" ".join(f"w{word}" for word in rng.choice(300, 8, p=frequencies[label])) for label in y]
    X = pd.DataFrame(X).assign(note=words)
    parts = [
        reload_model(bnb.NaiveBayes().fit(X.iloc[rows], y[rows])) for rows in np.split(np.arange(1000), 10)
    ]
    models = reload_model(reduce(bnb.NaiveBayes.merge, parts)), bnb.NaiveBayes().fit(X[:1000], y[:1000])
    merged, single_fit = (log_loss(y[1000:], model.predict_proba(X[1000:])) for model in models)
    assert merged < 1.1 * single_fit


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_text_fits_beside_a_column_that_has_no_feature(value, rng):
    y = np.arange(200) % 2
    words = [" ".join(f"w{word}" for word in rng.integers(9 * label, 30 + 9 * label, 6)) for label in y]
    X = pd.DataFrame({"note": words, "dose": value})
    alone = bnb.NaiveBayes().fit(X[["note"]], y).predict_proba(X[["note"]])
    assert_allclose(bnb.NaiveBayes().fit(X, y).predict_proba(X), alone, atol=0.02)


@pytest.mark.parametrize("level_count", [24, 25, 30])
def test_equally_frequent_levels_keep_their_interaction(level_count, rng):
    levels = np.arange(80 * level_count) % level_count
    X = pd.DataFrame({"variety": pd.Categorical(levels), "dose": rng.normal(size=len(levels))})
    y = rng.random(len(X)) < expit(2 * X["dose"] * (-1) ** levels)
    half = len(X) // 2
    model = bnb.NaiveBayes(interactions=True).fit(X[:half], y[:half])
    assert log_loss(y[half:], model.predict_proba(X[half:])) < 0.6
