import os
import subprocess
from types import SimpleNamespace

import pytest
import torch

from oodpaper.runner.worker import JobError, WorkerProcess


def test_a_failure_ends_its_process_so_that_a_cuda_error_cannot_fail_the_next_job():
    with WorkerProcess(torch.device("cpu")) as worker:
        with pytest.raises(JobError, match="no attribute 'perform'"):
            list(worker.perform(SimpleNamespace(), wait=True))
        with pytest.raises(ProcessLookupError):
            os.kill(worker.process.pid, 0)
        assert worker._running().poll() is None


def test_a_worker_keeps_its_memory_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *command, env, **pipes: env)
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "4096")
    environment = WorkerProcess(torch.device("cpu"))._running()
    assert environment["MALLOC_TRIM_THRESHOLD_"] == "1000000000"
    assert environment["MALLOC_MMAP_THRESHOLD_"] == "4096"
