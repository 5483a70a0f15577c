"""A user's own checkpoint: stored as it is, in place of training."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from oodpaper.base.devices import seeded
from oodpaper.study.checkpoints import History
from oodpaper.study.models import Model
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_scoring
from oodpaper.study.work import Speed, Work


@dataclass(frozen=True)
class Given(Source):
    model: Model

    def epochs(self) -> list[Work]:
        return []

    def make(self, device: torch.device) -> Iterator[Work]:
        with seeded(0, device):
            self.run.store(self.model.build(self.run.classes), self.run.normalisation, History())
        yield Work()

    def speed(self, device: torch.device) -> Speed:
        return time_scoring(self.model, self.run.image_shape, self._batch_size(device), device)
