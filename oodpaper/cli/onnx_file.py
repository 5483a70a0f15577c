"""A calibrated detector and its network as one ONNX file, which needs no oodpaper."""

import json
import logging
import warnings
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oodpaper.classifier.wrapper import pattern
from oodpaper.datasets.pixels import ImageFormat
from oodpaper.detectors import Detector
from oodpaper.scoring.serving import Prediction, Served
from oodpaper.version import __version__

if TYPE_CHECKING:
    from onnx import ModelProto

TOLERANCE = 1e-3  # of a score under onnxruntime, as a share of the threshold or the largest score


def onnx_file(detector: Detector) -> bytes:
    module = detector.as_module()
    assert isinstance(module, Served)
    image = pattern(input_shape(detector))
    images = torch.cat([image, image.flip(3) / 2, 1 - image / 4])
    expected, form = detector.score(images), module.model.form
    if form.crop > 1:  # the border depends on a picture's proportions, so the server adds it
        images, module.model.form = form.resized(images), replace(form, crop=1.0)
    graph = _exported(module, images[:2], type(detector).__name__)
    _clear_notes(graph)
    for key, value in _metadata(detector).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    _check(content, images, expected, module.threshold)
    return content


def input_shape(detector: Detector) -> tuple[int, ...]:
    """The size to which images are scaled. The crop that follows is inside the graph."""
    form = _form(detector)
    assert form.sides
    return form.channels, *(int(side / min(1, form.crop)) for side in form.sides)


def _form(detector: Detector) -> ImageFormat:
    assert detector.model and detector.model.last_shape
    form, (channels, height, width) = detector.model.form, detector.model.last_shape
    return replace(form, size=form.size or (height, width), channels=channels)


def _metadata(detector: Detector) -> dict[str, Any]:
    assert detector.model and detector.calibration
    settings = detector.model.settings()
    return {
        "preprocessing": asdict(_form(detector)) | {key: settings[key] for key in ("mean", "std")},
        "classes": detector.class_names(),
        "detector": type(detector).__name__,
        "calibration": asdict(detector.calibration),
        "oodpaper": __version__,
    }


def _clear_notes(message: Any) -> None:
    """At any depth. The exporter notes where each operation came from: paths, and lines of code."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _clear_notes(part)


def _exported(module: torch.nn.Module, example: torch.Tensor, name: str) -> "ModelProto":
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
    return program.model_proto


def _check(content: bytes, images: torch.Tensor, expected: np.ndarray, threshold: float) -> None:
    """An exporter can translate an operation wrongly without a word."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (found,) = session.run(["score"], {"pixels": images.numpy()})
    except Exception as error:  # onnxruntime's own kinds have no common parent
        raise ValueError(f"onnxruntime cannot run the exported detector: {error}") from error
    scale = max(abs(threshold), *abs(expected))
    if found.shape != expected.shape or not (abs(found - expected) <= TOLERANCE * scale).all():
        raise ValueError(f"the exported detector scores {found} where it should give {expected}")
