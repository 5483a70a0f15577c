"""Which committed rows answer a chapter."""

import shutil
from dataclasses import replace

import pytest

import oodpaper as op
from oodpaper.book import Inquiry
from oodpaper.study import PROFILES, beyond, open_results, paper
from oodpaper.study.committed import NotCommittedError


def remove(folder, pattern):
    found = list(folder.glob(pattern))
    assert found
    for path in found:
        shutil.rmtree(path)


@pytest.fixture
def larger(results, monkeypatch):
    """The `cpu` rows again, as if they were those of `paper`."""
    folder = results("cpu", "demo")
    shutil.copytree(folder / "cpu", folder / "paper")
    monkeypatch.setitem(PROFILES, "paper", replace(PROFILES["cpu"], name="paper"))
    return folder / "paper" / "runs"


def scale(evidence):
    return evidence.results.profile.name, sorted(evidence.rows["seed"].unique())


def test_each_question_takes_the_largest_profile_that_is_complete_for_it(larger):
    remove(larger, "svhn-100pct-*")
    remove(larger, "cifar100-10pct-*seed1-*")
    ask = Inquiry(None, "committed")
    assert scale(ask(paper.untuned, regime="low")) == ("paper", [0, 2])
    assert (
        scale(ask(paper.untuned, regime="full")) == scale(ask(paper.untuned)) == ("cpu", [0, 1, 2])
    )
    assert scale(Inquiry("cpu", "committed")(paper.untuned, regime="low")) == ("cpu", [0, 1, 2])


def test_the_papers_network_stands_beside_the_reference_and_on_the_ladder(page):
    files = page("full_results", source="committed")["files"]
    sources = ["Published", "Our quarter-width ResNet-34", "Our full-width ResNet-34"]
    assert set(files["table-8.csv"]["Source"]) == set(sources[:2])
    lines = files["table-9.csv"].query("ID == 'CIFAR-10' and OOD == 'SVHN'")
    assert lines["Source"].tolist() == sources
    assert lines["POD+FT"].isna().tolist() == [False, False, True]
    assert set(page("full_data", source="committed")["files"]["table-1.csv"]["Source"]) == {
        *sources
    }
    ladder = page("beyond_scale", source="committed")["files"]["the-markers-of-each-rung.csv"]
    assert set(ladder.query("Rung == 'Our full-width ResNet-34'")["Regime"]) == {"Low data"}


@pytest.mark.parametrize("name", ["full_data", "beyond_detectors"])
def test_an_unfinished_seed_of_the_papers_network_is_in_no_mean(larger, results, page, name):
    results("deep")
    remove(larger, "*-100pct-*")
    remove(larger, "svhn-10pct-*seed1-*")
    files = page(name, source="committed")["files"]
    rows = files.get("table-1-rows.csv", files.get("regret-in-every-case-rows.csv"))
    assert set(rows.query("source == 'Our quarter-width ResNet-10'")["seed"]) == {0, 2}


def test_deep_leads_until_the_papers_network_has_both_regimes():
    ask = Inquiry(None, "committed")
    assert scale(ask(paper.untuned, regime="low")) == ("deep", [0, 1, 2])
    assert scale(ask(paper.untuned, regime="low", largest=True)) == ("paper", [0])


@pytest.mark.parametrize(
    "name", ["beyond_detectors", "beyond_tuning", "beyond_pretraining", "beyond_flips"]
)
def test_a_new_detector_is_not_run_until_it_is(name, results, page, monkeypatch):
    results("cpu", "demo")
    known = beyond.later_detectors
    monkeypatch.setattr(beyond, "later_detectors", lambda: known() | {"mine": op.KNN(3)})
    ours = page(name, source="committed")["ours"]
    assert scale(ours) == ("cpu", [0, 1, 2]) and ours.not_run
    assert f"not run: {ours.not_run[0]}" in ours.stamp and "mine" not in set(ours.rows["method"])


def test_a_new_id_set_is_not_run_and_not_published(results, page, monkeypatch):
    results("cpu", "demo")
    for name in ("paper", "deep", "cpu"):
        datasets = PROFILES[name].datasets
        more = replace(PROFILES[name], datasets={**datasets, "mine": datasets["svhn"]})
        monkeypatch.setitem(PROFILES, name, more)
    ours = page("low_data", source="committed")["ours"]
    assert scale(ours) == ("cpu", [0, 1, 2]) and ours.not_run == ["mine as ID"]
    pairs = page("setup", source="committed")["files"]["the-pairs.csv"].query("ID == 'mine'")
    assert (
        pairs["Source"].tolist() == ["Our quarter-width ResNet-10"]
        and pairs["OOD sets"].item().count("not run") == 6
    )


def test_what_a_profile_does_not_include_comes_from_the_committed_rows(results):
    results("cpu", "demo")
    ours = Inquiry("demo", "runs")(beyond.pretraining, "pretrained")
    assert scale(ours) == ("cpu", [0, 1, 2])


def test_opened_results_are_complete_or_refused(results):
    remove(results("demo") / "demo" / "runs", "temple-*")
    with pytest.raises(NotCommittedError, match="no seed has its rows"):
        open_results("demo", "committed")


def test_a_setting_that_was_never_committed_is_refused_and_not_left_out(results):
    results("demo")
    with pytest.raises(NotCommittedError, match="temperature=7"):
        Inquiry(None, "committed")(paper.untuned, temperature=7)
    with pytest.raises(NotCommittedError, match="no committed rows"):
        Inquiry("cpu", "committed")
    with pytest.raises(NotCommittedError, match="no seed has its rows"):
        Inquiry("demo", "committed")(beyond.pretraining)


def test_the_ladder_keeps_its_rungs_when_a_detector_is_added(page, monkeypatch):
    before = page("beyond_scale", source="committed")["worst"]
    known = beyond.later_detectors
    monkeypatch.setattr(beyond, "later_detectors", lambda: known() | {"mine": op.KNN(3)})
    assert page("beyond_scale", source="committed")["worst"].equals(before)


@pytest.mark.parametrize("name", ["setup", "what_was_run"])
def test_a_profile_that_is_partly_run_can_be_named(larger, page, name):
    remove(larger, "svhn-*")
    assert page(name, profile="paper", source="committed")["files"]


def test_a_profile_without_a_sweep_names_those_that_have_one():
    with pytest.raises(NotCommittedError, match="choose the profile paper, cpu or demo"):
        Inquiry("deep", "runs")(beyond.flips, fractions=[0.3])
