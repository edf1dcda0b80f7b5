"""`BaseNB`: the parameters and fitted attributes of every estimator. Its methods are in the mixins."""

from typing import Any

import numpy as np

from bayes_nb.analysis import (
    description,
)
from bayes_nb.escaping import escape_text
from bayes_nb.estimators.generative import GenerativeMixin
from bayes_nb.estimators.interpretation import InterpretationMixin
from bayes_nb.estimators.learning import LearningMixin
from bayes_nb.estimators.parameters import document_shared_parameters
from bayes_nb.estimators.prediction import PredictionMixin
from bayes_nb.estimators.prevalence import PrevalenceMixin
from bayes_nb.estimators.uncertainty import UncertaintyMixin
from bayes_nb.estimators.validation import ValidationMixin
from bayes_nb.families.dirichlet import DirichletPosterior
from bayes_nb.numerics.special import divide_safely


@document_shared_parameters
class BaseNB(
    LearningMixin,
    PredictionMixin,
    UncertaintyMixin,
    PrevalenceMixin,
    ValidationMixin,
    InterpretationMixin,
    GenerativeMixin,
):
    """Naive Bayes with conjugate priors: the parameters, attributes and methods of every estimator.

    Parameters
    ----------
    {shared}

    See Also
    --------
    NaiveBayes : For any table.
    TextNB : For raw text.
    """

    alpha: Any
    calibrate: bool

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        feature_prior: Any = None,
        class_alpha: Any = 1.0,
        class_prior: Any = None,
        fit_prior: bool = True,
        predictive: str = "exact",
        calibrate: bool = False,
        repeats: str = "auto",
        weight_type: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    @property
    def class_count_(self) -> np.ndarray:
        """The weight of each class's rows, of shape (n_classes,)."""
        return self._state.statistics.class_counts.copy()

    @property
    def class_log_prior_(self) -> np.ndarray:
        """The logarithm of `class_prior_`, of shape (n_classes,)."""
        return self.fit_.density.log_class_prior.copy()

    @property
    def class_prior_(self) -> np.ndarray:
        """Each class's smoothed or stated proportion, of shape (n_classes,)."""
        return np.exp(self.class_log_prior_)

    @property
    def alpha_(self) -> float:
        """The selected or stated pseudo-count, as a float; else the mean of `column_alpha_`, or NaN."""
        if (selected := self.fit_.hyperparameters.alpha) is not None:
            return float(selected)
        stated = getattr(self.fit_.settings.priors.alpha, "alpha", [])
        if np.ndim(stated) == 0:
            return float(stated)  # type: ignore[arg-type]
        by_column = self.column_alpha_
        return float(np.nanmean(by_column)) if np.isfinite(by_column).any() else np.nan

    @property
    def column_alpha_(self) -> np.ndarray:
        """The mean pseudo-count of each column's words or levels, of shape (n_features,); NaN without any."""
        sums, sizes = np.zeros((2, self.n_features_in_))
        for factor in self.fit_.density.nonempty_factors:
            if isinstance(factor.posterior, DirichletPosterior):
                columns = factor.encoding.get_feature_columns()
                np.add.at(sums, columns, factor.posterior.pseudo_counts.mean(axis=0))
                np.add.at(sizes, columns, 1)
        return divide_safely(sums, sizes, default=np.nan)

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return self._state.statistics.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if the model was fitted on a frame, of shape (n_features,)."""
        if (names := self._state.statistics.names) is None:
            raise AttributeError("The model was fitted on columns without names.")
        return np.fromiter(names, dtype=object)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """The parameters; once fitted, also the families and priors in force, and the importances."""
        lines = description.format_model_summary(self.fit_) if "state_" in vars(self) else []
        return "\n  ".join([super().__repr__(N_CHAR_MAX), *map(escape_text, lines)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _posterior(self) -> Any:
        """The conjugate posterior of an estimator that has one family."""
        return self.fit_.require_closed_form("This attribute").density.factors[0].posterior
