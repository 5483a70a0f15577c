"""Every detector that needs no gradient, together, against one bare forward pass."""

from functools import partial

import numpy as np
import torch
import torchvision

import oodpaper as op
from oodpaper.scoring.fitting import fit_to_outputs
from oodpaper.scoring.scorer import Scorer
from oodpaper.study import PROFILES
from oodpaper.study.beyond import single_detectors
from tests.benchmarks.measuring import (
    MEAN,
    STD,
    Row,
    briefly_trained,
    digits_on_photos,
    normalised,
    side_by_side,
)

TRAINING_IMAGES = 50_000  # nearest-neighbour detectors search them all


def training_outputs(model, count=TRAINING_IMAGES):
    """Jittered copies of a few images' outputs: fitting is not what is timed."""
    images, labels = digits_on_photos(100)
    outputs, index = model.outputs(images), torch.arange(count) % len(images)
    features = outputs.features[index] * (0.5 + torch.rand(count, outputs.features.shape[1]))
    logits = features @ outputs.head.weight.T + outputs.head.bias
    return op.Outputs(features.float(), logits.float(), labels[index], outputs.head)


def against_one_pass(profile, images, target, without=()):
    architecture = PROFILES[profile].network
    network = briefly_trained(architecture.build(classes=10), steps=5)
    model, test = op.Classifier(network, MEAN, STD), digits_on_photos(images, seed=2)[0]
    detectors = {name: d for name, d in single_detectors().items() if name not in without}
    fit_to_outputs(detectors.values(), model, training_outputs(model))
    # The bare pass gets the faster layout too, and its input ready-made.
    batches = normalised(test).contiguous(memory_format=torch.channels_last).split(model.batch_size)

    def same_largest_logit(scores, logits):
        ours = scores[list(detectors).index("max_logit")]
        np.testing.assert_allclose(ours, logits.amax(dim=1), rtol=1e-3, atol=1e-4)

    ours, bare = side_by_side(
        lambda: Scorer(model, list(detectors.values())).score(test),
        lambda: torch.cat([network(batch) for batch in batches]),
        same_largest_logit,
    )
    which = f"{len(detectors)} detectors" + (", no neighbour search" if without else "")
    return Row.time_beside(f"{which}: {architecture.name}, {images:,} images", ours, bare, target)


def one_image(detector, name, target):
    network = briefly_trained(torchvision.models.resnet18(num_classes=10), steps=2)
    model, pixels = op.Classifier(network, MEAN, STD), torch.rand(60, 3, 112, 112)
    detector.fit(model, training_outputs(model, 10_000)).calibrate(pixels)
    image = pixels[:1]
    inputs = model.normalised(image)

    def same_class(prediction, logits):
        assert prediction[0] == int(logits.argmax())

    for way, serve in [("predict", detector.predict), ("as_module", detector.as_module())]:
        work = partial(serve, image), partial(network, inputs)
        with torch.no_grad():
            seconds = side_by_side(*work, same_class, 200)
        yield Row.time_beside(f"{name}, through `{way}`", *seconds, target)


def measure():
    yield against_one_pass("paper", 256, 1.25)
    yield against_one_pass("cpu", 8192, 4)
    yield against_one_pass("cpu", 8192, 4, without=["knn", "nnguide"])


def measure_serving():
    yield from one_image(op.MSP(), "MSP", 1.1)
    yield from one_image(op.Mahalanobis(pseudo_inverse=True), "Mahalanobis", 1.1)
    yield from one_image(op.KNN(), "KNN on 10,000 training images", 1.25)
