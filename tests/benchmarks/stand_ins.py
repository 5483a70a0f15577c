"""How well do the stand-ins of `compare` choose a detector? `python -m tests.benchmarks.stand_ins`

It reads those of a profile's classifiers and public checkpoints on which the later detectors have
been scored, and writes nothing among the runs. Regret is how many AUROC points a choice falls
behind the best detector, on one network and one real OOD set.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import oodpaper as op
from oodpaper.cli.detector_names import USUAL
from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.runner.scores import RunScores
from oodpaper.study import Study, beyond

DETECTORS = beyond.single_detectors() | {"combined": op.Combined()}
CPU = torch.device("cpu")


def measure(study, count):
    """Rows of `network, ood, detector, auroc, is_real`. The two kinds share no test image."""
    profile = study.profile
    for recipe in profile.classifiers() + profile.public_networks():
        run = study.run_of(recipe)
        real = [ood for dataset, ood in profile.pairs if dataset == recipe.dataset]
        scores, listed = RunScores(run, CPU), list(DETECTORS.values())
        real = [o for o in real if run.is_trained and run.has_images(o)]
        if not (real := [ood for ood in real if not scores.missing(listed, ood)]):
            continue
        print(recipe.name, file=sys.stderr, flush=True)
        test = run.images(recipe.dataset)
        chosen, rest = np.split(np.random.default_rng(0).permutation(len(test)), [count])
        labels = np.unique(test.labels, return_inverse=True)[1]
        result = op.compare(
            scores.source.classifier(CPU),
            DETECTORS,
            train=scores.training_outputs,
            test=(test.images[chosen], labels[chosen]),
        )
        for name, ood, auroc in result.table[["detector", "ood", "auroc"]].to_numpy():
            yield recipe.name, ood, name, auroc, False
        for name, detector in DETECTORS.items():
            inside = scores.of(detector, recipe.dataset)[rest]
            for ood in real:
                yield recipe.name, ood, name, op.auroc(inside, scores.of(detector, ood)), True


def regrets(rows):
    """A column per way to choose, and a row per network and real OOD set."""
    real, made = (
        100 * rows[rows["is_real"] == kind].pivot_table("auroc", ["network", "ood"], "detector")
        for kind in (True, False)
    )
    behind = real.rsub(real.max(axis=1), axis=0)

    def choosing_on(aurocs):
        choice = aurocs.groupby("network").mean().idxmax(axis=1)
        return [row.get(choice.get(network)) for (network, _), row in behind.iterrows()]

    is_mistakes = made.index.get_level_values("ood") == MISTAKES
    return pd.DataFrame(
        {
            "All stand-ins, as `compare` ranks": choosing_on(made),
            "The corruptions alone": choosing_on(made[~is_mistakes]),
            "Wrong predictions alone": choosing_on(made[is_mistakes]),
            "A blind pick, on average": behind.mean(axis=1),
            **{f"Always `{name}`": behind[name] for name in ("msp", "knn", "combined")},
            "The best fixed detector, in hindsight": behind[behind.mean().idxmin()],
            "The other real OOD sets": [
                row[real.loc[network].drop(ood).mean().idxmax()]
                for (network, ood), row in behind.iterrows()
            ],
        },
        dtype=float,
    )


def table(rows):
    """The guide's table: among the command line's default detectors, and among all."""
    both = [regrets(rows[rows["detector"].isin(list(names))]) for names in (USUAL, DETECTORS)]
    yield f"| Choice | Regret among {len(USUAL)} | Regret among {len(DETECTORS)} | Finds the best |"
    yield "|---|--:|--:|--:|"
    for way in both[0]:
        cells = [f"{among[way].mean():.1f} ({among[way].max():.1f})" for among in both]
        found = [f"{(among[way] == 0).sum()}" for among in both]
        found = "" if "blind" in way else f" {' and '.join(found)} of {both[0][way].count()}"
        yield f"| {way} | {' | '.join(cells)} |{found} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="deep")
    parser.add_argument("--images", type=int, default=1000, help="test images per stand-in")
    parser.add_argument("--rows", type=Path, help="a CSV of the AUROCs: read, or else written")
    options = parser.parse_args()
    if options.rows and options.rows.exists():
        rows = pd.read_csv(options.rows)
    else:
        measured = measure(Study(options.profile), options.images)
        rows = pd.DataFrame(measured, columns=["network", "ood", "detector", "auroc", "is_real"])
        if rows.empty:
            sys.exit(f"No network is scored yet: oodpaper run --profile {options.profile}")
        if options.rows:
            rows.to_csv(options.rows, index=False)
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
