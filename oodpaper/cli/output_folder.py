"""The files of `oodpaper compare`: replaced together, and never at the cost of a user's own."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oodpaper.report.spreadsheets import printable
from oodpaper.system.storage import file_hash, read_versioned_json, replacing_together, write_json

_TABLES = ("metrics", "differences", "scores", "detectors", "tuning", "false_alarms")


class OutputFolder:
    """A hidden record lists what the last comparison wrote, with each file's hash."""

    def __init__(self, path: Path, detectors_to_save: Iterable[str]) -> None:
        self.path, self._record = path, path / ".written.json"
        self.detector_files: dict[str, Path] = {}
        for name in detectors_to_save:
            stem = re.sub(r"[^\w.,=-]", "_", name)[:100]
            while stem.lower() in (file.stem.lower() for file in self.detector_files.values()):
                stem += "_"  # some file systems ignore case
            self.detector_files[name] = path / "detectors" / f"{stem}.safetensors"
        self._reports = [path / "report.html", *(path / f"{name}.csv" for name in _TABLES)]
        self._written: dict[str, str] = {}
        if self._record.exists():
            self._written = read_versioned_json(self._record, 1, "Name another --output.")["files"]
        for file in [*self._reports, *self.detector_files.values()]:
            if file.exists() and not self._is_as_written(file):
                raise ValueError(
                    f"{file} is not as compare wrote it; move it, or name another --output"
                )
            file.parent.mkdir(parents=True, exist_ok=True)
        others = {*path.glob("detectors/*.safetensors")} - {*self.detector_files.values()}
        if kept := [file for file in others if not self._is_as_written(file)]:
            warnings.warn(
                f"These files in {printable(path / 'detectors')} are not from this comparison, and "
                f"are left as they are: {', '.join(sorted(printable(file.name) for file in kept))}",
                stacklevel=1,
            )

    @contextmanager
    def replacing(self) -> Iterator[Callable[[Path], Path]]:
        """Yields a function from a file to its draft. The last comparison's files then go."""
        with replacing_together() as drafts:
            yield drafts.__getitem__
            hashes = {
                self._key(f): file_hash(draft) for f, draft in drafts.items() if draft.exists()
            }
            write_json(drafts[self._record], {"format": 1, "files": hashes})
        for file in [*self._reports, *self.path.glob("detectors/*.safetensors")]:
            if self._key(file) not in hashes and self._is_as_written(file):
                file.unlink()

    def _is_as_written(self, file: Path) -> bool:
        key = self._key(file)
        return key in self._written and file.is_file() and self._written[key] == file_hash(file)

    def _key(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()
