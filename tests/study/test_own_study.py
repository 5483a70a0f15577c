"""A study of one's own: networks, losses, detectors and images, and mistakes in them."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import oodpaper as op
from oodpaper.cli.main import main
from oodpaper.datasets.catalogue import SOURCES
from oodpaper.runner import runs
from oodpaper.runner.train_run import train_run
from oodpaper.study import Experiment, Model, paper
from oodpaper.study.profiles import as_profile
from tests.tiny_study import ROOT, TINY, modification_times, tiny_study, weights_by_network

EXAMPLE = ROOT / "book" / "guide" / "my_study.py"
CPU, PAIR = torch.device("cpu"), [("digits04", "digits59")]
NORMALISED = {"mean": [0.3] * 3, "std": [0.4] * 3}


@pytest.fixture(autouse=True)
def quick_plans(monkeypatch):
    monkeypatch.setattr("oodpaper.runner.timing._SECONDS", 0)


def write_images(folder, name, split, classes=True):
    found = SOURCES[name, split].build()
    for index, (image, label) in enumerate(zip(found.images, found.labels, strict=True)):
        parent = folder / str(label) if classes else folder
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:03}.png")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folders of `oodpaper example` that the guide's file reads."""
    folder = tmp_path_factory.mktemp("own") / "example"
    for split in ("train", "test"):
        write_images(folder / split, "digits04", split)
    write_images(folder / "digits-5-9", "digits59", "test", classes=False)
    return folder


@pytest.fixture
def edited(example, tmp_path, monkeypatch):
    """Writes the guide's file with a change, and returns the name of its profile."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "example").symlink_to(example)

    def write(old="", new=""):
        assert old in EXAMPLE.read_text()
        (tmp_path / "my_study.py").write_text(EXAMPLE.read_text().replace(old, new, 1))
        return "my_study.py:profile"

    return write


def test_the_guides_example_runs_in_workers_from_a_wheel_outside_the_checkout(edited, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("oodpaper", "book/results/demo"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "import setuptools.build_meta as b; b.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    program = f"""import oodpaper.cli.main, oodpaper.study as study
assert study.Committed("demo").folder.is_relative_to({str(site)!r})
assert study.open_results("demo", "committed").profile.seeds == (0, 1, 2)
raise SystemExit(oodpaper.cli.main.main())"""
    name = edited(
        "self.k = k", "self.k, self.unused = k, lambda: convnet"
    )  # a setting that is code
    options = ["--profile", name, "--regimes", "full", "--seeds", "0", "--workers", "2"]
    command = [sys.executable, "-c", program, "table", *options, "--runs", "runs"]
    said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(site)}, text=True)

    def auroc(folder, ood):  # of Margin(2), from the stored logits
        outputs = [next(folder.glob(f"scores/{name}-*/outputs.npz")) for name in ("digits", ood)]
        inside, outside = (np.diff(np.sort(np.load(f)["logits"])[:, -2:])[:, 0] for f in outputs)
        return 100 * roc_auc_score([1] * len(inside) + [0] * len(outside), [*inside, *outside])

    (folder,) = tmp_path.glob("runs/*logitnorm*")
    assert len(list(folder.glob("scores/flower-*/margin-*"))) == 3  # the worker's files were read
    *_, near, far = (line.split(" & ") for line in said.splitlines() if " & " in line)
    assert r"\toprule" in said and "margin" in said and "LogitNorm" in said
    expected = (
        auroc(folder, "other digits"),
        (auroc(folder, "flower") + auroc(folder, "temple")) / 2,
    )
    for line, value in zip([near, far], expected, strict=True):
        assert float(re.sub(r"[^\d.]", "", line[-2])) == pytest.approx(value, abs=0.06)


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("oodpaper/**/*.py")}
    assert set(listed) == found | {"oodpaper.results"}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("from dataclasses", "# A comment.\n\nUNUSED = 1\nfrom dataclasses", set()),
        ("- largest[:, -1]", "+ largest[:, -1]", {"detector"}),
        ("temperature=0.04", "temperature=0.05", {"LogitNorm"}),
        ("F.normalize(logits)", "F.softmax(logits)", {"LogitNorm"}),
        ("nn.ReLU()", "nn.GELU()", {"ConvNet", "LogitNorm"}),
    ],
)
def test_an_edit_changes_the_keys_of_just_what_it_touches(edited, tmp_path, old, new, changed):
    def keys(name):
        study = tiny_study(tmp_path, name)
        jobs = study.jobs(
            m for e in paper.own_study(study.profile).values() for m in e.measurements()
        )
        found = {job.run.recipe.network.name: job.run.recipe.key for job in jobs}
        return found | {"detector": jobs[0].keyed[0][1]}

    before, after = keys(edited()), keys(edited(old, new))
    assert {name for name in before if before[name] != after[name]} == changed


def test_a_profiles_detector_is_stored_until_it_is_edited(edited, tmp_path):
    def measure(name):
        study = tiny_study(tmp_path / "runs", f"{name}(seeds=[0], epochs=1)")
        own = paper.own(study.profile)["own"]
        return study.rows(replace(own, networks=study.profile.classifiers(["low"])))["auroc"]

    first, written = measure(edited()), modification_times(tmp_path / "runs")
    assert len([path for path in written if path.name.startswith("margin-")]) == 4
    assert measure(edited()).equals(first) and modification_times(tmp_path / "runs") == written
    turned = measure(edited("largest[:, 0] - largest[:, -1]", "largest[:, -1] - largest[:, 0]"))
    assert list(turned) == pytest.approx(list(100 - first)) != list(first)
    assert len(weights_by_network(tmp_path / "runs")) == 1


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("def convnet(classes):", "def convnet(classes)", 21, "SyntaxError"),
        ("Margin(3)", "Margn(3)", 34, "NameError"),
        ("batch.logits", "batch.logit", 17, "AttributeError"),
        ("Margin(5)", "Margin(6)", 17, r"Margin(k=6)"),
        ("largest[:, 0] - largest[:, -1]", "largest", 16, "one score per image"),
        ("nn.Linear(32,", "nn.Linear(33,", 21, "shapes cannot be multiplied"),
        ("classes))", "classes), nn.LogSoftmax(1))", 21, "leave any softmax to the loss"),
        (", nn.Linear(32, classes)", "", 21, "must end in an nn.Linear"),
        ("temperature, labels", "temperature, label", 28, "NameError"),
        ("temperature, labels", "temperature, labels, reduction='none'", 27, "scalar"),
        ('"ConvNet", convnet', '"ConvNet", convnet(5)', 35, "a function such as"),
        ("loss=logit_norm", "loss=nn.CrossEntropyLoss", 36, "an instance"),
        ("loss=logit_norm", "loss=nn.PReLU()", 36, "parameters are not trained"),
        ("loss=logit_norm", "mean=[0, 0], std=[1, 1]", 36, "3 channels"),
        ('"ConvNet", convnet', '"ConvNet", "resnet81"', 35, "timm has no model 'resnet81'"),
        ("example/test", "example/tset", 38, "tset"),
        ('"flower"', '"flowr"', 40, "got 'flowr'"),
        ('"margin"', '"odin"', 32, "give your detector another"),
        ("self.k = k", "self.k, self.layers = k, ['1']", 32, "use op.compare"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_any_training(
    edited, tmp_path, capsys, old, new, line, cause
):
    options = ["--profile", edited(old, new), "--seeds", "0", "--runs", str(tmp_path / "runs")]
    assert main(["table", *options]) == 1
    said = capsys.readouterr().err
    assert f"my_study.py, line {line}: " in said and cause in said
    assert not list(tmp_path.glob("runs/*/*.safetensors"))


def test_a_built_in_detector_that_cannot_be_fitted_is_named_before_any_training(tmp_path):
    study = tiny_study(tmp_path, replace(TINY, detectors={"knn": [op.KNN(1), op.KNN(200)]}))
    with pytest.raises(ValueError, match=r"KNN\(k=200.*200 or more training images"):
        study.rows(*paper.own(study.profile).values())
    assert not weights_by_network(tmp_path)


def test_a_network_that_the_user_registers_with_timm_is_refused(monkeypatch):
    monkeypatch.setattr("timm.model_entrypoint", lambda name: Awkward)
    with pytest.raises(ValueError, match="as a function"):
        Model("mine", "resnet18")


class Awkward(nn.Module):
    """Its head comes first and has no bias. It has a view, and tied and unused weights."""

    def __init__(self, classes):
        super().__init__()
        self.last = nn.Linear(12, classes, bias=False)
        self.conv, self.hidden = nn.Conv2d(3, 4, 4, stride=4), nn.Linear(64, 12)
        self.norm, self.unused, self.tied = nn.BatchNorm1d(12), nn.Linear(3, 3), self.hidden

    def forward(self, x):
        return self.last(self.norm(self.tied(self.conv(x).view(len(x), -1))).relu())


def msp_auroc(net, mean, std):
    images = [SOURCES[name, "test"].build().images for name in PAIR[0]]
    pixels = torch.tensor(np.concatenate(images) / 255).permute(0, 3, 1, 2).contiguous()
    mean, std = (torch.tensor(part).view(3, 1, 1) for part in (mean, std))
    scores = net.double().eval()((pixels - mean) / std).softmax(1).amax(1).detach()
    return 100 * roc_auc_score(np.arange(len(pixels)) < len(images[0]), scores)


def test_any_architecture_trains_resumes_and_scores_as_its_own_module_does(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "SAVE_EVERY", 0)
    profile = replace(
        TINY, network=Model("awkward", Awkward), batch_size=100
    )  # leaves a lone image
    recipe, study = profile.classifier("digits04", "full", 0), tiny_study(tmp_path, profile)
    experiment = Experiment([recipe], {"msp": op.MSP(), "odin": op.ODIN(epsilon=0.01)}, PAIR)
    study.prepare(experiment.measurements())
    next(train_run(run := study.run_of(recipe), CPU))
    on_pairs = [profile.finetuned("digits04", "low", 0)]
    rows = study.rows(experiment, Experiment(on_pairs, {"pod_ft": op.POD()}, PAIR))
    net = Awkward(5)
    stored = run.weights().items()
    net.load_state_dict({k.removeprefix("body.1.").replace("head", "last"): v for k, v in stored})
    assert rows["auroc"][0] == pytest.approx(msp_auroc(net, **run.normalisation), abs=0.02)
    assert rows["accuracy"][0] > 80 and len(rows) == 3


def test_given_weights_are_used_as_they_are_frozen_or_fine_tuned(tmp_path):
    torch.manual_seed(0)
    net, file = Awkward(5), tmp_path / "net.pt"
    torch.save({"state_dict": net.state_dict()}, file)
    kinds = {"given": {"trained_on": "digits04"}, "frozen": {"frozen": True}, "tuned": {"lr": 1e-5}}
    models = [Model(n, Awkward, weights=file, **NORMALISED, **how) for n, how in kinds.items()]
    recipes = [TINY.networks_of(model)[0] for model in models]
    study = tiny_study(tmp_path)
    rows = study.rows(Experiment(recipes, {"msp": op.MSP(), "knn": op.KNN()}, PAIR))
    given, frozen, tuned = (part for _, part in rows.groupby("network", sort=False))
    assert frozen["auroc"].iloc[1] == given["auroc"].iloc[1]  # the same features
    assert frozen["accuracy"].iloc[0] > 70 > given["accuracy"].iloc[0]
    moved = study.run_of(recipes[2]).weights()["body.1.conv.weight"] - net.conv.weight
    assert 0 < moved.abs().max() < 0.01
    assert given["auroc"].iloc[0] == pytest.approx(msp_auroc(net, **NORMALISED), abs=0.02)

    before = models[0].key
    torch.save(Awkward(5).state_dict(), file)
    assert replace(models[0]).key != before


def test_a_frozen_network_is_read_again_after_its_file_is_replaced(tmp_path):
    file, study = tmp_path / "net.pt", tiny_study(tmp_path)
    for net in (Awkward(5), Awkward(5)):
        torch.save(net.state_dict(), file)
        model = Model("frozen", Awkward, weights=file, frozen=True, mean=[0] * 3, std=[1] * 3)
        experiment = Experiment(TINY.networks_of(model)[:1], {"msp": op.MSP()}, PAIR)
        study.rows(experiment)
        (job,) = study.jobs(experiment.measurements())
        pixels = torch.tensor(job.run.images("digits59").images / 255).permute(0, 3, 1, 2)
        net.last = nn.Identity()
        expected = net.double().eval()(pixels.contiguous())
        assert torch.allclose(job.source.outputs("digits59").features, expected, atol=1e-5)


def test_weights_are_found_in_a_training_checkpoint(tmp_path):
    net, file, images = Awkward(5).eval(), tmp_path / "last.pt", torch.rand(2, 3, 16, 16)
    torch.save({"model": nn.DataParallel(net).state_dict(), "args": argparse.Namespace()}, file)
    model = Model("given", Awkward, weights=file, trained_on="digits04", **NORMALISED)
    torch.testing.assert_close(model.build(5).eval()(images), net.cpu()(images))


def test_a_timm_name_builds_timms_network():
    import timm

    torch.manual_seed(0)
    theirs = timm.create_model("test_resnet", num_classes=3).eval()
    torch.manual_seed(0)
    ours, images = Model("tiny", "test_resnet", size=32).build(3).eval(), torch.rand(2, 3, 16, 16)
    ours.check(images, classes=3)
    torch.testing.assert_close(ours(images), theirs(F.interpolate(images, 32, mode="bilinear")))


def test_the_loss_is_the_one_that_trains(tmp_path):
    def doubled(logits, labels):
        return 2 * F.cross_entropy(logits, labels)

    found = []
    for settings in ({"lr": 0.1}, {"lr": 0.05, "loss": doubled}):  # the same steps, with no decay
        profile = replace(TINY, network=Model("net", Awkward, **settings), weight_decay=0)
        study, recipe = tiny_study(tmp_path, profile), profile.classifier("digits04", "low", 0)
        study.splits()
        found.append(list(train_run(study.run_of(recipe), CPU)))
    assert [2 * loss for loss in found[0]] == pytest.approx(found[1], rel=1e-3)


def test_a_grid_of_plain_classes_keeps_its_settings(tmp_path):
    class Power(op.Detector):
        def __init__(self, p, reduce=torch.amax):
            self._p, self.reduce = p, reduce

        def score_outputs(self, batch):
            return self.reduce(batch.logits, 1) / batch.features.norm(self._p, 1)

    grid, networks = [Power(1), Power(np.inf), Power(1, torch.mean)], TINY.classifiers(["low"])
    rows = tiny_study(tmp_path).rows(Experiment(networks, {"mine": grid}, PAIR))
    assert list(rows["_p"]) == [1, np.inf, 1]
    assert rows["detector"].nunique() == rows["auroc"].nunique() == 3
    with pytest.raises(ValueError, match="could not be told apart"):
        Experiment(networks, {"mine": [Power(1), Power(1)]}, PAIR)


def test_folders_give_the_same_arrays_and_are_read_again_after_a_change(example, tmp_path):
    def split(**given):
        study = tiny_study(tmp_path / "runs", TINY.with_images("mine", **given))
        return study.run_of(TINY.classifiers()[0]).split("mine", "test")

    test, expected = tmp_path / "test", SOURCES["digits04", "test"].build()
    shutil.copytree(example / "test", test, ignore=shutil.ignore_patterns("1"))  # a class is absent
    found = split(train=example / "train", test=test)
    kept = np.argsort(expected.labels, kind="stable")
    kept = kept[expected.labels[kept] != 1]
    np.testing.assert_array_equal(found.images, expected.images[kept])
    np.testing.assert_array_equal(found.labels, expected.labels[kept])

    Image.new("L", (16, 16), 7).save(min(test.glob("0/*")))
    assert (split(train=example / "train", test=test).images[0] == 7).all()
    Image.new("L", (20, 30), 9).save(min(test.glob("0/*")))
    with pytest.raises(ValueError, match="differ in size"):
        split(test=test)
    assert split(test=test, size=(8, 12)).images.shape == (len(kept), 8, 12, 3)
    (test / "0").rename(test / "zero")
    with pytest.raises(ValueError, match="zero.* is not in the subfolder of a class"):
        split(train=example / "train", test=test)


@pytest.mark.parametrize(
    ("split", "arrays", "cause"),
    [
        ("test", lambda y: {"Labels": y}, "an array called `labels`"),
        ("test", lambda y: {"labels": y + 1}, r"the labels \[5\]"),
        ("train", lambda y: {"labels": np.where(y == 4, -1, y)}, "-1, which is no class"),
    ],
)
def test_labels_that_would_give_a_wrong_accuracy_are_refused(tmp_path, split, arrays, cause):
    found = SOURCES["digits04", split].build()
    np.savez(tmp_path / f"digits04-{split}.npz", images=found.images, **arrays(found.labels))
    with pytest.raises(ValueError, match=f"digits04-{split}.npz.*{cause}"):
        tiny_study(tmp_path, data=tmp_path).rows(paper.untuned(TINY)["untuned"])
    assert not weights_by_network(tmp_path)


def test_a_damaged_file_is_noticed_and_made_again(tmp_path):
    study = tiny_study(tmp_path)
    experiment = Experiment(TINY.classifiers(["low"]), {"msp": op.MSP()}, PAIR)
    rows, folder = study.rows(experiment), study.run_of(experiment.networks[0]).folder
    for pattern in ("weights.*", "run.json", "scores/digits59*/msp*", "scores/train/outputs.npz"):
        for share in (0, 0.5):
            content = (path := next(folder.glob(pattern))).read_bytes()
            path.write_bytes(content[: int(share * len(content))])
            assert study.plan(experiment.measurements()).left, pattern
            pd.testing.assert_frame_equal(study.rows(experiment), rows)
    assert safetensors.torch.load_file(folder / "weights.safetensors")


@pytest.mark.parametrize("option", ["--epochs", "--workers", "--seeds"])
def test_a_number_past_its_limit_is_refused_at_once(capsys, option):
    assert main(["plan", option, str(10**20)]) == 1
    assert "must be at most" in capsys.readouterr().err


def test_a_profile_is_named_after_its_file_and_adjusted_by_name(edited):
    profile = as_profile(f"{edited()}(seeds=[4], fraction=0.5)")
    assert (profile.name, profile.seeds, profile.fraction) == ("my_study", (4,), 0.5)
