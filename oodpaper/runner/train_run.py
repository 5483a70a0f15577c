"""Training a run's network, from the start or from its checkpoint."""

import copy
import time
from collections.abc import Iterator

import numpy as np
import torch

from oodpaper.networks.network import Adapted, Network, placed
from oodpaper.networks.small_maps import use_matrix_products
from oodpaper.runner import runs
from oodpaper.runner.models import Model
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.runs import Run
from oodpaper.system.devices import cpu_has_bfloat16, describe_device, has_fast_bfloat16, seeded
from oodpaper.training.augmentation import TrainingImages
from oodpaper.training.checkpoints import History, read_history, restore_checkpoint, save_checkpoint
from oodpaper.training.finetuning import PairClassification, attach_pair_head
from oodpaper.training.loop import Classification, Schedule, Task, make_optimiser, train_epochs

_STEPS_WORTH_COMPILING = 20_000  # a minute of compiling against a millisecond or so per step


def train_run(run: Run, device: torch.device) -> Iterator[float]:
    """Train what is left of the run, yielding each epoch's loss, then store the network."""
    recipe, labels = run.recipe, run.training_labels()
    mean, std = run.normalisation["mean"], run.normalisation["std"]
    data = TrainingImages(run.images(None).images, labels, mean, std, recipe.augment, device)
    history = read_history(run.checkpoint_path)

    init_seed, epoch_seed, head_seed, pair_seed = map(
        int, np.random.SeedSequence(recipe.seed).generate_state(4)
    )
    with seeded(init_seed, device):
        network = placed(recipe.network.build(int(labels.max()) + 1), device)

    if "finetuning" not in history.losses:
        task: Task = _classification(data, recipe)
        yield from _train_stage(
            run, "classifier", network, task, recipe.schedule, epoch_seed, history
        )
    if recipe.finetuning:
        with seeded(head_seed, device):
            attach_pair_head(network)
        task = PairClassification(data, recipe.finetuning.pairs_per_epoch)
        schedule = recipe.finetuning.schedule
        yield from _train_stage(run, "finetuning", network, task, schedule, pair_seed, history)

    run.store(network, history)
    run.checkpoint_path.unlink(missing_ok=True)


def choose_arithmetic(network: Network, recipe: Recipe, device: torch.device) -> bool:
    """Ready the network for the fastest steps that the recipe allows. True means bfloat16."""
    if not (recipe.fast_cpu and device.type == "cpu"):
        return recipe.mixed_precision and has_fast_bfloat16(device)
    if recipe.mixed_precision and cpu_has_bfloat16():
        return True
    if not isinstance(network, Adapted):
        use_matrix_products(network)  # in bfloat16 they would round seven times as coarsely
    return False


def _classification(data: TrainingImages, recipe: Recipe) -> Classification:
    loss = recipe.network.loss if isinstance(recipe.network, Model) else None
    if isinstance(loss, torch.nn.Module):  # it may hold class weights, or a running state
        loss = copy.deepcopy(loss).to(data.device)
    return Classification(data, loss) if loss else Classification(data)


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
