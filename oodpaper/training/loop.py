"""The training loop of Table 3: SGD with Nesterov momentum and a cosine decay per step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.networks.network import Adapted, Network
from oodpaper.system.checks import check_count, check_number
from oodpaper.system.devices import can_compile, seeded, training_kernels
from oodpaper.training.augmentation import TrainingImages
from oodpaper.training.steps import CompiledStep, GraphedStep, Loss, Step

MOMENTUM = 0.9
FINAL_LR = 1e-6
MOST_EPOCHS = 1_000_000


class DivergedError(ArithmeticError):
    """The loss stopped being a finite number."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int = 128
    lr: float = 0.1
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, maximum=MOST_EPOCHS)
        check_count("batch_size", self.batch_size, maximum=2**16)
        check_number("lr", self.lr)
        check_number("weight_decay", self.weight_decay, zero_allowed=True)

    def lr_at(self, progress: float) -> float:
        return FINAL_LR + (self.lr - FINAL_LR) * (1 + math.cos(math.pi * progress)) / 2


class Task(Protocol):
    """What a network is trained to do."""

    data: TrainingImages

    def draw_epoch(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """One epoch's examples in order, as tensors of equal length."""

    def loss(self, network: Network, batch: tuple[Tensor, ...]) -> Tensor: ...


@dataclass
class Classification:
    data: TrainingImages
    criterion: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy

    def draw_epoch(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        order = rng.permutation(len(self.data.labels))
        labels = torch.as_tensor(self.data.labels[order], device=self.data.device)
        return self.data.draw(order, rng), labels

    def loss(self, network: Network, batch: tuple[Tensor, ...]) -> Tensor:
        images, labels = batch
        return self.criterion(network(self.data.normalise(images)), labels)


def make_optimiser(network: Network, schedule: Schedule) -> torch.optim.SGD:
    return torch.optim.SGD(
        network.parameters(),
        lr=schedule.lr,
        momentum=MOMENTUM,
        nesterov=True,
        weight_decay=schedule.weight_decay,
        fused=True,
    )


def train_epochs(
    network: Network,
    optimiser: torch.optim.SGD,
    task: Task,
    schedule: Schedule,
    seed: int,
    *,
    first_epoch: int = 0,
    bfloat16: bool = False,
    compiled: bool = False,
) -> Iterator[float]:
    """Train in place, yielding each epoch's mean loss.

    An epoch's randomness depends only on the seed and the epoch's number. The weights and the
    momentum are therefore all that `first_epoch` needs to continue a run exactly.
    `compiled` uses `torch.compile` on the GPUs that can, which pays in long runs only.
    """
    # A graph would replay a user's Python as it first ran, random choices included.
    device, is_adapted = task.data.device, isinstance(network, Adapted)
    loss: Loss = partial(task.loss, network)
    step = Step(loss, optimiser, bfloat16)
    if compiled and not is_adapted and can_compile(device):
        step = CompiledStep(loss, optimiser, bfloat16, schedule.batch_size)
    take_step = GraphedStep(step, device) if device.type == "cuda" and not is_adapted else step
    for epoch in range(first_epoch, schedule.epochs):
        network.train()
        rng = np.random.default_rng([seed, epoch])
        examples = task.draw_epoch(rng)
        batches = list(zip(*(part.split(schedule.batch_size) for part in examples), strict=True))
        if is_adapted and len(batches[-1][0]) == 1 < schedule.batch_size:
            batches.pop()  # BatchNorm may need two images
        total_loss = torch.zeros((), device=device)  # on the device, so that no step waits for it
        dropout_seed = int(rng.integers(2**63))
        with seeded(dropout_seed, device), training_kernels(bfloat16):
            for index, batch in enumerate(batches):
                lr = schedule.lr_at((epoch + index / len(batches)) / schedule.epochs)
                total_loss += take_step(batch, lr) * len(batch[0])
        mean_loss = total_loss.item() / len(examples[0])
        if not math.isfinite(mean_loss):
            raise DivergedError(f"the loss is {mean_loss} in epoch {epoch + 1}; try a lower lr")
        yield mean_loss
