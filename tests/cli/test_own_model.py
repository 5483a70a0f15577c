"""`oodpaper compare`, `score` and `example`."""

import argparse
import base64
import collections
import errno
import html
import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import oodpaper as op
from oodpaper.cli.detector_names import BUILT_IN, detectors_from
from oodpaper.cli.main import main
from oodpaper.cli.models import load_model
from oodpaper.scoring.calibration import Calibration
from tests.detectors.test_loading import as_format_1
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

def headless():
    net = tiny_net()
    torch.manual_seed(0)
    like_squeezenet = torch.nn.Conv2d(6, 3, 1), torch.nn.Softplus(), *net[6:8]
    return wrapped(torch.nn.Sequential(*net[:6], *like_squeezenet))

class WithFeatures(torch.nn.Sequential):
    def forward(self, x):
        return (features := self[0](x)), self[1](features)

def rescaling():
    from tests.classifier.test_foreign import keras_model
    return keras_model()

def pair():
    return WithFeatures(tiny_net()[:-1], tiny_net()[-1])

class ood(op.Detector):
    def score_outputs(self, batch):
        return batch.logits[:, 1]

class Unsaved(op.MSP):
    def __init__(self):
        self.hook = print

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
EXTRAS = {
    "args": argparse.Namespace(lr=0.1, data=Path("images")),
    "metric": np.float64(0.9),
    "history": collections.defaultdict(list, loss=[np.float32(1)]),
    "random_state": np.random.RandomState(0).get_state(),
    "criterion": torch.nn.CrossEntropyLoss(),
}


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
    assert rows["label"].tolist() == tiny_model().outputs(NOISE).logits.argmax(1).tolist()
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
    assert "Left out mahalanobis, pod, knn, combined: it needs --train" in capsys.readouterr().err
    assert "Left out" in report() and f"mean={MEAN}" in report()
    assert len(pd.read_csv("comparison/metrics.csv")) == 4


def test_all_detectors_run_and_ood_sets_of_one_name_stay_apart():
    write("other/noise", NOISE[:1])
    assert compare("--detectors", "all", "--ood", "other/noise") == 0
    table = pd.read_csv("comparison/metrics.csv")
    assert table["ood"].value_counts().to_dict() == {"noise": 17, "other/noise": 17}
    assert not re.search(r"\bnan\b", re.sub('"data:.*?"', "", report()))


def test_a_broken_calibration_image_is_named_before_the_comparison(capsys):
    write("held out", noise_images(60))
    os.truncate("held out/07.png", 80)
    assert compare("--detectors", "msp", "--calibrate", "held out") == 1
    shown = capsys.readouterr()
    assert "07.png cannot be read" in shown.err and "Against" not in shown.out


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--test", "tset"], "--test: there is no folder or file tset"),
        (["--test", "train/class 0"], "is in both --train and --test"),
        (["--ood", "test"], "is in both --test and --ood test"),
        (["--train", "train/class 0", "--detectors", "pod"], "pod cannot run: it needs labels"),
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
        (["--weights", "own.py"], "cut short, or cannot be read without running code"),
        (["--weights", "none.pt"], "there is no file none.pt"),
        (["--layer", "fc"], "'fc' is not in the network"),
        (["--layer", "2", "--detectors", "ash"], "ash cannot run: it needs the head"),
        (["--layer", "2", "--detectors", "react,percentile=80"], "cannot run: it needs the head"),
        (["--size", "100000"], "past the limit of 4096 x 4096 px"),
        (["--detectors", "knn,k=1/3"], "--validation ID OOD"),
        (["--detectors", "knn,k=1/3", "knn,k=2/4"], "two would share the name knn,k=tuned"),
        (["--detectors", "knn,k=1/3", "--validation", "train", "x"], "no folder or file x"),
        (["--validation", "test", "noise"], "is in both --test and --validation test"),
        (["--model", "net.onnx"], "holds its own weights"),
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
    assert list(pd.read_csv("scores.csv")) == ["file", "score", "label"]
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
        ("w.SAFETENSORS", safetensors.torch.save_file),
        ("w.pth.tar", lambda state, path: torch.save({"state_dict": state} | EXTRAS, path)),
        (
            "old.pth",
            lambda state, path: torch.save(
                {"model": state, "args": EXTRAS["args"]}, path, _use_new_zipfile_serialization=False
            ),
        ),
        ("w.ckpt", lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path)),
        ("w.pth", lambda s, path: torch.save({f"module.{k}": v for k, v in s.items()}, path)),
    ],
)
def test_weights_are_found_as_people_save_them(name, save):
    save(tiny_net().state_dict(), name)
    net, _ = load_model("own.py:build", Path(name))
    assert tiny_model(net).fingerprint() == tiny_model().fingerprint()


def test_a_function_that_a_checkpoint_names_is_not_called():
    class Note:
        def __reduce__(self):
            return shutil.copyfile, ("own.py", "touched")

    torch.save({"model": tiny_net().state_dict(), "note": Note()}, "w.pt")
    load_model("own.py:build", Path("w.pt"))
    assert not Path("touched").exists()
    torch.load("w.pt", weights_only=False)
    assert Path("touched").exists()


def test_what_is_no_checkpoint_is_called_by_its_name():
    torch.save(tiny_net(), "whole.pt")
    with pytest.raises(ValueError, match="holds no state dict"):
        load_model("own.py:build", Path("whole.pt"))
    Path("w.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    for arguments in [("own.py:build", Path("w.onnx")), ("w.onnx", None)]:
        with pytest.raises(ValueError, match="is a Git LFS pointer"):
            load_model(*arguments)


def test_a_checkpoint_with_two_copies_of_the_network_is_refused():
    torch.save({"model": tiny_net().state_dict(), "ema": tiny_net(1).state_dict()}, "two.pt")
    with pytest.raises(ValueError, match="more than once, under ema. and model."):
        load_model("own.py:build", Path("two.pt"))


def test_a_timm_name_takes_the_head_of_the_weights_file():
    trained = pytest.importorskip("timm").create_model("test_resnet", num_classes=5)
    torch.save(trained.state_dict(), "five.pt")
    net, _ = load_model("test_resnet", Path("five.pt"))
    assert op.Classifier(net, 0, 1).fingerprint() == op.Classifier(trained).fingerprint()


def test_detectors_are_read_as_typed():
    found = detectors_from(["MSP,Max-Logit", "odin,", "temperature=10", "epsilon = 1e-3"])
    found |= detectors_from(["mahalanobis,pseudo_inverse=true", "pod,g_ex=min"])
    expected = [op.MSP(), op.MaxLogit(), op.ODIN(10, 0.001), op.Mahalanobis(0.0, True)]
    assert repr(list(found.values())) == repr([*expected, op.POD(g_ex="min")])


def test_grids_and_lists_are_read_as_typed():
    found = detectors_from(["odin,temperature=1/10,epsilon=0/1e-3", "pod,g_ex=min/max"])
    assert list(found) == ["odin,temperature=tuned,epsilon=tuned", "pod,g_ex=tuned"]
    odins = [op.ODIN(t, e) for t in (1, 10) for e in (0, 0.001)]
    assert repr(list(found.values())) == repr([odins, [op.POD(g_ex="min"), op.POD(g_ex="max")]])
    own = detectors_from(["own.py:Scaled,by=a/b.npy", "own.py:Scaled,by=[1,x],msp"])
    assert [getattr(detector, "by", None) for detector in own.values()] == [
        "a/b.npy",
        [1, "x"],
        None,
    ]


def test_example_leaves_a_folder_in_use_alone(capsys):
    assert oodpaper("example", "noise") == 1
    assert "is not empty" in capsys.readouterr().err and len(list(Path("noise").iterdir())) == 10


def test_all_leaves_out_the_detectors_that_a_layer_rules_out(capsys):
    assert compare("--detectors", "all,own.py:Scaled", "--layer", "2") == 0
    assert "Left out react, ash, scale, vim, fdbd: it needs the head" in capsys.readouterr().err
    assert len(pd.read_csv("comparison/metrics.csv")) == 17 - 5 + 1


def test_a_returned_classifier_keeps_its_batch_size():
    network = ["--model", "own.py:frugal"]
    promise = ["--calibrate", "test", "--false-alarm", 0.3]
    assert oodpaper("compare", *network, *SETS, "--detectors", "msp", *promise) == 0
    assert oodpaper("score", "comparison/detectors/msp.safetensors", "noise", *network) == 0


PROMISE = ["--calibrate", "test", "--false-alarm", 0.3]


def test_a_folder_for_tuning_and_calibrating_is_split(capsys):
    for folder, images in [("both", labelled_images(40, seed=5)[0]), ("far", noise_images(5, 7))]:
        Path(folder).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(f"{folder}/{index}.png")
    shutil.copytree("both", "copy")
    sets = ["--validation", "both", "far", "--calibrate", "copy", "--false-alarm", 0.3]
    assert compare("--detectors", "knn,k=1/2", *sets) == 0
    out = capsys.readouterr().out
    assert "Calibration: 20 images" in out and "ID validation: 20 images" in out


def test_a_copy_of_the_training_folder_is_refused_before_any_result(capsys):
    shutil.copytree("train", "copy")
    assert compare("--calibrate", "copy", "--false-alarm", 0.3) == 1
    out, err = capsys.readouterr()
    assert "30 of the 30 images read from --calibrate are also training images" in err and not out


def files(folder="comparison"):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_second_comparison_keeps_the_first_unless_asked(capsys):
    assert compare("--detectors", "msp", "energy", *PROMISE) == 0
    first = {name.replace("comparison", "comparison.1"): file for name, file in files().items()}
    assert compare("--detectors", "msp") == 0
    assert re.search("is kept in .*comparison.1\n", capsys.readouterr().out)
    assert files("comparison.1") == first and not Path("comparison/detectors").exists()
    assert compare("--detectors", "gen", "--replace") == 0
    assert "Use gen" in report() and [*Path().glob("*comparison.*")] == [Path("comparison.1")]


def test_no_file_of_a_comparison_holds_an_absolute_path(tmp_path, monkeypatch):
    write("other/noise", noise_images(3, seed=4))
    Path("work").mkdir()
    monkeypatch.chdir("work")
    shutil.copy("../weights.pt", ".")
    words = f"""--model {tmp_path}/own.py:build --weights {tmp_path}/work/weights.pt
        --test {tmp_path}/test --ood {tmp_path}/noise {tmp_path}/other/noise
        --detectors msp {tmp_path}/own.py:Scaled --output {tmp_path}/work/comparison
        --calibrate {tmp_path}/test --false-alarm 0.3"""
    assert oodpaper("compare", *words.split()) == 0
    assert not [name for name, file in files().items() if bytes(tmp_path.parent) in file]
    assert "--model own.py:build --weights weights.pt" in report()
    assert pd.read_csv("comparison/scores.csv")["file"].iloc[-1] == "other/noise/02.png"
    assert all(Path(file).exists() for file in pd.read_csv("comparison/detectors.csv")["file"])


def test_score_names_the_classes_and_leaves_a_file_of_the_users_alone(capsys):
    op.MSP().fit(tiny_model(classes=["ant", "bee", "=cow"])).calibrate(TEST[0], 0.3).save("msp")
    Path("scores.csv").write_text("mine")
    assert oodpaper("score", "msp", "test", *NETWORK) == 1
    assert "not written by this command" in capsys.readouterr().err
    assert Path("scores.csv").read_text() == "mine"
    assert oodpaper("score", "msp", "test", *NETWORK, "--replace") == 0
    assert "chance" not in capsys.readouterr().out
    detector = op.MSP().fit(tiny_model())
    detector.calibration = Calibration(np.inf, 0.3, 0.95, 12)
    detector.save("msp")
    assert oodpaper("score", "msp", "noise", *NETWORK) == 0
    assert "more than the 7 that chance allows" in capsys.readouterr().out
    earlier = pd.read_csv("scores.1.csv")
    assert earlier["class"].tolist() == [["ant", "bee", "'=cow"][n] for n in earlier["label"]]
    assert len(earlier) == 12 and len(pd.read_csv("scores.csv")) == 10


@pytest.mark.parametrize("classes", [["ant", "big bee", "cow"], ["names.txt"]])
def test_the_typed_classes_reach_the_saved_detector(classes):
    Path("names.txt").write_bytes("ant\r\nbig bee\r\ncow\r\n\r\n".encode("utf-8-sig"))
    write("flat", TEST[0])
    sets = ["--test", "flat", "--ood", "noise", "--calibrate", "flat", *PROMISE[2:]]
    assert oodpaper("compare", *NETWORK, *SCALE, *sets, "--classes", *classes) == 0
    saved = op.load_detector("comparison/detectors/msp.safetensors", tiny_net())
    assert saved.class_names() == ["ant", "big bee", "cow"]


def test_a_model_that_returns_features_is_scored_by_them():
    assert compare("--returns", "features", "--detectors", "knn,k=1") == 0
    train, noise = (tiny_model().outputs(images).logits for images in (TRAIN[0], NOISE))
    distances = torch.cdist(*map(torch.nn.functional.normalize, (noise, train)))
    found = pd.read_csv("comparison/scores.csv")["knn,k=1"][-10:]
    np.testing.assert_allclose(found, -distances.amin(dim=1), atol=1e-4)


def test_a_write_that_fails_leaves_the_old_files_whole(monkeypatch, capsys):
    assert compare("--detectors", "msp", "energy", *PROMISE) == 0
    before, room = files(), iter(range(5))

    def fill_the_disk(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert compare("--detectors", "msp", *PROMISE[:-1], 0.5) == 1
    assert "No space left" in capsys.readouterr().err and files() == before


def test_a_reader_that_leaves_does_not_stop_the_work(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert compare("--detectors", "msp") == 0
    assert "Against noise" in report()


def test_a_network_that_ends_in_a_convolution_gets_the_detectors_that_it_allows(capsys):
    assert oodpaper("compare", "--model", "own.py:headless", *SETS, "--detectors", "all") == 0
    ran = set(pd.read_csv("comparison/metrics.csv")["detector"])
    named = ", ".join(re.findall("Left out (.*?):", capsys.readouterr().err)).split(", ")
    assert {"msp", "odin", "energy"} <= ran and "react" in named
    assert sorted([*ran, *named]) == sorted(BUILT_IN)


def test_detectors_that_read_several_layers_take_a_list():
    assert compare("--detectors", "gram,layers=[2,5],orders=2", "layered_mahalanobis,layers=2") == 0
    scores = pd.read_csv("comparison/scores.csv")[-10:]
    for column, detector in [
        ("gram,layers=[2,5],orders=2", op.Gram(["2", "5"], 2)),
        ("layered_mahalanobis,layers=[2]", op.LayeredMahalanobis(["2"])),
    ]:
        expected = detector.fit(tiny_model(), "train").score(NOISE)
        np.testing.assert_allclose(scores[column], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_is_compared_and_scored_like_its_network(capsys):
    pytest.importorskip("onnxruntime")
    torch.onnx.export(tiny_net(), (torch.zeros(1, 3, 6, 6),), "net.onnx", dynamo=False)
    network, names = ["--model", "net.onnx"], ["--detectors", "react"]
    assert oodpaper("compare", *network, *SETS, *SCALE, *names, *PROMISE) == 0
    assert "oodpaper score" in report() and "oodpaper onnx" not in report()
    assert oodpaper("score", "comparison/detectors/react.safetensors", "noise", *network) == 0
    expected = op.ReAct().fit(tiny_model(), TRAIN).score(NOISE)
    np.testing.assert_allclose(pd.read_csv("scores.csv")["score"], expected, atol=1e-4)
    assert oodpaper("compare", *network, *SETS, "--detectors", "odin,epsilon=0.1") == 1
    assert "odin,epsilon=0.1 cannot run" in capsys.readouterr().err


def test_a_detector_called_ood_leaves_the_column_of_that_name_alone():
    assert compare("--detectors", "own.py:ood") == 0
    scores = pd.read_csv("comparison/scores.csv")
    assert list(scores) == ["file", "ood", "ood (detector)"] and scores["ood"].iloc[-1] == "noise"


def test_the_report_ends_in_a_command_that_deploys_the_tuned_detector(capsys):
    write("val/id", labelled_images(9, seed=3)[0])
    write("val/ood", noise_images(9, seed=3))
    grid = ["--detectors", "knn,k=1/5/30", "--validation", "val/id", "val/ood"]
    assert compare(*grid, *PROMISE[:-1], 0.8, "--output", "it's here") == 0
    page = html.unescape(Path("it's here/report.html").read_text(encoding="utf-8"))
    command = shlex.split(re.findall("<pre>(.*?)</pre>", page)[0].replace("NEW_IMAGES", "test"))
    assert oodpaper(*command[1:]) == 0

    tuning = pd.read_csv("it's here/tuning.csv")
    (row,) = pd.read_csv("it's here/detectors.csv", converters={"threshold": float}).itertuples()
    detector = op.load_detector(row.file, tiny_net())
    assert f"k={detector.k}" == tuning["setting"][tuning["auroc"].idxmax()]
    assert f"with k={detector.k}" in page
    assert row.threshold == detector.calibration.threshold
    assert 0 < Path(row.file).stat().st_size - row.bytes < 2000
    rows = pd.read_csv("scores.csv")
    expected = rows.groupby(rows["file"].str.split("/").str[1])["is_ood"].mean()
    found = pd.read_csv("it's here/false_alarms.csv").set_index("class")["flagged"]
    assert found.to_dict() == expected.to_dict() and expected.sum() > 0


def test_a_detector_that_cannot_be_saved_is_not_listed_as_saved(capsys):
    assert compare("--detectors", "own.py:Unsaved", "msp", *PROMISE) == 0
    rows = pd.read_csv("comparison/detectors.csv").set_index("detector")
    assert rows["file"].isna().to_dict() == {"Unsaved": True, "msp": False}
    assert re.findall('data-label="Saved">(\\w+)', report()) == ["no", "yes"]
    assert "<b>Use msp" in report() or "<b>msp is" in report()
    assert "Unsaved ranked higher, but cannot be saved" in report()


def test_without_ood_images_the_report_says_that_its_sets_stand_in():
    assert oodpaper("compare", *NETWORK, "--test", "test", "--detectors", "msp") == 0
    scores = pd.read_csv("comparison/scores.csv")
    assert scores["ood"].dropna().str.startswith("stand-in: ").sum() == 4 * 12
    assert "No OOD images were given" in report()


def test_score_lists_the_broken_images_and_scores_the_rest(capsys):
    detector = op.MSP().fit(tiny_model())
    detector.save("msp")
    os.truncate("noise/00.png", 0)
    os.truncate("noise/04.png", 80)
    assert oodpaper("score", "msp", "noise", *NETWORK) == 1
    assert re.findall(r"(\d+).png cannot be read", capsys.readouterr().err) == ["00", "04"]
    rows, whole = pd.read_csv("scores.csv"), [1, 2, 3, 5, 6, 7, 8, 9]
    assert rows["file"].tolist() == [f"noise/{n:02}.png" for n in whole]
    np.testing.assert_allclose(rows["score"], detector.score(NOISE[whole]), atol=1e-5)


def test_score_refuses_an_old_detector_whose_network_was_misread(capsys):
    op.MaxLogit().fit(tiny_model(load_model("own.py:pair", None)[0])).save("old")
    as_format_1(Path("old"))
    assert oodpaper("score", "old", "noise", "--model", "own.py:pair") == 1
    assert "misread" in capsys.readouterr().err and not Path("scores.csv").exists()


@pytest.mark.parametrize("model", ["net.keras", "own.py:rescaling"])
def test_a_keras_model_that_rescales_is_given_pixels_from_0_to_255(model, capsys):
    from tests.classifier.test_foreign import keras_model

    keras_model().save("net.keras")
    assert oodpaper("compare", "--model", model, *SETS, "--detectors", "msp") == 0
    assert f"std=[{1 / 255}]" in capsys.readouterr().out
