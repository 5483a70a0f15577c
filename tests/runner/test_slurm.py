"""What `oodpaper run` asks of SLURM, read from the script that a stand-in `sbatch` is given."""

import os
import pickle
import re
import subprocess
import sys

import pytest
import torch

from oodpaper.cli.main import main
from oodpaper.runner import slurm
from tests.fake_gpu import V100, lose_the_kernels
from tests.tiny_study import ROOT, weights_by_network

pytest.importorskip("submitit")

SBATCH = """#!/bin/sh
cd "$(dirname "$0")"
cp "$1" script; env | grep '=set$' > environment; echo >> submitted
echo "Submitted batch job $(wc -l < submitted)"
"""


@pytest.fixture
def request_with(tmp_path, monkeypatch):
    """Returns the last request. The probe is run in this process, and no other task at all."""
    for command in ("sbatch", "srun", "scancel", "squeue"):
        (tmp_path / command).write_text(SBATCH if command == "sbatch" else "#!/bin/sh\n")
        (tmp_path / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0)
    monkeypatch.setattr(slurm, "_LATE_SECONDS", 0)

    def outcome(task):
        if "_" not in task.job_id:
            return pickle.loads(task.paths.submitted_pickle.read_bytes()).result()
        return None

    monkeypatch.setattr(slurm, "_failure", outcome)

    def request(*options, status=0):
        study = ["--profile", "demo", "--datasets", "digits04", "--seeds", "0", *options]
        assert main(["run", *study, "--experiments", "untuned", "--runs", str(tmp_path)]) == status
        script = tmp_path / "script"
        return re.findall("#SBATCH --(.*)", script.read_text()) if script.exists() else []

    return request


@pytest.fixture
def good_node(monkeypatch):
    monkeypatch.setattr(slurm, "choose_device", lambda name: torch.device("cpu"))


def test_the_defaults(request_with, good_node):
    asked = set(request_with("--slurm"))
    assert asked >= {"mem=8G", "gres=gpu:1", "cpus-per-task=1", "time=120", "requeue"}
    assert not [option for option in asked if "wckey" in option]


def test_a_users_options_replace_the_defaults_that_they_rival(request_with, good_node):
    asked = request_with("--sbatch", "cpus-per-task=4", "gpus=h100:1", "--sbatch", "mem-per-cpu=4G")
    resources = [option for option in asked if re.match("cpus|gpus|gres|mem", option)]
    assert sorted(resources) == ["cpus-per-task=4", "gpus=h100:1", "mem-per-cpu=4G"]


def test_an_option_that_would_lose_track_of_the_tasks_is_refused(request_with, capsys):
    assert request_with("--sbatch", "array=0-3", status=1) == []
    assert "sets sbatch's array itself" in capsys.readouterr().err


def test_a_cpu_build_is_refused_before_anything_is_submitted(request_with, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert request_with("--slurm", status=1) == []
    assert "pip install" in capsys.readouterr().err
    assert request_with("--slurm", "--device", "cpu")


def test_a_failed_probe_holds_back_the_array(request_with, machine, monkeypatch, capsys):
    machine(V100, 16)
    lose_the_kernels(monkeypatch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # on the login node
    asked = request_with("--slurm", status=1)
    assert {"time=10", "gres=gpu:1"} <= set(asked)
    assert not [option for option in asked if "array" in option]
    assert "cu126" in capsys.readouterr().err


def test_an_enclosing_job_is_hidden_but_not_the_settings(
    request_with, good_node, monkeypatch, tmp_path
):
    beaten = "SBATCH_TIMELIMIT", "SBATCH_JOB_NAME", "SBATCH_WCKEY", "SBATCH_MEM_PER_NODE"
    for name in ("SLURM_MEM_PER_CPU", "SLURM_CONF", "SBATCH_ACCOUNT", *beaten):
        monkeypatch.setenv(name, "set")
    assert "wckey=lab" in request_with("--sbatch", "wckey=lab")
    passed = re.findall(r"^(S\w+)=set$", (tmp_path / "environment").read_text(), re.MULTILINE)
    assert sorted(passed) == ["SBATCH_ACCOUNT", "SLURM_CONF"]
    assert "SLURM_MEM_PER_CPU" in os.environ


def test_a_users_filters_hide_no_task_from_the_queue(request_with, monkeypatch, tmp_path):
    (tmp_path / "squeue").write_text('#!/bin/sh\n[ -n "$SQUEUE_STATES" ] || echo 7_1\n')
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    assert slurm._in_queue("ours") == {"7_1"}


@pytest.mark.slow
def test_a_task_carries_the_users_code_also_when_it_is_requeued(request_with, tmp_path):
    text = (ROOT / "book/guide/my_study.py").read_text().partition("    .with_images")[0]
    (tmp_path / "mine.py").write_text(f"{text})")
    own = ["--profile", f"{tmp_path}/mine.py:profile", "--experiments", "more_networks"]
    request_with(*own, "--regimes", "low", "--slurm", "--device", "cpu")
    (tmp_path / "mine.py").unlink()
    on_a_node = """import cloudpickle, pathlib, pickle
for path in pathlib.Path().glob("slurm/*/*_*_submitted.pkl"):
    task = pickle.loads(path.read_bytes())
    requeued = pickle.loads(cloudpickle.dumps(task.function.checkpoint(*task.args)))
    assert requeued.result() is None, requeued.result()"""
    subprocess.run([sys.executable, "-c", on_a_node], cwd=tmp_path, check=True)
    assert len(weights_by_network(tmp_path)) == 2
    assert len(list(tmp_path.glob("*logitnorm*/scores/*/margin-*"))) == 3 * 4
