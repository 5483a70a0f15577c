"""Timing a few steps on noise, as one worker would take them. Results are seconds per unit."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors import KNN
from oodpaper.networks.network import fold_batch_norms, placed
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.sources import BACKBONE_BATCH, FrozenBackbone, Source
from oodpaper.runner.train_run import choose_arithmetic
from oodpaper.runner.work import Speed
from oodpaper.system.devices import full_precision, seeded, thread_limit
from oodpaper.training.augmentation import TrainingImages
from oodpaper.training.finetuning import PairClassification, attach_pair_head
from oodpaper.training.linear_head import train_head
from oodpaper.training.loop import Classification, Schedule, Task, make_optimiser, train_epochs

Shape = tuple[int, ...]  # an image's height and width
_SECONDS = 0.25  # that each thing is timed for
# Of the committed `deep` runs of seed 0: checkpoints, waiting, and the machine's other work.
WALL_PER_CPU_SECOND = 1.11
_SCORING_PER_PASS = 1.25  # measured on `cpu` and `demo`: normalising, detectors, writing
_CPU = torch.device("cpu")


def speed_of(source: Source, device: torch.device) -> Speed:
    """On this machine, in the arithmetic that training will use, and without any download."""
    recipe, shape = source.run.recipe, source.run.image_shape
    is_frozen, steps = isinstance(source, FrozenBackbone), {"trained": recipe.schedule}
    size = BACKBONE_BATCH if is_frozen else source.batch_size(device)
    speed, features = _time_scoring(recipe.network, shape, size, device)
    if is_frozen:
        return speed._replace(trained=_time_head(features, recipe.schedule.batch_size))
    if recipe.finetuning:
        steps["pairs"] = recipe.finetuning.schedule
    for kind, schedule in steps.items() if source.epochs() else ():
        endless = Schedule(1_000_000, schedule.batch_size, lr=1e-3)
        # All recipes whose steps cost the same share one timing.
        alike = Recipe("noise", recipe.network, endless, fast_cpu=recipe.fast_cpu)
        alike = replace(alike, mixed_precision=recipe.mixed_precision)
        speed = speed._replace(**{kind: time_step(alike, shape, device, kind == "pairs")})
    return speed


@cache
def time_step(recipe: Recipe, shape: Shape, device: torch.device, on_pairs: bool = False) -> float:
    """Per image or pair. The recipe needs epochs enough for the timing."""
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
def _time_scoring(kind: Any, shape: Shape, size: int, device: torch.device) -> tuple[Speed, int]:
    """With the number of features. A `Backbone` gets random weights, which need no download."""
    with thread_limit(1), seeded(0, device), full_precision(), torch.no_grad():
        network = (
            kind.build(2, False) if isinstance(kind, Backbone) else fold_batch_norms(kind.build(2))
        )
        network, features = placed(network, device), network.head.in_features
        images = torch.rand(size * _batches(device), *shape, 3, device=device).permute(0, 3, 1, 2)
        seconds = _time_of(lambda: [network(x).sum().item() for x in images.split(size)], device)
        costs = seconds / len(images), _time_search(features)
        passes, compared = (_SCORING_PER_PASS * cost for cost in costs)
        return Speed(passes=passes, compared=compared), features


@cache
def _time_head(features: int, batch_size: int) -> float:
    count, one_epoch = 20 * batch_size, Schedule(1, batch_size, lr=0.01)
    with thread_limit(1), seeded(0, _CPU):
        rows, labels = torch.rand(count, features), torch.arange(count) % 2
        return _time_of(lambda: train_head(rows, labels, one_epoch, 0)) / count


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
    # A long run has its slow steps too, so the best time would be too low.
    return statistics.mean(times[1:]) * (WALL_PER_CPU_SECOND if device.type == "cpu" else 1)
