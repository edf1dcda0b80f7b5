"""What an estimator has learned about the features, and why it predicts as it does."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from bayes_nb.analysis import (
    description,
    effects,
    explanation,
)
from bayes_nb.analysis.partial_effects import PartialEffects, compute_partial_effects
from bayes_nb.data.table import get_row_index
from bayes_nb.estimators.core import EstimatorCore, support_dask
from bayes_nb.export.calculator import write_calculator
from bayes_nb.export.equation import write_equation
from bayes_nb.files.atomic import FilePath
from bayes_nb.model.uncertainty import check_proportion
from bayes_nb.numerics.softmax import log_softmax

if TYPE_CHECKING:
    import pandas as pd


class InterpretationMixin(EstimatorCore):
    def feature_counts(self) -> "pd.DataFrame":
        """Return how often each word, level or event was counted in each class.

        Returns
        -------
        DataFrame
            A row for each word, level or column of counts, and a column for each class.
        """
        return effects.build_count_table(self.fit_.density)

    def feature_effects(
        self, of: Any = None, against: Any = None, *, prob: float = 0.9, prior: Any = None
    ) -> "pd.DataFrame":
        """Compare each word, level or measurement between classes, the most certain effect first.

        Each feature is tested alone, and is not adjusted for the others. The intervals allow for the groups,
        weights and duplicate rows of `fit`, for overdispersed words and counts, and for heavy tails.

        Parameters
        ----------
        of : label, optional
            A class. By default it is the second of two; of more, each feature is shown for the class where it
            stands out most.
        against : label, optional
            The class to compare it with; by default all the others together.
        prob : float, default=0.9
            The mass of each interval.
        prior : "model", number, name or smoothing prior, optional
            By default the prior is centred on no difference, and its strength is learned across the features.
            A number or a smoothing prior fixes that strength. Either way, priors that were stated by class,
            and `Informative(model)`, count as knowledge of a difference. "model" gives the ratios of the
            model's own smoothed probabilities or draws, which are not safe to report as findings.

        Returns
        -------
        DataFrame with a row for each word, level or measurement
            `log_ratio`, with the bounds `lower` and `upper`, is of the `kind` that the row names: a log ratio
            of proportions or rates, or a difference of means in standard deviations. `p_sign` is the
            probability that the effect is real and has this sign, and `p_depends` that the column or word
            differs between any classes. Of the rows with `wrong_sign_rate <= q`, at most a fraction q are
            expected to have a wrong sign, and none has a `p_sign` below 1 - 5q. `count`, `n` and `mean`, and
            the same with `_against`, are the data on each side. For a comparison that was planned in advance,
            `raw_log_ratio`, `raw_lower` and `raw_upper` are without any prior, as are the `odds_ratio`,
            `odds_lower` and `odds_upper` of a column with two levels.

        References
        ----------
        Stephens (2017). False discovery rates: a new deal. Biostatistics 18.

        Monroe, Colaresi and Quinn (2008). Fightin' words. Political Analysis 16.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> X, y = [["smoker"]] * 40 + [["other"]] * 60, ["ill"] * 30 + ["well"] * 55 + ["ill"] * 15
        >>> effects = bnb.CategoricalNB().fit(X, y).feature_effects("ill").set_index("level")
        >>> effects.loc["smoker", ["count", "n", "odds_ratio"]].astype(float).round(1).tolist()
        [30.0, 45.0, 9.0]
        """
        check_proportion(prob, "prob")
        return effects.compute_feature_effects(
            self.fit_, *self._find_class_pair(of, against), prob, prior, self._get_seed(None)
        )

    def compute_partial_effects(
        self, of: Any = None, against: Any = None, *, prob: float = 0.9
    ) -> PartialEffects:
        """Return each column's contribution to the log odds, as a function of its value.

        These are the terms of `explain`. With calibration each is adjusted for the other columns, whereas
        `feature_effects` tests each column alone. Text, interactions and the cycles of a date are omitted.

        Parameters
        ----------
        of : label, optional
            A class; by default each class other than `against`.
        against : label, optional
            The reference class; by default the first other than `of`, or the lowest if classes are ordered.
        prob : float, default=0.9
            The mass of each interval.

        Returns
        -------
        PartialEffects
            Its `table` holds the terms. It also draws curves and a nomogram, and computes a points table.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
        >>> model.compute_partial_effects().table[["class", "value", "log_odds"]].round(2)
          class value  log_odds
        0   out  rain     -0.98
        1   out   sun      0.81
        """
        check_proportion(prob, "prob")
        return compute_partial_effects(self.fit_, *self._find_class_pair(of, against), prob)

    @support_dask
    def explain(self, X: Any, of: Any = None, against: Any = None, *, prob: float = 0.9) -> "pd.DataFrame":
        """Decompose each row's log odds of one class against another into additive terms.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to predict. The columns of a frame are matched by name.
        of, against : label, optional
            The two classes; by default each row's most probable two.
        prob : float, default=0.9
            The mass of each interval.

        Returns
        -------
        DataFrame
            Each `row` has a line for the "(prior)" and one per `feature`, with its `value`, its `log_odds`
            and their interval. Lines in brackets hold the rest: "(length)", "(zeros)", "(unseen words)" and
            "(averaging over alpha)"; with calibration, the offsets as "(calibration)", and a "(limit on
            certainty)" that holds the odds to what the number of rows supports. With missing values, "(few
            cells)" is the step towards the model that can skip them.

        Examples
        --------
        >>> import bayes_nb as bnb
        >>> model = bnb.CategoricalNB().fit([["sun"], ["sun"], ["rain"]], ["out", "out", "in"])
        >>> model.explain([["sun"]])["log_odds"].round(2).tolist()
        [0.41, 0.81]
        """
        check_proportion(prob, "prob")
        pair = self._find_class_pair(of, against)
        table = self._prepare_rows(X)
        terms = explanation.explain_predictions(
            self.fit_, table, self._map_scores(table, log_softmax), pair, prob
        )
        if (index := get_row_index(X)) is not None:
            terms["row"] = index.to_flat_index().take(terms["row"])
        terms.attrs["prob"] = prob
        return terms

    def export_equation(self, path: FilePath) -> None:
        """Write the function of `predict_proba` as JSON, which the manual's page on publishing defines.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace. It holds no training row.

        Raises
        ------
        ValueError
            If the model cannot be exported, such as one with text or MCMC draws. The message says why.
        """
        write_equation(self.fit_, path)

    def export_calculator(
        self,
        path: FilePath,
        *,
        prob: float = 0.9,
        title: str | None = None,
        labels: Mapping[Hashable, str] | None = None,
    ) -> None:
        """Write an offline HTML page that gives a row's probabilities, intervals and contributions.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace. It holds no training row.
        prob : float, default=0.9
            The mass of each interval.
        title : str, optional
            The heading of the page.
        labels : mapping, optional
            The text to show in place of some columns' names, such as `{"age": "Age (years)"}`.

        Raises
        ------
        ValueError
            If the model cannot be exported, such as one with text or MCMC draws. The message says why.
        """
        check_proportion(prob, "prob")
        write_calculator(self.fit_, path, prob, title or "Probability calculator", labels or {})

    @property
    def weights_(self) -> "pd.DataFrame":
        """The `weight` of each `feature`'s generative score, by `view`; no rows without calibration."""
        import pandas as pd

        return pd.DataFrame(description.list_view_weights(self.fit_), columns=["feature", "view", "weight"])

    @property
    def importance_(self) -> "pd.Series":
        """The increase in leave-one-out log loss without each column or pair; empty without calibration."""
        import pandas as pd

        importances = description.get_importance(self.fit_)
        index = pd.Index(list(importances), tupleize_cols=False)
        return pd.Series(list(importances.values()), index, float, "importance")
