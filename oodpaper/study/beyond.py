"""The experiments of the book's second part, for any profile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oodpaper.base.checks import check_number
from oodpaper.base.networks import Architecture
from oodpaper.methods import detectors as d
from oodpaper.methods.detectors import Detector
from oodpaper.methods.training import Schedule
from oodpaper.study import paper
from oodpaper.study.analyses import FeatureStatistics, FoldMetrics, HeldOutTuning
from oodpaper.study.experiments import Experiment
from oodpaper.study.profiles import Profile
from oodpaper.study.recipes import Recipe

HEAD_SCHEDULE = Schedule(epochs=20, lr=0.01)


def later_detectors() -> dict[str, Detector]:
    """With their published settings. Covariances are inverted as in the paper's Mahalanobis."""
    return {
        "max_logit": d.MaxLogit(),
        "energy": d.Energy(),
        "gen": d.GEN(),
        "react": d.ReAct(),
        "ash": d.ASH(),
        "scale": d.SCALE(),
        "fdbd": d.FDBD(),
        "nnguide": d.NNGuide(),
        "vim": d.ViM(),
        "knn": d.KNN(),
        "relative_mahalanobis": d.RelativeMahalanobis(pseudo_inverse=True),
        "normalised_mahalanobis": d.NormalisedMahalanobis(pseudo_inverse=True),
    }


def single_detectors() -> dict[str, Detector]:
    """Every published detector that sees no OOD image."""
    return paper.untuned_detectors() | later_detectors()


def grids(
    temperatures: Sequence[float] | None = None, epsilons: Sequence[float] | None = None
) -> dict[str, list[Detector]]:
    """`paper.tuning_grids`, where `None` keeps Table 4's values."""
    given = {"temperatures": temperatures, "epsilons": epsilons}
    for name, values in given.items():
        is_list = isinstance(values, list | tuple) and values
        if values is not None and not is_list:
            raise ValueError(f"{name} must be a list with one or more entries; got {values!r}")
        for value in values or []:
            check_number(f"each entry of {name}", value, zero_allowed=name == "epsilons")
    return paper.tuning_grids(**{name: list(set(v)) for name, v in given.items() if v})


def choices() -> dict[str, list[Detector]]:
    """Choosing a detector is tuning too: among the paper's four, or among all."""
    return {
        "paper_choice": list(paper.untuned_detectors().values()),
        "any_choice": list(single_detectors().values()),
    }


def compared(
    profile: Profile, networks: Sequence[Recipe], detectors: Mapping[str, Detector | list[Detector]]
) -> Experiment:
    """Metrics whose rows also carry their uncertainty over images."""
    return Experiment(networks, detectors, profile.pairs, FoldMetrics())


def described(profile: Profile, networks: Sequence[Recipe]) -> Experiment:
    """The statistics of the networks' features."""
    return Experiment(networks, {}, profile.pairs, FeatureStatistics())


class SweepPoint(NamedTuple):
    axis: str  # "fraction", "epochs" or "width"
    value: float
    recipe: Recipe


def with_sweep(profile: Profile, **axes: Sequence[float] | None) -> Profile:
    """With other `fractions`, `epochs` or `widths`. `None` keeps an axis as it is."""
    changes: dict[str, Any] = {name: values for name, values in axes.items() if values is not None}
    return replace(profile, sweep=replace(profile.sweep, **changes))


def sweep_points(profile: Profile) -> list[SweepPoint]:
    """The ablation set's full-data classifier, with one thing changed at a time."""
    dataset, sweep = profile.ablation_pair[0], profile.sweep
    full, low = profile.datasets[dataset].full.classifier, profile.datasets[dataset].low.classifier
    points = []
    for centre in profile.classifiers(["full"], [dataset]):
        for fraction in sweep.fractions:
            # Table 3 trains longer on less data: each tenfold cut multiplies the epochs alike.
            epochs = max(1, round(full * (low / full) ** -math.log10(fraction)))
            recipe = replace(_trained_for(centre, epochs), fraction=fraction)
            points.append(SweepPoint("fraction", fraction, recipe))
        points += [SweepPoint("epochs", n, _trained_for(centre, n)) for n in sweep.epochs]
        for width in sweep.widths:
            network: Architecture = replace(profile.network, width=width)
            points.append(SweepPoint("width", width, replace(centre, network=network)))
    return points


def sweep_networks(profile: Profile) -> list[Recipe]:
    return list({point.recipe.key: point.recipe for point in sweep_points(profile)}.values())


def probes(profile: Profile) -> list[Recipe]:
    """A linear head on the profile's backbone in place of each classifier, if it has one."""
    if profile.backbone is None:
        return []
    return [
        Recipe(
            r.dataset,
            profile.backbone,
            HEAD_SCHEDULE,
            r.seed,
            r.fraction,
            augment=False,
            mixed_precision=False,
        )
        for r in profile.classifiers()
    ]


def _trained_for(recipe: Recipe, epochs: int) -> Recipe:
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs))


def experiments(profile: Profile) -> dict[str, Experiment]:
    """Everything that the second part needs, by name."""
    classifiers, swept = profile.classifiers(), sweep_networks(profile)
    tuned, detectors = grids(), single_detectors()
    with_combined = detectors | {"combined": d.Combined()}
    found = {
        # On the paper's own networks
        "later": compared(profile, classifiers, with_combined),
        "tuned_folds": compared(profile, classifiers, tuned),
        "held_out": Experiment(classifiers, tuned | choices(), profile.pairs, HeldOutTuning()),
        "features": described(profile, classifiers),
        "length_features": described(profile, paper.experiments(profile)["length"].networks),
        # On networks of their own
        "sweep": compared(profile, swept, detectors),
        "sweep_features": described(profile, swept),
    }
    if heads := probes(profile):
        found["pretrained"] = compared(profile, heads, with_combined)
        found["pretrained_features"] = described(profile, heads)
        found["pretrained_held_out"] = Experiment(heads, choices(), profile.pairs, HeldOutTuning())
    return found
