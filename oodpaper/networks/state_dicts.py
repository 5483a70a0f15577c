"""Reading a network's tensors from a user's checkpoint, without running code from it."""

import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from oodpaper.system.storage import check_not_a_pointer

_HOW_TO_SAVE = "Write it with torch.save(net.state_dict(), path), or as .safetensors."
# What old checkpoints often hold. PyTorch cannot list that for a file from before its version 1.6.
_OLD_EXTRAS = [
    "argparse.Namespace",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
    "pathlib.PosixPath",
]
# What DataParallel, torch.compile and activation checkpointing put into a key, at any depth.
_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module"}
_AVERAGES = ("state_dict_ema", "model_ema")  # the keys that timm prefers
_STEP_COUNT = "num_batches_tracked"  # which no output depends on


class Checkpoint:
    """A file of weights, which errors call `name`."""

    def __init__(self, path: Path, name: str) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{name}: there is no file {path}")
        content, self.name = _read_checkpoint(path, name), f"{name} {path}"
        self._entries = dict(_entries(content))
        if not any(isinstance(entry, Tensor) for entry in self._entries.values()):
            raise ValueError(f"{self.name} holds no state dict. {_HOW_TO_SAVE}")
        args = content.get("args") if isinstance(content, Mapping) else None
        #: The options of the script that trained it, if it saved them.
        self.args = dict(args if isinstance(args, Mapping) else getattr(args, "__dict__", {}))

    def state_for(self, net: nn.Module) -> dict[str, Tensor]:
        """The network's tensors, wherever a checkpoint or a wrapper has nested them."""
        own: Any = net.state_dict(keep_vars=True)
        saved = {key: entry for key, entry in self._entries.items() if isinstance(entry, Tensor)}
        wrappers = _WRAPPERS
        if any(
            len({_without(_WRAPPERS, key) for key in keys}) < len(keys) for keys in (own, saved)
        ):
            wrappers = set()  # they tell two tensors apart
        found = {_without(wrappers, key): entry for key, entry in self._entries.items()}
        names: dict[int, list[str]] = {}  # of tied weights, safetensors keeps only one
        for key, tensor in own.items():
            names.setdefault(id(tensor), []).append(_without(wrappers, key))
        needed = [tied for tied in names.values() if not tied[0].endswith(_STEP_COUNT)]
        start = self._start(found, needed)
        found = {key.removeprefix(start): found[key] for key in found if key.startswith(start)}

        modules = {_without(wrappers, f"{name}."): name for name, _ in net.named_modules()}
        state: Any = OrderedDict()
        for key, tensor in own.items():
            if tied := [n for n in [_without(wrappers, key), *names[id(tensor)]] if n in found]:
                state[key] = found[tied[0]]
            elif key.endswith(_STEP_COUNT):
                state[key] = tensor
        # Modules such as MNASNet read their tensors by the version that wrote them.
        versions = getattr(own, "_metadata", {}) if len(state) == len(own) else {}
        state._metadata = OrderedDict(versions)
        known = {name for tied in names.values() for name in tied} | {"n_averaged"}
        for key in sorted(found.keys() - known):
            parent, dot, last = key.rpartition(".")
            module = modules.get(parent + dot, parent)
            if isinstance(found[key], Tensor):
                state[f"{module}.{last}".lstrip(".")] = found[key]
            else:
                state._metadata[module] = versions.get(module, {}) | {"version": found[key]}
        return state

    def _start(self, found: Mapping[str, Any], needed: list[list[str]]) -> str:
        """What the network's keys start with."""
        ends = needed[0] if needed else []
        starts = {key.removesuffix(end) for key in found for end in ends if key.endswith(end)}
        fitting = sorted(s for s in starts if all(any(s + n in found for n in t) for t in needed))
        averages = [s for ema in _AVERAGES for s in fitting if s.startswith(f"{ema}.")]
        if len(fitting) > 1 and len(averages) == 1:
            warnings.warn(
                f"{self.name} also holds a moving average (EMA) of the weights, under "
                f"{averages[0].rstrip('.')}. The average is used, as timm does.",
                stacklevel=1,
            )
            return averages[0]
        if len(fitting) > 1:
            raise ValueError(
                f"{self.name} holds the network more than once, under {' and '.join(fitting)}; "
                "save the one that you mean in a file of its own"
            )
        # With no fit, the nearest lets `load_state_dict` name just the keys that differ.
        matches = {s: sum(s + tied[0] in found for tied in needed) for s in sorted(starts)}
        return fitting[0] if fitting else max(matches, key=matches.__getitem__, default="")


def _without(wrappers: set[str], key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in wrappers).lstrip(".")


def _read_checkpoint(path: Path, name: str) -> Any:
    """By PyTorch's restricted reader, with a blank in place of each object that it would refuse."""
    check_not_a_pointer(path)
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":  # safetensors' header, whatever the file's name
                return safetensors.torch.load_file(path)
            is_listed = zipfile.is_zipfile(file)
            names = get_unsafe_globals_in_checkpoint(path) if is_listed else _OLD_EXTRAS
            blanks = [(_BlankDict if n.lower().endswith("dict") else _Blank, n) for n in names]
            file.seek(0)
            with safe_globals(blanks):  # type: ignore[arg-type]
                return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # zip, pickle and safetensors each raise their own kinds
        raise ValueError(
            f"{name} {path} is cut short, or cannot be read without running code from it. "
            + _HOW_TO_SAVE
        ) from error


class _Blank:
    def __init__(self, *ignored: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _BlankDict:
    def __new__(cls, *ignored: Any) -> Any:
        return OrderedDict()  # the reader sets items only in the kinds of dict that it knows


def _entries(content: Any, where: str = "") -> Iterator[tuple[str, Tensor | int]]:
    """Each tensor, and the version of each module that wrote some, by its whole dotted name."""
    if isinstance(content, Tensor):
        yield where.removesuffix("."), content
    elif isinstance(content, Mapping):
        for module, notes in getattr(content, "_metadata", {}).items():
            if "version" in notes:
                yield where + f"{module}._version".lstrip("."), notes["version"]
        for key, item in content.items():
            yield from _entries(item, f"{where}{key}.")
