"""Checkpoints as people save them give the outputs of the network that was saved."""

import argparse
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image
from torch import nn

import oodpaper as op
from oodpaper.cli.main import main
from oodpaper.cli.models import load_model
from oodpaper.networks.state_dicts import Checkpoint
from oodpaper.networks.timm_models import timm_outputs, timm_preprocessing

timm = pytest.importorskip("timm")
FILE = Path("saved.pt")
# What timm's training script saves of options that were not typed.
UNTYPED = dict.fromkeys(["mean", "std", "img_size", "input_size", "crop_pct", "in_chans", "gp"])
UNTYPED |= {"model": "test_resnet", "interpolation": "", "model_kwargs": {}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small():
    features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1))
    return nn.Sequential(features, nn.Flatten(), nn.Linear(4, 2))


def with_first(wrap):
    net = small()
    net[0] = wrap(net[0])
    return net


def loaded(net):
    net.load_state_dict(Checkpoint(FILE, "weights").state_for(net))
    return net


def assert_same(net, other, side=32, channels=3):
    images = torch.rand(2, channels, side, side)
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(net.cpu().eval()(images), other.cpu().eval()(images))


@pytest.mark.parametrize("wrap", [lambda net: torch.compile(net, backend="eager"), nn.DataParallel])
def test_a_wrapper_around_a_part_is_seen_through_on_either_side(wrap):
    for saved, built in [(with_first(wrap), small()), (small(), with_first(wrap))]:
        torch.save({"model": saved.state_dict()}, FILE)
        assert all(map(torch.equal, loaded(built).parameters(), saved.parameters()))


def test_a_part_that_is_called_module_is_no_wrapper():
    def build():
        net = nn.Linear(2, 2)
        net.module = nn.Linear(2, 2)
        return net

    torch.save((saved := build()).state_dict(), FILE)
    assert all(map(torch.equal, loaded(build()).parameters(), saved.parameters()))


def test_batch_counts_and_the_second_name_of_tied_weights_may_be_missing():
    state = (saved := small()).state_dict()
    torch.save({"net": {k: v for k, v in state.items() if "num_batches" not in k}}, FILE)
    assert_same(loaded(small()), saved)
    saved, built = (nn.Sequential(layer, layer) for layer in [nn.Linear(2, 2), nn.Linear(2, 2)])
    safetensors.torch.save_model(saved, str(FILE))
    assert torch.equal(loaded(built)[1].weight, saved[1].weight)


def test_a_missing_weight_is_named():
    state = small().state_dict()
    del state["2.bias"]
    torch.save({"model": state}, FILE)
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "2.bias"\. *$'):
        loaded(small())


@pytest.mark.filterwarnings("ignore:A new version of MNASNet")
def test_mnasnet_is_read_by_the_version_that_wrote_it():
    def build():
        return torchvision.models.mnasnet0_5(num_classes=2)

    safetensors.torch.save_file((saved := build()).state_dict(), FILE)
    assert all(map(torch.equal, loaded(build()).parameters(), saved.parameters()))
    saved._load_from_state_dict({}, "", {"version": 1}, False, [], [], [])  # takes its first stem
    torch.save({"model": nn.DataParallel(saved).state_dict()}, FILE)
    assert all(map(torch.equal, loaded(build()).parameters(), saved.cpu().parameters()))


@pytest.mark.parametrize("keys", [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_the_moving_average_is_taken_as_timm_takes_it(keys):
    torch.save({key: small().state_dict() for key in keys}, FILE)
    timm.models.load_checkpoint(theirs := small(), str(FILE))
    with pytest.warns(UserWarning, match=f"under {keys[1]}. The average is used"):
        assert_same(loaded(small()), theirs)


def test_the_moving_average_of_torchvisions_script_is_read():
    average = torch.optim.swa_utils.AveragedModel(small())
    torch.save({"model": small().state_dict(), "model_ema": average.state_dict()}, FILE)
    with pytest.warns(UserWarning, match="average is used"):
        assert_same(loaded(small()), average)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {"num_classes": 5, "in_chans": 1}),
        ("test_resnet", {"num_classes": 0}),
        ("test_vit", {"num_classes": 5, "img_size": 32}),
        ("test_vit", {"num_classes": 0, "img_size": 24, "in_chans": 1, "patch_size": 4}),
        pytest.param(
            "swin_tiny_patch4_window7_224",
            {"num_classes": 5, "img_size": 64},  # 52 px would take the same weights
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_timm_name_is_built_as_its_weights_were(name, options):
    torch.save((saved := timm.create_model(name, **options)).state_dict(), FILE)
    net, _ = load_model(name, FILE)
    record = timm_preprocessing(net) | timm_outputs(net)
    assert record["size"] == options.get("img_size", 160)
    assert record.get("returns") == (None if options["num_classes"] else "features")
    assert_same(net, saved, record["size"], record["channels"])


def test_imagenets_names_are_not_given_to_other_weights():
    torch.save(timm.create_model("test_resnet").state_dict(), FILE)
    assert timm_outputs(load_model("test_resnet", FILE)[0]) == {}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ({}, [(0.5,) * 3, (0.5,) * 3, 160, 0.95]),
        (
            {"mean": [0.1], "std": [0.2, 0.3, 0.4], "img_size": 32, "crop_pct": 1.0},
            [(0.1,) * 3, (0.2, 0.3, 0.4), 32, 1],
        ),
        (  # other defaults than those of the name that is given
            {"model": "resnet18.tv_in1k", "input_size": [3, 24, 24]},
            [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 24, 0.875],
        ),
    ],
)
def test_the_preprocessing_is_that_of_the_checkpoints_args(typed, expected):
    args = argparse.Namespace(**UNTYPED | typed)
    torch.save({"state_dict": timm.create_model("test_resnet").state_dict(), "args": args}, FILE)
    net, settings = load_model("test_resnet", FILE)
    found = op.Classifier(net, **settings).settings()
    assert [tuple(found["mean"]), tuple(found["std"]), found["size"], found["crop"]] == expected


def test_options_that_change_no_weight_are_taken_from_the_args():
    saved = timm.create_model("test_resnet", global_pool="max", act_layer="gelu")
    options = {"act_layer": "gelu", "checkpoint_path": "another.pt"}
    args = argparse.Namespace(**UNTYPED | {"gp": "max", "model_kwargs": options})
    torch.save({"state_dict": saved.state_dict(), "args": args}, FILE)
    assert_same(load_model("test_resnet", FILE)[0], saved)


@pytest.mark.parametrize(
    ("name", "options", "args"),
    [
        ("test_resnet", {}, None),
        ("test_vit", {"img_size": 32}, argparse.Namespace(lr=0.1, mean=None)),  # another script's
    ],
)
def test_without_timms_args_compare_asks_and_score_does_not(name, options, args, capsys):
    saved = timm.create_model(name, num_classes=3, **options).eval()
    torch.save({"model": saved.state_dict(), "args": args}, FILE)
    images = torch.randint(0, 256, (12, 32, 32, 3), dtype=torch.uint8)
    for index, image in enumerate(images):
        (folder := Path(["test", "held-out", "ood"][index // 4])).mkdir(exist_ok=True)
        Image.fromarray(image.numpy()).save(folder / f"{index:02}.png")
    network = ["--model", name, "--weights", str(FILE)]
    command = "compare --test test --ood ood --detectors max_logit --calibrate held-out"
    compare = [*command.split(), "--false-alarm=0.5", "--confidence=0.5", *network]
    assert main(compare) == 1
    assert "Give the --mean and --std" in capsys.readouterr().err
    assert main([*compare, "--mean=0.1", "--std=0.2"]) == 0
    assert main(["score", "comparison/detectors/max_logit.safetensors", "ood", *network]) == 0
    logits = saved((images[8:].permute(0, 3, 1, 2) / 255 - 0.1) / 0.2)
    assert list(pd.read_csv("scores.csv").score) == pytest.approx(logits.amax(1).tolist(), abs=1e-4)


def test_a_folder_that_timm_saved_is_read_with_its_class_names():
    saved = timm.create_model("test_resnet", num_classes=2)
    config = {"label_names": ["cat", "dog"]}
    timm.models.save_for_hf(saved, "pets", config, safe_serialization=True)
    net, _ = load_model("pets", None)
    assert timm_outputs(net) == {"classes": ["cat", "dog"]}
    assert_same(net, saved)


def test_a_hugging_face_folder_is_read_by_transformers():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    (saved := transformers.ResNetForImageClassification(config)).save_pretrained("tuned")
    assert all(map(torch.equal, load_model("tuned", None)[0].parameters(), saved.parameters()))
    with pytest.raises(ValueError, match="microsoft/resnet-50 holds its own weights"):
        load_model("microsoft/resnet-50", FILE)
