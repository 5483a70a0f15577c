"""DINOv2-small (Oquab et al., 2023) as a frozen backbone under a new head."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from oodpaper.networks.network import Network
from oodpaper.networks.timm_models import MOST_SIDE, Backbone
from oodpaper.networks.transformers_models import load_transformers_model
from oodpaper.system.checks import check_choice, check_count
from oodpaper.system.devices import cpu_has_bfloat16, has_fast_bfloat16

DINOV2 = "facebook/dinov2-small"


@dataclass(frozen=True)
class Dinov2(Backbone):
    """The features are its class token.

    Args:
        bfloat16: Multiply in it on the devices that have it, which is over twice as fast.
    """

    model: str = DINOV2
    bfloat16: bool = True

    def __post_init__(self) -> None:
        check_choice("model", self.model, [DINOV2])
        check_count("the backbone's side", self.side, minimum=16, maximum=MOST_SIDE)

    @property
    def name(self) -> str:
        return f"dinov2-small-{self.side}px"

    @property
    def key(self) -> str:
        return self.name + "-float32" * (not self.bfloat16)

    @property
    def normalisation(self) -> dict[str, Any]:
        """ImageNet's, as in its processor. Stated here so that a plan needs no download."""
        return {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

    def precision(self, device: torch.device) -> str:
        has_it = cpu_has_bfloat16() if device.type == "cpu" else has_fast_bfloat16(device)
        return "bfloat16" if self.bfloat16 and has_it else "float32"

    def build(self, classes: int, pretrained: bool = True) -> Network:
        net: Any = load_transformers_model(self.model) if pretrained else _untrained()
        resize = nn.Upsample(self.side, mode="bilinear")
        body = nn.Sequential(resize, _ClassToken(net, self)).requires_grad_(False)
        return Network(body, net.config.hidden_size, classes).eval()


class _ClassToken(nn.Module):
    def __init__(self, net: nn.Module, backbone: Dinov2) -> None:
        super().__init__()
        self.net, self.backbone = net, backbone

    def forward(self, images: Tensor) -> Tensor:
        is_mixed = self.backbone.precision(images.device) == "bfloat16"
        with torch.autocast(images.device.type, torch.bfloat16) if is_mixed else nullcontext():
            token = self.net(images).pooler_output
        return token.float()[:, :, None, None]  # `Network` pools a feature map


def _untrained() -> nn.Module:
    try:
        from transformers import Dinov2Config, Dinov2Model
    except ImportError as error:
        raise ValueError(f"{DINOV2} needs transformers: pip install transformers") from error
    return Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))
