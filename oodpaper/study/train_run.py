"""Training a run's network, from the start or from its checkpoint."""

import platform
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch
from torch import nn

from oodpaper.base.backbones import Backbone
from oodpaper.base.devices import cpu_has_bfloat16, describe_device, has_fast_bfloat16, seeded
from oodpaper.base.networks import Network
from oodpaper.base.small_maps import use_matrix_products
from oodpaper.base.storage import write_json
from oodpaper.methods.augmentation import TrainingImages
from oodpaper.methods.finetuning import PairClassification, attach_pair_head
from oodpaper.methods.linear_head import train_head
from oodpaper.methods.training import Classification, Schedule, Task, make_optimiser, train_epochs
from oodpaper.study import runs
from oodpaper.study.checkpoints import (
    History,
    read_history,
    restore_checkpoint,
    save_checkpoint,
    save_tensors,
)
from oodpaper.study.probes import training_features
from oodpaper.study.recipes import Recipe
from oodpaper.study.runs import Run
from oodpaper.version import __version__

_STEPS_WORTH_COMPILING = 20_000  # a minute of compiling against a millisecond or so per step


def train_run(run: Run, device: torch.device) -> Iterator[float]:
    """Train what is left of the run, yielding each epoch's loss, then store the network."""
    recipe, full_set = run.recipe, run.full_training_set
    subset = recipe.training_subset(full_set)
    classes, labels = np.unique(subset.labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{recipe.dataset}-train.npz needs labels of 2 or more classes")
    if isinstance(recipe.network, Backbone):
        yield from _train_probe(run, recipe.network, labels)
        return
    # The full set's statistics serve both regimes, as in the authors' code.
    mean, std = full_set.channel_statistics
    data = TrainingImages(subset.images, labels, mean, std, recipe.augment, device)
    history = read_history(run.checkpoint_path)

    init_seed, epoch_seed, head_seed, pair_seed = map(
        int, np.random.SeedSequence(recipe.seed).generate_state(4)
    )
    with seeded(init_seed, device):
        network = recipe.network.build(len(classes)).to(device)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    if "finetuning" not in history.losses:
        task: Task = Classification(data)
        yield from _train_stage(
            run, "classifier", network, task, recipe.schedule, epoch_seed, history
        )
    if recipe.finetuning:
        with seeded(head_seed, device):
            attach_pair_head(network)
        task = PairClassification(data, recipe.finetuning.pairs_per_epoch)
        schedule = recipe.finetuning.schedule
        yield from _train_stage(run, "finetuning", network, task, schedule, pair_seed, history)

    save_tensors(run.weights_path, network.state_dict())
    write_json(run.record_path, _record(run, network, len(subset), history))
    run.checkpoint_path.unlink(missing_ok=True)


def choose_arithmetic(network: Network, recipe: Recipe, device: torch.device) -> bool:
    """Ready the network for the fastest steps that the recipe allows. True means bfloat16."""
    if not (recipe.fast_cpu and device.type == "cpu"):
        return recipe.mixed_precision and has_fast_bfloat16(device)
    if recipe.mixed_precision and cpu_has_bfloat16():
        return True
    use_matrix_products(network)  # in bfloat16 they would round seven times as coarsely
    return False


def _train_probe(run: Run, backbone: Backbone, labels: np.ndarray) -> list[float]:
    """From the shared features. It takes seconds on a CPU, so it needs no checkpoint."""
    recipe, cpu = run.recipe, torch.device("cpu")
    wall_start, cpu_start = time.monotonic(), time.process_time()
    features = training_features(run)
    head, losses = train_head(features, torch.as_tensor(labels), recipe.schedule, recipe.seed)
    history = History(
        {"classifier": [round(loss, 5) for loss in losses]},
        round(time.monotonic() - wall_start, 1),
        round(time.process_time() - cpu_start, 1),
        [f"{describe_device(cpu)}, float32"],
    )
    save_tensors(run.weights_path, head.state_dict(prefix="head."))
    record = _record(run, head, len(labels), history)
    write_json(run.record_path, record | {"normalisation": backbone.normalisation})
    return losses


def _train_stage(
    run: Run,
    stage: str,
    network: Network,
    task: Task,
    schedule: Schedule,
    seed: int,
    history: History,
) -> Iterator[float]:
    optimiser = make_optimiser(network, schedule)
    losses = history.losses.setdefault(stage, [])
    if losses:
        restore_checkpoint(run.checkpoint_path, network, optimiser)
    bfloat16 = choose_arithmetic(network, run.recipe, task.data.device)
    device = f"{describe_device(task.data.device)}, {'bfloat16' if bfloat16 else 'float32'}"
    if device not in history.devices:
        history.devices.append(device)

    saved_at = time.monotonic()
    wall_start, cpu_start = saved_at - history.seconds, time.process_time() - history.cpu_seconds
    steps = schedule.epochs * len(task.data.labels) / schedule.batch_size  # roughly, for pairs
    options = {"bfloat16": bfloat16, "compiled": steps >= _STEPS_WORTH_COMPILING}
    for loss in train_epochs(
        network, optimiser, task, schedule, seed, first_epoch=len(losses), **options
    ):
        losses.append(round(loss, 5))
        history.seconds = round(time.monotonic() - wall_start, 1)
        history.cpu_seconds = round(time.process_time() - cpu_start, 1)
        if time.monotonic() - saved_at >= runs.SAVE_EVERY or len(losses) == schedule.epochs:
            save_checkpoint(run.checkpoint_path, network, optimiser, history)
            saved_at = time.monotonic()
        yield loss


def _record(run: Run, network: nn.Module, images: int, history: History) -> dict[str, Any]:
    full_set = run.full_training_set
    mean, std = full_set.channel_statistics
    return {
        "format": runs.RUN_FORMAT,
        "name": run.recipe.name,
        "recipe_key": run.recipe.key,
        "recipe": run.recipe.as_json(),
        "training_data": {
            "fingerprint": full_set.fingerprint,
            "source": full_set.source,
            "images": len(full_set),
            "images_used": images,
        },
        "normalisation": {"mean": mean, "std": std},
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "versions": {
            "oodpaper": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **asdict(history),
    }
