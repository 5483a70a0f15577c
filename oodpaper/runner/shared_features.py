"""A frozen backbone's features of a split, computed once for every run that needs them.

<runs>/features/<backbone>-<key>/<the split's fingerprint>/<first image>.npz
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from oodpaper.classifier.wrapper import Classifier
from oodpaper.datasets.splits import Split
from oodpaper.networks.network import placed
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.models import Model
from oodpaper.system.devices import seeded
from oodpaper.system.storage import RECOMPUTE, digest, is_whole, read_arrays, write_arrays

FEATURES_VERSION = 1  # raise this when a change gives other features, or other chunks
CHUNK = 512  # images per file: all that a kill loses
BATCH = 32


@dataclass(frozen=True)
class SharedFeatures:
    backbone: Backbone | Model
    split: Split
    runs_folder: Path

    @property
    def images_left(self) -> int:
        return sum(min(CHUNK, len(self.split) - start) for start in self._missing())

    def compute(self, device: torch.device) -> Iterator[int]:
        """Compute what is missing, yielding counts of images. Processes share the work."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for wait in (False, True):  # first the chunks that nobody is working on
            for start in self._missing():
                path = self._path(start)
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), blocking=wait):
                    if not is_whole(path):
                        images = self.split.images[start : start + CHUNK]
                        outputs = _loaded(self.backbone, device).outputs(images)
                        write_arrays(path, {"features": outputs.features.float().numpy()})
                        yield len(images)

    def read(self) -> torch.Tensor:
        """Images x features, in float32."""
        chunks = [read_arrays(self._path(start), RECOMPUTE)["features"] for start in self._starts]
        return torch.from_numpy(np.concatenate(chunks))

    @property
    def _starts(self) -> range:
        return range(0, len(self.split), CHUNK)

    def _missing(self) -> list[int]:
        return [start for start in self._starts if not is_whole(self._path(start))]

    def _path(self, start: int) -> Path:
        return self._folder / f"{start}.npz"

    @cached_property
    def _folder(self) -> Path:
        key = self.backbone.key if isinstance(self.backbone, Model) else self.backbone.name
        name = f"{self.backbone.name}-{digest([key, FEATURES_VERSION])}"
        return self.runs_folder / "features" / name / self.split.fingerprint


@lru_cache(maxsize=1)
def _loaded(backbone: Backbone | Model, device: torch.device) -> Classifier:
    with seeded(0, device):
        network = placed(backbone.build(classes=2), device)
    return Classifier(network, **backbone.normalisation, batch_size=BATCH)
