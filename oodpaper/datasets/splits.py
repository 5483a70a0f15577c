"""Image sets on disk, as `<name>-<split>.npz`, and subsets of them."""

import hashlib
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from oodpaper.datasets.labels import NO_CLASS
from oodpaper.system.storage import DamagedFileError, read_arrays, write_arrays

_REMEDY = (
    "It must hold `images` (uint8, N x H x W x 3) and `labels` (N integers, -1 if none). "
    "Replace it, or delete it to have it made again."
)


@dataclass(frozen=True, eq=False)
class Split:
    """The train or test images of one dataset."""

    images: np.ndarray  # uint8, N x H x W x 3, RGB
    labels: np.ndarray  # int64, N
    source: str  # one sentence on where the images come from

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels and labels, whatever the file's name or compression."""
        state = hashlib.sha256(str(self.images.shape).encode())
        state.update(np.ascontiguousarray(self.images).data)
        state.update(self.labels.astype("<i8").tobytes())
        return state.hexdigest()[:10]

    @cached_property
    def channel_statistics(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and population standard deviation, in [0, 1] pixels."""
        levels = np.arange(256) / 255
        counts = [np.bincount(self.images[..., c].ravel(), minlength=256) for c in range(3)]
        shares = np.array(counts) / self.images[..., 0].size
        mean = shares @ levels
        variance = (shares * (levels - mean[:, None]) ** 2).sum(axis=1)
        return mean.tolist(), np.sqrt(variance).tolist()

    def per_class_fraction(
        self, fraction: float, rng: np.random.Generator | None = None
    ) -> "Split":
        """The first floor(fraction * n) images of each class, or a random draw given `rng`."""
        if fraction == 1:
            return self
        kept = []
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            count = math.floor(Fraction(str(fraction)) * len(members))  # 0.29 * 100 < 29 in floats
            if count < 2:
                raise ValueError(
                    f"fraction={fraction} keeps {count} of the {len(members)} images of class "
                    f"{label}; every class needs 2 or more"
                )
            kept.append((members if rng is None else rng.permutation(members))[:count])
        index = np.sort(np.concatenate(kept))
        return Split(self.images[index], self.labels[index], self.source)


def check_labels(train: Split, test: Split, train_file: Path, test_file: Path) -> None:
    """Every image of an ID set needs a class, and each test class needs training images."""
    for split, file in [(train, train_file), (test, test_file)]:
        if count := np.count_nonzero(split.labels == NO_CLASS):
            cause = f"labels {count:,} of its {len(split):,} images -1, which is no class"
            if count == len(split):
                cause = "has no classes: it needs an array called `labels`, in lower case"
            raise ValueError(f"{file} {cause}. Every image of an ID set needs its class.")
    if unknown := np.setdiff1d(test.labels, train.labels).tolist():
        raise ValueError(
            f"{test_file} has the labels {unknown[:5]}, which no image of {train_file.name} has. "
            "Number the classes alike in both."
        )


def split_path(folder: Path, name: str, split: str) -> Path:
    return folder / f"{name}-{split}.npz"


def save_split(path: Path, split: Split) -> None:
    write_arrays(path, {"images": split.images, "labels": split.labels, "source": split.source})


def load_split(path: Path) -> Split:
    status = path.stat()
    return _load_split(path.resolve(), (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=16)
def _load_split(path: Path, file_identity: tuple[int, ...]) -> Split:
    """Read and check a file; `file_identity` only keeps a replaced file out of the cache."""
    arrays = read_arrays(path, _REMEDY)
    if "images" not in arrays:
        raise DamagedFileError(path, f"it holds {sorted(arrays)}", _REMEDY)
    images = arrays["images"]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3 or not images.size:
        raise DamagedFileError(path, f"images are {images.dtype} {images.shape}", _REMEDY)
    labels = arrays.get("labels", np.full(len(images), NO_CLASS))
    if labels.dtype.kind not in "iu" or labels.shape not in [(len(images),), (len(images), 1)]:
        found = f"labels are {labels.dtype} {labels.shape} for {len(images)} images"
        raise DamagedFileError(path, found, _REMEDY)
    source = str(arrays.get("source", f"{path.name}, placed by hand"))
    return Split(np.ascontiguousarray(images), labels.astype(np.int64).ravel(), source)
