"""Training, against the usual loop: a DataLoader, torchvision's transforms and eager float32."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import transforms

import oodpaper as op
from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.study import PROFILES, Experiment, Pool, Study
from oodpaper.system.devices import has_fast_bfloat16
from oodpaper.training.augmentation import TrainingImages
from oodpaper.training.loop import Classification, Schedule, make_optimiser, train_epochs
from tests.benchmarks.measuring import Row, digits_on_photos, side_by_side

CORES = 2


class PlainDataset(torch.utils.data.Dataset):
    def __init__(self, split):
        self.split = split
        self.transform = transforms.Compose(
            [
                transforms.RandomHorizontalFlip(),
                transforms.RandomCrop(32, padding=4),
                transforms.ToTensor(),
                transforms.Normalize(*split.channel_statistics),
            ]
        )

    def __len__(self):
        return len(self.split)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.split.images[index])), self.split.labels[index]


def plain_epochs(architecture, split, schedule, device, loaders):
    """Yields each epoch's mean loss."""
    network = architecture.build(classes=10).to(device)
    loader = torch.utils.data.DataLoader(
        PlainDataset(split),
        schedule.batch_size,
        shuffle=True,
        num_workers=loaders,
        persistent_workers=loaders > 0,
        pin_memory=device.type == "cuda",
    )
    sgd = torch.optim.SGD(
        network.parameters(), schedule.lr, 0.9, weight_decay=schedule.weight_decay, nesterov=True
    )
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, schedule.epochs * len(loader), 1e-6)
    for _ in range(schedule.epochs):
        total = 0
        for images, labels in loader:
            images, labels = (part.to(device, non_blocking=True) for part in (images, labels))
            loss = F.cross_entropy(network(images), labels)
            sgd.zero_grad()
            loss.backward()
            sgd.step()
            cosine.step()
            total += loss.detach() * len(labels)
        yield total.item() / len(split)


def same_loss(ours, plain):
    """Their random draws differ, so they agree as two seeds do. Guessing gives 2.3."""
    for a, b in zip(ours, plain, strict=True):
        assert max(a, b) < 0.5 and abs(a - b) < 0.1, f"the final losses differ: {ours}, {plain}"


def on_two_cores(images=5_000, epochs=100):
    """By default at the size and length of the profile's low-data CIFAR networks."""
    profile = PROFILES["cpu"].adjusted(seeds=range(CORES), datasets=["cifar10"], epochs=epochs)
    recipes = [replace(recipe, dataset="digits") for recipe in profile.classifiers(["full"])]
    train = Split(*digits_on_photos(images), "")

    def ours():
        """With the workers' start-up, the checkpoints and a pass for the stored features."""
        with tempfile.TemporaryDirectory() as name:
            folder, few = Path(name), Split(*digits_on_photos(10), "")
            save_split(split_path(folder, "digits", "train"), train)
            save_split(split_path(folder, "digits", "test"), few)
            study = Study(profile, data=folder, runs=folder, executor=Pool("cpu", CORES))
            study.rows(Experiment(recipes, {"msp": op.MSP()}, [("digits", "digits")]))
            return [study.record(recipe)["losses"]["classifier"][-1] for recipe in recipes]

    def plain():
        cpu = torch.device("cpu")
        return [list(plain_epochs(r.network, train, r.schedule, cpu, 0))[-1] for r in recipes]

    work = f"Training {len(recipes)} `cpu` networks, {epochs} epochs of {images:,} images"
    return Row.speed_up(work, *side_by_side(ours, plain, same_loss, rounds=1), 2)


def on_a_gpu(steps=200, epochs=6):
    work, target = "A ResNet-34 step at batch 128, GPU", "3×; 4 ms on an H100"
    if not torch.cuda.is_available():
        return Row(work, "", "", "not measured: no GPU", target, None)
    device, architecture = torch.device("cuda", 0), PROFILES["paper"].network
    split, schedule = Split(*digits_on_photos(128 * steps), ""), Schedule(epochs, lr=0.02)
    data = TrainingImages(split.images, split.labels, *split.channel_statistics, True, device)
    network = architecture.build(classes=10).to(device, memory_format=torch.channels_last)
    optimiser, options = make_optimiser(network, schedule), {"bfloat16": has_fast_bfloat16(device)}

    def milliseconds_and_loss(losses):
        next(losses)  # compiles and warms up; every epoch ends by waiting for the GPU
        start = time.perf_counter()
        *_, last = losses
        return 1000 * (time.perf_counter() - start) / ((epochs - 1) * steps), last

    ours, our_loss = milliseconds_and_loss(
        train_epochs(
            network, optimiser, Classification(data), schedule, 0, compiled=True, **options
        )
    )
    loaders = min(8, os.cpu_count())
    plain, loss = milliseconds_and_loss(
        plain_epochs(architecture, split, schedule, device, loaders)
    )
    same_loss([our_loss], [loss])
    name = torch.cuda.get_device_name(device)
    met = plain / ours >= 3 and (ours <= 4 or "H100" not in name)
    cells = f"{ours:.1f} ms", f"{plain:.1f} ms", f"{plain / ours:.1f}× faster", target
    return Row(f"{work} ({name})", *cells, met)
