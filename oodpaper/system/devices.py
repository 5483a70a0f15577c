"""Choosing a device, and the arithmetic that each kind of work uses on it."""

import os
import platform
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F

from oodpaper.system import nvidia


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
        device = torch.device(name)
        if device.type == "cuda":  # a tensor would claim a card that admits only one process
            torch.cuda.get_device_properties(device)
            return torch.device("cuda", device.index or 0)
        probe = torch.ones(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise _unusable(name, error) from error
    return probe.device  # with its index


@cache
def tried(device: torch.device) -> torch.device:
    """The device, once it has computed. torch lists a card even if it has no kernels for it."""
    if device.type == "cuda":
        try:
            ones = torch.ones(2, 2, 2, 2, device=device)
            (F.conv2d(ones, ones).sum() + ones @ ones).sum().item()  # cuDNN and cuBLAS too
        except RuntimeError as error:
            raise _unusable(str(device), error) from error
    return device


def check_no_gpu_is_missed(refuse: bool) -> None:
    """Refuse, or else warn, if the CPU is the default only because torch cannot use a card."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or os.environ.get("OODPAPER_DEVICE") or torch.cuda.is_available():
        return
    if nvidia.cards():
        message = f"nvidia-smi shows a GPU that torch {torch.__version__} cannot use. {_advice()}"
        if refuse:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)


def _unusable(name: str, error: Exception) -> ValueError:
    cause = str(error).strip().partition("\n")[0]
    advice = f". {_advice()}" if name.startswith("cuda") else "; try cpu or cuda"
    return ValueError(f"device {name!r} cannot be used ({cause}){advice}")


def _advice() -> str:
    return f"{nvidia.remedy()}\nOr choose another device, as with DEVICE=cpu or --device cpu."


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


def shared_by_threads(
    switch: Callable[[], AbstractContextManager],
) -> Callable[[], AbstractContextManager]:
    """For a switch of the whole process: the first thread in sets it, the last out resets it."""
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(switch())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return shared


def cpu_may_round() -> bool:
    """Whether a pass on the CPU needs `full_precision`, which takes long enough to show."""
    cpu: Any = torch.backends.mkldnn
    asked = {cpu.conv.fp32_precision, cpu.matmul.fp32_precision}
    return asked != {"none"}  # "ieee" may be another thread's `full_precision`, about to end


@shared_by_threads
@contextmanager
def full_precision() -> Iterator[None]:
    """Keep convolutions and matrix products from rounding their inputs to TF32 or bfloat16.

    torch has an old and a new set of switches. Reading an old one, as `cudnn.flags` does, raises
    if the two disagree. So the old ones, which set both, are used wherever they can be read.
    """
    backends: Any = torch.backends
    with ExitStack() as undo:

        def switch(owner: Any, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                switch(backends.cudnn, "allow_tf32", False)
        with suppress(RuntimeError):
            if (before := torch.get_float32_matmul_precision()) != "highest":
                switch(backends.mkldnn.matmul, "fp32_precision", "ieee")  # the next lines set it
                undo.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        cudnn, cpu = backends.cudnn, backends.mkldnn
        for operation in (cudnn.conv, cudnn.rnn, backends.cuda.matmul, cpu.conv, cpu.matmul):
            if operation.fp32_precision in ("tf32", "bf16"):
                switch(operation, "fp32_precision", "ieee")
        yield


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
