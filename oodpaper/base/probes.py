"""Watching one pass of a network that is not ours, and finding its features, logits and head."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from oodpaper.base.outputs import Outputs, check_logits


def run_and_read(net: nn.Module, inputs: Tensor, layer: str | None) -> Outputs:
    """One differentiable pass in evaluation mode, which leaves no hook or mode behind."""
    seen: dict[str, Any] = {}

    def after_linear(module: nn.Module, given: tuple, named: dict, output: Tensor) -> None:
        seen.update(linear=module, before=[*given, *named.values()][0], after=output)

    def after_layer(module: nn.Module, given: tuple, output: Any) -> None:
        pooled = _pooled(_first(output), inputs.shape[2], inputs.shape[3])
        seen.update(layer=pooled.clone())  # an in-place ReLU may follow

    with ExitStack() as undo:
        undo.enter_context(_evaluation_mode(net))
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it is slow
            undo.enter_context(torch.compiler.set_stance("force_eager"))  # or hooks are skipped
        for name, module in net.named_modules():
            if name == layer:
                undo.enter_context(module.register_forward_hook(after_layer))
            if isinstance(module, nn.Linear):
                undo.enter_context(module.register_forward_hook(after_linear, with_kwargs=True))
        # A hook would see only one GPU's share of the batch.
        is_parallel = isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel)
        result = (net.get_submodule("module") if is_parallel else net)(inputs)

    logits = _logits(result, seen.get("after"), len(inputs))
    linear_input = _per_image(seen["before"]) if "before" in seen else None
    if layer is not None and "layer" not in seen:
        raise ValueError(f"the module {layer!r} did not run; choose another `layer`")
    features = linear_input if layer is None else seen["layer"]
    if features is None:
        return Outputs(logits=_copy(logits))
    if features.ndim != 2 or len(features) != len(inputs):
        raise ValueError(
            f"the features have shape {tuple(features.shape)} for {len(inputs)} images; name a "
            "`layer` whose output has a row per image"
        )
    head = None
    if linear_input is not None and _same(seen["after"], logits) and _same(linear_input, features):
        linear = seen["linear"]
        head = [None if p is None else _copy(p.detach()) for p in (linear.weight, linear.bias)]
    return Outputs(_copy(features), _copy(logits), head=head)


def _logits(result: Any, last_linear: Tensor | None, images: int) -> Tensor:
    logits = result.get("logits") if isinstance(result, Mapping) else result
    logits = _first(getattr(result, "logits", logits))
    if (
        not isinstance(logits, Tensor)
        or logits.shape[:1] != (images,)
        or logits.shape[2:].numel() > 1
    ):
        found = (
            f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(result).__name__
        )
        raise ValueError(f"the network must return {images} x classes logits; got {found}")
    if logits is last_linear and logits.ndim == 2:
        return logits
    logits = logits.reshape(images, -1)
    if last_linear is not None and last_linear.shape == logits.shape:
        squashed = last_linear.softmax(1), last_linear.log_softmax(1), last_linear.sigmoid()
        if any(_same(logits, values) for values in squashed):
            return last_linear
    check_logits(logits, "the network's outputs")
    return logits


def _first(output: Any) -> Any:
    """Transformers' blocks return their states first, in a tuple or a dict."""
    if isinstance(output, Mapping):
        output = list(output.values())
    return output[0] if isinstance(output, tuple | list) and output else output


def _pooled(features: Tensor, height: int, width: int) -> Tensor:
    if features.ndim == 4 and _has_channels_last(features, height, width):
        features = features.permute(0, 3, 1, 2)
    if features.ndim == 3:  # N x tokens x D
        return features.mean(dim=1)
    return features.flatten(2).mean(dim=2) if features.ndim > 3 else features


def _has_channels_last(maps: Tensor, height: int, width: int) -> bool:
    """Swin's blocks give N x H x W x C. A map's H and W have about the image's proportions."""
    _, first, second, third = maps.shape
    if height == width:
        return first == second != third
    fits = abs(first * width - second * height) < max(height, width)  # but for rounding
    # Unpadded convolutions change an oblong's proportions, so the usual reading gets a margin.
    return fits and second != third and not 0.5 < second * width / (third * height) < 2


def _per_image(linear_input: Tensor) -> Tensor:
    """A linear layer reads the last axis, so any axes between are positions."""
    return linear_input.flatten(1, -2).mean(dim=1) if linear_input.ndim > 2 else linear_input


def _same(first: Tensor, second: Tensor) -> bool:
    if first is second or first.numel() != second.numel():
        return first is second
    rounding = max(1e-5, 2 * torch.finfo(first.dtype).eps)
    return torch.allclose(first.flatten(), second.flatten().to(first), rounding, atol=1e-7)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.cpu().to(torch.float64, copy=True)


@contextmanager
def _evaluation_mode(net: nn.Module) -> Iterator[None]:
    training = [module for module in net.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
