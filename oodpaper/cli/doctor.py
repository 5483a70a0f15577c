"""The `doctor` subcommand: whether this machine can run the study. It uses no network."""

import argparse
import os
import platform
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oodpaper.base import nvidia
from oodpaper.base.catalogue import SOURCES, needs_download
from oodpaper.base.devices import can_compile, describe_device, has_fast_bfloat16
from oodpaper.base.folders import check_writable, default_data_folder, default_runs_folder
from oodpaper.base.networks import ResNet, placed
from oodpaper.methods.augmentation import TrainingImages
from oodpaper.methods.training import Classification, Schedule, make_optimiser, train_epochs
from oodpaper.study.pool import Pool
from oodpaper.study.worker import explain
from oodpaper.version import __version__

_PACKAGES = "torch torchvision triton numpy filelock pooch gdown timm papermill submitit"


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__)
    parser.set_defaults(command=doctor)
    parser.add_argument("--device", help="such as cpu or cuda:1; default: every GPU, else cpu")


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
    images = np.random.default_rng(0).integers(256, size=(64, 8, 8, 3), dtype=np.uint8)
    data = TrainingImages(images, np.arange(64) % 2, [0.5] * 3, [0.25] * 3, True, device)
    network, schedule = placed(ResNet((1, 1), width=8).build(2), device), Schedule(1, 8, lr=0.01)
    optimiser, bfloat16 = make_optimiser(network, schedule), has_fast_bfloat16(device)
    next(train_epochs(network, optimiser, Classification(data), schedule, 0, bfloat16=bfloat16))
    return f"works on {device}, in {'bfloat16' if bfloat16 else 'float32'}"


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
