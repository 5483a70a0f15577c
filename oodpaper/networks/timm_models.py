"""Networks from timm, by name: whole, or as a frozen backbone under a new head."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from oodpaper.networks.network import Network
from oodpaper.system.checks import check_count
from oodpaper.system.user_code import is_own_module

MOST_SIDE = 4096  # px


def create_model(name: str, pretrained: bool, side: int | None = None, **options: Any) -> Any:
    """`side` is for the models that are built for one size of image, such as a ViT."""
    timm, name = _timm(), name.removeprefix("timm/")
    try:
        if side and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = side
        return timm.create_model(name, pretrained, **options)
    except Exception as error:  # timm, the hub and its HTTP client each raise their own kinds
        raise ValueError(
            f"timm cannot load {name} ({error}). Give a name from timm.list_pretrained(), or a "
            "function that builds the network."
        ) from error


def is_timm_name(name: str) -> bool:
    """Not one that the user has registered, which would be neither hashed nor known to a worker."""
    if ":" in name:  # on the hub, or in a folder
        return True
    timm, name = _timm(), name.removeprefix("timm/")
    return timm.is_model(name) and not is_own_module(timm.model_entrypoint(name).__module__)


def pretrained_normalisation(name: str) -> dict[str, Any]:
    """The `mean` and `std` that the model was trained with."""
    timm, name = _timm(), name.removeprefix("timm/")
    if not timm.is_model_pretrained(name):
        raise ValueError(f"timm has no pretrained model {name!r}; see timm.list_pretrained()")
    return {part: list(getattr(timm.get_pretrained_cfg(name), part)) for part in ("mean", "std")}


def timm_preprocessing(net: nn.Module) -> dict[str, Any]:
    """The arguments of the network's `Classifier`."""
    config = _timm().data.resolve_model_data_config(net)
    _, height, width = config["input_size"]
    is_cropped = height == width and config["crop_mode"] != "squash"
    return {
        "mean": config["mean"],
        "std": config["std"],
        "size": height if is_cropped else (height, width),
        "crop": min(1.0, config["crop_pct"]),
        "interpolation": "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
    }


@dataclass(frozen=True)
class Backbone:
    """A timm model without its classifier. Its weights are downloaded on first use.

    Unlike a frozen `Model`, it is keyed by these two settings alone, as the committed rows are.

    Args:
        model: Its name in timm, with or without the hub's "timm/".
        side: Images are resized to this many pixels, bilinearly.
    """

    model: str = "timm/resnet18.a1_in1k"
    side: int = 112

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not re.fullmatch(r"(timm/)?\w[\w.-]*", self.model):
            raise ValueError(
                f"backbone must name a timm model, such as {Backbone.model}; got {self.model!r}"
            )
        object.__setattr__(self, "model", f"timm/{self.model.removeprefix('timm/')}")
        check_count("the backbone's side", self.side, minimum=16, maximum=MOST_SIDE)

    @property
    def name(self) -> str:
        return f"{self.model.removeprefix('timm/')}-{self.side}px"

    @property
    def normalisation(self) -> dict[str, Any]:
        return pretrained_normalisation(self.model)

    def build(self, classes: int, pretrained: bool = True) -> Network:
        body = nn.Sequential(
            nn.Upsample(self.side, mode="bilinear"),
            create_model(self.model, pretrained, self.side, num_classes=0),
            nn.Unflatten(1, (-1, 1, 1)),  # `Network` pools a feature map
        )
        feature_count = body.eval().requires_grad_(False)(torch.zeros(1, 3, 1, 1)).shape[1]
        return Network(body, feature_count, classes).eval()


def _timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise ValueError("a network that is given by name needs timm: pip install timm") from error
    return timm
