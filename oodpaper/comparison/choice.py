"""Which detector to deploy, and why: by the OOD images that its threshold catches."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtr

from oodpaper.comparison.result import Comparison, listed
from oodpaper.scoring.calibration import Calibration

_REDRAWS, _TAIL = 1000, 0.025
_IN_THE_TAIL = 10  # the lowest scores, from which its spread is estimated
_OF_USE = 0.5  # a detector that catches less lets most OOD images through


@dataclass(frozen=True, repr=False)
class Caught:
    """The share of OOD images that each detector flags, from the best choice down."""

    #: Detectors x OOD sets.
    by_set: pd.DataFrame
    #: Redraws x detectors: the mean over the sets, with other calibration and OOD images.
    redrawn: pd.DataFrame

    @property
    def overall(self) -> pd.DataFrame:
        """By detector: the mean over the sets as `caught`, with its 95% interval."""
        caught = self.by_set.mean(axis=1)
        low, high = np.quantile(self.redrawn[caught.index], [_TAIL, 1 - _TAIL], axis=0)
        bounds = {"caught_low": np.minimum(low, caught), "caught_high": np.maximum(high, caught)}
        return pd.DataFrame({"caught": caught, **bounds})

    def is_clearly_ahead(self, first: str, second: str) -> bool:
        """Both are measured on the same redraws, so the luck that they share cancels."""
        return bool((self.redrawn[first] - self.redrawn[second]).quantile(_TAIL) > 0)

    def __repr__(self) -> str:
        shown = (100 * self.by_set).map("{:.1f}".format)
        if shown.shape[1] > 1:
            shown.insert(0, "mean", "", allow_duplicates=True)
        figures = 100 * self.overall.to_numpy()
        shown.isetitem(0, np.array(["{:.1f} ({:.1f}-{:.1f})".format(*row) for row in figures]))
        table = shown.reset_index(allow_duplicates=True).to_string(index=False)
        return f"OOD images caught at the thresholds, in percent with 95% intervals:\n{table}"


def caught_at_thresholds(
    result: Comparison, calibration_scores: np.ndarray, may_choose: np.ndarray | None = None
) -> Caught:
    """`calibration_scores` is detectors x images: the scores that set the thresholds.

    Each redraw sets the thresholds again, and weighs the OOD images anew as the Bayesian bootstrap
    does (Rubin, 1981).

    To rank by these very thresholds would favour one that is too loose, and break its promise. So
    the ranking is by thresholds that are set on the test images, or on those that `may_choose`.
    """
    names = list(result.detectors)
    promises = [_promise(result, name) for name in names]
    thresholds = np.array([[promise.threshold] for promise in promises])
    inside = np.stack(list(result.id_scores.values()))
    inside = inside if may_choose is None else inside[:, may_choose]
    redrawn = list(_redrawn_thresholds(np.hstack([calibration_scores, inside]), promises[0]))

    shares, shares_again, merit = {}, [], pd.Series(0.0, names)
    for number, ood in enumerate(result.ood_scores[names[0]], 1):
        scores = np.stack([result.ood_scores[name][ood] for name in names])
        shares[ood] = (scores < thresholds).mean(axis=1)
        merit += _expected_catch(inside, scores, promises[0])
        rng = np.random.default_rng(1 if result.on_stand_ins else number)  # those share images
        shares_again.append([_reweighed(scores < again, rng) for again in redrawn])
    by_set = pd.DataFrame(shares, pd.Index(names, name="detector")).loc[result.overall["detector"]]
    order = merit[by_set.index].round(12).sort_values(ascending=False, kind="stable").index
    return Caught(by_set.loc[order], pd.DataFrame(np.mean(shares_again, axis=0), columns=names))


def threshold_rank(promise: Calibration) -> int:
    """Which of the calibration scores the threshold is, counting from the lowest as 1."""
    ranks = np.arange(1, promise.images + 1)
    return int(Calibration.of(ranks, promise.false_alarm, promise.confidence).threshold)


@dataclass(frozen=True)
class Choice:
    detector: str
    headline: str
    reason: str
    doubts: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, self.reason, *self.doubts])


def choose(result: Comparison, caught: Caught | None, saved: Collection[str] = ()) -> Choice:
    """The detector that catches most, or without thresholds the one with the best mean AUROC.

    If some detectors are `saved`, it is one of those.
    """
    ranking = list(caught.by_set.index if caught else result.overall["detector"])
    best = next(name for name in ranking if name in saved or not saved)
    setting = result.table.set_index("detector").get("setting", pd.Series()).to_dict().get(best)
    named = f"{best} (with {setting})" if setting else best
    if caught is None:
        mean = "mean " if len(result.ood_scores[best]) > 1 else ""
        reason = f"It has the best {mean}AUROC, {result.overall['mean_auroc'][0]:.1%}."
        return Choice(best, f"Use {named}.", reason, [result.decision()])

    share, low, high = caught.overall.loc[best]
    sets, promise = caught.by_set.loc[best], _promise(result, best)
    reason = (
        f"At a threshold that allows {100 * promise.false_alarm:g}% false alarms, it catches "
        f"{share:.1%} of the OOD images (95% interval: {100 * low:.1f} to {100 * high:.1f})"
        f"{f', as a mean over {len(sets)} sets' if len(sets) > 1 else ''}."
    )
    doubts = [*_on_its_use(caught, best, promise), *_on_its_rivals(result, caught, best)]
    if result.on_stand_ins:
        doubts.append(
            "No OOD images were given, so these figures are for stand-ins made from the test "
            "images. Compare again once you have real ones."
        )
    if share < _OF_USE:
        return Choice(best, f"{named} is the best choice, but of little use.", reason, doubts)
    return Choice(best, f"Use {named}.", reason, doubts)


def _on_its_use(caught: Caught, best: str, promise: Calibration) -> list[str]:
    sets, (share, low, _) = caught.by_set.T[best], caught.overall.loc[best].to_numpy()
    if share >= _OF_USE:
        weakest = f"Of {sets.idxmin()} it catches only {sets.min():.1%}."
        unsure = "With so few images, flagging at random might do as well."
        return [weakest] * int(sets.min() < _OF_USE) + [unsure] * int(low <= promise.false_alarm)
    chance = ", and flagging at random might do as well" if low <= promise.false_alarm else ""
    remedy = "allow more false alarms, or try other detectors or another network"
    if (rate := threshold_rank(promise) / (promise.images + 1)) < 0.6 * promise.false_alarm:
        remedy = (
            f"calibrate on more images: with {promise.images:,}, the threshold keeps its promise "
            f"by flagging only about {rate:.1%} of ID images. Or {remedy}"
        )
    return [f"So most OOD images pass{chance}. To catch more, {remedy}."]


def _on_its_rivals(result: Comparison, caught: Caught, best: str) -> list[str]:
    shares, sentences = caught.overall["caught"], []
    ranking = list(shares.index)
    ahead, behind = ranking[: ranking.index(best)], ranking[ranking.index(best) + 1 :]
    if ahead:
        sentences.append(f"{listed(ahead, 'and')} ranked higher, but cannot be saved.")
    if luckier := [name for name in behind if shares[name] > shares[best] + 1e-12]:
        sentences.append(
            f"With the thresholds that these calibration images gave, {listed(luckier, 'and')} "
            "caught more, but the test images put that down to luck. To choose a lucky threshold "
            "would break the promise."
        )
        behind = [name for name in behind if name not in luckier]
    if level := [name for name in behind if np.isclose(shares[name], shares[best], 0, 1e-12)]:
        sentences.append(
            f"It is level with {listed(level, 'and')}: the test images break the tie, then the "
            "mean AUROC, and then the order of the detectors."
        )
    if close := [n for n in behind if n not in level and not caught.is_clearly_ahead(best, n)]:
        sentences.append(f"On these images it cannot be told apart from {listed(close)}.")
    elif behind and not level:
        second = behind[0]
        sentences.append(f"It is clearly ahead of the next, {second}, at {shares[second]:.1%}.")
    if (by_auroc := result.overall["detector"][0]) in behind:
        sentences.append(
            f"{by_auroc} has the best mean AUROC, which counts all thresholds, but at this one it "
            f"catches {shares[by_auroc]:.1%}."
        )
    return [" ".join(sentences)] if sentences else []


def _expected_catch(inside: np.ndarray, outside: np.ndarray, promise: Calibration) -> np.ndarray:
    """Each detector's mean catch, over all calibrations on images like those of `inside`.

    An OOD image is caught if fewer ID images than the threshold's rank score at most as high.
    """
    pairs = zip(np.sort(inside), outside, strict=True)
    below = np.stack([np.searchsorted(row, scores, side="right") for row, scores in pairs])
    shares = (below + 0.5) / (inside.shape[1] + 1)
    return bdtr(threshold_rank(promise) - 1, promise.images, shares).mean(axis=1)


def _redrawn_thresholds(pool: np.ndarray, promise: Calibration) -> Iterator[np.ndarray]:
    """From other draws of calibration images out of `pool`, the detectors' scores of ID images.

    A threshold is often the lowest calibration score, and another draw may hold a lower one. So
    the pool gains an image below all the others, as far out as an exponential tail would put it.
    """
    rng, rank = np.random.default_rng(0), threshold_rank(promise)
    lowest = np.sort(pool)[:, : _IN_THE_TAIL + 1]
    with np.errstate(invalid="ignore"):  # infinite scores
        spread = np.nan_to_num((lowest[:, -1:] - lowest[:, :-1]).mean(axis=1), posinf=0)
    pool = np.column_stack([pool, lowest[:, 0]])
    for _ in range(_REDRAWS):
        pool[:, -1] = lowest[:, 0] - spread * rng.exponential()
        drawn = pool[:, rng.integers(pool.shape[1], size=promise.images)]
        yield np.partition(drawn, rank - 1)[:, [rank - 1]]


def _reweighed(is_flagged: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each detector also gets half a caught and half a missed image, as in Jeffreys's interval."""
    weights = rng.exponential(size=is_flagged.shape[1:])
    caught, missed = rng.gamma(0.5, size=(2, len(is_flagged)))
    return (is_flagged @ weights + caught) / (weights.sum() + caught + missed)


def _promise(result: Comparison, name: str) -> Calibration:
    promise = result.detectors[name].calibration
    assert promise
    return promise
