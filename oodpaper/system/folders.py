"""Where data, runs and committed results are kept by default."""

import os
import tempfile
from pathlib import Path

from filelock import FileLock


def project_root() -> Path:
    """The checkout around the working directory, else that directory.

    JupyterLab starts a kernel in the notebook's folder, and must find the same runs as `make`.
    """
    here = Path.cwd()
    for folder in [here, *here.parents]:
        if (folder / "oodpaper" / "study").is_dir() and (folder / "book").is_dir():
            return folder
    return here


def default_data_folder() -> Path:
    return _folder("OODPAPER_DATA", "data")


def default_runs_folder() -> Path:
    return _folder("OODPAPER_RUNS", "runs")


def default_results_folder() -> Path:
    return _folder("OODPAPER_RESULTS", "book/results")


def kept_folder() -> Path:
    return project_root() / "book" / "kept"


def check_writable(folder: Path) -> Path:
    """Write and lock a file in the folder, or in its nearest existing parent, which is returned."""
    nearest = next(path for path in [folder, *folder.parents] if path.exists())
    try:
        with (
            tempfile.TemporaryDirectory(dir=nearest, prefix=".", ignore_cleanup_errors=True) as new,
            FileLock(Path(new) / ".lock", blocking=False),
        ):
            return nearest
    except (OSError, NotImplementedError) as error:  # filelock's word for a system without flock
        raise OSError(f"files cannot be written and locked in {folder}: {error}") from error


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or project_root() / default).expanduser().absolute()
