"""A fitted detector as one safetensors file: its arrays, and the rest of its state as JSON."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from oodpaper.classifier.basis import Basis
from oodpaper.classifier.outputs import Head, Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.scoring.calibration import Calibration
from oodpaper.scoring.fitted_to import FittedTo
from oodpaper.scoring.scorable import Scorable
from oodpaper.scoring.seen import Seen
from oodpaper.system.storage import write_bytes
from oodpaper.system.user_code import is_from_package
from oodpaper.version import __version__

FORMAT = 3
SEQUENCES = {"list": list, "tuple": tuple, "set": set}
RECORDS = {kind.__name__: kind for kind in (Calibration, FittedTo, Basis, Seen)}


def save_detector(detector: Scorable, path: str | os.PathLike[str]) -> None:
    model = detector.model
    tensors: dict[str, Tensor] = {}
    header = {
        "format": FORMAT,
        "version": __version__,
        "model": model and model.description(),
        "detector": _encode(detector, type(detector).__name__, tensors, model),
    }
    apart = {k: t.cpu().clone(memory_format=torch.contiguous_format) for k, t in tensors.items()}
    content = safetensors.torch.save(apart, {"oodpaper": json.dumps(header)})
    write_bytes(Path(path).expanduser(), content)


def saved_size(detector: Scorable) -> int:
    """The file's bytes but for its header, without the memory and the disk that writing takes."""
    tensors: dict[str, Tensor] = {}
    state = _encode(detector, type(detector).__name__, tensors, detector.model)
    return len(json.dumps(state)) + sum(tensor.nbytes for tensor in tensors.values())


def _encode(value: Any, where: str, tensors: dict[str, Tensor], model: Classifier | None) -> Any:
    """JSON's own scalars, or `{kind: content}`. `where` is the attribute's path, for errors."""

    def inner(item: Any, step: str) -> Any:
        return _encode(item, where + step, tensors, model)

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if value is model:
        return {"model": None}
    if isinstance(value, Tensor) and value.layout == torch.strided and value.itemsize <= 8:
        key = str(len(tensors))
        tensors[key] = value.detach()
        return {"tensor": key}
    if isinstance(value, np.generic):
        return {"scalar": inner(np.asarray(value), "")}
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return {"array": inner(torch.from_numpy(value.copy()), "")}
    if kind is np.ndarray and value.dtype.kind == "U":
        return {"strings": value.tolist()}
    if kind in SEQUENCES.values() or kind is Head:
        return {kind.__name__: [inner(item, f"[{i}]") for i, item in enumerate(value)]}
    if kind is dict:
        return {"dict": [[inner(k, ""), inner(item, f"[{k!r}]")] for k, item in value.items()]}
    if kind is Outputs:
        return {"Outputs": inner(value.known() | {"labels": value.labels, "head": value.head}, "")}
    if kind in RECORDS.values():
        return {kind.__name__: inner(vars(value.blurred() if kind is Seen else value), "")}
    if isinstance(value, Scorable):
        state = {name: inner(item, f".{name}") for name, item in vars(value).items()}
        return {"Detector": [class_name(kind), state]}
    raise TypeError(
        f"{where} cannot be saved, because it is a {kind.__name__}. Keep a detector's state in "
        "numbers, strings, tensors, NumPy arrays, detectors, and lists, tuples or dicts of those."
    )


def class_name(kind: type) -> str:
    """The prefix keeps a user's `KNN` from being taken for ours."""
    return "oodpaper." * is_from_package(kind) + kind.__name__
