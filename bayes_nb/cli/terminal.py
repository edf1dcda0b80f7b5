"""Format the results of `analyze` as text for a terminal."""

import textwrap
from typing import Any
from unicodedata import combining, east_asian_width

import pandas as pd

from bayes_nb.cli.findings import PROB, Findings
from bayes_nb.cli.prose import describe_methods, describe_verdict
from bayes_nb.escaping import escape_text, truncate_text, wrap_text

_CELL_WIDTH = 36
_MAX_LINE_COUNT = 20  # of the notes, and of the table of columns
_FORMATS = {
    "missing": "d",
    **dict.fromkeys(["log_odds", "log_ratio", "lower", "upper"], "z.2f"),
    **dict.fromkeys(["importance", "log_loss", "difference", "standard_error"], "z.3f"),
}


def format_findings(findings: Findings) -> str:
    """Return the validation, then the effects, the data and the checks, and last the methods paragraph."""
    sections = {"Validation": f"{wrap_text(describe_verdict(findings))}\n\n{findings.evaluation!r}"}
    if len(adjusted := findings.adjusted_effects):
        title = f"Adjusted effects, each at the value where it is clearest, with {PROB:.0%} intervals"
        sections[title] = _format_effects(adjusted, "value", "log_odds")
    title = f"Strongest predictors, unadjusted, with {PROB:.0%} intervals that exclude zero"
    sections[title] = _format_effects(findings.clear_effects, "level", "log_ratio")
    if findings.clear_effects["kind"].eq("standardised difference").any():
        sections[title] += "\nFor a measurement, the log ratio is a difference in standard deviations."
    if findings.notes:
        sections["Notes"] = "\n".join(map(wrap_text, findings.notes[:_MAX_LINE_COUNT]))
        if (omitted_count := len(findings.notes) - _MAX_LINE_COUNT) > 0:
            sections["Notes"] += f"\n--json and --report list {omitted_count:,} more."
    sections["Columns"] = _format_columns(findings)
    if findings.depends_on_prior:
        sections["Priors"] = _format_priors(findings)
    if findings.mcmc is not None:
        sections["The closed form against PyMC"] = "\n".join(
            map(escape_text, repr(findings.mcmc).split("\n"))
        )
    sections["Methods, to adapt"] = wrap_text(describe_methods(findings))
    heading = f"{findings.file}: {len(findings.labels):,} rows, target {findings.labels.name}."
    bodies = (f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items())
    return "\n\n".join([wrap_text(heading + " See the notes below." * bool(findings.notes)), *bodies])


def _format_effects(effects: pd.DataFrame, value_name: str, estimate_name: str) -> str:
    table = effects[["feature", value_name, "class", "against", estimate_name, "lower", "upper"]]
    return _format_table(table.rename(columns={"feature": "predictor"}))


def _format_columns(findings: Findings) -> str:
    """Return the table of columns; of many, the families' counts and the most important columns."""
    columns = findings.columns
    if len(columns) <= _MAX_LINE_COUNT:
        return _format_table(columns if findings.is_predictive else columns.drop(columns="importance"))
    counts = ", ".join(f"{count:,} {family}" for family, count in columns["family"].value_counts().items())
    summary = wrap_text(f"{counts}. --json and --report list them all.")
    if not findings.is_predictive:
        return summary
    important = columns[columns["importance"].round(3) > 0].nlargest(_MAX_LINE_COUNT, "importance")
    return f"{summary} The most important:\n{_format_table(important)}"


def _format_priors(findings: Findings) -> str:
    """Return the comparison of priors, with log scores negated to match the log loss above them."""
    table = findings.priors.table
    columns = {
        "log_loss": -table["loo_log_score"],
        "difference": -table["loo_difference"],
        "standard_error": table["loo_se"],
    }
    return f"{_format_table(pd.DataFrame(columns).reset_index())}\n\n{wrap_text(findings.priors.verdict)}"


def _format_table(table: pd.DataFrame) -> str:
    if table.empty:
        return "None."
    columns = [_format_column(str(name), values) for name, values in table.items()]
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _format_column(name: str, values: pd.Series) -> list[str]:
    """Return a heading and its cells, padded to one width. Numbers are right-aligned."""
    spec = _FORMATS.get(name)
    cells = [name.replace("_", " ")]
    cells += [_format_cell(value, spec) for value in values]
    width = max(map(_measure_width, cells))
    paddings = (" " * (width - _measure_width(cell)) for cell in cells)
    return [padding + cell if spec else cell + padding for padding, cell in zip(paddings, cells, strict=True)]


def _format_cell(value: Any, spec: str | None) -> str:
    if pd.isna(value):
        return ""
    if spec or isinstance(value, float):
        return format(value, spec or ".6g")
    return truncate_text(value, _CELL_WIDTH)


def _measure_width(cell: str) -> int:
    """Return the display width, which is 2 for a wide character and 0 for a combining one."""
    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in cell)
