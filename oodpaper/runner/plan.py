"""What is left of a set of jobs, and how long it should take on this machine."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from oodpaper.runner.jobs import Job
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.runs import Run
from oodpaper.runner.timing import speed_of
from oodpaper.runner.work import Speed, Work, total
from oodpaper.system.devices import tried
from oodpaper.system.user_code import blaming

_SETUP = 0.1  # seconds to build and load a network, which is most of a small job


@dataclass(frozen=True)
class Planned:
    job: Job
    work: Work
    speed: Speed
    follows: bool = False  # an earlier job trains its network
    setup: float = 0.0  # seconds beside the work

    @property
    def seconds(self) -> float:
        return self.setup + self.speed.seconds(self.work)


@dataclass(frozen=True)
class Plan:
    done: list[Job]  # one for each network that has nothing left
    left: list[Planned]

    @staticmethod
    def of(stages: Sequence[Sequence[Job]], device: torch.device) -> "Plan":
        """Stage by stage, the longest first within each. A network may have a job in several."""
        done: dict[Recipe, Job] = {}
        left: list[Planned] = []
        begun: set[Recipe] = set()
        counted: set[Hashable] = set()  # the passes that give logits and features may be shared
        for jobs in stages:
            stage = []
            for job in jobs:
                if job.is_done:
                    done[job.run.recipe] = job
                    continue
                source, work, follows = job.source, job.work_left(), job.run.recipe in begun
                begun.add(job.run.recipe)
                if follows:
                    work = work._replace(trained=0, pairs=0)
                for dataset in [None, *job.datasets]:
                    parts = source.passes_by_key(dataset)
                    work = total(work, Work(passes=sum(parts[k] for k in parts.keys() - counted)))
                    counted.update(parts)
                with blaming(job.name) if job.has_own_code else nullcontext():
                    speed = speed_of(source, tried(device))
                stage.append(Planned(job, work, speed, follows, _SETUP))
            left += sorted(stage, key=lambda planned: -planned.seconds)
        return Plan([job for recipe, job in done.items() if recipe not in begun], left)

    @property
    def seconds(self) -> float:
        """Of one worker."""
        return sum(planned.seconds for planned in self.left)

    @property
    def unfinished(self) -> dict[Run, float]:
        """The seconds that each network still needs, in the order in which they start."""
        found: dict[Run, float] = {}
        for planned in self.left:
            found[planned.job.run] = found.get(planned.job.run, 0) + planned.seconds
        return found

    @property
    def to_train(self) -> list[str]:
        return [run.recipe.name for run in self.unfinished if not run.is_trained]

    def summary(self, side_by_side: int) -> str:
        if not self.left:
            return f"Networks: {len(self.done)} done, none left."
        unfinished, to_train = self.unfinished, len(self.to_train)
        seconds = max(self.seconds / side_by_side, *unfinished.values())
        return (
            f"Networks: {len(self.done)} done, {to_train} to train and score, "
            f"{len(unfinished) - to_train} to score only. Estimated time: {duration(seconds)}."
        )


def duration(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("hours", 3_600), ("minutes", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(2, round(seconds))} seconds"
