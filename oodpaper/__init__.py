"""Compare out-of-distribution detectors, on the benchmarks of Tajwar et al. (2021) or your own."""

from oodpaper import detectors
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.comparison.procedure import compare
from oodpaper.comparison.result import Comparison
from oodpaper.detectors import *  # noqa: F403
from oodpaper.detectors.loading import load_detector
from oodpaper.metrics.detection import aupr, auroc, fnr_at_95, fpr_at_95
from oodpaper.version import __version__

__all__ = ["Classifier", "Comparison", "Outputs", "__version__", "compare", "load_detector"]
__all__ += ["aupr", "auroc", "fnr_at_95", "fpr_at_95"]
__all__ += detectors.__all__
