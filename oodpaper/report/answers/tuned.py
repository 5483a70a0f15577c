"""What tuning is worth."""

import pandas as pd

from oodpaper.report import honest_tuning
from oodpaper.report.answers.answer import Answer
from oodpaper.report.honest_tuning import ORACLE, OTHER_SET
from oodpaper.report.prose import listing, signed


def tuning(gains: pd.DataFrame) -> Answer:
    """From `honest_tuning.gains`."""
    mean = honest_tuning.mean_gains(gains)[["odin_tuned", "mahalanobis_tuned"]]

    def both(strategy: str) -> str:
        return listing(map(signed, mean.T[strategy]))

    odin, mahalanobis = map(signed, mean.T[ORACLE])
    headline = (
        f"Tuning on the test set, as the paper does, is worth {odin} AUROC points to ODIN and "
        f"{mahalanobis} to Mahalanobis."
    )
    samples = [name for name in mean.index if name not in (ORACLE, OTHER_SET)]
    honest = [
        f"on {n.replace(' image', ' held-out OOD image')} gives {both(n)}" for n in samples[:1]
    ]
    honest += [f"on another OOD set gives {both(OTHER_SET)}"] if OTHER_SET in mean.index else []
    if honest:
        headline += f" Tuning {'; tuning '.join(honest)}."
    total = mean.sum(axis=1)
    enough = [name for name in samples if total[name] >= 0.9 * total[ORACLE]]
    if total[ORACLE] < 0.1:
        detail = "There is next to nothing to gain here, by any means."
    elif enough:
        detail = f"Over both, tuning on {enough[0]} keeps nine tenths or more of the oracle's gain."
    else:
        detail = "Over both, no sample of OOD images keeps nine tenths of the oracle's gain."
    if (mean.drop(ORACLE).round(1) > mean.loc[ORACLE].round(1)).any(axis=None):
        detail += (
            " Honest tuning can pass the oracle, since it tunes each network by itself and is "
            "measured on parts of the test sets."
        )
    median = gains[gains["strategy"] == ORACLE].groupby("method")["gain"].median()[mean.columns]
    detail += (
        " These are means over the cases; in the median case the oracle gains "
        f"{listing(map(signed, median))}."
    )
    return Answer(headline, detail)
