"""What users do with their own networks, on a GPU. The CPU gives the expected answers."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import oodpaper as op
from oodpaper.cli.detector_names import BUILT_IN
from oodpaper.cli.main import main
from oodpaper.runner import runs
from oodpaper.runner.train_run import train_run
from oodpaper.study import Model, Pool, Study, paper
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_model, tiny_net
from tests.tiny_study import TINY, tiny_study, untuned

pytestmark = pytest.mark.cuda
GPU = "cuda:0"
TRAIN, HELD_OUT, IMAGES = labelled_images(300), labelled_images(200, seed=1)[0], noise_images(40)
DETECTORS = {name: kind() for name, kind in BUILT_IN.items()} | {
    "odin_stepping": op.ODIN(epsilon=0.01),
    "mahalanobis_stepping": op.Mahalanobis(epsilon=0.01),
    "gram": op.Gram(layers=["2", "5"]),
    "layered_mahalanobis": op.LayeredMahalanobis(layers=["2", "5"]),
}
each_detector = pytest.mark.parametrize("detector", DETECTORS.values(), ids=DETECTORS)


def calibrated(detector, net):
    return detector.copy().fit(tiny_model(net), TRAIN).calibrate(HELD_OUT)


def assert_alike(found, expected, share=1e-3):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@each_detector
def test_predictions_are_the_cpus(detector):
    found, expected = (
        calibrated(detector, tiny_net().to(device)).predict(IMAGES) for device in (GPU, "cpu")
    )
    assert_alike(found.score, expected.score)
    assert (found.label == expected.label).all() and (found.is_ood == expected.is_ood).all()


@each_detector
@pytest.mark.parametrize(("fitted_on", "loaded_on"), [(GPU, "cpu"), ("cpu", GPU)])
def test_a_saved_detector_moves_between_devices(tmp_path, detector, fitted_on, loaded_on):
    fitted = calibrated(detector, tiny_net().to(fitted_on))
    fitted.save(tmp_path / "d.safetensors")
    loaded = op.load_detector(tmp_path / "d.safetensors", tiny_net().to(loaded_on))
    assert_alike(loaded.score(IMAGES), fitted.score(IMAGES))


@pytest.mark.parametrize("name", [name for name in DETECTORS if "stepping" not in name])
@pytest.mark.parametrize("fitted_on", [GPU, "cpu"])
def test_a_module_serves_on_the_gpu(name, fitted_on):
    detector = calibrated(DETECTORS[name], tiny_net().to(fitted_on))
    served = detector.as_module().to(GPU)(as_pixels(IMAGES).to(GPU))
    assert {part.device for part in served} == {torch.device(GPU)}
    assert_alike(served[1].cpu(), detector.score(IMAGES), share=0.02)  # the caller's TF32 counts


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_half_precision_network_gives_nearly_the_same_scores(dtype):
    found, expected = (
        calibrated(op.ODIN(epsilon=0.01), net).score(IMAGES)
        for net in (tiny_net().to(GPU, dtype), tiny_net())
    )
    assert_alike(found, expected, share=0.1)


def test_images_labels_and_outputs_may_be_on_the_gpu():
    def scores(device):
        pixels, labels = as_pixels(TRAIN[0]).to(device), torch.tensor(TRAIN[1], device=device)
        net = tiny_net().to(device)
        from_images = op.Mahalanobis().fit(tiny_model(net), (pixels, labels)).score(pixels[:9])
        outputs = op.Outputs(net[:-1](pixels), net(pixels), labels)
        return from_images, op.KNN().fit(None, outputs).score(outputs)

    for found, expected in zip(scores(GPU), scores("cpu"), strict=True):
        assert_alike(found, expected, share=0.02)


def test_the_command_line_compares_as_on_the_cpu(tmp_path, monkeypatch):
    def tables(device):
        network = "--model example/model.py:build --weights example/weights.pt"
        images = "--train example/train --test example/test --ood example/digits-5-9"
        folder = tmp_path / device.replace(":", "")
        assert main(f"compare {network} {images} --device {device} --output {folder}".split()) == 0
        return pd.read_csv(folder / "metrics.csv").set_index("detector").sort_index()["auroc"]

    monkeypatch.chdir(tmp_path)
    assert main(["example"]) == 0
    assert_alike(tables(GPU), tables("cpu"))


def test_the_doctor_finds_nothing_wrong(capsys):
    assert main(["doctor", "--device", GPU]) == 0
    assert f"works on {GPU}" in capsys.readouterr().out


def test_an_interrupted_training_resumes_and_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "SAVE_EVERY", 0)
    profile = TINY.adjusted(epochs=8)
    study, (recipe,) = tiny_study(tmp_path, profile), profile.classifiers(["full"])
    study.prepare(untuned([recipe]).measurements())
    run = study.run_of(recipe)
    run.folder.mkdir()
    epochs = train_run(run, torch.device(GPU))
    before = [next(epochs) for _ in range(4)]
    after = list(train_run(run, torch.device(GPU)))
    assert len(after) == 4 and after[0] < before[0] / 2
    assert study.rows(untuned([recipe])).query("method == 'msp'")["accuracy"].min() > 90


def test_a_users_network_and_loss_train_there(tmp_path):
    def build(classes):
        layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(4)
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, classes))

    model = Model("mine", build, loss=nn.CrossEntropyLoss(torch.ones(5)))
    profile = replace(TINY.adjusted(epochs=8), network=model)
    experiment = paper.untuned(profile)["untuned"]
    on_gpu = Study(profile, runs=tmp_path, executor=Pool(GPU, workers=1)).rows(experiment)
    for scores in tmp_path.glob("*/scores"):
        shutil.rmtree(scores)
    on_cpu = tiny_study(tmp_path, profile).rows(experiment)
    assert on_gpu.query("regime == 'full' and method == 'msp'")["accuracy"].min() > 90
    assert list(on_gpu["auroc"]) == pytest.approx(list(on_cpu["auroc"]), abs=0.3)
