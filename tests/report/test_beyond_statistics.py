"""Regret, honest tuning, sweeps, predictors and the trial, on cases worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from oodpaper.report import beyond_tables, honest_tuning, predictors, regret, sweeps
from oodpaper.report.published import published
from oodpaper.report.standings import of_methods
from oodpaper.report.trial import FROM_SCRATCH, Trial
from oodpaper.report.wins import TABLE_1
from tests.simulated_rows import exact, four, swept


def test_regret_is_against_each_pairs_best():
    rows = exact({"x": [90, 60, 70], "y": [85, 80, 70], "z": [95, 50, 60]})
    found = regret.summary(regret.regrets(rows))
    assert found["worst"].to_dict() == {"y": 10, "x": 20, "z": 30}
    assert found["firsts"].tolist() == [1, 0, 1]  # a tie is nobody's
    assert found["where"]["x"] == ("full", "a", "ood1")
    assert regret.regrets(rows, against=["x", "y"])["z"].tolist() == [-5, 30, 10]


def test_the_published_tables_safest_detector_trails_by_14_8_without_lsun():
    rows = of_methods(published("results"), TABLE_1).query("ood != 'lsun'")
    assert regret.regrets(rows).max().min() == pytest.approx(14.8)


def test_tuning_on_another_set_never_sees_the_set_that_it_is_measured_on():
    grid = exact({"plain": [70, 70, 70], "tuned": [90, 60, 66]}, seeds=1)
    grid = grid.assign(detector=grid["method"], method="odin_tuned")
    assert honest_tuning.tuned_on_another_set(grid).set_index("ood")["auroc"].to_dict() == {
        "ood0": 70,
        "ood1": (60 + 70) / 2,
        "ood2": (66 + 70) / 2,
    }
    untuned = exact({"odin": [70, 70, 70]}, seeds=1)
    few = exact({"odin_tuned": [85, 69, 68]}, seeds=1).assign(images=10, auroc_p5=60)
    held_out = pd.concat([few, few.iloc[:2].assign(images=1000)])  # one set is too small
    gains = honest_tuning.gains(grid, held_out, untuned)
    assert honest_tuning.mean_gains(gains)["odin_tuned"].to_dict() == pytest.approx(
        {"10 images": 4, "another set": -7 / 3, "oracle": 20 / 3}
    )
    assert gains["unlucky_gain"].dropna().tolist() == [-10] * 3


def test_a_choice_of_detector_is_measured_against_the_best_fixed_one():
    grid = exact({"x": [90, 60], "y": [80, 75]}, seeds=1)
    grid = grid.assign(detector=grid["method"], method="any_choice")
    held_out = exact({"any_choice": [80, 75]}, seeds=1).assign(images=10, auroc_p5=60)
    gains = honest_tuning.gains(grid, held_out, exact({"msp": [50, 50]}, seeds=1))
    assert gains.query("strategy == 'oracle'")["gain"].tolist() == [10, 0]


def test_an_axis_keeps_only_the_seeds_that_have_all_its_points():
    planned = [("width", w, f"w{w}s{s}") for w in (4, 8, 16, 32) for s in (0, 1)]
    planned += [("epochs", 2, "absent"), ("epochs", 4, "w8s0")]
    points = pd.DataFrame(planned, columns=["axis", "value", "recipe"])
    run = [(f"w{w}s0", 0) for w in (16, 4, 8)] + [("w8s1", 1)]
    rows = sweeps.on_axes(pd.DataFrame(run, columns=["recipe", "seed"]), points)
    assert rows["recipe"].tolist() == ["w4s0", "w8s0", "w16s0"]
    assert sweeps.coverage(rows, points).to_dict("index") == {
        "width": {"run": 3, "seeds": 1, "planned": 4},
        "epochs": {"run": 0, "seeds": 0, "planned": 2},
    }


def test_flips_ask_for_more_and_more_evidence():
    rows = swept({"width": four([80, 80], [80.2, 79.8], [60, 95], [50, 50])}, images=0.3, rng=1)
    is_odin = rows["method"] == "odin"
    rows.loc[is_odin, "auroc"] = rows["auroc"][rows["method"] == "msp"].to_numpy()
    rows.loc[is_odin, "auroc"] += np.where(rows["value"][is_odin] == 1, 0.2, -0.2)
    found = sweeps.flips(rows).droplevel(["axis", "ood"])
    assert found.loc["msp", "mahalanobis"].tolist() == [1, 1, 1]
    assert found.loc["msp", "odin"].tolist() == [1, 0, 0]
    assert found.loc["msp", "pod"].tolist() == [0, 0, 0]


def test_a_reversal_lies_between_the_nearest_clear_leads():
    truth = four([70] * 5, [10] * 5, [80, 75, 70.3, 60, 72], [5] * 5)
    rows = swept({"width": truth}, images=0)
    assert sweeps.turns(rows).to_numpy().tolist() == [
        ["width", "far", "mahalanobis", 2, "msp", 4],
        ["width", "far", "msp", 4, "mahalanobis", 5],
    ]
    rows.loc[(rows["method"] == "mahalanobis") & (rows["seed"] == 2), "auroc"] -= 6
    assert sweeps.turns(rows).to_numpy().tolist() == [["width", "far", "mahalanobis", 1, "msp", 4]]


@pytest.mark.parametrize("seed", range(5))
def test_the_match_ups_that_reverse_are_those_that_flip_on_every_seed(seed):
    truth = four(*np.random.default_rng(seed).normal(70, 3, (4, 5)))
    rows = swept({"width": truth}, network=0.5, pair=0.5, rng=seed)
    flipped = sweeps.flips(rows).query("on_every_seed > 0").droplevel(["axis", "ood"]).index
    reversals = sweeps.turns(rows)[["earlier", "later"]].to_numpy()
    assert len(flipped) > 0 and set(map(frozenset, reversals)) == set(map(frozenset, flipped))


def test_the_spread_at_equal_accuracy_matches_scipys_regression_and_counts_a_network_once():
    rows = swept({"width": four(*[[60, 70, 75, 90]] * 4)}, pair=3)
    expected = {}
    for method, own in rows.groupby("method"):
        accuracy = 50 + 10 * own["value"]
        slope_error = linregress(accuracy, own["auroc"]).stderr
        expected[method] = slope_error * np.sqrt(((accuracy - accuracy.mean()) ** 2).sum())
    shared = pd.concat([rows, rows.query("value == 2").assign(axis="epochs")])
    assert sweeps.spread_at_equal_accuracy(shared).to_dict() == pytest.approx(expected)


def test_spans_and_the_gap_between_the_families():
    rows = swept({"width": four([80, 82], [70, 70], [50, 90], [60, 66])}, images=0)
    rows = pd.concat([rows, rows.assign(ood="near", auroc=rows["auroc"] / 2)])
    assert sweeps.movement(rows)["span"]["width"].tolist() == [1.5, 0, 30, 4.5]
    # The gaps are -20 and 8 on one OOD set, and half of that on the other.
    assert sweeps.gap_spans(rows).loc["width"].to_dict() == {"along": 21, "across": 7}


def gap_table(gap_of, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.lognormal(size=(90, 6)), columns=list(predictors.STATISTICS))
    table = table.assign(id=np.repeat(list("abc"), 30), recipe=np.arange(90) // 3)
    return table.assign(gap=gap_of(table) + rng.normal(size=90))


def test_skill_matches_scikit_learns_leave_one_group_out():
    table = gap_table(lambda t: 3 * np.log(t["norm"]))
    skill = predictors.skill(table)
    for name in ["norm", "scatter_ratio"]:
        x, splits = np.log(table[[name]]), LeaveOneGroupOut()
        guess = cross_val_predict(
            LinearRegression(), x, table["gap"], groups=table["id"], cv=splits
        )
        assert skill["error"][name] == pytest.approx(np.abs(guess - table["gap"]).mean())
        assert skill["right"][name] == pytest.approx(((guess > 0) == (table["gap"] > 0)).mean())
    assert skill["error"].idxmin() == "norm"
    assert predictors.skill(table.assign(id="a"))[["error", "right"]].isna().all(axis=None)


def test_the_ood_sets_share_of_the_gaps_variance():
    table = pd.DataFrame({"recipe": list("aabb"), "gap": [-1, 1, 3, 5]})
    assert predictors.within_network_share(table) == pytest.approx(1 / 5)


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        (1, {"Held out": "2.0", "Design": "−19.0"}),
        (3, {"Held out": "7.0", "Other ID sets": "2.0", "Other seeds": "7.0", "Design": "−19.0"}),
    ],
)
def test_the_network_that_the_combination_was_designed_on_is_no_evidence(seeds, expected):
    truth = four([80], [70], [70], [70], combined=[78])
    rows = exact(truth, seeds=seeds, ids=["cifar10", "svhn"])
    own = (rows["method"] == "combined") & (rows["id"] == "cifar10")
    rows.loc[own, "auroc"] = np.where(rows["seed"][own] == 0, 99, 73)
    assert (
        beyond_tables.trial_table(Trial(rows), FROM_SCRATCH).loc["Combined"].to_dict() == expected
    )
