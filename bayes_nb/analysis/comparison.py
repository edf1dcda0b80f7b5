"""The result of `compare_priors`."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_nb.analysis.effects import assign_effect_ids
from bayes_nb.analysis.quality import PredictionMetrics
from bayes_nb.escaping import escape_text, format_name_list

if TYPE_CHECKING:
    import pandas as pd

_SIGNIFICANT_Z_SCORE = 2
# A difference is negligible if it is below both: nats per row, and a proportion of the best log loss.
_NEGLIGIBLE_DIFFERENCE = 0.005
_NEGLIGIBLE_RELATIVE_DIFFERENCE = 0.05
_MIN_LOG_BAYES_FACTOR = 1.0  # a smaller one is not reported
LINE_WIDTH = 100
_LEADING_EFFECT_COUNT = 50
_MAX_LISTED_EFFECTS = 8
_EFFECT_COLUMNS = ["prior", "feature", "level", "log_ratio", "lower", "upper", "class", "against", "kind"]


@dataclass(frozen=True, eq=False)
class Candidate:
    """One prior's fitted estimator and scores.

    An improper prior has no `log_feature_likelihood`. Under calibration it has a name only.
    """

    name: Any
    estimator: Any = None
    metrics: PredictionMetrics | None = None
    test_metrics: PredictionMetrics | None = None
    alpha: float = np.nan
    log_feature_likelihood: float = np.nan
    log_label_likelihood: float = np.nan
    has_selected_alpha: bool = False
    is_data_dependent: bool = False  # its pseudo-counts follow the counts, so it has no Bayes factor

    @property
    def log_score(self) -> float:
        return np.nan if self.metrics is None else self.metrics.compute_mean(self.metrics.log_score)


class PriorComparison:
    """The result of `compare_priors`. Print it for the verdict.

    It refers to the training rows, which `curve` needs. A pickle holds no training row: pickling computes
    `curve` first, at the cost of 16 more fits.

    Attributes
    ----------
    table : DataFrame
        A row per prior, the best first. `loo_log_score` is the mean log probability of the left-out labels;
        `loo_difference` is its difference from the best, with the paired standard error `loo_se`.
        `log_bayes_factor` is against the prior of highest `log_marginal_likelihood`. `changed_share` is the
        proportion of rows whose predicted class differs from the best prior's. An undefined value is NaN.
        A test set adds `test_log_score`, `test_difference` from the same best prior, `test_se`,
        `test_accuracy` and `test_brier`.
    best : estimator
        Fitted with the prior of highest `loo_log_score`
    """

    def __init__(self, candidates: list[Candidate], sweep_alpha: Callable[[], list[Candidate]]) -> None:
        ranked = _rank_candidates(candidates)
        self.table = _build_table(ranked)
        self.best = ranked[0].estimator
        self._sweep_alpha = sweep_alpha
        self._estimators = {
            candidate.name: candidate.estimator for candidate in ranked if candidate.estimator is not None
        }
        self._selected_priors = [candidate.name for candidate in ranked if candidate.has_selected_alpha]
        self._data_dependent_priors = [candidate.name for candidate in ranked if candidate.is_data_dependent]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with `curve` in place of `_sweep_alpha`, which holds the training rows."""
        state = {"curve": self.curve} | vars(self)
        state.pop("_sweep_alpha", None)
        return state

    @cached_property
    def curve(self) -> "pd.DataFrame":
        """As `table`, over a sweep of alpha from 0.001 to 100."""
        table = _build_table(_rank_candidates(self._sweep_alpha()))
        return table.drop(columns="alpha").rename_axis("alpha").sort_index()

    @cached_property
    def _ranked_effects(self) -> "pd.DataFrame":
        """`effects`, with each one's `effect_id` and its `rank` under its prior."""
        import pandas as pd

        tables = []
        for name, estimator in self._estimators.items() if len(self.best.classes_) > 1 else ():
            table = estimator.feature_effects(prior="model")
            # Of a binary column's two levels only the rarer is ranked, as it has the larger ratio.
            counts = table["count"] + table["count_against"]
            rarest_first = table.iloc[np.lexsort((table["level"].map(str), counts))]
            is_commoner_level = rarest_first.duplicated(["feature", "kind"]).sort_index()
            rank = np.where(table["odds_ratio"].notna() & is_commoner_level, np.inf, table.index)
            tables.append(table.assign(prior=[name] * len(table), rank=rank))
        columns = [*_EFFECT_COLUMNS, "rank"]
        table = pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)
        return assign_effect_ids(table[columns])

    @property
    def effects(self) -> "pd.DataFrame":
        """Every effect under every prior: `prior`, `feature`, `level`, `log_ratio`, `lower` and `upper`.

        Each row is that model's own posterior, `feature_effects(prior="model")`, with `class`, `against` and
        `kind`. They show sensitivity to the prior, and allow for neither multiplicity nor the study's design.
        """
        return self._ranked_effects[_EFFECT_COLUMNS]

    @cached_property
    def _leading_effects(self) -> "pd.DataFrame":
        """The effects that rank high under any prior, with `sign_changes` and `significance_changes`."""
        table = self._ranked_effects
        table = table[table["effect_id"].isin(table["effect_id"][table["rank"] < _LEADING_EFFECT_COUNT])]
        excludes_zero = ((table["lower"] > 0) | (table["upper"] < 0)).groupby(table["effect_id"])
        estimates = table.groupby("effect_id")["log_ratio"]
        is_significant = excludes_zero.transform("any")
        sign_changes = is_significant & (estimates.transform("min") < 0) & (estimates.transform("max") > 0)
        significance_changes = is_significant & ~excludes_zero.transform("all") & ~sign_changes
        return table.assign(sign_changes=sign_changes, significance_changes=significance_changes)

    @property
    def verdict(self) -> str:
        """Which prior scores best, whether the difference is significant, and which effects depend on it."""
        return " ".join(filter(None, self.describe_results().values()))

    def describe_results(self) -> dict[str, str]:
        """Return the parts of `verdict`.

        Returns
        -------
        dict of str
            A paragraph, which may be empty, on each of `predictions`, `marginal_likelihoods` and `effects`.
        """
        table = self.table
        if not np.isfinite(table["loo_log_score"].iloc[0]):
            advice = "No prior wins: each gives some left-out label a probability of zero. "
            advice += "Try alpha > 0 and class_alpha > 0."
            return {"predictions": advice, "marginal_likelihoods": "", "effects": ""}
        marginals = _describe_marginal_likelihoods(table, self._selected_priors, self._data_dependent_priors)
        return {
            "predictions": " ".join([*_describe_predictions(table), *_describe_test_scores(table)]),
            "marginal_likelihoods": " ".join(marginals),
            "effects": " ".join(_describe_effects(self._leading_effects))
            if len(self._estimators) > 1
            else "",
        }

    def plot_effects(self, top: int = 12) -> Any:
        """Plot the leading effects under each prior. Up to half are those that depend on it.

        Parameters
        ----------
        top : int, default=12
            The number of effects to show.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from bayes_nb.plots import effects

        table = self._leading_effects
        is_sensitive = table["sign_changes"] | table["significance_changes"]
        sensitive_ids = table["effect_id"][is_sensitive].unique()[: top // 2]
        figure = effects(table.iloc[np.argsort(~table["effect_id"].isin(sensitive_ids), kind="stable")], top)
        title = "Each model's own posterior:\na sensitivity analysis, not a controlled search"
        figure.axes[0].set_title(title, size=10)
        return figure

    def plot(self) -> Any:
        """Plot the priors' scores, and both criteria over a sweep of alpha.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from bayes_nb.plots.checks import plot_prior_comparison

        return plot_prior_comparison(self.table, self.curve)

    def __repr__(self) -> str:
        headings = {
            "log_marginal_likelihood": "log ML",
            "log_bayes_factor": "log BF",
            "loo_log_score": "LOO score",
            "loo_difference": "diff",
            "loo_se": "se",
            "calibration_error": "ECE",
            "changed_share": "changed",
        }
        table = self.table.rename(index=escape_text, columns=headings).rename_axis(None)
        is_test = table.columns.str.startswith("test_")
        formats = {"alpha": "{:.3g}".format, "log ML": "{:,.1f}".format, "log BF": "{:,.1f}".format}
        text = "\n\n".join(
            table.loc[:, mask].to_string(formatters=formats, float_format="{:.4f}".format, na_rep="-")
            for mask in (~is_test, is_test)
            if mask.any()
        )
        return f"{text}\n\n{textwrap.fill(escape_text(self.verdict), LINE_WIDTH)}"


def _rank_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Return `candidates` by decreasing log score, with those that have none last."""
    order = np.argsort([-candidate.log_score for candidate in candidates], kind="stable")
    return [candidates[index] for index in order]


def _build_table(ranked: list[Candidate]) -> "pd.DataFrame":
    import pandas as pd

    rows = [_build_row(candidate, ranked[0]) for candidate in ranked]
    names = pd.Index([candidate.name for candidate in ranked], name="prior", tupleize_cols=False)
    table = pd.DataFrame(rows, names, dtype=float)
    table["log_bayes_factor"] -= table["log_bayes_factor"].max()
    return table


def _build_row(candidate: Candidate, best: Candidate) -> dict[str, float]:
    """Return a row of the table. Its `log_bayes_factor` is not yet relative to the highest."""
    if (metrics := candidate.metrics) is None or best.metrics is None:
        return {}
    summary = metrics.summary
    row = {
        "alpha": candidate.alpha,
        "log_marginal_likelihood": candidate.log_feature_likelihood + candidate.log_label_likelihood,
        "log_bayes_factor": candidate.log_feature_likelihood,
        **_compare_log_scores("loo", metrics, best.metrics),
        **{name: value for name, value in summary.items() if name != "log_loss"},
        "changed_share": metrics.compute_mean(metrics.predicted != best.metrics.predicted),
    }
    if candidate.test_metrics is not None and best.test_metrics is not None:
        summary = candidate.test_metrics.summary
        row |= _compare_log_scores("test", candidate.test_metrics, best.test_metrics)
        row |= {"test_accuracy": summary["accuracy"], "test_brier": summary["brier"]}
    return row


def _compare_log_scores(prefix: str, metrics: PredictionMetrics, best: PredictionMetrics) -> dict[str, float]:
    with np.errstate(invalid="ignore"):  # both may be minus infinity
        differences = metrics.log_score - best.log_score
        return {
            f"{prefix}_log_score": metrics.compute_mean(metrics.log_score),
            f"{prefix}_difference": metrics.compute_mean(differences),
            f"{prefix}_se": metrics.compute_standard_error(differences),
        }


def compute_negligible_difference(best_log_loss: float) -> float:
    """Return the difference in log loss below which the choice of prior is of no practical importance."""
    return min(_NEGLIGIBLE_DIFFERENCE, _NEGLIGIBLE_RELATIVE_DIFFERENCE * best_log_loss)


def _describe_predictions(table: "pd.DataFrame") -> Iterator[str]:
    yield f"The prior that predicts left-out labels best is {table.index[0]}."
    others = table.iloc[1:].dropna(subset="loo_log_score")
    difference = others["loo_difference"]
    is_worse = (difference < -_SIGNIFICANT_Z_SCORE * others["loo_se"]) | (difference == -np.inf)
    if not is_worse.all():
        yield f"It does not differ significantly from {join_names(others.index[~is_worse])}."
    is_negligible = -difference < compute_negligible_difference(-table["loo_log_score"].iloc[0])
    if len(names := others.index[is_worse & is_negligible]):
        yield f"Its difference from {join_names(names)} is significant but negligible."
    if len(names := others.index[is_worse & ~is_negligible]):
        yield f"It is significantly better than {join_names(names)}."
    if (changed_proportion := others["changed_share"].max()) > 0:
        yield f"Another prior would change at most {max(changed_proportion, 0.001):.1%} of the predictions."
    elif len(others):
        yield "No other prior would change any predicted class."


def _describe_test_scores(table: "pd.DataFrame") -> Iterator[str]:
    if "test_log_score" not in table:
        return
    difference = table["test_difference"]
    if len(
        names := table.index[(difference > _SIGNIFICANT_Z_SCORE * table["test_se"]) | (difference == np.inf)]
    ):
        yield f"On the test set, {table.index[0]} is significantly worse than {join_names(names)}."
    else:
        yield f"On the test set, no prior is significantly better than {table.index[0]}."


def _describe_marginal_likelihoods(
    table: "pd.DataFrame", selected_priors: list[Any], data_dependent_priors: list[Any]
) -> Iterator[str]:
    log_factors = table["log_bayes_factor"].drop(data_dependent_priors)
    if log_factors.count() > 1 and not table["log_bayes_factor"].iloc[0] > -_MIN_LOG_BAYES_FACTOR:
        preferred = log_factors.idxmax()
        yield f"The marginal likelihood, which scores the features and not the labels, prefers {preferred}."
        if preferred in selected_priors:
            yield "Its alpha is estimated from the same data, so this score is optimistically biased."
    if data_dependent_priors:
        yield (
            "A prior that is built from the counts has no comparable marginal likelihood: "
            f"{join_names(data_dependent_priors)}."
        )
    if len(improper := log_factors.index[log_factors.isna()]):
        yield f"An improper prior has no marginal likelihood: {join_names(improper)}."
    if len(unscored := table.index[table["loo_log_score"].isna()]):
        yield f"Nor can {join_names(unscored)} be calibrated."


def _describe_effects(leading_effects: "pd.DataFrame") -> Iterator[str]:
    effects = leading_effects.drop_duplicates("effect_id")
    if len(effects):
        yield "Effects are each model's own posterior: a sensitivity analysis, not a controlled search."
    for column, sentence in [
        ("sign_changes", "The sign depends on the prior for {}."),
        ("significance_changes", "Whether the 90% interval excludes zero depends on the prior for {}."),
    ]:
        rows = effects[effects[column]]
        if names := list(map(_format_effect, rows["feature"], rows["level"], strict=True)):
            yield sentence.format(format_name_list(names, _MAX_LISTED_EFFECTS))
    if len(effects) and not (effects["sign_changes"] | effects["significance_changes"]).any():
        yield "No leading effect changes its sign or its significance with the prior."


def _format_effect(feature: Any, level: Any) -> str:
    """Quote a name with spaces or punctuation, as a token such as "," would be unreadable in a list."""
    parts = map(str, [feature] if level is None else [feature, level])
    return " = ".join(part if part.replace("_", "").isalnum() else repr(part) for part in parts)


def join_names(names: Any) -> str:
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last
