"""Detectors that reshape the features, pass them through the head, and take the energy."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.base.checks import check_number
from oodpaper.base.outputs import Outputs
from oodpaper.methods.detectors.base import Detector
from oodpaper.methods.detectors.head import required_head


@dataclass(eq=False)
class ReAct(Detector):
    """The energy after clipping every feature at one ceiling (Sun et al., 2021).

    Args:
        percentile: The ceiling's place among all the features of the training images, to 100.
    """

    percentile: float = 90

    def __post_init__(self) -> None:
        _check_percentile(self.percentile)

    def fit_outputs(self, train: Outputs) -> None:
        required_head(self, train)
        self.ceiling = float(np.percentile(train.features.numpy(), self.percentile))

    def score_outputs(self, batch: Outputs) -> Tensor:
        clipped = batch.features.clamp(max=self.ceiling)
        return F.linear(clipped, *required_head(self, batch)).logsumexp(dim=1)


@dataclass(eq=False)
class ASH(Detector):
    """ASH-S: the energy after pruning small features and scaling the rest (Djurisic et al., 2023).

    The scale is exp(sum of all features / sum of those kept), which is meant for features that
    are not negative, as after a ReLU.

    Args:
        percentile: The share of each image's features that is pruned, to 100. One is always kept.
            The authors choose it per network: their code (andrijazz/ash, `config/`) has 90 for
            ResNet-50 and MobileNet on ImageNet, and 95 for DenseNet on CIFAR-10 and CIFAR-100.
    """

    percentile: float = 90

    def __post_init__(self) -> None:
        _check_percentile(self.percentile)

    def score_outputs(self, batch: Outputs) -> Tensor:
        pruned, scale = _prune(batch.features, self.percentile)
        return F.linear(pruned * scale, *required_head(self, batch)).logsumexp(dim=1)


@dataclass(eq=False)
class SCALE(Detector):
    """The energy after scaling all features as ASH would, without pruning (Xu et al., 2024).

    Args:
        percentile: As in `ASH`. It decides the scale alone.
    """

    percentile: float = 85

    def __post_init__(self) -> None:
        _check_percentile(self.percentile)

    def score_outputs(self, batch: Outputs) -> Tensor:
        _, scale = _prune(batch.features, self.percentile)
        return F.linear(batch.features * scale, *required_head(self, batch)).logsumexp(dim=1)


def _prune(features: Tensor, percentile: float) -> tuple[Tensor, Tensor]:
    """Each row with all but its largest features set to 0, and its scale."""
    if (features.sum(dim=1) < features.abs().sum(dim=1) / 2).all():
        warnings.warn(
            "ASH and SCALE are meant for features that are not negative, as after a ReLU. Many of "
            "these are, so their scale means little.",
            stacklevel=2,
        )
    count = features.shape[1]
    largest = features.topk(max(1, count - round(count * percentile / 100)), dim=1)
    pruned = torch.zeros_like(features).scatter(1, largest.indices, largest.values)
    kept = pruned.sum(dim=1, keepdim=True)
    # Where nothing positive is kept the ratio means nothing, and the scale is 1.
    return pruned, (features.sum(dim=1, keepdim=True) / kept.where(kept > 0, torch.inf)).exp()


def _check_percentile(percentile: float) -> None:
    check_number("percentile", percentile, zero_allowed=True, maximum=100)
    if 0 < percentile < 1:
        raise ValueError(
            f"percentile runs from 0 to 100; for {percentile:g}, did you mean {100 * percentile:g}?"
        )
