"""The study's subcommands: `plan`, `run`, `table`, `export`, `keep` and `data`."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from oodpaper.cli.book_time import time_for_book
from oodpaper.cli.study_options import (
    NO_CLUSTER,
    SEVERAL,
    add_cluster_options,
    add_study_options,
    all_experiments,
    chosen_experiments,
    chosen_profile,
    chosen_stages,
    chosen_study,
)
from oodpaper.report import tables
from oodpaper.report.prose import counted, listing
from oodpaper.report.standings import best_settings, near_and_far
from oodpaper.runner.budget import Budget
from oodpaper.runner.plan import duration
from oodpaper.runner.pool import Pool
from oodpaper.study import beyond, paper
from oodpaper.study.committed import Committed
from oodpaper.study.experiments import Results, measurements_of
from oodpaper.study.export import export, write_csv
from oodpaper.study.keeping import keep
from oodpaper.study.kept import Kept, kept_path
from oodpaper.study.profiles import PROFILES, REGIMES
from oodpaper.study.study import Study
from oodpaper.system.checks import check_choice, check_number
from oodpaper.system.devices import describe_device
from oodpaper.system.folders import check_writable, default_results_folder, kept_folder
from oodpaper.system.storage import write_bytes

# The tidy tables beside the committed runs, and the experiments that each joins.
SUMMARIES = {
    "results": ["untuned", "tuned", "finetuned"],
    "schemes": ["schemes", "finetuned_schemes"],
    "references": ["references"],
    "subset": ["subset"],
    "length": ["length"],
}
_METRICS = {"auroc": ("AUROC", "highest"), "fnr95": ("FNR@95", "lowest")}


def add_commands(add: Callable) -> None:
    known = {"plan": plan, "run": run, "table": table, "export": export_rows, "data": data}
    known["keep"] = keep_networks
    parsers = {name: add(command, name) for name, command in known.items()}
    for parser in parsers.values():
        parser.set_defaults(
            skip_committed=False, kept=False, sample=False, detectors=None, **NO_CLUSTER
        )
        add_study_options(parser)
    for name in ("plan", "run"):
        parsers[name].add_argument(
            "--skip-committed",
            action="store_true",
            help="leave out the networks whose rows are all committed already",
        )
    for name in ("plan", "run", "table", "export"):
        parsers[name].add_argument(
            "--regimes",
            **SEVERAL,
            choices=REGIMES,
            help="only the networks trained on all the data (full) or on a share (low)",
        )
        parsers[name].add_argument(
            "--kept", action="store_true", help="the networks in book/kept, with no training"
        )
    option = parsers["run"].add_argument
    option("--hours", type=float, help="stop within this time; the next call carries on")
    option("--leave-time-for-book", action="store_true", help="out of --hours, as `make all` does")
    add_cluster_options(parsers["run"])
    add_cluster_options(parsers["table"])
    option = parsers["table"].add_argument
    option("--sample", action="store_true", help="the kept networks' features: needs no images")
    option("--detectors", **SEVERAL, metavar="NAME", help="add your own, as file.py:Class,k=3")
    option("--metric", choices=_METRICS, default="auroc", help="default: auroc")
    option(
        "--each-pair", action="store_true", help="a line for each OOD set, in place of the means"
    )
    option("--output", type=Path, metavar="FILE", help="a .tex file, or a .csv file of the rows")
    parsers["plan"].add_argument("--list", action="store_true", help="show every job, in order")
    parsers["export"].add_argument(
        "--replace",
        action="store_true",
        help="drop committed rows that come from other weights, images or detector versions",
    )


def plan(options: argparse.Namespace) -> None:
    """Say what is done, what is left and how long it should take."""
    study = chosen_study(options, offline=options.kept)  # which needs the images at once
    _check_devices(study, options)
    _introduce(study, options)
    found = study.plan(*chosen_stages(study, options))
    if options.list:
        for job in found.done:
            print(f"  {job.name:<52} done")
        for planned in found.left:
            stage = "score" if planned.follows or planned.job.run.is_trained else "train and score"
            print(f"  {planned.job.name:<52} {stage}, {duration(planned.seconds)}")
    print(study.executor.summary(found))


def run(options: argparse.Namespace) -> None:
    """Fetch the data, then train and score whatever is missing, the most valuable first."""
    budget = _budget(options)
    study = chosen_study(options)
    _check_devices(study, options)
    check_writable(study.runs)
    _introduce(study, options)
    study.announce_downloads(*chosen_stages(study, options))
    stages = chosen_stages(study, options, fetching=True)
    study.perform(*stages, budget=budget)
    rest = study.plan(*stages)
    print(study.executor.summary(rest))
    if rest.left:
        first = rest.left[0]
        needs = f": {first.job.name} is next, and needs about "
        needs += duration(budget.corrected(first.seconds))
        is_here = isinstance(study.executor, Pool)  # a cluster's speed is not known
        print(f"The rest did not fit in the time{needs * is_here}. Run this again to carry on.")


def table(options: argparse.Namespace) -> None:
    """Measure the paper's four detectors and your own on every network, and print a LaTeX table."""
    from oodpaper.report.latex import as_latex

    output = options.output and options.output.expanduser().absolute()
    if output:
        check_choice("the ending of --output", output.suffix.lower(), [".tex", ".csv"])
        check_writable(output.parent)
    results: Results = Kept(chosen_profile(options)) if options.sample else chosen_study(options)
    if isinstance(results, Study):
        _check_devices(results, options)
        check_writable(results.runs)
    profile, (metric, best) = results.profile, _METRICS[options.metric]
    is_kept = options.kept or options.sample
    among = beyond.later_and_own if is_kept else paper.own_study
    measured = results.rows(*chosen_experiments(results, options, among).values())
    rows = best_settings(measured).drop(columns="data")
    rows = rows if options.each_pair else near_and_far(rows, profile.near_pairs)
    networks = (
        f"{profile.name}, with {counted(len(profile.seeds), 'seed')} for each trained network"
    )
    if is_kept:
        networks = f"the kept {profile.network.name} networks, seed {listing(profile.seeds)}"
    tests = [split["images"] for name, split in results.splits().items() if name.endswith("-test")]
    sentences = {
        f"{metric} (%) in {networks}.": True,
        f"The sample is the first tenth of each training class, and up to "
        f"{max(tests):,} images of each test set.": options.sample,
        "± is the standard deviation over seeds.": len(profile.seeds) > 1,
        "The best of each line is in bold.": True,
        "Near and far are means over those OOD sets.": not options.each_pair,
        "Tuned settings were chosen on the test images.": rows["method"]
        .str.endswith("_tuned")
        .any(),
        f"Not run: {', '.join(results.missing)}.": results.missing,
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
    study = chosen_study(options, offline=True)
    if study.profile.name not in PROFILES:
        raise ValueError("only the book's profiles have committed rows; use `oodpaper table`")
    measurements = study.prepare(measurements_of(chosen_experiments(study, options).values()))
    target = Committed(PROFILES[study.profile.name], options.results or default_results_folder())
    outcome = export(study, measurements, target, options.replace, _write_summaries)
    print(
        f"Networks: {len(outcome.written)} written to {target.folder}, "
        f"{len(outcome.unfinished)} not finished here."
    )
    if outcome.conflicting:
        raise ValueError(
            "these networks have committed rows from kept weights, or from other weights or "
            f"detector versions that yours do not cover: {', '.join(outcome.conflicting)}. "
            "Run every experiment on them, or --replace."
        )


def keep_networks(options: argparse.Namespace) -> None:
    """Write the trained classifiers' weights and sample features to book/kept, once."""
    study = chosen_study(options)
    if study.profile.name not in PROFILES:
        raise ValueError("only the networks of the book's profiles can be kept")
    committed = Committed(PROFILES[study.profile.name], options.results)
    for recipe in study.profile.classifiers():
        if kept_path(recipe, kept_folder()).exists():
            print(f"{recipe.name} is kept already.")
        elif not study.run_of(recipe).is_trained:
            print(f"{recipe.name} is not trained here.")
        else:
            keep(study, recipe, kept_folder(), committed)
            print(f"{recipe.name} is now kept in {kept_path(recipe, kept_folder())}.")


def data(options: argparse.Namespace) -> None:
    """Download the profile's datasets, as .npz files, and its public checkpoints."""
    study = chosen_study(options)
    for name, split in study.splits().items():
        print(f"{name:<20}{split['images']:>7,} images  {split['source']}")
    for recipe in filter(study.fetch, study.profile.public_networks()):
        print(f"{recipe.network.name} on {recipe.dataset}: a public checkpoint")


def _budget(options: argparse.Namespace) -> Budget:
    if options.hours is None:
        return Budget()
    check_number("the number of hours", options.hours)
    seconds = 3600 * options.hours
    if not options.leave_time_for_book:
        return Budget(seconds)
    for_book = time_for_book(seconds)
    if for_book >= seconds:
        raise ValueError(
            f"building the book takes up to {duration(for_book)} here, which leaves no time to "
            f"train; allow {math.ceil(150 * for_book / 3600) / 100:g} hours or more"
        )
    print(f"Of the time allowed, {duration(for_book)} are left for building the book.")
    return Budget(seconds - for_book)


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


def _write_summaries(committed: Committed) -> None:
    experiments = all_experiments(committed.profile)
    for name, parts in SUMMARIES.items():
        path = committed.folder / f"{name}.csv"
        rows = committed.finished_rows(*(experiments[p] for p in parts if p in experiments))
        if rows.empty:
            path.unlink(missing_ok=True)  # --replace may have dropped its rows
        else:
            write_csv(path, best_settings(rows) if name == "results" else rows)
