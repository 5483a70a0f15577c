"""Users' labels as class numbers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

NO_CLASS = -1  # the label that pytorch-ood and OpenOOD give to outliers


def class_numbers(labels: Any) -> Tensor:
    """Integer labels as they are; others numbered in sorted order, but for -1."""
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"labels must hold one class per image; got shape {values.shape}. "
            "Take the argmax of one-hot labels."
        )
    values = values.reshape(-1)
    if values.dtype.kind not in "iu":
        for index, label in enumerate(values.tolist()):
            if label is None or label != label:
                raise ValueError(f"labels[{index}] is {label}; every image needs a class")
        names, places = np.unique(values, return_inverse=True)
        is_class = np.array(
            [name not in (NO_CLASS, str(NO_CLASS)) for name in names.tolist()], bool
        )
        values = np.where(is_class, is_class.cumsum() - 1, NO_CLASS)[places]
    return torch.from_numpy(values.astype(np.int64))


def class_names(labels: Any) -> dict[int, str]:
    """Each class's label as text, by the number that `class_numbers` gives it. -1 is no class."""
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels).reshape(-1)
    numbers, first = np.unique(class_numbers(labels), return_index=True)
    is_whole = values.dtype.kind == "f" and not (values % 1).any()
    names = (values.astype(int) if is_whole else values)[first].tolist()
    return {n: str(name) for n, name in zip(numbers.tolist(), names, strict=True) if n != NO_CLASS}
