"""Table 4's 55 settings, against their bare passes and a loop over pytorch-ood's detectors."""

import copy

import numpy as np
import torch
import torchvision
from pytorch_ood import detector as peer
from scipy.stats import spearmanr

import oodpaper as op
from oodpaper.networks.network import fold_batch_norms
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer
from oodpaper.study import PROFILES
from oodpaper.study.paper import EPSILONS, TEMPERATURES
from tests.benchmarks.measuring import (
    MEAN,
    ROUNDS,
    STD,
    Row,
    briefly_trained,
    digits_on_photos,
    normalised,
    side_by_side,
)

PEER_BATCH = 128


def grid():
    odin = [op.ODIN(t, e) for t in TEMPERATURES for e in EPSILONS]
    return odin + [op.Mahalanobis(e, pseudo_inverse=True) for e in EPSILONS]


def fit_peer(encoder, images, labels):
    with torch.no_grad():
        features = torch.cat([encoder(x) for x in normalised(images).split(PEER_BATCH)])
    return peer.MahalanobisODIN(encoder, norm_std=STD).fit_features(features, torch.tensor(labels))


def peer_grid(network, encoder, head, mahalanobis, images):
    """One fit serves every epsilon, and one pass without gradients every epsilon of 0."""
    batches = []
    for x in normalised(images).split(PEER_BATCH):
        with torch.no_grad():
            features = encoder(x)
        rows = [
            peer.ODIN(network, eps=e, temperature=t, norm_std=STD)(x)
            if e
            else peer.MaxSoftmax(None, t=t).predict_logits(head(features))
            for t in TEMPERATURES
            for e in EPSILONS
        ]
        for mahalanobis.eps in EPSILONS:
            stepping = mahalanobis.eps > 0
            rows.append(
                mahalanobis(x) if stepping else mahalanobis._base.predict_features(features)
            )
        batches.append(torch.stack(rows).detach())
    return -torch.cat(batches, dim=1).numpy()


def bare_passes(network, batches):
    """51 forward and 5 backward, on ready-made input and with no detector."""
    clean = []
    for batch in batches:
        clean.append(network(x := batch.detach().requires_grad_()))
        for _ in range(len(TEMPERATURES) + 1):
            torch.autograd.grad(clean[-1].sum(), x, retain_graph=True)
        clean[-1] = clean[-1].detach()
        for _ in range((len(TEMPERATURES) + 1) * (len(EPSILONS) - 1)):
            network(batch)
    return torch.cat(clean)


def same_ranking(ours, theirs):
    """pytorch-ood works in float32, so a few near ties and gradient signs differ."""
    worst = min(spearmanr(a, b).statistic for a, b in zip(ours, theirs, strict=True))
    assert worst > 0.98, f"the two sides rank the images differently: correlation {worst:.3f}"


def on_our_network(profile, images, training_images, rounds):
    architecture = PROFILES[profile].network
    network = briefly_trained(architecture.build(classes=10), steps=30)
    train, test = digits_on_photos(training_images), digits_on_photos(images, seed=2)[0]
    folded = fold_batch_norms(copy.deepcopy(network)).to(memory_format=torch.channels_last)
    model = op.Classifier(folded, MEAN, STD, batch_size=128)  # as the study's on a CPU
    detectors = grid()
    fit_to_images(detectors, model, train)
    mahalanobis = fit_peer(network.features, *train)
    work, scorer = f"Table 4's grid: {architecture.name}, {images} images", Scorer(model, detectors)
    inputs = normalised(test).contiguous(memory_format=torch.channels_last).split(model.batch_size)

    def same_msp(scores, logits):
        np.testing.assert_allclose(1 / (1 + np.exp(-scores[0])), logits.softmax(1).amax(1), 1e-3)

    seconds = side_by_side(
        lambda: scorer.score(test), lambda: bare_passes(folded, inputs), same_msp, rounds
    )
    yield Row.time_beside(f"{work}, beside its bare passes", *seconds, 1.1)
    seconds = side_by_side(
        lambda: scorer.score(test),
        lambda: peer_grid(network, network.features, network.head, mahalanobis, test),
        same_ranking,
        rounds,
    )
    yield Row.time_beside("The same, beside pytorch-ood", *seconds, None)


def through_compare(images=512, training_images=1024):
    network = briefly_trained(torchvision.models.resnet18(num_classes=10), steps=60)
    encoder = torch.nn.Sequential(*list(network.children())[:-1], torch.nn.Flatten())
    train, inside = digits_on_photos(training_images), digits_on_photos(images // 2, seed=2)[0]
    outside = np.ascontiguousarray(inside[:, ::-1])

    def ours():
        model, detectors = op.Classifier(network, MEAN, STD), {repr(d): d for d in grid()}
        result = op.compare(model, detectors, train=train, test=inside, ood={"flipped": outside})
        assert result.table["auroc_low"].notna().all()
        return [np.r_[result.id_scores[d], result.ood_scores[d]["flipped"]] for d in detectors]

    def theirs():
        both = np.concatenate([inside, outside])
        return peer_grid(network, encoder, network.fc, fit_peer(encoder, *train), both)

    work = f"The grid through `op.compare`: torchvision's ResNet-18, {images} images"
    return Row.time_beside(work, *side_by_side(ours, theirs, same_ranking, rounds=1), None)


def measure():
    yield from on_our_network("cpu", images=512, training_images=2048, rounds=ROUNDS)
    yield from on_our_network("paper", images=32, training_images=1024, rounds=1)
    yield through_compare()
