"""The order in which the study is run, so that what a stopped run has finished is worth most."""

from collections.abc import Hashable, Iterable
from functools import cache

from oodpaper.runner.labels import is_built_in, label
from oodpaper.runner.recipes import Recipe
from oodpaper.study import paper
from oodpaper.study.experiments import Measurement, Named
from oodpaper.study.profiles import Profile

Stages = list[list[Measurement]]
_MAIN_TABLES = ("untuned", "own")
_TUNING = ("tuned", "own_tuned", "finetuned")


def in_order_of_value(profile: Profile, named: Named, whole_networks: bool = False) -> Stages:
    """One seed of the main tables, its tuning and POD+FT, further seeds, appendices, second part.

    Each stage is one ID set, since a page needs all of its networks. A measurement that needs
    only the scores of earlier ones is left out.

    Args:
        whole_networks: All of a network's measurements join the first stage that has it.
    """
    first_part, datasets = paper.experiments(profile), list(profile.datasets)

    def place(name: str, recipe: Recipe) -> tuple[int, int, bool, int]:
        part = 0 if name in _MAIN_TABLES + _TUNING else 1 if name in first_part else 2
        seed = profile.seeds.index(recipe.seed) if recipe.seed in profile.seeds else 0
        return part, seed, name in _TUNING, datasets.index(recipe.dataset)

    placed = [(place(name, m.recipe), m) for name in named for m in named[name].measurements()]
    placed.sort(key=lambda pair: pair[0])
    new = set(_with_new_scores([m for _, m in placed]))
    stages: dict[Hashable, list[Measurement]] = {}
    first: dict[Recipe, Hashable] = {}
    for own, m in placed:
        if m in new:
            stages.setdefault(
                first.setdefault(m.recipe, own) if whole_networks else own, []
            ).append(m)
    return list(stages.values())


def _with_new_scores(measurements: list[Measurement]) -> Iterable[Measurement]:
    detectors = {id(d): d for m in measurements for d in m.detectors}
    known_as = cache(lambda key: label(detectors[key]) if is_built_in(detectors[key]) else key)
    seen: set[Hashable] = set()
    for m in measurements:
        names = [None, *(known_as(id(detector)) for detector in m.detectors)]  # None: the outputs
        if needed := {(m.recipe.key, m.ood, name) for name in names} - seen:
            seen |= needed
            yield m
