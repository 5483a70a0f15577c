"""The last linear node of an ONNX graph, as a module that can be proved like any other head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.classifier.foreign.onnx_graph import ROUNDING, Graph, Node
from oodpaper.classifier.hooks import average

#: For each kind of node whose weights can be read, where its inputs have the weight and the bias.
_PLACES = {
    **dict.fromkeys(["Gemm", "MatMul", "Conv"], (1, 2)),
    **dict.fromkeys(["MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"], (1, 4)),
    **dict.fromkeys(["QLinearMatMul", "QLinearConv"], (3, 8)),
    "QGemm": (3, 6),
}


class OnnxHead(nn.Module):
    """It computes nothing: it is shown what the runtime's node was given and what that made.

    A kind of node whose weights cannot be read still gives its features, and has no `weight`.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__()
        self.input = nn.Identity()  # a `layer` to name, if the node is not proved to be the head
        after = _completion(graph, node)
        self.given, self.made = graph.real_input(node), graph.real([node, *after][-1].output[0])
        self.is_convolution = "Conv" in node.op_type
        #: Its weights give the logits only but for 8-bit rounding.
        self.is_quantised = node.op_type not in ("Gemm", "MatMul", "Conv") or any(
            step.op_type in ROUNDING for step in after
        )
        weight, bias = _affine(graph, node, after) or (None, None)
        self.weight, self.bias = _as_parameter(weight), _as_parameter(bias)
        self.in_features = None if weight is None else weight.shape[1]  # marks a possible head

    def forward(self, features: Tensor, made: Tensor) -> Tensor:
        return made

    def show(self, tensors: dict[str, Tensor]) -> None:
        given, made = (self._per_image(tensors[name]) for name in (self.given, self.made))
        self(self.input(given.float()), made)

    def _per_image(self, values: Tensor) -> Tensor:
        """A linear layer gives the same, whether positions are averaged before it or after."""
        return average(values if self.is_convolution else values.movedim(-1, 1))


def heads_of(graph: Graph, outputs: list[str]) -> list[OnnxHead]:
    """The last product on each path to an output, unless it is a convolution of several pixels."""
    last: dict[str, Node] = {}
    for output in outputs:
        products = graph.products([output])
        inner = {n.output[0] for n in graph.products([name for p in products for name in p.input])}
        last |= {node.output[0]: node for node in products if node.output[0] not in inner}
    return [OnnxHead(graph, node) for node in last.values() if _is_linear(graph, node)]


def _is_linear(graph: Graph, node: Node) -> bool:
    weight = node.input[_PLACES.get(node.op_type, (1,))[0]]
    if weight in graph.carrying:
        return False
    return "Conv" not in node.op_type or graph.constant(weight).shape[2:] == (1, 1)


def _completion(graph: Graph, node: Node) -> list[Node]:
    """The nodes after a product that belong to its layer: scales, a bias, and rounding."""
    found: list[Node] = []
    scaling = ["Cast", "Mul"] if "Integer" in node.op_type else []
    while len(readers := [n for n in graph.nodes if node.output[0] in n.input]) == 1:
        node = readers[0]
        if scaling[:1] == [node.op_type]:
            scaling.pop(0)
        elif node.op_type not in ROUNDING and not _is_bias(graph, node):
            break
        found.append(node)
    return found


def _is_bias(graph: Graph, node: Node) -> bool:
    is_sum = node.op_type in ("Add", "QLinearAdd")
    return is_sum and len(graph.varying.intersection(node.input)) == 1


def _affine(
    graph: Graph, node: Node, after: list[Node]
) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The weight as classes x features, and the bias, in real numbers."""

    def read(node: Node, place: int) -> Any:
        name = "".join(node.input[place : place + 1])
        return graph.constant(name).astype(np.float64) if name else np.zeros(1)

    if not (places := _PLACES.get(node.op_type)) or node.input[places[0]] in graph.varying:
        return None
    weight, bias = read(node, places[0]), read(node, places[1]).ravel()
    if "Conv" in node.op_type:
        weight = weight[:, :, 0, 0]
    elif weight.ndim != 2:
        return None
    elif not graph.option(node, "transB"):
        weight = weight.T
    if node.op_type.startswith("Q"):
        weight = (weight - read(node, 5).reshape(-1, 1)) * read(node, 4).reshape(-1, 1)
        bias = bias * read(node, 1) * read(node, 4).ravel()
    elif node.op_type == "DynamicQuantizeMatMul":
        weight = (weight - read(node, 3).reshape(-1, 1)) * read(node, 2).reshape(-1, 1)
    elif "Integer" in node.op_type:  # a later Mul has the image's scale times the weight's
        factors = [graph.makers.get(name) for step in after[1:2] for name in step.input]
        scales = [s for f in factors if f for s in f.input if s not in graph.varying]
        if len(scales) != 1:
            return None
        weight = (weight - read(node, 3).reshape(-1, 1)) * graph.constant(scales[0]).reshape(-1, 1)
    weight, bias = weight * graph.option(node, "alpha", 1), bias * graph.option(node, "beta", 1)
    for step in filter(lambda step: _is_bias(graph, step), after):
        if step.op_type == "Add":
            term = read(step, int(step.input[0] in graph.varying))
        else:
            place = 3 * (step.input[0] in graph.varying)
            term = (read(step, place) - read(step, place + 2)) * read(step, place + 1)
        if term.size not in (1, len(weight)):
            return None
        bias = bias + term.ravel()
    return weight, np.broadcast_to(bias, len(weight)) if bias.any() else None


def _as_parameter(values: np.ndarray | None) -> Any:
    if values is None:
        return None
    return nn.Parameter(torch.tensor(values, dtype=torch.float32).contiguous(), requires_grad=False)
