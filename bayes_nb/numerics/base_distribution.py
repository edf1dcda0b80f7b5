"""The base distribution that the Dirichlets of all classes share.

    base ~ Dirichlet(1)        θ[class] ~ Dirichlet(strength · base)

With θ integrated out, a count c under a pseudo-count a is worth a · (ψ(a + c) - ψ(a)) observations of the
base. That is 1 for a count of 1, and then grows as log c, so a word that one class repeats does not dominate.

The base also covers words that did not occur. Without them, the many words that occur once would be evidence
for an infinite strength. Under the uniform prior, N tokens of V distinct words imply N V / (N - V + 1) words.
"""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from bayes_nb.numerics.dirichlet import WHOLE_AXIS
from bayes_nb.numerics.special import log_rising

_TOLERANCE = 1e-4  # of a log pseudo-count
_MAX_ITERATION_COUNT = 200
_MAX_ALPHA = 1e10  # above it, the differences of polygammas are lost to rounding


class BaseEvidence:
    """What `counts` (classes, features) say about the base. `alpha` has a pseudo-count for each feature."""

    def __init__(self, counts: np.ndarray, starts: np.ndarray = WHOLE_AXIS) -> None:
        self._constant = 1.0 + (counts == 1).sum(axis=0)
        classes, self._features = np.nonzero((counts > 0) & (counts != 1))
        self._counts = counts[classes, self._features]
        self._sizes = np.diff(starts, append=counts.shape[1])
        self._distributions = np.repeat(np.arange(len(starts)), self._sizes)
        token_counts = self._sum_by_distribution(counts.sum(axis=0))
        self._seen_sizes = self._sum_by_distribution(counts.any(axis=0))
        implied_sizes = (
            token_counts * self._seen_sizes // (np.maximum(token_counts - self._seen_sizes, 0) + 1)
        )
        self._extra_sizes = np.maximum(implied_sizes - self._sizes, 0)

    def compute_weights(self, alpha: np.ndarray) -> np.ndarray:
        """Return 1, the base's prior, plus each feature's observations of the base."""
        a = np.minimum(alpha[self._features], _MAX_ALPHA)
        return self._sum_by_feature(a * (digamma(a + self._counts) - digamma(a)))

    def fit_alpha(self, strength: np.ndarray) -> np.ndarray:
        """Return `strength` times the base's mode in log odds, which is close to its posterior mean."""
        alpha = strength * self._normalize_weights(self._sum_by_feature(self._counts))[0]
        for _ in range(_MAX_ITERATION_COUNT):
            previous = alpha
            alpha = strength * self._normalize_weights(self.compute_weights(alpha))[0]
            if np.abs(alpha / previous - 1).max(initial=0) < _TOLERANCE:
                break
        return alpha

    def compute_log_occam_factors(self, alpha: np.ndarray) -> np.ndarray:
        """Return each distribution's log marginal likelihood, less its log likelihood at the mode `alpha`.

        The posterior of the base is approximated by the Dirichlet of the same mode and curvature. The result
        sums over which words of the base were the observed ones, as a prior without extra words need not.
        """

        def compute_log_width(curvature: np.ndarray) -> np.ndarray:
            return gammaln(curvature) - curvature * np.log(curvature) + curvature

        a = np.minimum(alpha[self._features], _MAX_ALPHA)
        curvatures = self._sum_by_feature(a**2 * (polygamma(1, a) - polygamma(1, a + self._counts)))
        base, extra_base = self._normalize_weights(self.compute_weights(alpha))
        extra = self._extra_sizes
        return (
            gammaln(self._sizes + extra)
            + self._sum_by_distribution(np.log(base) + compute_log_width(curvatures))
            + extra * (np.log(extra_base) + 1)
            - compute_log_width(1 / (self._sum_by_distribution(base**2 / curvatures) + extra * extra_base**2))
            + log_rising(self._sizes + 1, extra)
            - log_rising(self._sizes - self._seen_sizes + 1, extra)
        )

    def _normalize_weights(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each feature, and of one extra word in each distribution."""
        unit = 1 / np.maximum(self._sum_by_distribution(weights) + self._extra_sizes, 1)
        return weights * unit[self._distributions], unit

    def _sum_by_feature(self, terms: np.ndarray) -> np.ndarray:
        return self._constant + np.bincount(self._features, terms, len(self._constant))

    def _sum_by_distribution(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self._distributions, terms, len(self._sizes))
