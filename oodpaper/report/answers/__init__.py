"""The answers to the second part's questions, in words that are computed from the rows.

A case is one pair in one regime.
"""

from oodpaper.report.answers.answer import Answer, number
from oodpaper.report.answers.combination import choice, prediction, recommendation
from oodpaper.report.answers.rankings import later_detectors, pretraining, wins
from oodpaper.report.answers.swept import flips
from oodpaper.report.answers.tuned import tuning

__all__ = [
    "Answer",
    "choice",
    "flips",
    "later_detectors",
    "number",
    "prediction",
    "pretraining",
    "recommendation",
    "tuning",
    "wins",
]
