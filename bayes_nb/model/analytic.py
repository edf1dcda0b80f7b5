"""Draws, intervals and explanations for predictors whose scores have closed-form cumulants."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from bayes_nb.data.table import Table
from bayes_nb.model.decisions import require_possible
from bayes_nb.model.draws import ScorePosterior
from bayes_nb.model.intervals import compute_bounds
from bayes_nb.model.label_noise import LabelNoise
from bayes_nb.model.out_of_range import OutOfRange
from bayes_nb.model.predictor import DrawReducer, ScoreReducer
from bayes_nb.model.terms import Label, Remainders, Terms, sum_terms, tabulate_terms
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.special import CUMULANT_COUNT
from bayes_nb.numerics.threads import map_row_chunks

if TYPE_CHECKING:
    import pandas as pd

_MAX_DRAWN_VALUES = 1 << 17  # per batch, so that the draws stay in the cache


class AnalyticPredictor(ABC):
    """The part of `Predictor` that `Model` and `CalibratedPredictor` share."""

    @abstractmethod
    def map_scores(self, table: Table, reducer: ScoreReducer) -> np.ndarray:
        """Apply `reducer` to the scores of each chunk of rows, and concatenate the results."""

    @abstractmethod
    def compute_distribution(self, table: Table) -> ScorePosterior:
        """Return the posterior distribution of the scores."""

    @abstractmethod
    def compute_feature_terms(self, table: Table, classes: np.ndarray) -> Iterable[Terms]:
        """Return the features' terms between each row's two `classes`. Terms of one label are summed."""

    @abstractmethod
    def _split_residual(self, table: Table, classes: np.ndarray, residual: np.ndarray) -> Remainders:
        """Name the `residual` log odds, which neither the prior nor a feature accounts for."""

    @abstractmethod
    def compute_prior_cumulants(self, updated: bool) -> np.ndarray:
        """Return the cumulants of the log class prior up to a common constant, (4, classes)."""

    @property
    @abstractmethod
    def log_class_prior(self) -> np.ndarray:
        """The log class prior of the population."""

    @property
    @abstractmethod
    def _conjugate(self) -> Any:
        """The `Model` that sizes chunks, and whose exact predictive conditions the intervals of terms."""

    @property
    def label_noise(self) -> LabelNoise | None:
        return None

    def compute_likelihood_ratios(self, table: Table) -> np.ndarray:
        return require_possible(self.map_scores(table, lambda joint: softmax(joint - self.log_class_prior)))

    def draw_scores(self, table: Table, draws: int, seed: int, reducer: DrawReducer) -> np.ndarray:
        step = max(1, _MAX_DRAWN_VALUES // (len(self.log_class_prior) * draws))

        def draw_chunk(distribution: ScorePosterior, chunk: slice) -> np.ndarray:
            sample = distribution.build_sampler(draws, seed)
            results = []
            for start in range(chunk.start, chunk.stop, step):
                stop = min(start + step, chunk.stop)
                drawn = sample(slice(start - chunk.start, stop - chunk.start))
                results.append(reducer(drawn, slice(start, stop)))
            return np.concatenate(results)

        return self._map_distributions(table, draw_chunk)

    def normalize_draws(self, drawn: np.ndarray, seed: int) -> np.ndarray:
        noise = self.label_noise
        return softmax(drawn, overwrite=True) if noise is None else noise.normalize_draws(drawn, seed)

    def compute_edge_proba(self, table: Table, proba: np.ndarray, out_of_range: OutOfRange) -> np.ndarray:
        """Return `proba` unchanged: by default no value is skipped."""
        return proba

    def compute_intervals(self, table: Table, prob: float, draws: int, seed: int) -> np.ndarray:
        return self._map_distributions(
            table, lambda distribution, _: compute_bounds(distribution, self.label_noise, prob, draws, seed)
        )

    def _map_distributions(
        self, table: Table, function: Callable[[ScorePosterior, slice], np.ndarray]
    ) -> np.ndarray:
        # A word is summed in place, and any other value needs a number for each class.
        word_count = self._conjugate.statistics.words_per_row
        value_count = table.values_per_row + self._conjugate.implicit_value_count - word_count
        cost = len(self.log_class_prior) * (value_count + 16) / 2 + word_count
        return map_row_chunks(
            lambda rows: function(self.compute_distribution(table[rows]), rows), table.split_rows(cost)
        )

    def compute_terms(
        self, table: Table, classes: np.ndarray, log_odds: np.ndarray, prob: float, seed: int
    ) -> tuple["pd.DataFrame", list[Label]]:
        import pandas as pd

        model = self._conjugate
        prior_cumulants = np.stack(
            [self.compute_prior_cumulants(updated) for updated in (False, True)], axis=1
        )
        cost = (
            2
            * CUMULANT_COUNT
            * len(self.log_class_prior)
            * (table.values_per_row + model.implicit_value_count)
        )
        frames = []
        labels: list[Label] = []
        # Without smoothing, or with a stated class prior of zero, both classes may be impossible.
        with np.errstate(invalid="ignore"):
            for rows in table.split_rows(cost):
                chunk = table[rows]
                prior = Terms.from_prior(self.log_class_prior, prior_cumulants, classes[rows])
                terms = sum_terms([prior, *self.compute_feature_terms(chunk, classes[rows])])
                if self.label_noise is not None:
                    terms = terms.centre_cumulants()
                proba = np.take_along_axis(softmax(model.exact.compute_scores(chunk)), classes[rows], axis=1)
                frame = tabulate_terms(terms, proba, prob, seed, include_length=not model.plug_in)
                frames.append(frame.assign(row=frame["row"] + rows.start, label=frame["label"] + len(labels)))
                labels += terms.labels
            frames = [pd.concat(frames)]
            explained = np.bincount(frames[0]["row"], frames[0]["log_odds"])
            residual = np.where(np.isfinite(explained), log_odds - explained, 0)
        for name, (values, standard_deviation) in self._split_residual(table, classes, residual).items():
            margin = ndtri((1 + prob) / 2) * standard_deviation
            keys = {"row": np.arange(len(table)), "label": len(labels), "count": 0.0, "is_missing": False}
            estimates = {"log_odds": values, "lower": values - margin, "upper": values + margin}
            frames.append(pd.DataFrame(keys | estimates).dropna(subset="log_odds"))
            labels.append(Label(name))
        return pd.concat(frames), labels
