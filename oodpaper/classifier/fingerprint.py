"""Telling whether a network is still the one that a detector was fitted to."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LOOSE = {float, Tensor, np.ndarray, torch.ScriptObject}


class Fingerprint:
    """A hash of the parameters and buffers, without their names, which wrappers change."""

    def __init__(self) -> None:
        self._marks: list[Any] = []
        self._first_rows: list[Any] = []
        self._sample: list[bytes] | None = None
        self.last = ""

    def __call__(self, modules: Sequence[nn.Module], quick: bool = False) -> str:
        """`quick` gives the last hash, unless a glance shows that the weights have changed.

        The glance reads each tensor's count of edits, and its first row, because fused optimisers
        count no edit.
        """
        weights = tensors(modules)
        marks = [_mark(tensor) for tensor in weights]
        if not (quick and marks == self._marks and self._read_rows() == self._sample):
            digest = hashlib.sha256()
            for tensor in weights:
                digest.update(as_bytes(tensor))
            rows = [t.detach()[:1] if t.ndim > 1 else t.detach() for t in weights]
            self._first_rows = [_as_array(row) for row in rows]
            self._marks, self._sample, self.last = marks, self._read_rows(), digest.hexdigest()[:16]
        return self.last

    def __reduce__(self) -> tuple[Any, ...]:
        return Fingerprint, ()  # a copy would watch the original's memory

    def _read_rows(self) -> list[bytes]:
        return [
            bytes(as_bytes(r)) if isinstance(r, Tensor) else r.tobytes() for r in self._first_rows
        ]


def tensors(modules: Sequence[nn.Module]) -> list[Tensor]:
    """`net.parameters()` and then `net.buffers()`, in a tenth of their time."""
    found: list[Tensor | None] = [t for module in modules for t in module._parameters.values()]
    found += [t for module in modules for t in module._buffers.values()]
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())


def loose_marks(modules: Iterable[nn.Module]) -> list[Any]:
    """A glance at what no hash covers: temperatures, plain tensors and quantised weights."""
    return [
        value if type(value) is float else _mark(value)
        for module in modules
        for value in vars(module).values()
        if type(value) in _LOOSE
    ]


def _mark(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    try:
        return value.data_ptr(), value._version
    except (RuntimeError, AttributeError):  # made in inference mode, sparse, or packed
        return id(value)


def _as_array(row: Tensor) -> Any:
    """NumPy reads a view quickest, where it can."""
    is_plain = row.is_cpu and row.dtype in (torch.float32, torch.float64, torch.int64)
    return row.numpy() if is_plain else row


def as_bytes(tensor: Tensor) -> memoryview:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    flat = tensor.cpu().contiguous().as_strided([tensor.numel()], [1])  # one element has any stride
    return flat.view(torch.uint8).numpy().data
