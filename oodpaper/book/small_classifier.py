"""A small classifier in plain PyTorch, which stands in for yours in the examples."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn


def build(classes: int = 5, channels: int = 3) -> nn.Module:
    """An untrained network that maps N x channels x H x W pixels in [0, 1] to logits."""
    return nn.Sequential(
        OrderedDict(
            first=nn.Sequential(nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.ReLU()),
            second=nn.Sequential(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
            grid=nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten()),
            hidden=nn.Sequential(nn.Linear(32 * 4 * 4, 32), nn.GELU()),
            head=nn.Linear(32, classes),
        )
    )


def train(images: np.ndarray, labels: np.ndarray, epochs: int = 10, seed: int = 0) -> nn.Module:
    """A network trained on uint8 N x H x W x C images, with labels that count from 0."""
    pixels, targets = torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        net = build(int(targets.max()) + 1, pixels.shape[1])
        optimiser = torch.optim.Adam(net.parameters(), lr=3e-3)
        for _ in range(epochs):
            for batch in torch.randperm(len(pixels)).split(64):
                optimiser.zero_grad()
                nn.functional.cross_entropy(net(pixels[batch] / 255), targets[batch]).backward()
                optimiser.step()
    return net.eval()
