"""Which results answer a question: the user's runs, committed rows, or the kept networks."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from oodpaper.runner.labels import label
from oodpaper.study import paper
from oodpaper.study.committed import Committed, NotCommittedError, results_folder
from oodpaper.study.experiments import Measurement, Named, Results, measurements_of
from oodpaper.study.finished import FinishedRuns, NotRunError, has_runs
from oodpaper.study.kept import Kept
from oodpaper.study.profiles import PROFILES, Profile, choose_profile
from oodpaper.study.study import Study
from oodpaper.system.checks import check_choice
from oodpaper.system.devices import check_no_gpu_is_missed, choose_device

Question = Callable[[Profile], Named]  # a chapter's experiments, for any profile
SOURCES = ["runs", "finished", "committed"]


class Choice(NamedTuple):
    """The results that answer, and the ID sets and methods that they have no rows for."""

    results: Results
    without_ids: Set[str] = frozenset()
    without_methods: Set[str] = frozenset()
    share: float = 1.0  # of the question that they answer


class Sources:
    """What may answer one page's questions. The arguments are those of `open_results`.

    Attributes:
        own: The user's runs, if they answer.
        committed: The profiles that have committed rows, the largest first.
    """

    def __init__(self, profile: str | None, source: str, **adjustments: Any) -> None:
        check_choice("source", source, SOURCES)
        self.committed, self._adjustments = committed_profiles(**adjustments), adjustments
        self._at_most = profile if source == "committed" else None
        self._is_open = source == "runs" and profile is None
        self._has_answered = False
        self.own: Results | None = None
        if source == "committed":
            check_choice("profile", profile or "paper", PROFILES)
            if profile and not Committed(profile).splits():
                raise NotCommittedError(f"the {profile} profile has no committed rows")
            if not self.committed:  # this names an ID set that no profile has
                PROFILES[profile or "paper"].adjusted(**adjustments)
        elif self._is_open:
            begun = [p for p in self._able(PROFILES.values()) if p.on_benchmarks and has_runs(p)]
            self._own = [FinishedRuns(with_precision(p.adjusted(**adjustments))) for p in begun]
            self.own = next(iter(self._own), None)
            if not self.committed:
                self._train()
        else:
            self.own = open_results(profile, source, **adjustments)

    def choose(self, asked: Question, usual: Question, largest: bool = False) -> Choice:
        """What the profile of the user's runs does not include comes from the committed rows.

        Args:
            asked: The question with the reader's settings.
            usual: The same with the book's. Rows are chosen by it, so that a setting which they
                lack is refused by name, and not just left out.
            largest: Prefer the largest network to the book's reference.
        """
        if self._is_open and (found := self._without_training(asked, largest)):
            self._has_answered = True
            return found
        if self._is_open:
            self._refuse_if_only_scores_lack(asked, usual)
            self._train()
            assert self.own
            print(
                f"No finished run, committed row or kept network has these values, so this page "
                f"uses the {self.own.profile.name} profile: {self.own.profile.summary}. "
                "The parameter `profile` chooses another.",
                file=sys.stderr,
            )
        if not (self.own and asked(self.own.profile)):
            return choose_committed(usual, self.committed, self._at_most, largest)
        if not isinstance(self.own, FinishedRuns):
            return Choice(self.own)
        if found := _whole_id_sets(self.own, usual, self.own.holds):
            return found
        raise NotRunError(f"your runs of the {self.own.profile.name} profile have not got this far")

    def _without_training(self, asked: Question, largest: bool) -> Choice | None:
        """A page keeps to the user's runs that answered it first, or else uses none of them."""
        for own in self._own:
            if found := self._as_named(_whole_id_sets(own, asked, own.is_trained)):
                self.own, self._own = own, [own]
                return found
        held = (self._as_named(_whole_id_sets(c, asked, c.holds)) for c in self._real_committed)
        found = max(filter(None, held), key=_merit(None, largest), default=None)
        if not found and (kept := self._kept()):
            found = self._as_named(_whole_id_sets(kept, asked, kept.holds))
        if found and not self._has_answered:
            self.own, self._own = None, []
        return found

    def _as_named(self, choice: Choice | None) -> Choice | None:
        """`None` if it lacks a seed or an ID set that the reader has named."""
        seeds, datasets = (self._adjustments.get(name) for name in ("seeds", "datasets"))
        if not choice or (datasets and choice.without_ids):
            return None
        return choice if set(seeds or []) <= set(choice.results.profile.seeds) else None

    @property
    def _real_committed(self) -> list[Committed]:
        """The toy images answer only a reader who has named them."""
        return [each for each in self.committed if each.profile.on_benchmarks] or self.committed

    def _kept(self) -> Kept | None:
        for deep in self._able([PROFILES["deep"]]):
            with suppress(NotCommittedError):
                profile = deep.adjusted(**self._adjustments)
                return Kept(profile).with_profile(profile)
        return None

    def _able(self, profiles: Iterable[Profile]) -> Iterator[Profile]:
        named = set(self._adjustments.get("datasets") or [])
        return (profile for profile in profiles if named <= set(profile.datasets))

    def _train(self) -> None:
        """On the profile of the user's runs, else that of `make all`, else one with the ID sets."""
        usual = choose_profile(None, choose_device())
        profiles = [*(own.profile for own in self._own), usual, PROFILES["cpu"]]
        name = next(self._able(profiles), usual).name
        self.own = open_results(None if name == usual.name else name, **self._adjustments)
        self._is_open = False

    def _refuse_if_only_scores_lack(self, asked: Question, usual: Question) -> None:
        """Other settings of a detector are no reason to train, or to move to the toy images."""
        for each in sorted(self._real_committed, key=lambda c: c.profile.name != "deep"):
            now, before = asked(each.profile), usual(each.profile)
            is_rescoring = _networks(now) == _networks(before) and is_changed(now, before)
            is_held = self._as_named(_whole_id_sets(each, usual, each.holds))
            if each.profile.on_benchmarks and is_rescoring and is_held:
                raise NotCommittedError(_what_can_answer(each, now, self._kept()))


def is_changed(asked: Named, usual: Named) -> bool:
    """Whether the reader's settings make other experiments than the book's."""

    def stated(named: Named) -> list[Any]:
        return [(e.networks, e.analysis, label([*e.detectors.values()])) for e in named.values()]

    return stated(asked) != stated(usual)


def choose_committed(
    question: Question,
    committed: Sequence[Committed],
    at_most: str | None = None,
    largest: bool = False,
    least_share: float = 0.0,
) -> Choice:
    """The committed profile that answers best, by `_merit`, and the first of any that tie."""
    held = (_held(each, question) for each in committed)
    if found := [choice for choice in held if choice and choice.share >= least_share]:
        return max(found, key=_merit(at_most, largest))
    names = ", ".join(each.profile.name for each in committed) or "none"
    raise NotCommittedError(
        f"no seed has its rows committed for these values, in these profiles: {names}. The rows "
        f"were looked for in {results_folder()}; a clone has them in book/results/."
    )


def _merit(at_most: str | None, largest: bool) -> Callable[[Choice], tuple[Any, ...]]:
    """In order: no larger than `at_most`, on the paper's images, the share held, the reference.

    `deep` is the book's reference, until `paper` has the untuned rows of both regimes.
    """
    too_large = list(PROFILES)[: list(PROFILES).index(at_most or "paper")]
    papers = None if largest else _held(Committed("paper"), paper.untuned)
    reference = "paper" if largest or (papers and papers.share == 1) else "deep"

    def merit(choice: Choice) -> tuple[bool, bool, float, bool]:
        name, is_real = choice.results.profile.name, choice.results.profile.on_benchmarks
        return name not in too_large, is_real, choice.share, name == reference

    return merit


def _held(committed: Committed, question: Question) -> Choice | None:
    """With the seeds that hold the most. Whole ID sets and methods may be lacking, but no part."""
    wanted, lacking = _gaps(committed, question(committed.profile), committed.holds)
    fewest = min(lacking.values(), key=len, default=wanted)
    held = wanted - fewest
    ids, methods = ({block[n] for block in wanted} - {block[n] for block in held} for n in (0, 1))
    if not (held and committed.splits()) or any(
        d not in ids and method not in methods for d, method in fewest
    ):
        return None
    profile = committed.profile.adjusted(seeds=[s for s in lacking if lacking[s] == fewest])
    return Choice(committed.with_profile(profile), ids, methods, len(held) / len(wanted))


def _whole_id_sets(
    results: Results, question: Question, holds: Callable[[Measurement], bool]
) -> Choice | None:
    """As `_held`, but every method, regime and experiment must be there."""
    wanted, gaps = _gaps(results, named := question(results.profile), holds)
    lacking = {seed: {dataset for dataset, _ in blocks} for seed, blocks in gaps.items()}
    ids = min(lacking.values(), key=len, default=set())
    if not named or any({r.dataset for r in e.networks} <= ids for e in named.values()):
        return None
    profile = results.profile.adjusted(seeds=[s for s in lacking if lacking[s] == ids])
    share = 1 - len(ids) / len({dataset for dataset, _ in wanted})
    return Choice(results.with_profile(profile), ids, share=share)


Blocks = set[tuple[str, str]]  # ID sets and methods


def _gaps(
    results: Results, named: Named, holds: Callable[[Measurement], bool]
) -> tuple[Blocks, dict[int, Blocks]]:
    """All that is wanted, and what each seed lacks of it. A missing OOD set is no gap."""
    missing, splits, wanted = results.missing, results.splits(), set()
    lacking: dict[int, Blocks] = {}
    for m in measurements_of(named.values()):
        wanted.add(block := (m.recipe.dataset, m.method))
        gaps = lacking.setdefault(m.recipe.seed, set())
        is_excused = m.ood in missing and f"{m.recipe.dataset}-train" in splits
        if block not in gaps and not is_excused and not holds(m):
            gaps.add(block)
    return wanted, lacking


def _networks(named: Named) -> set[str]:
    return {recipe.key for experiment in named.values() for recipe in experiment.networks}


def _what_can_answer(committed: Committed, asked: Named, kept: Kept | None) -> str:
    """The committed values of each setting that is lacking, and what the kept networks cover."""
    wanted = committed.measurable(measurements_of(asked.values()))
    values: dict[str, dict[str, set[str]]] = {}
    tables = [(m, committed.table(m.recipe, m.analysis.table)) for m in wanted]
    lacking = {(m.recipe, m.method): (m, t) for m, t in tables if t and not committed.holds(m)}
    for m, table in lacking.values():
        kind = type(m.detectors[0] if len(m.detectors) == 1 else m.analysis).__name__
        for key in {key for _, key in table if key.startswith(f"{kind}(")}:
            for name, value in re.findall(r"(\w+)=(\[.*?]|[\d.e-]+)", key):
                values.setdefault(kind, {}).setdefault(name, set()).add(value)
    lines = ["nothing stored has these values, and new networks are trained only if you ask."]
    for kind, settings in values.items():
        listed = (f"{name} = {', '.join(sorted(v, key=_by_size))}" for name, v in settings.items())
        lines.append(f"The committed rows have {kind} with {'; '.join(listed)}.")
    if kept:
        names = "; ".join(f"{r.dataset}, {r.regime} data, seed {r.seed}" for r in kept.networks)
        lines.append(
            "The kept networks take any value but an epsilon above 0, if they include every kind "
            f"of network that the page compares on one ID set. They are: {names}."
        )
    lines.append(
        "For any other value, name a profile to train, such as profile=cpu or profile=demo."
    )
    return "\n  ".join(lines)


def _by_size(value: str) -> tuple[float, str]:
    return (float(value) if re.fullmatch(r"[\d.]+(e-?\d+)?", value) else 0), value


def committed_profiles(**adjustments: Any) -> list[Committed]:
    """Each that has rows, and any `datasets` that are asked for; the largest first."""
    datasets = set(adjustments.get("datasets") or [])
    having = [p for p in PROFILES.values() if Committed(p).splits() and datasets <= {*p.datasets}]
    return [Committed(profile.adjusted(**adjustments)) for profile in having]


def open_results(
    profile: str | None = None,
    source: str = "runs",
    *,
    seeds: Sequence[int] | None = None,
    datasets: Sequence[str] | None = None,
    fraction: float | None = None,
    epochs: int | None = None,
    needing: Question = paper.experiments,
) -> Results:
    """The results of a profile, adjusted as by `Profile.adjusted`.

    Args:
        profile: "paper", "deep", "cpu", "demo", or yours as "file.py:name". By default, own runs
            take that of `make all`, and committed results the largest that is complete.
        source: "runs" computes what your own runs lack, and "finished" takes them as they are.
            "committed" reads `book/results/`.
        needing: The experiments that a committed profile must hold to count as complete.
    """
    check_choice("source", source, SOURCES)
    if source != "committed" and profile is None:
        check_no_gpu_is_missed(refuse=True)
    chosen = choose_profile(profile, choose_device())
    if source == "committed":
        candidates = committed_profiles() if profile is None else [Committed(chosen)]
        found = choose_committed(needing, candidates, largest=True, least_share=1)
        chosen = found.results.profile
    chosen = chosen.adjusted(seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
    if source == "committed":
        return Committed(chosen)
    return (Study if source == "runs" else FinishedRuns)(with_precision(chosen))


def with_precision(profile: Profile, float32: bool = False) -> Profile:
    """Without bfloat16 if asked, or if `$OODPAPER_FLOAT32` is 1, which also reaches notebooks."""
    plain = float32 or os.environ.get("OODPAPER_FLOAT32") == "1"
    return replace(profile, mixed_precision=False) if plain else profile
