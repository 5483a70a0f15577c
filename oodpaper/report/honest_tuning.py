"""What tuning gains, by how much it may see of the OOD images that it is measured on."""

from collections.abc import Mapping

import pandas as pd

from oodpaper.report.prose import counted
from oodpaper.report.standings import best_settings

ON_THE_TEST_SET, ON_ANOTHER_SET = "the test set", "another set"
_KEYS = ["regime", "id", "ood", "method"]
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


def best_fixed_choice(choices: pd.DataFrame) -> pd.DataFrame:
    """For each method, the rows of the one detector that is best on average, with hindsight."""
    means = choices.groupby(["method", "detector"], sort=False)["auroc"].transform("mean")
    best = choices.loc[means.groupby(choices["method"]).idxmax(), ["method", "detector"]]
    return choices.merge(best)


def gains_by_strategy(
    grids: pd.DataFrame, held_out: pd.DataFrame, untuned: pd.DataFrame
) -> pd.DataFrame:
    """For each case, method and `strategy`: the mean `auroc`, and its `gain` over no tuning.

    A strategy that some case is too small for is left out, so that all means cover the same cases.

    Args:
        grids: Metric rows of every setting.
        held_out: Rows of `HeldOutTuning`. They also give `unlucky_gain`, at the 5th percentile.
        untuned: The standard to gain on: metric rows with the methods of `grids`.
    """
    held_out = held_out[held_out["method"].isin(grids["method"])]
    strategies = {
        **{counted(own["images"].iloc[0], "image"): own for _, own in held_out.groupby("images")},
        ON_ANOTHER_SET: tuned_on_another_set(grids),
        ON_THE_TEST_SET: best_settings(grids),
    }
    cases = grids.groupby(_KEYS).ngroups
    whole = {name: own for name, own in strategies.items() if own.groupby(_KEYS).ngroups == cases}
    rows = pd.concat(whole, names=["strategy"]).reset_index("strategy")
    rows = rows.reindex(columns=[*_KEYS, "strategy", "auroc", "auroc_p5"])
    means = rows.groupby([*_KEYS, "strategy"], sort=False).mean().reset_index()
    means = means.join(untuned.groupby(_KEYS)["auroc"].mean().rename("untuned"), on=_KEYS)
    return means.assign(
        gain=means["auroc"] - means["untuned"], unlucky_gain=means["auroc_p5"] - means["untuned"]
    ).drop(columns="auroc_p5")


def strategy_table(gains: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """For each titled method and strategy: the mean gain, an unlucky draw's, and the worst."""
    table = gains.groupby([gains["method"].map(titles), "strategy"], sort=False).agg(
        **{
            "Mean": ("gain", "mean"),
            "Unlucky draw": ("unlucky_gain", "mean"),
            "Worst case": ("gain", "min"),
        }
    )
    return table.sort_index(level=0, sort_remaining=False).rename_axis(["Tuning", "Tuned on"])
