"""Saved detectors of formats 1 and 2. No other code knows of them.

Format 1 took a network's first output for its logits, and its last `nn.Linear` for its head,
without proof. A file does not show whether that was right, so each pass checks it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from oodpaper import detectors as d
from oodpaper.classifier.heads import Reading, last_linear_call, possible_logits
from oodpaper.classifier.hooks import Pass
from oodpaper.classifier.wrapper import Classifier
from oodpaper.system.user_code import is_from_package

_READ_NO_FEATURES = d.MSP, d.ODIN, d.MaxLogit, d.Energy, d.GEN, d.Gram, d.LayeredMahalanobis
_READ_NO_LOGITS = d.KNN, d.POD, d.Mahalanobis, d.LayeredMahalanobis
_READ_THE_HEAD = d.ReAct, d.ASH, d.SCALE, d.ViM, d.FDBD


def upgrade(
    header: Any, tensors: dict[str, Tensor], classes: dict[str, type], model: Classifier | None
) -> Classifier | None:
    """Bring a file's content to the current format, in place. Returns the model to bind it to."""
    parts: set[str] = set()
    for name, state in _detectors(header["detector"]):
        kind = classes.get(name, object)
        parts |= _parts_read(kind)
        if issubclass(kind, d.KNN | d.NNGuide) and "bank" in state and "scales" not in state:
            key = state["bank"]["tensor"]  # whose rows were held scaled
            tensors[f"scales {key}"] = torch.ones_like(tensors[key][:, 0])
            state.update(scales={"tensor": f"scales {key}"}, top_energy=1.0)
        if issubclass(kind, d.Gram):
            state.setdefault("by_confidence", False)
    was_guessed = header["format"] == 1 or header.get("reads_like_release_1")
    if model and (was_guessed or header["model"].get("unproved")):
        return _Unproved(model, parts)
    return model


def _parts_read(kind: type) -> set[str]:
    """A user's own detector may read the logits and the features, whatever its parent does."""
    reads = {
        "logits": not (is_from_package(kind) and issubclass(kind, _READ_NO_LOGITS)),
        "features": not (is_from_package(kind) and issubclass(kind, _READ_NO_FEATURES)),
        "head": issubclass(kind, _READ_THE_HEAD),
    }
    return set(filter(reads.get, reads))


class _Unproved(Classifier):
    """Refuses a network in which format 1 misread one of these parts."""

    def __init__(self, model: Classifier, parts: set[str]) -> None:
        vars(self).update(vars(model), _last_answer=None)
        self.given, self.parts = model, parts
        if self.form.sides:  # the file notes no shape, and `as_module` needs one
            self.last_shape = self.form.channels, *self.form.sides

    def description(self) -> dict[str, Any]:
        return super().description() | {"unproved": True}

    def matches(self, fingerprint: Any, answer: Any, quick: bool) -> bool:
        """Scoring `Outputs` takes no pass, so one is made here once an image's shape is known."""
        if quick and (shape := self.last_shape or self.given.last_shape):
            self.answer(shape, quick=True)
        return super().matches(fingerprint, answer, quick)

    def _pooled(self, maps: Tensor) -> Tensor:
        """Its fits rest on averages in the network's own precision."""
        return super()._pooled(maps).to(self.dtype)

    def _find_reading(self, seen: Pass, images: int) -> Reading:
        reading = super()._find_reading(seen, images)
        last, call = last_linear_call(seen), reading.call
        has_same_features = (
            last is None
            or call is not None
            and seen.calls[last].given.equal(seen.calls[call].given)
        )
        misread = {
            "logits": reading.output != min(possible_logits(seen, images))
            or (reading.is_squashed and call != last),
            "features": not (has_same_features or self.layer),
            "head": not (reading.is_head and call == last),
        }
        for part in filter(self.parts.__contains__, filter(misread.get, misread)):
            raise ValueError(
                f"an older version fitted this detector, and misread the network's {part}, so its "
                "scores cannot be trusted. Fit it again, to a new Classifier."
            )
        return reading


def _detectors(encoded: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class and state of each, also inside another."""
    if isinstance(encoded, dict) and "Detector" in encoded:
        yield encoded["Detector"]
    if isinstance(encoded, dict | list):
        for item in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _detectors(item)
