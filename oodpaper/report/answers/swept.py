"""When the order flips."""

from collections.abc import Sequence

import pandas as pd

from oodpaper.report import sweeps
from oodpaper.report.answers.answer import Answer, share_of
from oodpaper.report.predictors import DISTANCE
from oodpaper.report.prose import listing
from oodpaper.report.standings import NARROW, of_methods
from oodpaper.report.wins import TABLE_1


def flips(rows: pd.DataFrame) -> Answer:
    """From `sweeps.on_axes`, with at least one axis that changes the network."""
    rows = of_methods(rows, TABLE_1)
    flipped = sweeps.flips(rows)["on_every_seed"].groupby("axis", sort=False)
    counts = [f"{int(own.sum()) or 'none'} along {_axes([str(axis)])}" for axis, own in flipped]
    counts[0] = counts[0].replace("along", "flips along" if counts[0][:2] == "1 " else "flip along")
    networks = sweeps.on_network_axes(rows)
    span = sweeps.movement(networks)["span"].groupby("method").mean()
    headline = (
        f"Of {flipped.size().max()} match-ups of the paper's detectors, {listing(counts)}. "
        f"{_between_families(sweeps.turns(rows))} On the same data, an axis that changes the "
        f"network moves the AUROC of Mahalanobis by {span['mahalanobis']:.1f} points, of POD by "
        f"{span['pod']:.1f} and of MSP by {span['msp']:.1f}, on average."
    )
    if absent := [axis for axis in sweeps.AXES if axis not in set(rows["axis"])]:
        headline += f" Not run: {_axes(absent)}."

    holds = sweeps.distance_moves_far_more(networks)
    claim = f"both distance detectors move over {sweeps.FAR_MORE:g} times as far as MSP"
    if holds.any():
        but = "" if holds.all() else f", but not along {_axes(list(holds.index[~holds]), 'or')}"
        movement = f"On every seed, {claim} along {_axes(list(holds.index[holds]))}{but}."
    else:
        movement = f"Along no axis of the network do {claim} on every seed."
    if (spread := sweeps.spread_at_equal_accuracy(networks)).notna().all():
        movement += (
            " By a measure that we chose with hindsight, the AUROC of equally accurate networks, "
            "of either architecture, has a standard deviation of "
            f"{spread['mahalanobis']:.1f} points for Mahalanobis, {spread['pod']:.1f} for POD and "
            f"{spread['msp']:.1f} for MSP."
        )
    seeds = rows.groupby("axis", sort=False)["seed"].nunique()
    if single := list(seeds.index[seeds == 1]):
        which = "Every axis has" if len(single) == len(seeds) else f"For {_axes(single)} there is"
        movement += f" {which} only one seed, so a small flip or move may be one network's luck."
    return Answer(
        headline,
        "A match-up is two detectors on one OOD set. It flips if each of them, at some point, "
        f"leads by more than {NARROW:g} points on every seed. {movement}",
    )


def _between_families(turns: pd.DataFrame) -> str:
    was_distance, is_distance = (turns[side].isin(DISTANCE) for side in ("earlier", "later"))
    to_softmax = was_distance[was_distance != is_distance]
    if to_softmax.empty:
        return "No flip is between a softmax and a distance detector."
    axes = list(turns["axis"][to_softmax.index].unique())
    return (
        f"A distance and a softmax detector change places only along {_axes(axes)}, and in "
        f"{share_of(to_softmax, 'reversal')} the distance one leads at the low end."
    )


def _axes(axes: Sequence[str], conjunction: str = "and") -> str:
    titles = (sweeps.AXES[axis] for axis in axes)
    return listing((t if t.startswith("Figure") else t.lower() for t in titles), conjunction)
