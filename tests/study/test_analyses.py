from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import oodpaper as op
from oodpaper.metrics.intervals import delong_variance, placements
from oodpaper.study.analyses import FOLDS, FeatureStatistics, HeldOutTuning, fold_shifts


def test_folds_give_delongs_variance_of_a_paired_difference():
    rng, ours, delongs, differences = np.random.default_rng(0), [], [], []
    for _ in range(400):
        inside, outside = rng.normal(1, size=301), rng.normal(size=170)
        noisier = inside + rng.normal(size=301) / 2, outside + rng.normal(size=170) / 2
        shifts = fold_shifts(inside, outside) - fold_shifts(*noisier)
        assert shifts.sum() == pytest.approx(0, abs=1e-12)
        ours.append(shifts.var(ddof=1) / FOLDS)
        paired = zip(placements(inside, outside), placements(*noisier), strict=True)
        delongs.append(delong_variance(*(a - b for a, b in paired)))
        differences.append(op.auroc(inside, outside) - op.auroc(*noisier))
    assert np.mean(ours) == pytest.approx(np.mean(delongs), rel=0.05)
    assert np.mean(ours) == pytest.approx(np.var(differences), rel=0.2)


def test_held_out_tuning_matches_a_literal_loop():
    rng = np.random.default_rng(1)
    inside, outside = rng.normal(0.3, size=(5, 61)), rng.normal(size=(5, 50))

    def aurocs(id_images, ood_images):
        truth = np.r_[np.ones(len(id_images)), np.zeros(len(ood_images))]
        pooled = np.c_[inside[:, id_images], outside[:, ood_images]]
        return 100 * np.array([roc_auc_score(truth, row) for row in pooled])

    half, draws = np.random.RandomState(0).permutation(61) % 2, np.random.RandomState(10)
    chosen, oracle = [], []
    for draw in range(6):
        order = draws.permutation(50)
        best = aurocs(np.flatnonzero(half == draw % 2), order[:10]).argmax()
        measured = aurocs(np.flatnonzero(half != draw % 2), order[10:])
        chosen.append(measured[best])
        oracle.append(measured.max())
    (row,) = HeldOutTuning(images=[10, 26], draws=6).tune(inside, outside)  # 26 is over half
    assert row["images"] == 10
    assert (row["auroc"], row["oracle"]) == pytest.approx(
        (np.mean(chosen), np.mean(oracle)), abs=1e-3
    )


def test_tuning_among_random_scorers_is_worth_nothing_held_out():
    rng, tuning = np.random.default_rng(0), HeldOutTuning(images=[100], draws=10)
    rows = [tuning.tune(*rng.normal(size=(2, 44, 300)))[0] for _ in range(20)]
    assert np.mean([row["auroc"] for row in rows]) == pytest.approx(50, abs=1)
    assert np.mean([row["oracle"] for row in rows]) > 55


@pytest.mark.parametrize("images", [[], [0], 10, [1.5]])
def test_impossible_image_counts_are_refused(images):
    with pytest.raises(ValueError, match="images must be"):
        HeldOutTuning(images)


def test_feature_statistics_of_two_known_clouds():
    offsets = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]], dtype=torch.float64)
    features = torch.cat([offsets + torch.tensor([sign * 3, 0]) for sign in (1, -1)])
    train = op.Outputs(features, features * torch.tensor([1, 0]), torch.arange(8) // 4)
    tests = {"id": torch.tensor([[3.0, 4]]), "ood": torch.tensor([[6.0, 8]])}
    scores = SimpleNamespace(
        training_outputs=train,
        recipe=SimpleNamespace(dataset="id"),
        outputs=lambda name: SimpleNamespace(features=tests[name]),
    )
    norms = np.array([4, 2, 10**0.5, 10**0.5] * 2)
    expected = {
        "classes": 2,
        "dimensions": 2,
        "samples_per_dimension": 4,
        "scatter_ratio": 1 / 9,
        "effective_dimension": 2,
        "norm": norms.mean(),
        "norm_spread": norms.std(ddof=1) / norms.mean(),
        "train_accuracy": 100,
        "test_norm": 5,
        "ood_norm": 10,
    }
    assert FeatureStatistics().rows(scores, "ood", []) == [pytest.approx(expected, rel=1e-4)]
