"""Training a linear head on frozen features, with the loop that trains whole networks."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.networks.network import Network
from oodpaper.system.devices import seeded
from oodpaper.training.loop import Schedule, make_optimiser, train_epochs

HEAD_SCHEDULE = Schedule(epochs=20, lr=0.01)
_LEAST_STEPS = 200


def head_schedule(images: int) -> Schedule:
    """The study's, but longer for a user's few images, of which an epoch takes a step or two."""
    steps = math.ceil(images / HEAD_SCHEDULE.batch_size)
    return replace(HEAD_SCHEDULE, epochs=max(HEAD_SCHEDULE.epochs, _LEAST_STEPS // steps))


@dataclass
class _HeadClassification:
    data: Tensor  # images x features
    labels: Tensor

    def draw_epoch(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        order = torch.as_tensor(rng.permutation(len(self.labels)))
        return self.data[order], self.labels[order]

    def loss(self, network: Network, batch: tuple[Tensor, ...]) -> Tensor:
        return F.cross_entropy(network.head(batch[0]), batch[1])


def train_head(
    features: Tensor, labels: Tensor, schedule: Schedule, seed: int
) -> tuple[nn.Linear, list[float]]:
    """The head for these float32 CPU features and labels from 0, and each epoch's loss.

    It is trained on centred features of unit variance, so that one schedule suits any backbone.
    """
    mean = features.mean(dim=0)
    scale = (features - mean).square().mean().sqrt()
    with seeded(seed, features.device):
        network = Network(nn.Sequential(), features.shape[1], int(labels.max()) + 1)
    # The loss cannot see what all classes' weights share, so a random start would stay in the
    # logits, and Energy would read it. The problem is convex and needs no such start.
    for parameter in network.head.parameters():
        nn.init.zeros_(parameter)
    task = _HeadClassification((features - mean) / scale, labels)
    optimiser = make_optimiser(network, schedule)
    losses = list(train_epochs(network, optimiser, task, schedule, seed))  # type: ignore[arg-type]
    head = network.head.requires_grad_(False)
    head.weight.div_(scale)
    head.bias.sub_(head.weight @ mean)
    return head, losses
