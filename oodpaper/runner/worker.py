"""A process that performs jobs for its parent, and never outlives it.

It is a fresh interpreter, not a `multiprocessing` one, so that the caller's script needs no
`__main__` guard, and so that one worker's death leaves the others running.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Self

import torch
from filelock import Timeout

from oodpaper.runner.jobs import Job
from oodpaper.runner.work import Work
from oodpaper.system.user_code import own_line

_START = "from oodpaper.runner.worker import serve; serve()"
# By default glibc hands each step's large blocks back to the kernel, then faults them in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "1000000000", "MALLOC_MMAP_THRESHOLD_": "33554432"}


class JobError(RuntimeError):
    """A job failed in another process. The message is already fit to show."""


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves; others need their class to be understood."""
    expected = isinstance(error, JobError | ValueError | OSError | ArithmeticError)
    return (str(error) if expected else f"{type(error).__name__}: {error}") + own_line(error)


class WorkerProcess:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False
        self.lock = threading.Lock()

    def perform(self, job: Job, wait: bool) -> Generator[Work, None, None]:
        """`job.perform`, in the other process."""
        request = pickle.dumps((job, self.device, wait))  # bytes, which the worker can always read
        process = self._running()
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, request)
            while isinstance(message := pickle.load(process.stdout), Work):
                yield message
        except GeneratorExit:  # the caller has given the job up
            self._stop(process)
            raise
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._stop(process)
            guess = " (out of memory?)" if status == -signal.SIGKILL else ""
            raise JobError(f"its worker died with status {status}{guess}") from None
        if isinstance(message, JobError):
            self._stop(process)  # after a CUDA error, every later job in that process would fail
        if message is not None:
            raise message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.closed = True
        if self.process:
            self._stop(self.process)

    def _running(self) -> "subprocess.Popen[bytes]":
        with self.lock:
            if self.closed:
                raise JobError("it was interrupted")
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=_KEEP_MEMORY
                    | os.environ
                    | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                )
            return self.process

    @staticmethod
    def _stop(process: "subprocess.Popen[bytes]") -> int:
        process.kill()  # every file is written atomically, so any moment is safe
        status = process.wait()
        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                assert pipe
                pipe.close()
        return status


def serve() -> None:
    """The worker's side."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and stops us
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not reach the pipe
    torch.set_num_threads(1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        try:
            job, device, wait = pickle.loads(requests.get())
            if device.type == "cuda":
                torch.cuda.set_device(device)
            for work in job.perform(device, wait):
                _send(replies, work)
        except Exception as error:
            _send(replies, error if isinstance(error, Timeout) else JobError(explain(error)))
        else:
            _send(replies, None)


def _listen(requests: "SimpleQueue[Any]") -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)  # the pipe closes when the parent dies, even by SIGKILL


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
