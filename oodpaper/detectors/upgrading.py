"""Saved detectors of formats 1 and 2. No other code knows of them.

Format 1 took a network's first output for its logits, and its last `nn.Linear` for its head,
without proof. A file does not show whether that was right, so each pass checks it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from oodpaper.classifier.heads import Reading, last_linear_call, possible_logits
from oodpaper.classifier.hooks import Pass
from oodpaper.classifier.wrapper import Classifier

_READ_NO_FEATURES = {"MSP", "ODIN", "MaxLogit", "Energy", "GEN", "Gram", "LayeredMahalanobis"}
_READ_THE_HEAD = {"ReAct", "ASH", "SCALE", "ViM", "FDBD"}


def upgrade(header: Any, tensors: dict[str, Tensor], model: Classifier | None) -> Classifier | None:
    """Bring a file's content to the current format, in place. Returns the model to bind it to."""
    kinds = set()
    for name, state in _detectors(header["detector"]):
        kinds.add(name.removeprefix("oodpaper.") if "." in name else "a user's")
        if (
            header["format"] == 1
            and "bank" in state
            and name in ("oodpaper.KNN", "oodpaper.NNGuide")
        ):
            key = state["bank"]["tensor"]  # whose rows were held scaled
            tensors[f"scales {key}"] = torch.ones_like(tensors[key][:, 0])
            state.update(scales={"tensor": f"scales {key}"}, top_energy=1.0)
    was_guessed = header["format"] == 1 or header.get("reads_like_release_1")
    if model and (was_guessed or header["model"].get("unproved")):
        return _Unproved(model, kinds)
    return model


class _Unproved(Classifier):
    """Refuses a network in which format 1 misread what these kinds of detector read."""

    def __init__(self, model: Classifier, kinds: set[str]) -> None:
        vars(self).update(vars(model))
        self.kinds = kinds
        if self.form.sides:  # the file notes no shape, and `as_module` needs one
            self.last_shape = self.form.channels, *self.form.sides

    def description(self) -> dict[str, Any]:
        return super().description() | {"unproved": True}

    def _find_reading(self, seen: Pass, images: int) -> Reading:
        reading = super()._find_reading(seen, images)
        is_last = reading.call == (last := last_linear_call(seen))
        misread = {
            "logits": reading.output != min(possible_logits(seen, images))
            or (reading.is_squashed and not is_last),
            "features": self.kinds - _READ_NO_FEATURES
            and not (is_last or last is None or self.layer),
            "head": self.kinds & _READ_THE_HEAD and not reading.is_head,
        }
        for part in filter(misread.get, misread):
            raise ValueError(
                f"an older version fitted this detector, and misread the network's {part}, "
                "so its scores would be wrong. Fit it again, to a new Classifier."
            )
        return reading


def _detectors(encoded: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class and state of each, also inside another."""
    if isinstance(encoded, dict) and "Detector" in encoded:
        yield encoded["Detector"]
    if isinstance(encoded, dict | list):
        for item in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _detectors(item)
