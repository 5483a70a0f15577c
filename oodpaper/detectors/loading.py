"""Reading a saved detector.

Loading runs no code from the file. It builds only the package's own detectors and the classes
that the caller passes.
"""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from oodpaper.classifier.basis import same_setting
from oodpaper.classifier.outputs import Head, Outputs
from oodpaper.classifier.records import network_of
from oodpaper.classifier.wrapper import Classifier
from oodpaper.detectors import Detector
from oodpaper.detectors.upgrading import upgrade, upgrade_state
from oodpaper.scoring.saving import FORMAT, RECORDS, SEQUENCES, class_name
from oodpaper.system.storage import DamagedFileError
from oodpaper.system.user_code import is_from_package

_REMEDY = "Pass a file that Detector.save wrote."


def load_detector(
    path: str | os.PathLike[str],
    model: Classifier | nn.Module | str | os.PathLike[str] | None = None,
    detector_class: type[Detector] | Sequence[type[Detector]] = (),
    batch_size: int | None = None,
) -> Detector:
    """Read what `Detector.save` wrote.

    Args:
        path: The file.
        model: The classifier that the detector was fitted to; other weights or preprocessing are
            refused. What it does not state, as a bare network states nothing, is taken from the
            file. Without a model, the detector scores only `Outputs`.
        detector_class: Your own class, or classes, if the file holds one.
        batch_size: As for `Classifier`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}. {_REMEDY}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["oodpaper"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        is_newer = header["format"] > FORMAT
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, "it is not a whole saved detector", _REMEDY) from error
    if is_newer:
        raise DamagedFileError(path, f"it has format {header['format']}", "Upgrade oodpaper.")
    given = detector_class if isinstance(detector_class, Sequence) else [detector_class]
    classes = {class_name(kind): kind for kind in [*_built_in(Detector), *given]}
    model = model if isinstance(model, Classifier | None) else network_of(model)
    try:
        bound = upgrade(
            header, tensors, classes, _matching(model, header["model"], path, batch_size)
        )
        detector = _decode(header["detector"], tensors, classes, bound)
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path, repr(error), _REMEDY) from error
    upgrade_state(detector, header)
    if bound := detector.model:
        basis = detector.fitted_to.basis
        if difference := basis.difference(bound.basis(None)) or basis.difference(
            bound.basis(basis.shape)
        ):
            raise ValueError(
                f"{path} was fitted to another network than this one, with {difference}; load the "
                "one that it was fitted to, in the same precision, or fit the detector again"
            )
    return detector


def _matching(
    model: Any, saved: dict[str, Any] | None, path: Path, batch_size: int | None
) -> Classifier | None:
    if model is None:
        return None
    if saved is None:
        raise ValueError(f"{path} was fitted to arrays, so no model can be checked; pass none")
    if not isinstance(model, Classifier):
        return Classifier(model, **saved["settings"], batch_size=batch_size).bound()
    batch_size = model.chosen_batch_size if batch_size is None else batch_size
    settings = {"returns": model.stated.get("returns")} | saved["settings"]
    fitted = Classifier(model.net, **settings, batch_size=batch_size)
    for name, value in model.settings().items():
        expected = fitted.settings().get(name, value)
        is_same = same_setting(name, value, expected) and (name != "size" or expected)
        if name in model.stated and not is_same:
            raise ValueError(
                f"{path} was fitted with {name}={expected!r}, but the model has {value!r}"
            )
    return fitted.bound()


def _decode(
    value: Any, tensors: dict[str, Tensor], classes: dict[str, Any], model: Classifier | None
) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, tensors, classes, model)

    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in SEQUENCES:
        return SEQUENCES[kind](map(inner, content))
    if kind in RECORDS:
        return RECORDS[kind](**inner(content))
    if kind == "Detector":
        name, state = content
        if name not in classes:
            remedy = "upgrade oodpaper" if "." in name else "pass that class as detector_class"
            raise ValueError(f"the file holds a detector of the class {name}; {remedy}")
        detector = object.__new__(classes[name])
        vars(detector).update({attribute: inner(item) for attribute, item in state.items()})
        return detector
    readers = {
        "model": lambda: model,
        "tensor": lambda: tensors[content],
        "scalar": lambda: inner(content)[()],
        "array": lambda: inner(content).numpy(),
        "strings": lambda: np.array(content, dtype=str),
        "dict": lambda: {inner(key): inner(item) for key, item in content},
        "Head": lambda: Head(*map(inner, content)),
        "Outputs": lambda: Outputs(**inner(content)),
    }
    return readers[kind]()


def _built_in(parent: Any) -> Iterator[type[Detector]]:
    for child in parent.__subclasses__():
        if is_from_package(child):
            yield from [child, *_built_in(child)]
