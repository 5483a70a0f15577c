"""Imports flow one way. Those inside functions or under TYPE_CHECKING count too."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["base", "methods", "study"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "oodpaper").rglob("*.py")
}


def imports_of(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else node.module for name in names}
    return found


def within(module, packages):
    return any(f"{module}.".startswith(f"oodpaper.{package}.") for package in packages)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_nothing_above_it_and_no_plotting(layer):
    allowed = ["version", *LAYERS[: LAYERS.index(layer) + 1]]
    edges = [(m, name) for m in MODULES if within(m, [layer]) for name in imports_of(m)]
    assert edges
    assert [(m, name) for m, name in edges if name in MODULES and not within(name, allowed)] == []
    assert [(m, name) for m, name in edges if name.startswith(("matplotlib", "seaborn"))] == []


def test_no_imports_form_a_circle():
    try:
        TopologicalSorter({m: imports_of(m) for m in MODULES if within(m, LAYERS)}).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
