"""A user's own code: finding it by name, naming the line that failed, and sending it elsewhere."""

import importlib
import inspect
import io
import linecache
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_NOT_OWN = [Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]]
_PACKING = threading.Lock()  # cloudpickle keeps one list of modules for all threads


def find(reference: str) -> Any:
    """From `module:name` or `file.py:name`. The code can import its neighbours, as a script can."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f"write {reference!r} as module:name or file.py:name")
    module = _from_file(Path(source).expanduser()) if source.endswith(".py") else _named(source)
    if not hasattr(module, name):
        raise ValueError(f"{source} defines no {name!r}")
    return getattr(module, name)


def is_from_package(kind: type) -> bool:
    """Whether oodpaper defines the class, and not a user or another library."""
    return kind.__module__.startswith("oodpaper.")


def is_own_file(file: str) -> bool:
    """Whether it is neither Python's, nor this package's, nor that of an installed library."""
    path = Path(file)
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    return not is_installed and not any(map(path.is_relative_to, _NOT_OWN))


def is_own_module(name: str) -> bool:
    known = getattr(sys.modules.get(name), "__dict__", {})
    places = [known["__file__"]] if known.get("__file__") else known.get("__path__", [])
    return name == "__main__" or any(map(is_own_file, places))


def own_line(error: BaseException, suspect: object = None) -> str:
    """The last of the user's lines that the error passed, else the one that defines `suspect`."""
    places = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 0))
    with suppress(AttributeError):
        code = inspect.unwrap(suspect).__code__  # type: ignore[arg-type]
        places.insert(0, (code.co_filename, code.co_firstlineno))
    for file, number in reversed(places):
        linecache.checkcache(file)
        if is_own_file(file) and (line := linecache.getline(file, number).strip()):
            return f"\n  {file}, line {number}: {line}"
    return ""


@contextmanager
def blaming(subject: str, suspect: object = None) -> Iterator[None]:
    """Turn any failure of the block into a message that ends with its `own_line`."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: "
        raise ValueError(f"{subject}: {kind}{error}{own_line(error, suspect)}") from error


def packed(value: object) -> tuple[list[str], bytes]:
    """For `unpacked`. It holds the user's code as it is now, so a later edit cannot slip in."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, type(cache(len))) and is_own_module(item.__module__):
                return cache, (item.__wrapped__,)  # which would else be sent by its name
            return super().reducer_override(item)

    subject = "your code cannot be sent to a worker or a cluster; --workers 1 may need neither"
    with _PACKING, ExitStack() as undo, blaming(subject):
        for name, module in list(sys.modules.items()):
            if is_own_module(name) and module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        Pickler(content := io.BytesIO()).dump(value)
        return sys.path, content.getvalue()


def unpacked(search_path: list[str], content: bytes) -> Any:
    sys.path += [folder for folder in search_path if folder not in sys.path]
    return pickle.loads(content)


def _from_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    _search_first(path.resolve().parent)
    module = ModuleType(f"_own_{path.stem}")  # shadows no module
    sys.modules[module.__name__], module.__file__ = module, str(path.absolute())
    # Python's own cache of compiled files would miss an edit that is made within a second.
    exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


def _named(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is neither a module's name nor a file that ends in .py")
    _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"{name} cannot be imported from {Path.cwd()}: {error}") from error


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
