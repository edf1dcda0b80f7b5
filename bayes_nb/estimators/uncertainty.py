"""An estimator's intervals, label sets, outlier tests and decisions."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayes_nb.calibration.outliers import MAX_ROW_COST
from bayes_nb.data.dataset import as_dataset
from bayes_nb.data.table import Table, get_row_index
from bayes_nb.estimators.core import EstimatorCore, support_dask
from bayes_nb.fit import fit_model
from bayes_nb.model import decisions, intervals, uncertainty
from bayes_nb.model.uncertainty import check_draws, check_proportion
from bayes_nb.numerics.softmax import softmax
from bayes_nb.numerics.threads import get_lock

if TYPE_CHECKING:
    import pandas as pd


class UncertaintyMixin(EstimatorCore):
    @support_dask
    def predict_interval(
        self,
        X: Any,
        prob: float = 0.9,
        *,
        draws: int = intervals.DEFAULT_DRAW_COUNT,
        random_state: Any = None,
    ) -> np.ndarray:
        """Return the equal-tailed credible interval of each probability.

        Near 0 or 1 the posterior is so skewed that the interval may just miss `predict_proba`, its mean.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        prob : float, default=0.9
            The mass of each interval.
        draws : int, default=1024
            The number of draws behind each interval. Unless the model holds MCMC draws, they are of each
            class's score, from a distribution with its first four cumulants. From 12 classes on, only each
            row's seven likeliest get them all, and the others an eighth, if that leaves six beyond each end.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        ndarray of shape (n_rows, n_classes, 2)
            The lower and the upper end.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
        >>> model.predict_interval([["sun"]])[0, 1].round(1)
        array([0.4, 1. ])
        """
        check_proportion(prob, "prob")
        table, seed = self._prepare_draws(X, draws, random_state)
        return self.fit_.predictor.compute_intervals(table, prob, draws, seed)

    @support_dask
    def predict_draws(self, X: Any, draws: int = 1000, *, random_state: Any = None) -> np.ndarray:
        """Draw each row's probabilities from their posterior.

        Each row's draws are conditioned on that row, so they are no joint sample across rows.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        draws : int, default=1000
            The number of draws.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        ndarray of shape (draws, n_rows, n_classes)
            Each draw sums to 1 over the classes.
        """
        table, seed = self._prepare_draws(X, draws, random_state)
        check_draws(draws, len(table) * len(self.classes_))
        return uncertainty.draw_probabilities(self.fit_.predictor, table, draws, seed)

    @support_dask
    def predict_uncertainty(self, X: Any, *, draws: int = 1024, random_state: Any = None) -> "pd.DataFrame":
        """Decompose the uncertainty of each prediction.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        draws : int, default=1024
            The number of draws for each row.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        DataFrame with a row for each row
            `entropy` in nats; its `aleatoric` part, which more data would not remove, and its `epistemic`
            part; `win_rate`, how often the predicted class wins a draw; and `unseen_share`, the proportion
            of the row's values and words that are unseen in training, or skipped as out of range.

        References
        ----------
        Depeweg, Hernández-Lobato, Doshi-Velez and Udluft (2018). Decomposition of uncertainty in Bayesian
        deep learning for efficient and risk-sensitive learning. ICML.
        """
        import pandas as pd

        table, seed = self._prepare_draws(X, draws, random_state)
        fit = self.fit_
        parts = uncertainty.compute_entropies(
            fit.predictor, table, self._map_scores(table, softmax), draws, seed
        )
        unseen = fit.density.compute_unseen_proportion(
            table, fit.predictor.find_out_of_range(table).is_skipped.sum(axis=1)
        )
        return pd.DataFrame(parts | {"unseen_share": unseen}, index=get_row_index(X))

    def conformalize(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Prepare `predict_set` and `detect_outliers` from labelled rows.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            New rows; or all the training rows, which are then left out in turn.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. Rows of one group are left out together.

        Returns
        -------
        self
            With the same probabilities as before.
        """
        data = as_dataset(self._apply_schema(X), y, sample_weight, groups).drop_zero_weights()
        data = self.fit_.statistics.transforms.add_groups(data)
        with get_lock(self):
            self.state_ = fit_model(self.state_).conformalize(data)
        return self

    @support_dask
    def predict_set(
        self, X: Any, coverage: float = 0.9, *, per_class: bool = False, allow_empty: bool = True
    ) -> np.ndarray:
        """Return conformal label sets, which contain the true class at a stated rate.

        A row with a value that is skipped as out of range gets the union of two sets: one with the value
        missing, and one with it at the edge of the training range. If `y` was an ordered categorical, each
        set is contiguous in that order.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        coverage : float, default=0.9
            The proportion of new rows whose set should contain their class.
        per_class : bool, default=False
            Keep that rate within every class.
        allow_empty : bool, default=True
            A model that is right more often than `coverage` gives its least certain rows an empty set.
            If False, they get their most probable class.

        Returns
        -------
        boolean ndarray of shape (n_rows, n_classes)
            True for the classes in each row's set, in the order of `classes_`.

        References
        ----------
        Sadinle, Lei and Wasserman (2019). Least ambiguous set-valued classifiers with bounded error levels.
        Journal of the American Statistical Association 114.
        """
        check_proportion(coverage, "coverage")
        if (conformal := self.fit_.conformal) is None:
            raise ValueError(
                "predict_set needs conformalize(X, y) first: the model is not calibrated, "
                "or it has learned more rows since it was loaded."
            )
        proba = self._predict_range_variants(X)
        fit = self.fit_
        return conformal.compute_sets(proba, fit.predictor, fit.statistics, coverage, per_class, allow_empty)

    @support_dask
    def detect_outliers(self, X: Any) -> "pd.DataFrame":
        """Test whether each row is like the training rows.

        A row's mean surprisal is ranked among those of left-out training rows with about as many values or
        words, so the p-value follows neither a text's length nor the number of missing values.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            New rows. The columns of a frame are matched by name.

        Returns
        -------
        DataFrame with a row for each row
            The conformal `p_value`, which is 1 for an empty row, and `out_of_range`, a tuple of the columns
            whose values are outside the training range.

        Raises
        ------
        ValueError
            If the model kept no sample of its rows and `conformalize` was not called.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> texts, labels = ["a fine film", "a dull film"] * 50, ["good", "bad"] * 50
        >>> model = bnb.TextNB(repeats="frequencies").fit(texts, labels)
        >>> (model.detect_outliers(["a dull film", "ein guter Streifen"])["p_value"] < 0.05).tolist()
        [False, True]
        """
        import pandas as pd

        table = self._apply_schema(X)
        fit = self.fit_
        if (reference := fit.outlier_reference) is None:
            raise ValueError(
                "detect_outliers needs conformalize(X, y) first, since the model has no sample of its rows; "
                f"and the number of columns times classes must be at most {MAX_ROW_COST:,}."
            )
        names_by_row = fit.predictor.find_out_of_range(table).list_columns(fit.statistics.get_column_name)
        columns = {
            "p_value": reference.compute_p_values(fit.density, table),
            "out_of_range": [names_by_row.get(row, ()) for row in range(len(table))],
        }
        return pd.DataFrame(columns, index=get_row_index(X))

    @support_dask
    def decide(self, X: Any, costs: Any = None, abstain_cost: float | None = None) -> np.ndarray:
        """Choose the action of least expected cost for each row.

        Where a value is skipped as out of range, an action has the larger of two expected costs: one with the
        value missing, and one with it at the edge of the training range.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        costs : array or DataFrame of shape (n_classes, n_actions), optional
            `costs[i, j]` is the cost of action j when class i is true; by default 1 for any error. The
            actions are the classes, or the columns of a DataFrame whose index holds the classes.
        abstain_cost : float, optional
            The cost of giving no answer.

        Returns
        -------
        ndarray of shape (n_rows,)
            An action, or None where abstaining costs less.

        References
        ----------
        Chow (1970). On optimum recognition error and reject tradeoff. IEEE Transactions on Information
        Theory 16.
        """
        return decisions.choose_actions(self._predict_range_variants(X), self.classes_, costs, abstain_cost)

    def _prepare_draws(self, X: Any, draws: int, random_state: Any) -> tuple[Table, int]:
        """Return the rows and the seed, or raise if a row is impossible under every class."""
        table = self._prepare_rows(X)
        check_draws(draws, 100 * len(self.classes_))
        if not self.fit_.density.is_proper:
            self._map_scores(table, softmax)
        return table, self._get_seed(random_state)

    def _predict_range_variants(self, X: Any) -> np.ndarray:
        """Return probabilities with skipped values missing and at the range's edge, (2, rows, classes)."""
        table = self._apply_schema(X)
        predictor = self.fit_.predictor
        out_of_range = predictor.find_out_of_range(table)
        out_of_range.warn_if_any(self.fit_.statistics.get_column_name)
        proba = self._map_scores(table, softmax)
        return np.stack([proba, predictor.compute_edge_proba(table, proba, out_of_range)])
