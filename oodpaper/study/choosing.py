"""Which results answer a question: the user's own runs, or one profile's committed rows."""

import os
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from oodpaper.study import paper
from oodpaper.study.committed import Committed, NotCommittedError, results_folder
from oodpaper.study.experiments import Named, Results, measurements_of
from oodpaper.study.profiles import PROFILES, Profile, choose_profile
from oodpaper.study.study import Study
from oodpaper.system.checks import check_choice
from oodpaper.system.devices import check_no_gpu_is_missed, choose_device

Question = Callable[[Profile], Named]  # a chapter's experiments, for any profile


class Choice(NamedTuple):
    """The results that answer, and the ID sets and methods that they have no rows for."""

    results: Results
    without_ids: Set[str] = frozenset()
    without_methods: Set[str] = frozenset()
    share: float = 1.0  # of the question that they answer


def choose_source(
    question: Question,
    own: Results | None,
    committed: Sequence[Committed],
    largest: str | None = None,
    several_seeds: bool = False,
    least_share: float = 0.0,
) -> Choice:
    """The user's `own` runs, or else the first of the committed profiles that answer best.

    These rank by being no larger than `largest`, then by being on the paper's images, then by the
    share of the question that they hold, and then, if asked, by having `several_seeds`.
    """
    too_large = list(PROFILES)[: list(PROFILES).index(largest or "paper")]

    def merit(choice: Choice) -> tuple[bool, bool, float, bool]:
        profile = choice.results.profile
        has_spread = several_seeds and len(profile.seeds) > 1
        return profile.name not in too_large, profile.on_benchmarks, choice.share, has_spread

    if own:
        return Choice(own)
    held = (_held(each, question) for each in committed)
    if found := [choice for choice in held if choice and choice.share >= least_share]:
        return max(found, key=merit)
    names = ", ".join(each.profile.name for each in committed) or "none"
    raise NotCommittedError(
        f"no seed has its rows committed for these values, in these profiles: {names}. The rows "
        f"were looked for in {results_folder()}; a clone has them in book/results/."
    )


def _held(committed: Committed, question: Question) -> Choice | None:
    """With the seeds that hold the most. Whole ID sets and methods may be lacking, but no part."""
    missing, wanted = committed.missing, set()
    lacking: dict[int, set[tuple[str, str]]] = {}
    for m in measurements_of(question(committed.profile).values()):
        wanted.add(block := (m.recipe.dataset, m.method))
        gaps = lacking.setdefault(m.recipe.seed, set())
        if block not in gaps and m.ood not in missing and not committed.holds(m):
            gaps.add(block)
    fewest = min(lacking.values(), key=len, default=wanted)
    held = wanted - fewest
    ids, methods = ({block[n] for block in wanted} - {block[n] for block in held} for n in (0, 1))
    if not (held and committed.splits()) or any(
        d not in ids and method not in methods for d, method in fewest
    ):
        return None
    profile = committed.profile.adjusted(seeds=[s for s in lacking if lacking[s] == fewest])
    return Choice(
        Committed(profile, committed.folder.parent), ids, methods, len(held) / len(wanted)
    )


def reference_first(committed: Sequence[Committed]) -> list[Committed]:
    """`deep` is the book's reference, until `paper` has the untuned rows of both regimes."""
    choice = _held(Committed("paper"), paper.untuned)
    reference = "paper" if choice and choice.share == 1 else "deep"
    return sorted(committed, key=lambda each: each.profile.name != reference)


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
        source: "runs" computes what your own runs lack. "committed" reads `book/results/`.
        needing: The experiments that a committed profile must hold to count as complete.
    """
    check_choice("source", source, ["runs", "committed"])
    if source == "runs" and profile is None:
        check_no_gpu_is_missed(refuse=True)
    chosen = choose_profile(profile, choose_device())
    if source == "committed":
        candidates = committed_profiles() if profile is None else [Committed(chosen)]
        chosen = choose_source(needing, None, candidates, least_share=1).results.profile
    chosen = chosen.adjusted(seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
    return Committed(chosen) if source == "committed" else Study(with_precision(chosen))


def with_precision(profile: Profile, float32: bool = False) -> Profile:
    """Without bfloat16 if asked, or if `$OODPAPER_FLOAT32` is 1, which also reaches notebooks."""
    plain = float32 or os.environ.get("OODPAPER_FLOAT32") == "1"
    return replace(profile, mixed_precision=False) if plain else profile
