"""Knowing images that come a second time, by their content."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_DUPLICATES = 0.05  # of a set; real collections do hold a few images twice
_BITS = 2**17
_LEAST_Z = 4.5  # standard errors: new images are taken for old ones 3 times in a million


@dataclass(frozen=True, eq=False)
class Seen:
    """A set of images, as their `checksums` or as a `sketch` that identifies none of them."""

    checksums: Tensor | None = None
    share: float = 1.0  # of the set, that was read
    sketch: Tensor | None = None

    def blurred(self) -> "Seen":
        """For a file that is shared. Each image votes on one bit, and chance sets the other bits.

        A new image agrees with its bit half the time, so only many images together show anything.
        """
        if self.checksums is None:
            return self
        checksums = self.checksums.unique().numpy()
        secret = np.random.default_rng(checksums)
        bits, votes = _votes(checksums)
        totals = np.bincount(bits, 2.0 * votes - 1, _BITS) + secret.uniform(-0.5, 0.5, _BITS)
        return Seen(sketch=torch.from_numpy(np.packbits(totals > 0)))

    def among(self, checksums: Tensor) -> Tensor:
        """Which of these images are certainly in the set."""
        return torch.isin(checksums, checksums[:0] if self.checksums is None else self.checksums)

    def overlap(self, checksums: Tensor) -> str | None:
        """How many of these images are in the set, in words, if that is more than a few."""
        distinct = checksums.unique()  # a blank image may recur
        if self.sketch is not None:
            bits, votes = _votes(distinct.numpy())
            bits, first = np.unique(bits, return_index=True)
            agreeing = (np.unpackbits(self.sketch.numpy())[bits] == votes[first]).sum()
            return "many" if 2 * agreeing - len(bits) > _LEAST_Z * len(bits) ** 0.5 else None
        assert self.checksums is not None
        again = int(self.among(distinct).sum())
        if again <= max(2, _DUPLICATES * min(self.share * len(distinct), len(self.checksums))):
            return None
        return f"{again:,}" if self.share == 1 else f"at least {again:,}"


def check_unseen(seen: Mapping[str, Seen], checksums: Tensor, name: str) -> None:
    """`seen` has the sets that a detector was fitted to or chosen on, by their role."""
    for role, images in seen.items():
        if count := images.overlap(checksums):
            raise ValueError(
                f"{count} of the {len(checksums):,} images read from {name} are also {role} "
                "images. They look too familiar, which would flatter a result or break a "
                "threshold's promise; use images that were held out."
            )


def _votes(checksums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return checksums % _BITS, checksums // _BITS % 2
