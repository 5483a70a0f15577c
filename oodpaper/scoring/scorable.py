"""The part of a detector that the scorer and the saved file see: its state, a fit and a score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from oodpaper.classifier.hooks import Taps, average
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.scoring.calibration import Calibration
from oodpaper.scoring.fitted_to import FittedTo
from oodpaper.system.user_code import is_from_package


class Scorable(ABC):
    """Subclass `Detector`, which adds the methods that users call."""

    #: The input step, in [0, 1] pixels. Above 0 it needs a `score_outputs` written in torch.
    epsilon: float = 0.0
    #: The threshold and its promise, once `calibrate` has set them.
    calibration: Calibration | None = None
    model: Classifier | None = None
    fitted_to: FittedTo = FittedTo()
    is_fitted: bool = False

    def fit_outputs(self, train: Outputs) -> None:  # noqa: B027 (optional, so not abstract)
        """Learn from the network's outputs on the whole training set."""

    @abstractmethod
    def score_outputs(self, batch: Outputs) -> Tensor | np.ndarray:
        """One score for each image of the batch."""

    def reduce_map(self, maps: Tensor) -> Tensor:
        """A row per image from the output of one of `self.layers`; by default its average.

        `maps` is one batch on the network's device, as images x channels x any positions.
        """
        return average(maps)

    @property
    def layer_names(self) -> list[str]:
        """`layers`, unless a subclass keeps something else under that name."""
        layers = getattr(self, "layers", None)
        are_names = isinstance(layers, list | tuple) and all(isinstance(x, str) for x in layers)
        return list(layers) if are_names else []  # type: ignore[arg-type]

    @property
    def is_built_in(self) -> bool:
        return is_from_package(type(self))

    def view_of(self, outputs: Outputs) -> Outputs:
        """A user's detector gets a copy, so that working in place changes no other's scores."""
        if any((id(self), name) not in outputs.parts for name in self.layer_names):
            raise ValueError(
                f"{type(self).__name__} reads the network's layers, so it needs a model and "
                "images, and not Outputs"
            )
        if self.layer_names:
            outputs = outputs.but(reader=id(self))
        if (head := self.fitted_to.head) and "logits" not in outputs.parts:
            outputs = outputs.with_head(head)
        return outputs.with_two_logits() if self.is_built_in else outputs.clone()

    @property
    def needs_training_data(self) -> bool:
        return type(self).fit_outputs is not Scorable.fit_outputs


def taps_of(detectors: Iterable[Scorable]) -> Taps:
    return {(id(d), name): (name, d.reduce_map) for d in detectors for name in d.layer_names}


def alike_but_for_epsilon(detectors: Iterable[Scorable]) -> list[list[Scorable]]:
    """Group detectors of one class and one state, which therefore have one score function."""
    groups: list[list[Scorable]] = []
    for detector in detectors:
        group = next((group for group in groups if _alike(group[0], detector)), None)
        if group is None:
            groups.append([detector])
        else:
            group.append(detector)
    return groups


def _alike(first: Scorable, second: Scorable) -> bool:
    a, b = shared_state(first), shared_state(second)
    same_kind = type(first) is type(second) and a.keys() == b.keys()
    return same_kind and all(_equal(a[name], b[name]) for name in a)


def _equal(a: Any, b: Any) -> bool:
    if type(a) is type(b) is list and len(a) == len(b):
        return all(map(_equal, a, b))
    return a is b or (np.isscalar(a) and np.isscalar(b) and bool(a == b))


def shared_state(detector: Scorable) -> dict[str, Any]:
    own = "epsilon", "calibration", "fitted_to"
    return {name: value for name, value in vars(detector).items() if name not in own}
