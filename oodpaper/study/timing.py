"""Timing a few steps on noise, as one worker would take them. Results are seconds per unit."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from oodpaper.base.backbones import Backbone
from oodpaper.base.devices import full_precision, seeded, thread_limit
from oodpaper.base.networks import Architecture, Network, fold_batch_norms, placed
from oodpaper.base.outputs import Outputs
from oodpaper.methods.augmentation import TrainingImages
from oodpaper.methods.detectors import KNN
from oodpaper.methods.finetuning import PairClassification, attach_pair_head
from oodpaper.methods.linear_head import train_head
from oodpaper.methods.training import Classification, Schedule, Task, make_optimiser, train_epochs
from oodpaper.study.models import Model
from oodpaper.study.public_checkpoints import PublicCheckpoint
from oodpaper.study.recipes import Recipe
from oodpaper.study.shared_features import BATCH
from oodpaper.study.train_run import choose_arithmetic
from oodpaper.study.work import Speed

Shape = tuple[int, ...]  # an image's height and width
_SECONDS = 0.25  # that each thing is timed for
_CPU = torch.device("cpu")


def time_step(recipe: Recipe, shape: Shape, device: torch.device, on_pairs: bool = False) -> float:
    """Per image or pair, in the arithmetic that training will use."""
    schedule = recipe.finetuning.schedule if on_pairs and recipe.finetuning else recipe.schedule
    endless = Schedule(1_000_000, schedule.batch_size, lr=1e-3)
    alike = Recipe(  # all recipes whose steps cost the same share one timing
        "noise",
        recipe.network,
        endless,
        mixed_precision=recipe.mixed_precision,
        fast_cpu=recipe.fast_cpu,
    )
    return _time_step(alike, shape, device, on_pairs)


@cache
def _time_step(recipe: Recipe, shape: Shape, device: torch.device, on_pairs: bool) -> float:
    schedule = recipe.schedule
    count = max(4, schedule.batch_size) * _batches(device)
    images = np.random.default_rng(0).integers(256, size=(count, *shape, 3), dtype=np.uint8)
    data = TrainingImages(images, np.arange(count) % 2, [0.5] * 3, [0.25] * 3, True, device)
    task: Task = PairClassification(data, count) if on_pairs else Classification(data)
    with thread_limit(1), seeded(0, device):
        network = placed(recipe.network.build(classes=2), device)
        if on_pairs:
            attach_pair_head(network)
        bfloat16 = choose_arithmetic(network, recipe, device)
        optimiser = make_optimiser(network, schedule)
        epochs = train_epochs(network, optimiser, task, schedule, 0, bfloat16=bfloat16)
        return _time_of(lambda: next(epochs), device) / count


@cache
def time_scoring(
    network: Architecture | PublicCheckpoint | Model,
    shape: Shape,
    batch_size: int,
    device: torch.device,
) -> Speed:
    with seeded(0, device):
        built = fold_batch_norms(network.build(classes=2))
        return _time_scoring(built, batch_size, shape, device)


@cache
def time_probe(
    backbone: Backbone | Model, shape: Shape, batch_size: int, device: torch.device
) -> Speed:
    """A `Backbone` gets random weights, so that planning downloads nothing."""
    count, one_epoch = 20 * batch_size, Schedule(1, batch_size, lr=0.01)
    with thread_limit(1), seeded(0, device):
        network = backbone.build(2, False) if isinstance(backbone, Backbone) else backbone.build(2)
        features, labels = torch.rand(count, network.head.in_features), torch.arange(count) % 2
        training = _time_of(lambda: train_head(features, labels, one_epoch, 0))
        return _time_scoring(network.eval(), BATCH, shape, device)._replace(
            trained=training / count
        )


def _time_scoring(network: Network, batch_size: int, shape: Shape, device: torch.device) -> Speed:
    network, count = placed(network, device), batch_size * _batches(device)
    images = torch.rand(count, *shape, 3, device=device).permute(0, 3, 1, 2)
    batches = images.split(batch_size)
    with thread_limit(1), full_precision(), torch.no_grad():
        seconds = _time_of(lambda: [network(batch).sum().item() for batch in batches], device)
        return Speed(passes=seconds / count, compared=_time_search(network.head.in_features))


@cache
def _time_search(features: int) -> float:
    """Detectors run on the CPU, whatever the network's device."""
    bank, batch, knn = 10_000, 128, KNN()
    knn.fit_outputs(Outputs(torch.rand(bank, features)))
    queries = Outputs(torch.rand(batch, features))
    return _time_of(lambda: knn.score_outputs(queries)) / (bank * batch)


def _batches(device: torch.device) -> int:
    return 1 if device.type == "cpu" else 20  # a GPU needs a queue of steps


def _time_of(action: Callable[[], object], device: torch.device = _CPU) -> float:
    """A CPU's own time, because a moment's load from others says nothing of the hours to come."""
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < _SECONDS:  # the first call warms up
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)  # whatever disturbs a call makes it slower
