"""The estimators that use one family for all columns."""

from typing import Any

import numpy as np

from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.parameters import document_shared_parameters
from bayes_nb.numerics.special import divide_safely
from bayes_nb.schema.column_config import ColumnConfig


def _set_count_tags(tags: Any, positive_only: bool = True) -> Any:
    tags.input_tags.sparse = True
    tags.input_tags.positive_only = positive_only
    tags.classifier_tags.poor_score = True  # on the Gaussian blobs that scikit-learn's checks use
    return tags


@document_shared_parameters
class MultinomialNB(BaseNB):
    """Counts of words or other events, dense or sparse, with a Dirichlet prior on each class's frequencies.

    Fractional counts such as TF-IDF are accepted, and a missing count is zero.

    Parameters
    ----------
    {shared}

    References
    ----------
    Manning, Raghavan and Schütze (2008). Introduction to Information Retrieval, chapter 13.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.MultinomialNB().fit([[3, 0], [2, 1], [0, 4]], ["a", "a", "b"])
    >>> model.predict([[0, 2]]).tolist()
    ['b']
    """

    def _build_column_config(self) -> ColumnConfig:
        return ColumnConfig("multinomial")

    @property
    def feature_count_(self) -> np.ndarray:
        """The count of each feature, of shape (n_classes, n_features)."""
        return self._posterior.statistics.counts.copy()

    @property
    def feature_log_prob_(self) -> np.ndarray:
        """The logarithm of each feature's smoothed probability, of shape (n_classes, n_features)."""
        return self._posterior.log_probability.copy()

    def __sklearn_tags__(self) -> Any:
        return _set_count_tags(super().__sklearn_tags__())


@document_shared_parameters
class BernoulliNB(BaseNB):
    """Features that are present or absent, dense or sparse, each with a Beta prior in each class.

    Parameters
    ----------
    binarize : float or None, default=0.0
        A value above this is present. With None, every value must be 0 or 1.
    {shared}

    References
    ----------
    McCallum and Nigam (1998). A comparison of event models for Naive Bayes text classification. AAAI
    Workshop on Learning for Text Categorization.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.BernoulliNB().fit([[1, 0], [1, 1], [0, 1]], ["a", "a", "b"])
    >>> model.predict([[1, 0]]).tolist()
    ['a']
    """

    binarize: float | None

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        binarize: float | None = 0.0,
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

    def _build_column_config(self) -> ColumnConfig:
        if self.binarize is not None and not (
            isinstance(self.binarize, int | float | np.number) and np.isfinite(self.binarize)
        ):
            raise ValueError(f"binarize must be a number or None, not {self.binarize!r}.")
        return ColumnConfig("bernoulli", binarize=self.binarize)

    @property
    def feature_count_(self) -> np.ndarray:
        """How often each feature was present, of shape (n_classes, n_features)."""
        return self._posterior.statistics.counts[:, 1::2].copy()

    @property
    def feature_log_prob_(self) -> np.ndarray:
        """Each feature's smoothed log probability of being present, of shape (n_classes, n_features)."""
        return self._posterior.log_probability[:, 1::2].copy()

    def __sklearn_tags__(self) -> Any:
        return _set_count_tags(super().__sklearn_tags__(), positive_only=False)


@document_shared_parameters
class CategoricalNB(BaseNB):
    """Categories of any type, each column with a Dirichlet prior in each class.

    Parameters
    ----------
    categories : mapping or list, optional
        Levels that the data may lack, by column name or as a list for each column.
    {shared}

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
    >>> model.predict([["rain"]]).tolist()
    ['in']
    """

    categories: Any

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        categories: Any = None,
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

    def _build_column_config(self) -> ColumnConfig:
        return ColumnConfig("categorical", categories=self.categories)

    def _split_by_column(self, values: np.ndarray) -> list[np.ndarray]:
        bounds = zip(self._posterior.layout.starts, self.n_categories_, strict=True)
        return [values[:, start : start + size].copy() for start, size in bounds]

    @property
    def categories_(self) -> list[np.ndarray]:
        """Each column's levels, sorted."""
        encoding: Any = self.fit_.density.factors[0].encoding
        return [levels.values.copy() for levels in encoding.levels]

    @property
    def n_categories_(self) -> np.ndarray:
        """The number of each column's levels."""
        return np.array([len(levels) for levels in self.categories_])

    @property
    def category_count_(self) -> list[np.ndarray]:
        """For each column, the count of each level, of shape (n_classes, n_levels)."""
        return self._split_by_column(self._posterior.statistics.counts)

    @property
    def feature_log_prob_(self) -> list[np.ndarray]:
        """For each column, each level's smoothed log probability, of shape (n_classes, n_levels)."""
        return self._split_by_column(self._posterior.log_probability)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


@document_shared_parameters
class PoissonNB(BaseNB):
    """Independent counts, dense or sparse, each with a Gamma prior on its rate in each class.

    By default the prior has the weight of `alpha` events, at the column's mean rate.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.PoissonNB().fit([[0], [1], [7], [9]], ["calm", "calm", "busy", "busy"])
    >>> model.predict([[6]]).tolist()
    ['busy']
    """

    def _build_column_config(self) -> ColumnConfig:
        return ColumnConfig("poisson")

    @property
    def feature_count_(self) -> np.ndarray:
        """The sum of each feature, of shape (n_classes, n_features)."""
        return self._posterior.statistics.total.copy()

    @property
    def rate_(self) -> np.ndarray:
        """The posterior mean of each rate, of shape (n_classes, n_features)."""
        return divide_safely(*self._posterior.hyperparameters)

    def __sklearn_tags__(self) -> Any:
        return _set_count_tags(super().__sklearn_tags__())


@document_shared_parameters
class GaussianNB(BaseNB):
    """Measurements, each with a Normal-Inverse-Gamma prior in each class, and so a Student t predictive.

    By default the prior follows the column's scale, and has the weight of `alpha` rows.

    Parameters
    ----------
    {shared}

    References
    ----------
    Gelman et al. (2013). Bayesian Data Analysis, third edition, section 3.3.

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.GaussianNB().fit([[1.0], [1.2], [3.1], [2.9]], ["low", "low", "high", "high"])
    >>> model.predict([[2.7]]).tolist()
    ['high']
    """

    def _build_column_config(self) -> ColumnConfig:
        return ColumnConfig("gaussian")

    @property
    def theta_(self) -> np.ndarray:
        """The posterior mean of each feature's mean, of shape (n_classes, n_features)."""
        return self._posterior.hyperparameters.mean.copy()

    @property
    def var_(self) -> np.ndarray:
        """The inverse of each feature's posterior mean precision, of shape (n_classes, n_features)."""
        hyperparameters = self._posterior.hyperparameters
        return (
            divide_safely(hyperparameters.squares, hyperparameters.degrees_of_freedom)
            * hyperparameters.is_used
        )
