"""Small inputs on which OOD libraries are known to go silently wrong."""

import numpy as np
import pytest
import torch

import oodpaper as op
from tests.tiny_classifier import labelled_images, noise_images, tiny_model, tiny_net


def features(count, width=8, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


def labelled(rows):
    return op.Outputs(rows, labels=np.arange(len(rows)) % 3)


@pytest.mark.parametrize("detector", [op.MSP(), op.ODIN(temperature=1), op.ODIN()])
@pytest.mark.parametrize("margins", [(30, 20), (800, 700)])
def test_a_saturated_softmax_still_ranks(detector, margins):
    inside, outside = (detector.fit().score(op.Outputs(logits=[[m, 0, 0]] * 5)) for m in margins)
    assert op.auroc(inside, outside) == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_odin_in_half_precision_keeps_its_scores_apart(dtype):
    model = tiny_model(tiny_net(outputs=10).to(dtype))
    assert len(set(op.ODIN().fit(model).score(noise_images(1000)))) > 950


@pytest.mark.parametrize("pseudo_inverse, expected", [(False, 1), (True, 0.5)])
def test_features_that_are_dead_in_training(pseudo_inverse, expected):
    is_dead = np.arange(8) >= 4
    train, inside = features(200) * ~is_dead, features(50, seed=1) * ~is_dead
    detector = op.Mahalanobis(pseudo_inverse=pseudo_inverse).fit(train=labelled(train))
    scores = (detector.score(op.Outputs(rows)) for rows in (inside, inside + 100 * is_dead))
    assert op.auroc(*scores) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("kind", [op.Mahalanobis, op.RelativeMahalanobis, op.POD, op.FDBD, op.ViM])
def test_duplicating_every_training_image_changes_no_score(kind):
    model, (images, labels) = tiny_model(), labelled_images(30)
    twice = np.concatenate([images, images]), np.tile(labels, 2)
    once, doubled = (kind().fit(model, t).score(noise_images(5)) for t in [(images, labels), twice])
    np.testing.assert_allclose(doubled, once, rtol=1e-4)


@pytest.mark.parametrize(
    "detector, train, message",
    [
        (op.Mahalanobis(), labelled(features(3)), "vary within a class.* 3 images of 3 classes"),
        (op.KNN(k=11), labelled(features(10)), "k=11 needs 11 or more training images; got 10"),
        (op.POD(), op.Outputs(features(10)), "POD needs labels"),
        (op.POD(), op.Outputs(features(0), labels=[]), "train needs one row"),
        (op.KNN(), op.Outputs(logits=features(10)), r"pass Outputs\(features=\)"),
        (op.ReAct(), op.Outputs(features(10), features(10, 3)), "ReAct needs the head"),
    ],
)
def test_a_degenerate_fit_names_its_cause(detector, train, message):
    with pytest.raises(ValueError, match=message):
        detector.fit(train=train)


@pytest.mark.parametrize(
    "name",
    [
        "MSP",
        "ODIN",
        "MaxLogit",
        "Energy",
        "GEN",
        "ReAct",
        "ASH",
        "SCALE",
        "ViM",
        "FDBD",
        "NNGuide",
        "Combined",
    ],
)
def test_a_binary_classifiers_one_logit_is_read_as_two_that_favour_no_class(name):
    rng = np.random.default_rng(0)
    left, right, neither = (
        np.abs(centre + rng.normal(0, 0.2, (60, 4))) for centre in np.eye(4)[:3] * 5
    )
    weight = np.array([[-1.0, 1, 0, 0]])

    def scores(head):
        sets = np.r_[left, right], left, right, neither
        train, *tests = (op.Outputs(h, h @ head.T, head=(head, None)) for h in sets)
        return map(getattr(op, name)().fit(train=train).score, tests)

    of_left, of_right, of_neither = found = list(scores(weight))
    np.testing.assert_allclose(found, list(scores(np.r_[-weight, weight] / 2)), atol=1e-9)
    assert min(op.auroc(of_left, of_neither), op.auroc(of_right, of_neither)) > 0.95


def test_a_class_that_the_training_images_lack_is_mentioned():
    images, labels = labelled_images(30)
    with pytest.warns(UserWarning, match="have 2 of the network's 3 classes"):
        op.KNN().fit(tiny_model(), (images[labels > 0], labels[labels > 0]))


def test_an_input_step_needs_images():
    with pytest.raises(ValueError, match="must be images and not Outputs"):
        op.ODIN(epsilon=0.01).fit().score(op.Outputs(logits=features(2)))


def test_an_input_step_through_a_frozen_body_is_refused():
    net = tiny_net()
    net[0].forward = torch.no_grad()(net[0].forward)
    with pytest.raises(ValueError, match="keep no_grad out of the network"):
        op.ODIN(epsilon=0.01).fit(tiny_model(net)).score(noise_images(2))


@pytest.mark.parametrize(
    "score, message",
    [
        (lambda batch: batch.logits, r"one score per image: got shape \(2, 3\)"),
        (lambda batch: np.array([0, np.nan]), r"Own scores images\[1\] as NaN"),
    ],
)
def test_a_faulty_detector_is_named(score, message):
    own = type("Own", (op.Detector,), {"score_outputs": staticmethod(score)})
    with pytest.raises(ValueError, match=message):
        own().fit(tiny_model()).score(noise_images(2))


def test_a_fit_or_threshold_is_not_used_after_further_training():
    model, train, images = tiny_model(), labelled_images(60), noise_images(2)
    detectors = op.POD().fit(model, train), op.MSP().fit(model).calibrate(train[0])
    before = detectors[0].score(images)
    model.net.load_state_dict(tiny_net(seed=1).state_dict())
    for detector in detectors:
        with pytest.raises(ValueError, match="changed since the detector was fitted"):
            detector.score(images)
    model.net.load_state_dict(tiny_net().state_dict())
    assert np.array_equal(detectors[0].score(images), before)
