"""An ONNX file, run by onnxruntime on the CPU."""

import hashlib
import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodpaper.classifier.foreign.base import Foreign, Shape, as_sides, library
from oodpaper.classifier.foreign.onnx_graph import Graph
from oodpaper.classifier.foreign.onnx_head import heads_of
from oodpaper.classifier.foreign.signs import has_no_head


class OnnxNetwork(Foreign):
    def __init__(self, path: Path) -> None:
        onnx, _ = library("onnx", "onnx"), library("onnxruntime", "onnx")
        try:
            model = onnx.load(path)
            graph, identity = Graph(model), _identity(model, onnx)
            outputs = [output.name for output in model.graph.output]
            if not outputs:
                raise ValueError("it has no outputs")
            returned = list(dict.fromkeys(map(graph.to_read, outputs)))
            is_headless = all(has_no_head(graph.steps_back(output)) for output in outputs)
            heads = [] if is_headless else heads_of(graph, returned)
            session = graph.session([*returned, *(n for h in heads for n in (h.given, h.made))])
            kind = graph.inputs[0].type.tensor_type.elem_type
            number_type = onnx.helper.tensor_dtype_to_np_dtype(kind).name
        except Exception as error:  # protobuf, onnx and onnxruntime each raise their own kinds
            raise ValueError(f"{path} cannot be run as an ONNX model: {_cause(error)}") from error
        first = graph.products(returned)[:1]
        shapes = [_shape(graph, given, first, number_type) for given in graph.inputs]
        super().__init__(shapes, number_type)
        self.path, self.session, self.returned = path, session, returned
        self.register_buffer("identity", identity)
        # The heads are no submodules, which the fingerprint would hash.
        layers = {f"head{i or ''}": head for i, head in enumerate(heads)}
        inputs = {f"{name}.input": head.input for name, head in layers.items()}
        vars(self).update(heads=heads, foreign_layers=layers | inputs)
        # Dynamic quantising takes its scale from the whole batch, so each image runs alone.
        self.runs_alone = any(node.op_type.startswith("DynamicQuant") for node in graph.nodes)
        early = graph.leading_to([graph.real_input(node) for node in first])
        names = [node.output[0] for node in early if node.output[0] in graph.carrying]
        self._first_steps = graph.session(names) if names else None
        self.record = self._read_record(is_headless)
        self._first_steps = None

    def forward(self, images: Tensor) -> list[Tensor]:
        given = self.arranged(images).detach().cpu().numpy().astype(self.number_type)
        try:
            arrays = self._run(given)
        except Exception as error:  # onnxruntime has a kind for each cause
            raise ValueError(
                f"{self.path} cannot run on images of C x H x W = {as_sides(images.shape[1:])}: "
                f"{_cause(error)}. If it takes other images, set the model's `size` or `channels`."
            ) from error
        tensors = {name: torch.from_numpy(a).to(images.device) for name, a in arrays.items()}
        for head in vars(self)["heads"]:
            if {head.given, head.made} <= tensors.keys():
                head.to(images.device).show(tensors)
        return [tensors[name] for name in self.returned if name in tensors]

    def _run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        step = 1 if self.runs_alone else self.batch or len(images)
        try:
            runs = [self._run_once(images[i : i + step]) for i in range(0, len(images), step)]
        except Exception:
            if step == 1 or self.batch:
                raise
            runs = []
        if step > 1 and not (runs and runs[0].keys() >= set(self.returned)):
            # A file may declare a free batch, and yet reshape to the one image it was traced on.
            runs = [self._run_once(image[None]) for image in images]
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

    def _run_once(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """The tensors of numbers that have a row per image."""
        size = self.batch or len(images)  # a fixed batch is filled up with repeats
        results = _run(self.session, np.resize(images, (size, *images.shape[1:])))
        return {
            output.name: (a if a.shape[:1] == (size,) else a[None])[: len(images)]
            for output, a in zip(self.session.get_outputs(), results, strict=True)
            if isinstance(a, np.ndarray) and a.dtype != object and size in (1, *a.shape[:1])
        }

    def _before_learning(self, images: Tensor) -> list[np.ndarray]:
        with suppress(Exception):  # a model of a free size may not take this one
            made = _run(self._first_steps, self.arranged(images).numpy().astype(self.number_type))
            return [values for values in made if values.dtype.kind == "f" and values.ndim > 1]
        return []


def _run(session: Any, images: np.ndarray) -> list[Any]:
    return session.run(None, {session.get_inputs()[0].name: images})


def _shape(graph: Graph, given: Any, first: list[Any], number_type: str) -> Shape:
    """An input's shape. A free channel axis is settled by what the first product accepts."""
    shape = [max(side.dim_value, 0) or None for side in given.type.tensor_type.shape.dim]
    shape = shape or [None] * 4
    if len(shape) == 4 and first and not {shape[1], shape[3]} & {1, 3}:
        session = graph.session(first[0].output[:1])
        for channels, axis in itertools.product([3, 1], [i for i in (1, 3) if not shape[i]]):
            tried = [*shape[:axis], channels, *shape[axis + 1 :]]
            with suppress(Exception):
                sides = [tried[0] or 1, *(side or 64 for side in tried[1:])]
                _run(session, np.zeros(sides, number_type))
                return tried
    return [None, 3, None, None] if shape[1:] == [None] * 3 else shape


def _cause(error: Exception) -> str:
    """The runtime's message, without its codes and the places in its C++ source."""
    words = " ".join(str(error).split()).split("Status Message: ")[-1]
    noise = r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*? was false\. |\S+\.(cc|h):\d+ "
    return re.sub(noise, "", words).rstrip(". ")


def _identity(model: Any, onnx: Any) -> Tensor:
    """The bytes that the fingerprint hashes. Saved detectors hold it, so they must not change.

    They are the last stored matrix with its bias, and a hash of the file in which that matrix's
    input is one more output.
    """
    graph, parts = model.graph, []
    stored = {tensor.name: tensor for tensor in graph.initializer}
    count = len(graph.output)
    for node in reversed(graph.node):
        if node.op_type in ("Gemm", "MatMul", "Conv") and node.input[1] in stored:
            weight = onnx.numpy_helper.to_array(stored[node.input[1]])
            if weight.ndim == 2 or node.op_type == "Conv" and weight.shape[2:] == (1, 1):
                is_turned = any(option.name == "transB" and option.i for option in node.attribute)
                sums = [n for n in graph.node if n.op_type == "Add" and node.output[0] in n.input]
                terms = [*node.input[2:], *(name for n in sums for name in n.input)]
                bias = [onnx.numpy_helper.to_array(stored[t]) for t in terms if t in stored][:1]
                parts = [weight if is_turned or weight.ndim > 2 else weight.T, *bias]
                graph.output.add().name = node.input[0]
                break
    digest = np.array(list(hashlib.sha256(model.SerializeToString()).digest()), np.int64)
    del graph.output[count:]
    content = b"".join([*(part.astype(np.float32).tobytes() for part in parts), digest.tobytes()])
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
