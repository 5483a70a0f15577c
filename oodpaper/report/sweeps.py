"""How detectors move, and change places, along the axes of a sweep.

The rows are metric rows of one ID set, with the `axis` and the `value` of their network.
"""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from oodpaper.report import uncertainty
from oodpaper.report.predictors import DISTANCE, family_gap
from oodpaper.report.standings import NARROW, of_methods

AXES = {
    "fraction": "Training fraction",
    "epochs": "Training length",
    "width": "Width",
    "length": "Figure 6’s length",
}
FAR_MORE = 2.0  # times as far as MSP
_MATCH_UP = ["ood", "first", "second"]


def on_axes(rows: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """The rows of each point, which has an `axis`, a `value` and a `recipe`.

    An axis keeps the most points that any seed has, and the seeds that have them all. It needs two.
    """
    kept = []
    for _, part in points.merge(rows, on="recipe").groupby("axis", sort=False):
        values = {seed: set(own["value"]) for seed, own in part.groupby("seed")}
        most = max(values.values(), key=len)
        seeds = [seed for seed, own in values.items() if own == most and len(most) > 1]
        kept.append(part[part["seed"].isin(seeds)].sort_values("value", kind="stable"))
    return pd.concat(kept, ignore_index=True)


def coverage(rows: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """For each axis: how many points were `planned`, how many `run`, and with how many `seeds`."""
    found = rows.groupby("axis").agg(run=("value", "nunique"), seeds=("seed", "nunique"))
    planned = points.groupby("axis", sort=False)["value"].nunique()
    return found.reindex(planned.index, fill_value=0).assign(planned=planned)


def on_network_axes(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the axes that change the network, and keep the data."""
    return rows[rows["axis"] != "fraction"]


def movement(rows: pd.DataFrame) -> pd.DataFrame:
    """For each axis and method, in AUROC points and as means over the pairs.

    `span` is from the lowest point to the highest, of the means over seeds. `seed_spread` is the
    standard deviation over seeds at one point.
    """
    keys = ["axis", "method"]
    points = rows.groupby([*keys, "ood", "value"], sort=False)["auroc"].agg(["mean", "std"])
    along = points["mean"].groupby([*keys, "ood"], sort=False)
    found = {"span": along.max() - along.min(), "seed_spread": points["std"]}
    return pd.DataFrame({name: v.groupby(keys, sort=False).mean() for name, v in found.items()})


def distance_moves_far_more(rows: pd.DataFrame) -> pd.Series:
    """For each axis, whether Mahalanobis and POD both span `FAR_MORE` than MSP, on every seed."""
    spans = pd.concat({seed: movement(own)["span"] for seed, own in rows.groupby("seed")})
    table = spans.unstack("method")
    holds = table[DISTANCE].min(axis=1) > FAR_MORE * table["msp"]
    return holds.groupby("axis").all().reindex(rows["axis"].unique())


def with_accuracy(rows: pd.DataFrame) -> pd.DataFrame:
    """Each network's rows once, though axes share one, and all with the network's `accuracy`."""
    once = rows.drop_duplicates(["recipe", "ood", "method"])
    accuracy = of_methods(once, ["msp"]).groupby("recipe")["accuracy"].first()
    return once.assign(accuracy=once["recipe"].map(accuracy))


def fitted_line(rows: pd.DataFrame) -> np.ndarray:
    """For each row, the AUROC that a least-squares line in the `accuracy` expects."""
    basis = np.column_stack([np.ones(len(rows)), rows["accuracy"]])
    return basis @ np.linalg.lstsq(basis, rows["auroc"], rcond=None)[0]


def spread_at_equal_accuracy(rows: pd.DataFrame) -> pd.Series:
    """For each method, the standard deviation of its AUROC about a line in the networks' accuracy.

    Each OOD set has its own line, and this is their mean. It is NaN with under three networks.
    """

    def about_line(own: pd.DataFrame) -> float:
        squares = ((own["auroc"] - fitted_line(own)) ** 2).sum()
        return float(np.sqrt(squares / (len(own) - 2))) if len(own) > 2 else np.nan

    lines = with_accuracy(rows).groupby(["method", "ood"], sort=False)[["accuracy", "auroc"]]
    return lines.apply(about_line).groupby("method", sort=False).mean()


def family_gaps(rows: pd.DataFrame, *further: str) -> pd.Series:
    """The `family_gap` at each axis, OOD set and value, and any `further` column."""
    keys = ["axis", "ood", "value", *further]
    return family_gap(rows.pivot_table("auroc", keys, "method", sort=False))


def gap_spans(rows: pd.DataFrame) -> pd.DataFrame:
    """For each axis, how far the `family_gap` ranges `along` it, and `across` the OOD sets."""
    gap = family_gaps(rows)
    fixed = {"along": "ood", "across": "value"}
    spans = {name: gap.groupby(["axis", level]).agg(np.ptp) for name, level in fixed.items()}
    means = pd.DataFrame({name: span.groupby("axis").mean() for name, span in spans.items()})
    return means.reindex(rows["axis"].unique())


def flips(rows: pd.DataFrame, rule: uncertainty.Rule = uncertainty.DEFAULT_RULE) -> pd.DataFrame:
    """For each axis, OOD set and match-up: whether each side is ahead at some point.

    That is `in_the_mean`, by more than `NARROW` `on_every_seed`, or `decided` by the rule, for
    which an axis is one family of comparisons. Rows without folds decide nothing, and give NaN.
    """
    found = {axis: _flips(part, rule) for axis, part in rows.groupby("axis", sort=False)}
    return pd.concat(found, names=["axis"])


def turns(rows: pd.DataFrame) -> pd.DataFrame:
    """Where the flips `on_every_seed` happen: `earlier` leads `until` one value of the axis, and
    `later` leads `since` a higher one. At any point between them, neither does."""
    found = []
    for axis, part in rows.groupby("axis", sort=False):
        for (ood, first, second), own in _margins(part).groupby(_MATCH_UP):
            clear = own[(own["min"] > NARROW) | (own["max"] < -NARROW)].reset_index()
            leads = zip(
                clear["value"], [first if m > 0 else second for m in clear["mean"]], strict=True
            )
            found += [
                (axis, ood, earlier, until, later, since)
                for (until, earlier), (since, later) in pairwise(leads)
                if earlier != later
            ]
    return pd.DataFrame(found, columns=["axis", "ood", "earlier", "until", "later", "since"])


def _margins(rows: pd.DataFrame) -> pd.DataFrame:
    """The `mean`, `min` and `max` over seeds of the first's lead, at each point of one axis."""
    auroc = rows.pivot(index=["ood", "value", "seed"], columns="method", values="auroc")
    match_ups = combinations(rows["method"].unique(), 2)
    margins = pd.concat(
        {m: auroc[m[0]] - auroc[m[1]] for m in match_ups}, names=["first", "second"]
    )
    return margins.groupby([*_MATCH_UP, "value"]).agg(["mean", "min", "max"]).round(6)


def _flips(rows: pd.DataFrame, rule: uncertainty.Rule) -> pd.DataFrame:
    along = _margins(rows).groupby(_MATCH_UP)
    highest, lowest = along.max(), along.min()
    found = pd.DataFrame(
        {
            "in_the_mean": (highest["mean"] > 0) & (lowest["mean"] < 0),
            "on_every_seed": (highest["min"] > NARROW) & (lowest["max"] < -NARROW),
            "decided": np.nan,
        }
    )
    if "fold_0" in rows and rows["fold_0"].notna().all():
        # Each point takes the place of an ID set, so that it is a cell of its own.
        compared = uncertainty.comparisons(rows.assign(id=rows["value"], regime=""), rule)
        level = uncertainty.strictest_level(rows)
        found["decided"] = uncertainty.reversed_match_ups(compared, level, ["ood"])
    return found.astype(float)
