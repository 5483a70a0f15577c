"""Whether statistics of a network's features predict which family of detectors wins."""

import numpy as np
import pandas as pd

STATISTICS = {
    "scatter_ratio": "Within ÷ between scatter",
    "samples_per_dimension": "Samples per dimension",
    "effective_dimension": "Effective dimension",
    "norm": "Mean norm",
    "norm_spread": "Norm's spread ÷ mean",
    "norm_ratio": "OOD norm ÷ ID norm",
}
NEEDS_OOD = "norm_ratio"
SOFTMAX, DISTANCE = ["msp", "odin"], ["mahalanobis", "pod"]


def family_gap(auroc: pd.DataFrame) -> pd.Series:
    """The better of Mahalanobis and POD, less the better of MSP and ODIN. Methods are columns."""
    return auroc[DISTANCE].max(axis=1) - auroc[SOFTMAX].max(axis=1)


def gaps(rows: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """Once for each network and pair: the statistics, and the `family_gap` as `gap`."""
    gap = family_gap(rows.pivot_table("auroc", index=["recipe", "ood"], columns="method"))
    found = features.drop_duplicates(["recipe", "ood"])
    found = found.join(gap.rename("gap"), on=["recipe", "ood"], how="inner")
    return found.assign(norm_ratio=found["ood_norm"] / found["test_norm"]).reset_index(drop=True)


def within_network_share(table: pd.DataFrame) -> float:
    """The share of the gap's variance that the OOD set decides, and no ID statistic can."""
    within = table["gap"] - table.groupby("recipe")["gap"].transform("mean")
    return float(within.var() / table["gap"].var()) if table["gap"].nunique() > 1 else 0.0


def commoner_family_share(table: pd.DataFrame) -> float:
    """How often one is right by always naming the family that wins more often."""
    return float((table["gap"] > 0).value_counts(normalize=True).max())


def skill(table: pd.DataFrame) -> pd.DataFrame:
    """Each statistic's rank `correlation` with the gap, and how it predicts on an unseen ID set.

    A line in the statistic's logarithm is fitted on the other ID sets. `error` is its mean absolute
    error in points, and `right` the share of gaps whose sign it gets. The line "none" predicts the
    mean. With one ID set, both are NaN.
    """
    found = {}
    for name in ["none", *STATISTICS]:
        x = pd.Series(0.0, table.index) if name == "none" else table[name].map(np.log)
        predicted = pd.Series(np.nan, table.index)
        for dataset in table["id"].unique():
            if (seen := table["id"] != dataset).any():
                known, gap = x[seen], table["gap"][seen]
                slope = known.cov(gap) / known.var() if known.nunique() > 1 else 0
                predicted[~seen] = gap.mean() + slope * (x[~seen] - known.mean())
        is_right = ((predicted > 0) == (table["gap"] > 0)).where(predicted.notna())
        found[name] = {
            "correlation": x.corr(table["gap"], method="spearman") if x.nunique() > 1 else np.nan,
            "error": (predicted - table["gap"]).abs().mean(),
            "right": is_right.astype(float).mean(),
        }
    return pd.DataFrame(found).T
