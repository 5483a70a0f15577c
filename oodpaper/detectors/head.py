"""Detectors that measure the features against the geometry of the last linear layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Head, Outputs
from oodpaper.detectors.base import Detector, required_classes
from oodpaper.detectors.logits import logit_lift
from oodpaper.system.checks import check_count

_FLAT = 1e-10  # below this share of the largest variance, a direction holds only rounding noise
_TINY = 1e-12  # keeps 0 / 0 at 0


def required_head(detector: Detector, outputs: Outputs) -> Head:
    head, shape = outputs.head, (required_classes(outputs), outputs.held("features").shape[1])
    if head is None or head.weight.shape != shape:
        raise ValueError(
            f"{type(detector).__name__} needs the head, the linear layer that turns the features "
            "into the logits. A network must end in an nn.Linear, with no scaling after it, and "
            "have no `layer` but that one's input. With arrays, pass Outputs(head=)."
        )
    return head


@dataclass(eq=False)
class ViM(Detector):
    """Energy, minus a virtual logit: the residual off the principal subspace (Wang et al., 2022).

    If the mean training logit is below -1, ViM is fitted as if a constant had raised it to 0.

    Args:
        dimension: Of the principal subspace. By default 1000 for 2048 or more features, else 512,
            as in the authors' code (haoqiwang/vim, `benchmark.py`) until September 2023. That code
            now takes half of the features below 768, so pass that to match it for 513 to 767.
            Where the default leaves no residual, or has under 4 training images a dimension, it is
            half of the directions that the training features span.
    """

    dimension: int | None = None

    def __post_init__(self) -> None:
        if self.dimension is not None:
            check_count("dimension", self.dimension)

    def fit_outputs(self, train: Outputs) -> None:
        weight, bias = required_head(self, train)
        lift = logit_lift(train)
        self.origin = -torch.linalg.pinv(weight) @ (bias + lift)  # where every logit is 0
        shifted = (batch.features - self.origin for batch in train.batches())
        moments = sum(rows.T @ rows for rows in shifted) / len(train)
        variances, directions = torch.linalg.eigh(moments)  # ascending
        dimension = self._dimension(variances, len(train))
        self.residual_basis = directions[:, : len(variances) - dimension]
        mean_logit = train.held("logits").amax(dim=1).double().mean() + lift
        mean_residual = sum(self._residual(batch).sum() for batch in train.batches()) / len(train)
        self.alpha = mean_logit.abs() / mean_residual  # a negative one would flip the score

    def score_outputs(self, batch: Outputs) -> Tensor:
        return batch.logits.logsumexp(dim=1) - self.alpha * self._residual(batch)

    def _residual(self, outputs: Outputs) -> Tensor:
        return ((outputs.features - self.origin) @ self.residual_basis).norm(dim=1)

    def _dimension(self, variances: Tensor, images: int) -> int:
        spanned = int((variances > variances.max() * _FLAT).sum())
        published = 1000 if len(variances) >= 2048 else 512
        # A subspace fits a few images too well: their residual is then far below that of new ones.
        fits = published < spanned and 4 * published <= images
        dimension = self.dimension or (published if fits else max(1, spanned // 2))
        if dimension >= spanned:
            raise ValueError(
                f"ViM with dimension={dimension} needs training features that span more "
                f"directions than that; they span {spanned}"
            )
        return dimension


@dataclass(eq=False)
class FDBD(Detector):
    """The mean distance to the decision boundaries, over that to the mean (Liu and Qin, 2024)."""

    def fit_outputs(self, train: Outputs) -> None:
        weight = required_head(self, train).weight
        self.weight_gaps = torch.cdist(weight, weight).clamp(min=_TINY)
        self.mean = sum(batch.features.sum(dim=0) for batch in train.batches()) / len(train)

    def score_outputs(self, batch: Outputs) -> Tensor:
        top, predicted = batch.logits.max(dim=1)
        to_boundaries = (top[:, None] - batch.logits) / self.weight_gaps[predicted]
        to_mean = (batch.features - self.mean).norm(dim=1).clamp(min=_TINY)
        return to_boundaries.sum(dim=1) / (len(self.weight_gaps) - 1) / to_mean
