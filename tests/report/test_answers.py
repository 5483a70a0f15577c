"""Each computed sentence, under opposite outcomes."""

import numpy as np
import pandas as pd
import pytest

from oodpaper.report import answers, predictors
from oodpaper.report.trial import Trial
from tests.simulated_rows import exact, four, simulated, swept

ORDERED = four([90, 90], [80, 80], [70, 70], [60, 60])
REVERSED = four([90, 60], [80, 70], [70, 80], [60, 90])


@pytest.mark.parametrize(
    ("rows", "phrases"),
    [
        (simulated(REVERSED), ["all 12 comparisons", "that 12 would", "is real: in all 6"]),
        (simulated(REVERSED, seeds=1), ["one seed cannot show", "for these networks only"]),
        (
            simulated(ORDERED),
            [
                "No inconsistency is shown",
                "3 of the 4 detectors lost",
                "MSP, trails the best by up to 0.0",
            ],
        ),
        (exact(four(*[[70, 70]] * 4)), ["none of the 12 comparisons", "that none would outlast"]),
    ],
)
def test_wins(rows, phrases):
    for phrase in phrases:
        assert phrase in str(answers.wins(rows))


def test_a_reversal_that_holms_correction_does_not_keep_is_not_called_real():
    """Each lead has t = 12 on 2 degrees of freedom, so p = 0.007: under 0.05, but not 0.05 / 10."""
    rows = exact({"msp": [76, 64] * 5, "odin": [70] * 10})
    rows["auroc"] += (rows["method"] == "msp") * (rows["seed"] - 1) * 0.5 * 3**0.5
    answer = answers.wins(rows)
    assert (
        "that 10 would outlast retraining. At this scale, inconsistency barely" in answer.headline
    )
    assert "(MSP and ODIN)" in answer.headline and "Under it, none would" in answer.detail
    assert "Holm" not in str(answers.wins(simulated(REVERSED)))


def gains(**by_strategy):
    names = {"few": "10 images", "many": "100 images", "other": "another set", "oracle": "oracle"}
    lines = [
        (names[strategy], method, gain)
        for strategy, both in by_strategy.items()
        for method, gain in zip(["odin_tuned", "mahalanobis_tuned"], both, strict=True)
    ]
    return pd.DataFrame(lines, columns=["strategy", "method", "gain"])


def test_tuning():
    answer = answers.tuning(gains(few=(1, 2), many=(4, 5.5), other=(-1, 0), oracle=(4, 6)))
    assert "+4.0 AUROC points to ODIN and +6.0 to Mahalanobis" in answer.headline
    assert "10 held-out OOD images gives +1.0 and +2.0" in answer.headline
    assert "another OOD set gives −1.0 and 0.0" in answer.headline
    assert (
        answer.detail.startswith("Over both, tuning on 100 images")
        and "pass the oracle" not in answer.detail
    )
    assert answers.tuning(gains(few=(1, 2), oracle=(4, 6))).detail.startswith("Over both, no")
    assert "next to nothing" in answers.tuning(gains(few=(-1, 0), oracle=(0, 0))).detail
    assert "pass the oracle" in answers.tuning(gains(few=(5, 6), oracle=(4, 6))).detail


def test_tuning_gives_the_median_gain_too():
    cases = pd.concat([gains(oracle=both) for both in [(0, 5), (1, 6), (20, 7)]])
    answer = answers.tuning(cases)
    assert "+7.0 AUROC points to ODIN" in answer.headline
    assert answer.detail.endswith("the oracle gains +1.0 and +6.0.")


def test_later_detectors():
    settled = answers.later_detectors(exact(REVERSED | {"vim": [95, 89.5]}))
    assert settled.headline.startswith("Yes") and "ViM, trails the best by up to 0.5" in str(
        settled
    )
    assert "in 1 of the 2 cases, by more than 0.5 points in 1." in settled.detail
    narrowly = answers.later_detectors(exact(REVERSED | {"vim": [90.2, 90.4]}))
    assert "in both cases, by more than 0.5 points in none." in narrowly.detail
    assert "all 5 detectors lost a decided comparison; all did" in settled.detail
    still_open = answers.later_detectors(exact(REVERSED | {"vim": [85, 85]}))
    assert still_open.headline.startswith("No: 2 of the 5 detectors came first")
    assert "in none of the 2 cases" in still_open.detail


def test_a_safest_choice_that_changes_with_the_seed_is_said_to():
    rows = exact(REVERSED | {"vim": [88, 88], "knn": [87, 87]}, seeds=2)
    assert "depends on the seed" not in answers.later_detectors(rows).detail
    rows.loc[(rows["method"] == "knn") & (rows["seed"] == 1), "auroc"] = 88.5
    answer = answers.later_detectors(rows)
    assert "the safest choice, ViM," in answer.headline
    assert "depends on the seed: one by one, they name ViM and KNN." in answer.detail


def test_narrow_firsts_and_a_deciding_pair_are_pointed_out():
    rows = exact(four([90, 80, 50], [89, 80.1, 55], [80, 70, 70], [70, 60, 40], vim=[89.8, 60, 30]))
    answer = answers.later_detectors(rows)
    assert "3 of the 5 detectors came first" in answer.headline
    assert "1 of them by more than 0.5 points, and the safest choice, Maha" in answer.headline
    assert "Without the one pair a vs ood2, the safest choice, MSP," in answer.detail


def test_a_detector_that_is_about_as_safe_is_named_too():
    rows = exact(REVERSED | {"vim": [85, 85], "knn": [84.8, 88], "gen": [84, 89]})
    assert answers.later_detectors(rows).headline.endswith("5.0 AUROC points (KNN by 5.2).")


def test_pretraining():
    scratch = exact(REVERSED).assign(accuracy=80)
    pretrained = exact(four([90, 80], [80, 70], [99, 99], [60, 62])).assign(accuracy=90)
    answer = answers.pretraining(pretrained, scratch)
    assert answer.headline.startswith("Yes") and "is 80.0, against 75.0" in answer.detail
    assert "best detector is 99.0, against 90.0" in answer.detail
    assert "retraining the head" in answer.detail and "ImageNet" not in answer.detail
    flagged = scratch.replace({"ood": {"ood1": "stl10"}})
    answer = answers.pretraining(flagged, flagged)
    assert answer.headline.startswith("No")
    assert "from ImageNet, the safest choice, MSP, trails the best by up to 0.0" in answer.detail
    assert answers.pretraining(None, None).headline == "Not run."


def test_pretraining_is_also_judged_without_the_id_sets_that_it_does_not_suit():
    scratch = exact(REVERSED, ids=["cifar10", "svhn"]).assign(accuracy=80)
    suited = exact(ORDERED, ids=["cifar10"]).assign(accuracy=90)
    rows = pd.concat([suited, exact(REVERSED, ids=["svhn"]).assign(accuracy=50)])
    assert answers.pretraining(rows, scratch).headline.endswith(
        "Without SVHN as ID, where pretraining lowers the accuracy, the safest choice, MSP, trails "
        "the best by up to 0.0 AUROC points."
    )
    assert "Without" not in answers.pretraining(rows.assign(accuracy=90), scratch).headline


def test_flips():
    distances_move = four([80, 81], [70, 70], [50, 90], [40, 60])
    softmax_moves = four([80, 99], [70, 70], [60, 61], [50, 51])
    answer = answers.flips(swept({"width": distances_move, "epochs": softmax_moves}, images=0))
    assert "2 flip along width and none along training length" in answer.headline
    assert "Mahalanobis by 20.5 points, of POD by 10.5 and of MSP by 10.0" in answer.headline
    assert "Not run: training fraction and Figure 6’s length." in answer.headline
    assert "places only along width, and in none of the 2 reversals" in answer.headline
    assert "as MSP along width, but not along training length." in answer.detail
    answer = answers.flips(swept({"epochs": softmax_moves}, seeds=1))
    assert "none flip along training length" in answer.headline
    assert "Along no axis" in answer.detail and "only one seed" in answer.detail
    assert "equal accuracy" not in answer.detail  # a line goes through any two networks
    bent = four([60, 70, 80], [0, 0, 0], [75, 60, 45], [50, 56, 50])
    answer = answers.flips(swept({"width": bent}, seeds=1, images=0))
    assert "in the one reversal the distance one leads" in answer.headline
    assert "of 0.0 points for Mahalanobis, 4.9 for POD and 0.0 for MSP" in answer.detail  # √24
    answer = answers.flips(swept({"width": four([80, 80], [70, 70], [50, 60], [60, 50])}))
    assert "1 flips along width" in answer.headline and "No flip is between" in answer.headline


def gaps(telling):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(60, 6)), columns=list(predictors.STATISTICS))
    gap = np.log(table[telling]) if telling else -5 + rng.normal(size=60)
    return table.assign(id=np.repeat(list("abc"), 20), gap=gap)


def test_prediction():
    assert "family 100% of the time" in answers.prediction(gaps("scatter_ratio"))
    assert "no statistic of the ID features" in answers.prediction(gaps(None))
    assert "100%" not in answers.prediction(gaps(predictors.NEEDS_OOD))
    assert "cannot be tested" in answers.prediction(gaps("norm").assign(id="a"))


def with_regret(combined, **options):
    """The safest single detector, KNN, has a worst regret of 3."""
    return exact(REVERSED | {"knn": [87, 88], "combined": [90, 90 - combined]}, **options)


@pytest.mark.parametrize(
    ("from_scratch", "pretrained", "is_recommended", "phrases"),
    [
        (1, 2, True, ["We recommend", "2.0, against 3.0 for KNN", "also the safest", "meets"]),
        (1, 2.4, True, ["mean regret there is 1.2, against 2.5", "of it in 1 of the 2 cases"]),
        (9, 2, True, ["We recommend", "safest: its worst regret is 9.0, against 3.0", "misses"]),
        (1, 3, False, ["We do not recommend", "meets"]),  # a tie
        (1, 6, False, ["We do not recommend", "6.0, against 3.0 for KNN", "misses"]),
        (1, None, None, ["not run here", "1.0 points on held-out networks trained from scratch,"]),
    ],
)
def test_choice(from_scratch, pretrained, is_recommended, phrases):
    trial = Trial(with_regret(from_scratch), pretrained and with_regret(pretrained))
    assert trial.is_recommended is is_recommended
    for phrase in phrases:
        assert phrase in str(answers.choice(gaps(None), trial))


def test_the_mean_regret_is_set_against_the_best_mean_and_not_the_safest_detectors():
    rows = exact(REVERSED | {"knn": [87, 88], "vim": [95, 86], "combined": [90, 88]})
    text = answers.recommendation(Trial(rows, rows))
    assert "2.0, against 3.0 for KNN" in text
    assert "is 1.0, against −0.5 for the best single detector on average, ViM," in text


def test_choice_names_the_only_id_set_that_misses_the_goal():
    rows = pd.concat([with_regret(1, ids=["cifar100"]), with_regret(9, ids=["svhn"])])
    detail = answers.choice(gaps(None), Trial(rows)).detail
    assert detail.endswith("only with SVHN as ID; elsewhere its worst regret is 1.0.")
    assert "only with" not in answers.choice(gaps(None), Trial(rows), goal=10).detail


def test_choice_says_when_the_design_set_has_no_held_out_seed():
    for seeds, is_said in [(1, True), (2, False)]:
        trial = Trial(with_regret(1, seeds=seeds, ids=["cifar10", "svhn"]))
        assert ("(SVHN as ID)" in answers.choice(gaps(None), trial).headline) is is_said
