"""A page's answers at the book's values, on the networks and images that gave the reader's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oodpaper.book.evidence import Chapter, Evidence, Inquiry, narrowed, question_of
from oodpaper.study import PROFILES, Committed, Results, Study
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.experiments import Named, measurements_of
from oodpaper.study.finished import FinishedRuns
from oodpaper.study.profiles import as_profile


class Before:
    """Stands in for a page's `Inquiry`, and answers each question from the same results."""

    def __init__(self, after: Inquiry, profile: str | None) -> None:
        self.after, self.profile = after, profile
        self.pairs: list[tuple[Evidence, Evidence]] = []  # before and after

    def __getattr__(self, name: str) -> Any:
        return getattr(self.after, name)

    def __call__(
        self,
        chapter: Chapter,
        *names: str,
        regime: str | None = None,
        largest: bool = False,
        **settings: Any,
    ) -> Evidence:
        if not (after := self.after.answered.get((chapter.__name__, names, regime, largest))):
            raise NotCommittedError("your values gave no rows to compare with")
        profile = after.results.profile
        base = as_profile(self.profile) if self.profile and after.is_own else PROFILES[profile.name]
        datasets = {name: base.datasets[name] for name in profile.datasets}  # with their epochs
        profile = replace(profile, fraction=base.fraction, datasets=datasets)
        named = question_of(chapter, names, regime, **settings)(profile)
        named = narrowed(named, set(datasets) - set(after.rows["id"]))
        results = _at_little_cost(after.results.with_profile(profile), named)
        rows = results.rows_by_name(named)
        before = replace(after, results=results, by_name=rows, experiments=named)
        self.pairs.append((before, after))
        return before


def _at_little_cost(results: Results, named: Named) -> Results:
    """A comparison is not worth training, or input steps. Committed rows may then stand in."""
    if not named:
        raise NotCommittedError(f"the {results.profile.name} profile has no such networks")
    if not isinstance(results, Study):
        return results
    own, committed = FinishedRuns(results.profile), Committed(results.profile)
    wanted = own.measurable(measurements_of(named.values()))
    has_step = [m for m in wanted if any(detector.epsilon for detector in m.detectors)]
    if all(map(own.is_trained, wanted)) and all(map(own.holds, has_step)):
        return own
    splits = committed.splits()
    is_same = all(
        splits.get(name, {}).get("fingerprint") == split["fingerprint"]
        for name, split in own.splits().items()
    )
    if is_same and all(map(committed.holds, wanted)):
        return committed
    raise NotCommittedError(
        "your runs lack the networks or scores for the book's values. Execute this page once "
        "with this profile and those values, and then again with yours"
    )


def replay(
    cells: Sequence[str], values: Mapping[str, Any], stand_ins: Mapping[str, Any]
) -> Iterator[None]:
    """Execute a cell at each step. The first is that of the parameters, which `values` then set."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for index, cell in enumerate(cells):
        exec(cell, namespace)
        namespace |= stand_ins if index else values
        yield
