"""Keras and ONNX models, as modules that take N x C x H x W images."""

import hashlib
import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.classifier.hooks import average

MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".onnx")


class Foreign(nn.Module):
    """`shapes` are those of the model's inputs, with None for a side that may vary."""

    takes_bytes: bool  # the model itself shows that it wants pixels from 0 to 255

    def __init__(self, shapes: Sequence[Sequence[int | None]]) -> None:
        super().__init__()
        if len(shapes) != 1 or len(shapes[0]) not in (3, 4):
            raise ValueError(
                f"the model must take one batch of images, but takes the shapes {list(shapes)}. "
                "For other inputs, pass its arrays as Outputs(features, logits)."
            )
        self.batch, *sides = shapes[0]
        self.is_flat = len(sides) == 2  # grey images without a channel axis
        self.has_channels_last = self.is_flat or sides[-1] in (1, 3) or sides[0] not in (1, 3)
        if not self.has_channels_last:
            sides = [*sides[1:], sides[0]]
        self.channels = 1 if self.is_flat else sides[2]
        self.size = None if None in sides[:2] else (sides[0], sides[1])

    @property
    def record(self) -> dict[str, Any]:
        """The arguments of `Classifier` that the model itself shows."""
        shown = {key: v for key, v in [("size", self.size), ("channels", self.channels)] if v}
        return shown | ({"mean": 0.0, "std": 1 / 255} if self.takes_bytes else {})

    def arranged(self, images: Tensor) -> Tensor:
        images = images.permute(0, 2, 3, 1) if self.has_channels_last else images
        return images.squeeze(3) if self.is_flat else images


class KerasNetwork(Foreign):
    def __init__(self, model: Any) -> None:
        keras = _library("keras", "keras")
        if keras.backend.backend() != "torch":
            raise ValueError(
                f"Keras runs on {keras.backend.backend()}, and oodpaper needs it on torch: set "
                "KERAS_BACKEND=torch before importing keras. A saved model loads on any backend."
            )
        if isinstance(model, Path):
            try:
                model = keras.saving.load_model(model, compile=False)
            except Exception as error:  # zipfile, h5py and Keras each raise their own kinds
                raise ValueError(f"{model} cannot be loaded as a Keras model: {error}") from error
        if not model.built:
            raise ValueError("the Keras model is not built; call it once, or load its weights")
        inputs = getattr(model, "inputs", None)  # a subclassed model does not know its own
        super().__init__([given.shape for given in inputs] if inputs else [(None,) * 4])
        # Keras's own parameters include random seeds and metrics, which no fingerprint should.
        self.weights = nn.ParameterList([weight.value for weight in model.weights])
        layers = {layer.name: layer for layer in model._flatten_layers(include_self=False)}
        vars(self).update(model=model, foreign_layers=layers)
        rescalings = [v for v in layers.values() if isinstance(v, keras.layers.Rescaling)]
        self.takes_bytes = any(np.max(layer.scale) < 0.01 for layer in rescalings)

    def forward(self, images: Tensor) -> Any:
        with _library("keras", "keras").device(str(images.device)):
            return self.model(self.arranged(images), training=False)  # type: ignore[operator]


class OnnxNetwork(Foreign):
    """The graph's last linear node is mirrored by `head`, which is then proved like any other."""

    def __init__(self, path: Path) -> None:
        onnx, runtime = _library("onnx", "onnx"), _library("onnxruntime", "onnx")
        try:
            model = onnx.load(path)
            returned, linear = len(model.graph.output), _last_linear(model.graph, onnx)
            if linear:
                model.graph.output.add().name = linear[0]
            content = model.SerializeToString()
            session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        except Exception as error:  # protobuf, onnx and onnxruntime each raise their own kinds
            raise ValueError(f"{path} cannot be run as an ONNX model: {error}") from error
        inputs = session.get_inputs()
        super().__init__([[n if isinstance(n, int) else None for n in i.shape] for i in inputs])
        given = next(value for value in model.graph.input if value.name == inputs[0].name)
        self.number_type = onnx.helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)
        self.takes_bytes = self.number_type == np.uint8
        self.session, self.returned = session, returned
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(content).digest())))
        self.head = _as_linear(*linear[1:]) if linear else None
        self.head_is_a_convolution = linear and linear[1].ndim == 4

    def forward(self, images: Tensor) -> list[Tensor]:
        given, name = (
            self.arranged(images).detach().cpu().numpy(),
            self.session.get_inputs()[0].name,
        )
        given = (given.round() if self.takes_bytes else given).astype(self.number_type)
        size = self.batch or len(given)  # a fixed batch is filled up with repeats
        runs = [
            self.session.run(
                None, {name: np.resize(given[start:][:size], (size, *given.shape[1:]))}
            )
            for start in range(0, len(given), size)
        ]
        results = [np.concatenate(parts)[: len(given)] for parts in zip(*runs, strict=True)]
        tensors = [torch.from_numpy(result).to(images.device) for result in results]
        if self.head:
            features = average(tensors[-1]) if self.head_is_a_convolution else tensors[-1]
            self.head(features.to(self.head.weight))
        return tensors[: self.returned]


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


def _last_linear(graph: Any, onnx: Any) -> tuple[str, np.ndarray, np.ndarray | None] | None:
    """The name of its input, its weight as classes x features, and its bias."""
    constants = {constant.name: constant for constant in graph.initializer}
    for node in reversed(graph.node):
        if node.op_type in ("Gemm", "MatMul", "Conv") and node.input[1] in constants:
            weight = onnx.numpy_helper.to_array(constants[node.input[1]])
            is_turned = any(option.name == "transB" and option.i for option in node.attribute)
            sums = [n for n in graph.node if n.op_type == "Add" and node.output[0] in n.input]
            terms = [*node.input[2:], *(name for n in sums for name in n.input)]
            biases = [onnx.numpy_helper.to_array(constants[t]) for t in terms if t in constants]
            if node.op_type == "Conv" and weight.shape[2:] == (1, 1):
                return node.input[0], weight, next(iter(biases), None)
            if weight.ndim == 2:
                return node.input[0], weight if is_turned else weight.T, next(iter(biases), None)
    return None


def _as_linear(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), bias=bias is not None, device="meta")
    linear.weight = nn.Parameter(torch.tensor(weight).float().flatten(1), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(torch.tensor(bias).float().flatten(), requires_grad=False)
    return linear


def _library(name: str, extra: str) -> Any:
    os.environ.setdefault("KERAS_BACKEND", "torch")  # which Keras reads when it is first imported
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f'this model needs {name}: pip install "oodpaper[{extra}]"') from error
