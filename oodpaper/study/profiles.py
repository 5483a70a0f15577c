"""The study at four scales. A profile is data: `dataclasses.replace` makes another."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from oodpaper.datasets.catalogue import SOURCES
from oodpaper.datasets.own_splits import OwnImages
from oodpaper.datasets.pixels import ImageFormat
from oodpaper.datasets.splits import split_path
from oodpaper.detectors import Detector
from oodpaper.networks.resnets import MOST_WIDTH, Architecture, ResNet, WideResNet
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.labels import as_grids
from oodpaper.runner.models import Model
from oodpaper.runner.public_checkpoints import CHECKPOINTS, PublicCheckpoint
from oodpaper.runner.recipes import MOST_SEED, FineTuning, Recipe, check_network, is_trained_whole
from oodpaper.system.checks import check_choice, check_count, check_name, check_number
from oodpaper.system.folders import default_data_folder
from oodpaper.system.user_code import blaming, find
from oodpaper.training.linear_head import HEAD_SCHEDULE
from oodpaper.training.loop import MOST_EPOCHS, Schedule

REGIMES = ("full", "low")
ADJUSTABLE = ("seeds", "datasets", "fraction", "epochs")
# These stand beside the paper's figures, name a choice among detectors, or are columns of rows.
_TAKEN = re.compile(
    r"msp|odin|mahalanobis|pod|pod_ft|.*_tuned|(paper|any)_choice|id|ood|regime|seed|method|network"
)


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
    near: tuple[str, ...] = ()  # the OOD sets that show the same kind of thing; the rest are far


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
            check_count(
                "each entry of lengths", epochs, 1, MOST_EPOCHS
            )  # the notebook's name for them
        for width in self.widths:
            check_count("each entry of widths", width, maximum=MOST_WIDTH)


@dataclass(frozen=True)
class Profile:
    """A scale of the study. Take one from `PROFILES`, and change it with `adjusted` or `replace`.

    Attributes:
        name: Also that of its folder of committed rows.
        summary: One line for people.
        datasets: For each ID set, its OOD sets, its epochs and whether it is augmented.
        network: The architecture of the classifiers and of POD+FT, which may be a `Model`.
        ablation_pair: Figure 6's pair. Its ID set also serves the other ablations and the sweeps.
        length_network: Figure 6's architecture.
        length_epochs: Figure 6's training lengths; empty for a profile without that figure.
        sweep: The fractions, lengths and widths that the second part tries, or `None`.
        backbone: The frozen network of the comparison on pretrained features, or `None`.
        weight_decay: Of every network that is trained from scratch.
        batch_size: Of the classifiers' training.
        fraction: The low regime's share of each class's training images.
        seeds: One network is trained for each.
        mixed_precision: Train in bfloat16 on the GPUs that have it.
        fast_cpu: Do so on such CPUs too, and use faster float32 convolutions on the others.
        checkpoints: The public networks, which are downloaded and not trained.
        detectors: Your own, by name. A list is a grid: its first setting counts as untuned, and its
            best as `<name>_tuned`. The name of a later detector, such as "knn", replaces that one.
        more_networks: A list of models, each a `Model`, which are measured beside `network`.
        images: Your own sets, which `with_images` adds.
    """

    name: str
    summary: str
    datasets: Mapping[str, InDistribution]
    network: Architecture | Model
    ablation_pair: tuple[str, str]
    length_network: Architecture
    length_epochs: tuple[int, ...]
    sweep: Sweep | None
    backbone: Backbone | Model | None = None
    weight_decay: float = 5e-4
    batch_size: int = 128
    fraction: float = 0.1
    seeds: tuple[int, ...] = (0, 1, 2)
    mixed_precision: bool = True
    fast_cpu: bool = False
    checkpoints: tuple[PublicCheckpoint, ...] = ()
    detectors: Mapping[str, Detector | Sequence[Detector]] = field(default_factory=dict)
    more_networks: Sequence[Model] = ()
    images: Mapping[str, OwnImages] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_number("fraction", self.fraction, maximum=1)
        if self.fraction == 1:
            raise ValueError("fraction is the low regime's share of the data: it must be below 1")
        for seed in self.seeds:
            check_count("each seed", seed, minimum=0, maximum=MOST_SEED)
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds must be one or more distinct numbers; got {list(self.seeds)}")
        if not isinstance(self.detectors, Mapping) or not isinstance(self.more_networks, Sequence):
            raise ValueError("detectors must be a dict by name, and more_networks a list")
        for name in as_grids(self.detectors):
            check_name("a detector's name", name)
            if _TAKEN.fullmatch(name):
                raise ValueError(f"the book uses the name {name!r}; give your detector another")
        for network in (networks := [self.network, *self.more_networks]):
            check_network(network)
        names = [network.name for network in networks]
        if len(set(names)) < len(names):
            raise ValueError(f"each network needs a name of its own; got {names}")
        if not is_trained_whole(self.network):
            raise ValueError(f"{names[0]} cannot be trained for POD+FT; list it in more_networks")

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names of each ID set and OOD set that are measured together."""
        return [(name, ood) for name, dataset in self.datasets.items() for ood in dataset.ood]

    @property
    def on_benchmarks(self) -> bool:
        """Whether any ID set is one of the paper's."""
        return not self.datasets.keys().isdisjoint(PAPER.datasets)

    @property
    def trains_as_the_paper(self) -> bool:
        """Whether its classifiers have the paper's network and recipe, in any precision."""
        recipes = replace(self, mixed_precision=True, seeds=(0,)).classifiers()
        return set(recipes) <= set(PAPER.classifiers())

    @property
    def near_pairs(self) -> list[tuple[str, str]]:
        return [(name, ood) for name, dataset in self.datasets.items() for ood in dataset.near]

    def with_images(
        self,
        name: str,
        *,
        test: str | Path,
        train: str | Path | None = None,
        size: int | tuple[int, int] | None = None,
    ) -> "Profile":
        """The profile with a set of your own images, for `with_pairs` to name.

        Args:
            test: A folder or an `.npz` file. An OOD set needs nothing else.
            train: Likewise, for an ID set. Both folders then need a subfolder for each class.
            size: As for `Classifier`. The sets of a pair must have one size.
        """
        check_name("a dataset's name", name)
        paths: Any = [path and Path(path).expanduser().resolve(True) for path in (test, train)]
        if train and paths[0].is_dir() != paths[1].is_dir():
            raise ValueError("train and test must both be folders, or both be .npz files")
        images = OwnImages(paths[0], paths[1], ImageFormat(size))
        return replace(self, images={**self.images, name: images})

    def with_pairs(
        self,
        dataset: str,
        *,
        near: Sequence[str] = (),
        far: Sequence[str] = (),
        augment: bool | None = None,
    ) -> "Profile":
        """The profile with this ID set against just these OOD sets.

        Args:
            dataset: A new one trains for as many epochs as the profile's first.
            near: OOD sets that show the same kind of thing as the ID set.
            far: The others.
            augment: Whether training mirrors and shifts its images. By default a new set's does.
        """
        if isinstance(near, str) or isinstance(far, str):
            raise ValueError("near and far must be lists of names")
        ood = (*near, *far)
        if not ood or len({dataset, *ood}) <= len(ood):
            raise ValueError(f"{dataset} needs one or more distinct OOD sets; got {list(ood)}")
        for name, split in [(dataset, "train"), *((name, "test") for name in ood)]:
            own = [n for n, images in self.images.items() if getattr(images, split)]
            known = [n for n, s in SOURCES if s == split and n not in self.images]
            if name in self.images or not split_path(default_data_folder(), name, split).exists():
                check_choice(f"a set with {split} images", name, own + known)
        like = self.datasets.get(dataset, replace([*self.datasets.values()][0], augment=True))
        augment = like.augment if augment is None else augment
        paired = replace(like, ood=ood, near=tuple(near), augment=augment)
        is_lost = self.ablation_pair[0] == dataset and self.ablation_pair[1] not in ood
        pair = (dataset, ood[0]) if is_lost else self.ablation_pair
        return replace(self, datasets={**self.datasets, dataset: paired}, ablation_pair=pair)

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
            check_count("epochs", epochs, maximum=MOST_EPOCHS)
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

    def networks_of(self, model: Architecture | Backbone | Model) -> list[Recipe]:
        """`model` in place of each classifier. A checkpoint is one network, called seed 0."""
        if is_trained_whole(model):
            return replace(self, network=model, more_networks=()).classifiers()  # type: ignore[arg-type]
        fixed: Any = {"augment": False, "mixed_precision": False}
        schedule = replace(HEAD_SCHEDULE, lr=getattr(model, "first_lr", HEAD_SCHEDULE.lr))
        if dataset := getattr(model, "trained_on", None):
            if dataset not in self.datasets:
                warnings.warn(f"{model.name} is left out: {dataset} is no ID set", stacklevel=1)
            return [Recipe(dataset, model, Schedule(1), **fixed)] * (dataset in self.datasets)
        cells = [(r.dataset, r.seed, r.fraction) for r in self.classifiers()]
        return [Recipe(d, model, schedule, seed, share, **fixed) for d, seed, share in cells]

    def classifier(self, dataset: str, regime: str, seed: int) -> Recipe:
        """The network that MSP, ODIN, Mahalanobis and POD share."""
        epochs = self._epochs(dataset, regime).classifier
        return Recipe(
            dataset,
            self.network,
            self._schedule(self.network, epochs),
            seed,
            fraction=1.0 if regime == "full" else self.fraction,
            augment=self.datasets[dataset].augment,
            mixed_precision=self.mixed_precision,
            fast_cpu=self.fast_cpu,
        )

    def finetuned(self, dataset: str, regime: str, seed: int) -> Recipe:
        """POD+FT's network."""
        recipe, epochs = self.classifier(dataset, regime, seed), self._epochs(dataset, regime)
        on_pairs = Schedule(epochs.finetune, 32, min(0.01, recipe.schedule.lr), self.weight_decay)
        pairs = max(2, round(self.datasets[dataset].pairs_per_epoch * recipe.fraction))
        schedule = replace(recipe.schedule, epochs=epochs.pretrain)
        return replace(recipe, schedule=schedule, finetuning=FineTuning(on_pairs, pairs))

    def trained_for(self, epochs: int, seed: int) -> Recipe:
        """One point of Figure 6."""
        recipe = self.classifier(self.ablation_pair[0], "full", seed)
        schedule = self._schedule(self.length_network, epochs)
        return replace(recipe, network=self.length_network, schedule=schedule)

    def _schedule(self, network: Architecture | Model, epochs: int) -> Schedule:
        lr = network.first_lr if isinstance(network, Model) else Schedule.lr
        return Schedule(epochs, self.batch_size, lr, self.weight_decay)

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
    """The 16 pairs of Appendix B.3, given (full, low) epochs. Photos of objects are near CIFAR."""
    common, objects = ("tinyimagenet", "lsun"), ("cifar10", "cifar100", "stl10", "tinyimagenet")

    def on_cifar(*ood: str) -> InDistribution:
        return InDistribution(ood, *cifar, 25_000, True, tuple(n for n in ood if n in objects))

    return {
        "cifar10": on_cifar("cifar100", "svhn", "celeba", *common),
        "cifar100": on_cifar("cifar10", "svhn", "stl10", *common),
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
    summary="ResNet-34 at a quarter of its width, trained long on the benchmark images",
    datasets=_benchmarks(
        cifar=(Epochs(96, 84, 12), _DEEP_LOW), svhn=(Epochs(72, 63, 9), _DEEP_LOW)
    ),
    network=ResNet(width=16, stem_stride=2),
    length_epochs=(),
    sweep=None,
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
        "digits04": InDistribution(
            ("digits59", "temple", "flower"), *_DEMO_EPOCHS, 300, False, near=("digits59",)
        ),
        "temple": InDistribution(
            ("flower", "digits04", "digits59"), *_DEMO_EPOCHS, 340, True, near=("flower",)
        ),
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
    return as_profile(name)


def as_profile(profile: Profile | str) -> Profile:
    """A profile as it is, or from `cpu` or `file.py:name`, or either `adjusted_by_name`."""
    if isinstance(profile, Profile):
        return profile
    if isinstance(profile, str) and (call := re.fullmatch(r"(.+)(\(\w+=.*\))", profile)):
        with blaming(f"the profile {profile}"):
            given: Any = ast.parse(f"adjusted{call[2]}", mode="eval").body
            settings = {each.arg: ast.literal_eval(each.value) for each in given.keywords}
            return as_profile(call[1]).adjusted(**settings)
    if isinstance(profile, str) and ":" in profile:
        return _from_code(profile)
    check_choice("profile", profile, [*PROFILES, "or yours as file.py:name"])
    return PROFILES[profile]


def adjusted_by_name(name: str, settings: Mapping[str, Any]) -> str:
    """Such as `cpu(seeds=[0])`, which a notebook can take as its `profile`."""
    listed = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    return f"{name}({listed})" if settings else name


def _from_code(reference: str) -> Profile:
    """It is named after its file, unless it has a name of its own."""
    with blaming(reference):
        profile = find(reference)
        if not isinstance(profile, Profile):
            raise ValueError(f"it must be a Profile; got {type(profile).__name__}")
        if profile.name in PROFILES:
            stem = re.sub(r"\W", "_", Path(reference.rpartition(":")[0]).stem).strip("_")[:40]
            name = f"own_{stem}" if stem in PROFILES or not stem else stem
            profile = replace(profile, name=name, summary=f"your own, made from {profile.name}")
        check_name("its name", profile.name)
        return profile
