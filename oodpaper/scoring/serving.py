"""A calibrated detector's class, score and flag: as arrays, and as a module that exports."""

import copy
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from oodpaper.classifier.foreign import Foreign
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import pattern
from oodpaper.datasets.labels import NO_CLASS
from oodpaper.scoring.scorable import Scorable, taps_of

Values = TypeVar("Values")


class Prediction(NamedTuple, Generic[Values]):
    """One entry per image."""

    #: The index of the largest logit. With one logit, 1 if it is positive, else 0. With none, -1.
    label: Values
    #: Higher is more in-distribution.
    score: Values
    #: Whether the score is below the calibrated threshold.
    is_ood: Values


class Label(Scorable):
    """Rides along in a detector's pass, and reads the head that it fitted to an embedding."""

    def __init__(self, detector: Scorable) -> None:
        self.fitted_to = detector.fitted_to

    def score_outputs(self, batch: Outputs) -> Tensor:
        if "logits" in batch.known():
            return batch.predicted()
        return torch.full_like(batch.held("features")[:, 0], NO_CLASS, dtype=torch.long)


class Checksum(Scorable):
    """Rides along likewise."""

    def score_outputs(self, batch: Outputs) -> Tensor:
        return batch.checksums()


class Served(nn.Module):
    """Holds copies of the network and of the detector, which later training leaves alone."""

    def __init__(self, detector: Scorable) -> None:
        super().__init__()
        name, model = type(detector).__name__, detector.model
        if model is None or isinstance(model.net, Foreign):
            raise ValueError(f"as_module needs {name} to be fitted to a PyTorch network")
        if detector.epsilon:
            raise ValueError(
                f"{name} has epsilon={detector.epsilon}, whose gradient no exported graph can "
                "take. Use predict, or a detector with epsilon=0."
            )
        if not (shape := model.last_shape or model.form.sides and detector.fitted_to.basis.shape):
            raise ValueError("the images' size is not known: score one first, or fit again")
        model.last_shape = shape
        self.reading, self.detector = copy.deepcopy((model.reading(pattern(shape)), detector))
        assert self.detector.model and detector.calibration
        self.model, self.threshold = self.detector.model, detector.calibration.threshold
        self.net = self.model.net.requires_grad_(False)
        self.eval()
        self.model.refresh()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if not pixels.is_floating_point():
            raise ValueError(f"pixels must be floats in [0, 1]; got {pixels.dtype}")
        outputs = self.model(
            self.model.form.resized(pixels), taps_of([self.detector]), self.reading
        )
        score = torch.as_tensor(self.detector.score_outputs(self.detector.view_of(outputs)))
        # Written so that a NaN is flagged. A Python float would be exported as float32.
        is_ood = ~(score >= torch.tensor(self.threshold, dtype=torch.float64))
        labeller = Label(self.detector)
        label = labeller.score_outputs(labeller.view_of(outputs))
        return label.to(pixels.device), score.to(pixels.device), is_ood.to(pixels.device)
