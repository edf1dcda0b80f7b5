"""An estimator as a generative model: simulation, ArviZ and PyMC."""

from typing import Any, Self

import numpy as np

from bayes_nb.analysis import (
    replicas,
    simulation,
)
from bayes_nb.data.dataset import (
    as_dataset,
)
from bayes_nb.estimators.core import EstimatorCore, Features
from bayes_nb.mcmc import check, posterior, trace
from bayes_nb.mcmc.calibration import export_calibration
from bayes_nb.mcmc.verdict import McmcCheck
from bayes_nb.model.uncertainty import check_draws
from bayes_nb.numerics.softmax import softmax


class GenerativeMixin(EstimatorCore):
    def simulate(
        self, n_rows: int = 100, *, prior: bool = False, length: float | None = None, random_state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Draw the parameters once, and then rows and their labels.

        Parameters
        ----------
        n_rows : int, default=100
            The number of rows.
        prior : bool, default=False
            Draw the parameters from the prior, and not from the posterior.
        length : float, optional
            The mean of a document's Poisson number of words; by default that of the training rows.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        X : table of shape (n_rows, n_features)
            In the format of the training rows.
        y : ndarray of shape (n_rows,)
            The labels.
        """
        check_draws(n_rows, parameter_name="n_rows")
        rng = np.random.default_rng(self._get_seed(random_state))
        return simulation.simulate_rows(self.fit_.require_closed_form("simulate"), n_rows, prior, length, rng)

    def predictive_check(
        self, X: Any, y: Any, *, draws: int = 200, features: Features = None, random_state: Any = None
    ) -> Any:
        """Return the data with replicates that are drawn from the model.

        Each feature is a variable, replicated given the labels, and so is `label`, given the features. At
        most 1,000 rows are used, and of each family the 50 most frequent levels or columns, or 12 words.
        Under a measurement's default prior, replicates more than four ranges beyond the data are left out.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Labelled rows, such as the training rows.
        y : array-like of shape (n_rows,)
            The class of each row, of any type.
        draws : int, default=200
            The number of replicates.
        features : list, optional
            The columns or words to keep; by default all.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        xarray.DataTree
            With ArviZ's groups `observed_data`, `posterior_predictive` and `prior_predictive`.

        References
        ----------
        Gelman, Meng and Stern (1996). Posterior predictive assessment of model fitness via realized
        discrepancies. Statistica Sinica 6.
        """
        check_draws(draws)
        fit = self.fit_.require_closed_form("predictive_check")
        rng = np.random.default_rng(self._get_seed(random_state))
        data = as_dataset(self._apply_schema(X), y).reindex_classes(self.classes_)
        proba = self._map_scores(data.table, softmax)
        return replicas.build_predictive_check(
            fit, fit.density.compute_marginals(features), data, proba, draws, rng
        )

    def sample_posterior(
        self,
        draws: int = 1000,
        *,
        chains: int = 2,
        features: Features = None,
        prior: bool = False,
        random_state: Any = None,
    ) -> Any:
        """Draw the parameters from their posterior, exactly and independently.

        A model that predicts from MCMC draws gives evenly spaced ones of those, repeated if they are too few.

        Parameters
        ----------
        draws : int, default=1000
            The number of draws in each chain.
        chains : int, default=2
            The number of chains, which ArviZ's diagnostics expect.
        features : list, optional
            The columns or words to keep; by default all.
        prior : bool, default=False
            Also draw from the prior.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        xarray.DataTree
            For ArviZ, with variables of shape (chain, draw, class, feature) labelled by your own names.
        """
        check_draws(draws)
        check_draws(chains, parameter_name="chains")
        fit = self.fit_
        rng = np.random.default_rng(self._get_seed(random_state))
        return posterior.draw_data_tree(
            fit, fit.density.compute_marginals(features), (chains, draws), rng, prior
        )

    def to_pymc(
        self, features: Features = None, *, X: Any = None, y: Any = None, calibration: bool = False
    ) -> Any:
        """Return the generative model or its calibration in PyMC's stock distributions, to sample or change.

        The generative model observes the sufficient statistics, so its cost does not grow with the rows.

        Parameters
        ----------
        features : list, optional
            The columns or words to keep; by default all.
        X : frame or array-like of shape (n_rows, n_features), optional
            Rows to observe one by one, in place of the statistics, as `az.loo` and predictive checks need.
        y : array-like of shape (n_rows,), optional
            Their labels.
        calibration : bool, default=False
            Return the calibration: the hierarchical logit of the labels, given the generative scores. It
            observes `X` and `y`, or else the training rows with their weights. A training row is scored by
            the statistics of the others.

        Returns
        -------
        pymc.Model
            With the variables of `sample_posterior`; or for the calibration, `temperature`, `offset`,
            `coefficient`, and the variances `term_variance` and `block_variance`.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> bnb.PoissonNB().fit([[1], [2], [6]], [0, 0, 1]).to_pymc().free_RVs
        [class_share, poisson_rate]
        """
        if (X is None) != (y is None):
            raise ValueError("To observe rows, to_pymc needs both X and y.")
        fit = self.fit_
        data = None if X is None else as_dataset(self._apply_schema(X), y).reindex_classes(self.classes_)
        if calibration:
            if features is not None:
                raise ValueError("The calibration has all features, so calibration=True takes no features.")
            return export_calibration(fit, data)
        from bayes_nb.mcmc import pymc_model

        return pymc_model.build_pymc_model(fit, features, data)

    def with_posterior(self, tree: Any, *, calibrate: bool = True) -> Self:
        """Make a copy that predicts from draws of the parameters, and keeps those that they do not replace.

        It gives probabilities, intervals, decisions and explanations, and can be saved. A calibration tempers
        a change to the generative model, as it tempers the rest of it. Without one, the copy warns of a row
        for which the draws are too few. `feature_effects(prior="model")` gives the effects of the draws.

        Parameters
        ----------
        tree : xarray.DataTree
            Draws from `to_pymc`, changed or not, that keep its variables' names. Values that `pm.do` has set
            count too. Columns and words that the draws leave out keep their closed-form posterior.
        calibrate : bool, default=True
            Keep the model's calibration, if it has one. If False, the generative draws alone predict.

        Returns
        -------
        estimator
            Of the same class.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.PoissonNB().fit([[1], [2], [6]], [0, 0, 1])
        >>> model.with_posterior(model.sample_posterior()).predict([[0], [7]]).tolist()
        [0, 1]
        """
        return self._with_state(trace.apply_trace(self.fit_, tree, calibrate=calibrate))

    def check_mcmc(
        self,
        X: Any = None,
        *,
        draws: int = 1000,
        features: Features = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> McmcCheck:
        """Sample `to_pymc` by NUTS, and compare its moments and predictions with the closed form.

        A calibration is sampled too, and its intervals are compared with those of the Laplace approximation.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
            Rows whose predictions are compared too.
        draws : int, default=1000
            The number of draws in each of four chains.
        features : list, optional
            The columns or words to keep; by default all.
        progress : bool, optional
            Show a progress bar; by default only in a terminal or a notebook.
        random_state : int or generator, optional
            By default the estimator's `random_state`, so that results are reproducible.

        Returns
        -------
        McmcCheck
            Print it for the verdict.

        References
        ----------
        Hoffman and Gelman (2014). The No-U-Turn Sampler. Journal of Machine Learning Research 15.
        """
        table = None if X is None else self._apply_schema(X)
        return check.check_closed_form(
            self.fit_, features, table, draws, self._get_seed(random_state), progress
        )
