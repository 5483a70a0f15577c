import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import oodpaper as op
from oodpaper.datasets.catalogue import obtain
from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.report.published import published
from oodpaper.study import PROFILES, Committed, Experiment, beyond, paper
from oodpaper.study.choosing import choose_committed
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.export import export
from oodpaper.study.study import Study
from tests.tiny_study import ROOT, TINY, tiny_study, untuned


def run_and_export(study, experiment, folder, **options):
    rows = study.rows(experiment)
    outcome = export(
        study, study.prepare(experiment.measurements()), Committed(TINY, folder), **options
    )
    return rows, outcome


def test_committed_rows_answer_without_data_or_runs(tmp_path):
    study = tiny_study(tmp_path / "own" / "runs", data=tmp_path / "own" / "data")
    rows, _ = run_and_export(study, untuned(), tmp_path)
    splits = study.splits()
    shutil.rmtree(tmp_path / "own")
    committed = Committed(TINY, tmp_path)
    pd.testing.assert_frame_equal(committed.rows(untuned()), rows, check_dtype=False)
    assert committed.splits() == splits
    with pytest.raises(NotCommittedError, match="POD.references=3.*make notebook"):
        committed.rows(Experiment(untuned().networks, {"pod": op.POD(3)}, TINY.pairs))


def test_a_profile_counts_only_its_complete_seeds(tmp_path):
    two_seeds = TINY.adjusted(seeds=[0, 1])
    run_and_export(tiny_study(tmp_path / "runs"), untuned(), tmp_path)
    found = choose_committed(
        lambda profile: {"untuned": untuned(profile.classifiers(["low"]), profile)},
        [Committed("paper", tmp_path), Committed(two_seeds, tmp_path)],
    ).results
    assert (found.profile.name, found.profile.seeds) == ("demo", (0,))
    with pytest.raises(NotCommittedError, match="seed1"):
        Committed(two_seeds, tmp_path).rows(untuned(profile=two_seeds))


def test_a_mistyped_ood_set_is_refused_and_an_unmeasured_one_is_left_out():
    committed = Committed("cpu", ROOT / "book" / "results")
    networks = committed.profile.classifiers(["low"], ["cifar10"])

    def against(*oods):
        return Experiment(networks, {"msp": op.MSP()}, [("cifar10", ood) for ood in oods])

    assert set(committed.rows(against("svhn", "lsun"))["ood"]) == {"svhn"}
    for ask in (committed.rows, committed.finished_rows):
        with pytest.raises(NotCommittedError, match="no OOD set called 'svnh'; it has .*svhn"):
            ask(against("cifar100", "svnh"))


@pytest.mark.parametrize("kind", [Study, Committed])
def test_a_profile_can_be_named(kind):
    assert kind("demo").profile is PROFILES["demo"]
    for wrong in ("dmeo", None):
        with pytest.raises(ValueError, match="profile must be one of paper, deep, cpu, demo"):
            kind(wrong)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def on_other_images(tmp_path):
    """A study of two networks, which were exported to `results` before an OOD set changed."""
    study = tiny_study(tmp_path / "runs", data=tmp_path / "data")
    run_and_export(study, untuned(TINY.classifiers()), tmp_path / "results")
    flower = obtain(study.data, "flower", "test")
    save_split(
        split_path(study.data, "flower", "test"), Split(flower.images // 2, flower.labels, "")
    )
    return study


def test_rows_from_other_images_never_join_the_committed_ones(on_other_images, tmp_path, capsys):
    results, both = tmp_path / "results", untuned(TINY.classifiers())
    before = contents(results)
    with pytest.raises(ValueError, match=r"other images \(flower-test\)"):
        run_and_export(on_other_images, both, results)
    assert contents(results) == before
    after, _ = run_and_export(on_other_images, both, results, replace=True)
    assert list(Committed(TINY, results).rows(both)["auroc"]) == list(after["auroc"])
    assert "incomplete" not in capsys.readouterr().err


def test_replacing_with_fewer_rows_is_warned_of(on_other_images, tmp_path, capsys):
    run_and_export(on_other_images, untuned(), tmp_path / "results", replace=True)
    said = capsys.readouterr().err
    assert f"drops {3 * 4} committed measurements of 1 networks" in said and "incomplete" in said


@pytest.mark.parametrize("failure", ["an emptied scores file", "a full disk", "the last rename"])
def test_a_failed_replacement_loses_nothing(on_other_images, tmp_path, monkeypatch, failure):
    study, results, both = on_other_images, tmp_path / "results", untuned(TINY.classifiers())
    study.rows(both)
    before, rename = contents(results), Path.rename

    def no_space(*arguments):
        raise OSError(28, "No space left on device")

    if failure == "an emptied scores file":
        next(study.run_of(both.networks[-1]).scores_folder("flower").glob("msp-*")).write_text("")
    elif failure == "a full disk":
        monkeypatch.setattr("os.fsync", no_space)
    else:
        monkeypatch.setattr(
            Path, "rename", lambda a, b: (no_space if ".partial" in str(a) else rename)(a, b)
        )
    with pytest.raises((OSError, ValueError), match="cannot be read|No space"):
        export(study, study.prepare(both.measurements()), Committed(TINY, results), replace=True)
    assert contents(results) == before


def test_an_export_takes_up_the_rows_that_a_kill_left_aside(tmp_path):
    study, full = tiny_study(tmp_path / "runs"), untuned(TINY.classifiers(["full"]))
    run_and_export(study, full, tmp_path)
    (tmp_path / "demo").rename(tmp_path / ".demo.old")
    run_and_export(study, untuned(), tmp_path)
    assert len(Committed(TINY, tmp_path).rows(full, untuned())) == 2 * 3 * 4


def test_float32_rows_answer_the_profile_and_share_a_networks_one_place(tmp_path):
    plain = replace(TINY, mixed_precision=False)
    rows, _ = run_and_export(tiny_study(tmp_path / "own", plain), untuned(profile=plain), tmp_path)
    committed, (recipe,) = Committed(TINY, tmp_path), untuned().networks
    assert list(committed.rows(untuned())["auroc"]) == list(rows["auroc"])
    assert committed.record(recipe)["recipe"]["mixed_precision"] is False
    run_and_export(tiny_study(tmp_path / "own"), untuned(), tmp_path)
    assert len(list(tmp_path.glob("demo/runs/*"))) == 1


def complete_seeds(name, part):
    choice = choose_committed(part.experiments, [Committed(name, ROOT / "book" / "results")])
    return list(choice.results.profile.seeds) if choice.share == 1 else []


def test_the_repositorys_demo_rows_are_complete():
    for part in (paper, beyond):
        assert complete_seeds("demo", part) == [0, 1, 2]


def test_the_repositorys_cpu_rows_cover_the_study():
    results = ROOT / "book" / "results"
    for part in (paper, beyond):
        assert complete_seeds("cpu", part) == [0, 1, 2]
    rows = pd.read_csv(results / "cpu" / "results.csv")
    cell = ["id", "ood", "regime", "seed", "method"]
    assert len(rows) == len(rows.drop_duplicates(cell)) == 13 * 2 * 3 * 7
    assert rows["auroc"].between(0, 100).all() and rows["fnr95"].between(0, 100).all()


def test_the_repositorys_deep_rows_cover_tables_8_and_9():
    cpu, rows = (pd.read_csv(ROOT / "book/results" / p / "results.csv") for p in ("cpu", "deep"))
    assert list(rows.columns) == list(cpu.columns)
    cell = ["id", "ood", "regime", "method"]
    first_seed = rows.query("seed == 0")
    assert len(first_seed) == len(first_seed.drop_duplicates(cell)) == 13 * 2 * 7
    seeds = rows.query("method != 'pod_ft'").groupby(cell)["seed"].agg(sorted)
    assert seeds.tolist() == [[0, 1, 2]] * 13 * 2 * 6


def test_the_repositorys_paper_networks_reach_the_published_accuracy():
    profile = PROFILES["paper"].adjusted(seeds=[0])
    low = Experiment(profile.classifiers(["low"]), paper.untuned_detectors(), profile.pairs)
    rows = Committed(profile, ROOT / "book" / "results").rows(low)
    both = rows.merge(published("accuracy"), on=["regime", "id", "method"])
    assert len(both) == 13 * 2
    assert list(both["accuracy_x"]) == pytest.approx(list(both["accuracy_y"]), abs=2)
