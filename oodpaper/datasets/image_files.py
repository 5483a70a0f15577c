"""Finding image files in a folder, and decoding each as a viewer would show it."""

import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from oodpaper.datasets.bit_depth import BitDepth, at_8_bits
from oodpaper.datasets.pixels import MOST_FED
from oodpaper.system.storage import check_not_a_pointer

# Phone cameras reach 200 megapixels, and pixel-shift cameras 400. Only a JPEG can be decoded small.
_MOST_MEGAPIXELS, _MOST_IN_A_JPEG = 200, 500
_LEAST_DECODED = 2048  # px a side, so that ordinary photos are decoded in full

_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
# Images that are not read. They count as broken files, so that a set never shrinks unseen.
_UNREAD = (
    ".heic .heif .hif .jxl .jp2 .j2k .jpf .jpx .jxr .qoi .tga .pcx .ico .dds .psd .svg .eps .exr "
    ".hdr .pfm .pam .dcm .dicom .nii .nii.gz .fits .fit .czi .nd2 .svs .raw .dng .cr2 .cr3 .nef "
    ".arw .orf .raf .rw2 .pef .srw"
)
_SUFFIXES = (*(suffix for suffixes in _FORMATS.values() for suffix in suffixes), *_UNREAD.split())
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
        (images if file.lower().endswith(_SUFFIXES) or _holds_image(file) else others).append(file)
    if not images:
        found = f", only files such as {others[0]}" if others else ""
        raise ValueError(f"{name}: {folder} holds no image ({', '.join(_FORMATS)}){found}")
    if unknown := [
        file for file in others if b"\0" in _first_bytes(file)
    ]:  # text is labels or notes
        warnings.warn(
            f"{name}: files that are not images are left out: {len(unknown):,}, such as "
            f"{unknown[0]}.",
            stacklevel=2,
        )
    return images


def class_folder(file: str, folder: Path) -> str | None:
    """The subfolder of `folder` that a file lies in, which names its class."""
    parts = Path(file).relative_to(folder).parts
    return parts[0] if len(parts) > 1 else None


def read_image(
    file: str | os.PathLike[str],
    channels: int = 3,
    scaled_to: Sequence[float] | None = None,
    depth: BitDepth | None = None,
) -> np.ndarray:
    """A file as a uint8 H x W x channels array. `scaled_to` are the sides that it will be given."""
    with opened(file, scaled_to) as image:
        if scaled_to:
            side = int(max(_LEAST_DECODED, *scaled_to))
            image.draft(None, (side, side))
        return as_array(image, channels, depth)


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
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is damaged, or none of {', '.join(_FORMATS)}" if is_unknown else error
        raise ValueError(
            f"{name} cannot be read as an image ({cause}); replace or remove it"
        ) from error


def as_array(image: Image.Image, channels: int, depth: BitDepth | None = None) -> np.ndarray:
    """Upright, 8 bits deep, and with white behind whatever is transparent.

    `depth` is that of the image's set, and takes note of this image.
    """
    shallow, turn = at_8_bits(image, depth or BitDepth()), _turn_upright(image)
    image = shallow if turn is None else shallow.transpose(turn)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.array(image.convert("RGB" if channels == 3 else "L")))


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one."""
    image.load()  # which turns a TIFF, and drops its tag
    with suppress(*_DECODING_ERRORS):  # a viewer shows the pixels whatever the metadata
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _files(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            continue
        yield from _files(entry.path, ancestors | {real}) if entry.is_dir() else [entry.path]


def _holds_image(file: str) -> bool:
    """Whatever its name, as downloads and medical scans often have no suffix."""
    start = _first_bytes(file)
    if start[128:132] == b"DICM" or start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return True
    checks = (Image.OPEN[name][1] for name in _readable_formats())
    return b"\0" in start and any(check and check(start[:16]) for check in checks)


def _first_bytes(file: str) -> bytes:
    with suppress(OSError):
        if Path(file).is_file():  # a pipe would never answer
            with Path(file).open("rb") as content:
                return content.read(256)
    return b""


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
