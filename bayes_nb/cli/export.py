"""`bayes-nb export`: write a saved model's calculator page, its equation, or both."""

from argparse import Namespace
from pathlib import Path

from bayes_nb.cli.progress import print_note
from bayes_nb.estimators.base import BaseNB
from bayes_nb.estimators.loading import load
from bayes_nb.files.atomic import refuse_input, require_writable
from bayes_nb.model.uncertainty import check_proportion


def run_command(arguments: Namespace) -> None:
    check_proportion(arguments.prob, "--prob")
    model = load(arguments.model)
    if not isinstance(model, BaseNB):
        raise ValueError(f"{arguments.model!r} holds a {type(model).__name__}, which does not classify rows.")
    paths = arguments.output or [str(Path(arguments.model).with_suffix(".html"))]
    for path in paths:
        if Path(path).suffix.lower() not in (".html", ".htm", ".json"):
            raise ValueError(
                f"--output must end in .html for a calculator or .json for an equation: {path!r}."
            )
        refuse_input(path, [arguments.model])
        require_writable(path)
    if not arguments.output and Path(paths[0]).exists():  # it may be the report of `analyze`
        raise ValueError(f"{paths[0]!r} exists. Name the file to write with --output.")
    for path in paths:
        if Path(path).suffix.lower() == ".json":
            model.export_equation(path)
        else:
            model.export_calculator(path, prob=arguments.prob, title=arguments.title)
        print_note(f"Wrote {path!r}.")
