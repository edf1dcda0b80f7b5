"""The model: log p(class, row) = log p(class) + Σ log p(columns of a factor | class)."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.statistics import TableStatistics
from bayes_nb.data.table import Table
from bayes_nb.families.entries import HeldOut, subtract_counts
from bayes_nb.model.analytic import AnalyticPredictor
from bayes_nb.model.decisions import require_possible
from bayes_nb.model.draws import ScorePosterior, centre_distributions
from bayes_nb.model.factor import Factor, encode_factors, make_unique
from bayes_nb.model.intervals import DEFAULT_DRAW_COUNT
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.terms import Remainders, Terms
from bayes_nb.numerics import dirichlet, scores
from bayes_nb.numerics.softmax import add_row, softmax
from bayes_nb.numerics.special import compute_log_gamma_cumulants, divide_safely, log_nonnegative
from bayes_nb.numerics.threads import map_row_chunks
from bayes_nb.priors import Priors


@dataclass(frozen=True, eq=False)
class Model(AnalyticPredictor):
    """The conjugate model: the joint density of the class prior and one factor for each encoding.

    `class_alpha` is the Dirichlet prior of the class proportions, unless they are `fixed_shares`. Under a
    hierarchical prior, scores average over equally probable `alternatives`, and `factors` are those of the
    median alpha.
    """

    statistics: TableStatistics
    priors: Priors
    class_alpha: np.ndarray
    fixed_class_prior: np.ndarray | None
    plug_in: bool
    factors: tuple[Factor, ...]
    alternatives: tuple[Model, ...] = ()

    @classmethod
    def from_statistics(
        cls,
        statistics: TableStatistics,
        priors: Priors,
        class_alpha: np.ndarray,
        fixed_shares: np.ndarray | None,
        plug_in: bool,
    ) -> Model:
        """Return the conjugate update of every encoding's prior."""
        used = [encoding.select_used_features(sums) for encoding, sums in statistics.by_encoding.items()]
        names = make_unique((encoding.name or encoding.family.name for encoding, _ in used), "_")
        factors = tuple(
            Factor.from_statistics(name, encoding, sums, statistics, priors, plug_in)
            for name, (encoding, sums) in zip(names, used, strict=True)
        )
        return cls(statistics, priors, class_alpha, fixed_shares, plug_in, factors)

    @cached_property
    def exact(self) -> Model:
        """This model at its own alpha, with the exact posterior predictive in place of posterior means."""
        factors = self.factors
        if self.plug_in:
            factors = tuple(
                replace(factor, posterior=replace(factor.posterior, plug_in=False)) for factor in factors
            )
        return replace(self, plug_in=False, factors=factors, alternatives=())

    # The class prior

    @property
    def classes(self) -> np.ndarray:
        return self.statistics.classes

    @property
    def class_concentration(self) -> np.ndarray:
        return self.statistics.class_counts + self.class_alpha

    @property
    def has_random_class_prior(self) -> bool:
        """Whether the class proportions have a posterior to sample."""
        return (
            self.fixed_class_prior is None and len(self.classes) > 1 and bool(self.class_concentration.all())
        )

    @cached_property
    def log_class_prior(self) -> np.ndarray:
        """The log probability of each class before a row is seen."""
        return log_nonnegative(
            dirichlet.compute_mean(self.class_concentration)
            if self.fixed_class_prior is None
            else self.fixed_class_prior
        )

    def compute_prior_cumulants(self, updated: bool) -> np.ndarray:
        """Return the cumulants of the log class prior up to a common constant, (4, classes)."""
        if self.fixed_class_prior is None:
            return compute_log_gamma_cumulants(self.class_concentration + updated)
        return np.outer([1, 0, 0, 0], np.where(self.fixed_class_prior > 0, self.log_class_prior, 0))

    # Scores

    def compute_scores(self, table: Table) -> np.ndarray:
        """Return the joint log density of each class and the encoded row, (rows, classes)."""
        if self.alternatives:
            return _compute_log_mean([model.compute_scores(table) for model in self.alternatives])
        encoded = encode_factors(self.factors, table, only_to_score=True)
        total = None
        for factor in self.factors:
            term = factor.posterior.compute_log_predictive(encoded[factor.encoding])
            total = term if total is None else np.add(total, term, out=total)
        return add_row(
            np.zeros((len(table), len(self.classes))) if total is None else total, self.log_class_prior
        )

    def map_scores(self, table: Table, reducer: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `reducer` to the scores of each chunk of rows, while they are in the CPU cache."""
        chunks = self.split_rows(table)
        if len(chunks) == 1:
            return reducer(self.compute_scores(table))
        is_linear = all(factor.posterior.is_linear for factor in self.factors)
        return map_row_chunks(
            lambda rows: reducer(self.compute_scores(table[rows])), chunks, time_first_chunk=is_linear
        )

    def compute_loo_scores(self, data: Dataset) -> np.ndarray:
        """Return the scores of training rows, each with itself or its group removed from the statistics.

        Alpha, or its posterior, is held fixed.
        """
        if self.alternatives:
            return _compute_log_mean([model.compute_loo_scores(data) for model in self.alternatives])

        def score_chunk(chunk: Dataset) -> np.ndarray:
            encoded = encode_factors(self.factors, chunk.table)
            held_out = chunk.held_out
            log_likelihood = np.zeros((len(chunk), len(self.classes)))
            for factor in self.factors:
                log_likelihood += factor.posterior.compute_loo_scores(encoded[factor.encoding], held_out)
            return log_likelihood + self.compute_loo_log_prior(held_out)

        return self.map_groups(data, score_chunk)

    def split_rows(self, table: Table) -> list[slice]:
        """Return chunks of rows whose scores fit the cache."""
        return table.split_rows(len(self.classes) + self.statistics.words_per_row / 4)

    def map_groups(self, data: Dataset, function: Callable[[Dataset], np.ndarray]) -> np.ndarray:
        """Apply `function` to chunks of whole groups, sized for leave-one-out scoring."""
        # A kernel handles ungrouped rows of token counts. Other rows need a number per value and class.
        uses_kernel = data.groups is None and all(factor.family.has_length for factor in self.factors)
        class_count = len(self.classes)
        value_count = data.table.values_per_row / 2 + self.implicit_value_count
        return data.map_whole_groups(
            function, class_count + value_count if uses_kernel else class_count * value_count
        )

    def compute_loo_log_prior(self, held_out: HeldOut) -> np.ndarray:
        """Return the log class prior without each held-out row or its group, (rows, classes)."""
        if self.fixed_class_prior is not None:
            return self.log_class_prior
        counts = subtract_counts(self.statistics.class_counts, held_out.compute_removed_weights())
        return log_nonnegative(dirichlet.compute_mean(counts + self.class_alpha))

    @cached_property
    def implicit_value_count(self) -> float:
        """The values that encoding adds to a row: its tokens, and the zeros of a narrow sparse factor."""
        posteriors = [
            factor.posterior for factor in self.factors if factor.encoding in self.statistics.by_encoding
        ]
        return self.statistics.words_per_row + sum(
            len(posterior.layout.starts) for posterior in posteriors if posterior.has_column_terms
        )

    # Uncertainty and explanations

    def compute_distribution(self, table: Table) -> ScorePosterior:
        """Return the distribution of the scores, conditioned on the row that is predicted.

        Each draw picks an alternative and a true class by the exact predictive, and updates that class.
        """
        table = table.enable_cache()
        results = [_match_distributions(model.exact, table) for model in self.alternatives or [self]]
        joint, distributions = (np.stack(parts, axis=1) for parts in zip(*results, strict=True))
        return ScorePosterior(centre_distributions(distributions), softmax(joint.reshape(len(table), -1)))

    def predict_with_intervals(self, table: Table, prob: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        proba = require_possible(self.map_scores(table, softmax))
        return proba, self.compute_intervals(table, prob, DEFAULT_DRAW_COUNT, seed)

    def compute_feature_terms(self, table: Table, classes: np.ndarray) -> Iterable[Terms]:
        for factor in self.factors:
            yield Terms.from_cells(
                factor, factor.posterior.list_entries(factor.encoding.encode(table)), classes
            )

    def find_out_of_range(self, table: Table) -> OutOfRange:
        """Return empty masks: the conjugate model has no ranges."""
        mask = np.zeros((len(table), 0), dtype=bool)
        return OutOfRange.from_sources((), mask, mask)

    def _split_residual(self, table: Table, classes: np.ndarray, residual: np.ndarray) -> Remainders:
        return {"(averaging over alpha)": (residual, 0.0)} if self.alternatives else {}

    @property
    def _conjugate(self) -> Model:
        return self

    # The conjugate model as a density

    @property
    def is_proper(self) -> bool:
        """Whether every prior integrates to one."""
        has_proper_class_prior = self.fixed_class_prior is not None or self.class_alpha.all()
        return bool(has_proper_class_prior) and all(factor.posterior.is_proper for factor in self.factors)

    def compute_log_joint(self, table: Table, reducer: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return `map_scores`, with the Jacobian of each factor that takes the logarithm of its values."""
        joint = self.map_scores(table, reducer)
        for factor in self.factors:
            if factor.encoding.takes_logarithms:
                logs = factor.encoding.encode(table) * factor.posterior.is_informative
                joint -= np.nansum(logs, axis=1, keepdims=True)
        return joint

    def compute_label_log_marginal(self) -> float:
        """Return log p(labels), or NaN under an improper prior."""
        counts = self.statistics.class_counts
        if self.fixed_class_prior is not None:
            return float(counts[counts > 0] @ self.log_class_prior[counts > 0])
        return (
            float(dirichlet.compute_log_marginal_likelihood(self.class_alpha, counts)[0])
            if self.class_alpha.all()
            else np.nan
        )

    def compute_feature_log_marginal(self) -> float:
        """Return log p(rows | labels)."""
        total = 0.0
        for factor in self.factors:
            total += factor.posterior.compute_log_marginal_likelihood()
            if factor.encoding.takes_logarithms:
                moments = factor.posterior.statistics
                total -= (moments.weight * moments.mean * factor.posterior.is_informative).sum()
        return float(total)

    def compute_unseen_proportion(self, table: Table, skipped_counts: np.ndarray) -> np.ndarray:
        """Return the proportion of each row's non-missing values and tokens that were unseen in training."""

        def compute_chunk(rows: slice) -> np.ndarray:
            encoded = encode_factors(self.factors, table[rows])
            unseen, known = np.zeros((2, rows.stop - rows.start))
            for factor in self.factors:
                unseen += factor.posterior.count_unseen(encoded[factor.encoding])
                known += factor.posterior.count_known(encoded[factor.encoding])
            return np.minimum(divide_safely(unseen + skipped_counts[rows], unseen + known), 1)

        return map_row_chunks(compute_chunk, table.split_rows(self.implicit_value_count))

    @property
    def nonempty_factors(self) -> list[Factor]:
        """All factors except those of a text with an empty vocabulary."""
        return [factor for factor in self.factors if factor.posterior.layout.size]

    def compute_marginals(self, features: Iterable[Hashable] | None = None) -> list[Factor]:
        """Return the marginals of the columns or words in `features`, or of all that have parameters."""
        factors = self.nonempty_factors
        masks = [factor.posterior.is_informative for factor in factors]
        if features is not None:
            masks = list(map(np.logical_and, masks, _match_features(factors, features), strict=True))
        return [
            factor.compute_marginal(mask) for factor, mask in zip(factors, masks, strict=True) if mask.any()
        ]


def _match_features(factors: list[Factor], features: Iterable[Hashable]) -> list[np.ndarray]:
    """Return a mask for each factor of the features that belong to these columns or words."""
    requested = set(features) if np.iterable(features) and not isinstance(features, str) else {features}
    unmatched = set(requested)
    masks = []
    for factor in factors:
        names = [factor.features]
        if factor.levels is not None and factor.encoding.is_text:
            names.append(factor.levels)
        masks.append(np.any([[name in requested for name in labels] for labels in names], axis=0))
        unmatched = unmatched.difference(*(labels[masks[-1]] for labels in names))
    if unmatched:
        raise ValueError(f"The model has no parameters for {sorted(unmatched, key=str)}.")
    return masks


def _compute_log_mean(logs: list[np.ndarray]) -> np.ndarray:
    return logsumexp(logs, axis=0) - np.log(len(logs))


def _match_distributions(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores, and their distributions (rows, 2, classes, 4) for a false class and the true one."""
    joint = model.compute_scores(table)
    before, after = (
        np.repeat(model.compute_prior_cumulants(updated)[:, None], len(table), axis=1)
        for updated in (False, True)
    )
    for factor in model.factors:
        rows = factor.encoding.encode_cached(table)
        before += factor.posterior.compute_row_cumulants(rows, updated=False)
        after += factor.posterior.compute_row_cumulants(rows, updated=True)
    before[0, joint == -np.inf] = -np.inf
    # An update cannot narrow the normal part of a distribution, which bounds that part before it.
    pair = scores.match_cumulants(before, np.maximum(after[1], 0)), scores.match_cumulants(after)
    return joint, np.stack(pair, axis=1)
