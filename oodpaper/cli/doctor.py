"""The `doctor` subcommand: whether this machine can run the study. It uses no network."""

import argparse
import os
import platform
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import torch

from oodpaper.datasets.catalogue import SOURCES, needs_download
from oodpaper.networks.resnets import ResNet
from oodpaper.runner.pool import Pool
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.timing import time_step
from oodpaper.runner.worker import explain
from oodpaper.system import nvidia
from oodpaper.system.devices import can_compile, describe_device, has_fast_bfloat16
from oodpaper.system.folders import check_writable, default_data_folder, default_runs_folder
from oodpaper.training.loop import Schedule
from oodpaper.version import __version__

_PACKAGES = "torch torchvision triton numpy filelock pooch gdown timm papermill submitit"


def add_commands(add: Callable) -> None:
    add(doctor).add_argument("--device", help="such as cpu or cuda:1; default: every GPU, else cpu")


def doctor(options: argparse.Namespace) -> None:
    """Check this machine, and print a report to paste into a bug report."""
    checks: dict[str, Callable[[], str]] = {
        "System": _system,
        "Packages": lambda: ", ".join(map(_version, _PACKAGES.split())),
        "Settings": _settings,
        "Cards": lambda: "; ".join(", ".join(card) for card in nvidia.cards()) or "none",
        "Devices": lambda: _devices(Pool(options.device)),
        "Training": lambda: _training(Pool(options.device).local_device),
        "Compiling": lambda: _compiling(Pool(options.device).local_device),
        "Runs": lambda: _folder(default_runs_folder()),
        "Data": lambda: _data(default_data_folder()),
        "SLURM": lambda: shutil.which("sbatch") or "no sbatch",
    }
    failed = []
    for name, check in checks.items():
        try:
            found = check()
        except Exception as error:  # the report must be whole, above all on a broken machine
            found = f"FAILED: {explain(error)}"
            failed.append(name)
        print(f"{name:<11}{found}".replace("\n", "\n" + 11 * " "), flush=True)
    if failed:
        raise ValueError(f"these checks failed: {', '.join(failed)}")


def _system() -> str:
    if sys.platform == "win32":
        raise OSError("on Windows, the study needs WSL")
    return f"oodpaper {__version__}, Python {platform.python_version()}, {platform.platform()}"


def _version(package: str) -> str:
    if package == "torch":  # its metadata does not name the build
        return f"torch {torch.__version__} (CUDA: {torch.version.cuda})"
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _settings() -> str:
    ours = ("OODPAPER_", "CUDA_VISIBLE_DEVICES", "TORCH_COMPILE_DISABLE")
    return " ".join(f"{k}={v}" for k, v in os.environ.items() if k.startswith(ours)) or "none"


def _devices(pool: Pool) -> str:
    pool.check()
    slots = pool.slots
    return "; ".join(
        f"{describe_device(device)}, workers: {slots.count(device)}"
        for device in dict.fromkeys(slots)
    )


def _training(device: torch.device) -> str:
    """Enough steps that a GPU records its graph and replays it."""
    recipe = Recipe("noise", ResNet((1, 1), width=8), Schedule(1_000_000, 8, lr=1e-3))
    time_step(recipe, (8, 8), device)
    return f"works on {device}, in {'bfloat16' if has_fast_bfloat16(device) else 'float32'}"


def _compiling(device: torch.device) -> str:
    if not can_compile(device):
        return "not used: it needs a GPU of capability 8.0 or more, Triton and a C compiler"
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:
        return f"fails, so training goes without it, more slowly: {explain(error)}"
    return "works"


def _folder(folder: Path) -> str:
    free = shutil.disk_usage(check_writable(folder)).free
    return f"{folder} can be written and locked; {free / 1e9:.0f} GB are free"


def _data(folder: Path) -> str:
    absent = sorted({name for name, split in SOURCES if needs_download(folder, name, split)})
    if not absent:  # then it may be a shared, read-only folder
        return f"{folder} has every dataset"
    return f"{_folder(folder)}; not downloaded yet: {', '.join(absent)}"
