"""What stands in for OOD images when there are none: corrupted test images, and mistakes.

These were fixed before `tests/benchmarks/stand_ins.py` first measured how well they choose a
detector. Changing them for a better figure there would be tuning on its OOD sets.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.classes import classified_rightly
from oodpaper.classifier.outputs import Outputs
from oodpaper.datasets.image_set import ImageSet

MISTAKES = "stand-in: wrong predictions"
_FEWEST = 10  # right predictions, and wrong ones


def noisy(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    return (pixels + torch.from_numpy(rng.normal(0, 0.25, pixels.shape)).to(pixels)).clamp(0, 1)


def blurred(pixels: Tensor, _: object) -> Tensor:
    small = F.adaptive_avg_pool2d(pixels.float(), [-(-side // 8) for side in pixels.shape[2:]])  # type: ignore[arg-type]
    return F.interpolate(small, pixels.shape[2:], mode="bilinear")


def shuffled(pixels: Tensor, _: object) -> Tensor:
    """4 x 4 tiles, in an order that leaves none beside an old neighbour."""
    for axis in (2, 3):
        bands = pixels.tensor_split(4, axis)
        pixels = torch.cat([bands[index] for index in (2, 0, 3, 1)], axis)
    return pixels


def inverted(pixels: Tensor, _: object) -> Tensor:
    return 1 - pixels


class Corrupted(ImageSet):
    """Another set's images, changed after they are resized."""

    def __init__(self, source: ImageSet, change: Callable[..., Tensor]) -> None:
        vars(self).update(vars(source), name=f"stand-in: {change.__name__}")
        self._source, self._change = source, change

    def batches(self, batch_size: int, most_pixels: float = np.inf) -> Iterator[Tensor]:
        rng = np.random.default_rng(0)
        return (self._change(part, rng) for part in self._source.batches(batch_size, most_pixels))


def corrupted_sets(test: ImageSet | Outputs) -> dict[str, ImageSet | Outputs]:
    if isinstance(test, Outputs):
        if test.labels is None or "logits" not in test.known():
            raise ValueError(
                "with no `ood`, test must be images, or Outputs with logits and labels"
            )
        return {}
    if test.is_read_once:
        raise ValueError("with no `ood`, test is read several times, so it cannot be a generator")
    sets = [Corrupted(test, change) for change in (noisy, blurred, shuffled, inverted)]
    return {images.name: images for images in sets}


def right_predictions(
    test: ImageSet | Outputs, predicted: np.ndarray, widths: dict[str, int], known: list[str] | None
) -> np.ndarray | None:
    """Which test images are classified correctly, if that is known and can rank detectors."""
    is_right = classified_rightly(test, predicted, widths, known)
    if is_right is None:
        cause = "the test images are not labelled with the network's classes"
    elif min(is_right.sum(), (~is_right).sum()) < _FEWEST:
        cause = f"{is_right.sum()} are right and {(~is_right).sum()} wrong; it takes {_FEWEST} each"
    else:
        return is_right
    warnings.warn(f"Wrong predictions are not among the stand-ins: {cause}.", stacklevel=3)
    return None
