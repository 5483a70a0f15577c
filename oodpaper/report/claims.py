"""The paper's claims about its main tables, each with the test that rows must pass to agree.

A claim's own chapter and the comparison of scales both apply these. Published rows pass them all.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from oodpaper.report.standings import (
    TABLE_1,
    TABLE_2,
    count_wins,
    first_places,
    in_regime,
    of_methods,
    reversals,
)

NEGLIGIBLE = 1.0  # points: our reading of the paper's "similar" and "not substantially"


class Claim(NamedTuple):
    statement: str
    holds: Callable[[pd.DataFrame], bool]
    methods: Sequence[str] = TABLE_1  # whose rows the test needs,
    regimes: Sequence[str] = ("full", "low")  # and in which regimes; none means any


def _beats_on_low_data(rows: pd.DataFrame, method: str, opponents: list[str]) -> bool:
    counts = count_wins(in_regime(rows, "low"), [method, *opponents]).xs(method, level="method")
    return bool((2 * counts["wins"] > counts["pairs"]).all())


def _pod_beats_finetuning(rows: pd.DataFrame) -> bool:
    counts = count_wins(rows, ["pod", "pod_ft"]).xs("pod", level="method").sum()
    return bool(2 * counts["wins"] > counts["pairs"])


def step_changes(rows: pd.DataFrame) -> pd.Series:
    """For each pair, whether tuned ODIN's ε differs between the regimes."""
    steps = of_methods(rows, ["odin_tuned"]).pivot_table(
        "epsilon", ["id", "ood"], "regime", "first"
    )
    return steps["full"] != steps["low"]


def accuracy_gaps(rows: pd.DataFrame, method: str = "pod") -> pd.Series:
    """For each ID set and regime, the method's accuracy minus the softmax's."""
    accuracy = rows.pivot_table("accuracy", ["id", "regime"], "method")
    return accuracy[method] - accuracy["msp"]


NO_BEST = Claim(
    "On the full data, no detector is the best on every pair.",
    lambda rows: (first_places(in_regime(of_methods(rows, TABLE_1), "full")) > 0).sum() > 1,
    regimes=["full"],
)
NO_SWEEP = Claim(
    "Without tuning, no detector beats another on every pair.",
    lambda rows: count_wins(rows).query("wins == pairs").empty,
    regimes=[],
)
DATA_SIZE = Claim(
    "The order of detectors changes with the amount of training data.",
    lambda rows: bool(reversals(count_wins(rows))),
)
ODIN_LEADS = Claim(
    "On low data, ODIN beats each of the others on most pairs.",
    lambda rows: _beats_on_low_data(rows, "odin", ["msp", "mahalanobis", "pod"]),
    regimes=["low"],
)
POD_LEADS = Claim(
    "On low data, POD beats Mahalanobis and MSP on most pairs.",
    lambda rows: _beats_on_low_data(rows, "pod", ["mahalanobis", "msp"]),
    regimes=["low"],
)
TUNED_ORDER = Claim(
    "Even when tuned, ODIN and Mahalanobis change places with the amount of data.",
    lambda rows: bool(reversals(count_wins(rows, TABLE_2[1:3]))),
    TABLE_2[1:3],
)
BEST_STEP = Claim(
    "ODIN's best input step usually changes from full to low data.",
    lambda rows: step_changes(rows).mean() > 0.5,
    ["odin_tuned"],
)
FINETUNING = Claim(
    "Fine-tuning on pairs makes POD worse more often than better.",
    _pod_beats_finetuning,
    ["pod", "pod_ft"],
    regimes=[],
)
ACCURACY = Claim(
    "POD classifies about as well as the softmax.",
    lambda rows: accuracy_gaps(rows).min() > -NEGLIGIBLE,
    ["msp", "pod"],
    regimes=[],
)
ALL = (
    NO_BEST,
    NO_SWEEP,
    DATA_SIZE,
    ODIN_LEADS,
    POD_LEADS,
    TUNED_ORDER,
    BEST_STEP,
    FINETUNING,
    ACCURACY,
)
