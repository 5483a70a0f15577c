"""An attempt to avoid choosing: the mean of four detectors, calibrated on ID images alone.

Its parts and its rule were chosen on CIFAR-10 and seed 0 only. The book reports it on the other
ID sets and seeds as held-out evidence, so any change to it needs a new class and new evidence.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector
from oodpaper.detectors.neighbours import KNN, NNGuide
from oodpaper.detectors.softmax import MSP, ODIN

CALIBRATION_IMAGES = 2000  # of the training images, evenly spaced


@dataclass(eq=False)
class Combined(Detector):
    """The mean of MSP, ODIN, NNGuide and KNN, each standardised on the training images."""

    def fit_outputs(self, train: Outputs) -> None:
        neighbours = max(1, min(50, len(train) // 10))  # as frozen, whatever the classes' size
        guide = NNGuide()
        guide.may_lift = False
        self.parts = [MSP(), ODIN(), guide, KNN(neighbours)]
        for part in self.parts:
            part.fit_outputs(train)
        count = min(CALIBRATION_IMAGES, len(train))
        kept = torch.arange(count) * len(train) // count
        sample = train.take(kept)
        scores = torch.cat([self._scores(batch) for batch in sample.batches(256)])
        self.mean, spread = scores.mean(dim=0), scores.std(dim=0, correction=0)
        self.spread = spread.where(spread > 0, 1)

    def score_outputs(self, batch: Outputs) -> Tensor:
        return ((self._scores(batch) - self.mean) / self.spread).mean(dim=1)

    def _scores(self, batch: Outputs) -> Tensor:
        return torch.column_stack([torch.as_tensor(p.score_outputs(batch)) for p in self.parts])
