"""A user's model as a module, and what its own library says about how to feed and read it."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from oodpaper.classifier.foreign import MODEL_SUFFIXES, Foreign, as_network
from oodpaper.networks.timm_models import timm_outputs, timm_preprocessing
from oodpaper.networks.transformers_models import (
    is_transformers_model,
    load_transformers_model,
    transformers_record,
)

_GEOMETRY = {"size", "crop", "interpolation", "floor_crop"}


def network_of(net: Any) -> nn.Module:
    if isinstance(net, str | os.PathLike) and Path(net).suffix.lower() not in MODEL_SUFFIXES:
        if Path(net).expanduser().is_file():
            raise TypeError(
                f"{net} is no {', '.join(MODEL_SUFFIXES)} file. If it holds PyTorch weights, load "
                "them into their network, and pass that."
            )
        return load_transformers_model(net)
    return as_network(net)


def recorded_arguments(net: nn.Module, stated: dict[str, Any]) -> dict[str, Any]:
    """The arguments of its `Classifier` that the network's record gives, beside the stated ones."""
    if isinstance(net, Foreign):
        return dict(net.record)  # whose size is the only one that it takes
    if isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return recorded_arguments(net.get_submodule("module"), stated)
    net = getattr(net, "_orig_mod", net)  # inside torch.compile
    record: dict[str, Any] = {}
    if is_transformers_model(net):
        record = transformers_record(net)
    elif hasattr(net, "pretrained_cfg"):
        record = timm_preprocessing(net) | timm_outputs(net)
    if (refusal := record.pop("refusal", None)) and not {"mean", "std"} <= stated.keys():
        raise ValueError(refusal)
    # Who states any of the preprocessing has trained the network, perhaps at another size.
    if stated.keys() & {"mean", "std", "size"}:
        return {name: value for name, value in record.items() if name not in _GEOMETRY}
    return record
