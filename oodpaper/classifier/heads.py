"""Finding the logits in what a network returns, and proving which layer made them."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.classifier.hooks import Call, Pass, is_keras_linear, is_vector
from oodpaper.classifier.outputs import Outputs, at_least_float32, check_logits


class Reading(NamedTuple):
    """Where a pass has its logits and features. Applying it takes no decision, so it exports."""

    output: int  # which of the returned tensors
    call: int | None = None  # whose input is the features
    is_head: bool = False  # its weights turn the features into the logits
    is_squashed: bool = False  # the network puts a softmax or a sigmoid after it

    def apply(self, seen: Pass) -> Outputs:
        parts, head = dict(seen.reduced), None
        logits = _returned(seen.result)[self.output].flatten(1)
        if self.call is not None:
            call = seen.calls[self.call]
            features, head = _per_image(call), _affine(call.module) if self.is_head else None
            if self.is_squashed and head:
                logits = _linear(features, *head)
            elif self.is_squashed:
                logits = call.made.flatten(1)
            if head and "features" in parts and not _same(parts["features"], features):
                head = None
            parts.setdefault("features", features)
        parts = {key: at_least_float32(v).cpu() for key, v in ({"logits": logits} | parts).items()}
        return Outputs.of(parts, live_head=head)


@torch.no_grad()
def find_reading(seen: Pass, images: int) -> Reading:
    if not (usable := possible_logits(seen, images)):
        first = _returned(seen.result)[0]
        found = f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else type(first).__name__
        raise ValueError(f"the network must return {images} x classes logits; got {found}")
    calls = {i: call for i, call in enumerate(seen.calls) if len(call.given) == images}
    output = _choose(usable, list(calls.values()))
    reading = _trace(output, usable[output], calls, seen)
    if not reading.is_head and not reading.is_squashed:
        check_logits(at_least_float32(usable[reading.output]), "the network's outputs")
    return reading


def _trace(output: int, values: Tensor, calls: dict[int, Call], seen: Pass) -> Reading:
    """The layer that gives the values; else one that does but for a scale; else the last linear."""
    for i, call in reversed(calls.items()):
        head, features = _affine(call.module), _per_image(call)
        if head and head[0].shape == (values.shape[1], features.shape[1]):
            rebuilt = _linear(features, *head)
            if call.made.dtype in (torch.float16, torch.bfloat16) and _same(rebuilt, call.made):
                rebuilt = call.made  # the network's own autocast rounded it
            if _same(rebuilt, values):
                return Reading(output, i, is_head=True)
            if _squashes_to(rebuilt, values):
                return Reading(output, i, is_head=True, is_squashed=True)
    for i, call in reversed(calls.items()):
        if _made(call, values):
            return Reading(output, i, is_squashed=_squashes_to(call.made.flatten(1), values))
    last = last_linear_call(seen)
    if last is not None and last not in calls and "features" not in seen.reduced:
        raise ValueError(
            f"the features have shape {tuple(seen.calls[last].given.shape)} for {len(values)} "
            "images; name a `layer` whose output has a row per image"
        )
    return Reading(output, last if last in calls else None)


def _choose(returned: dict[int, Tensor], calls: list[Call]) -> int:
    """Among several tensors, the logits are those that no head reads."""
    if len(returned) == 1:
        return min(returned)
    made = {i: [call for call in calls if _made(call, values)] for i, values in returned.items()}
    read = {
        i
        for i, values in returned.items()
        if any(_same(_per_image(call), values) for call in calls)
    }
    inputs = [_per_image(call).shape for makers in made.values() for call in makers]
    normalised = {i for i, values in returned.items() if not made[i] and values.shape in inputs}
    scalars = {i for i, values in returned.items() if values.shape[1] == 1}
    for unlikely in (read, normalised, scalars):
        returned = {i: values for i, values in returned.items() if i not in unlikely} or returned
    first, *others = returned
    if others:
        widths = " and ".join(str(values.shape[1]) for values in returned.values())
        doubt = f"network returns several tensors that could be its logits, {widths} wide"
        remedy = "Wrap it in a module that returns the logits alone."
        if not made[first] and any(made[i] for i in others):
            raise ValueError(f"the {doubt}. {remedy}")
        warnings.warn(f"The {doubt}; the first is read. {remedy}", stacklevel=2)
    return first


def _returned(result: Any) -> list[Any]:
    named = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", None)
    result = result if named is None else named
    result = list(result.values()) if isinstance(result, Mapping) else result
    return list(result) if isinstance(result, tuple | list) and result else [result]


def possible_logits(seen: Pass, images: int) -> dict[int, Tensor]:
    """The returned tensors that have a vector for each image, by their place."""
    tensors = {i: v for i, v in enumerate(_returned(seen.result)) if isinstance(v, Tensor)}
    return {i: v.flatten(1) for i, v in tensors.items() if is_vector(v) and len(v) == images}


def last_linear_call(seen: Pass) -> int | None:
    calls = (i for i, call in enumerate(seen.calls) if isinstance(call.module, nn.Linear))
    return max(calls, default=None)


def _affine(module: Any) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias that a module would have as a linear layer, torch's or Keras's."""
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    if is_keras_linear(module) and hasattr(module, "kernel"):
        weight = getattr(module.kernel, "value", module.kernel).flatten(0, -2).T
        bias = getattr(bias, "value", None)
    if not (isinstance(weight, Tensor) and weight.is_floating_point() and is_vector(weight)):
        return None
    has_bias = isinstance(bias, Tensor) and bias.shape == weight.shape[:1]
    return weight.detach().flatten(1), bias.detach() if has_bias else None  # type: ignore[union-attr]


def _linear(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(features.to(weight), weight, bias)


def _per_image(call: Call) -> Tensor:
    """A linear layer reads the last axis, so any axes between are positions."""
    given = call.given.dequantize() if call.given.is_quantized else call.given
    return given.flatten(1) if is_vector(given) else given.flatten(1, -2).mean(dim=1)


def _made(call: Call, values: Tensor) -> bool:
    """Whether the call's output is the values, but for a temperature or a softmax."""
    if call.made.numel() != values.numel():
        return False
    made = at_least_float32(call.made).reshape(values.shape)
    scale = at_least_float32(values).norm() / made.norm()
    return _same(made * scale, values) or _squashes_to(made, values)


def _squashes_to(logits: Tensor, values: Tensor) -> bool:
    logits = at_least_float32(logits)
    return any(
        _same(v, values) for v in [logits.softmax(1), logits.log_softmax(1), logits.sigmoid()]
    )


def _same(first: Tensor, second: Tensor) -> bool:
    """Equal but for the rounding of the coarser number type."""
    if first.shape != second.shape or torch.compiler.is_exporting():
        return first.shape == second.shape
    eps = max(torch.finfo(v.dtype).eps for v in (first, second) if v.is_floating_point())
    first, second = at_least_float32(first), at_least_float32(second)
    return bool((first - second).norm() <= max(1e-4, 2 * eps) * second.norm())
