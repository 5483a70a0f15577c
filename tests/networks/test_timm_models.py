import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import oodpaper as op
from oodpaper.networks.timm_models import timm_outputs, timm_preprocessing

timm = pytest.importorskip("timm")


def outline(name, **options):
    with torch.device("meta"):
        return timm.create_model(name, **options)


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
@pytest.mark.parametrize("crop_pct", [0.875, 1.0, 1.15])
def test_images_are_fed_as_by_timms_own_transform(crop_pct, crop_mode):
    record = {"input_size": (3, 33, 33), "crop_pct": crop_pct, "crop_mode": crop_mode}
    net = timm.create_model("test_resnet", pretrained_cfg_overlay=record)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    model = op.Classifier(net, **timm_preprocessing(net))
    for shape in [(50, 50, 3), (40, 71, 3), (45, 41, 3)]:
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        fed = model.normalised(model.form.pixels(torch.from_numpy(image)[None], str))
        two_levels = 2.01 / 255 / 0.5  # Pillow and PyTorch round differently
        assert (fed[0] - transform(Image.fromarray(image))).abs().max() < two_levels


def test_the_record_follows_what_the_network_was_built_for():
    grey = timm_preprocessing(outline("resnet18", in_chans=1))
    assert (grey["channels"], grey["mean"]) == (1, pytest.approx([(0.485 + 0.456 + 0.406) / 3]))
    by_hand = outline("test_resnet")
    by_hand.conv1[0] = nn.Conv2d(1, 16, 3)
    assert timm_preprocessing(by_hand)["channels"] == 1
    assert timm_preprocessing(outline("test_vit", img_size=32))["size"] == 32


def test_classes_are_named_only_where_the_head_is_that_of_the_record():
    names = timm_outputs(outline("test_resnet"))["classes"]
    assert (len(names), names[0], names[-1]) == (1000, "n01440764", "n15075141")
    assert timm_outputs(outline("test_resnet", num_classes=5)) == {}
    named = {"label_names": {"1": "dog", "0": "cat"}}
    pets = outline("test_resnet", num_classes=2)
    pets.pretrained_cfg |= named
    assert timm_outputs(pets) == {"classes": ["cat", "dog"]}
    pets.fc = nn.Identity()
    assert timm_outputs(pets) == {"returns": "features"}


def test_clips_projection_is_an_embedding_and_a_head_on_it_is_not():
    name = "vit_xsmall_patch16_clip_224.tinyclip_yfcc15m"
    assert timm_outputs(outline(name)) == {"returns": "features"}
    assert timm_outputs(outline(name, num_classes=5)) == {}
