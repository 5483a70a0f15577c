"""What is left of a set of jobs, and how long it should take on this machine."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from oodpaper.runner.jobs import Job
from oodpaper.runner.timing import speed_of
from oodpaper.runner.work import Speed, Work, total
from oodpaper.system.devices import tried
from oodpaper.system.user_code import blaming


@dataclass(frozen=True)
class Planned:
    job: Job
    work: Work
    speed: Speed

    @property
    def seconds(self) -> float:
        return self.speed.seconds(self.work)


@dataclass(frozen=True)
class Plan:
    done: list[Job]
    left: list[Planned]  # longest first, so that no worker starts a long job at the end

    @staticmethod
    def of(jobs: Sequence[Job], device: torch.device) -> "Plan":
        done, left = [], []
        counted: set[Hashable] = set()  # the passes that give logits and features may be shared
        for job in jobs:
            if job.is_done:
                done.append(job)
            else:
                source, work = job.source, job.work_left()
                for dataset in [None, *job.datasets]:
                    if (key := source.passes_key(dataset)) not in counted:
                        counted.add(key)
                        work = total(work, Work(passes=source.passes_left(dataset)))
                with blaming(job.name) if job.has_own_code else nullcontext():
                    left.append(Planned(job, work, speed_of(source, tried(device))))
        return Plan(done, sorted(left, key=lambda planned: -planned.seconds))

    @property
    def seconds(self) -> float:
        """Of one worker."""
        return sum(planned.seconds for planned in self.left)

    def summary(self, side_by_side: int) -> str:
        if not self.left:
            return f"Networks: {len(self.done)} trained and scored, none left."
        to_train = sum(not planned.job.run.is_trained for planned in self.left)
        seconds = max(self.seconds / side_by_side, self.left[0].seconds)
        return (
            f"Networks: {len(self.done)} done, {to_train} to train and score, "
            f"{len(self.left) - to_train} to score only. Estimated time: {duration(seconds)}."
        )


def duration(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("hours", 3_600), ("minutes", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(2, round(seconds))} seconds"
