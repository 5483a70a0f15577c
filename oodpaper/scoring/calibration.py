"""A threshold, from in-distribution scores alone, that keeps its false-alarm rate."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from oodpaper.system.checks import check_number


@dataclass(frozen=True)
class Calibration:
    """Scores below `threshold` are flagged, and the rest records the promise that this keeps."""

    threshold: float
    false_alarm: float
    confidence: float
    images: int

    @classmethod
    def of(cls, id_scores: np.ndarray, false_alarm: float, confidence: float) -> "Calibration":
        """Take the k-th smallest of n scores, with k as large as the promise allows.

        It flags more than `false_alarm` of new images only if fewer than k of the n fell below
        that quantile, whose chance is binomial whatever the scores' distribution (Wilks, 1941).
        """
        n = len(id_scores)
        check_enough_images(n, false_alarm, confidence)
        at_least_k_below = bdtrc(np.arange(n), n, false_alarm)  # for k = 1, ..., n
        k = max(1, int((at_least_k_below >= confidence).sum()))
        return cls(float(np.sort(id_scores)[k - 1]), float(false_alarm), float(confidence), n)


def images_needed(false_alarm: float, confidence: float) -> int:
    """The fewest for which even the smallest score keeps the promise."""
    for name, value in [("false_alarm", false_alarm), ("confidence", confidence)]:
        check_number(f"{name} (a fraction, such as 0.05 or 0.95)", value, maximum=1)
        if value == 1:
            raise ValueError(f"{name} must be below 1")
    return math.ceil(math.log1p(-confidence) / math.log1p(-false_alarm))


def check_enough_images(count: int | None, false_alarm: float, confidence: float) -> None:
    """A `count` of None is not known yet, and passes."""
    needed = images_needed(false_alarm, confidence)
    if count is not None and count < needed:
        raise ValueError(
            f"at most {100 * false_alarm:g}% false alarms with {100 * confidence:g}% confidence "
            f"takes {needed} held-out images, and there are {count}: add {needed - count} more, "
            "or allow more false alarms"
        )
