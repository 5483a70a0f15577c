"""The paper's claims about its main tables, each as an effect that `verdicts.decide` can judge.

The published rows bear them all out.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import permutations

import pandas as pd

from oodpaper.report.standings import TABLE_1, TABLE_2, best_settings, of_methods
from oodpaper.report.verdicts import Claim, Table

NEGLIGIBLE = 1.0  # points: our reading of the paper's "similar" and "not substantially"
_BOTH = ("full", "low")


def largest(effects: Iterable[pd.Series]) -> pd.Series:
    return pd.concat(effects, axis=1).max(axis=1)


def smallest(effects: Iterable[pd.Series]) -> pd.Series:
    return pd.concat(effects, axis=1).min(axis=1)


def _lead(t: Table, first: str, second: str, regime: str) -> pd.Series:
    """On the median pair, so it is above 0 if the first wins on most pairs."""
    return (t[first] - t[second]).loc[regime].median()


def _steadiest_shortfall(t: Table) -> pd.Series:
    """How far the steadiest detector falls behind another on its worst pair."""
    return smallest(largest((t[b] - t[a]).max() for b in t if b != a) for a in t)


def _weakest_best_win(t: Table) -> pd.Series:
    """Over each side of each match-up and each regime, the least of its best margins."""
    return smallest((t[a] - t[b]).groupby("regime").max().min() for a, b in permutations(t, 2))


def _reversal(t: Table) -> pd.Series:
    """In the match-up that turns most clearly, the smaller of the two opposite leads."""
    return largest(
        smallest([_lead(t, a, b, "full"), _lead(t, b, a, "low")]) for a, b in permutations(t, 2)
    )


def _least_lead(method: str) -> Callable[[Table], pd.Series]:
    return lambda t: smallest(_lead(t, method, other, "low") for other in t if other != method)


def _gain_of_two_steps(t: Table) -> pd.Series:
    """On the median pair, what a step for each regime gains over the best one for both."""
    grid = pd.concat(t, names=["setting"]).rename(lambda name: name.split()[0], level="setting")
    by_step = grid.groupby(["regime", "id", "ood", "setting"]).max()
    full, low, pair = by_step.loc["full"], by_step.loc["low"], ["id", "ood"]
    apart = full.groupby(pair).max() + low.groupby(pair).max()
    return (apart - (full + low).groupby(pair).max()).median()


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


def _accuracies(rows: pd.DataFrame) -> pd.DataFrame:
    """Once for each network, since they do not depend on the OOD set."""
    rows = _of(["msp", "pod"])(rows).assign(ood="none")
    return rows.drop_duplicates(rows.columns.intersection(["regime", "id", "seed", "method"]))


NO_BEST = Claim(
    "On the full data, no detector is the best on every pair.",
    _steadiest_shortfall,
    _of(TABLE_1, ["full"]),
)
NO_SWEEP = Claim(
    "Without tuning, no detector beats another on every pair.", _weakest_best_win, _of(TABLE_1)
)
DATA_SIZE = Claim(
    "The order of detectors changes with the amount of training data.", _reversal, _of(TABLE_1)
)
ODIN_LEADS = Claim(
    "On low data, ODIN beats each of the others on most pairs.",
    _least_lead("odin"),
    _of(TABLE_1, ["low"]),
)
POD_LEADS = Claim(
    "On low data, POD beats Mahalanobis and MSP on most pairs.",
    _least_lead("pod"),
    _of(["pod", "mahalanobis", "msp"], ["low"]),
)
TUNED_ORDER = Claim(
    "Even when tuned, ODIN and Mahalanobis change places with the amount of data.",
    _reversal,
    _tuned,
)
BEST_STEP = Claim(
    "ODIN's best input step usually changes from full to low data.",
    _gain_of_two_steps,
    _odin_settings,
)
FINETUNING = Claim(
    "Fine-tuning on pairs makes POD worse more often than better.",
    lambda t: (t["pod"] - t["pod_ft"]).median(),
    _of(["pod", "pod_ft"]),
)
ACCURACY = Claim(
    "POD classifies about as well as the softmax.",
    lambda t: (t["pod"] - t["msp"]).min(),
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
