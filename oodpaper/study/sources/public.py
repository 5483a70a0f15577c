"""A public checkpoint: fetched and checked, in place of training."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from oodpaper.base.devices import seeded
from oodpaper.study.checkpoints import History
from oodpaper.study.public_checkpoints import PublicCheckpoint
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_pass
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
        path = checkpoint.file.fetch(self.run.data_folder, download=False)
        with seeded(0, device):
            network = checkpoint.load(path, classes=self.run.training_labels().max() + 1)
        origin = {key: getattr(checkpoint, key) for key in ("url", "sha256", "credit", "licence")}
        normalisation = {"mean": checkpoint.mean, "std": checkpoint.std}
        self.run.store(network, normalisation, History(), checkpoint=origin)
        yield Work()

    def speed(self, device: torch.device) -> Speed:
        side, size = self.run.image_side, self._batch_size(device)
        return Speed(passes=time_pass(self.checkpoint, side, size, device))

    def _batch_size(self, device: torch.device) -> int:
        """They keep all 32 px through their first stage, so a CPU's cache holds fewer images."""
        return 32 if device.type == "cpu" else super()._batch_size(device)
