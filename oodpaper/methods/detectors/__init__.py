"""The detectors, a file per family."""

from oodpaper.methods.detectors.base import Detector
from oodpaper.methods.detectors.combined import Combined
from oodpaper.methods.detectors.head import FDBD, ViM
from oodpaper.methods.detectors.later_mahalanobis import NormalisedMahalanobis, RelativeMahalanobis
from oodpaper.methods.detectors.layered import Gram, LayeredMahalanobis
from oodpaper.methods.detectors.logits import GEN, Energy, MaxLogit
from oodpaper.methods.detectors.mahalanobis import Mahalanobis
from oodpaper.methods.detectors.neighbours import KNN, NNGuide
from oodpaper.methods.detectors.pairwise import POD, PODFineTuned
from oodpaper.methods.detectors.shaping import ASH, SCALE, ReAct
from oodpaper.methods.detectors.softmax import MSP, ODIN

__all__ = [
    "ASH",
    "FDBD",
    "GEN",
    "KNN",
    "MSP",
    "ODIN",
    "POD",
    "SCALE",
    "Combined",
    "Detector",
    "Energy",
    "Gram",
    "LayeredMahalanobis",
    "Mahalanobis",
    "MaxLogit",
    "NNGuide",
    "NormalisedMahalanobis",
    "PODFineTuned",
    "ReAct",
    "RelativeMahalanobis",
    "ViM",
]
