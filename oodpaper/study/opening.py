"""From a notebook's parameters to the results that answer it."""

import os
from collections.abc import Sequence
from dataclasses import replace

from oodpaper.base.checks import check_choice
from oodpaper.base.devices import check_no_gpu_is_missed, choose_device
from oodpaper.study import paper
from oodpaper.study.committed import Committed, ExperimentsOf
from oodpaper.study.profiles import PROFILES, Profile, choose_profile
from oodpaper.study.results import Results
from oodpaper.study.study import Study


def open_results(
    profile: str | None = None,
    source: str = "runs",
    *,
    seeds: Sequence[int] | None = None,
    datasets: Sequence[str] | None = None,
    fraction: float | None = None,
    epochs: int | None = None,
    needing: ExperimentsOf = paper.experiments,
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
        candidates = PROFILES.values() if profile is None else [chosen]
        chosen = Committed.largest_complete(needing, among=candidates).profile
    chosen = chosen.adjusted(seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
    return Committed(chosen) if source == "committed" else Study(with_precision(chosen))


def with_precision(profile: Profile, float32: bool = False) -> Profile:
    """Without bfloat16 if asked, or if `$OODPAPER_FLOAT32` is 1, which also reaches notebooks."""
    plain = float32 or os.environ.get("OODPAPER_FLOAT32") == "1"
    return replace(profile, mixed_precision=False) if plain else profile
