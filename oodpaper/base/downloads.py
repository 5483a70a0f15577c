"""Fetching one file, which is kept only if its checksum is right."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


class UnavailableError(OSError):
    """A dataset or a checkpoint is not on disk and could not be fetched."""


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
        if path.exists():
            with path.open("rb") as file:
                found = hashlib.file_digest(file, self._hash_name).hexdigest()
            if found != self.checksum:
                raise UnavailableError(f"{self.name} has {self.algorithm} {found}. {advice}")
        elif not download:
            raise UnavailableError(f"downloads are switched off. {advice}")
        else:
            try:
                self._download(folder)
            except Exception as error:  # pooch, requests and gdown each raise their own kinds
                cause = " ".join(str(error).split())[:300].rstrip(".")
                raise UnavailableError(f"the download failed ({cause}). {advice}") from error
        return path

    @property
    def _hash_name(self) -> str:
        return self.algorithm.lower().replace("-", "")

    def _download(self, folder: Path) -> None:
        import pooch

        pooch.retrieve(
            self.url,
            f"{self._hash_name}:{self.checksum}",
            fname=self.name,
            path=folder,
            downloader=_from_google_drive if self.google_drive else None,
            progressbar=True,
        )


def _from_google_drive(url: str, output_file: str, pooch: object) -> None:
    import gdown

    with Path(output_file).open("wb") as file:  # given a name, gdown leaves its own part behind
        gdown.download(url, file, use_cookies=False)
