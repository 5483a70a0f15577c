"""The study's subcommands: `plan`, `run`, `table`, `export` and `data`."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from oodpaper.cli.book import PARAMS_EXAMPLE, PROFILE_NAMES, book_parameters
from oodpaper.datasets.catalogue import needs_download
from oodpaper.report import tables
from oodpaper.report.prose import counted
from oodpaper.report.standings import best_settings, near_and_far
from oodpaper.runner.plan import duration
from oodpaper.runner.pool import Pool
from oodpaper.runner.slurm import Slurm
from oodpaper.study import beyond, paper
from oodpaper.study.choosing import Question, with_precision
from oodpaper.study.committed import Committed
from oodpaper.study.experiments import Experiment, Measurement, by_recipe, measurements_of
from oodpaper.study.export import export, write_csv
from oodpaper.study.profiles import ADJUSTABLE, PROFILES, REGIMES, Profile, choose_profile
from oodpaper.study.study import Executor, Study
from oodpaper.system.checks import check_choice
from oodpaper.system.devices import describe_device
from oodpaper.system.folders import check_writable, default_results_folder
from oodpaper.system.storage import write_bytes

# The tidy tables beside the committed runs, and the experiments that each joins.
SUMMARIES = {
    "results": ["untuned", "tuned", "finetuned"],
    "schemes": ["schemes", "finetuned_schemes"],
    "references": ["references"],
    "subset": ["subset"],
    "length": ["length"],
}
_NO_CLUSTER = {"slurm": False, "partition": None, "time": None, "sbatch": None}
_METRICS = {"auroc": ("AUROC", "highest"), "fnr95": ("FNR@95", "lowest")}
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}  # a repeated option adds


def all_experiments(profile: Profile) -> dict[str, Experiment]:
    return paper.experiments(profile) | beyond.experiments(profile)


def add_commands(add: Callable) -> None:
    known = {"plan": plan, "run": run, "table": table, "export": export_rows, "data": data}
    parsers = {name: add(command, name) for name, command in known.items()}
    for parser in parsers.values():
        parser.set_defaults(skip_committed=False, **_NO_CLUSTER)
        _add_study_options(parser)
    for name in ("plan", "run"):
        parsers[name].add_argument(
            "--skip-committed",
            action="store_true",
            help="leave out the networks whose rows are all committed already",
        )
    for name in ("plan", "run", "table", "export"):
        parsers[name].add_argument(
            "--regimes",
            **_SEVERAL,
            choices=REGIMES,
            help="only the networks trained on all the data (full) or on a share (low)",
        )
    _add_cluster_options(parsers["run"])
    _add_cluster_options(parsers["table"])
    option = parsers["table"].add_argument
    option("--metric", choices=_METRICS, default="auroc", help="default: auroc")
    option(
        "--each-pair", action="store_true", help="a line for each OOD set, in place of the means"
    )
    option("--output", type=Path, metavar="FILE", help="a .tex file, or a .csv file of the rows")
    parsers["plan"].add_argument("--list", action="store_true", help="show every network")
    parsers["export"].add_argument(
        "--replace",
        action="store_true",
        help="drop committed rows that come from other weights, images or detector versions",
    )


def plan(options: argparse.Namespace) -> None:
    """Say what is done, what is left and how long it should take."""
    study = _study(options)
    _check_devices(study, options)
    _introduce(study, options)
    found = study.plan(_wanted(study, options))
    if options.list:
        for job in found.done:
            print(f"  {job.name:<52} done")
        for planned in found.left:
            stage = "score" if planned.job.run.is_trained else "train and score"
            print(f"  {planned.job.name:<52} {stage}, {duration(planned.seconds)}")
    print(study.executor.summary(found))


def run(options: argparse.Namespace) -> None:
    """Fetch the data, then train and score whatever is missing."""
    study = _study(options)
    _check_devices(study, options)
    check_writable(study.runs)
    _introduce(study, options)
    wanted = _wanted(study, options)
    splits = {s for m in wanted for s in [(m.recipe.dataset, "train"), (m.ood, "test")]}
    splits -= study.own_files.keys()
    absent = sorted({name for name, split in splits if needs_download(study.data, name, split)})
    if absent and study.download:  # the estimate comes before a download that can take an hour
        print(study.executor.summary(study.plan(wanted)))
        print(f"First, these are downloaded to {study.data}: {', '.join(absent)}.", flush=True)
    measurements = _uncommitted(
        study.prepare(measurements_of(_experiments(study, options))), study, options
    )
    study.perform(measurements)
    print(study.executor.summary(study.plan(measurements)))


def table(options: argparse.Namespace) -> None:
    """Measure the paper's four detectors and your own on every network, and print a LaTeX table."""
    from oodpaper.report.latex import as_latex

    study, output = _study(options), options.output and options.output.expanduser().absolute()
    _check_devices(study, options)
    check_writable(study.runs)
    if output:
        check_choice("the ending of --output", output.suffix.lower(), [".tex", ".csv"])
        check_writable(output.parent)
    profile, (metric, best) = study.profile, _METRICS[options.metric]
    measured = study.rows(*_experiments(study, options, paper.own_study))
    rows = best_settings(measured).drop(columns="data")
    rows = rows if options.each_pair else near_and_far(rows, profile.near_pairs)
    seeds = counted(len(profile.seeds), "seed")
    sentences = {
        f"{metric} (%) in {profile.name}, with {seeds} for each trained network.": True,
        "± is the standard deviation over seeds.": len(profile.seeds) > 1,
        "The best of each line is in bold.": True,
        "Near and far are means over those OOD sets.": not options.each_pair,
        "Tuned settings were chosen on the test images.": rows["method"]
        .str.endswith("_tuned")
        .any(),
        f"Not run: {', '.join(study.missing)}.": study.missing,
    }
    caption = " ".join(filter(sentences.get, sentences))
    cells = tables.metric_table(
        {tables.OURS: rows}, options.metric, ["regime", "id", "ood"], bold=best
    )
    text = as_latex(
        cells.rename_axis(index={"network": "Network"}), caption, f"tab:{options.metric}"
    )
    if output is None:
        print(text, end="")
    elif output.suffix.lower() == ".csv":
        write_csv(output, measured)
    else:
        write_bytes(output, text.encode())


def export_rows(options: argparse.Namespace) -> None:
    """Add the finished networks' rows and records to the committed results."""
    study = _study(options)
    study.download = False
    if study.profile.name not in PROFILES:
        raise ValueError("only the book's profiles have committed rows; use `oodpaper table`")
    measurements = study.prepare(measurements_of(_experiments(study, options)))
    target = Committed(PROFILES[study.profile.name], options.results or default_results_folder())
    outcome = export(study, measurements, target, options.replace, _write_summaries)
    print(
        f"Networks: {len(outcome.written)} written to {target.folder}, "
        f"{len(outcome.unfinished)} not finished here."
    )
    if outcome.conflicting:
        raise ValueError(
            "these networks have committed rows from other weights or detector versions, which "
            f"yours do not cover: {', '.join(outcome.conflicting)}. "
            "Run every experiment on them, or --replace."
        )


def data(options: argparse.Namespace) -> None:
    """Download the profile's datasets, as .npz files, and its public checkpoints."""
    study = _study(options)
    for name, split in study.splits().items():
        print(f"{name:<20}{split['images']:>7,} images  {split['source']}")
    for recipe in filter(study.fetch, study.profile.public_networks()):
        print(f"{recipe.network.name} on {recipe.dataset}: a public checkpoint")


def _add_study_options(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to study").add_argument
    what("--profile", help=f"{PROFILE_NAMES}; default: paper on a CUDA GPU, else demo")
    what("--experiments", **_SEVERAL, metavar="NAME", help="such as untuned; default: all")
    what("--datasets", **_SEVERAL, metavar="NAME", help="the ID sets; default: the profile's")
    what("--seeds", **_SEVERAL, type=int, metavar="N", help="default: 0 1 2")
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


def _add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster (each implies --slurm)").add_argument
    add("--slurm", action="store_true", help="submit a job array; --device is cuda or cpu")
    add("--partition", metavar="NAME", help="default: the cluster's")
    add("--time", type=int, metavar="MINUTES", help=f"per task; default: {Slurm.minutes}")
    add("--sbatch", **_SEVERAL, metavar="NAME=VALUE", help="such as account=lab mem=16G")


def _executor(options: argparse.Namespace) -> Executor:
    if all(getattr(options, name) is unset for name, unset in _NO_CLUSTER.items()):
        return Pool(options.device, options.workers)
    if options.workers is not None:
        raise ValueError("--workers is for this machine; on SLURM each network has its own task")
    return Slurm(
        options.partition,
        Slurm.minutes if options.time is None else options.time,
        options.device or Slurm.device,
        {name: value for name, _, value in (pair.partition("=") for pair in options.sbatch or [])},
    )


def _study(options: argparse.Namespace) -> Study:
    executor = _executor(options)
    given = {name: vars(options)[name] for name in ADJUSTABLE if vars(options)[name] is not None}
    adjustments, _ = book_parameters(options.params)  # the pages compute what the rest changes
    for name in given.keys() & adjustments.keys():
        raise ValueError(f"{name} is given twice, as --{name} and in --params")
    profile = choose_profile(options.profile, executor.worker_device).adjusted(
        **given, **adjustments
    )
    return Study(
        with_precision(profile, options.float32),
        data=options.data,
        runs=options.runs,
        executor=executor,
        download=False if options.no_download else None,
    )


def _check_devices(study: Study, options: argparse.Namespace) -> None:
    if isinstance(study.executor, Pool):  # a cluster's are checked by its probe job
        study.executor.check(cpu_will_do=options.profile is not None)


def _introduce(study: Study, options: argparse.Namespace) -> None:
    device = study.executor.worker_device
    print(f"Profile {study.profile.name}: {study.profile.summary}.")
    if options.profile is None:
        reason = "a CUDA GPU is" if device.type == "cuda" else "no CUDA GPU is"
        others = [profile for profile in PROFILES.values() if profile.name != study.profile.name]
        print(f"It is the default because {reason} in use. To choose, with make or oodpaper:")
        for other in others:
            print(f"  PROFILE={other.name} or --profile {other.name}: {other.summary}")
    hardware = device.type.upper() if device.index is None else describe_device(device)
    print(f"Device: {hardware}. Runs are kept in {study.runs}.", flush=True)


def _experiments(
    study: Study, options: argparse.Namespace, among: Question | None = None
) -> list[Experiment]:
    known = (among or all_experiments)(study.profile)
    for name in options.experiments or []:
        check_choice("each of --experiments", name, known)
    chosen = []
    for name in options.experiments or known:
        networks = [r for r in known[name].networks if r.regime in (options.regimes or REGIMES)]
        if networks:
            chosen.append(replace(known[name], networks=networks))
    if not chosen:
        raise ValueError(f"these experiments have no network in the {options.regimes[0]} regime")
    return chosen


def _wanted(study: Study, options: argparse.Namespace) -> list[Measurement]:
    """Before any image is fetched. Offline, `run` would leave out the OOD sets that are absent."""
    wanted = measurements_of(_experiments(study, options))
    if not study.download:
        names = {m.ood for m in wanted if (m.ood, "test") not in study.own_files}
        absent = {name for name in names if needs_download(study.data, name, "test")}
        wanted = [m for m in wanted if m.ood not in absent] or wanted
    return _uncommitted(wanted, study, options)


def _uncommitted(
    measurements: list[Measurement], study: Study, options: argparse.Namespace
) -> list[Measurement]:
    """A network that lacks one row is redone whole, so that its rows share one set of weights."""
    if not options.skip_committed:
        return measurements
    committed = Committed(study.profile, options.results)
    never_measured = committed.missing if options.no_download and committed.splits() else []
    return [
        measurement
        for wanted in by_recipe(measurements).values()
        if not all(committed.holds(m) or m.ood in never_measured for m in wanted)
        for measurement in wanted
    ]


def _write_summaries(committed: Committed) -> None:
    experiments = all_experiments(committed.profile)
    for name, parts in SUMMARIES.items():
        path = committed.folder / f"{name}.csv"
        finished = [committed.finished_rows(experiments[p]) for p in parts if p in experiments]
        if all(rows.empty for rows in finished):
            path.unlink(missing_ok=True)  # --replace may have dropped its rows
        else:
            rows = pd.concat(finished)
            write_csv(path, best_settings(rows) if name == "results" else rows)
