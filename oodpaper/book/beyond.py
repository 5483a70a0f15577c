"""The rows behind each chapter of the second part, and its findings for the front page.

Committed rows may lack the last experiments or seeds. Each chapter takes the seeds that are
complete for its own experiments.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from oodpaper.base.backbones import Backbone
from oodpaper.book.scale import Scale
from oodpaper.report import answers, honest_tuning, predictors, sweeps
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, literal
from oodpaper.report.standings import of_methods
from oodpaper.report.trial import COMBINED, DESIGN_SEED, DESIGN_SET, Trial
from oodpaper.report.wins import TABLE_1
from oodpaper.study import PROFILES, Committed, Profile, Results, beyond, open_results, paper
from oodpaper.study.committed import ExperimentsOf

# The experiments of `paper` and `beyond` without which a chapter has no answer.
NEEDS = {
    "wins": ("later", "tuned_folds"),
    "tuning": ("untuned", "tuned", "later", "held_out"),
    "detectors": ("later",),
    "flips": ("later", "length"),
    "pretraining": ("later", "pretrained", "pretrained_held_out"),
    "choice": ("later", "features"),
}
QUESTIONS = {
    "wins": "Which wins are real?",
    "tuning": "What is tuning worth, honestly?",
    "detectors": "Did later detectors settle it?",
    "flips": "When does the order flip?",
    "pretraining": "Does pretraining settle it?",
    "choice": "Can the winner be predicted, or the choice avoided?",
}


def open_chapter(chapter: str, profile: str | None, source: str, **adjustments: Any) -> Results:
    """`open_results`, for what the chapter needs."""
    return open_results(profile, source, needing=_named(*NEEDS[chapter]), **adjustments)


def open_pretrained(
    profile: str | None,
    source: str,
    backbone: str | None = None,
    side: int | None = None,
    **adjustments: Any,
) -> Results | None:
    """Results whose profile has a backbone, or None if those are not run.

    A profile without one downloads nothing unless `backbone` or `side` asks for it. It is answered
    by the committed rows of the largest profile that has them.
    """
    changes = {k: v for k, v in {"model": backbone, "side": side}.items() if v is not None}
    asked = open_chapter("detectors", profile, source).profile
    if source == "runs" and (asked.backbone or changes):
        results = open_results(profile, source, **adjustments)
    else:
        names = [profile] if profile and asked.backbone else list(PROFILES)
        complete = (completed(Committed(PROFILES[name]), *NEEDS["pretraining"]) for name in names)
        if (found := next(filter(None, complete), None)) is None:
            return None
        results = Committed(found.profile.adjusted(**adjustments))
    chosen = replace(results.profile.backbone or Backbone(), **changes)  # type: ignore[arg-type]
    results.profile = replace(results.profile, backbone=chosen)
    return results


def completed(results: Results, *names: str) -> Results | None:
    """The results, with the seeds that have these experiments whole. None if there are none."""
    if len(_named(*names)(results.profile)) < len(names):
        return None
    if not isinstance(results, Committed):
        return results
    seeds = results.complete_seeds(_named(*names))
    return (
        Committed(results.profile.adjusted(seeds=seeds), results.folder.parent) if seeds else None
    )


def rows_of(results: Results, name: str) -> pd.DataFrame:
    """Those of one experiment of `paper` or `beyond`."""
    return results.rows(_named(name)(results.profile)[name])


def sweep_rows(results: Results, profile: Profile) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`sweeps.on_axes` and its `coverage`, for the sweep of this profile and for Figure 6."""
    experiments = _named("sweep", "length")(profile)
    planned = [(axis, value, recipe.key) for axis, value, recipe in beyond.sweep_points(profile)]
    planned += [("length", recipe.epochs, recipe.key) for recipe in experiments["length"].networks]
    points = pd.DataFrame(planned, columns=["axis", "value", "recipe"])
    read = results.partial_rows if isinstance(results, Committed) else results.rows
    rows = sweeps.on_axes(read(*experiments.values()), points)
    return rows, sweeps.coverage(rows, points)


def family_gaps(results: Results) -> pd.DataFrame:
    """`predictors.gaps` of every group of networks that is complete for a seed."""
    groups = [("later", "features")]
    groups += [(name, f"{name}_features") for name in ("length", "sweep", "pretrained")]
    tables = [
        predictors.gaps(*(rows_of(own, name) for name in group)).assign(
            is_pretrained=group[0] == "pretrained"
        )
        for group in groups
        if (own := completed(results, *group))
    ]
    return pd.concat(tables).drop_duplicates(["recipe", "ood"], ignore_index=True)


def trial_of(results: Results) -> Trial:
    networks = results.profile.classifiers()
    if all((recipe.dataset, recipe.seed) == (DESIGN_SET, DESIGN_SEED) for recipe in networks):
        raise ValueError(
            f"the combined detector was designed on {DESIGN_SET} with seed {DESIGN_SEED}; "
            "add another ID set or seed to test it on"
        )
    probes = completed(results, "pretrained")
    return Trial(rows_of(results, "later"), rows_of(probes, "pretrained") if probes else None)


def describe_trial(profile: Profile, trial: Trial) -> str:
    """Such as "ResNet-34 from scratch: 3 seeds; pretrained: not run"."""
    counts = [
        "not run" if rows is None else counted(rows["seed"].nunique(), "seed")
        for rows in (trial.from_scratch, trial.pretrained)
    ]
    backbone = f" {_describe_backbone(profile.backbone)}" if profile.backbone else ""
    return f"{profile.network.name} from scratch: {counts[0]}; pretrained{backbone}: {counts[1]}"


def describe_swept(profile: Profile) -> str:
    """The ID set and the networks of the sweeps."""
    return (
        f"`{profile.name}` profile, with {dataset_name(profile.ablation_pair[0])} as ID; variants "
        f"of {profile.network.name}, and {profile.length_network.name} for Figure 6"
    )


def describe_sweep(coverage: pd.DataFrame) -> str:
    """Such as "Training fraction: 2 of 6 points, 3 seeds. Width: not run."."""
    sentences = []
    for axis, found in coverage.iterrows():
        run, planned, seeds = found[["run", "planned", "seeds"]]
        points = f"{run} points" if run == planned else f"{run} of {planned} points"
        state = f"{points}, {counted(seeds, 'seed')}" if run else "not run"
        if planned == 1:
            state += ", since an axis needs two points"
        sentences.append(f"{sweeps.AXES[str(axis)]}: {state}.")
    return " ".join(sentences)


def describe_probes(results: Results) -> str:
    """The profile, backbone and seeds."""
    profile = results.profile
    assert profile.backbone is not None
    origin = "committed rows" if isinstance(results, Committed) else "your own runs"
    return (
        f"{origin} of the `{profile.name}` profile, frozen {_describe_backbone(profile.backbone)}, "
        f"{counted(len(profile.seeds), 'seed')}"
    )


def probes_note(results: Results) -> str:
    """In place of `Scale.show`, which speaks of networks that are trained from scratch."""
    return f"**Scale.** This page shows {describe_probes(results)}. {Scale(results).data_note}"


class Finding(NamedTuple):
    page: str
    question: str
    headline: str  # Markdown
    scale: str  # empty if it is not run


def findings(profile: str | None = None, source: str = "committed") -> list[Finding]:
    """Each chapter's opening sentences, as it computes them with its default parameters."""
    found = []
    for chapter, question in QUESTIONS.items():
        answer, scale = _answer(chapter, profile, source)
        found.append(Finding(f"beyond_{chapter}", question, answer.headline, scale))
    return found


def _answer(chapter: str, profile: str | None, source: str) -> tuple[answers.Answer, str]:
    if chapter == "pretraining":
        if (probes := open_pretrained(profile, source)) is None:
            return answers.pretraining(None, None), ""
        both = (_single(probes, name) for name in ("pretrained", "later"))
        return answers.pretraining(*both), describe_probes(probes)
    results = open_chapter(chapter, profile, source)
    chosen = results.profile
    extent = f"`{chosen.name}` profile, {chosen.network.name}; {counted(len(chosen.seeds), 'seed')}"
    match chapter:
        case "wins":
            answer = answers.wins(of_methods(rows_of(results, "later"), TABLE_1))
        case "tuning":
            untuned = rows_of(results, "untuned")
            held_out = of_methods(rows_of(results, "held_out"), list(paper.tuning_grids()))
            answer = answers.tuning(
                honest_tuning.gains(rows_of(results, "tuned"), held_out, untuned)
            )
        case "detectors":
            answer = answers.later_detectors(_single(results, "later"))
        case "flips":
            rows, coverage = sweep_rows(results, chosen)
            answer = answers.flips(rows)
            extent = f"{describe_swept(chosen)}. {describe_sweep(coverage).rstrip('.')}"
        case _:
            trial = trial_of(results)
            answer = answers.choice(family_gaps(results), trial)
            extent = f"`{chosen.name}` profile, {describe_trial(chosen, trial)}"
    return answer, extent


def _describe_backbone(backbone: Backbone) -> str:
    return f"{literal(backbone.model)} at {backbone.side} px"


def _single(results: Results, name: str) -> pd.DataFrame:
    rows = rows_of(results, name)
    return rows[rows["method"] != COMBINED]


def _named(*names: str) -> ExperimentsOf:
    """Those of the experiments that a profile has."""

    def experiments(profile: Profile) -> dict[str, Any]:
        known = paper.experiments(profile) | beyond.experiments(profile)
        return {name: known[name] for name in names if name in known}

    return experiments
