"""How the way of shrinking TinyImageNet to 32 px moves the detectors, on the kept networks."""

from pathlib import Path

import pandas as pd

from oodpaper.report import standings
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED

PATH = Path(__file__).with_suffix(".csv")
OOD, OURS, JPEG_QUALITY = "tinyimagenet", "bilinear", 75  # the quality is Pillow's default
RESAMPLERS = {
    OURS: "Bilinear",
    "bilinear_jpeg": "Bilinear, JPEG",
    "nearest": "Nearest",
    "nearest_jpeg": "Nearest, JPEG",
}


def rows(path: Path = PATH) -> pd.DataFrame:
    """As `python -m tests.benchmarks.resamplers` wrote them."""
    return pd.read_csv(path, dtype={"recipe": str})  # a hash may look numeric


def sources(trial: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each resampler's rows, and then the paper's for the same ID sets and regimes."""
    trial = trial.assign(ood=OOD)
    cases = trial[["id", "regime", "ood"]].drop_duplicates()
    printed = cases.merge(standings.of_methods(published("results"), standings.TABLE_1))
    own = {label: trial[trial["resampler"] == name] for name, label in RESAMPLERS.items()}
    return own | {PUBLISHED: printed}


def winners(trial: pd.DataFrame) -> pd.DataFrame:
    """The best detector: a line for each ID set and regime, and a column for each source."""
    return pd.DataFrame(
        {
            label: standings.winners(own).set_index(["id", "regime"])["method"]
            for label, own in sources(trial).items()
        }
    )
