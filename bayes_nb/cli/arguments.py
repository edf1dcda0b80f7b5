"""The command's options."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import fields
from importlib.metadata import version
from typing import Any, NoReturn

from bayes_nb.escaping import escape_text
from bayes_nb.files import ReadOptions
from bayes_nb.schema.column_types import list_column_types
from bayes_nb.schema.weights import WEIGHT_TYPES

_FORMATS = "CSV or other delimited text, a workbook, Parquet, JSON lines, SPSS, Stata or SAS"


class _OneLineParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {escape_text(message)}. See {self.prog} --help.\n")


def build_parser() -> ArgumentParser:
    command = _OneLineParser(
        prog="bayes-nb", description="Naive Bayes with calibrated uncertainty, from a file to a report."
    )
    command.add_argument("--version", action="version", version=version("bayes-nb"))
    commands = command.add_subparsers(dest="command", required=True)
    _add_analyze_options(commands.add_parser("analyze", help="fit a table and report on it"))
    _add_evaluate_options(commands.add_parser("evaluate", help="validate a saved model on a labelled file"))
    _add_predict_options(commands.add_parser("predict", help="classify a file's rows with a saved model"))
    _add_export_options(commands.add_parser("export", help="write a saved model's calculator or equation"))
    _add_prevalence_options(
        commands.add_parser("prevalence", help="estimate class proportions from a random sample of labels")
    )
    _add_comparison_options(commands.add_parser("compare-priors", help="compare smoothing priors on a file"))
    return command


def _add_training_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add("file", help=_FORMATS)
    add("--target", required=True, metavar="COLUMN", help="the column of classes")
    add("--ignore", action="append", default=[], metavar="COLUMN", help="exclude a column; repeatable")
    add(
        "--family",
        action="append",
        default=[],
        type=_parse_family_option,
        metavar="COLUMN=FAMILY",
        help=f"one of {', '.join(list_column_types())}; repeatable",
    )
    add(
        "--groups",
        metavar="COLUMN",
        help="rows with the same value, such as one subject's, are held out together",
    )
    add("--weights", metavar="COLUMN", help="each row's count or sampling weight; it is not a predictor")
    add(
        "--weight-type",
        choices=WEIGHT_TYPES,
        default="auto",
        help="frequency if a weight counts observations, sampling if each row is one (default: auto)",
    )


def _add_comparison_options(comparison: ArgumentParser) -> None:
    _add_training_options(comparison)
    add = comparison.add_argument
    add("--column", action="append", default=[], help="use only this predictor, such as a text; repeatable")
    add("--prior", action="append", help="a name or a number; repeatable. By default eight named priors")
    add("--train-size", action="append", type=int, metavar="N", help="for the learning curves; repeatable")
    add("--repeat-count", type=int, default=10, metavar="N", help="0 for no learning curves (default: 10)")
    add("--calibrate", action="store_true", help="compare calibrated models, which is slower")
    add("--report", metavar="FILE", help="write a self-contained HTML report with plots")
    add("--json", action="store_true", help="print the results as JSON")
    _add_read_options(comparison)
    comparison.set_defaults(interactions=False)


def _add_analyze_options(analyze: ArgumentParser) -> None:
    _add_training_options(analyze)
    add = analyze.add_argument
    add("--interactions", action="store_true", help="also fit interactions between pairs of columns")
    add("--check-mcmc", action="store_true", help="check the closed form against PyMC")
    add("--save", metavar="MODEL", help="save the model, for predict")
    add("--report", metavar="FILE", help="write a self-contained HTML report with plots")
    add("--json", action="store_true", help="print the results as JSON")
    _add_read_options(analyze)


def _add_predict_options(predict: ArgumentParser) -> None:
    add = predict.add_argument
    add("model", help="a file from analyze --save, or from save in Python")
    add("file", help=_FORMATS)
    add("-o", "--output", metavar="FILE", help=".csv, .tsv or .parquet; by default CSV on standard output")
    add("--prob", type=float, default=0.9, help="the intervals' probability mass (default: 0.9)")
    add("--coverage", type=float, default=0.9, help="the coverage of the label sets (default: 0.9)")
    add(
        "--allow-unknown",
        action="append",
        default=[],
        metavar="COLUMN",
        help="predict even if nearly all of this column's values are unknown to the model; repeatable",
    )
    _add_read_options(predict)


def _add_export_options(export: ArgumentParser) -> None:
    add = export.add_argument
    add("model", help="a file from analyze --save, or from save in Python")
    add(
        "-o",
        "--output",
        action="append",
        metavar="FILE",
        help=".html for a calculator, .json for the equation; repeatable (default: the model's name, .html)",
    )
    add("--prob", type=float, default=0.9, help="the intervals' probability mass (default: 0.9)")
    add("--title", metavar="TEXT", help="the calculator's heading")


def _add_prevalence_options(prevalence: ArgumentParser) -> None:
    _add_training_options(prevalence)
    add = prevalence.add_argument
    add("--by", metavar="COLUMN", help="the column of subgroups or dates; it is not a predictor")
    add("--period", choices=["day", "week", "month", "quarter", "year"], help="of dates (default: day)")
    add("--against", metavar="SUBGROUP", help="also give each subgroup's difference from this one")
    add("--prob", type=float, default=0.9, help="the intervals' probability mass (default: 0.9)")
    add("-o", "--output", metavar="FILE", help=".csv, .tsv or .parquet; by default CSV on standard output")
    add("--plot", metavar="FILE", help=".png, .svg or .pdf")
    _add_read_options(prevalence)


def _add_evaluate_options(evaluate: ArgumentParser) -> None:
    add = evaluate.add_argument
    add("model", help="a file from analyze --save, or from save in Python")
    add("file", help="new labelled rows, or all the training rows, which are then cross-validated")
    add("--target", metavar="COLUMN", help="the column of classes; by default that of analyze")
    add(
        "--groups",
        metavar="COLUMN",
        help="rows with the same value are correlated; by default as in training",
    )
    add("--weights", metavar="COLUMN", help="each row's count or sampling weight")
    add("--weight-type", choices=WEIGHT_TYPES, help="as for analyze; by default the model's")
    add("--by", metavar="COLUMN", help="also evaluate each subgroup or site")
    add(
        "--threshold", type=float, action="append", default=[], metavar="RISK", help="such as 0.2; repeatable"
    )
    add("--positive", metavar="CLASS", help="the class of the thresholds; by default the second of two")
    add("--prob", type=float, default=0.9, help="the intervals' confidence level (default: 0.9)")
    add("--allow-unknown", action="append", default=[], metavar="COLUMN", help="as for predict")
    add("--json", action="store_true", help="print the results as JSON")
    _add_read_options(evaluate)


def _parse_family_option(entry: str) -> tuple[str, str]:
    column, equals, family = entry.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"give COLUMN=FAMILY, such as year=categorical, not {entry!r}")
    return column, family


def _add_read_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading the file, where it is ambiguous").add_argument
    add("--header", action=BooleanOptionalAction, help="without one, columns are column_1, column_2, ...")
    add("--skip-rows", type=int, metavar="N", help="the table starts below line N")
    add("--separator", metavar="C", help="one character, such as ';' or ' ', or tab")
    add("--quotes", action=BooleanOptionalAction, help="whether quotation marks enclose cells")
    add("--quote-mark", metavar="C", help='the character that encloses cells; by default "')
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16; by default UTF-8")
    add("--decimal", metavar="MARK", help="a point or a comma")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--missing", action="append", metavar="MARK", help="a marker of a missing value; repeatable")
    add("--text", action="append", metavar="COLUMN", help="read a column as text, verbatim; repeatable")
    add("--number", action="append", metavar="COLUMN", help="read a column as numbers; repeatable")
    add("--serial-date", action="append", metavar="COLUMN", help="read 45292 as 2024-01-01; repeatable")
    add(
        "--all-rows", action="store_true", help="keep rows that look like further headings, totals or remarks"
    )
    add("--sheet", metavar="NAME", help="of a workbook; by default the first visible one")
    add("--time-zone", metavar="ZONE", help="of times that have none, such as Europe/Paris or +02:00")


def build_read_options(arguments: Namespace) -> ReadOptions:
    options: dict[str, Any] = {}
    for field in fields(ReadOptions):
        if (value := getattr(arguments, field.name)) is not None:
            options[field.name] = tuple(value) if isinstance(value, list) else value
    return ReadOptions(**options)
