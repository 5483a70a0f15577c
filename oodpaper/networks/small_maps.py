"""3x3 convolutions of 2x2 and 4x4 feature maps as matrix products (Lavin and Gray, 2016).

Half of a narrow ResNet's layers see such maps, on which a CPU's own convolutions are slow. Along
one axis, the convolution of a map x with a kernel w is `A @ ((B @ x) * (G @ w))`. On both axes,
that takes a quarter of the multiplications, and changes only the rounding.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial at five points, chosen for their small rounding, and at infinity."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], count, increasing=True), np.eye(count)[-1]])


# A, B and G for one axis with zero padding, by its length.
_ONE_AXIS: dict[int, tuple[Any, Any, Any]] = {
    2: ([[1, 1, 0], [1, 0, 1]], [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
    4: (_powers(4).T, np.linalg.inv(_powers(6)).T[:, 1:-1], _powers(3)),
}
_BOTH_AXES = {
    side: [torch.tensor(np.kron(matrix, matrix), dtype=torch.float32) for matrix in matrices]
    for side, matrices in _ONE_AXIS.items()
}


def _transformed(matrix: Tensor, maps: Tensor) -> Tensor:
    """From pixels x I x J to points x I x J."""
    return (matrix @ maps.flatten(1)).unflatten(1, maps.shape[1:])


class _SmallMapConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if height != width or height not in _BOTH_AXES:
            return super().forward(x)
        a, b, g = _BOTH_AXES[height]
        maps = _transformed(b, x.flatten(2).permute(2, 0, 1))
        kernels = _transformed(g, self.weight.flatten(2).permute(2, 0, 1))
        y = _transformed(a, maps @ kernels.mT)
        y = y if self.bias is None else y + self.bias
        y = y.permute(1, 2, 0).unflatten(2, (height, width))
        return y.contiguous(memory_format=torch.channels_last)


def use_matrix_products(network: nn.Module) -> None:
    """Switch a float32 network on a CPU to these products, in place. Its weights stay the same."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
            layer.__class__ = _SmallMapConv
