"""Imports flow one way. Those inside functions or under TYPE_CHECKING count too."""

import ast
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["system", "metrics", "datasets", "networks", "training", "classifier", "scoring"]
LAYERS += ["detectors", "comparison", "runner", "study", "report", "book", "cli"]
PLOTTING = ["report", "book"]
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


def test_every_package_is_a_layer_and_is_installed():
    packages = {m for m, path in MODULES.items() if path.name == "__init__.py"}
    assert {name.split(".")[1] for name in packages - {"oodpaper"}} == set(LAYERS)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert packages <= set(settings["tool"]["setuptools"]["packages"])


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_nothing_after_it_and_few_plot(layer):
    allowed = ["version", *LAYERS[: LAYERS.index(layer) + 1]]
    if LAYERS.index(layer) > LAYERS.index("comparison"):  # all that `import oodpaper` loads
        allowed.append("")
    edges = [(m, name) for m in MODULES if within(m, [layer]) for name in imports_of(m)]
    assert edges
    ours = [(m, name) for m, name in edges if name in MODULES]
    assert [(m, name) for m, name in ours if f"{name}.".split(".")[1] not in allowed] == []
    plots = [(m, name) for m, name in edges if name.startswith(("matplotlib", "seaborn"))]
    assert layer in PLOTTING or plots == []


def test_no_imports_form_a_circle():
    try:
        TopologicalSorter({m: imports_of(m) for m in MODULES}).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
