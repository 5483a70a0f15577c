"""A job: all the training and scoring that is wanted of one network."""

import shutil
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from filelock import FileLock

from oodpaper.detectors import Detector
from oodpaper.runner.models import Model
from oodpaper.runner.runs import Run
from oodpaper.runner.scores import Keyed, RunScores
from oodpaper.runner.sources import Source, source_of
from oodpaper.runner.work import Work, comparisons_per_image, passes_per_image, total
from oodpaper.system.storage import DamagedFileError
from oodpaper.system.user_code import packed, unpacked
from oodpaper.training.checkpoints import read_history

_USUAL_CLASSES = 10  # for an estimate before the labels are downloaded


@dataclass(frozen=True)
class Job:
    run: Run
    detectors: list[Detector]
    datasets: list[str]  # the test sets, ID first
    keyed: Sequence[Keyed] = ()  # those of the detectors that are the user's

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker or a SLURM task may be unable to import the user's code, so it travels too."""
        parts = self.run, self.detectors, self.datasets, self.keyed
        return (_unpacked_job, packed(parts)) if self.has_own_code else (Job, parts)

    @property
    def has_own_code(self) -> bool:
        return bool(self.keyed) or isinstance(self.run.recipe.network, Model)

    @property
    def name(self) -> str:
        return self.run.recipe.name

    @property
    def source(self) -> Source:
        return source_of(self.run)

    @property
    def is_done(self) -> bool:
        has_outputs = all(map(self._has_outputs, [None, *self.datasets]))
        return has_outputs and not any(map(self._unscored, self.datasets))

    def work_left(self) -> Work:
        """Also before the data is downloaded. It leaves out `Source.passes_left`."""
        run, done, classes = self.run, 0, _USUAL_CLASSES
        if run.has_images(None):
            classes = run.classes
            with suppress(DamagedFileError):  # `perform` reports it, and other jobs go on
                done = read_history(run.checkpoint_path).epochs
        pieces = [] if run.is_trained else self.source.epochs()[done:]
        bank = run.image_count(None)
        for name in self.datasets:
            detectors, images = self._unscored(name), run.image_count(name)
            compared = sum(comparisons_per_image(d, bank, classes) for d in detectors)
            passes = passes_per_image(detectors)
            pieces.append(Work(passes=passes * images, compared=compared * images))
        return total(*pieces)

    def perform(self, device: torch.device, wait: bool = True) -> Generator[Work, None, None]:
        """Do what is left, yielding each piece of work once it is done.

        One process works on a run at a time. Without `wait`, others get `filelock.Timeout`.
        """
        run = self.run
        run.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(run.folder / ".lock", blocking=wait):
            for leftover in run.folder.rglob(".*.partial"):  # from a kill in mid-write
                leftover.unlink()
            for path in run.damaged_files():
                print(f"{path} is damaged, and is made again.", file=sys.stderr)
                if path.suffix == ".npz":
                    path.unlink()
            if not run.is_trained:
                shutil.rmtree(run.folder / "scores", ignore_errors=True)  # of other weights
                yield from self.source.make(device)
            for passes in self.scores(device).compute(self.detectors, self.datasets):
                yield Work(passes=passes)

    def scores(self, device: torch.device) -> RunScores:
        return RunScores(self.run, device, self.keyed)

    def _unscored(self, dataset: str) -> list[Detector]:
        if not self._has_outputs(dataset):
            return self.detectors
        return self.scores(torch.device("cpu")).missing(self.detectors, dataset)

    def _has_outputs(self, dataset: str | None) -> bool:
        run = self.run
        return run.is_trained and run.has_images(dataset) and not self.source.passes_left(dataset)


def _unpacked_job(search_path: list[str], content: bytes) -> Job:
    return Job(*unpacked(search_path, content))
