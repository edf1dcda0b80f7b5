"""Render the results of `analyze` as a self-contained HTML page."""

import math
from contextlib import suppress
from typing import Any

from bayes_nb import plots
from bayes_nb.cli import prose
from bayes_nb.cli.findings import PROB, Findings
from bayes_nb.cli.page import render_page
from bayes_nb.evaluation.formatting import METRIC_NAMES, format_estimate
from bayes_nb.plots import checks
from bayes_nb.plots.style import format_feature_label

_FAMILY_DESCRIPTIONS = {
    "bernoulli": "binary",
    "categorical": "categorical",
    "gaussian": "continuous",
    "lognormal": "continuous, log scale",
    "poisson": "count",
    "multinomial": "count",
    "date": "date",
    "text": "free text",
    "ignore": "not used",
}
_COMPARATIVES = {"date": ("earlier", "later"), "lognormal": ("smaller", "larger")}
_MAX_PREDICTOR_COUNT = 5
_MAX_NOMOGRAM_COLUMN_COUNT = 20
_MAX_RATIO = 100  # a larger ratio depends more on the prior than on the data


def render_report(findings: Findings) -> str:
    families = findings.model.families_
    effects = findings.clear_effects.head(_MAX_PREDICTOR_COUNT).to_dict("records")
    return render_page(
        "report.html",
        lambda: _create_figures(findings),
        findings=findings,
        target=findings.labels.name,
        evaluation=findings.evaluation,
        level=f"{PROB:.0%}",
        verdict=prose.describe_verdict(findings),
        priors=prose.describe_priors(findings),
        methods=prose.describe_methods(findings),
        predictors=[_describe_effect(effect, families[effect["feature"]]) for effect in effects],
        families=_FAMILY_DESCRIPTIONS,
        metric_names=METRIC_NAMES,
        format_estimate=format_estimate,
    )


def _describe_effect(effect: dict[str, Any], family: str) -> tuple[str, str]:
    """Return the subject and the predicate of a sentence about one effect."""
    feature = effect["feature"]
    level = effect["level"]
    is_positive = effect["log_ratio"] > 0
    label = f"“{effect['class']}”"
    reference = "the other classes" if effect["against"] == "(rest)" else f"“{effect['against']}”"
    if level is None:
        below, above = _COMPARATIVES.get(family, ("lower", "higher"))
        return feature, f"tends to be {above if is_positive else below} for {label} than for {reference}"
    numerator, denominator = (label, reference) if is_positive else (reference, label)
    ratio = math.exp(min(abs(effect["log_ratio"]), math.log(2 * _MAX_RATIO)))
    ratio_text = f"over {_MAX_RATIO}" if ratio > _MAX_RATIO else f"about {ratio:.{int(ratio < 10)}f}"
    counts = [f"{effect[f'count{side}']:,.0f} of {effect[f'n{side}']:,.0f}" for side in ("", "_against")]
    count_text = " against ".join(counts if is_positive else counts[::-1])
    subject = f"“{level}” in {feature}" if family == "text" else format_feature_label(feature, level)
    return subject, f"is {ratio_text} times as common for {numerator} as for {denominator} ({count_text})"


def _create_figures(findings: Findings) -> dict[str, Any]:
    evaluation = findings.evaluation
    figures = {"calibration": evaluation.plot_calibration(), "roc": evaluation.plot_roc()}
    if evaluation.positive_class is not None:
        figures["decision"] = evaluation.plot_decision_curve()
    if (partial_effects := findings.partial_effects) is not None:
        figures["curves"] = partial_effects.plot_curves()
        if evaluation.positive_class is not None and len(findings.columns) <= _MAX_NOMOGRAM_COLUMN_COUNT:
            with suppress(ValueError):  # text and interactions have no points
                figures["nomogram"] = partial_effects.plot_nomogram()
    if len(findings.clear_effects):
        figures["effects"] = plots.effects(findings.clear_effects)
    if findings.depends_on_prior:
        figures["priors"] = checks.plot_prior_comparison(findings.priors.table)
    if findings.mcmc is not None:
        figures["mcmc"] = findings.mcmc.plot()
    return figures
