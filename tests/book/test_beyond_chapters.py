"""The second part's notebooks, run in this process on whole, partial and new rows."""

import re
import shutil
from dataclasses import replace

import pytest
import torch

import oodpaper as op
from oodpaper.base.backbones import Backbone
from oodpaper.base.devices import seeded
from oodpaper.book import beyond as chapters
from oodpaper.book.execute import Notebook, tags
from oodpaper.study import PROFILES, Committed, beyond
from oodpaper.study.export import export
from tests.tiny_study import ROOT, TINY, tiny_study

DEMO = {"profile": "demo", "source": "committed"}
OWN = {"profile": "demo", "seeds": [0]}


@pytest.fixture
def page(monkeypatch):
    """Runs a chapter. Returns its text and tables, and its variables."""

    def run(chapter, **parameters):
        shown, variables = [], {}
        monkeypatch.setattr("IPython.display.display", lambda bundle, **_: shown.append(bundle))
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        for cell in Notebook.named(f"beyond_{chapter}", ROOT / "notebooks").read().cells:
            if cell.cell_type == "code":
                exec(cell.source, variables)
                variables |= parameters if "parameters" in tags(cell) else {}
        text = " ".join(
            " ".join(
                b.get("text/markdown") or b["text/html"] for b in shown if "image/png" not in b
            ).split()
        )
        text = re.sub(r'href="data:[^"]*"', "", text)
        assert not re.search(r"\b(nan|NaN|inf|None(?!:))\b", text)
        return text, variables

    return run


@pytest.fixture
def committed(tmp_path, monkeypatch):
    """A folder of results with the demo's rows alone."""
    monkeypatch.setenv("OODPAPER_RESULTS", str(tmp_path))
    shutil.copytree(ROOT / "book" / "results" / "demo", tmp_path / "demo")
    return Committed(PROFILES["demo"])


def test_with_one_seed_and_no_sweeps_the_front_page_says_what_the_chapters_do(page, committed):
    seed_0 = committed.profile.adjusted(seeds=[0])
    kept = [*seed_0.classifiers(), *(seed_0.trained_for(n, 0) for n in seed_0.length_epochs)]
    kept += [committed.profile.classifier("digits04", "full", 1)]  # a seed that is half done
    for folder in set((committed.folder / "runs").iterdir()) - set(map(committed.run_folder, kept)):
        shutil.rmtree(folder)
    found = {f.page.removeprefix("beyond_"): f for f in chapters.findings(**DEMO)}
    assert list(found) == list(chapters.NEEDS)
    for chapter, finding in found.items():
        text, _ = page(chapter, **DEMO)
        assert text.startswith(f"::::{{div}} answer {finding.headline}")
        assert chapter == "pretraining" or ("1 seed" in finding.scale and "1 seed" in text)
    assert (found["pretraining"].headline, found["pretraining"].scale) == ("Not run.", "")
    assert "Not run: training length and width." in found["flips"].headline
    assert "2 of 5 points" in found["flips"].scale and " as ID; " in found["flips"].scale
    assert "pretrained: not run" in found["choice"].scale


def test_a_stricter_rule_decides_less(page, committed):
    counts = [
        (page("wins", **DEMO, **rule)[1]["compared"]["images"] != 0).sum()
        for rule in ({}, {"alpha": 0.0001, "correction": "holm"})
    ]
    assert counts[0] > counts[1] > 0


def test_changed_settings_are_measured_on_own_runs(page):
    small = OWN | {"datasets": ["digits04"], "epochs": 2}
    usual, changed = (
        page("detectors", **small, **settings)[1]["rows"].groupby("method")["auroc"].mean()
        for settings in ({}, {"neighbours": 1, "percentile": 50})
    )
    assert set(usual.index[usual != changed]) == {"knn", "nnguide", "react", "ash", "scale"}


@pytest.mark.slow
def test_changed_sweeps_and_grids_are_measured_on_own_runs(page):
    rows = page("flips", **OWN, fractions=[0.2, 1], lengths=[1, 3], widths=[3, 5])[1]["rows"]
    assert rows.query("axis == 'width'").groupby("value")["auroc"].mean().diff()[5] != 0
    assert set(rows.query("axis == 'fraction'")["fraction"]) == {0.2, 1}
    grid = {"temperatures": [1000], "epsilons": [0]}  # nothing to choose from
    text, _ = page("tuning", **OWN, **grid, datasets=["digits04"], images=[7])
    assert "is worth 0.0 AUROC points to ODIN" in text and "on 7 held-out OOD images" in text


@pytest.mark.parametrize(
    ("chapter", "parameters", "message"),
    [
        ("wins", {"alpha": 5}, "alpha"),
        ("tuning", {"images": [0]}, "images"),
        ("tuning", {"epsilons": [-1]}, "epsilons"),
        ("detectors", {"percentile": 0.9}, "did you mean 90"),
        ("flips", {"fractions": [2]}, "fractions"),
        ("flips", {"lengths": [0, 2]}, "each entry of lengths"),
        ("detectors", {"neighbours": 100_000}, "cannot take 100,000 neighbours"),
        ("pretraining", {"side": 0}, "side"),
        ("choice", {"goal": -1}, "goal"),
        ("choice", {"profile": "cpu", "datasets": ["cifar10"]}, "add another ID set or seed"),
    ],
)
def test_impossible_parameters_train_nothing(
    page, tmp_path, monkeypatch, chapter, parameters, message
):
    monkeypatch.setenv("OODPAPER_RUNS", str(tmp_path))
    with pytest.raises(ValueError, match=message):
        page(chapter, **OWN | parameters)
    assert not list(tmp_path.iterdir())


def test_the_demo_shows_another_profiles_pretrained_rows_and_says_so(page, committed, monkeypatch):
    timm = pytest.importorskip("timm")
    create = timm.create_model

    def without_download(name, pretrained, **options):
        with seeded(0, torch.device("cpu")):
            return create(name, False, **options)

    profile = replace(TINY, name="cpu", backbone=Backbone("test_resnet.r160_in1k", 32))
    monkeypatch.setattr(timm, "create_model", without_download)
    monkeypatch.setitem(PROFILES, "cpu", profile)
    study, experiments = (
        tiny_study(committed.folder.parent / "runs", profile),
        beyond.experiments(profile),
    )
    needed = {*chapters.NEEDS["pretraining"], *chapters.NEEDS["choice"], "pretrained_features"}
    measurements = study.prepare([experiments[name] for name in needed])
    study.perform(measurements)
    export(study, measurements, Committed(profile))
    monkeypatch.delattr(timm, "create_model")

    text, variables = page("pretraining", profile="demo")
    assert "committed rows of the `cpu` profile" in text
    assert len(variables["rows"]) == 16 * 2 * 3  # detectors, regimes and pairs
    assert chapters.findings(**DEMO)[4].headline in text
    text, variables = page("choice", profile="cpu", source="committed")
    assert ("We recommend" in text) != ("We do not recommend" in text)
    assert r"pretrained timm/test\_resnet.r160\_in1k at 32 px" in text
    assert variables["gaps"]["is_pretrained"].mean() == 0.5


def test_the_combined_detector_is_exported_if_and_only_if_the_committed_rows_recommend_it(
    monkeypatch,
):
    monkeypatch.setenv("OODPAPER_RESULTS", str(ROOT / "book" / "results"))
    trial = chapters.trial_of(chapters.open_chapter("choice", None, "committed"))
    assert ("Combined" in op.__all__) == bool(trial.is_recommended)
