"""The DINOv2 backbone, on a tiny random model of its kind instead of a download."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from oodpaper.networks import dinov2
from oodpaper.networks.dinov2 import Dinov2
from oodpaper.networks.timm_models import Backbone
from oodpaper.networks.transformers_models import load_transformers_model, transformers_record
from oodpaper.study import PROFILES, Committed, beyond
from tests.tiny_study import TINY, tiny_study

pytest.importorskip("transformers")
from tests import tiny_transformers


@pytest.fixture
def tiny(monkeypatch):
    net, _ = tiny_transformers.dinov2()
    monkeypatch.setattr(dinov2, "load_transformers_model", lambda name: net)
    return net


@pytest.mark.parametrize(("asked", "has_it"), [(True, True), (True, False), (False, True)])
def test_the_features_are_the_class_token_in_the_stated_precision(tiny, monkeypatch, asked, has_it):
    monkeypatch.setattr(dinov2, "cpu_has_bfloat16", lambda: has_it)
    backbone, images = Dinov2(side=48, bfloat16=asked), torch.rand(2, 3, 32, 32)
    token = tiny(F.interpolate(images, 48, mode="bilinear")).last_hidden_state[:, 0]
    features = backbone.build(2).features(images)
    torch.testing.assert_close(features, token, atol=0.1, rtol=0)
    is_exact = backbone.precision(torch.device("cpu")) == "float32"
    assert torch.equal(features, token) == is_exact == (not (asked and has_it))


def test_a_study_measures_it_and_records_the_precision(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(dinov2, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(dinov2, "_untrained", lambda: tiny)
    experiment = beyond.pretraining(TINY, model=dinov2.DINOV2, side=16)["pretrained"]
    study, low = tiny_study(tmp_path), experiment.networks[-1]
    rows = study.rows(replace(experiment, networks=[low], pairs=TINY.pairs[:1]))
    assert experiment.detectors.keys() - set(rows["method"]) == {"ash", "scale"}
    assert study.record(low)["features"] == "bfloat16"


def test_it_joins_only_the_books_own_backbone():
    cpu = PROFILES["cpu"]
    assert beyond.pretraining(cpu)["dinov2"].networks == cpu.networks_of(Dinov2())
    plain = beyond.pretraining(replace(cpu, mixed_precision=False))["dinov2"].networks[0]
    assert not plain.network.bfloat16 and plain.network.key != Dinov2().key
    assert Committed(cpu).record(replace(plain, fraction=0.1))["features"] == "bfloat16"
    assert "dinov2" not in beyond.pretraining(cpu, side=64)
    assert "dinov2" not in beyond.pretraining(replace(cpu, backbone=Backbone("resnet50")))


@pytest.mark.slow
def test_what_is_stated_without_a_download_is_what_the_hub_has():
    net = load_transformers_model(dinov2.DINOV2)
    record = transformers_record(net)
    for part, values in Dinov2().normalisation.items():
        assert values == pytest.approx(record[part])
    shapes = [[p.shape for p in each.parameters()] for each in (net, dinov2._untrained())]
    assert shapes[0] == shapes[1]
