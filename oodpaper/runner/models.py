"""A user's own network: how it is built, where its weights start, and how it is trained."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from oodpaper.networks.network import Adapted, Network
from oodpaper.networks.state_dicts import Checkpoint
from oodpaper.networks.timm_models import (
    MOST_SIDE,
    create_model,
    is_timm_name,
    pretrained_normalisation,
)
from oodpaper.runner.code_keys import code_key
from oodpaper.runner.named_files import Key, check_unedited, content_hash
from oodpaper.system.checks import check_count, check_name, check_number


@dataclass(frozen=True, eq=False)
class Model:
    """Any classifier that ends in a linear layer, for a profile's `network` or `more_networks`.

    Its code and files are hashed when it is first used, so make it again after an edit.

    Args:
        name: What the tables call it.
        network: A function from the number of classes to an `nn.Module`, or a timm name.
            One that takes `num_classes`, as torchvision's do, is given the number by that name.
        loss: A function from logits and labels to one number. By default the cross-entropy.
        lr: The first learning rate. By default 0.1, or 0.01 from given weights.
        weights: A file of its `state_dict` to start from. The head is made afresh.
        pretrained: Start from timm's weights, which are downloaded.
        frozen: Train only the head, with the cross-entropy. It cannot be given a `loss`.
        trained_on: The ID set that `weights` were trained on. Then nothing is trained.
        size: Images are resized to this many pixels, bilinearly.
        mean: Of each channel, for pixels in [0, 1]. By default timm's if `pretrained`, else the
            training set's. A network that is `frozen` or `trained_on` needs its own.
        std: Likewise.
    """

    name: str
    network: Callable[..., nn.Module] | str
    _: KW_ONLY
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    lr: float | None = None
    weights: str | Path | None = None
    pretrained: bool = False
    frozen: bool = False
    trained_on: str | None = None
    size: int | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_name("a Model's name", self.name)
        if self.lr is not None:
            check_number("lr", self.lr)
        if self.size is not None:
            check_count("size", self.size, maximum=MOST_SIDE)
        if self.weights is not None:
            object.__setattr__(self, "weights", Path(self.weights).expanduser().resolve(True))
        is_timm = isinstance(self.network, str)
        mistakes = {
            "network must be a timm name, or a function such as `lambda classes: Net(classes)`": (
                isinstance(self.network, nn.Module) or not (is_timm or callable(self.network))
            ),
            f"timm has no model {self.network!r}; give one of your own as a function": is_timm
            and not is_timm_name(str(self.network)),
            "loss must be a function, or an instance of a class": isinstance(self.loss, type),
            "a loss's own parameters are not trained; put them in the network": (
                isinstance(self.loss, nn.Module)
                and any(parameter.requires_grad for parameter in self.loss.parameters())
            ),
            "mean and std need one number, or one for each of 3 channels": any(
                part is not None and torch.as_tensor(part).numel() not in (1, 3)
                for part in (self.mean, self.std)
            ),
            "pretrained is for a timm name; pass a file as weights": self.pretrained
            and not is_timm,
            "trained_on needs weights, and cannot be frozen": self.trained_on
            and (self.frozen or not self.weights),
            "it is not trained, so it takes no loss": self.loss and not self.is_trained_here,
            "give the mean and std that it was trained with": (self.mean is None)
            != (self.std is None)
            or not (self.is_trained_here or self.pretrained or self.mean is not None),
        }
        for mistake in filter(mistakes.get, mistakes):
            raise ValueError(f"{self.name}: {mistake}")

    def __eq__(self, other: object) -> bool:
        """By content: one function and one path can give another network after an edit."""
        if not isinstance(other, Model):
            return NotImplemented
        return (self.name, self.lr, self.key) == (other.name, other.lr, other.key)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_trained_here(self) -> bool:
        return not (self.frozen or self.trained_on)

    @property
    def first_lr(self) -> float:
        return self.lr or (0.1 if self.is_trained_here and not self._has_weights else 0.01)

    @cached_property
    def key(self) -> str:
        """A hash of its settings, the user's code that it runs, and the files that it reads."""
        weights = {Path(self.weights): content_hash(Path(self.weights))} if self.weights else {}
        content = next(map(bytes.fromhex, weights.values()), None)
        settings = self.pretrained, self.frozen, self.trained_on, self.size, self.mean, self.std
        call = ["num_classes"] if _takes_classes_by_name(self.network) else []
        key = code_key([self.network, self.loss, content, *settings, *call])
        return Key.of(key, key.files | weights)

    @property
    def normalisation(self) -> dict[str, Any]:
        """Empty if it is that of the training set."""
        if self.mean is None:
            return pretrained_normalisation(str(self.network)) if self.pretrained else {}
        parts = {"mean": self.mean, "std": self.std}
        return {name: torch.as_tensor(p, dtype=torch.float64).tolist() for name, p in parts.items()}

    def build(self, classes: int) -> Network:
        check_unedited(vars(self).get("key", ""), self.name, "Model")
        # A frozen body is shared by all ID sets, so it must not depend on their classes.
        outputs = 2 if self.frozen else classes
        if isinstance(self.network, str):
            module = create_model(self.network, self.pretrained, self.size, num_classes=outputs)
        elif _takes_classes_by_name(self.network):
            module = self.network(num_classes=outputs)
        else:
            module = self.network(outputs)
        network = Adapted(module, outputs, self.size)
        width, has_bias = network.head.in_features, network.head.bias is not None
        if self.weights:
            state = Checkpoint(Path(self.weights), "weights").state_for(module)
            prefix = f"{network.head_name}."
            head = {k.removeprefix(prefix): state.pop(k) for k in [*state] if k.startswith(prefix)}
            module.load_state_dict(state)
            if self.trained_on:
                network.head = nn.Linear(width, len(head["weight"]), has_bias)
                network.head.load_state_dict(head)
                return network
        if self._has_weights or self.frozen or network.head.out_features != classes:
            network.head = nn.Linear(width, classes, has_bias or self.frozen)
        return network

    @property
    def _has_weights(self) -> bool:
        return bool(self.weights or self.pretrained)


def _takes_classes_by_name(build: Any) -> bool:
    """Whether its first argument means something else, such as `pretrained` in timm's builders."""
    try:
        signature = inspect.signature(build)
        signature.bind(num_classes=2)
    except (TypeError, ValueError):
        return False
    first = next(iter(signature.parameters.values()))
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return True
    return first.name in ("pretrained", "weights") or "num_classes" in [*signature.parameters][1:]
