"""A time limit, and which work still fits in it by the progress measured so far."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

_BEST_PACE = 0.1  # until something is measured, a job is tried if ten times the speed would do
_TRIAL_SHARE, _LONGEST_TRIAL = 0.02, 60.0  # of the budget, and seconds: a pace needs that long
_MARGIN = 1.15  # both ways, so that a job which has begun is not dropped for a slow moment


@dataclass
class Pace:
    """Seconds that some work took, and seconds that it was estimated to take."""

    taken: float = 0.0
    estimated: float = 0.0

    def add(self, taken: float, estimated: float) -> None:
        self.taken += taken
        self.estimated += estimated


class Budget:
    """It starts to run when it is made. The default never runs out."""

    def __init__(self, seconds: float = inf, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock, self.end, self.pace = clock, clock() + seconds, Pace()
        self._trial = min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL)

    @property
    def is_limited(self) -> bool:
        return self.end < inf

    @property
    def left(self) -> float:
        return max(0.0, self.end - self.clock())

    def corrected(self, estimate: float) -> float:
        """At the pace of all the work so far, once that is known."""
        return estimate * (self._known(self.pace) or 1)

    def can_start(self, estimate: float) -> bool:
        return estimate * (self._known(self.pace) or _BEST_PACE) * _MARGIN < self.left

    def can_finish(self, estimate: float, own: Pace) -> bool:
        """For the rest of a job that has begun, at its `own` pace."""
        return estimate * (self._known(own) or 0) < self.left * _MARGIN

    def _known(self, pace: Pace) -> float | None:
        is_known = pace.taken >= self._trial and pace.estimated > 0
        return pace.taken / pace.estimated if is_known else None
