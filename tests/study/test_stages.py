"""The order of value."""

from itertools import groupby

import torch

from oodpaper.cli.study_options import all_experiments
from oodpaper.runner import plan
from oodpaper.runner.labels import label
from oodpaper.runner.work import Speed
from oodpaper.study import PROFILES, Study
from oodpaper.study.experiments import measurements_of
from oodpaper.study.stages import in_order_of_value

PROFILE = PROFILES["paper"].adjusted(seeds=[3, 1], datasets=["cifar10"])
NAMED = all_experiments(PROFILE)


def scores(measurements):
    return {(m.recipe.key, m.ood, label(d)) for m in measurements for d in m.detectors}


def test_the_main_tables_come_first_and_no_score_is_lost():
    stages = in_order_of_value(PROFILE, NAMED)
    marks = {"odin_tuned": "tuning", "knn": "second part"}

    def about(stage):
        (seed,) = {m.recipe.seed for m in stage if m.recipe not in public} or {3}
        found = {marks[m.method] for m in stage if m.method in marks}
        is_appendix = any(m.recipe.subset == "random" for m in stage)
        return "appendices" if is_appendix else min(found, default="main"), seed

    public = PROFILE.public_networks()
    parts = [("main", 3), ("tuning", 3), ("main", 1), ("tuning", 1), ("appendices", 3)]
    parts += [("appendices", 1), ("second part", 3), ("second part", 1)]
    assert [key for key, _ in groupby(map(about, stages))] == parts
    assert {m.recipe for m in stages[0]} == set(PROFILE.adjusted(seeds=[3]).classifiers())
    assert "pod_ft" in {m.method for m in stages[1]}
    assert scores(sum(stages, [])) == scores(measurements_of(NAMED.values()))


def test_a_network_in_several_stages_is_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "speed_of", lambda *_: Speed(trained=1.0))
    named = {name: NAMED[name] for name in ("untuned", "tuned")}
    study = Study(PROFILE, runs=tmp_path)
    staged, whole = (
        plan.Plan.of(list(map(study.jobs, stages)), torch.device("cpu"))
        for stages in (in_order_of_value(PROFILE, named, joined) for joined in (False, True))
    )
    assert (len(staged.left), len(whole.left)) == (8, 4)
    for each in (staged, whole):
        assert sum(job.work.trained for job in each.left) == 2 * (200 * 50_000 + 1000 * 5_000)
    assert "0 done, 4 to train and score, 0 to score only" in staged.summary(1)
