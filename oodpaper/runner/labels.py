"""Naming a detector or an analysis by its class and settings, for keys and for people."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from oodpaper.detectors import Detector
from oodpaper.runner.code_keys import code_key
from oodpaper.runner.recipes import plain
from oodpaper.scoring.scorable import Scorable
from oodpaper.system.user_code import is_from_package


def settings(value: object) -> dict[str, Any]:
    """A dataclass's fields, and whatever else a user's detector has set on itself."""
    declared = fields(value) if is_dataclass(value) else ()
    found = {field.name: getattr(value, field.name) for field in declared if field.init}
    if isinstance(value, Scorable) and not is_from_package(type(value)):
        taken = {*vars(Scorable), *(field.name for field in declared)} - {"epsilon"}
        found |= {k: v for k, v in vars(value).items() if k not in taken and v is not None}
    return found


def label(value: object) -> str:
    """Such as `ODIN(temperature=1000, epsilon=0)`, however the numbers were spelt."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(label, value))}]"
    if is_dataclass(value) or hasattr(value, "score_outputs"):
        listed = ", ".join(f"{name}={label(item)}" for name, item in settings(value).items())
        return f"{type(value).__name__}({listed})"
    if isinstance(plain(value), int | float | str | None):
        return str(plain(value))
    return f"{getattr(value, '__name__', type(value).__name__)} {code_key(value)}"


def is_built_in(value: object) -> bool:
    """Whether the label says all about what it computes. Users' code can change under a label."""
    if isinstance(value, tuple | list):
        return all(map(is_built_in, value))
    if is_dataclass(value):
        return is_from_package(type(value)) and all(map(is_built_in, settings(value).values()))
    return isinstance(plain(value), int | float | str | None)


def as_grids(detectors: Mapping[str, Any]) -> dict[str, list[Detector]]:
    """Each method's settings as a list, once it is sure that a study can measure them."""
    grids = {name: list(d) if isinstance(d, Sequence) else [d] for name, d in detectors.items()}
    for name, grid in grids.items():
        if not grid or not all(isinstance(detector, Detector) for detector in grid):
            raise ValueError(
                f"detectors[{name!r}] must be a detector, such as MSP(), or a list of them; "
                f"got {detectors[name]!r}"
            )
        if any(detector.layer_names for detector in grid):
            raise ValueError(
                f"detectors[{name!r}] reads inner layers, but a study keeps only the "
                "last features and the logits; use op.compare for it"
            )
        own = [label(detector) for detector in grid if not is_from_package(type(detector))]
        if len(set(own)) < len(own):
            raise ValueError(
                f"detectors[{name!r}] lists {max(own, key=own.count)} twice, so their rows could "
                "not be told apart; keep each setting in an attribute"
            )
    return grids
