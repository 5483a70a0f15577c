"""The verdict on one of the paper's claims, with the noise of seeds and of test images.

The book's page "How verdicts are reached" states this rule in words.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oodpaper.report.uncertainty import errors_of_mean

REPRODUCED, TOO_CLOSE, NOT_TESTED = "reproduced", "too close to call", "not tested"
NOT_SEEN, CONTRADICTED = "not seen on our smaller network", "contradicted"
REDRAWS, CERTAINTY = 1000, 0.95
KEYS = ["regime", "id", "ood", "method"]

Table = Mapping[str, pd.DataFrame]  # by method: a line for each case, and a column for each redraw


class Claim(NamedTuple):
    """It holds if, in any one of its `ways`, every condition is above the threshold.

    Conditions and threshold are in points of the metric. The claim's *effect* is the weakest
    condition of its strongest way.
    """

    statement: str
    ways: Callable[[Table], list[list[pd.Series]]]
    select: Callable[[pd.DataFrame], pd.DataFrame]  # the rows that it reads; none if any is lacking
    threshold: float = 0.0
    metric: str = "auroc"

    def effect(self, rows: pd.DataFrame) -> float:
        """On the means over seeds, or NaN if the rows cannot show it."""
        if (rows := self.select(rows)).empty:
            return np.nan
        return self.conditions(rows.groupby(KEYS)[[self.metric]].mean()).min(axis=1).max()

    def conditions(self, values: pd.DataFrame) -> np.ndarray:
        """Ways x conditions x redraws, from a column of values for each redraw."""
        table: Any = {m: values.xs(m, level="method") for m in values.index.unique("method")}
        return np.array(self.ways(table))


class Verdict(NamedTuple):
    word: str
    share: float = np.nan  # of the redraws in which the claim holds
    lenders: tuple[str, ...] = ()  # the networks whose spread over seeds was borrowed


def decide(
    claim: Claim,
    rows: pd.DataFrame,
    *,
    is_papers_network: bool,
    images: float,
    others: Callable[[], Iterable[pd.DataFrame]] = tuple,
) -> Verdict:
    """Redraw the seeds and the test images, and see how often the claim still holds.

    Args:
        rows: Of one kind of network. With `FoldMetrics`, the images' noise is paired.
        images: The size of the smallest test set, which bounds that noise for other rows.
        others: Gives the rows of other networks, the largest first. A network with one seed
            borrows the spread of the first that has several.
    """
    if (rows := claim.select(rows)).empty:
        return Verdict(NOT_TESTED)
    rng, by_seed = np.random.default_rng(0), _by_seed(rows, claim.metric)
    means = by_seed.mean(axis=1)
    noise = _image_noise(rows, means, claim.metric, images, rng)
    selected = cache(lambda: [own for own in map(claim.select, others()) if not own.empty])
    lenders: dict[str, None] = {}
    for _, own in by_seed.groupby(["regime", "id"]):  # the pairs that share their networks
        spread = own.dropna(axis=1)
        if spread.shape[1] < 2:
            if not (borrowed := _borrowed(own.index, selected(), claim.metric)):
                return Verdict(NOT_TESTED)
            lender, spread = borrowed
            lenders[lender] = None
        scale = np.sqrt(
            spread.shape[1] / own.count(axis=1).to_numpy()
        )  # to a mean of its own seeds
        noise.loc[own.index] += (scale * errors_of_mean(spread.to_numpy(), REDRAWS, rng)).T

    excess = claim.conditions(means.to_frame())[..., 0] - claim.threshold
    redrawn = claim.conditions(noise.add(means, axis=0)) - claim.threshold
    share = (redrawn > 0).all(axis=1).any(axis=0).mean()
    # Even equal detectors take turns at winning, so each condition must also beat noise alone,
    # which has as many tries as the claim has.
    alone = claim.conditions(noise)
    high = np.quantile(alone.max(axis=0, keepdims=True), CERTAINTY, axis=2)
    low = np.quantile(alone.min(axis=1, keepdims=True), 1 - CERTAINTY, axis=2)
    word = TOO_CLOSE
    if share >= CERTAINTY and (excess > high).all(axis=1).any():
        word = REPRODUCED
    elif 1 - share >= CERTAINTY and (excess <= low).any(axis=1).all():
        word = CONTRADICTED if is_papers_network else NOT_SEEN
    return Verdict(word, share, tuple(lenders))


def _by_seed(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    return rows.pivot(index=KEYS, columns="seed", values=metric)


def _image_noise(
    rows: pd.DataFrame, means: pd.Series, metric: str, images: float, rng: np.random.Generator
) -> pd.DataFrame:
    """A line for each mean, and a column for each redraw."""
    # The variance of an accuracy, and an upper bound for that of an AUROC.
    deviation = np.sqrt(means * (100 - means) / images).to_numpy()[:, None]
    noise = pd.DataFrame(deviation * rng.normal(size=(len(means), REDRAWS)), means.index)
    folds = rows.set_index(KEYS).filter(regex=r"^fold_\d+$").dropna().groupby(KEYS).mean()
    if metric == "auroc" and not folds.empty:
        noise.loc[folds.index] = errors_of_mean(folds.to_numpy(), REDRAWS, rng).T
    return noise


def _borrowed(
    cells: pd.Index, others: Iterable[pd.DataFrame], metric: str
) -> tuple[str, pd.DataFrame] | None:
    """The first network with several seeds of these cells. A pair that it lacks takes another's."""
    for rows in others:
        found = _by_seed(rows, metric).reindex(cells)
        spread = found.groupby("method").ffill().groupby("method").bfill().dropna(axis=1)
        if spread.shape[1] > 1:
            return rows["network"].iloc[0], spread
    return None
