"""`oodpaper plan`, `run` and `export`, also killed, interrupted and doubled."""

import os
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

from oodpaper.cli import study as commands
from oodpaper.cli import study_options
from oodpaper.cli.main import main
from oodpaper.training.checkpoints import read_history
from tests.tiny_study import (
    ROOT,
    group_is_gone,
    modification_times,
    start_command,
    wait_until,
    weights_by_network,
)

SMALL = ["--datasets", "digits04", "--seeds", "0", "--experiments", "untuned"]
SAVING_EVERY_EPOCH = "import oodpaper.runner.runs as runs; runs.SAVE_EVERY = 0"


def oodpaper(*arguments):
    return main(list(map(str, arguments)))


def test_an_offline_plan_leaves_out_the_ood_sets_that_a_run_would(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from oodpaper.study import PROFILES\n"
        "tiny = PROFILES['demo'].adjusted(epochs=1)\n"
        "profile = tiny.with_pairs('digits04', far=['flower', 'lsun'])\n"
    )
    options = [*SMALL, "--profile", f"{tmp_path}/mine.py:profile", "--runs", tmp_path / "runs"]
    assert oodpaper("run", *options, "--no-download") == 0
    capsys.readouterr()
    assert oodpaper("plan", *options, "--no-download") == 0
    assert "none left" in capsys.readouterr().out


def test_plan_run_and_export(tmp_path, capsys):
    options = [*SMALL, "--runs", tmp_path / "runs", "--results", tmp_path]
    assert oodpaper("plan", *options) == 0
    said = capsys.readouterr().out
    for part in ["Profile demo", "no CUDA GPU", "PROFILE=cpu", "2 to train", "Estimated time"]:
        assert part in said
    assert not (tmp_path / "runs").exists()

    assert oodpaper("run", *options) == 0
    written = modification_times(tmp_path)
    assert oodpaper("run", *options) == 0
    assert modification_times(tmp_path) == written

    assert oodpaper("export", *options) == 0
    rows = pd.read_csv(tmp_path / "demo" / "results.csv")
    assert {"id", "ood", "regime", "seed", "method", "auroc", "fnr95"} <= set(rows)
    assert len(rows.drop_duplicates(["ood", "regime", "method"])) == len(rows) == 3 * 2 * 4

    capsys.readouterr()
    assert oodpaper("plan", *options, "--runs", tmp_path / "bare", "--skip-committed") == 0
    assert "none left" in capsys.readouterr().out


def test_regimes_choose_the_networks_of_each_command(tmp_path, capsys):
    options = [*SMALL, "--runs", tmp_path / "runs", "--results", tmp_path]
    assert oodpaper("run", *options, "--regimes", "low") == 0
    (trained,) = weights_by_network(tmp_path / "runs")
    assert "-10pct-" in trained
    capsys.readouterr()
    assert oodpaper("plan", *options, "--regimes", "full") == 0
    assert "0 done, 1 to train" in capsys.readouterr().out
    assert oodpaper("run", *options, "--regimes", "full", "low") == 0
    assert oodpaper("export", *options, "--regimes", "full") == 0
    assert set(pd.read_csv(tmp_path / "demo" / "results.csv")["regime"]) == {"full"}


def test_float32_rows_reach_the_tables_of_a_profile_that_lacks_experiments(tmp_path, monkeypatch):
    every = commands.all_experiments
    for module in (commands, study_options):
        monkeypatch.setattr(module, "all_experiments", lambda p: {"untuned": every(p)["untuned"]})
    options = [*SMALL, "--regimes", "low", "--float32", "--runs", tmp_path, "--results", tmp_path]
    assert oodpaper("run", *options) == oodpaper("export", *options) == 0
    (table,) = tmp_path.glob("demo/*.csv")
    assert table.name == "results.csv" and len(pd.read_csv(table)) == 3 * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--experiments", "untunde"], "untuned, tuned"),
        (["--device", "gpu"], "try cpu or cuda"),
        (["--workers", "0"], "workers must be"),
        (["--fraction", "0.01"], "every class needs 2 or more"),
        (["--time", "0"], "time limit in minutes"),
        (["--partition", "a\nb"], "line break"),
    ],
)
def test_a_bad_option_gives_one_message_and_no_training(tmp_path, capsys, arguments, message):
    assert oodpaper("run", *SMALL, "--runs", tmp_path, *arguments) == 1
    assert message in capsys.readouterr().err
    assert not weights_by_network(tmp_path)


def test_a_regime_without_networks_is_refused(capsys):
    assert oodpaper("plan", "--experiments", "length", "--regimes", "low") == 1
    assert "no network in the low regime" in capsys.readouterr().err


def test_sigkill_in_mid_training_resumes_to_the_same_weights(tmp_path):
    options = ["run", *SMALL, "--epochs", 12, "--workers", 1, "--runs"]
    # A machine lent for its GPU may have none of these.
    blocked = ["papermill", "pooch", "submitit", "gdown", "jupyter_book", "seaborn"]
    prelude = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n{SAVING_EVERY_EPOCH}"
    process = start_command(*options, tmp_path / "killed", prelude=prelude)
    wait_until(lambda: list(tmp_path.glob("killed/*/checkpoint.*")) or process.poll() is not None)
    process.kill()
    assert process.wait() == -signal.SIGKILL, process.communicate()[0]
    (checkpoint,) = tmp_path.glob("killed/*/checkpoint.safetensors")
    assert 0 < read_history(checkpoint).epochs < 12

    assert oodpaper(*options, tmp_path / "killed") == oodpaper(*options, tmp_path / "whole") == 0
    assert weights_by_network(tmp_path / "killed") == weights_by_network(tmp_path / "whole")


NAMING_EACH_TRAINING = """
import oodpaper.runner.sources as trained
def train_run(run, device, original=trained.train_run):
    print("trained:" + run.folder.name, flush=True)
    return original(run, device)
trained.train_run = train_run
"""


def test_two_commands_at_once_train_each_network_once_and_as_a_pool_does(tmp_path):
    options = ["run", *SMALL, "--seeds", 1, "--runs"]  # beside seed 0
    both = [
        start_command(*options, tmp_path / "shared", "--workers", 1, prelude=NAMING_EACH_TRAINING)
        for _ in range(2)
    ]
    said = "".join(process.communicate()[0] for process in both)
    assert [process.returncode for process in both] == [0, 0], said
    shared = weights_by_network(tmp_path / "shared")
    assert sorted(re.findall(r"trained:(\S+)", said)) == sorted(shared)

    assert oodpaper(*options, tmp_path / "pool", "--workers", 2) == 0
    assert weights_by_network(tmp_path / "pool") == shared


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        pytest.param(lambda pid: os.killpg(pid, signal.SIGINT), 130, id="Ctrl-C"),
        pytest.param(
            lambda pid: os.kill(pid, signal.SIGKILL), -9, id="SIGKILL", marks=pytest.mark.slow
        ),
    ],
)
def test_no_worker_outlives_the_command(tmp_path, stop, status):
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    options = [*SMALL, "--epochs", 100_000, "--workers", 2, "--runs", tmp_path]
    process = start_command("run", *options, prelude=prelude)
    try:
        wait_until(lambda: len(list(tmp_path.glob("*/.lock"))) == 2 or process.poll() is not None)
        stop(process.pid)
        assert process.wait(60) == status
        wait_until(lambda: group_is_gone(process), seconds=30)
    finally:
        if not group_is_gone(process):
            os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in process.communicate()[0]


def test_importing_the_package_loads_no_plotting_or_notebook_library():
    program = "import sys, oodpaper, oodpaper.study, oodpaper.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "torch" in loaded
    unwanted = {"matplotlib", "seaborn", "IPython", "papermill", "pooch", "submitit", "timm"}
    assert not unwanted & set(loaded)
