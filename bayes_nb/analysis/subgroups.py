"""Class proportions by subgroup, from out-of-sample probabilities and a random sample of labels.

The labelled rows are counted. The others are predicted by a hierarchical logit, fitted to the labelled rows:

    p(class k | row i of subgroup g) ∝ exp(a_gk + t_g · s_ik)
    a_gk ~ Normal(b_k + f_k(g), τ²),    t_g ~ Normal(t, `_LOCAL_SLOPE_SD`²)

s is the model's log probability. f is zero, or a random walk if the subgroups are ordered. A subgroup's own
labels override the model as they accumulate, so the model need not be correct. The posterior is a mixture of
Laplace approximations, one for each τ and each scale of f.
"""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from bayes_nb.analysis.prevalence import compute_interval
from bayes_nb.data.dataset import Dataset
from bayes_nb.data.design import compute_effective_sizes
from bayes_nb.numerics.rows import sum_by_index
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import divide_safely
from bayes_nb.numerics.threads import single_blas_thread

if TYPE_CHECKING:
    import pandas as pd

_MAX_SUBGROUP_COUNT = 2000
_MAX_CLASS_COUNT = 200
_MAX_PROPORTION_COUNT = 10_000
_YEAR_PREFIX = re.compile(r"(1[5-9]|20)\d\d(?!\d)")
_DRAW_COUNT = 2000
_MAX_STEP_COUNT = 100
_TOLERANCE = 1e-3
_PROBABILITY_FLOOR = 0.01  # bounds the leverage of an overconfident model's scores
_MAX_FREQUENCY = 8  # of the random walk, in half cycles
# The priors, chosen on the tuning sets of benchmarks/prevalence.py. τ stays away from zero, since a model
# fitted to the same labels absorbs their noise in each subgroup, which its residuals then do not show.
_OFFSET_SDS = 0.4, 0.8, 1.6
_TREND_SDS = 0.0, 2.0
_INTERCEPT_SD = 2.0
_SLOPE_SD = 0.5
_LOCAL_SLOPE_SD = 0.3


@dataclass(frozen=True)
class _Rows:
    """Rows in the order of their `subgroups`, with their `scores` s."""

    scores: np.ndarray
    subgroups: np.ndarray
    weights: np.ndarray

    def compute_logits(self, parameters: np.ndarray) -> np.ndarray:
        """`parameters` is (subgroups, classes + 1): the offsets a, then the slope t."""
        return parameters[self.subgroups, :-1] + parameters[self.subgroups, -1:] * self.scores

    def sum_statistics(self, proba: np.ndarray, subgroup_count: int) -> np.ndarray:
        """Return the sufficient statistics of the parameters, if the labels were `proba`."""
        return sum_by_index(
            self.subgroups, self._append_mean_score(proba) * self.weights[:, None], subgroup_count
        )

    def compute_moments(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected sufficient statistics, and their Jacobian, which is the Fisher information."""
        subgroup_count, size = parameters.shape
        proba = softmax(self.compute_logits(parameters))
        expected = self.sum_statistics(proba, subgroup_count)
        squares = expected[:, :, None] * np.eye(size)
        squares[:, -1] = squares[:, :, -1] = self.sum_statistics(proba * self.scores, subgroup_count)
        roots = self._append_mean_score(proba) * np.sqrt(self.weights)[:, None]
        blocks = np.split(roots, np.searchsorted(self.subgroups, np.arange(1, subgroup_count)))
        return expected, squares - np.stack([block.T @ block for block in blocks])

    def _append_mean_score(self, proba: np.ndarray) -> np.ndarray:
        return np.column_stack([proba, np.einsum("ik,ik->i", proba, self.scores)])


class _Posterior(NamedTuple):
    """The Laplace approximation given τ."""

    mode: np.ndarray
    local_covariance: np.ndarray  # of each subgroup's parameters, given the shared ones
    loadings: np.ndarray  # of those parameters on the shared ones, which are whitened
    log_marginal: float

    def draw_deviations(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws of the parameters less their mode, (subgroups, parameters, draws)."""
        local = np.linalg.cholesky(self.local_covariance) @ rng.normal(size=(*self.mode.shape, draw_count))
        return local + self.loadings @ rng.normal(size=(self.loadings.shape[2], draw_count))


def read_series(values: Any, name: str, row_count: int) -> "pd.Series":
    """Return the argument `name` as a Series of `row_count` values, which may be missing."""
    import pandas as pd

    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    if isinstance(values, str) or getattr(values, "ndim", 1) != 1 or not np.iterable(values):
        raise ValueError(f"{name} must be one-dimensional, with a value for each row of X.")
    if len(series := pd.Series(values)) != row_count:
        raise ValueError(
            f"{name} needs a value for each of the {row_count} rows of X, but has {len(series)}."
        )
    return series


def are_ordered(subgroups: "pd.Index") -> bool:
    """Return True if the sorted `subgroups` are three or more numbers, times or ordered categories."""
    if len(subgroups) < 3 or getattr(subgroups, "ordered", False):
        return len(subgroups) >= 3
    values = subgroups.tolist()
    if all(isinstance(value, str) for value in values):  # such as 2024Q1 or 2024-03
        return values == sorted(values) and all(map(_YEAR_PREFIX.match, values))
    return not any(isinstance(value, str | tuple) for value in values)


def check_size(subgroup_count: int, class_count: int) -> None:
    if subgroup_count > _MAX_SUBGROUP_COUNT:
        raise ValueError(
            f"by has {subgroup_count:,} distinct values; the limit is {_MAX_SUBGROUP_COUNT:,}. Bin it."
        )
    if class_count > _MAX_CLASS_COUNT or subgroup_count * class_count > _MAX_PROPORTION_COUNT:
        raise ValueError(
            f"With y, the limits are {_MAX_CLASS_COUNT} classes and {_MAX_PROPORTION_COUNT:,} proportions, "
            f"but there are {class_count:,} classes in {subgroup_count:,} subgroup(s). Merge some."
        )


@single_blas_thread
def estimate_subgroups(
    proba: np.ndarray,
    corpus: Dataset,
    units: np.ndarray,
    labels: np.ndarray,
    is_ordered: bool,
    prob: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the proportions with their bounds, (3, subgroups, classes), and (draws, subgroups, classes).

    The classes of `corpus` are the subgroups, and `units` the weights of its independent observations.
    `labels` index the columns of `proba`, and are -1 where missing.
    """
    subgroup_count = len(corpus.classes)
    order = np.argsort(corpus.labels, kind="stable")
    labelled = order[labels[order] >= 0]
    unlabelled = order[labels[order] < 0]
    sample = corpus[labelled]
    rest = corpus[unlabelled]
    scores = np.log(proba + _PROBABILITY_FLOOR)

    targets = np.eye(proba.shape[1])[labels[labelled]]
    sample_sizes = compute_effective_sizes(sample, units[labelled], targets - proba[labelled])
    training = _Rows(scores[labelled], sample.labels, sample.scale_weights(sample_sizes).weights)
    posteriors = [
        _fit_logit(training, targets, _build_basis(subgroup_count, trend_sd), offset_sd)
        for offset_sd in _OFFSET_SDS
        for trend_sd in (_TREND_SDS if is_ordered else [0.0])
    ]

    # Only labels show the design effect of groups, so that of the labelled rows serves for the rest.
    group_effect = _compute_kish_sizes(sample, units[labelled]).sum() / sample_sizes.sum()
    rest_sizes = _compute_kish_sizes(rest, units[unlabelled]) / group_effect
    rows = _Rows(scores[unlabelled], rest.labels, rest.scale_weights(np.ones(subgroup_count)).weights)
    estimate, draws = _predict_proportions(posteriors, rows, rest_sizes, np.random.default_rng(seed))

    totals = corpus.class_counts[:, None]
    known = sum_by_index(sample.labels, targets * sample.weights[:, None], subgroup_count) / totals
    unknown = rest.class_counts[:, None] / totals
    lower, upper = compute_interval(draws, prob)
    summary = np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)])
    return np.minimum(known + unknown * summary, 1), known + unknown * draws


def _compute_kish_sizes(data: Dataset, units: np.ndarray) -> np.ndarray:
    return compute_effective_sizes(replace(data, groups=None), units, np.empty(0))


def _predict_proportions(
    posteriors: list[_Posterior], rows: _Rows, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return an estimate and draws of the proportions among `rows`, of effective `sizes` by subgroup."""
    mixture = softmax(np.array([[posterior.log_marginal for posterior in posteriors]]))[0]
    estimates = []
    draws = []
    for posterior, draw_count in zip(posteriors, rng.multinomial(_DRAW_COUNT, mixture), strict=True):
        expected, jacobian = rows.compute_moments(posterior.mode)
        means = np.maximum(expected[:, :-1], 1e-100)
        estimates.append(means)
        # The log proportions are nearly linear in the parameters, so a draw needs no pass over the rows.
        shifts = jacobian[:, :-1] / means[..., None] @ posterior.draw_deviations(draw_count, rng)
        rates = softmax(np.log(means)[..., None] + shifts).transpose(2, 0, 1)
        # Labels vary about those rates less than multinomial ones do, if the rows' probabilities differ.
        variance = np.trace(jacobian[:, :-1, :-1], axis1=1, axis2=2)
        trial_counts = divide_safely(sizes * (1 - (means**2).sum(axis=1)), variance).round().clip(1, 1e15)
        draws.append(rng.multinomial(trial_counts.astype(np.int64), rates) / trial_counts[:, None])
    return np.average(estimates, axis=0, weights=mixture), np.concatenate(draws)


def _build_basis(subgroup_count: int, trend_sd: float) -> np.ndarray:
    """Return the intercept and the leading eigenvectors of a random walk, each times its prior SD."""
    frequencies = np.arange(1, min(subgroup_count, _MAX_FREQUENCY + 1) if trend_sd else 1)
    angles = np.pi * np.outer((np.arange(subgroup_count) + 0.5) / subgroup_count, frequencies)
    return np.column_stack([np.full(subgroup_count, _INTERCEPT_SD), trend_sd * np.cos(angles) / frequencies])


def _fit_logit(rows: _Rows, targets: np.ndarray, basis: np.ndarray, offset_sd: float) -> _Posterior:
    """Find the mode by Newton's method, with each subgroup's parameters eliminated by a Schur complement."""
    subgroup_count = len(basis)
    class_count = targets.shape[1]
    # From the shared parameters, whose prior covariance is the identity, to the prior means of (a, t).
    design = np.pad(np.kron(basis[:, None], np.eye(class_count)), [(0, 0), (0, 1), (0, 1)])
    design[:, -1, -1] = _SLOPE_SD
    shared_mean = np.append(np.zeros(design.shape[2] - 1), 1 / _SLOPE_SD)
    local_precision = np.append(np.full(class_count, offset_sd), _LOCAL_SLOPE_SD) ** -2
    coupling = local_precision[:, None] * design
    observed = rows.sum_statistics(targets, subgroup_count)

    def compute_log_density(local: np.ndarray, shared: np.ndarray) -> float:
        penalty = ((local - design @ shared) ** 2 @ local_precision).sum()
        penalty += ((shared - shared_mean) ** 2).sum()
        return (
            rows.weights @ (targets * log_softmax(rows.compute_logits(local), axis=1)).sum(axis=1)
            - penalty / 2
        )

    shared = shared_mean
    local = design @ shared
    log_density = compute_log_density(local, shared)
    for _ in range(_MAX_STEP_COUNT):
        expected, information = rows.compute_moments(local)
        covariance = np.linalg.inv(information + np.diag(local_precision))
        gain = covariance @ coupling
        linear = observed - expected + np.matvec(information, local)
        precision = np.eye(len(shared)) + np.tensordot(coupling, design - gain, ([0, 1], [0, 1]))
        solution = np.linalg.solve(precision, shared_mean + np.tensordot(linear, gain))
        shared_step = solution - shared
        local_step = np.matvec(covariance, linear) + gain @ solution - local
        for step_size in 0.5 ** np.arange(30):
            candidate = local + step_size * local_step, shared + step_size * shared_step
            if (improvement := compute_log_density(*candidate) - log_density) > -_TOLERANCE:
                break
        local, shared = candidate
        log_density += improvement
        if improvement < _TOLERANCE:
            break
    log_volume = np.linalg.slogdet(covariance * local_precision)[1].sum() - np.linalg.slogdet(precision)[1]
    loadings = gain @ np.linalg.cholesky(np.linalg.inv(precision))
    return _Posterior(local, covariance, loadings, log_density + log_volume / 2)
