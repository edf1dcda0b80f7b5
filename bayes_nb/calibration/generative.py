"""The generative score of each column, under the inclusion prior.

    s[j, k] = log(r[j] · p(x[j] | class k) / p(x[j]) + 1 - r[j])

r[j] is the posterior probability that column j differs between the classes.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from bayes_nb.data.table import Table
from bayes_nb.families import Posterior
from bayes_nb.families.entries import Entries, HeldOut
from bayes_nb.model.factor import Factor


@dataclass(frozen=True, eq=False)
class InclusionPrior:
    """The prior `log_odds` that a column differs between classes, and the alternative's parameters.

    Each class's distribution is centred on the pooled one by `pooled_row_count` rows. Log Bayes factors are
    divided by `design_effect`, and log likelihood ratios lie from -`max_log_ratio` to that plus
    the log of the number of classes.
    """

    log_odds: float
    pooled_row_count: float
    design_effect: float
    max_log_ratio: float


@dataclass(frozen=True, eq=False)
class ColumnScores:
    """The scores of one factor's columns. `pooled` has one class, and gives p(x)."""

    factor: Factor
    pooled: Posterior
    log_bayes_factors: np.ndarray
    prior: InclusionPrior

    @classmethod
    def from_factor(
        cls, factor: Factor, row_count: float, prior: InclusionPrior, matched: Factor | None = None
    ) -> Self:
        """A column whose prior was stated by class is known to differ, and is not shrunk.

        The posterior of `matched`, which is that of some draws, replaces the factor's, but not its centre.
        """
        posterior = replace(factor.posterior, is_dense=True)
        class_count = posterior.statistics.shape[0]
        differs = np.full(posterior.layout.size, posterior.uses_class_counts)
        if not posterior.uses_class_counts:  # pooled pseudo-counts are held fixed, as `centre` is
            posterior = replace(posterior, prior=posterior.prior.map(np.asarray))
        for values in posterior.prior:
            differs |= np.ptp(values, axis=0) > 0
        is_stated = np.logical_or.reduceat(differs, posterior.layout.starts)
        pooled = posterior.pool_classes([list(range(class_count))])
        scale = ~is_stated[posterior.layout.column_indices] * prior.pooled_row_count / row_count
        centre = pooled.statistics.scale_weights(scale)
        if matched is not None:
            posterior = replace(matched.posterior, is_dense=True)
            pooled = posterior.pool_classes([list(range(class_count))])
        # The null has the prior rows of all classes, so that centring on the data favours neither side.
        alternative = _compute_log_marginal_likelihood(posterior, centre)
        null = _compute_log_marginal_likelihood(pooled, centre.scale_weights(class_count))
        return cls(
            replace(factor, posterior=replace(posterior, statistics=posterior.statistics + centre)),
            replace(pooled, statistics=pooled.statistics + centre),
            np.where(is_stated, np.inf, (alternative - null) / prior.design_effect),
            prior,
        )

    @property
    def inclusion(self) -> np.ndarray:
        """r for each column."""
        return expit(self.prior.log_odds + self.log_bayes_factors)

    def compute_terms(self, table: Table, held_out: HeldOut | None = None) -> np.ndarray:
        """Return s, (rows, columns, classes). Held-out rows are removed from both the statistics and r."""
        ratios = self._compute_log_ratios(self._split_cells(table), held_out)
        log_odds = self.prior.log_odds + self.log_bayes_factors
        if held_out is not None:
            rows = np.arange(len(table))
            row_log_ratios = held_out.weights[:, None] * ratios[rows, :, held_out.labels]
            log_odds = (
                log_odds
                - held_out.group_entries(rows).sum_by_group(row_log_ratios) / self.prior.design_effect
            )
        terms = np.expm1(ratios, out=ratios)
        terms *= expit(log_odds)[..., None]
        return np.log1p(terms, out=terms)

    def compute_variances(self, table: Table) -> np.ndarray:
        """Return the posterior variance of each term, from the parameters and from r."""
        cells = self._split_cells(table)
        ratios = self._compute_log_ratios(cells, None)
        ratios -= ratios.mean(axis=2, keepdims=True)
        variances = self.factor.posterior.compute_cumulants(cells, updated=True)[1].reshape(ratios.shape)
        inclusion = self.inclusion[:, None]
        return inclusion * (np.minimum(variances, self.prior.max_log_ratio**2) + (1 - inclusion) * ratios**2)

    def _split_cells(self, table: Table) -> Entries:
        return Entries.from_dense(self.factor.encoding.encode_dense(table))

    def _compute_log_ratios(self, cells: Entries, held_out: HeldOut | None) -> np.ndarray:
        pooled_held_out = held_out and replace(held_out, labels=np.zeros_like(held_out.labels), class_count=1)
        ratios = self.factor.posterior.compute_terms(cells, held_out)
        ratios -= self.pooled.compute_terms(cells, pooled_held_out)
        # An ordinary ratio is at most 1 / the class's proportion. Only an outlier's can exceed that.
        limit = self.prior.max_log_ratio
        ratios.clip(-limit, limit + np.log(ratios.shape[1]), out=ratios)
        return ratios.reshape(cells.row_count, -1, ratios.shape[1])


def _compute_log_marginal_likelihood(posterior: Posterior, centre: Any) -> np.ndarray:
    """Return each column's log marginal likelihood when `centre` is added to the prior of every class."""
    statistics = posterior.statistics
    after = replace(posterior, statistics=statistics + centre).compute_column_log_marginals()
    before = replace(
        posterior, statistics=statistics.scale_weights(0) + centre
    ).compute_column_log_marginals()
    return (after - before).sum(axis=0)


def estimate_inclusion_log_odds(column_scores: list[ColumnScores]) -> float:
    """Return the log odds of the posterior mean inclusion rate, under a uniform prior."""
    factors = np.concatenate([np.zeros(0), *(scores.log_bayes_factors for scores in column_scores)])
    factors = factors[np.isfinite(factors)]
    grid = np.linspace(-12, 12, 49)[:, None]  # quadrature nodes on the logit scale
    log_likelihood = np.logaddexp(log_expit(grid) + factors, log_expit(-grid)).sum(axis=1, keepdims=True)
    posterior = softmax(log_likelihood + log_expit(grid) + log_expit(-grid))
    return float(logit((posterior * expit(grid)).sum()))
