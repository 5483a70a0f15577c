"""A study that trains in a moment, and ways to watch the `oodpaper` command."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from oodpaper.networks.resnets import ResNet
from oodpaper.study import PROFILES, Experiment, Pool, Study, paper
from oodpaper.training.augmentation import TrainingImages

TINY = PROFILES["demo"].adjusted(seeds=[0], datasets=["digits04"], epochs=2)
ROOT = Path(__file__).parents[1]


def tiny_study(runs, profile=TINY, workers=1, **options):
    return Study(profile, runs=runs, executor=Pool("cpu", workers), **options)


def untuned(networks=None, profile=TINY):
    networks = profile.classifiers(["low"]) if networks is None else networks
    return Experiment(networks, paper.untuned_detectors(), profile.pairs)


def small_network(architecture=ResNet((1, 1), width=4), classes=3, device="cpu"):  # noqa: B008
    torch.manual_seed(0)
    return architecture.build(classes).to(device, memory_format=torch.channels_last)


def noise_training_set(count=22, side=8, augment=True, device="cpu"):
    images = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    labels = np.arange(count) % 3
    return TrainingImages(images, labels, [0.5] * 3, [0.25] * 3, augment, torch.device(device))


def start_command(*arguments, prelude=""):
    """`oodpaper ARGUMENTS` in a process group of its own, after the Python in `prelude`."""
    program = f"{prelude}\nfrom oodpaper.cli.main import main\nraise SystemExit(main())"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def group_is_gone(process):
    """Zombies count as gone: a container may have no init that collects them."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True)
    rows = (line.split() for line in listing.splitlines())
    return not any(int(group) == process.pid and state[0] != "Z" for group, state in rows)


def weights_by_network(runs):
    return {path.parent.name: path.read_bytes() for path in runs.glob("*/weights.safetensors")}


def modification_times(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.stat().st_mtime_ns for path in files}
