"""The paper's claims about its main tables, each as conditions that `verdicts.decide` can judge.

The published rows bear them all out.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import pandas as pd

from oodpaper.report.standings import TABLE_1, TABLE_2, best_settings, of_methods
from oodpaper.report.verdicts import Claim, Table

NEGLIGIBLE = 1.0  # points: our reading of the paper's "similar" and "not substantially"
_BOTH = ("full", "low")
Ways = list[list[pd.Series]]


def _lead(t: Table, first: str, second: str, regime: str) -> pd.Series:
    """On the median pair, so it is above 0 if the first wins on most pairs."""
    return (t[first] - t[second]).loc[regime].median()


def _each_is_beaten(t: Table) -> Ways:
    """For each detector, the most that another is ahead of it on any pair."""
    return [[pd.concat(t[b] - t[a] for b in t if b != a).max() for a in t]]


def _each_wins_somewhere(t: Table) -> Ways:
    """For each detector, opponent and regime, its best margin on any pair."""
    margins = [t[a] - t[b] for a, b in permutations(t, 2)]
    return [[margin.loc[regime].max() for margin in margins for regime in _BOTH]]


def _reversals(t: Table) -> Ways:
    """Any two detectors will do, if one leads on the full data and the other on low data."""
    return [[_lead(t, a, b, "full"), _lead(t, b, a, "low")] for a, b in permutations(t, 2)]


def _leads_of(method: str) -> Callable[[Table], Ways]:
    return lambda t: [[_lead(t, method, other, "low") for other in t if other != method]]


def _gain_of_two_steps(t: Table) -> Ways:
    """On the median pair, what a step for each regime gains over the best one for both."""
    grid = pd.concat(t, names=["setting"]).rename(lambda name: name.split()[0], level="setting")
    by_step = grid.groupby(["regime", "id", "ood", "setting"]).max()
    full, low, pair = by_step.loc["full"], by_step.loc["low"], ["id", "ood"]
    apart = full.groupby(pair).max() + low.groupby(pair).max()
    gains: Any = apart - (full + low).groupby(pair).max()
    return [[gains.median()]]


def _of(methods: Sequence[str], regimes: Sequence[str] = _BOTH) -> Callable:
    def select(rows: pd.DataFrame) -> pd.DataFrame:
        rows = of_methods(rows[rows["regime"].isin(regimes)], methods)
        is_whole = rows.groupby(["regime", "method"]).ngroups == len(methods) * len(regimes)
        return rows if is_whole else rows[:0]

    return select


def _tuned(rows: pd.DataFrame) -> pd.DataFrame:
    rows = _of(TABLE_2[1:3])(rows)
    return best_settings(rows) if "detector" in rows and not rows.empty else rows


def _odin_settings(rows: pd.DataFrame) -> pd.DataFrame:
    """Each as a method, whose name starts with its step."""
    rows = _of(["odin_tuned"])(rows)
    if rows.empty or rows["epsilon"].nunique() < 2:
        return rows[:0]
    return rows.assign(method=rows["epsilon"].astype(str) + " " + rows["temperature"].astype(str))


def _before_and_after_finetuning(rows: pd.DataFrame) -> pd.DataFrame:
    """POD may have more seeds than POD+FT. Only the seeds that both have are compared."""
    rows = _of(["pod", "pod_ft"])(rows)
    case = list(rows.columns.intersection(["regime", "id", "ood", "seed"]))
    return rows[rows.groupby(case, dropna=False)["method"].transform("nunique") == 2]


def _accuracies(rows: pd.DataFrame) -> pd.DataFrame:
    """Once for each network, since they do not depend on the OOD set."""
    rows = _of(["msp", "pod"])(rows).assign(ood="none")
    return rows.drop_duplicates(rows.columns.intersection(["regime", "id", "seed", "method"]))


NO_BEST = Claim(
    "On the full data, no detector is the best on every pair.",
    _each_is_beaten,
    _of(TABLE_1, ["full"]),
)
NO_SWEEP = Claim(
    "Without tuning, no detector beats another on every pair.", _each_wins_somewhere, _of(TABLE_1)
)
DATA_SIZE = Claim(
    "The order of detectors changes with the amount of training data.", _reversals, _of(TABLE_1)
)
ODIN_LEADS = Claim(
    "On low data, ODIN beats each of the others on most pairs.",
    _leads_of("odin"),
    _of(TABLE_1, ["low"]),
)
POD_LEADS = Claim(
    "On low data, POD beats Mahalanobis and MSP on most pairs.",
    _leads_of("pod"),
    _of(["pod", "mahalanobis", "msp"], ["low"]),
)
TUNED_ORDER = Claim(
    "Even when tuned, ODIN and Mahalanobis change places with the amount of data.",
    _reversals,
    _tuned,
)
BEST_STEP = Claim(
    "ODIN's best input step usually changes from full to low data.",
    _gain_of_two_steps,
    _odin_settings,
)
FINETUNING = Claim(
    "Fine-tuning on pairs of images makes POD worse more often than better.",
    lambda t: [[(t["pod"] - t["pod_ft"]).median()]],
    _before_and_after_finetuning,
)
ACCURACY = Claim(
    "POD classifies about as well as the softmax.",
    lambda t: [[gap for _, gap in (t["pod"] - t["msp"]).iterrows()]],
    _accuracies,
    threshold=-NEGLIGIBLE,
    metric="accuracy",
)
# The paper prints the rows that these read. It does not print the grid behind BEST_STEP.
OF_PRINTED_ROWS = (
    NO_BEST,
    NO_SWEEP,
    DATA_SIZE,
    ODIN_LEADS,
    POD_LEADS,
    TUNED_ORDER,
    FINETUNING,
    ACCURACY,
)
