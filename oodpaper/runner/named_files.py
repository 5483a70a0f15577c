"""The files that a user's code reads, so that no stored result outlives an edit to one.

A key is needed before the code has run, so it counts the files that the code names. When a study
then runs that code, it is stopped from reading any other file of the user's.
"""

# Any text is tried as a path, and pathlib raises on one that is too long to be a path.
# ruff: noqa: PTH111, PTH112, PTH113, PTH118, PTH120

import os
import re
import sys
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from oodpaper.system.storage import file_hash
from oodpaper.system.user_code import is_own_file

_FILE_NAME = re.compile(r"[^\n]*\w(\.\w+|[/\\]\w[\w-]*)")
_NOT_DATA = (".py", ".pyc", ".log")  # code is hashed without its comments, and a log always grows
_READER = re.compile(r"(im)?(load|read)|from_?file|(from_)?pretrained|genfrom|memmap|checkpoint_")
_WRITING_MODE = re.compile(r"[wax][bt]?")


class Key(str):
    """A hash that knows which files it counts, also in a worker."""

    files: dict[Path, str]  # and the hash of each

    @classmethod
    def of(cls, text: str, files: dict[Path, str]) -> Self:
        key = cls(text)
        key.files = files
        return key


class _Reach(NamedTuple):
    folders: set[Path]  # where the code's files may lie
    files: set[Path]  # those that a key counts, or that the code itself wrote


_WATCHED: dict[CodeType, _Reach] = {}


def named_files(texts: set[str], codes: list[CodeType]) -> dict[Path, str]:
    """The hash of each file that one of the texts names, alone or after a folder that others do."""
    codes = [code for code in codes if is_own_file(code.co_filename)]
    folders = _folders(texts, codes)
    paths = _named(texts, folders) if _may_read(texts, codes) else set()
    files = {p.resolve() for p in paths if p.suffix not in _NOT_DATA and os.path.isfile(p)}
    for code in codes:
        _start_watching()
        reach = _WATCHED.setdefault(code, _Reach(set(), set()))
        reach.folders.update(folders)
        reach.files.update(files)
    return {path: content_hash(path) for path in files}


def check_unedited(key: str, reader: str, holder: str) -> None:
    for path, content in getattr(key, "files", {}).items():
        if not path.is_file() or content_hash(path) != content:
            raise ValueError(
                f"{path}, which {reader} reads, has changed since the {holder} was made; make the "
                f"{holder} again, or run the command again"
            )


def content_hash(path: Path) -> str:
    status = path.stat()
    if status.st_size < 2**16:  # it can be written twice within one tick of the clock
        return file_hash(path)
    return _stamped_hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache
def _stamped_hash(path: Path, *stamp: int) -> str:
    return file_hash(path)


def _may_read(texts: set[str], codes: list[CodeType]) -> bool:
    """By the names that it uses. Code can also name a file that it writes, or never opens."""
    openers = [code for code in codes if {"open", "File", "safe_open"} & {*code.co_names}]
    modes = [[c for c in code.co_consts if _WRITING_MODE.fullmatch(str(c))] for code in openers]
    names = [text.partition(":")[0] for text in texts if text.isidentifier() or ":" in text]
    return not all(modes) or "local-dir" in names or any(map(_READER.match, names))


def _named(texts: set[str], folders: set[Path]) -> set[Path]:
    ends = {end for text in texts if _FILE_NAME.fullmatch(text) for end in _spellings(text)}
    models = {Path(t.removeprefix("local-dir:")) for t in texts if t.startswith("local-dir:")}
    models |= folders - {Path.cwd()} if "from_pretrained" in texts else set()
    saved = [folder for folder in models if os.path.isfile(folder / "config.json")]
    return {f / end for f in folders for end in ends} | {p for f in saved for p in f.iterdir()}


def _spellings(text: str) -> set[str]:
    """In f"{folder}/table.npy", the name starts with a slash."""
    return {os.path.expanduser(text), text.lstrip("/")} if "\0" not in text else set()


def _folders(texts: set[str], codes: list[CodeType]) -> set[Path]:
    """The working one, the code's own, and those that one or two of the texts lead to."""
    steps = {s for text in texts for s in _spellings(text) if 0 < len(s) < 1000}
    steps |= {os.path.dirname(step) for step in steps}
    found = {Path.cwd(), *(Path(code.co_filename).absolute().parent for code in codes)}
    if any("__file__" in code.co_names for code in codes):
        found |= {folder.parent for folder in found}
    for _ in range(2):
        joined = (os.path.join(folder, step) for folder in found for step in steps)
        found |= {Path(path).resolve() for path in joined if os.path.isdir(path)}
    return {folder.resolve() for folder in found}


@cache
def _start_watching() -> None:
    sys.addaudithook(_refuse_uncounted)


def _refuse_uncounted(event: str, details: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(details[0], int):
        return
    if not (reach := _running_in_a_study(sys._getframe().f_back)):
        return
    path = Path(os.fsdecode(details[0])).resolve()
    if details[2] & (os.O_WRONLY | os.O_CREAT):
        reach.files.add(path)
    if path not in reach.files and _is_users_data(path, reach.folders):
        raise ValueError(
            f"your code reads {path} in a way that cannot be foreseen, so an edit to that file "
            "would leave old results in place. Read it outside the function, or by its whole "
            "name with a call such as np.load."
        )


def _running_in_a_study(frame: FrameType | None) -> _Reach | None:
    reach = None
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("oodpaper.runner."):
            return reach
        if module.startswith("importlib") and not reach:  # a library reads its own settings
            return None
        reach, frame = reach or _WATCHED.get(frame.f_code), frame.f_back
    return None


def _is_users_data(path: Path, folders: set[Path]) -> bool:
    """Not the system's, a library's, or a download in a library's cache."""
    caches = filter(None, map(os.environ.get, ["HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"]))
    others = [*caches, "/etc", "/proc", "/sys", f"{sys.prefix}/ssl", f"{sys.prefix}/share"]
    if any(path.is_relative_to(Path(folder).resolve()) for folder in others):
        return False
    shared = {Path(path.anchor), Path(tempfile.gettempdir()).resolve()}
    inside = [path.relative_to(f) for f in folders - shared if path.is_relative_to(f)]
    is_visible = any(not any(part.startswith(".") for part in end.parts) for end in inside)
    return is_visible and path.suffix not in _NOT_DATA and is_own_file(str(path)) and path.is_file()
