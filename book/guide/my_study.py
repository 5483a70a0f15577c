from dataclasses import replace

import torch.nn.functional as F
from torch import nn

import oodpaper as op
from oodpaper.study import PROFILES, Model


class Margin(op.Detector):
    """How far the largest logit is ahead of the k-th largest."""

    def __init__(self, k):
        self.k = k

    def score_outputs(self, batch):
        largest = batch.logits.topk(self.k).values
        return largest[:, 0] - largest[:, -1]


def convnet(classes):
    first = [nn.Conv2d(3, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()]
    second = [nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32, classes))


def logit_norm(logits, labels, temperature=0.04):  # Wei et al. (2022)
    return F.cross_entropy(F.normalize(logits) / temperature, labels)


profile = (
    replace(
        PROFILES["demo"],
        detectors={"margin": [Margin(2), Margin(3), Margin(5)]},
        network=Model("ConvNet", convnet),
        more_networks=[Model("LogitNorm", convnet, loss=logit_norm)],
    )
    .with_images("digits", train="example/train", test="example/test")
    .with_images("other digits", test="example/digits-5-9")
    .with_pairs("digits", near=["other digits"], far=["flower", "temple"], augment=False)
    .adjusted(datasets=["digits"], seeds=[0, 1])
)
