"""The rule, on simulated rows whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from oodpaper.report import claims
from oodpaper.report.published import published
from oodpaper.report.verdicts import (
    CONTRADICTED,
    NOT_SEEN,
    NOT_TESTED,
    REPRODUCED,
    TOO_CLOSE,
    decide,
)
from tests.simulated_rows import FOLDS, four, simulated

NOISE = {"network": 1.0, "pair": 1.0, "images": 0.2, "ids": "abc"}


def study(full, low=None, rng=0, **options):
    """Both regimes, from each method's true AUROC: one number, or one for each of five pairs."""
    parts = []
    for n, (regime, truth) in enumerate({"full": full, "low": low or full}.items()):
        truth = {method: np.broadcast_to(value, 5) for method, value in truth.items()}
        parts.append(simulated(truth, rng=[rng, n], **NOISE | options).assign(regime=regime))
    return pd.concat(parts, ignore_index=True).assign(network="simulated")


def with_grid(rows):
    """The four detectors' rows stand in for those that the other claims read."""
    names = {"msp": "odin_tuned", "odin": "odin_tuned", "pod": "mahalanobis_tuned"}
    more = rows.assign(method=rows["method"].map(names).fillna("pod_ft"), detector=rows["method"])
    more = more.assign(epsilon=(rows["method"] == "odin") / 100, temperature=1)
    return pd.concat([rows, more], ignore_index=True).assign(accuracy=lambda r: r["auroc"])


def word(claim, rows, is_papers_network=False, **options):
    return decide(claim, rows, is_papers_network=is_papers_network, images=10**4, **options).word


def named(claims):
    return pytest.mark.parametrize("claim", claims, ids=lambda claim: claim.statement)


@named(claims.OF_PRINTED_ROWS)
def test_the_papers_tables_bear_it_out(claim):
    rows = published("results").merge(published("accuracy"), how="left")
    assert claim.effect(rows) > claim.threshold


@named([*claims.OF_PRINTED_ROWS, claims.BEST_STEP])
def test_detectors_that_differ_only_by_noise_are_too_close_to_call(claim):
    words = [word(claim, with_grid(study(four(80, 80, 80, 80), rng=n))) for n in range(6)]
    assert words.count(TOO_CLOSE) >= 5


PAIRS = np.array([95, 80, 65, 50, 70])


@pytest.mark.parametrize(
    "claim, full, low",
    [
        (claims.DATA_SIZE, four(60, 70, 80, 90), four(70, 70.02, 70.04, 70.06)),
        (claims.NO_SWEEP, four(PAIRS, PAIRS + 0.1, np.roll(PAIRS, 1), np.roll(PAIRS, 2)), None),
        (claims.NO_BEST, four(PAIRS, PAIRS + 0.1, PAIRS - 20, PAIRS - 30), None),
    ],
)
def test_a_claim_that_is_narrowly_false_in_one_part_is_seldom_reproduced(claim, full, low):
    assert [word(claim, study(full, low, rng=n)) for n in range(12)].count(REPRODUCED) <= 1


ROTATING = four(*(np.roll(PAIRS, n) for n in range(4)))
FIXED = four(65, 50, 95, 35)


@pytest.mark.parametrize(
    "claim, full, low",
    [
        (claims.NO_BEST, ROTATING, None),
        (claims.NO_SWEEP, ROTATING, None),
        (claims.DATA_SIZE, four(60, 70, 90, 50), four(60, 90, 70, 50)),
        (claims.TUNED_ORDER, four(60, 70, 50, 90), four(60, 90, 50, 70)),
        (claims.ODIN_LEADS, four(70, 90, 70, 70), None),
        (claims.POD_LEADS, four(70, 90, 70, 80), None),
        (claims.BEST_STEP, four(90, 70, 70, 70), four(70, 90, 70, 70)),
        (claims.FINETUNING, four(70, 70, 60, 80), None),
        (claims.ACCURACY, four(60, 70, 70, 90), None),
    ],
)
def test_a_clear_effect_is_reproduced_and_a_fixed_order_is_not(claim, full, low):
    assert word(claim, with_grid(study(full, low))) == REPRODUCED
    fixed = with_grid(study(FIXED))
    assert word(claim, fixed) == NOT_SEEN
    assert word(claim, fixed, is_papers_network=True) == CONTRADICTED


def test_a_lead_that_one_seed_makes_is_too_close():
    rows = study(four(80, 80, 80, 80), network=0.1, pair=0.1)
    rows.loc[(rows["method"] == "odin") & (rows["seed"] == 0), "auroc"] += 12
    assert claims.ODIN_LEADS.effect(rows) > 3 and word(claims.ODIN_LEADS, rows) == TOO_CLOSE


def test_fine_tuning_is_compared_only_on_the_seeds_that_have_it():
    rows = pd.DataFrame(
        {"method": ["pod_ft", "pod", "pod"], "seed": [0, 0, 1], "auroc": [70, 72, 90]}
    )
    rows = rows.merge(pd.DataFrame({"regime": ["full", "low"], "id": "a", "ood": "b"}), how="cross")
    assert claims.FINETUNING.effect(rows) == 72 - 70


def test_one_seed_borrows_the_spread_of_the_first_network_that_has_several():
    truth = four(80, 84, 80, 80)
    alone = study(truth, seeds=1, network=0, pair=0)
    steady = study(truth, network=0.1, pair=0.1).assign(network="steady").query("ood != 'ood4'")
    wild = study(truth, network=8).assign(network="wild")
    assert word(claims.ODIN_LEADS, alone) == NOT_TESTED
    for others, expected in [([alone, steady, wild], REPRODUCED), ([wild, steady], TOO_CLOSE)]:
        found = decide(
            claims.ODIN_LEADS, alone, is_papers_network=True, images=10**4, others=others.copy
        )
        assert (found.word, found.lenders) == (expected, (others[-2]["network"].iloc[0],))


def test_the_noise_of_the_test_images_counts_with_and_without_folds():
    def verdicts(images, size):
        rows = study(four(80, 80, 80, 80), network=0, pair=0, images=images)
        rows["auroc"] = 80.0 + (rows["method"] == "odin")
        return [
            decide(claims.ODIN_LEADS, own, is_papers_network=False, images=size).word
            for own in (rows, rows.drop(columns=FOLDS))
        ]

    assert verdicts(images=0.05, size=100) == [REPRODUCED, TOO_CLOSE]
    assert verdicts(images=4, size=10**6) == [TOO_CLOSE, REPRODUCED]


def test_a_claim_on_both_regimes_is_not_tested_on_one():
    assert word(claims.DATA_SIZE, study(FIXED).query("regime == 'low'")) == NOT_TESTED
