"""The study at four scales. A profile is data: `dataclasses.replace` makes another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from oodpaper.base.backbones import Backbone
from oodpaper.base.checks import check_choice, check_count, check_number
from oodpaper.base.networks import Architecture, ResNet, WideResNet
from oodpaper.methods.training import Schedule
from oodpaper.study.public_checkpoints import CHECKPOINTS, PublicCheckpoint
from oodpaper.study.recipes import FineTuning, Recipe

REGIMES = ("full", "low")


@dataclass(frozen=True)
class Epochs:
    """One regime's row of Table 3."""

    classifier: int
    pretrain: int  # POD+FT starts from a classifier of its own,
    finetune: int  # then spends the remaining epochs on pairs

    def stretched_to(self, epochs: int) -> "Epochs":
        """Another total, shared between POD+FT's stages as before; each keeps an epoch."""
        finetune = max(1, round(epochs * self.finetune / self.classifier))
        return Epochs(epochs, max(1, epochs - finetune), finetune)


@dataclass(frozen=True)
class InDistribution:
    """How one ID dataset is trained on, and the OOD sets that it is paired with."""

    ood: tuple[str, ...]
    full: Epochs
    low: Epochs
    pairs_per_epoch: int  # on the full data; the low regime takes its fraction of them
    augment: bool


@dataclass(frozen=True)
class Sweep:
    """The values that the book's second part tries, one axis at a time."""

    fractions: Sequence[float]
    epochs: Sequence[int]
    widths: Sequence[int]

    def __post_init__(self) -> None:
        for name in ("fractions", "epochs", "widths"):
            object.__setattr__(self, name, tuple(dict.fromkeys(_listed(name, getattr(self, name)))))
        for fraction in self.fractions:
            check_number("each entry of fractions", fraction, maximum=1)
        for epochs in self.epochs:
            check_count("each entry of lengths", epochs)  # the notebook's name for them
        for width in self.widths:
            check_count("each entry of widths", width)


@dataclass(frozen=True)
class Profile:
    name: str
    summary: str
    datasets: Mapping[str, InDistribution]
    network: Architecture
    ablation_pair: tuple[str, str]  # Figure 6's pair; its ID set also serves Appendix B.6
    length_network: Architecture  # Figure 6's network,
    length_epochs: tuple[int, ...]  # and its training lengths
    sweep: Sweep  # around the full-data classifier of the same ID set
    backbone: Backbone | None = None  # for the comparison on pretrained features, if it has one
    weight_decay: float = 5e-4
    batch_size: int = 128
    fraction: float = 0.1
    seeds: tuple[int, ...] = (0, 1, 2)
    mixed_precision: bool = True
    fast_cpu: bool = False
    checkpoints: tuple[PublicCheckpoint, ...] = ()

    def __post_init__(self) -> None:
        check_number("fraction", self.fraction, maximum=1)
        if self.fraction == 1:
            raise ValueError("fraction is the low regime's share of the data: it must be below 1")
        for seed in self.seeds:
            check_count("each seed", seed, minimum=0)
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds must be one or more distinct numbers; got {list(self.seeds)}")

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [(name, ood) for name, dataset in self.datasets.items() for ood in dataset.ood]

    def adjusted(
        self,
        *,
        seeds: Sequence[int] | None = None,
        datasets: Sequence[str] | None = None,
        fraction: float | None = None,
        epochs: int | None = None,
    ) -> "Profile":
        """The profile with other settings. `None` keeps a setting as it is.

        Args:
            seeds: One network is trained for each.
            datasets: The ID sets to keep. The ablations move to the first if theirs is dropped.
            fraction: The low regime's share of each class's training images.
            epochs: The length of training, for every ID set and both regimes.
        """
        chosen = dict(self.datasets)
        if datasets is not None:
            for name in _listed("datasets", datasets):
                check_choice(f"each ID set of the {self.name} profile", name, self.datasets)
            chosen = {name: chosen[name] for name in datasets}
        if epochs is not None:
            check_count("epochs", epochs)
            chosen = {
                name: replace(d, full=d.full.stretched_to(epochs), low=d.low.stretched_to(epochs))
                for name, d in chosen.items()
            }
        first = next(iter(chosen))
        kept = self.ablation_pair[0] in chosen
        return replace(
            self,
            datasets=chosen,
            ablation_pair=self.ablation_pair if kept else (first, chosen[first].ood[0]),
            seeds=self.seeds if seeds is None else _listed("seeds", seeds),
            fraction=self.fraction if fraction is None else fraction,
        )

    def classifiers(
        self, regimes: Sequence[str] = REGIMES, datasets: Sequence[str] | None = None
    ) -> list[Recipe]:
        """`classifier` for every seed, in these regimes and on these ID sets (default: all)."""
        return [self.classifier(*cell) for cell in self._cells(regimes, datasets)]

    def finetuned_networks(
        self, regimes: Sequence[str] = REGIMES, datasets: Sequence[str] | None = None
    ) -> list[Recipe]:
        """`finetuned` for every seed, in these regimes and on these ID sets (default: all)."""
        return [self.finetuned(*cell) for cell in self._cells(regimes, datasets)]

    def public_networks(self) -> list[Recipe]:
        """The `checkpoints` whose ID set the profile has. Each is one network, called seed 0."""
        return [
            Recipe(c.dataset, c, c.schedule, augment=False, mixed_precision=False)
            for c in self.checkpoints
            if c.dataset in self.datasets
        ]

    def classifier(self, dataset: str, regime: str, seed: int) -> Recipe:
        """The network that MSP, ODIN, Mahalanobis and POD share."""
        epochs = self._epochs(dataset, regime).classifier
        return Recipe(
            dataset,
            self.network,
            Schedule(epochs, self.batch_size, weight_decay=self.weight_decay),
            seed,
            fraction=1.0 if regime == "full" else self.fraction,
            augment=self.datasets[dataset].augment,
            mixed_precision=self.mixed_precision,
            fast_cpu=self.fast_cpu,
        )

    def finetuned(self, dataset: str, regime: str, seed: int) -> Recipe:
        """POD+FT's network."""
        recipe, epochs = self.classifier(dataset, regime, seed), self._epochs(dataset, regime)
        on_pairs = Schedule(epochs.finetune, batch_size=32, lr=0.01, weight_decay=self.weight_decay)
        pairs = max(2, round(self.datasets[dataset].pairs_per_epoch * recipe.fraction))
        schedule = replace(recipe.schedule, epochs=epochs.pretrain)
        return replace(recipe, schedule=schedule, finetuning=FineTuning(on_pairs, pairs))

    def trained_for(self, epochs: int, seed: int) -> Recipe:
        """One point of Figure 6."""
        recipe = self.classifier(self.ablation_pair[0], "full", seed)
        schedule = replace(recipe.schedule, epochs=epochs)
        return replace(recipe, network=self.length_network, schedule=schedule)

    def _cells(
        self, regimes: Sequence[str], datasets: Sequence[str] | None
    ) -> list[tuple[str, str, int]]:
        names = self.datasets if datasets is None else _listed("datasets", datasets)
        return [(d, r, s) for r in _listed("regimes", regimes) for d in names for s in self.seeds]

    def _epochs(self, dataset: str, regime: str) -> Epochs:
        check_choice("dataset", dataset, self.datasets)
        check_choice("regime", regime, REGIMES)
        return getattr(self.datasets[dataset], regime)


def _listed(name: str, values: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(values, list | tuple | range) or not values:
        raise ValueError(f"{name} must be a list with one or more entries; got {values!r}")
    return tuple(values)


def _benchmarks(
    cifar: tuple[Epochs, Epochs], svhn: tuple[Epochs, Epochs]
) -> dict[str, InDistribution]:
    """The 16 pairs of Appendix B.3, given (full, low) epochs."""
    common = ("tinyimagenet", "lsun")
    return {
        "cifar10": InDistribution(("cifar100", "svhn", "celeba", *common), *cifar, 25_000, True),
        "cifar100": InDistribution(("cifar10", "svhn", "stl10", *common), *cifar, 25_000, True),
        "svhn": InDistribution(
            ("cifar10", "cifar100", "stl10", "celeba", *common), *svhn, 36_000, False
        ),
    }


_TABLE_3 = Epochs(200, 175, 25), Epochs(1000, 750, 250)
_FRACTIONS = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)

PAPER = Profile(
    name="paper",
    summary="the paper's recipe: ResNet-34 and WRN-40-2 on the benchmark images",
    datasets=_benchmarks(cifar=_TABLE_3, svhn=_TABLE_3),
    network=ResNet(),
    ablation_pair=("cifar10", "svhn"),
    length_network=WideResNet(),
    length_epochs=(50, 75, 100, 200, 300, 400, 500),
    sweep=Sweep(_FRACTIONS, epochs=(25, 50, 100, 200), widths=(8, 16, 32, 64)),
    backbone=Backbone(),
    checkpoints=CHECKPOINTS,
)

# Half of Table 3's epochs, or on full data as many as a core trains in about two hours.
_DEEP_LOW = Epochs(500, 375, 125)

DEEP = replace(
    PAPER,
    name="deep",
    summary="ResNet-34 at a quarter of its width, trained until it fits the benchmark images",
    datasets=_benchmarks(
        cifar=(Epochs(96, 84, 12), _DEEP_LOW), svhn=(Epochs(72, 63, 9), _DEEP_LOW)
    ),
    network=ResNet(width=16, stem_stride=2),
    backbone=None,
    fast_cpu=True,
)

CPU = replace(
    PAPER,
    name="cpu",
    summary="small networks and short schedules on the benchmark images",
    datasets=_benchmarks(
        cifar=(Epochs(16, 14, 2), Epochs(100, 75, 25)),
        svhn=(Epochs(6, 5, 1), Epochs(40, 30, 10)),
    ),
    network=ResNet(blocks=(1, 1, 1, 1), width=16, stem_stride=2),
    length_network=WideResNet(depth=10, width=1, stem_stride=2),
    length_epochs=(1, 2, 3, 4, 6, 8, 10),
    sweep=Sweep(_FRACTIONS, epochs=(2, 4, 8, 16, 32), widths=(4, 8, 16, 32)),
    weight_decay=3e-3,  # a shorter schedule needs a stronger decay
    checkpoints=(),
)

_DEMO_EPOCHS = Epochs(8, 7, 1), Epochs(24, 18, 6)

DEMO = Profile(
    name="demo",
    summary="tiny networks on scikit-learn's digits and photo patches, with no download",
    datasets={
        "digits04": InDistribution(("digits59", "temple", "flower"), *_DEMO_EPOCHS, 300, False),
        "temple": InDistribution(("flower", "digits04", "digits59"), *_DEMO_EPOCHS, 340, True),
    },
    network=ResNet(blocks=(1, 1, 1), width=8, stem_stride=2),
    ablation_pair=("digits04", "digits59"),
    length_network=WideResNet(depth=10, width=1, stem_stride=2),
    length_epochs=(1, 2, 3, 4, 6, 8, 10),
    sweep=Sweep(_FRACTIONS[1:], epochs=(2, 4, 8), widths=(4, 8, 16)),
    weight_decay=3e-3,
    batch_size=32,
)

PROFILES = {profile.name: profile for profile in (PAPER, DEEP, CPU, DEMO)}  # largest first


def choose_profile(name: str | None, device: torch.device) -> Profile:
    """The named profile, else `paper` on a CUDA GPU, else `demo`."""
    if name is None:
        return PAPER if device.type == "cuda" else DEMO
    check_choice("profile", name, PROFILES)
    return PROFILES[name]
