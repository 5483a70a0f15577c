"""The study: profiles, experiments, and the runs or committed rows that answer them."""

from oodpaper.study.committed import Committed
from oodpaper.study.experiments import Experiment
from oodpaper.study.models import Model
from oodpaper.study.opening import open_results
from oodpaper.study.pool import Pool
from oodpaper.study.profiles import PROFILES, Profile
from oodpaper.study.results import Results
from oodpaper.study.slurm import Slurm
from oodpaper.study.study import Study

__all__ = [
    "PROFILES",
    "Committed",
    "Experiment",
    "Model",
    "Pool",
    "Profile",
    "Results",
    "Slurm",
    "Study",
    "open_results",
]
