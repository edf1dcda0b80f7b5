"""`bayes-nb compare-priors`: compare smoothing priors on a file, at its full size and at smaller ones."""

import json
import textwrap
from argparse import Namespace
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from bayes_nb.analysis.comparison import LINE_WIDTH, PriorComparison
from bayes_nb.analysis.learning_curves import LearningCurves
from bayes_nb.cli.analyze import fit_file
from bayes_nb.cli.findings import build_table
from bayes_nb.cli.progress import Progress
from bayes_nb.escaping import escape_text
from bayes_nb.estimators.learning_curves import compute_learning_curves
from bayes_nb.estimators.prior_comparison import compare_priors
from bayes_nb.files import atomic_write, refuse_input
from bayes_nb.files.atomic import require_writable
from bayes_nb.priors import NAMED_PRIORS, as_prior

_DEFAULT_PRIORS = [name for name in NAMED_PRIORS if name not in ("haldane", "perks", "hierarchical")]


def run_command(arguments: Namespace) -> None:
    if arguments.report is not None:
        refuse_input(arguments.report, [arguments.file])
        require_writable(arguments.report)
    if arguments.repeat_count < 0:
        raise ValueError(f"--repeat-count must be at least 0, but is {arguments.repeat_count}.")
    has_curves = arguments.repeat_count > 0 and arguments.weights is None
    if arguments.train_size and not has_curves:
        raise ValueError(
            "--train-size is for learning curves, which --weights and --repeat-count 0 rule out."
        )
    priors = [_parse_prior(text) for text in dict.fromkeys(arguments.prior or _DEFAULT_PRIORS)]
    progress = Progress()
    findings = fit_file(arguments, progress, arguments.column, calibrate=False)
    estimator = findings.model.set_params(calibrate=arguments.calibrate)
    study = estimator, build_table(findings.features, findings.schema), findings.labels, priors
    progress("Comparing priors")
    comparison = compare_priors(*study, sample_weight=findings.weights, groups=findings.groups)
    curves = None
    if has_curves:
        progress("Computing learning curves")
        curves = compute_learning_curves(
            *study,
            train_sizes=arguments.train_size,
            repeat_count=arguments.repeat_count,
            groups=findings.groups,
        )
    results = {
        "file": findings.file,
        "target": findings.labels.name,
        "rows": len(findings.labels),
        "calibrated": arguments.calibrate,
        "notes": findings.notes
        + ["With weights there are no learning curves."] * (arguments.weights is not None),
    }
    if arguments.report is not None:
        progress("Rendering the report")
        page = _render_report(results, comparison, curves)
        with atomic_write(arguments.report) as file:
            file.write(page.encode())
    print((_format_json if arguments.json else _format_text)(results, comparison, curves))


def _parse_prior(text: str) -> str | float:
    """Return a number or a name, or raise the error of an invalid one before the file is read."""
    prior: str | float = text
    with suppress(ValueError):
        prior = float(text)
    as_prior(prior)
    return prior


def _format_text(results: dict[str, Any], comparison: PriorComparison, curves: LearningCurves | None) -> str:
    model = "Calibrated" if results["calibrated"] else "Uncalibrated"
    heading = f"{results['file']}: {results['rows']:,} rows, target {results['target']}. {model} Naive Bayes."
    lines = (textwrap.fill(escape_text(line), LINE_WIDTH) for line in [heading, *results["notes"]])
    sections = ["\n".join(lines), f"All the rows, held out in turn; a higher score is better\n{comparison!r}"]
    return "\n\n".join(sections if curves is None else [*sections, repr(curves)])


def _format_json(results: dict[str, Any], comparison: PriorComparison, curves: LearningCurves | None) -> str:
    def convert_table(table: pd.DataFrame) -> Any:  # pandas writes NaN and infinity as null
        return json.loads(table.to_json(orient="records", double_precision=15))

    results = results | {
        "verdict": comparison.verdict,
        "priors": convert_table(comparison.table.reset_index()),
        "learning_curves": curves and {
            "verdict": curves.verdict,
            "summary": convert_table(curves.summary.reset_index()),
            "differences": convert_table(curves.compute_differences()),
            "table": convert_table(curves.table),
        },
    }  # fmt: skip
    return json.dumps(results, indent=2, allow_nan=False)


def _render_report(
    results: dict[str, Any], comparison: PriorComparison, curves: LearningCurves | None
) -> str:
    from bayes_nb.cli.page import render_page  # Matplotlib is slow to import
    from bayes_nb.plots.checks import plot_prior_comparison

    def create_figures() -> dict[str, Any]:
        figures = {"priors": plot_prior_comparison(comparison.table)}
        if curves is not None:
            figures["curves"] = curves.plot_curves()
        with suppress(ValueError):  # there is no finite effect
            figures["effects"] = comparison.plot_effects(top=8)
        return figures

    return render_page(
        "compare_priors.html",
        create_figures,
        **results,
        comparison=comparison,
        curves=curves,
        format_number=lambda value, spec: "–" if np.isnan(value) else format(value, spec).replace("inf", "∞"),
        version=version("bayes-nb"),
    )
