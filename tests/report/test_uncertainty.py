"""Verdicts and intervals, against SciPy and against simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from oodpaper.report import uncertainty
from oodpaper.report.uncertainty import Rule, comparisons
from tests.simulated_rows import FOLDS, exact, four, simulated


def level(pairs, lead=0.0):
    return {"x": [70 + lead] * pairs, "y": [70] * pairs}


def test_with_one_seed_the_interval_is_that_of_a_paired_t_test_over_folds():
    rows = simulated(level(1, lead=1), seeds=1, images=0.5)
    x, y = rows[FOLDS].to_numpy() + rows[["auroc"]].to_numpy()
    low, high = stats.ttest_rel(x, y).confidence_interval()
    found = comparisons(rows).iloc[0]
    assert found["difference"] == pytest.approx((low + high) / 2)
    assert found["images_margin"] == pytest.approx((high - low) / 2, rel=1e-4)
    assert found["seeds"] == 0 and np.isnan(found["seeds_margin"])


def test_with_exact_images_the_interval_is_that_of_a_paired_t_test_over_seeds():
    rows = exact(level(1, lead=1), network=2)
    low, high = stats.ttest_rel(*rows["auroc"].to_numpy().reshape(2, 3)).confidence_interval()
    assert comparisons(rows)["seeds_margin"].item() == pytest.approx((high - low) / 2, rel=1e-4)


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize(
    ("noise", "at_most"),
    [
        ({"pair": 1, "images": 0}, 0.97),
        ({"pair": 1, "images": 1, "both": 1}, 1),  # two t's are cautious where both parts count
        ({"pair": 0, "images": 1, "both": 0.1}, 0.99),
    ],
)
def test_intervals_cover_the_true_lead(seeds, noise, at_most):
    found = comparisons(simulated(level(1500, lead=2), seeds, **noise))
    covered = (found["difference"] - 2).abs() <= found["seeds_margin"]
    assert 0.935 <= covered.mean() <= at_most


def test_a_lucky_network_wins_on_these_networks_but_not_over_retraining():
    found = comparisons(simulated(level(300), pair=2, images=0.1))
    assert (found["images"] != 0).mean() > 0.8
    assert not found["seeds"].any()


def test_seeds_that_agree_by_luck_leave_the_images_interval_whole():
    found = comparisons(simulated(level(1, lead=2), seeds=2, images=0.1, both=1).assign(auroc=70))
    assert found["seeds_margin"].item() == pytest.approx(found["images_margin"].item())


def test_luck_that_both_detectors_share_does_not_hide_a_small_lead():
    rows = simulated(level(5, lead=0.5))
    rows["auroc"] += 10 * rows["seed"]
    assert (comparisons(rows)["seeds"] == 1).all()


@pytest.mark.parametrize("correction", ["fdr", "holm"])
def test_level_detectors_seldom_get_any_verdict(correction):
    rows = simulated(level(4000), pair=1, images=0.2)
    rows["regime"] = rows["ood"].str[3:].astype(int) // 20  # 200 families of 20 comparisons
    found = comparisons(rows, Rule(0.05, correction))
    uncorrected = found["difference"].abs() > found["seeds_margin"]
    assert uncorrected.groupby(found["regime"]).any().mean() > 0.25
    assert (found["seeds"] != 0).groupby(found["regime"]).any().mean() < 0.08


def test_verdicts_are_those_of_scipys_corrected_p_values():
    truth = {"x": np.linspace(67, 73, 80), "y": [70] * 80}
    rows = simulated(truth, seeds=1, images=0.5)
    x, y = (rows[FOLDS].to_numpy() + rows[["auroc"]].to_numpy()).reshape(2, 80, -1)
    test = stats.ttest_rel(x, y, axis=1)
    expected = np.sign(test.statistic) * (stats.false_discovery_control(test.pvalue) <= 0.05)
    assert set(expected) == {-1, 0, 1}
    assert comparisons(rows)["images"].tolist() == expected.tolist()


def test_holm_steps_down_and_stops_at_the_first_failure():
    p = pd.Series([0.04, 0.012, 0.03, 0.016])  # against 0.05 / 4, / 3, / 2 and / 1, in rank order
    assert Rule(0.05, "holm").decides(p).tolist() == [False, True, False, True]
    assert Rule(0.05, "fdr").decides(p).all()


def test_identical_detectors_are_undecided():
    found = comparisons(exact(level(3)))
    assert not found[["images", "seeds"]].any(axis=None)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_rows_changes_no_verdict(seed):
    rows = simulated(four([70, 80], [71, 70], [75, 75], [60, 81]), network=0.3, rng=seed)
    found = [comparisons(r) for r in (rows, rows.sample(frac=1, random_state=seed))]
    verdicts = [
        {(c.ood, *[c.first, c.second][:: c.seeds]) for c in each.query("seeds != 0").itertuples()}
        for each in found
    ]
    assert verdicts[0] and verdicts[0] == verdicts[1]


def test_missing_rows_and_impossible_rules_are_refused():
    with pytest.raises(ValueError, match="needs a row of FoldMetrics"):
        comparisons(exact(level(2)).drop(columns=FOLDS))
    with pytest.raises(ValueError, match="fewer seeds"):
        comparisons(exact(level(2)).iloc[1:])
    with pytest.raises(ValueError, match="alpha"):
        Rule(alpha=5)
    with pytest.raises(ValueError, match="correction"):
        Rule(correction="bonferroni")


def test_mean_ranks_share_ties():
    ranks = uncertainty.mean_ranks(exact({"x": [90, 70], "y": [80, 70], "z": [70, 90]}))
    assert ranks["rank"].to_dict() == {"x": 1.75, "y": 2.25, "z": 2}
    assert (ranks["low"] == ranks["high"]).all()


def test_rank_intervals_cover_the_true_rank():
    truth = dict(zip("wxyz", np.random.default_rng(0).normal(70, 3, (4, 6)), strict=True))
    true = stats.rankdata(-np.array(list(truth.values())), axis=0).mean(axis=1)
    noise = {"network": 1, "pair": 0.5, "images": 0.3, "ids": "ab"}
    found = [uncertainty.mean_ranks(simulated(truth, rng=n, **noise), 200) for n in range(50)]
    assert np.mean([(r["low"] <= true) & (true <= r["high"]) for r in found]) > 0.92
    assert np.mean([r["high"] - r["low"] for r in found]) < 1.5  # of a possible 3


def test_pairs_of_one_network_are_not_counted_as_independent():
    shared, apart = (simulated(level(30), 10, **{source: 1}) for source in ("network", "pair"))
    widths = [uncertainty.mean_ranks(rows).eval("high - low")["x"] for rows in (shared, apart)]
    assert widths[0] > 2 * widths[1]
