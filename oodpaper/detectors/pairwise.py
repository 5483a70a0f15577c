"""Pairwise OOD detection: distances to a few reference images of each class."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_labels
from oodpaper.system.checks import check_choice, check_count

_REDUCTIONS = {"min": "amin", "average": "mean", "max": "amax"}  # the paper's names, and torch's


@dataclass(eq=False)
class POD(Detector):
    """Pairwise OOD detection (Tajwar et al., 2021; Eqs. 5-6 and 13-15).

    Args:
        references: M, the number of each class's first training images to measure distances to.
            A smaller class gives all that it has.
        g_cls: How the classes' distances combine: "min", "average" or "max".
        g_ex: How the distances to one class's references combine.
        sign: -1 if a small distance means in-distribution, 1 if a large one does. By default it
            is 1 for `g_cls="average"` and -1 otherwise, as in the authors' code.
    """

    references: int = 20
    g_cls: str = "min"
    g_ex: str = "average"
    sign: int | None = None

    def __post_init__(self) -> None:
        check_count("references", self.references)
        check_choice("g_cls", self.g_cls, _REDUCTIONS)
        check_choice("g_ex", self.g_ex, _REDUCTIONS)
        check_choice("sign", self.sign, [None, -1, 1])

    def fit_outputs(self, train: Outputs) -> None:
        self.classes, index = required_labels(self, train).unique(return_inverse=True)
        members = [torch.where(index == i)[0] for i in range(len(self.classes))]
        chosen = torch.cat([member[: self.references] for member in members])
        self.reference_features, self.reference_classes = train.take(chosen).features, index[chosen]

    def score_outputs(self, batch: Outputs) -> Tensor:
        sign = self.sign or (1 if self.g_cls == "average" else -1)
        g_cls = getattr(torch, _REDUCTIONS[self.g_cls])
        return sign * g_cls(self._class_distances(batch.features), dim=1)  # Eq. 15

    def classify_outputs(self, batch: Outputs) -> Tensor:
        return self.classes[self._class_distances(batch.features).argmin(dim=1)]  # Eqs. 20, 21

    def _class_distances(self, h: Tensor) -> Tensor:
        """Eq. 14, as images x classes."""
        distances, classes = self._distances(h), self.reference_classes
        index, shape = classes.expand_as(distances), (h.shape[0], len(self.classes))
        if self.g_ex == "average":  # ONNX would export a scattered mean wrongly
            counts = h.new_zeros(shape[1]).scatter_add(0, classes, h.new_ones(len(classes)))
            return h.new_zeros(shape).scatter_add(1, index, distances) / counts
        start = h.new_full(shape, torch.inf if self.g_ex == "min" else -torch.inf)
        return start.scatter_reduce(1, index, distances, _REDUCTIONS[self.g_ex])

    def _distances(self, h: Tensor) -> Tensor:
        """Eq. 13, as images x references."""
        return _weighted_squared_distances(h, self.reference_features, h.new_ones(h.shape[1]))


@dataclass(eq=False)
class PODFineTuned(POD):
    """POD+FT (Eqs. 17-18): POD under the distance that fine-tuning on pairs has learned.

    It needs a network whose last linear layer is the pair head of Eq. 16.
    """

    g_cls: str = "average"

    def view_of(self, outputs: Outputs) -> Outputs:
        """The one logit is the pair head's, and does not stand for two classes."""
        return outputs if self.is_built_in else super().view_of(outputs)

    def fit_outputs(self, train: Outputs) -> None:
        if train.head is None or len(train.head.weight) != 1:
            raise ValueError("POD+FT needs a network that was fine-tuned on pairs")
        super().fit_outputs(train)
        self.weight, self.bias = train.head.weight[0], train.head.bias[0]

    def _distances(self, h: Tensor) -> Tensor:
        """Eq. 16: the pair head's logit."""
        return _weighted_squared_distances(h, self.reference_features, self.weight) + self.bias


def _weighted_squared_distances(h: Tensor, z: Tensor, w: Tensor) -> Tensor:
    """sum_k w_k (h_k - z_k)^2 for every pair of rows, expanded so that it is a matrix product."""
    return (h.square() @ w)[:, None] - 2 * (h * w) @ z.T + z.square() @ w
