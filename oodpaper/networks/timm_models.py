"""Networks from timm, by name: whole, or as a frozen backbone under a new head."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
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


def published_config(name: str) -> dict[str, Any]:
    """timm's record of the weights of this name, or nothing if it has none."""
    with suppress(RuntimeError, AttributeError):  # an unknown tag, or architecture
        return _timm().get_pretrained_cfg(name).to_dict()
    return {}


def timm_preprocessing(net: Any) -> dict[str, Any]:
    """The arguments of the network's `Classifier`, for the size and channels that it was built for.

    `timm_checkpoints` may have noted the training script's "args", or a "refusal" for want of them.
    """
    channels = _channels(net)
    given = {"in_chans": channels} | net.pretrained_cfg.get("args", {})
    if not (given.get("input_size") or given.get("img_size")) and (sides := built_sides(net)):
        given["input_size"] = channels, *sides
    config = _timm().data.resolve_model_data_config(net, given)
    _, height, width = config["input_size"]
    is_cropped = height == width and config["crop_mode"] != "squash"
    # For another number of channels, timm's loader takes the average.
    normalisation = {
        part: tuple(values) if len(values) == channels else (fmean(values),) * channels
        for part, values in [("mean", config["mean"]), ("std", config["std"])]
    }
    if refusal := net.pretrained_cfg.get("refusal"):
        normalisation = {"refusal": refusal}
    return normalisation | {
        "size": height if is_cropped else (height, width),
        "crop": config["crop_pct"],
        "interpolation": "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        "channels": channels,
    }


def timm_outputs(net: Any) -> dict[str, Any]:
    """What a timm network is known to return: features if it has no head, or named classes.

    ImageNet's classes have the names of its folders, such as n01440764.
    """
    head = net.get_classifier() if hasattr(net, "get_classifier") else None
    head = head[0] if isinstance(head, tuple) else head  # and one that was distilled
    # A head that was replaced by hand leaves `num_classes` as it was.
    if isinstance(head, nn.Identity):
        return {"returns": "features"}
    if head is None:
        return {}
    config, data = net.pretrained_cfg, _timm().data
    names, tag = config.get("label_names"), config.get("tag") or ""
    is_imagenet = re.search(r"in\d+k", tag)
    if not names and is_imagenet and (subset := data.infer_imagenet_subset(config)):
        names = data.ImageNetInfo(subset).label_names()
    if isinstance(names, Mapping):  # by index, which JSON has made a string
        by_index = {str(index): name for index, name in names.items()}
        names = [by_index.get(str(index)) for index in range(len(names))]
    widths = [len(weight) for weight in head.parameters() if weight.ndim > 1]
    is_clip = tag and re.search("clip|pe_core", f"{config.get('architecture')}.{tag}")
    if is_clip and not (is_imagenet or names) and widths[-1:] == [config.get("num_classes")]:
        return {"returns": "features"}  # its head leads to the space that it shares with text
    fits = names and all(names) and [len(set(names)), len(names)] == widths[-1:] * 2
    return {"classes": list(map(str, names))} if fits else {}


def built_sides(net: nn.Module) -> tuple[int, int] | None:
    """The `img_size` that it was built with, if it takes one."""
    size = getattr(net, "_traits", {}).get("img_size")  # in later versions of timm
    for holder in (getattr(net, "patch_embed", None), net):
        size = size or getattr(holder, "img_size", None)
    return (size, size) if isinstance(size, int) else size and tuple(size)


def first_layer(net: Any, role: str) -> str:
    """The name of its "first_conv" or its "classifier"."""
    names = net.pretrained_cfg.get(role) or ""
    return names if isinstance(names, str) else names[0]


def _channels(net: Any) -> int:
    """The stem knows best: it may have been replaced by hand. Some stems stack pixels first."""
    stem = dict(net.named_modules()).get(first_layer(net, "first_conv"))
    if isinstance(stem, nn.Conv2d) and stem.in_channels <= 4:
        return stem.in_channels
    return getattr(net, "in_chans", None) or net.pretrained_cfg.get("input_size", [3])[0]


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
    def key(self) -> str:
        """Equal for the backbones that share their stored features."""
        return self.name

    @property
    def normalisation(self) -> dict[str, Any]:
        return pretrained_normalisation(self.model)

    def precision(self, device: torch.device) -> str:
        """The arithmetic that gives its features there."""
        return "float32"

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
