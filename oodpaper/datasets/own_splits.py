"""A user's folders or `.npz` files as the splits of a dataset."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oodpaper.datasets.image_files import class_folder, find_images
from oodpaper.datasets.image_set import ImageSet
from oodpaper.datasets.labels import NO_CLASS
from oodpaper.datasets.pixels import ImageFormat
from oodpaper.datasets.splits import Split, load_split, save_split
from oodpaper.system.storage import digest, is_whole

_MOST_BYTES = 2**35  # a split is held in memory, by each worker


@dataclass(frozen=True)
class OwnImages:
    test: Path
    train: Path | None
    form: ImageFormat

    def paths(self, cache: Path) -> dict[str, Path]:
        """The `.npz` file of each split. One is made in `cache`, and again after any change."""
        paths = {}
        for split, source in {"train": self.train, "test": self.test}.items():
            if source and source.is_file() and self.form.size is None:
                paths[split] = source
            elif source:
                paths[split] = cache / f"{source.stem}-{self.key}-{split}.npz"
                if not is_whole(paths[split]):
                    save_split(paths[split], self._read(source))
        return paths

    @property
    def key(self) -> str:
        sources = filter(None, [self.train, self.test])
        files = [file for source in sources for file in find_images(source, source.name)]
        states = [
            (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in (Path(f).stat() for f in files)
        ]
        return digest([files, states, self.form.size])

    def _read(self, source: Path) -> Split:
        given = load_split(source) if source.is_file() else None
        found = ImageSet(given.images if given else source, str(source), self.form)
        labels = given.labels if given else self._labels(source, found.files)
        parts: list[np.ndarray] = []
        for pixels in found.batches(256, 2**22):
            parts.append((pixels * 255).round().byte().permute(0, 2, 3, 1).numpy())
            if parts[-1].shape[1:] != parts[0].shape[1:]:
                raise ValueError(f"the images of {source} differ in size; give with_images a size")
            if parts[0][0].nbytes * len(labels) > _MOST_BYTES:
                raise ValueError(f"{source} would take over 32 GiB; give with_images a lower size")
        origin = given.source if given else f"The folder {source.parent.name}/{source.name}"
        return Split(np.concatenate(parts), labels, origin)

    def _labels(self, folder: Path, files: list[str]) -> np.ndarray:
        """Both splits number the classes by the training set's subfolders, in sorted order."""
        if self.train is None:
            return np.full(len(files), NO_CLASS)
        known = {class_folder(file, self.train) for file in find_images(self.train, "train")}
        numbers = {name: number for number, name in enumerate(sorted(filter(None, known)))}
        for file in (file for file in files if class_folder(file, folder) not in numbers):
            raise ValueError(f"{file} is not in the subfolder of a class that {self.train} has")
        return np.array([numbers[class_folder(file, folder) or ""] for file in files])
