"""Readers that turn the benchmarks' official files into 32 px images and labels."""

import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from oodpaper.datasets.labels import NO_CLASS

Arrays = tuple[np.ndarray, np.ndarray]  # images, labels


def read_cifar(classes: int, split: str, archive: Path) -> Arrays:
    from torchvision import datasets

    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        datasets.utils.extract_archive(archive, folder)
        data = getattr(datasets, f"CIFAR{classes}")(folder, train=split == "train")
    return data.data, np.array(data.targets)


def read_svhn(split: str, matrix: Path) -> Arrays:
    from torchvision.datasets import SVHN

    data = SVHN(matrix.parent, split)
    return data.data.transpose(0, 2, 3, 1), data.labels


def read_stl10(archive: Path) -> Arrays:
    """The test split alone: unpacking the archive would write 3 GB of other images."""
    with tarfile.open(archive) as tar:
        pixels, labels = (
            np.frombuffer(_member(tar, f"stl10_binary/test_{part}.bin").read(), np.uint8)
            for part in "Xy"
        )
    images = pixels.reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)  # stored column by column
    return np.stack([_to_32_px(Image.fromarray(image)) for image in images]), labels - 1


def read_celeba(archive: Path, partition: Path) -> Arrays:
    parts = dict(line.split() for line in partition.read_text().splitlines())
    with zipfile.ZipFile(archive) as photos:
        images = [
            _to_32_px(Image.open(photos.open(f"img_align_celeba/{name}")))
            for name, part in parts.items()
            if part == "2"  # the test split
        ]
    return np.stack(images), np.full(len(images), NO_CLASS)


def read_jpeg_archive(archive: Path) -> Arrays:
    with tarfile.open(archive) as tar:
        images = {
            entry.name: _to_32_px(Image.open(_member(tar, entry)))
            for entry in tar
            if entry.name.endswith(".jpg") and not Path(entry.name).name.startswith(".")
        }
    return np.stack([images[name] for name in sorted(images)]), np.full(len(images), NO_CLASS)


def _member(tar: tarfile.TarFile, entry: str | tarfile.TarInfo) -> IO[bytes]:
    file = tar.extractfile(entry)
    assert file is not None  # the checksum has vouched for the archive's contents
    return file


def _to_32_px(image: Image.Image) -> np.ndarray:
    """Straight to 32 x 32 with no crop, as the authors do; faces are squashed."""
    return np.asarray(image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR))
