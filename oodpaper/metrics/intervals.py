"""95% intervals for the metrics. They cover the draw of the test images, not of the network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv, expit, logit, ndtri, stdtrit

from oodpaper.metrics import detection

_TAIL = 0.025
_Z = ndtri(1 - _TAIL)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def auroc(inside: np.ndarray, outside: np.ndarray) -> Estimate:
    """With the variance of DeLong et al. (1988)."""
    return _on_logit_scale(detection.auroc(inside, outside), *placements(inside, outside))


def aupr(inside: np.ndarray, outside: np.ndarray) -> Estimate:
    """With the delta method: each image's influence takes the place of DeLong's placement."""
    caught, false_alarms = detection.flagged_at_each_ood_score(inside, outside)
    flagged, thresholds = (caught + false_alarms).astype(float), np.sort(outside)

    def over_thresholds_that_flag(scores: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return np.append(terms[::-1].cumsum()[::-1], 0)[np.searchsorted(thresholds, scores)]

    per_ood = caught / flagged + over_thresholds_that_flag(thresholds, false_alarms / flagged**2)
    per_id = -over_thresholds_that_flag(inside, caught / flagged**2) * len(inside) / len(outside)
    return _on_logit_scale(detection.aupr(inside, outside), per_id, per_ood)


def fnr_at_95(inside: np.ndarray, outside: np.ndarray) -> Estimate:
    """Both the threshold and the rate at it are uncertain, and their margins add in squares."""
    rate, n, m = detection.fnr_at_95(inside, outside), len(inside), len(outside)
    count = round(rate * n)
    fewest = betaincinv(count + 0.5, n - count + 0.5, _TAIL) if count else 0.0  # Jeffreys
    most = betaincinv(count + 0.5, n - count + 0.5, 1 - _TAIL) if count < n else 1.0

    # The order statistics of the OOD scores that enclose their true 95th percentile.
    ranks = np.arange(1, m + 1)
    lies_below = betainc(ranks, m + 1 - ranks, 0.95)
    ordered = np.concatenate([[-np.inf], np.sort(outside), [np.inf]])
    lowest, highest = ordered[[(lies_below >= 1 - _TAIL).sum(), (lies_below > _TAIL).sum() + 1]]

    down = np.hypot(rate - fewest, rate - np.mean(inside <= lowest))
    up = np.hypot(most - rate, np.mean(inside <= highest) - rate)
    return Estimate(rate, max(0.0, float(rate - down)), min(1.0, float(rate + up)))


def fpr_at_95(inside: np.ndarray, outside: np.ndarray) -> Estimate:
    return fnr_at_95(-outside, -inside)  # the same question, with the two sets' roles swapped


def auroc_differences(
    inside: Sequence[np.ndarray], outside: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each detector's AUROC less each other's, and the margins: detectors x detectors arrays.

    The detectors scored the same images, so the luck that they share cancels.
    """
    pairs = list(zip(inside, outside, strict=True))
    aurocs = np.array([detection.auroc(*pair) for pair in pairs])
    differences, fewest = aurocs[:, None] - aurocs, min(len(inside[0]), len(outside[0]))
    if fewest < 2:
        return differences, np.full_like(differences, np.inf)
    sides = zip(*(placements(*pair) for pair in pairs), strict=True)
    covariance = sum(np.atleast_2d(np.cov(side)) / len(side[0]) for side in sides)
    own = np.diagonal(covariance)
    variances = (own[:, None] + own - 2 * covariance).clip(min=0)
    margins = stdtrit(fewest - 1, 1 - _TAIL) * np.sqrt(variances)
    unanimous = (variances < 1e-18) & (differences != 0)
    return differences, np.where(unanimous, 2 * _unseen_share(fewest), margins)


def _on_logit_scale(value: float, per_id: np.ndarray, per_ood: np.ndarray) -> Estimate:
    """There the estimate is nearer to normal, and its interval stays inside [0, 1]."""
    fewest = min(len(per_id), len(per_ood))
    variance = delong_variance(per_id, per_ood) if fewest > 1 else 0.0
    if variance < 1e-18 or not 0 < value < 1:  # fully separated, or all tied
        unseen = _unseen_share(fewest)
        return Estimate(value, value * (1 - unseen), value + (1 - value) * unseen)
    margin = _Z * np.sqrt(variance) / (value * (1 - value))
    low, high = expit(logit(value) + np.array([-margin, margin]))
    return Estimate(value, float(low), float(high))


def _unseen_share(draws: int) -> float:
    """How common an exception can be, when so many independent draws have shown none."""
    return 1 - _TAIL ** (1 / draws)


def placements(id_scores: ArrayLike, ood_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For each ID image, the share of OOD images below it; for each OOD image, of ID images above.

    Ties count half, so each array's mean is the AUROC. Subtracting two detectors' placements on
    the same images gives the placements of their paired difference.
    """
    inside = detection.checked_scores("id_scores", id_scores)
    outside = detection.checked_scores("ood_scores", ood_scores)
    return _share_below(inside, outside), 1 - _share_below(outside, inside)


def delong_variance(per_id_image: np.ndarray, per_ood_image: np.ndarray) -> float:
    """The sampling variance of the AUROC, or of the difference, that has these placements."""
    return float(sum(values.var(ddof=1) / len(values) for values in (per_id_image, per_ood_image)))


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    below, below_or_tied = (np.searchsorted(others, scores, side) for side in ("left", "right"))
    return (below + below_or_tied) / (2 * len(others))
