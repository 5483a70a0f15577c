"""Runs: what they measure, when they are reused, and how they fail."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score

import oodpaper as op
from oodpaper.datasets.catalogue import obtain
from oodpaper.datasets.downloads import UnavailableError
from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.runner import runs
from oodpaper.runner.scores import RunScores
from oodpaper.runner.train_run import train_run
from oodpaper.study import Experiment, Pool, Study, paper
from oodpaper.study.study import FailedRunsError
from oodpaper.training.loop import Schedule
from tests.tiny_study import TINY, modification_times, tiny_study, untuned, weights_by_network

CPU = torch.device("cpu")
RECIPE = TINY.classifier("digits04", "full", seed=0)
PAIR = [("digits04", "digits59")]


def test_rows_equal_the_authors_procedure_on_the_stored_weights(tmp_path):
    """Their ODIN: normalised input minus epsilon * sign(gradient of the loss) / channel mean."""
    study, temperature, epsilon = tiny_study(tmp_path), 10, 0.01
    detectors = {"msp": op.MSP(), "odin": op.ODIN(temperature, epsilon)}
    rows = study.rows(Experiment([RECIPE], detectors, PAIR)).set_index("method")

    run = study.run_of(RECIPE)
    network = RECIPE.network.build(classes=5).double().eval()
    network.load_state_dict(safetensors.torch.load_file(run.weights_path))
    train = torch.tensor(run.full_training_set.images / 255).permute(0, 3, 1, 2)
    std, mean = torch.std_mean(train, dim=(0, 2, 3), correction=0, keepdim=True)
    inside, outside = run.split("digits04", "test"), run.split("digits59", "test")
    x = torch.tensor(np.concatenate([inside.images, outside.images]) / 255).permute(0, 3, 1, 2)
    x = ((x - mean) / std).requires_grad_()
    logits = network(x)
    F.cross_entropy(logits / temperature, logits.argmax(dim=1)).backward()
    moved = network(x - epsilon * x.grad.sign() / mean) / temperature
    is_id = np.arange(len(x)) < len(inside)
    for method, final in {"msp": logits, "odin": moved}.items():
        expected = roc_auc_score(is_id, final.softmax(dim=1).amax(dim=1).detach())
        assert rows.loc[method, "auroc"] == pytest.approx(100 * expected, abs=0.02)
    accuracy = np.mean(logits[is_id].argmax(dim=1).numpy() == inside.labels)
    assert rows.loc["msp", "accuracy"] == pytest.approx(100 * accuracy, abs=0.001)
    assert accuracy > 0.5


def test_asking_again_computes_nothing_and_a_new_detector_needs_no_pass(tmp_path, monkeypatch):
    first = tiny_study(tmp_path).rows(untuned())
    written = modification_times(tmp_path)
    pd.testing.assert_frame_equal(tiny_study(tmp_path).rows(untuned()), first)
    assert modification_times(tmp_path) == written

    monkeypatch.setattr(op.Classifier, "__call__", None)
    other = Experiment(untuned().networks, {"pod": op.POD(references=1)}, TINY.pairs)
    assert list(tiny_study(tmp_path).rows(other)["auroc"]) != list(first["auroc"][3::4])


def test_changed_images_under_the_same_name_are_measured_again(tmp_path):
    def measure():
        study = tiny_study(tmp_path / "runs", data=tmp_path)
        return study.rows(Experiment([RECIPE], {"msp": op.MSP()}, PAIR)).iloc[0]

    rows = [measure()]
    for networks, (name, part) in enumerate([("digits59", "test"), ("digits04", "train")], 1):
        split = obtain(tmp_path, name, part)
        save_split(split_path(tmp_path, name, part), Split(255 - split.images, split.labels, ""))
        rows.append(measure())
        assert len(weights_by_network(tmp_path / "runs")) == networks
    assert len({row["auroc"] for row in rows}) == len({row["data"] for row in rows}) == 3


def test_a_users_detector_is_never_cached(tmp_path):
    class Mine(op.Detector):
        def score_outputs(self, batch):
            return sign * batch.logits.amax(dim=1)

    aurocs = []
    for sign in (1, -1):  # noqa: B007 (the detector reads it)
        experiment = Experiment([RECIPE], {"mine": Mine()}, PAIR)
        aurocs.append(tiny_study(tmp_path).rows(experiment)["auroc"].item())
    assert aurocs[0] == pytest.approx(100 - aurocs[1]) != 50


def test_a_missing_ood_set_costs_only_its_pairs_and_is_named(tmp_path, capsys):
    experiment = Experiment([RECIPE], {"msp": op.MSP()}, [("digits04", "lsun"), *PAIR])
    assert list(tiny_study(tmp_path).rows(experiment)["ood"]) == ["digits59"]
    assert "The pairs with lsun are not run" in capsys.readouterr().err
    with pytest.raises(UnavailableError, match="the ID set svhn is missing.*train_32x32.mat"):
        networks = [replace(RECIPE, dataset="svhn")]
        tiny_study(tmp_path).rows(Experiment(networks, {"msp": op.MSP()}, [("svhn", "cifar10")]))


@pytest.mark.parametrize("stop_after", [1, 2, 3, 4])
def test_training_resumes_to_the_same_weights_in_either_stage(tmp_path, monkeypatch, stop_after):
    monkeypatch.setattr(runs, "SAVE_EVERY", 0)
    recipe = TINY.adjusted(epochs=4).finetuned("digits04", "low", seed=0)
    finetuning = replace(recipe.finetuning, schedule=Schedule(2, batch_size=8, lr=0.01))
    recipe = replace(recipe, network=TINY.length_network, finetuning=finetuning, augment=True)
    whole, broken = (tiny_study(tmp_path / name).run_of(recipe) for name in ("whole", "broken"))
    obtain(whole.data_folder, "digits04", "train")
    losses = list(train_run(whole, CPU))
    first_part = [loss for _, loss in zip(range(stop_after), train_run(broken, CPU), strict=False)]
    assert not broken.is_trained
    assert first_part + list(train_run(broken, CPU)) == losses
    assert broken.weights_path.read_bytes() == whole.weights_path.read_bytes()


def test_a_grid_resumes_to_the_same_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "SAVE_EVERY", 0)
    study, odin = tiny_study(tmp_path / "whole"), op.ODIN(epsilon=0.01)
    study.rows(Experiment([RECIPE], {"msp": op.MSP()}, PAIR))
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    whole, broken = (
        RunScores(tiny_study(tmp_path / name).run_of(RECIPE), CPU) for name in ("whole", "broken")
    )
    _, *batches = whole.compute([odin], ["digits04"])
    next(passes for passes in broken.compute([odin], ["digits04"]) if passes)
    # The first count is what was found saved; a fresh start would put a 0 before it.
    assert list(broken.compute([odin], ["digits04"])) == batches
    np.testing.assert_array_equal(broken.of(odin, "digits04"), whole.of(odin, "digits04"))


def test_a_diverged_run_is_named_and_the_others_finish(tmp_path):
    wild = replace(RECIPE, seed=7, schedule=Schedule(3, lr=1e20))
    with pytest.raises(FailedRunsError, match=f"1 of 2 .*\n  {wild.name}: the loss is nan"):
        tiny_study(tmp_path).rows(untuned([wild, RECIPE]))
    assert tiny_study(tmp_path).plan(untuned([RECIPE]).measurements()).left == []


def test_a_truncated_checkpoint_is_named_and_the_others_finish(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "SAVE_EVERY", 0)
    study, other = tiny_study(tmp_path), replace(RECIPE, seed=1)
    study.prepare(untuned().measurements())
    next(train_run(study.run_of(RECIPE), CPU))
    checkpoint = study.run_of(RECIPE).checkpoint_path
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(FailedRunsError, match=f"{checkpoint} cannot be read.*Delete it"):
        study.rows(untuned([RECIPE, other]))
    assert study.run_of(other).is_trained


def test_a_full_disk_is_named_and_finished_runs_stay_whole(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    first = tiny_study(tmp_path).rows(untuned())
    written = modification_times(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", no_space)
        with pytest.raises(FailedRunsError, match="cannot write .*checkpoint.*No space left"):
            tiny_study(tmp_path).rows(untuned([RECIPE]))
    assert modification_times(tmp_path) == written
    pd.testing.assert_frame_equal(tiny_study(tmp_path).rows(untuned()), first)


@pytest.mark.cuda
@pytest.mark.parametrize("mixed_precision", [True, False], ids=["default", "float32"])
def test_gpu_workers_train_networks_and_score_them_as_the_cpu_does(tmp_path, mixed_precision):
    profile = replace(TINY.adjusted(epochs=8), mixed_precision=mixed_precision)
    experiments = [paper.experiments(profile)[name] for name in ("untuned", "tuned", "finetuned")]
    on_gpu = Study(profile, runs=tmp_path, executor=Pool("cuda", workers=2)).rows(*experiments)
    for scores in tmp_path.glob("*/scores"):
        shutil.rmtree(scores)
    on_cpu = tiny_study(tmp_path, profile).rows(*experiments)
    assert on_gpu.query("regime == 'full' and method == 'msp'")["accuracy"].min() > 90
    assert list(on_gpu["auroc"]) == pytest.approx(list(on_cpu["auroc"]), abs=0.3)
