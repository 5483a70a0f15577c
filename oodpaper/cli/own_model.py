"""The subcommands for your own model and folders: `compare`, `score` and `example`."""

import argparse
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import torch
from PIL import Image

from oodpaper.book import small_classifier
from oodpaper.classifier.wrapper import Classifier
from oodpaper.cli.compare_output import write_results
from oodpaper.cli.compare_steps import Folders, choose_detectors, sample_accuracy
from oodpaper.cli.detector_names import BUILT_IN, LAYERED, USUAL, own_class
from oodpaper.cli.models import load_model
from oodpaper.cli.output_folder import OutputFolder
from oodpaper.comparison import procedure
from oodpaper.datasets.catalogue import SOURCES
from oodpaper.detectors.base import calibrate_together
from oodpaper.detectors.loading import load_detector
from oodpaper.report.spreadsheets import as_csv, path_cell
from oodpaper.scoring.calibration import check_enough_images
from oodpaper.scoring.scorer import Scorer
from oodpaper.scoring.serving import Label
from oodpaper.system.devices import choose_device, describe_device, tried
from oodpaper.system.storage import check_not_a_pointer, write_bytes
from oodpaper.version import __version__

_PREPROCESSING = ("mean", "std", "layer", "size", "crop", "interpolation", "channels")


def add_commands(add: Callable) -> None:
    parsers = {command.__name__: add(command) for command in (compare, score, example)}
    for name in ("compare", "score"):
        option = parsers[name].add_argument_group("the network").add_argument
        option(
            "--model",
            required=True,
            help="a timm name, module:function, file.py:function, or a .keras or .onnx file",
        )
        option("--weights", type=_path, metavar="FILE", help="a state dict: .pt or .safetensors")
        option("--device", help="default: a CUDA GPU if there is one, else cpu")
        option("--batch-size", type=int, metavar="N", help="default: 256, or a megapixel")

    folder: dict[str, Any] = {"type": _path, "metavar": "FOLDER"}
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    option = parsers["compare"].add_argument_group("the comparison").add_argument
    option("--train", **folder, help="ID images, in a subfolder per class")
    option("--test", **folder, required=True, help="ID images that no training has seen")
    option(
        "--ood", **folder, **several, help="one per OOD set; default: stand-ins made from --test"
    )
    option("--validation", type=_path, nargs=2, metavar=("ID", "OOD"), help="folders to tune on")
    option(
        "--detectors",
        **several,
        metavar="NAME",
        help=f"all, or any of {', '.join(BUILT_IN)} and file.py:Class. Settings follow a comma: "
        f"odin,epsilon=0.0014. Slashes make a grid: knn,k=1/10/50. {' and '.join(LAYERED)} need "
        f"layers=[a,b], so all leaves them out. Default: {' '.join(USUAL)}",
    )
    option("--output", **folder, default=Path("comparison"), help="default: comparison/")

    option = parsers["compare"].add_argument_group("detectors to deploy").add_argument
    option("--calibrate", **folder, help="set thresholds on these held-out ID images, and save")
    option("--false-alarm", type=float, metavar="SHARE", help="of ID images flagged; default: 0.05")
    option("--confidence", type=float, metavar="SHARE", help="in that rate; default: 0.95")

    about = "By default a timm model's own, or that of a Classifier which the function returns."
    option = parsers["compare"].add_argument_group("preprocessing", about).add_argument
    option("--mean", **several, type=_numbers, help="of [0, 1] pixels: one, or one per channel")
    option("--std", **several, type=_numbers, help="likewise")
    option("--size", type=_size, help="224 scales and crops to a square; 224x160 (HxW) stretches")
    option("--crop", type=float, help="the share of each side that is kept, such as 0.875")
    option("--interpolation", choices=["bilinear", "bicubic"])
    option("--channels", type=int, choices=[1, 3], help="read the files as grey or as RGB")
    option("--layer", help="the module that gives the features; default: the last linear's input")

    option = parsers["score"].add_argument
    option("detector", type=_path, help="a saved detector, which holds its preprocessing")
    option("images", type=_path, help="a folder, or one file")
    option("--output", type=_path, default=Path("scores.csv"), help="default: scores.csv")
    option("--detector-class", action="append", default=[], metavar="FILE.py:CLASS", help="if own")

    option = parsers["example"].add_argument
    option("folder", nargs="?", type=_path, default=Path("example"), help="default: example/")


def compare(options: argparse.Namespace) -> None:
    """Compare detectors on your model and folders of images. Writes CSV and an HTML report."""
    with _plain_messages() as cautions:
        model, device = _classifier(options), tried(choose_device(options.device))
        model.net.to(device)
        folders = Folders.open(model, options)
        detectors = choose_detectors(options.detectors, model, folders)
        promise = _promise(options)
        if folders.held_out:
            check_enough_images(folders.held_out.count, *promise)
            for _ in model.batches(folders.held_out, progress=True):
                pass  # a broken image would otherwise show only after the whole comparison
        output = OutputFolder(options.output, detectors if folders.held_out else [])

        facts = {
            "Model": options.model,
            "Weights": f"{options.weights or 'its own'} (fingerprint {model.fingerprint()})",
            "Preprocessing": ", ".join(f"{k}={v}" for k, v in model.settings().items()),
            **sample_accuracy(model, folders.test),
            **folders.describe(),
            "Software": f"oodpaper {__version__} on {describe_device(device)}",
        }
        _say("\n".join(f"{name}: {fact}" for name, fact in facts.items()))
        result = procedure.compare(
            model,
            detectors,
            train=folders.train,
            test=folders.test,
            ood=folders.ood or None,
            validation=tuple(folders.validation) or None,  # type: ignore[arg-type]
        )
        _say(f"\n{result}\n")
        if folders.held_out:
            calibrate_together(list(result.detectors.values()), folders.held_out, *promise)
        if commands := write_results(result, folders, options, output, facts, cautions):
            _say("\n  ".join(["To deploy the best of the saved detectors:", *commands]))
        report = options.output.absolute() / "report.html"
        _say(f"The report is at {report.as_uri()}, with CSV files beside it")


def score(options: argparse.Namespace) -> None:
    """Apply a saved detector to a folder, and write a CSV row per image."""
    if options.output.suffix.lower() != ".csv" or options.output.is_dir():
        raise ValueError(f"--output must name a .csv file; got {options.output}")
    with _plain_messages():
        net, own = load_model(options.model, options.weights)
        classes = list(map(own_class, options.detector_class))
        device = tried(choose_device(options.device))
        check_not_a_pointer(options.detector)
        detector = load_detector(options.detector, net.to(device), classes)
        assert detector.model is not None
        batch_size = own.get("batch_size") if options.batch_size is None else options.batch_size
        detector.model.choose_batch_size(batch_size)
        images = detector.model.open(options.images, "images")
        options.output.parent.mkdir(parents=True, exist_ok=True)
        images.skips_broken, found = True, len(images.files)
        scorer = Scorer(detector.model, [detector, Label()])
        scores, labels = scorer.score(images, progress=True)
    rows = pd.DataFrame({"file": list(map(path_cell, images.files)), "score": scores})
    outcome = "The detector is not calibrated, so none is flagged"
    if detector.calibration:
        rows["is_ood"] = rows["score"] < detector.calibration.threshold
        outcome = (
            f"Flagged as OOD: {rows['is_ood'].sum():,} ({rows['is_ood'].mean():.1%}), by a "
            f"threshold that allows {100 * detector.calibration.false_alarm:g}% false alarms"
        )
    write_bytes(options.output, as_csv(rows.assign(label=labels.astype(int))))
    _say(f"Images scored: {len(rows):,}. {outcome}. The rows are in {options.output}")
    if len(rows) < found:
        raise ValueError(f"{found - len(rows):,} of the {found:,} files, named above, have no row")


def example(options: argparse.Namespace) -> None:
    """Write a small trained network and folders of images, to try `compare` on."""
    folder = options.folder
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; remove it, or name another folder")
    train, test = (SOURCES["digits04", split].build() for split in ("train", "test"))
    _write_images(folder / "train", train.images, train.labels)
    _write_images(folder / "test", test.images[::2], test.labels[::2])
    _write_images(folder / "held-out", test.images[1::2], test.labels[1::2])
    _write_images(folder / "digits-5-9", SOURCES["digits59", "test"].build().images)
    _write_images(folder / "flower", SOURCES["flower", "test"].build().images)
    (folder / "model.py").write_text(inspect.getsource(small_classifier))
    net = small_classifier.train(train.images, train.labels)
    torch.save(net.state_dict(), folder / "weights.pt")
    print(f"{folder} holds model.py, weights.pt for the digits 0-4, and five folders of images.")


def _write_images(folder: Path, images: np.ndarray, labels: np.ndarray | None = None) -> None:
    for index, image in enumerate(images):
        parent = folder if labels is None else folder / str(labels[index])
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:03}.png")


def _classifier(options: argparse.Namespace) -> Classifier:
    net, settings = load_model(options.model, options.weights)
    for name in (*_PREPROCESSING, "batch_size"):
        if (value := getattr(options, name)) is not None:
            settings[name] = sum(value, []) if name in ("mean", "std") else value
    return Classifier(net, **settings)


def _promise(options: argparse.Namespace) -> tuple[float, float]:
    false_alarm, confidence = options.false_alarm, options.confidence
    if not options.calibrate and (false_alarm, confidence) != (None, None):
        raise ValueError("--false-alarm and --confidence need --calibrate FOLDER")
    return 0.05 if false_alarm is None else false_alarm, 0.95 if confidence is None else confidence


@contextmanager
def _plain_messages() -> Iterator[list[str]]:
    """Warnings without their source lines, kept for the report; a misfit without a traceback."""
    cautions: list[str] = []

    def show(message: object, *details: Any) -> None:
        if str(message) not in cautions:
            cautions.append(str(message))
            _say(f"oodpaper: warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield cautions
        except (RuntimeError, AssertionError) as error:
            if not hasattr(error, "__notes__"):  # `Classifier` notes what the network was given
                raise
            raise ValueError(f"--model failed: {error}\n{error.__notes__[-1]}") from error


def _say(text: str, stream: TextIO | None = None) -> None:
    """The work goes on when a reader such as `head` has left."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())


def _path(text: str) -> Path:
    if not text:  # an unset shell variable, which would mean the working directory
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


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
