"""The known datasets, and how each becomes a `<name>-<split>.npz` file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from oodpaper.datasets import archives, demo_data
from oodpaper.datasets.downloads import RemoteFile, UnavailableError
from oodpaper.datasets.splits import Split, load_split, save_split, split_path


@dataclass(frozen=True)
class Source:
    count: int  # images, for planning before they are on disk
    files: tuple[RemoteFile, ...]
    build: Callable[..., Split]  # from the files' paths
    side: int = 32


def _official(
    sentence: str, count: int, read: Callable[..., archives.Arrays], *files: RemoteFile
) -> Source:
    def build(*paths: Path) -> Split:
        images, labels = read(*paths)
        return Split(np.ascontiguousarray(images), labels.astype(np.int64), sentence)

    return Source(count, files, build)


def _file(address: str, name: str, md5: str) -> RemoteFile:
    return RemoteFile(name, f"{address}/{name}", md5)


def _drive_file(identifier: str, name: str, md5: str) -> RemoteFile:
    return RemoteFile(name, f"https://drive.google.com/uc?id={identifier}", md5, google_drive=True)


_TORONTO, _STANFORD = "https://www.cs.toronto.edu/~kriz", "http://ufldl.stanford.edu/housenumbers"
_CIFAR = {
    10: _file(_TORONTO, "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    100: _file(_TORONTO, "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
}
_SVHN = {
    "train": _file(_STANFORD, "train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
    "test": _file(_STANFORD, "test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
}

SOURCES: dict[tuple[str, str], Source] = {
    **{
        (f"cifar{classes}", split): _official(
            f"CIFAR-{classes} {split}, from the official archive",
            count,
            partial(archives.read_cifar, classes, split),
            file,
        )
        for classes, file in _CIFAR.items()
        for split, count in [("train", 50_000), ("test", 10_000)]
    },
    **{
        ("svhn", split): _official(
            f"SVHN {split}, from the official file",
            count,
            partial(archives.read_svhn, split),
            _SVHN[split],
        )
        for split, count in [("train", 73_257), ("test", 26_032)]
    },
    ("stl10", "test"): _official(
        "STL-10 test, from the official archive, resized bilinearly",
        8_000,
        archives.read_stl10,
        _file(
            "http://ai.stanford.edu/~acoates/stl10",
            "stl10_binary.tar.gz",
            "91f7769df0f17e558f3565bffb0c7dfb",
        ),
    ),
    ("celeba", "test"): _official(
        "CelebA test, from the official aligned images, resized bilinearly",
        19_962,
        archives.read_celeba,
        _drive_file(
            "0B7EVK8r0v71pZjFTYXZWM3FlRnM",
            "img_align_celeba.zip",
            "00d2c5bc6d35e252742224ab0c1e8fcb",
        ),
        _drive_file(
            "0B7EVK8r0v71pY0NSMzRuSXJEVkk",
            "list_eval_partition.txt",
            "d32c9cbf5e040fd4025c592c306e6668",
        ),
    ),
    ("tinyimagenet", "test"): _official(
        "Imagenet_resize, from Liang et al.'s archive",
        10_000,
        archives.read_jpeg_archive,
        _file(
            "https://www.dropbox.com/s/raw/kp3my3412u5k9rl",
            "Imagenet_resize.tar.gz",
            "0f9ff11d45babf2eff5fe12281d1ac31",
        ),
    ),
    ("lsun", "test"): _official(
        "LSUN_resize, from Liang et al.'s archive",
        10_000,
        archives.read_jpeg_archive,
        _file(
            "https://www.dropbox.com/s/raw/moqh2wh8696c3yl",
            "LSUN_resize.tar.gz",
            "278b7b31c8cb7e804a1465a8ce03a2dc",
        ),
    ),
    **{
        (name, split): Source(count, (), partial(build, split), demo_data.SIDE)
        for name, build, counts in [
            ("digits04", partial(demo_data.digits, 0), (601, 300)),
            ("digits59", partial(demo_data.digits, 5), (598, 298)),
            ("temple", partial(demo_data.photo_patches, "china.jpg", "danielbuechele"), (702, 338)),
            ("flower", partial(demo_data.photo_patches, "flower.jpg", "vultilion"), (702, 338)),
        ]
        for split, count in zip(["train", "test"], counts, strict=True)
    },
}


def obtain(folder: Path, name: str, split: str, download: bool = True) -> Split:
    """Load a split, first making its file if there is none. A file placed by hand is used."""
    path = split_path(folder, name, split)
    if not path.exists():
        if (name, split) not in SOURCES:
            raise UnavailableError(f"it is not a known dataset. Save its images as {path}")
        source = SOURCES[name, split]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"):
            if not path.exists():  # another process may have made it while we waited
                paths = [file.fetch(folder, download) for file in source.files]
                save_split(path, source.build(*paths))
    return load_split(path)


def needs_download(folder: Path, name: str, split: str) -> bool:
    files = SOURCES[name, split].files if (name, split) in SOURCES else ()
    is_made = split_path(folder, name, split).exists()
    return not is_made and not all((folder / file.name).exists() for file in files)


def image_count(folder: Path, name: str, split: str) -> int:
    """How many images a split has, or will have once it is fetched."""
    path = split_path(folder, name, split)
    if path.exists():
        return len(load_split(path))
    return SOURCES[name, split].count if (name, split) in SOURCES else 0


def image_side(name: str) -> int:
    """The height and width that a dataset's training images will have once they are fetched."""
    return SOURCES[name, "train"].side if (name, "train") in SOURCES else 32
