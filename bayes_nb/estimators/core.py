"""What the methods of every estimator share: its fitted state, and reading their arguments."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from bayes_nb.data.columns import to_object_array
from bayes_nb.data.dataset import (
    find_class_indices,
)
from bayes_nb.data.table import Names, Table, as_table
from bayes_nb.estimators.parameters import build_settings, convert_seed
from bayes_nb.fit import Fit, Settings, TrainingState, distributed, fit_model
from bayes_nb.model.decisions import require_possible
from bayes_nb.numerics.threads import get_lock
from bayes_nb.schema.column_config import ColumnConfig

type Features = Iterable[Hashable] | None


def support_dask[F: Callable[..., Any]](method: F) -> F:
    """Make a prediction method return a lazy result for a Dask collection."""

    @wraps(method)
    def dispatch(self: EstimatorCore, X: Any, *arguments: Any, **options: Any) -> Any:
        if not distributed.is_dask(X):
            return method(self, X, *arguments, **options)
        fit = self.fit_
        name = method.__name__
        without_sample = replace(
            fit,
            sample=None,
            stored_conformal=fit.conformal if name == "predict_set" else None,
            stored_outlier_reference=fit.outlier_reference if name == "detect_outliers" else None,
        )
        estimator = self._with_state(without_sample)
        return distributed.predict_partitions(
            lambda rows: getattr(estimator, name)(rows, *arguments, **options),
            X,
            int(name == "predict_draws"),
        )

    return cast(F, dispatch)


def get_subgroup_values(X: Any, by: Any) -> Any:
    """Return `by`, or the column of `X` that it names."""
    if not isinstance(by, str):
        return by
    if by not in getattr(X, "column_names", getattr(X, "columns", ())):
        raise ValueError(f"X has no column {by!r}. Pass by= a column name, or a value for each row.")
    return X[by]


class EstimatorCore(ClassifierMixin, BaseEstimator, ABC):
    """The base of the mixins that `BaseNB` combines."""

    class_prior: Any
    state_: TrainingState  # a `Fit`, except between `partial_fit` or `merge` and the next use

    @property
    def fit_(self) -> Fit:
        """The fitted model, which is internal. After `partial_fit` or `merge`, it is fitted on first use."""
        if isinstance(state := self._state, Fit):
            return state
        with get_lock(self):
            self.state_ = fit = fit_model(self.state_)
        return fit

    @property
    def classes_(self) -> np.ndarray:
        """The classes, sorted, of shape (n_classes,)."""
        return self._state.statistics.classes

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what a default model file holds, which excludes the training rows."""
        attributes = super().__getstate__()
        return (
            attributes | {"state_": self.fit_.prepare_for_storage()} if "state_" in attributes else attributes
        )

    def __copy__(self) -> Self:
        """Copy in memory, with the sample that `__getstate__` would drop."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy in memory, with the sample that `__getstate__` would drop."""
        other = memo[id(self)] = object.__new__(type(self))
        other.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return other

    @abstractmethod
    def _build_column_config(self) -> ColumnConfig:
        """Return the configuration that gives each column its family."""

    _convert_input = staticmethod(as_table)

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged. scikit-learn needs each class to list them all."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _build_settings(self) -> Settings:
        return build_settings(self, self._build_column_config())

    @property
    def _state(self) -> TrainingState:
        if "state_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.state_

    def _with_state(self, state: TrainingState) -> Self:
        other = copy.copy(self)
        other.state_ = state
        return other

    def _read_table(self, X: Any, names: Names | None = None, optional: Collection[Hashable] = ()) -> Table:
        if distributed.is_dask(X):
            raise TypeError(
                "This needs its rows in memory. Only fit and the predictions take Dask; use X.compute()."
            )
        return self._convert_input(X, names, optional)

    def _select_columns(self, X: Any) -> Table:
        """Return the training columns of `X`, untransformed. Those that the model ignores may be absent."""
        state = self._state
        statistics = state.statistics
        table = self._read_table(X, statistics.names, state.ignored_names)
        if table.width != statistics.width:
            raise ValueError(
                f"X has {table.width} features, but {type(self).__name__} is expecting "
                f"{statistics.width} features as input."
            )
        table = state.settings.column_config.convert_sparse(table, state.column_types)
        return table if table.names is statistics.names else replace(table, names=statistics.names)

    def _apply_schema(self, X: Any) -> Table:
        """Return new rows, transformed as the training rows were."""
        return self._state.statistics.transforms.transform_table(self._select_columns(X))

    def _prepare_rows(self, X: Any) -> Table:
        """Return `_apply_schema(X)`, after one warning if any row has an out-of-range value."""
        table = self._apply_schema(X)
        fit = self.fit_
        fit.predictor.find_out_of_range(table).warn_if_any(fit.statistics.get_column_name)
        return table

    def _map_scores(self, table: Table, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return require_possible(self.fit_.predictor.map_scores(table, finish))

    def _get_seed(self, random_state: Any) -> int:
        return self._state.settings.seed if random_state is None else convert_seed(random_state)

    def _find_class_pair(self, of: Any, against: Any) -> tuple[int | None, int | None]:
        """Return the indices of the two classes to compare, or None for one that is not named."""
        if len(self.classes_) < 2:
            raise ValueError("The model has one class, so there is nothing to compare it with.")
        first, second = (
            None if label is None else int(find_class_indices(to_object_array([label]), self.classes_)[0])
            for label in (of, against)
        )
        if first is not None and first == second:
            raise ValueError(f"Cannot compare the class {of!r} with itself.")
        return first, second
