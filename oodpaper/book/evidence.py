"""A chapter's question, and the rows that answer it with their scale in words."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from oodpaper.book.show import say
from oodpaper.datasets.downloads import UnavailableError
from oodpaper.report.names import dataset_name, detector_name, network_name, our_network
from oodpaper.report.prose import counted, listing, literal
from oodpaper.study import PROFILES, Committed, Profile, Results, open_results
from oodpaper.study.analyses import FoldMetrics
from oodpaper.study.choosing import Question, choose_source, committed_profiles, reference_first
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.experiments import Named
from oodpaper.system.checks import check_choice

Chapter = Callable[..., Named]  # a function of `paper` or `beyond`
WHAT_WAS_RUN = "[What was run, and how it departs from the paper](what_was_run.ipynb)."


@dataclass(frozen=True, eq=False)
class Evidence:
    """A chapter's `rows`, with their scale. `evidence[name]` has those of one experiment."""

    results: Results
    by_name: dict[str, pd.DataFrame]
    not_run: Sequence[str] = ()
    experiments: Named = field(default_factory=dict)
    question: Question = lambda profile: {}  # the same experiments, for any profile

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.by_name[name]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self.by_name.values(), ignore_index=True)

    def rows_with_folds(self) -> pd.DataFrame:
        """`rows`, with the columns of `FoldMetrics` wherever the results have them."""
        found = dict(self.by_name)
        for name, experiment in self.experiments.items():
            with suppress(NotCommittedError):
                found[name] = self.results.rows(replace(experiment, analysis=FoldMetrics()))
        return pd.concat(found.values(), ignore_index=True)

    def beside(self) -> dict[str, pd.DataFrame]:
        """What the paper's own network has finished of the same experiments, by its label.

        It is empty unless these are committed rows of a smaller network on the paper's images.
        Whole regimes or methods may be lacking.
        """
        larger = Committed(PROFILES["paper"])
        if not (isinstance(self.results, Committed) and self.on_benchmarks and larger.splits()):
            return {}
        experiments = self.question(larger.profile).values()
        rows = pd.concat(
            [pd.DataFrame(), *map(larger.finished_rows, experiments)], ignore_index=True
        )
        if rows.empty or self.results.profile.name == "paper":
            return {}
        alike = ["id", "regime", "method", "fraction", "detector"]
        rows = rows.merge(self.rows.filter(alike).drop_duplicates())
        return {} if rows.empty else {our_network(rows["network"].iloc[0]): rows}

    def other_networks(self) -> Iterator[pd.DataFrame]:
        """Each committed profile's finished rows for the same question, the largest first."""
        for results in committed_profiles():
            if named := self.question(results.profile):
                rows = pd.concat(map(results.finished_rows, named.values()), ignore_index=True)
                yield from [] if rows.empty else [rows]

    @property
    def on_benchmarks(self) -> bool:
        return self.results.profile.on_benchmarks

    @property
    def seeds(self) -> int:
        return self.rows["seed"].nunique()

    @property
    def network(self) -> str:
        names = [literal(network_name(name)) for name in self.rows["network"].unique()]
        return listing(names) if len(names) < 3 else f"{len(names)} architectures"

    @property
    def label(self) -> str:
        """For the title of a panel, or the lines of a table."""
        first, *others = self.rows["network"].unique()
        return f"Ours ({self.results.profile.name} profile)" if others else our_network(first)

    @property
    def extent(self) -> str:
        text = (
            f"`{self.results.profile.name}` profile, {self.network}, {counted(self.seeds, 'seed')}"
        )
        return text + (f"; not run: {listing(self.not_run)}" if self.not_run else "")

    @property
    def stamp(self) -> str:
        """For the end of a caption."""
        return f"Ours: {self.extent}."

    @property
    def spread(self) -> str:
        """What a figure of ours is, for a caption."""
        if self.seeds == 1:
            return "from one seed, so with no spread"
        return "the mean ± the standard deviation over seeds"

    def show(self) -> None:
        """The note under a page's answer."""
        origin = "the committed rows" if isinstance(self.results, Committed) else "your own runs"
        text = f"**Scale.** “Ours” means {origin}: {self.extent}."
        if not self.on_benchmarks:
            text += " They exercise the method, and say nothing about the paper's figures."
        if any(split["source"].startswith("Stand-in") for split in self.results.splits().values()):
            text += " Some test sets are stand-ins."
        if missing := self.results.missing:
            text += f" Pairs with {listing(map(dataset_name, missing))} are not run."
        say(f"{text} {WHAT_WAS_RUN}", "scale")


class Inquiry:
    """A notebook's parameters, as for `open_results`. Calling it asks for a chapter's rows.

    A `profile` of committed rows is the largest to show, unless only a larger one has the rows.
    What the profile of your own runs does not include is answered from committed rows too.
    """

    def __init__(self, profile: str | None, source: str, **adjustments: Any) -> None:
        check_choice("source", source, ["runs", "committed"])
        self.own = open_results(profile, **adjustments) if source == "runs" else None
        self.committed, self.largest = committed_profiles(**adjustments), None
        if not self.own:
            check_choice("profile", profile or "paper", PROFILES)
            if profile and not Committed(profile).splits():
                raise NotCommittedError(f"the {profile} profile has no committed rows")
            if not self.committed:  # this names an ID set that no profile has
                PROFILES[profile or "paper"].adjusted(**adjustments)
            self.largest = profile

    def __call__(
        self,
        chapter: Chapter,
        *names: str,
        regime: str | None = None,
        several_seeds: bool = False,
        largest: bool = False,
        **settings: Any,
    ) -> Evidence:
        """The rows of the chapter's experiments, or of those named, in one regime or in both.

        Committed rows are the reference profile's if it has them. A claim asks for the `largest`
        network instead, and a question about the spread for one with `several_seeds`.
        """

        def question(profile: Profile, **given: Any) -> Named:
            named = chapter(profile, **given).items()
            return _narrowed({n: e for n, e in named if not names or n in names}, regime=regime)

        # Committed rows are chosen at the defaults, so that another setting is refused by name.
        own = self.own if self.own and question(self.own.profile, **settings) else None
        try:
            committed = self.committed if largest else reference_first(self.committed)
            chosen = choose_source(question, own, committed, self.largest, several_seeds)
            results, ids, methods, _ = chosen
            named = _narrowed(question(results.profile, **settings), ids, methods)
            rows = results.rows_by_name(named)
        except NotCommittedError as error:
            if not self.own:
                raise
            having = listing((name for name, other in PROFILES.items() if question(other)), "or")
            raise NotCommittedError(
                f"the {self.own.profile.name} profile has no networks for {chapter.__name__}, and "
                f"the committed rows do not cover these values; choose the profile {having}"
            ) from error
        not_run = [f"{dataset_name(name)} as ID" for name in sorted(ids)]
        not_run += [literal(detector_name(name).replace("_", " ")) for name in sorted(methods)]
        return Evidence(results, rows, not_run, named, question)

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


def _narrowed(
    named: Named,
    without_ids: Set[str] = frozenset(),
    without_methods: Set[str] = frozenset(),
    regime: str | None = None,
) -> Named:
    kept = {}
    for name, e in named.items():
        networks = [r for r in e.networks if r.dataset not in without_ids]
        networks = [r for r in networks if regime in (None, r.regime)]
        detectors = {m: d for m, d in e.detectors.items() if m not in without_methods}
        if networks and (detectors or not e.detectors):
            kept[name] = replace(e, networks=networks, detectors=detectors)
    return kept
