"""The part of a detector that the scorer and the saved file see: its state, a fit and a score."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from oodpaper.base.classifier import Classifier
from oodpaper.base.outputs import Outputs
from oodpaper.methods.calibration import Calibration


class Scorable(ABC):
    """Subclass `Detector`, which adds the methods that users call."""

    #: The input step, in [0, 1] pixels. Above 0 it needs a `score_outputs` written in torch.
    epsilon: float = 0.0
    #: The threshold and its promise, once `calibrate` has set them.
    calibration: Calibration | None = None
    model: Classifier | None = None
    model_fingerprint: str | None = None  # of the weights as they were at the fit
    train_widths: dict[str, int] | None = None
    is_fitted: bool = False

    def fit_outputs(self, train: Outputs) -> None:  # noqa: B027 (optional, so not abstract)
        """Learn from the network's outputs on the whole training set."""

    @abstractmethod
    def score_outputs(self, batch: Outputs) -> Tensor | np.ndarray:
        """One score for each image of the batch."""

    @property
    def needs_training_data(self) -> bool:
        return type(self).fit_outputs is not Scorable.fit_outputs
