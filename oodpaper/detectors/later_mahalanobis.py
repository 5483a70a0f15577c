"""Two repairs of the Mahalanobis detector. Both take its arguments."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.mahalanobis import Mahalanobis


@dataclass(eq=False)
class RelativeMahalanobis(Mahalanobis):
    """`Mahalanobis`, less its score under one Gaussian for all classes (Ren et al., 2021)."""

    def fit_outputs(self, train: Outputs) -> None:
        super().fit_outputs(train)
        self.background = Mahalanobis(pseudo_inverse=self.pseudo_inverse)
        one_class = train.but(labels=torch.zeros(len(train), dtype=torch.long))
        self.background._fit(one_class, is_shrunk=self._has_few_images(train))  # both, or neither

    def score_outputs(self, batch: Outputs) -> Tensor:
        return super().score_outputs(batch) - self.background.score_outputs(batch)


@dataclass(eq=False)
class NormalisedMahalanobis(Mahalanobis):
    """`Mahalanobis` on features of unit length: Mahalanobis++ (Müller and Hein, 2025)."""

    def _embedding(self, outputs: Outputs) -> Tensor:
        return F.normalize(outputs.features)
