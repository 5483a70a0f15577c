"""The user's own runs as they stand, when the study may have been stopped part of the way."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from oodpaper.runner.jobs import Job
from oodpaper.runner.labels import is_built_in
from oodpaper.runner.recipes import Recipe
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.experiments import Answers, Measurement
from oodpaper.study.profiles import Profile
from oodpaper.study.study import Study
from oodpaper.system.folders import default_runs_folder


class NotRunError(NotCommittedError):
    """The user's runs have not got that far."""


class FinishedRuns(Study):
    """A `Study` that never downloads or trains. It can still score a network that is trained."""

    def __init__(self, profile: Profile | str, **options: Any) -> None:
        super().__init__(profile, **options, download=False)
        self._run = cache(self.run_of)
        self._is_trained = cache(lambda recipe: self._run(recipe).is_trained)
        self._job = cache(lambda recipe, name: Job(self._run(recipe), [], [name], self._own))
        self._has_outputs = cache(lambda recipe, name: self._job(recipe, name).is_done)

    def is_trained(self, m: Measurement) -> bool:
        return self._is_trained(m.recipe)

    def holds(self, m: Measurement) -> bool:
        """Whether its scores are stored, but for those of a user's detector that never are."""
        keyed = {id(detector) for detector, _ in self._own}
        stored = [d for d in m.detectors if id(d) in keyed or is_built_in(d)]
        device = self.executor.local_device
        return all(
            self._has_outputs(m.recipe, name)
            and not self._job(m.recipe, name).scores(device).missing(stored, name)
            for name in (m.recipe.dataset, m.ood)
        )

    def answers(self, wanted: Sequence[Measurement]) -> Answers:
        for recipe in self._untrained(wanted):
            raise NotRunError(f"your runs have not trained {recipe.name}")
        return super().answers(wanted)

    def measurable(self, wanted: Sequence[Measurement]) -> list[Measurement]:
        missing = self.missing
        return [m for m in wanted if m.ood not in missing]

    def splits(self) -> dict[str, dict[str, Any]]:
        fetched = {name for name in self.profile.datasets if self._path(name, "train").exists()}
        return self.describe_splits(pair for pair in self.profile.pairs if pair[0] in fetched)

    def _untrained(self, wanted: Sequence[Measurement]) -> list[Recipe]:
        return [m.recipe for m in wanted if not self.is_trained(m)]


def has_runs(profile: Profile) -> bool:
    """Whether the user has trained any network of its architecture. No image is read."""
    name = re.compile(rf"pct-{re.escape(profile.network.name.lower())}-\d+ep")
    return any(name.search(path.parent.name) for path in default_runs_folder().glob("*/run.json"))
