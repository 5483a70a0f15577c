"""Checking a batch of images, and bringing it to the size and form that a network takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.system.checks import check_choice, check_count, check_number

FORMS = "N x H x W x C or N x C x H x W, as uint8 or as floats in [0, 1]"
MOST_FED = 4096 * 4096  # pixels; a network's first layer alone takes gigabytes beyond this
_USUAL_CHANNELS = 4  # at most
_ROUNDING = 1e-5  # resizing in float32 can overshoot 1 by a few bits
_LONGEST_STRIP = 8  # in widths; a longer image is trimmed first, so that enlarging it stays cheap


@dataclass(frozen=True)
class ImageFormat:
    """The images that a network takes. `Classifier` documents the settings."""

    size: int | tuple[int, int] | None = None
    crop: float = 1.0
    interpolation: str = "bilinear"
    channels: int = 3
    floor_crop: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.size, tuple | list) and len(self.size) == 2:
            for side in self.size:
                check_count("each side of size", side)
            object.__setattr__(self, "size", tuple(map(int, self.size)))
        elif self.size is not None:
            check_count("size", self.size)
            object.__setattr__(self, "size", int(self.size))  # type: ignore[arg-type]
        check_number("crop", self.crop, maximum=2)
        if self.size is None and self.crop != 1:
            raise ValueError(f"crop={self.crop} needs a size to crop to")
        check_choice("interpolation", self.interpolation, ["bilinear", "bicubic"])
        check_count("channels", self.channels)
        if math.prod(self.scaled_sides or [0]) > MOST_FED:
            raise ValueError(
                f"size={self.size} with crop={self.crop} is past the limit of 4096 x 4096 px"
            )

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def scaled_sides(self) -> list[float] | None:
        """The least height and width that an image is scaled to before it is cropped."""
        return None if self.sides is None else [side / self.crop for side in self.sides]

    def pixels(self, batch: Tensor, describe: Callable[[int], str]) -> Tensor:
        """Float N x C x H x W in [0, 1], from any form. `describe` names the image of a row."""
        is_bytes = batch.dtype == torch.uint8
        found = f"{describe(0)} is {batch.dtype} of shape {tuple(batch.shape[1:])}"
        if batch.ndim != 4 or not batch.numel() or not (is_bytes or batch.is_floating_point()):
            raise ValueError(f"{found}, but images must be {FORMS}")
        first, last = batch.shape[1], batch.shape[3]
        usual, other = (last, first) if is_bytes else (first, last)  # where the channels lie
        if self.channels not in (first, last) and usual > _USUAL_CHANNELS >= other:
            raise ValueError(
                f"{found}, but the model seems to take {self.channels} channels; set its `channels`"
            )
        is_swapped = other == self.channels and usual != self.channels
        images = batch.permute(0, 3, 1, 2) if is_bytes != is_swapped else batch
        if is_bytes:
            return self.resized(images) / 255
        _check_range(images, describe)
        if self.size is None or self.crop == 1 and images.shape[2:] == self.sides:
            return images
        # Bytes are rounded as they are scaled, so floats that were bytes are scaled as bytes too.
        levels = (255 * images.float()).round()
        were_bytes = (255 * images.float() - levels).abs().amax(dim=(1, 2, 3)) < 255 * _ROUNDING
        if not were_bytes.any():
            return self.resized(images)
        exact = (self.resized(levels.byte()) / 255).to(images.device)
        if were_bytes.all():
            return exact
        return exact.where(were_bytes.view(-1, 1, 1, 1), self.resized(images))

    def resized(self, images: Tensor) -> Tensor:
        """As torchvision's `Resize`, then `CenterCrop`."""
        if self.size is None:
            return images
        if isinstance(self.size, tuple):
            final, scaled = self.size, [int(side / self.crop) for side in self.size]
        else:
            final, shorter = (self.size, self.size), min(images.shape[2:])
            height, width = (min(side, _LONGEST_STRIP * shorter) for side in images.shape[2:])
            images = _centre(images, height, width, self.floor_crop)
            scaled = [int(self.size / self.crop) * side // shorter for side in images.shape[2:]]
        if list(images.shape[2:]) != scaled:
            is_float = images.is_floating_point()
            images = images.float() if is_float else images.cpu()  # what has a kernel
            images = F.interpolate(images, scaled, mode=self.interpolation, antialias=True)
            images = images.clamp(0, 1) if is_float else images
        return _centre(images, final[0], final[1], self.floor_crop)


def _centre(images: Tensor, height: int, width: int, floor: bool) -> Tensor:
    rows, columns = max(0, height - images.shape[2]), max(0, width - images.shape[3])
    if rows or columns:  # a `crop` above 1 leaves a black border
        images = F.pad(images, (columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2))
    margins = images.shape[2] - height, images.shape[3] - width
    top, left = (margin // 2 if floor else round(margin / 2) for margin in margins)
    return images[:, :, top : top + height, left : left + width]


def _check_range(images: Tensor, describe: Callable[[int], str]) -> None:
    lowest, highest = map(float, images.aminmax())
    if lowest >= -_ROUNDING and highest <= 1 + _ROUNDING:  # false for NaN too
        return
    low, high = images.amin(dim=(1, 2, 3)), images.amax(dim=(1, 2, 3))
    in_range = (low >= -_ROUNDING) & (high <= 1 + _ROUNDING)
    row = int(in_range.int().argmin())
    if low[row].isnan():
        raise ValueError(f"{describe(row)} has a NaN pixel; mend or remove that image")
    raise ValueError(
        f"{describe(row)} has pixels from {low[row]:g} to {high[row]:g}, but floats must lie in "
        "[0, 1]. Divide 0-255 values by 255, and leave normalising to Classifier(mean=, std=)."
    )
