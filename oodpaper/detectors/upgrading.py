"""Saved detectors of formats 1 and 2. No other code knows of them.

Format 1 took a network's first output for its logits, and its last `nn.Linear` for its head,
without proof. A file does not show whether that was right, so the network is checked.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from oodpaper import detectors as d
from oodpaper.classifier.basis import Basis
from oodpaper.classifier.heads import Reading, possible_logits
from oodpaper.classifier.hooks import Pass
from oodpaper.classifier.wrapper import Classifier
from oodpaper.scoring.fitted_to import FittedTo
from oodpaper.scoring.scorable import Scorable
from oodpaper.scoring.seen import Seen
from oodpaper.system.user_code import is_from_package

_READ_NO_FEATURES = d.MSP, d.ODIN, d.MaxLogit, d.Energy, d.GEN, d.Gram, d.LayeredMahalanobis
_READ_NO_LOGITS = d.KNN, d.POD, d.Mahalanobis, d.LayeredMahalanobis
_READ_THE_HEAD = d.ReAct, d.ASH, d.SCALE, d.ViM, d.FDBD
_GUESSED_SIDES = 64, 64  # what format 2 noted if it had seen no image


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


def upgrade_state(value: Any, header: Any) -> None:
    """Gather what a detector noted of its fit into `fitted_to`, also inside another detector."""
    if isinstance(value, Scorable):
        state, saved = vars(value), header["model"] or {}
        if "fitted_to" not in state:
            shape, answer = state.pop("model_answer", None) or (None, None)
            weights, widths = state.pop("model_fingerprint", None), state.pop("train_widths", None)
            checksums, model = state.pop("train_checksums", None), value.model
            settings = model.settings() if model else {}
            basis = Basis(widths or {}, saved.get("weights", weights), settings, shape, answer)
            value.fitted_to = FittedTo(
                basis, {} if checksums is None else {"training": Seen(checksums)}
            )
            if isinstance(value, d.Gram) and basis.widths.get("logits") == 1:  # then one class
                value.ranges = {
                    k: tuple(e.repeat(2, 1) for e in v) for k, v in value.ranges.items()
                }
            was_misread = model and shape and not model.layer and "features" in basis.widths
            if was_misread and model and "logits" not in model.basis(shape).widths:
                raise ValueError(
                    "an older version fitted this detector to an inner layer of an embedding "
                    "model, so its scores cannot be trusted. Fit it again."
                )
            if model and shape and shape[1:] != _GUESSED_SIDES:
                # It may have been fitted on several sizes, so others are refused and not scaled.
                value.model = model.bound()
                value.model.last_shape = shape
        value = state
    if isinstance(value, dict | list | tuple):
        for item in list(value.values()) if isinstance(value, dict) else value:
            upgrade_state(item, header)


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
        vars(self).update(vars(model))
        self.parts = parts
        if self.form.sides:  # the file notes no shape, and `as_module` needs one
            self.last_shape = self.form.channels, *self.form.sides

    def description(self) -> dict[str, Any]:
        return super().description() | {"unproved": True}

    def _pooled(self, maps: Tensor) -> Tensor:
        """Its fits rest on averages in the network's own precision."""
        return super()._pooled(maps).to(self.dtype)

    def _find_reading(self, seen: Pass, images: int) -> Reading:
        reading = super()._find_reading(seen, images)
        linear = [call for call in seen.calls if isinstance(call.module, nn.Linear)]
        last, calls = linear[-1] if linear else None, reading.calls_in(seen)
        is_last = len(calls) == 1 and calls[0] is last
        has_same_features = last is None or len(calls) == 1 and last.given.equal(calls[0].given)
        misread = {
            "logits": reading.output != min(possible_logits(seen, images))
            or (reading.is_squashed and not is_last),
            "features": not (has_same_features or self.layer),
            "head": not (reading.head and is_last),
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
