"""A chapter's question, and the rows that answer it with their scale in words."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from oodpaper.book.show import say
from oodpaper.datasets.downloads import UnavailableError
from oodpaper.report.names import (
    dataset_name,
    detector_name,
    network_name,
    our_network,
    regime_name,
)
from oodpaper.report.prose import counted, listing, literal
from oodpaper.study import PROFILES, Committed, Kept, Profile, Results, Study
from oodpaper.study.analyses import FoldMetrics
from oodpaper.study.choosing import Question, Sources, committed_profiles, is_changed
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.experiments import Named, measurements_of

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
    is_changed: bool = False  # whether the reader's settings are not those of `question`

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

        It is empty unless these are committed rows of a smaller network on the paper's images,
        with the book's settings. Whole regimes or methods may be lacking.
        """
        larger = Committed(PROFILES["paper"])
        if not isinstance(self.results, Committed) or self.is_changed:
            return {}
        if not (self.on_benchmarks and larger.splits()):
            return {}
        rows = larger.finished_rows(*self.question(larger.profile).values())
        if rows.empty or self.results.profile.name == "paper":
            return {}
        alike = ["id", "regime", "method", "fraction", "detector"]
        rows = rows.merge(self.rows.filter(alike).drop_duplicates())
        return {} if rows.empty else {our_network(rows["network"].iloc[0]): rows}

    def on_other_networks(self, named: Named) -> "Evidence | None":
        """These ID sets and methods in other experiments, in each regime that is held whole."""
        ids = self.results.profile.datasets.keys() - set(self.rows["id"])
        methods = {m for e in named.values() for m in e.detectors} - set(self.rows["method"])
        wanted = measurements_of(narrowed(named, ids, methods).values())
        wanted = self.results.measurable(wanted)
        lacking = {m.recipe.regime for m in wanted if not self.results.holds(m)}
        if not (whole := {m.recipe.regime for m in wanted} - lacking):
            return None
        named = narrowed(named, ids, methods, whole.pop() if lacking else None)
        not_run = [*self.not_run, *(regime_name(regime).lower() for regime in lacking)]
        return Evidence(self.results, self.results.rows_by_name(named), not_run, named)

    def other_networks(self) -> Iterator[pd.DataFrame]:
        """Each committed profile's finished rows for the same question, the largest first."""
        for results in committed_profiles():
            rows = results.finished_rows(*self.question(results.profile).values())
            yield from [] if rows.empty else [rows]

    @property
    def on_benchmarks(self) -> bool:
        return self.results.profile.on_benchmarks

    @property
    def is_own(self) -> bool:
        return isinstance(self.results, Study)

    @property
    def origin(self) -> str:
        if isinstance(self.results, Kept):
            return "the book's kept networks"
        return "your own runs" if self.is_own else "the book's stored results"

    @property
    def sample(self) -> str:
        """What follows the networks' names, if the rows are not of the whole image sets."""
        return ", on a sample of the images" * isinstance(self.results, Kept)

    @property
    def about_the_sample(self) -> str:
        if not self.sample:
            return ""
        tests = [s["images"] for name, s in self.results.splits().items() if name.endswith("-test")]
        return (
            " The sample is the first tenth of each training class, to which the detectors are "
            f"fitted, and up to {max(tests):,} images of each test set."
        )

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
        text += self.sample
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
        text = (
            f"**Scale.** This answer rests on {self.origin}: {self.extent}.{self.about_the_sample}"
        )
        if not self.on_benchmarks:
            text += " They exercise the method, and say nothing about the paper's figures."
        if any(split["source"].startswith("Stand-in") for split in self.results.splits().values()):
            text += " Some test sets stand in for the official ones."
        ids = set(self.rows["id"])
        paired = {ood for dataset, ood in self.results.profile.pairs if dataset in ids}
        if missing := [name for name in self.results.missing if name in paired]:
            text += f" Pairs with {listing(map(dataset_name, missing))} are not run."
        say(f"{text} {WHAT_WAS_RUN}", "scale")


class Inquiry(Sources):
    """A notebook's parameters, as for `open_results`. Calling it asks for a chapter's rows.

    With no `profile`, the `source` "runs" takes the first that can answer: the user's runs on real
    images, the committed rows, or the kept networks. It trains only if new networks are asked for.
    A `profile` of committed rows is the largest to show, unless only a larger one has the rows.
    """

    def __init__(self, profile: str | None, source: str, **adjustments: Any) -> None:
        super().__init__(profile, source, **adjustments)
        self.answered: dict[tuple[Any, ...], Evidence] = {}  # by the arguments but the settings

    def __call__(
        self,
        chapter: Chapter,
        *names: str,
        regime: str | None = None,
        largest: bool = False,
        **settings: Any,
    ) -> Evidence:
        """The rows of the chapter's experiments, or of those named, in one regime or in both.

        Committed rows are the reference profile's if it has them. A claim asks for the `largest`
        network instead.
        """
        usual = question_of(chapter, names, regime)
        asked = question_of(chapter, names, regime, **settings)
        try:
            results, ids, methods, _ = self.choose(asked, usual, largest)
            named = narrowed(asked(results.profile), ids, methods)
            rows = results.rows_by_name(named)
        except NotCommittedError as error:
            if not self.own or asked(self.own.profile):
                raise
            having = listing((name for name, other in PROFILES.items() if usual(other)), "or")
            raise NotCommittedError(
                f"the {self.own.profile.name} profile has no networks for {chapter.__name__}, and "
                f"the committed rows do not cover these values; choose the profile {having}"
            ) from error
        measured = {method for own in rows.values() for method in own.get("method", ())}
        methods = methods | {m for e in named.values() for m in e.detectors} - measured
        not_run = [f"{dataset_name(name)} as ID" for name in sorted(ids)]
        not_run += [literal(detector_name(name).replace("_", " ")) for name in sorted(methods)]
        changed = is_changed(asked(results.profile), usual(results.profile))
        evidence = Evidence(results, rows, not_run, named, usual, changed)
        self.answered[chapter.__name__, names, regime, largest] = evidence
        return evidence

    def by_profile(self, chapter: Chapter, *names: str) -> dict[str, pd.DataFrame]:
        """Whatever each profile has finished, the largest first. Its seeds may vary by ID set."""
        found = {}
        for name, profile in PROFILES.items():
            is_own = self.own and self.own.profile.name == name
            results = self.own if self.own and is_own else Committed(profile)
            named = question_of(chapter, names)(results.profile) if results.splits() else {}
            parts = []
            for experiment in named.values():
                with suppress(UnavailableError):  # public networks that could not be fetched
                    parts.append(results.finished_rows(experiment))
            if parts := [rows for rows in parts if not rows.empty]:
                found[name] = pd.concat(parts, ignore_index=True)
        return found


def question_of(
    chapter: Chapter, names: Sequence[str], regime: str | None = None, **settings: Any
) -> Question:
    def question(profile: Profile) -> Named:
        named = chapter(profile, **settings).items()
        return narrowed({n: e for n, e in named if not names or n in names}, regime=regime)

    return question


def narrowed(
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
