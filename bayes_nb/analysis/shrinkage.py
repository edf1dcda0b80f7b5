"""The default prior of effects, learned across features, and the posterior of each effect under it.

    shift = 0 with probability 1 - π;    else ± scale · (log-logistic of shape 2)

π and the scale have hyperpriors and are averaged over, so the prior suits a table of three columns as well as
a vocabulary. This is the adaptive shrinkage of Stephens (2017), with a non-local prior as in Johnson and
Rossell (2010). The density vanishes at zero: otherwise tiny and zero effects are indistinguishable, π is
overestimated, and more signs are wrong than stated. The tails fall as slowly as Student's t with two degrees
of freedom, so a large effect is hardly shrunk. Past an odds ratio of 150 they fall exponentially, or a count
of zero would give an unbounded interval. Each likelihood is integrated over a separate grid.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, ndtri, softmax

from bayes_nb.families.averages import Averages
from bayes_nb.numerics.threads import map_in_threads

MAX_DEGREES_OF_FREEDOM = 1e9
_SCALES = np.array([0.5, 1.0, 2.0])  # the median size of a nonzero effect, as a log odds ratio
_INCLUSION_PRIOR = (3, 2)  # π ~ Beta
_GRID_AROUND_ESTIMATE = 1.5 * np.sinh(np.linspace(-3.4, 3.4, 61))  # in standard errors
_GRID_AROUND_ZERO = 0.2 * np.sinh(np.linspace(-5, 5, 41))
_CHUNK_SIZE = 256  # effects


@dataclass(frozen=True, eq=False)
class EffectLikelihood:
    """Contrasts, (2, effects), and the degrees of freedom with which their design effects were estimated."""

    contrast: Averages
    degrees_of_freedom: np.ndarray

    def __getitem__(self, effects: np.ndarray | slice) -> Self:
        return type(self)(self.contrast[:, effects], self.degrees_of_freedom[effects])

    def deduplicate_effects(self) -> tuple[Self, np.ndarray]:
        """Return the distinct contrasts in hash order, and the inverse index. Most words are duplicates."""
        import pandas as pd

        table = pd.DataFrame(np.vstack([self.contrast.size, self.contrast.mean, self.degrees_of_freedom]).T)
        table["squares"], table["other squares"] = self.contrast.squares
        hashes = pd.util.hash_pandas_object(table, index=False)
        _, representatives, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        return self[representatives], inverse

    def subsample_effects(self, weights: np.ndarray, max_count: int) -> tuple[Self, np.ndarray]:
        """Return the strongest contrasts and a systematic sample of the others, with their `weights`."""
        distinct, inverse = self.deduplicate_effects()
        weights = np.bincount(inverse, weights)
        if len(weights) <= max_count:
            return distinct, weights
        half = max_count // 2
        order = np.argsort(distinct.compute_log_likelihood(np.zeros((len(weights), 1)))[:, 0], kind="stable")
        strongest, others = np.split(order, [half])
        cumulative = weights[others].cumsum()
        sampled = others[np.searchsorted(cumulative, (np.arange(half) + 0.5) / half * cumulative[-1])]
        weights = np.append(weights[strongest], np.full(half, cumulative[-1] / half))
        return distinct[np.append(strongest, sampled)], weights

    def compute_log_likelihood(self, shifts: np.ndarray) -> np.ndarray:
        """Return it at `shifts`, (effects, shifts). An estimated variance gives it Student's t tails."""
        degrees_of_freedom = np.minimum(self.degrees_of_freedom, MAX_DEGREES_OF_FREEDOM)[:, None]
        deviance = self.contrast[..., None].compute_deviance(shifts)
        return -(degrees_of_freedom + 1) / 2 * np.log1p(deviance / degrees_of_freedom)

    def evaluate_grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bin edges; prior times likelihood, (scales, effects, bins); and the likelihood at 0."""
        centre, variance = (values[:, None] for values in self.contrast.estimate_shift())
        limit = 2 * np.abs(centre) + _GRID_AROUND_ZERO[-1]
        local_edges = np.clip(centre + np.sqrt(variance) * _GRID_AROUND_ESTIMATE, -limit, limit)
        edges = np.sort(np.hstack([local_edges, np.tile(_GRID_AROUND_ZERO, (len(centre), 1))]))
        midpoints = _compute_midpoints(edges)
        log_likelihood = self.compute_log_likelihood(np.hstack([midpoints, np.zeros_like(centre)]))
        likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
        cumulative = edges * np.abs(edges) / (edges**2 + _SCALES[:, None, None] ** 2) / 2
        prior = np.diff(cumulative) * np.exp(
            np.minimum(self.contrast.max_identified_shift - np.abs(midpoints), 0)
        )
        return edges, prior / prior.sum(axis=2, keepdims=True) * likelihood[:, :-1], likelihood[:, -1]


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """The posterior `probability` of each pair of an `inclusion_rate` π and a scale, (rates, scales)."""

    inclusion_rate: np.ndarray
    probability: np.ndarray

    @classmethod
    def from_likelihoods(cls, samples: list[tuple[EffectLikelihood, np.ndarray]]) -> Self:
        """Fit the prior to results of `subsample_effects`."""
        effect_count = sum(weights.sum() for _, weights in samples)
        log_odds = np.arange(4, -np.log1p(effect_count) - 3, -0.25)[:, None]
        log_prior = _INCLUSION_PRIOR[0] * log_expit(log_odds) + _INCLUSION_PRIOR[1] * log_expit(-log_odds)
        log_posterior = np.tile(log_prior, len(_SCALES))
        rate = expit(log_odds)[..., None]
        for likelihood, weights in samples:
            _, slab, spike = likelihood.evaluate_grid()
            log_posterior += np.log(rate * slab.sum(axis=2) + (1 - rate) * spike) @ weights
        probability = softmax(log_posterior)
        is_plausible = probability.max(axis=1) > 1e-9
        return cls(rate[is_plausible], probability[is_plausible])

    def summarize_effects(self, likelihood: EffectLikelihood, prob: float) -> np.ndarray:
        """Return (5, effects): the estimate, its bounds, and the probabilities of its sign and of nonzero."""
        distinct, inverse = likelihood.deduplicate_effects()
        starts = range(0, len(distinct.degrees_of_freedom), _CHUNK_SIZE)
        chunks = [distinct[start : start + _CHUNK_SIZE] for start in starts]
        return np.hstack(map_in_threads(lambda chunk: self._summarize_chunk(chunk, prob), chunks))[:, inverse]

    def _summarize_chunk(self, likelihood: EffectLikelihood, prob: float) -> np.ndarray:
        edges, slab, spike = likelihood.evaluate_grid()
        marginal = self.inclusion_rate * slab.sum(axis=2) + (1 - self.inclusion_rate) * spike
        by_scale = (self.probability[..., None] * self.inclusion_rate / marginal).sum(axis=0)
        mass = (by_scale[..., None] * slab).sum(axis=0)
        p_nonzero = mass.sum(axis=1)
        mass /= p_nonzero[:, None]

        midpoints = _compute_midpoints(edges)
        shift = (mass * midpoints).sum(axis=1)
        p_sign = p_nonzero * (mass * (midpoints * shift[:, None] > 0)).sum(axis=1)
        # The interval is conditional on a nonzero effect, and extends to zero unless the sign is credible.
        # The unconditional interval would be the point zero for every weak effect, and cover none of them.
        centre = likelihood.contrast.compute_effect(shift)[0]
        tail = (1 - prob) / 2
        bounds = []
        for side, level in [(-1, tail), (1, 1 - tail)]:
            value, variance = likelihood.contrast.compute_effect(_interpolate_quantile(edges, mass, level))
            extent = side * centre + np.sqrt((value - centre) ** 2 + ndtri(tail) ** 2 * variance)
            extent = np.where(side * value < 0, np.minimum(extent, side * value / 2), extent)
            bounds.append(side * np.where(p_sign > 1 - tail, extent, np.maximum(extent, 0)) + 0.0)
        summary = np.stack([p_nonzero * centre, *bounds, np.minimum(p_sign, 1), np.minimum(p_nonzero, 1)])
        # A constant feature gets the prior's interval, and no sign.
        summary[[0, 3, 4]] *= likelihood.contrast.is_comparable
        return summary


def _compute_midpoints(edges: np.ndarray) -> np.ndarray:
    return (edges[:, 1:] + edges[:, :-1]) / 2


def _interpolate_quantile(edges: np.ndarray, mass: np.ndarray, level: float) -> np.ndarray:
    cumulative = mass.cumsum(axis=1)
    index = (np.arange(len(mass)), np.minimum((cumulative < level).sum(axis=1), mass.shape[1] - 1))
    excess = cumulative[index] - level
    return edges[:, 1:][index] - np.diff(edges)[index] * excess / np.maximum(mass[index], 1e-300)
