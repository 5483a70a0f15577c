"""The executed notebooks of the book, kept until they are stale, and the records that they hold.

`show` attaches a record to an output, as its metadata. A *reader* is a notebook, such as the front
page, that calls `records` in a cell tagged `reads-pages`. Readers are executed last.
"""

import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock
from nbformat import NotebookNode

import oodpaper
from oodpaper.book.notebooks import Notebook, default_workers, execute_all, notebooks_of, save
from oodpaper.book.pages import outputs_of, record_of, title_of
from oodpaper.book.parameters import understood
from oodpaper.book.show import ON_THE_BOOKS_ROWS
from oodpaper.runner.code_keys import code_key
from oodpaper.study import PROFILES, Model
from oodpaper.study.choosing import SOURCES
from oodpaper.study.profiles import as_profile
from oodpaper.system import folders
from oodpaper.system.checks import check_choice
from oodpaper.system.devices import choose_device
from oodpaper.system.storage import digest, file_hash

# Tells a kernel which folder its builder has brought up to date and locked: none, at first.
_READY = "OODPAPER_PAGES_READY"


def records(profile: str | None, source: str) -> list[dict[str, Any]]:
    """The records of every notebook but the readers. What is missing or stale is executed."""
    folder = _folder(profile, source)
    if os.environ.get(_READY) == "":  # it would wait for itself
        raise ValueError("a cell that calls records() needs the tag reads-pages")
    if os.environ.get(_READY) == str(folder):
        others = [n for n in notebooks_of(folders.project_root()) if not n.is_reader]
        return records_in({n.name: _read(folder, n) for n in others})
    with redirect_stdout(sys.stderr):  # progress is no part of the reader's page
        return records_in(execute_book(profile, source, readers=False))


def records_in(executed: Mapping[str, NotebookNode]) -> list[dict[str, Any]]:
    """In the order of the pages, each with its `page` and `page_title`."""
    return [
        {**record, "page": name, "page_title": title_of(notebook) or name}
        for name, notebook in executed.items()
        for output in outputs_of(notebook)
        if (record := record_of(output))
    ]


def execute_book(
    profile: str | None = None,
    source: str = "committed",
    *,
    only: Sequence[str] = (),
    workers: int | None = None,
    readers: bool = True,
    parameters: Mapping[str, Any] | None = None,
) -> dict[str, NotebookNode]:
    """Every executed notebook by name, in the order of the contents. The built book is left alone.

    Args:
        only: Execute these, and keep the output of the others even if it is stale. The readers
            are still brought up to date.
        parameters: Each notebook takes those that it declares.
    """
    root, folder = folders.project_root(), _folder(profile, source)
    named = [Notebook.named(name, root / "notebooks") for name in only]
    notebooks = [n for n in notebooks_of(root) if readers or not n.is_reader]
    given = {"source": source} | ({"profile": profile} if profile else {})
    given |= parameters or {}
    taken = {
        n: understood({k: v for k, v in given.items() if k in n.parameters}, n.parameters)
        for n in notebooks
    }

    def update(group: list[Notebook], inputs: str) -> list[str]:
        keys = {n: digest([n.path.read_text(encoding="utf-8"), inputs, taken[n]]) for n in group}
        held = {n: _held_key(folder, n) for n in group}
        if only:
            keys |= {n: held[n] for n in group if held[n] and n not in named and not n.is_reader}
        stale = [n for n in group if n in named or held[n] != keys[n]]
        jobs = {n: taken[n] for n in stale}

        def keep(notebook: Notebook, executed: NotebookNode) -> None:
            executed.metadata["oodpaper"] = {"key": keys[notebook]}
            save(executed, folder / f"{notebook.name}.ipynb")

        execute_all(jobs, keep, workers or default_workers())
        return [f"{n.name} {key}" for n, key in keys.items()]

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        inputs = _inputs(profile, source)
        try:
            os.environ[_READY] = ""
            os.environ[ON_THE_BOOKS_ROWS] = "1" if given == {"source": "committed"} else ""
            keys = update([n for n in notebooks if not n.is_reader], inputs)
            os.environ[_READY] = str(folder)
            update([n for n in notebooks if n.is_reader], digest([inputs, keys]))
        finally:
            del os.environ[_READY], os.environ[ON_THE_BOOKS_ROWS]
        return {n.name: _read(folder, n) for n in notebooks}


def _folder(profile: str | None, source: str) -> Path:
    """One for each choice of parameters, so that their records never mix."""
    check_choice("source", source, SOURCES)
    if profile is not None and source == "committed":
        check_choice("the profile of committed rows", profile, PROFILES)
    if profile is not None and profile not in PROFILES:
        profile = f"{as_profile(profile).name}-{digest(profile)}"
    return folders.project_root() / "book/_build/executed" / f"{source}-{profile or 'default'}"


def _inputs(profile: str | None, source: str) -> str:
    """A hash of all that a notebook's output depends on, but for its own text and parameters."""
    state: list[Any] = sorted(p.name for p in Path(sysconfig.get_path("purelib")).glob("*-info"))
    for folder in (
        Path(oodpaper.__file__).parent,
        folders.default_results_folder(),
        folders.kept_folder(),
    ):
        for path in _files(folder):
            state += [str(path.relative_to(folder)), file_hash(path)]
    if profile is not None and profile not in PROFILES:
        own = as_profile(profile)
        models = [
            m for m in (own.network, own.backbone, *own.more_networks) if isinstance(m, Model)
        ]
        state += [code_key(own), *(m.key for m in models), *(i.key for i in own.images.values())]
    if source != "committed":  # too large to read, but never edited in place
        state += [str(choose_device()), os.environ.get("OODPAPER_FLOAT32")]
        for path in _files(folders.default_runs_folder()) + _files(folders.default_data_folder()):
            with suppress(FileNotFoundError):  # a training that is under way renames its files
                state += [str(path), path.stat().st_size, path.stat().st_mtime_ns]
    return digest(state)


def _files(folder: Path) -> list[Path]:
    paths = sorted(folder.rglob("*"))
    return [path for path in paths if path.is_file() and path.suffix not in (".pyc", ".lock")]


def _read(folder: Path, notebook: Notebook) -> NotebookNode:
    return nbformat.read(folder / f"{notebook.name}.ipynb", as_version=4)


def _held_key(folder: Path, notebook: Notebook) -> str:
    try:
        return _read(folder, notebook).metadata.oodpaper.key
    except (OSError, ValueError, AttributeError):
        return ""
