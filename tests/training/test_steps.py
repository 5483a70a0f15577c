"""The GPU's training step: on the CPU as far as that goes, and then on CUDA."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oodpaper.networks.resnets import ResNet, WideResNet
from oodpaper.system.devices import can_compile, has_fast_bfloat16, training_kernels
from oodpaper.training import steps
from oodpaper.training.finetuning import PairClassification, attach_pair_head
from oodpaper.training.loop import Classification, Schedule, make_optimiser, train_epochs
from oodpaper.training.steps import GraphedStep, Step
from tests.tiny_study import noise_training_set, small_network

SMALL = ResNet((1, 1), width=4)
CASES = {
    "classifier": (SMALL, False),
    "pairs": (SMALL, True),
    "wide": (WideResNet(10, 1, dropout=0), False),
}
each_case = pytest.mark.parametrize(("architecture", "pairs"), CASES.values(), ids=CASES)


def setting(architecture, pairs, device="cpu", bfloat16=False):
    """A network, its step, and five epochs of batches of 8, 8 and 6."""
    network, data = small_network(architecture, device=device), noise_training_set(device=device)
    task = PairClassification(data, 22) if pairs else Classification(data)
    if pairs:
        attach_pair_head(network)
    epochs = [task.draw_epoch(np.random.default_rng(epoch)) for epoch in range(5)]
    batches = [b for epoch in epochs for b in zip(*(part.split(8) for part in epoch), strict=True)]
    step = Step(partial(task.loss, network), make_optimiser(network, Schedule(1)), bfloat16)
    return network, step, batches


def losses_and_weights(network, step, batches):
    losses = [step(batch, 0.02 / (1 + index)).item() for index, batch in enumerate(batches)]
    return losses, network.state_dict()


class ReplayedOnCpu(GraphedStep):
    """Like a graph, a replay sees only the tensors that were there when it was recorded."""

    def _warm_up(self, batch):
        return self.step(batch, self.lr)

    def _record(self, slots):
        loss, lr = torch.zeros(()), self.lr
        return steps._Recording(slots, loss, lambda: loss.copy_(self.step(slots, lr)))


@each_case
def test_replays_get_each_batch_and_rate_and_the_partial_batch_its_own_graph(architecture, pairs):
    network, step, batches = setting(architecture, pairs)
    replayed = ReplayedOnCpu(step, torch.device("cpu"))
    found = losses_and_weights(network, replayed, batches)
    expected = losses_and_weights(*setting(architecture, pairs))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert sorted(replayed.recordings) == [6, 8]


@each_case
def test_no_step_reads_a_value_back(architecture, pairs):
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.update(operator.tags)
            return operator(*args, **(kwargs or {}))

    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    _, step, batches = setting(architecture, pairs, bfloat16=True)
    with Watch():
        loss = step(batches[0], 0.1)
        assert not seen & waits
        loss.item()
        assert seen & waits  # the watch does notice one


@each_case
def test_one_unbroken_graph_serves_every_network_and_batch(architecture, pairs, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    expected = losses_and_weights(*setting(architecture, pairs, bfloat16=True))
    for _ in range(2):
        network, step, batches = setting(architecture, pairs, bfloat16=True)
        step.loss = steps.compiled_for(8, step.loss)
        torch.testing.assert_close(losses_and_weights(network, step, batches), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize("stage", ["setup", "forward", "backward"])
def test_a_failed_compilation_warns_once_and_trains_the_same_weights(monkeypatch, stage):
    attempts = []

    def fail(*arguments):
        attempts.append(stage)
        raise RuntimeError("Python.h: No such file or directory")

    def broken_compile(loss, dynamic):
        def compiled(batch):
            value = fail() if stage == "forward" else loss(batch)
            value.register_hook(fail)
            return value

        return fail() if stage == "setup" else compiled

    def trained(compiled):
        network, schedule = small_network(), Schedule(2, batch_size=8)
        task, optimiser = Classification(noise_training_set()), make_optimiser(network, schedule)
        list(train_epochs(network, optimiser, task, schedule, 0, compiled=compiled))
        return list(network.parameters())

    monkeypatch.setattr(torch, "compile", broken_compile)
    monkeypatch.setattr("oodpaper.training.loop.can_compile", lambda device: True)
    monkeypatch.setattr(steps.CompiledStep, "has_failed", False)
    with pytest.warns(UserWarning, match="Python.h") as warned:
        for _ in range(2):
            torch.testing.assert_close(trained(compiled=True), trained(compiled=False))
    assert len(attempts) == len(warned) == 1


def test_running_out_of_memory_is_not_blamed_on_the_compiler(monkeypatch):
    def compiled(batch):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(steps, "compiled_for", lambda size, loss: compiled)
    _, step, batches = setting(SMALL, pairs=False)
    with pytest.raises(torch.OutOfMemoryError):
        steps.CompiledStep(step.loss, step.optimiser, False, 8)(batches[0], 0.1)


def test_more_variants_are_compiled_than_dynamo_allows_by_default(monkeypatch):
    graphs = []
    backend = lambda graph, inputs: graphs.append(graph) or graph  # noqa: E731
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    for width in range(2, 12):
        steps.compiled_for(8, lambda batch: batch[0].sum())((torch.ones(8, width),))
    assert len(graphs) == 10


@pytest.mark.parametrize(("capability", "fast"), [((6, 1), False), ((7, 5), False), ((8, 0), True)])
def test_older_cards_train_in_float32_without_compiling(monkeypatch, capability, fast):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert has_fast_bfloat16(torch.device("cuda")) == fast
    assert fast or not can_compile(torch.device("cuda"))


@pytest.mark.cuda
@each_case
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_cuda_graphs_train_the_weights_of_plain_steps(architecture, pairs, compiled):
    device = torch.device("cuda", 0)
    if compiled and not can_compile(device):
        pytest.skip("this GPU or machine cannot compile")
    torch.compiler.reset()
    with training_kernels(bfloat16=False):
        network, step, batches = setting(architecture, pairs, device)
        if compiled:
            step.loss = steps.compiled_for(8, step.loss)
        found = losses_and_weights(network, GraphedStep(step, device), batches)
        expected = losses_and_weights(*setting(architecture, pairs, device))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-2)


@pytest.mark.cuda
@each_case
def test_a_replay_never_waits_for_the_gpu(architecture, pairs):
    device = torch.device("cuda", 0)
    _, step, batches = setting(architecture, pairs, device, has_fast_bfloat16(device))
    graphed = GraphedStep(step, device)
    for batch in batches:
        graphed(batch, 0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [graphed(batch, 0.01).clone() for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.cuda
def test_replays_draw_fresh_dropout_masks():
    device = torch.device("cuda", 0)
    _, step, batches = setting(WideResNet(10, 1, dropout=0.5), False, device)
    graphed = GraphedStep(step, device)
    assert len({graphed(batches[0], 0.0).item() for _ in range(8)}) == 8


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", [ResNet(), WideResNet()], ids=["ResNet-34", "WRN-40-2"])
def test_the_papers_networks_learn_on_the_whole_gpu_path(architecture):
    device = torch.device("cuda", 0)
    network, schedule = small_network(architecture, device=device), Schedule(60, lr=0.02)
    data = noise_training_set(128 * 2 + 8, 32, augment=False, device=device)
    for label in range(3):  # a tint to learn, since dropout keeps a network from memorising noise
        data.images[label::3, ..., label] //= 2
    task = Classification(data)
    optimiser, bfloat16 = make_optimiser(network, schedule), has_fast_bfloat16(device)
    epochs = train_epochs(network, optimiser, task, schedule, 0, bfloat16=bfloat16, compiled=True)
    first, *_, last = epochs
    assert last < first / 2
