"""The notebooks with other parameters than the book's, run in this process."""

from dataclasses import replace

import pytest

import oodpaper as op
from oodpaper.study import PROFILES

OWN = {"profile": "demo", "seeds": [0]}
SMALL = OWN | {"datasets": ["digits04"], "epochs": 3}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("OODPAPER_RUNS", str(tmp_path / "runs"))
    return lambda: {p.parent.name: p.stat().st_mtime_ns for p in tmp_path.glob("runs/*/weights*")}


def auroc(page, method, regime):
    return page["ours"].rows.query("method == @method and regime == @regime")["auroc"].tolist()


def kinds(page, kind):
    return [record for record in page["records"] if record["kind"] == kind]


def test_a_change_computes_only_what_it_touches(page, runs):
    usual, trained = page("low_data", **SMALL), runs()
    assert len(trained) == 2

    cold = page("low_data", **SMALL, temperature=1.0, references=1)
    assert runs() == trained
    assert auroc(cold, "odin", "full") == auroc(usual, "msp", "full")  # ODIN at T = 1 is MSP
    assert auroc(cold, "odin", "full") != auroc(usual, "odin", "full")
    assert auroc(cold, "pod", "full") != auroc(usual, "pod", "full")
    assert auroc(cold, "mahalanobis", "full") == auroc(usual, "mahalanobis", "full")

    stepped = page("low_data", **SMALL, epsilon=0.05)
    assert runs() == trained
    assert auroc(stepped, "mahalanobis", "full") != auroc(usual, "mahalanobis", "full")
    assert auroc(stepped, "pod", "full") == auroc(usual, "pod", "full")

    less = page("low_data", **SMALL, fraction=0.05)
    (new,) = runs().keys() - trained.keys()
    assert new.startswith("digits04-5pct") and trained.items() <= runs().items()
    assert auroc(less, "msp", "full") == auroc(usual, "msp", "full")
    assert auroc(less, "msp", "low") != auroc(usual, "msp", "low")


def test_moving_the_toys_ood_points_turns_the_verdict(page):
    usual, moved = page("toys", draws=30), page("toys", draws=30, toy_2_ood=[40, 40])
    verdicts = [kinds(p, "claim")[0]["verdict"] for p in (usual, moved)]
    assert verdicts == ["reproduced", "contradicted"]


def test_the_metrics_follow_the_separation(page):
    assert page("problem", separation=0.0)["auroc"] == pytest.approx(0.5, abs=0.02)
    assert page("problem")["auroc"] == pytest.approx(0.921, abs=0.01)  # Φ(2 / √2)


def test_a_stricter_rule_decides_less(page):
    counts = [
        page("beyond_wins", profile="demo", source="committed", **rule)["decided"]["images"]
        for rule in ({}, {"alpha": 0.0001, "correction": "holm"})
    ]
    assert counts[0] > counts[1] > 0


def test_changed_settings_are_measured_on_own_runs(page):
    usual, changed = (
        page("beyond_detectors", **SMALL, **settings)["rows"].groupby("method")["auroc"].mean()
        for settings in ({}, {"neighbours": 1, "percentile": 50})
    )
    assert set(usual.index[usual != changed]) == {"knn", "nnguide", "react", "ash", "scale"}


@pytest.mark.slow
def test_changed_sweeps_and_grids_are_measured_on_own_runs(page):
    rows = page("beyond_flips", **OWN, fractions=[0.2, 1], lengths=[1, 3], widths=[3, 5])["rows"]
    assert rows.query("axis == 'Width'").groupby("value")["auroc"].mean().diff()[5] != 0
    assert set(rows.query("axis == 'Training fraction'")["fraction"]) == {0.2, 1}

    grid = {"temperatures": [1000], "epsilons": [0]}  # nothing to choose from
    gain = page("beyond_tuning", **OWN, **grid, datasets=["digits04"], images=[7])["mean"]
    assert gain["the test set"] == 0 and "7 images" in gain


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("low_data", {"fraction": 1.5}, "fraction must be"),
        ("low_data", {"fraction": 0.001}, "every class needs 2 or more"),
        ("low_data", {"seeds": [0, 0]}, "distinct"),
        ("low_data", {"datasets": ["cifar11"]}, "one of digits04, temple"),
        ("low_data", {"datasets": ["cifar11"], "source": "committed"}, "one of"),
        ("low_data", {"profile": "gpu"}, "one of paper, deep, cpu, demo"),
        ("full_data", {"temperature": 0}, "temperature must be"),
        ("full_data", {"epochs": 0}, "epochs must be"),
        ("tuning", {"epsilons": [-1]}, "each entry of epsilons"),
        ("pod_schemes", {"reference_counts": [0], "draws": 1}, "each entry of reference_counts"),
        ("training_length", {"ood": "svhn", "profile": "demo"}, "ood must be one of"),
        ("toys", {"toy_1_ood": [1, 2, 3]}, "toy_1_ood must be two numbers"),
        ("toys", {"draws": 0}, "draws must be"),
        ("beyond_wins", {"alpha": 5}, "alpha"),
        ("beyond_tuning", {"images": [0]}, "images"),
        ("beyond_detectors", {"percentile": 0.9}, "did you mean 90"),
        ("beyond_flips", {"fractions": [2]}, "fractions"),
        ("beyond_flips", {"lengths": [0, 2]}, "each entry of lengths"),
        ("beyond_pretraining", {"side": 0}, "side"),
        ("beyond_choice", {"goal": -1}, "goal"),
    ],
)
def test_an_impossible_value_is_refused_before_any_training(page, runs, name, parameters, message):
    with pytest.raises(ValueError, match=message):
        page(name, **parameters)
    assert not runs()


def test_a_profiles_own_detectors_stand_beside_the_published_ones(page, monkeypatch):
    grid = [op.KNN(1), op.KNN(5)]
    mine = replace(PROFILES["demo"], name="mine", detectors={"near_one": grid})
    monkeypatch.setitem(PROFILES, "mine", mine)
    table = page("full_data", **SMALL | {"profile": "mine"})["files"]["table-1.csv"]
    lines = table.query("Detector == 'near_one'")
    assert lines["Source"].tolist() == ["Our ResNet-8-w8-s2"] * 2 and set(lines["MSP: pairs"]) == {
        3
    }
    table = page("full_results", **SMALL | {"profile": "mine"})["files"]["table-9.csv"]
    ours = table.query("Source == 'Our ResNet-8-w8-s2'")
    assert len(ours) == 3 and (ours["near_one (tuned)"] >= ours["near_one"] - 0.1).all()
