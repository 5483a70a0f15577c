"""Keeping a network, and what it then answers with and without its images."""

import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import oodpaper as op
from oodpaper.cli.main import main
from oodpaper.datasets.catalogue import obtain
from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.study import Committed, Experiment, Kept, Pool, beyond, keeping
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.export import export
from oodpaper.system.storage import write_json
from tests.tiny_study import ROOT, TINY, tiny_study, untuned

FULL, LOW = TINY.classifiers()
OPTIONS = ["--profile", "demo", "--seeds", "0", "--datasets", "digits04", "--epochs", "2"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A folder in which two tiny networks were trained and kept, with 100 images of each set."""
    root = tmp_path_factory.mktemp("clone")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setattr(keeping, "TEST_IMAGES", 100)
        patch.setattr(keeping, "MOST_MOVED", 100)  # on so few images, one swap moves an AUROC
        tiny_study(root / "runs").rows(untuned([FULL, LOW]))
        assert main(["keep", *OPTIONS, "--runs", "runs", "--workers", "1"]) == 0
    return root


@pytest.fixture
def kept(clone):
    return Kept(TINY, clone / "book" / "kept")


def test_the_sample_has_the_networks_own_outputs_on_evenly_spaced_images(kept, clone):
    study = tiny_study(clone / "runs")
    flowers = obtain(study.data, "flower", "test").images
    chosen = np.arange(100) * len(flowers) // 100
    sample, direct = kept.outputs(FULL, "flower"), kept.classifier(FULL).outputs(flowers[chosen])
    for other in (direct, study.outputs(FULL, "flower").take(chosen)):
        np.testing.assert_allclose(sample.features, other.features, rtol=5e-3, atol=5e-3)
        np.testing.assert_allclose(sample.logits, other.logits, atol=2e-2)
    tenth = obtain(study.data, "digits04", "train").per_class_fraction(0.1)
    for recipe in (FULL, LOW):
        assert kept.outputs(recipe).labels.tolist() == tenth.labels.tolist()


@pytest.mark.parametrize("whole", [False, True])
def test_rows_are_those_of_the_scores_that_are_read(kept, clone, whole):
    results, pod = tiny_study(clone / "runs") if whole else kept, op.POD()
    (row,) = results.rows(Experiment([LOW], {"pod": pod}, [("digits04", "temple")])).itertuples()
    inside, outside = (results.scores(LOW, pod, name) for name in ("digits04", "temple"))
    is_id = np.arange(len(inside) + len(outside)) < len(inside)
    assert row.auroc == pytest.approx(100 * roc_auc_score(is_id, [*inside, *outside]), abs=1e-3)
    test = results.outputs(LOW, "digits04")
    right = op.POD().fit(train=results.outputs(LOW)).classify_outputs(test) == test.labels
    assert row.accuracy == pytest.approx(100 * right.numpy().mean(), abs=1e-3)


def test_with_the_images_the_rows_are_recomputed_without_training(kept, tmp_path, monkeypatch):
    monkeypatch.delattr("oodpaper.runner.sources.train_run")
    rows = kept.study(runs=tmp_path, executor=Pool("cpu", 1)).rows(untuned([LOW]))
    checks = kept.checks(LOW).merge(rows)
    assert len(checks) == 3 * 4 and list(checks["auroc"]) == list(checks["kept"])
    assert not set(rows["data"]) & set(kept.rows(untuned([LOW]))["data"])


@pytest.mark.parametrize("limit, precision", [(100, "float16"), (0, "float32")])
def test_weights_are_rounded_only_if_no_auroc_moves(clone, tmp_path, monkeypatch, limit, precision):
    monkeypatch.setattr(keeping, "MOST_MOVED", limit)
    study = tiny_study(shutil.copytree(clone / "runs", tmp_path / "runs"))
    keeping.keep(study, LOW, tmp_path, Committed(TINY, tmp_path))
    kept = Kept(TINY, tmp_path)
    assert kept.record(LOW)["kept"]["precision"] == precision
    trained = study.run_of(LOW).weights()["head.weight"]
    assert kept.classifier(LOW).net.head.weight.equal(trained) == (precision == "float32")


@pytest.mark.parametrize("is_retrained", [False, True])
def test_a_second_training_is_compared_with_the_first_even_if_equal(clone, tmp_path, is_retrained):
    study = tiny_study(shutil.copytree(clone / "runs", tmp_path / "runs"))
    committed, run = Committed(TINY, tmp_path / "results"), study.run_of(LOW)
    later = replace(beyond.later(TINY)["later"], networks=[LOW])
    export(study, list(later.measurements()), committed)
    if is_retrained:
        write_json(run.record_path, run.record() | {"finished": "2100-01-01T00:00:00+00:00"})
    keeping.keep(study, LOW, tmp_path, committed)
    checks = Kept(TINY, tmp_path).checks(LOW)
    assert checks["trained"].equals(checks.get("earlier")) == is_retrained


def test_the_rows_of_kept_weights_are_not_replaced_unasked(clone, tmp_path, monkeypatch):
    monkeypatch.chdir(clone)
    options = [*OPTIONS, "--experiments", "untuned", "--runs", "runs", "--results", str(tmp_path)]
    assert main(["export", *options]) == main(["export", "--kept", *options]) == 0
    assert main(["export", *options]) == 1 and "kept" in Committed(TINY, tmp_path).record(LOW)


def test_a_kept_network_is_written_once(clone, monkeypatch):
    monkeypatch.chdir(clone)
    monkeypatch.delattr("oodpaper.cli.study.keep")
    assert main(["keep", *OPTIONS, "--runs", "runs"]) == 0


def test_what_the_kept_networks_cannot_answer_is_refused(kept, tmp_path):
    with pytest.raises(ValueError, match="epsilon=0.01.*--kept"):
        kept.scores(LOW, op.ODIN(epsilon=0.01), "flower")
    with pytest.raises(ValueError, match="must be one of digits04.*got 'flowers'"):
        kept.rows(Experiment([LOW], {"msp": op.MSP()}, [("digits04", "flowers")]))
    with pytest.raises(NotCommittedError, match="seed1 is not among"):
        kept.classifier(replace(LOW, seed=1))
    with pytest.raises(NotCommittedError, match="keeps no network of the cpu profile"):
        Kept("cpu", kept.folder)
    train = obtain(tmp_path, "digits04", "train")
    shuffled = Split(train.images[::-1], train.labels[::-1], "")
    save_split(split_path(tmp_path, "digits04", "train"), shuffled)
    with pytest.raises(ValueError, match="trained on other images"):
        kept.study(data=tmp_path, runs=tmp_path)


def test_the_table_sets_ones_own_detector_beside_the_others(clone, monkeypatch, capsys):
    monkeypatch.chdir(clone)
    monkeypatch.setenv("OODPAPER_DATA", str(clone / "no images"))
    assert main(["table", *OPTIONS, "--sample", "--detectors", "knn,k=2"]) == 0
    table = capsys.readouterr().out
    assert all(name in table for name in ("knn,k=2", "MSP", "ViM"))
    caption = re.search(r"\\caption.*", table)[0]
    assert all(part in caption for part in (TINY.network.name, "seed 0", "100 images"))
    assert not (clone / "no images").exists()


def test_the_repositorys_networks_are_small_and_are_those_behind_their_committed_rows():
    kept, committed = Kept(folder=ROOT / "book" / "kept"), Committed("deep", ROOT / "book/results")
    assert sum(path.stat().st_size for path in kept.folder.glob("*/*")) < 45e6
    later = beyond.later(kept.profile)["later"]
    for recipe in kept.networks:
        rows = committed.rows(replace(later, networks=[recipe])).merge(kept.checks(recipe))
        assert list(rows["auroc"]) == list(rows["kept"]) and len(rows) >= 4 * 17
        assert (rows["kept"] - rows["trained"]).abs().max() < 0.05


def test_the_guides_example_runs_on_the_repositorys_networks(tmp_path, monkeypatch):
    guide = (ROOT / "book/guide/kept.md").read_text(encoding="utf-8")
    detector, program = re.findall(r"```python\n(.*?)```", guide, re.S)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(detector)
    assert main(re.search(r"```sh\noodpaper (.*)", guide)[1].split()) == 0
    assert "Margin" in (tmp_path / "auroc.tex").read_text()
    exec(program, made := {})
    sys.modules.pop("mine")
    rows, network = made["rows"], made["network"]
    rows = rows[rows["recipe"] == network.key].merge(made["kept"].checks(network))
    assert len(rows) >= 4 * 3 and list(rows["auroc"]) == pytest.approx(
        list(rows["sample"]), abs=0.01
    )
