"""Weights and scores cannot change unless their version does, and release 1's files still open.

`release_1/` and version 1's records in `versions/` were written by that release's own code.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import oodpaper as op
from oodpaper.detectors import combined
from oodpaper.runner import recipes, scores
from oodpaper.study import Committed, Experiment
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.export import export
from oodpaper.training import loop as training
from tests.study.golden import CLASSIFIER, HERE, MEASURES, PAIR, record_path, study_in

TOLERANCE = 1e-4  # of an entry's largest number


def changed(kind, folder):
    path = record_path(kind)
    assert path.exists(), "record the new version: python -m tests.study.golden"
    recorded, found = json.loads(path.read_text()), MEASURES[kind](folder)
    assert found.keys() <= recorded.keys(), "record what is new: python -m tests.study.golden"
    return [
        name
        for name, values in found.items()
        if len(values) != len(recorded[name])
        or not np.allclose(values, recorded[name], 0, TOLERANCE * np.abs(values).max())
    ]


@pytest.mark.parametrize("kind", MEASURES)
def test_nothing_changes_within_a_version(tmp_path, kind):
    assert changed(kind, tmp_path) == [], f"if that is meant, raise {kind.upper()}_VERSION"


def test_a_slightly_other_momentum_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MOMENTUM", 0.89)
    noticed = {name.split()[0] for name in changed("training", tmp_path)}
    assert noticed == {"classifier", "finetuned", "wide", "head"}


def test_a_change_to_one_detector_is_noticed_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(combined, "CALIBRATION_IMAGES", 59)
    assert changed("scoring", tmp_path) == ["Combined()"]


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """The one that release 1 exported to `tmp_path`, with the versions of that release."""
    monkeypatch.setattr(recipes, "TRAINING_VERSION", 1)
    monkeypatch.setattr(scores, "SCORING_VERSION", 1)
    shutil.copytree(HERE / "release_1" / "results", tmp_path, dirs_exist_ok=True)
    return Experiment([replace(CLASSIFIER)], {"msp": op.MSP(), "knn": op.KNN()}, PAIR)


def with_release_1s_run(folder, experiment):
    study = study_in(folder / "own")
    shutil.copytree(HERE / "release_1" / "classifier", study.run_of(*experiment.networks).folder)
    return study


def test_release_1s_rows_open_and_equal_those_of_its_weights(tmp_path, experiment):
    committed = Committed("demo", tmp_path)
    stored = (committed.run_folder(*experiment.networks) / "run.json").read_text()
    assert "scoring_version" not in stored
    own = with_release_1s_run(tmp_path, experiment).rows(experiment)
    columns = ["recipe", "detector", "data", "auroc", "fnr95"]
    assert committed.rows(experiment)[columns].to_dict() == own[columns].to_dict()


def test_rows_of_another_scoring_version_are_neither_read_nor_kept(
    tmp_path, monkeypatch, experiment
):
    monkeypatch.setattr(scores, "SCORING_VERSION", 2)
    with pytest.raises(NotCommittedError, match="from this version of the detectors"):
        Committed("demo", tmp_path).rows(experiment)

    study, half = (
        with_release_1s_run(tmp_path, experiment),
        replace(experiment, detectors={"msp": op.MSP()}),
    )
    study.rows(half)
    assert export(
        study, study.prepare(half.measurements()), Committed("demo", tmp_path)
    ).conflicting
    export(study, study.prepare(half.measurements()), Committed("demo", tmp_path), replace=True)
    assert list(Committed("demo", tmp_path).finished_rows(experiment)["method"]) == ["msp"]
    monkeypatch.setattr(scores, "SCORING_VERSION", 1)
    assert Committed("demo", tmp_path).finished_rows(experiment).empty
