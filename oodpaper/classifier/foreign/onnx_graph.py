"""Walking an ONNX graph, and running parts of it."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from oodpaper.classifier.foreign.base import library
from oodpaper.classifier.foreign.signs import Step

Node = Any  # onnx.NodeProto, whose library is optional

ROUNDING = {"QuantizeLinear", "DequantizeLinear"}
_KEEPING = {"Identity", "Dropout", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", *ROUNDING}
_STEPS = {
    **dict.fromkeys([*_KEEPING, "Transpose", "Gather", "Slice"], Step.PASSIVE),
    **dict.fromkeys(["BatchNormalization", "Add", "Mul", "Div"], Step.PASSIVE),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"], Step.POOLING),
    **dict.fromkeys(["Relu", "LeakyRelu", "Elu", "Tanh"], Step.ACTIVATION),
    **dict.fromkeys(["Gemm", "QGemm", "MatMul", "MatMulInteger"], Step.DENSE),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization", "LpNormalization"], Step.HIDDEN),
    **dict.fromkeys(["Gelu", "HardSwish", "Swish", "Mish"], Step.HIDDEN),
    "Clip": Step.BODY,
}
#: Where a node that makes 8-bit numbers has their scale, which their zero follows.
_SCALE_OF_OUTPUT = {
    "QuantizeLinear": 1,
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QLinearAdd": 6,
    "QGemm": 7,
}


class Graph:
    """Tensors are known by their names, and the nodes are in the order that they run."""

    def __init__(self, model: Any) -> None:
        self.onnx, self.runtime = library("onnx", "onnx"), library("onnxruntime", "onnx")
        if model.functions:
            model = library("onnx.inliner", "onnx").inline_local_functions(model)
        self.model, self.nodes = model, _in_order(model.graph.node)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [given for given in model.graph.input if given.name not in self.stored]
        self.makers = {name: node for node in self.nodes for name in node.output}
        #: The tensors that depend on the pixels, and those that depend on at least their shape.
        self.carrying = {given.name for given in self.inputs}
        self.varying = set(self.carrying)
        for node in self.nodes:
            if self.varying.intersection(read := _read_by(node)):
                self.varying.update(filter(None, node.output))
            if self.carrying.intersection(read) and node.op_type not in ("Shape", "Size"):
                self.carrying.update(filter(None, node.output))

    def session(self, outputs: Sequence[str]) -> Any:
        """A runtime for the part of the graph that makes these tensors."""
        helper, nodes = self.onnx.helper, self.leading_to(outputs)
        read = {*outputs, *(name for node in nodes for name in _read_by(node))}
        declared = {output.name: output for output in self.model.graph.output}
        graph = helper.make_graph(
            nodes,
            "part",
            [given for given in self.inputs if given.name in read],
            [
                declared.get(n, helper.make_empty_tensor_value_info(n))
                for n in dict.fromkeys(outputs)
            ],
            [tensor for name, tensor in self.stored.items() if name in read],
            value_info=[known for known in self.model.graph.value_info if known.name in read],
            sparse_initializer=self.model.graph.sparse_initializer,
        )
        version = max(self.model.ir_version, 4)  # before 4, weights had to be listed as inputs
        part = helper.make_model(graph, ir_version=version, opset_imports=self.model.opset_import)
        options = self.runtime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need not be printed as well
        providers = ["CPUExecutionProvider"]
        return self.runtime.InferenceSession(part.SerializeToString(), options, providers)

    def constant(self, name: str) -> np.ndarray:
        if name in self.stored:
            return self.onnx.numpy_helper.to_array(self.stored[name])
        return self.session([name]).run(None, {})[0]

    def option(self, node: Node, name: str, default: Any = None) -> Any:
        found = (self.onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
        return next(found, default)

    def leading_to(self, names: Sequence[str], start: str = "") -> list[Node]:
        """The nodes that these tensors need, if the tensor `start` is at hand."""
        needed, found = set(names) - {start}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                found.append(node)
                needed.update(set(_read_by(node)) - {start})
        return found[::-1]

    def products(self, names: Sequence[str]) -> list[Node]:
        """The convolutions and matrix products between the pixels and these tensors."""
        return [n for n in self.leading_to(names) if _is_product(n) and self.carried(n)]

    def carried(self, node: Node) -> list[str]:
        return [name for name in node.input if name in self.carrying]

    def real_input(self, node: Node) -> str:
        """What a node reads of the pixels, as real numbers even if it reads 8-bit ones."""
        name = self.carried(node)[0]
        if node.op_type.startswith("QLinear") or node.op_type == "QGemm":
            return self._dequantised(name, node.input[1:3])
        return self.real(name)

    def real(self, name: str) -> str:
        maker = self.makers.get(name)
        if maker and maker.op_type == "DynamicQuantizeLinear":
            return self._dequantised(name, maker.output[1:])
        if maker and (place := _SCALE_OF_OUTPUT.get(maker.op_type)) and maker.input[place:]:
            return self._dequantised(name, maker.input[place : place + 2])
        return name

    def to_read(self, output: str) -> str:
        """What is read in place of one of the graph's outputs.

        A last softmax or sigmoid is left out, since its result may be rounded past use. So is a
        step that moves a map's channels last.
        """
        node = self.makers.get(output)
        while node and node.op_type in _KEEPING:
            node = self.makers.get(node.input[0])
        if node and node.op_type.removeprefix("QLinear") in ("Softmax", "Sigmoid"):
            return self.real_input(node)
        if node and node.output[0] == output and self.option(node, "perm") == [0, 2, 3, 1]:
            return node.input[0]
        return self.real(output)

    def steps_back(self, name: str) -> Iterator[Step]:
        """From a tensor towards the input, until branches join."""
        while (node := self.makers.get(name)) and (carried := self.carried(node)):
            kind = node.op_type.removeprefix("QLinear")
            if len(carried) > 1:
                if kind == "Div" and self._is_length_of(*carried):
                    yield Step.HIDDEN
                yield Step.BODY if kind in ("Add", "Mul", "Concat") else Step.OTHER
                return
            if kind == "ReduceMean":  # over one axis, it may average an ensemble's logits
                axes = self.constant(node.input[1]) if node.input[1:] else self.option(node, "axes")
                yield Step.POOLING if np.size(axes) > 1 else Step.PASSIVE
            elif kind == "Conv" and np.shape(self.constant(node.input[1]))[2:] > (1, 1):
                yield Step.FILTER
            else:
                yield _STEPS.get(kind, Step.OTHER)
            name = carried[0]

    def _is_length_of(self, vector: str, divisor: str) -> bool:
        between = self.leading_to([divisor], start=vector)
        has_root = any(node.op_type in ("Sqrt", "ReduceL2") for node in between)
        return has_root and not any(map(_is_product, between))

    def _dequantised(self, name: str, scale_and_zero: Sequence[str]) -> str:
        if (real := f"{name} dequantised") not in self.makers:
            node = self.onnx.helper.make_node("DequantizeLinear", [name, *scale_and_zero], [real])
            self.nodes.append(node)
            self.makers[real] = node
            self.carrying.add(real)
            self.varying.add(real)
        return real


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """The runtime takes them in any order, and its converter to float16 leaves them unsorted."""
    places = {name: i for i, node in enumerate(nodes) for name in node.output}
    needs = {i: [places[n] for n in _read_by(node) if n in places] for i, node in enumerate(nodes)}
    return [nodes[i] for i in TopologicalSorter(needs).static_order()]


def _is_product(node: Node) -> bool:
    return any(word in node.op_type for word in ("Conv", "Gemm", "MatMul", "Einsum"))


def _read_by(node: Node) -> list[str]:
    """The branches of an `If` or a `Loop` read tensors that it does not list."""
    inner = (name for option in node.attribute for n in option.g.node for name in _read_by(n))
    return [*filter(None, node.input), *inner]
