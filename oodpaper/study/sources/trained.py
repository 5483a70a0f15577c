"""Networks that are trained here, from random weights or from those of a `Model`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from oodpaper.base.networks import Architecture, Network
from oodpaper.methods.finetuning import attach_pair_head
from oodpaper.study.checkpoints import read_history
from oodpaper.study.models import Model
from oodpaper.study.recipes import FineTuning
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_scoring, time_step
from oodpaper.study.train_run import train_run
from oodpaper.study.work import Speed, Work


@dataclass(frozen=True)
class FromScratch(Source):
    architecture: Architecture | Model

    def make(self, device: torch.device) -> Iterator[Work]:
        left = self.epochs()[read_history(self.run.checkpoint_path).epochs :]
        for _, work in zip(train_run(self.run, device), left, strict=True):
            yield work

    def speed(self, device: torch.device) -> Speed:
        shape, size = self.run.image_shape, self._batch_size(device)
        scoring = time_scoring(self.architecture, shape, size, device)
        return scoring._replace(trained=time_step(self.run.recipe, shape, device))


@dataclass(frozen=True)
class FineTuned(FromScratch):
    """A classifier from scratch, then a second stage on pairs."""

    finetuning: FineTuning

    def epochs(self) -> list[Work]:
        on_pairs = Work(pairs=self.finetuning.pairs_per_epoch)
        return super().epochs() + [on_pairs] * self.finetuning.schedule.epochs

    def speed(self, device: torch.device) -> Speed:
        per_pair = time_step(self.run.recipe, self.run.image_shape, device, on_pairs=True)
        return super().speed(device)._replace(pairs=per_pair)

    def _restore(self, network: Network, weights: dict[str, torch.Tensor]) -> None:
        attach_pair_head(network)
        super()._restore(network, weights)
