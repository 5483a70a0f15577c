"""The toys, against the paper's Table E.2 and an independent simulation of 2,000 seeds."""

import numpy as np
import pandas as pd
import pytest

from oodpaper.book.toys import ToyDetectors, ring, toy_1, toy_2
from oodpaper.report.published import published

NEAREST, MEAN, OVERALL = "(min, min)", "(min, average)", "(average, average)"


@pytest.mark.parametrize("seed", range(10))
def test_toy_1_fools_msp_and_no_distance(seed):
    detectors = ToyDetectors(toy_1(seed))
    assert detectors.aurocs() == {"msp": 0, NEAREST: 1, MEAN: 1, OVERALL: 1}
    assert set(detectors.accuracies().values()) == {1}


def test_toy_1_does_not_rest_on_a_saturated_softmax():
    assert ToyDetectors(toy_1(), regularisation_c=1e4).aurocs()["msp"] == 0


def test_toy_2_gives_table_e2_on_seed_0():
    aurocs = ToyDetectors(toy_2(0)).aurocs()
    printed = published("pod_schemes").query("table == 'E.2'")
    assert [100 * aurocs[f"({row.g_cls}, {row.g_ex})"] for row in printed.itertuples()] == (
        pytest.approx(list(printed["auroc"]))
    )
    assert aurocs["msp"] == 1


def test_toy_2_has_the_known_spread_over_seeds():
    aurocs = 100 * pd.DataFrame(ToyDetectors(toy_2(seed)).aurocs() for seed in range(2000))
    means = {"msp": 98.2, NEAREST: 39.8, MEAN: 89.3, OVERALL: 0.2}
    assert aurocs.mean().to_dict() == pytest.approx(means, abs=0.1)
    assert list(aurocs[NEAREST].quantile([0.05, 0.95])) == pytest.approx([19, 65], abs=1)
    as_printed = np.isclose(aurocs, [100, 32.5, 100, 0])
    assert as_printed.mean(axis=0) == pytest.approx([0.71, 0.017, 0.39, 0.93], abs=0.006)
    assert as_printed.all(axis=1).sum() == 14
    assert (aurocs["msp"] > aurocs[NEAREST]).mean() == pytest.approx(0.993, abs=0.001)


def test_a_ring_is_evenly_spaced():
    np.testing.assert_allclose(ring((1, 2), 3, 4), [[1, 5], [-2, 2], [1, -1], [4, 2]], atol=1e-12)
