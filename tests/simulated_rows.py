"""Metric rows whose true AUROCs and sources of noise are known."""

import numpy as np
import pandas as pd

FOLDS = [f"fold_{k}" for k in range(20)]


def simulated(truth, seeds=3, network=0.0, pair=0.0, images=0.02, both=0.0, rng=0, ids="a"):
    """Rows of `FoldMetrics` in the full regime, from each method's true AUROC on each OOD set.

    The others are standard deviations of one AUROC, in points: from its `network`, shared by that
    network's pairs; from its seed on each `pair` alone; from the test `images`, shared by the
    seeds; and from `both` seed and images.
    """
    rng, means = np.random.default_rng(rng), np.array(list(truth.values()), float)
    methods, oods = means.shape
    sets, per_fold = len(ids), len(FOLDS) ** 0.5
    shape = (sets, methods, oods, seeds, len(FOLDS))
    values = (
        means[:, :, None, None]
        + rng.normal(0, network, (sets, methods, 1, seeds, 1))
        + rng.normal(0, pair, (*shape[:-1], 1))
        + rng.normal(0, images * per_fold, (sets, methods, oods, 1, len(FOLDS)))
        + rng.normal(0, both * per_fold, shape)
    ).reshape(-1, len(FOLDS))
    keys = [list(ids), list(truth), [f"ood{n}" for n in range(oods)], range(seeds)]
    rows = pd.MultiIndex.from_product(keys, names=["id", "method", "ood", "seed"])
    rows = rows.to_frame(index=False).assign(regime="full", auroc=values.mean(axis=1), fnr95=50.0)
    return rows.join(pd.DataFrame(values - values.mean(axis=1, keepdims=True), columns=FOLDS))


def exact(truth, **options):
    """With no noise at all."""
    return simulated(truth, images=0, **options)


def four(msp, odin, mahalanobis, pod, **others):
    return {"msp": msp, "odin": odin, "mahalanobis": mahalanobis, "pod": pod, **others}
