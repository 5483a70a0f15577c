"""Performing jobs on this machine, side by side, with one thread each.

One thread each is faster than sharing cores within a job, and gives the same weights whatever the
number of workers.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from filelock import Timeout

from oodpaper.base.checks import check_count
from oodpaper.base.devices import choose_devices, thread_limit
from oodpaper.study.jobs import Job
from oodpaper.study.plan import Plan, Planned
from oodpaper.study.work import Work
from oodpaper.study.worker import WorkerProcess, explain

Progress = Callable[[float], object]  # takes the estimated seconds of work just done
Failures = dict[str, str]  # the cause, by network

_WORKERS_PER_GPU = 2  # one uses the GPU while the other fits detectors on the CPU
_WORTH_A_PROCESS = 20.0  # seconds of work; a worker needs several to import torch


@dataclass(frozen=True)
class Pool:
    """Worker processes on this machine.

    Args:
        device: Such as "cpu", "cuda:1" or "cuda:0,cuda:2". "cuda" means every GPU. By default
            `$OODPAPER_DEVICE`, else CUDA when present.
        workers: Per device. By default one per CPU core, or two per GPU.
    """

    device: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_count("workers", self.workers)
        choose_devices(self.device)

    @property
    def slots(self) -> list[torch.device]:
        """A device for each worker, interleaved so that a few jobs spread over all devices."""
        devices = choose_devices(self.device)
        default = _cores() if devices[0].type == "cpu" else _WORKERS_PER_GPU
        return devices * (self.workers or default)

    @property
    def local_device(self) -> torch.device:
        return self.slots[0]

    @property
    def worker_device(self) -> torch.device:
        return self.slots[0]

    @property
    def side_by_side(self) -> int:
        """How many jobs can run at full speed. Workers on one GPU share its time."""
        slots = self.slots
        return min(len(slots), _cores()) if slots[0].type == "cpu" else len(set(slots))

    def summary(self, plan: Plan) -> str:
        return plan.summary(self.side_by_side)

    def perform(self, plan: Plan, progress: Progress) -> Failures:
        queue = _Queue(plan.left, progress)
        slots = self.slots[: len(plan.left)]
        # A CUDA error lasts as long as its process, so several jobs on a GPU need a worker.
        is_serial = len(slots) == 1 and (slots[0].type == "cpu" or len(plan.left) == 1)
        if is_serial or (self.workers is None and plan.seconds < _WORTH_A_PROCESS):
            with thread_limit(1):
                queue.serve(lambda job, wait: job.perform(slots[0], wait))
            return queue.failures
        with ThreadPoolExecutor(len(slots)) as threads, ExitStack() as cleanup:
            workers = [cleanup.enter_context(WorkerProcess(device)) for device in slots]
            cleanup.callback(queue.abandon)  # on Ctrl-C, before the workers are stopped
            list(threads.map(queue.serve, [w.perform for w in workers]))
        return queue.failures


class _Queue:
    """Hands each job to the first free worker."""

    def __init__(self, jobs: Sequence[Planned], progress: Progress) -> None:
        self.waiting = deque((planned, False) for planned in jobs)
        self.progress = progress
        self.failures: Failures = {}
        self.lock = threading.Lock()

    def serve(self, perform: Callable[[Job, bool], Iterator[Work]]) -> None:
        while True:
            with self.lock:
                if not self.waiting:
                    return
                planned, wait = self.waiting.popleft()
            unreported = planned.seconds
            try:
                for work in perform(planned.job, wait):
                    seconds = min(unreported, planned.speed.seconds(work))
                    unreported -= seconds
                    self._report(seconds)
            except Timeout:  # another command has this network: do the rest, then wait for it
                self.waiting.append((planned, True))
                continue
            except Exception as error:
                self.failures[planned.job.name] = explain(error)
            self._report(unreported)

    def abandon(self) -> None:
        with self.lock:
            self.waiting.clear()

    def _report(self, seconds: float) -> None:
        with self.lock:
            self.progress(seconds)


def _cores() -> int:
    """Those that this process may use, which a scheduler or `taskset` can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
