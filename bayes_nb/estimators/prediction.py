"""An estimator's point predictions."""

from typing import Any

import numpy as np

from bayes_nb.estimators.core import EstimatorCore, support_dask
from bayes_nb.model import decisions
from bayes_nb.numerics.softmax import log_softmax, log_sum_exp, softmax


class PredictionMixin(EstimatorCore):
    @support_dask
    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row. A tie goes to the first class.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of `classes_` for each row.
        """
        best = self._map_scores(self._prepare_rows(X), decisions.find_best_class)
        return self.fit_.statistics.classes[best[:, 0].astype(np.intp)]

    @support_dask
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
        >>> model.predict_proba([["sun"]]).round(2)
        array([[0.23, 0.77]])
        """
        return self._map_scores(self._prepare_rows(X), softmax)

    @support_dask
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`, also where that underflows.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Natural logarithms.
        """
        return self._map_scores(self._prepare_rows(X), log_softmax)

    @support_dask
    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Return log p(class, row), the numerator of Bayes' rule.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            For a calibrated model, `score_samples` plus `predict_log_proba`.
        """
        table = self._prepare_rows(X)
        joint = self.fit_.density.compute_log_joint(table, lambda scores: scores)
        if not self.fit_.settings.calibrate:
            return joint
        return log_sum_exp(joint)[:, None] + self._map_scores(table, log_softmax)

    @support_dask
    def score_samples(self, X: Any) -> np.ndarray:
        """Return log p(row), the denominator of Bayes' rule. To find unusual rows, use `detect_outliers`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            Under the conjugate model, without calibration.
        """
        return self.fit_.density.compute_log_joint(
            self._apply_schema(X), lambda scores: log_sum_exp(scores)[:, None]
        )[:, 0]
