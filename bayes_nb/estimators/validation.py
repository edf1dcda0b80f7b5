"""Scores and checks of a fitted estimator."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.analysis import (
    independence,
)
from bayes_nb.data.dataset import (
    Dataset,
    as_dataset,
    require_same_order,
)
from bayes_nb.data.table import get_row_index
from bayes_nb.estimators.core import EstimatorCore, get_subgroup_values
from bayes_nb.evaluation.procedure import evaluate_fit
from bayes_nb.evaluation.result import Evaluation
from bayes_nb.model.decisions import require_possible
from bayes_nb.model.uncertainty import check_draws, check_proportion
from bayes_nb.numerics.softmax import softmax
from bayes_nb.schema.observations import remove_duplicates

if TYPE_CHECKING:
    import pandas as pd


class ValidationMixin(EstimatorCore):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the proportion of these rows whose class is predicted correctly.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict.
        y : array-like of shape (n_rows,)
            The true class of each row.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.

        Returns
        -------
        float
            The accuracy.
        """
        require_same_order(get_row_index(X), y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def evaluate_performance(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        prob: float = 0.9,
        by: Any = None,
    ) -> Evaluation:
        """Estimate the model's discrimination, calibration and net benefit, with confidence intervals.

        The training rows are recognised in any order, and the whole fit is then cross-validated by up to 20
        refits. Other rows are an external validation. Training rows among them are excluded, with a warning;
        a loaded model holds no rows, and cannot detect those.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            All the training rows, or new rows.
        y : array-like of shape (n_rows,)
            The true class of each row.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. A group is held out together, and the intervals allow for its
            correlation. By default those of `fit`, or of the identifier column that `fit` found.
        prob : float, default=0.9
            The confidence level of the intervals.
        by : array-like of shape (n_rows,), or column name, optional
            Each row's subgroup or site, for `subgroups` and `subgroup_metrics`.

        Returns
        -------
        Evaluation
            Its `metrics` table, plots, threshold metrics and comparisons.

        Raises
        ------
        ValueError
            If the rows are only some of the training rows, or are those of a model with MCMC draws.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.GaussianNB().fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])
        >>> evaluation = model.evaluate_performance([[0.5], [3.0], [2.0], [4.5]], [0, 0, 1, 1])
        >>> float(evaluation.metrics.loc["auc", "estimate"])
        0.75
        """
        check_proportion(prob, "prob")
        table = self._select_columns(X)
        by = get_subgroup_values(X, by)
        require_same_order(table.index, by=by)
        return evaluate_fit(self.fit_, X, as_dataset(table, y, sample_weight, groups), prob, by)

    def log_marginal_likelihood(self) -> float:
        """Return log p(rows, labels) of the training rows, with the parameters integrated out.

        A prior that follows the data (a chosen alpha, pooled proportions, a column's scale) is held fixed.

        Returns
        -------
        float
            Under the conjugate model, without calibration.
        """
        fit = self.fit_.require_closed_form("The marginal likelihood")
        if not fit.density.is_proper:
            raise ValueError(
                "An improper prior has no marginal likelihood. Use alpha > 0 and class_alpha > 0."
            )
        if any(factor.posterior.uses_class_counts for factor in fit.density.factors):
            raise ValueError(
                f"alpha={fit.settings.priors.alpha} has no marginal likelihood, as each class's counts set "
                "its own pseudo-counts. Compare it by loo or compare_priors."
            )
        return fit.density.compute_label_log_marginal() + fit.compute_feature_log_marginal()

    def loo_proba(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> np.ndarray:
        """Return each training row's probabilities had it, or its whole group, been left out.

        Without calibration they equal refits, except that families and a prior that follows the data are held
        fixed. With calibration they approximate those by five refits, each without a fifth of the rows, which
        is slightly pessimistic; the class prior and the counts of words leave out only the row. A row's
        duplicates are left out with it, and a row of a frequency table loses one observation.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The same rows that the model was fitted on.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. Rows of one group are left out together. By default those of `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return require_possible(
            softmax(self.fit_.compute_loo_scores(self._read_training_data(X, y, sample_weight, groups)))
        )

    def loo(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
        """Return the log probability of the labels under `loo_proba`, as `az.compare` takes it.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The same rows that the model was fitted on.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. Rows of one group are left out together. By default those of `fit`.

        Returns
        -------
        arviz.ELPDDataLOO
            With one point for each group, or else for each independent observation: a row, a set of
            duplicates, or a unit of frequency. Sampling weights are rescaled to a mean of 1.

        Raises
        ------
        ValueError
            If a left-out row gives its label a probability of zero.

        References
        ----------
        Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
        cross-validation and WAIC. Statistics and Computing 27.
        """
        from bayes_nb.analysis.elpd import compute_elpd  # ArviZ is slow to import

        return compute_elpd(self.fit_, self._read_training_data(X, y, sample_weight, groups))

    def check_independence(self, X: Any, y: Any, *, top: int = 10) -> "pd.DataFrame":
        """Find the pairs of features that most depend on each other within the classes.

        Numbers are cut at their quartiles. Words count as present or not, and what they share only because
        long documents hold more of them is attributed to chance. Duplicate rows count once.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Labelled rows, such as the training rows.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        top : int, default=10
            The number of pairs to give.

        Returns
        -------
        DataFrame with a row for each pair
            `first` and `second`; `information`, their mutual information given the class, in nats, less its
            expectation under independence; and a `p_value` that allows for the number of pairs.
        """
        check_draws(top, parameter_name="top")
        data = remove_duplicates(
            as_dataset(self._apply_schema(X), y), self.fit_.statistics, self.fit_.settings.repeat_rule
        )
        return independence.find_dependent_pairs(self.fit_.density, data, self._get_seed(None)).head(top)

    def _read_training_data(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
        """Return the transformed training rows with their groups, or raise if these are other rows."""
        state = self._state.require_closed_form("Leaving training rows out")
        statistics = state.statistics
        data = as_dataset(self._select_columns(X), y, sample_weight, groups)
        data = statistics.transforms.transform_dataset(state.settings.column_config.select_data_rows(data)[0])
        if not statistics.matches_dataset(data.drop_zero_weights()):
            raise ValueError(
                "These are not the rows that the model was fitted on. Leaving one out needs the same X, y "
                "and sample_weight, all of them; score other rows with predict_proba."
            )
        return data if statistics.design is None else statistics.design.restore_groups(data, statistics)
