"""Detectors that look up the training images whose features point the same way."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_logits
from oodpaper.detectors.logits import logit_lift
from oodpaper.scoring.search import best_rows
from oodpaper.system.checks import check_count

_LARGEST_UNCHECKED = 2**30  # bytes: `Outputs` copies an array up to this size


@dataclass(eq=False)
class KNN(Detector):
    """Minus the distance to the k-th nearest training image, at unit length (Sun et al., 2022).

    Args:
        k: By default the published 50, but at most a tenth of the training images and half of a
            typical class. Beyond that, an ID image's k-th neighbour lies in another class. So
            that a rare class does not look OOD, each of its images then counts as several
            neighbours. A `k` that you give counts every image once.
    """

    k: int | None = None

    weights = None  # the neighbours that each training image counts as, if a class is rare
    projections = None  # of a bank that may be the caller's own array

    def __post_init__(self) -> None:
        if self.k is not None:
            check_count("k", self.k)

    def fit_outputs(self, train: Outputs) -> None:
        _, index, sizes = _classes(train).unique(return_inverse=True, return_counts=True)
        typical = int(sizes[index].median())  # the median image's class, so strays do not count
        usual = min(50, typical // 2)
        self.neighbours = _neighbour_count(self.k, usual, images=len(train))
        self.bank, self.scales, self.offsets = train.once("bank", lambda: _unit_bank(train))
        usual_size = min(typical, 10 * self.neighbours)  # a larger class needs no help
        is_rare = 2 * sizes < usual_size
        # A network that never predicts some classes is not of these images, so it cannot sort them.
        are_classes = train.labels is not None or len(sizes) == train.widths().get("logits")
        is_weighted = self.k is None and are_classes and is_rare.any()
        self.weights = (usual_size // sizes).where(is_rare, 1)[index] if is_weighted else None
        self.projections = self._project() if self.bank.nbytes > _LARGEST_UNCHECKED else None

    def score_outputs(self, batch: Outputs) -> Tensor:
        self._check_bank()
        queries = F.normalize(batch.features)
        best = _search(batch, queries, self.bank, self.scales, self.offsets, self.neighbours)
        if self.weights is not None:
            nearer = (self.weights[best].cumsum(dim=1) < self.neighbours).sum(dim=1, keepdim=True)
            best = best.gather(1, nearer)
        kth = best[:, -1]
        return -(queries - self.scales[kth][:, None] * self.bank[kth]).norm(dim=1)

    def _project(self) -> Tensor:
        """Each unit row along one arbitrary direction, which shows an edit to any of them."""
        direction = F.normalize(torch.arange(self.bank.shape[1]).double().square().cos(), dim=0)
        return (self.bank.mv(direction.to(self.bank.dtype)) * self.scales).float()

    def _check_bank(self) -> None:
        if self.projections is None or torch.compiler.is_exporting():
            return
        if not torch.allclose(self._project(), self.projections, rtol=0, atol=1e-5):
            raise ValueError(
                "the training features have been edited since KNN was fitted to them, and an array "
                "above 1 GB is not copied. Fit again, to a copy if the array will change."
            )


@dataclass(eq=False)
class NNGuide(Detector):
    """Energy, times the mean of the k largest guides (Park et al., 2023).

    A training image's guide is its own energy times its cosine similarity to the test image.
    Energies must be positive, so a mean training logit below -1 is first raised to 0.

    Args:
        k: By default the published 10, or a tenth of the bank if that is fewer.
        bank_size: At most this many training images are kept, evenly spaced. The default is the
            size of the published bank, 1% of ImageNet.
    """

    k: int | None = None
    bank_size: int = 12_800

    lift = 0.0  # added to every logit
    may_lift = True  # `Combined` was frozen without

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
        self.lift = logit_lift(train) if self.may_lift else 0.0
        energy = required_logits(sample := train.take(kept)).logsumexp(dim=1) + self.lift
        self.neighbours = _neighbour_count(self.k, usual=10, images=size)
        self.bank, unit, _ = train.once(("bank", size), lambda: _unit_bank(sample))
        self.top_energy = float(energy.abs().max()) or 1.0  # the search wants no row longer than 1
        self.scales = train.once(
            ("guides", size, self.lift), lambda: unit * energy / self.top_energy
        )

    def score_outputs(self, batch: Outputs) -> Tensor:
        queries = F.normalize(batch.features)
        best = _search(batch, queries, self.bank, self.scales, 0 * self.scales, self.neighbours)
        guide = self.top_energy * (self.scales[best][:, None] @ self.bank[best].double())[:, 0]
        guidance = (queries * guide).sum(dim=1) / self.neighbours
        return guidance * (batch.logits.logsumexp(dim=1) + self.lift)


def _unit_bank(train: Outputs) -> tuple[Tensor, Tensor, Tensor]:
    """The features as they are, the scales that give them unit length, and KNN's offsets.

    A large set is not copied. With an offset of minus half the squared length, which is -1/2 unless
    all features are 0, a dot product ranks as minus the distance does.
    """
    lengths = torch.cat([batch.features.norm(dim=1) for batch in train.batches()])
    scales, bank = 1 / lengths.clamp(min=1e-12), train.held("features")
    is_private = bank.dtype == torch.float32  # a caller can reach the float64 ones, and edit them
    return bank if is_private else bank.clone(), scales, -(lengths * scales).square() / 2


def _search(
    batch: Outputs, queries: Tensor, bank: Tensor, scales: Tensor, offsets: Tensor, k: int
) -> Tensor:
    """`Combined` makes the same searches as KNN and NNGuide, and shares them."""
    return batch.once(
        (id(scales), k), lambda: best_rows(queries.detach(), bank, scales, offsets, k)
    )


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
