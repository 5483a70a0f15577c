"""`oodpaper compare`: detectors measured on your own model and folders."""

import argparse
import textwrap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from oodpaper.cli.compare_output import write_results
from oodpaper.cli.compare_steps import Folders, choose_detectors, sample_accuracy
from oodpaper.cli.detector_names import BUILT_IN, LAYERED, USUAL
from oodpaper.cli.messages import plain_messages, say
from oodpaper.cli.model_options import (
    SEVERAL,
    add_network,
    add_preprocessing,
    classifier_from,
    path,
)
from oodpaper.cli.outputs import OutputFolder
from oodpaper.cli.short_paths import ShortPaths
from oodpaper.comparison import procedure
from oodpaper.comparison.choice import caught_at_thresholds
from oodpaper.detectors.base import calibrate_together
from oodpaper.scoring.calibration import check_enough_images, images_needed
from oodpaper.system.devices import choose_device, describe_device, tried
from oodpaper.version import __version__


def add_commands(add: Callable) -> None:
    parser = add(compare)
    add_network(parser)

    folder: dict[str, Any] = {"type": path, "metavar": "FOLDER"}
    option = parser.add_argument_group("the comparison").add_argument
    option("--train", **folder, help="ID images, in a subfolder per class")
    option("--test", **folder, required=True, help="ID images that no training has seen")
    option(
        "--ood", **folder, **SEVERAL, help="one per OOD set; default: stand-ins made from --test"
    )
    option("--validation", type=path, nargs=2, metavar=("ID", "OOD"), help="folders to tune on")
    option(
        "--detectors",
        **SEVERAL,
        metavar="NAME",
        help=f"all, or any of {', '.join(BUILT_IN)} and file.py:Class. Settings follow a comma: "
        f"odin,epsilon=0.0014. Slashes make a grid: knn,k=1/10/50. {' and '.join(LAYERED)} need "
        f"layers=[a,b], so all leaves them out. Default: {' '.join(USUAL)}",
    )
    option("--output", **folder, default=Path("comparison"), help="default: comparison/")
    option("--replace", action="store_true", help="delete an earlier comparison; default: keep it")

    option = parser.add_argument_group("detectors to deploy").add_argument
    option("--calibrate", **folder, help="set thresholds on these held-out ID images, and save")
    option("--false-alarm", type=float, metavar="SHARE", help="of ID images flagged; default: 0.05")
    option("--confidence", type=float, metavar="SHARE", help="in that rate; default: 0.95")

    add_preprocessing(parser)


def compare(options: argparse.Namespace) -> None:
    """Compare detectors on your model and folders of images. Writes CSV and an HTML report."""
    with plain_messages() as cautions:
        model, device = classifier_from(options), tried(choose_device(options.device))
        model.net.to(device)
        folders = Folders.open(model, options)
        detectors = choose_detectors(options.detectors, model, folders)
        promise = _promise(options)
        if folders.held_out:
            check_enough_images(folders.held_out.count, *promise)
            may_choose = folders.split_shared(images_needed(*promise), len(detectors) > 1)
            for _ in model.batches(folders.held_out, progress=True):
                pass  # a broken image would otherwise show only after the whole comparison
        output = OutputFolder(options.output, options.replace)

        facts = {
            "Model": options.model,
            "Weights": f"{options.weights or 'its own'} (fingerprint {model.fingerprint()})",
            "Preprocessing": ", ".join(f"{k}={v}" for k, v in model.settings().items()),
            **sample_accuracy(model, folders.test),
            **folders.describe(),
            "Software": f"oodpaper {__version__} on {describe_device(device)}",
        }
        say("\n".join(f"{name}: {fact}" for name, fact in facts.items()))
        shorten = ShortPaths.typed_in(options)
        folders = replace(folders, ood={shorten(name): s for name, s in folders.ood.items()})
        result = procedure.compare(
            model,
            {shorten(name): detector for name, detector in detectors.items()},
            train=folders.train,
            test=folders.test,
            ood=folders.ood or None,
            validation=tuple(folders.validation) or None,  # type: ignore[arg-type]
        )
        say(f"\n{result}\n")
        caught = None
        if folders.held_out:
            fitted = list(result.detectors.values())
            scores = calibrate_together(fitted, folders.held_out, *promise)
            caught = caught_at_thresholds(result, scores, may_choose)
            say(f"{caught}\n")
        choice, commands = write_results(result, caught, folders, options, output, facts, cautions)
        say(textwrap.fill(str(choice), 100))
        if commands:
            say("\n  ".join(["To deploy it:", *commands]))
        report = options.output.absolute() / "report.html"
        say(f"The report is at {report.as_uri()}, with CSV files beside it")


def _promise(options: argparse.Namespace) -> tuple[float, float]:
    false_alarm, confidence = options.false_alarm, options.confidence
    if not options.calibrate and (false_alarm, confidence) != (None, None):
        raise ValueError("--false-alarm and --confidence need --calibrate FOLDER")
    return 0.05 if false_alarm is None else false_alarm, 0.95 if confidence is None else confidence
