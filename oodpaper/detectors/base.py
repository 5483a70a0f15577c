"""What every detector inherits."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.datasets.image_set import Images
from oodpaper.scoring.calibration import Calibration, check_enough_images
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.saving import save_detector
from oodpaper.scoring.scorable import Scorable
from oodpaper.scoring.scorer import Scorer, open_input
from oodpaper.scoring.seen import check_unseen
from oodpaper.scoring.serving import Checksum, Label, Prediction, Served


class Detector(Scorable):
    """Gives each image a score that is higher the more in-distribution the image looks.

    A subclass writes `score_outputs` and, if it learns from training images, `fit_outputs`.
    To read several layers it lists their names as `self.layers`, and may write `reduce_map`.
    Wherever images are asked for, `Outputs` from any framework will do, unless `epsilon` or
    `layers` is set. The attributes `epsilon`, `model`, `calibration` and `fitted_to` are taken:
    name your own otherwise.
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
        return self._scorer().score(images, progress=True)[0]

    def calibrate(
        self, images: Images | Outputs, false_alarm: float = 0.05, confidence: float = 0.95
    ) -> Self:
        """Set the threshold of `is_ood` from in-distribution images that no training has seen.

        With probability `confidence` over the draw of those images, the threshold flags at most
        the share `false_alarm` of new ones. If there are too few, the error says how many to add.
        """
        self._check_ready()
        calibrate_together([self], images, false_alarm, confidence)
        return self

    def is_ood(self, images: Images | Outputs) -> np.ndarray:
        """One bool per image: whether it scores below the calibrated threshold."""
        threshold = self._threshold()
        return self.score(images) < threshold

    def predict(self, images: Images | Outputs) -> Prediction[np.ndarray]:
        """The arrays `label`, `score` and `is_ood` from one pass. A label is a logit's index."""
        threshold = self._threshold()
        score, label = self._scorer(Label(self)).score(images, progress=True)
        return Prediction(label.astype(np.int64), score, score < threshold)

    def class_names(self) -> list[str] | None:
        """The name of each `label` of `predict`, if the model or the training images gave them."""
        return self.fitted_to.classes

    def as_module(self) -> nn.Module:
        """`predict` as a module for `torch.export` and ONNX, holding a copy of the network.

        It takes N x C x H x W floats in [0, 1], and returns the three tensors. Resizing,
        normalising and the threshold are inside. It needs `epsilon=0`.
        """
        self._threshold()
        self._check_ready()
        return Served(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, fit and calibration, but not the network, for `load_detector`."""
        self._check_ready(thoroughly=True)
        save_detector(self, path)

    def copy(self) -> Self:
        """An independent detector with the same settings and fit, on the same network."""
        return copy.deepcopy(self, {id(self.model): self.model})

    def _scorer(self, *riders: Scorable) -> Scorer:
        self._check_ready()
        return Scorer(self.model, [self, *riders])

    def _threshold(self) -> float:
        if self.calibration is None:
            raise ValueError(
                f"{type(self).__name__} has no threshold: call calibrate(held_out_images) first"
            )
        return self.calibration.threshold

    def _check_ready(self, thoroughly: bool = False) -> None:
        if not self.is_fitted:
            raise ValueError(f"{type(self).__name__} is not fitted: call fit(model, train) first")
        if self.model is None:
            return
        self.model.refresh(thoroughly)
        is_tied = thoroughly or self.needs_training_data or self.calibration or self.fitted_to.head
        basis = self.fitted_to.basis
        if is_tied and (difference := basis.difference(self.model.basis(basis.shape))):
            raise ValueError(
                f"the network has changed since the detector was fitted ({difference}); "
                "fit it again"
            )


def calibrate_together(
    detectors: Sequence[Detector], images: Images | Outputs, false_alarm: float, confidence: float
) -> np.ndarray:
    """Set the thresholds of detectors that were fitted together. Returns their scores."""
    model, name = detectors[0].model, "the calibration set"
    source = open_input(model, images, "images")
    count = len(source) if isinstance(source, Outputs) else source.count
    check_enough_images(count, false_alarm, confidence)
    *scores, found = Scorer(model, [*detectors, Checksum()]).score(source, progress=True)
    checksums, calibrations = torch.from_numpy(found).long(), []
    for detector, row in zip(detectors, scores, strict=True):
        detector.fitted_to.check_classes(source, name)
        check_unseen(detector.fitted_to.seen, checksums, name)
        is_new = torch.ones(len(row), dtype=torch.bool)
        for seen in detector.fitted_to.seen.values():
            is_new &= ~seen.among(checksums)  # the few that any collection holds twice
        calibrations.append(Calibration.of(row[is_new.numpy()], false_alarm, confidence))
    # A threshold holds for one network and one size of image, even if the fit needed neither.
    basis = source.basis() if isinstance(source, Outputs) else None
    if model and (shape := basis.shape if basis else model.last_shape):
        model = model.bound(shape)
        basis = model.basis(shape)
    for detector, calibration in zip(detectors, calibrations, strict=True):
        detector.calibration, detector.model = calibration, model
        if basis and (basis.weights or not detector.fitted_to.basis.widths):
            detector.fitted_to = replace(detector.fitted_to, basis=basis)
    return np.stack(scores)


def required_logits(outputs: Outputs) -> Tensor:
    required_classes(outputs)
    return outputs.logits


def required_classes(outputs: Outputs) -> int:
    """A built-in detector is given one logit as two, but a user's subclass gets it as it is."""
    if (classes := outputs.held("logits").shape[1]) < 2:
        raise ValueError(
            "this detector needs 2 or more logits, but the network returns 1. Give a binary "
            "classifier two outputs, -z/2 and z/2 for its logit z, which favour neither class."
        )
    return classes


def required_labels(detector: Detector, train: Outputs) -> Tensor:
    if train.labels is None:
        raise ValueError(
            f"{type(detector).__name__} needs labels: pass train as (images, labels), as a Dataset "
            "of such pairs with one class each, or as a folder with every image in the subfolder "
            "of its class"
        )
    return train.labels
