"""Performing jobs on this machine, side by side, with one thread each.

One thread each is faster than sharing cores within a job, and gives the same weights whatever the
number of workers.
"""

import gc
import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from oodpaper.runner.budget import Budget
from oodpaper.runner.job_queue import Failures, JobQueue, Progress
from oodpaper.runner.plan import Plan
from oodpaper.runner.worker import WorkerProcess
from oodpaper.system import nvidia
from oodpaper.system.checks import check_count
from oodpaper.system.devices import check_no_gpu_is_missed, choose_devices, thread_limit, tried

_ROOM_FOR_TWO = 10e9  # bytes on a GPU, which leaves out the cards of 8 GB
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

    def perform(self, plan: Plan, progress: Progress, budget: Budget | None = None) -> Failures:
        queue = JobQueue(plan.left, progress, budget or Budget())
        slots = self.slots[: len(plan.unfinished)]
        # A CUDA error lasts as long as its process, so several jobs on a GPU need a worker.
        is_serial = len(slots) == 1 and (slots[0].type == "cpu" or len(plan.left) == 1)
        is_serial &= not queue.budget.is_limited  # only a worker can be stopped within an epoch
        if is_serial or (self._asked_workers is None and plan.seconds < _WORTH_A_PROCESS):
            _serve_here(queue, slots[0])
            return queue.failures
        if slots[0].type == "cuda":  # planning has timed networks there
            gc.collect()
            torch.cuda.empty_cache()
        _serve(queue, slots)
        if queue.next_job():  # every worker ran out of memory beside another
            _serve(queue, list(dict.fromkeys(slots)))
        return queue.failures


def _serve(queue: JobQueue, slots: list[torch.device]) -> None:
    # Planning has claimed the first card. If that admits no other process, this one works on it.
    works_here = _is_exclusive(slots[0]) and slots.count(slots[0]) == 1
    with ThreadPoolExecutor(len(slots)) as threads, ExitStack() as cleanup:
        workers = [cleanup.enter_context(WorkerProcess(device)) for device in slots[works_here:]]
        cleanup.push(queue.abandon)  # on Ctrl-C, before the workers are stopped
        shared = [w.device.type != "cpu" and slots.count(w.device) > 1 for w in workers]
        served = [
            threads.submit(queue.serve, worker.perform, is_shared)
            for worker, is_shared in zip(workers, shared, strict=True)
        ]
        if works_here:
            _serve_here(queue, slots[0])
        while queue.budget.left and wait(served, min(queue.budget.left, 3600)).not_done:
            pass
    for each in served:
        each.result()


def _serve_here(queue: JobQueue, device: torch.device) -> None:
    with thread_limit(1):
        queue.serve(lambda job, waits: job.perform(device, waits))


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
