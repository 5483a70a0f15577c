"""Networks, labels and data that could give a wrong score without a word."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oodpaper as op
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_net

TRAIN, HELD_OUT, PIXELS = labelled_images(90), labelled_images(60, 1)[0], as_pixels(noise_images(9))
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Net(nn.Module):
    """The tiny network's body, and any ending."""

    def __init__(self, ending, **others):
        super().__init__()
        self.body, self.head, self.ending = tiny_net()[:-1], tiny_net()[-1], ending
        for name, value in others.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.ending(self, self.body(x))


class Cosine(nn.Linear):
    def forward(self, h):
        return 10 * F.linear(F.normalize(h), F.normalize(self.weight))


class Prototypes(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.points = nn.Parameter(torch.rand(3, width))

    def forward(self, h):
        return -torch.cdist(h, self.points)


def assert_reads(net, logits, features, has_head):
    outputs = op.Classifier(net).outputs(PIXELS)
    torch.testing.assert_close(outputs.logits, logits.double(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(outputs.features, features.double(), rtol=1e-4, atol=1e-5)
    assert (outputs.head is not None) == has_head


@pytest.mark.parametrize(
    "ending",
    [
        lambda n, h: (h, n.head(h)),
        lambda n, h: [F.normalize(h), n.head(h).softmax(1)],
        lambda n, h: {"features": h, "scores": n.head(h)},
        lambda n, h: (h[:, :, None].expand(-1, -1, 4), n.head(h), h.sum(1, keepdim=True), None),
        lambda n, h: (n.head(h), n.other(h[:, :4]))[0],
        lambda n, h: n.head(h) + 0 * n.other(h[:, :4]),
    ],
)
def test_the_logits_and_their_head_are_found_among_other_outputs_and_layers(ending):
    net = Net(ending, other=nn.Linear(4, 3))
    assert_reads(net, tiny_net()(PIXELS), net.body(PIXELS), has_head=True)


def test_outputs_that_could_each_be_the_logits_are_refused():
    wide = nn.Linear(6, 16)
    with pytest.raises(ValueError, match="3 and 16 wide. Wrap it"):
        op.Classifier(Net(lambda n, h: (n.head(h), n.wide(h)), wide=wide)).outputs(PIXELS)
    with pytest.raises(ValueError, match="16 and 3 wide. Wrap it"):
        op.Classifier(Net(lambda n, h: (n.wide(h).tanh(), n.head(h)), wide=wide)).outputs(PIXELS)


@pytest.mark.parametrize(
    "last, ending",
    [
        (Cosine(5, 3), lambda n, h: n.last(n.neck(h))),
        (Prototypes(5), lambda n, h: n.last(n.neck(h))),
        (nn.Linear(5, 3), lambda n, h: n.last(n.neck(h)).div_(2)),
        (nn.Linear(5, 3), lambda n, h: (n.last(n.neck(h)) / 2, n.head(h))[0]),
        (nn.Linear(5, 3), lambda n, h: n.last(n.neck(h)) + torch.tensor([1, 0, -2])),
        (nn.Linear(5, 9), lambda n, h: n.last(n.neck(h))[:, [7, 0, 4]]),
    ],
)
def test_a_head_that_is_not_linear_gives_the_features_and_is_refused_to_react(last, ending):
    net = Net(ending, neck=nn.Linear(6, 5), last=last)
    assert_reads(net, net(PIXELS), net.neck(net.body(PIXELS)), has_head=False)
    with pytest.raises(ValueError, match="the head"):
        op.ReAct(100).fit(op.Classifier(net), TRAIN)


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down, self.up = base, nn.Linear(6, 2), nn.Linear(2, 3, bias=False)

    def forward(self, h):
        return self.base(h) + 0.5 * self.up(self.down(h))


def test_a_head_with_an_adapter_is_the_linear_layer_that_merging_them_gives():
    net = Net(lambda n, h: n.head(h))
    net.head = head = Adapted(net.head)
    assert_reads(net, net(PIXELS), net.body(PIXELS), has_head=True)
    merged = head.base.weight + 0.5 * head.up.weight @ head.down.weight
    found = op.Classifier(net).outputs(PIXELS).head.weight
    torch.testing.assert_close(found, merged.double(), rtol=0, atol=1e-5)


def test_the_two_heads_of_a_distilled_network_are_one_head_on_both_inputs():
    net = Net(lambda n, h: (n.head(h) + n.other(h[:, :4] ** 2)) / 2, other=nn.Linear(4, 3))
    h = net.body(PIXELS)
    assert_reads(net, net(PIXELS), torch.cat([h, h[:, :4] ** 2], dim=1), has_head=True)


def test_an_inner_linear_layer_that_runs_last_is_not_taken_for_the_head():
    net = Net(
        lambda n, h: n.neck(h).relu() @ n.matrix, neck=nn.Linear(6, 50), matrix=torch.rand(50, 3)
    )
    with pytest.raises(ValueError, match=r"Classifier\(layer=\)"):
        op.KNN().fit(op.Classifier(net), PIXELS)
    assert op.KNN().fit(op.Classifier(net, layer="body"), PIXELS).bank.shape == (9, 6)
    np.testing.assert_allclose(
        op.MaxLogit().fit(op.Classifier(net)).score(PIXELS), net(PIXELS).amax(1).detach(), 1e-5
    )


def test_a_convolution_on_pooled_features_is_a_head():
    net = Net(lambda n, h: n.last(h[:, :, None, None]), last=nn.Conv2d(6, 3, 1))
    scores = (d.fit(op.Classifier(net), PIXELS).score(PIXELS) for d in (op.ReAct(100), op.Energy()))
    np.testing.assert_allclose(*scores, rtol=1e-5)


@pytest.mark.parametrize("detector", [op.ASH(), op.SCALE()], ids=str)
def test_a_detector_that_the_network_rules_out_fails_at_its_fit(detector):
    net = nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    with pytest.raises(ValueError, match="reads features, but there are none"):
        detector.fit(op.Classifier(net))
    assert not detector.is_fitted


def zero_shot(seed):
    vectors = torch.rand(6, 3, generator=torch.Generator().manual_seed(seed))
    return Net(lambda n, h: h @ n.vectors, vectors=vectors)


def quantised(seed):
    net = tiny_net()
    net[-1] = tiny_net(seed)[-1]
    with warnings.catch_warnings(action="ignore"):  # torch is moving this to another library
        return torch.ao.quantization.quantize_dynamic(net, {nn.Linear})


def tempered(seed):
    return Net(lambda n, h: n.head(h) / n.temperature, temperature=1.0 + seed)


@pytest.mark.parametrize("build", [zero_shot, quantised, tempered])
def test_weights_outside_parameters_and_buffers_count(build, tmp_path):
    detector = op.MSP().fit(op.Classifier(build(0))).calibrate(HELD_OUT)
    detector.save(tmp_path / "saved")
    loaded = op.load_detector(tmp_path / "saved", build(0))
    assert np.array_equal(loaded.score(PIXELS), detector.score(PIXELS))
    with pytest.raises(ValueError, match="other weights"):
        op.load_detector(tmp_path / "saved", build(1))
    vars(loaded.model.net).update(vars(build(1)))
    with pytest.raises(ValueError, match="changed since the detector was fitted"):
        loaded.score(PIXELS)


def test_a_network_that_keeps_its_last_features_is_still_the_same_network(tmp_path):
    def ending(net, h):
        net.last_features = h
        return net.head(h)

    detector = op.KNN().fit(op.Classifier(Net(ending)), TRAIN)
    detector.save(tmp_path / "saved")
    loaded = op.load_detector(tmp_path / "saved", Net(ending))
    assert np.array_equal(loaded.score(PIXELS), detector.score(PIXELS))


def test_a_float32_scalar_before_half_precision_weights():
    net = Net(lambda n, h: n.head(h)).bfloat16()
    net.scale = nn.Parameter(torch.ones(()))
    logits = op.Classifier(net).outputs(PIXELS).logits
    torch.testing.assert_close(logits, net(PIXELS.bfloat16()).double(), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("kind", [int, float, str])
def test_outliers_labelled_minus_one_are_left_out(kind):
    model, labels = op.Classifier(tiny_net()), np.r_[TRAIN[1], [-1] * 20].astype(kind)
    with pytest.warns(UserWarning, match="Left out: 20 training images labelled -1"):
        mixed = op.KNN().fit(model, (np.r_[TRAIN[0], noise_images(20)], labels))
    np.testing.assert_allclose(mixed.score(PIXELS), op.KNN().fit(model, TRAIN).score(PIXELS), 1e-4)


def test_minus_one_is_a_class_if_the_network_has_one_for_it():
    model = op.Classifier(tiny_net())
    shifted, usual = (op.POD().fit(model, (TRAIN[0], TRAIN[1] - s)).score(PIXELS) for s in (1, 0))
    assert np.array_equal(shifted, usual)


def test_a_head_under_the_networks_own_autocast_is_proved():
    def ending(net, features):
        with torch.autocast("cpu", torch.bfloat16):
            return net.head(features).float()

    model = op.Classifier(Net(ending))
    found = op.ReAct(100).fit(model, TRAIN).score(TRAIN[0])
    np.testing.assert_allclose(found, op.Energy().fit(model).score(TRAIN[0]), atol=0.1)
