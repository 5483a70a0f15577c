"""Keras and ONNX models, as modules that take N x C x H x W images."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from oodpaper.classifier.foreign.base import Foreign
from oodpaper.classifier.foreign.keras_network import KerasNetwork
from oodpaper.classifier.foreign.onnx_network import OnnxNetwork

__all__ = ["MODEL_SUFFIXES", "Foreign", "as_network"]

MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".onnx")


def as_network(net: Any) -> nn.Module:
    if any(kind.__module__.startswith("keras.") for kind in type(net).__mro__):
        return KerasNetwork(net)
    if isinstance(net, str | os.PathLike):
        path = Path(net).expanduser()
        if (suffix := path.suffix.lower()) in MODEL_SUFFIXES:
            if not path.is_file():
                raise FileNotFoundError(f"there is no file {path}")
            return OnnxNetwork(path) if suffix == ".onnx" else KerasNetwork(path)
    if not isinstance(net, nn.Module):
        raise TypeError(
            "net must be a torch.nn.Module, a Keras model, or a .keras, .h5 or .onnx file; got "
            f"{type(net).__name__}. For another framework, pass its arrays as "
            "Outputs(features, logits)."
        )
    return net
