"""Detectors that read several layers. Each map is reduced at once, so none is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector
from oodpaper.detectors.mahalanobis import Mahalanobis
from oodpaper.system.checks import check_choice, check_count, check_number

_HELD_OUT = 10  # one training image in so many sets the scale of each layer's deviation
_TINY = 1e-6  # the authors' guard against a bound of 0


@dataclass(eq=False)
class Gram(Detector):
    """Minus how far Gram matrices leave their range for the class (Sastry and Oore, 2020).

    Each layer's deviation is divided by its mean on every tenth training image, which the ranges
    leave out. Classes are those that the network predicts, so no labels are needed. A few images
    span too little, so a rare class's ranges are widened to the mean of the other classes'.

    Args:
        layers: Names as in `net.named_modules()`. The authors take every convolution and ReLU.
        orders: The Gram matrices of the maps' powers from 1 to this are used.
        by_confidence: Divide each deviation by the largest softmax probability, as the authors'
            code does (VectorInstitute/gram-ood-detection). pytorch-ood does not.
    """

    layers: Sequence[str] = ()
    orders: int = 10
    by_confidence: bool = True

    def __post_init__(self) -> None:
        self.layers = _layer_names(self)
        check_count("orders", self.orders)
        check_choice("by_confidence", self.by_confidence, [False, True])

    def reduce_map(self, maps: Tensor) -> Tensor:
        """The p-th root of each row's sum in F^p (F^p)', which needs no product of matrices."""
        values = maps.unsqueeze(-1).flatten(2).double()
        power, roots = values, []
        for p in range(1, self.orders + 1):
            sums = (power @ power.sum(dim=1).unsqueeze(2)).squeeze(2)
            roots.append(sums.sign() * sums.abs() ** (1 / p))
            power = power * values
        return torch.cat(roots, dim=1).to(maps.dtype)

    def fit_outputs(self, train: Outputs) -> None:
        logits = train.held("logits")
        order = logits.argmax(dim=1).argsort(stable=True)
        is_held_out = torch.arange(len(order)) % _HELD_OUT == _HELD_OUT - 1
        self.ranges = {}
        for name, rows in train.take(slice(1)).layers.items():
            ends = rows.new_full((logits.shape[1], rows.shape[1]), torch.inf)
            self.ranges[name] = ends, -ends
        for batch in map(train.take, order[~is_held_out].split(1024)):
            for name, rows in batch.layers.items():
                classes = batch.logits.argmax(dim=1, keepdim=True).expand_as(rows)
                for ends, rule in zip(self.ranges[name], ["amin", "amax"], strict=True):
                    ends.scatter_reduce_(0, classes, rows, rule)
        sizes = logits.argmax(dim=1)[order[~is_held_out]].bincount(minlength=logits.shape[1])
        for low, high in self.ranges.values():
            _widen_rare_classes(low, high, sizes)
        batches = map(train.take, order[is_held_out].split(1024))
        usual = torch.cat([self._deviations(batch) for batch in batches]).mean(dim=0)
        self.usual = usual.where(usual > 0, 1)

    def score_outputs(self, batch: Outputs) -> Tensor:
        return -(self._deviations(batch) / self.usual).sum(dim=1)

    def _deviations(self, batch: Outputs) -> Tensor:
        """Images x layers."""
        predicted, layers, deviations = batch.logits.argmax(dim=1), batch.layers, []
        for name, ends in self.ranges.items():
            low, high = (end[predicted] for end in ends)
            below, above = (low - layers[name]).clamp(min=0), (layers[name] - high).clamp(min=0)
            deviations.append((below / (low + _TINY).abs() + above / (high + _TINY).abs()).sum(1))
        confidence = batch.logits.softmax(dim=1).amax(dim=1, keepdim=True)
        return torch.stack(deviations, dim=1) / (confidence if self.by_confidence else 1)


@dataclass(eq=False)
class LayeredMahalanobis(Detector):
    """The weighted sum of `Mahalanobis` on the averaged maps of several layers (Lee et al., 2018).

    Args:
        layers: Names as in `net.named_modules()`.
        weights: One per layer; by default equal. The authors learn them from OOD images, for
            which `compare` offers a grid and `validation`.
        epsilon: The input step. One step serves the sum, where the authors take one per layer.
    """

    layers: Sequence[str] = ()
    weights: Sequence[float] | None = None
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        self.layers = _layer_names(self)
        check_number("epsilon", self.epsilon, zero_allowed=True)
        if self.weights is not None:
            if not isinstance(self.weights, list | tuple) or len(self.weights) != len(self.layers):
                raise ValueError(f"weights must list one number per layer; got {self.weights!r}")
            for weight in self.weights:
                check_number("each weight", weight, zero_allowed=True)

    def fit_outputs(self, train: Outputs) -> None:
        self.parts = {name: Mahalanobis() for name in self.layers}
        for name, rows in train.layers.items():
            self.parts[name].fit_outputs(Outputs.of({"features": rows}, labels=train.labels))

    def score_outputs(self, batch: Outputs) -> Tensor:
        scores = [
            weight * self.parts[name].score_outputs(Outputs.of({"features": batch.layers[name]}))
            for name, weight in zip(
                self.layers, self.weights or [1] * len(self.layers), strict=True
            )
        ]
        return torch.stack(scores).sum(dim=0)


def _widen_rare_classes(low: Tensor, high: Tensor, sizes: Tensor) -> None:
    """In place. A class that is never predicted gets the range of all classes together."""
    is_common = 2 * sizes >= sizes.repeat_interleave(sizes).median()
    is_rare, widths = ~is_common & (sizes > 0), high - low
    low[sizes == 0], high[sizes == 0] = low.amin(dim=0), high.amax(dim=0)
    margins = (widths[is_common].mean(dim=0) - widths[is_rare]).clamp(min=0) / 2
    low[is_rare] -= margins
    high[is_rare] += margins


def _layer_names(detector: Gram | LayeredMahalanobis) -> list[str]:
    """A number names a child of `nn.Sequential`."""
    given = detector.layers if isinstance(detector.layers, list | tuple) else [detector.layers]
    names = [str(name) for name in given if isinstance(name, str | int)]
    if not names or len(set(names)) < len(given):
        raise ValueError(
            f"{type(detector).__name__} needs `layers`, a list of different names from "
            f"net.named_modules(), such as ['layer1', 'layer2']; got {detector.layers!r}"
        )
    return names
