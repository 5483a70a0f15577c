"""Executing notebooks with papermill, side by side, in this interpreter."""

import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from sphinx_external_toc.parsing import parse_toc_yaml

from oodpaper.book.kernels import Kernel
from oodpaper.book.not_run import stopped
from oodpaper.book.parameters import Parameter, declared_in, understood
from oodpaper.runner.pool import usable_cores
from oodpaper.system.storage import write_bytes

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_MOST_KERNELS = 8  # each holds its own copy of the data when it reads runs


class FailedNotebookError(ValueError):
    """A cell raised, or the kernel died."""


@dataclass(frozen=True)
class Notebook:
    path: Path

    @staticmethod
    def named(name: str, folder: Path) -> "Notebook":
        """`low_data`, or `notebooks/low_data.py` as a shell completes it."""
        known = {path.stem: path for path in sorted(folder.glob("*.py"))}
        if Path(name).stem not in known:
            raise ValueError(f"there is no notebook {name!r}; {folder} has: {', '.join(known)}")
        return Notebook(known[Path(name).stem])

    @property
    def name(self) -> str:
        return self.path.stem

    def read(self) -> NotebookNode:
        notebook = jupytext.read(self.path)
        notebook.metadata = {"kernelspec": KERNEL}
        return notebook

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        cells = [cell for cell in self.read().cells if "parameters" in tags(cell)]
        return declared_in(cells[0].source) if cells else {}

    @cached_property
    def is_reader(self) -> bool:
        """Whether it shows what the other notebooks have recorded."""
        return any("reads-pages" in tags(cell) for cell in self.read().cells)

    def execute(self, parameters: Mapping[str, Any]) -> NotebookNode:
        """Progress goes to our standard error. A failure leaves no output."""
        with tempfile.TemporaryDirectory() as scratch:
            return self._execute(parameters, Path(scratch) / "output.ipynb")

    def _execute(self, parameters: Mapping[str, Any], output: Path) -> NotebookNode:
        try:
            return papermill.execute_notebook(
                self.read(),
                output,
                understood(parameters, self.parameters),
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,
                start_timeout=300,
                kernel_manager_class=Kernel,
                extra_arguments=["--log-level=CRITICAL"],  # a normal shutdown can log an error
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == "NotRunError":
                return stopped(nbformat.read(output, as_version=4))
            cause = error.evalue
            if error.ename not in _USERS_ERRORS:
                cause = "\n".join(["", *error.traceback])
            raise FailedNotebookError(f"{self.path.name}: {cause}") from error
        except DeadKernelError as error:
            raise FailedNotebookError(f"{self.path.name}: its kernel died") from error


# These say in a line what to change. Any other is a fault, and is shown with its traceback.
_USERS_ERRORS = {
    "DamagedFileError",
    "FailedRunsError",
    "NotCommittedError",
    "UnavailableError",
    "ValueError",
}


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def notebooks_of(root: Path) -> list[Notebook]:
    """Those that the table of contents lists, in its order."""
    pages = parse_toc_yaml(root / "book" / "_toc.yml")
    paths = [root / "notebooks" / f"{page}.py" for page in pages]
    return [Notebook(path) for path in paths if path.exists()]


def save(notebook: NotebookNode, path: Path) -> None:
    write_bytes(path, nbformat.writes(notebook).encode())


def default_workers() -> int:
    return min(_MOST_KERNELS, usable_cores())


def execute_all(
    jobs: Mapping[Notebook, Mapping[str, Any]],
    keep: Callable[[Notebook, NotebookNode], None],
    workers: int = 1,
) -> None:
    """Hand each notebook's output to `keep`, then raise all failures. Ctrl-C stops every kernel."""

    def attempt(notebook: Notebook, parameters: Mapping[str, Any]) -> str | None:
        start = time.monotonic()
        try:
            keep(notebook, notebook.execute(parameters))
        except FailedNotebookError as error:
            return str(error)
        print(f"  {notebook.name:<28}{time.monotonic() - start:>5.0f} s", flush=True)
        return None

    with ThreadPoolExecutor(workers) as threads:
        futures = [threads.submit(attempt, *job) for job in jobs.items()]
        try:
            failures = [failure for f in as_completed(futures) if (failure := f.result())]
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            Kernel.stop_all()
            raise
    if failures:
        raise FailedNotebookError("\n".join(sorted(failures)))
