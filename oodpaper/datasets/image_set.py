"""Users' images in any container, streamed as batches of float N x C x H x W pixels in [0, 1]."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from oodpaper.datasets.bit_depth import BitDepth
from oodpaper.datasets.image_files import (
    as_array,
    class_folder,
    find_images,
    naming_failures,
    opened,
    read_image,
)
from oodpaper.datasets.labels import class_names, class_numbers
from oodpaper.datasets.loaders import reloaded, rows_of
from oodpaper.datasets.pixels import FORMS, MOST_FED, ImageFormat

#: An array or tensor, a folder or file, a Dataset or list, or a DataLoader; or `(images, labels)`.
Images = Any

_TELLING = 64  # images of a sample; fewer may all be dark by chance
_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels")


class ImageSet:
    """Images that are read only when their batch is due.

    `name` is the caller's argument, for error messages.
    """

    def __init__(self, images: Images, name: str, form: ImageFormat) -> None:
        self.name, self.form = name, form
        self.files: list[str] = []  # if the images are those of `folder`
        self.skips_broken = False  # then such a file gets a warning, and is dropped from `files`
        self._depth = BitDepth()
        self._rows: list[int] | None = None  # of a sample, in the whole set
        self._given_labels: Any = None
        self._read_labels: list[Any] = []
        self._whole_labels: Any = None  # of the set that this one is a sample of
        if isinstance(images, tuple) and len(images) == 2 and not _is_picture(images[1]):
            images, self._given_labels = images
        if isinstance(images, str | os.PathLike):
            self.folder = Path(images).expanduser()
            images = self.files = find_images(self.folder, name)
        elif isinstance(images, Image.Image):
            images = [images]
        elif isinstance(images, DataLoader):
            is_stream = isinstance(images.dataset, IterableDataset)
            images = reloaded(images, None if is_stream else rows_of(images))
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
        if isinstance(images, DataLoader) and isinstance(images.sampler, list):
            self.count = len(images.sampler) if images.batch_size else None
        self._check_count()

    def sample(self, count: int) -> Self:
        """At most so many, the same each time: drawn at random, or the first of a stream."""
        sample, images = copy.copy(self), self._images
        if self.count is not None and (self._is_indexed or not self._is_stream()):
            rows = np.sort(np.random.default_rng(0).permutation(self.count)[:count]).tolist()
            sample.files = [self.files[row] for row in rows] if self.files else []
            if isinstance(images, np.ndarray | Tensor):
                sample._images = images[rows]
            elif isinstance(images, DataLoader):
                sample._images = reloaded(images, [images.sampler[row] for row in rows])  # type: ignore[index]
            else:
                sample._images = (
                    [images[r] for r in rows] if type(images) is list else Subset(images, rows)
                )
        else:
            rest, sample._images, rows = iter(images), [], []
            while len(rows) < count and (item := next(rest, None)) is not None:
                sample._images.append(_kept(item))
                more = len(image) if self._is_batch(image := _image_and_label(item)[0]) else 1
                rows += range(len(rows), len(rows) + more)
            if self.is_read_once:
                self._images = chain(sample._images, rest)
        if self._given_labels is not None:
            labels = self._given_labels
            sample._given_labels = np.asarray(
                labels.cpu() if isinstance(labels, Tensor) else labels
            )[rows]
        sample._rows, sample.count, sample.is_read_once = rows, len(rows), False
        sample._read_labels, sample._whole_labels = [], self._all_labels()
        sample._check_count()
        return sample

    def keep_files(self, files: list[str]) -> None:
        self.files[:], self.count = files, len(files)

    def describe(self, index: int) -> str:
        item = self._images[index] if self._is_indexed and isinstance(self._images, list) else None
        if isinstance(item, str | os.PathLike):
            return os.fspath(item)
        return f"{self.name}[{self._rows[index] if self._rows else index}]"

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
            if self.count == 1:
                yield part
            elif len(part) > 1 and not held:
                yield from part.split(room)
            else:
                held.extend(part)
        if held:
            yield torch.stack(held)

    @property
    def may_have_labels(self) -> bool:
        """False where that shows without a pass over the images."""
        if self._all_labels() is not None:
            return True
        first = self.sample(1)
        return next(first.batches(1)) is not None and first.labels() is not None

    def labels(self) -> Tensor | None:
        """The classes, if every image has one. A Dataset's are known once it has been read."""
        if (labels := self._all_labels()) is None:
            return None
        if self._whole_labels is not None:  # a sample may lack some classes
            return class_numbers(self._whole_labels)[self._rows]
        return class_numbers(labels)

    def class_names(self) -> dict[int, str] | None:
        """The name of each number that `labels` may hold."""
        labels = self._all_labels() if self._whole_labels is None else self._whole_labels
        return None if labels is None else class_names(labels)

    def _parts(self, batch_size: int, most_pixels: float) -> Iterator[Tensor]:
        """Checked pixels, in the portions that the container gives."""
        start = 0
        for raw in self._raw_parts(batch_size, most_pixels):
            part = self.form.pixels(raw, self.describe_from(start))
            if self.form.size is None and part.shape[2] * part.shape[3] > MOST_FED:
                shape = "{} x {} px".format(*part.shape[:1:-1])
                raise ValueError(f"{self.describe(start)} has {shape}; set the model's `size`")
            start += len(part)
            yield part
        self.count = start
        self._check_count()
        if self._rows is None or start >= _TELLING:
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
            is_batch = self._is_batch(part)
            are_several = is_batch and (isinstance(label, list | tuple) or _axes(label))
            self._read_labels.extend(map(_as_class, label if are_several else [label]))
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

    def _is_stream(self) -> bool:
        return not isinstance(getattr(self._images, "sampler", None), list)

    def _is_batch(self, image: Any) -> bool:
        is_collated = isinstance(self._images, DataLoader) and self._images.batch_size
        return bool(is_collated) or getattr(image, "ndim", 0) == 4

    def _all_labels(self) -> Any:
        if self._given_labels is not None:
            return self._given_labels
        found = [class_folder(f, self.folder) for f in self.files] or self._read_labels
        return None if not found or any(label is None for label in found) else found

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


def _axes(value: Any) -> int:
    return value.ndim if isinstance(value, np.ndarray | Tensor) else 0


def _as_class(label: Any) -> Any:
    """`None` for a Dataset's other targets, such as masks, boxes or attributes."""
    while (isinstance(label, list | tuple) or _axes(label)) and len(label) == 1:
        label = label[0]
    if isinstance(label, np.ndarray | np.generic | Tensor) and not label.ndim:
        label = label.item()
    return label if isinstance(label, str | bytes | Real) and label == label else None


def _kept(item: Any) -> tuple[Any, Any]:
    """As it is now: a stream may refill its array, or close its file, for the next item."""
    image, label = _image_and_label(item)
    if isinstance(image, Image.Image):
        with suppress(Exception):  # a broken one is named when it is read
            image.load()
    image, label = (v.detach().clone() if isinstance(v, Tensor) else v for v in (image, label))
    image, label = (v.copy() if isinstance(v, np.ndarray) else v for v in (image, label))
    return image, label


def _tensor(images: Any, name: str) -> Tensor:
    if isinstance(images, Tensor):
        images = images if type(images) is Tensor else images.as_subclass(Tensor)
        return images.detach() if images.requires_grad else images
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return torch.from_numpy(images.copy())  # the original may be read-only or reversed
    raise TypeError(
        f"{name} holds a {type(images).__name__} where an image should be: an array of numbers, a "
        f"tensor, a PIL image or a path, alone, as (image, label) or under one of {_IMAGE_KEYS}"
    )
