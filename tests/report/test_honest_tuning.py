"""On cases worked out by hand."""

import pandas as pd
import pytest

from oodpaper.report import honest_tuning
from tests.simulated_rows import exact


def test_tuning_on_another_set_never_sees_the_set_that_it_is_measured_on():
    grid = exact({"plain": [70, 70, 70], "tuned": [90, 60, 66]}, seeds=1)
    grid = grid.assign(detector=grid["method"], method="odin_tuned")
    assert honest_tuning.tuned_on_another_set(grid).set_index("ood")["auroc"].to_dict() == {
        "ood0": 70,
        "ood1": (60 + 70) / 2,
        "ood2": (66 + 70) / 2,
    }

    untuned = exact({"odin_tuned": [70, 70, 70]}, seeds=1)
    few = exact({"odin_tuned": [85, 69, 68]}, seeds=1).assign(images=10, auroc_p5=60)
    held_out = pd.concat([few, few.iloc[:2].assign(images=1000)])  # one set is too small
    gains = honest_tuning.gains_by_strategy(grid, held_out, untuned)
    table = honest_tuning.strategy_table(gains, {"odin_tuned": "ODIN"}).loc["ODIN"]
    assert table["Mean"].to_dict() == pytest.approx(
        {"10 images": 4, "another set": -7 / 3, "the test set": 20 / 3}
    )
    assert table.loc["10 images"].tolist() == [4, -10, -2]


def test_a_choice_of_detector_is_measured_against_the_best_fixed_one():
    grid = exact({"x": [90, 60], "y": [80, 75]}, seeds=1)
    grid = grid.assign(detector=grid["method"], method="any_choice")
    held_out = exact({"any_choice": [80, 75]}, seeds=1).assign(images=10, auroc_p5=60)
    gains = honest_tuning.gains_by_strategy(grid, held_out, honest_tuning.best_fixed_choice(grid))
    assert gains.query("strategy == 'the test set'")["gain"].tolist() == [10, 0]
