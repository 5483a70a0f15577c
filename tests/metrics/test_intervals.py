"""Simulations on normal scores, whose true metrics are known. `pytest -s` prints the coverage."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from oodpaper.metrics import intervals

slow = pytest.mark.slow


def true_metrics(shift, spread, n, m):
    """ID scores are N(shift, 1), and OOD scores N(0, spread²)."""
    inside, outside = norm(shift), norm(0, spread)

    def precision(recall):
        return m * recall / (m * recall + n * inside.cdf(outside.ppf(recall)))

    return {
        intervals.auroc: norm.cdf(shift / np.hypot(1, spread)),
        intervals.fnr_at_95: inside.cdf(outside.ppf(0.95)),
        intervals.fpr_at_95: outside.sf(inside.ppf(0.05)),
        intervals.aupr: quad(precision, 0, 1)[0],
    }


@pytest.mark.parametrize(
    "n, m, shift, spread, draws",
    [
        (200, 300, 1.5, 1.0, 1000),
        *(
            pytest.param(n, m, shift, spread, 2000, marks=slow)
            for n, m in [(100, 100), (1000, 200), (1000, 1000)]
            for shift, spread in [(0.5, 1.0), (2.0, 1.5), (3.3, 1.0)]
        ),
    ],
)
def test_intervals_cover_about_95_percent(n, m, shift, spread, draws):
    rng, truth = np.random.default_rng(0), true_metrics(shift, spread, n, m)
    covered = dict.fromkeys(truth, 0)
    for _ in range(draws):
        inside, outside = rng.normal(shift, 1, n), rng.normal(0, spread, m)
        for estimate, value in truth.items():
            _, low, high = estimate(inside, outside)
            covered[estimate] += low <= value <= high
    shares = {estimate.__name__: float(count / draws) for estimate, count in covered.items()}
    print(n, m, shift, spread, shares)
    # The normal approximation falls a little short with few images, or an AUROC of 99%.
    lowest = 0.92 if min(n, m) <= 100 or truth[intervals.auroc] > 0.99 else 0.935
    assert lowest <= shares["auroc"] <= 0.97
    assert lowest <= shares["aupr"] <= 0.97
    assert 0.93 <= shares["fnr_at_95"] <= 0.995  # order statistics make these two cautious
    assert 0.93 <= shares["fpr_at_95"] <= 0.995


@pytest.mark.parametrize("other_shift", [1.5, 1.2])
def test_paired_differences_cover_about_95_percent(other_shift):
    rng, shifts = np.random.default_rng(0), np.array([[1.5], [other_shift]])
    truth = norm.cdf(1.5 / 2**0.5) - norm.cdf(other_shift / 2**0.5)

    def two_detectors(images):  # of unit variance, and correlated 0.64
        return 0.8 * rng.normal(size=images) + 0.6 * rng.normal(size=(2, images))

    covered = []
    for _ in range(2000):
        gaps, margins = intervals.auroc_differences(two_detectors(150) + shifts, two_detectors(100))
        covered.append(abs(gaps[0, 1] - truth) <= margins[0, 1])
    print("paired", truth, np.mean(covered))
    assert 0.935 <= np.mean(covered) <= 0.965


def test_a_perfect_sample_does_not_claim_certainty():
    assert intervals.auroc(np.arange(10.0) + 10, np.arange(10.0)) == pytest.approx(
        (1, 0.025 ** (1 / 10), 1)  # Clopper and Pearson's bound for 10 of 10
    )


@pytest.mark.parametrize("seed", range(40))
def test_bounds_enclose_the_estimate_for_tiny_and_tied_samples(seed):
    rng = np.random.default_rng(seed)
    values = [-np.inf, 0, 1, 1, 2, np.inf]
    inside, outside = (rng.choice(values, rng.integers(1, 8)) for _ in range(2))
    for estimate in (intervals.auroc, intervals.aupr, intervals.fnr_at_95, intervals.fpr_at_95):
        value, low, high = estimate(inside, outside)
        assert 0 <= low <= value <= high <= 1
