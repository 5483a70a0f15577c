"""pytorch-ood takes normalised images, and its scores are higher for OOD."""

import numpy as np
import pytest
import scipy.special
import torch

import oodpaper as op
from tests.tiny_classifier import (
    MEAN,
    STD,
    as_pixels,
    labelled_images,
    noise_images,
    tiny_model,
    tiny_net,
)

peer = pytest.importorskip("pytorch_ood.detector")

NET = tiny_net().double()
TEST = as_pixels(np.concatenate([labelled_images(10, 1)[0], noise_images(10)]), torch.float64)


def normalised(pixels):
    mean, std = (torch.tensor(values, dtype=pixels.dtype)[:, None, None] for values in (MEAN, STD))
    return (pixels - mean) / std


def ours(detector):
    return detector.fit(tiny_model(NET)).score(TEST)


def theirs(detector):
    return -detector(normalised(TEST)).detach().numpy()


def test_msp_and_max_logit():
    np.testing.assert_allclose(scipy.special.expit(ours(op.MSP())), theirs(peer.MaxSoftmax(NET)))
    np.testing.assert_allclose(ours(op.MaxLogit()), theirs(peer.MaxLogit(NET)))


@pytest.mark.parametrize("temperature", [1, 10, 100, 1000])
def test_odin_on_table_4(temperature):
    for epsilon in [0, 0.0005, 0.001, 0.0014, 0.002, 0.0024, 0.005, 0.01, 0.05, 0.1, 0.2]:
        expected = theirs(peer.ODIN(NET, eps=epsilon, temperature=temperature, norm_std=STD))
        scores = ours(op.ODIN(temperature, epsilon))
        np.testing.assert_allclose(scipy.special.expit(scores), expected, rtol=1e-11)


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_mahalanobis_up_to_a_constant_factor(epsilon):
    net, (images, labels) = tiny_net(), labelled_images(300)
    other = peer.MahalanobisODIN(net[:-1], eps=epsilon, norm_std=STD)
    other.fit_features(net[:-1](normalised(as_pixels(images))), torch.from_numpy(labels))
    expected = -other(normalised(TEST.float())).detach().numpy() * 2 * len(images)
    scores = op.Mahalanobis(epsilon).fit(tiny_model(net), (images, labels)).score(TEST)
    np.testing.assert_allclose(scores, expected, rtol=2e-3)  # they work in float32, with a ridge


def test_their_fpr95_is_fnr_at_95():
    from pytorch_ood.metrics import OODMetrics

    rng = np.random.default_rng(0)
    inside, outside = rng.normal(1, size=230).round(1), rng.normal(size=170).round(1)
    metrics = OODMetrics()
    labels = np.r_[np.zeros(230, int), np.full(170, -1)]
    metrics.update(torch.from_numpy(-np.r_[inside, outside]), torch.from_numpy(labels))
    expected = metrics.compute()
    assert op.auroc(inside, outside) == pytest.approx(expected["AUROC"])
    assert op.fnr_at_95(inside, outside) == pytest.approx(expected["FPR95TPR"])
