"""The form of an answer, and the phrases that all answers share."""

from typing import NamedTuple

import pandas as pd

from oodpaper.report.prose import share, signed


class Answer(NamedTuple):
    headline: str  # stands alone, on the front page
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}\n\n{self.detail}"


def number(value: float, decimals: int = 1) -> str:
    """With a true minus, and no plus."""
    return signed(value, decimals).removeprefix("+")


def share_of(flags: pd.Series, noun: str) -> str:
    return share(int(flags.sum()), len(flags), noun)
