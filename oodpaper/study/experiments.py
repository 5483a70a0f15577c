"""An experiment names networks, detectors and pairs to measure. `Results` give its rows."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors import Detector
from oodpaper.metrics.detection import auroc, fnr_at_95
from oodpaper.runner.labels import as_grids, is_built_in, label, settings
from oodpaper.runner.recipes import Recipe, plain
from oodpaper.study.profiles import Profile
from oodpaper.system.storage import digest

Row = dict[str, Any]
DECIMALS = 3  # of a percentage point: far below the effect of one test image on FNR@95


class Scores(Protocol):
    """One network's outputs and per-image scores: those of a run, or of a kept sample."""

    recipe: Recipe

    @property
    def training_outputs(self) -> Outputs: ...

    def outputs(self, dataset: str | None) -> Outputs: ...

    def of(self, detector: Detector, dataset: str) -> np.ndarray: ...

    def accuracy(self, detector: Detector) -> float | None: ...


@dataclass(frozen=True)
class Analysis(ABC):
    """Turns one network's per-image scores on one pair into rows. Its fields are its settings."""

    table: ClassVar[str]  # names the file that its rows are committed to

    def groups(self, methods: Mapping[str, list[Detector]]) -> list[tuple[str, list[Detector]]]:
        """The detectors that are analysed together, with their method. By default each is alone."""
        return [(method, [d]) for method, detectors in methods.items() for d in detectors]

    @abstractmethod
    def rows(self, scores: Scores, ood: str, detectors: Sequence[Detector]) -> list[Row]:
        """One or more rows for a group."""


@dataclass(frozen=True)
class Metrics(Analysis):
    """AUROC, FNR@95 and, for the detectors that classify, ID accuracy. All are in percent."""

    table: ClassVar[str] = "metrics"

    def rows(self, scores: Scores, ood: str, detectors: Sequence[Detector]) -> list[Row]:
        (detector,) = detectors
        inside, outside = scores.of(detector, scores.recipe.dataset), scores.of(detector, ood)
        accuracy = scores.accuracy(detector)
        return [
            {
                "auroc": percent(auroc(inside, outside)),
                "fnr95": percent(fnr_at_95(inside, outside)),
                "accuracy": float("nan") if accuracy is None else percent(accuracy),
            }
        ]


def percent(fraction: float) -> float:
    return round(100 * float(fraction), DECIMALS)


@dataclass(frozen=True, eq=False)
class Measurement:
    """The smallest thing that is looked up: one analysis of one group, network and pair."""

    recipe: Recipe
    ood: str
    method: str
    detectors: list[Detector]
    analysis: Analysis

    @cached_property
    def key(self) -> str:
        """What was measured, within its network, OOD set and table."""
        labels = [label(detector) for detector in self.detectors]
        group = labels[0] if len(labels) == 1 else f"{len(labels)} detectors {digest(labels)}"
        return f"{label(self.analysis)} of {group}" if settings(self.analysis) else group

    @property
    def is_built_in(self) -> bool:
        return is_built_in([self.analysis, *self.detectors])

    def columns(self) -> Row:
        """What each of its rows starts with."""
        recipe = self.recipe
        columns = {
            "id": recipe.dataset,
            "ood": self.ood,
            "regime": recipe.regime,
            "seed": recipe.seed,
            "method": self.method,
            "fraction": recipe.fraction,
            "subset": recipe.subset,
            "network": recipe.network.name,
            "epochs": recipe.epochs,
            "recipe": recipe.key,
        }
        if len(self.detectors) != 1:
            return columns
        (detector,) = self.detectors
        own = {
            name: value
            for name, value in settings(detector).items()
            if name not in [*columns, "detector"] and isinstance(plain(value), int | float | str)
        }
        return columns | {"detector": label(detector)} | own


@dataclass(frozen=True, eq=False)
class Experiment:
    """Every detector, on every network, against each OOD set that is paired with its ID set.

    Args:
        networks: Recipes, such as those of `profile.classifiers()`.
        detectors: By the name that the `method` column shows. A list is a grid of settings.
        pairs: `(ID set, OOD set)` names, such as `profile.pairs`.
        analysis: What to report. By default AUROC, `FNR@95` and accuracy.
    """

    networks: Sequence[Recipe]
    detectors: Mapping[str, Detector | Sequence[Detector]]
    pairs: Sequence[tuple[str, str]]
    analysis: Analysis = Metrics()

    def __post_init__(self) -> None:
        if not self.networks or not all(isinstance(recipe, Recipe) for recipe in self.networks):
            raise ValueError(
                "networks must list one or more recipes, as profile.classifiers() does"
            )
        if len({recipe.key for recipe in self.networks}) < len(self.networks):
            raise ValueError("networks lists a recipe twice, which would count it twice in a mean")
        names = {(recipe.dataset, recipe.network): recipe.network.name for recipe in self.networks}
        if len({(dataset, name) for (dataset, _), name in names.items()}) < len(names):
            warnings.warn(
                "Two different networks have one name, so only the `recipe` column tells their "
                "rows apart.",
                stacklevel=3,
            )
        as_grids(self.detectors)
        for dataset in {recipe.dataset for recipe in self.networks} - dict(self.pairs).keys():
            raise ValueError(f"pairs has no OOD set for the networks trained on {dataset}")

    def measurements(self) -> Iterator[Measurement]:
        """In the order of the rows."""
        groups = self.analysis.groups(as_grids(self.detectors))
        for recipe in self.networks:
            for dataset, ood in dict.fromkeys(map(tuple, self.pairs)):
                if dataset == recipe.dataset:
                    for method, detectors in groups:
                        yield Measurement(recipe, ood, method, detectors, self.analysis)


Named = dict[str, Experiment]  # a chapter's experiments


def measurements_of(experiments: Iterable[Experiment]) -> list[Measurement]:
    return [m for experiment in experiments for m in experiment.measurements()]


def by_recipe(measurements: Iterable[Measurement]) -> dict[Recipe, list[Measurement]]:
    grouped: dict[Recipe, list[Measurement]] = {}
    for measurement in measurements:
        grouped.setdefault(measurement.recipe, []).append(measurement)
    return grouped


Answers = dict[Measurement, list[Row]]


class Results(ABC):
    profile: Profile

    def rows(self, *experiments: Experiment) -> pd.DataFrame:
        """The experiments' tidy rows, in their order. A missing OOD set or checkpoint has none.

        The columns are `id, ood, regime, seed, method`, the network's and the detector's settings,
        `data` (a fingerprint of the images), and the analysis's own, such as `auroc` in percent.
        """
        return tidy(self.answers(measurements_of(experiments)))

    def rows_by_name(self, named: Named) -> dict[str, pd.DataFrame]:
        """The `rows` of each experiment. They are computed together, and so share passes."""
        wanted = {name: list(experiment.measurements()) for name, experiment in named.items()}
        found = self.answers(sum(wanted.values(), []))
        return {n: tidy({m: found[m] for m in own if m in found}) for n, own in wanted.items()}

    def finished_rows(self, *experiments: Experiment) -> pd.DataFrame:
        """Each method counts on the networks that have it whole: half a grid has no best."""
        finished = []
        for experiment in experiments:
            wanted = self.measurable(list(experiment.measurements()))
            unfinished = {(m.recipe, m.method) for m in wanted if not self.holds(m)}
            finished += [m for m in wanted if (m.recipe, m.method) not in unfinished]
        return tidy(self.answers(finished) if finished else {})

    def holds(self, m: Measurement) -> bool:
        """Whether `answers` can give it. Results that compute what they lack hold everything."""
        return True

    def measurable(self, wanted: Sequence[Measurement]) -> list[Measurement]:
        """Without those whose images or public network are known to be missing."""
        return list(wanted)

    def with_profile(self, profile: Profile) -> Self:
        """The same store of results, for an adjustment of its profile."""
        other = copy.copy(self)
        other.profile = profile
        return other

    @abstractmethod
    def answers(self, wanted: Sequence[Measurement]) -> Answers:
        """The rows of each, in order, but for those whose images or checkpoint cannot be had."""

    @abstractmethod
    def record(self, recipe: Recipe) -> dict[str, Any]:
        """How a network was trained: its recipe, data, versions, device, seconds and losses."""

    @abstractmethod
    def splits(self) -> dict[str, dict[str, Any]]:
        """The `source`, `images` and `fingerprint` of each split used, such as "svhn-test"."""

    @property
    def missing(self) -> list[str]:
        """The profile's OOD sets that have no images, and so no rows."""
        splits = self.splits()
        return sorted({ood for _, ood in self.profile.pairs if f"{ood}-test" not in splits})


def tidy(answers: Answers) -> pd.DataFrame:
    return pd.DataFrame([m.columns() | row for m, rows in answers.items() for row in rows])
