"""Files that are either whole or absent, whenever the process dies."""

import hashlib
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open

RECOMPUTE = "Delete it to have it computed again."  # the remedy for a damaged result


class DamagedFileError(ValueError):
    """A stored file exists but cannot be read."""

    def __init__(self, path: Path, cause: object, remedy: str) -> None:
        super().__init__(path, str(cause), remedy)

    def __str__(self) -> str:
        return "{} cannot be read ({}). {}".format(*self.args)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file beside `path` that takes its place once it is completely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = hidden_beside(path, f"{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A full disk raises without a file name.
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Wait until no other process is writing `path`."""
    lock = hidden_beside(path, "lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()  # while it is held, so that a waiter notices and makes another


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder for drafts of `path`, in place of any that a kill left. Take turns first."""
    scratch = hidden_beside(path, "partial")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A copy of the folder to edit, which takes its place at the end. Writers take turns."""
    path = path.resolve()
    old = hidden_beside(path, "old")
    with taking_turns(path), scratch_beside(path) as scratch:
        if old.exists() and not path.exists():  # from a kill between the two renames
            old.rename(path)
        shutil.rmtree(old, ignore_errors=True)
        (draft := scratch / path.name).mkdir()
        if path.exists():
            try:
                shutil.copytree(path, draft, dirs_exist_ok=True)
            except shutil.Error as error:  # which lists every file that failed
                raise OSError(f"cannot write {path}: {error.args[0][0][2]}") from error
        yield draft
        try:
            if path.exists():
                path.rename(old)
            draft.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
        shutil.rmtree(old, ignore_errors=True)


def hidden_beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name}.{purpose}")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


def read_versioned_json(path: Path, newest_format: int, remedy: str) -> dict[str, Any]:
    """Read an object whose `format` is no newer than this release knows."""
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > newest_format
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(path, error, remedy) from error
    if is_newer:
        raise DamagedFileError(path, f"it has format {content['format']}", "Upgrade oodpaper.")
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def read_arrays(path: Path, remedy: str) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            return dict(np.load(file, allow_pickle=False).items())
        except Exception as error:  # zipfile, zlib and NumPy each raise their own kinds
            raise DamagedFileError(path, error, remedy) from error


def is_whole(path: Path) -> bool:
    """Whether a stored file is there, and not cut short. No array in it is read."""
    try:
        if path.suffix == ".json":
            return bool(json.loads(path.read_bytes()))
        if path.suffix == ".safetensors":
            return bool(safe_open(path, "pt").keys())
        with zipfile.ZipFile(path):
            return True
    except (FileNotFoundError, ValueError, SafetensorError, zipfile.BadZipFile):
        return False


def check_not_a_pointer(path: Path) -> None:
    """A clone made without Git LFS holds a few lines of text in place of each large file."""
    is_small = path.is_file() and path.stat().st_size < 1024
    if is_small and path.read_bytes().startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, and not the file; run git lfs pull")


def digest(value: Any) -> str:
    """A short hash of a JSON value that is the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
