"""What the benchmarks share: images, briefly trained networks, and side-by-side timing."""

import statistics
import time
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits, load_sample_image

MEAN, STD = [0.4, 0.4, 0.4], [0.25, 0.25, 0.25]
ROUNDS = 3


class Row(NamedTuple):
    work: str
    ours: str
    other: str
    result: str
    target: str
    met: bool | None  # None where nothing was measured

    @staticmethod
    def speed_up(work, ours, other, target):
        ratio = other / ours
        cells = f"{ours:.1f} s", f"{other:.1f} s", f"{ratio:.1f}× faster", f"{target:g}×"
        return Row(work, *cells, ratio >= target)

    @staticmethod
    def time_beside(work, ours, other, target):
        unit, scale = ("s", 1) if other > 0.1 else ("ms", 1000)
        cells = [f"{scale * seconds:.3g} {unit}" for seconds in (ours, other)]
        if target is None:
            return Row(work, *cells, f"{other / ours:.1f}× faster", "", None)
        return Row(
            work, *cells, f"{ours / other:.2f}× the time", f"{target:g}×", ours <= target * other
        )


def digits_on_photos(count, seed=0):
    """Labelled 32 px images that need no download. Speed does not depend on what they show."""
    digits, photo = load_digits(), load_sample_image("china.jpg")
    rng = np.random.default_rng(seed)
    index = rng.integers(len(digits.target), size=count)
    ink = digits.images[index].repeat(4, axis=1).repeat(4, axis=2)[..., None] / 16
    corners = rng.integers(np.subtract(photo.shape[:2], 32), size=(count, 2))
    backgrounds = np.stack([photo[y : y + 32, x : x + 32] for y, x in corners])
    return (backgrounds / 2 + 127 * ink).astype(np.uint8), digits.target[index]


def normalised(images):
    """In PyTorch's default layout, as torchvision's transforms give them."""
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255
    return (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def briefly_trained(network, steps):
    """Enough for settled BatchNorm statistics and features that differ by class."""
    images, labels = digits_on_photos(16 * steps, seed=1)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.003, momentum=0.9)
    for x, y in zip(normalised(images).split(16), torch.tensor(labels).split(16), strict=True):
        optimiser.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def side_by_side(ours, other, check_same, rounds=ROUNDS):
    """The median seconds of each side, taking turns. Every round's answers must agree."""
    times = [], []
    for _ in range(rounds):
        answers = []
        for side, seconds in zip((ours, other), times, strict=True):
            start = time.perf_counter()
            answers.append(side())
            seconds.append(time.perf_counter() - start)
        check_same(*answers)
    return tuple(map(statistics.median, times))
