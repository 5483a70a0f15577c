"""The examples of the README and the guide, run as they are written."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "book/guide/own_model.md").read_text()


def blocks(text, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def run(command, folder, **variables):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow(text, folder, scripts=None):
    """What the text's shell blocks print, and what its Python blocks do."""
    path = f"{scripts or sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    (folder / "script.py").write_text(blocks(text, "python"))
    commands = ["sh", "-ec", blocks(text, "sh")], ["python", "script.py"]
    return [run(command, folder, PATH=path) for command in commands]


def follow_the_readme(folder, scripts=None):
    section = (ROOT / "README.md").read_text().split("\n## Your own model\n")[1].split("\n## ")[0]
    shell, python = follow(section, folder, scripts)
    assert "Against flower" in shell and (folder / "comparison/report.html").exists()
    assert pd.read_csv(folder / "comparison/metrics.csv")["auroc"].mean() > 0.8
    assert "Against digits 5-9" in python and float(python.split()[-1]) > 0.8


def test_the_readme(tmp_path):
    follow_the_readme(tmp_path)


def test_the_guide(tmp_path):
    shell, python = follow(GUIDE, tmp_path)
    rows = pd.read_csv(tmp_path / "scores.csv")
    assert len(rows) == 338 and rows["is_ood"].sum() > 300
    chosen = pd.read_csv(tmp_path / "tuned/metrics.csv").set_index("detector")["setting"]
    assert chosen["knn,k=tuned"] == f"k={python.split()[-1]}"
    assert "Against stand-in: blurred" in shell


def lend_dependencies(requirements, site_packages, lent):
    """Link what the package declares, and nothing else, to save installing torch again."""
    for wanted in requirements:
        if (key := (wanted.name.lower(), frozenset(wanted.extras))) in lent:
            continue
        lent.add(key)
        found = metadata.distribution(wanted.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site_packages / top).exists():
                (site_packages / top).symlink_to(found.locate_file(top))
        extras = [{"extra": extra} for extra in ["", *wanted.extras]]
        needs = map(Requirement, found.requires or [])
        needs = [
            need for need in needs if not need.marker or any(map(need.marker.evaluate, extras))
        ]
        lend_dependencies(needs, site_packages, lent)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_last_commit_works_when_installed_outside_the_checkout(source, tmp_path):
    scripts, pip = tmp_path / "env/bin", [sys.executable, "-m", "pip"]
    venv.create(scripts.parent, symlinks=True)
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lend_dependencies(map(Requirement, declared), *tmp_path.glob("env/lib/*/site-packages"), set())
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run([*pip, "wheel", "--no-deps", package], tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run([*pip, "--python", scripts / "python", "install", package], tmp_path)
    where = run([scripts / "python", "-c", "import oodpaper; print(oodpaper.__file__)"], tmp_path)
    assert where.startswith(str(scripts.parent))

    follow_the_readme(tmp_path, scripts)
    study = ["run", "--profile", "demo", "--seeds", "0", "--experiments", "untuned"]
    run([scripts / "oodpaper", *study, "--runs", "runs"], tmp_path)
    assert len(list(tmp_path.glob("runs/*seed0*"))) == 4
