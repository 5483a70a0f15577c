"""From a Hugging Face model to a decision and an ONNX file, with no preprocessing typed."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from PIL import Image
from sklearn.datasets import load_sample_image

import oodpaper as op
from oodpaper.cli.main import main
from tests.tiny_transformers import NAMES, dinov2, resnet, saved, vit


def write_folders(root, train, test, held_out):
    """Oblong pieces of two photographs as two classes, and their negatives as OOD images."""
    random = np.random.default_rng(0)
    for name, photo in [("temple", "china.jpg"), ("flower", "flower.jpg")]:
        whole = load_sample_image(photo)
        for folder, count in {"train": train, "test": test, "held": held_out, "ood": test}.items():
            (root / folder / name).mkdir(parents=True)
            for i in range(count):
                top, left = random.integers(300, size=2)
                piece = whole[top : top + 60, left : left + 92]
                piece = 255 - piece if folder == "ood" else piece
                Image.fromarray(piece).save(root / folder / name / f"{i}.png")


def their_outputs(net, processor, files):
    with torch.no_grad():
        return net(**processor([Image.open(file) for file in files], return_tensors="pt"))


def deploy(model, detector, *others):
    """The rows that `score` writes for the OOD folder."""
    folders = ["--train", "train", "--test", "test", "--ood", "ood", "--calibrate", "held"]
    detectors = ["--false-alarm", "0.5", "--detectors", detector, *others]
    assert main(["compare", "--model", model, *folders, *detectors]) == 0
    file = f"comparison/detectors/{detector}.safetensors"
    assert main(["score", file, "ood", "--model", model]) == 0
    assert main(["onnx", file, "--model", model, "--output", "detector.onnx"]) == 0

    session = onnxruntime.InferenceSession("detector.onnx")
    pixels = np.random.default_rng(0).random((2, *session.get_inputs()[0].shape[1:]), np.float32)
    pixels = np.round(255 * pixels) / 255
    _, score, _ = session.run(None, {"pixels": pixels})
    np.testing.assert_allclose(score, op.load_detector(file, model).score(pixels), atol=1e-3)
    return pd.read_csv("scores.csv")


def check_classifier(model, net, processor):
    rows = deploy(model, "max_logit", "knn,k=1")
    logits = their_outputs(net, processor, rows["file"]).logits
    np.testing.assert_allclose(rows["score"], logits.amax(dim=1), atol=1e-3)
    assert list(rows["class"]) == [net.config.id2label[int(i)] for i in logits.argmax(dim=1)]


def check_embedding_model(model, net, processor):
    rows = deploy(model, "knn,k=1", "energy")
    train, ood = (
        F.normalize(their_outputs(net, processor, files).pooler_output)
        for files in (Path("train").rglob("*.png"), rows["file"])
    )
    np.testing.assert_allclose(rows["score"], -torch.cdist(ood, train).amin(dim=1), atol=1e-3)
    energy = op.load_detector("comparison/detectors/energy.safetensors", model)
    named = [energy.class_names()[label] for label in energy.predict("train").label]
    assert named == sorted(file.parent.name for file in Path("train").rglob("*.png"))


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path, train=3, test=2, held_out=3)


@pytest.mark.parametrize(
    ("build", "check"), [(resnet, check_classifier), (dinov2, check_embedding_model)]
)
def test_a_folder(folders, build, check):
    net, processor = build()
    check(str(saved("model", net, processor)), net, processor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "check"),
    [
        ("microsoft/resnet-50", "AutoModelForImageClassification", check_classifier),
        ("google/vit-base-patch16-224", "AutoModelForImageClassification", check_classifier),
        ("facebook/dinov2-small", "AutoModel", check_embedding_model),
    ],
)
def test_a_real_model_by_name(folders, name, kind, check):
    try:
        net = getattr(hf, kind).from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} is not cached and cannot be downloaded")
    check(name, net, hf.AutoImageProcessor.from_pretrained(name))


def test_a_processor_that_cannot_be_followed_needs_the_preprocessing_stated(tmp_path):
    net, _ = vit()
    saved(tmp_path, net, hf.MobileViTImageProcessor())
    with pytest.raises(ValueError, match="cannot be followed"):
        op.Classifier(tmp_path)
    pixels = torch.rand(2, 3, 32, 32)
    model = op.Classifier(tmp_path, mean=0.5, std=0.25, size=32)
    with torch.no_grad():
        np.testing.assert_allclose(
            model.outputs(pixels).logits, net(4 * pixels - 2).logits, atol=1e-4
        )
    assert model.classes == NAMES


def test_the_guides_python(tmp_path, monkeypatch, capsys):
    guide = (Path(__file__).parents[2] / "book/guide/hugging_face.md").read_text()
    monkeypatch.chdir(tmp_path)
    write_folders(Path("example"), train=0, test=1, held_out=30)
    Path("example/held").rename("example/held-out")
    Path("example/ood").rename("example/flower")
    saved("microsoft/resnet-50", *resnet())  # a folder comes before the hub
    exec(re.findall("```python\n(.*?)```", guide, re.DOTALL)[0])
    assert re.fullmatch("(crane|tench) (True|False)\n", capsys.readouterr().out)
