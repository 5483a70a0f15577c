"""Detectors that read the logits themselves."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_logits
from oodpaper.detectors.softmax import top_class_log_odds
from oodpaper.system.checks import check_count, check_number

_LOWEST_MEAN_LOGIT = -1.0  # cross-entropy leaves the mean near 0


def logit_lift(train: Outputs) -> float:
    """The constant that brings a mean logit far below 0, as after a sigmoid loss, back to 0.

    It changes no prediction. A detector that multiplies by a logit or an energy needs it.
    """
    total = sum(required_logits(batch).mean(dim=1).sum() for batch in train.batches())
    mean = float(total) / len(train)
    return -mean if mean < _LOWEST_MEAN_LOGIT else 0.0


@dataclass(eq=False)
class MaxLogit(Detector):
    """The largest logit (Hendrycks et al., 2022)."""

    def score_outputs(self, batch: Outputs) -> Tensor:
        return required_logits(batch).amax(dim=1)


@dataclass(eq=False)
class Energy(Detector):
    """Minus the free energy: T log sum_c exp(logit_c / T) (Liu et al., 2020).

    Args:
        temperature: What the logits are divided by.
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)

    def score_outputs(self, batch: Outputs) -> Tensor:
        return self.temperature * (required_logits(batch) / self.temperature).logsumexp(dim=1)


@dataclass(eq=False)
class GEN(Detector):
    """Minus the generalised entropy, sum_c p_c^gamma (1 - p_c)^gamma (Liu et al., 2023).

    Args:
        gamma: The exponent. A small one gives weight to unlikely classes.
        top: How many of the largest probabilities are summed. With fewer classes, all are.
    """

    gamma: float = 0.1
    top: int = 100

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)
        check_count("top", self.top)

    def score_outputs(self, batch: Outputs) -> Tensor:
        logits = required_logits(batch)
        log_p = logits.log_softmax(dim=1).sort(dim=1, descending=True).values[:, : self.top]
        # The largest p may have rounded to 1, so its complement comes from the log-odds.
        log_complement = torch.column_stack(
            [F.logsigmoid(-top_class_log_odds(logits)), torch.log1p(-log_p[:, 1:].exp())]
        )
        return -(self.gamma * (log_p + log_complement)).exp().sum(dim=1)
