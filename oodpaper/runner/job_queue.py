"""Handing a plan's jobs to workers, in its order and within a budget."""

import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from filelock import Timeout

from oodpaper.runner.budget import Budget, Pace
from oodpaper.runner.jobs import Job
from oodpaper.runner.plan import Planned
from oodpaper.runner.work import Work
from oodpaper.runner.worker import explain

Progress = Callable[[float], object]  # takes the estimated seconds of work just done
Failures = dict[str, str]  # the cause, by network
Perform = Callable[[Job, bool], Generator[Work, None, None]]  # as `Job.perform`, on some device

_OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED")  # the last from cuBLAS and cuDNN


@dataclass(eq=False)
class _Entry:
    planned: Planned
    seconds: float  # estimated, of what it has not yet reported
    waits: bool = False  # for another command that holds its network


class JobQueue:
    """A free worker takes the first job that fits in the budget and whose network is free."""

    def __init__(self, jobs: Sequence[Planned], progress: Progress, budget: Budget) -> None:
        self.progress, self.budget = progress, budget
        self.failures: Failures = {}
        self._waiting = [_Entry(planned, planned.seconds) for planned in jobs]
        self._running: list[_Entry] = []
        self._changed = threading.Condition()

    def serve(self, perform: Perform, shared: bool = False) -> None:
        """A worker that runs out of memory on a `shared` GPU gives its job back, and retires."""
        while entry := self._take():
            again = False
            try:
                self._perform(entry, perform)
            except Timeout:  # another command has this network: do the rest, then wait for it
                again = entry.waits = True
            except Exception as error:
                if again := shared and bool(_OUT_OF_MEMORY.search(str(error))):
                    return
                if self.budget.left:  # or else its worker was stopped on purpose
                    self.failures[entry.planned.job.name] = explain(error)
                    self._report(entry, entry.seconds)
            finally:
                with self._changed:
                    self._running.remove(entry)
                    self._waiting += [entry] * again
                    self._changed.notify_all()

    def next_job(self) -> _Entry | None:
        busy = [entry.planned.job.run for entry in self._running]
        for entry in self._waiting:
            run = entry.planned.job.run
            is_ready = run not in busy and (not entry.planned.follows or run.is_trained)
            if is_ready and self.budget.can_start(entry.seconds):
                return entry
        return None

    def abandon(self, error: type[BaseException] | None, *details: object) -> None:
        if error:
            with self._changed:
                self._waiting.clear()
                self._changed.notify_all()

    def _take(self) -> _Entry | None:
        with self._changed:
            while not (entry := self.next_job()) and self._running and self._waiting:
                self._changed.wait(timeout=5)  # the pace, too, may change
            if entry:
                self._waiting.remove(entry)
                self._running.append(entry)
            return entry

    def _perform(self, entry: _Entry, perform: Perform) -> None:
        """The first piece sets no pace: it includes starting up, or work that was done before."""
        own, last, is_first = Pace(), self.budget.clock(), True
        with closing(perform(entry.planned.job, entry.waits)) as pieces:
            for work in pieces:
                seconds = min(entry.seconds, entry.planned.speed.seconds(work))
                now = self.budget.clock()
                if not is_first:
                    own.add(now - last, seconds)
                self._report(entry, seconds, None if is_first else now - last)
                last, is_first = now, False
                if not self.budget.can_finish(entry.seconds, own):
                    return
        self._report(entry, entry.seconds, self.budget.clock() - last)

    def _report(self, entry: _Entry, seconds: float, taken: float | None = None) -> None:
        with self._changed:
            entry.seconds -= seconds
            if taken is not None:
                self.budget.pace.add(taken, seconds)
            self.progress(seconds)
