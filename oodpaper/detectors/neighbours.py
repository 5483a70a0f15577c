"""Detectors that look up the training images whose features point the same way."""

import warnings
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_logits
from oodpaper.scoring.search import best_rows
from oodpaper.system.checks import check_count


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
        _, index, sizes = _classes(train).unique(return_inverse=True, return_counts=True)
        typical = int(sizes[index].median())  # the median image's class, so strays do not count
        usual = min(50, typical // 2)
        self.neighbours = _neighbour_count(self.k, usual, images=len(train))
        self.bank, self.scales, self.offsets = train.once("bank", lambda: _unit_bank(train))
        if self.k is None and train.labels is not None and sizes.min() < self.neighbours:
            warnings.warn(
                f"KNN takes {self.neighbours} neighbours, but a class has only {sizes.min()} "
                "training images, so its images will look OOD. Pass a smaller k.",
                stacklevel=2,
            )

    def score_outputs(self, batch: Outputs) -> Tensor:
        kth = _search(batch, self.bank, self.scales, self.offsets, self.neighbours)[:, -1]
        return -(F.normalize(batch.features) - self.scales[kth][:, None] * self.bank[kth]).norm(
            dim=1
        )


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
        energy = required_logits(sample := train.take(kept)).logsumexp(dim=1)
        if energy.median() <= 0:
            warnings.warn(
                "NNGuide multiplies energies, which must be positive; most training images have "
                "one that is not. Add a constant to the logits, or use another detector.",
                stacklevel=2,
            )
        self.neighbours = _neighbour_count(self.k, usual=10, images=size)
        self.bank, unit, _ = train.once(("bank", size), lambda: _unit_bank(sample))
        self.top_energy = float(energy.abs().max()) or 1.0  # the search wants no row longer than 1
        self.scales = train.once(("guides", size), lambda: unit * energy / self.top_energy)

    def score_outputs(self, batch: Outputs) -> Tensor:
        best = _search(batch, self.bank, self.scales, 0 * self.scales, self.neighbours)
        guide = self.top_energy * (self.scales[best][:, None] @ self.bank[best].double())[:, 0]
        guidance = (F.normalize(batch.features) * guide).sum(dim=1) / self.neighbours
        return guidance * batch.logits.logsumexp(dim=1)


def _unit_bank(train: Outputs) -> tuple[Tensor, Tensor, Tensor]:
    """The features as they are, the scales that give them unit length, and KNN's offsets.

    A large set is not copied. With an offset of minus half the squared length, which is -1/2 unless
    all features are 0, a dot product ranks as minus the distance does.
    """
    lengths = torch.cat([batch.features.norm(dim=1) for batch in train.batches()])
    scales, bank = 1 / lengths.clamp(min=1e-12), train.held("features")
    is_private = bank.dtype == torch.float32  # a caller can reach the float64 ones, and edit them
    return bank if is_private else bank.clone(), scales, -(lengths * scales).square() / 2


def _search(batch: Outputs, bank: Tensor, scales: Tensor, offsets: Tensor, k: int) -> Tensor:
    """`Combined` makes the same searches as KNN and NNGuide, and shares them."""
    queries = F.normalize(batch.features.detach())
    return batch.once((id(scales), k), lambda: best_rows(queries, bank, scales, offsets, k))


def _classes(train: Outputs) -> Tensor:
    """The labels, or else the network's predictions. With neither, all images are one class."""
    if train.labels is not None:
        return train.labels
    return (
        train.held("logits").argmax(dim=1) if "logits" in train.known() else torch.zeros(len(train))
    )


def _neighbour_count(k: int | None, usual: int, images: int) -> int:
    if k is None:
        return max(1, min(usual, images // 10))
    if k > images:
        raise ValueError(f"k={k} needs {k} or more training images; got {images}")
    return k
