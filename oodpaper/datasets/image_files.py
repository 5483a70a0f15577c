"""Finding image files in a folder, and decoding each as a viewer would show it."""

import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from oodpaper.datasets.pixels import MOST_FED
from oodpaper.system.storage import check_not_a_pointer

# Phone cameras reach 200 megapixels, and pixel-shift cameras 400. Only a JPEG can be decoded small.
_MOST_MEGAPIXELS, _MOST_IN_A_JPEG = 200, 500
_LEAST_DECODED = 2048  # px a side, so that ordinary photos are decoded in full

_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
_SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error)  # each has its own


def find_images(folder: Path, name: str) -> list[str]:
    """The images at any depth under a folder, in sorted order, or the one file that is named."""
    if folder.is_file():
        return [str(folder)]
    if not folder.exists():
        raise FileNotFoundError(f"{name}: there is no folder or file {folder}")
    images: list[str] = []
    others: list[str] = []
    for file in _files(str(folder), frozenset()):
        (images if file.lower().endswith(_SUFFIXES) else others).append(file)
    if not images:
        found = f", only files such as {others[0]}" if others else ""
        raise ValueError(f"{name}: {folder} holds no image ({', '.join(_FORMATS)}){found}")
    if others:
        warnings.warn(
            f"{name}: left out {len(others)} of the files, such as {others[0]}, because the "
            f"formats read are {', '.join(_FORMATS)}.",
            stacklevel=2,
        )
    return images


def class_folder(file: str, folder: Path) -> str | None:
    """The subfolder of `folder` that a file lies in, which names its class."""
    parts = Path(file).relative_to(folder).parts
    return parts[0] if len(parts) > 1 else None


def read_image(
    file: str | os.PathLike[str], channels: int = 3, scaled_to: Sequence[float] | None = None
) -> np.ndarray:
    """A file as a uint8 H x W x channels array. `scaled_to` are the sides that it will be given."""
    with opened(file, scaled_to) as image:
        if scaled_to:
            side = int(max(_LEAST_DECODED, *scaled_to))
            image.draft(None, (side, side))
        return as_array(image, channels)


@contextmanager
def opened(
    file: str | os.PathLike[str], scaled_to: Sequence[float] | None
) -> Iterator[Image.Image]:
    """An image of which only the header has been read, and checked."""
    with (
        naming_failures(os.fspath(file)),
        _own_size_limit(),
        Image.open(file, formats=_readable_formats()) as image,
    ):
        found = f"it has {image.width} x {image.height} px"
        limit = _MOST_IN_A_JPEG if image.format in ("JPEG", "MPO") else _MOST_MEGAPIXELS
        if image.width * image.height > limit * 10**6:
            raise ValueError(f"{found}, and the limit for {image.format} is {limit} megapixels")
        if image.width * image.height > MOST_FED and not scaled_to:
            raise ValueError(f"{found}, which is too large unless the model's `size` is set")
        yield image


@contextmanager
def naming_failures(name: str) -> Iterator[None]:
    try:
        yield
    except _DECODING_ERRORS as error:
        check_not_a_pointer(Path(name))
        raise ValueError(
            f"{name} cannot be read as an image ({error}); replace or remove it"
        ) from error


def as_array(image: Image.Image, channels: int) -> np.ndarray:
    """Upright, 8 bits deep, and with white behind whatever is transparent."""
    image = _upright(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save them as integers")
    if image.mode.startswith("I"):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("its pixels do not fit in 16 bits")
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.array(image.convert("RGB" if channels == 3 else "L")))


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = None
    with suppress(*_DECODING_ERRORS):  # a viewer shows the pixels whatever the metadata
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _files(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            continue
        yield from _files(entry.path, ancestors | {real}) if entry.is_dir() else [entry.path]


def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]  # AVIF came with Pillow 11.2


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Pillow's limit of 179 megapixels would refuse a phone's photo."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before
