"""The posterior mode of the hierarchical multinomial logit, and Laplace's approximation around it.

Newton steps by conjugate gradients alternate with MacKay's (1992) fixed-point updates of τ². The Hessian is
approximated by giving each row one curvature for all classes, which is exact for two.
"""

import numpy as np

from bayes_nb.calibration.constants import (
    BLOCK_PRIOR_DF,
    CLASS_DISCOUNT,
    COLUMN_PRIOR_DF,
    ROUND_COUNT,
    SOLVER_TOLERANCE,
    TEMPERATURE_MEAN,
)
from bayes_nb.calibration.curvature import DenseCurvature
from bayes_nb.calibration.logit import DocumentSpan, LogitProblem, multiply_contrasts
from bayes_nb.numerics.compiled import kernel
from bayes_nb.numerics.rows import multiply_rows
from bayes_nb.numerics.softmax import log_softmax, softmax


class LogitFit:
    """The iterates of one problem. After `solve` they are the mode, with its approximate covariance.

    Tokens are too many for a matrix, so their posterior is approximated by independent normals whose
    variances are consistent with the rows' (Obuchi and Kabashima 2017).
    """

    def __init__(self, problem: LogitProblem) -> None:
        self.problem = problem
        self.class_count = len(problem.log_prior)
        self.dense_count = problem.features.shape[1]
        self.vector = np.zeros(len(problem.scores) + len(problem.groups) * self.class_count)
        self.temperatures, self.coefficients = problem.split_parameters(self.vector)
        self.logits = np.tile(problem.log_prior, (len(problem.targets), 1))
        self.block_variances = problem.block_variances
        self.group_variances = problem.block_variances[problem.blocks]
        self.token_variances = self.prior_variances[self.dense_count :]
        self._single_features = problem.features.astype(np.float32, copy=False)

    @property
    def prior_variances(self) -> np.ndarray:
        return self.group_variances[self.problem.groups]

    def solve(self) -> LogitFit:
        for index in range(ROUND_COUNT):
            self._update_curvature()
            if not self._take_newton_step() and index > 1:
                break
            if 0 < index < ROUND_COUNT - 1:
                self._update_variances()
        return self

    def compute_loss(self, vector: np.ndarray, logits: np.ndarray) -> float:
        """Return the negative log posterior, given τ²."""
        temperatures, coefficients = self.problem.split_parameters(vector)
        penalty = np.einsum("fk,fk,f->", coefficients, coefficients, 1 / self.prior_variances)
        penalty += (((temperatures - TEMPERATURE_MEAN) / self.problem.temperature_sd) ** 2).sum()
        return penalty / 2 - np.vdot(self.problem.targets, log_softmax(logits))

    def compute_document_logits(self, span: DocumentSpan) -> tuple[np.ndarray, np.ndarray]:
        """Return what a document's generative scores add to the logits, and what its tokens add."""
        problem = self.problem
        coefficients = np.zeros_like(self.coefficients[self.dense_count :])
        coefficients[span.tokens] = self.coefficients[self.dense_count :][span.tokens]
        generative = np.tensordot(self.temperatures[span.temperatures], problem.scores[span.temperatures], 1)
        return generative, multiply_rows(problem.token_rows[0], coefficients)

    def compute_loo_logits(self) -> np.ndarray:
        """Approximate each row's logits had it not been fitted, by one Newton step with τ² and t fixed."""
        problem = self.problem
        leverages = np.clip(self.dense.compute_leverages(), 0, 1 - SOLVER_TOLERANCE)
        variances = self._row_token_variances + leverages / (1 - leverages) / self._dense_curvature
        gradients = problem.weights[:, None] * softmax(self.logits) - problem.targets
        return self.logits + variances[:, None] * gradients

    def _update_curvature(self) -> None:
        problem = self.problem
        self.proba = softmax(self.logits)
        self.class_curvature = problem.weights[:, None] * self.proba * (1 - self.proba)
        self.class_curvature *= self.class_count / max(self.class_count - 1, 1)
        curvature = self.class_curvature @ np.full(self.class_count, 1 / self.class_count) + 1e-12
        by_row, by_token = problem.squared_token_rows
        token_precision = 1 / self.prior_variances[self.dense_count :]
        for _ in range(2):  # the tokens absorb a part of each row's information about any other coefficient
            self._row_token_variances = multiply_rows(by_row, self.token_variances[:, None])[:, 0]
            self._dense_curvature = curvature / (1 + curvature * self._row_token_variances)
            self.token_variances = 1 / (
                token_precision + multiply_rows(by_token, self._dense_curvature[:, None])[:, 0]
            )
        self._token_steps = 1 / (token_precision + multiply_rows(by_token, curvature[:, None]).T).T
        dense_variances = self.prior_variances[: self.dense_count]
        self.dense = DenseCurvature(self._single_features, self._dense_curvature, dense_variances)
        self.parameter_counts = np.append(
            self.dense.parameter_counts, 1 - self.token_variances * token_precision
        )
        self.parameter_counts *= 1 + CLASS_DISCOUNT * (self.class_count - 2)

    def _compute_temperature_directions(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return steps that raise one temperature while the dense coefficients compensate, and their Hessian.

        The scores are nearly linear in the features, so these directions have little curvature.
        """
        problem = self.problem
        count = len(problem.scores)
        directions = np.eye(count, count + self.dense_count * self.class_count)
        changes = problem.scores.copy()
        for direction, change in zip(directions, changes, strict=True):
            curved = _multiply_hessian(change.copy(), self.proba, problem.weights)
            compensation = self.dense.solve(multiply_contrasts(problem.features.T, curved))
            direction[count:] = -compensation.ravel()
            change -= multiply_contrasts(problem.features, compensation)
        prior_hessian = directions * precision[: directions.shape[1]] @ directions.T
        return directions, self._compute_hessian(changes) + prior_hessian

    def _compute_hessian(self, changes: np.ndarray) -> np.ndarray:
        """Return the log loss's Hessian along `changes` of the logits, (directions, rows, classes)."""
        curved = [_multiply_hessian(change.copy(), self.proba, self.problem.weights) for change in changes]
        return np.tensordot(changes, np.array(curved), ((1, 2), (1, 2)))

    def compute_temperature_root(self) -> np.ndarray:
        """Return a root of the temperatures' posterior covariance, given the coefficients."""
        prior_precision = self.problem.temperature_sd**-2.0
        values, vectors = np.linalg.eigh(
            self._compute_hessian(self.problem.scores) + np.diag(prior_precision)
        )
        return vectors / np.sqrt(np.maximum(values, prior_precision.min()))

    def _take_newton_step(self) -> bool:
        """Return False if the parameters were at the mode already."""
        problem = self.problem
        precision = np.append(
            problem.temperature_sd**-2.0, np.repeat(1 / self.prior_variances, self.class_count)
        )
        gradient = problem.multiply_transposed(problem.weights[:, None] * self.proba - problem.targets)
        gradient += precision * self.vector
        temperature_gradient, _ = problem.split_parameters(gradient)
        temperature_gradient -= TEMPERATURE_MEAN / problem.temperature_sd**2
        directions, hessian = self._compute_temperature_directions(precision)
        size = directions.shape[1]
        is_free = (self.temperatures > 0) | (directions @ gradient[:size] < 0)
        inverse = np.linalg.pinv(hessian[np.ix_(is_free, is_free)], hermitian=True)
        step = self._solve_newton(-gradient, precision, directions[is_free], inverse)
        if not step.any():
            return False
        loss = self.compute_loss(self.vector, self.logits)
        for length in 0.5 ** np.arange(ROUND_COUNT):
            candidate = self.vector + length * step
            candidate[:size] -= np.minimum(candidate[: len(directions)], 0) @ directions  # t stops at zero
            logits = self.logits + problem.multiply(candidate - self.vector)
            if self.compute_loss(candidate, logits) <= loss:
                self.vector[:] = candidate
                self.logits = logits
                break
        return True

    def _solve_newton(
        self, residual: np.ndarray, precision: np.ndarray, directions: np.ndarray, inverse: np.ndarray
    ) -> np.ndarray:
        """Return the Newton step, by preconditioned conjugate gradients.

        Temperatures move only along `directions`, and `inverse` is the inverse of their Hessian. The
        iteration stops on the Newton decrement. `scipy.sparse.linalg.cg` can only stop on the norm of the
        residual, which the scales of the parameters dominate, and which does not vanish while a temperature
        is held at zero.
        """
        problem = self.problem
        size = directions.shape[1]

        def precondition(vector: np.ndarray) -> np.ndarray:
            temperatures, coefficients = problem.split_parameters(vector)
            dense = self.dense.solve(coefficients[: self.dense_count])
            tokens = self._token_steps * coefficients[self.dense_count :]
            result = np.concatenate([np.zeros_like(temperatures), dense.ravel(), tokens.ravel()])
            result[:size] += inverse @ (directions @ vector[:size]) @ directions
            return result

        step = np.zeros_like(residual)
        direction = precondition(residual)
        decrement = residual @ direction
        threshold = SOLVER_TOLERANCE * max(decrement, 1)
        for _ in range(ROUND_COUNT // 2):
            if decrement <= threshold:
                break
            curved = _multiply_hessian(problem.multiply(direction), self.proba, problem.weights)
            product = problem.multiply_transposed(curved)
            product += precision * direction
            length = decrement / (direction @ product)
            step += length * direction
            residual -= length * product
            preconditioned = precondition(residual)
            previous_decrement = decrement
            decrement = residual @ preconditioned
            direction = preconditioned + decrement / previous_decrement * direction
        return step

    def _update_variances(self) -> None:
        problem = self.problem
        block_count = len(problem.block_variances)
        group_count = len(problem.blocks)
        squares = np.bincount(
            problem.groups, np.einsum("fk,fk->f", self.coefficients, self.coefficients), group_count
        )
        counts = np.bincount(problem.groups, self.parameter_counts, group_count)
        relative_squares = squares * self.block_variances[problem.blocks] / self.group_variances
        self.block_variances = (
            BLOCK_PRIOR_DF * problem.block_variances
            + np.bincount(problem.blocks, relative_squares, block_count)
        ) / (BLOCK_PRIOR_DF + np.bincount(problem.blocks, counts, block_count))
        variances = (COLUMN_PRIOR_DF * self.block_variances[problem.blocks] + squares) / (
            COLUMN_PRIOR_DF + counts
        )
        self.group_variances = np.append(self.group_variances[0], variances[1:])


@kernel
def _multiply_hessian(changes: np.ndarray, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiply each row's `changes` of its logits by the Hessian of its log loss, in place."""
    for i in range(len(changes)):
        mean = 0.0
        for k in range(changes.shape[1]):
            mean += proba[i, k] * changes[i, k]
        for k in range(changes.shape[1]):
            changes[i, k] = weights[i] * proba[i, k] * (changes[i, k] - mean)
    return changes
