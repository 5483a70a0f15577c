"""Performing jobs on a SLURM cluster, as one job array.

The nodes must share the folders of data and runs, on a file system that has file locks.
"""

import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from oodpaper.runner.budget import Budget
from oodpaper.runner.job_queue import Failures, Progress
from oodpaper.runner.jobs import Job
from oodpaper.runner.plan import Plan
from oodpaper.runner.worker import explain
from oodpaper.system.checks import check_choice, check_count
from oodpaper.system.devices import choose_device, tried
from oodpaper.system.folders import check_writable

_POLL_SECONDS = 10.0
_LATE_SECONDS = 15  # a network file system can show a result late
_WARNING_SECONDS = 90  # a task is requeued this long before its time is up
_MOST_REQUEUES = 50
_PROBE_MINUTES = 10  # importing torch from a cold network file system can take several
# What a site or a user has set for every job. submitit's clean_env would drop these too.
_SETTINGS = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_ACCOUNT")
# A variable beats the script's own line, so those of the options that we set are dropped.
_VARIABLES = {
    "time": "TIMELIMIT",
    "array": "ARRAY_INX",
    "mem": "MEM_PER_NODE",
}  # if named otherwise
_RESERVED = {"array", "job_name", "signal"}  # tasks are found, and requeued, by these
_RIVALS = {  # a default, and the options that take its place
    "mem": {"mem_per_cpu", "mem_per_gpu"},
    "cpus_per_task": {"cpus_per_gpu"},
    "gres": {"gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task"},
    "requeue": {"no_requeue"},
}


@dataclass(frozen=True)
class Slurm:
    """One task for each network. A task that runs out of time is requeued, and resumes.

    Args:
        partition: By default the cluster's own default.
        minutes: Each task's time limit.
        device: "cuda" asks for one GPU per task, and "cpu" for none.
        sbatch: Further options of `sbatch`, such as `{"account": "lab", "mem": "16G"}`.
    """

    partition: str | None = None
    minutes: int = 120
    device: str = "cuda"
    sbatch: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_count("the time limit in minutes", self.minutes, minimum=5)
        check_choice("the device of a SLURM task", self.device, ["cuda", "cpu"])
        if "\n" in "".join([self.partition or "", *self.sbatch, *map(str, self.sbatch.values())]):
            raise ValueError("an option of sbatch cannot hold a line break")
        for name in sorted(_RESERVED & self._options.keys()):
            raise ValueError(
                f"oodpaper sets sbatch's {name.replace('_', '-')} itself; leave it out"
            )
        if "clusters" in self._options:
            raise ValueError("name another cluster in $SLURM_CLUSTERS, which squeue reads too")
        if not find_spec("submitit"):
            raise ValueError("SLURM needs submitit: install oodpaper with its `slurm` extra")
        if not shutil.which("sbatch"):
            raise ValueError("sbatch was not found; run this on a node that can submit to SLURM")
        if self.device == "cuda" and not torch.backends.cuda.is_built():
            raise ValueError(
                f"torch {torch.__version__} is a CPU build, which conda picks on a node without a "
                "GPU. Make the environment from environment.yml, or install the CUDA build:\n  "
                f"{sys.executable} -m pip install --force-reinstall torch torchvision"
            )

    @property
    def local_device(self) -> torch.device:
        return torch.device("cpu")  # a login node

    @property
    def worker_device(self) -> torch.device:
        return torch.device(self.device)

    def summary(self, plan: Plan) -> str:
        if not plan.left:
            return plan.summary(side_by_side=1)
        return (
            f"Networks: {len(plan.done)} done, {len(plan.left)} to submit to SLURM. "
            "The time depends on its queue and nodes."
        )

    def perform(self, plan: Plan, progress: Progress, budget: Budget | None = None) -> Failures:
        """The cluster decides when a task starts, so a budget only cancels what is then left."""
        name, budget = f"oodpaper-{uuid.uuid4().hex[:8]}", budget or Budget()
        jobs = [planned.job for planned in plan.left]
        logs = jobs[0].run.runs_folder / "slurm" / name
        failures: Failures = {}
        try:
            if len(jobs) > 1:
                self._try_a_node(jobs[0], name, logs, budget)
            tasks = self._submit(_Task(self.device), jobs, self.minutes, name, logs)
            print(f"Submitted as {name}. Its logs are in {logs}.", file=sys.stderr)
            planned_for = dict(zip(tasks, plan.left, strict=True))
            for task in _as_they_end(tasks, name, budget):
                if cause := _failure(task):
                    failures[planned_for[task].job.name] = cause
                progress(planned_for[task].seconds)
        except BaseException as error:  # Ctrl-C too
            subprocess.run(["scancel", f"--name={name}"], check=False)
            if not isinstance(error, _OutOfTimeError):
                raise
        return failures

    @property
    def _options(self) -> dict[str, str]:
        """Spelled as submitit does, which would else write both its own value and the user's."""
        given = {name.lstrip("-").replace("-", "_"): value for name, value in self.sbatch.items()}
        defaults = {"mem": "8G", "cpus_per_task": "1", "requeue": ""}
        defaults |= {"gres": "gpu:1"} if self.device == "cuda" else {}
        return {k: v for k, v in defaults.items() if not given.keys() & _RIVALS[k]} | given

    def _try_a_node(self, job: Job, name: str, logs: Path, budget: Budget) -> None:
        """What would fail every task then fails only one."""
        minutes = min(self.minutes, _PROBE_MINUTES)
        tasks = self._submit(partial(_probe, self.device), [job], minutes, name, logs)
        print(f"Waiting for a short probe job, {tasks[0].job_id}, to try a node.", file=sys.stderr)
        if cause := _failure(next(_as_they_end(tasks, name, budget))):
            raise ValueError(f"the probe job failed, so no network was submitted: {cause}")

    def _submit(
        self, task: Callable[[Job], object], jobs: list[Job], minutes: int, name: str, logs: Path
    ) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_REQUEUES)
        executor.update_parameters(
            partition=self.partition,
            time=minutes,
            wckey=None,  # a cluster that enforces these keys refuses submitit's own
            signal_delay_s=_WARNING_SECONDS,
            stderr_to_stdout=True,
            additional_parameters={option: value or True for option, value in self._options.items()}
            | {"job_name": name},
        )
        ours = {*self._options, *_RESERVED, "time", "output", "error"}
        ours |= {"partition"} if self.partition else set()
        rivals = {f"SBATCH_{_VARIABLES.get(option, option.upper())}" for option in ours}
        settings = {
            k: v for k, v in os.environ.items() if k.startswith(_SETTINGS) and k not in rivals
        }
        try:
            with submitit.helpers.clean_env():  # inside a job, its resources would clash with ours
                os.environ.update(settings)
                return executor.map_array(task, jobs)
        except submitit.core.utils.FailedJobError as error:
            raise ValueError(f"SLURM refused the job: {str(error).strip()}") from error


def _probe(device: str, job: Job) -> str | None:
    """On a node. Returns why no task could work there."""
    try:
        tried(choose_device(device))
        check_writable(job.run.runs_folder)
    except Exception as error:
        return explain(error)
    folder = job.run.path(*job.run.split_name(None)).parent
    return None if job.run.has_images(None) else f"the node cannot see {folder}"


@dataclass(frozen=True)
class _Task:
    device: str

    def __call__(self, job: Job) -> str | None:
        """On a node. Returns the cause of a failure."""
        torch.set_num_threads(1)
        try:
            for _ in job.perform(tried(choose_device(self.device))):
                pass
        except Exception as error:
            return explain(error)
        return None

    def checkpoint(self, job: Job) -> Any:
        """submitit calls this before it requeues. The run's own files hold all that is needed."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, job)


class _OutOfTimeError(Exception):
    """The budget has run out."""


def _as_they_end(tasks: Sequence[Any], name: str, budget: Budget) -> Iterator[Any]:
    while tasks:
        if not budget.left:
            raise _OutOfTimeError
        time.sleep(min(_POLL_SECONDS, budget.left))
        if (queued := _in_queue(name)) is not None:
            ended = [task for task in tasks if task.job_id not in queued]
            for _ in range(_LATE_SECONDS):
                if all(task.paths.result_pickle.exists() for task in ended):
                    break
                time.sleep(1)
            yield from ended
            tasks = [task for task in tasks if task.job_id in queued]


def _in_queue(name: str) -> set[str] | None:
    """The tasks that wait or run, or `None` while the controller does not answer.

    submitit asks `sacct`, which knows nothing on a cluster that keeps no accounts.
    """
    command = ["squeue", "--all", "--noheader", "--array", f"--name={name}", "--format=%i"]
    unfiltered = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    answer = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, env=unfiltered)
    return None if answer.returncode else set(answer.stdout.split())


def _failure(task: Any) -> str | None:
    """Why a task that has left the queue did not finish, if it did not."""
    if not task.paths.result_pickle.exists():
        return f"its task was cancelled or killed (out of memory?); see {task.paths.stdout}"
    if task.exception():
        return f"its task ended with an error; see {task.paths.stdout}"
    return task.result()
