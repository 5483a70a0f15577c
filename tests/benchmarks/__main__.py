"""`make bench`: measure the speed, and print it beside its targets as a Markdown table."""

import argparse
import os
import platform
import re
from datetime import date
from importlib import import_module
from pathlib import Path

import torch

from oodpaper.system.devices import describe_device
from tests.benchmarks import training

GUIDE = Path(__file__).parents[2] / "book" / "guide"
BENCHMARKS = {
    # Imported when they run: the GPU's benchmark needs no pytorch-ood.
    "grid": lambda: import_module("tests.benchmarks.grid").measure(),
    "one-pass": lambda: import_module("tests.benchmarks.one_pass").measure(),
    "serving": lambda: import_module("tests.benchmarks.one_pass").measure_serving(),
    "large": lambda: import_module("tests.benchmarks.large").measure(),
    "training": lambda: [training.on_two_cores()],
    "gpu": lambda: [training.on_a_gpu()],
    "folder": lambda: import_module("tests.benchmarks.folder").measure(),
}
TABLES = {
    "scoring": ["grid", "one-pass", "large"],
    "serving": ["serving"],
    "training": ["training", "folder"],
    "gpu": ["gpu"],
}


def line(work, ours, other, result, target, met):
    sides = " / ".join(side.replace(" ", "&nbsp;") for side in (ours, other) if side)
    verdict = {None: "", True: ", met", False: ", **missed**"}[met]
    return f"| {work} | {sides} | {result} | {target}{verdict} |"


def without_target(text):
    """The book gives only the measurements."""
    return re.sub(r"[^|]*\|$", "", text)


def table(names):
    yield "| Work | Ours / other | Result | Target |"
    yield "|---|---|---|---|"
    for name in names:
        torch.manual_seed(0)
        yield from (line(*row) for row in BENCHMARKS[name]())
    software = f"Python {platform.python_version()} and torch {torch.__version__}"
    hardware = f"{describe_device(torch.device('cpu'))} with {os.cpu_count()} cores"
    if names == ["gpu"] and torch.cuda.is_available():
        hardware = f"{torch.cuda.get_device_name()}, beside {os.cpu_count()} CPU cores"
    yield f"\nMeasured on {date.today()} with {software}, on {hardware}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    choice.add_argument("--save", choices=TABLES, help="replace one of the book's tables")
    options = parser.parse_args()
    torch.set_num_threads(training.CORES)
    lines = []
    for text in table(TABLES.get(options.save, options.only)):
        print(text, flush=True)
        lines.append(without_target(text))
    if options.save:
        page = GUIDE / f"_{options.save}_speed.md"
        page.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
