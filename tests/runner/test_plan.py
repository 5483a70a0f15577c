"""What the plan counts, and the arithmetic that it times."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import oodpaper as op
from oodpaper.runner import timing, train_run
from oodpaper.runner.work import Work, total
from oodpaper.study import Experiment
from oodpaper.training.steps import Step
from tests.tiny_study import TINY, small_network, tiny_study

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
RECIPE = TINY.classifier("digits04", "full", seed=0)
PAIR = [("digits04", "flower")]


def has_matrix_products(network):
    return any(type(layer).__name__ == "_SmallMapConv" for layer in network.modules())


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "fast_cpu", "mixed_precision", "expected"),
    [
        (CPU, True, False, True, "float32"),  # which keeps the weights of `cpu` and `demo`
        (CPU, True, True, True, "bfloat16"),
        (CPU, True, True, False, "matrix products"),
        (CPU, False, True, True, "matrix products"),
        (CUDA, True, False, True, "bfloat16"),
        (CUDA, True, True, False, "float32"),
        (CUDA, False, True, True, "float32"),
    ],
)
def test_the_arithmetic_follows_the_recipe_and_the_device(
    monkeypatch, device, has_bfloat16, fast_cpu, mixed_precision, expected
):
    monkeypatch.setattr(train_run, "cpu_has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda _: (8 if has_bfloat16 else 7, 0)
    )
    recipe, network = (
        replace(RECIPE, fast_cpu=fast_cpu, mixed_precision=mixed_precision),
        small_network(),
    )
    assert train_run.choose_arithmetic(network, recipe, device) == (expected == "bfloat16")
    assert has_matrix_products(network) == (expected == "matrix products")


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_the_plan_times_the_steps_that_training_takes(tmp_path, monkeypatch, has_bfloat16):
    steps = set()

    def note(step, batch, lr):
        (network,) = step.loss.args
        steps.add((type(step.loss.func.__self__), step.bfloat16, has_matrix_products(network)))
        for parameter in network.parameters():  # a checkpoint stores these
            step.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return torch.zeros(())

    monkeypatch.setattr(train_run, "cpu_has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(Step, "__call__", note)
    monkeypatch.setattr(timing, "time_step", timing.time_step.__wrapped__)  # past its cache
    recipe = replace(TINY, fast_cpu=True).finetuned("digits04", "low", seed=0)
    study = tiny_study(tmp_path)
    study.plan(study.prepare(Experiment([recipe], {"pod": op.POD()}, PAIR).measurements()))
    timed = set(steps)
    steps.clear()
    list(train_run.train_run(study.run_of(recipe), CPU))
    assert timed == steps and len(steps) == 2


def test_the_plan_counts_the_training_and_the_passes_that_are_then_made(tmp_path):
    study, recipe = tiny_study(tmp_path), TINY.finetuned("digits04", "full", seed=0)
    wanted = study.prepare(Experiment([recipe], {"pod": op.POD()}, PAIR).measurements())
    (planned,) = study.plan(wanted).left
    expected = Work(trained=601, pairs=300, passes=601 + 300 + 338)
    assert planned.work._replace(compared=0) == total(*planned.job.perform(CPU)) == expected
    assert min(planned.speed) > 0


class SearchCounter(TorchFunctionMode):
    compared = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.addcmul:  # once for each product of the search
            self.compared += arguments[1].numel()
        return function(*arguments, **options or {})


@pytest.mark.parametrize("detector", [op.KNN(), op.NNGuide(bank_size=200), op.Combined()], ids=str)
def test_the_plan_counts_a_detectors_searches(tmp_path, detector):
    study = tiny_study(tmp_path)
    (planned,) = study.plan(
        study.prepare(Experiment([RECIPE], {"it": detector}, PAIR).measurements())
    ).left
    rng = np.random.default_rng(0)
    train, test = (op.Outputs(*np.split(rng.random((n, 9)), [4], axis=1)) for n in (601, 300 + 338))
    fitted = detector.copy().fit(train=train)
    with SearchCounter() as counter:
        fitted.score_outputs(test)
    assert planned.work.compared == counter.compared
    assert planned.seconds > planned.speed.seconds(planned.work._replace(compared=0))
