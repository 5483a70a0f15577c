"""What tuning gains, by how much it may see of the OOD images that it is measured on."""

import pandas as pd

from oodpaper.report.prose import counted
from oodpaper.report.tuning import best_settings
from oodpaper.report.wins import CELL

ORACLE, OTHER_SET = "oracle", "another set"
_NETWORK = ["regime", "id", "seed", "method"]


def tuned_on_another_set(grids: pd.DataFrame) -> pd.DataFrame:
    """Each network's AUROC with the setting that is best on another of its OOD sets.

    It is the mean over the choices of that other set. The first setting wins a tie.
    """
    grids = grids.reset_index(drop=True)
    best = grids.loc[grids.groupby([*_NETWORK, "ood"], sort=False)["auroc"].idxmax()]
    chosen = best[[*_NETWORK, "detector"]].assign(tuned_on=best["ood"])
    measured = grids.merge(chosen, on=[*_NETWORK, "detector"]).query("ood != tuned_on")
    return measured.groupby([*_NETWORK, "ood"], sort=False)[["auroc"]].mean().reset_index()


def gains(grids: pd.DataFrame, held_out: pd.DataFrame, untuned: pd.DataFrame) -> pd.DataFrame:
    """For each cell, method and `strategy`: the mean `auroc`, and its `gain` over no tuning.

    A strategy that some cell is too small for is left out, so that all means cover the same cells.

    Args:
        grids: Metric rows of every setting.
        held_out: Rows of `HeldOutTuning` for the same methods. They also give `unlucky_gain`, at
            the 5th percentile of the draws.
        untuned: Metric rows. Those of "odin" are the standard for "odin_tuned". A method that has
            none is measured against its `best_fixed_choice`.
    """
    strategies = {
        **{counted(own["images"].iloc[0], "image"): own for _, own in held_out.groupby("images")},
        OTHER_SET: tuned_on_another_set(grids),
        ORACLE: best_settings(grids),
    }
    keys = [*CELL, "method"]
    cells = grids.groupby(keys).ngroups
    whole = {name: part for name, part in strategies.items() if part.groupby(keys).ngroups == cells}
    rows = pd.concat(whole, names=["strategy"]).reset_index("strategy")
    rows = rows.reindex(columns=[*keys, "strategy", "auroc", "auroc_p5"])
    untuned = untuned.assign(method=untuned["method"] + "_tuned")
    untuned = pd.concat(
        [untuned, best_fixed_choice(grids[~grids["method"].isin(untuned["method"])])]
    )
    means = (
        rows.groupby([*keys, "strategy"], sort=False)[["auroc", "auroc_p5"]].mean().reset_index()
    )
    means = means.join(untuned.groupby(keys)["auroc"].mean().rename("untuned"), on=keys)
    return means.assign(
        gain=means["auroc"] - means["untuned"], unlucky_gain=means["auroc_p5"] - means["untuned"]
    ).drop(columns="auroc_p5")


def mean_gains(gains: pd.DataFrame, column: str = "gain") -> pd.DataFrame:
    """Over the cells: a line per strategy, and a column per method."""
    means = gains.groupby(["strategy", "method"], sort=False)[column].mean().unstack("method")
    return means.reindex(index=gains["strategy"].unique(), columns=gains["method"].unique())


def best_fixed_choice(choices: pd.DataFrame) -> pd.DataFrame:
    """For each method, the rows of the one detector that is best on average, with hindsight."""
    means = choices.groupby(["method", "detector"], sort=False)["auroc"].transform("mean")
    best = choices.loc[means.groupby(choices["method"]).idxmax(), ["method", "detector"]]
    return choices.merge(best)
