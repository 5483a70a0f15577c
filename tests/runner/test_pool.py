"""How the pool shares GPUs, with stand-ins for the cards and the worker processes."""

import threading
from types import SimpleNamespace

import pytest

from oodpaper.runner import pool
from oodpaper.runner.plan import Plan, Planned
from oodpaper.runner.pool import Pool
from oodpaper.runner.work import Speed, Work
from oodpaper.runner.worker import JobError
from tests.fake_gpu import A100

EXCLUSIVE = A100.replace("Default", "Exclusive_Process")


@pytest.fixture
def workers(monkeypatch):
    """The devices of the workers that were started. Their jobs run in threads."""
    started = []

    class Worker(pool.WorkerProcess):
        def __enter__(self):
            started.append(self.device.index)
            return self

        def perform(self, job, wait):
            return job.perform(self.device, wait)

    monkeypatch.setattr(pool, "WorkerProcess", Worker)
    return started


def plan_of(perform, count):
    jobs = [SimpleNamespace(name=str(index), run=index, perform=perform) for index in range(count)]
    return Plan([], [Planned(job, Work(trained=100), Speed(trained=1.0)) for job in jobs])


@pytest.mark.parametrize(
    ("card", "gigabytes", "slots"),
    [(A100, [8], [0]), (A100, [40, 6, 12], [0, 1, 2, 0, 2]), (EXCLUSIVE, [40, 40], [0, 1])],
)
def test_the_number_of_workers_follows_each_card(machine, card, gigabytes, slots):
    machine(card, *gigabytes)
    assert [device.index for device in Pool().slots] == slots


def test_the_number_of_workers_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("OODPAPER_WORKERS", "5")
    assert [len(Pool().slots), len(Pool(workers=3).slots)] == [5, 3]
    for wrong in ("0", "two"):
        monkeypatch.setenv("OODPAPER_WORKERS", wrong)
        with pytest.raises(ValueError, match="workers must be"):
            Pool()


@pytest.mark.parametrize("cards", [1, 2])
def test_an_exclusive_card_is_served_by_the_process_that_planned_on_it(machine, workers, cards):
    machine(EXCLUSIVE, *[40] * cards)
    seen, together = set(), threading.Barrier(cards, timeout=30)

    def perform(device, wait):
        together.wait()
        seen.add((device.index, threading.current_thread() is threading.main_thread()))
        yield Work()

    assert Pool().perform(plan_of(perform, 2), lambda seconds: None) == {}
    assert sorted(seen) == [(0, True), (1, False)][:cards]
    assert workers == [1][: cards - 1]


@pytest.mark.parametrize(
    ("cause", "fits_alone", "started", "failed"),
    [
        ("CUDA out of memory", True, 3, 0),
        ("CUBLAS_STATUS_ALLOC_FAILED", False, 3, 4),
        ("the loss is nan", False, 2, 4),
    ],
)
def test_only_a_lack_of_memory_is_retried_alone(
    machine, workers, cause, fits_alone, started, failed
):
    machine(A100, 40)

    def perform(device, wait):
        yield Work(trained=30)
        if not (fits_alone and len(workers) == 3):
            raise JobError(cause)

    progress = []
    assert len(Pool().perform(plan_of(perform, 4), progress.append)) == failed
    assert len(workers) == started
    assert sum(progress) == 400
