"""Fitting, updating, merging and saving an estimator."""

import copy
from dataclasses import replace
from typing import Any, Self

from bayes_nb import storage
from bayes_nb.data.dataset import (
    as_classes,
    as_dataset,
    merge_classes,
)
from bayes_nb.estimators.core import EstimatorCore
from bayes_nb.files.atomic import FilePath
from bayes_nb.fit import TrainingState, anonymization, count_rows, distributed, fit_model, merging
from bayes_nb.model.uncertainty import check_draws
from bayes_nb.numerics.threads import get_lock


class LearningMixin(EstimatorCore):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model to these rows alone. If it fails, the model is unchanged.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            An array, a sparse matrix, or a pandas, Polars, Arrow or Dask frame; for `TextNB`, strings.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. Rows of one group, such as repeated measures, are left out together
            when alpha and the calibration are fitted. By default, `NaiveBayes` takes them from an identifier
            column that repeats.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
        >>> model.class_count_
        array([1., 2.])
        """
        self.state_ = fit_model(self._count_rows(X, y, sample_weight, groups))
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Add rows, which may bring new classes, categories and words. The counts equal those of one `fit`.

        Alpha and the calibration are learned again when the model is next used. Threads may share a model.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The new rows, in memory.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        classes : array-like, optional
            Classes that only later batches contain.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row; see `weight_type`.
        groups : array-like of shape (n_rows,), optional
            A group label for each row. Rows of one group are left out together.

        Returns
        -------
        self
            The updated estimator.
        """
        settings = self._build_settings()
        if distributed.is_dask(X):
            raise TypeError(
                "partial_fit needs its rows in memory. Fit the Dask collection, then merge the models."
            )
        with get_lock(self):
            is_fitted = "state_" in vars(self)
            table = self._select_columns(X) if is_fitted else self._read_table(X)
            data = as_dataset(table, y, sample_weight, groups).drop_zero_weights()
            if classes is not None:
                data = data.reindex_classes(merge_classes(data.classes, as_classes(classes)))
            if is_fitted:
                state = merging.add_batch(self.state_.require_closed_form("partial_fit"), data, settings)
            else:
                state = count_rows(data, settings)
            self.state_ = state.check_settings()
        return self

    def merge(self, other: Self) -> Self:
        """Make a new model of the rows of two. Neither is changed.

        Parameters
        ----------
        other : estimator
            Of the same class, and fitted on the same columns. Named columns may be in another order.

        Returns
        -------
        estimator
            With this one's priors.
        """
        if type(other) is not type(self):
            raise TypeError(f"A {type(self).__name__} cannot be merged with a {type(other).__name__}.")
        first, second = (estimator._state.require_closed_form("merge") for estimator in (self, other))
        return self._with_state(merging.merge_states(first, second).check_settings())

    def with_class_prior(self, class_prior: Any) -> Self:
        """Make a copy for a population with other class proportions.

        Parameters
        ----------
        class_prior : sequence, mapping or DataFrame
            The proportions, in the order of `classes_` or by class, which sum to 1; or the result of
            `estimate_prevalence`.

        Returns
        -------
        estimator
            Its odds differ from this one's by the ratio of the proportions, by Bayes' rule.
        """
        fit = self.fit_
        if "share" in getattr(class_prior, "columns", ()):
            class_prior = class_prior["share"].to_dict()
        settings = replace(fit.settings, class_prior=copy.copy(class_prior))
        other = self._with_state(replace(fit, settings=settings).check_settings())
        other.class_prior = class_prior
        return other

    def anonymize(self, min_count: int = 5) -> Self:
        """Make a copy to share, without what fewer than `min_count` rows support.

        Rarer classes, levels and words are removed, and so are a class's sums of a column in which it has
        fewer values. Alpha and the calibration are fitted again. The copy has no training rows and no label
        sets, and prints how much was removed. Its counts are exact, so this is not differential privacy.

        Parameters
        ----------
        min_count : int, default=5
            The number of rows that a class, level or word needs.

        Returns
        -------
        estimator
            It treats a removed level or word as unseen.

        Raises
        ------
        ValueError
            If no class has `min_count` rows, or if a calibrated model of texts was loaded without its sample.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["cook"]] * 9 + [["mayor"]], ["ill", "well"] * 5)
        >>> model.anonymize().feature_counts().index.get_level_values(-1).tolist()
        ['cook']
        """
        check_draws(min_count, parameter_name="min_count")
        return self._with_state(
            anonymization.anonymize_state(self._state.require_closed_form("anonymize"), min_count)
        )

    def save(self, path: FilePath, *, keep_sample: bool = False) -> None:
        """Write one file for `bayes_nb.load`, whole or not at all. It holds no code and no training row.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.
        keep_sample : bool, default=False
            Keep a bounded sample of the rows in place of their sketch. A later `partial_fit` or `merge` is
            then exactly as if the model had never been saved.
        """
        storage.save_classifier(path, self, self.fit_, keep_sample)

    def _count_rows(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> TrainingState:
        settings = self._build_settings()
        if distributed.is_dask(X):
            return distributed.count_partitions(settings, self._convert_input, (X, y, sample_weight, groups))
        data = as_dataset(self._read_table(X), y, sample_weight, groups)
        return count_rows(data.drop_zero_weights(), settings)
