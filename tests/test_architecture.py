"""Imports follow the table in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

from bayes_nb.families import FAMILIES

ROOT = Path(__file__).parents[1]
LEGACY_PACKAGE = "bayes_nb.storage.legacy"


def test_imports_go_down_the_table():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.M)
    layers = [name for row in rows for name in re.findall(r"`(\w+)`", row)]
    upward = []
    for path in (ROOT / "bayes_nb").rglob("*.py"):
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        if layer.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayes_nb"):
                for target in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    on_demand = target == "plots" and node.col_offset > 0
                    if layers.index(target) < layers.index(layer) and not on_demand:
                        upward.append(f"{path.name} in {layer} imports {target}")
    assert upward == []


def test_only_storage_imports_the_legacy_scorer():
    package = ROOT / "bayes_nb"
    importers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if LEGACY_PACKAGE in path.read_text(encoding="utf-8") and not path.is_relative_to(package / "storage")
    }
    assert importers == set()


def test_no_code_asks_which_family_it_has():
    classes = {kind.__name__ for family in FAMILIES.values() for kind in family.posterior.__mro__[:-2]}
    marks = {*map(repr, FAMILIES), *map(str.upper, FAMILIES), *classes}
    asking = []
    for path in (ROOT / "bayes_nb").rglob("*.py"):
        # These two deal in the names themselves: one picks a family for a column, one reads old files.
        if path.parent.name == "families" or path.name in ("column_types.py", "version_1.py"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_type_test = isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "isinstance",
                "issubclass",
            )
            if is_type_test or isinstance(node, ast.Compare | ast.MatchValue | ast.MatchClass):
                parts = (
                    ast.unparse(each) for each in ast.walk(node) if isinstance(each, ast.Name | ast.Constant)
                )
                asking += [f"{path.name}: {ast.unparse(node)}" for part in parts if part in marks]
    assert asking == []


def test_imports_form_no_cycle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "bayes_nb").rglob("*.py")
    }
    sorter = TopologicalSorter()
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                targets = (f"{node.module}.{alias.name}" for alias in node.names)
                sorter.add(module, *(target if target in paths else node.module for target in targets))
    assert len(list(sorter.static_order())) > len(paths) / 2  # raises CycleError, which lists the modules
