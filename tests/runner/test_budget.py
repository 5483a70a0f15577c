"""Which jobs a budget takes, on a simulated machine whose speed is not the estimated one."""

import json
import threading
from types import SimpleNamespace

import pytest

from oodpaper.runner import pool, timing
from oodpaper.runner.budget import Budget
from oodpaper.runner.job_queue import JobQueue
from oodpaper.runner.plan import Plan, Planned
from oodpaper.runner.work import Speed, Work
from oodpaper.runner.worker import JobError
from tests.tiny_study import ROOT


def planned(name, epochs, run=None, follows=False):
    """Each epoch is estimated at a second."""
    run = run or SimpleNamespace(name=name, is_trained=False)
    job = SimpleNamespace(name=name, run=run, epochs=epochs)
    return Planned(job, Work(trained=epochs), Speed(trained=1.0), follows)


def simulate(jobs, seconds, pace):
    """The seconds spent on each job, and those that finished."""
    spent, finished = {}, []

    def perform(job, wait):
        for _ in range(job.epochs):
            spent[job.name] = spent.get(job.name, 0) + pace
            yield Work(trained=1)
        job.run.is_trained = True
        finished.append(job.name)

    queue = JobQueue(jobs, lambda _: None, Budget(seconds, lambda: sum(spent.values())))
    queue.serve(perform)
    assert not queue.failures
    return spent, finished


@pytest.mark.parametrize("pace", [0.2, 1, 5])
def test_a_budget_takes_what_fits_at_the_measured_pace(pace):
    true_seconds = {"a": 400, "b": 400, "c": 400, "d": 100, "e": 200}
    jobs = [planned(name, round(seconds / pace)) for name, seconds in true_seconds.items()]
    spent, finished = simulate(jobs, 1000, pace)
    assert finished == ["a", "b", "d"]
    assert spent == pytest.approx({"a": 400, "b": 400, "d": 100})


@pytest.mark.parametrize("pace", [0.2, 1, 5])
def test_a_first_job_that_cannot_finish_is_only_tried(pace):
    long = planned("long", round(1500 / pace))
    its_tuning = planned("tuning", 1, long.job.run, follows=True)
    spent, finished = simulate([long, its_tuning, planned("short", round(700 / pace))], 1000, pace)
    assert finished == ["short"] and spent["long"] <= 30 and "tuning" not in spent


def test_without_a_limit_every_job_is_done_in_order():
    first = planned("first", 10**3)
    jobs = [first, planned("tuning", 5, first.job.run, follows=True), planned("last", 50)]
    assert simulate(jobs, float("inf"), 5)[1] == ["first", "tuning", "last"]


def test_a_worker_is_stopped_within_an_epoch_and_that_is_no_failure(monkeypatch):
    stopped, has_begun = threading.Event(), threading.Event()

    class Worker(pool.WorkerProcess):
        def perform(self, job, wait):
            has_begun.set()
            assert stopped.wait(60)
            raise JobError("its worker died")
            yield

        def __exit__(self, *error):
            stopped.set()

    monkeypatch.setattr(pool, "WorkerProcess", Worker)
    budget = Budget(0.1, clock=lambda: float(has_begun.is_set()))
    job = SimpleNamespace(name="endless", run=0)
    plan = Plan([], [Planned(job, Work(trained=1), Speed(trained=0.01))])
    assert pool.Pool("cpu", 1).perform(plan, lambda _: None, budget) == {}
    assert has_begun.is_set()


def test_the_estimates_allow_for_what_the_committed_runs_lost_to_waiting():
    paths = ROOT.glob("book/results/deep/runs/*-seed0-*/run.json")
    records = [json.loads(path.read_text()) for path in paths]
    wall, cpu = (sum(record[key] for record in records) for key in ("seconds", "cpu_seconds"))
    assert pytest.approx(wall / cpu, abs=0.05) == timing.WALL_PER_CPU_SECOND
