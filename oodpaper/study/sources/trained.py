"""Networks that are trained here, from random weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from oodpaper.base.networks import Architecture
from oodpaper.study.checkpoints import read_history
from oodpaper.study.recipes import FineTuning
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_pass, time_step
from oodpaper.study.train_run import train_run
from oodpaper.study.work import Speed, Work


@dataclass(frozen=True)
class FromScratch(Source):
    architecture: Architecture

    def make(self, device: torch.device) -> Iterator[Work]:
        left = self.epochs()[read_history(self.run.checkpoint_path).epochs :]
        for _, work in zip(train_run(self.run, device), left, strict=True):
            yield work

    def speed(self, device: torch.device) -> Speed:
        side, size = self.run.image_side, self._batch_size(device)
        return Speed(
            trained=time_step(self.run.recipe, side, device),
            passes=time_pass(self.architecture, side, size, device),
        )


@dataclass(frozen=True)
class FineTuned(FromScratch):
    """A classifier from scratch, then a second stage on pairs."""

    finetuning: FineTuning

    def epochs(self) -> list[Work]:
        on_pairs = Work(pairs=self.finetuning.pairs_per_epoch)
        return super().epochs() + [on_pairs] * self.finetuning.schedule.epochs

    def speed(self, device: torch.device) -> Speed:
        per_pair = time_step(self.run.recipe, self.run.image_side, device, on_pairs=True)
        return super().speed(device)._replace(pairs=per_pair)
