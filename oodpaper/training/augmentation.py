"""Training images that stay on the device as bytes, and are augmented an epoch at a time."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def flip_and_crop(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Mirror half of the N x H x W x C images, then crop each at random from a black border.

    The border is an eighth of the height: 4 px for 32 px images.
    """
    count, height, width, _ = images.shape
    border = height // 8
    mirror = torch.as_tensor(rng.random(count) < 0.5, device=images.device)
    top, left = torch.as_tensor(rng.integers(2 * border + 1, size=(2, count)), device=images.device)
    mirrored = torch.where(mirror.view(-1, 1, 1, 1), images.flip(2), images)
    padded = F.pad(mirrored, (0, 0, border, border, border, border))
    crops = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)  # a view
    return crops[torch.arange(count, device=images.device), top, left].contiguous()


class TrainingImages:
    """A labelled set on a device, with the normalisation and augmentation it is trained with."""

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        mean: Sequence[float],
        std: Sequence[float],
        augment: bool,
        device: torch.device,
    ) -> None:
        self.images = torch.as_tensor(images, device=device)
        self.labels = labels
        self.mean = torch.tensor(mean, device=device).view(-1, 1, 1)
        self.std = torch.tensor(std, device=device).view(-1, 1, 1)
        self.augment = augment
        self.device = device

    def draw(self, index: np.ndarray, rng: np.random.Generator) -> Tensor:
        """The indexed images as bytes, each augmented afresh."""
        images = self.images[torch.as_tensor(index, device=self.device)]
        return flip_and_crop(images, rng) if self.augment else images

    def normalise(self, images: Tensor) -> Tensor:
        """Bytes to network input. Permuting N x H x W x C leaves it in channels-last layout."""
        return (images.permute(0, 3, 1, 2) / 255 - self.mean) / self.std
