from dataclasses import replace

import pytest

from oodpaper.networks.timm_models import Backbone
from oodpaper.study import PROFILES, Committed, beyond
from oodpaper.study.experiments import measurements_of
from oodpaper.study.export import export
from oodpaper.study.profiles import Sweep
from tests.tiny_study import TINY, tiny_study


@pytest.mark.parametrize("profile", [p for p in PROFILES.values() if p.sweep], ids=lambda p: p.name)
def test_a_sweep_changes_one_thing_and_reuses_the_papers_networks(profile):
    profile = profile.adjusted(seeds=[0])
    centre, tenth = profile.classifiers(datasets=[profile.ablation_pair[0]])
    points = {(axis, value): recipe for axis, value, recipe in beyond.sweep_points(profile)}
    assert len(profile.sweep.fractions) >= 5
    assert points["fraction", 0.1].key == tenth.key
    for middle in [("fraction", 1), ("epochs", centre.epochs), ("width", centre.network.width)]:
        assert points[middle].key == centre.key
    for (axis, value), recipe in points.items():
        if axis == "width":
            assert recipe == replace(centre, network=replace(centre.network, width=value))
        else:
            assert getattr(recipe, axis) == value
            assert replace(recipe, fraction=1, schedule=centre.schedule) == centre
    assert len(beyond.flips(profile)["sweep"].networks) == len(points) - 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fractions": [0]}, "fractions must be a number"),
        ({"epochs": []}, "epochs must be a list"),
        ({"widths": [2.5]}, "each entry of widths must be a whole number"),
    ],
)
def test_an_impossible_sweep_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        beyond.sweep_points(replace(TINY, sweep=replace(TINY.sweep, **change)))


def test_only_profiles_with_a_backbone_need_one():
    assert "pretrained" in beyond.experiments(PROFILES["cpu"])
    demo = beyond.experiments(PROFILES["demo"]).values()
    assert not any(
        isinstance(recipe.network, Backbone)
        for experiment in demo
        for recipe in experiment.networks
    )


def test_every_experiment_survives_being_committed(tmp_path):
    profile = replace(TINY, sweep=Sweep([1], [1], [4]), length_epochs=(1,))
    study, experiments = tiny_study(tmp_path / "runs", profile), beyond.experiments(profile)
    measurements = study.prepare(measurements_of(experiments.values()))
    study.perform(measurements)
    assert not export(study, measurements, Committed(profile, tmp_path)).unfinished
    for name in ["later", "held_out", "features", "sweep"]:
        rows = study.rows(experiments[name])
        assert Committed(profile, tmp_path).rows(experiments[name]).equals(rows), name
