"""Trying a user's networks and detectors on noise, so that a mistake shows before any training."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from oodpaper.base.classifier import Classifier
from oodpaper.base.devices import seeded
from oodpaper.base.networks import Adapted
from oodpaper.base.outputs import Outputs
from oodpaper.base.user_code import blaming
from oodpaper.methods.detectors import Detector
from oodpaper.methods.fitting import fit_to_outputs
from oodpaper.methods.scoring import Scorer, score_outputs
from oodpaper.study.labels import label
from oodpaper.study.models import Model
from oodpaper.study.runs import Run

_IMAGES = 4


def try_out(run: Run, detectors: Sequence[Detector]) -> None:
    """The noise has the shapes, the classes and the number of the run's own training images."""
    architecture, labels = run.recipe.network, torch.from_numpy(run.training_labels())
    classes, own = int(labels.max()) + 1, architecture if isinstance(architecture, Model) else None
    with seeded(0, torch.device("cpu")), warnings.catch_warnings(action="ignore"):
        pixels = torch.rand(_IMAGES, 3, *run.image_shape)
        with blaming(f"the network {architecture.name}", own and own.network):
            network = architecture.build(classes).eval()
            model = Classifier(network, **run.normalisation)
            if isinstance(network, Adapted):
                network.check(pixels, classes)
        if own and own.is_trained_here:
            with blaming(f"training {own.name}", own.loss or own.network):
                loss = copy.deepcopy(own.loss) or torch.nn.functional.cross_entropy
                loss(network.train()(pixels), labels[:_IMAGES]).backward()
        if not detectors:
            return
        width, head = network.head.in_features, network.head.requires_grad_(False)
        features = (torch.randn(classes, width)[labels] + torch.randn(len(labels), width)).abs()
        train = Outputs(features, head(features), labels, (head.weight, head.bias))
        for detector in detectors:
            with blaming(f"the detector {label(detector)}", detector.score_outputs):
                fit_to_outputs([fitted := detector.copy()], model, train)
                if np.isnan(score_outputs(fitted, next(train.batches(_IMAGES)))).any():
                    raise ValueError("it scores ordinary features as NaN")
                if fitted.epsilon:
                    Scorer(model, [fitted]).score(pixels)
