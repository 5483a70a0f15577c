"""How well do the stand-ins of `compare` choose a detector? `python -m tests.benchmarks.stand_ins`

It reads those of a profile's classifiers and public checkpoints on which the later detectors have
been scored, and writes nothing among the runs. Regret is how many AUROC points a choice falls
behind the best detector, on one network and one real OOD set. Eight networks take about five
minutes on one core.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import oodpaper as op
from oodpaper.report.stand_in_trial import regrets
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="deep")
    parser.add_argument("--images", type=int, default=1000, help="test images per stand-in")
    parser.add_argument("--save", type=Path, help="a CSV for the AUROCs, as fractions")
    options = parser.parse_args()
    measured = measure(Study(options.profile), options.images)
    rows = pd.DataFrame(measured, columns=["network", "ood", "detector", "auroc", "is_real"])
    if rows.empty:
        sys.exit(f"No network is scored yet: oodpaper run --profile {options.profile}")
    if options.save:
        rows.to_csv(options.save, index=False)
    print(regrets(rows).agg(["mean", "max"]).T.round(1))


if __name__ == "__main__":
    main()
