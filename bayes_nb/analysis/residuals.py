"""Posterior predictive checks of conditional independence, for rows whose classes may be unknown.

The statistics are the products of two columns' residuals, summed with the class probabilities as weights.
A misfitted model absorbs a pair's dependence into its other parameters, which hides it from a plain residual.
Each statistic is therefore regressed, across the replicates, on the sufficient statistics of the parameters.
What remains is the efficient score, whose posterior predictive p-value is nearly uniform under the model
(Robins, van der Vaart and Ventura 2000).
"""

from collections.abc import Hashable, Iterable
from itertools import combinations
from math import isqrt, prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import orth
from scipy.special import softmax

from bayes_nb.analysis.replicas import draw_replicates, expand_weights
from bayes_nb.data.columns import to_object_array
from bayes_nb.data.dataset import Dataset
from bayes_nb.model.dependence import DenseRows, FactorColumn, find_patterns, index_columns
from bayes_nb.model.sampled import SampledModel
from bayes_nb.numerics.special import divide_safely

if TYPE_CHECKING:
    import pandas as pd

_REPLICATE_COUNT = 500
_MAX_ROW_COUNT = 5000
_MAX_SIMULATED_VALUE_COUNT = 100_000_000  # replicates × rows × features
_MAX_MOMENT_COUNT = 10_000_000  # replicates × classes × variables²
_MAX_INDICATOR_COUNT = 3  # of one categorical column
_MAX_PATTERN_COUNT = 1024
_SIGNIFICANCE_LEVEL = 0.01
_MIN_RIVAL_INFORMATION = 0.8  # relative to the first pair, for a warning to name a pair as an alternative
_COLUMNS = ["first", "second", "correlation", "residual_correlation", "information", "p_value"]


def check_pairs(model: SampledModel, data: Dataset, seed: int) -> "pd.DataFrame":
    """Return the residual dependence of each undeclared pair of columns, the largest first.

    A p-value is the proportion of replicates in which any pair is as extreme.
    """
    import pandas as pd

    columns = [
        column
        for column in index_columns(model.sampled_factors).values()
        if not column.is_discrete or column.level_count > 1
    ]
    if len(columns) < 2:
        return pd.DataFrame(columns=_COLUMNS)
    rng = np.random.default_rng(seed)
    width = sum(factor.posterior.layout.size for factor in model.sampled_factors)
    max_row_count = min(_MAX_ROW_COUNT, _MAX_SIMULATED_VALUE_COUNT // (_REPLICATE_COUNT * width))
    data = data[expand_weights(data.weights, max_row_count, rng)]
    observed = {factor: factor.encode_dense(data.table) for factor in model.sampled_factors}
    variables = [(column, level) for column in columns for level in _select_levels(column, observed)]
    variables = variables[: isqrt(_MAX_MOMENT_COUNT // (_REPLICATE_COUNT * len(model.classes)))]
    moments = _compute_moments(model, data, variables, rng)
    correlations = np.pad(pd.DataFrame(_compute_variables(variables, observed)).corr(), (1, 0))

    indices: dict[Hashable, list[int]] = {}  # in `moments`, whose index 0 is the constant
    for index, (column, _) in enumerate(variables, 1):
        indices.setdefault(column.name, []).append(index)
    products = {
        (first, second): moments[..., indices[first], :][..., indices[second]].reshape(len(moments), -1)
        for first, second in combinations(indices, 2)
    }
    declared = [
        products.pop(pair)
        for names in model.draws.dependent_columns
        for pair in combinations(names, 2)
        if pair in products
    ]
    basis = _compute_basis(np.hstack([moments[:, :, 0].reshape(len(moments), -1), *declared]))
    results = []
    max_scores = np.full(_REPLICATE_COUNT, -np.inf)
    for (first, second), values in products.items():
        statistics, dof, sign = _compute_score_statistics(values, basis)
        scores = (np.cbrt(statistics / dof) - 1 + 2 / (9 * dof)) * np.sqrt(4.5 * dof)  # Wilson-Hilferty
        max_scores = np.maximum(max_scores, scores[1:])
        correlation = max(correlations[np.ix_(indices[first], indices[second])].flat, key=abs)
        residual = np.sqrt(max(statistics[0] - dof, 0) / len(data))
        results.append((first, second, correlation, sign * residual, residual**2 / 2, scores[0]))
    # Pairs that the data cannot distinguish have equal scores. The more correlated one comes first.
    results.sort(key=lambda result: (-round(result[-1], 4), -abs(np.nan_to_num(result[2]))))
    table = pd.DataFrame(results, columns=_COLUMNS, dtype=object).astype(dict.fromkeys(_COLUMNS[2:], float))
    table["p_value"] = [(1 + (max_scores >= score).sum()) / len(moments) for score in table["p_value"]]
    return table


def format_dependence_warning(model: SampledModel, table: "pd.DataFrame") -> str | None:
    """Return a message with the first pair of `check_pairs` and its remedy, if it is significant."""
    table = table[table["p_value"] <= _SIGNIFICANCE_LEVEL]
    if table.empty:
        return None
    table = table[table["information"] >= _MIN_RIVAL_INFORMATION * table["information"].iloc[0]]
    pair, *rivals = zip(table["first"], table["second"], strict=True)
    columns = index_columns(model.sampled_factors)
    remedy = f"dependent_features={[*model.draws.dependent_columns, pair]}"
    if not all(columns[name].is_discrete for name in pair):
        remedy = f"both binned into categories and {remedy}"
    message = (
        f"The columns {pair[0]!r} and {pair[1]!r} depend on each other within a class (posterior predictive "
        f"p = {table['p_value'].iloc[0]:.3f}), so estimates may be biased and intervals too narrow. "
        f"Drop one of them, or refit with {remedy}."
    )
    if rivals:
        message += (
            f" Dependence of {' or '.join(map(repr, rivals[:3]))} explains the data about as well, so choose "
            "by what the columns have in common."
        )
    return message + " check_independence() lists the pairs."


def _select_levels(column: FactorColumn, observed: DenseRows) -> list[int | None]:
    """Return the levels that get an indicator: the most frequent ones. None stands for a number."""
    if not column.is_discrete:
        return [None]
    values = column.get_values(observed)
    counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=column.level_count)
    if len(counts) == 2:
        return [1]
    return np.argsort(-counts, kind="stable")[: min(_MAX_INDICATOR_COUNT, len(counts) - 1)].tolist()


def _compute_variables(variables: list[tuple[FactorColumn, int | None]], rows: DenseRows) -> np.ndarray:
    """Return each number or indicator, (..., variables), with NaN for a missing value."""
    decoded = {factor: factor.posterior.decode_values(values) for factor, values in rows.items()}
    arrays = []
    for column, level in variables:
        values = decoded[column.factor][..., column.index]
        arrays.append(values if level is None else np.where(np.isnan(values), np.nan, values == level))
    return np.stack(arrays, axis=-1)


def _compute_moments(
    model: SampledModel,
    data: Dataset,
    variables: list[tuple[FactorColumn, int | None]],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return Σ p(class | row) r rᵀ for r = (1, residuals), (1 + replicates, classes, 1 + variables, same).

    The first is of the observed rows. Class probabilities are those at the posterior mean, and residuals are
    about the mean of the replicates in each site and class.
    """
    means = {name: values.mean(axis=(0, 1), keepdims=True) for name, values in model.draws.variables.items()}
    plug_in = model.replace_variables(means)
    label_terms = plug_in.label_log_likelihood[0, data.labels]
    class_count = len(model.classes)
    centres: dict[int, np.ndarray] = {}
    moments = np.zeros((1 + _REPLICATE_COUNT, class_count, 1 + len(variables), 1 + len(variables)))
    for batch, replicates in draw_replicates(model, data, _REPLICATE_COUNT, rng):
        rows = {f: np.concatenate([batch.rows[f][None], drawn]) for f, drawn in replicates.items()}
        flat = {factor: array.reshape(-1, array.shape[-1]) for factor, array in rows.items()}
        log_joint = plug_in.get_site_parameters(batch.site).compute_log_joint(flat)
        proba = softmax(log_joint.reshape(len(moments), -1, class_count) + label_terms[batch.indices], axis=2)
        values = _compute_variables(variables, rows)
        if batch.site not in centres:
            sums = (
                np.tensordot(proba, array, ((0, 1), (0, 1)))
                for array in (np.nan_to_num(values), ~np.isnan(values))
            )
            centres[batch.site] = divide_safely(*sums)
        for k, centre in enumerate(centres[batch.site]):
            residuals = np.insert(np.nan_to_num(values - centre), 0, 1, axis=2)
            moments[:, k] += (proba[..., k, None] * residuals).swapaxes(1, 2) @ residuals
    # Numbers are standardized in each replicate, so that overdispersion is not mistaken for dependence.
    variances = divide_safely(np.diagonal(moments, axis1=2, axis2=3), moments[:, :, 0, :1])
    is_number = np.array([False, *(level is None for _, level in variables)])
    scales = np.sqrt(np.where(is_number & (variances > 0), variances, 1))
    return moments / (scales[..., None] * scales[..., None, :])


def _compute_basis(statistics: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the constant and `statistics`, (replicates, statistics).

    With many columns the classes are nearly known and the statistics absorb little, so they are omitted.
    """
    centred = statistics - statistics.mean(axis=0)
    if centred.shape[1] > len(centred) // 4:
        centred = centred[:, :0]
    return orth(np.column_stack([np.ones(len(centred)), centred]), rcond=1e-9)


def _compute_score_statistics(values: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, int, float]:
    """Return each row's leave-one-out squared Mahalanobis distance after regressing `values` on `basis`.

    Also return the degrees of freedom, at least 1, and the sign of the first row's total residual.
    """
    residuals = values - basis @ (basis.T @ values)
    vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
    vectors = vectors[:, singular_values > 1e-7 * max(np.linalg.norm(values), 1)]
    leverage = (vectors**2).sum(axis=1)
    remainder = np.maximum(1 - leverage - (basis**2).sum(axis=1), 1e-12)
    residual_dof = max(len(values) - basis.shape[1] - vectors.shape[1], 1)
    return residual_dof * leverage / remainder, max(vectors.shape[1], 1), np.sign(residuals[0].sum())


def compare_patterns(
    model: SampledModel, data: Dataset, features: Iterable[Hashable] | None, prob: float, seed: int
) -> "pd.DataFrame":
    """Return the observed and replicated count of each combination of levels, the most frequent first."""
    import pandas as pd

    columns = [column for column in index_columns(model.sampled_factors).values() if column.is_discrete]
    if features is not None:
        selected = index_columns(model.compute_marginals(features))
        columns = [column for column in columns if column.name in selected]
    if not columns or prod(column.level_count for column in columns) > _MAX_PATTERN_COUNT:
        raise ValueError(
            f"compare_patterns needs binary or categorical columns with at most {_MAX_PATTERN_COUNT:,} "
            f"combinations of levels, got {len(columns)} such columns. Select some with features=[...]."
        )
    rng = np.random.default_rng(seed)
    if data.weights.sum() > (max_count := _MAX_SIMULATED_VALUE_COUNT // _REPLICATE_COUNT):
        raise ValueError(f"compare_patterns takes at most {max_count:,} observations. Pass a sample as X.")
    data = data[expand_weights(data.weights, max_count, rng)]
    shape = [column.level_count + 1 for column in columns]
    counts = np.zeros((1 + _REPLICATE_COUNT, prod(shape)), dtype=np.int32)
    for batch, replicates in draw_replicates(model, data, _REPLICATE_COUNT, rng):
        patterns = np.vstack([find_patterns(columns, batch.rows), find_patterns(columns, replicates)])
        np.add.at(counts, (np.arange(len(counts))[:, None], patterns), 1)
    patterns = np.flatnonzero(counts.any(axis=0))
    observed = counts[0, patterns]
    replicated = counts[1:, patterns]
    levels = map(_decode_levels, columns, np.unravel_index(patterns, shape), strict=True)
    lower, upper = np.quantile(replicated, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    tail_count = np.minimum((replicated <= observed).sum(axis=0), (replicated >= observed).sum(axis=0))
    table = pd.DataFrame(
        {"observed": observed, "expected": replicated.mean(axis=0), "lower": lower, "upper": upper},
        pd.MultiIndex.from_arrays(list(levels), names=[column.name for column in columns]),
    )
    table["p_value"] = np.minimum(2 * (1 + tail_count) / len(counts), 1)
    return table.sort_values(["observed", "expected"], ascending=False)


def _decode_levels(column: FactorColumn, codes: np.ndarray) -> Any:
    levels = column.factor.levels
    return to_object_array([*([False, True] if levels is None else levels[column.feature_indices]), None])[
        codes
    ]
