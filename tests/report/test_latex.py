import re

import numpy as np
import pandas as pd
import pytest

from oodpaper.report import tables
from oodpaper.report.latex import as_latex
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from tests.pdflatex import compiled, needs_latex

HOSTILE = [r"a_b & 50% #1 $x^2$ \input{x} ~ é −", "[1]", "*", "a--b <c> |d| ε≤1", "}\n\n^^5c\0"]


def body(latex):
    lines = latex.split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\") for line in lines]


def test_the_best_of_each_line_is_bold_as_it_is_printed():
    table = pd.DataFrame({"a": [90.04, -1, np.nan], "b": [89.96, 2, 5]}, index=["x", "y", "z"])
    assert body(as_latex(table, bold="highest")) == [
        r"x & \textbf{90.0} & \textbf{90.0}",
        r"y & \ensuremath{-}1.0 & \textbf{2.0}",
        r"z & {\textendash} & \textbf{5.0}",
    ]
    assert body(as_latex(table, bold="lowest"))[1] == r"y & \textbf{\ensuremath{-}1.0} & 2.0"
    assert "textbf" not in as_latex(table)


def test_the_books_tables_keep_their_bold_their_spread_and_their_groups():
    rows = pd.DataFrame(
        [("a", "x", "msp", 0, 70), ("a", "x", "msp", 1, 74), ("a", "x", "pod", 0, 80)]
        + [("a", "y", "msp", 0, 60), ("b", "y", "msp", 0, 50)],
        columns=["id", "ood", "method", "seed", "auroc"],
    )
    latex = as_latex(tables.metric_table({"Ours": rows}))
    assert "\\toprule\nID & OOD & MSP & POD \\\\\n" in latex
    assert body(latex) == [
        r"a & x & 72.0\,{\scriptsize$\pm$2.8} & \textbf{80.0}",
        r" & y & \textbf{60.0} & not run",
        r"\addlinespace",
        r"b & y & \textbf{50.0} & not run",
    ]


def test_an_index_that_has_a_name_labels_the_lines_even_if_it_counts():
    table = pd.DataFrame({"AUROC": [80, 90]})
    assert body(as_latex(table)) == ["80", "90"]
    assert body(as_latex(table.rename_axis("Seed"))) == ["0 & 80", "1 & 90"]


def test_a_users_name_is_escaped():
    assert body(as_latex(pd.DataFrame({"Name": HOSTILE[:3]}))) == [
        r"a\_b \& 50\% \#1 \$x{\textasciicircum}2\$ {\textbackslash}input\{x\} "
        r"{\textasciitilde} \'e \ensuremath{-}",
        "{[}1]",
        "{*}",
    ]


@pytest.mark.parametrize("options", [{"bold": "best"}, {"label": r"a}\input{x"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        as_latex(pd.DataFrame({"a": [1]}), **options)


@needs_latex
@pytest.mark.parametrize("options", ["", "twocolumn"])
def test_tables_compile_and_fit_the_page_whatever_their_names_and_size(options, tmp_path):
    names = pd.Index(HOSTILE, name=HOSTILE[0])
    pairs = pd.MultiIndex.from_product([names, names])
    numbers = np.random.default_rng(0).normal(size=(100, 25))
    examples = [
        pd.DataFrame([HOSTILE] * 5, names, names),
        pd.DataFrame({"Name": HOSTILE}),
        pd.DataFrame(numbers[:25], pairs, pairs),
        pd.DataFrame(numbers[:, :2]),
        pd.DataFrame({"Empty": []}),
        tables.win_table({"Published": published("results")}, TABLE_1),
        tables.regret_map({"Ours": pd.DataFrame(40 * numbers[:5, :5], names, names)}),
    ]
    latex = "".join(as_latex(t, " ".join(HOSTILE), bold="highest") for t in examples)
    log = compiled(latex, tmp_path, options)
    assert not re.findall("Overfull.*|Float too large.*", log)
