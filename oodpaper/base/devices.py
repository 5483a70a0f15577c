"""Choosing a device, and the arithmetic that each kind of work uses on it."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec

import torch


def choose_devices(names: str | None = None) -> list[torch.device]:
    """The devices named with commas, else `$OODPAPER_DEVICE`, else all GPUs, else the CPU."""
    default = "cuda" if torch.cuda.is_available() else "cpu"
    names = names or os.environ.get("OODPAPER_DEVICE") or default
    if names == "cuda" and torch.cuda.is_available():
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [_usable(name.strip()) for name in names.split(",")]


def choose_device(name: str | None = None) -> torch.device:
    return choose_devices(name)[0]


def _usable(name: str) -> torch.device:
    try:
        probe = torch.ones(1, device=torch.device(name))
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"device {name!r} cannot be used ({cause}); try cpu or cuda") from error
    return probe.device  # with its index


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        instructions = torch.backends.cpu.get_cpu_capability()
        return f"CPU ({platform.machine()}, {instructions}, threads: {torch.get_num_threads()})"
    return str(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Elsewhere it is emulated, and slow."""
    return torch.cpu._is_avx512_bf16_supported()


def scoring_batch_size(device: torch.device) -> int:
    """For 32 px images. A CPU is fastest while a layer's outputs fit in its cache."""
    return 128 if device.type == "cpu" else 512


def can_compile(device: torch.device) -> bool:
    """Triton supports the cards that have bfloat16, and builds its launchers with a C compiler."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return has_fast_bfloat16(device) and bool(compiler) and find_spec("triton") is not None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the block, and give the caller's states back after it."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        torch.manual_seed(seed)
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep cuDNN from rounding convolutions' inputs to TF32, which it does by default."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


@contextmanager
def training_kernels(bfloat16: bool) -> Iterator[None]:
    """Let cuDNN time its kernels for our few shapes. Without bfloat16, float32 is plain float32."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with nullcontext() if bfloat16 else full_precision():
            yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
