"""Simulation-based calibration of the closed-form posterior (Talts et al. 2018).

NumPy draws parameters from the prior, and rows from those. If the posterior is correct, the rank of each true
value among its posterior draws is uniform. Ranks of the parameters alone would accept the prior as a
posterior, so the log likelihood of the rows is ranked too (Modrák et al. 2023).
"""

import numpy as np
import pandas as pd
from scipy import stats

import bayes_nb as bnb
from bayes_nb.priors import Gamma, NormalInverseGamma

CLASSES = [0, 1]
LEVELS = ["a", "b", "c"]
WORDS = ["w0", "w1", "w2"]
FAMILIES = {"flag": "bernoulli", "level": "categorical", "size": "gaussian", "events": "poisson"}
ALPHA = 0.7
CLASS_ALPHA = 2.0
GAUSSIAN_PRIOR = NormalInverseGamma(mean=2, mean_strength=0.5, sd=1.5, sd_strength=4)
POISSON_PRIOR = Gamma(3, 2)
DRAW_COUNT = 99
FAMILYWISE_ERROR_RATE = 0.01


def build_estimator():
    return bnb.NaiveBayes(
        families=FAMILIES | dict.fromkeys(WORDS, "multinomial"),
        categories={"level": LEVELS},
        alpha=ALPHA,
        class_alpha=CLASS_ALPHA,
        feature_prior=[GAUSSIAN_PRIOR, POISSON_PRIOR],
        calibrate=False,
    )


def draw_from_prior(rng):
    """Return one value of each variable of `sample_posterior`, (classes, features)."""
    prior = GAUSSIAN_PRIOR
    shape = (len(CLASSES), 1)
    sd = prior.sd * np.sqrt(prior.sd_strength / rng.chisquare(prior.sd_strength, shape))
    return {
        "class_share": rng.dirichlet([CLASS_ALPHA] * len(CLASSES)),
        "bernoulli_probability": rng.beta(ALPHA, ALPHA, shape),
        "categorical_probability": rng.dirichlet([ALPHA] * len(LEVELS), len(CLASSES)),
        "gaussian_mean": rng.normal(prior.mean, sd / np.sqrt(prior.mean_strength)),
        "gaussian_sd": sd,
        "poisson_rate": rng.gamma(POISSON_PRIOR.shape, 1 / POISSON_PRIOR.rate, shape),
        "multinomial_probability": rng.dirichlet([ALPHA] * len(WORDS), len(CLASSES)),
    }


def simulate_rows(truth, row_count, rng):
    y = rng.choice(CLASSES, row_count, p=truth["class_share"])
    X = pd.DataFrame({
        "flag": rng.binomial(1, truth["bernoulli_probability"][y, 0]),
        "level": np.array(LEVELS)[rng.multinomial(1, truth["categorical_probability"][y]).argmax(axis=1)],
        "size": rng.normal(truth["gaussian_mean"][y, 0], truth["gaussian_sd"][y, 0]),
        "events": rng.poisson(truth["poisson_rate"][y, 0]),
    })  # fmt: skip
    X[WORDS] = rng.multinomial(rng.integers(1, 6, row_count), truth["multinomial_probability"][y])
    return X, y


def compute_log_likelihoods(values, X, y):
    """Return each family's log likelihood, up to a constant, under `values` of shape (draws, ...)."""
    by_row = {name: array[:, y] for name, array in values.items()}
    levels = np.searchsorted(LEVELS, X["level"])
    terms = {
        "class": np.log(by_row["class_share"]),
        "bernoulli": stats.bernoulli.logpmf(X["flag"], by_row["bernoulli_probability"][..., 0]),
        "categorical": np.log(values["categorical_probability"][:, y, levels]),
        "gaussian": stats.norm.logpdf(X[["size"]], by_row["gaussian_mean"], by_row["gaussian_sd"])[..., 0],
        "poisson": stats.poisson.logpmf(X["events"], by_row["poisson_rate"][..., 0]),
        "multinomial": (X[WORDS].to_numpy() * np.log(by_row["multinomial_probability"])).sum(axis=2),
    }
    return {f"{family} log likelihood": term.sum(axis=1) for family, term in terms.items()}


def simulate_ranks(simulation_count, row_count, seed=0):
    """Return the rank of each true quantity, jittered to the unit interval, (simulations, quantities)."""
    rng = np.random.default_rng(seed)
    ranks = []
    for _ in range(simulation_count):
        truth = draw_from_prior(rng)
        X, y = simulate_rows(truth, row_count, rng)
        model = build_estimator().partial_fit(X, y, classes=CLASSES)
        posterior = model.sample_posterior(DRAW_COUNT, chains=1, random_state=rng)["posterior"]
        values = {name: np.concatenate([[value], posterior[name][0]]) for name, value in truth.items()}
        quantities = {name: array.reshape(len(array), -1)[:, -1] for name, array in values.items()}
        quantities |= compute_log_likelihoods(values, X, y)
        ranks.append(
            {name: (array[1:] < array[0]).sum() + rng.random() for name, array in quantities.items()}
        )
    return pd.DataFrame(ranks) / (DRAW_COUNT + 1)


def summarize_ranks(ranks):
    """Test the uniformity of the ranks, and of their distances from 1/2, which reveal a wrong width."""
    folded = (2 * ranks - 1).abs()
    summary = pd.DataFrame({
        "90% coverage": (folded < 0.9).mean(),
        "p, ranks": stats.kstest(ranks, stats.uniform.cdf).pvalue,
        "p, folded ranks": stats.kstest(folded, stats.uniform.cdf).pvalue,
    })  # fmt: skip
    p_values = summary.filter(like="p, ")
    return summary.assign(uniform=p_values.min(axis=1) > FAMILYWISE_ERROR_RATE / p_values.size)


if __name__ == "__main__":
    for rows in (5, 100):
        print(f"\n1,000 simulations of {rows} rows")
        print(summarize_ranks(simulate_ranks(1000, rows, seed=rows)).round(3).to_string(), flush=True)
