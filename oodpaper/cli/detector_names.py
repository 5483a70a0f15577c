"""Detectors as they are typed: `msp odin,epsilon=0.0014 knn,k=1/10/50 mine.py:Nearest,k=3`."""

import inspect
import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import oodpaper
from oodpaper.detectors import Detector
from oodpaper.report.names import DETECTORS
from oodpaper.system.literals import read_value
from oodpaper.system.user_code import blaming, find

USUAL = ("msp", "odin", "max_logit", "energy", "mahalanobis", "pod", "knn", "combined")


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


_EXPORTED = {_plain(name): getattr(oodpaper, name) for name in oodpaper.__all__}
BUILT_IN = {name: _EXPORTED[_plain(name)] for name in DETECTORS if _plain(name) in _EXPORTED}
# These need `layers`, so `all` leaves them out.
LAYERED = {"gram": oodpaper.Gram, "layered_mahalanobis": oodpaper.LayeredMahalanobis}


def detectors_from(words: Sequence[str]) -> dict[str, Detector | list[Detector]]:
    """A `setting=value` belongs to the detector before it. Commas and spaces both separate.

    Values between slashes make a grid, of every combination if several settings have them.
    """
    chosen: list[tuple[str, list[str]]] = []
    for part in filter(None, map(str.strip, re.split(r",(?![^\[]*\])", ",".join(words)))):
        if not re.match(r"\w+\s*=", part):
            chosen.extend((name, []) for name in (BUILT_IN if part.lower() == "all" else [part]))
        elif chosen:
            chosen[-1][1].append(part)
        else:
            raise ValueError(f"--detectors: {part} must follow a detector, as in odin,epsilon=0.01")
    detectors: dict[str, Detector | list[Detector]] = {}
    meanings: dict[str, object] = {}
    for typed, settings in chosen:
        name, kind = _named_class(typed)
        pairs = [map(str.strip, setting.split("=", 1)) for setting in settings]
        choices = {key: _choices(key, text, is_own=":" in typed) for key, text in pairs}
        shown = {key: "tuned" if values[1:] else values[0] for key, values in choices.items()}
        label = ",".join([name, *(f"{key}={_shown(value)}" for key, value in shown.items())])
        meaning = typed if ":" in typed else name, choices
        if meanings.setdefault(label, meaning) != meaning:
            raise ValueError(f"--detectors: two would share the name {label}; rename or merge them")
        takes = ", ".join(inspect.signature(kind).parameters) or "no settings"
        with blaming(f"--detectors {typed} (it takes {takes})"):
            grid = [kind(**dict(zip(choices, v, strict=True))) for v in product(*choices.values())]
        detectors[label] = grid if grid[1:] else grid[0]
    return detectors


def own_class(reference: str) -> type[Detector]:
    kind = find(reference)
    if not (isinstance(kind, type) and issubclass(kind, Detector)):
        raise ValueError(f"{reference} must be a subclass of oodpaper.Detector")
    return kind


def _named_class(typed: str) -> tuple[str, type[Detector]]:
    if ":" in typed:
        return typed.rpartition(":")[2], own_class(typed)
    known: dict[str, Any] = BUILT_IN | LAYERED
    for name, kind in known.items():
        if _plain(name) == _plain(typed):
            return name, kind
    raise ValueError(
        f"--detectors: there is no {typed!r}. Choose from all, {', '.join(known)}, or name "
        "your own as file.py:Class."
    )


def _choices(key: str, text: str, is_own: bool) -> list[Any]:
    """A user's own detector may take a path, so only a built-in one has a grid of words."""
    if key == "layers":  # names, even those that read as numbers, such as 4.10
        return [re.findall(r"[^\s,'\"\[\]]+", part) for part in text.split("/")]
    values = read_value(text.split("/"))
    return [read_value(text)] if is_own and str in map(type, values) else values


def _shown(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)
