"""The paper's experiments: a function for each chapter, which states them by name for any profile.

`run`, `plan` and `export` call each with its defaults, and its page with the reader's parameters.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from oodpaper.detectors import MSP, ODIN, POD, Detector, Mahalanobis, PODFineTuned
from oodpaper.runner.labels import as_grids
from oodpaper.study.experiments import Experiment, Named
from oodpaper.study.profiles import Profile
from oodpaper.system.checks import check_numbers

Values = Sequence[float] | None  # `None` keeps the paper's

# Table 4. In the study a step of epsilon is epsilon * std / mean in pixels, as the authors' is.
TEMPERATURES = (1, 10, 100, 1000)
EPSILONS = (0, 0.0005, 0.001, 0.0014, 0.002, 0.0024, 0.005, 0.01, 0.05, 0.1, 0.2)
REFERENCE_COUNTS = (1, 2, 5, 10, 20, 50, 100)  # Appendix B.5 names none but 20
SCHEMES = tuple(product(["min", "average", "max"], repeat=2))  # (g_cls, g_ex)


def untuned_detectors(
    temperature: float = 1000, epsilon: float = 0, references: int = 20
) -> dict[str, Detector]:
    """Table 1's detectors, which see no OOD image."""
    return {
        "msp": MSP(),
        "odin": ODIN(temperature, epsilon),
        "mahalanobis": Mahalanobis(epsilon, pseudo_inverse=True),
        "pod": POD(references),
    }


def tuning_grids(temperatures: Values = None, epsilons: Values = None) -> dict[str, list[Detector]]:
    """Table 4's settings, in the order that breaks ties: by temperature, then by epsilon."""
    temperatures = check_numbers("temperatures", temperatures, TEMPERATURES)
    epsilons = check_numbers("epsilons", epsilons, EPSILONS, zero_allowed=True)
    return {
        "odin_tuned": [ODIN(t, e) for t, e in product(temperatures, epsilons)],
        "mahalanobis_tuned": [Mahalanobis(e, pseudo_inverse=True) for e in epsilons],
    }


def own_detectors(profile: Profile) -> dict[str, Detector]:
    """Those that a reader's profile adds. A grid's first setting counts as untuned."""
    return {name: grid[0] for name, grid in as_grids(profile.detectors).items()}


def own_grids(profile: Profile) -> dict[str, list[Detector]]:
    return {f"{name}_tuned": g for name, g in as_grids(profile.detectors).items() if len(g) > 1}


def own(profile: Profile) -> Named:
    """The profile's own detectors and grids on the classifiers, if it has any."""
    added: dict[str, Any] = {"own": own_detectors(profile), "own_tuned": own_grids(profile)}
    return {n: Experiment(profile.classifiers(), d, profile.pairs) for n, d in added.items() if d}


def own_study(profile: Profile, **settings: Any) -> Named:
    """The paper's four detectors and the profile's own, on the classifiers and `more_networks`."""
    named = untuned(profile, **settings) | own(profile)
    if networks := [r for model in profile.more_networks for r in profile.networks_of(model)]:
        detectors = {m: d for each in named.values() for m, d in each.detectors.items()}
        named["more_networks"] = Experiment(networks, detectors, profile.pairs)
    return named


def untuned(profile: Profile, **settings: Any) -> Named:
    """The four detectors on each ID set's classifier, against every OOD set that it has."""
    detectors = untuned_detectors(**settings)
    return {"untuned": Experiment(profile.classifiers(), detectors, profile.pairs)}


def tuning(profile: Profile, temperatures: Values = None, epsilons: Values = None) -> Named:
    """Every setting of ODIN and Mahalanobis, beside the untuned detectors."""
    grids = tuning_grids(temperatures, epsilons)
    tuned = Experiment(profile.classifiers(), grids, profile.pairs)
    return untuned(profile) | {"tuned": tuned} | own(profile)


def pod_schemes(profile: Profile, references: int = 20, reference_counts: Values = None) -> Named:
    """POD under each scheme on one ID set, and with each number of references on all."""
    counts = check_numbers("reference_counts", reference_counts, REFERENCE_COUNTS)
    by_scheme = {"pod": [POD(references, g_cls, g_ex) for g_cls, g_ex in SCHEMES]}
    by_count = {"pod": [POD(count) for count in counts]}
    ablated = profile.classifiers(datasets=[profile.ablation_pair[0]])
    return {
        "schemes": Experiment(ablated, by_scheme, profile.pairs),
        "references": Experiment(profile.classifiers(), by_count, profile.pairs),
    }


def finetuning(profile: Profile, references: int = 20) -> Named:
    """POD+FT on networks of its own, beside POD; and both under each scheme on one ID set."""
    pod_ft = {"pod_ft": PODFineTuned(references)}
    by_scheme = {"pod_ft": [PODFineTuned(references, g_cls, g_ex) for g_cls, g_ex in SCHEMES]}
    ablated = profile.finetuned_networks(datasets=[profile.ablation_pair[0]])
    return untuned(profile, references=references) | {
        "finetuned": Experiment(profile.finetuned_networks(), pod_ft, profile.pairs),
        "schemes": pod_schemes(profile, references)["schemes"],
        "finetuned_schemes": Experiment(ablated, by_scheme, profile.pairs),
    }


def full_results(profile: Profile) -> Named:
    """The seven methods of Tables 8 and 9, and any that the profile adds."""
    return tuning(profile) | {"finetuned": finetuning(profile)["finetuned"]}


def subset(profile: Profile) -> Named:
    """One ID set's low-data networks, and the same recipes on randomly drawn images."""
    first = profile.classifiers(["low"], [profile.ablation_pair[0]])
    random = [replace(recipe, subset="random") for recipe in first]
    return {"subset": Experiment(first + random, untuned_detectors(), profile.pairs)}


def training_length(profile: Profile, lengths: Values = None) -> Named:
    """A wide residual network for each number of epochs, if the profile lists any."""
    epochs = check_numbers("lengths", lengths, profile.length_epochs)
    networks = [profile.trained_for(count, seed) for count in epochs for seed in profile.seeds]
    return {"length": Experiment(networks, untuned_detectors(), profile.pairs)} if epochs else {}


def experiments(profile: Profile) -> Named:
    """Everything that the paper's tables and figures need."""
    chapters = full_results, pod_schemes, finetuning, subset, training_length, own_study
    return {name: each for chapter in chapters for name, each in chapter(profile).items()}
