"""What the plots draw, read back from their artists."""

import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

import bayes_nb as bnb
from bayes_nb import plots
from bayes_nb.analysis.quality import compute_auc
from bayes_nb.mcmc.verdict import McmcCheck
from bayes_nb.plots.style import format_feature_label

SPECIAL_NAMES = ["$x$", "_a", "<b>", "km/h"]
LONG_NAME = "What was your total household income before tax in the last calendar year?"
TEXTS = ["good good fun", "good fine", "fun day", "bad bad dull", "bad day", "dull fine"]
LABELS = ["up", "up", "up", "down", "down", "down"]


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def special_names_fit():
    rng = np.random.default_rng(0)
    k = rng.integers(0, 4, 200)
    X = pd.DataFrame({name: rng.normal(k, 1) for name in [*SPECIAL_NAMES, LONG_NAME]})
    y = np.array(SPECIAL_NAMES)[k]
    return bnb.GaussianNB().fit(X, y), X, y


@pytest.fixture(scope="module")
def text_model():
    return bnb.TextNB(tokenizer=str.split, alpha=1, calibrate=False).fit(TEXTS, LABELS)


def read_forest(axes):
    """Return the label, point and interval of each row."""
    bars, points = axes.collections
    segments = np.array(bars.get_segments())
    assert_allclose(segments[:, 0, 1], axes.get_yticks())
    assert_allclose(points.get_offsets()[:, 1], axes.get_yticks())
    return pd.DataFrame(
        {"centre": points.get_offsets()[:, 0], "lower": segments[:, 0, 0], "upper": segments[:, 1, 0]},
        [label.get_text() for label in axes.get_yticklabels()] or None,
    )


def read_rendered_text(figure):
    """Return the strings in the figure's SVG, which exclude any that Matplotlib parsed as mathtext."""
    buffer = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return {node.text for node in ElementTree.fromstring(buffer.getvalue()).findall(".//{*}text")}


def test_effects_draws_the_strongest_words_in_order(text_model):
    table = text_model.feature_effects(prob=0.8, prior="model")
    (axes,) = plots.effects(table, top=2).axes
    drawn = read_forest(axes)
    assert list(drawn.index) == ["good", "bad"]
    assert_allclose(drawn["centre"], [np.log(4), -np.log(4)])  # (3 + 1) / (0 + 1), in classes of equal length
    assert_allclose(
        drawn[["lower", "upper"]], table.set_index("feature").loc[drawn.index, ["lower", "upper"]]
    )
    assert "up against down" in axes.get_xlabel()
    assert "80%" in axes.get_xlabel()


def test_effects_names_the_class_of_each_row(special_names_fit):
    table = (
        special_names_fit[0]
        .feature_effects()
        .query("feature != @LONG_NAME")
        .assign(**{"class": list("abab")})
    )
    (axes,) = plots.effects(table).axes
    features = [label.replace("\\", "") for label in read_forest(axes).index]
    classes = [label.get_text() for label in axes.child_axes[0].get_yticklabels()]
    assert classes == list("aabb")
    assert table.set_index("feature").loc[features, "class"].tolist() == classes


def test_effects_caption_reports_a_clipped_interval(text_model):
    table = text_model.feature_effects()
    assert "beyond" not in plots.effects(table).axes[0].get_xlabel()
    (axes,) = plots.effects(table.assign(upper=3000.0)).axes
    assert axes.get_xlim()[1] < 20
    assert "beyond" in axes.get_xlabel()


def test_effects_caption_reports_infinite_effects():
    table = (
        bnb.TextNB(tokenizer=str.split, alpha=0, calibrate=False)
        .fit(TEXTS, LABELS)
        .feature_effects(prior="model")
    )
    (axes,) = plots.effects(table).axes
    assert set(read_forest(axes).index) == {"fine", "day"}
    assert "not drawn: 4" in axes.get_xlabel()
    with pytest.raises(ValueError, match="no finite effect"):
        plots.effects(table[np.isinf(table["log_ratio"])])


def test_prior_posterior_draws_the_beta_densities_of_each_class():
    X = pd.DataFrame({"seen": [1] * 9 + [0] * 3 + [1] * 2 + [0] * 8})
    model = bnb.BernoulliNB(alpha=[[2], [4]], class_alpha=0).fit(X, ["a"] * 12 + ["b"] * 10)
    (axes,) = plots.prior_posterior(model).axes
    for k, (alpha, present, absent) in enumerate([(2, 9, 3), (4, 2, 8)]):
        (x, posterior_curve), (_, prior_curve) = (line.get_data() for line in axes.lines[2 * k : 2 * k + 2])
        posterior = stats.beta.pdf(x, alpha + present, alpha + absent)
        scale = (posterior_curve + k).max() / posterior.max()
        assert_allclose(posterior_curve + k, scale * posterior, atol=0.05)
        assert_allclose(prior_curve + k, scale * stats.beta.pdf(x, alpha, alpha), atol=0.05)


def test_prior_posterior_follows_the_posterior_under_a_vague_prior(special_names_fit):
    model, X, y = special_names_fit
    mean, sd = plots.prior_posterior(model, ["km/h"]).axes
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in mean.lines[::2]]
    assert_allclose(peaks, X["km/h"].groupby(y).mean()[model.classes_], atol=0.1)
    assert np.ptp(mean.get_xlim()) < 8
    assert (mean.get_xlabel(), sd.get_xlabel()) == ("mean", "sd")


def test_prior_posterior_omits_redundant_parameters(text_model):
    assert [axes.get_title() for axes in plots.prior_posterior(text_model, ["good"]).axes] == ["good"]
    two_levels = bnb.CategoricalNB().fit(pd.DataFrame({"sex": list("ffmfmm")}), LABELS)
    assert len(plots.prior_posterior(two_levels).axes) == 1


@pytest.mark.parametrize("container", [list, pd.Series, np.array])
def test_intervals_of_two_classes_take_one_panel_named_by_the_texts(text_model, container):
    new = ["good day", "bad"]
    (axes,) = plots.intervals(text_model, container(new), prob=0.5).axes
    drawn = read_forest(axes)
    assert list(drawn.index) == new
    assert_allclose(drawn["centre"], text_model.predict_proba(new)[:, 1])
    assert_allclose(drawn[["lower", "upper"]], text_model.predict_interval(new, 0.5)[:, 1])
    assert axes.get_xlabel() == "Probability of up, with 50% credible interval"


def test_intervals_of_many_classes_show_the_likeliest(rng):
    y = np.repeat(np.arange(12), 10)
    model = bnb.GaussianNB().fit(rng.normal(y, 0.1)[:, None], y)
    new = [[11.0], [2.0], [7.0], [0.0], [4.0]]
    figure = plots.intervals(model, new)
    assert [axes.get_title() for axes in figure.axes] == ["0", "2", "4", "7", "11"]
    assert [read_forest(axes)["centre"].argmax() for axes in figure.axes] == [3, 1, 4, 2, 0]
    assert "5 likeliest of 12" in figure.get_supxlabel()


def test_intervals_rejects_too_many_rows_or_mismatched_labels(text_model):
    with pytest.raises(ValueError, match="at most 60"):
        plots.intervals(text_model, ["good"] * 61)
    with pytest.raises(ValueError, match="1 labels for 2 rows"):
        plots.intervals(text_model, ["good", "bad"], labels=["one"])


def test_explanation_adds_up_to_the_log_odds(text_model):
    new = ["bad", "good good fun day dull"]
    terms = text_model.explain(new)
    drawn = read_forest(plots.explanation(terms, row=1, top=2).axes[0])["centre"]
    down, up = text_model.predict_log_proba(new)[1]
    assert "good = 2" in drawn.index
    assert drawn.index[2].endswith("smaller terms")
    assert_allclose([drawn["Total"], drawn.iloc[:-1].sum()], up - down)
    with pytest.raises(ValueError, match="no row 2"):
        plots.explanation(terms, row=2)


def test_reliability_draws_the_observed_rate_at_each_risk():
    bin_risks = np.linspace(0.02, 0.47, 10)
    risks = np.repeat(bin_risks, 20)
    y = np.concatenate([np.arange(20) < events for events in range(10)])
    (axes,) = plots.reliability(np.column_stack([1 - risks, risks]), y).axes
    assert_allclose(axes.lines[0].get_xydata(), np.column_stack([bin_risks, np.arange(10) / 20]))
    bars = np.array(axes.collections[0].get_segments())[..., 1]
    assert_allclose(bars[3], stats.beta.interval(0.9, 3.5, 17.5))
    assert axes.get_legend().texts[0].get_text() == f"AUC {roc_auc_score(y, risks):.2f}"
    assert axes.get_xlabel() == "Predicted risk of True"


def test_reliability_plots_several_classes_one_vs_rest(special_names_fit):
    model, X, y = special_names_fit
    proba = model.predict_proba(X)
    for axes, label, risk in zip(plots.reliability(proba, y).axes, model.classes_, proba.T, strict=True):
        assert axes.get_title().replace("\\", "") == f"{label} against the rest"
        assert axes.get_legend().texts[0].get_text() == f"AUC {roc_auc_score(y == label, risk):.2f}"
        assert compute_auc(risk.round(1), y == label) == pytest.approx(
            roc_auc_score(y == label, risk.round(1))
        )


def test_effects_of_two_kinds_do_not_share_an_axis(rng):
    y = np.arange(100) % 2
    X = pd.DataFrame({"size": rng.normal(2 * y), "smokes": rng.random(100) < 0.2 + 0.5 * y})
    panels = plots.effects(bnb.NaiveBayes(calibrate=False).fit(X, y).feature_effects()).axes
    assert {axes.get_xlabel().split(",")[0]: set(read_forest(axes).index) for axes in panels} == {
        "Difference in standard deviations": {"size"},
        "Log ratio": {"smokes = True", "smokes = False"},
    }


def test_compared_priors_show_each_effect_under_each_prior(rng):
    y = np.arange(60) % 2
    result = bnb.compare_priors(bnb.GaussianNB(), rng.normal(y)[:, None], y, [0.1, 100])
    figure = result.plot_effects()
    assert_allclose(figure.axes[0].collections[1].get_offsets()[:, 0], result.effects["log_ratio"])
    assert [text.get_text() for text in figure.legends[0].texts] == result.effects["prior"].tolist()


def test_error_against_answered_answers_ties_together():
    proba = [[0.1, 0.9], [0.8, 0.2], [0.2, 0.8], [0.6, 0.4]]
    (axes,) = plots.error_against_answered(proba, list("bbbb"), classes=["a", "b"]).axes
    assert_allclose(axes.lines[0].get_xydata(), [[1 / 4, 0], [3 / 4, 1 / 3], [1, 1 / 2]])
    with pytest.raises(ValueError, match="classes="):
        plots.error_against_answered(proba, list("bbbb"))


def test_compared_priors_show_differences_curves_and_minus_infinity():
    model = bnb.BernoulliNB()
    X = [[1, 0], [1, 0], [1, 1], [0, 1], [0, 1], [0, 1]]
    y = [1, 1, 1, 1, 0, 0]
    result = bnb.compare_priors(model, X, y, ["haldane", "laplace", 10])
    scores, labels, features = result.plot().axes
    finite = result.table.drop("haldane")
    assert [label.get_text() for label in scores.get_yticklabels()] == list(result.table.index)
    assert_allclose(scores.collections[1].get_offsets()[:2, 0], finite["loo_difference"])
    assert_allclose(np.ptp(scores.collections[0].get_segments()[1][:, 0]), 4 * finite["loo_se"].iloc[1])
    assert [text.get_text() for text in scores.texts] == ["minus infinity"]
    assert_allclose(labels.lines[0].get_ydata(), result.curve["loo_log_score"])
    assert features.lines[1].get_xdata() == result.curve["log_marginal_likelihood"].idxmax()


def test_mcmc_check_draws_every_comparison_and_its_limit():
    table = pd.DataFrame(
        {"statistic": ["mean", "mean", "sd"], "exact": [1, -2, 0.5], "mcmc": [1.1, -2.2, 1.5], "mcse": 0.1}
    )
    check = McmcCheck(table, 0, [], None)
    values, z_axes = check.plot().axes
    assert_allclose(
        np.vstack([points.get_offsets() for points in values.collections]), table[["exact", "mcmc"]]
    )
    assert_allclose(z_axes.collections[0].get_offsets()[:, 1], [-2, 1, 10])
    assert [line.get_ydata()[0] for line in z_axes.lines[1:]] == [-check.z_limit, check.z_limit]


PLOTS = {
    "effects": lambda model, X, y: plots.effects(model.feature_effects()),
    "prior_posterior": lambda model, X, y: plots.prior_posterior(model, [LONG_NAME]),
    "intervals": lambda model, X, y: plots.intervals(model, X[:2], labels=[LONG_NAME, "short"]),
    "explanation": lambda model, X, y: plots.explanation(model.explain(X[:1]).assign(value=None)),
    "reliability": lambda model, X, y: plots.reliability(
        dict.fromkeys(SPECIAL_NAMES, model.predict_proba(X)), y
    ),
    "answered": lambda model, X, y: plots.error_against_answered(
        dict.fromkeys(SPECIAL_NAMES, model.predict_proba(X)), y
    ),
    "sensitivity": lambda model, X, y: bnb.compare_priors(
        model, X, y, dict.fromkeys(SPECIAL_NAMES, 1)
    ).plot_effects(),
    "priors": lambda model, X, y: bnb.compare_priors(
        model, X, y, dict.fromkeys([*SPECIAL_NAMES, LONG_NAME], 1)
    ).plot(),
}


@pytest.mark.parametrize("name", PLOTS)
def test_special_names_are_rendered_as_text_inside_the_figure(special_names_fit, name):
    figure = PLOTS[name](*special_names_fit)
    assert {text.partition(": AUC")[0] for text in read_rendered_text(figure) if text} >= set(SPECIAL_NAMES)
    figure.canvas.draw()
    content_box = figure.get_tightbbox()
    figure_box = figure.bbox_inches.padded(0.01)
    assert figure_box.contains(*content_box.p0)
    assert figure_box.contains(*content_box.p1)


def test_a_long_name_does_not_hide_its_value(special_names_fit):
    model, X, _ = special_names_fit
    labels = read_forest(plots.explanation(model.explain(X[:1].assign(**{LONG_NAME: 2.5}))).axes[0]).index
    assert any(label.startswith("What was") and label.endswith("… = 2.5") for label in labels)


@pytest.mark.parametrize(
    ("value", "label"),
    [
        (None, "x"),
        (np.nan, "x"),
        (pd.NA, "x"),
        ("> 0", "x > 0"),
        (2007.0, "x = 2007"),
        (7487012.3, "x = 7487012"),
        (pd.Timestamp("2020-09-17"), "x = 2020-09-17"),
        (pd.Timestamp("2020-09-17 10:00"), "x = 2020-09-17 10:00:00"),
    ],
)
def test_feature_labels_format_their_values(value, label):
    assert format_feature_label("x", value) == label
