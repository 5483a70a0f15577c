"""Reading a network's tensors from a user's checkpoint, without running code from it."""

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


def state_for(net: nn.Module, path: Path, name: str) -> dict[str, Tensor]:
    """The network's tensors, wherever a checkpoint, DataParallel or Lightning has nested them."""
    if not path.is_file():
        raise FileNotFoundError(f"{name}: there is no file {path}")
    found, wanted = dict(_tensors(_read_checkpoint(path, name))), list(net.state_dict())
    if not found:
        raise ValueError(f"{name} {path} holds no state dict. {_HOW_TO_SAVE}")
    starts = {key.removesuffix(end) for key in found for end in wanted[:1] if key.endswith(end)}
    fitting = sorted(s for s in starts if all(s + key in found for key in wanted))
    if len(fitting) > 1:
        raise ValueError(
            f"{name} {path} holds the network more than once, under {' and '.join(fitting)}; "
            "save the one that you mean in a file of its own"
        )
    start = fitting[0] if fitting else ""
    return {key.removeprefix(start): found[key] for key in found if key.startswith(start)}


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

    __setstate__ = __init__


class _BlankDict:
    def __new__(cls, *ignored: Any) -> Any:
        return OrderedDict()  # the reader sets items only in the kinds of dict that it knows


def _tensors(content: Any, where: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield where.removesuffix("."), content
    elif isinstance(content, Mapping):
        for key, item in content.items():
            yield from _tensors(item, f"{where}{key}.")
