"""The units in which a job's work is counted, and what each costs."""

from typing import NamedTuple


class Work(NamedTuple):
    trained: int = 0  # images in a classifier's training steps
    pairs: int = 0  # pairs of images in fine-tuning steps
    passes: int = 0  # images through the network, forward only


class Speed(NamedTuple):
    """Seconds for one unit of each kind of `Work`."""

    trained: float = 0.0
    pairs: float = 0.0
    passes: float = 0.0

    def seconds(self, work: Work) -> float:
        return sum(count * seconds for count, seconds in zip(work, self, strict=True))


def total(*pieces: Work) -> Work:
    return Work(*map(sum, zip(*pieces, strict=True)))
