"""The interface of a fitted model that predicts: conjugate, sampled by MCMC, or calibrated."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bayes_nb.data.dataset import Dataset
from bayes_nb.data.table import Table
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.terms import Label

if TYPE_CHECKING:
    import pandas as pd

type ScoreReducer = Callable[[np.ndarray], np.ndarray]
type DrawReducer = Callable[[np.ndarray, Any], np.ndarray]  # takes draws and the index of their rows


class Predictor(Protocol):
    """A score is a class's log probability up to a constant in each row."""

    @property
    def classes(self) -> np.ndarray: ...

    @property
    def log_class_prior(self) -> np.ndarray:
        """The log class prior of the population."""

    @property
    def fixed_class_prior(self) -> np.ndarray | None:
        """The class prior if it was stated, or None if it was estimated."""

    def compute_scores(self, table: Table) -> np.ndarray:
        """Return the scores, (rows, classes)."""

    def map_scores(self, table: Table, reducer: ScoreReducer) -> np.ndarray:
        """Apply `reducer` to the scores of each chunk of rows, and concatenate the results."""

    def compute_likelihood_ratios(self, table: Table) -> np.ndarray:
        """Return the probabilities under a uniform class prior, (rows, classes)."""

    def compute_loo_scores(self, data: Dataset) -> np.ndarray:
        """Return the scores of training rows, each with itself or its group removed from the statistics."""

    def draw_scores(self, table: Table, draws: int, seed: int, reducer: DrawReducer) -> np.ndarray:
        """Apply `reducer` to each chunk's posterior draws, (rows, classes, draws), and concatenate."""

    def normalize_draws(self, drawn: np.ndarray, seed: int) -> np.ndarray:
        """Convert the draws of `draw_scores` to probabilities, in place."""

    def compute_intervals(self, table: Table, prob: float, draws: int, seed: int) -> np.ndarray:
        """Return equal-tailed intervals of the probabilities, (rows, classes, 2)."""

    def predict_with_intervals(self, table: Table, prob: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and `compute_intervals` with the default number of draws."""

    def compute_terms(
        self, table: Table, classes: np.ndarray, log_odds: np.ndarray, prob: float, seed: int
    ) -> tuple["pd.DataFrame", list[Label]]:
        """Split the predicted `log_odds` between each row's two `classes`, (rows, 2), into terms.

        The columns are `row`, `label` (an index into the list), `count`, `is_missing`, `log_odds`, `lower`
        and `upper`. A row's prior comes first, then its features by magnitude, then its remainders.
        """

    def find_out_of_range(self, table: Table) -> OutOfRange:
        """Return which values are outside the training range."""

    def compute_edge_proba(self, table: Table, proba: np.ndarray, out_of_range: OutOfRange) -> np.ndarray:
        """Return the predicted `proba`, with each skipped value taken at the edge of its range instead."""
