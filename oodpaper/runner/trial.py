"""Trying a user's networks and detectors on noise, so that a mistake shows before any training."""

import copy
import warnings
from collections.abc import Sequence

import torch

from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.detectors import Detector
from oodpaper.networks.network import Adapted
from oodpaper.runner.labels import label
from oodpaper.runner.models import Model
from oodpaper.runner.runs import Run
from oodpaper.scoring.fitting import fit_to_outputs
from oodpaper.scoring.scorer import Scorer
from oodpaper.system.devices import seeded
from oodpaper.system.user_code import blaming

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
        some = train.take(slice(_IMAGES))
        for detector in detectors:
            with blaming(f"the detector {label(detector)}", detector.score_outputs):
                fit_to_outputs([fitted := detector.copy()], model, train)
                Scorer(model, [fitted]).score(pixels if fitted.epsilon else some, "noise")
