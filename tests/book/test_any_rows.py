"""Every chapter has its answer on other rows than the book's."""

from dataclasses import replace

import pytest

from oodpaper.study import PROFILES

ON_DEMO = """full_data low_data tuning hyperparameters pod_schemes subset finetuning accuracy
    full_results full_vs_low training_length beyond_wins beyond_tuning beyond_detectors
    beyond_flips beyond_choice""".split()  # noqa: SIM905
CHAPTERS = [*ON_DEMO, "beyond_scale", "beyond_pretraining", "first_choice", "other_papers"]


def answered(shown):
    """The page fixture has already refused a NaN in the text."""
    assert [name for name, rows in shown["files"].items() if rows.empty] == []
    found = [record for record in shown["records"] if record["kind"] in ("answer", "claim")]
    assert found and all(record["text"].strip() for record in found)
    return {record["verdict"] for record in found if record["kind"] == "claim"}


@pytest.mark.parametrize("name", ON_DEMO)
def test_one_seed_of_the_demo_shows_no_spread_and_tests_no_claim(page, name):
    shown = page(name, profile="demo", source="committed", seeds=[1], draws=200)
    assert "&nbsp;±" not in shown["text"] and answered(shown) <= {"not tested"}


@pytest.mark.parametrize("name", CHAPTERS)
def test_one_seed_of_a_small_network_contradicts_nothing(page, name):
    shown = page(name, profile="cpu", source="committed", seeds=[0])
    assert not answered(shown) & {"not tested", "contradicted"}


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_complete_run_of_the_paper_takes_the_lead(page, name, results, monkeypatch):
    folder = results("cpu", "deep", "demo")
    (folder / "paper").symlink_to(folder / "cpu")
    monkeypatch.setitem(PROFILES, "paper", replace(PROFILES["cpu"], name="paper"))
    shown = page(name, source="committed")
    assert "not tested" not in answered(shown)
    if hasattr(shown.get("ours"), "results"):
        assert shown["ours"].results.profile.name == "paper"
