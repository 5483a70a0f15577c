"""The architectures of the public checkpoints, each written from its paper."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.networks.network import Network
from oodpaper.networks.resnets import BasicBlock, ResNet, conv, conv_norm
from oodpaper.system.checks import check_count


class _PaddedShortcut(nn.Module):
    """Every second pixel, between as many channels of zeros as double the width."""

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, half, half))


@dataclass(frozen=True)
class CifarResNet:
    """He et al. (2016), section 4.2: three narrow stages, and shortcuts without weights."""

    depth: int = 20

    def __post_init__(self) -> None:
        check_count("depth", self.depth, minimum=8)
        if (self.depth - 2) % 6:
            raise ValueError(f"depth must be 6n + 2, such as 20 or 56; got {self.depth}")

    @property
    def name(self) -> str:
        return f"ResNet-{self.depth}"

    def build(self, classes: int) -> Network:
        network = ResNet(blocks=((self.depth - 2) // 6,) * 3, width=16).build(classes)
        for block in network.body:
            if isinstance(block, BasicBlock) and not isinstance(block.shortcut, nn.Identity):
                block.shortcut = _PaddedShortcut()
        return network


def _activated(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class _DenseLayer(nn.Sequential):
    """Appends its new channels to those that it was given."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], dim=1)


@dataclass(frozen=True)
class DenseNet:
    """DenseNet-BC of Huang et al. (2017): bottlenecks, and transitions that halve the channels."""

    depth: int = 100
    growth: int = 12  # channels that each layer adds

    def __post_init__(self) -> None:
        check_count("depth", self.depth, minimum=10)
        if (self.depth - 4) % 6:
            raise ValueError(f"depth must be 6n + 4, such as 40 or 100; got {self.depth}")
        check_count("growth", self.growth)

    @property
    def name(self) -> str:
        return f"DenseNet-{self.depth}" + ("" if self.growth == 12 else f"-k{self.growth}")

    def build(self, classes: int) -> Network:
        channels, bottleneck = 2 * self.growth, 4 * self.growth
        body = nn.Sequential(conv(3, channels, 3))
        for block in range(3):
            if block > 0:
                halved = conv(channels, channels // 2, 1)
                body.extend([*_activated(channels), halved, nn.AvgPool2d(2)])
                channels //= 2
            for _ in range((self.depth - 4) // 6):
                narrowed = [*_activated(channels), conv_norm(channels, bottleneck, 1)]
                grown = [nn.ReLU(inplace=True), conv(bottleneck, self.growth, 3)]
                body.append(_DenseLayer(*narrowed, *grown))
                channels += self.growth
        body.extend(_activated(channels))
        return Network(body, channels, classes)
