"""The committed results: rows and run records that need no data and no weights to read.

<folder>/<profile>/data.json                     the splits that were measured
<folder>/<profile>/runs/<network>/run.json       how the network was trained
<folder>/<profile>/runs/<network>/<table>.csv    its rows, by `ood` and `measured`
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import pandas as pd

from oodpaper.networks.dinov2 import Dinov2
from oodpaper.runner import scores
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.runs import RUN_FORMAT
from oodpaper.study.experiments import Answers, Measurement, Results, Row
from oodpaper.study.profiles import Profile, as_profile
from oodpaper.system.folders import default_results_folder
from oodpaper.system.storage import DamagedFileError, read_versioned_json

RESULTS_FORMAT = 1
Table = dict[tuple[str, str], list[Row]]  # by OOD set and `Measurement.key`
_PACKAGE = Path(__file__).parents[1]
_INSTALLED = _PACKAGE / "results", _PACKAGE.parent / "book" / "results"  # from a wheel; editable
RESTORE = "Restore it with git, or export it again."


class NotCommittedError(ValueError):
    """The committed results do not hold what was asked for."""


def results_folder() -> Path:
    usual = default_results_folder()
    others = () if os.environ.get("OODPAPER_RESULTS") else _INSTALLED
    return next(filter(Path.exists, [usual, *others]), usual)


class Committed(Results):
    """Answers experiments from `book/results/<profile>/`, and never computes.

    Args:
        profile: The scale of the study, or its name in `PROFILES`.
        folder: By default `$OODPAPER_RESULTS`, else `book/results/`, else the rows that were
            installed with the package.
    """

    def __init__(self, profile: Profile | str, folder: str | Path | None = None) -> None:
        self.profile = as_profile(profile)
        self.folder = Path(folder or results_folder()).expanduser() / self.profile.name
        self._tables: dict[tuple[str, str], Table] = {}

    def answers(self, wanted: Sequence[Measurement]) -> Answers:
        if not (wanted := self.measurable(wanted)):
            raise NotCommittedError(f"{self.folder} has no rows for these OOD sets and networks")
        for m in filterfalse(self.holds, wanted):
            why = " from this version of the detectors" if self.is_stale(m.recipe) else ""
            raise NotCommittedError(
                f"{self.folder} has no rows{why} for {m.key} on {m.recipe.name} against {m.ood}. "
                "Use your own runs (`make notebook`), which compute what is missing."
            )
        return {m: self.table(m.recipe, m.analysis.table)[m.ood, m.key] for m in wanted}

    def holds(self, m: Measurement) -> bool:
        return m.is_built_in and (m.ood, m.key) in self.table(m.recipe, m.analysis.table)

    def record(self, recipe: Recipe) -> dict[str, Any]:
        return _upgraded(
            read_versioned_json(self.run_folder(recipe) / "run.json", RUN_FORMAT, RESTORE)
        )

    def splits(self) -> dict[str, dict[str, Any]]:
        if not self.splits_path.exists():
            return {}
        return read_versioned_json(self.splits_path, RESULTS_FORMAT, RESTORE)["splits"]

    @property
    def splits_path(self) -> Path:
        return self.folder / "data.json"

    def run_folder(self, recipe: Recipe) -> Path:
        """A network has one place in either precision, as bfloat16 is only used where it exists."""
        twin = replace(recipe, mixed_precision=not recipe.mixed_precision)
        if isinstance(network := recipe.network, Dinov2):
            twin = replace(recipe, network=replace(network, bfloat16=not network.bfloat16))
        own, other = (self.folder / "runs" / f"{r.name}-{r.key}" for r in (recipe, twin))
        return other if other.exists() and not own.exists() else own

    def is_stale(self, recipe: Recipe) -> bool:
        """Whether its rows come from another `SCORING_VERSION`."""
        if not (self.run_folder(recipe) / "run.json").exists():
            return False
        return self.record(recipe)["scoring_version"] != scores.SCORING_VERSION

    def table(self, recipe: Recipe, name: str) -> Table:
        """Empty if it is absent or stale."""
        if (recipe.key, name) not in self._tables:
            path = self.run_folder(recipe) / f"{name}.csv"
            is_usable = path.exists() and not self.is_stale(recipe)
            self._tables[recipe.key, name] = read_table(path) if is_usable else {}
        return self._tables[recipe.key, name]

    def measurable(self, wanted: Sequence[Measurement]) -> list[Measurement]:
        """Without the profile's OOD sets and public networks that could not be had."""
        measured = [name.removesuffix("-test") for name in self.splits() if name.endswith("-test")]
        known = sorted({*measured, *(ood for _, ood in self.profile.pairs)})
        for ood in {m.ood for m in wanted}.difference(known):
            raise NotCommittedError(
                f"{self.folder} knows no OOD set called {ood!r}; it has {', '.join(known)}"
            )
        absent = {r for r in self.profile.public_networks() if not self.run_folder(r).exists()}
        return [m for m in wanted if m.ood in measured and m.recipe not in absent]


def _upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 leaves out `scoring_version` for the first one."""
    return {"scoring_version": 1} | record


def read_table(path: Path) -> Table:
    table: Table = {}
    try:
        text_columns = dict.fromkeys(["ood", "measured", "data"], str)  # a hash may look numeric
        frame = pd.read_csv(path, dtype=text_columns)
        for record in frame.to_dict("records"):
            row = {str(column): value for column, value in record.items()}
            table.setdefault((row.pop("ood"), row.pop("measured")), []).append(row)
    except (ValueError, KeyError) as error:
        raise DamagedFileError(path, error, RESTORE) from error
    return table
