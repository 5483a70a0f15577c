"""Frozen pretrained networks from timm, as an architecture whose head alone is trained."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from oodpaper.base.checks import check_count
from oodpaper.base.networks import Network

MOST_SIDE = 4096  # px


@dataclass(frozen=True)
class Backbone:
    """A timm model without its classifier. Its weights are downloaded on first use.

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
        object.__setattr__(self, "model", f"timm/{self._timm_name}")
        check_count("the backbone's side", self.side, minimum=16, maximum=MOST_SIDE)

    @property
    def name(self) -> str:
        return f"{self._timm_name}-{self.side}px"

    @property
    def normalisation(self) -> dict[str, Any]:
        """The `mean` and `std` that it was trained with."""
        return {name: list(getattr(self._configuration(), name)) for name in ("mean", "std")}

    def build(self, classes: int, pretrained: bool = True) -> Network:
        size: dict[str, Any] = (
            {"img_size": self.side} if self._configuration().fixed_input_size else {}
        )
        try:
            model = import_timm().create_model(self._timm_name, pretrained, num_classes=0, **size)
        except (RuntimeError, OSError) as error:
            raise ValueError(f"the backbone {self.model} cannot be loaded: {error}") from error
        body = nn.Sequential(
            nn.Upsample(self.side, mode="bilinear"),
            model,
            nn.Unflatten(1, (-1, 1, 1)),  # `Network` pools a feature map
        )
        feature_count = body.eval().requires_grad_(False)(torch.zeros(1, 3, 1, 1)).shape[1]
        return Network(body, feature_count, classes).eval()

    @property
    def _timm_name(self) -> str:
        return self.model.removeprefix("timm/")

    def _configuration(self) -> Any:
        if not import_timm().is_model_pretrained(self._timm_name):
            raise ValueError(
                f"timm has no pretrained model {self._timm_name!r}; see timm.list_pretrained()"
            )
        return import_timm().get_pretrained_cfg(self._timm_name)


def import_timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise ValueError(
            "a network that is given by its name needs timm: pip install timm"
        ) from error
    return timm
