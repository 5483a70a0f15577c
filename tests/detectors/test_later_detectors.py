"""The later detectors against literal equations and pytorch-ood, whose scores are high for OOD."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from torch import nn

import oodpaper as op
from oodpaper.classifier.outputs import Head

FEATURES, CLASSES = 20, 4
RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(CLASSES, FEATURES))
W, B = CENTRES + 0.2, RNG.normal(size=CLASSES)


def outputs(features, labels=None):
    features, head = torch.as_tensor(features), Head(torch.tensor(W), torch.tensor(B))
    labels = None if labels is None else torch.as_tensor(labels)
    return op.Outputs(features, features @ head.weight.T + head.bias, labels, head)


Y = np.arange(600) % CLASSES
H = np.logaddexp(0, CENTRES[Y] + RNG.normal(size=(600, FEATURES)))
X = np.logaddexp(0, 1.5 * RNG.normal(size=(25, FEATURES)))
TRAIN, TEST = outputs(H, Y), outputs(X)


def scores(detector, train=TRAIN, test=TEST):
    detector.fit_outputs(train)
    return detector.score_outputs(test).numpy()


def unit(h):
    return h / np.linalg.norm(h, axis=-1, keepdims=True)


def energy(h):
    return logsumexp(h @ W.T + B, axis=-1)


def gen(x, top):
    p = np.sort(softmax(W @ x + B))[-top:]
    return -np.sum(p**0.1 * (1 - p) ** 0.1)


def nearest_class(x, h, y):
    means = np.array([h[y == c].mean(axis=0) for c in np.unique(y)])
    precision = np.linalg.inv(np.cov((h - means[y]).T, bias=True))
    return min((x - mean) @ precision @ (x - mean) for mean in means)


def vim(x, dimension):
    origin = -np.linalg.pinv(W) @ B
    principal = np.linalg.svd(H - origin, full_matrices=False)[2][:dimension]

    def residual(h):
        return np.linalg.norm((h - origin) - (h - origin) @ principal.T @ principal, axis=-1)

    return energy(x) - residual(x) * (H @ W.T + B).max(axis=1).sum() / residual(H).sum()


def shaped(x, percentile, prune):
    kept = x * (x > np.percentile(x, percentile))
    return energy((kept if prune else x) * np.exp(x.sum() / kept.sum()))


def nnguide(x, bank):
    return energy(x) * np.sort(energy(bank) * (unit(bank) @ unit(x)))[-10:].mean()


def fdbd(x):
    top = np.argmax(W @ x + B)
    distances = [
        abs((W[top] - W[c]) @ x + B[top] - B[c]) / np.linalg.norm(W[top] - W[c])
        for c in range(CLASSES)
        if c != top
    ]
    return np.mean(distances) / np.linalg.norm(x - H.mean(axis=0))


EQUATIONS = [
    (op.MaxLogit(), lambda x: max(W @ x + B)),
    (op.Energy(), energy),
    (op.Energy(temperature=3), lambda x: 3 * np.log(np.exp((W @ x + B) / 3).sum())),
    (op.GEN(), lambda x: gen(x, CLASSES)),
    (op.GEN(top=2), lambda x: gen(x, 2)),
    (op.KNN(), lambda x: -np.sort(np.linalg.norm(unit(H) - unit(x), axis=1))[49]),
    (op.KNN(k=1), lambda x: -np.linalg.norm(unit(H) - unit(x), axis=1).min()),
    (op.NNGuide(), lambda x: nnguide(x, H)),
    (op.NNGuide(bank_size=200), lambda x: nnguide(x, H[::3])),
    (op.RelativeMahalanobis(), lambda x: nearest_class(x, H, 0 * Y) - nearest_class(x, H, Y)),
    (op.NormalisedMahalanobis(), lambda x: -nearest_class(unit(x), unit(H), Y)),
    (op.ViM(), lambda x: vim(x, FEATURES // 2)),
    (op.ViM(dimension=3), lambda x: vim(x, 3)),
    (op.ReAct(), lambda x: energy(np.minimum(x, np.quantile(H, 0.9)))),
    (op.ASH(), lambda x: shaped(x, 90, prune=True)),
    (op.SCALE(), lambda x: shaped(x, 85, prune=False)),
    (op.FDBD(), fdbd),
]
DETECTORS = [detector for detector, _ in EQUATIONS]


@pytest.mark.parametrize(("detector", "equation"), EQUATIONS, ids=map(repr, DETECTORS))
def test_against_the_literal_equation(detector, equation):
    np.testing.assert_allclose(scores(detector), [equation(x) for x in X], rtol=1e-6)


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("pytorch_ood.detector")


def assert_agrees(detector, theirs, factor=1):
    np.testing.assert_allclose(scores(detector), -factor * theirs.detach(), rtol=2e-4, atol=2e-4)


def linear_head():
    head = nn.Linear(FEATURES, CLASSES)
    head.load_state_dict({"weight": torch.tensor(W), "bias": torch.tensor(B)})
    return head


def test_logit_detectors_against_pytorch_ood(peer):
    assert_agrees(op.MaxLogit(), peer.MaxLogit.score(TEST.logits))
    assert_agrees(op.Energy(2), peer.EnergyBased.score(TEST.logits, t=2))
    # They take the mean over classes, and clamp probabilities that these logits stay clear of.
    mild = replace(TEST, logits=TEST.logits / 5)
    np.testing.assert_allclose(scores(op.GEN(), test=mild), -CLASSES * peer.GEN.score(mild.logits))


def test_feature_detectors_against_pytorch_ood(peer):
    head = linear_head()
    for ours, theirs, factor in [
        (op.KNN(), peer.KNN(None), 1),
        (op.NNGuide(), peer.NNGuide(None, head), 1),
        (op.ViM(), peer.ViM(None, FEATURES // 2, head.weight, head.bias), 1),
        (op.FDBD(), peer.fDBD(None, head), 1),
        (op.RelativeMahalanobis(), peer.RMD(None), len(H)),  # they do not divide the scatter by N
    ]:
        theirs.fit_features(TRAIN.features.float(), TRAIN.labels)
        assert_agrees(ours, theirs.predict_features(TEST.features.float()), factor)


def test_shaping_detectors_against_pytorch_ood(peer):
    head = nn.Sequential(nn.Flatten(), linear_head().double())
    react = peer.ReAct(None, head)
    react.fit_feature_maps(TRAIN.features[..., None, None], TRAIN.labels)
    for ours, theirs in [
        (op.ReAct(), react),
        (op.ASH(), peer.ASH(None, head, percentile=0.9)),
        (op.SCALE(), peer.SCALE(None, head, percentile=0.85)),
    ]:
        assert_agrees(ours, theirs.predict_feature_maps(TEST.features[..., None, None].clone()))


@pytest.mark.parametrize("detector", DETECTORS, ids=repr)
def test_zero_and_negative_features_have_finite_scores_and_gradients(detector):
    features = torch.tensor(np.r_[0 * X[:1], -X[:1], X[:3]], requires_grad=True)
    detector.fit_outputs(outputs(np.r_[0 * H[:1], H[1:]], Y))
    result = detector.score_outputs(outputs(features))
    (gradient,) = torch.autograd.grad(result.sum(), features)
    assert result.isfinite().all() and gradient.isfinite().all() and gradient[2:].any()


def test_combined_is_still_the_mean_of_the_four_standardised_scores_that_was_frozen():
    standardised = []
    for part in [op.MSP(), op.ODIN(1000), op.NNGuide(k=10), op.KNN(k=50)]:
        on_training = scores(part, test=TRAIN)
        standardised.append((scores(part) - on_training.mean()) / on_training.std())
    np.testing.assert_allclose(scores(op.Combined()), np.mean(standardised, axis=0))


def test_gen_ranks_saturated_softmaxes():
    logits = torch.tensor([[800.0, 0], [700, 0], [30, 0], [20, 0]], dtype=torch.float64)
    assert (np.diff(scores(op.GEN(), test=replace(outputs(X[:4]), logits=logits))) < 0).all()


def test_defaults_shrink_to_fit_a_small_training_set():
    few = outputs(H[:12], Y[:12])
    for default, explicit in [
        (op.KNN(), op.KNN(k=1)),
        (op.NNGuide(), op.NNGuide(k=1)),
        (op.ViM(), op.ViM(dimension=6)),
    ]:
        np.testing.assert_array_equal(scores(default, few), scores(explicit, few))


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize(("classes", "each"), [(10, 50), (40, 50), (30, 6)])
def test_knn_looks_no_further_than_an_images_own_class(classes, each, is_labelled):
    rng, labels = np.random.default_rng(0), np.arange(classes * each) % classes
    train, inside = (
        np.eye(classes)[labels] + rng.normal(0, 0.02, (len(labels), classes)) for _ in "ab"
    )
    between_classes = inside + np.roll(inside, 1, axis=0)
    detector = op.KNN().fit(train=op.Outputs(train, 9 * train, labels if is_labelled else None))
    assert detector.neighbours == each // 2
    assert op.auroc(*(detector.score(op.Outputs(h)) for h in (inside, between_classes))) == 1


def test_combined_keeps_the_50_neighbours_that_it_was_frozen_with():
    detector = op.Combined()
    detector.fit_outputs(outputs(H, np.arange(600) % 30))
    assert detector.parts[-1].neighbours == 50


@pytest.mark.parametrize(
    ("images", "dimension"), [(512, 256), (513, 256), (2047, 320), (2048, 512)]
)
def test_vim_takes_its_published_subspace_only_from_enough_images(images, dimension):
    rng = np.random.default_rng(0)
    features, weight = rng.normal(size=(images, 640)), rng.normal(size=(3, 640))
    detector = op.ViM().fit(train=op.Outputs(features, features @ weight.T, head=(weight, None)))
    assert detector.residual_basis.shape == (640, 640 - dimension)


def test_nnguides_bank_has_every_class_though_the_labels_cycle():
    by_class = np.argsort(Y, kind="stable")
    expected = [nnguide(x, H[by_class][::CLASSES]) for x in X]
    np.testing.assert_allclose(scores(op.NNGuide(bank_size=len(H) // CLASSES)), expected)


@pytest.mark.parametrize("detector", [op.ViM(), op.FDBD(), op.ReAct(), op.ASH(), op.SCALE()])
def test_a_missing_or_unrelated_head_is_named(detector):
    for change in [{"head": None}, {"features": TRAIN.features[:, :7]}]:
        with pytest.raises(ValueError, match=f"{type(detector).__name__} needs the head"):
            scores(detector, replace(TRAIN, **change), replace(TRAIN, **change))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.KNN(k=601), "k=601 needs 601 or more training images; got 600"),
        (lambda: op.KNN(k=0), "k must be a whole number"),
        (lambda: op.NNGuide(k=20, bank_size=10), "cannot take 20 neighbours from a bank of 10"),
        (lambda: op.ViM(dimension=FEATURES), "they span 20"),
        (lambda: op.ReAct(percentile=0.9), "did you mean 90"),
        (lambda: op.ASH(percentile=101), "at most 100"),
        (lambda: op.GEN(gamma=0), "gamma must be a number"),
    ],
)
def test_impossible_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        scores(build())
