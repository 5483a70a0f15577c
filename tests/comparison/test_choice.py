"""Choosing a detector by the OOD images that its threshold catches."""

import numpy as np
import pytest
from scipy.stats import beta, betabinom, binom, norm

from oodpaper.cli.deploying import most_flagged_by_chance
from oodpaper.comparison.choice import caught_at_thresholds, choose, threshold_rank
from oodpaper.scoring.calibration import Calibration
from tests.comparison.test_comparison import compare_columns, normal


def calibrated(held_out, inside, **ood):
    result = compare_columns(inside, **ood)
    for detector, scores in zip(result.detectors.values(), held_out.T, strict=True):
        detector.calibration = Calibration.of(scores, 0.05, 0.95)
    return result, caught_at_thresholds(result, held_out.T)


def test_the_choice_catches_most_though_another_has_the_better_auroc():
    outside = normal([-2, 0], seed=2)
    outside[:210, 1] = -9
    held_out = normal([0, 0], 400, seed=1)
    result, caught = calibrated(held_out, normal([0, 0]), far=outside * [0.3, 1] - [0.8, 0])
    assert result.overall["detector"][0] == "d0"
    share = np.mean(outside[:, 1] < np.sort(held_out[:, 1])[12])  # the 13th of 400
    text = str(choose(result, caught))
    assert text.startswith("Use d1. ") and f"catches {share:.1%} of the OOD images" in text
    assert "clearly ahead of the next, d0" in text and "d0 has the best mean AUROC" in text


def test_choosing_among_equal_detectors_keeps_the_promise():
    """A choice by the saved thresholds takes the loosest of 8, which is too loose 1 time in 3."""
    inside, outside = normal([0] * 8, 50), normal([-1] * 8, 20, seed=1)
    choices = set()
    for trial in range(4):
        result, caught = calibrated(normal([0] * 8, 59, 2 + trial), inside, far=outside)
        choices.add(choose(result, caught).detector)
    assert len(choices) == 1  # so it does not depend on the calibration images
    assert "put that down to luck" in str(choose(result, caught))


def test_detectors_are_compared_on_the_same_redraws():
    def twins(shift, count, seed):
        return normal([shift], count, seed).repeat(2, axis=1)

    ahead = twins(-2.5, 300, 2) - [0, 0.3]
    _, caught = calibrated(twins(0, 100, 0), twins(0, 100, 1), far=ahead)
    assert caught.overall["caught_low"]["d1"] < caught.overall["caught"]["d0"]
    assert caught.is_clearly_ahead("d1", "d0")
    sets = normal([0, 0], 100), normal([0, 0], 100, seed=1)
    assert "cannot be told apart" in str(choose(*calibrated(*sets, far=normal([-2, -2], 40, 2))))


def test_the_choice_says_when_it_catches_too_little():
    sets, near = (normal([0], 59), normal([0], seed=1)), normal([-0.3], seed=2)
    text = str(choose(*calibrated(*sets, near=near)))
    assert "of little use" in text and "at random" in text and "only about 1.7%" in text
    text = str(choose(*calibrated(*sets, near=near, far=near - 20)))
    assert text.startswith("Use d0.") and "Of near it catches only" in text


def test_a_few_images_that_are_all_caught_leave_doubt():
    result, caught = calibrated(normal([0, 0]), normal([0, 0], seed=1), far=normal([-20, -9], 10))
    assert caught.overall["caught_low"].tolist() == pytest.approx(
        [beta.ppf(0.025, 10.5, 0.5)] * 2, abs=0.03
    )
    assert "It is level with d1" in str(choose(result, caught))


@pytest.mark.slow
@pytest.mark.parametrize(
    "images", [(59, 40, 40), (59, 300, 1000), (400, 400, 40), (1000, 100, 1000)]
)
def test_the_interval_holds_the_mean_share_and_equals_are_seldom_told_apart(images):
    rank = threshold_rank(Calibration(0, 0.05, 0.95, images[0]))
    truth = beta(rank, images[0] + 1 - rank).expect(lambda rate: norm.cdf(norm.ppf(rate) + 2))
    holds, told_apart = [], []
    for trial in range(100):
        held_out, inside, outside = (
            normal([shift] * 2, count, [trial, number])
            for number, (shift, count) in enumerate(zip([0, 0, -2], images, strict=True))
        )
        _, caught = calibrated(held_out, inside, far=outside)
        holds += [low <= truth <= high for _, low, high in caught.overall.to_numpy()]
        told_apart.append(caught.is_clearly_ahead(*caught.overall.index))
    print(images, np.mean(holds), np.mean(told_apart))
    assert np.mean(holds) >= 0.92 and np.mean(told_apart) <= 0.09


@pytest.mark.parametrize("images, calibration", [(1, 59), (100, 59), (100_000, 400)])
def test_chance_seldom_flags_more_than_score_allows(images, calibration):
    promise = Calibration(0, 0.05, 0.95, calibration)
    most, rank = most_flagged_by_chance(images, promise), threshold_rank(promise)
    laws = binom(images, 0.05), betabinom(images, rank, calibration + 1 - rank)
    assert max(law.sf(most) for law in laws) <= 0.01 < max(law.sf(most - 1) for law in laws)
