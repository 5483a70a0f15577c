"""A recipe: everything that decides a network's weights, except the images themselves."""

import math
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from oodpaper.datasets.splits import Split
from oodpaper.networks.dinov2 import Dinov2
from oodpaper.networks.public_architectures import CifarResNet, DenseNet
from oodpaper.networks.resnets import Architecture
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.models import Model
from oodpaper.runner.public_checkpoints import PublicCheckpoint
from oodpaper.system.checks import check_choice, check_count, check_number
from oodpaper.system.storage import digest
from oodpaper.training.loop import Schedule

# Our own code is not hashed. Raise this when a change makes a recipe train other weights.
TRAINING_VERSION = 1
MOST_SEED = 2**63 - 1  # torch's
AnyNetwork = Architecture | CifarResNet | DenseNet | Backbone | Dinov2 | PublicCheckpoint | Model


@dataclass(frozen=True)
class FineTuning:
    schedule: Schedule
    pairs_per_epoch: int

    def __post_init__(self) -> None:
        check_count("pairs_per_epoch", self.pairs_per_epoch, minimum=2, maximum=10**8)


@dataclass(frozen=True)
class Recipe:
    dataset: str
    network: AnyNetwork
    schedule: Schedule
    seed: int = 0
    fraction: float = 1.0  # of each class's training images
    subset: str = "first"  # which of them: "first" or "random"
    augment: bool = True
    finetuning: FineTuning | None = None  # a second stage, on pairs
    mixed_precision: bool = True  # bfloat16 on the GPUs that have it
    fast_cpu: bool = False  # on a CPU too, or else faster float32 convolutions

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0, maximum=MOST_SEED)
        check_number("fraction", self.fraction, maximum=1)
        check_choice("subset", self.subset, ["first", "random"])
        check_network(self.network)
        if not is_trained_whole(self.network) and (self.augment or self.finetuning):
            raise ValueError(
                f"{self.network.name} is frozen: it needs augment=False, and no finetuning"
            )

    @property
    def regime(self) -> str:
        return "full" if self.fraction == 1 else "low"

    @property
    def name(self) -> str:
        """For people. Two recipes may share a name, but never a key."""
        share = f"{self.fraction * 100:g}pct" + ("-random" if self.subset == "random" else "")
        pairs = f"+{self.finetuning.schedule.epochs}ft" if self.finetuning else ""
        length = f"{self.schedule.epochs}ep{pairs}"
        return f"{self.dataset}-{share}-{self.network.name.lower()}-{length}-seed{self.seed}"

    @property
    def epochs(self) -> int:
        return self.schedule.epochs + (self.finetuning.schedule.epochs if self.finetuning else 0)

    @cached_property
    def key(self) -> str:
        return digest([self.as_json(), TRAINING_VERSION])

    def as_json(self) -> dict[str, Any]:
        stated = _stated(self)
        stated["network"]["family"] = type(self.network).__name__
        if not self.fast_cpu:  # recipes from before this field keep their keys
            del stated["fast_cpu"]
        return stated

    def training_subset(self, train: Split) -> Split:
        rng = np.random.default_rng(self.seed) if self.subset == "random" else None
        return train.per_class_fraction(self.fraction, rng)


def check_network(network: object) -> None:
    """A subclass is refused too: its code would be no part of the key."""
    if type(network) not in get_args(AnyNetwork):
        raise ValueError(f"wrap a network as Model(name, function); got {type(network).__name__}")


def is_trained_whole(network: object) -> bool:
    if isinstance(network, Model):
        return network.is_trained_here
    return not isinstance(network, Backbone | PublicCheckpoint)


def _stated(value: Any) -> Any:
    if isinstance(value, Model):
        return {"name": value.name, "code": value.key}
    if is_dataclass(value):
        return {f.name: _stated(getattr(value, f.name)) for f in fields(value) if f.compare}
    return plain(value)


def plain(value: Any) -> Any:
    """One spelling per number, so that 1, 1.0 and np.int64(1) give the same key."""
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, float | np.number):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value
