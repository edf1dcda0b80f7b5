"""`estimate_prevalence` with `y` and `by`, and `bayes-nb prevalence`, on simulated corpora."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, log_softmax

import bayes_nb as bnb
from bayes_nb.analysis import subgroups
from bayes_nb.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Values of column")


def draw_corpus(rng, row_count=1500, offsets=(-1, -0.3, 0.3, 1), noise_count=1):
    """Return features, labels and subgroups. Subgroups differ in their features, and given those too."""
    by = rng.integers(len(offsets), size=row_count)
    X = rng.normal(size=(row_count, 1 + noise_count))
    X[:, 0] += by % 2
    y = (rng.random(row_count) < expit(2.5 * (X[:, 0] - 0.5) + np.array(offsets)[by])).astype(int)
    return X, y, np.array([f"s{index:02}" for index in range(len(offsets))])[by]


def mask_labels(y, label_count):
    return np.where(np.arange(len(y)) < label_count, y, np.nan)


def count_proportions(y, by):
    return pd.crosstab(by, y, normalize="index").to_numpy().ravel()


def covers(result, truth, prefix=""):
    return (result[f"{prefix}lower"] <= truth + 1e-12) & (truth - 1e-12 <= result[f"{prefix}upper"])


def assert_valid(result):
    assert_allclose(result["share"].groupby(level=0, observed=True).sum(), 1)
    assert (
        np.diff(np.pad(result[["lower", "share", "upper"]], [(0, 0), (1, 1)], constant_values=(0, 1))) >= 0
    ).all()


def test_laplace_approximation_matches_a_dense_optimizer(rng):
    rows = subgroups._Rows(rng.normal(size=(60, 3)), np.repeat([0, 1, 3], 20), rng.random(60) + 0.5)
    labels = rng.integers(3, size=60)
    basis = subgroups._build_basis(4, 2.0)
    prior_mean = np.tile([0, 0, 0, 1], 4)
    log_marginals = []
    for offset_sd in 0.4, 1.6:
        prior = np.kron(basis @ basis.T + offset_sd**2 * np.eye(4), np.diag([1, 1, 1, 0]))
        slopes = subgroups._SLOPE_SD**2 + subgroups._LOCAL_SLOPE_SD**2 * np.eye(4)
        density = stats.multivariate_normal(prior_mean, prior + np.kron(slopes, np.diag([0, 0, 0, 1])))

        def compute_loss(vector, density=density):
            parameters = vector.reshape(4, 4)[rows.subgroups]
            log_proba = log_softmax(parameters[:, :3] + parameters[:, 3:] * rows.scores, axis=1)
            return -rows.weights @ log_proba[np.arange(60), labels] - density.logpdf(vector)

        mode = optimize.minimize(compute_loss, prior_mean).x
        hessian = optimize.approx_fprime(mode, lambda x: optimize.approx_fprime(x, compute_loss, 1e-4), 1e-4)
        posterior = subgroups._fit_logit(rows, np.eye(3)[labels], basis, offset_sd)
        assert_allclose(posterior.mode.ravel(), mode, atol=2e-3)
        draws = posterior.draw_deviations(100_000, rng).reshape(16, -1)
        assert_allclose(np.cov(draws), np.linalg.inv(hessian), atol=0.03, rtol=0.03)
        log_marginals.append(
            [posterior.log_marginal, -compute_loss(mode) - np.linalg.slogdet(hessian)[1] / 2]
        )
    assert_allclose(*np.diff(log_marginals, axis=0)[0], atol=0.03)


@pytest.mark.parametrize("label_count", [200, 1350])
def test_intervals_cover_and_the_error_is_below_counting(label_count, rng):
    results = []
    for _ in range(40):
        X, y, by = draw_corpus(rng)
        model = bnb.GaussianNB().fit(X[:label_count], y[:label_count])
        result = model.estimate_prevalence(X, y=mask_labels(y, label_count), by=by, against="s00")
        assert_valid(result)
        truth = count_proportions(y, by)
        results.append(
            [
                covers(result, truth).mean(),
                covers(result, truth - np.tile(truth[:2], 4), "difference_")[2:].mean(),
                np.abs(result["share"] - truth).mean(),
                np.abs(count_proportions(y[:label_count], by[:label_count]) - truth).mean(),
            ]
        )
    coverage, difference_coverage, error, counting_error = np.mean(results, axis=0)
    assert 0.84 < coverage < 0.97
    assert 0.82 < difference_coverage < 0.98
    assert error < 0.9 * counting_error


def test_uninformative_model_gives_the_finite_population_interval():
    y = (np.arange(1000) % 10 < 3).astype(int)
    model = bnb.BernoulliNB().fit(np.zeros((4, 1)), [0, 0, 1, 1])
    result = model.estimate_prevalence(np.zeros((1000, 1)), y=mask_labels(y, 400))
    bounds = 120 + np.array(stats.betabinom(600, 120, 280).interval(0.9))
    assert_allclose(result.loc[1], [0.3, *bounds / 1000], atol=0.004)
    assert result.attrs["method"] == "labelled_sample"


def test_fully_labelled_subgroup_is_exact_and_an_unlabelled_one_is_wide(rng):
    X, y, by = draw_corpus(rng)
    is_labelled = (by == "s00") | ((by != "s03") & (np.arange(len(y)) < 600))
    model = bnb.NaiveBayes().fit(X[is_labelled], y[is_labelled])
    result = model.estimate_prevalence(X, y=np.where(is_labelled, y, None), by=by)
    assert_valid(result)
    assert_allclose(result.loc["s00", 1], y[by == "s00"].mean())
    widths = (result["upper"] - result["lower"]).xs(1, level="class")
    assert widths["s03"] > 2 * widths["s02"] > 0


def test_classes_of_the_model_and_of_the_labels_are_joined(rng):
    X, y, by = draw_corpus(rng)
    model = bnb.GaussianNB().fit(rng.normal(size=(300, 2)), np.arange(300) % 3)
    y[::10] = 7
    result = model.estimate_prevalence(X, y=mask_labels(y, 300), by=by)
    assert_valid(result)
    assert result.loc["s00"].index.tolist() == [0, 1, 2, 7]
    assert (result.xs(2, level="class")["lower"] == 0).all()
    assert_allclose(result.xs(7, level="class")["share"].mean(), 0.1, atol=0.03)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("training", "in_memory", "loaded"),
    [
        (slice(149, None, -1), "cross_validation", "cross_validation"),
        (slice(100), "cross_validation", "refit"),
        (slice(50, 250), "cross_validation", "refit"),
        (slice(250), "cross_validation", "refit"),
        (slice(-200, None), "held_out", "held_out"),
    ],
)
def test_training_rows_are_scored_out_of_sample(training, in_memory, loaded, is_loaded, rng, tmp_path):
    """The model memorizes its labels. In-sample scores would give an interval of about half the width."""
    texts = np.array(
        [" ".join(f"w{word}" for word in words) for words in rng.integers(3000, size=(1400, 20))]
    )
    y = rng.integers(2, size=1400)
    model = bnb.TextNB(alpha=0.1).fit(texts[training], y[training])
    if is_loaded:
        model.save(tmp_path / "model.bnb")
        model = bnb.load(tmp_path / "model.bnb")
    result = model.estimate_prevalence(texts[:1200], y=mask_labels(y[:1200], 150))
    assert result.attrs["scoring"] == (loaded if is_loaded else in_memory)
    counting_width = 2 * 1.645 * np.sqrt(0.25 / 150 * (1 - 150 / 1200))
    assert result["upper"][1] - result["lower"][1] > 0.8 * counting_width


def test_model_without_a_sample_is_refitted_only_if_it_overlaps(rng):
    refit_counts = np.zeros(2)
    for _ in range(10):
        X, y, _ = draw_corpus(rng, 1300, noise_count=30)
        for index, training in enumerate([slice(200), slice(1000, None)]):
            model = bnb.GaussianNB().fit(X[training], y[training])
            result = model.estimate_prevalence(X[:1000], y=mask_labels(y[:1000], 150))
            refit_counts[index] += result.attrs["scoring"] == "refit"
    assert refit_counts[0] >= 9
    assert refit_counts[1] <= 1


def test_stated_class_prior_does_not_change_the_result(rng):
    X, y, by = draw_corpus(rng)
    model = bnb.NaiveBayes().fit(X[:200], y[:200])
    arguments = {"y": mask_labels(y, 200), "by": by}
    actual = model.with_class_prior([1, 0]).estimate_prevalence(X, **arguments)
    assert_allclose(actual, model.estimate_prevalence(X, **arguments))


def test_model_of_draws_is_refitted_in_closed_form(rng):
    X, y, by = draw_corpus(rng)
    exact = bnb.GaussianNB().fit(X[:200], y[:200])
    arguments = {"y": mask_labels(y, 200), "by": by}
    actual = exact.with_posterior(exact.sample_posterior(200)).estimate_prevalence(X, **arguments)
    assert actual.attrs["scoring"] == "refit"
    assert_allclose(actual, exact.estimate_prevalence(X, **arguments))


def test_sampling_weights_give_the_weighted_proportion(rng):
    is_covered = []
    for _ in range(40):
        X, y, _ = draw_corpus(rng)
        weights = rng.lognormal(0, 0.5, len(y)) * (1 + 2 * y)
        model = bnb.GaussianNB().fit(X[:200], y[:200])
        result = model.estimate_prevalence(X, 0.9, weights, y=mask_labels(y, 200))
        is_covered.append([covers(result.loc[1], np.average(y, weights=w)) for w in (weights, None)])
    weighted, unweighted = np.mean(is_covered, axis=0)
    assert weighted >= 0.8
    assert unweighted == 0
    assert_allclose(
        model.estimate_prevalence(X, 0.9, 1000 * weights, y=mask_labels(y, 200)), result, atol=1e-3
    )


def test_frequency_table_equals_its_repeated_rows():
    X = np.array([[1], [1], [0], [0], [1], [0], [1]])
    y = np.array([1, 0, 1, 0, np.nan, np.nan, 0])
    counts = np.array([40, 12, 9, 60, 500, 300, 0])
    model = bnb.BernoulliNB(weight_type="frequency").fit(X[:4], y[:4], counts[:4])
    expected = model.estimate_prevalence(X.repeat(counts, axis=0), y=y.repeat(counts))
    assert_allclose(model.estimate_prevalence(X, sample_weight=counts, y=y), expected, atol=1e-9)


def test_groups_widen_the_interval_of_a_cluster_sample(rng):
    is_covered = []
    for _ in range(50):
        X, y, _ = (values.repeat(8, axis=0) for values in draw_corpus(rng, 300))
        X += rng.normal(0, 0.2, X.shape)
        groups = np.arange(len(y)) // 8
        model = bnb.GaussianNB().fit(X[:400], y[:400])
        results = [model.estimate_prevalence(X, groups=g, y=mask_labels(y, 400)) for g in (None, groups)]
        is_covered.append([covers(result.loc[1], y.mean()) for result in results])
    without, with_groups = np.mean(is_covered, axis=0)
    assert without < 0.7
    assert with_groups > 0.8
    with pytest.raises(ValueError, match="Pass groups="):
        model.fit(X[:400], y[:400], groups=groups[:400]).estimate_prevalence(X, y=mask_labels(y, 400))


def test_ordered_subgroups_share_a_trend(rng):
    errors = []
    for _ in range(6):
        X, y, by = draw_corpus(rng, 3000, np.linspace(-4, 4, 20))
        model = bnb.GaussianNB().fit(X[:150], y[:150])
        months = pd.period_range("2023-01", periods=20, freq="M")[np.unique(by, return_inverse=True)[1]]
        shares = [
            model.estimate_prevalence(X, y=mask_labels(y, 150), by=values)["share"].to_numpy()
            for values in (by, months, months.astype(str))
        ]
        assert_allclose(shares[1], shares[2])
        errors.append(np.abs(shares[:2] - count_proportions(y, by)).mean(axis=1))
    unordered, ordered = np.mean(errors, axis=0)
    assert ordered < 0.8 * unordered


@pytest.mark.parametrize(
    "convert", [list, pd.Series, pl.Series, pd.Categorical, lambda labels: [label or " " for label in labels]]
)
def test_labels_and_subgroups_may_have_any_container(convert, rng):
    X, y, by = draw_corpus(rng, 300)
    labels = np.array(["no", "yes"])[y].tolist()[:80] + [None] * 220
    expected = bnb.GaussianNB().fit(X[:80], y[:80]).estimate_prevalence(X, y=mask_labels(y, 80), by=by)
    model = bnb.GaussianNB().fit(X[:80], labels[:80])
    actual = model.estimate_prevalence(X, y=convert(labels), by=convert(by.tolist()))
    assert_allclose(actual, expected)
    assert actual.index.names == ["subgroup", "class"]


@pytest.mark.parametrize("label_count", [1, 2, 300])
@pytest.mark.parametrize("estimator", [bnb.GaussianNB, bnb.NaiveBayes])
def test_extreme_label_counts_give_valid_results(estimator, label_count, rng):
    X, y, by = draw_corpus(rng, 300)
    model = estimator().fit(X[:label_count], y[:label_count])
    assert_valid(model.estimate_prevalence(X, y=mask_labels(y, label_count), by=by))


@pytest.mark.parametrize(
    ("levels", "against"),
    [
        (pd.Index([2020.0, 2021.0]), 2021),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), pd.Timestamp("2021-01-01")),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "2021-01-01"),
    ],
)
def test_reference_subgroup_is_found_by_value_or_text(levels, against, rng):
    X, y, _ = draw_corpus(rng, 200)
    model = bnb.GaussianNB().fit(X[:80], y[:80])
    result = model.estimate_prevalence(
        X, y=mask_labels(y, 80), by=levels[np.arange(200) % 2], against=against
    )
    assert (result["difference"] == 0).tolist() == [False, False, True, True]


def test_subgroups_without_labels_use_one_method(rng):
    X, y, _ = draw_corpus(rng, 3000)
    model = bnb.NaiveBayes().fit(X[:1000], y[:1000])
    halves = np.arange(3000) % 2
    result = model.estimate_prevalence(X, by=halves)
    assert result.attrs["method"] == "label_shift"
    assert_allclose(result.loc[1]["share"], model.estimate_prevalence(X[1::2])["share"])
    with pytest.warns(UserWarning, match="in subgroup False.*pass y="):
        result = model.estimate_prevalence(X, by=X[:, 1] > 0)
    assert result.attrs["method"] == "mean_probability"
    assert_allclose(result.loc[True]["share"], model.predict_proba(X[X[:, 1] > 0]).mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 1]}, "each of the 3000 rows"),
        ({"y": [None] * 3000}, "missing in every row"),
        ({"y": [0, 1] + [-1] * 2998}, "such as -1"),
        ({"by": 3}, "one-dimensional"),
        ({"by": [None] + ["a"] * 2999}, "by is missing in 1 row"),
        ({"by": range(3000)}, "3,000 distinct values"),
        ({"by": ["a"] * 3000, "against": "a"}, "needs y and by"),
        ({"y": [0] * 3000, "by": ["a"] * 3000, "against": "b"}, "not a value of by"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        bnb.BernoulliNB().fit([[0], [1]], [0, 1]).estimate_prevalence(np.zeros((3000, 1)), **options)


def test_plot_lists_subgroups_and_joins_periods(rng):
    X, y, by = draw_corpus(rng)
    model = bnb.GaussianNB().fit(X[:200], y[:200])
    result = model.estimate_prevalence(X, y=mask_labels(y, 200), by=np.char.add(by, "$^$"))
    figure = bnb.plots.prevalence(result)
    figure.savefig(io.BytesIO())
    drawn = [segment[:, 0] for segment in figure.axes[1].collections[0].get_segments()]
    assert_allclose(drawn, result.xs(1, level="class")[["lower", "upper"]])
    years = np.array([2001, 2002, 2004, 2010])
    result = model.estimate_prevalence(
        X, y=mask_labels(y, 200), by=years[np.unique(by, return_inverse=True)[1]]
    )
    (line,) = bnb.plots.prevalence(result).axes[1].lines
    assert_allclose(line.get_data(), [years, result.xs(1, level="class")["share"]])
    plt.close("all")


@pytest.fixture
def corpus_path(rng, tmp_path):
    X, y, by = draw_corpus(rng, 600)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(
        source=np.char.add("=", by),
        date=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=600), "D"),
        label=pd.Series(np.array(["no", "yes"])[y[:150]]),
    )
    frame.to_csv(tmp_path / "corpus.csv", index=False)
    return str(tmp_path / "corpus.csv")


def test_command_gives_the_result_of_the_library(corpus_path, capsys):
    options = ["--target", "label", "--by", "source", "--ignore", "date", "--against", "=s01"]
    assert main(["prevalence", corpus_path, *options]) == 0
    captured = capsys.readouterr()
    actual = pd.read_csv(io.StringIO(captured.out), index_col=["source", "class"])
    frame = pd.read_csv(corpus_path)
    model = bnb.NaiveBayes().fit(frame[["a", "b"]][:150], frame["label"][:150])
    expected = model.estimate_prevalence(frame, y=frame["label"], by=frame["source"], against="=s01")
    assert_allclose(actual, expected, atol=1e-5)
    assert actual.index[0] == ("'=s00", "no")  # not a formula
    assert "150 labelled rows are a random sample" in captured.err


def test_command_writes_periods_and_their_plot(corpus_path, tmp_path):
    outputs = ["-o", str(tmp_path / "out.csv"), "--plot", str(tmp_path / "out.png")]
    assert (
        main(
            ["prevalence", corpus_path, "--target", "label", "--by", "date", "--period", "quarter", *outputs]
        )
        == 0
    )
    assert pd.read_csv(tmp_path / "out.csv")["date"].unique().tolist() == [f"2024Q{q}" for q in (1, 2, 3, 4)]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "label"], "different columns"),
        (["--by", "absent"], "no column 'absent'"),
        (["--by", "source", "--period", "year"], "--period needs dates"),
        (["--against", "x"], "need --by"),
        (["--plot", "plot.txt"], ".png"),
    ],
)
def test_command_rejects_invalid_options(options, message, corpus_path, capsys):
    assert main(["prevalence", corpus_path, "--target", "label", *options]) == 2
    assert message in capsys.readouterr().err


def test_by_may_name_a_column(rng):
    X = pd.DataFrame({"x": rng.normal(size=200), "site": rng.choice(["a", "b"], 200)})
    y = pd.Series(np.where(X["x"] + rng.normal(size=200) > 0, "ill", "well")).where(X.index < 80)
    model = bnb.NaiveBayes().fit(X[["x"]][:80], y[:80])
    expected = model.estimate_prevalence(X, y=y, by=X["site"])
    pd.testing.assert_frame_equal(model.estimate_prevalence(X, y=y, by="site"), expected)
    with pytest.raises(ValueError, match="no column 'region'"):
        model.estimate_prevalence(X, y=y, by="region")
