"""New rows drawn from the model, in the format of the training rows."""

from typing import Any

import numpy as np
from scipy import sparse

from bayes_nb.data.columns import is_number
from bayes_nb.families import FAMILIES
from bayes_nb.fit import Fit
from bayes_nb.mcmc.posterior import (
    MAX_SAMPLED_VALUE_COUNT,
    draw_class_proportions,
    draw_parameters,
    require_proper_prior,
)
from bayes_nb.model.factor import Factor
from bayes_nb.model.uncertainty import check_draws
from bayes_nb.numerics.rows import Rows, SparseRows


def draw_rows(
    fit: Fit,
    factor: Factor,
    labels: np.ndarray,
    lengths: np.ndarray,
    alphas: np.ndarray | None,
    prior: bool,
    rng: np.random.Generator,
) -> Rows:
    """Return encoded rows from one draw of the parameters. `alphas` is one draw of a hierarchical alpha."""
    posterior = factor.posterior.drop_data() if prior else factor.posterior
    scales = None if alphas is None else alphas / fit.hyperparameters.alpha
    return posterior.simulate_rows(draw_parameters(posterior, rng, 1, scales), labels, lengths, rng)


def simulate_rows(
    fit: Fit, row_count: int, prior: bool, length: float | None, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    """Return rows and their labels, from the prior or the posterior predictive."""
    statistics = fit.statistics
    is_sparse = (
        statistics.names is None
        and fit.column_types in FAMILIES
        and FAMILIES[str(fit.column_types)].has_length
    )
    check_draws(row_count, np.dtype(float).itemsize * (1 if is_sparse else statistics.width), "n_rows")
    if prior:
        require_proper_prior(fit.density.nonempty_factors, "Simulating from the prior")
    labels = rng.choice(
        len(statistics.classes), row_count, p=draw_class_proportions(fit.density, rng, 1, prior)[0]
    )
    alphas = fit.draw_alphas(rng, 1, prior)
    columns: dict[int, np.ndarray] = {}
    for factor in fit.density.nonempty_factors:
        lengths = _draw_lengths(fit, factor, row_count, length, rng)
        rows = draw_rows(fit, factor, labels, lengths, alphas, prior, rng)
        if is_sparse and isinstance(rows, SparseRows):
            matrix = sparse.csr_array((rows.values, rows.indices, rows.indptr), (row_count, statistics.width))
            return matrix, statistics.classes[labels]
        encoding = factor.encoding
        for j, values in zip(encoding.columns.tolist(), encoding.decode(rows, rng).T, strict=True):
            columns[j] = encoding.combine_draws(values, columns[j]) if j in columns else values
    return _assemble_table(fit, columns, row_count), statistics.classes[labels]


def _draw_lengths(
    fit: Fit, factor: Factor, row_count: int, length: float | None, rng: np.random.Generator
) -> np.ndarray:
    if not factor.family.has_length:
        return np.zeros(row_count, dtype=int)
    if length is None:
        length = factor.posterior.statistics.counts.sum() / fit.statistics.class_counts.sum()
    if not (is_number(length) and 0 <= length * row_count <= MAX_SAMPLED_VALUE_COUNT):
        raise ValueError(
            f"length must be from 0 up to {MAX_SAMPLED_VALUE_COUNT:,} words in all, but is {length}."
        )
    return rng.poisson(length, row_count)


def _assemble_table(fit: Fit, columns: dict[int, np.ndarray], row_count: int) -> Any:
    """Return a frame, array or list of texts, like the training rows. An ignored column is missing."""
    import pandas as pd

    statistics = fit.statistics
    missing = np.full(row_count, None)
    if statistics.get_column_name(0) is None:
        return columns.get(0, np.full(row_count, "")).tolist()
    table = pd.DataFrame({j: columns.get(j, missing) for j in range(statistics.width)}).infer_objects()
    return table.to_numpy() if statistics.names is None else table.set_axis(list(statistics.names), axis=1)
