"""From `--model` and `--weights` to a network, and the preprocessing that it is known to want."""

import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from oodpaper.base.classifier import Classifier
from oodpaper.base.foreign import as_network
from oodpaper.base.probes import modules_of
from oodpaper.base.storage import check_not_a_pointer
from oodpaper.base.weights import Fingerprint
from oodpaper.cli import user_code

_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")
_HOW_TO_SAVE = "Write it with torch.save(net.state_dict(), path), or as .safetensors."
# What old checkpoints often hold. PyTorch cannot list that for a file from before its version 1.6.
_OLD_EXTRAS = [
    "argparse.Namespace",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
    "pathlib.PosixPath",
]


def load_model(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and arguments for its `Classifier`."""
    if (file := Path(name).expanduser()).suffix.lower() in (".keras", ".onnx"):
        if weights:
            raise ValueError(f"--model {name} holds its own weights; leave --weights out")
        check_not_a_pointer(file)
        return as_network(file), {}
    if ":" in name and not name.startswith(_TIMM_SOURCES):
        return _from_function(name, weights)
    if name.endswith(".py") or Path(name).is_file():
        raise ValueError(
            f"--model {name} is a file. Name a function that builds the network, as in "
            "--model model.py:build, and pass a file of weights as --weights."
        )
    return _from_timm(name.removeprefix("timm/"), weights)


def _from_function(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    function = user_code.find(name)

    def build() -> tuple[nn.Module, dict[str, Any]]:
        built = user_code.call(function, f"--model {name}")
        if isinstance(built, Classifier):
            return built.net, built.settings() | {"batch_size": built.chosen_batch_size}
        if not isinstance(built, nn.Module):
            raise ValueError(
                f"--model {name} must return a torch.nn.Module or a Classifier; "
                f"got {type(built).__name__}"
            )
        return built, _timm_preprocessing(built) if hasattr(built, "pretrained_cfg") else {}

    net, settings = build()
    if weights:
        _load(net, _state_for(net, weights), weights)
    elif len({Fingerprint()(modules_of(as_network(n))) for n in (net, build()[0])}) > 1:
        raise ValueError(f"--model {name} has other random weights at each call; pass --weights")
    return net, settings


def _from_timm(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    try:
        import timm
    except ImportError as error:
        raise ValueError(f"--model {name} is read as a timm name: pip install timm") from error
    try:
        net: Any = timm.create_model(name, pretrained=weights is None)
    except Exception as error:  # timm, the hub and its HTTP client each raise their own kinds
        raise ValueError(
            f"timm cannot load --model {name} ({error}). Give a name from timm.list_pretrained(), "
            "or your own function as module:function."
        ) from error
    if weights:
        state, head = _state_for(net, weights), net.pretrained_cfg.get("classifier")
        trained_head = state.get(f"{head if isinstance(head, str) else head and head[0]}.weight")
        if trained_head is not None and len(trained_head) != net.num_classes:
            net.reset_classifier(len(trained_head))
        _load(net, state, weights)
    if not net.num_classes:
        raise ValueError(f"--model {name} has no classifier, so it gives no logits; train one")
    return net, _timm_preprocessing(net)


def _timm_preprocessing(net: nn.Module) -> dict[str, Any]:
    from timm.data import resolve_model_data_config

    config = resolve_model_data_config(net)
    _, height, width = config["input_size"]
    is_cropped = height == width and config["crop_mode"] != "squash"
    return {
        "mean": config["mean"],
        "std": config["std"],
        "size": height if is_cropped else (height, width),
        "crop": min(1.0, config["crop_pct"]),
        "interpolation": "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
    }


def _state_for(net: nn.Module, path: Path) -> dict[str, Tensor]:
    """The network's tensors, wherever a checkpoint, DataParallel or Lightning has nested them."""
    if not path.is_file():
        raise FileNotFoundError(f"--weights: there is no file {path}")
    found, wanted = dict(_tensors(_read_checkpoint(path))), list(net.state_dict())
    if not found:
        raise ValueError(f"--weights {path} holds no state dict. {_HOW_TO_SAVE}")
    starts = {key.removesuffix(name) for key in found for name in wanted[:1] if key.endswith(name)}
    fitting = sorted(s for s in starts if all(s + name in found for name in wanted))
    if len(fitting) > 1:
        raise ValueError(
            f"--weights {path} holds the network more than once, under {' and '.join(fitting)}; "
            "save the one that you mean in a file of its own"
        )
    start = fitting[0] if fitting else ""
    return {key.removeprefix(start): found[key] for key in found if key.startswith(start)}


def _read_checkpoint(path: Path) -> Any:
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
            f"--weights {path} is cut short, or cannot be read without running code from it. "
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


def _load(net: nn.Module, state: dict[str, Tensor], path: Path) -> None:
    try:
        net.load_state_dict(state)
    except RuntimeError as error:
        causes = "; ".join(line.strip()[:200] for line in str(error).splitlines()[1:3])
        raise ValueError(f"--weights {path} does not fit --model: {causes}") from error
