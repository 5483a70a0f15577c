"""All that decides a network's outputs, as one record that two uses of it must share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Basis:
    """Of a user's arrays, only the `widths` are known."""

    widths: dict[str, int] = field(default_factory=dict)  # of the features and of the logits
    weights: str | None = None  # a hash of the parameters and buffers
    settings: dict[str, Any] = field(default_factory=dict)  # the arguments of the `Classifier`
    shape: tuple[int, ...] | None = None  # C x H x W
    answer: Tensor | None = None  # to one fixed image of that shape; it shows what no hash covers
    rounding: float = 1e-3  # how far another machine may move the answer, as a share

    @lru_cache(maxsize=64)  # noqa: B019 (each request that a server answers asks again)
    def difference(self, other: "Basis") -> str | None:
        """The first thing that both know and that differs, with this one's value first."""
        if self.weights and other.weights and self.weights != other.weights:
            return "other weights"
        for name, value in self.settings.items():
            if name in other.settings and not same_setting(name, value, other.settings[name]):
                return f"{name}={value!r} and {name}={other.settings[name]!r}"
        for part, width in self.widths.items():
            if other.widths.get(part, width) != width:
                return f"{width} and {other.widths[part]} {part}"
        if self.answer is None or other.answer is None or self.shape != other.shape:
            return None
        margin = float(max(self.rounding, other.rounding) * self.answer.abs().nan_to_num().max())
        is_alike = self.answer.shape == other.answer.shape and torch.allclose(
            self.answer, other.answer, 0, margin, equal_nan=True
        )
        return None if is_alike else "other weights or outputs"


def same_setting(name: str, first: Any, second: Any) -> bool:
    if name in ("mean", "std"):  # which may have been through float32
        return len({np.size(first), np.size(second)} - {1}) < 2 and np.allclose(first, second)
    if name == "size":
        return first is None or second is None or bool(np.all(np.equal(first, second)))
    return first == second


def check_same_basis(bases: Mapping[str, Basis]) -> None:
    for (first, one), (second, other) in combinations(bases.items(), 2):
        if difference := one.difference(other):
            raise ValueError(
                f"{first} and {second} come from different models, with {difference}; make all "
                "Outputs with one network, layer, size and preprocessing"
            )
