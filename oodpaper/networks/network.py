"""What the study trains and scores: a body that gives features, under a linear head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Network(nn.Module):
    """A convolutional body, average pooling to the features h(x), and a linear head."""

    def __init__(self, body: nn.Sequential, feature_count: int, classes: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(feature_count, classes)

    def features(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(self.body(images), 1).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


class Adapted(Network):
    """Any module whose logits come from a linear layer, which is taken out to be the head.

    We cannot know what its code assumes, so its layers and its memory layout are left as they are.
    """

    def __init__(self, module: nn.Module, classes: int, size: int | None = None) -> None:
        nn.Module.__init__(self)
        if not isinstance(module, nn.Module):
            raise ValueError(f"it must be built as an nn.Module; got {type(module).__name__}")
        linear = {n: m for n, m in module.named_modules() if n and isinstance(m, nn.Linear)}
        if not linear:
            raise ValueError("it must end in an nn.Linear, whose input is the features")
        self.head_name = max(reversed(linear), key=lambda n: linear[n].out_features == classes)
        module.set_submodule(self.head_name, nn.Identity())
        resize = nn.Upsample(size, mode="bilinear") if size else nn.Identity()
        self.body, self.head = nn.Sequential(resize, module), linear[self.head_name]

    def features(self, images: Tensor) -> Tensor:
        return self.body(images.contiguous())

    def check(self, images: Tensor, classes: int) -> None:
        """Prove, in evaluation mode, that the head makes the whole module's output."""
        self.body[1].set_submodule(self.head_name, self.head)
        whole = self.features(images)
        self.body[1].set_submodule(self.head_name, nn.Identity())
        if not isinstance(whole, Tensor) or whole.shape != (len(images), classes):
            found = tuple(whole.shape) if isinstance(whole, Tensor) else type(whole).__name__
            raise ValueError(f"it must return {len(images)} x {classes} logits; got {found}")
        features = self.features(images)
        if features.shape != (len(images), self.head.in_features) or not torch.allclose(
            whole, F.linear(features, self.head.weight, self.head.bias), 1e-4, 1e-5
        ):
            raise ValueError(
                f"its output is not that of a plain linear layer, {self.head_name!r}; end it with "
                "an nn.Linear, and leave any softmax to the loss"
            )


def placed(network: Network, device: torch.device) -> Network:
    """Move it to the device, in the layout in which convolutions are fastest."""
    if isinstance(network, Adapted):
        return network.to(device)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def fold_batch_norms(network: Network) -> Network:
    """Merge each BatchNorm into the convolution before it, in place, for inference only."""
    network.eval()
    for module in [] if isinstance(network, Adapted) else list(network.modules()):
        if isinstance(module, nn.Sequential) and len(module) == 2:
            first, norm = module
            if isinstance(first, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                module[0] = nn.utils.fuse_conv_bn_eval(first, norm)
                del module[1]
    return network.requires_grad_(False)
