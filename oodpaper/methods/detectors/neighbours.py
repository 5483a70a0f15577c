"""Detectors that look up the training images whose features point the same way."""

import warnings
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.base.checks import check_count
from oodpaper.base.outputs import Outputs
from oodpaper.methods.detectors.base import Detector, required_logits


@dataclass(eq=False)
class KNN(Detector):
    """Minus the distance to the k-th nearest training image, at unit length (Sun et al., 2022).

    Args:
        k: By default the published 50, but at most a tenth of the training images and half of a
            typical class. Beyond that, an ID image's k-th neighbour lies in another class.
    """

    k: int | None = None

    def __post_init__(self) -> None:
        if self.k is not None:
            check_count("k", self.k)

    def fit_outputs(self, train: Outputs) -> None:
        usual = min(50, _class_size(train) // 2)
        self.neighbours = _neighbour_count(self.k, usual, images=len(train))
        self.bank = F.normalize(train.features)
        self.offsets = -self.bank.square().sum(dim=1) / 2  # -1/2, unless all features are 0

    def score_outputs(self, batch: Outputs) -> Tensor:
        z = F.normalize(batch.features)
        closeness = torch.addmm(self.offsets, z.detach(), self.bank.T)  # ranks as -distance does
        kth = closeness.topk(self.neighbours, dim=1).indices[:, -1]
        return -(z - self.bank[kth]).norm(dim=1)


@dataclass(eq=False)
class NNGuide(Detector):
    """Energy, times the mean of the k largest guides (Park et al., 2023).

    A training image's guide is its own energy times its cosine similarity to the test image.

    Args:
        k: By default the published 10, or a tenth of the bank if that is fewer.
        bank_size: At most this many training images are kept, evenly spaced. The default is the
            size of the published bank, 1% of ImageNet.
    """

    k: int | None = None
    bank_size: int = 12_800

    def __post_init__(self) -> None:
        check_count("bank_size", self.bank_size)
        if self.k is not None:
            check_count("k", self.k)
            if self.k > self.bank_size:
                raise ValueError(
                    f"NNGuide cannot take {self.k:,} neighbours from a bank of {self.bank_size:,} "
                    "images: take fewer, or raise bank_size"
                )

    def fit_outputs(self, train: Outputs) -> None:
        size = min(self.bank_size, len(train))
        kept = torch.arange(size) * len(train) // size
        classes = _classes(train)
        if len(classes[kept].unique()) < len(classes.unique()):  # the stride fits a cycle of labels
            kept = classes.argsort(stable=True)[kept]
        energy = required_logits(train)[kept].logsumexp(dim=1)
        if energy.median() <= 0:
            warnings.warn(
                "NNGuide multiplies energies, which must be positive; most training images have "
                "one that is not. Add a constant to the logits, or use another detector.",
                stacklevel=2,
            )
        self.neighbours = _neighbour_count(self.k, usual=10, images=size)
        self.bank = energy[:, None] * F.normalize(train.features[kept])

    def score_outputs(self, batch: Outputs) -> Tensor:
        guides = F.normalize(batch.features) @ self.bank.T
        guidance = guides.topk(self.neighbours, dim=1).values.mean(dim=1)
        return guidance * batch.logits.logsumexp(dim=1)


def _classes(train: Outputs) -> Tensor:
    """The labels, or else the network's predictions. With neither, all images are one class."""
    if train.labels is not None:
        return train.labels
    return train.logits.argmax(dim=1) if "logits" in train.known() else torch.zeros(len(train))


def _class_size(train: Outputs) -> int:
    """That of the median image's class, so that a few stray labels do not count."""
    _, index, counts = _classes(train).unique(return_inverse=True, return_counts=True)
    return int(counts[index].median())


def _neighbour_count(k: int | None, usual: int, images: int) -> int:
    if k is None:
        return max(1, min(usual, images // 10))
    if k > images:
        raise ValueError(f"k={k} needs {k} or more training images; got {images}")
    return k
