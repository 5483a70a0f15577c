"""The cards that NVIDIA's driver reports, whatever torch sees, and the torch that suits them."""

import re
import subprocess
import sys
from functools import cache
from typing import NamedTuple

import torch

_FIELDS = "name,driver_version,compute_mode"


class Card(NamedTuple):
    name: str
    driver: str
    mode: str
    capability: str = ""


@cache
def cards() -> tuple[Card, ...]:
    for fields in (f"{_FIELDS},compute_cap", _FIELDS):  # old drivers do not know the last
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            answer = subprocess.check_output(command, stderr=subprocess.PIPE, text=True, timeout=20)
        except subprocess.CalledProcessError:
            continue
        except (OSError, subprocess.TimeoutExpired):
            break
        rows = [line.split(", ") for line in answer.splitlines()]
        return tuple(Card(*row) for row in rows if len(row) == len(fields.split(",")))
    return ()


def is_exclusive() -> bool:
    """Whether a card admits only one process at a time."""
    return any(card.mode == "Exclusive_Process" for card in cards())


def remedy() -> str:
    """What to install when torch cannot use a card, by PyTorch's table of builds and cards."""
    built = _number(torch.version.cuda or "") or 0
    for card in cards():
        driver, capability = _number(card.driver) or 580, _number(card.capability) or 7.5
        if capability < 5:
            return f"No current torch supports the {card.name}."
        if driver < (needed := 580 if capability >= 10 else 525):
            return f"The {card.name} needs driver {needed} or newer; it has {card.driver}."
        if (capability < 7.5 or driver < 580) and built != 12.6:
            # 2.14 is the last release that is sure to have a CUDA 12.6 build.
            return _install(card, '"torch<2.15"', "12.6")
        if not built or (capability >= 10 and built < 12.8):
            return _install(card, "torch", "13.0")
    return "See whether nvidia-smi shows a free card, and CUDA_VISIBLE_DEVICES includes it."


def _install(card: Card, requirement: str, cuda: str) -> str:
    index = f"https://download.pytorch.org/whl/cu{cuda.replace('.', '')}"
    return (
        f"The {card.name} with driver {card.driver} needs torch's CUDA {cuda} build:\n  "
        f"{sys.executable} -m pip install --force-reinstall {requirement} torchvision "
        f"--index-url {index}"
    )


def _number(version: str) -> float | None:
    """nvidia-smi writes [N/A] for what it does not know."""
    found = re.match(r"\d+(\.\d+)?", version)
    return float(found[0]) if found else None
