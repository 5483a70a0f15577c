"""Watching one pass of a network that is not ours: its layers' maps, and its possible heads."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import isfunction
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from oodpaper.classifier.outputs import at_least_float32
from oodpaper.system.devices import shared_by_threads

#: For each key of the result, a layer's name and what reduces its N x C x positions map.
Taps = Mapping[Any, tuple[str, Callable[[Tensor], Any]]]


class Call(NamedTuple):
    """What a module that may be the head was given, and what it made."""

    module: nn.Module
    turn: int  # 1 for its first call in this pass
    given: Tensor
    made: Tensor


class Pass(NamedTuple):
    result: Any
    calls: list[Call]  # in the order that they ended
    reduced: dict[Any, Tensor]
    last: tuple[nn.Module, Tensor] | None  # the last layer with weights to run, and its output
    sides: Sequence[int]  # the images' height and width


#: A compiled network would skip the hooks.
uncompiled = shared_by_threads(lambda: torch.compiler.set_stance("force_eager"))


def watch(net: nn.Module, inputs: Tensor, modules: Iterable[nn.Module], taps: Taps) -> Pass:
    """One differentiable pass, which leaves no hook behind. It notes the calls of `modules`."""
    calls: list[Call] = []
    reduced: dict[Any, Tensor] = {}
    turns: dict[int, int] = {}
    thread, last = threading.get_ident(), None

    def after_module(module: nn.Module, given: tuple, named: dict, made: Any) -> None:
        nonlocal last
        if threading.get_ident() != thread or not isinstance(made := _first(made), Tensor):
            return
        turns[id(module)] = turns.get(id(module), 0) + 1
        last = (module, made) if _is_a_layer(module) else last
        if not isinstance(first := next(iter([*given, *named.values()]), None), Tensor):
            return
        if is_keras_linear(module) and first.shape[1:-1].numel() == 1:  # its channels are last
            first = first.flatten(1)
        if is_vector(first) or isinstance(module, nn.Linear):
            if calls and not is_vector(calls[-1].given) and owns_a_matrix(module):
                calls.pop()  # a transformer's tokens would fill the memory
            made = made.clone() if is_vector(made) else made  # an in-place ReLU may follow
            calls.append(Call(module, turns[id(module)], first, made))

    def after_layer(key: Any, module: nn.Module, given: tuple, made: Any) -> None:
        if threading.get_ident() != thread:
            return
        name, reduce = taps[key]
        maps = _channels_first(_first(made), name, module, inputs, net)
        reduced[key] = torch.as_tensor(reduce(maps.clone()))  # an in-place ReLU may follow

    with ExitStack() as undo:
        layers = named_layers(net) if taps else {}
        for key, (name, _) in taps.items():
            undo.enter_context(layers[name].register_forward_hook(partial(after_layer, key)))
        for module in modules:
            undo.enter_context(module.register_forward_hook(after_module, with_kwargs=True))
        # A hook would see only one GPU's share of the batch.
        is_parallel = isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel)
        result = (net.get_submodule("module") if is_parallel else net)(inputs)

    for key, (name, _) in taps.items():
        if key not in reduced:
            raise ValueError(f"the module {name!r} did not run; choose another `layer`")
        if reduced[key].shape[:1] != inputs.shape[:1]:
            raise ValueError(
                f"the layer {name!r} is reduced to the shape {tuple(reduced[key].shape)} for "
                f"{len(inputs)} images; it must have a row per image"
            )
    return Pass(result, calls, reduced, last, inputs.shape[2:])


def is_compiled(module: nn.Module) -> bool:
    """By `torch.compile` on the module or on one of its methods, or by its `compile` method."""
    own = [*vars(module).values(), *vars(type(module)).values()]
    is_wrapper = "_orig_mod" in module._modules
    return is_wrapper or any("_torchdynamo_orig_callable" in vars(f) for f in own if isfunction(f))


def named_layers(net: nn.Module) -> dict[str, nn.Module]:
    """A network from another framework lists its own."""
    return vars(net).get("foreign_layers") or dict(net.named_modules())


def modules_of(net: nn.Module) -> list[nn.Module]:
    """`net.modules()`, whose nested generators take long enough to show on one image."""
    found: dict[int, nn.Module] = {}
    waiting: list[nn.Module | None] = [net]
    while waiting:
        if (module := waiting.pop()) is not None and id(module) not in found:
            found[id(module)] = module
            waiting += reversed(module._modules.values())
    return list(found.values())


def watchable(net: nn.Module) -> list[nn.Module]:
    return [m for m in named_layers(net).values() if not isinstance(m, torch.jit.ScriptModule)]


def check_layers(net: nn.Module, names: Iterable[str]) -> None:
    for name in names:
        layers = named_layers(net)
        if not name or name not in layers:
            known = ", ".join(filter(None, layers))
            raise ValueError(f"layer {name!r} is not in the network, which has {known}")
        if isinstance(layers[name], torch.jit.ScriptModule):
            raise ValueError(
                f"layer {name!r} is TorchScript, which hides its outputs; pass the network as it "
                "was before scripting"
            )


def average(maps: Tensor) -> Tensor:
    return maps.flatten(2).mean(dim=2) if maps.ndim > 2 else maps


def is_keras_linear(module: nn.Module) -> bool:
    """A `Dense`, or a 1 x 1 `Conv2D` such as MobileNet's head."""
    state = vars(module)
    return "units" in state or "filters" in state and tuple(state.get("kernel_size", ())) == (1, 1)


def is_vector(values: Tensor) -> bool:
    """Whether each image has one vector, perhaps as a 1 x 1 map."""
    return values.ndim >= 2 and all(side == 1 for side in values.shape[2:])


@contextmanager
def evaluation_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    """`modules` are a network's, itself first. Their own `train` may prepare what they need."""
    modes = list(map(attrgetter("training"), modules))
    if not any(modes):
        yield
        return
    try:
        _set_modes(modules, [False] * len(modes))
        yield
    finally:
        _set_modes(modules, modes)


def _set_modes(modules: Sequence[nn.Module], modes: Sequence[bool]) -> None:
    for module, mode in zip(modules, modes, strict=True):
        if module.training != mode:
            with suppress(NotImplementedError):  # an exported program has one mode
                module.train() if mode else module.eval()
            module.training = mode


def owns_a_matrix(module: nn.Module) -> bool:
    """Linear layers of any kind, 1 x 1 convolutions, and whatever else could be a head."""
    if "in_features" in vars(module) and hasattr(module, "weight") or is_keras_linear(module):
        return True
    weights = filter(lambda weight: weight is not None, module._parameters.values())
    return any(map(is_vector, weights))  # type: ignore[arg-type]


def _is_a_layer(module: nn.Module) -> bool:
    """With weights, and not a whole transformer, which holds its class token and ends last."""
    own = module._parameters
    return bool(own) and (not module._modules or "weight" in own or "bias" in own)


def _first(output: Any) -> Any:
    """Transformers' blocks return their states first, in a tuple or a dict."""
    if isinstance(output, Mapping):
        output = list(output.values())
    return output[0] if isinstance(output, tuple | list) and output else output


def _channels_first(maps: Any, name: str, layer: nn.Module, inputs: Tensor, net: Any) -> Tensor:
    if not isinstance(maps, Tensor) or maps.ndim < 2:
        raise ValueError(f"the layer {name!r} must give a tensor with a row per image")
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.BatchNorm1d | nn.BatchNorm2d):
        are_last = False
    elif "has_channels_last" in vars(net):
        are_last = net.has_channels_last
    else:  # three axes are N x tokens x D
        are_last = maps.ndim == 3 or maps.ndim == 4 and has_channels_last(maps, *inputs.shape[2:])
    return at_least_float32(maps).movedim(-1 if are_last else 1, 1)


def has_channels_last(maps: Tensor, height: int, width: int) -> bool:
    """Swin's blocks give N x H x W x C. A map's H and W have about the image's proportions."""
    _, first, second, third = maps.shape
    if height == width:
        return first == second != third
    fits = abs(first * width - second * height) < max(height, width)  # but for rounding
    # Unpadded convolutions change an oblong's proportions, so the usual reading gets a margin.
    return fits and second != third and not 0.5 < second * width / (third * height) < 2
