"""Networks that no library's record describes, most of them with their head taken off."""

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import models

import oodpaper as op
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_net

PIXELS = as_pixels(noise_images(4, side=32))


class Unit(nn.Module):
    def forward(self, x):
        return F.normalize(x)


class Branches(nn.Module):
    """As in Inception, the last layer to run makes only a part of the features."""

    def __init__(self):
        super().__init__()
        self.left, self.right, self.fc = tiny_net()[:3], tiny_net(1)[:3], nn.Identity()

    def forward(self, x):
        return self.fc(torch.cat([self.left(x), self.right(x)], dim=1).mean(dim=(2, 3)))


def vit():
    net = models.VisionTransformer(32, 16, 1, 2, 16, 32)
    net.heads = nn.Sequential()
    return net


EMBEDDINGS = {
    "class token": vit,
    "branches": Branches,
    "in-place activation": lambda: tiny_net(outputs=20).append(nn.ReLU(inplace=True)),
    "batch norm": lambda: tiny_net()[:-1].append(nn.BatchNorm1d(6)),
    "length 1": lambda: tiny_net(outputs=20).append(Unit()),
    "timm's empty head": lambda: nn.Sequential(timm.create_model("test_convnext", num_classes=0)),
}


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_what_is_returned_is_the_features(kind, batch_size):
    net = EMBEDDINGS[kind]().eval()
    found = op.Classifier(net, batch_size=batch_size).outputs(PIXELS)
    assert list(found.known()) == ["features"]
    torch.testing.assert_close(found.features, net(PIXELS).double(), rtol=0, atol=1e-4)


class Stretch(nn.Module):
    def forward(self, x):
        return x / x.max()


def test_a_network_that_scales_by_its_batchs_brightest_pixel_is_noticed():
    net, pixels = nn.Sequential(Stretch(), tiny_net()), PIXELS / torch.arange(1, 5).view(4, 1, 1, 1)
    alone = torch.cat([net(image[None]) for image in pixels]).double()
    torch.testing.assert_close(op.Classifier(net).outputs(pixels).logits, alone, rtol=0, atol=1e-4)


def test_a_map_with_its_channels_last_is_averaged_over_its_positions():
    maps = timm.create_model("test_mambaout").stem
    found = op.Classifier(maps, returns="features").outputs(PIXELS).features
    torch.testing.assert_close(found, maps(PIXELS).mean(dim=(1, 2)).double(), rtol=0, atol=1e-4)


def test_a_detector_is_loaded_as_the_model_says_that_it_returns(tmp_path):
    net, images = tiny_net().append(nn.Tanh()), labelled_images(9)[0]
    op.MSP().fit(op.Classifier(net, returns="logits")).save(tmp_path / "new")
    expected = op.load_detector(tmp_path / "new", net).score(images)
    # The last release's files do not say what the network returns.
    content, entry = (tmp_path / "new").read_bytes(), rb"\"returns\": \"logits\", "
    assert entry in content
    (tmp_path / "old").write_bytes(content.replace(entry, b" " * len(entry)))
    loaded = op.load_detector(tmp_path / "old", op.Classifier(net, returns="logits"))
    assert (loaded.score(images) == expected).all()
