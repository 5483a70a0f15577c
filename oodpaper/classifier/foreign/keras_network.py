"""A Keras 3 model, run on its torch backend."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.classifier.foreign.base import Foreign, Shape, library
from oodpaper.classifier.foreign.signs import Step, has_no_head

#: By the name of a layer's class, of an operation's, or of an activation function.
_STEPS = {
    **dict.fromkeys(["Flatten", "Reshape", "GetItem", "Dropout", "Identity"], Step.PASSIVE),
    **dict.fromkeys(["BatchNormalization", "Activation", "linear"], Step.PASSIVE),
    **dict.fromkeys(["ReLU", "LeakyReLU", "relu", "leaky_relu", "elu", "tanh"], Step.ACTIVATION),
    **dict.fromkeys(["LayerNormalization", "UnitNormalization", "Normalize"], Step.HIDDEN),
    **dict.fromkeys(["gelu", "silu", "hard_silu", "mish"], Step.HIDDEN),
    **dict.fromkeys(["Add", "Concatenate", "relu6"], Step.BODY),
    "Dense": Step.DENSE,
}


class _Reached(BaseException):
    """Ends a pass early. Keras would rewrite an `Exception`."""


class KerasNetwork(Foreign):
    def __init__(self, model: Any) -> None:
        keras = library("keras", "keras")
        if keras.backend.backend() != "torch":
            raise ValueError(
                f"Keras runs on {keras.backend.backend()}, and oodpaper needs it on torch: set "
                "KERAS_BACKEND=torch before importing keras. A saved model loads on any backend."
            )
        model = _load(model, keras) if isinstance(model, Path) else model
        if not model.built:
            raise ValueError("the Keras model is not built; call it once, or load its weights")
        if inputs := getattr(model, "inputs", None):
            super().__init__([given.shape for given in inputs], inputs[0].dtype)
        else:
            super().__init__([_shape_of_subclass(model)], "float32")
        # Keras's own parameters include random seeds and metrics, which no fingerprint should.
        self.weights = nn.ParameterList([weight.value for weight in model.weights])
        layers = {layer.name: layer for layer in model._flatten_layers(include_self=False)}
        vars(self).update(model=model, foreign_layers=layers)
        outputs = getattr(model, "outputs", None) or []
        self.record = self._read_record(len(outputs) == 1 and has_no_head(_last_steps(outputs[0])))

    def forward(self, images: Tensor) -> Any:
        with library("keras", "keras").device(str(images.device)):
            made = self.model(self.arranged(images), training=False)  # type: ignore[operator]
        is_map = isinstance(made, Tensor) and made.ndim == 4
        return made.movedim(3, 1) if is_map and self.has_channels_last else made

    def _before_learning(self, images: Tensor) -> list[np.ndarray]:
        seen: list[np.ndarray] = []
        thread = threading.get_ident()

        def note(layer: Any, given: tuple) -> None:
            if threading.get_ident() == thread:  # the model may be serving in another
                seen.extend(v.cpu().double().numpy() for v in given[:1] if isinstance(v, Tensor))
                if layer._trainable_variables or hasattr(type(layer), "kernel"):
                    raise _Reached

        with ExitStack() as undo, torch.no_grad(), suppress(_Reached):
            for layer in vars(self)["foreign_layers"].values():
                undo.enter_context(layer.register_forward_pre_hook(note))
            with suppress(Exception):  # a model of a free size may not take this one
                self(images.to(next(self.parameters(), images).device))
        return seen


def _load(path: Path, keras: Any) -> Any:
    try:
        return keras.saving.load_model(path, compile=False)
    except Exception as error:  # zipfile, h5py and Keras each raise their own kinds
        cause = str(error).strip().split("\n")[0][:300].rstrip(". ")
        if "No model config" in cause:
            cause = "it holds only weights"
        raise ValueError(
            f"{path} cannot be loaded as a Keras model: {cause}. Build or load the model in your "
            "own code and pass that, or on the command line name the function that does."
        ) from error


def _shape_of_subclass(model: Any) -> Shape:
    """It has no `inputs`. The batch that it was built with shows its channels, but not its size."""
    built: Any = (model.get_build_config() or {}).get("input_shape") or ()
    if len(built) == 3:
        return None, None, None
    if len(built) == 4 and built[1] in (1, 3) and built[3] not in (1, 3):
        return None, built[1], None, None
    return None, None, None, built[3] if len(built) == 4 else None


def _last_steps(output: Any) -> list[Step]:
    is_map = len(output.shape) == 4  # which is averaged, if it is the features
    return [Step.POOLING] * is_map + list(_steps_back(output))


def _steps_back(tensor: Any) -> Iterator[Step]:
    """From a symbolic tensor towards the input, through nested models, until branches join."""
    operation, call, place = tensor._keras_history
    name, given = type(operation).__name__, operation._inbound_nodes[call].input_tensors
    if getattr(operation, "outputs", None):
        yield from _steps_back(operation.outputs[place])
        return
    if activation := getattr(operation, "activation", None):
        yield _STEPS.get(getattr(activation, "__name__", ""), Step.OTHER)
    if name.endswith("Pooling2D"):
        yield Step.POOLING
    elif max(getattr(operation, "kernel_size", [1])) > 1:
        yield Step.FILTER
    else:
        is_clip = name == "ReLU" and operation.max_value
        yield Step.BODY if is_clip else _STEPS.get(name, Step.OTHER)
    if len(given) == 1:
        yield from _steps_back(given[0])
