"""Telling whether a network is still the one that was proved, or that a detector was fitted to."""

import copy
import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from oodpaper.classifier.hooks import is_compiled, modules_of

_LOOSE = {float, Tensor, np.ndarray, torch.ScriptObject}
_GLIMPSED = 64  # values of each tensor
_TABLES = attrgetter("_modules", "_parameters", "_buffers")
_TURNS: Any = WeakIdKeyDictionary()


class Known:
    """What is known of a network, for as long as a glance shows no change in it.

    The glance reads each tensor's count of edits, and its first values, because fused optimisers
    count no edit. It also reads what no hash covers: temperatures, plain tensors and quantised
    weights.
    """

    _loose: list[tuple[dict[str, Any], str]]
    _marked: list[Any]

    def __init__(self, net: nn.Module) -> None:
        self.net = net
        self._start()
        #: One thread's hooks and modes would reach into another's pass. Wrappers share the lock.
        self.turn = _TURNS.setdefault(self.weight, threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.net,)  # a copy would watch the original's memory

    def refresh(self, thoroughly: bool = False) -> None:
        """Forget all that is in `memory`: if a glance shows a change, or `thoroughly` anyway."""
        with self.turn:
            if thoroughly or not self._is_unchanged():
                self._start()

    def fingerprint(self) -> str:
        if "hash" not in self.memory:
            self.memory["hash"] = fingerprint(self.modules)
        return self.memory["hash"]

    @contextmanager
    def noting_scratch(self) -> Iterator[None]:
        """What a pass in the block overwrites, such as its last features, is no weight."""
        # The values are held, so that no new one can take an old one's address.
        before, _held = self._loose_marks(), [state.get(name) for state, name in self._loose]
        yield
        kept = [i for i, mark in enumerate(self._loose_marks()) if mark == before[i]]
        self._loose, self._marked = [self._loose[i] for i in kept], [self._marked[i] for i in kept]

    def _start(self) -> None:
        self.modules, self.memory = modules_of(self.net), dict[Any, Any]()
        self.is_compiled = any(map(is_compiled, self.modules))
        self._tensors = tensors(self.modules)
        self._open = [m for m in self.modules if not isinstance(m, torch.jit.ScriptModule)]
        self._tables = [tuple(map(copy.copy, _TABLES(module))) for module in self._open]
        floats = list(filter(Tensor.is_floating_point, self._tensors))
        #: The first matrix or kernel: a scalar or a normalisation may be in another precision.
        matrices = (t for t in floats if t.ndim > 1 and len(t) > 1)
        self.weight: Tensor = next(chain(matrices, floats, [torch.empty(0)]))
        plain = [t for t in self._tensors if type(t.data) is Tensor and not t.is_sparse]
        self._plain = [t for t in plain if not t.is_quantized]
        self._counted = [t for t in self._tensors if not t.is_inference()]
        firsts = [_first_bytes(t) for t in self._plain]
        self._on_cpu = [first.numpy().data for first in firsts if first.is_cpu]
        elsewhere = {first.device for first in firsts if not (first.is_cpu or first.is_meta)}
        self._elsewhere = [[f for f in firsts if f.device == device] for device in elsewhere]
        states = map(vars, self.modules)
        self._loose = [(s, name) for s in states for name, v in s.items() if type(v) in _LOOSE]
        self._glanced, self._marked = self._glance(), self._loose_marks()

    def _is_unchanged(self) -> bool:
        """It runs for each request that a server answers, so the loops are left to C."""
        try:
            has_same_parts = list(map(_TABLES, self._open)) == self._tables
        except RuntimeError:  # two tensors were compared, so one has been replaced
            return False
        is_same = has_same_parts and self._glance() == self._glanced
        return is_same and self._loose_marks() == self._marked

    def _glance(self) -> list[Any]:
        return [
            list(map(Tensor.data_ptr, self._plain)),
            [tensor._version for tensor in self._counted],
            b"".join(self._on_cpu),
            [torch.cat(firsts).cpu().numpy().tobytes() for firsts in self._elsewhere],
        ]

    def _loose_marks(self) -> list[Any]:
        values = [state.get(name) for state, name in self._loose]
        return [value if type(value) is float else _mark(value) for value in values]


def fingerprint(modules: Sequence[nn.Module]) -> str:
    """A hash of the parameters and buffers, without their names, which wrappers change."""
    digest = hashlib.sha256()
    for tensor in tensors(modules):
        digest.update(as_bytes(tensor))
    return digest.hexdigest()[:16]


def tensors(modules: Sequence[nn.Module]) -> list[Tensor]:
    """`net.parameters()` and then `net.buffers()`."""
    found: list[Tensor | None] = [t for module in modules for t in module._parameters.values()]
    found += [t for module in modules for t in module._buffers.values()]
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())


def _mark(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    try:
        return id(value), value.data_ptr(), value._version
    except (RuntimeError, AttributeError):  # made in inference mode, sparse, or packed
        return id(value)


def _first_bytes(tensor: Tensor) -> Tensor:
    stored = tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()
    count = max(0, min(_GLIMPSED, tensor.numel(), int(stored)))
    return tensor.detach().as_strided([count], [1]).view(torch.uint8)


def as_bytes(tensor: Tensor) -> memoryview:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    flat = tensor.cpu().contiguous().as_strided([tensor.numel()], [1])  # one element has any stride
    return flat.view(torch.uint8).numpy().data
