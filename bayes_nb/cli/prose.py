"""The sentences that the terminal output and the HTML report of `analyze` share."""

import math
from importlib.metadata import version

from bayes_nb.cli.findings import PROB, Findings
from bayes_nb.escaping import format_name_list, truncate_text
from bayes_nb.evaluation.formatting import format_estimate

_MAX_NAME_LENGTH = 36


def describe_verdict(findings: Findings) -> str:
    """Return whether cross-validation shows that the model predicts the target."""
    claim = f"predicts {truncate_text(findings.labels.name, _MAX_NAME_LENGTH)} better than chance"
    verdict = "The model" if findings.is_predictive else "These rows do not show that the model"
    auc = _format_metric(findings, "auc")
    return f"{verdict} {claim}. Its cross-validated AUC, with a {PROB:.0%} confidence interval, is {auc}."


def describe_priors(findings: Findings) -> str:
    """Return how much the cross-validated log loss depends on the smoothing prior."""
    table = findings.priors.table
    sample_size = len(findings.prior_rows)
    sample = f" on a sample of {sample_size:,} rows" if sample_size < len(findings.labels) else ""
    bound = max(math.ceil(-1000 * table["loo_difference"].min()), 1) / 1000
    return f"The log losses of {len(table)} smoothing priors differed by at most {bound:.3f}{sample}."


def describe_methods(findings: Findings) -> str:
    """Return a paragraph on the data, the model and its validation, for the user to adapt."""
    evaluation = findings.evaluation
    columns = findings.columns.query("family != 'ignore'")
    names = format_name_list(truncate_text(name, _MAX_NAME_LENGTH) for name in columns["column"])
    counts = format_name_list(
        f"{truncate_text(label, _MAX_NAME_LENGTH)}: {count:,.0f}"
        for label, count in evaluation.class_counts.items()
    )
    rows = f"{len(findings.labels):,} {'rows' if findings.weights is None else 'weighted rows'}"
    terms = "additive terms and pairwise interactions" if findings.model.interactions else "additive terms"
    sentences = [
        f"We modelled {findings.labels.name} ({counts}) in {rows}, "
        f"from {len(columns):,} predictor{'s' * (len(columns) > 1)} ({names}).",
        f"The model was a Bayesian Naive Bayes classifier (bayes-nb {version('bayes-nb')}), calibrated by a "
        f"logistic regression with {terms} under hierarchical shrinkage priors.",
    ]
    if incomplete_count := (columns["missing"] > 0).sum():
        sentences.append(
            f"Values were missing in {incomplete_count:,} of the predictors; incomplete rows were kept, and "
            "the model used their observed values and their pattern of missingness."
        )
    sentences.append(f"Internal validation was by {evaluation.description}.")
    if findings.is_grouped:
        sentences.append("Each group was held out as a whole, and the intervals allow for the groups.")
    auc, brier, slope = (_format_metric(findings, name) for name in ("auc", "brier", "calibration_slope"))
    is_binary = evaluation.positive_class is not None
    sentences += [
        f"With {PROB:.0%} confidence intervals, the {'AUC' if is_binary else 'mean one-vs-rest AUC'} was "
        f"{auc}, the Brier score {brier} and the calibration slope"
        f"{'' if is_binary else ' of the most probable class'} {slope}.",
        describe_priors(findings),
        "The model was not validated on external data.",
    ]
    return " ".join(sentences)


def _format_metric(findings: Findings, metric: str) -> str:
    return format_estimate(metric, *findings.evaluation.metrics.loc[metric])
