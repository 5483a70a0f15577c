"""What the notebooks compute, against peers, the paper, and the figures of release 1."""

import ast

import numpy as np
import pytest
from scipy.stats import linregress
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import oodpaper as op
from tests.tiny_study import ROOT

CPU = {"profile": "cpu", "source": "committed"}


def test_the_audit_finds_the_published_tables_margins(page):
    audit = page("errata", draws=2)
    assert len(audit["wrong"]) == 6 and audit["new_leaders"].empty
    assert audit["within"].to_numpy().tolist() == [[12, 23, 59, 101, 192], [5, 10, 35, 55, 192]]
    assert audit["clear"].loc["low", "MSP – POD"].tolist() == [4, 3]
    assert [audit["pod"], audit["odin"]] == pytest.approx([0.6, 0.3])


def test_the_skill_of_a_statistic_is_scikit_learns_leave_one_group_out(page):
    chapter = page("beyond_choice", **CPU)
    gaps, skill = chapter["gaps"], chapter["skill"].loc["Mean norm"]
    guess = cross_val_predict(
        LinearRegression(),
        np.log(gaps[["norm"]]),
        gaps["gap"],
        groups=gaps["id"],
        cv=LeaveOneGroupOut(),
    )
    assert skill["Error (points)"] == pytest.approx(np.abs(guess - gaps["gap"]).mean())
    assert skill["Right family (%)"] == pytest.approx(
        100 * ((guess > 0) == (gaps["gap"] > 0)).mean()
    )

    # Its worst regret, from the page's own file and without the networks that it was designed on
    rows = chapter["files"]["worst-regret-against-the-paper-s-four-pretrained-rows.csv"]
    held_out = rows[(rows["id"] != "cifar10") | (rows["seed"] != 0)]
    auroc = held_out.pivot_table("auroc", ["id", "ood", "regime"], "method")
    worst = auroc.rsub(auroc[["msp", "odin", "mahalanobis", "pod"]].max(axis=1), axis=0).max()
    assert (
        chapter["worst"]["combined"]
        == pytest.approx(worst["combined"])
        == pytest.approx(12.3, abs=0.05)
    )
    assert ("Combined" in op.__all__) == (worst.idxmin() == "combined")


def test_the_sweeps_scatter_is_scipys_and_their_reversals_are_their_flips(page):
    chapter = page("beyond_flips", **CPU)
    spreads = [
        linregress(own["accuracy"], own["auroc"]).stderr
        * own["accuracy"].std()
        * (len(own) - 1) ** 0.5
        for _, own in chapter["networks"].query("method == 'pod'").groupby("ood")
    ]
    assert chapter["scatter"]["All networks"]["pod"] == pytest.approx(np.mean(spreads))
    assert chapter["counts"].iloc[:3].to_numpy().tolist() == [
        [24, 10, 4, 2],
        [24, 4, 3, 2],
        [24, 2, 0, 0],
    ]
    flipped = {
        (a, o, frozenset(two)) for a, o, *two in chapter["flips"].query("on_every_seed").index
    }
    turns = chapter["turns"].itertuples()
    assert flipped == {(t.axis, t.ood, frozenset([t.earlier, t.later])) for t in turns}


def test_table_9s_file_has_the_means_of_its_rows(page):
    files = page("full_results", **CPU)["files"]
    line = files["table-9.csv"].query(
        "ID == 'CIFAR-10' and OOD == 'SVHN' and Source == 'Our quarter-width ResNet-10'"
    )
    rows = files["table-9-rows.csv"].query(
        "id == 'cifar10' and ood == 'svhn' and source == 'Our quarter-width ResNet-10'"
    )
    seeds = rows.query("method == 'pod'")["auroc"]
    assert line[["POD", "POD: standard deviation"]].iloc[0].tolist() == pytest.approx(
        [seeds.mean(), seeds.std()]
    )
    assert seeds.mean() == pytest.approx(67.2, abs=0.05)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_a_notebook_uses_no_private_name(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    fields = {ast.alias: "name", ast.ImportFrom: "module", ast.Attribute: "attr"}
    names = [getattr(node, fields[type(node)]) for node in nodes if type(node) in fields]
    assert names and not [n for n in names for part in n.split(".") if part[0] == "_" != part[1:2]]
