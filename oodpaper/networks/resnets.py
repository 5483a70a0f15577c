"""Residual networks for small images. An architecture is a frozen value that builds one."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from oodpaper.networks.network import Network
from oodpaper.system.checks import check_count, check_number

MOST_WIDTH = 1024  # ResNet-34 then has five billion parameters


class _NarrowProjection(nn.Conv2d):
    """A 1x1 convolution that takes its stride by slicing, which is the same function.

    With a stride of its own and under 16 channels in channels-last layout, its weight gradient
    corrupts memory on x86 CPUs: https://github.com/uxlfoundation/oneDNN/issues/6035
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight, self.bias)


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    kind = _NarrowProjection if size == 1 and inputs < 16 else nn.Conv2d
    return kind(inputs, outputs, size, stride, padding=size // 2, bias=False)


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, size, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.second = conv_norm(outputs, outputs, 3)
        same_shape = inputs == outputs and stride == 1
        self.shortcut: nn.Module
        self.shortcut = nn.Identity() if same_shape else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs)
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.dropout = nn.Dropout(dropout)
        self.second = conv(outputs, outputs, 3)
        same_shape = inputs == outputs and stride == 1
        self.projection = None if same_shape else conv(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.norm(x).relu_()
        residual = self.second(self.dropout(self.first(activated).relu_()))
        return residual.add_(x if self.projection is None else self.projection(activated))


@dataclass(frozen=True)
class ResNet:
    """He et al. (2016) for 32 px images: 3x3 stem, no max-pool. The default is ResNet-34."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)  # per stage
    width: int = 64  # channels of the first stage; each later stage doubles them
    stem_stride: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        check_count("the number of stages", len(self.blocks))
        for count in self.blocks:
            check_count("each entry of blocks", count, maximum=1000)
        check_count("width", self.width, maximum=MOST_WIDTH)
        check_count("stem_stride", self.stem_stride)

    @property
    def name(self) -> str:
        width = "" if self.width == 64 else f"-w{self.width}"
        stride = "" if self.stem_stride == 1 else f"-s{self.stem_stride}"
        return f"ResNet-{2 * sum(self.blocks) + 2}{width}{stride}"

    def build(self, classes: int) -> Network:
        channels = self.width
        body = nn.Sequential(conv_norm(3, channels, 3, self.stem_stride), nn.ReLU(inplace=True))
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                body.append(BasicBlock(channels, self.width * 2**stage, stride))
                channels = self.width * 2**stage
        return Network(body, channels, classes)


@dataclass(frozen=True)
class WideResNet:
    """Zagoruyko and Komodakis (2016). The default is WRN-40-2."""

    depth: int = 40
    width: int = 2  # the stages have 16, 32 and 64 channels times this
    dropout: float = 0.3
    stem_stride: int = 1

    def __post_init__(self) -> None:
        check_count("depth", self.depth, minimum=10, maximum=10_000)
        if (self.depth - 4) % 6:
            raise ValueError(f"depth must be 6n + 4, such as 10, 16 or 40; got {self.depth}")
        check_count("width", self.width, maximum=MOST_WIDTH // 16)
        check_number("dropout", self.dropout, zero_allowed=True, maximum=1)
        check_count("stem_stride", self.stem_stride)

    @property
    def name(self) -> str:
        stride = "" if self.stem_stride == 1 else f"-s{self.stem_stride}"
        return f"WRN-{self.depth}-{self.width}{stride}"

    def build(self, classes: int) -> Network:
        channels = 16
        body = nn.Sequential(conv(3, channels, 3, self.stem_stride))
        for stage in range(3):
            outputs = 16 * self.width * 2**stage
            for index in range((self.depth - 4) // 6):
                stride = 2 if stage > 0 and index == 0 else 1
                body.append(PreActivationBlock(channels, outputs, stride, self.dropout))
                channels = outputs
        body.extend([nn.BatchNorm2d(channels), nn.ReLU(inplace=True)])
        network = Network(body, channels, classes)
        for module in body.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.zeros_(network.head.bias)
        return network


Architecture = ResNet | WideResNet
