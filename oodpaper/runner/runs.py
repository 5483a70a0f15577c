"""A run: a recipe, its training images, and the folder that keeps what comes of them."""

import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from oodpaper.datasets import catalogue
from oodpaper.datasets.splits import Split, load_split, split_path
from oodpaper.runner.recipes import Recipe
from oodpaper.system.storage import (
    DamagedFileError,
    digest,
    is_whole,
    read_versioned_json,
    write_json,
)
from oodpaper.training.checkpoints import History, save_tensors
from oodpaper.version import __version__

RUN_FORMAT = 1
# Work is saved at the first chance after this many seconds, so a kill loses under twice as much.
SAVE_EVERY = 30.0


@dataclass(frozen=True)
class Run:
    """A `dataset` alone names its test split, and `None` the images that are trained on."""

    recipe: Recipe
    data_folder: Path
    runs_folder: Path
    own_files: Mapping[tuple[str, str], Path] = field(default_factory=dict, hash=False)

    def path(self, dataset: str, split: str) -> Path:
        return self.own_files.get((dataset, split), split_path(self.data_folder, dataset, split))

    def split(self, dataset: str, split: str) -> Split:
        return load_split(self.path(dataset, split))

    @property
    def full_training_set(self) -> Split:
        return self.split(self.recipe.dataset, "train")

    def split_name(self, dataset: str | None) -> tuple[str, str]:
        return (self.recipe.dataset, "train") if dataset is None else (dataset, "test")

    def images(self, dataset: str | None) -> Split:
        split = self.split(*self.split_name(dataset))
        return self.recipe.training_subset(split) if dataset is None else split

    def training_labels(self) -> np.ndarray:
        """Counted from 0."""
        classes, labels = np.unique(self.images(None).labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"{self.recipe.dataset}-train.npz needs labels of 2 or more classes")
        return labels

    @property
    def classes(self) -> int:
        return len(np.unique(self.full_training_set.labels))

    @property
    def normalisation(self) -> dict[str, Any]:
        """The network's own, else the full set's in both regimes, as in the authors' code."""
        mean, std = self.full_training_set.channel_statistics
        std = [value if value > 1e-6 else 1.0 for value in std]  # a channel may never vary
        return getattr(self.recipe.network, "normalisation", None) or {"mean": mean, "std": std}

    def has_images(self, dataset: str | None) -> bool:
        """Whether they are on disk, and so are the training images that name the run's folder."""
        names = map(self.split_name, [None, dataset])
        return all(self.path(*name).exists() for name in names)

    def image_count(self, dataset: str | None, whole: bool = False) -> int:
        """Also before they are on disk. `whole` disregards the recipe's fraction."""
        name = self.split_name(dataset)
        is_own = name in self.own_files
        count = len(self.split(*name)) if is_own else catalogue.image_count(self.data_folder, *name)
        return count if dataset or whole else round(count * self.recipe.fraction)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The height and width of the training images, also before they are on disk."""
        if self.has_images(None):
            return self.full_training_set.images.shape[1:3]
        return (catalogue.image_side(self.recipe.dataset),) * 2

    def data_fingerprint(self, ood: str) -> str:
        """Identifies the three sets of images behind a measurement against `ood`."""
        tests = [self.split(name, "test") for name in (self.recipe.dataset, ood)]
        return digest([split.fingerprint for split in [self.full_training_set, *tests]])

    @cached_property
    def folder(self) -> Path:
        key = digest([self.recipe.key, self.full_training_set.fingerprint])
        return self.runs_folder / f"{self.recipe.name}-{key}"

    def scores_folder(self, dataset: str | None) -> Path:
        name = "train" if dataset is None else f"{dataset}-{self.images(dataset).fingerprint}"
        return self.folder / "scores" / name

    @property
    def checkpoint_path(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def weights_path(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def record_path(self) -> Path:
        return self.folder / "run.json"

    @property
    def is_trained(self) -> bool:
        """The record is written last. Weights may have been deleted, once all was scored."""
        if not self.has_images(None) or not is_whole(self.record_path):
            return False
        return is_whole(self.weights_path) or not self.weights_path.exists()

    def damaged_files(self) -> list[Path]:
        """Those that are there, but empty or cut short."""
        stored = [self.record_path, self.weights_path, *self.folder.glob("scores/*/*.npz")]
        return [path for path in stored if path.exists() and not is_whole(path)]

    def record(self) -> dict[str, Any]:
        """The recipe, data, versions, device, seconds and history of the finished training."""
        return read_versioned_json(self.record_path, RUN_FORMAT, self._retrain)

    def weights(self) -> dict[str, torch.Tensor]:
        try:
            return safetensors.torch.load_file(self.weights_path)
        except (SafetensorError, FileNotFoundError) as error:
            raise DamagedFileError(self.weights_path, error, self._retrain) from error

    def store(self, network: torch.nn.Module, history: History, **further: Any) -> None:
        """Write the finished network's weights, and then its record."""
        full_set = self.full_training_set
        record = {
            "format": RUN_FORMAT,
            "name": self.recipe.name,
            "recipe_key": self.recipe.key,
            "recipe": self.recipe.as_json(),
            "training_data": {
                "fingerprint": full_set.fingerprint,
                "source": full_set.source,
                "images": len(full_set),
                "images_used": len(self.images(None)),
            },
            "normalisation": self.normalisation,
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            "versions": {
                "oodpaper": __version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "numpy": np.__version__,
            },
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        save_tensors(self.weights_path, network.state_dict())
        write_json(self.record_path, record | asdict(history) | further)

    @property
    def _retrain(self) -> str:
        return f"Delete {self.folder} to train this network again."
