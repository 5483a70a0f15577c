"""Bringing deep pictures to 8 bits, and refusing 16-bit files that hold fewer bits."""

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

_MANY = 8  # pictures: fewer may all be dim by chance


class BitDepth:
    """How much of their range a set's 16-bit pictures use. One dark picture proves nothing."""

    def __init__(self) -> None:
        self.pictures = self.brightest = 0

    def note(self, brightest: int) -> None:
        self.pictures, self.brightest = self.pictures + 1, max(self.brightest, brightest)

    def check(self, name: str) -> None:
        bits = max(8, self.brightest.bit_length())
        if self.pictures and bits <= (14 if self.pictures >= _MANY else 12):
            raise ValueError(
                f"{name} has 16-bit pictures whose values all fit in {bits} bits, so they would be "
                "read as nearly black. Scale them as in the network's training: save them at 8 "
                "bits, multiply them to fill 16 (by 16 for 12 bits), or pass arrays in [0, 1]."
            )


def at_8_bits(image: Image.Image, depth: BitDepth) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save them as integers")
    if image.mode.startswith("I"):  # Pillow's own conversion clips these at 255
        return _from_deep_grey(image, depth)
    if _has_deep_colour(image):  # which Pillow reduces itself, at times rounding up
        depth.note(int(np.asarray(image)[..., :3].max()) * 256 - 1)
    return image


def _from_deep_grey(image: Image.Image, depth: BitDepth) -> Image.Image:
    values, tags = np.asarray(image).astype(np.int32), getattr(image, "tag_v2", {})
    if values.min() < 0 or values.max() > 65535:
        raise ValueError("its pixels do not fit in 16 bits")
    white = 4095 if tags.get(Tag.BitsPerSample) == (12,) else 65535
    # Values in steps of 16 or 257 have been scaled up already, however dark they are.
    if white == 65535 and (values % 16).any() and (values % 257).any():
        depth.note(int(values.max()))
    grey = ((255 * values + white // 2) // white).astype(np.uint8)
    if tags.get(Tag.PhotometricInterpretation) == 0:  # 0 is white, which Pillow heeds up to 8 bits
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _has_deep_colour(image: Image.Image) -> bool:
    """Only the decoder's arguments show it, and they go once the pixels are loaded."""
    arguments = str([tile[3] for tile in getattr(image, "tile", None) or []][:1])
    return any(sign in arguments for sign in (";16B", ";16L", ";16N", ", 65535)"))
