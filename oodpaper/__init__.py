"""Compare out-of-distribution detectors, on the benchmarks of Tajwar et al. (2021) or your own."""

from oodpaper.base.classifier import Classifier
from oodpaper.base.metrics import aupr, auroc, fnr_at_95, fpr_at_95
from oodpaper.base.outputs import Outputs
from oodpaper.methods.comparing import compare
from oodpaper.methods.comparison import Comparison
from oodpaper.methods.detectors import (
    ASH,
    FDBD,
    GEN,
    KNN,
    MSP,
    ODIN,
    POD,
    SCALE,
    Combined,
    Detector,
    Energy,
    Mahalanobis,
    MaxLogit,
    NNGuide,
    NormalisedMahalanobis,
    ReAct,
    RelativeMahalanobis,
    ViM,
)
from oodpaper.methods.loading import load_detector
from oodpaper.version import __version__

__all__ = [
    "ASH",
    "FDBD",
    "GEN",
    "KNN",
    "MSP",
    "ODIN",
    "POD",
    "SCALE",
    "Classifier",
    "Combined",
    "Comparison",
    "Detector",
    "Energy",
    "Mahalanobis",
    "MaxLogit",
    "NNGuide",
    "NormalisedMahalanobis",
    "Outputs",
    "ReAct",
    "RelativeMahalanobis",
    "ViM",
    "__version__",
    "aupr",
    "auroc",
    "compare",
    "fnr_at_95",
    "fpr_at_95",
    "load_detector",
]
