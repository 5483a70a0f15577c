"""A calibrated detector's class, score and flag: as arrays, and as a module that exports."""

import copy
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from oodpaper.classifier.foreign import Foreign
from oodpaper.classifier.outputs import Outputs
from oodpaper.scoring.scorable import Scorable, taps_of

Values = TypeVar("Values")


class Prediction(NamedTuple, Generic[Values]):
    """One entry per image."""

    #: The index of the largest logit. With one logit, 1 if it is positive and else 0.
    label: Values
    #: Higher is more in-distribution.
    score: Values
    #: Whether the score is below the calibrated threshold.
    is_ood: Values


class Label(Scorable):
    """Rides along in a detector's pass."""

    def score_outputs(self, batch: Outputs) -> Tensor:
        logits = batch.logits
        return logits.argmax(dim=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()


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
        shape = detector.model_answer[0] if detector.model_answer else model.last_shape
        if shape is None:
            raise ValueError("the images' size is not known: score one first, or fit again")
        model.answer(shape)
        self.reading, self.detector = model.last_reading, copy.deepcopy(detector)
        assert self.detector.model and detector.calibration
        self.model, self.threshold = self.detector.model, detector.calibration.threshold
        self.net = self.model.net.requires_grad_(False)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if not pixels.is_floating_point():
            raise ValueError(f"pixels must be floats in [0, 1]; got {pixels.dtype}")
        outputs = self.model(
            self.model.form.resized(pixels), taps_of([self.detector]), self.reading
        )
        score = torch.as_tensor(self.detector.score_outputs(self.detector.view_of(outputs)))
        # Written so that a NaN is flagged. A Python float would be exported as float32.
        is_ood = ~(score >= torch.tensor(self.threshold, dtype=torch.float64))
        label = Label().score_outputs(outputs)
        return label.to(pixels.device), score.to(pixels.device), is_ood.to(pixels.device)
