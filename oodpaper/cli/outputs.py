"""Where `compare`, `score` and `onnx` write. What was there is kept, under a numbered name."""

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oodpaper.cli.messages import say
from oodpaper.system.storage import (
    hidden_beside,
    read_versioned_json,
    scratch_beside,
    taking_turns,
    write_bytes,
    write_json,
)

_TABLES = ("metrics", "differences", "scores", "detectors", "tuning", "false_alarms")
_REPORT, _RECORD = "report.html", ".written.json"
_REMEDY = "move it, name another --output, or pass --replace"


class OutputFile:
    """`mark` is in every file that the command writes, and tells those from a user's own."""

    def __init__(self, path: Path, suffix: str, mark: bytes, replace: bool) -> None:
        if path.suffix.lower() != suffix or path.is_dir():
            raise ValueError(f"--output must name a file that ends in {suffix}; got {path}")
        if path.exists() and not replace and mark not in path.read_bytes():
            raise ValueError(f"{path} was not written by this command; {_REMEDY}")
        self.path, self._replace = path.resolve(), replace

    def write(self, content: bytes) -> None:
        with taking_turns(self.path), scratch_beside(self.path) as scratch:
            write_bytes(draft := scratch / self.path.name, content)
            if self.path.exists():
                shutil.copymode(self.path, draft)
                if not self._replace and self.path.read_bytes() != content:
                    kept = _numbered(self.path.with_suffix(""), self.path.suffix)
                    say(f"The earlier {self.path.name} is kept as {self.path.rename(kept)}")
            draft.replace(self.path)


class OutputFolder:
    """A comparison's files, which a hidden record lists. A user's other files stay in place."""

    def __init__(self, path: Path, replace: bool) -> None:
        self.path, self._replace = path.resolve(), replace
        # Drafts and earlier comparisons lie beside the folder, or else in it.
        self._is_movable = not self.path.exists() or not (
            Path.cwd().is_relative_to(self.path)
            or os.path.ismount(self.path)
            or not os.access(self.path.parent, os.W_OK)
        )
        self._base = self.path if self._is_movable else self.path / "comparison"
        self._new, self._old = (hidden_beside(self._base, age) for age in ("new", "old"))
        for folder in (path, path / "detectors"):
            if folder.exists() and not folder.is_dir():
                raise ValueError(f"{folder} is not a folder; name another --output")
        with taking_turns(self._base):
            self._install()
            recorded = _recorded(self.path)
            for name in [_REPORT, *(f"{table}.csv" for table in _TABLES)]:
                if (path / name).exists() and name not in recorded and not replace:
                    raise ValueError(f"{path / name} was not written by compare; {_REMEDY}")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """An empty folder, whose files take the place of the earlier comparison at the end."""
        with taking_turns(self._base), scratch_beside(self._base) as draft:
            self._install()
            self._guard(draft)
            yield draft
            write_json(draft / _RECORD, {"format": 2, "files": list(_files(draft))})
            draft.rename(self._new)
            self._install(keep=not self._replace)

    def _install(self, keep: bool = True) -> None:
        """Move a finished comparison in. After a kill, another call carries on from any step."""
        earlier = _numbered(self._base)
        if (self._new / _RECORD).exists():
            leaving = {_RECORD, *_recorded(self.path), *_recorded(self._new)}
            if self._is_movable and all(name in leaving for name in _files(self.path)):
                with suppress(OSError):  # some mounts show only now that they cannot move
                    if any(_files(self.path)):
                        self.path.rename(earlier)
                    self._new.rename(self.path)
            if self._new.exists():
                self._move(sorted(leaving, key=_order), self.path, self._old)
        if self._new.exists():
            self._move(sorted(_files(self._new), key=_order, reverse=True), self._new, self.path)
            shutil.rmtree(self._new)
        if self._old.exists():
            self._guard(self._old)
            self._old.rename(earlier)
        if earlier.exists() and keep:
            say(f"The earlier comparison is kept in {earlier}")
        elif earlier.exists():
            shutil.rmtree(earlier)

    def _guard(self, folder: Path) -> None:
        """Files of a private folder stay private."""
        if self.path.exists():
            shutil.copymode(self.path, folder)

    @staticmethod
    def _move(names: Iterable[str], source: Path, target: Path) -> None:
        for name in names:
            if (source / name).exists():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source / name, target / name)


def detector_files(names: Iterable[str]) -> dict[str, Path]:
    """Where in the folder each detector is saved."""
    files: dict[str, Path] = {}
    for name in names:
        stem = re.sub(r"[^\w.,=-]", "_", name)[:100]
        while stem.lower() in (file.stem.lower() for file in files.values()):
            stem += "_"  # some file systems ignore case
        files[name] = Path("detectors", f"{stem}.safetensors")
    return files


def _recorded(folder: Path) -> list[str]:
    if not (folder / _RECORD).exists():
        return []
    names = read_versioned_json(folder / _RECORD, 2, "Name another --output.")["files"]
    return [name for name in names if re.fullmatch(r"detectors/[^/]+\.safetensors|\w+\.\w+", name)]


def _files(folder: Path) -> Iterator[str]:
    """Whatever is in the folder or in its `detectors`."""
    for entry in folder.iterdir() if folder.exists() else []:
        if entry.name == "detectors" and entry.is_dir() and not entry.is_symlink():
            yield from (f"detectors/{file.name}" for file in entry.iterdir())
        else:
            yield entry.name


def _order(name: str) -> tuple[bool, bool, str]:
    """The report leaves first and arrives last, so that a folder with a report is whole."""
    return name != _REPORT, name == _RECORD, name


def _numbered(stem: Path, suffix: str = "") -> Path:
    names = (stem.with_name(f"{stem.name}.{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
