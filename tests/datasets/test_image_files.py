import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import oodpaper as op
from oodpaper.datasets.image_files import find_images, read_image
from tests.tiny_classifier import noise_images, tiny_model

RGB = noise_images(1, side=12)[0, :8]
GREY = RGB[..., :1].repeat(3, axis=2)
PICTURE, GREY_PICTURE = Image.fromarray(RGB), Image.fromarray(GREY[..., 0])
# Orientation 6, and a resolution given as text.
SIDEWAYS_WITH_AN_ODD_TAG = b"Exif\0\0II*\0" + struct.pack(
    "<IH HHII HHI4s I", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0
)


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6  # "turn it clockwise to view it"
    return {"exif": exif}


@pytest.mark.parametrize(
    "name, picture, options, expected",
    [
        ("a.PNG", PICTURE, {}, RGB),
        ("a.webp", PICTURE, {"lossless": True}, RGB),
        ("a.bmp", PICTURE, {}, RGB),
        ("png-named.jpg", PICTURE, {"format": "png"}, RGB),
        ("grey.png", GREY_PICTURE, {}, GREY),
        ("grey-alpha.png", GREY_PICTURE.convert("LA"), {}, GREY),
        ("rgba.png", PICTURE.convert("RGBA"), {}, RGB),
        ("clear.png", Image.new("RGBA", (12, 8)), {}, np.full_like(RGB, 255)),
        ("palette.png", PICTURE.quantize(), {}, RGB),
        ("palette.gif", PICTURE.quantize(), {}, RGB),
        ("cmyk.tif", PICTURE.convert("CMYK"), {}, RGB),
        ("16-bit.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), {}, GREY),
        ("16-bit.tiff", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), {}, GREY),
        ("turned.png", Image.fromarray(np.rot90(RGB)), sideways(), RGB),
        ("turned.tif", Image.fromarray(np.rot90(RGB)), sideways(), RGB),
        ("odd-tag.png", Image.fromarray(np.rot90(RGB)), {"exif": SIDEWAYS_WITH_AN_ODD_TAG}, RGB),
        ("broken-exif.png", PICTURE, {"exif": b"Exif\0\0garbage!"}, RGB),
        ("un été à 100%.png", PICTURE, {}, RGB),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_reads_as_its_clean_rgb_copy(name, picture, options, expected, tmp_path):
    picture.save(tmp_path / name, **options)
    (file,) = find_images(tmp_path, "test")
    assert np.array_equal(read_image(file), expected)


@pytest.mark.parametrize("name, mode", [("a.JPG", "RGB"), ("a.jpeg", "CMYK")])
def test_a_sideways_jpeg_reads_upright(name, mode, tmp_path):
    picture = Image.fromarray(np.rot90(RGB)).convert(mode)
    picture.save(tmp_path / name, quality=100, subsampling=0, **sideways())
    (file,) = find_images(tmp_path, "test")
    np.testing.assert_allclose(read_image(file).astype(int), RGB, atol=4)


@pytest.mark.filterwarnings("error")
def test_system_files_are_passed_over_in_silence(tmp_path):
    for name in [".DS_Store", "._a.jpg", "Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/a.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"junk")
    PICTURE.save(tmp_path / "a.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path, "test") == [str(tmp_path / "a.png")]


@pytest.mark.parametrize(
    "name, start",
    [
        ("b.HEIC", b""),
        ("b.jxl", b""),
        ("b.nii.gz", b""),
        ("b.CR2", b""),
        ("1.2.840.7", bytes(128) + b"DICM"),
        ("upload", b"\0\0\0\x18ftypheic"),
    ],
)
def test_an_image_in_another_format_counts_as_broken(name, start, tmp_path):
    PICTURE.save(tmp_path / "a.png")
    (tmp_path / name).write_bytes(start + bytes(64))
    with pytest.raises(ValueError, match=f"{name} cannot be read as an image .*none of JPEG, PNG"):
        op.MSP().fit(tiny_model()).score(tmp_path)


@pytest.mark.filterwarnings("error")
def test_an_image_is_read_whatever_its_name_and_labels_beside_it_are_not(tmp_path):
    (tmp_path / "a.txt").write_text("BMW 0.5 0.5")  # which begins as a BMP does
    with pytest.raises(ValueError, match="holds no image .* only files such as .*a.txt"):
        find_images(tmp_path, "test")
    names = ["a.png", "b", "c.jpg_large"]
    for name, kind in zip(names, ["png", "webp", "jpeg"], strict=True):
        PICTURE.save(tmp_path / name, kind)
    assert find_images(tmp_path, "test") == [str(tmp_path / name) for name in names]
    (tmp_path / "d.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    with pytest.warns(UserWarning, match="not images are left out: 1, such as .*d.mp4"):
        assert len(op.MSP().fit(tiny_model()).score(tmp_path)) == 3


def test_mixed_sizes_score_as_they_do_alone(tmp_path):
    images = [noise_images(1, side, side)[0, :7] for side in (7, 30, 12)]
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    detector = op.MSP().fit(tiny_model(size=6))
    alone = [detector.score(image[None])[0] for image in images]
    np.testing.assert_allclose(detector.score(tmp_path), alone, rtol=1e-5)


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.webp", "b.tif", "b.gif", "b.bmp"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
@pytest.mark.filterwarnings("ignore")
def test_a_broken_image_is_named(name, kept, tmp_path):
    PICTURE.save(tmp_path / "a.png")
    PICTURE.save(file := tmp_path / name)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} cannot be read as an image"):
        op.MSP().fit(tiny_model()).score(tmp_path)


def test_a_git_lfs_pointer_is_called_one(tmp_path):
    (tmp_path / "a.png").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(ValueError, match="a.png is a Git LFS pointer"):
        read_image(tmp_path / "a.png")


def test_a_nan_pixel_in_a_file_is_named(tmp_path):
    Image.fromarray(np.full((6, 6), np.nan, np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="a.tif .*floating-point pixels"):
        op.MSP().fit(tiny_model()).score(tmp_path)


@pytest.mark.parametrize(
    "side, size, message",
    [
        (22_000, 16, "the limit for PNG is 200 megapixels"),
        (5000, None, "unless the model's `size`"),
    ],
)
def test_an_image_past_the_limit_is_refused_from_its_header(side, size, message, tmp_path):
    PICTURE.save(file := tmp_path / "a.png")
    content = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(ValueError, match=f"{side} x {side} px, .*{message}"):
        op.MSP().fit(tiny_model(size=size)).score(file)


def test_only_a_huge_jpeg_is_decoded_small(tmp_path):
    for side, decoded in [(4000, 4000), (4200, 2100)]:
        Image.linear_gradient("L").resize((side, side)).save(file := tmp_path / "a.jpg")
        found = read_image(file, 1, scaled_to=(16, 16))
        assert found.shape == (decoded, decoded, 1)
        np.testing.assert_allclose(found[:, 0, 0], np.linspace(0, 255, decoded), atol=2)


@pytest.mark.slow
def test_a_200_megapixel_photo_is_scored(tmp_path):
    Image.new("RGB", (16320, 12240), "grey").save(tmp_path / "phone.jpg")
    detector = op.MSP().fit(tiny_model(size=8))
    expected = detector.score(Image.new("RGB", (8, 8), "grey"))
    np.testing.assert_allclose(detector.score(tmp_path), expected, rtol=1e-5)


@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_is_read_as_pillow_turns_it(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(file := tmp_path / "a.jpg", exif=exif)
    with Image.open(file) as picture:
        assert np.array_equal(read_image(file), ImageOps.exif_transpose(picture))
