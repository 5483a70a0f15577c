"""What every detector inherits."""

import copy
import os
import warnings
from collections.abc import Callable
from typing import Self

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader

from oodpaper.base.classifier import Classifier
from oodpaper.base.images import Images, shuffles
from oodpaper.base.outputs import Outputs
from oodpaper.methods.calibration import Calibration, check_enough_images
from oodpaper.methods.saving import save_detector
from oodpaper.methods.scorable import Scorable
from oodpaper.methods.scoring import Scorer, fit_to_images, open_input


class Detector(Scorable):
    """Gives each image a score that is higher the more in-distribution the image looks.

    A subclass writes `score_outputs` and, if it learns from training images, `fit_outputs`.
    Wherever images are asked for, `Outputs` from any framework will do, unless `epsilon` is set.
    The attributes `epsilon`, `model` and `calibration` are taken: name your own otherwise.
    """

    def fit(self, model: Classifier | None = None, train: Images | Outputs | None = None) -> Self:
        """Bind the detector to a model, and fit it to labelled images if it learns.

        With arrays in place of a model, call `fit(train=Outputs(...))`. A new fit replaces the
        old one and its calibration; one that fails leaves both as they were.
        """
        before = dict(vars(self))
        try:
            fit_to_images([self], model, train)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def score(self, images: Images | Outputs) -> np.ndarray:
        """One float64 per image, in order; higher is more in-distribution."""
        if isinstance(images, DataLoader) and (images.drop_last or shuffles(images)):
            warnings.warn(
                "The DataLoader shuffles or drops images, so the scores do not line up with its "
                "dataset. Pass the dataset itself.",
                stacklevel=2,
            )
        return self._scorer().score(images, progress=True)[0]

    def calibrate(
        self, images: Images | Outputs, false_alarm: float = 0.05, confidence: float = 0.95
    ) -> Self:
        """Set the threshold of `is_ood` from in-distribution images that no training has seen.

        With probability `confidence` over the draw of those images, the threshold flags at most
        the share `false_alarm` of new ones. If there are too few, the error says how many to add.
        """
        scorer = self._scorer()
        source = open_input(self.model, images, "images")
        count = len(source) if isinstance(source, Outputs) else source.count
        check_enough_images(count, false_alarm, confidence)
        (scores,) = scorer.score(source, progress=True)
        self.calibration = Calibration.of(scores, false_alarm, confidence)
        return self

    def is_ood(self, images: Images | Outputs) -> np.ndarray:
        """One bool per image: whether it scores below the calibrated threshold."""
        if self.calibration is None:
            raise ValueError(
                f"{type(self).__name__} has no threshold: call calibrate(held_out_images) first"
            )
        return self.score(images) < self.calibration.threshold

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, fit and calibration, but not the network, for `load_detector`."""
        self._check_fitted()
        self._check_weights(Classifier.fingerprint)
        save_detector(self, path)

    def copy(self) -> Self:
        """An independent detector with the same settings and fit, on the same network."""
        return copy.deepcopy(self, {id(self.model): self.model})

    def _scorer(self) -> Scorer:
        self._check_fitted()
        if self.needs_training_data or self.calibration:
            self._check_weights(Classifier.quick_fingerprint)
        return Scorer(self.model, [self])

    def _check_fitted(self) -> None:
        if not self.is_fitted:
            raise ValueError(f"{type(self).__name__} is not fitted: call fit(model, train) first")

    def _check_weights(self, fingerprint: Callable[[Classifier], str]) -> None:
        if self.model and self.model_fingerprint not in (None, fingerprint(self.model)):
            raise ValueError(
                "the network's weights have changed since the detector was fitted; fit it again"
            )


def required_logits(outputs: Outputs) -> Tensor:
    """One logit alone says which of two classes an image is, and not how sure that is."""
    if outputs.logits.shape[1] < 2:
        raise ValueError(
            "this detector needs 2 or more logits, but the network returns 1. Give a binary "
            "classifier two outputs, -z/2 and z/2 for its logit z, which favour neither class."
        )
    return outputs.logits


def required_labels(detector: Detector, train: Outputs) -> Tensor:
    if train.labels is None:
        raise ValueError(
            f"{type(detector).__name__} needs labels: pass train as (images, labels), as a Dataset "
            "of such pairs, or as a folder with every image in the subfolder of its class"
        )
    return train.labels
