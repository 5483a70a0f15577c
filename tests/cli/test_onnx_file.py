"""The exported file, under the very server that the guide shows."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from sklearn.datasets import load_sample_image

import oodpaper as op
from oodpaper.cli.onnx_file import onnx_file
from tests.test_deploying_docs import blocks
from tests.tiny_classifier import tiny_net

FOLDER = Path("example/digits-5-9")  # which the server reads
PHOTO = Image.fromarray(load_sample_image("flower.jpg")).reduce(5)


def write_pictures():
    FOLDER.mkdir(parents=True)
    wide, tall = PHOTO.crop((0, 0, 101, 60)), PHOTO.crop((40, 0, 85, 83))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        for kind in ("png", "jpg", "tif", "webp"):
            wide.save(FOLDER / f"turned-{orientation}.{kind}", exif=exif)
    see_through = tall.copy()
    see_through.putalpha(ImageOps.mirror(tall.convert("L")))
    deep = Image.fromarray(np.asarray(wide.convert("L")).astype(np.uint16) * 255 + 100)
    pictures = {
        "tall.png": tall,
        "strip.png": PHOTO.crop((0, 40, 127, 47)),
        "tiny.png": tall.reduce(9),
    }
    pictures |= {"alpha.png": see_through, "grey-alpha.png": see_through.convert("LA")}
    pictures |= {"cmyk.jpg": wide.convert("CMYK"), "one-bit.png": wide.convert("1")}
    for name, picture in (pictures | {f"deep.{k}": deep for k in ("png", "tif", "pgm")}).items():
        picture.save(FOLDER / name)
    wide.quantize(8).save(FOLDER / "palette.gif", transparency=0)
    deep.save(FOLDER / "deep-alpha.png", transparency=int(np.median(deep)), exif=exif)
    return sorted(FOLDER.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 12, "crop": 0.8, "interpolation": "bicubic"},
        {"size": 12, "crop": 0.8, "floor_crop": True},
        {"size": (9, 14), "crop": 0.8, "channels": 1},
        {"size": 12, "crop": 1.3},
    ],
    ids=str,
)
def test_the_guides_server_gives_what_predict_gives(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, net = write_pictures(), tiny_net(channels=settings.get("channels", 3))
    model = op.Classifier(net, 0.4, 0.2, classes=["ant", "bee", "ñu"], **settings)
    detector = op.MaxLogit().fit(model).calibrate(files, 0.4)
    Path("detector.onnx").write_bytes(content := onnx_file(detector))
    for private in (Path(__file__).parents[2], Path(torch.__file__).parent, ".py", "self."):
        assert str(private).encode() not in content

    server = {}
    exec(next(code for _, code in blocks("deploying.md") if "InferenceSession" in code), server)
    pixels = np.stack([server["read"](file) for file in files])
    label, score, is_ood = server["session"].run(None, {"pixels": pixels})
    expected = detector.predict(files)
    rounding = 0.002 * np.ptp(expected.score)
    np.testing.assert_allclose(score, expected.score, 0, rounding)
    is_clear = abs(expected.score - detector.calibration.threshold) > rounding
    assert np.array_equal(is_ood[is_clear], expected.is_ood[is_clear]) and is_ood.any()
    assert np.array_equal(label, expected.label)
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save("12-bit.png")
    for read in (server["read"], detector.predict):
        with pytest.raises(ValueError, match="16-bit picture"):
            read("12-bit.png")
    assert server["names"][0] == ["ant", "bee", "ñu"][server["label"][0]]
    assert server["about"]["preprocessing"]["std"] == [0.2]
