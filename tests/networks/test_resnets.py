import copy

import pytest
import torch
import torchvision

from oodpaper.networks.network import fold_batch_norms
from oodpaper.networks.public_architectures import CifarResNet, DenseNet
from oodpaper.networks.resnets import ResNet, WideResNet


@pytest.mark.parametrize(
    ("architecture", "name", "parameters", "features"),
    [(ResNet(), "ResNet-34", 21_282_122, 512), (WideResNet(), "WRN-40-2", 2_243_546, 128)],
)
def test_the_defaults_are_the_papers_networks(architecture, name, parameters, features):
    with torch.device("meta"):
        network = architecture.build(classes=10)
        assert network.features(torch.empty(2, 3, 32, 32)).shape == (2, features)
    assert architecture.name == name
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize(
    "architecture",
    [ResNet((2, 1), width=4), WideResNet(16, width=1), CifarResNet(8), DenseNet(16, growth=4)],
)
def test_folding_batch_norms_keeps_the_logits(architecture):
    torch.manual_seed(0)
    network, images = architecture.build(classes=5).double(), torch.randn(6, 3, 8, 8).double()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network(3 * images + 1)  # moves the running statistics off their initial values
    folded = fold_batch_norms(copy.deepcopy(network))
    torch.testing.assert_close(folded(images), network.eval()(images))
    assert len(folded.state_dict()) < len(network.state_dict())


@pytest.mark.parametrize(
    ("architecture", "millions"),
    [
        (CifarResNet(20), 0.27),
        (CifarResNet(32), 0.46),
        (CifarResNet(44), 0.66),
        (CifarResNet(56), 0.85),
    ],
)
def test_the_cifar_resnets_have_the_sizes_that_their_authors_give(architecture, millions):
    parameters = sum(parameter.numel() for parameter in architecture.build(10).parameters())
    assert round(parameters / 1e6, 2) == millions


def test_densenet_is_torchvisions_but_for_the_stem():
    torch.manual_seed(0)
    ours = DenseNet(depth=16, growth=4).build(classes=3).eval()
    peer = torchvision.models.DenseNet(4, (2, 2, 2), num_init_features=8, num_classes=3).eval()
    peer.features = torch.nn.Sequential(ours.body[0], *list(peer.features)[4:])
    for theirs, mine in zip(peer.parameters(), ours.parameters(), strict=True):
        theirs.data = mine.data.normal_(std=0.5)
    images = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(ours(images), peer(images))


@pytest.mark.parametrize("width", [2, 4, 8, 12, 16])
def test_narrow_shortcuts_have_the_gradients_of_a_strided_convolution(width):
    torch.manual_seed(0)
    shortcut = ResNet((1, 1), width).build(2).body[-1].shortcut[0]
    shortcut.to(memory_format=torch.channels_last)
    images, weight = torch.randn(32, width, 15, 15), shortcut.weight.detach().double()
    shortcut(images.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.conv2d(images.double(), weight.requires_grad_(), stride=2).square().mean().backward()
    torch.testing.assert_close(shortcut.weight.grad, weight.grad.float())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: WideResNet(depth=41), "6n"),
        (lambda: CifarResNet(depth=18), "6n"),
        (lambda: DenseNet(depth=101), "6n"),
        (lambda: WideResNet(dropout=2), "dropout"),
        (lambda: ResNet(blocks=()), "stages"),
        (lambda: ResNet(width=0), "width"),
    ],
)
def test_an_impossible_network_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
