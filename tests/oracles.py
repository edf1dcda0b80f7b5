"""A reference Naive Bayes, from SciPy's distributions and direct draws. It does not import the package.

A family describes one class. Its prior is built from a positive `strength` for each column, so that one array
can specify a different prior for every class and feature.
"""

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

LEVEL_COUNT = 3


class Bernoulli:
    def prior(self, strength):
        return strength, strength

    def update(self, hyperparameters, X, weights):
        return hyperparameters[0] + weights @ (X == 1), hyperparameters[1] + weights @ (X == 0)

    def log_predictive(self, hyperparameters, X, plug_in):
        alpha, beta = hyperparameters
        distribution = stats.bernoulli(alpha / (alpha + beta)) if plug_in else stats.betabinom(1, alpha, beta)
        return np.nansum(distribution.logpmf(X), axis=1)

    def draw(self, hyperparameters, rng, draws):
        """Return both probabilities, since under a weak prior one minus the other rounds to zero."""
        pair = rng.gamma(hyperparameters, size=(draws, 2, len(hyperparameters[0])))
        return pair / pair.sum(axis=1, keepdims=True)

    def log_likelihood(self, probabilities, x):
        return np.log(probabilities[:, 0, x == 1]).sum(axis=1) + np.log(probabilities[:, 1, x == 0]).sum(
            axis=1
        )

    def simulate(self, probabilities, rng):
        return rng.binomial(1, probabilities[0, 0])

    def named(self, probabilities):
        return {"bernoulli_probability": probabilities[:, 0]}


class Categorical:
    def prior(self, strength):
        return np.repeat(strength[:, None], LEVEL_COUNT, axis=1)

    def update(self, hyperparameters, X, weights):
        return hyperparameters + np.column_stack([weights @ (level == X) for level in range(LEVEL_COUNT)])

    def log_predictive(self, hyperparameters, X, plug_in):
        probabilities = hyperparameters / hyperparameters.sum(axis=1, keepdims=True)
        return np.array([self.log_likelihood(probabilities[None], x)[0] for x in X])

    def draw(self, hyperparameters, rng, draws):
        return np.stack([rng.dirichlet(column, draws) for column in hyperparameters], axis=1)

    def log_likelihood(self, probabilities, x):
        observed = np.flatnonzero(~np.isnan(x))
        return np.log(probabilities[:, observed, x[observed].astype(int)]).sum(axis=1)

    def simulate(self, probabilities, rng):
        return rng.multinomial(1, probabilities[0]).argmax(axis=1)

    def named(self, probabilities):
        return {"categorical_probability": probabilities.reshape(len(probabilities), -1)}


class Multinomial:
    def prior(self, strength):
        return strength

    def update(self, hyperparameters, X, weights):
        return hyperparameters + weights @ np.nan_to_num(X)

    def log_predictive(self, hyperparameters, X, plug_in):
        X = np.nan_to_num(X).astype(int)
        if plug_in:
            return X @ np.log(hyperparameters / hyperparameters.sum())
        log_coefficient = gammaln(X.sum(axis=1) + 1) - gammaln(X + 1).sum(axis=1)
        return stats.dirichlet_multinomial.logpmf(X, hyperparameters, X.sum(axis=1)) - log_coefficient

    def draw(self, hyperparameters, rng, draws):
        return rng.dirichlet(hyperparameters, draws)

    def log_likelihood(self, probabilities, x):
        return np.log(probabilities[:, x > 0]) @ x[x > 0]

    def simulate(self, probabilities, rng):
        return rng.multinomial(rng.integers(2, 12), probabilities[0])

    def named(self, probabilities):
        return {"multinomial_probability": probabilities}


class Poisson:
    def prior(self, strength):
        """Return the shape and the rate."""
        return 1.5 * strength, 0.5 + strength / 2

    def update(self, hyperparameters, X, weights):
        return hyperparameters[0] + weights @ np.nan_to_num(X), hyperparameters[1] + weights @ ~np.isnan(X)

    def log_predictive(self, hyperparameters, X, plug_in):
        shape, rate = hyperparameters
        distribution = stats.poisson(shape / rate) if plug_in else stats.nbinom(shape, rate / (rate + 1))
        return np.nansum(distribution.logpmf(X), axis=1)

    def draw(self, hyperparameters, rng, draws):
        return rng.gamma(hyperparameters[0], 1 / hyperparameters[1], (draws, len(hyperparameters[0])))

    def log_likelihood(self, rates, x):
        return np.nansum(x * np.log(rates) - rates - gammaln(x + 1), axis=1)

    def simulate(self, rates, rng):
        return rng.poisson(rates[0])

    def named(self, rates):
        return {"poisson_rate": rates}


class Gaussian:
    def prior(self, strength):
        """Return the mean and its weight in rows, then the standard deviation and its weight."""
        return strength - 1, 2 * strength, 1 + strength / 4, 3 + strength

    def update(self, hyperparameters, X, weights):
        mean, mean_weight, sd, sd_weight = hyperparameters
        weight = weights @ ~np.isnan(X)
        X = np.nan_to_num(X)
        new_mean = (mean_weight * mean + weights @ X) / (mean_weight + weight)
        squares = (
            sd_weight * sd**2 + mean_weight * mean**2 + weights @ X**2 - (mean_weight + weight) * new_mean**2
        )
        return new_mean, mean_weight + weight, np.sqrt(squares / (sd_weight + weight)), sd_weight + weight

    def log_predictive(self, hyperparameters, X, plug_in):
        mean, mean_weight, sd, sd_weight = hyperparameters
        if plug_in:
            return np.nansum(stats.norm.logpdf(X, mean, sd), axis=1)
        return np.nansum(stats.t.logpdf(X, sd_weight, mean, sd * np.sqrt(1 + 1 / mean_weight)), axis=1)

    def draw(self, hyperparameters, rng, draws):
        mean, mean_weight, sd, sd_weight = hyperparameters
        drawn_sd = sd * np.sqrt(sd_weight / rng.chisquare(sd_weight, (draws, len(mean))))
        return np.stack([rng.normal(mean, drawn_sd / np.sqrt(mean_weight)), drawn_sd], axis=1)

    def log_likelihood(self, parameters, x):
        mean = parameters[:, 0]
        sd = parameters[:, 1]
        return np.nansum(-(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi)), axis=1)

    def simulate(self, parameters, rng):
        return rng.normal(*parameters[0])

    def named(self, parameters):
        return {"gaussian_mean": parameters[:, 0], "gaussian_sd": parameters[:, 1]}


class Model:
    """Hyperparameters for each class, and the concentration of the class prior. Labels are 0, 1, ..."""

    def __init__(self, family, class_hyperparameters, concentration):
        self.family = family
        self.class_hyperparameters = class_hyperparameters
        self.concentration = concentration

    @classmethod
    def prior(cls, family, class_count, width, strength=1.0, class_alpha=1.0):
        strength = np.broadcast_to(strength, (class_count, width)).astype(float)
        return cls(family, [family.prior(row) for row in strength], np.zeros(class_count) + class_alpha)

    def condition_on(self, X, y, weights=None):
        X = np.asarray(X, dtype=float)
        y = np.asarray(y)
        weights = np.ones(len(y)) if weights is None else weights
        class_hyperparameters = [
            self.family.update(prior, X[y == k], weights[y == k])
            for k, prior in enumerate(self.class_hyperparameters)
        ]
        return Model(
            self.family,
            class_hyperparameters,
            self.concentration + np.bincount(y, weights, len(class_hyperparameters)),
        )

    def compute_log_joint(self, X, plug_in=False):
        log_densities = [
            self.family.log_predictive(hyperparameters, X, plug_in)
            for hyperparameters in self.class_hyperparameters
        ]
        return np.column_stack(log_densities) + np.log(self.concentration / self.concentration.sum())

    def proba(self, X, plug_in=False):
        return softmax(self.compute_log_joint(X, plug_in), axis=1)

    def log_evidence(self, X, y):
        """Apply the chain rule: each row is predicted from those before it."""
        return sum(
            self.condition_on(X[:i], y[:i]).compute_log_joint(X[i : i + 1])[0, y[i]] for i in range(len(y))
        )

    def draw(self, rng, draws):
        """Return draws of the class prior, and of the parameters of each class."""
        class_prior = rng.dirichlet(self.concentration, draws)
        return class_prior, [
            self.family.draw(hyperparameters, rng, draws) for hyperparameters in self.class_hyperparameters
        ]

    def compute_conditional_log_joint(self, parameters, x):
        """Return log p(class, x | θ), (draws, classes)."""
        class_prior, class_parameters = parameters
        return np.log(class_prior) + np.column_stack(
            [self.family.log_likelihood(values, x) for values in class_parameters]
        )

    def simulate(self, parameters, y, rng):
        return np.array([self.family.simulate(parameters[1][k], rng) for k in y], dtype=float)

    def draw_proba(self, x, rng, draws):
        """Return p(class | x, θ) for θ drawn given the data and x, (draws, classes)."""
        scores = []
        for k, count in enumerate(rng.multinomial(draws, self.proba(x[None])[0])):
            scores.append(
                self.compute_conditional_log_joint(self.condition_on(x[None], [k]).draw(rng, count), x)
            )
        return softmax(np.vstack(scores), axis=1)

    def draw_weighted_proba(self, x, rng, draws):
        """Return the same distribution by importance sampling: θ is drawn without x, with weight p(x | θ)."""
        scores = self.compute_conditional_log_joint(self.draw(rng, draws), x)
        return softmax(scores, axis=1), softmax(logsumexp(scores, axis=1))
