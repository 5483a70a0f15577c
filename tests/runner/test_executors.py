"""The demo study gives the same rows serially, in the pool and on SLURM, however it is killed."""

import os
import random
import signal
import time

import pandas as pd
import pytest

from oodpaper.runner.runs import SAVE_EVERY
from oodpaper.study import PROFILES, paper
from oodpaper.study.experiments import measurements_of
from oodpaper.training.checkpoints import read_history
from tests.slurm_cluster import output, running_cluster
from tests.tiny_study import (
    group_is_gone,
    modification_times,
    start_command,
    tiny_study,
    wait_until,
    weights_by_network,
)

pytestmark = pytest.mark.slow

DEMO = PROFILES["demo"]
STUDY = ["run", "--profile", "demo", "--experiments", *paper.experiments(DEMO)]
ON_SLURM = ["--partition", "small", "--time", 10, "--device", "cpu"]
TWO_NETWORKS = ["run", "--datasets", "digits04", "--seeds", 0, "--experiments", "untuned"]


def stored_rows(runs):
    study, experiments = tiny_study(runs, DEMO), paper.experiments(DEMO).values()
    assert study.plan(study.prepare(measurements_of(experiments))).left == []
    return study.rows(*experiments)


def finish(process, status=0):
    said = process.communicate()[0]
    assert process.returncode == status, said
    return said


@pytest.fixture(scope="module")
def same_as_serial(tmp_path_factory):
    serial = tmp_path_factory.mktemp("serial")
    finish(start_command(*STUDY, "--workers", 1, "--runs", serial))
    rows = stored_rows(serial)

    def check(runs):
        pd.testing.assert_frame_equal(stored_rows(runs), rows, check_exact=True)
        assert weights_by_network(runs) == weights_by_network(serial)

    return check


@pytest.fixture(scope="module")
def cluster():
    with running_cluster():
        yield


def running_tasks():
    running = output("squeue", "--noheader", "--array", "--states=RUNNING", "--format=%i").split()
    return [task for task in running if "_" in task]  # the probe job is not in an array


def test_the_pool_killed_20_times_at_random(tmp_path, same_as_serial):
    moments = random.Random(0)
    for _ in range(20):
        before = set(tmp_path.glob("*/*"))
        process = start_command(*STUDY, "--workers", 2, "--runs", tmp_path)
        wait_until(lambda: set(tmp_path.glob("*/*")) - before)  # noqa: B023 (called at once)
        time.sleep(moments.uniform(0, 1))
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, status=-signal.SIGKILL)
        wait_until(lambda: group_is_gone(process))  # noqa: B023
    finish(start_command(*STUDY, "--workers", 2, "--runs", tmp_path))
    same_as_serial(tmp_path)


def test_slurm_with_20_tasks_requeued_at_random(cluster, tmp_path, same_as_serial):
    moments, requeued = random.Random(0), set()
    process = start_command(*STUDY, *ON_SLURM, "--runs", tmp_path)
    while len(requeued) < 20 and process.poll() is None:
        time.sleep(moments.uniform(0, 6))
        for task in [task for task in running_tasks() if task not in requeued][:1]:
            output("scontrol", "requeue", task)
            requeued.add(task)
    finish(process)
    assert len(requeued) == 20
    same_as_serial(tmp_path)


def test_a_task_out_of_time_resumes_from_its_checkpoint(cluster, tmp_path):
    endless = [*TWO_NETWORKS, "--epochs", 1_000_000, *ON_SLURM, "--runs", tmp_path]
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = start_command(*endless, prelude=prelude)
    wait_until(lambda: len(list(tmp_path.glob("*/checkpoint.safetensors"))) == 2)
    tasks = running_tasks()
    output("scancel", "--signal=USR2", *tasks)  # what SLURM sends shortly before the time limit
    wait_until(lambda: not running_tasks())
    before = {path: read_history(path) for path in tmp_path.glob("*/checkpoint.safetensors")}
    times = modification_times(tmp_path)
    wait_until(lambda: all(path.stat().st_mtime_ns > times[path] for path in before))
    for path, history in before.items():
        # A fresh start would have saved after one interval again, not after two.
        assert read_history(path).seconds > history.seconds + 0.9 * SAVE_EVERY

    process.send_signal(signal.SIGINT)
    finish(process, status=130)
    wait_until(lambda: not output("squeue", "--noheader"), seconds=60)


def test_a_lost_task_is_named_and_the_other_finishes(cluster, tmp_path):
    process = start_command(*TWO_NETWORKS, *ON_SLURM, "--runs", tmp_path)
    wait_until(running_tasks)
    output("scancel", "--signal=KILL", running_tasks()[0])
    said = finish(process, status=1)
    assert "1 of 2 networks failed:\n  digits04-" in said and "cancelled or killed" in said
    assert len(weights_by_network(tmp_path)) == 1


def test_a_refused_job_gives_slurms_reason(cluster, tmp_path):
    options = [*ON_SLURM, "--partition", "smal", "--runs", tmp_path]
    said = finish(start_command(*TWO_NETWORKS, *options), status=1)
    assert "invalid partition" in said.lower() and "Traceback" not in said
