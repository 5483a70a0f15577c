"""`oodpaper doctor`, and the checks that come first in `make all`."""

import errno
import fcntl
import os
import subprocess

import pytest

from oodpaper.cli.main import main
from oodpaper.study import open_results
from tests.fake_gpu import V100, lose_the_kernels
from tests.tiny_study import ROOT, start_command


def test_doctor_needs_no_optional_package_and_no_network():
    blocked = ["papermill", "pooch", "submitit", "gdown", "timm"]
    prelude = f"import sys, socket; sys.modules.update(dict.fromkeys({blocked}))\n"
    process = start_command("doctor", prelude=prelude + "socket.socket.connect = None")
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert os.environ["OODPAPER_RUNS"] in said and "cifar100" in said


def test_doctor_reports_on_past_a_failure(machine, capsys):
    machine(V100)
    assert main(["doctor"]) == 1
    said = capsys.readouterr()
    assert "cu126" in said.out and os.environ["OODPAPER_RUNS"] in said.out
    assert "Devices" in said.err


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize("seen", [[], [16]], ids=["an old driver", "an old card"])
def test_an_unusable_gpu_stops_the_command_at_once(machine, monkeypatch, capsys, command, seen):
    machine(V100, *seen)
    lose_the_kernels(monkeypatch)
    assert main([command]) == 1
    said = capsys.readouterr()
    assert "cu126" in said.err and not said.out


def test_a_notebook_does_not_fall_to_demo_either(machine):
    machine(V100)
    with pytest.raises(ValueError, match="cu126"):
        open_results()
    assert open_results("demo").profile.name == "demo"


def test_run_first_checks_that_it_can_lock_its_folder(tmp_path, monkeypatch, capsys):
    def flock(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert main(["run", "--runs", str(tmp_path / "runs")]) == 1
    said = capsys.readouterr()
    assert str(tmp_path / "runs") in said.err and not said.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            ["PROFILE=$(id).py:p", "PARAMS=a=['$b']"],
            "cpu -m oodpaper run --profile $(id).py:p --params a=['$b']",
        ),
        (["DEVICE=cuda:1", "WORKERS=3"], "cuda:1 3 -m oodpaper run"),
        (
            ["DEVICE=cuda", "PARTITION=p"],
            "cpu -m oodpaper run --profile paper --partition p --device cuda",
        ),
    ],
)
def test_make_hands_on_the_device_and_the_workers(settings, expected):
    installed = [
        f"--old-file=install-{extra}" for extra in ("book", "timm", "transformers", "slurm")
    ]
    echo = "python=echo $$OODPAPER_DEVICE $$OODPAPER_WORKERS"
    command = ["make", "--silent", *installed, "all", echo, *settings]
    ours = {"PATH": os.environ["PATH"], "OODPAPER_DEVICE": "cpu"}
    said = subprocess.check_output(command, cwd=ROOT, env=ours, text=True)
    assert said.splitlines()[0] == expected
