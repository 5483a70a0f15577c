"""`oodpaper onnx`: a saved detector and its network as one file that needs no oodpaper."""

import argparse
import importlib.util
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from oodpaper.classifier.wrapper import pattern
from oodpaper.cli.detector_names import own_class
from oodpaper.cli.models import load_model
from oodpaper.detectors import Detector
from oodpaper.detectors.loading import load_detector
from oodpaper.scoring.serving import Prediction
from oodpaper.system.storage import write_bytes

TOLERANCE = 1e-3  # of a score under onnxruntime, as a share of the threshold or the largest score


def add_commands(add: Callable) -> None:
    option = add(onnx).add_argument
    option("detector", type=Path, help="a calibrated detector, as `compare --calibrate` saves it")
    option("--model", required=True, help="a timm name, module:function or file.py:function")
    option("--weights", type=Path, metavar="FILE", help="a state dict: .pt or .safetensors")
    option("--output", type=Path, default=Path("detector.onnx"), help="default: detector.onnx")
    option("--detector-class", action="append", default=[], metavar="FILE.py:CLASS", help="if own")


def onnx(options: argparse.Namespace) -> None:
    """Export a calibrated detector with its network, from pixels to class, score and flag."""
    output = options.output.expanduser()
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise ValueError(f"--output must name an .onnx file; got {output}")
    if not all(map(importlib.util.find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise ValueError('exporting needs the ONNX libraries: pip install "oodpaper[onnx]"')
    net, _ = load_model(options.model, options.weights and options.weights.expanduser())
    detector = load_detector(options.detector, net, list(map(own_class, options.detector_class)))
    if detector.calibration is None:
        raise ValueError(f"{options.detector} has no threshold: compare with --calibrate FOLDER")
    module, image = detector.as_module(), pattern(_input_shape(detector))
    images = torch.cat([image, image.flip(3) / 2, 1 - image / 4])
    content = _exported(module, images[:2], type(detector).__name__)
    _check(content, detector, images)
    write_bytes(output, content)
    print(
        "{} takes `pixels`, N x {} x {} x {} floats in [0, 1], and returns {}.".format(
            output, *image.shape[1:], ", ".join(f"`{name}`" for name in Prediction._fields)
        )
    )


def _input_shape(detector: Detector) -> tuple[int, ...]:
    """The size to which images are scaled. The crop that follows is inside the graph."""
    assert detector.model and detector.model.last_shape
    channels, *sides = detector.model.last_shape
    return channels, *(int(side / detector.model.form.crop) for side in sides)


def _exported(module: torch.nn.Module, example: torch.Tensor, name: str) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own internals
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["pixels"],
                output_names=Prediction._fields,
                dynamic_shapes=({0: "images"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(
            f"{name} or its network cannot be exported ({cause}). Both must be written in torch, "
            "and not branch on their data or call len() on a batch."
        ) from error
    assert program is not None
    return program.model_proto.SerializeToString()


def _check(content: bytes, detector: Detector, images: torch.Tensor) -> None:
    """An exporter can translate an operation wrongly without a word."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (found,) = session.run(["score"], {"pixels": images.numpy()})
    except Exception as error:  # onnxruntime's own kinds have no common parent
        raise ValueError(f"onnxruntime cannot run the exported detector: {error}") from error
    assert detector.calibration
    expected = detector.score(images)
    scale = max(abs(detector.calibration.threshold), *abs(expected))
    if found.shape != expected.shape or not (abs(found - expected) <= TOLERANCE * scale).all():
        raise ValueError(f"the exported detector scores {found} where it should give {expected}")
