"""The images of the chapter on writing a detector, as uint8 N x H x W x C arrays."""

import os
import socket
from dataclasses import dataclass
from http.client import HTTPException

import numpy as np

from oodpaper.base import demo_data
from oodpaper.base.downloads import TIMEOUT, UnavailableError
from oodpaper.base.folders import default_data_folder


@dataclass(frozen=True, eq=False)
class Tutorial:
    name: str
    ood_name: str
    credit: str
    train: tuple[np.ndarray, np.ndarray]  # images and labels
    test: np.ndarray
    labels: np.ndarray  # of `test`
    ood: np.ndarray


def digits() -> Tutorial:
    train, test = demo_data.digits(0, "train"), demo_data.digits(0, "test")
    return Tutorial(
        "the digits 0–4",
        "the digits 5–9",
        "The digits are by Alpaydin and Kaynak, and install with scikit-learn.",
        (train.images, train.labels),
        test.images,
        test.labels,
        demo_data.digits(5, "test").images,
    )


def mnist() -> Tutorial:
    return Tutorial(
        "MNIST",
        "Fashion-MNIST",
        "MNIST is by LeCun, Cortes and Burges, and Fashion-MNIST by Xiao, Rasul and Vollgraf.",
        _from_torchvision("MNIST", train=True),
        *_from_torchvision("MNIST", train=False),
        _from_torchvision("FashionMNIST", train=False)[0],
    )


TUTORIALS = {"digits": digits, "mnist": mnist}


def _from_torchvision(name: str, train: bool) -> tuple[np.ndarray, np.ndarray]:
    from torchvision import datasets

    kind, folder = getattr(datasets, name), default_data_folder()
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none
    try:
        data = kind(folder, train, download=os.environ.get("OODPAPER_OFFLINE") != "1")
    except (RuntimeError, TimeoutError, ConnectionError, HTTPException) as error:
        files = ", ".join(file for file, _ in kind.resources)
        raise UnavailableError(
            f"{name} was not downloaded. Unpack {files} from {kind.mirrors[0]} into "
            f"{folder / name / 'raw'}"
        ) from error
    finally:
        socket.setdefaulttimeout(before)
    return data.data.numpy()[..., None], data.targets.numpy()
