"""Compiling tables. Debian's texlive-latex-recommended is enough."""

import re
import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def compiled(latex, folder, options=""):
    """Returns the log. Only the packages that the tables ask for are loaded."""
    packages = "\n".join(dict.fromkeys(re.findall(r"^% Needs (.*)", latex, re.MULTILINE)))
    preamble = rf"\documentclass[{options}]{{article}}{packages}\begin{{document}}"
    (folder / "paper.tex").write_text(f"{preamble}\n{latex}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    done = subprocess.run(
        [*command, "paper.tex"], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout
