"""Performing jobs on this machine, side by side, with one thread each.

One thread each is faster than sharing cores within a job, and gives the same weights whatever the
number of workers.
"""

import gc
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from filelock import Timeout

from oodpaper.runner.jobs import Job
from oodpaper.runner.plan import Plan, Planned
from oodpaper.runner.work import Work
from oodpaper.runner.worker import WorkerProcess, explain
from oodpaper.system import nvidia
from oodpaper.system.checks import check_count
from oodpaper.system.devices import check_no_gpu_is_missed, choose_devices, thread_limit, tried

Progress = Callable[[float], object]  # takes the estimated seconds of work just done
Failures = dict[str, str]  # the cause, by network

_ROOM_FOR_TWO = 10e9  # bytes on a GPU, which leaves out the cards of 8 GB
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED")  # the last from cuBLAS and cuDNN
_WORTH_A_PROCESS = 20.0  # seconds of work; a worker needs several to import torch


@dataclass(frozen=True)
class Pool:
    """Worker processes on this machine.

    Args:
        device: Such as "cpu", "cuda:1" or "cuda:0,cuda:2". "cuda" means every GPU. By default
            `$OODPAPER_DEVICE`, else CUDA when present.
        workers: Per device. By default `$OODPAPER_WORKERS`, else one per CPU core, or two
            per GPU that has room for them.
    """

    device: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self._asked_workers is not None:
            check_count("workers", self._asked_workers, maximum=4096)
        choose_devices(self.device)

    def check(self, cpu_will_do: bool = False) -> None:
        """Raise if a GPU cannot compute, or if torch misses one and the CPU will not do."""
        if self.device is None:
            check_no_gpu_is_missed(refuse=not cpu_will_do)
        devices = choose_devices(self.device)
        for device in devices[:1] if _is_exclusive(devices[0]) else devices:
            tried(device)

    @property
    def _asked_workers(self) -> int | None:
        text = os.environ.get("OODPAPER_WORKERS")
        if self.workers is not None or not text:
            return self.workers
        if not text.isdecimal():
            raise ValueError(f"workers must be a whole number; OODPAPER_WORKERS is {text!r}")
        return int(text)

    @property
    def slots(self) -> list[torch.device]:
        """A device for each worker, interleaved so that a few jobs spread over all devices."""
        devices = choose_devices(self.device)
        counts = [self._asked_workers or _default_workers(device) for device in devices]
        pairs = list(zip(devices, counts, strict=True))
        return [device for turn in range(max(counts)) for device, count in pairs if turn < count]

    @property
    def local_device(self) -> torch.device:
        return self.slots[0]

    @property
    def worker_device(self) -> torch.device:
        return self.slots[0]

    def summary(self, plan: Plan) -> str:
        slots = self.slots  # workers on one GPU share its time
        side_by_side = (
            min(len(slots), usable_cores()) if slots[0].type == "cpu" else len(set(slots))
        )
        return plan.summary(side_by_side)

    def perform(self, plan: Plan, progress: Progress) -> Failures:
        queue = _Queue(plan.left, progress)
        slots = self.slots[: len(plan.left)]
        # A CUDA error lasts as long as its process, so several jobs on a GPU need a worker.
        is_serial = len(slots) == 1 and (slots[0].type == "cpu" or len(plan.left) == 1)
        if is_serial or (self._asked_workers is None and plan.seconds < _WORTH_A_PROCESS):
            _serve_here(queue, slots[0])
            return queue.failures
        if slots[0].type == "cuda":  # planning has timed networks there
            gc.collect()
            torch.cuda.empty_cache()
        _serve(queue, slots)
        if queue.waiting:  # every worker ran out of memory beside another
            _serve(queue, list(dict.fromkeys(slots)))
        return queue.failures


def _serve(queue: "_Queue", slots: list[torch.device]) -> None:
    # Planning has claimed the first card. If that admits no other process, this one works on it.
    works_here = _is_exclusive(slots[0]) and slots.count(slots[0]) == 1
    with ThreadPoolExecutor(len(slots)) as threads, ExitStack() as cleanup:
        workers = [cleanup.enter_context(WorkerProcess(device)) for device in slots[works_here:]]
        cleanup.push(queue.abandon)  # on Ctrl-C, before the workers are stopped
        shared = [w.device.type != "cpu" and slots.count(w.device) > 1 for w in workers]
        served = threads.map(queue.serve, [w.perform for w in workers], shared)
        if works_here:
            _serve_here(queue, slots[0])
        list(served)


def _serve_here(queue: "_Queue", device: torch.device) -> None:
    with thread_limit(1):
        queue.serve(lambda job, wait: job.perform(device, wait))


class _Queue:
    """Hands each job to the first free worker."""

    def __init__(self, jobs: Sequence[Planned], progress: Progress) -> None:
        self.waiting = deque((planned, False, planned.seconds) for planned in jobs)
        self.progress = progress
        self.failures: Failures = {}
        self.lock = threading.Lock()

    def serve(self, perform: Callable[[Job, bool], Iterator[Work]], shared: bool = False) -> None:
        """A worker that runs out of memory on a `shared` GPU gives its job back, and retires."""
        while True:
            with self.lock:
                if not self.waiting:
                    return
                planned, wait, unreported = self.waiting.popleft()
            try:
                for work in perform(planned.job, wait):
                    seconds = min(unreported, planned.speed.seconds(work))
                    unreported -= seconds
                    self._report(seconds)
            except Timeout:  # another command has this network: do the rest, then wait for it
                self.waiting.append((planned, True, unreported))
                continue
            except Exception as error:
                if shared and _OUT_OF_MEMORY.search(str(error)):
                    self.waiting.append((planned, wait, unreported))
                    return
                self.failures[planned.job.name] = explain(error)
            self._report(unreported)

    def abandon(self, error: type[BaseException] | None, *details: object) -> None:
        if error:
            with self.lock:
                self.waiting.clear()

    def _report(self, seconds: float) -> None:
        with self.lock:
            self.progress(seconds)


def _default_workers(device: torch.device) -> int:
    """With two, one uses the GPU while the other fits detectors on the CPU."""
    if device.type != "cuda":
        return usable_cores() if device.type == "cpu" else 2
    has_room = torch.cuda.get_device_properties(device).total_memory >= _ROOM_FOR_TWO
    return 2 if has_room and not _is_exclusive(device) else 1


def _is_exclusive(device: torch.device) -> bool:
    return device.type == "cuda" and nvidia.is_exclusive()


def usable_cores() -> int:
    """Those that this process may use, which a scheduler or `taskset` can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
