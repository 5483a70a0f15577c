"""A recipe: everything that decides a network's weights, except the images themselves."""

from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from oodpaper.base.backbones import Backbone
from oodpaper.base.checks import check_choice, check_count, check_number
from oodpaper.base.datasets import Split
from oodpaper.base.networks import Architecture
from oodpaper.base.storage import digest
from oodpaper.methods.training import Schedule
from oodpaper.study.public_checkpoints import PublicCheckpoint

# Source code is not hashed. Raise this when a change makes a recipe train other weights.
TRAINING_VERSION = 1


@dataclass(frozen=True)
class FineTuning:
    schedule: Schedule
    pairs_per_epoch: int

    def __post_init__(self) -> None:
        check_count("pairs_per_epoch", self.pairs_per_epoch, minimum=2)


@dataclass(frozen=True)
class Recipe:
    dataset: str
    network: Architecture | Backbone | PublicCheckpoint
    schedule: Schedule
    seed: int = 0
    fraction: float = 1.0  # of each class's training images
    subset: str = "first"  # which of them: "first" or "random"
    augment: bool = True
    finetuning: FineTuning | None = None  # a second stage, on pairs
    mixed_precision: bool = True  # bfloat16 on the GPUs that have it
    fast_cpu: bool = False  # on a CPU too, or else faster float32 convolutions

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0)
        check_number("fraction", self.fraction, maximum=1)
        check_choice("subset", self.subset, ["first", "random"])
        if isinstance(self.network, Backbone | PublicCheckpoint) and (
            self.augment or self.finetuning
        ):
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
        stated = asdict(self, dict_factory=lambda items: {k: plain(v) for k, v in items})
        decisive = [field.name for field in fields(self.network) if field.compare]
        stated["network"] = {name: stated["network"][name] for name in decisive}
        stated["network"]["family"] = type(self.network).__name__
        if not self.fast_cpu:  # recipes from before this field keep their keys
            del stated["fast_cpu"]
        return stated

    def training_subset(self, train: Split) -> Split:
        rng = np.random.default_rng(self.seed) if self.subset == "random" else None
        return train.per_class_fraction(self.fraction, rng)


def plain(value: Any) -> Any:
    """One spelling per number, so that 1, 1.0 and np.int64(1) give the same key."""
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, float | np.number):
        return int(value) if value == int(value) else float(value)
    return value
