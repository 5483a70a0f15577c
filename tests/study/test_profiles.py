from dataclasses import replace

import numpy as np
import pytest
import torch

from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.networks.resnets import ResNet, WideResNet
from oodpaper.report.published import published
from oodpaper.runner.sources import source_of
from oodpaper.runner.train_run import train_run
from oodpaper.study import PROFILES, paper
from oodpaper.study.profiles import choose_profile
from tests.tiny_study import tiny_study

PAPER = PROFILES["paper"]


@pytest.mark.parametrize(
    "row", list(published("training").itertuples()), ids=lambda r: "-".join(r[1:4])
)
def test_the_paper_profile_is_table_3(row):
    finetuned = PAPER.finetuned(row.id, row.regime, seed=0)
    schedule = {
        "classifier": PAPER.classifier(row.id, row.regime, seed=0).schedule,
        "pod_ft_pretrain": finetuned.schedule,
        "pod_ft_finetune": finetuned.finetuning.schedule,
    }[row.stage]
    assert (schedule.epochs, schedule.batch_size, schedule.lr) == (
        row.epochs,
        row.batch_size,
        row.lr,
    )
    assert schedule.weight_decay == 5e-4
    assert finetuned.augment == (row.id != "svhn")
    if row.stage == "pod_ft_finetune":
        assert finetuned.finetuning.pairs_per_epoch == row.pairs_per_epoch


def test_the_paper_profile_has_its_16_pairs_57_networks_and_55_settings():
    results, experiments = published("results"), paper.experiments(PAPER)
    assert sorted(PAPER.pairs) == sorted(set(zip(results["id"], results["ood"], strict=True)))
    networks = [
        r for name in ("untuned", "finetuned", "length") for r in experiments[name].networks
    ]
    assert len({recipe.key for recipe in networks}) == 57
    assert {recipe.network for recipe in networks} == {ResNet(), WideResNet()}
    assert sum(map(len, paper.tuning_grids().values())) == 55


@pytest.mark.parametrize(("device", "name"), [("cuda", "paper"), ("cpu", "demo"), ("mps", "demo")])
def test_the_default_profile_follows_the_device(device, name):
    assert choose_profile(None, torch.device(device)).name == name


def test_keys_stay_as_released_however_a_number_is_spelt():
    recipe = PAPER.classifier("cifar10", "full", seed=0)
    assert recipe.key == "aab0812972"
    assert replace(recipe, fraction=1, seed=np.int64(0)).key == recipe.key
    assert replace(recipe, augment=False).key != recipe.key


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": "[0, 1]"}, "seeds must be a list"),
        ({"seeds": [0, 0]}, "distinct"),
        ({"seeds": [-1]}, "each seed"),
        ({"datasets": ["cifar"]}, "cifar10, cifar100, svhn"),
        ({"fraction": 10}, "at most 1"),
        ({"fraction": "1e-3"}, "fraction must be a number"),
        ({"epochs": 0.5}, "epochs must be a whole number"),
    ],
)
def test_an_impossible_setting_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        PAPER.adjusted(**change)


def test_the_papers_networks_take_real_steps_through_the_study(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    save_split(split_path(tmp_path, "cifar10", "train"), Split(images, np.arange(4) % 2, "noise"))
    resnet = PAPER.adjusted(epochs=2).finetuned("cifar10", "full", seed=0)
    resnet = replace(resnet, finetuning=replace(resnet.finetuning, pairs_per_epoch=2))
    wide = PAPER.trained_for(epochs=2, seed=0)
    study = tiny_study(tmp_path, PAPER, data=tmp_path)
    for recipe, parameters in [(resnet, 21_282_122 - 9 * 513), (wide, 2_243_546 - 8 * 129)]:
        run = study.run_of(recipe)
        losses = list(train_run(run, torch.device("cpu")))
        assert len(set(losses)) == 2 and np.isfinite(losses).all()
        assert run.record()["parameters"] == parameters  # with 1 and 2 outputs, not 10
        model = source_of(run).classifier(torch.device("cpu"))
        assert model(torch.rand(1, 3, 32, 32)).logits.isfinite().all()


def test_a_network_whose_code_no_key_would_cover_is_refused():
    class Mine(type(PROFILES["demo"].network)):
        pass

    with pytest.raises(ValueError, match="wrap a network as Model.*got Mine"):
        replace(PROFILES["demo"], network=Mine())
