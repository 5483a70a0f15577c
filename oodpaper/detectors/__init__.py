"""The detectors, a file per family."""

from oodpaper.detectors.base import Detector
from oodpaper.detectors.combined import Combined
from oodpaper.detectors.head import FDBD, ViM
from oodpaper.detectors.later_mahalanobis import NormalisedMahalanobis, RelativeMahalanobis
from oodpaper.detectors.layered import Gram, LayeredMahalanobis
from oodpaper.detectors.logits import GEN, Energy, MaxLogit
from oodpaper.detectors.mahalanobis import Mahalanobis
from oodpaper.detectors.neighbours import KNN, NNGuide
from oodpaper.detectors.pairwise import POD
from oodpaper.detectors.pairwise import PODFineTuned as PODFineTuned  # for the study alone
from oodpaper.detectors.shaping import ASH, SCALE, ReAct
from oodpaper.detectors.softmax import MSP, ODIN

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
    "ReAct",
    "RelativeMahalanobis",
    "ViM",
]
