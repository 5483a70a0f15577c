import shutil

import pandas as pd
import pytest

import oodpaper as op
from oodpaper.base.catalogue import obtain
from oodpaper.base.datasets import Split, save_split, split_path
from oodpaper.study import PROFILES, Committed, Experiment, beyond, paper
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.export import export
from tests.tiny_study import ROOT, TINY, tiny_study, untuned


def run_and_export(study, experiment, folder, **options):
    rows = study.rows(experiment)
    outcome = export(study, study.prepare([experiment]), Committed(TINY, folder), **options)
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
    found = Committed.largest_complete(
        lambda profile: {"untuned": untuned(profile.classifiers(["low"]), profile)},
        tmp_path,
        among=[PROFILES["paper"], two_seeds],
    )
    assert (found.profile.name, found.profile.seeds) == ("demo", (0,))
    with pytest.raises(NotCommittedError, match="seed1"):
        Committed(two_seeds, tmp_path).rows(untuned(profile=two_seeds))


def test_rows_from_other_images_never_join_the_committed_ones(tmp_path):
    study = tiny_study(tmp_path / "runs", data=tmp_path / "data")
    before, _ = run_and_export(study, untuned(), tmp_path)
    flower = obtain(study.data, "flower", "test")
    save_split(
        split_path(study.data, "flower", "test"), Split(flower.images // 2, flower.labels, "")
    )
    with pytest.raises(ValueError, match=r"other images \(flower-test\)"):
        run_and_export(study, untuned(), tmp_path)
    assert list(Committed(TINY, tmp_path).rows(untuned())["auroc"]) == list(before["auroc"])
    after, _ = run_and_export(study, untuned(), tmp_path, replace=True)
    assert list(Committed(TINY, tmp_path).rows(untuned())["auroc"]) == list(after["auroc"])


def test_the_repositorys_demo_rows_are_complete():
    committed = Committed(PROFILES["demo"], ROOT / "book" / "results")
    for part in (paper, beyond):
        assert committed.complete_seeds(part.experiments) == [0, 1, 2]


def test_the_repositorys_cpu_rows_cover_the_study():
    results = ROOT / "book" / "results"
    for part in (paper, beyond):
        assert Committed(PROFILES["cpu"], results).complete_seeds(part.experiments) == [0, 1, 2]
    rows = pd.read_csv(results / "cpu" / "results.csv")
    cell = ["id", "ood", "regime", "seed", "method"]
    assert len(rows) == len(rows.drop_duplicates(cell)) == 13 * 2 * 3 * 7
    assert rows["auroc"].between(0, 100).all() and rows["fnr95"].between(0, 100).all()
