"""Fetching one file, which is kept only if its checksum is right."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oodpaper.system.storage import file_hash

TIMEOUT = 30.0  # seconds of silence from the server
_RETRIES = 2
_FAILURES = "_OODPAPER_FAILED_DOWNLOADS"  # a folder; as a variable, it reaches notebooks' kernels


class UnavailableError(OSError):
    """A dataset or a checkpoint is not on disk and could not be fetched."""


@contextmanager
def giving_up_once() -> Iterator[None]:
    """A download that fails in the block is not tried again in it, nor by its child processes."""
    if _FAILURES in os.environ:  # `make all` has one folder for both of its commands
        yield
        return
    with tempfile.TemporaryDirectory(prefix="oodpaper-") as folder:
        os.environ[_FAILURES] = folder
        try:
            yield
        finally:
            os.environ.pop(_FAILURES, None)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    checksum: str
    google_drive: bool = False  # large files there sit behind a confirmation page
    algorithm: str = "MD5"  # or "SHA-256"

    def fetch(self, folder: Path, download: bool) -> Path:
        """The verified file in `folder`, whether it was placed there by hand or is downloaded."""
        path = folder / self.name
        advice = f"Save {self.url} as {path} ({self.algorithm} {self.checksum})"
        note = Path(os.environ[_FAILURES], self.name) if _FAILURES in os.environ else None
        if path.exists():
            if (found := file_hash(path, self._hash_name)) != self.checksum:
                raise UnavailableError(f"{self.name} has {self.algorithm} {found}. {advice}")
        elif not download:
            raise UnavailableError(f"downloads are switched off. {advice}")
        elif note and note.exists():
            raise UnavailableError(f"the download failed ({note.read_text('utf-8')}). {advice}")
        else:
            try:
                self._download(folder)
            except Exception as error:  # pooch, requests and gdown each raise their own kinds
                cause = " ".join(str(error).split())[:300].rstrip(".")
                if note and note.parent.exists():
                    note.write_text(cause, "utf-8")
                raise UnavailableError(f"the download failed ({cause}). {advice}") from error
        return path

    @property
    def _hash_name(self) -> str:
        return self.algorithm.lower().replace("-", "")

    def _download(self, folder: Path) -> None:
        import pooch

        store = pooch.Pooch(  # pooch.retrieve cannot retry
            folder,
            base_url="",
            registry={self.name: f"{self._hash_name}:{self.checksum}"},
            urls={self.name: self.url},
            retry_if_failed=_RETRIES,
        )
        plain = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT)
        downloader: Any = _from_google_drive if self.google_drive else plain
        store.fetch(self.name, downloader=downloader)


def _from_google_drive(url: str, output_file: str, pooch: object) -> None:
    import gdown

    with Path(output_file).open("wb") as file:  # given a name, gdown leaves its own part behind
        try:
            gdown.download(url, file, use_cookies=False, timeout=TIMEOUT)
        except gdown.exceptions.DownloadError as error:
            raise ValueError(error) from error  # a kind that pooch retries
