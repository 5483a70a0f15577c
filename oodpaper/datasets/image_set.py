"""Users' images in any container, streamed as batches of float N x C x H x W pixels in [0, 1]."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from oodpaper.datasets.bit_depth import BitDepth
from oodpaper.datasets.image_files import (
    as_array,
    class_folder,
    find_images,
    naming_failures,
    opened,
    read_image,
)
from oodpaper.datasets.labels import class_numbers
from oodpaper.datasets.pixels import FORMS, MOST_FED, ImageFormat

#: An array or tensor, a folder or file, a Dataset or list, or a DataLoader; or `(images, labels)`.
Images = Any

_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels")


class ImageSet:
    """Images that are read only when their batch is due.

    `name` is the caller's argument, for error messages.
    """

    def __init__(self, images: Images, name: str, form: ImageFormat) -> None:
        self.name, self.form = name, form
        self.files: list[str] = []  # if the images are those of `folder`
        self.skips_broken = False  # then such a file gets a warning, and is dropped from `files`
        self.sizes: set[str] = set()  # of the images that have been read, after any resizing
        self._depth = BitDepth()
        self._given_labels: Any = None
        self._read_labels: list[Any] = []
        if isinstance(images, tuple) and len(images) == 2 and not _is_picture(images[1]):
            images, self._given_labels = images
            if self._given_labels is not None and shuffles(images):
                raise ValueError(
                    f"{name} pairs labels with a DataLoader that shuffles, so they would not line "
                    "up. Have its dataset give (image, label), or turn shuffling off."
                )
        if isinstance(images, str | os.PathLike):
            self.folder = Path(images).expanduser()
            images = self.files = find_images(self.folder, name)
        elif isinstance(images, Image.Image):
            images = [images]
        elif _is_column(images):
            images = list(images)  # pandas would look images[i] up in its index, not by position
        elif isinstance(images, np.ndarray | Tensor) and images.ndim != 4:
            raise ValueError(
                f"{name} must be {FORMS}; got shape {tuple(images.shape)}. One image needs "
                "image[None], grey ones need a channel axis, and features go in Outputs(features=)."
            )
        elif (
            isinstance(images, Mapping)
            or hasattr(images, "columns")
            or not (isinstance(images, Iterable) or hasattr(images, "__getitem__"))
        ):
            raise TypeError(
                f"{name} must be an array, a tensor, a Dataset, a DataLoader, a folder or paths; "
                f"got {type(images).__name__}"
            )
        self._images, self.is_read_once = images, isinstance(images, Iterator)
        self._is_indexed = hasattr(images, "__len__") and hasattr(images, "__getitem__")
        self._is_indexed &= not isinstance(images, IterableDataset) and not _lists_batches(images)
        #: `None` for a stream, until it has been read.
        self.count = len(images) if self._is_indexed else None
        self._check_count()

    def describe(self, index: int) -> str:
        item = self._images[index] if self._is_indexed and isinstance(self._images, list) else None
        return os.fspath(item) if isinstance(item, str | os.PathLike) else f"{self.name}[{index}]"

    def describe_from(self, start: int) -> Callable[[int], str]:
        """`describe` for the rows of a batch whose first image has this index."""
        return lambda row: self.describe(start + row)

    def check_headers(self) -> None:
        """Refuse a file that is no image, or too large, without decoding any."""
        for file in self.files:
            with opened(file, self.form.scaled_sides):
                pass

    def batches(self, batch_size: int, most_pixels: float = np.inf) -> Iterator[Tensor]:
        """The images in order. A batch also ends at `most_pixels`, or where the size changes."""
        held: list[Tensor] = []
        for part in self._parts(batch_size, most_pixels):
            room = _room(batch_size, most_pixels, part.shape[2] * part.shape[3])
            if held and (part.shape[1:] != held[0].shape or len(held) + len(part) > room):
                yield torch.stack(held)
                held = []
            if len(part) > 1 and not held:
                yield from part.split(room)
            else:
                held.extend(part)
        if held:
            yield torch.stack(held)

    def labels(self) -> Tensor | None:
        """The classes, if every image has one. A Dataset's are known once it has been read."""
        if self._given_labels is not None:
            return class_numbers(self._given_labels)
        found = [class_folder(f, self.folder) for f in self.files] or self._read_labels
        return None if not found or any(label is None for label in found) else class_numbers(found)

    def _parts(self, batch_size: int, most_pixels: float) -> Iterator[Tensor]:
        """Checked pixels, in the portions that the container gives."""
        start, first_shape, has_warned = 0, None, False
        for raw in self._raw_parts(batch_size, most_pixels):
            part = self.form.pixels(raw, self.describe_from(start))
            shape = "{} x {} px".format(*part.shape[:1:-1])
            if self.form.size is None and part.shape[2] * part.shape[3] > MOST_FED:
                raise ValueError(f"{self.describe(start)} has {shape}; set the model's `size`")
            first_shape = first_shape or shape
            if shape != first_shape and not has_warned:
                has_warned = True
                warnings.warn(
                    f"{self.describe(0)} has {first_shape} but {self.describe(start)} has {shape}. "
                    "Each is read at its own size; set the model's `size` to resize them.",
                    stacklevel=2,
                )
            self.sizes.add(shape)
            start += len(part)
            yield part
        self.count = start
        self._check_count()
        self._depth.check(self.name)

    def _raw_parts(self, batch_size: int, most_pixels: float) -> Iterator[Tensor]:
        images, self._read_labels, self._depth = self._images, [], BitDepth()
        if isinstance(images, np.ndarray | Tensor):
            size = _room(batch_size, most_pixels, math.prod(sorted(images.shape[1:])[1:]))
            for start in range(0, len(images), size):
                yield _tensor(images[start : start + size], self.name)
            return
        items = (images[i] for i in range(len(images))) if self._is_indexed else images
        for index, item in enumerate(list(self.files) or items):
            image, label = _image_and_label(item)
            if isinstance(image, str | os.PathLike | Image.Image):
                try:
                    image = self._decode(image, index)
                except ValueError as error:
                    if not self.skips_broken:
                        raise
                    warnings.warn(str(error), stacklevel=2)
                    self.files.remove(item)
                    continue
            part = _tensor(image, self.name)
            is_batch = part.ndim == 4 or isinstance(images, DataLoader) and images.batch_size
            label = label.tolist() if isinstance(label, np.ndarray | Tensor) else label
            self._read_labels.extend(
                label if is_batch and isinstance(label, list | tuple) else [label]
            )
            yield part if is_batch else part[None]

    def _decode(self, picture: str | os.PathLike[str] | Image.Image, index: int) -> np.ndarray:
        if (channels := self.form.channels) not in (1, 3):
            raise ValueError(
                f"{self.name} holds pictures, which have 1 or 3 channels, but the model seems to "
                f"take {channels}; set its `channels`, or pass arrays"
            )
        if not isinstance(picture, Image.Image):
            return read_image(picture, channels, self.form.scaled_sides, self._depth)
        with naming_failures(self.describe(index)):
            return as_array(picture, channels, self._depth)

    def _check_count(self) -> None:
        if self.count == 0:
            raise ValueError(f"{self.name} is empty")
        if self.count is not None and self._given_labels is not None:
            labels = len(class_numbers(self._given_labels))
            if labels != self.count:
                raise ValueError(f"{self.name} has {self.count} images but {labels} labels")


def image_batches(images: Images, batch_size: int, name: str = "images") -> Iterator[Tensor]:
    """The images in order, at their own size."""
    return ImageSet(images, name, ImageFormat()).batches(batch_size)


def warn_of_other_sizes(sets: list[ImageSet]) -> None:
    """Compares each set with the first, once they have been read."""
    for other in sets[1:]:
        if sizes := other.sizes - (first := sets[0]).sizes:
            warnings.warn(
                f"{first.name} has images of {min(first.sizes)} but {other.name} of {min(sizes)}, "
                "and the sizes alone may separate them. Set the model's `size`.",
                stacklevel=3,
            )


def shuffles(images: Images) -> bool:
    if not isinstance(images, DataLoader):
        return False
    sampler = getattr(images.batch_sampler, "sampler", images.sampler)
    is_random = isinstance(sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler)
    return is_random or getattr(sampler, "shuffle", False)  # as DistributedSampler does


def _is_column(images: Any) -> bool:
    """Paths or pictures in a NumPy array or in a column of a table."""
    kind = getattr(getattr(images, "dtype", None), "kind", None)
    return kind in ("O", "U", "T") and images.ndim == 1


def _lists_batches(images: Any) -> bool:
    """Such as `list(loader)`, whose length does not count its images."""
    first = _image_and_label(images[0])[0] if isinstance(images, list | tuple) and images else None
    return getattr(first, "ndim", 0) == 4


def _room(batch_size: int, most_pixels: float, pixels_each: int) -> int:
    return int(max(1, min(batch_size, most_pixels / max(1, pixels_each))))


def _is_picture(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | Image.Image) or getattr(item, "ndim", 0) > 2


def _image_and_label(item: Any) -> tuple[Any, Any]:
    """An item is an image, `(image, label, ...)`, or a dict as Hugging Face's datasets give."""
    if isinstance(item, Mapping):
        image = next((item[key] for key in _IMAGE_KEYS if key in item), item)
        return image, next((item[key] for key in _LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _tensor(images: Any, name: str) -> Tensor:
    if isinstance(images, Tensor):
        return images.detach()
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return torch.from_numpy(images.copy())  # the original may be read-only or reversed
    raise TypeError(
        f"{name} holds a {type(images).__name__} where an image should be: an array of numbers, a "
        f"tensor, a PIL image or a path, alone, as (image, label) or under one of {_IMAGE_KEYS}"
    )
