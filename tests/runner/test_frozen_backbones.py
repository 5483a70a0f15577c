"""Probes, on a small timm architecture whose weights are seeded noise instead of a download."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from filelock import FileLock

import oodpaper as op
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner import sources
from oodpaper.runner.scores import RunScores
from oodpaper.runner.sources import source_of
from oodpaper.study import Experiment, beyond
from oodpaper.system.devices import seeded
from oodpaper.training.linear_head import train_head
from oodpaper.training.loop import Schedule
from tests.tiny_study import TINY, modification_times, tiny_study

timm = pytest.importorskip("timm")
CPU = torch.device("cpu")
PROFILE = replace(TINY, backbone=Backbone("test_resnet.r160_in1k", 32), seeds=(0, 1))
PAIRS = [("digits04", "flower")]
IMAGES = 601 + 300 + 338


@pytest.fixture
def study(tmp_path, monkeypatch):
    create = timm.create_model

    def without_download(name, pretrained, **options):
        with seeded(0, CPU):
            return create(name, False, **options)

    monkeypatch.setattr(timm, "create_model", without_download)
    monkeypatch.setattr(sources, "CHUNK", 128)
    return tiny_study(tmp_path, PROFILE)


def experiment(networks):
    return Experiment(networks, {"msp": op.MSP(), "knn": op.KNN()}, PAIRS)


def test_seeds_and_regimes_share_one_pass_over_each_image(study):
    first, *others = beyond.probes(PROFILE)
    plan = study.plan(study.prepare(experiment([first, *others]).measurements()))
    assert sum(planned.work.passes for planned in plan.left) == IMAGES
    study.rows(experiment([first]))
    stored = modification_times(study.runs / "features")
    assert not any(
        p.work.passes for p in study.plan(study.prepare(experiment(others).measurements())).left
    )
    rows = study.rows(experiment(others))
    assert modification_times(study.runs / "features") == stored
    assert rows["auroc"].nunique() > 2 and rows["accuracy"].min() > 40  # chance is 20


def test_low_data_passes_only_the_chunks_that_it_uses(study, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK", 4)
    study.splits()
    run = study.run_of(replace(beyond.probes(PROFILE)[-1], subset="random"))
    source, images = source_of(run), run.images(None).images
    assert len(images) <= sum(source.store_outputs(None, CPU)) <= 4 * len(images) < 601
    direct = sources._loaded(PROFILE.backbone, CPU).outputs(images).features.float()
    torch.testing.assert_close(source._features(None), direct, atol=1e-4, rtol=1e-4)


def test_families_share_an_experiment_and_the_network_column_tells_them_apart(study):
    classifier = PROFILE.classifier("digits04", "full", seed=0)
    wide = replace(classifier, network=PROFILE.length_network)
    families = [classifier, wide, beyond.probes(PROFILE)[0]]
    rows = study.rows(experiment(families))
    names = ["ResNet-8-w8-s2", "WRN-10-1-s2", "test_resnet.r160_in1k-32px"]
    assert list(rows["network"].unique()) == names
    assert not rows.duplicated(["network", "id", "ood", "regime", "seed", "method"]).any()
    alone = tiny_study(study.runs / "alone", PROFILE)
    for name, recipe in zip(names, families, strict=True):
        expected = alone.rows(experiment([recipe]))["auroc"]
        assert list(rows.loc[rows["network"] == name, "auroc"]) == list(expected)


def test_networks_that_the_column_cannot_tell_apart_are_warned_of():
    recipe = PROFILE.trained_for(epochs=1, seed=0)
    with pytest.warns(UserWarning, match="only the `recipe` column"):
        experiment([recipe, replace(recipe, network=replace(recipe.network, dropout=0))])


def test_stored_outputs_are_those_of_the_whole_network(study):
    recipe = replace(beyond.probes(PROFILE)[-1], subset="random")
    study.rows(Experiment([recipe], {"knn": op.KNN(), "odin": op.ODIN(1, 0.001)}, PAIRS))
    run = study.run_of(recipe)
    model, train = source_of(run).classifier(CPU), recipe.training_subset(run.full_training_set)
    direct = op.KNN().fit(model, (train.images, train.labels))
    images = run.split("flower", "test").images
    scores = RunScores(run, CPU)
    np.testing.assert_allclose(scores.of(op.KNN(), "flower"), direct.score(images), atol=1e-5)
    np.testing.assert_allclose(
        scores.outputs("flower").logits.amax(dim=1),
        op.MaxLogit().fit(model).score(images),
        atol=1e-3,
    )


def test_an_interrupted_pass_resumes_and_skips_a_chunk_that_is_taken(study):
    study.splits()
    source = source_of(study.run_of(beyond.probes(PROFILE)[0]))
    assert sum(source.store_outputs("flower", CPU)) == 338
    whole, (first_chunk,) = source._features("flower"), study.runs.rglob("0.npz")
    shutil.rmtree(first_chunk.parent)
    first_chunk.parent.mkdir()
    with FileLock(first_chunk.with_suffix(".lock")):
        next(source.store_outputs("flower", CPU))
    assert not first_chunk.exists() and source.passes_left("flower") == 338 - 128
    assert sum(source.store_outputs("flower", CPU)) == 338 - 128
    assert torch.equal(source._features("flower"), whole)


def test_a_head_does_not_depend_on_the_features_origin_or_scale():
    labels = torch.arange(90) % 3
    features = 4 * torch.eye(3)[labels] + torch.randn(90, 3, generator=torch.manual_seed(0))
    logits = [
        train_head(moved, labels, Schedule(20, 16, lr=0.01), seed=0)[0](moved)
        for moved in (features, 300 * features + 1000)
    ]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=0)
    assert (logits[0].argmax(dim=1) == labels).float().mean() > 0.9


def test_a_heads_logits_keep_nothing_of_a_random_start():
    """Adding one vector to every class's weights changes no loss, but it changes the energy."""
    labels = torch.arange(90) % 3
    features = torch.randn(90, 8, generator=torch.manual_seed(0)) + labels[:, None]
    head, _ = train_head(features, labels, Schedule(20, 16, lr=0.01), seed=0)
    assert head(features).abs().max() > 1
    torch.testing.assert_close(head(features).sum(dim=1), torch.zeros(90), atol=1e-4, rtol=0)


def test_bad_backbones_are_named():
    with pytest.raises(ValueError, match="must name a timm model"):
        Backbone("../resnet18")
    with pytest.raises(ValueError, match=r"timm cannot load resnet81 .*timm.list_pretrained"):
        Backbone("resnet81").build(2)
    with pytest.raises(ValueError, match="frozen"):
        replace(beyond.probes(PROFILE)[0], augment=True)
    assert Backbone("resnet18.a1_in1k") == Backbone()
