"""The study on the user's own machine: what is missing is fetched, trained and scored."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from oodpaper.classifier.outputs import Outputs
from oodpaper.datasets.catalogue import needs_download, obtain
from oodpaper.datasets.downloads import UnavailableError
from oodpaper.datasets.splits import Split, check_labels, load_split, split_path
from oodpaper.detectors import Detector
from oodpaper.runner.budget import Budget
from oodpaper.runner.code_keys import code_key
from oodpaper.runner.jobs import Job
from oodpaper.runner.labels import as_grids, is_built_in, label
from oodpaper.runner.plan import Plan, duration
from oodpaper.runner.pool import Pool
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.runs import Run
from oodpaper.runner.scores import BOTH_SIGNS, Keyed, RunScores
from oodpaper.runner.slurm import Slurm
from oodpaper.runner.sources import source_of
from oodpaper.runner.trial import try_out
from oodpaper.study.experiments import Answers, Measurement, Metrics, Results, by_recipe
from oodpaper.study.profiles import Profile, as_profile
from oodpaper.system.devices import thread_limit
from oodpaper.system.folders import default_data_folder, default_runs_folder


class FailedRunsError(ValueError):
    """Some networks could not be trained or scored. The others are finished and stored."""


_MOST_NAMED = 12  # networks, in the list of what will be trained
Executor = Pool | Slurm  # where jobs are performed


class Study(Results):
    """Answers experiments from stored runs, and first makes the ones that are missing.

    Args:
        profile: The scale of the study, its name in `PROFILES`, or `file.py:name`.
        data: The folder of `<name>-<split>.npz` files. By default `$OODPAPER_DATA`, else `data/`.
        runs: The folder of runs. By default `$OODPAPER_RUNS`, else `runs/`.
        executor: Where networks are trained. By default a `Pool()` on this machine.
        download: Whether to download missing datasets and public checkpoints. By default yes,
            unless `$OODPAPER_OFFLINE` is 1.
    """

    def __init__(
        self,
        profile: Profile | str,
        *,
        data: str | Path | None = None,
        runs: str | Path | None = None,
        executor: Executor | None = None,
        download: bool | None = None,
    ) -> None:
        self.profile = as_profile(profile)
        self.data = Path(data).expanduser().absolute() if data else default_data_folder()
        self.runs = Path(runs).expanduser().absolute() if runs else default_runs_folder()
        self.executor = executor or Pool()
        self.download = os.environ.get("OODPAPER_OFFLINE") != "1" if download is None else download
        self._unavailable: set[str | Recipe] = set()  # OOD sets and networks
        self._tried: set[object] = set()
        self._left_out: dict[object, set[type]] = {}  # the kinds of detector, by architecture
        own = {id(d): d for grid in as_grids(self.profile.detectors).values() for d in grid}
        self._own: list[Keyed] = [(d, code_key(d)) for d in own.values()]

    def answers(self, wanted: Sequence[Measurement]) -> Answers:
        self.announce_downloads(wanted)
        possible = self.prepare(wanted)
        self.perform(possible)
        found = {m: r for own in by_recipe(possible).values() for m, r in self.measure(own).items()}
        # A detector that one seed leaves out must not stay in the means of the others.
        return {m: found[m] if self._suited(m) or not m.detectors else [] for m in possible}

    def record(self, recipe: Recipe) -> dict[str, Any]:
        return self.run_of(recipe).record()

    def splits(self) -> dict[str, dict[str, Any]]:
        return self.describe_splits(self.profile.pairs)

    def outputs(self, recipe: Recipe, dataset: str | None = None) -> Outputs:
        """A network's features and logits on a test set, or by default on its training images.

        Those of its ID set have labels, which count from 0. What is missing is computed first.
        """
        return self._computed(recipe, dataset or recipe.dataset).outputs(dataset)

    def scores(self, recipe: Recipe, detector: Detector, dataset: str) -> np.ndarray:
        """The detector's score for each image of a test set, in order, on that network."""
        return self._computed(recipe, dataset, detector).of(detector, dataset)

    @cached_property
    def own_files(self) -> dict[tuple[str, str], Path]:
        """The file of each split of the profile's own images."""
        return {
            (name, split): path
            for name, images in self.profile.images.items()
            for split, path in images.paths(self.runs / "images").items()
        }

    def run_of(self, recipe: Recipe) -> Run:
        return Run(recipe, self.data, self.runs, self.own_files)

    def jobs(self, measurements: Iterable[Measurement]) -> list[Job]:
        """One for each recipe. Users' detectors beyond the profile's own are left to `measure`."""
        jobs = []
        for recipe, wanted in by_recipe(measurements).items():
            asked = {id(d): d for m in wanted for d in m.detectors}
            built_in = {label(d): d for d in asked.values() if is_built_in(d)}
            keyed = [(d, key) for d, key in self._own if id(d) in asked and not is_built_in(d)]
            detectors = [*built_in.values(), *(d for d, _ in keyed)]
            datasets = list(dict.fromkeys([recipe.dataset, *(m.ood for m in wanted)]))
            jobs.append(Job(self.run_of(recipe), detectors, datasets, keyed))
        return jobs

    def plan(self, *stages: Iterable[Measurement]) -> Plan:
        """The user's code is tried first, once for each kind of network and ID set."""
        jobs, labels = list(map(self.jobs, stages)), {label(d) for d, _ in self._own}
        for job in sorted(sum(jobs, []), key=lambda job: job.run.recipe.fraction):
            own = [d for d in job.detectors if labels and label(d) in labels]
            kind = job.run.recipe.network, job.run.recipe.dataset, *map(label, own)
            is_new = (own or job.has_own_code) and kind not in self._tried
            if is_new and job.run.has_images(None) and not job.is_done:
                with thread_limit(1):
                    try_out(job.run, own)
                self._tried.add(kind)
        return Plan.of(jobs, self.executor.local_device)

    def announce_downloads(self, *stages: Sequence[Measurement]) -> None:
        """The estimate comes before a download, which can take an hour."""
        pairs = {(m.recipe.dataset, m.ood) for stage in stages for m in stage}
        splits = {split for a, b in pairs for split in [(a, "train"), (b, "test")]}
        absent = {s[0] for s in splits - self.own_files.keys() if needs_download(self.data, *s)}
        if absent and self.download:
            self._announce(self.plan(*stages))
            names = ", ".join(sorted(absent))
            print(f"First, these are downloaded to {self.data}: {names}.", file=sys.stderr)

    def prepare(self, measurements: Iterable[Measurement]) -> list[Measurement]:
        """Fetch the images and checkpoints, and return the measurements that they allow."""
        wanted = list(measurements)
        splits = self._obtain(dict.fromkeys((m.recipe.dataset, m.ood) for m in wanted))
        for dataset, fraction in {(m.recipe.dataset, m.recipe.fraction) for m in wanted}:
            splits[f"{dataset}-train"].per_class_fraction(fraction)  # refuses one too small
        possible = [m for m in wanted if m.ood not in self._unavailable]
        if not possible:
            raise UnavailableError("none of the OOD sets is available")
        fetched = set(filter(self.fetch, by_recipe(possible)))
        if not fetched:
            raise UnavailableError("none of the networks is available")
        return [m for m in possible if m.recipe in fetched]

    def perform(self, *stages: Sequence[Measurement], budget: Budget | None = None) -> None:
        """Train and score what the stages still need, in order, with an estimate and progress."""
        plan = self.plan(*stages)
        if not plan.left:
            return
        self._announce(plan)
        if budget and budget.is_limited:
            limit = duration(budget.left)
            print(f"Only what can finish within {limit} is started.", file=sys.stderr)
        with tqdm(
            desc="Training and scoring",
            total=plan.seconds * (1 + 1e-9),  # the increments' sum must not round above it
            bar_format="{l_bar}{bar}| {elapsed} spent, {remaining} left",
            smoothing=0,
            mininterval=0.2 if sys.stderr.isatty() else 20,
        ) as bar:
            failures = self.executor.perform(plan, bar.update, budget)
        if failures:
            listed = "".join(f"\n  {name}: {cause}" for name, cause in sorted(failures.items()))
            raise FailedRunsError(
                f"{len(failures)} of {len(plan.unfinished)} networks failed:{listed}"
            )

    def measure(self, measurements: Sequence[Measurement]) -> Answers:
        """The rows of each measurement of one network, whose job is done."""
        scores = self._scores(measurements)
        data = {ood: scores.run.data_fingerprint(ood) for ood in {m.ood for m in measurements}}
        self._note_left_out(scores, measurements)
        found: Answers = {m: [] for m in measurements}
        with thread_limit(1):
            for m in measurements:
                if (suited := self._suited(m)) or not m.detectors:
                    found[m] = m.analysis.rows(scores, m.ood, suited)
        return {m: [{"data": data[m.ood]} | row for row in rows] for m, rows in found.items()}

    def describe_splits(self, pairs: Iterable[tuple[str, str]]) -> dict[str, dict[str, Any]]:
        return {
            name: {"source": split.source, "images": len(split), "fingerprint": split.fingerprint}
            for name, split in self._obtain(pairs).items()
        }

    def fetch(self, recipe: Recipe) -> bool:
        """Whether the network's own files, if any, could be had. If not, it is named once."""
        if recipe not in self._unavailable:
            try:
                source_of(self.run_of(recipe)).fetch(self.download)
            except UnavailableError as error:
                self._unavailable.add(recipe)
                name = f"{recipe.network.name} on {recipe.dataset}"
                print(f"{name} is not run: {error}", file=sys.stderr)
        return recipe not in self._unavailable

    def _note_left_out(self, scores: RunScores, measurements: Sequence[Measurement]) -> None:
        network, inside = scores.recipe.network, scores.recipe.dataset
        asked = [(d, n) for m in measurements for d in self._suited(m) for n in (inside, m.ood)]
        if kinds := {type(d) for d, name in asked if scores.leaves_out(d, name)}:
            self._left_out.setdefault(network, set()).update(kinds)
            names = " and ".join(sorted(kind.__name__ for kind in kinds))
            print(f"{network.name} is measured without {names}: {BOTH_SIGNS}.", file=sys.stderr)

    def _suited(self, m: Measurement) -> list[Detector]:
        return [d for d in m.detectors if type(d) not in self._left_out.get(m.recipe.network, ())]

    def _announce(self, plan: Plan) -> None:
        if names := plan.to_train:
            more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            print(f"To train: {', '.join(names[:_MOST_NAMED])}{more}.", file=sys.stderr)
        print(self.executor.summary(plan), file=sys.stderr)

    def _scores(self, measurements: Sequence[Measurement]) -> RunScores:
        """Of a job that is done, with the users' detectors that it left out."""
        (job,) = self.jobs(measurements)
        scores = job.scores(self.executor.local_device)
        users = {id(d): d for m in measurements for d in m.detectors if not is_built_in(d)}
        with thread_limit(1):
            for _ in scores.compute(list(users.values()), job.datasets):
                pass
        return scores

    def _computed(self, recipe: Recipe, dataset: str, *detectors: Detector) -> RunScores:
        wanted = self.prepare([Measurement(recipe, dataset, "", list(detectors), Metrics())])
        self.perform(wanted)
        return self._scores(wanted)

    def _obtain(self, pairs: Iterable[tuple[str, str]]) -> dict[str, Split]:
        """An ID set is required. An OOD set that cannot be had is named once, and left out."""
        pairs, splits = list(pairs), {}
        for dataset in dict(pairs):
            for split in ("train", "test"):
                try:
                    splits[f"{dataset}-{split}"] = self._split(dataset, split)
                except UnavailableError as error:
                    raise UnavailableError(f"the ID set {dataset} is missing: {error}") from error
            files = [self._path(dataset, split) for split in ("train", "test")]
            check_labels(splits[f"{dataset}-train"], splits[f"{dataset}-test"], *files)
        for dataset, ood in pairs:
            if ood in self._unavailable:
                continue
            try:
                splits[f"{ood}-test"] = self._split(ood, "test")
            except UnavailableError as error:
                self._unavailable.add(ood)
                print(f"The pairs with {ood} are not run: {error}", file=sys.stderr)
                continue
            for name in (f"{dataset}-test", f"{ood}-test"):
                found, trained = (splits[n].images.shape[1:3] for n in (name, f"{dataset}-train"))
                if found != trained:
                    raise ValueError(
                        f"{name} has images of {found[0]} x {found[1]} px, but networks for "
                        f"{dataset} are trained on {trained[0]} x {trained[1]}; resize them"
                    )
        return splits

    def _path(self, name: str, split: str) -> Path:
        return self.own_files.get((name, split), split_path(self.data, name, split))

    def _split(self, name: str, split: str) -> Split:
        if (name, split) in self.own_files:
            return load_split(self.own_files[name, split])
        return obtain(self.data, name, split, self.download)
