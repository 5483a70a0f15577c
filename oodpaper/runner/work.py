"""The units in which a job's work is counted, and what each costs."""

from collections.abc import Sequence
from typing import NamedTuple

from oodpaper.detectors import KNN, POD, Combined, Detector, NNGuide
from oodpaper.scoring.scorable import alike_but_for_epsilon

_GRADIENT_PASSES = 2  # an input gradient takes about as long as this many forward passes
_NO_SEARCH = 1000  # the other detectors, fit included, take about as long as a search of this many


class Work(NamedTuple):
    trained: int = 0  # images in a classifier's training steps
    pairs: int = 0  # pairs of images in fine-tuning steps
    passes: int = 0  # images through the network, forward only
    compared: int = 0  # features of a test image with those of a training image, by detectors


class Speed(NamedTuple):
    """Seconds for one unit of each kind of `Work`."""

    trained: float = 0.0
    pairs: float = 0.0
    passes: float = 0.0
    compared: float = 0.0

    def seconds(self, work: Work) -> float:
        return sum(count * seconds for count, seconds in zip(work, self, strict=True))


def total(*pieces: Work) -> Work:
    return Work(*map(sum, zip(*pieces, strict=True)))


def passes_per_image(detectors: Sequence[Detector]) -> int:
    """What the input steps of these detectors cost, in forward passes."""
    stepping = [detector for detector in detectors if detector.epsilon]
    gradients = len(alike_but_for_epsilon(stepping))
    return 1 + gradients * _GRADIENT_PASSES + len(stepping) if stepping else 0


def comparisons_per_image(detector: Detector, training_images: int, classes: int) -> int:
    """How many training images the detector searches for each image that it scores."""
    match detector:
        case KNN():
            return training_images
        case NNGuide():
            return min(training_images, detector.bank_size)
        case POD():
            return min(training_images, detector.references * classes)
        case Combined():
            return training_images + min(training_images, NNGuide.bank_size)
    return _NO_SEARCH
