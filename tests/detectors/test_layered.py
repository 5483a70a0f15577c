"""Detectors that read several layers, or the network itself."""

import numpy as np
import pytest
import torch
from pytorch_ood import detector as peer
from torch.utils.data import DataLoader, TensorDataset

import oodpaper as op
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_net

IMAGES, LABELS = labelled_images(300)
TRAIN = as_pixels(IMAGES, torch.float64), torch.tensor(LABELS)
TEST = as_pixels(np.r_[labelled_images(10, seed=1)[0], noise_images(10)], torch.float64)


@pytest.fixture
def net():
    net = tiny_net().double().requires_grad_(False)
    net[-1].bias -= net(TRAIN[0]).mean(dim=0)  # so that it predicts every class
    return net


def test_gram_agrees_with_pytorch_ood(net, monkeypatch):
    """The peer takes the labels and a random tenth, so it is given our classes and our tenth."""
    predicted = net(TRAIN[0]).argmax(dim=1)
    chosen = torch.cat([torch.where(predicted == c)[0][:10] for c in range(3)])
    assert len(chosen) == 30
    tenth_first = (torch.arange(10) != 9).int().argsort(stable=True)
    theirs = peer.Gram(net[6:], [net[:2], net[2:6]], 3, range(1, 11))
    with monkeypatch.context() as patch:
        patch.setattr(torch, "randperm", lambda n: tenth_first)
        theirs.fit(DataLoader(TensorDataset(TRAIN[0][chosen], predicted[chosen]), 32))
    ours = op.Gram(["1", "5"], by_confidence=False)
    scores = ours.fit(op.Classifier(net), TRAIN[0][chosen]).score(TEST)
    assert np.count_nonzero(scores) > 10
    np.testing.assert_allclose(scores, -theirs.predict(TEST), rtol=1e-5)


def test_gram_divides_by_the_top_probability_before_it_scales_a_layer(net):
    train = TRAIN[0][:40]
    held_out = train[net(train).argmax(dim=1).argsort(stable=True)[9::10]]
    plain, divided = (op.Gram(["1"], 3, on).fit(op.Classifier(net), train) for on in (False, True))
    test, usual = (
        plain.score(x) / net(x).softmax(dim=1).amax(dim=1).numpy() for x in (TEST, held_out)
    )
    np.testing.assert_allclose(divided.score(TEST), test / -usual.mean())


def test_gram_does_not_flag_a_rare_class():
    rng = np.random.default_rng(0)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3, bias=False))
    net[1].weight.data = torch.eye(3).repeat_interleave(16, dim=1)  # the brightest channel

    def images(sizes):
        centres = 0.3 + 0.4 * np.eye(3).repeat(sizes, axis=0)[..., None, None]
        return torch.tensor(centres + rng.normal(0, 0.04, (sum(sizes), 3, 4, 4))).float()

    detector = op.Gram(["0"], 1).fit(op.Classifier(net, 0, 1), images([15, 300, 300]))
    scores = detector.score(images([200, 200, 200]))
    assert np.mean(scores[:200] < np.quantile(scores, 0.05)) < 0.1  # 0.15 if they take every flag


def test_a_gram_that_was_saved_before_that_division_keeps_its_scores(net, tmp_path):
    detector = op.Gram(["1"], by_confidence=False).fit(op.Classifier(net), TRAIN)
    expected = detector.score(TEST)
    del detector.by_confidence  # which releases did not have
    detector.save(tmp_path / "old")
    assert expected.any()
    np.testing.assert_allclose(op.load_detector(tmp_path / "old", net).score(TEST), expected)


def test_layered_mahalanobis_agrees_with_pytorch_ood(net):
    """The peer halves the distance, and does not divide the scatter by the number of images."""
    net = torch.nn.Sequential(*net[:6], *net[6:]).float()
    torch.nn.init.normal_(net[0].weight, generator=torch.Generator().manual_seed(0))
    pixels = torch.rand(300, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    theirs = peer.MultiMahalanobis([net[:3], net[3:6]], alpha=[2, 0.5])
    theirs.fit(DataLoader(TensorDataset(pixels, TRAIN[1]), 64))
    ours = op.LayeredMahalanobis(["2", "5"], [2, 0.5]).fit(op.Classifier(net), (pixels, LABELS))
    np.testing.assert_allclose(ours.score(TEST), -2 * 300 * theirs.predict(TEST.float()), rtol=2e-3)


class Peaks(op.Detector):
    layers = ["1", "5"]

    def reduce_map(self, maps):
        return maps.amax(dim=(2, 3))

    def fit_outputs(self, train):
        self.centres = {name: rows.mean(dim=0) for name, rows in train.layers.items()}

    def score_outputs(self, batch):
        return -sum((batch.layers[name] - c).norm(dim=1) for name, c in self.centres.items())


def test_a_users_detector_reduces_each_batch_of_unpooled_maps(net, tmp_path):
    model = op.Classifier(net, batch_size=7)
    expected = -sum(
        (body(TEST).amax(dim=(2, 3)) - body(TRAIN[0]).amax(dim=(2, 3)).mean(dim=0)).norm(dim=1)
        for body in (net[:2], net[:6])
    )
    Peaks().fit(model, TRAIN).save(tmp_path / "peaks")
    np.testing.assert_allclose(
        op.load_detector(tmp_path / "peaks", net, Peaks).score(TEST), expected
    )


def test_detectors_that_reduce_one_layer_differently_share_a_pass(net):
    def detectors():
        steps = [op.LayeredMahalanobis(["1", "5"], epsilon=epsilon) for epsilon in (0, 1e-5, 0.01)]
        return [Peaks(), op.Gram(["1"], 2), op.Gram(["1"], 2), op.Gram(["1"]), op.KNN(), *steps]

    model, together = op.Classifier(net), detectors()
    fit_to_images(together, model, TRAIN)
    alone = [detector.fit(model, TRAIN).score(TEST) for detector in detectors()]
    np.testing.assert_allclose(Scorer(model, together).score(TEST), alone, rtol=1e-9)
    assert (alone[-2] > alone[-3]).all()


def test_a_detector_may_run_the_network_itself(net):
    class Wrapped(op.Detector):
        def score_outputs(self, batch):
            return -peer.ODIN(self.model.net, eps=0.02, temperature=1)(batch.inputs)

    model = op.Classifier(net.train(), std=0.5)
    log_odds = op.ODIN(temperature=1, epsilon=0.01).fit(model).score(TEST)
    np.testing.assert_allclose(Wrapped().fit(model).score(TEST), 1 / (1 + np.exp(-log_odds)))
    with pytest.raises(ValueError, match="exist only while images are scored"):
        Wrapped().fit(model).score(model.outputs(TEST))
    assert net.training


def test_an_attribute_called_layers_may_still_be_anything_else(net):
    detector = type("Own", (op.MaxLogit,), {"layers": [64, 32]})().fit(op.Classifier(net))
    np.testing.assert_allclose(detector.score(TEST), net(TEST).amax(dim=1))


@pytest.mark.parametrize(
    "fit, message",
    [
        (lambda model: op.Gram(), "Gram needs `layers`"),
        (lambda model: op.Gram(["1", "1"]), "different names"),
        (lambda model: op.LayeredMahalanobis(["1"], [1, 2]), "one number per layer"),
        (lambda model: op.Gram(["layer1"]).fit(model, TRAIN), "'layer1' is not in the network"),
        (lambda model: op.Gram(["1"]).fit(model, model.outputs(TRAIN)), "and not Outputs"),
    ],
)
def test_mistakes_are_named(net, fit, message):
    with pytest.raises(ValueError, match=message):
        fit(op.Classifier(net))
