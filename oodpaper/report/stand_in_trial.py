"""How well the stand-ins of `op.compare` choose a detector for real OOD sets."""

from importlib.resources import files

import pandas as pd

from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.report.names import detector_name

ALL, BLIND = "All stand-ins", "A blind pick, on average"


def rows() -> pd.DataFrame:
    """The book's trial, as `python -m tests.benchmarks.stand_ins --save` wrote it."""
    with (files(__package__) / "stand_in_trial.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def regrets(aurocs: pd.DataFrame) -> pd.DataFrame:
    """The points by which each way to choose trails the best, on each network and real OOD set."""
    real, made = (
        100 * part.pivot_table("auroc", ["network", "ood"], "detector")
        for part in (aurocs[aurocs["is_real"]], aurocs[~aurocs["is_real"]])
    )
    behind = real.rsub(real.max(axis=1), axis=0)

    def choosing_on(sets: pd.DataFrame) -> list[float | None]:
        choice = sets.groupby("network").mean().idxmax(axis=1)
        return [behind.loc[case].get(choice.get(case[0])) for case in behind.index]

    is_mistakes = made.index.get_level_values("ood") == MISTAKES
    return pd.DataFrame(
        {
            ALL: choosing_on(made),
            "The corruptions alone": choosing_on(made[~is_mistakes]),
            "Wrong predictions alone": choosing_on(made[is_mistakes]),
            BLIND: behind.mean(axis=1),
            **{f"Always {detector_name(m)}": behind[m] for m in ("msp", "knn", "combined")},
            "The best fixed detector, in hindsight": behind[behind.mean().idxmin()],
            "The other real OOD sets": [
                behind.loc[(network, ood), real.loc[network].drop(ood).mean().idxmax()]
                for network, ood in behind.index
            ],
        },
        dtype=float,
    )
