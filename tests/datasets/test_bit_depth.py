import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import oodpaper as op
from oodpaper.datasets.image_files import read_image
from tests.tiny_classifier import noise_images, tiny_model

pytestmark = pytest.mark.filterwarnings("error")
COLOUR = noise_images(8)
GREY = COLOUR[..., 0]


def deepened(values, bits):
    return np.round(values / 255 * (2**bits - 1)).astype(np.uint16)


def write_grey(file, values):
    Image.fromarray(values[..., 0]).save(file)


def write_colour_png(file, values):
    """Pillow writes no 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND":
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    file.write_bytes(content)


def write_ppm(file, values, white=65535):
    file.write_bytes(b"P6 6 6 %d\n" % white + values.astype(">u2").tobytes())


def write_tiff(file, content, bits, samples=1, photometric=1):
    tags = {256: 6, 257: 6, 258: bits, 262: photometric, 273: 8, 277: samples, 279: len(content)}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    file.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(content)) + content + directory)


WRITERS = {
    "grey.png": write_grey,
    "grey.tif": write_grey,
    "grey.pgm": write_grey,
    "colour.png": write_colour_png,
    "colour.ppm": write_ppm,
    "colour.tif": lambda file, values: write_tiff(file, values.astype("<u2").tobytes(), 16, 3, 2),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_16_bit_files_are_refused_unless_they_fill_their_range(kind, tmp_path):
    detector = op.MSP().fit(tiny_model())

    def score(bits):
        for index, values in enumerate(deepened(COLOUR, bits)):
            WRITERS[kind](tmp_path / f"{index}{kind}", values)
        return detector.score(tmp_path)

    for bits in 8, 10, 12, 14:
        with pytest.raises(ValueError, match=f"images has 16-bit .* all fit in {bits} bits"):
            score(bits)
    as_bytes = GREY[..., None].repeat(3, axis=3) if "grey" in kind else COLOUR
    np.testing.assert_allclose(score(16), detector.score(as_bytes), rtol=1e-5)


def test_12_bits_are_refused_alone_and_among_ordinary_files(tmp_path):
    detector, picture = op.MSP().fit(tiny_model()), Image.fromarray(deepened(GREY[0], 12))
    picture.save(tmp_path / "a.png")
    Image.fromarray(COLOUR[0]).save(tmp_path / "b.jpg")
    for images in picture, tmp_path:
        with pytest.raises(ValueError, match="all fit in 12 bits"):
            detector.score(images)


def test_dark_pictures_are_scored():
    detector, dark = op.MSP().fit(tiny_model()), GREY // 20
    for pictures in [
        dark,
        dark.astype(np.uint16) * 257,
        deepened(dark, 12) * 16,  # the refusal's remedy
        [deepened(GREY[0], 12), deepened(GREY[1], 16) | 1],
        [deepened(GREY[0], 14)],
        [np.zeros((6, 6), np.uint16)],
    ]:
        assert len(detector.score(list(map(Image.fromarray, pictures)))) == len(pictures)


def test_what_a_deep_file_says_of_its_values_is_heeded(tmp_path):
    grey, deep = GREY[0], deepened(GREY[0], 16)
    packed = bytes.fromhex("".join(f"{value:03x}" for value in deepened(grey, 12).flat))
    write_tiff(tmp_path / "12.tif", packed, 12)
    write_tiff(tmp_path / "negative.tif", (~deep).astype("<u2").tobytes(), 16, photometric=0)
    write_ppm(tmp_path / "12.ppm", deepened(grey, 12).repeat(3), white=4095)
    for file in tmp_path.iterdir():
        assert np.array_equal(read_image(file, 1)[..., 0], grey), file.name
    Image.fromarray(deep).save(file := tmp_path / "clear.png", transparency=int(deep[0, 0]))
    assert np.array_equal(read_image(file, 1)[..., 0], np.where(grey == grey[0, 0], 255, grey))
