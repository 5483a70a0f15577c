"""Who is ahead: in each case, in each match-up of two detectors, and at worst.

A case is one pair in one regime, on one kind of network. The rows are ours or the published ones.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import TypeVar

import numpy as np
import pandas as pd

TABLE_1 = ("msp", "odin", "mahalanobis", "pod")
TABLE_2 = ("msp", "odin_tuned", "mahalanobis_tuned", "pod")
SOFTMAX, DISTANCE = ["msp", "odin"], ["mahalanobis", "pod"]
NARROW = 0.5  # AUROC points

Numbers = TypeVar("Numbers", float, pd.Series, pd.DataFrame)


def as_printed(percentages: Numbers, decimals: int = 1) -> Numbers:
    """Rounded, halves up. The nudge keeps a mean's last bit from deciding a half."""
    return (percentages * 10**decimals + 0.5 + 1e-9) // 1 / 10**decimals


def in_regime(rows: pd.DataFrame, regime: str) -> pd.DataFrame:
    return rows[rows["regime"] == regime]


def of_methods(rows: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    return rows[rows["method"].isin(methods)]


def complete_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """Of an unfinished study: the seed that has got furthest, and any that are level with it."""
    keys = ["regime", "id", "ood", "method"]
    done = {seed: set(own.groupby(keys).groups) for seed, own in rows.groupby("seed")}
    furthest = max(done.values(), key=len)
    return rows[rows["seed"].isin([seed for seed in done if done[seed] == furthest])]


def case_columns(rows: pd.DataFrame) -> list[str]:
    """The columns that tell cases apart. The network is one, if the rows have several."""
    several = "network" in rows and rows["network"].nunique() > 1
    return ["network"] * several + ["regime", "id", "ood"]


def means(rows: pd.DataFrame, metric: str = "auroc") -> pd.DataFrame:
    """Over seeds: a line per case and a column per method, both in the order of the rows."""
    keys = [*case_columns(rows), "method"]
    if rows.duplicated([*keys, "seed"] if "seed" in rows else keys).any():
        raise ValueError("rows hold several settings of a method; choose one with best_settings")
    groups = rows.groupby(keys, sort=False)
    if "data" in rows and (groups["data"].nunique() > 1).any():
        raise ValueError("rows measured on different images cannot share a mean")
    if groups.size().nunique() > 1:
        raise ValueError("some cases have fewer seeds than others")
    table = spread_out(groups[metric].mean(), "method")
    if table.isna().any(axis=None):
        raise ValueError("every method needs a row for every pair and regime")
    return table


def spread_out(cells: pd.Series, columns: str) -> pd.DataFrame:
    """One level of the index becomes the columns. Both keep their order of first appearance."""
    lines, across = cells.droplevel(columns).index.unique(), cells.index.unique(columns)
    return cells.unstack(columns).reindex(index=lines, columns=across)


def best_settings(rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's tuning: keep, for each case and method, every seed's row of the best setting.

    The best has the highest mean AUROC on the test images, as printed. The first wins a tie.
    """
    keys = [*case_columns(rows), "method"]
    auroc = as_printed(rows.groupby([*keys, "detector"], sort=False)["auroc"].mean())
    best = list(auroc.groupby(keys, sort=False).idxmax())
    return rows[rows.set_index([*keys, "detector"]).index.isin(best)].reset_index(drop=True)


def near_and_far(rows: pd.DataFrame, near_pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Each network's mean over its near OOD sets, and over its far ones, as OpenOOD reports them.

    In `ood`, "near" and "far" take the sets' place. Each set counts alike, whatever its size.
    """
    is_near = pd.MultiIndex.from_frame(rows[["id", "ood"]]).isin(near_pairs)
    keys = [*case_columns(rows), "method", *["seed"] * ("seed" in rows)]
    if rows.duplicated(keys).any():
        raise ValueError("rows hold several settings of a method; choose one with best_settings")
    parts = rows[is_near].assign(ood="near"), rows[~is_near].assign(ood="far")
    found = pd.concat(parts).groupby(keys, sort=False)[["auroc", "fnr95"]].mean().reset_index()
    places = {key: {v: n for n, v in enumerate(rows[key].unique())} for key in keys}
    places["ood"] = {"near": 0, "far": 1}
    return found.sort_values(keys, key=lambda column: column.map(places[str(column.name)]))


def merit(rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's order, as one number: the higher AUROC as printed, then the lower FNR@95."""
    return (as_printed(means(rows)) - as_printed(means(rows, "fnr95")) / 10_000).round(6)


def winners(rows: pd.DataFrame) -> pd.DataFrame:
    """For each case: the best `method`, its AUROC `lead`, and whether first place `is_tied`."""
    order, auroc = merit(rows), np.sort(as_printed(means(rows)))
    found = {
        "method": order.idxmax(axis=1),
        "lead": (auroc[:, -1] - auroc[:, -2]).round(1),
        "is_tied": order.eq(order.max(axis=1), axis=0).sum(axis=1) > 1,
    }
    return pd.DataFrame(found).reset_index()


def first_places(rows: pd.DataFrame) -> pd.Series:
    """The cases that each method wins outright, the most first."""
    counts = winners(rows).query("not is_tied")["method"].value_counts()
    every = counts.reindex(rows["method"].unique(), fill_value=0)
    return every.sort_values(ascending=False, kind="stable")


def count_wins(rows: pd.DataFrame, methods: Sequence[str] = TABLE_1) -> pd.DataFrame:
    """`wins`, `losses` and `pairs`, by regime, method and opponent. A full tie is neither."""
    order = merit(of_methods(rows, methods))
    if absent := set(methods) - set(order):
        raise ValueError(f"the rows lack {', '.join(sorted(absent))}")
    leads = pd.concat({(a, b): order[a] - order[b] for a, b in permutations(methods, 2)})
    leads.index.names = ["method", "opponent", *order.index.names]
    outcomes = pd.DataFrame({"wins": leads > 0, "losses": leads < 0, "pairs": True})
    keys = [*order.index.names[:-2], "method", "opponent"]
    return outcomes.groupby(keys, sort=False).sum()


def reversals(wins: pd.DataFrame) -> list[tuple[str, str]]:
    """From `count_wins`: each (leader on the full data, leader on the low) that changes places."""
    lead = (wins["wins"] - wins["losses"]).unstack("regime")
    return list(lead.index[(lead["full"] > 0) & (lead["low"] < 0)])


def regrets(rows: pd.DataFrame, against: Sequence[str] | None = None) -> pd.DataFrame:
    """Like `means`: the AUROC points by which each method trails the case's best.

    `against` names the methods whose best is the standard. Another can have a negative regret.
    """
    auroc = means(rows)
    return auroc.rsub(auroc[list(against or auroc.columns)].max(axis=1), axis=0).round(6) + 0


def gains_over_baselines(rows: pd.DataFrame, baselines: Mapping[str, str]) -> pd.DataFrame:
    """Each method's rows with `gain`: its AUROC minus its baseline's, seed by seed."""
    keys = [*case_columns(rows), *["seed"] * ("seed" in rows)]
    own = of_methods(rows, list(baselines))
    own = own.assign(baseline=own["method"].map(baselines))
    base = rows[[*keys, "method", "auroc"]].rename(columns={"method": "baseline", "auroc": "base"})
    both = own.merge(base, on=[*keys, "baseline"], validate="many_to_one")
    return both.assign(gain=both["auroc"] - both["base"]).drop(columns="base")


def family_gap(auroc: pd.DataFrame) -> pd.Series:
    """The better of Mahalanobis and POD, less the better of MSP and ODIN. Methods are columns."""
    return auroc[DISTANCE].max(axis=1) - auroc[SOFTMAX].max(axis=1)


def with_schemes(rows: pd.DataFrame) -> pd.DataFrame:
    """POD's rows with each scoring scheme, such as "(min, average)", as a method of its own."""
    return rows.assign(method="(" + rows["g_cls"] + ", " + rows["g_ex"] + ")")
