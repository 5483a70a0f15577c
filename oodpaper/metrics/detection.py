"""Detection metrics. Scores are higher for in-distribution (ID) images; results are fractions."""

import numpy as np
from numpy.typing import ArrayLike


def auroc(id_scores: ArrayLike, ood_scores: ArrayLike) -> float:
    """The chance that a random ID image outscores a random OOD image; a tie counts half."""
    inside, outside = _sorted("id_scores", id_scores), _sorted("ood_scores", ood_scores)
    below = np.searchsorted(outside, inside, side="left")
    below_or_tied = np.searchsorted(outside, inside, side="right")
    return float((below + below_or_tied).sum() / (2 * len(inside) * len(outside)))


def fnr_at_95(id_scores: ArrayLike, ood_scores: ArrayLike) -> float:
    """The share of ID images flagged at the first threshold that flags 95% of OOD images.

    This is the paper's `FNR@95`. Libraries that treat OOD as the positive class call it FPR95.
    """
    inside, outside = _sorted("id_scores", id_scores), _sorted("ood_scores", ood_scores)
    count = -(-95 * len(outside) // 100)  # the ceiling, in integers so that no rounding moves it
    return float(np.mean(inside <= outside[count - 1]))


def fpr_at_95(id_scores: ArrayLike, ood_scores: ArrayLike) -> float:
    """The share of OOD images accepted at the first threshold that accepts 95% of ID images."""
    inside = checked_scores("id_scores", id_scores)
    outside = checked_scores("ood_scores", ood_scores)
    return fnr_at_95(-outside, -inside)  # the same question, with the two sets' roles swapped


def aupr(id_scores: ArrayLike, ood_scores: ArrayLike) -> float:
    """Average precision in flagging OOD images. Chance is their share of all the images."""
    caught, false_alarms = flagged_at_each_ood_score(id_scores, ood_scores)
    return float(np.mean(caught / (caught + false_alarms)))


def flagged_at_each_ood_score(
    id_scores: ArrayLike, ood_scores: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """How many OOD and ID images score no higher than each OOD image, from the lowest up."""
    inside, outside = _sorted("id_scores", id_scores), _sorted("ood_scores", ood_scores)
    return np.searchsorted(outside, outside, "right"), np.searchsorted(inside, outside, "right")


def _sorted(name: str, scores: ArrayLike) -> np.ndarray:
    return np.sort(checked_scores(name, scores))


def checked_scores(name: str, scores: ArrayLike) -> np.ndarray:
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must hold one score per image; got shape {values.shape}")
    if np.isnan(values).any():
        raise ValueError(f"{name} is NaN at index {np.isnan(values).argmax()}")
    return values
