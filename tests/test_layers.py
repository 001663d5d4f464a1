"""Imports point one way, between packages and inside them, and each class has a name of its own."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import iris_mpc

ROOT = Path(iris_mpc.__file__).parent
LAYERS = [
    {"errors", "api", "backoff"},
    {"kinds", "refusals", "disk"},
    {"iris"},
    {"cluster", "compute"},
    {"net", "client", "config"},
    {"mpc"},
    {"match", "store"},
    {"gallery"},
    {"party"},
    {"service"},
    {"upstream"},
    {"admin"},
    {"tools"},
    {"cli"},
    {"__init__", "__main__"},
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def module_of(name):
    """The parts of the path of the file that holds an imported name."""
    path = ROOT.joinpath(*name.split(".")[1:])
    candidates = (path / "__init__.py", path.with_suffix(".py"), path.parent / "__init__.py")
    return next((file for file in candidates if file.exists()), path.parent).with_suffix("").relative_to(ROOT).parts


EDGES = {
    (path.with_suffix("").relative_to(ROOT).parts, module_of(name))
    for path in ROOT.rglob("*.py")
    for name in imported(path)
    if name.startswith("iris_mpc.")
}


def test_a_package_imports_only_from_earlier_layers():
    edges = {(user[0], used[0]) for user, used in EDGES if user[0] != used[0] and used[0] != "__init__"}
    assert len(edges) > 30
    assert [(user, used) for user, used in sorted(edges) if RANKS[used] >= RANKS[user]] == []


@pytest.mark.parametrize("depth", [1, 2])
def test_the_files_and_folders_inside_a_package_import_each_other_in_no_circle(depth):
    uses = defaultdict(set)
    for user, used in EDGES:
        if user[:depth] == used[:depth] and user[: depth + 1] != used[: depth + 1]:
            uses[user[: depth + 1]].add(used[: depth + 1])
    assert len(list(TopologicalSorter(uses).static_order())) > 30  # a circle raises an error that lists it


def test_no_test_module_imports_another():
    tests = Path(__file__).parent.rglob("*.py")
    assert [name for path in tests for name in imported(path) if name.startswith("tests.") and ".test_" in name] == []


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(str(path.relative_to(ROOT)))
    assert len(files) > 100
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
