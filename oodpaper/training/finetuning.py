"""Fine-tuning on pairs of images (Appendix F.1, Algorithm 5), for POD+FT."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.networks.network import Network
from oodpaper.training.augmentation import TrainingImages


def attach_pair_head(network: Network) -> None:
    """Replace the class head by Eq. 16's: one weight per feature, and a bias."""
    network.head = nn.Linear(network.head.in_features, 1).to(network.head.weight.device)


def draw_pairs(
    labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of `count` pairs, alternately of different classes and of one class.

    Classes are drawn uniformly, whatever their size, and no image is paired with itself.
    """
    sizes = np.unique(labels, return_counts=True)[1]
    if len(sizes) < 2 or sizes.min() < 2:
        raise ValueError("pairs need 2 or more classes, with 2 or more images in each")
    by_class, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    same = np.arange(1, count + 1) % 2 == 0

    # Adding 1..n-1 modulo n picks uniformly among the n-1 others.
    class_1 = rng.integers(len(sizes), size=count)
    other_class = (class_1 + rng.integers(1, len(sizes), size=count)) % len(sizes)
    class_2 = np.where(same, class_1, other_class)
    member_1 = rng.integers(sizes[class_1])
    other_member = (member_1 + rng.integers(1, sizes[class_1])) % sizes[class_1]
    member_2 = np.where(same, other_member, rng.integers(sizes[class_2]))
    return by_class[starts[class_1] + member_1], by_class[starts[class_2] + member_2]


@dataclass
class PairClassification:
    """Tell whether two images are of different classes. The network needs a pair head."""

    data: TrainingImages
    pairs_per_epoch: int

    def draw_epoch(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        labels = self.data.labels
        first, second = draw_pairs(labels, self.pairs_per_epoch, rng)
        different = torch.as_tensor(labels[first] != labels[second], device=self.data.device)
        return self.data.draw(first, rng), self.data.draw(second, rng), different.float()

    def loss(self, network: Network, batch: tuple[Tensor, ...]) -> Tensor:
        first, second, different = batch
        # Two passes, so that each side has its own BatchNorm statistics, as in the authors' code.
        h_1 = network.features(self.data.normalise(first))
        h_2 = network.features(self.data.normalise(second))
        logit = network.head((h_1 - h_2) ** 2).squeeze(1)  # Eq. 16
        return F.binary_cross_entropy_with_logits(logit, different)
