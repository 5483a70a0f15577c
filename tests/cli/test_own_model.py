"""`oodpaper compare`, `score` and `example`."""

import base64
import html
import io
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import oodpaper as op
from oodpaper.cli.detector_names import detectors_from
from oodpaper.cli.main import main
from oodpaper.cli.models import load_model
from tests.tiny_classifier import MEAN, STD, labelled_images, noise_images, tiny_model, tiny_net

OWN_CODE = """
import torch
import oodpaper as op
from tests.tiny_classifier import tiny_model as wrapped, tiny_net

def build():
    return tiny_net(seed=5)

def untrained():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 3))

def frugal():
    net = tiny_net()
    net.register_forward_pre_hook(lambda _, given: None if len(given[0]) <= 2 else 1 / 0)
    return wrapped(net, batch_size=2)

def nothing():
    pass

class Scaled(op.Detector):
    def __init__(self, by=1):
        self.by = by

    def score_outputs(self, batch):
        return self.by * batch.logits[:, 0]
"""
NETWORK = ["--model", "own.py:build", "--weights", "weights.pt"]
SETS = ["--train", "train", "--test", "test", "--ood", "noise"]
SCALE = ["--mean", *MEAN, "--std", str(STD)]  # the second as pasted from Python
TRAIN, TEST, NOISE = labelled_images(30), labelled_images(12, seed=1), noise_images(10)


def write(folder, images, labels=None):
    for index, image in enumerate(images):
        parent = Path(folder, "" if labels is None else f"class {labels[index]}")
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:02}.png")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(OWN_CODE)
    torch.save(tiny_net().state_dict(), "weights.pt")
    write("train", *TRAIN)
    write("test", *TEST)
    write("noise", NOISE)
    yield
    sys.modules.pop("own", None)


def oodpaper(*arguments):
    return main(list(map(str, arguments)))


def compare(*more):
    return oodpaper("compare", *NETWORK, *SETS, *SCALE, *more)


def report():
    return Path("comparison/report.html").read_text(encoding="utf-8")


def test_compare_writes_what_the_api_measures(capsys):
    assert compare("--detectors", "msp", "odin,epsilon=0.01", "mahalanobis") == 0
    detectors = {"msp": op.MSP(), "odin,epsilon=0.01": op.ODIN(epsilon=0.01)}
    detectors["mahalanobis"] = op.Mahalanobis()
    result = op.compare(tiny_model(), detectors, train=TRAIN, test=TEST[0], ood={"noise": NOISE})
    pd.testing.assert_frame_equal(pd.read_csv("comparison/metrics.csv"), result.table)
    pd.testing.assert_frame_equal(pd.read_csv("comparison/differences.csv"), result.differences)
    scores = pd.read_csv("comparison/scores.csv")
    assert scores["ood"].isna().tolist() == [True] * 12 + [False] * 10
    by_file = [result.detectors["msp"].score(file)[0] for file in scores["file"]]
    np.testing.assert_allclose(scores["msp"], by_file, atol=1e-5)

    right = (tiny_model().outputs(TEST[0]).logits.argmax(1).numpy() == TEST[1]).sum()
    assert f"Accuracy: {right} of 12" in capsys.readouterr().out
    page = report()
    assert html.escape(result.verdicts()["noise"]) in page
    for low, high in result.table[["auroc_low", "auroc_high"]].to_numpy():
        assert f"{100 * low:.1f} to {100 * high:.1f}" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))

    best = result.best["best"][0]
    shown = [base64.b64decode(text) for text in re.findall('webp;base64,(.*?)"', page)]
    missed, doubted = (np.array(Image.open(io.BytesIO(shown[index]))) for index in (0, 8))
    assert np.array_equal(missed, NOISE[result.ood_scores[best]["noise"].argmax()])
    assert np.array_equal(doubted, TEST[0][result.id_scores[best].argmin()])


def test_a_calibrated_detector_of_ones_own_is_saved_and_scores_a_folder():
    held_out = labelled_images(40, seed=2)[0]
    write("held out", held_out)
    own = ["--detectors", "own.py:Scaled,by=2", "--calibrate", "held out", "--false-alarm", 0.3]
    assert compare(*own) == 0
    saved = "comparison/detectors/Scaled,by=2.safetensors"
    assert oodpaper("score", saved, "noise", *NETWORK, "--detector-class", "own.py:Scaled") == 0

    class First(op.Detector):
        def score_outputs(self, batch):
            return 2 * batch.logits[:, 0]

    expected, rows = First().fit(tiny_model()).calibrate(held_out, 0.3), pd.read_csv("scores.csv")
    assert rows["file"].tolist() == [f"noise/{n:02}.png" for n in range(10)]
    np.testing.assert_allclose(rows["score"], expected.score(NOISE), atol=1e-5)
    assert rows["is_ood"].tolist() == expected.is_ood(NOISE).tolist()
    assert "at most 30% of new ID images" in report()


def test_names_stay_text_in_the_report_and_the_spreadsheets():
    folder, file = "=1+2 <b>é$x^$", '<i>a, "b" & {{7}}.png'
    write(folder, NOISE[:2])
    Path(folder, "00.png").rename(Path(folder, file))
    assert compare("--detectors", "msp", "--ood", folder) == 0
    assert "<b>é" not in report() and "<i>" not in report()
    assert folder in html.unescape(report()) and file in html.unescape(report())
    assert pd.read_csv("comparison/metrics.csv")["ood"].tolist() == ["noise", f"'{folder}"]
    files = pd.read_csv("comparison/scores.csv")["file"]
    assert files.iloc[-1] == f"./{folder}/{file}" and all(Path(f).is_file() for f in files)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_unicode_is_shown_with_escapes():
    write(folder := os.fsdecode(b"caf\xe9"), NOISE[:1])
    assert compare("--detectors", "msp", "--ood", folder) == 0
    assert pd.read_csv("comparison/scores.csv")["file"].iloc[-1] == r"caf\xe9/00.png"


def test_without_training_images_the_detectors_that_learn_are_left_out(capsys):
    assert oodpaper("compare", "--model", "own:wrapped", *SETS[2:]) == 0
    assert "Left out, because they need --train: mahalanobis, pod, knn" in capsys.readouterr().err
    assert "Left out" in report() and f"mean={MEAN}" in report()
    assert len(pd.read_csv("comparison/metrics.csv")) == 4


def test_all_detectors_run_and_ood_sets_of_one_name_stay_apart():
    write("other/noise", NOISE[:1])
    assert compare("--detectors", "all", "--ood", "other/noise") == 0
    table = pd.read_csv("comparison/metrics.csv")
    assert table["ood"].value_counts().to_dict() == {"noise": 17, "other/noise": 17}
    assert not re.search(r"\bnan\b", re.sub('"data:.*?"', "", report()))


def test_a_broken_calibration_image_does_not_lose_the_comparison(capsys):
    write("held out", noise_images(60))
    Path("held out/07.png").write_bytes(b"")
    assert compare("--detectors", "msp", "--calibrate", "held out") == 1
    assert "07.png cannot be read" in capsys.readouterr().err and "Against noise" in report()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--test", "tset"], "--test: there is no folder or file tset"),
        (["--test", "train/class 0"], "is in both --train and --test"),
        (["--ood", "test"], "is in both --test and --ood test"),
        (["--train", "train/class 0", "--detectors", "pod"], "subfolder of its class: pod"),
        (["--detectors", "mps"], "there is no 'mps'. Choose from all, msp"),
        (["--detectors", "odin,eps=1"], "it takes temperature, epsilon"),
        (["--detectors", "odin,epsilon=-1"], "epsilon must be a number"),
        (["--detectors", "own.py:build"], "must be a subclass"),
        (["--calibrate", "test"], "add 47 more"),
        (["--calibrate", "test", "--false-alarm", "5"], "a fraction, such as 0.05"),
        (["--false-alarm", "0.1"], "need --calibrate"),
        (["--model", "weights.pt"], "pass a file of weights as --weights"),
        (["--model", "own.py:biuld"], "defines no 'biuld'"),
        (["--model", "missing:build"], "missing cannot be imported"),
        (["--model", "own.py:nothing"], "must return a torch.nn.Module"),
        (["--model", "own.py:untrained"], "does not fit --model: Unexpected key"),
        (["--weights", "own.py"], "cut short, or holds more than tensors"),
        (["--weights", "none.pt"], "there is no file none.pt"),
        (["--layer", "fc"], "'fc' is not in the network"),
        (["--layer", "2", "--detectors", "ash"], "--layer may rule out: ash"),
        (["--size", "1"], "set the model's `size`"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_no_file(arguments, message, capsys):
    assert compare(*arguments) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().glob("comparison/*"))


def test_score_refuses_other_weights_and_keeps_the_old_rows(capsys):
    op.MSP().fit(tiny_model()).save("msp")
    assert oodpaper("score", "msp", "noise/00.png", *NETWORK) == 0
    before = Path("scores.csv").read_bytes()
    assert list(pd.read_csv("scores.csv")) == ["file", "score"]
    assert oodpaper("score", "msp", "noise", "--model", "own.py:build") == 1
    assert "other weights" in capsys.readouterr().err
    assert oodpaper("score", "msp", "noise", *NETWORK, "--output", "weights.pt") == 1
    assert Path("scores.csv").read_bytes() == before


def test_forgotten_weights_are_noticed():
    with pytest.raises(ValueError, match="other random weights at each call; pass --weights"):
        load_model("own.py:untrained", None)


@pytest.mark.parametrize(
    "name, save",
    [
        ("w.safetensors", safetensors.torch.save_file),
        ("w.ckpt", lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path)),
        ("w.pth", lambda s, path: torch.save({f"module.{k}": v for k, v in s.items()}, path)),
    ],
)
def test_weights_are_found_as_people_save_them(name, save):
    save(tiny_net().state_dict(), name)
    net, _ = load_model("own.py:build", Path(name))
    assert tiny_model(net).fingerprint() == tiny_model().fingerprint()


def test_a_checkpoint_with_two_copies_of_the_network_is_refused():
    torch.save({"model": tiny_net().state_dict(), "ema": tiny_net(1).state_dict()}, "two.pt")
    with pytest.raises(ValueError, match="more than once, under ema. and model."):
        load_model("own.py:build", Path("two.pt"))


def test_a_timm_name_takes_the_head_of_the_weights_file():
    trained = pytest.importorskip("timm").create_model("test_resnet", num_classes=5)
    torch.save(trained.state_dict(), "five.pt")
    net, _ = load_model("test_resnet", Path("five.pt"))
    assert op.Classifier(net).fingerprint() == op.Classifier(trained).fingerprint()


def test_detectors_are_read_as_typed():
    found = detectors_from(["MSP,Max-Logit", "odin,", "temperature=10", "epsilon = 1e-3"])
    found |= detectors_from(["mahalanobis,pseudo_inverse=true", "pod,g_ex=min"])
    expected = [op.MSP(), op.MaxLogit(), op.ODIN(10, 0.001), op.Mahalanobis(0.0, True)]
    assert repr(list(found.values())) == repr([*expected, op.POD(g_ex="min")])


def test_example_leaves_a_folder_in_use_alone(capsys):
    assert oodpaper("example", "noise") == 1
    assert "is not empty" in capsys.readouterr().err and len(list(Path("noise").iterdir())) == 10


def test_all_leaves_out_the_detectors_that_a_layer_rules_out(capsys):
    assert compare("--detectors", "all,own.py:Scaled", "--layer", "2") == 0
    assert "--layer may rule out: react, ash, scale, vim, fdbd" in capsys.readouterr().err
    assert len(pd.read_csv("comparison/metrics.csv")) == 17 - 5 + 1


def test_a_returned_classifier_keeps_its_batch_size():
    network = ["--model", "own.py:frugal"]
    promise = ["--calibrate", "test", "--false-alarm", 0.3]
    assert oodpaper("compare", *network, *SETS, "--detectors", "msp", *promise) == 0
    assert oodpaper("score", "comparison/detectors/msp.safetensors", "noise", *network) == 0


def test_an_earlier_runs_detectors_are_kept_and_named(capsys):
    promise = ["--calibrate", "test", "--false-alarm"]
    assert compare("--detectors", "msp", "energy", *promise, 0.3) == 0
    assert "earlier run" not in capsys.readouterr().err
    assert compare("--detectors", "msp", *promise, 0.5) == 0
    assert "keep its fit and threshold: energy.safetensors\n" in capsys.readouterr().err
    for name, rate in [("energy", 30), ("msp", 50)]:
        assert oodpaper("score", f"comparison/detectors/{name}.safetensors", "noise", *NETWORK) == 0
        assert f"allows {rate}% false alarms" in capsys.readouterr().out
