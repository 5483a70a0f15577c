"""Finding the logits in what a network returns, and proving which layer made them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.classifier.hooks import (
    Call,
    Pass,
    average,
    has_channels_last,
    is_keras_linear,
    is_vector,
    owns_a_matrix,
)
from oodpaper.classifier.outputs import Outputs, at_least_float32, check_logits

Affine = tuple[Tensor, Tensor | None]  # a weight and a bias
_NORMS = nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase


class Reading(NamedTuple):
    """Where a pass has its logits and features. Applying it takes no decision, so it exports."""

    output: int  # which of the returned tensors
    calls: Sequence[tuple[nn.Module, int]] = ()  # whose inputs are the features; with their turns
    head: Affine | None = None  # it turns those inputs into the logits
    is_squashed: bool = False  # the network puts a softmax or a sigmoid after it
    is_embedding: bool = False  # the network returns its features, and has no logits
    channels: int = 1  # their axis, if it returns them as a map
    shows_head: bool = True  # unless a `layer` gives other features than the head reads
    is_alone: bool = False  # each image needs a pass of its own

    def apply(self, seen: Pass) -> Outputs:
        returned = _returned(seen.result)[self.output]
        if self.is_embedding:
            parts = {"features": average(returned.movedim(self.channels, 1))}
        else:
            parts = {"logits": returned.flatten(1)}
        if calls := self.calls_in(seen):
            parts["features"] = _features(calls)
            if self.is_squashed and self.head:
                parts["logits"] = _linear(parts["features"], *self.head)
            elif self.is_squashed:
                parts["logits"] = calls[0].made.flatten(1)
        parts = {key: at_least_float32(v).cpu() for key, v in (parts | seen.reduced).items()}
        return Outputs.of(parts, live_head=self.head if self.shows_head else None)

    def calls_in(self, seen: Pass) -> list[Call]:
        calls = [call for call in seen.calls if (call.module, call.turn) in self.calls]
        if len(calls) != len(self.calls):
            raise ValueError("the network's head does not run for all images; name a `layer`")
        return calls


@torch.no_grad()
def find_reading(seen: Pass, images: int, returns: str | None) -> Reading:
    """`seen` has the calls of all modules. `returns` is what the user or a record has said."""
    first = _returned(seen.result)[0]
    if returns == "features" and isinstance(first, Tensor) and first.ndim in (2, 4):
        are_last = first.ndim == 4 and has_channels_last(first, *seen.sides)
        return Reading(0, is_embedding=True, channels=-1 if are_last else 1)
    if not (usable := possible_logits(seen, images)):
        found = f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else type(first).__name__
        wanted = returns or "logits or features"
        raise ValueError(f"the network must return a row of {wanted} per image; got {found}")
    calls = [call for call in seen.calls if len(call.given) == images]
    output = _choose(usable, [call for call in calls if owns_a_matrix(call.module)])
    if reading := _trace(output, usable[output], calls):
        named = seen.reduced.get("features")
        shows_head = named is None or _same(named, _features(reading.calls_in(seen)))
        reading = reading._replace(shows_head=shows_head)
    if not (reading and (reading.head or reading.is_squashed)):
        check_logits(usable[output], "the network's outputs")
    is_embedding = not reading and returns is None and _is_embedding(usable[output], seen)
    return reading or Reading(output, is_embedding=is_embedding)


def joined(passes: Sequence[Pass]) -> Pass:
    """As one pass. One image cannot tell a temperature from a scaling to length 1."""

    def whole(parts: Sequence[Any]) -> Any:
        return torch.cat(list(parts)) if getattr(parts[0], "ndim", 0) else parts[0]

    first = passes[0]
    calls = [
        same[0]._replace(given=whole([c.given for c in same]), made=whole([c.made for c in same]))
        for same in zip(*(seen.calls for seen in passes), strict=True)
    ]
    result = list(map(whole, zip(*(_returned(seen.result) for seen in passes), strict=True)))
    reduced = {key: whole([seen.reduced[key] for seen in passes]) for key in first.reduced}
    return first._replace(result=result, calls=calls, reduced=reduced)


def _trace(output: int, values: Tensor, calls: list[Call]) -> Reading | None:
    """The layer that gives the values; else one that does but for a scale; else several."""
    layers = [call for call in reversed(calls) if owns_a_matrix(call.module)]

    def proved(parts: list[Call], head: Affine | None) -> Reading | None:
        if not head or head[0].shape != (values.shape[1], _features(parts).shape[1]):
            return None
        rebuilt, made = _linear(_features(parts), *head), parts[0].made
        if made.dtype in (torch.float16, torch.bfloat16) and _same(rebuilt, made):
            rebuilt = made  # the network's own autocast rounded it
        elif getattr(parts[0].module, "is_quantised", False):
            rebuilt = made  # an ONNX node, whose weights were read from the graph
        if (is_plain := _same(rebuilt, values)) or _squashes_to(rebuilt, values):
            return Reading(output, [call[:2] for call in parts], head, is_squashed=not is_plain)
        return None

    for call in layers:
        if reading := proved([call], _affine(call.module)):
            return reading
    for call in calls:  # such as a head with an adapter, which is linear as a whole
        is_whole = not owns_a_matrix(call.module) and any(map(owns_a_matrix, call.module.modules()))
        if is_whole and _made(call, values) and (reading := proved([call], _measured(call))):
            return reading
    for call in layers:
        if _made(call, values):
            is_squashed = _squashes_to(call.made.flatten(1), values)
            return Reading(output, [call[:2]], is_squashed=is_squashed)
    for call in layers:
        if _rearranged(call, values):
            return Reading(output, [call[:2]])
    pair = layers[1::-1]  # a distilled network averages two heads
    heads = [head for call in pair if (head := _affine(call.module)) and head[1] is not None]
    if len(heads) == 2 and len(heads[0][0]) == len(heads[1][0]):
        weights, biases = zip(*heads, strict=True)
        return proved(pair, (torch.cat(weights, dim=1) / 2, torch.stack(biases).mean(dim=0)))
    return None


def _is_embedding(values: Tensor, seen: Pass) -> bool:
    """Whether values that no head made come from a layer that no classifier ends in."""
    for call in seen.calls:  # what is left where a head was taken off
        if isinstance(call.module, nn.Identity | nn.Dropout) and _same(call.made, values):
            return True
    if seen.last is None:
        return False
    (module, made), width = seen.last, values.shape[1]
    if isinstance(module, nn.Conv2d):  # a classifier may end in one, of 1 x 1 or on the whole map
        is_inner = module.kernel_size != (1, 1) and not is_vector(made)
        return is_inner and width in (module.out_channels, made[0].numel())
    if isinstance(module, nn.Linear):  # with an activation after it, or scaled to length 1
        return width == module.out_features
    weight = getattr(module, "weight", None)
    is_norm = isinstance(module, _NORMS) or isinstance(weight, Tensor) and weight.ndim == 1
    # Some put the class token beside the mean of the others.
    widths = [k * weight.numel() for k in (1, 2)] if isinstance(weight, Tensor) else []
    return is_norm and width in (*widths, made[0].numel())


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
        raise ValueError(
            f"the network returns several tensors that could be its logits, {widths} wide. Wrap "
            "it in a module that returns the logits alone."
        )
    return first


def _returned(result: Any) -> list[Any]:
    """Hugging Face's models name their results."""
    named = result if isinstance(result, Mapping) else {"logits": getattr(result, "logits", None)}
    for name in ("logits", "image_embeds", "pooler_output", "last_hidden_state"):
        if (found := named.get(name)) is not None:
            result = found[:, 0] if name == "last_hidden_state" and found.ndim == 3 else found
            break
    result = list(result.values()) if isinstance(result, Mapping) else result
    return list(result) if isinstance(result, tuple | list) and result else [result]


def possible_logits(seen: Pass, images: int) -> dict[int, Tensor]:
    """The returned tensors that have a vector for each image, by their place."""
    tensors = {i: v for i, v in enumerate(_returned(seen.result)) if isinstance(v, Tensor)}
    return {i: v.flatten(1) for i, v in tensors.items() if is_vector(v) and len(v) == images}


def _affine(module: Any) -> Affine | None:
    """The weight and bias that a module would have as a linear layer, torch's or Keras's."""
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    if is_keras_linear(module) and hasattr(module, "kernel"):
        weight = getattr(module.kernel, "value", module.kernel).flatten(0, -2).T
        bias = getattr(bias, "value", None)
    if not (isinstance(weight, Tensor) and weight.is_floating_point() and is_vector(weight)):
        return None
    has_bias = isinstance(bias, Tensor) and bias.shape == weight.shape[:1]
    return weight.detach().flatten(1), bias.detach() if has_bias else None  # type: ignore[union-attr]


def _measured(call: Call) -> Affine | None:
    """The weight and bias that a module would have if it were linear, from what it returns."""
    width = call.given.shape[1]
    units = torch.eye(width + 1, width).to(call.given).reshape(-1, *call.given.shape[1:])
    with suppress(Exception):  # it may take other arguments too
        *columns, bias = call.module(units).flatten(1)
        return (torch.stack(columns) - bias).T, bias
    return None


def _linear(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(features.to(weight), weight, bias)


def _features(calls: Sequence[Call]) -> Tensor:
    return _per_image(calls[0]) if len(calls) == 1 else torch.cat(list(map(_per_image, calls)), 1)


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


def _rearranged(call: Call, values: Tensor) -> bool:
    """Whether the values are its output with a constant added to each class, or some of it."""
    if not is_vector(call.made) or len(values) < 2:
        return False
    made, values = (at_least_float32(v).flatten(1) for v in (call.made, values))
    made, values = made - made.mean(dim=0), values - values.mean(dim=0)
    if made.shape[1] > values.shape[1]:
        made = made[:, torch.cdist(values.T.double(), made.T.double()).argmin(dim=1)]
    return bool(values.any()) and _made(call._replace(made=made), values)


def _squashes_to(logits: Tensor, values: Tensor) -> bool:
    logits = at_least_float32(logits)
    return any(
        _same(v, values) for v in [logits.softmax(1), logits.log_softmax(1), logits.sigmoid()]
    )


def _same(first: Tensor, second: Tensor) -> bool:
    """Equal but for the rounding of the coarser number type."""
    if first.shape != second.shape:
        return False
    eps = max(torch.finfo(v.dtype).eps for v in (first, second) if v.is_floating_point())
    first, second = at_least_float32(first), at_least_float32(second)
    return bool((first - second).norm() <= max(1e-4, 2 * eps) * second.norm())
