"""Hugging Face models, against the library's own processors and outputs."""

import json
import sys

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from sklearn.datasets import load_sample_image

from oodpaper.datasets.pixels import ImageFormat
from oodpaper.networks.transformers_models import (
    is_transformers_model,
    load_transformers_model,
    transformers_record,
)
from tests.tiny_transformers import NAMES, SQUARE, TOKENS, dinov2, resnet, saved, vit

PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))


def record_of(folder, processor, **options):
    net, _ = resnet(**options)
    net.name_or_path = str(saved(folder, processor))
    return transformers_record(net)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 48, "width": 32}, "do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": 120, "image_std": 60}),
        ("ViT", {"do_resize": False}),
        ("ViT", {"image_mean": [0.3], "image_std": [0.2]}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("Bit", {"size": {"shortest_edge": 232}}),
        ("Bit", {"size": {"shortest_edge": 236}}),
        ("CLIP", {}),
        ("DeiT", {}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("MobileNetV2", {}),
    ],
)
def test_the_record_gives_the_processors_pixels(tmp_path, kind, options):
    processor = getattr(hf, f"{kind}ImageProcessor")(**options)
    channels = 1 if options.get("image_mean") == [0.3] else 3
    record = record_of(tmp_path, processor, num_channels=channels)
    form = ImageFormat(**{key: record[key] for key in vars(ImageFormat())})
    mean, std = (torch.tensor(record[key]).view(-1, 1, 1) for key in ("mean", "std"))
    photo = load_sample_image("china.jpg")[:, :, :channels]
    for picture in (photo, photo[:400, :267], photo[:32, :32]):
        theirs = processor(Image.fromarray(picture.squeeze()), return_tensors="pt").pixel_values
        ours = (form.pixels(torch.tensor(picture)[None], str) - mean) / std
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("MobileViT", {}, "does more than"),  # blue comes first
        ("EfficientNet", {}, "does more than"),  # it divides twice
        ("Bit", {"do_center_crop": False}, "does more than"),
        ("ViT", {"resample": Image.Resampling.BOX}, "box"),
    ],
)
def test_a_processor_that_cannot_be_followed_is_a_refusal(tmp_path, kind, options, cause):
    record = record_of(tmp_path, getattr(hf, f"{kind}ImageProcessor")(**options))
    assert set(record) == {"classes", "refusal"}
    assert cause in record["refusal"] and "`mean`" in record["refusal"]


def test_a_processor_that_is_absent_differs_from_one_that_is_out_of_reach(tmp_path):
    net, _ = resnet()
    assert transformers_record(net) == {"classes": NAMES}
    net = load_transformers_model(saved(tmp_path, net))
    assert transformers_record(net) == {"classes": NAMES}
    (tmp_path / "preprocessor_config.json").write_text("{")
    assert "JSON" in transformers_record(net)["refusal"]
    net.name_or_path = "microsoft/resnet-50"
    assert "microsoft/resnet-50" in transformers_record(net)["refusal"]


def test_only_real_names_of_the_heads_logits_are_classes():
    assert transformers_record(resnet(id2label={1: "b", 0: "a"})[0]) == {"classes": ["a", "b"]}
    assert transformers_record(resnet(id2label={0: "LABEL_0", 1: "LABEL_1"})[0]) == {}
    assert transformers_record(resnet("ResNetModel")[0]) == {"returns": "features"}
    net, _ = vit()
    net.classifier = torch.nn.Linear(16, 5)
    assert transformers_record(net) == {}


@pytest.mark.parametrize(
    ("build", "output"), [(resnet, "logits"), (vit, "logits"), (dinov2, "pooler_output")]
)
def test_a_folder_gives_the_model_that_was_saved(tmp_path, monkeypatch, build, output):
    net, processor = build()
    saved(tmp_path / "model", net, processor)
    monkeypatch.chdir(tmp_path)
    loaded = load_transformers_model("model")
    monkeypatch.chdir(tmp_path.parent)
    assert type(loaded) is type(net) and is_transformers_model(loaded)
    assert not is_transformers_model(torch.nn.Sequential(loaded))
    torch.testing.assert_close(loaded(PIXELS)[output], net(PIXELS)[output])
    assert transformers_record(loaded)["mean"] == list(processor.image_mean)


def test_no_weight_is_left_random(tmp_path):
    net, _ = vit("ViTModel", add_pooling_layer=False)
    made = load_transformers_model(saved(tmp_path, net))(PIXELS)
    assert made.pooler_output is None
    torch.testing.assert_close(made.last_hidden_state, net(PIXELS).last_hidden_state)
    edit(tmp_path / "config.json", architectures=["ViTForImageClassification"])
    with pytest.raises(ValueError, match="no weights for classifier"):
        load_transformers_model(tmp_path)


def test_clip_gives_its_image_half(tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    net = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=TOKENS)).eval()
    processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    loaded = load_transformers_model(saved(tmp_path, net, processor))
    torch.testing.assert_close(loaded(PIXELS).pooler_output, net.vision_model(PIXELS).pooler_output)
    assert {"returns": "features", "size": 32}.items() <= transformers_record(loaded).items()


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    net = load_transformers_model(saved(tmp_path, hf.ViTMAEModel(hf.ViTMAEConfig(**TOKENS))))
    torch.testing.assert_close(*(net(PIXELS).last_hidden_state[:, 0] for _ in range(2)))


def test_a_model_with_no_class_token_gives_the_mean_of_its_tokens(tmp_path):
    net = hf.IJepaModel(hf.IJepaConfig(**TOKENS)).eval()
    pooled = load_transformers_model(saved(tmp_path, net))(PIXELS).pooler_output
    torch.testing.assert_close(pooled, net(PIXELS).last_hidden_state.mean(dim=1))


def test_a_timm_checkpoint_is_left_to_timm(tmp_path):
    net = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models._hub.save_for_hf(net, tmp_path, safe_serialization=True)
    loaded = load_transformers_model(tmp_path)
    torch.testing.assert_close(loaded.forward_features(PIXELS), net.forward_features(PIXELS))


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [
        ("bert", "BertModel"),
        ("bert", "BertForSequenceClassification"),
        ("yolos", "YolosForObjectDetection"),
        ("segformer", "SegformerForSemanticSegmentation"),
        ("vit", "MyOwnViTModel"),
    ],
)
def test_other_tasks_are_refused_before_their_weights_are_read(tmp_path, model_type, kind):
    hf.AutoConfig.for_model(model_type, architectures=[kind]).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"it is a {kind}. Name one of"):
        load_transformers_model(tmp_path)


def test_a_checkpoints_code_is_not_run(tmp_path):
    saved(tmp_path, *vit())
    edit(tmp_path / "config.json", attn_implementation="someone/kernel")
    assert load_transformers_model(tmp_path).config._attn_implementation == "sdpa"
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tmp_path / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(ValueError, match="code of its own"):
        load_transformers_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_reached_says_why(tmp_path, monkeypatch):
    for name in (tmp_path, tmp_path / "absent", "./absent"):
        with pytest.raises(ValueError, match="nor a folder that holds a config.json"):
            load_transformers_model(name)
    with pytest.raises(ValueError, match="resnet-50.*internet connection"):
        load_transformers_model("microsoft/resnet-50")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match="pip install transformers"):
        load_transformers_model("microsoft/resnet-50")
