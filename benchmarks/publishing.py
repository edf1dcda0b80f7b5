"""The coverage of the bands of partial effects, and the error of a points table, in simulations."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_nb as bnb

TRUE_EFFECTS = {
    "linear": lambda x: 0.8 * x,
    "correlated": lambda x: 0 * x,
    "curved": lambda x: 0.4 * x**2,
    "noise": lambda x: 0 * x,
    "binary": lambda x: 0.7 * x,
}
REPEAT_COUNT = 20


def simulate_rows(rng: np.random.Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    X = pd.DataFrame(rng.normal(size=(row_count, len(TRUE_EFFECTS))), columns=list(TRUE_EFFECTS))
    X["correlated"] = 0.7 * X["linear"] + 0.51**0.5 * X["correlated"]
    X["binary"] = (X["binary"] > 0).astype(int)
    log_odds = sum(effect(X[name]) for name, effect in TRUE_EFFECTS.items()) - 0.75
    return X, rng.random(row_count) < expit(log_odds.to_numpy())


def measure_fit(rng: np.random.Generator, row_count: int) -> dict[str, float]:
    """Return each column's coverage at the training values, and the points' errors in probability."""
    X, y = simulate_rows(rng, row_count)
    model = bnb.NaiveBayes().fit(X, y)
    effects = model.compute_partial_effects()
    points = effects.compute_points()
    results = {}
    totals = np.zeros(row_count, dtype=int)
    for name, effect in TRUE_EFFECTS.items():
        curve = effects.table[effects.table["feature"] == name]
        estimate, lower, upper = (
            np.interp(X[name], curve["value"].astype(float), curve[key])
            for key in ("log_odds", "lower", "upper")
        )
        truth = effect(X[name].to_numpy())
        truth += (estimate - truth).mean()  # a term is defined up to a constant
        results[name] = np.mean((lower <= truth) & (truth <= upper))
        listed = points[points["feature"] == name]
        distances = np.abs(X[[name]].to_numpy() - listed["value"].to_numpy(float))
        totals += listed["points"].to_numpy()[distances.argmin(axis=1)]
    errors = np.abs(pd.Series(points.attrs["probability"])[totals].to_numpy() - model.predict_proba(X)[:, 1])
    stated_error = points.attrs["max_probability_error"]
    return results | {
        "mean error": errors.mean(),
        "largest error": errors.max(),
        "stated error": stated_error,
    }


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    means = {
        row_count: pd.DataFrame(measure_fit(generator, row_count) for _ in range(REPEAT_COUNT)).mean()
        for row_count in (100, 500, 2500)
    }
    print(pd.DataFrame(means).T.round(3).to_string())
