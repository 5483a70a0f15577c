"""Stand-ins for `nvidia-smi` and for what torch says of its cards."""

import os
from types import SimpleNamespace

import pytest
import torch

from oodpaper.system import devices, nvidia

A100 = "NVIDIA A100, 580.65.06, Default, 8.0"
V100 = "Tesla V100, 580.65.06, Default, 7.0"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Call it with nvidia-smi's line, and the gigabytes of each card that torch sees."""

    def install(card, *gigabytes, cuda="13.0"):
        script = tmp_path / "nvidia-smi"
        refusal = "" if card.count(",") == 3 else 'case "$1" in *compute_cap) exit 2;; esac\n'
        script.write_text(f"#!/bin/sh\n{refusal}echo '{card}'\n")
        script.chmod(0o755)
        seen = [SimpleNamespace(total_memory=size * 2**30) for size in gigabytes]
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(seen))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(seen))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda d: seen[d.index or 0])
        nvidia.cards.cache_clear()
        devices.tried.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("OODPAPER_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield install
    nvidia.cards.cache_clear()
    devices.tried.cache_clear()


def lose_the_kernels(monkeypatch):
    real = torch.ones

    def ones(*size, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available\nmore")
        return real(*size, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones)
