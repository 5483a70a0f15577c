import pandas as pd
import pytest

from oodpaper.report.published import published
from oodpaper.report.standings import (
    TABLE_1,
    TABLE_2,
    best_settings,
    count_wins,
    first_places,
    near_and_far,
    of_methods,
    regrets,
    reversals,
)
from oodpaper.report.tables import metric_table, regret_table, win_table
from oodpaper.study import PROFILES
from tests.simulated_rows import exact


def rows_of(*rows, columns=("method", "seed", "auroc", "fnr95")):
    return pd.DataFrame(rows, columns=columns).assign(regime="full", id="a", ood="b")


def wins(rows):
    return list(count_wins(rows, ["x", "y"])["wins"])


def test_the_published_results_give_42_of_the_48_published_win_counts():
    recounted = pd.concat(
        count_wins(published("results"), methods).reset_index().assign(table=table)
        for table, methods in {"1": TABLE_1, "2": TABLE_2}.items()
    )
    cell = ["table", "regime", "method", "opponent"]
    both = published("wins").merge(recounted, on=cell).set_index(cell)
    differing = both.query("wins_x != wins_y")
    assert len(both) == 48
    assert {row.Index: (row.wins_x, row.wins_y) for row in differing.itertuples()} == {
        ("1", "low", "pod", "msp"): (13, 12),
        ("1", "low", "msp", "pod"): (3, 4),
        ("2", "low", "pod", "msp"): (13, 12),
        ("2", "low", "msp", "pod"): (3, 4),
        ("2", "full", "odin_tuned", "mahalanobis_tuned"): (5, 4),
        ("2", "full", "mahalanobis_tuned", "odin_tuned"): (11, 12),
    }


def test_a_tie_as_printed_goes_to_the_lower_fnr_and_a_full_tie_to_neither():
    assert wins(rows_of(("x", 0, 90.04, 30), ("y", 0, 89.96, 20))) == [0, 1]
    assert wins(rows_of(("x", 0, 90.05, 30), ("y", 0, 89.96, 20))) == [1, 0]
    assert wins(rows_of(("x", 0, 90.04, 20), ("y", 0, 89.96, 20))) == [0, 0]


def test_the_win_table_gives_the_range_over_seeds():
    rows = rows_of(("x", 0, 90, 1), ("x", 1, 80, 1), ("y", 0, 86, 1), ("y", 1, 86, 1))
    rows = pd.concat([rows, rows.assign(ood="c", auroc=[50, 50, 60, 60])])
    cells = win_table({"Ours": rows}, ["x", "y"]).map(str).to_numpy().tolist()
    assert cells == [["–", "0/2\n0–1 by seed"], ["2/2\n1–2 by seed", "–"]]


def test_a_mean_covers_the_same_seeds_and_images_everywhere():
    rows = rows_of(("x", 0, 90, 1), ("x", 1, 80, 1), ("y", 0, 86, 1), ("y", 1, 86, 1))
    assert wins(rows) == [0, 1]
    with pytest.raises(ValueError, match="fewer seeds"):
        wins(rows[:3])
    with pytest.raises(ValueError, match="different images"):
        wins(rows.assign(data=list("abab")))


def test_tuning_takes_the_first_best_mean_over_seeds():
    by_seed = {"lucky": [99, 60], "first": [90, 90], "as good when rounded": [90.04, 90.04]}
    rows = rows_of(
        *((name, seed, auroc) for name in by_seed for seed, auroc in enumerate(by_seed[name])),
        columns=["detector", "seed", "auroc"],
    )
    assert list(best_settings(rows.assign(method="x"))["detector"]) == ["first", "first"]


def test_less_data_reverses_four_of_the_published_match_ups():  # the paper's Appendix I
    assert set(reversals(count_wins(published("results")))) == {
        ("mahalanobis", "msp"),
        ("mahalanobis", "odin"),
        ("mahalanobis", "pod"),
        ("pod", "odin"),
    }


def test_regret_is_against_each_pairs_best():
    rows = exact({"x": [90, 60, 70], "y": [85, 80, 70], "z": [95, 50, 60]})
    assert regrets(rows).max().to_dict() == {"x": 20, "y": 10, "z": 30}
    assert regrets(rows, against=["x", "y"])["z"].tolist() == [-5, 30, 10]
    printed = of_methods(published("results"), TABLE_1)
    assert regrets(printed).max().min() == pytest.approx(68.4 - 50.9)  # Mahalanobis, on LSUN


def test_every_table_counts_first_places_by_the_papers_rule():
    rows = exact({"x": [90.04, 70, 80], "y": [89.96, 70, 60]})
    rows.loc[(rows["method"] == "y") & (rows["ood"] == "ood0"), "fnr95"] = 40
    assert first_places(rows).to_dict() == {"x": 1, "y": 1}  # a full tie is nobody's
    assert regret_table(rows)["First places"].to_dict() == {"x": 1, "y": 1}
    assert first_places(of_methods(published("results"), TABLE_1)).tolist() == [16, 13, 3, 0]


def test_two_families_of_networks_share_no_mean_and_no_count():
    small = exact({"x": [90, 80], "y": [70, 70]}).assign(network="small")
    large = exact({"x": [60, 80], "y": [70, 90]}).assign(network="large")
    rows = pd.concat([small, large])
    assert regrets(rows)["x"].groupby("network").max().to_dict() == {"small": 0, "large": 10}
    assert metric_table({"": rows})["x"].map(str).str[:2].tolist() == ["90", "80", "60", "80"]
    assert win_table({"": rows}, ["x", "y"])["y"].map(str).str[:3].tolist() == [
        "2/2",
        "–",
        "0/2",
        "–",
    ]
    assert regret_table(rows)["First places"].to_dict() == {"x": 2, "y": 2}


def test_near_and_far_are_means_over_sets_in_the_published_table():
    rows = near_and_far(published("results"), PROFILES["paper"].near_pairs)
    printed = published("results").query("regime == 'full' and id == 'cifar10' and method == 'msp'")
    by_set = printed.set_index("ood")["auroc"]
    found = rows.query("regime == 'full' and method == 'msp'").set_index(["id", "ood"])["auroc"]
    assert found["cifar10", "near"] == pytest.approx(by_set[["cifar100", "tinyimagenet"]].mean())
    assert found["cifar10", "far"] == pytest.approx(by_set[["svhn", "celeba", "lsun"]].mean())
    assert list(found["svhn"].index) == ["far"]
