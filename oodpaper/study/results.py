"""What a notebook asks for rows: the user's own runs, or the committed results."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import pandas as pd

from oodpaper.study.experiments import Experiment, Measurement, Row
from oodpaper.study.profiles import Profile
from oodpaper.study.recipes import Recipe


class Results(ABC):
    profile: Profile

    @abstractmethod
    def rows(self, *experiments: Experiment) -> pd.DataFrame:
        """The experiments' tidy rows, in their order. A missing OOD set or checkpoint has none.

        The columns are `id, ood, regime, seed, method`, the network's and the detector's settings,
        `data` (a fingerprint of the images), and the analysis's own, such as `auroc` in percent.
        """

    @abstractmethod
    def record(self, recipe: Recipe) -> dict[str, Any]:
        """How a network was trained: its recipe, data, versions, device, seconds and losses."""

    @abstractmethod
    def splits(self) -> dict[str, dict[str, Any]]:
        """The `source`, `images` and `fingerprint` of each split used, such as "svhn-test"."""

    @property
    def missing(self) -> list[str]:
        """The profile's OOD sets that have no images, and so no rows."""
        splits = self.splits()
        return sorted({ood for _, ood in self.profile.pairs if f"{ood}-test" not in splits})


def tidy(answers: Iterable[tuple[Measurement, list[Row]]]) -> pd.DataFrame:
    return pd.DataFrame([m.columns() | row for m, rows in answers for row in rows])
