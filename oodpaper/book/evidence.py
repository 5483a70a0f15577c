"""The rows that answer a chapter: the reader's own, or the best that are committed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import pandas as pd

from oodpaper.base.checks import check_choice
from oodpaper.base.downloads import UnavailableError
from oodpaper.book.scale import Scale
from oodpaper.report.names import dataset_name, detector_name
from oodpaper.report.prose import listing, literal
from oodpaper.study import PROFILES, Committed, Experiment, Profile, Study, open_results
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.paper import Named

Chapter = Callable[..., Named]  # a function of `paper` or `beyond`
Block = tuple[str, str]  # an ID set and a method: what is shown whole or not at all
Holding = tuple[Committed, set[Block], set[Block]]


@dataclass(frozen=True, eq=False)
class Evidence(Scale):
    """A chapter's `rows`, with their scale. `evidence[name]` has those of one experiment."""

    by_name: dict[str, pd.DataFrame]
    not_run: Sequence[str] = ()

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.by_name[name]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self.by_name.values(), ignore_index=True)

    @property
    def seeds(self) -> int:
        return self.rows["seed"].nunique()

    @property
    def network(self) -> str:
        names = list(map(literal, self.rows["network"].unique()))
        return listing(names) if len(names) < 3 else f"{len(names)} architectures"

    @property
    def extent(self) -> str:
        return super().extent + (f"; not run: {listing(self.not_run)}" if self.not_run else "")


class Inquiry:
    """A notebook's parameters, as for `open_results`. Calling it asks for a chapter's rows.

    With `source="committed"`, each call takes the largest profile that is complete for it, up to
    the one that is named. What a profile does not include is answered in that way too.
    """

    def __init__(self, profile: str | None, source: str, **adjustments: Any) -> None:
        check_choice("source", source, ["runs", "committed"])
        names = list(PROFILES)
        if source == "committed":
            check_choice("profile", profile or names[0], names)
        self.own = cast(Study, open_results(profile, **adjustments)) if source == "runs" else None
        if profile and not self.own and not Committed(PROFILES[profile]).splits():
            raise NotCommittedError(f"the {profile} profile has no committed rows")
        self.preferred = names[names.index(profile) :] if profile in names else names
        self.adjustments = adjustments

    def __call__(
        self,
        chapter: Chapter,
        *names: str,
        regime: str | None = None,
        several_seeds: bool = False,
        **settings: Any,
    ) -> Evidence:
        """The rows of the chapter's experiments, or of those named, in one regime or in both.

        A question about the spread asks for `several_seeds`, and prefers them to a larger profile.
        """

        def merit(holding: Holding) -> tuple[bool, float, bool]:
            """The paper's images first, then completeness. `max` keeps the largest of equals."""
            scale, (_, held, wanted) = Scale(holding[0]), holding
            return scale.on_benchmarks, len(held) / len(wanted), several_seeds and scale.seeds > 1

        def stated(profile: Profile, **given: Any) -> Named:
            named = chapter(profile, **given).items()
            return _narrowed({n: e for n, e in named if not names or n in names}, regime=regime)

        if self.own and (named := stated(self.own.profile, **settings)):
            # Together, so that they share workers and passes.
            self.own.perform(self.own.prepare(list(named.values())))
            return Evidence(self.own, {name: self.own.rows(e) for name, e in named.items()})
        try:
            for candidates in ([] if self.own else self.preferred, list(PROFILES)):
                if found := list(self._holdings(stated, candidates)):
                    return _evidence(stated, settings, *max(found, key=merit))
            if not self.own:  # this names an impossible value
                PROFILES[self.preferred[0]].adjusted(**self.adjustments)
            raise NotCommittedError(f"no rows of {chapter.__name__} are committed for these values")
        except NotCommittedError as error:
            if not self.own:
                raise
            having = listing((name for name, other in PROFILES.items() if stated(other)), "or")
            raise NotCommittedError(
                f"the {self.own.profile.name} profile has no networks for {chapter.__name__}, and "
                f"the committed rows do not cover these values; choose the profile {having}"
            ) from error

    def if_alike(self, other: Evidence, chapter: Chapter, *names: str) -> Evidence | None:
        """Rows to set beside the other's: only if there are any, and on its ID sets."""
        with suppress(NotCommittedError):
            found = self(chapter, *names)
            return found if found.rows["id"].isin(other.rows["id"]).all() else None
        return None

    def by_profile(self, chapter: Chapter, *names: str) -> dict[str, pd.DataFrame]:
        """Whatever each profile has finished, the largest first. Its seeds may vary by ID set."""
        found = {}
        for name, profile in PROFILES.items():
            is_own = self.own and self.own.profile.name == name
            results = self.own if self.own and is_own else Committed(profile)
            read = results.finished_rows if isinstance(results, Committed) else results.rows
            parts = []
            for key, experiment in chapter(results.profile).items() if results.splits() else ():
                with suppress(UnavailableError):  # public networks that could not be fetched
                    parts += [read(experiment)] if not names or key in names else []
            if parts := [rows for rows in parts if not rows.empty]:
                found[name] = pd.concat(parts, ignore_index=True)
        return found

    def _holdings(self, stated: Chapter, candidates: list[str]) -> Iterator[Holding]:
        """Each profile that has rows, with its best seeds, what they hold and what is wanted."""
        datasets = set(self.adjustments.get("datasets") or [])
        for name in candidates:
            committed = Committed(PROFILES[name])
            if not committed.splits() or not datasets <= committed.profile.datasets.keys():
                continue
            profile, missing = committed.profile.adjusted(**self.adjustments), committed.missing
            wanted: set[Block] = set()
            lacking: dict[int, set[Block]] = {}
            for m in (m for e in stated(profile).values() for m in e.measurements()):
                wanted.add(block := (m.recipe.dataset, m.method))
                gaps = lacking.setdefault(m.recipe.seed, set())
                if block not in gaps and m.ood not in missing and not committed.holds(m):
                    gaps.add(block)
            fewest = min(lacking.values(), key=len, default=wanted)
            held = wanted - fewest
            ids, methods = ({block[n] for block in held} for n in (0, 1))
            if held and held == {(d, m) for d, m in wanted if d in ids and m in methods}:
                seeds = [seed for seed, gaps in lacking.items() if gaps == fewest]
                committed.profile = profile.adjusted(seeds=seeds)
                yield committed, held, wanted


def _evidence(
    stated: Chapter, settings: dict[str, Any], results: Committed, held: set, wanted: set
) -> Evidence:
    ids, methods = ({block[n] for block in wanted} - {block[n] for block in held} for n in (0, 1))
    named = _narrowed(stated(results.profile, **settings), ids, methods)
    not_run = [f"{dataset_name(name)} as ID" for name in sorted(ids)]
    not_run += [literal(detector_name(name).replace("_", " ")) for name in sorted(methods)]
    return Evidence(results, {name: results.rows(e) for name, e in named.items()}, not_run)


def _narrowed(
    named: Named,
    without_ids: set[str] | tuple[()] = (),
    without_methods: set[str] | tuple[()] = (),
    regime: str | None = None,
) -> dict[str, Experiment]:
    kept = {}
    for name, e in named.items():
        networks = [r for r in e.networks if r.dataset not in without_ids]
        networks = [r for r in networks if regime in (None, r.regime)]
        detectors = {m: d for m, d in e.detectors.items() if m not in without_methods}
        if networks and (detectors or not e.detectors):
            kept[name] = replace(e, networks=networks, detectors=detectors)
    return kept
