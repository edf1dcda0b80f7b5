"""`estimate_prevalence` on simulated batches with known class proportions."""

import warnings
from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_nb as bnb
from bayes_nb.analysis.prevalence_likelihood import draw_normal_on_simplex

pytestmark = pytest.mark.filterwarnings("error:More than the class shares")
ESTIMATORS = pytest.mark.parametrize("estimator", [bnb.BernoulliNB, bnb.NaiveBayes])


@pytest.fixture
def ignore_shift_warning():
    warnings.filterwarnings("ignore", "More than the class shares")


def build_test_results(positive, total):
    return (np.arange(total) < positive)[:, None]


def fit_on_one_test(estimator, true_positives, false_positives, total):
    X = np.vstack([build_test_results(true_positives, total), build_test_results(false_positives, total)])
    return estimator().fit(X, np.repeat(["ill", "well"], total))


def draw_correlated(rng, counts):
    """Return four columns that are correlated within each class, and their labels."""
    y = np.repeat(np.arange(len(counts)), counts)
    noise = rng.normal(size=(len(y), 4)) + 0.7 * rng.normal(size=(len(y), 1))
    return pd.DataFrame(noise + 2.5 * np.eye(4)[y], columns=list("abcd")), y


def covers(result, truth):
    return ((result["lower"] <= truth) & (truth <= result["upper"])).to_numpy()


def test_sampler_draws_a_normal_truncated_to_the_simplex(rng):
    precision = np.diag([30.0, 5, 80])
    centre = np.array([-0.1, 0.6, 0.5])
    draws = draw_normal_on_simplex(precision, precision @ centre, np.full(3, 1 / 3), 40_000, rng)
    uniform = rng.dirichlet(np.ones(3), 400_000)
    weights = stats.multivariate_normal(centre, np.linalg.inv(precision)).pdf(uniform)
    for power in 1, 2:
        assert_allclose((draws**power).mean(axis=0), np.average(uniform**power, 0, weights), atol=0.004)


@ESTIMATORS
@pytest.mark.parametrize("positive", [4, 30, 60])
def test_one_test_gives_about_the_exact_posterior(estimator, positive, rng):
    """The reference is importance sampling from the priors of the prevalence and the test's rates."""
    prevalence = rng.random(400_000)
    sensitivity = rng.beta(91, 11, 400_000)
    false_positive_rate = rng.beta(11, 91, 400_000)
    rate = prevalence * sensitivity + (1 - prevalence) * false_positive_rate
    ill = rng.binomial(positive, prevalence * sensitivity / rate) + rng.binomial(
        100 - positive, prevalence * (1 - sensitivity) / (1 - rate)
    )
    weights = stats.binom.pmf(positive, 100, rate)
    bounds = np.quantile(ill / 100, [0.05, 0.95], weights=weights, method="inverted_cdf")
    result = fit_on_one_test(estimator, 90, 10, 100).estimate_prevalence(build_test_results(positive, 100))
    assert_allclose(result.loc["ill"], [np.average(ill, weights=weights) / 100, *bounds], atol=0.02)
    assert result.loc["ill", "share"] > 0
    assert (result.loc["ill", "lower"] == 0) == (positive == 4)


@ESTIMATORS
@pytest.mark.usefixtures("ignore_shift_warning")
def test_uninformative_test_gives_wide_intervals(estimator):
    result = fit_on_one_test(estimator, 25, 25, 50).estimate_prevalence(build_test_results(80, 100))
    assert result["share"].sum() == pytest.approx(1)
    assert (result["lower"] < 0.1).all()
    assert (result["upper"] > 0.9).all()


@pytest.mark.usefixtures("ignore_shift_warning")
@pytest.mark.parametrize("training", [(30, 20, 10), (300, 200, 100)])
def test_intervals_cover_the_proportions_under_misspecification(training, rng):
    is_covered = []
    errors = []
    failed = []
    for _ in range(25):
        model = bnb.NaiveBayes().fit(*draw_correlated(rng, training))
        for counts in rng.multinomial(400, rng.dirichlet(np.ones(3), 3)):
            X = draw_correlated(rng, counts)[0]
            truth = counts / 400
            result = model.estimate_prevalence(X)
            is_covered.append(covers(result, truth))
            failed.append(result.attrs["failed_check"] is not None)
            errors.append(
                [
                    np.abs(estimate - truth).mean()
                    for estimate in (result["share"], model.predict_proba(X).mean(0))
                ]
            )
    assert 0.85 < np.mean(is_covered) < 0.985
    assert np.mean(failed) < 0.03
    estimate_error, mean_probability_error = np.mean(errors, axis=0)
    assert estimate_error < 0.7 * mean_probability_error


@pytest.mark.usefixtures("ignore_shift_warning")
def test_uncalibrated_intervals_cover_when_the_model_is_correct(family, rng):
    is_covered = []
    for _ in range(40):
        X, y = family.generate_data(rng, 700, 4)
        model = family.create_model(4).fit(X[:100], y[:100])
        if len(model.classes_) == 3:
            kept = 100 + np.flatnonzero(rng.random(600) < rng.random(3)[y[100:]])
            is_covered.append(
                covers(model.estimate_prevalence(X[kept]), np.bincount(y[kept], minlength=3) / len(kept))
            )
    assert 0.8 < np.mean(is_covered) < 0.99


@pytest.mark.usefixtures("ignore_shift_warning")
@pytest.mark.parametrize("estimator", [bnb.GaussianNB, bnb.MultinomialNB, bnb.NaiveBayes])
def test_noise_columns_give_wide_intervals(estimator, rng):
    widths = []
    for _ in range(6):
        model = estimator().fit(rng.poisson(3, (120, 40)), np.arange(120) < 40)
        result = model.estimate_prevalence(rng.poisson(3, (500, 40)))
        widths.append(result["upper"].iloc[0] - result["lower"].iloc[0])
    assert np.mean(widths) > 0.7


@pytest.mark.parametrize("labelled", [20, 1000])
def test_sampled_model_agrees_with_the_closed_form(labelled, rng):
    exact = bnb.GaussianNB().fit(*draw_correlated(rng, (labelled, labelled)))
    batch = draw_correlated(rng, (400, 100))[0]
    sampled = exact.with_posterior(exact.sample_posterior(1000)).with_class_prior([1, 0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The draws are too few")
        actual = sampled.estimate_prevalence(batch)
        expected = exact.estimate_prevalence(batch)
    assert_allclose(actual, expected, atol=0.25 * (expected["upper"] - expected["lower"])[0])


@pytest.mark.usefixtures("ignore_shift_warning")
def test_uncalibrated_intervals_widen_only_for_duplicate_columns(rng):
    def draw_rows(counts, repeat_count):
        y = np.repeat([0, 1], counts)
        return np.tile(rng.normal(size=(len(y), 4)) + 0.8 * y[:, None], repeat_count), y

    is_covered = defaultdict(list)
    widths = defaultdict(list)
    for prevalence in np.linspace(0.05, 0.95, 30):
        counts = rng.multinomial(500, [prevalence, 1 - prevalence])
        for repeat_count in 1, 4:
            training = draw_rows((420, 180), repeat_count)
            batch = draw_rows(counts, repeat_count)[0]
            model = bnb.GaussianNB().fit(*training)
            for is_conformalized in False, True:
                result = (model.conformalize(*training) if is_conformalized else model).estimate_prevalence(
                    batch
                )
                is_covered[repeat_count, is_conformalized].append(covers(result, counts / 500))
                widths[repeat_count, is_conformalized].append(result["upper"][0] - result["lower"][0])
    assert min(map(np.mean, is_covered.values())) > 0.85
    reference_width = np.mean(widths[1, False])  # duplicates do not change the true posterior
    assert reference_width < 0.15
    assert np.mean(widths[4, True]) < 1.4 * reference_width
    assert np.mean(widths[4, False]) < 0.5  # with no left-out score, it must allow for other errors too


def test_left_out_scores_correct_an_overconfident_model(rng):
    (X, y) = draw_correlated(rng, (1000, 1000))
    batch = draw_correlated(rng, (1800, 200))[0]
    X, batch = (np.tile(frame[["a"]], 10) for frame in (X, batch))
    model = bnb.GaussianNB().fit(X, y)
    as_fitted = model.estimate_prevalence(batch)
    corrected = model.conformalize(X, y).estimate_prevalence(batch, 0.99)
    assert covers(as_fitted, [0.9, 0.1]).all()
    assert covers(corrected, [0.9, 0.1]).all()
    assert not covers(corrected, as_fitted["share"]).any()


def test_absent_class_has_a_lower_bound_of_zero(rng):
    model = bnb.NaiveBayes().fit(*draw_correlated(rng, (300, 200, 100)))
    absent = pd.DataFrame(
        [model.estimate_prevalence(draw_correlated(rng, (150, 150, 0))[0]).loc[2] for _ in range(20)]
    )
    assert (absent["lower"] == 0).mean() >= 0.8
    assert absent["share"].between(1e-4, 0.08).all()


def test_more_labels_and_a_lower_prob_narrow_the_interval(rng):
    batch = draw_correlated(rng, (2500, 2500))[0]
    few, many = (bnb.NaiveBayes().fit(*draw_correlated(rng, (n, n))) for n in (30, 1000))
    widths = [
        (result["upper"] - result["lower"])[0]
        for result in (
            few.estimate_prevalence(batch),
            many.estimate_prevalence(batch),
            many.estimate_prevalence(batch, 0.5),
        )
    ]
    assert widths[0] > 2 * widths[1] > 4 * widths[2] > 0


@pytest.mark.parametrize("estimator", [bnb.NaiveBayes, bnb.GaussianNB])
def test_covariate_shift_gives_the_mean_probability_and_names_the_feature(estimator, rng):
    model = estimator().fit(*draw_correlated(rng, (600, 400)))
    (X, y) = draw_correlated(rng, (3000, 2000))
    chosen = (X["a"] > 2).to_numpy()
    with pytest.warns(UserWarning, match="More than the class shares has moved.*'a'.*higher"):
        result = model.estimate_prevalence(X[chosen])
    assert result.attrs["method"] == "mean_probability"
    assert_allclose(result["share"], model.predict_proba(X[chosen]).mean(axis=0), atol=1e-6)
    assert covers(result, result["share"]).all()
    assert covers(result, np.bincount(y[chosen]) / chosen.sum()).all()
    assert "'a'" in bnb.plots.prevalence(result).axes[0].get_title()
    plt.close("all")


def test_selection_by_a_word_warns(rng):
    words = np.array([f"w{i}" for i in range(400)])
    y = rng.integers(2, size=2500)
    texts = np.array([" ".join(words[(rng.zipf(1.3, 8) + 3 * label) % 400]) for label in y])
    model = bnb.TextNB().fit(texts[:500], y[:500])
    new = texts[500:]
    assert covers(model.estimate_prevalence(new[y[500:] == 1], 0.99), [0, 1]).all()
    with pytest.warns(UserWarning, match="'w7'"):
        model.estimate_prevalence([text for text in new if "w7" in text.split()])


def test_selection_of_uncertain_rows_warns(rng):
    model = bnb.NaiveBayes().fit(*draw_correlated(rng, (800, 200)))
    X = draw_correlated(rng, (4000, 1000))[0]
    with pytest.warns(UserWarning, match="More than the class shares has moved"):
        model.estimate_prevalence(X[np.abs(model.predict_proba(X)[:, 0] - 0.6) < 0.3])


@ESTIMATORS
@pytest.mark.parametrize("weight", [3000, 1e-20])
def test_constant_weights_do_not_change_the_result(estimator, weight):
    model = fit_on_one_test(estimator, 90, 10, 100)
    rows = build_test_results(30, 100)
    actual = model.estimate_prevalence(rows, sample_weight=weight)
    assert_allclose(actual, model.estimate_prevalence(rows), rtol=0, atol=1e-9)


@ESTIMATORS
@pytest.mark.parametrize("scale", [1, 50])
def test_frequency_table_equals_its_repeated_rows(estimator, scale):
    model = fit_on_one_test(estimator, 90, 10, 100)
    actual = model.estimate_prevalence([[True], [False], [True]], sample_weight=[30 * scale, 70 * scale, 0])
    expected = model.estimate_prevalence(build_test_results(30 * scale, 100 * scale))
    assert_allclose(actual, expected, rtol=0, atol=1e-9)


def test_sampling_weights_reweight_the_batch():
    model = fit_on_one_test(bnb.BernoulliNB, 90, 10, 100)
    rows = build_test_results(30, 100)
    expected = model.estimate_prevalence(rows)
    survey = model.estimate_prevalence(build_test_results(50, 100), sample_weight=np.repeat([3000, 7000], 50))
    assert survey.loc["ill", "share"] == pytest.approx(expected.loc["ill", "share"], abs=0.01)
    assert survey.loc["ill", "lower"] < expected.loc["ill", "lower"] + 0.003


def draw_visits(rng, counts, visit_count):
    """Return `visit_count` highly correlated rows for each patient, their labels and the patients."""
    y = np.repeat([0, 1], counts)
    patient = np.arange(sum(counts)).repeat(visit_count)
    X = (rng.normal(size=(len(y), 3)) + 0.9 * y[:, None])[patient] + rng.normal(0, 0.3, (len(patient), 3))
    return X, y[patient], patient


@pytest.mark.usefixtures("ignore_shift_warning")
@pytest.mark.parametrize("estimator", [bnb.GaussianNB, bnb.NaiveBayes])
def test_intervals_allow_for_repeated_measures_in_training(estimator, rng):
    is_covered = []
    widths = []
    for prevalence in np.linspace(0.1, 0.9, 30):
        (X, y, patient) = draw_visits(rng, (30, 20), 10)
        counts = rng.multinomial(1000, [prevalence, 1 - prevalence])
        result = estimator().fit(X, y, groups=patient).estimate_prevalence(draw_visits(rng, counts, 1)[0])
        is_covered.append(covers(result, counts / 1000))
        widths.append(result["upper"][0] - result["lower"][0])
    assert np.mean(is_covered) >= 0.8
    assert np.mean(widths) < 0.5


@pytest.mark.usefixtures("ignore_shift_warning")
def test_intervals_allow_for_repeated_measures_in_the_batch(rng):
    model = bnb.NaiveBayes().fit(*draw_visits(rng, (600, 400), 1)[:2])
    is_covered = []
    for counts in rng.multinomial(40, rng.dirichlet([2, 2], 80)):
        X, _, patient = draw_visits(rng, counts, 10)
        is_covered.append(
            [covers(model.estimate_prevalence(X, groups=g), counts / 40)[0] for g in (None, patient)]
        )
    without, with_groups = np.mean(is_covered, axis=0)
    assert without < 0.7
    assert 0.82 < with_groups < 0.98


def test_integer_survey_weights_do_not_increase_the_sample_size(rng):
    (X, y) = draw_correlated(rng, (60, 40))
    batch = draw_correlated(rng, (70, 30))[0]
    model = bnb.NaiveBayes().fit(X, y)
    weights = rng.integers(1000, 5000, 100)
    integer, fractional = (
        model.estimate_prevalence(batch, sample_weight=sample_weight)
        for sample_weight in (weights, weights / 7.1)
    )
    assert_allclose(integer, fractional, atol=0.005)
    light, heavy = (
        bnb.GaussianNB().fit(X, y, sample_weight).estimate_prevalence(batch) for sample_weight in (None, 3000)
    )
    assert_allclose(light, heavy, atol=0.03)


def test_result_is_a_valid_class_prior_and_independent_of_the_models(rng, tmp_path):
    model = bnb.NaiveBayes().fit(*draw_correlated(rng, (100, 100, 50)))
    batch = draw_correlated(rng, (20, 60, 200))[0]
    result = model.estimate_prevalence(batch)
    adjusted = model.with_class_prior(result)
    assert_allclose(adjusted.class_prior_, result["share"])
    adjusted.save(tmp_path / "model.bnb")
    for other in adjusted, bnb.load(tmp_path / "model.bnb"), model.with_class_prior([0.5, 0.5, 0]):
        assert_allclose(other.estimate_prevalence(batch), result, atol=0.01)


def test_the_plot_shows_each_interval(rng):
    X, y = draw_correlated(rng, (60, 60, 60))
    result = bnb.GaussianNB().fit(X, np.array(["$a$", "<b>", "c"])[y]).estimate_prevalence(X[40:], 0.8)
    (axes,) = bnb.plots.prevalence(result).axes
    drawn = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    assert_allclose(drawn, result.sort_values("share", ascending=False)[["lower", "upper"]])
    assert "80%" in axes.get_xlabel()
    plt.close("all")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1]], {"prob": 90}, "prob"),
        ([[1]], {"sample_weight": [-1]}, "sample_weight"),
        (np.zeros((0, 1)), {}, "0 sample"),
    ],
)
def test_invalid_arguments_raise(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit_on_one_test(bnb.BernoulliNB, 9, 1, 10).estimate_prevalence(X, **options)
