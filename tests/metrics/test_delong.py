import numpy as np
import pytest

import oodpaper as op
from oodpaper.metrics.intervals import delong_variance, placements


@pytest.mark.parametrize("seed", range(5))
def test_placements_are_the_means_of_the_table_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    inside, outside = rng.integers(0, 9, 17), rng.integers(-2, 7, 11)
    wins = (inside[:, None] > outside) + 0.5 * (inside[:, None] == outside)
    per_id, per_ood = placements(inside, outside)
    np.testing.assert_allclose(per_id, wins.mean(axis=1))
    np.testing.assert_allclose(per_ood, wins.mean(axis=0))
    assert per_id.mean() == pytest.approx(op.auroc(inside, outside))


def test_the_variance_is_the_spread_of_the_auroc_over_samples():
    rng = np.random.default_rng(0)
    samples = [(rng.normal(1, size=80), rng.normal(size=50)) for _ in range(1000)]
    estimated = np.mean([delong_variance(*placements(*sample)) for sample in samples])
    assert estimated == pytest.approx(np.var([op.auroc(*sample) for sample in samples]), rel=0.12)
