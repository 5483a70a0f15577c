"""Detectors on networks and training sets unlike those that their authors had."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.covariance import oas
from torch import nn

import oodpaper as op
from oodpaper.classifier import outputs
from oodpaper.cli.compare_steps import Folders, choose_detectors
from oodpaper.cli.detector_names import BUILT_IN
from oodpaper.detectors import neighbours
from oodpaper.study import Kept
from tests.tiny_classifier import as_pixels, labelled_images, tiny_model, tiny_net

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def real():
    """A CIFAR-10 network's outputs on training, test and OOD images."""
    kept = Kept()
    (network,) = [r for r in kept.networks if r.dataset == "cifar10" and r.fraction < 1]
    return [kept.outputs(network, name) for name in (None, "cifar10", "cifar100")]


def place_in_class(labels):
    return F.one_hot(labels).cumsum(dim=0).gather(1, labels[:, None])[:, 0]


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("size", [15, 60])
def test_knn_does_not_flag_a_rare_class(real, size, is_labelled):
    train, test, _ = real
    train = train.take((train.labels != 1) | (place_in_class(train.labels) <= size))

    def flagged(detector):
        scores = detector.fit(train=train if is_labelled else train.but(labels=None)).score(test)
        return np.mean(scores[test.labels == 1] < np.quantile(scores, 0.05))

    assert flagged(op.KNN()) < 0.05 and flagged(op.KNN(k=50)) > 0.1


def test_a_rare_classs_images_count_as_if_they_were_repeated(tmp_path):
    images, labels = labelled_images(180)
    is_kept = (labels > 0) | (place_in_class(torch.tensor(labels)).numpy() <= 10)
    images, labels, test = images[is_kept], labels[is_kept], labelled_images(60, seed=1)[0]
    model = tiny_model()
    detector = op.KNN().fit(model, (images, labels)).calibrate(test)
    bank, queries = (F.normalize(model.outputs(x).features).numpy() for x in (images, test))
    repeated = bank.repeat(np.where(labels == 0, 6, 1), axis=0)
    expected = -np.sort(cdist(queries, repeated))[:, 12]  # k is a tenth of the 130 images
    detector.save(tmp_path / "knn")
    np.testing.assert_allclose(op.load_detector(tmp_path / "knn", model).score(test), expected)
    np.testing.assert_allclose(detector.as_module()(as_pixels(test))[1], expected, atol=1e-6)


def test_knn_counts_each_image_once_on_classes_as_unequal_as_svhns():
    sizes = [4444, 12446, 9532, 7608, 6720, 6146, 5141, 5032, 4510, 4186]
    labels = np.arange(10).repeat(np.array(sizes) // 100)
    rows = np.random.default_rng(0).random((len(labels), 8))
    default = op.KNN().fit(train=op.Outputs(rows, labels=labels))
    plain = op.KNN(default.neighbours).fit(train=op.Outputs(rows))
    assert np.array_equal(default.score(op.Outputs(rows)), plain.score(op.Outputs(rows)))


def shifted(given, by):
    weight, bias = given.head
    return op.Outputs(given.features, given.logits + by, given.labels, (weight, bias + by))


@pytest.mark.parametrize("kind", [op.NNGuide, op.ViM])
def test_lowering_every_logit_changes_no_ranking(real, kind):
    train, test = real[0].take(slice(None, None, 5)), real[1].take(slice(200))
    usual = kind().fit(train=train).score(test)
    for by in -5, -12, -100:
        scores = kind().fit(train=shifted(train, by)).score(shifted(test, by))
        assert np.corrcoef(scores, usual)[0, 1] > 0.999


def test_combined_stays_frozen_on_low_logits_beside_an_nnguide_that_lifts_them(real):
    train, test, ood = (shifted(part.take(slice(None, None, 10)), -5) for part in real)
    detectors = {"guide": op.NNGuide(), "combined": op.Combined()}
    part = op.compare(None, detectors, train=train, test=test, ood={"": ood}).detectors["combined"]
    similarities = F.normalize(test.features) @ F.normalize(train.features).T
    guides = (similarities * train.logits.logsumexp(dim=1)).topk(10).values.mean(dim=1)
    expected = guides * test.logits.logsumexp(dim=1)
    np.testing.assert_allclose(part.parts[2].score_outputs(test), expected)


def ending_in(layer):
    net = tiny_net()
    return tiny_model(nn.Sequential(*net[:-1], layer, net[-1]).eval())


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("kind", [op.ASH, op.SCALE])
def test_shaping_refuses_features_of_both_signs_at_the_fit(kind):
    def centred(x):
        return x - x.mean(dim=1, keepdim=True)

    for layer in nn.LayerNorm(6), Apply(lambda x: F.normalize(centred(x))):
        with pytest.raises(ValueError, match="both signs, as after a LayerNorm"):
            kind().fit(ending_in(layer))
    images = labelled_images(1)[0]
    for smooth_relu in F.gelu, F.silu:  # even where every feature is in its dip
        model = ending_in(Apply(lambda x, f=smooth_relu: f(-x)))
        assert np.isfinite(kind().fit(model).score(images)).all()


def test_all_detectors_leaves_shaping_out_by_name(tmp_path):
    for index, (image, label) in enumerate(zip(*labelled_images(30), strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(label) / f"{index}.png")
    model = ending_in(nn.LayerNorm(6))
    images = model.open(tmp_path, "--train")
    with pytest.warns(UserWarning, match="Left out ash, scale: .* both signs"):
        chosen = choose_detectors(["all"], model, Folders(images, images, None, {}, []))
    assert BUILT_IN.keys() - chosen.keys() == {"ash", "scale"}


def test_mahalanobis_takes_a_layer_norm_in_silence():
    rows = F.layer_norm(torch.randn(180, 6, generator=torch.Generator().manual_seed(0)), [6])
    train, test = (op.Outputs(part, labels=np.arange(90) % 3) for part in rows.chunk(2))
    # The last feature is minus the sum of the others, so it adds nothing.
    less = op.Mahalanobis().fit(train=op.Outputs(train.features[:, :5], labels=train.labels))
    expected = less.score(op.Outputs(test.features[:, :5]))
    np.testing.assert_allclose(op.Mahalanobis().fit(train=train).score(test), expected, atol=0.01)


@pytest.mark.parametrize("kind", [op.Mahalanobis, op.RelativeMahalanobis])
def test_mahalanobis_holds_with_about_as_many_images_as_features(real, kind):
    train, test, ood = real

    def auroc(detector, train):
        return op.auroc(*map(detector.fit(train=train).score, (test, ood)))

    few = train.take(place_in_class(train.labels) <= 14)  # for 128 features
    assert auroc(kind(pseudo_inverse=True), few) < 0.55
    assert auroc(kind(), few) > auroc(kind(), train) - 0.02


def test_the_shrunk_covariance_is_scikit_learns():
    rng = np.random.default_rng(0)
    train, test = (rng.normal(size=(n, 40)) * np.linspace(0.1, 3, 40) for n in (30, 5))
    # The mean uses one image up, so scikit-learn is given 29 rows with the same covariance.
    _, lengths, directions = np.linalg.svd(train - train.mean(axis=0), full_matrices=False)
    covariance, _ = oas(
        (lengths[:, None] * directions)[:29] * (29 / 30) ** 0.5, assume_centered=True
    )
    distances = cdist(test, train.mean(axis=0)[None], "mahalanobis", VI=np.linalg.inv(covariance))
    detector = op.Mahalanobis().fit(train=op.Outputs(train, labels=np.zeros(30)))
    np.testing.assert_allclose(detector.score(op.Outputs(test)), -(distances[:, 0] ** 2))


EDITS = {
    "zeroed": lambda rows: rows.fill(0),
    "negated": lambda rows: np.negative(rows, out=rows),
    "shuffled": np.random.default_rng(0).shuffle,
    "one number": lambda rows: rows.put(1234, 0.9),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("kind", [op.KNN, op.Combined])
def test_an_edit_to_an_array_too_large_to_copy_is_refused(kind, edit, monkeypatch, tmp_path):
    assert neighbours._LARGEST_UNCHECKED <= outputs._LARGEST_COPIED
    monkeypatch.setattr(outputs, "_LARGEST_COPIED", 1000)
    monkeypatch.setattr(neighbours, "_LARGEST_UNCHECKED", 1000)
    rows = F.normalize(torch.rand(200, 16, generator=torch.Generator().manual_seed(0))).numpy()
    logits, test = rows[:, :3].copy(), op.Outputs(rows[:5], rows[:5, :3])
    detector = kind().fit(train=op.Outputs(rows, logits))
    before = detector.score(test)
    detector.save(tmp_path / "saved")
    edit(rows)
    with pytest.raises(ValueError, match="have been edited since KNN was fitted"):
        detector.score(test)
    assert np.array_equal(op.load_detector(tmp_path / "saved").score(test), before)
