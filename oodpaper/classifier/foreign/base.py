"""What Keras and ONNX models share: the layout of their input, and their record."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.classifier.foreign.signs import pixel_scaling

Shape = Sequence[int | None]  # None is a side that may vary

_FREE_SIDE = 16  # counts as more than a channel count and less than an image's side


class Foreign(nn.Module):
    """`shapes` are those of the model's inputs, and `number_type` is that of its pixels."""

    #: The arguments of `Classifier` that the model itself shows.
    record: dict[str, Any]

    def __init__(self, shapes: Sequence[Shape], number_type: str) -> None:
        super().__init__()
        if len(shapes) != 1 or len(shapes[0]) not in (3, 4):
            raise ValueError(
                f"the model must take one batch of images, but takes the shapes {list(shapes)}. "
                "For other inputs, pass its arrays as Outputs(features, logits)."
            )
        self.number_type = number_type
        self.whole_range = np.iinfo(number_type) if "int" in number_type else None
        self.batch, *sides = shapes[0]
        self.is_flat = len(sides) == 2  # grey images without a channel axis
        first, last = sides[0] or _FREE_SIDE, sides[-1] or _FREE_SIDE
        self.has_channels_last = self.is_flat or last in (1, 3) or last <= first
        if not self.has_channels_last:
            sides = [*sides[1:], sides[0]]
        self._fixed = [1 if self.is_flat else sides[2], *sides[:2]]  # C x H x W

    def arranged(self, images: Tensor) -> Tensor:
        """The images in the model's own layout, and rounded if it takes whole numbers."""
        if any(n not in (None, m) for n, m in zip(self._fixed, images.shape[1:], strict=True)):
            raise ValueError(
                f"the model takes C x H x W = {as_sides(self._fixed)}, and was given "
                f"{as_sides(images.shape[1:])}; leave its `size` and `channels` unset"
            )
        if whole := self.whole_range:
            images = images.round()
            if images.min() < whole.min or images.max() > whole.max:
                raise ValueError(
                    f"the model takes {whole.dtype} pixels, from {whole.min} to {whole.max}, and "
                    "its `mean` and `std` give values outside that range; leave both unset"
                )
        images = images.permute(0, 2, 3, 1) if self.has_channels_last else images
        return images.squeeze(3) if self.is_flat else images

    def _read_record(self, has_no_head: bool) -> dict[str, Any]:
        def respond(level: float) -> list[np.ndarray]:
            sides = [n or usual for n, usual in zip(self._fixed, (3, 64, 64), strict=True)]
            return self._before_learning(torch.full([self.batch or 1, *sides], level))

        channels, *size = self._fixed
        shown = {
            "size": all(size) and tuple(size),
            "channels": channels,
            "returns": has_no_head and "features",
        }
        return {k: v for k, v in shown.items() if v} | pixel_scaling(self.number_type, respond)

    def _before_learning(self, images: Tensor) -> list[np.ndarray]:
        """What each step makes of the images, up to the first with learnt weights."""
        raise NotImplementedError


def as_sides(shape: Shape) -> str:
    return " x ".join(str(side or "any") for side in shape)


def library(name: str, extra: str) -> Any:
    os.environ.setdefault("KERAS_BACKEND", "torch")  # which Keras reads when it is first imported
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f'this model needs {name}: pip install "oodpaper[{extra}]"') from error
