"""A hash of a user's function, class or object, and of all of their code and values that it uses.

Compiled code is hashed, so comments, line numbers and the rest of the file do not count. What comes
from an installed library counts by its name, and a file that the code names by its content.
"""

import dis
import hashlib
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch

from oodpaper.classifier.fingerprint import as_bytes
from oodpaper.runner.named_files import Key, named_files
from oodpaper.system.user_code import is_from_package, is_own_file, is_own_module

# What Python itself notes in a class or module. Other methods and values count.
_NOTES = {"__builtins__", "__cached__", "__dataclass_fields__", "__dataclass_params__", "__doc__"}
_NOTES |= {"__file__", "__firstlineno__", "__loader__", "__module__", "__name__", "__path__"}
_NOTES |= {"__slotnames__", "__spec__", "__warningregistry__", "__annotations__", "_abc_impl"}
# Keys name users' stored runs, so the modules that their code can reach have fixed names in them.
_NAMES_IN_KEYS = {
    "oodpaper.classifier.outputs": "oodpaper.base.outputs",
    "oodpaper.classifier.wrapper": "oodpaper.base.classifier",
    "oodpaper.comparison.procedure": "oodpaper.methods.comparing",
    "oodpaper.detectors.loading": "oodpaper.methods.loading",
    "oodpaper.detectors": "oodpaper.methods.detectors",
    "oodpaper.metrics.detection": "oodpaper.base.metrics",
    "oodpaper.networks.resnets": "oodpaper.base.networks",
    "oodpaper.networks.public_architectures": "oodpaper.base.public_architectures",
    "oodpaper.networks.timm_models": "oodpaper.base.backbones",
    "oodpaper.runner": "oodpaper.study",
    "oodpaper.training.loop": "oodpaper.methods.training",
}


def code_key(value: object) -> Key:
    met: dict[int, tuple[object, str]] = {}  # holding each keeps its id from being used again
    texts: set[str] = set()

    def key(item: Any) -> str:
        if isinstance(item, str | PurePath):
            texts.add(str(item))
        if isinstance(item, str | bytes | int | float | complex | None):
            return _hash(item)
        if id(item) not in met:
            met[id(item)] = item, "itself"
            keys = list(map(key, _parts(item)))
            keys = sorted(keys) if isinstance(item, set | frozenset) else keys
            met[id(item)] = item, _hash(" ".join([type(item).__qualname__, *keys]))
        return met[id(item)][1]

    of_code = key(value)
    files = named_files(texts, [item for item, _ in met.values() if isinstance(item, CodeType)])
    contents = sorted(f"{path.name} {content}" for path, content in files.items())
    return Key.of((_hash([of_code, *contents]) if files else of_code)[:10], files)


def _hash(plain: object) -> str:
    return hashlib.sha256(repr(plain).encode()).hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    match item:
        case _ if type(item) in (list, tuple, set, frozenset):
            yield from item
        case _ if type(item) in (dict, MappingProxyType):
            yield from item.items()
        case torch.Tensor():
            data = as_bytes(item)
            yield from (str(item.dtype), *item.shape, hashlib.sha256(data).digest())
        case CodeType():
            values = item.co_consts
            read = {step.arg for step in dis.get_instructions(item) if step.opcode in dis.hasconst}
            if values and 0 not in read and isinstance(values[0], str):  # the docstring
                values = None, *values[1:]
            yield from (item.co_code, values, item.co_names, item.co_exceptiontable)
            yield item.co_varnames[: item.co_argcount + item.co_kwonlyargcount]
        case FunctionType():
            yield from _function_parts(item)
        case MethodType():
            yield from (item.__func__, item.__self__)
        case property():
            yield from (item.fget, item.fset)
        case cached_property():
            yield item.func
        case ModuleType() | type():
            home = item.__name__ if isinstance(item, ModuleType) else item.__module__
            if is_own_module(home):
                yield getattr(item, "__bases__", None)
                yield {name: part for name, part in vars(item).items() if name not in _NOTES}
            else:
                yield from (_in_keys(home), item.__name__)
        case _ if is_dataclass(item) and is_from_package(type(item)):
            yield type(item)
            yield from (getattr(item, field.name) for field in fields(item) if field.init)
        case _:
            yield type(item)
            # Static and class methods, and cached functions; then those of torch.jit.script.
            for wrapped in ("__wrapped__", "_torchdynamo_inline"):
                with suppress(AttributeError):
                    yield object.__getattribute__(item, wrapped)
            with suppress(Exception):  # a lock or an open file has no state to give
                pickled = item.__reduce_ex__(4)
                if isinstance(pickled, str):  # the name of a compiled function
                    yield pickled
                else:
                    yield from (pickled[:3], [list(entries or ()) for entries in pickled[3:5]])


def _in_keys(module: str) -> str:
    for start in filter(module.startswith, _NAMES_IN_KEYS):
        return _NAMES_IN_KEYS[start] + module.removeprefix(start)
    return module


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield from (function.__defaults__, function.__kwdefaults__)
    yield vars(function).get("__wrapped__")
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty one
            yield cell.cell_contents
    known = function.__globals__
    if not is_own_module(known.get("__name__", "__main__")):
        yield from (_in_keys(known["__name__"]), function.__qualname__)
        return
    yield from (function.__code__, *vars(function).values())
    yield from _named_by(function.__code__, known)


def _named_by(code: CodeType, known: dict[str, Any]) -> list[Any]:
    """Its globals and imports. `helpers.block` names that function, and not all of `helpers`."""
    found: list[Any] = []
    module, imported = None, ""
    for step in _steps(code):
        name, last, module = step.argval, module, None
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.append(module := known.get(name))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if isinstance(last, ModuleType) and is_own_module(last.__name__):
                found[-1] = module = vars(last).get(name, last)
        elif step.opname == "IMPORT_NAME":
            found += _own_imports(imported := name, known.get("__package__"))
        elif step.opname == "IMPORT_FROM":  # which may name a module of a package
            found += _own_imports(f"{imported}.{name}".lstrip("."), known.get("__package__"))
    return found


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _own_imports(name: str, package: str | None) -> Iterator[ModuleType]:
    """What an `import` inside a function may mean, if that is the user's code."""
    for meant in filter(None, [name, package and f"{package}.{name}".rstrip(".")]):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(meant.partition(".")[0])
            places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
            if any(place and Path(place).exists() and is_own_file(place) for place in places):
                yield importlib.import_module(meant)
