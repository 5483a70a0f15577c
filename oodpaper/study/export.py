"""Adding a study's finished rows to the committed results."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from oodpaper.runner import scores
from oodpaper.study.committed import RESULTS_FORMAT, Committed, Table, read_table
from oodpaper.study.experiments import Measurement, by_recipe
from oodpaper.study.study import Study
from oodpaper.system.storage import (
    DamagedFileError,
    atomic_folder,
    file_hash,
    write_bytes,
    write_json,
)


@dataclass
class Exported:
    """Names of networks."""

    written: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    conflicting: list[str] = field(default_factory=list)  # other weights or versions hold more rows


def export(
    study: Study,
    measurements: Sequence[Measurement],
    target: Committed,
    replace: bool = False,
    summarise: Callable[[Committed], None] | None = None,
) -> Exported:
    """Write the rows of every finished network. Other networks' rows stay as they are.

    A network's rows all come from one set of weights and one version of the detectors, and a
    profile's from one set of images. Without `replace`, no committed row is dropped to keep it so.
    All is written to a copy, where `summarise` may add files, and which is swapped in at the end.
    """
    measurements = [m for m in measurements if m.is_built_in]
    grouped, outcome = by_recipe(measurements), Exported()
    finished = []
    for job in study.jobs(measurements):
        if job.is_done:
            finished.append(job.run.recipe)
        else:
            for path in job.run.damaged_files():  # or `replace` would drop this network's rows
                raise DamagedFileError(path, "it is cut short", "`oodpaper run` makes it again.")
            outcome.unfinished.append(job.name)
    if not finished:
        return outcome

    pairs = {(recipe.dataset, m.ood) for recipe in finished for m in grouped[recipe]}
    with atomic_folder(target.folder) as folder:
        draft = Committed(target.profile)
        draft.folder = folder
        _export_splits(study, sorted(pairs), target, draft, replace)
        for recipe in finished:
            written = _export_network(study, grouped[recipe], draft, replace)
            (outcome.written if written else outcome.conflicting).append(recipe.name)
        if summarise:
            summarise(draft)
        if replace:
            _warn_of_losses(target.folder, folder)
    return outcome


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    write_bytes(path, frame.to_csv(index=False, lineterminator="\n").encode())


def _export_splits(
    study: Study, pairs: list[tuple[str, str]], target: Committed, draft: Committed, replace: bool
) -> None:
    old, new = target.splits(), study.describe_splits(pairs)
    changed = [n for n in new if n in old and old[n]["fingerprint"] != new[n]["fingerprint"]]
    if changed:
        if not replace:
            raise ValueError(
                f"{target.folder} was measured on other images ({', '.join(changed)}), and rows "
                "from different data must not mix. Export to another folder, or --replace them all."
            )
        shutil.rmtree(draft.folder)
        old = {}
    splits = dict(sorted((old | new).items()))
    write_json(draft.splits_path, {"format": RESULTS_FORMAT, "splits": splits})


def _export_network(
    study: Study, measurements: list[Measurement], target: Committed, replace: bool
) -> bool:
    recipe = measurements[0].recipe
    run, folder = study.run_of(recipe), target.run_folder(recipe)
    weights = file_hash(run.weights_path)[:10]
    distinct = list({(m.analysis.table, m.ood, m.key): m for m in measurements}.values())
    tables: dict[str, Table] = {}
    for m, rows in study.measure(distinct).items():
        tables.setdefault(m.analysis.table, {})[m.ood, m.key] = rows

    if (folder / "run.json").exists():
        old = {path.stem: read_table(path) for path in folder.glob("*.csv")}
        is_covered = all(old[name].keys() <= tables.get(name, {}).keys() for name in old)
        leaves_kept = "kept" in target.record(recipe) and "kept" not in run.record()
        if target.record(recipe)["weights"] == weights and not target.is_stale(recipe):
            tables = {name: old.get(name, {}) | table for name, table in tables.items()}
        elif replace or (is_covered and not leaves_kept):
            shutil.rmtree(folder)
        else:
            return False
    origin = {"weights": weights, "scoring_version": scores.SCORING_VERSION}
    write_json(folder / "run.json", run.record() | origin)
    for name, table in tables.items():
        flat = [
            {"ood": ood, "measured": key} | row
            for (ood, key), rows in sorted(table.items())
            for row in rows
        ]
        write_csv(folder / f"{name}.csv", pd.DataFrame(flat))
    return True


def _warn_of_losses(old: Path, new: Path) -> None:
    before, after = (
        {
            (path.parent.name, path.stem, key)
            for path in folder.glob("runs/*/*.csv")
            for key in read_table(path)
        }
        for folder in (old, new)
    )
    if lost := before - after:
        print(
            f"Warning: --replace drops {len(lost):,} committed measurements of "
            f"{len({network for network, *_ in lost})} networks that your runs do not cover. "
            f"{old} will be incomplete until you run and export those too, or restore it with git.",
            file=sys.stderr,
        )
