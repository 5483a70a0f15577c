"""A study leaves ASH and SCALE out for a network whose features have both signs."""

from dataclasses import replace

import pytest
from torch import nn

import oodpaper as op
from oodpaper.cli.main import main
from oodpaper.study import Experiment, Model
from oodpaper.study.analyses import HeldOutTuning
from tests.tiny_study import TINY, tiny_study

PAIRS = [("digits04", "flower")]


def normed(classes):
    pooled = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*pooled, nn.LayerNorm(8), nn.Linear(8, classes))


NORMED = Model("Normed", normed)
PROFILE = replace(TINY, more_networks=[NORMED], detectors={"ash": op.ASH(50)})


def test_only_that_network_goes_without_them_and_is_named_once(tmp_path, capsys):
    study, signed = tiny_study(tmp_path, PROFILE), PROFILE.networks_of(NORMED)
    detectors = {"energy": op.Energy(), "ash": op.ASH(), "scale": op.SCALE()}
    experiment = Experiment([*signed, TINY.classifier("digits04", "low", 0)], detectors, PAIRS)
    methods = study.rows(experiment).groupby("network")["method"].agg(set)
    assert methods.to_dict() == {"Normed": {"energy"}, TINY.network.name: set(detectors)}

    def chosen(*among):
        return study.rows(Experiment(signed, {"any": [*among]}, PAIRS, HeldOutTuning((10,), 4)))

    assert chosen(op.ASH(), op.MSP(), op.KNN()).equals(chosen(op.MSP(), op.KNN()))
    assert capsys.readouterr().err.count("Normed is measured without ASH and SCALE") == 1
    assert not study.plan(experiment.measurements()).left
    with pytest.raises(ValueError, match="both signs"):
        study.scores(signed[0], op.ASH(), "flower")


def test_the_table_marks_their_cells(tmp_path, capsys):
    options = ["--profile", f"{__file__}:PROFILE", "--runs", str(tmp_path), "--regimes", "low"]
    assert not main(["table", *options, "--workers", "1"])
    table = capsys.readouterr().out
    usual, signed = table.split("Normed")
    assert "ASH" in usual and "not run" not in usual and signed.count("not run") == 2
