"""The subcommands that use a saved detector: `score` and `onnx`."""

import argparse
import importlib.util
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from oodpaper.cli.detector_names import own_class
from oodpaper.cli.messages import plain_messages, say
from oodpaper.cli.model_options import add_network, path
from oodpaper.cli.models import load_model
from oodpaper.cli.onnx_file import input_shape, onnx_file
from oodpaper.cli.outputs import OutputFile
from oodpaper.comparison.choice import threshold_rank
from oodpaper.detectors.loading import load_detector
from oodpaper.report.spreadsheets import as_csv, path_cell, printable
from oodpaper.scoring.calibration import Calibration
from oodpaper.scoring.scorer import Scorer
from oodpaper.scoring.serving import Label, Prediction
from oodpaper.system.devices import choose_device, tried
from oodpaper.system.storage import check_not_a_pointer

_BY_CHANCE = 0.01  # at most this share of folders of ID images is said to have too many flagged


def add_commands(add: Callable) -> None:
    for command, output in [(score, "scores.csv"), (onnx, "detector.onnx")]:
        option = (parser := add(command)).add_argument
        option("detector", type=path, help="a saved detector, which holds its preprocessing")
        if command is score:
            option("images", type=path, help="a folder, or one file")
        option("--output", type=path, default=Path(output), help=f"default: {output}")
        option("--replace", action="store_true", help="delete an earlier file; default: keep it")
        own = {"action": "append", "default": [], "metavar": "FILE.py:CLASS"}
        option("--detector-class", **own, help="for a detector of your own")
        add_network(parser, to_export=command is onnx)


def score(options: argparse.Namespace) -> None:
    """Apply a saved detector to a folder, and write a CSV row per image."""
    output = OutputFile(options.output, ".csv", '\ufeff"file","score"'.encode(), options.replace)
    with plain_messages():
        net, own = load_model(options.model, options.weights)
        classes = list(map(own_class, options.detector_class))
        device = tried(choose_device(options.device))
        check_not_a_pointer(options.detector)
        batch_size = own.get("batch_size") if options.batch_size is None else options.batch_size
        detector = load_detector(options.detector, net.to(device), classes, batch_size)
        assert detector.model is not None
        images = detector.model.open(options.images, "images")
        options.output.parent.mkdir(parents=True, exist_ok=True)
        images.skips_broken, found = True, len(images.files)
        scorer = Scorer(detector.model, [detector, Label(detector)])
        scores, labels = scorer.score(images, progress=True)
    rows = pd.DataFrame({"file": list(map(path_cell, images.files)), "score": scores})
    if detector.calibration:
        rows["is_ood"] = scores < detector.calibration.threshold
    rows["label"] = labels.astype(int)
    if names := detector.class_names():
        rows["class"] = rows["label"].map(dict(enumerate(map(printable, names))))
    output.write(as_csv(rows))
    say(f"Images scored: {len(rows):,}. The rows are in {options.output}")
    if detector.calibration:
        say(_on_the_flags(int(rows["is_ood"].sum()), len(rows), detector.calibration))
    else:
        say("The detector is not calibrated, so none is flagged.")
    if len(rows) < found:
        raise ValueError(f"{found - len(rows):,} of the {found:,} files, named above, have no row")


def onnx(options: argparse.Namespace) -> None:
    """Export a calibrated detector with its network, from pixels to class, score and flag."""
    output = OutputFile(options.output, ".onnx", b"is_ood", options.replace)
    if not all(map(importlib.util.find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise ValueError('exporting needs the ONNX libraries: pip install "oodpaper[onnx]"')
    with plain_messages():
        net, _ = load_model(options.model, options.weights)
        classes = list(map(own_class, options.detector_class))
        check_not_a_pointer(options.detector)
        detector = load_detector(options.detector, net, classes)
        if detector.calibration is None:
            raise ValueError(f"{options.detector} has no threshold: compare with --calibrate")
        output.write(onnx_file(detector))
    shape = " x ".join(map(str, input_shape(detector)))
    results = ", ".join(f"`{name}`" for name in Prediction._fields)
    say(f"{options.output} takes `pixels`, N x {shape} floats in [0, 1], and returns {results}.")


def most_flagged_by_chance(images: int, promise: Calibration) -> int:
    """Of so many ID images: at the promised rate, or at one that unlucky calibration images set."""
    from scipy.stats import betabinom, binom  # slow to import

    rank = threshold_rank(promise)
    chances = betabinom.pmf(np.arange(images), images, rank, promise.images + 1 - rank)
    at_any_rate = np.searchsorted(chances.cumsum(), 1 - _BY_CHANCE)
    return int(max(at_any_rate, binom.ppf(1 - _BY_CHANCE, images, promise.false_alarm)))


def _on_the_flags(flagged: int, images: int, promise: Calibration) -> str:
    text = (
        f"Flagged as OOD: {flagged:,} ({flagged / images:.1%}), by a threshold that allows "
        f"{100 * promise.false_alarm:g}% false alarms."
    )
    if flagged > (most := most_flagged_by_chance(images, promise)):
        text += (
            f"\nThat is more than the {most:,} that chance allows. Either some images are OOD, or "
            "your ID images have changed and the detector needs calibrating again."
        )
    return text
