import copy

import pytest
import torch
from torch import nn

from oodpaper.networks.small_maps import use_matrix_products


@pytest.mark.parametrize("shape", [(2, 2), (4, 4), (8, 8), (2, 4)])
@pytest.mark.parametrize("bias", [False, True])
def test_outputs_and_gradients_are_those_of_torchs_convolution(shape, bias):
    torch.manual_seed(0)
    plain = nn.Conv2d(5, 7, 3, padding=1, bias=bias)
    fast = copy.deepcopy(plain)
    use_matrix_products(fast)
    x, upstream = torch.randn(3, 5, *shape, requires_grad=True), torch.randn(3, 7, *shape)

    def results(layer):
        y = layer(x)
        return y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)

    assert type(fast) is not nn.Conv2d
    torch.testing.assert_close(results(fast), results(plain), atol=1e-4, rtol=1e-4)
