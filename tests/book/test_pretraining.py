"""Pages whose networks include a transformer, which may be unfinished or lack two detectors."""

import shutil

import pandas as pd
import pytest

import oodpaper as op
from oodpaper.study import Committed

CPU = {"profile": "cpu", "source": "committed", "seeds": [1]}


def answer_of(shown):
    (found,) = (record for record in shown["records"] if record["kind"] == "answer")
    return found


def test_dinov2s_figures_are_those_of_its_committed_files(page, results):
    runs = results("cpu") / "cpu" / "runs"
    for folder in runs.glob("svhn-100pct-dinov2-*"):  # the full data is then not whole
        shutil.rmtree(folder)
    files = map(pd.read_csv, runs.glob("*-10pct-dinov2-*-seed1-*/folds.csv"))
    auroc = pd.concat(own.pivot_table("auroc", "ood", "measured") for own in files)
    combined, shown = auroc.pop("Combined()"), page("beyond_pretraining", **CPU)
    steadiest = auroc.rsub(auroc.max(axis=1), axis=0).max().min()
    assert auroc.shape == (13, 14) and "not run: full data" in answer_of(shown)["scale"]
    expected = f"DINOv2 with low data, each of 14 detectors falls at least {steadiest:.1f} AUROC"
    assert expected in " ".join(answer_of(shown)["text"].split())
    papers = auroc.filter(regex=r"^(MSP|ODIN|Mahalanobis|POD)\(").max(axis=1)
    assert f"{(papers - combined).max():.1f} points behind at worst" in shown["text"]


@pytest.mark.parametrize("name", ["beyond_pretraining", "first_choice"])
def test_a_regime_that_dinov2_has_not_finished_is_left_out_whole(page, results, name):
    for folder in results("cpu").glob("cpu/runs/svhn-*-dinov2-*-seed1-*"):
        shutil.rmtree(folder)
    shown = page(name, **CPU)
    assert shown["dinov2"] is None and "ResNet-18" in answer_of(shown)["text"]
    assert "DINOv2" not in answer_of(shown)["text"]


@pytest.mark.parametrize(
    ("name", "profile", "network"),
    [
        *((f"beyond_{name}", "demo", "ResNet") for name in ("detectors", "tuning", "flips")),
        ("beyond_scale", "cpu", "ResNet-10"),
        *((name, "cpu", "resnet18") for name in ("beyond_pretraining", "beyond_choice")),
        ("first_choice", "cpu", "resnet18"),
    ],
)
def test_a_page_copes_if_one_network_has_no_ash_or_scale(page, monkeypatch, name, profile, network):
    whole, dropped = Committed.answers, []

    def answers(self, wanted):
        """As a `Study` gives them on a transformer."""
        own = [m for m in wanted if m.recipe.network.name.startswith(network)]
        dropped.extend(m for m in own if [*map(type, m.detectors)] in ([op.ASH], [op.SCALE]))
        return whole(self, wanted) | {m: [] for m in {*dropped} & {*own}}

    monkeypatch.setattr(Committed, "answers", answers)
    found = answer_of(page(name, profile=profile, source="committed", seeds=[1]))
    assert dropped and "ASH" not in found["text"]
    if name in ("beyond_detectors", "beyond_pretraining"):
        assert "not run: ASH and SCALE" in found["scale"]
