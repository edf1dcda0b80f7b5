"""The estimator for models without a closed form: sites, dependent columns, unknown or wrong labels."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.utils.metaestimators import available_if

from bayes_nb.analysis import replicas, residuals
from bayes_nb.data.dataset import Dataset, as_classes, as_dataset, merge_classes
from bayes_nb.data.table import get_row_index
from bayes_nb.estimators.automatic import NaiveBayes
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.core import Features
from bayes_nb.fit import Fit
from bayes_nb.mcmc import pointwise, posterior, sampling, study, trace
from bayes_nb.model.dependence import index_columns
from bayes_nb.model.sampled import SampledModel
from bayes_nb.model.uncertainty import check_draws, check_proportion
from bayes_nb.numerics.rows import SparseRows
from bayes_nb.numerics.softmax import softmax
from bayes_nb.schema.column_config import ColumnConfig

if TYPE_CHECKING:
    import pandas as pd


class McmcNB(BaseNB):
    """Naive Bayes fitted by NUTS, for several sites, dependent tests, and unknown or wrong labels.

    With no options it is the MCMC version of `NaiveBayes(calibrate=False)`. It supports no incremental
    learning, leave-one-out or simulation, as those need the closed form.

    Parameters
    ----------
    pool_by : column name, optional
        The column that holds each row's site, which is then not a feature. Class proportions and feature
        parameters vary by site around population values, with learned variances. A row whose site is new or
        missing is predicted for a site drawn from the same population.
    dependent_features : list of pairs of column names, optional
        Binary or categorical columns that depend on each other within a class. Each pair gets a joint
        distribution with the same margins, and a `log_odds_ratio`. Pairs that share a column form one group.
    label_error : float, Beta or mapping from classes to these, optional
        The prior of the rate at which a class's rows are labelled wrongly: `Beta(wrong, right)`, or a mean m
        for `Beta(2, 2 / m - 2)`. It is truncated at 0.5. Predictions are then of the true class.
    draws : int, default=1000
        The draws kept from each of four chains.
    progress : bool, optional
        Whether to show the sampler's progress. By default it is shown in a terminal or a notebook.
    alpha : float, array-like, str or prior object, default="auto"
        As for `NaiveBayes`. With sites, unlabelled rows or `label_error`, "auto" is 1.
    families, categories, tokenizer, feature_prior, class_prior, fit_prior, weight_type
        As for `NaiveBayes`.
    class_alpha : float, sequence or mapping, default=1.0
        The pseudo-count of every class. A mapping also names classes that no row is labelled with.
    random_state : int, generator or None, default=0
        For the sampler and for intervals.

    References
    ----------
    Joseph, Gyorkos and Coupal (1995). Bayesian estimation of disease prevalence and the parameters of
    diagnostic tests in the absence of a gold standard. American Journal of Epidemiology 141(3).

    Examples
    --------
    >>> import bayes_nb as bnb
    >>> model = bnb.McmcNB(pool_by="hospital").fit(patients, diagnoses)  # doctest: +SKIP
    >>> model.predict_interval(new_patients)  # doctest: +SKIP
    """

    pool_by: Hashable
    dependent_features: Sequence[Sequence[Hashable]] | None
    label_error: Any
    draws: int
    progress: bool | None
    predictive = "exact"
    calibrate = False

    def __init__(
        self,
        *,
        pool_by: Hashable = None,
        dependent_features: Sequence[Sequence[Hashable]] | None = None,
        label_error: Any = None,
        draws: int = 1000,
        progress: bool | None = None,
        alpha: Any = "auto",
        families: Mapping[Hashable, str] | str | None = None,
        categories: Any = None,
        tokenizer: Any = None,
        feature_prior: Any = None,
        class_alpha: Any = 1.0,
        class_prior: Any = None,
        fit_prior: bool = True,
        weight_type: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, unlabelled: Any = None
    ) -> Self:
        """Sample the posterior. If sampling fails, the estimator is unchanged.

        It then runs `check_independence`, and warns of the first pair if its p-value is at most 0.01.

        Parameters
        ----------
        X : frame or array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), or None
            None if no row has a label. The classes are then the keys of `class_alpha`.
        sample_weight : array-like of shape (n_rows,), optional
            The frequency of each row of `X`.
        groups : array-like of shape (n_rows,), optional
            The group of each row of `X`; by default that of a repeating identifier. A group is held out
            together while alpha is selected, and `feature_effects` allows for its correlation.
        unlabelled : frame or array-like, optional
            More rows, whose labels are unknown.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the labels and priors do not identify two classes, so that their labels could switch; or if
            `dependent_features` leaves too few independent columns to identify the model.
        RuntimeError
            If the chains did not mix.
        """
        sampling.validate_draw_count(self.draws)
        data = self._build_dataset(X, y, sample_weight, groups)
        unlabelled_table = None
        if unlabelled is not None:
            unlabelled_table = replace(self._read_table(unlabelled, data.table.names), names=data.table.names)
            if isinstance(unlabelled_table.data, SparseRows) and not isinstance(data.table.data, SparseRows):
                unlabelled_table = self._build_column_config().convert_sparse(
                    unlabelled_table, column_types=()
                )
            if unlabelled_table.width != data.table.width:
                raise ValueError(
                    f"unlabelled has {unlabelled_table.width} columns, but X has {data.table.width}."
                )
        fit, observed = study.prepare_study(
            data,
            y is not None,
            unlabelled_table,
            self._build_settings(),
            self.pool_by,
            self.dependent_features,
            self.label_error,
        )
        tree = sampling.sample_study(fit, observed, self.draws, self.progress)
        self.state_ = trace.apply_trace(replace(fit, draws=observed.empty_draws), tree)
        self._observed = replace(fit, sample=None), observed
        self._trace = self.fit_.draws, tree
        pairs = residuals.check_pairs(self._model, observed.data, fit.settings.seed)
        if message := residuals.format_dependence_warning(self._model, pairs):
            warnings.warn(message, stacklevel=2)
        return self

    @available_if(lambda _: False)
    def partial_fit(self) -> None:
        """Hide the inherited method from scikit-learn, as draws cannot be updated incrementally."""

    def to_pymc(
        self, features: Features = None, *, X: Any = None, y: Any = None, calibration: bool = False
    ) -> Any:
        """Return the PyMC model that was sampled, with its sites and its unlabelled rows.

        Parameters
        ----------
        features, X, y, calibration
            Must keep their defaults. `NaiveBayes.to_pymc` supports them.

        Returns
        -------
        pm.Model
        """
        self.fit_  # noqa: B018  raises NotFittedError
        if features is not None or X is not None or y is not None or calibration:
            raise ValueError("McmcNB.to_pymc takes no features, X, y or calibration. Use NaiveBayes.to_pymc.")
        from bayes_nb.mcmc.pymc_model import build_study_model

        return build_study_model(*self._get_observed("Call fit again."))

    def check_independence(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, top: int = 10
    ) -> "pd.DataFrame":
        """Find the pairs of columns that depend on each other more than the model predicts.

        It needs no labels, and allows for sites, `dependent_features` and `label_error`. It uses up to 5,000
        observations and three levels of a category. A model of words alone needs `X` and `y`, and is checked
        as by `NaiveBayes.check_independence`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
            By default the training rows, which a model file or pickle does not hold.
        y : array-like of shape (n_rows,), optional
            The labels of `X`, if it has any.
        sample_weight : array-like of shape (n_rows,), optional
            The frequency of each row of `X`.
        top : int, default=10
            The number of pairs to give.

        Returns
        -------
        DataFrame with a row for each pair, the most dependent first
            `first` and `second`; their observed `correlation`; the `residual_correlation` that no values of
            the model's parameters explain; the `information` in it, in nats per row; and a posterior
            predictive `p_value` that allows for the number of pairs, and is at least 0.002.
        """
        check_draws(top, parameter_name="top")
        data = self._read_check_rows(X, y, sample_weight)
        if len(index_columns(self._model.sampled_factors)) >= 2:
            return residuals.check_pairs(self._model, data, self._get_seed(None)).head(top)
        if y is None:
            raise ValueError(
                "The model has fewer than two columns besides words. To check words, pass X and y."
            )
        return super().check_independence(X, y, top=top)

    def compare_patterns(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        features: Features = None,
        prob: float = 0.9,
    ) -> "pd.DataFrame":
        """Compare the observed count of each combination of levels with its posterior predictive count.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
            By default the training rows, which a model file or pickle does not hold.
        y : array-like of shape (n_rows,), optional
            The labels of `X`, if it has any.
        sample_weight : array-like of shape (n_rows,), optional
            The frequency of each row of `X`.
        features : list, optional
            The binary or categorical columns to combine; by default all.
        prob : float, default=0.9
            The mass of each interval.

        Returns
        -------
        DataFrame indexed by the columns' levels
            The `observed` count, the `expected` one with its `lower` and `upper` bounds, and a two-sided
            `p_value`. A missing value is a level of its own.
        """
        check_proportion(prob, "prob")
        data = self._read_check_rows(X, y, sample_weight)
        return residuals.compare_patterns(self._model, data, features, prob, self._get_seed(None))

    def predictive_check(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        draws: int = 200,
        features: Features = None,
        random_state: Any = None,
    ) -> Any:
        """Return at most 1,000 observations, with replicates that keep their site, label and missing values.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
            By default the training rows, which a model file or pickle does not hold.
        y : array-like of shape (n_rows,), optional
            The labels of `X`, if it has any.
        sample_weight : array-like of shape (n_rows,), optional
            The frequency of each row of `X`.
        draws, features, random_state
            As for `NaiveBayes.predictive_check`.

        Returns
        -------
        xarray.DataTree
            With ArviZ's groups `observed_data` and `posterior_predictive`. Each feature is a variable, and so
            is `label` if every row has one.
        """
        check_draws(draws)
        model = self._model
        rng = np.random.default_rng(self._get_seed(random_state))
        data = self._read_check_rows(X, y, sample_weight)
        rows = replicas.expand_weights(data.weights, replicas.MAX_ROW_COUNT, rng)
        data = data[rows]
        proba = self._map_scores(data.table, softmax) @ np.exp(model.label_log_likelihood).mean(axis=0)[:-1].T
        return replicas.build_predictive_check(
            self.fit_, model.compute_marginals(features), data, proba, draws, rng, rows
        )

    def find_label_errors(self, X: Any, y: Any, *, top: int | None = None) -> "pd.DataFrame":
        """List the rows by the probability that their label is wrong. The model needs `label_error`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Labelled rows, usually the training rows.
        y : array-like of shape (n_rows,)
            Their labels.
        top : int, optional
            The number of rows to give; by default all.

        Returns
        -------
        DataFrame indexed as `X`, the most doubtful row first
            The `label`, the `suggested` class, which is the most probable other one, and `p_wrong`.
        """
        if not self._model.draws.has_label_error:
            raise ValueError("find_label_errors needs a model that was fitted with label_error.")
        if top is not None:
            check_draws(top, parameter_name="top")
        data = as_dataset(self._apply_schema(X), y).reindex_classes(self.classes_)
        return pointwise.rank_label_errors(self._model, data, get_row_index(X)).iloc[:top]

    @property
    def label_error_(self) -> "pd.DataFrame":
        """For each true class, the median `rate` of wrong labels, and the 90% bounds `lower` and `upper`."""
        if not self._model.draws.has_label_error:
            raise AttributeError("label_error_ needs a model that was fitted with label_error.")
        return posterior.summarize_label_error(self._model, self._model.draws)

    @property
    def trace_(self) -> Any:
        """The DataTree from NUTS, with the pointwise `log_likelihood` that `az.loo` and `az.compare` need.

        That group is absent after `load` or unpickling, and above 50 million draws × observations. After
        `load` or `with_posterior`, so are the sampler's statistics.
        """
        import xarray as xr

        model = self._model
        draws, tree = vars(self).get("_trace", (None, None))
        if draws is not model.draws:
            tree = xr.DataTree.from_dict(
                {"posterior": posterior.convert_draws_to_dataset(model, model.draws)}
            )
        is_pending = "_observed" in vars(self) and "log_likelihood" not in tree.children
        if is_pending and (group := pointwise.build_log_likelihood(model, self._observed[1].data)):
            tree["log_likelihood"] = group
        return tree

    @property
    def site_spread_(self) -> "pd.DataFrame":
        """How much each `parameter` of each `feature` varies by site: the median `spread`, `lower`, `upper`.

        It is about the standard deviation of the parameter's logarithm; for a measurement's mean, that of the
        mean in units of the standard deviation within a site. The interval is the 90% one.
        """
        return posterior.summarize_site_spread(self._model, self._model.draws)

    families_ = NaiveBayes.families_

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the draws and the sampler's statistics, without the rows that were observed."""
        state = {name: value for name, value in super().__getstate__().items() if name != "_observed"}
        if "_trace" in state:
            draws, tree = state["_trace"]
            state["_trace"] = draws, tree.drop_nodes(tree.children.keys() - {"posterior", "sample_stats"})
        return state

    @property
    def _model(self) -> SampledModel:
        return cast(SampledModel, self.fit_.density)

    def _get_observed(self, remedy: str) -> tuple[Fit, study.Study]:
        if "_observed" not in vars(self):
            raise ValueError(f"A model file or pickle stores the draws, but not the observed data. {remedy}")
        return self._observed

    def _read_check_rows(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Return the transformed rows. A label equal to the number of classes is unknown."""
        classes = self.classes_
        if X is None:
            if y is not None or sample_weight is not None:
                raise ValueError("y and sample_weight describe the rows of X, but X is None.")
            return self._get_observed("Pass the rows as X.")[1].data
        table = self._apply_schema(X)
        if y is not None:
            return as_dataset(table, y, sample_weight).reindex_classes(classes)
        labels = np.full(len(table), len(classes))
        return replace(as_dataset(table, labels, sample_weight), classes=classes, labels=labels)

    def _build_column_config(self) -> ColumnConfig:
        return NaiveBayes._build_column_config(self)

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
        """Return the rows, with the classes in `class_alpha`. Without `y`, the first is a placeholder."""
        table = self._build_column_config().convert_sparse(self._read_table(X))
        classes = list(self.class_alpha.keys()) if hasattr(self.class_alpha, "keys") else []
        if y is None and len(classes) < 2:
            raise ValueError(
                "McmcNB requires y to be passed, but the target y is None. Without labels, name the classes "
                "in class_alpha, as in class_alpha={'ill': 1, 'well': 1}."
            )
        labels = [classes[0]] * len(table) if y is None else y
        data = as_dataset(table, labels, sample_weight, groups).drop_zero_weights()
        return data.reindex_classes(merge_classes(data.classes, as_classes(classes))) if classes else data
