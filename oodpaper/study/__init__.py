"""The study: profiles, experiments, and the runs or committed rows that answer them."""

from oodpaper.runner.models import Model
from oodpaper.runner.pool import Pool
from oodpaper.runner.slurm import Slurm
from oodpaper.study.choosing import open_results
from oodpaper.study.committed import Committed
from oodpaper.study.experiments import Experiment, Results
from oodpaper.study.kept import Kept
from oodpaper.study.profiles import PROFILES, Profile
from oodpaper.study.study import Study

__all__ = [
    "PROFILES",
    "Committed",
    "Experiment",
    "Kept",
    "Model",
    "Pool",
    "Profile",
    "Results",
    "Slurm",
    "Study",
    "open_results",
]
