"""The `example` subcommand: something to try `compare` and `score` on, with no download."""

import argparse
import inspect
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from oodpaper.book import small_classifier
from oodpaper.datasets.catalogue import SOURCES


def example(options: argparse.Namespace) -> None:
    """Write a small trained network and folders of images, to try `compare` on."""
    folder = options.folder
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; remove it, or name another folder")
    train, test = (SOURCES["digits04", split].build() for split in ("train", "test"))
    _write(folder / "train", train.images, train.labels)
    _write(folder / "test", test.images[::2], test.labels[::2])
    _write(folder / "held-out", test.images[1::2], test.labels[1::2])
    _write(folder / "digits-5-9", SOURCES["digits59", "test"].build().images)
    _write(folder / "flower", SOURCES["flower", "test"].build().images)
    (folder / "model.py").write_text(inspect.getsource(small_classifier))
    net = small_classifier.train(train.images, train.labels)
    torch.save(net.state_dict(), folder / "weights.pt")
    print(f"{folder} holds model.py, weights.pt for the digits 0-4, and five folders of images.")


def _write(folder: Path, images: np.ndarray, labels: np.ndarray | None = None) -> None:
    for index, image in enumerate(images):
        parent = folder if labels is None else folder / str(labels[index])
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:03}.png")
