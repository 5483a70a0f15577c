"""The options of the study's subcommands, and the study and experiments that they name."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

from oodpaper.cli.book import PARAMS_EXAMPLE, PROFILE_NAMES, book_parameters
from oodpaper.cli.detector_names import detectors_from
from oodpaper.datasets.catalogue import needs_download
from oodpaper.runner.pool import Pool
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.slurm import Slurm
from oodpaper.study import beyond, paper
from oodpaper.study.choosing import Question, with_precision
from oodpaper.study.committed import Committed
from oodpaper.study.experiments import Experiment, Measurement, Named, Results, measurements_of
from oodpaper.study.kept import Kept
from oodpaper.study.profiles import ADJUSTABLE, REGIMES, Profile, choose_profile
from oodpaper.study.stages import Stages, in_order_of_value
from oodpaper.study.study import Executor, Study
from oodpaper.system.checks import check_choice

NO_CLUSTER = {"slurm": False, "partition": None, "time": None, "sbatch": None}
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}  # a repeated option adds


def all_experiments(profile: Profile) -> dict[str, Experiment]:
    return paper.experiments(profile) | beyond.experiments(profile)


def add_study_options(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to study").add_argument
    what("--profile", help=f"{PROFILE_NAMES}; default: paper on a CUDA GPU, else demo")
    what("--experiments", **SEVERAL, metavar="NAME", help="such as untuned; default: all")
    what("--datasets", **SEVERAL, metavar="NAME", help="the ID sets; default: the profile's")
    what("--seeds", **SEVERAL, type=int, metavar="N", help="default: 0 1 2")
    what("--fraction", type=float, help="the low regime's share of the data; default: 0.1")
    what("--epochs", type=int, help="the length of training; default: the profile's")
    what("--params", default="", help=f"as the book takes them, such as {PARAMS_EXAMPLE}")
    what("--float32", action="store_true", help="train without bfloat16 on a GPU")
    where = parser.add_argument_group("where").add_argument
    where("--device", help="such as cpu, cuda:1 or cuda:0,cuda:2; default: every GPU, else cpu")
    where("--workers", type=int, help="per device; default: one per core, or 1-2 per GPU")
    where("--data", metavar="FOLDER", help="default: $OODPAPER_DATA, else data/")
    where("--runs", metavar="FOLDER", help="default: $OODPAPER_RUNS, else runs/")
    where("--results", metavar="FOLDER", help="default: $OODPAPER_RESULTS, else book/results/")
    where("--no-download", action="store_true", help="use only the files that are on disk")


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster (each implies --slurm)").add_argument
    add("--slurm", action="store_true", help="submit a job array; --device is cuda or cpu")
    add("--partition", metavar="NAME", help="default: the cluster's")
    add("--time", type=int, metavar="MINUTES", help=f"per task; default: {Slurm.minutes}")
    add("--sbatch", **SEVERAL, metavar="NAME=VALUE", help="such as account=lab mem=16G")


def _executor(options: argparse.Namespace) -> Executor:
    if all(getattr(options, name) is unset for name, unset in NO_CLUSTER.items()):
        return Pool(options.device, options.workers)
    if options.workers is not None:
        raise ValueError("--workers is for this machine; on SLURM each network has its own task")
    return Slurm(
        options.partition,
        Slurm.minutes if options.time is None else options.time,
        options.device or Slurm.device,
        {name: value for name, _, value in (pair.partition("=") for pair in options.sbatch or [])},
    )


def chosen_profile(options: argparse.Namespace) -> Profile:
    given = {name: vars(options)[name] for name in ADJUSTABLE if vars(options)[name] is not None}
    adjustments, _ = book_parameters(options.params)  # the pages compute what the rest changes
    for name in given.keys() & adjustments.keys():
        raise ValueError(f"{name} is given twice, as --{name} and in --params")
    if options.kept or options.sample:
        options.profile = options.profile or "deep"
    profile = choose_profile(options.profile, _executor(options).worker_device)
    if options.detectors:
        profile = replace(
            profile, detectors={**profile.detectors, **detectors_from(options.detectors)}
        )
    profile = profile.adjusted(**given, **adjustments)
    return profile if options.kept or options.sample else with_precision(profile, options.float32)


def chosen_study(options: argparse.Namespace, offline: bool = False) -> Study:
    profile = chosen_profile(options)
    make = Kept(profile).study if options.kept else partial(Study, profile)
    return make(
        data=options.data,
        runs=options.runs,
        executor=_executor(options),
        download=False if offline or options.no_download else None,
    )


def chosen_experiments(
    results: Results, options: argparse.Namespace, among: Question | None = None
) -> Named:
    known = (among or all_experiments)(results.profile)
    for name in options.experiments or []:
        check_choice("each of --experiments", name, known)
    kept = Kept(results.profile).networks if options.kept or options.sample else None
    chosen = {}
    for name in options.experiments or known:
        networks = [r for r in known[name].networks if r.regime in (options.regimes or REGIMES)]
        if networks := [r for r in networks if kept is None or r in kept]:
            chosen[name] = replace(known[name], networks=networks)
    if not chosen:
        regimes = " or ".join(options.regimes or REGIMES)
        raise ValueError(
            f"these experiments have no {'kept ' * bool(kept)}network in the {regimes} regime"
        )
    return chosen


def chosen_stages(study: Study, options: argparse.Namespace, fetching: bool = False) -> Stages:
    """In order of value, without what cannot be had. Only `fetching` downloads anything."""
    named = chosen_experiments(study, options)
    stages = in_order_of_value(study.profile, named, isinstance(study.executor, Slurm))
    wanted = [m for stage in stages for m in stage]
    wanted = study.prepare(wanted) if fetching else _on_disk_if_offline(wanted, study)
    possible = set(wanted)
    if options.skip_committed:
        oods = {m.ood for m in wanted}
        every = [m for m in measurements_of(named.values()) if m.ood in oods]
        lacking = _uncommitted(every, study, options)
        possible = {m for m in wanted if m.recipe in lacking}
    return [own for stage in stages if (own := [m for m in stage if m in possible])]


def _on_disk_if_offline(wanted: list[Measurement], study: Study) -> list[Measurement]:
    if not study.download:
        names = {m.ood for m in wanted if (m.ood, "test") not in study.own_files}
        absent = {name for name in names if needs_download(study.data, name, "test")}
        wanted = [m for m in wanted if m.ood not in absent] or wanted
    return wanted


def _uncommitted(
    wanted: list[Measurement], study: Study, options: argparse.Namespace
) -> set[Recipe]:
    """A network that lacks one row is redone whole, so that its rows share one set of weights."""
    committed = Committed(study.profile, options.results)
    never_measured = committed.missing if options.no_download and committed.splits() else []
    return {m.recipe for m in wanted if not (committed.holds(m) or m.ood in never_measured)}
