"""A user's code that names each part of the package that a network or a detector may use."""

import oodpaper as op
from oodpaper import KNN, Classifier, Outputs, auroc
from oodpaper.study import PROFILES, Model


class Margin(op.Detector):
    def score_outputs(self, batch):
        return KNN, Classifier, Outputs, auroc


def narrow(classes):
    return PROFILES["demo"].network.build(classes), Model


CASES = {
    "a detector": Margin(),
    "a function that reads the profiles": narrow,
    "a profile's architecture": PROFILES["paper"].network.build,
}
