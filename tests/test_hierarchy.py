"""The hierarchical prior against SciPy's densities on a grid, and against NUTS."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import bayes_nb as bnb
from bayes_nb.fit import hierarchy
from bayes_nb.priors import Hierarchical

WORDS = [f"w{j}" for j in range(12)]
PRIOR = Hierarchical(median=2, log_sd=1.5)
LOG_ALPHAS, STEP = np.linspace(-8, 8, 801, retstep=True)


def compute_log_sequence_probability(counts, alphas):
    """Return the log probability of a sequence with these counts, for each alpha."""
    concentration = np.outer(alphas, np.ones(len(counts)))
    orderings = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()
    return stats.dirichlet_multinomial.logpmf(counts, concentration, counts.sum()) - orderings


def compute_log_joint(X, y):
    """Return log p(rows, labels, log alpha) on the grid."""
    total = stats.norm.logpdf(LOG_ALPHAS, np.log(2), 1.5) + compute_log_sequence_probability(
        np.bincount(y), [1]
    )
    for label in (0, 1):
        class_rows = X[y == label]
        levels = class_rows["colour"].value_counts().reindex(["r", "g", "b"], fill_value=0)
        for counts in (class_rows[WORDS].sum(), levels):
            total += compute_log_sequence_probability(counts.to_numpy(), np.exp(LOG_ALPHAS))
    return total


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    y = (rng.random(26) < 0.35).astype(int)
    X = pd.DataFrame(rng.multinomial(3, rng.dirichlet(np.full(12, 0.6), 2)[y]), columns=WORDS)
    X["colour"] = rng.choice(["r", "g", "b"], 26, p=[0.6, 0.2, 0.2])
    return X[:20], y[:20], X[20:]


@pytest.fixture(scope="module")
def model(data):
    families = dict.fromkeys(WORDS, "multinomial") | {"colour": "categorical"}
    return bnb.NaiveBayes(families=families, alpha=PRIOR, calibrate=False).fit(*data[:2])


def assert_matches_posterior(alphas, data):
    weights = softmax(compute_log_joint(*data[:2]))
    log_alphas = np.log(alphas)
    mean = weights @ LOG_ALPHAS
    for moment in (lambda x: x, lambda x: (x - mean) ** 2):
        assert abs(moment(log_alphas).mean() - weights @ moment(LOG_ALPHAS)) < 4 * az.mcse(moment(log_alphas))


def test_alpha_draws_match_the_quadrature_posterior(model, data):
    assert_matches_posterior(model.fit_.hyperparameters.alpha_draws, data)
    median = np.interp(0.5, softmax(compute_log_joint(*data[:2])).cumsum(), LOG_ALPHAS + STEP / 2)
    assert np.log(model.alpha_) == pytest.approx(median, abs=0.05)


def test_log_marginal_likelihood_matches_quadrature(model, data):
    assert model.log_marginal_likelihood() == pytest.approx(
        logsumexp(compute_log_joint(*data[:2]), b=STEP), abs=1e-6
    )


def test_predictions_average_over_alpha(model, data):
    X, y, X_new = data
    with_row = [
        [compute_log_joint(pd.concat([X, X_new[i : i + 1]]), np.append(y, label)) for label in (0, 1)]
        for i in range(6)
    ]
    joint = logsumexp(with_row, axis=2) - logsumexp(compute_log_joint(X, y))
    np.testing.assert_allclose(model.predict_joint_log_proba(X_new), joint, atol=0.03)
    np.testing.assert_allclose(model.predict_proba(X_new), softmax(joint, axis=1), atol=0.004)
    np.testing.assert_allclose(
        model.predict_draws(X_new, 4000).mean(axis=0), softmax(joint, axis=1), atol=0.01
    )


def test_explanations_sum_to_the_averaged_log_odds(model, data):
    terms = model.explain(data[2], of=1)
    log_proba = model.predict_log_proba(data[2])
    np.testing.assert_allclose(terms.groupby("row")["log_odds"].sum(), log_proba[:, 1] - log_proba[:, 0])
    assert terms.query("feature == '(averaging over alpha)'")["log_odds"].abs().max() < 0.2


def test_parameters_are_drawn_conditional_on_each_alpha_draw(model, data):
    X, y, _ = data
    tree = model.sample_posterior(1000, features=["colour"], prior=True)
    assert (
        stats.kstest(np.log(tree["prior"]["alpha"]).to_numpy().ravel(), stats.norm(np.log(2), 1.5).cdf).pvalue
        > 0.001
    )
    for group, level_count, total in [
        ("posterior", (X["colour"][y == 1] == "b").sum(), y.sum()),
        ("prior", 0, 0),
    ]:
        alpha = tree[group]["alpha"].to_numpy()
        draws = tree[group]["categorical_probability"].sel({"class": 1, "categorical_level": "colour=b"})
        quantiles = stats.beta.cdf(draws, level_count + alpha, total - level_count + 2 * alpha)
        assert stats.kstest(quantiles.ravel(), "uniform").pvalue > 0.001


def test_the_pymc_model_has_the_hyperprior(model, data, rng):
    """By Bayes' rule, its density over that of the Dirichlet posteriors is the joint density of alpha."""
    X, y, _ = data
    pymc_model = model.to_pymc()
    log_density = remove_value_transforms(pymc_model).compile_logp(mode="FAST_COMPILE")
    counts = {
        "multinomial_probability": X[WORDS].groupby(y).sum().to_numpy(),
        "categorical_probability": pd.crosstab(y, X["colour"]).to_numpy(),
    }
    differences = []
    for index in (300, 400, 500):
        alpha = np.exp(LOG_ALPHAS[index])
        point = {
            name: rng.dirichlet(np.ones(level_counts.shape[1]), 2) for name, level_counts in counts.items()
        }
        posterior = sum(
            sum(map(stats.dirichlet.logpdf, point[name], counts[name] + alpha, strict=True))
            for name in counts
        )
        joint = log_density(point | {"alpha": np.array(alpha), "class_share": np.full(2, 0.5)}) + np.log(
            alpha
        )
        differences.append(joint - posterior - compute_log_joint(X, y)[index])
    assert np.ptp(differences) < 1e-6
    assert np.isfinite(pymc_model.compile_logp(mode="FAST_COMPILE")(pymc_model.initial_point()))
    assert set(model.sample_posterior(1)["posterior"].data_vars) <= set(pymc_model.named_vars)


@pytest.mark.parametrize(
    "prior", [Hierarchical(log_sd=10), Hierarchical(1e15, 1), Hierarchical(log_sd=1e-3)], ids=repr
)
def test_log_marginal_likelihood_is_accurate_under_extreme_hyperpriors(prior):
    """Equal counts favour an infinite alpha, where log gammas cancel."""
    model = bnb.MultinomialNB().fit(np.full((1, 50), 2), [0]).fit_.predictor
    steps, width = np.linspace(-7, 7, 4001, retstep=True)
    alphas = prior.median * np.exp(prior.log_sd * steps)[:, None]
    log_likelihood = 50 * np.log(alphas + np.arange(2)).sum(axis=1) - np.log(
        50 * alphas + np.arange(100)
    ).sum(axis=1)
    expected = logsumexp(log_likelihood + stats.norm.logpdf(steps), b=width)
    assert hierarchy.integrate_alpha(model, prior) == pytest.approx(expected, abs=1e-5)


def test_hierarchical_prior_without_dirichlet_features_raises():
    with pytest.raises(ValueError, match="there are none"):
        bnb.GaussianNB(alpha="hierarchical").fit([[0.0], [1.0], [3.0]], [0, 0, 1])


# A strength for each column, and a learned base

OPTIONS = {
    "column": Hierarchical(by_column=True),
    "base": Hierarchical(learn_base=True),
    "both": Hierarchical(by_column=True, learn_base=True),
}


@pytest.fixture(scope="module")
def options():
    """Return, for each option, the fitted model, its counts (columns, classes, levels) and new rows."""
    rng = np.random.default_rng(1)
    y = np.arange(66) % 3
    probabilities = np.array([rng.dirichlet(np.full(4, alpha), 3) for alpha in (0.2, 0.2, 1, 1, 8, 8)])
    indicators = rng.multinomial(1, probabilities[:, y])
    table = indicators.argmax(axis=2).T
    words = rng.multinomial(2, rng.dirichlet(20 / np.arange(1, 101), 3)[y])[None]
    words = words[..., words[0, :60].any(axis=0)]
    results = {}
    for name, prior in OPTIONS.items():
        X, rows = (words[0], words) if name == "base" else (table, indicators)
        categories = dict.fromkeys(range(6), range(4))
        model = bnb.MultinomialNB() if name == "base" else bnb.CategoricalNB(categories=categories)
        model.set_params(alpha=prior).fit(X[:60], y[:60])
        results[name] = model, np.eye(3)[y[:60]].T @ rows[:, :60], X[60:], rows[:, 60:]
    return results


@pytest.fixture(scope="module")
def nuts_draws(options):
    """Sample the two models as independent parts of one, which is compiled once."""
    words = options["base"][1]
    seen_count = words.shape[2]
    word_count = int(120 * seen_count / (120 - seen_count + 1))
    assert word_count > seen_count + 10
    observed = {
        "column": options["column"][1],
        "base": np.pad(words, [(0, 0), (0, 0), (0, word_count - seen_count)]),
    }
    with pm.Model(check_bounds=False):
        deviations = pm.HalfNormal("column_sd", 1) * pm.Normal("column_z", shape=(6, 1))
        shapes = {
            "column": pm.math.exp(deviations) * np.ones(4),
            "base": seen_count * pm.Dirichlet("base_distribution", np.ones(word_count))[None],
        }
        for name, shape in shapes.items():
            counts = observed[name]
            alpha = pm.Deterministic(name, pm.math.exp(pm.Normal(f"{name}_mean", 0, 2)) * shape)
            pm.DirichletMultinomial(f"{name}_counts", counts.sum(axis=2), alpha[:, None], observed=counts)
        trace = pm.sample(
            1000, chains=2, cores=1, target_accept=0.9, nuts_sampler="nutpie", random_seed=0, quiet=True
        )
    return {name: np.concatenate(values.to_numpy()) for name, values in trace["posterior"].items()}


@pytest.mark.parametrize("name", ["column", "base"])
def test_strengths_and_predictions_match_nuts(name, options, nuts_draws):
    model, counts, X_new, rows = options[name]
    alpha = nuts_draws[name][..., : counts.shape[2]]  # (draws, columns, observed levels)
    log_alphas = np.log(model.fit_.hyperparameters.alpha_draws)
    assert log_alphas.mean() == pytest.approx(nuts_draws[f"{name}_mean"].mean(), abs=0.07)
    assert log_alphas.std() == pytest.approx(nuts_draws[f"{name}_mean"].std(), rel=0.1)
    strengths = [model.column_alpha_.mean()] if name == "base" else model.column_alpha_
    np.testing.assert_allclose(strengths, np.median(alpha.mean(axis=2), axis=0), rtol=0.1)
    concentration = (alpha[::4, :, None] + counts)[:, :, None]
    rows = rows[:, :, None]
    scores = stats.dirichlet_multinomial.logpmf(rows, concentration, rows.sum(axis=-1)).sum(axis=1)
    expected = softmax(logsumexp(scores, axis=0), axis=1)
    np.testing.assert_allclose(model.predict_proba(X_new), expected, atol=0.02)


def test_learned_base_matches_the_nuts_posterior_mean(options, nuts_draws):
    alpha = options["base"][0].fit_.density.factors[0].posterior.prior.alpha
    expected = nuts_draws["base_distribution"].mean(axis=0)[: alpha.size]
    np.testing.assert_allclose(alpha[0] / alpha.sum(), expected / expected.sum(), rtol=0.1)


@pytest.mark.parametrize("name", OPTIONS)
def test_log_marginal_likelihood_matches_an_average_over_the_prior(name, rng):
    X = np.array([[0, 1], [0, 0], [0, 1], [0, 2], [1, 1], [1, 1], [2, 0], [1, 1]])
    y = np.repeat([0, 1], 4)
    prior = OPTIONS[name]
    shape = (100_000, 2)
    deviations = np.abs(rng.normal(size=(shape[0], 1))) * rng.normal(size=shape) * prior.by_column
    # Eight rows of three levels imply a fourth level. Any three of the four could be the observed ones.
    base = rng.dirichlet(np.ones(4), shape) if prior.learn_base else np.full(3, 1 / 3)
    alpha = (3 * np.exp(rng.normal(0, 2, (shape[0], 1)) + deviations)[..., None] * base)[:, :, None]
    counts = np.eye(2)[y].T @ np.eye(base.shape[-1])[X.T]
    total = alpha.sum(axis=-1)
    terms = (gammaln(alpha + counts) - gammaln(alpha)).sum(axis=-1) + gammaln(total) - gammaln(total + 4)
    expected = logsumexp(terms.sum(axis=(1, 2)), b=1 / shape[0]) + 8 * np.log(0.5)
    expected += 2 * np.log(4) * prior.learn_base
    actual = bnb.CategoricalNB(alpha=prior, fit_prior=False).fit(X, y).log_marginal_likelihood()
    assert actual == pytest.approx(expected, abs=0.06 if prior.learn_base else 0.015)


@pytest.mark.parametrize("calibrate", [False, True])
def test_options_are_saved_and_compared_by_name(calibrate, data, tmp_path):
    X, y, X_new = data
    model = bnb.NaiveBayes(
        families=dict.fromkeys(WORDS, "multinomial"), alpha=OPTIONS["both"], calibrate=calibrate
    )
    model.fit(X, y).save(tmp_path / "model.bnb")
    loaded = bnb.load(tmp_path / "model.bnb")
    assert loaded.alpha == OPTIONS["both"]
    np.testing.assert_allclose(loaded.predict_proba(X_new), model.predict_proba(X_new))
    assert model.column_alpha_[12] != pytest.approx(model.column_alpha_[:12].mean())
    if not calibrate:
        table = bnb.compare_priors(model, X, y, [Hierarchical(), *OPTIONS.values()]).table
        suffixes = ["", " by column", " by column with base", " with base"]
        assert sorted(table.index) == [f"hierarchical{suffix}" for suffix in suffixes]


def test_words_that_occur_once_do_not_inflate_the_strength(rng):
    """Most of the 20,000 words do not occur, and are no columns."""
    base = rng.dirichlet(np.ones(20_000))
    X = rng.multinomial(3000, rng.dirichlet(5000 * base, 2))
    X = X[:, X.any(axis=0)]
    model = bnb.MultinomialNB(alpha=OPTIONS["base"]).fit(X, [0, 1])
    assert 5000 / 2 < model.alpha_ * X.shape[1] < 5000 * 2


def test_leave_one_out_removes_the_row_from_the_learned_base(rng):
    """The narrow hyperprior fixes the strength. Most words are rare."""
    y = np.arange(12) % 2
    X = rng.multinomial(6, rng.dirichlet(np.full(60, 0.3), 2)[y])
    model = bnb.MultinomialNB(alpha=Hierarchical(0.3, 1e-3, learn_base=True))
    expected = [model.fit(np.delete(X, i, 0), np.delete(y, i)).predict_proba(X[[i]])[0] for i in range(4)]
    np.testing.assert_allclose(model.fit(X, y).loo_proba(X, y)[:4], expected, atol=0.005)


@pytest.mark.parametrize("name", OPTIONS)
def test_options_without_a_pymc_hyperprior_raise_value_error(name, options):
    model = options[name][0]
    for call in (model.to_pymc, lambda: model.sample_posterior(prior=True)):
        with pytest.raises(ValueError, match="one alpha for all levels"):
            call()
