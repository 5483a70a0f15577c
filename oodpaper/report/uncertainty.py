"""Which differences between detectors outlast new test images and new training seeds.

The rows are those of `FoldMetrics`. Detectors share networks and images, so everything is paired:
a difference is taken within a seed and a fold, before any variance is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from oodpaper.report.standings import means
from oodpaper.system.checks import check_choice, check_number

CORRECTIONS = {"fdr": "Benjamini–Hochberg", "holm": "Holm"}
_P_VALUES = np.geomspace(1, 1e-12, 1500)
_ROUNDING = 0.01**2 / 6  # the variance that two decimals add to a difference of two folds


@dataclass(frozen=True)
class Rule:
    """When a difference counts as decided.

    Args:
        alpha: With "fdr", the expected share of decided comparisons that are false. With "holm",
            the chance that any is.
        correction: For the number of comparisons: "fdr" or "holm".
    """

    alpha: float = 0.05
    correction: str = "fdr"

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, maximum=0.5)
        check_choice("correction", self.correction, CORRECTIONS)

    def __str__(self) -> str:
        return f"{CORRECTIONS[self.correction]} correction at {100 * self.alpha:g}%"

    def decides(self, p: pd.Series) -> np.ndarray:
        """For the p-values of one family."""
        adjust = stats.false_discovery_control if self.correction == "fdr" else _holm
        return adjust(p) <= self.alpha


DEFAULT_RULE = Rule()


def fold_aurocs(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str], np.ndarray]:
    """The cells, the methods, and each fold's estimate as cells x methods x seeds x folds."""
    cells = means(rows).index.to_frame(index=False)
    methods, seeds = list(rows["method"].unique()), rows["seed"].unique()
    wanted = [(*c, m, s) for c in cells.itertuples(index=False) for m in methods for s in seeds]
    found = rows.set_index([*cells, "method", "seed"]).reindex(wanted)
    shifts = found.filter(regex=r"^fold_\d+$").to_numpy(float)
    if not shifts.size or np.isnan(shifts).any():
        raise ValueError("every method needs a row of FoldMetrics for every pair, regime and seed")
    values = found[["auroc"]].to_numpy() + shifts - shifts.mean(axis=1, keepdims=True)
    return cells, methods, values.reshape(len(cells), len(methods), len(seeds), -1)


def comparisons(rows: pd.DataFrame, rule: Rule = DEFAULT_RULE) -> pd.DataFrame:
    """Each two methods on each pair and regime: `first`, `second` and their mean `difference`.

    `images` is the verdict on these very networks, and `seeds` the verdict on networks trained
    anew: 1 if the first wins, -1 if it loses, 0 if undecided. One seed decides none of the latter.
    Each regime is one family for the correction. `*_margin` is the half-width of the uncorrected
    interval.
    """
    cells, methods, values = fold_aurocs(rows)
    match_ups = list(combinations(range(len(methods)), 2))
    found = pd.concat(
        [cells.assign(first=methods[a], second=methods[b]) for a, b in match_ups], ignore_index=True
    )
    differences = np.concatenate([values[:, a] - values[:, b] for a, b in match_ups])
    found["difference"] = differences.mean(axis=(1, 2))
    for level, parts in _variances(differences).items():
        found[f"{level}_margin"] = _margins(parts, np.array([rule.alpha]))[:, 0]
        # The smallest p whose interval leaves out zero.
        excluded = (_margins(parts, _P_VALUES) < found[["difference"]].abs().to_numpy()).sum(axis=1)
        p = pd.Series(_P_VALUES[np.maximum(excluded - 1, 0)])
        is_decided = p.groupby(found["regime"]).transform(rule.decides)
        found[level] = (np.sign(found["difference"]) * is_decided).astype(int)
    return found


def reversed_match_ups(compared: pd.DataFrame, level: str, within: Sequence[str] = ()) -> pd.Series:
    """For each match-up in each group, whether each side has a decided win."""
    verdicts = compared.groupby([*within, "first", "second"], sort=False)[level]
    return (verdicts.max() > 0) & (verdicts.min() < 0)


def mean_ranks(rows: pd.DataFrame, draws: int = 1000) -> pd.DataFrame:
    """Each method's mean `rank` over the cells, 1 being best, and a 95% interval `low`, `high`.

    The interval is over redrawn results for the same pairs. A draw moves all pairs of a network
    together along its seeds' deviations, and all results along the folds', with Student's tails.
    """
    cells, methods, values = fold_aurocs(rows)
    rng, mean = np.random.default_rng(0), values.mean(axis=(2, 3))
    redrawn = mean + errors_of_mean(values.mean(axis=2), draws, rng)
    for own in cells.groupby(list(cells.columns.drop("ood"))).indices.values():
        redrawn[:, own] += errors_of_mean(values[own].mean(axis=3), draws, rng)
    rank = stats.rankdata(-mean.round(6), axis=1).mean(axis=0)
    ranks = stats.rankdata(-redrawn.round(6), axis=2).mean(axis=1)
    low, high = np.percentile(ranks, [2.5, 97.5], axis=0)
    # Noise pulls every rank towards the middle, which can carry the interval past the estimate.
    bounds = {"rank": rank, "low": np.minimum(low, rank), "high": np.maximum(high, rank)}
    return pd.DataFrame(bounds, pd.Index(methods, name="method"))


Variances = list[tuple[np.ndarray, int]]  # each part of a variance, with its degrees of freedom


def _variances(differences: np.ndarray) -> dict[str, Variances]:
    """Of the mean of each seeds x folds table, in which seeds and folds are crossed."""
    _, seeds, folds = differences.shape
    by_seed, by_fold = differences.mean(axis=2), differences.mean(axis=1)
    images = (by_fold.var(axis=1, ddof=1) + _ROUNDING) / folds
    if seeds == 1:
        return {"images": [(images, folds - 1)], "seeds": [(np.full(len(images), np.nan), 1)]}
    residuals = differences - by_seed[:, :, None] - by_fold[:, None]
    interaction = residuals.var(axis=(1, 2)) / ((seeds - 1) * (folds - 1))
    between = by_seed.var(axis=1, ddof=1) / seeds
    # Both parts have the interaction, but seeds that agree by luck have less than all of it.
    in_both = np.minimum(interaction, between)
    return {
        "images": [(images, folds - 1)],
        "seeds": [
            (between, seeds - 1),
            (np.maximum(images - in_both, _ROUNDING / folds), folds - 1),
        ],
    }


def _margins(parts: Variances, p: np.ndarray) -> np.ndarray:
    """Comparisons x p. Each part has its own t, which is safe with few seeds."""
    return np.sqrt(sum(np.outer(part, stats.t.isf(p / 2, freedom) ** 2) for part, freedom in parts))


def _holm(p: pd.Series) -> np.ndarray:
    order, adjusted = np.argsort(p.to_numpy()), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p.to_numpy()[order] * np.arange(len(p), 0, -1))
    return adjusted


def errors_of_mean(replicates: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of the error of the mean over the last axis, as a multivariate t."""
    count = replicates.shape[-1]
    if count == 1:
        return np.zeros((draws, *replicates.shape[:-1]))
    weights = rng.normal(size=(draws, count)) / np.sqrt(
        count * rng.chisquare(count - 1, (draws, 1))
    )
    return np.einsum("dn,...n->d...", weights, replicates - replicates.mean(axis=-1, keepdims=True))
