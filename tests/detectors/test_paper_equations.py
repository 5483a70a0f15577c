"""The paper's detectors against its equations, written out for one image at a time."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch

import oodpaper as op
from oodpaper.detectors import PODFineTuned
from oodpaper.scoring.scorer import Scorer
from tests.tiny_classifier import (
    CLASSES,
    MEAN,
    STD,
    as_pixels,
    labelled_images,
    noise_images,
    tiny_model,
    tiny_net,
)

mean, std = (torch.tensor(values, dtype=torch.float64).reshape(3, 1, 1) for values in (MEAN, STD))
TRAIN, LABELS = labelled_images(45)
TRAIN = as_pixels(TRAIN, torch.float64)
TEST = as_pixels(np.concatenate([labelled_images(6, 1)[0], noise_images(5)]), torch.float64)
NET = tiny_net().double()
PAIR_NET = tiny_net(outputs=1).double()
REDUCE = {"min": min, "average": lambda values: sum(values) / len(values), "max": max}

# Eqs. 8 and 12 act on the normalised image. ODIN's convention divides the step by the channel's
# std, which makes epsilon a step in pixels; the authors' code divides it by the channel's mean.
STEPS = pytest.mark.parametrize(
    "divisor, step_scale", [(std, 1.0), (mean, (std / mean).flatten())], ids=["pixels", "authors"]
)


def normalised(images):
    return [(image - mean) / std for image in images]


def h(x, net=NET):
    return net[:-1](x[None])[0]


def softmax(x, temperature):  # Eq. 1
    exponentials = torch.exp(NET(x[None])[0] / temperature)
    return exponentials / exponentials.sum()


def sign_of_gradient(function, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x), x)
    return torch.where(gradient >= 0, 1.0, -1.0).double()


def odin(x, temperature, epsilon, divisor):
    sign = sign_of_gradient(lambda x: -softmax(x, temperature).max().log(), x)
    return softmax(x - epsilon * sign / divisor, temperature).max().item()  # Eqs. 8 and 3


def mahalanobis_distances(net):
    with torch.no_grad():
        members = [[h(x, net) for x in normalised(TRAIN[i == LABELS])] for i in range(CLASSES)]
    mu = [sum(features) / len(features) for features in members]  # Eq. 9
    products = [torch.outer(f - mu[i], f - mu[i]) for i in range(CLASSES) for f in members[i]]
    inverse = torch.from_numpy(scipy.linalg.pinvh((sum(products) / len(TRAIN)).numpy()))  # Eq. 10
    return lambda x: torch.stack([(h(x, net) - m) @ inverse @ (h(x, net) - m) for m in mu])


def mahalanobis(distances, x, epsilon, divisor):
    c = distances(x).argmin()  # Eq. 11
    moved = x - epsilon * sign_of_gradient(lambda x: distances(x)[c], x) / divisor  # Eq. 12
    return (-distances(moved)).max().item()  # Eq. 4


@torch.no_grad()
def class_scores(net, distance, references, g_ex):
    """Eq. 14, as a list of classes for each test image."""
    z = [[h(x, net) for x in normalised(TRAIN[i == LABELS][:references])] for i in range(CLASSES)]
    return [
        [REDUCE[g_ex]([distance(h(x, net), z_ij).item() for z_ij in z_i]) for z_i in z]
        for x in normalised(TEST)
    ]


def scored(detector, net=NET, step_scale=1.0):
    model = tiny_model(net, batch_size=4)
    return Scorer(model, [detector.fit(model, (TRAIN, LABELS))], step_scale).score(TEST)[0]


def test_msp_is_the_log_odds_of_eq_2_and_classifies_by_eq_19():
    probabilities = torch.stack([softmax(x, 1) for x in normalised(TEST)]).detach()
    np.testing.assert_allclose(scipy.special.expit(scored(op.MSP())), probabilities.amax(dim=1))
    predicted = op.MSP().classify_outputs(tiny_model(NET)(TEST))
    assert predicted.tolist() == probabilities.argmax(dim=1).tolist()


@STEPS
@pytest.mark.parametrize("temperature", [1, 10, 100, 1000])
@pytest.mark.parametrize("epsilon", [0, 0.0014, 0.2])
def test_odin_is_the_log_odds_of_eqs_3_and_8(temperature, epsilon, divisor, step_scale):
    expected = [odin(x, temperature, epsilon, divisor) for x in normalised(TEST)]
    scores = scored(op.ODIN(temperature, epsilon), step_scale=step_scale)
    np.testing.assert_allclose(scipy.special.expit(scores), expected, rtol=1e-11)


@STEPS
@pytest.mark.parametrize("pseudo_inverse", [False, True])
@pytest.mark.parametrize("epsilon", [0, 0.0014, 0.2])
def test_mahalanobis_is_eqs_4_and_9_to_12(epsilon, pseudo_inverse, divisor, step_scale):
    distances = mahalanobis_distances(NET)
    expected = [mahalanobis(distances, x, epsilon, divisor) for x in normalised(TEST)]
    scores = scored(op.Mahalanobis(epsilon, pseudo_inverse), step_scale=step_scale)
    np.testing.assert_allclose(scores, expected, rtol=1e-7)


def test_the_pseudo_inverse_is_scipys_on_a_singular_covariance():
    net = tiny_net().double()
    with torch.no_grad():
        net[4].weight[:2] = 0
    distances = mahalanobis_distances(net)
    expected = [mahalanobis(distances, x, 0.01, std) for x in normalised(TEST)]
    np.testing.assert_allclose(scored(op.Mahalanobis(0.01, True), net), expected, rtol=1e-7)


def test_a_zero_gradient_steps_down_as_in_the_authors_code():
    net = tiny_net().double()
    with torch.no_grad():
        net[0].weight[:, 0] = 0
    inputs = []
    net.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach()))
    op.ODIN(epsilon=0.1).fit(op.Classifier(net)).score(TEST)
    np.testing.assert_allclose(inputs[-1][:, 0], TEST[:, 0] - 0.1)


@pytest.mark.parametrize("g_cls, g_ex", list(itertools.product(REDUCE, REDUCE)))
@pytest.mark.parametrize("references", [4, 20])
def test_pod_is_eqs_13_to_15_and_classifies_by_eq_20(g_cls, g_ex, references):
    per_class = class_scores(NET, lambda a, b: ((a - b) ** 2).sum(), references, g_ex)
    combined = np.array([REDUCE[g_cls](scores) for scores in per_class])
    detector = op.POD(references, g_cls, g_ex)
    np.testing.assert_allclose(scored(detector), combined if g_cls == "average" else -combined)
    np.testing.assert_allclose(scored(op.POD(references, g_cls, g_ex, sign=-1)), -combined)
    predicted = detector.classify_outputs(detector.model(TEST))
    assert predicted.tolist() == np.argmin(per_class, axis=1).tolist()


@pytest.mark.parametrize(
    "g_cls, g_ex", [("average", "average"), ("min", "average"), ("min", "min")]
)
def test_pod_fine_tuned_is_eqs_17_and_18_and_classifies_by_eq_21(g_cls, g_ex):
    w, bias = PAIR_NET[-1].weight[0], PAIR_NET[-1].bias[0]
    per_class = class_scores(PAIR_NET, lambda a, b: (w * (a - b) ** 2).sum() + bias, 5, g_ex)
    combined = np.array([REDUCE[g_cls](scores) for scores in per_class])
    detector = PODFineTuned(5, g_cls, g_ex)
    expected = combined if g_cls == "average" else -combined
    np.testing.assert_allclose(scored(detector, PAIR_NET), expected)
    predicted = detector.classify_outputs(detector.model(TEST))
    assert predicted.tolist() == np.argmin(per_class, axis=1).tolist()


def test_the_defaults_are_the_papers():
    assert repr(op.ODIN()) == "ODIN(temperature=1000.0, epsilon=0.0)"
    assert (op.POD().references, op.POD().g_cls, op.POD().g_ex) == (20, "min", "average")
    assert (PODFineTuned().g_cls, PODFineTuned().g_ex) == ("average", "average")
