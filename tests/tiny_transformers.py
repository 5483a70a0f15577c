"""Tiny random Hugging Face models, saved as the hub holds them."""

import torch
import transformers as hf

NAMES = ["crane", "tench", "crane"]
TOKENS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS |= {"image_size": 32, "patch_size": 8, "intermediate_size": 16, "initializer_range": 0.2}
SQUARE = {"height": 32, "width": 32}


def resnet(kind="ResNetForImageClassification", **options):
    torch.manual_seed(0)
    options = {"id2label": dict(enumerate(NAMES))} | options
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], **options)
    return getattr(hf, kind)(config).eval(), hf.ConvNextImageProcessor(size={"shortest_edge": 32})


def vit(kind="ViTForImageClassification", **options):
    torch.manual_seed(0)
    config = hf.ViTConfig(id2label=dict(enumerate(NAMES)), **TOKENS)
    return getattr(hf, kind)(config, **options).eval(), hf.ViTImageProcessor(size=SQUARE)


def dinov2():
    torch.manual_seed(0)
    processor = hf.BitImageProcessor(size={"shortest_edge": 36}, crop_size=SQUARE)
    return hf.Dinov2Model(hf.Dinov2Config(**TOKENS)).eval(), processor


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder
