"""Effects under the model's own prior, from its conjugate posterior or its MCMC draws.

These are the log ratios of smoothed probabilities that the model's scores sum. `of` holds a class index for
each feature, and a summary is as in `effects.py`.
"""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from bayes_nb.families import Posterior
from bayes_nb.model.factor import Factor
from bayes_nb.model.sampled import SampledModel, convert_to_parameters
from bayes_nb.numerics import scores
from bayes_nb.numerics.threads import map_in_threads, map_row_chunks

_DRAW_COUNT = 2048
_CHUNK_SIZE = 64  # features


def summarize_posterior(
    posterior: Posterior, of: np.ndarray, against: int | None, prob: float, seed: int
) -> np.ndarray:
    """Return the summary of each feature's effect; NaN where `of` is -1."""
    summary = np.full((4, len(of)), np.nan)
    variates = scores.create_noise(2, _DRAW_COUNT, seed)

    def summarize_class(k: int) -> None:
        others = _list_other_classes(k, against, posterior.statistics.shape[0])
        mask = of == k
        subset, indices = (
            (posterior, np.arange(len(mask))) if mask.all() else posterior.compute_marginal(mask)
        )
        summary[:, mask] = _summarize_pair(
            subset.pool_classes([[k], others]), indices[mask], prob, variates
        ).T

    map_in_threads(summarize_class, np.unique(of[of >= 0]).tolist())
    return summary


def summarize_draws(
    model: SampledModel, factor: Factor, of: np.ndarray, against: int | None, prob: float
) -> np.ndarray:
    """Return the summary of each feature's effect over the model's draws.

    The estimate compares the posterior means. The other classes are mixed in proportion to their priors.
    """
    summary = np.tile([[0], [0], [0], [0.5]], len(of))  # remains for a feature without parameters
    features = np.flatnonzero(factor.posterior.is_informative)
    for sampled in model.sampled_factors:
        if sampled.name != factor.name:
            continue
        variables = model.get_variables(sampled)
        for k in np.unique(of[features]).tolist():
            others = _list_other_classes(k, against, len(model.classes))
            mixing = np.zeros((2, len(model.classes)))
            mixing[0, k] = 1
            mixing[1, others] = np.exp(model.log_class_prior[others]) + 1e-300
            mixing /= mixing.sum(axis=1, keepdims=True)
            pair = {name: mixing @ draws for name, draws in variables.items()}
            pair = {
                name: np.vstack([draws.mean(axis=0, keepdims=True), draws]) for name, draws in pair.items()
            }
            values = next(iter(convert_to_parameters(sampled, pair).values()))
            differences = (values[:, 0] - values[:, 1]) * sampled.posterior.pool_classes(
                [[k], others]
            ).effect_unit
            mask = of[features] == k
            draws = differences[1:].T.copy()
            summary[:, features[mask]] = _summarize_differences(differences[0], draws, prob)[mask].T
    return summary


def _list_other_classes(of: int, against: int | None, class_count: int) -> list[int]:
    return [k for k in range(class_count) if k != of] if against is None else [against]


def _summarize_differences(estimate: np.ndarray, draws: np.ndarray, prob: float) -> np.ndarray:
    """Return the transposed summary of `draws`, (features, draws)."""
    with np.errstate(invalid="ignore"):  # an infinite draw times a sign of zero
        agreement = (draws * np.sign(estimate)[:, None] > 0).mean(axis=1)
    p_sign = np.select([np.isnan(estimate), estimate == 0], [np.nan, 0.5], agreement)
    return np.column_stack([estimate, scores.compute_tail_quantiles(draws, prob), p_sign])


def _summarize_pair(
    posterior: Posterior, features: np.ndarray, prob: float, variates: scores.Noise
) -> np.ndarray:
    """Return the transposed summary of the first of two classes against the second."""
    representatives, inverse = _deduplicate_features(posterior, features)

    def summarize_chunk(chunk: slice) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # without smoothing, a feature may be impossible in both classes
            estimate, draws = posterior.draw_effects(features[representatives[chunk]], variates)
            return _summarize_differences(estimate[:, 0] - estimate[:, 1], draws[:, 0] - draws[:, 1], prob)

    size = len(representatives)
    chunks = [slice(start, min(start + _CHUNK_SIZE, size)) for start in range(0, size, _CHUNK_SIZE)]
    return map_row_chunks(summarize_chunk, chunks)[inverse]


def _deduplicate_features(posterior: Posterior, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct posterior, and the inverse. Most words are duplicates."""
    import pandas as pd

    parameters = [
        values[:, features] for values in (*posterior.statistics, *posterior.prior) if values.shape[1] > 1
    ]
    key = pd.DataFrame(np.vstack([*parameters, posterior.layout.column_indices[features]]).T)
    return np.unique(pd.util.hash_pandas_object(key, index=False), return_index=True, return_inverse=True)[1:]


def compute_dependence(factors: list[Factor]) -> list[np.ndarray]:
    """Return the probability that each feature's column or word depends on the class, at even prior odds."""
    by_column: dict[int, float] = defaultdict(float)  # a lognormal column is in two factors
    for factor in factors:
        if not factor.encoding.is_text:
            log_factors = _compute_log_bayes_factors(factor)
            for j, log_factor in zip(factor.encoding.columns.tolist(), log_factors, strict=True):
                by_column[j] += log_factor
    return [
        expit(
            _compute_log_bayes_factors(factor)
            if factor.encoding.is_text
            else [by_column[j] for j in factor.encoding.get_feature_columns().tolist()]
        )
        for factor in factors
    ]


def _compute_log_bayes_factors(factor: Factor) -> np.ndarray:
    """Return each column's or word's log Bayes factor for class-specific against shared parameters."""
    posterior = factor.posterior
    if not posterior.is_proper:
        size = posterior.layout.size if factor.encoding.is_text else len(factor.encoding.columns)
        return np.full(size, np.nan)
    pooled = posterior.pool_classes([list(range(posterior.statistics.shape[0]))])
    return posterior.compute_column_log_marginals().sum(axis=0) - pooled.compute_column_log_marginals()[0]
