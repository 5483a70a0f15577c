"""A job: all the training and scoring that is wanted of one network."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from filelock import FileLock

from oodpaper.base.storage import DamagedFileError
from oodpaper.methods.detectors import Detector
from oodpaper.study.checkpoints import read_history
from oodpaper.study.experiments import Measurement
from oodpaper.study.labels import is_built_in, label
from oodpaper.study.runs import Run
from oodpaper.study.scores import RunScores, passes_per_image
from oodpaper.study.sources import Source, source_of
from oodpaper.study.work import Work, total


@dataclass(frozen=True)
class Job:
    run: Run
    detectors: list[Detector]
    datasets: list[str]  # the test sets, ID first

    @staticmethod
    def serving(run: Run, measurements: Sequence[Measurement]) -> "Job":
        """Users' detectors are left out: they are scored where they were defined."""
        detectors = {label(d): d for m in measurements for d in m.detectors if is_built_in(d)}
        datasets = dict.fromkeys([run.recipe.dataset, *(m.ood for m in measurements)])
        return Job(run, list(detectors.values()), list(datasets))

    @property
    def name(self) -> str:
        return self.run.recipe.name

    @property
    def source(self) -> Source:
        return source_of(self.run)

    @property
    def is_done(self) -> bool:
        return all(self._has_outputs(name) and not self._unscored(name) for name in self.datasets)

    def work_left(self) -> Work:
        """Also before the data is downloaded. It leaves out `output_passes_left`."""
        run, done = self.run, 0
        if run.has_images(None):
            with suppress(DamagedFileError):  # `perform` reports it, and other jobs go on
                done = read_history(run.checkpoint_path).epochs
        epochs = [] if run.is_trained else self.source.epochs()[done:]
        steps = (passes_per_image(self._unscored(n)) * run.image_count(n) for n in self.datasets)
        return total(*epochs, Work(passes=sum(steps)))

    def output_passes_left(self) -> dict[Hashable, int]:
        """The passes that give logits and features, under keys that other jobs may share."""
        source = self.source
        return {source.passes_key(n): source.passes_left(n) for n in [None, *self.datasets]}

    def perform(self, device: torch.device, wait: bool = True) -> Iterator[Work]:
        """Do what is left, yielding each piece of work once it is done.

        One process works on a run at a time. Without `wait`, others get `filelock.Timeout`.
        """
        run = self.run
        run.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(run.folder / ".lock", blocking=wait):
            for leftover in run.folder.rglob(".*.partial"):  # from a kill in mid-write
                leftover.unlink()
            if not run.is_trained:
                yield from self.source.make(device)
            for passes in RunScores(run, device).compute(self.detectors, self.datasets):
                yield Work(passes=passes)

    def _unscored(self, dataset: str) -> list[Detector]:
        if not self._has_outputs(dataset):
            return self.detectors
        return RunScores(self.run, torch.device("cpu")).missing(self.detectors, dataset)

    def _has_outputs(self, dataset: str) -> bool:
        run = self.run
        return run.is_trained and run.has_images(dataset) and not self.source.passes_left(dataset)
