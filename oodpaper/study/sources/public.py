"""A public checkpoint: fetched and checked, in place of training."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from oodpaper.base.devices import seeded
from oodpaper.study.checkpoints import History
from oodpaper.study.public_checkpoints import PublicCheckpoint
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_scoring
from oodpaper.study.work import Speed, Work


@dataclass(frozen=True)
class Published(Source):
    checkpoint: PublicCheckpoint

    def fetch(self, download: bool) -> None:
        if not self.run.is_trained:
            self.checkpoint.file.fetch(self.run.data_folder, download)

    def epochs(self) -> list[Work]:
        return []

    def make(self, device: torch.device) -> Iterator[Work]:
        checkpoint = self.checkpoint
        if checkpoint.dataset != self.run.recipe.dataset:
            raise ValueError(f"this {checkpoint.name} was trained on {checkpoint.dataset}")
        path = checkpoint.file.fetch(self.run.data_folder, download=False)
        with seeded(0, device):
            network = checkpoint.load(path, classes=self.run.training_labels().max() + 1)
        origin = {key: getattr(checkpoint, key) for key in ("url", "sha256", "credit", "licence")}
        normalisation = {"mean": checkpoint.mean, "std": checkpoint.std}
        self.run.store(network, normalisation, History(), checkpoint=origin)
        yield Work()

    def speed(self, device: torch.device) -> Speed:
        shape, size = self.run.image_shape, self._batch_size(device)
        return time_scoring(self.checkpoint, shape, size, device)

    def _batch_size(self, device: torch.device) -> int:
        """They keep all 32 px through their first stage, so a CPU's cache holds fewer images."""
        return 32 if device.type == "cpu" else super()._batch_size(device)
