"""Detectors that reshape the features, pass them through the head, and take the energy."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector
from oodpaper.detectors.head import required_head
from oodpaper.system.checks import check_number

_PART_SIZE = 2**22  # numbers that are sorted at once
_LOWEST_ACTIVATION = -0.4  # GELU, SiLU, Mish and Hardswish stay above this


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
        self.ceiling = _percentile(train.held("features").numpy(), self.percentile)

    def score_outputs(self, batch: Outputs) -> Tensor:
        clipped = batch.features.clamp(max=self.ceiling)
        return F.linear(clipped, *required_head(self, batch)).logsumexp(dim=1)


@dataclass(eq=False)
class ASH(Detector):
    """ASH-S: the energy after pruning small features and scaling the rest (Djurisic et al., 2023).

    The scale is exp(sum of all features / sum of those kept), which is meant for features that
    are not negative, as after a ReLU. Features of both signs, as after a LayerNorm, are refused.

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
    if not torch.compiler.is_exporting() and have_both_signs(features).all():
        raise ValueError(
            "this detector needs features that are not negative, as after a ReLU, but these have "
            "both signs, as after a LayerNorm. Energy is the same score without the reshaping."
        )
    count = features.shape[1]
    largest = features.topk(max(1, count - round(count * percentile / 100)), dim=1)
    pruned = torch.zeros_like(features).scatter(1, largest.indices, largest.values)
    kept = pruned.sum(dim=1, keepdim=True)
    # Where nothing positive is kept the ratio means nothing, and the scale is 1.
    return pruned, (features.sum(dim=1, keepdim=True) / kept.where(kept > 0, torch.inf)).exp()


def have_both_signs(features: Tensor) -> Tensor:
    """For each row. A smooth ReLU's shallow dip is no sign, unless the row has unit length."""
    cancel = features.sum(dim=1) < features.abs().sum(dim=1) / 2
    is_unit = (features.norm(dim=1) - 1).abs() < 1e-3
    return cancel & ((features.amin(dim=1) < _LOWEST_ACTIVATION) | is_unit)


def _percentile(rows: np.ndarray, q: float) -> float:
    """`np.percentile`, which would copy the array. The answer lies between those of its parts."""
    count = min(len(rows), 1 + rows.size // _PART_SIZE)
    parts = [rows[start::count] for start in range(count)]
    low = min(np.percentile(part, q, method="lower") for part in parts)
    high = max(np.percentile(part, q, method="higher") for part in parts)
    if low == high:
        return float(low)
    between = np.sort(np.concatenate([part[(low <= part) & (part <= high)] for part in parts]))
    place = (rows.size - 1) * q / 100 - sum(np.count_nonzero(part < low) for part in parts)
    return float(np.interp(place, np.arange(len(between)), between))


def _check_percentile(percentile: float) -> None:
    check_number("percentile", percentile, zero_allowed=True, maximum=100)
    if 0 < percentile < 1:
        raise ValueError(
            f"percentile runs from 0 to 100; for {percentile:g}, did you mean {100 * percentile:g}?"
        )
