"""The design of the hierarchical multinomial logit.

logits = log prior + Σ t · scores + features @ β        t ≥ 0        β[feature] ~ Normal(0, τ²[group])
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_nb.data.table import CHUNK_SIZE
from bayes_nb.numerics.rows import SparseRows, multiply_rows
from bayes_nb.numerics.threads import map_row_chunks, split_row_range


class DocumentSpan(NamedTuple):
    """The indices of one document's temperatures, of its tokens, and of their variance."""

    temperatures: slice
    tokens: slice
    group: int


@dataclass(frozen=True, eq=False)
class LogitProblem:
    """Weighted `targets` (rows, classes), and what the parameters multiply.

    `scores` are (temperatures, rows, classes). The rows of β are for the dense `features`, of which the first
    is the offset's, and then for the sparse `tokens`. `groups` maps each to its τ², `blocks` maps each group
    to its block, and `block_variances` are the blocks' prior scales. Group 0, the offset's, is not learned.
    """

    targets: np.ndarray
    log_prior: np.ndarray
    scores: np.ndarray
    temperature_sd: np.ndarray
    features: np.ndarray
    tokens: sparse.csr_array
    groups: np.ndarray
    blocks: np.ndarray
    block_variances: np.ndarray
    documents: tuple[DocumentSpan, ...] = ()

    @cached_property
    def weights(self) -> np.ndarray:
        return self.targets.sum(axis=1)

    @cached_property
    def token_rows(self) -> tuple[SparseRows, SparseRows]:
        """`tokens`, and its transpose."""
        return _convert_matrix(self.tokens), _convert_matrix(self.tokens.T.tocsr())

    @cached_property
    def squared_token_rows(self) -> list[SparseRows]:
        return [SparseRows(rows.indptr, rows.indices, rows.values**2) for rows in self.token_rows]

    def split_parameters(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of t and β in a parameter vector."""
        return vector[: len(self.scores)], vector[len(self.scores) :].reshape(-1, len(self.log_prior))

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """Return the logits that a parameter vector adds, (rows, classes)."""
        temperatures, coefficients = self.split_parameters(vector)
        dense_count = self.features.shape[1]
        logits = multiply_contrasts(self.features, coefficients[:dense_count])
        logits += (temperatures @ self.scores.reshape(len(temperatures), logits.size)).reshape(logits.shape)
        if self.tokens.nnz:
            logits += _multiply_sparse(self.token_rows[0], coefficients[dense_count:])
        return logits

    def multiply_transposed(self, residuals: np.ndarray) -> np.ndarray:
        """Apply the transpose of `multiply` to `residuals` that sum to zero in each row."""
        parts = [
            self.scores.reshape(len(self.scores), residuals.size) @ residuals.ravel(),
            multiply_contrasts(self.features.T, residuals).ravel(),
        ]
        if self.tokens.shape[1]:
            parts.append(_multiply_sparse(self.token_rows[1], residuals).ravel())
        return np.concatenate(parts)


def _convert_matrix(matrix: sparse.csr_array) -> SparseRows:
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def _multiply_sparse(rows: SparseRows, values: np.ndarray) -> np.ndarray:
    """Return rows @ values, in threads if that is enough work."""
    work = len(rows.values) * values.shape[1] / (16 * CHUNK_SIZE)
    return map_row_chunks(
        lambda chunk: multiply_rows(rows[chunk], values), split_row_range(len(rows), work / len(rows))
    )


def multiply_contrasts(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return matrix @ values. Each row of `values` sums to zero, so the last column follows from the rest."""
    product = np.empty((len(matrix), values.shape[1]))
    product[:, :-1] = matrix @ np.ascontiguousarray(values[:, :-1], dtype=matrix.dtype)
    product[:, -1] = product[:, :-1] @ np.full(values.shape[1] - 1, -1.0)
    return product
