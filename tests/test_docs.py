"""The README, the manual, the examples and the notebooks run as written; all that is public is documented."""

import inspect
import os
import re
import subprocess
import sys
import tomllib
from functools import cached_property
from itertools import chain
from pathlib import Path
from types import FunctionType

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient
from numpydoc.docscrape import NumpyDocString

import bayes_nb as bnb
from bayes_nb import files

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MODULES = [bnb, bnb.priors, bnb.plots, files]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", list(paths), ids=lambda path: path.name)


@parametrize_paths(page for page in PAGES if find_code_blocks(page, "python"))
def test_page_runs_and_prints_its_output_blocks(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile("\n".join(find_code_blocks(path, "python")), path.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
    printed = capsys.readouterr().out
    assert all(expected in printed for expected in find_code_blocks(path, "output")), printed


@parametrize_paths(PAGES)
def test_relative_link_targets_exist(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@parametrize_paths(sorted(ROOT.glob("examples/*.py")))
def test_example_runs(path, tmp_path):
    environment = os.environ | {"MPLBACKEND": "agg"}
    result = subprocess.run(
        [sys.executable, path], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout


@parametrize_paths(sorted(ROOT.glob("notebooks/*.ipynb")))
def test_notebook_runs_and_renders_its_figures(path, tmp_path, monkeypatch):
    def count_figures(notebook):
        return sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    expected_count = count_figures(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == expected_count > 0


def is_package_object(api_object):
    return (
        inspect.isclass(api_object) or inspect.isfunction(api_object)
    ) and api_object.__module__.startswith("bayes_nb.")


def list_public_members(cls):
    """Return the public methods and properties that the package defines on `cls`. A prior's are internal."""
    if cls.__module__.startswith(bnb.priors.__name__):
        return []
    namespaces = (vars(base).items() for base in cls.__mro__ if is_package_object(base))
    return [
        (name, getattr(member, "__func__", member))
        for name, member in chain(*namespaces)
        if not name.startswith("_")
        and isinstance(member, FunctionType | classmethod | property | cached_property)
    ]


def list_public_objects():
    """Return the exported classes and functions, and the classes of their results."""
    exported = (getattr(module, name) for module in MODULES for name in module.__all__)
    api_objects = list(dict.fromkeys(filter(is_package_object, exported)))
    for api_object in api_objects:  # result classes are appended during the iteration
        calls = (
            [member for _, member in list_public_members(api_object)]
            if inspect.isclass(api_object)
            else [api_object]
        )
        results = {inspect.signature(call).return_annotation for call in calls if inspect.isfunction(call)}
        api_objects += [
            result for result in results if is_package_object(result) and result not in api_objects
        ]
    return sorted(api_objects, key=lambda api_object: api_object.__name__)


def find_docstring_errors(api_object, with_arguments=True):
    """Return a message for each omission in the docstring of `api_object`."""
    doc = NumpyDocString(inspect.cleandoc(api_object.__doc__ or ""))
    errors = [] if any(doc["Summary"]) else ["no summary"]
    if not (callable(api_object) and with_arguments):
        return errors
    signature = inspect.signature(api_object)
    arguments = signature.parameters.keys() - {"self", "cls"}
    entries = doc["Parameters"] or doc["Attributes"]
    described = {name.strip(" *") for entry in entries if any(entry.desc) for name in entry.name.split(",")}
    errors += [f"{name} is not described" for name in sorted(arguments - described)]
    errors += [f"{name} is not an argument" for name in sorted(described - arguments) if doc["Parameters"]]
    results = doc["Returns"] + doc["Yields"]
    returns_value = inspect.isfunction(api_object) and signature.return_annotation is not None
    if returns_value and not (results and all(any(result.desc) for result in results)):
        errors.append("the return value is not described")
    return errors


@pytest.mark.parametrize("api_object", list_public_objects(), ids=lambda api_object: api_object.__name__)
def test_public_docstring_describes_every_argument_and_the_return_value(api_object):
    is_exported = any(api_object.__name__ in module.__all__ for module in MODULES)
    errors = {
        api_object.__name__: find_docstring_errors(api_object, with_arguments=is_exported)
    }  # users never construct a result
    if inspect.isclass(api_object):
        errors |= {name: find_docstring_errors(member) for name, member in list_public_members(api_object)}
    assert {name: messages for name, messages in errors.items() if messages} == {}


def test_incomplete_docstring_is_detected():
    def incomplete_function(described, undocumented) -> int:
        """Do nothing.

        Parameters
        ----------
        described, renamed : int
            Numbers.
        """

    assert find_docstring_errors(incomplete_function) == [
        "undocumented is not described",
        "renamed is not an argument",
        "the return value is not described",
    ]


def test_api_reference_lists_every_public_object():
    listed = re.findall(r"^\.\. auto\w+:: ([\w.]+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    names = {name.rpartition(".")[2] for name in listed}
    names.update(*(module.__all__ for module in MODULES if module.__name__ in listed))
    assert {api_object.__name__ for api_object in list_public_objects()} - names == set()


def test_citation_and_changelog_match_the_package_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
