"""Making sure that an image gets the same outputs every time, and beside any other images."""

from collections.abc import Iterable

import torch
from torch import nn

from oodpaper.classifier.outputs import Outputs

_SLIGHT = 0.25  # of the outputs' length; 8-bit layers take their range from the batch


def check_batch_norms(modules: Iterable[nn.Module]) -> None:
    for module in modules:
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None:
            raise ValueError(
                f"the network has a {type(module).__name__} without running statistics, so an "
                "image's score would depend on the other images of its batch. Give it "
                "track_running_stats=True, and run training images through it in training mode."
            )


def needs_own_pass(
    together: Outputs, alone: Outputs, again: Outputs, kinds: Iterable[torch.dtype]
) -> bool:
    """Whether a batch moves its first image's outputs, which were also made twice without it.

    `kinds` are the number types that the network computes in.
    """
    rounding = max([1e-3, *(8 * torch.finfo(k).eps for k in kinds if k.is_floating_point)])
    if _gap(alone, again) > rounding:
        raise ValueError(
            "the network gives one image other outputs at each pass, so its scores would be "
            "random. Turn off what stays on in evaluation mode, such as a call of "
            "functional.dropout without training=self.training."
        )
    if (gap := _gap(alone, together)) > _SLIGHT:
        raise ValueError(
            "the network's outputs for an image depend on the other images of its batch, so no "
            "threshold could hold. Look for statistics or attention across the batch."
        )
    return gap > rounding


def _gap(first: Outputs, second: Outputs) -> float:
    """Of their first images. It is 0 where they are not finite, which is refused by name later."""
    gaps = [
        (rows[0] - second.held(part)[0]).norm() / second.held(part).norm(dim=1).max()
        for part, rows in first.known().items()
    ]
    return float(torch.stack(gaps).nan_to_num(0, 0).max())
