"""`oodpaper example`: a small trained network, and folders of images to try it on."""

import argparse
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from oodpaper.book import small_classifier
from oodpaper.cli.model_options import path
from oodpaper.datasets.catalogue import SOURCES
from oodpaper.system.storage import atomic_folder


def add_commands(add: Callable) -> None:
    option = add(example).add_argument
    option("folder", nargs="?", type=path, default=Path("example"), help="default: example/")


def example(options: argparse.Namespace) -> None:
    """Write a small trained network and folders of images, to try `compare` on."""
    folder = options.folder
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; remove it, or name another folder")
    # One that exists may be the working directory, and so must stay where it is.
    with nullcontext(folder) if folder.exists() else atomic_folder(folder) as draft:
        _write_example(draft)
    print(f"{folder} holds model.py, weights.pt for the digits 0-4, and five folders of images.")


def _write_example(folder: Path) -> None:
    train, test = (SOURCES["digits04", split].build() for split in ("train", "test"))
    _write_images(folder / "train", train.images, train.labels)
    _write_images(folder / "test", test.images[::2], test.labels[::2])
    _write_images(folder / "held-out", test.images[1::2], test.labels[1::2])
    _write_images(folder / "digits-5-9", SOURCES["digits59", "test"].build().images)
    _write_images(folder / "flower", SOURCES["flower", "test"].build().images)
    (folder / "model.py").write_text(inspect.getsource(small_classifier))
    net = small_classifier.train(train.images, train.labels)
    torch.save(net.state_dict(), folder / "weights.pt")


def _write_images(folder: Path, images: np.ndarray, labels: np.ndarray | None = None) -> None:
    for index, image in enumerate(images):
        parent = folder if labels is None else folder / str(labels[index])
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:03}.png")
