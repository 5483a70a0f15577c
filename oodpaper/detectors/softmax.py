"""Detectors that read the network's confidence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_logits
from oodpaper.system.checks import check_number


def top_class_log_odds(logits: Tensor) -> Tensor:
    """log(p / (1 - p)) of the largest softmax probability p.

    It ranks images as p does, and keeps doing so where p itself has rounded to 1.
    """
    top, index = logits.max(dim=1, keepdim=True)
    others = (logits - top).scatter(1, index, -torch.inf)
    return -others.logsumexp(dim=1)


@dataclass(eq=False)
class MSP(Detector):
    """Maximum softmax probability (Hendrycks and Gimpel, 2017; Eq. 2), as log-odds."""

    def score_outputs(self, batch: Outputs) -> Tensor:
        return top_class_log_odds(required_logits(batch))

    def classify_outputs(self, batch: Outputs) -> Tensor:
        return batch.logits.argmax(dim=1)  # Eq. 19


@dataclass(eq=False)
class ODIN(Detector):
    """MSP at a temperature, after an input step (Liang et al., 2018; Eqs. 3 and 8), as log-odds.

    The defaults are Table 4's, for when there are no OOD images to tune on.

    Args:
        temperature: What the logits are divided by.
        epsilon: The input step, in [0, 1] pixels.
    """

    temperature: float = 1000.0
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_number("epsilon", self.epsilon, zero_allowed=True)

    def score_outputs(self, batch: Outputs) -> Tensor:
        return top_class_log_odds(required_logits(batch) / self.temperature)
