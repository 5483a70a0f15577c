"""The experiments of the book's second part: a function for each chapter, as in `paper`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oodpaper import detectors as d
from oodpaper.detectors import Detector
from oodpaper.networks.dinov2 import DINOV2, Dinov2
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.recipes import Recipe
from oodpaper.study import paper
from oodpaper.study.analyses import FeatureStatistics, FoldMetrics, HeldOutTuning
from oodpaper.study.experiments import Experiment, Named
from oodpaper.study.paper import Values
from oodpaper.study.profiles import Profile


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


def single_detectors(profile: Profile | None = None) -> dict[str, Detector]:
    """Every published detector that sees no OOD image, and the profile's own."""
    own = paper.own_detectors(profile) if profile else {}
    return paper.untuned_detectors() | later_detectors() | own


def choices(profile: Profile | None = None) -> dict[str, list[Detector]]:
    """Choosing a detector is tuning too: among the paper's four, or among all."""
    return {
        "paper_choice": list(paper.untuned_detectors().values()),
        "any_choice": list(single_detectors(profile).values()),
    }


def compared(
    profile: Profile,
    networks: Sequence[Recipe],
    detectors: Mapping[str, Detector | Sequence[Detector]],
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
    return replace(profile, sweep=profile.sweep and replace(profile.sweep, **changes))


def sweep_points(profile: Profile) -> list[SweepPoint]:
    """The ablation set's full-data classifier, with one thing changed at a time."""
    dataset, sweep = profile.ablation_pair[0], profile.sweep
    if sweep is None:
        return []
    full, low = profile.datasets[dataset].full.classifier, profile.datasets[dataset].low.classifier
    points = []
    for centre in profile.classifiers(["full"], [dataset]):
        for fraction in sweep.fractions:
            # Table 3 trains longer on less data: each tenfold cut multiplies the epochs alike.
            epochs = max(1, round(full * (low / full) ** -math.log10(fraction)))
            recipe = replace(_trained_for(centre, epochs), fraction=fraction)
            points.append(SweepPoint("fraction", fraction, recipe))
        points += [SweepPoint("epochs", n, _trained_for(centre, n)) for n in sweep.epochs]
        for width in sweep.widths if hasattr(profile.network, "width") else ():  # a Model has none
            network = replace(profile.network, width=width)  # type: ignore[arg-type]
            points.append(SweepPoint("width", width, replace(centre, network=network)))
    return points


def probes(profile: Profile) -> list[Recipe]:
    """A linear head on the profile's backbone in place of each classifier, if it has one."""
    return profile.networks_of(profile.backbone) if profile.backbone else []


def _trained_for(recipe: Recipe, epochs: int) -> Recipe:
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs))


def wins(profile: Profile) -> Named:
    """Tables 1 and 2 again, with rows that carry their uncertainty over images."""
    untuned = paper.untuned_detectors() | paper.own_detectors(profile)
    return {
        "untuned_folds": compared(profile, profile.classifiers(), untuned),
        "tuned_folds": compared(profile, profile.classifiers(), paper.tuning_grids()),
    }


def honest_tuning(
    profile: Profile, temperatures: Values = None, epsilons: Values = None, **draws: Any
) -> Named:
    """Every setting and every detector; and the one that a few held-out OOD images choose."""
    networks = profile.classifiers()
    options = (
        paper.tuning_grids(temperatures, epsilons) | paper.own_grids(profile) | choices(profile)
    )
    return paper.tuning(profile, temperatures, epsilons) | {
        "choices": compared(profile, networks, choices(profile)),
        "held_out": Experiment(networks, options, profile.pairs, HeldOutTuning(**draws)),
    }


def later(profile: Profile, **changed: Detector) -> Named:
    """The paper's four detectors, the later ones and ours, on the paper's classifiers."""
    detectors = single_detectors() | {"combined": d.Combined()} | changed
    detectors |= paper.own_detectors(profile)
    return {"later": compared(profile, profile.classifiers(), detectors)}


def later_and_own(profile: Profile) -> Named:
    """What `oodpaper table` shows of the kept networks: `later`, and the profile's own grids."""
    grids = {name: each for name, each in paper.own(profile).items() if name == "own_tuned"}
    return later(profile) | grids


def flips(profile: Profile, **axes: Values) -> Named:
    """The networks of `sweep_points`, if the profile has a sweep, and those of Figure 6."""
    if not (points := sweep_points(with_sweep(profile, **axes))):
        return {}
    networks = list({point.recipe.key: point.recipe for point in points}.values())
    swept = compared(profile, networks, single_detectors(profile))
    return {"sweep": swept} | paper.training_length(profile)


def pretraining(profile: Profile, **backbone: Any) -> Named:
    """`later` on a frozen backbone, if the profile has one or the reader describes one.

    DINOv2 joins the book's own ResNet-18. Its features have both signs, which rules out two
    detectors.
    """
    if backbone:
        usual = profile.backbone if isinstance(profile.backbone, Backbone) else Backbone()
        if backbone.get("model") == DINOV2:
            usual = Dinov2(side=usual.side, bfloat16=profile.mixed_precision)
        profile = replace(profile, backbone=replace(usual, **backbone))
    if not profile.backbone:
        return {}
    named = later(profile) | on_heads("pretrained", profile)
    if profile.backbone == Backbone() and not backbone:
        second = replace(profile, backbone=Dinov2(bfloat16=profile.mixed_precision))
        named |= on_heads("dinov2", second, without=(d.ASH, d.SCALE))
    return named


def on_heads(name: str, profile: Profile, without: tuple[type, ...] = ()) -> Named:
    """Every detector on the profile's `probes`, and the choices among them."""
    heads, every = probes(profile), later(profile)["later"].detectors
    detectors = {method: each for method, each in every.items() if not isinstance(each, without)}
    among = {
        n: [c for c in own if not isinstance(c, without)] for n, own in choices(profile).items()
    }
    return {
        name: compared(profile, heads, detectors),
        f"{name}_choices": compared(profile, heads, among),
        f"{name}_held_out": Experiment(heads, among, profile.pairs, HeldOutTuning()),
    }


def public(profile: Profile) -> Named:
    """`later` on the public checkpoints that the profile lists, and their features."""
    if not (networks := profile.public_networks()):
        return {}
    return {
        "public": replace(later(profile)["later"], networks=networks),
        "public_features": described(profile, networks),
    }


def ladder(profile: Profile) -> Named:
    """What is compared from one scale to the next: the main tables, `later`, and the features."""
    features = {"features": described(profile, profile.classifiers())}
    return paper.full_results(profile) | later(profile) | features | public(profile)


def choice(profile: Profile) -> Named:
    """`later`, `flips` and `pretraining`, each with the statistics of its networks' features."""
    named = later(profile) | flips(profile) | pretraining(profile)
    found = {"later": named["later"], "features": described(profile, profile.classifiers())}
    for name in ("length", "sweep", "pretrained", "dinov2"):
        if name in named:
            found[name] = named[name]
            found[f"{name}_features"] = described(profile, named[name].networks)
    return found


def experiments(profile: Profile) -> Named:
    """Everything that the second part needs, beyond `paper.experiments`."""
    chapters = later, wins, honest_tuning, flips, pretraining, choice, ladder
    found = {name: each for chapter in chapters for name, each in chapter(profile).items()}
    first_part = paper.experiments(profile)
    return {name: each for name, each in found.items() if name not in first_part}
