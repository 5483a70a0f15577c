"""The options that name a network and its preprocessing."""

import argparse
from pathlib import Path
from typing import Any

from oodpaper.classifier.wrapper import Classifier
from oodpaper.cli.models import load_model

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_PIXELS = ("mean", "std", "size", "crop", "interpolation", "channels")


def add_network(parser: argparse.ArgumentParser, to_export: bool = False) -> None:
    option = parser.add_argument_group("the network").add_argument
    kinds = "a timm name, a Hugging Face name or folder, module:function or file.py:function"
    files = "" if to_export else "; or a Keras (.keras, .h5) or .onnx file"
    option("--model", required=True, help=kinds + files)
    option("--weights", type=path, metavar="FILE", help="a state dict: .pt or .safetensors")
    if not to_export:
        option("--device", help="default: a CUDA GPU if there is one, else cpu")
        option("--batch-size", type=int, metavar="N", help="default: 256, or a megapixel")


def add_preprocessing(parser: argparse.ArgumentParser) -> None:
    about = "By default the model's own, or that of a Classifier which the function returns."
    option = parser.add_argument_group("preprocessing", about).add_argument
    option("--mean", **SEVERAL, type=_numbers, help="of [0, 1] pixels: one, or one per channel")
    option("--std", **SEVERAL, type=_numbers, help="likewise")
    option("--size", type=_size, help="224 scales and crops to a square; 224x160 (HxW) stretches")
    option("--crop", type=float, help="the share of each side that is kept, such as 0.875")
    option("--interpolation", choices=["bilinear", "bicubic"])
    option("--channels", type=int, choices=[1, 3], help="read the files as grey or as RGB")
    option("--layer", help="the module that gives the features; default: the last linear's input")
    option("--returns", choices=["logits", "features"], help="features for an embedding model")
    option(
        "--classes",
        **SEVERAL,
        metavar="NAME",
        help="the name of each logit, in order; or one .txt file with a name per line",
    )


def classifier_from(options: argparse.Namespace) -> Classifier:
    net, settings = load_model(options.model, options.weights)
    for name in (*_PIXELS, "layer", "returns", "batch_size"):
        if (value := getattr(options, name)) is not None:
            settings[name] = sum(value, []) if name in ("mean", "std") else value
    if options.classes:
        settings["classes"] = _class_names(options.classes)
    return Classifier(net, **settings)


def path(text: str) -> Path:
    if not text:  # an unset shell variable, which would mean the working directory
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _class_names(words: list[str]) -> list[str]:
    if len(words) > 1 or not words[0].lower().endswith(".txt"):
        return words
    lines = path(words[0]).read_text(encoding="utf-8-sig").splitlines()
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise ValueError(f"--classes {words[0]} is empty; write a name on each line")
    return names


def _numbers(text: str) -> list[float]:
    """Also as pasted from Python: `[0.485, 0.456, 0.406]`."""
    try:
        return [float(word) for word in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write numbers, such as 0.5; got {text!r}") from None


def _size(text: str) -> int | tuple[int, ...]:
    sides = text.lower().replace(",", "x").split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(f"write 224, or 224x160 for HxW; got {text!r}")
    return int(text) if len(sides) == 1 else tuple(map(int, sides))
