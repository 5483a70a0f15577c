"""The steps of `oodpaper compare`: what can be refused before the long passes, and what follows."""

import argparse
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from oodpaper.base.classifier import Classifier
from oodpaper.base.images import ImageSet
from oodpaper.base.storage import write_bytes
from oodpaper.cli.detector_names import USUAL, detectors_from
from oodpaper.methods.calibration import Calibration
from oodpaper.methods.comparison import Comparison
from oodpaper.methods.detectors import ASH, FDBD, POD, SCALE, Detector, Mahalanobis, ReAct, ViM
from oodpaper.methods.scoring import Scorer
from oodpaper.report.spreadsheets import as_csv, path_cell, printable

_TRIAL_IMAGES = 100


@dataclass(frozen=True)
class Folders:
    train: ImageSet | None
    test: ImageSet
    held_out: ImageSet | None
    ood: dict[str, ImageSet]

    @staticmethod
    def open(model: Classifier, options: argparse.Namespace) -> "Folders":
        """An OOD set is named after its folder, or by its whole path if that is not enough."""
        paths = list(dict.fromkeys(options.ood))
        names = [printable(path.absolute().name) for path in paths]
        names = [
            n if names.count(n) == 1 else printable(p) for n, p in zip(names, paths, strict=True)
        ]
        folders = Folders(
            options.train and model.open(options.train, "--train"),
            model.open(options.test, "--test"),
            options.calibrate and model.open(options.calibrate, "--calibrate"),
            {n: model.open(p, f"--ood {n}") for n, p in zip(names, paths, strict=True)},
        )
        folders._check_apart()
        return folders

    def describe(self) -> dict[str, str]:
        sets = {"Training": self.train, "Test": self.test, "Calibration": self.held_out}
        sets |= {f"OOD set {name}": images for name, images in self.ood.items()}
        return {
            name: f"{s.count:,} images in {printable(s.folder)}" for name, s in sets.items() if s
        }

    def _check_apart(self) -> None:
        """Calibrating on the test images is allowed: no training has seen them."""
        unseen, ood = list(filter(None, [self.test, self.held_out])), list(self.ood.values())
        for firsts, seconds in [([self.train] if self.train else [], unseen + ood), (unseen, ood)]:
            owners = {os.path.realpath(f): first for first in firsts for f in first.files}
            for second in seconds:
                for file in second.files:
                    if first := owners.get(os.path.realpath(file)):
                        raise ValueError(
                            f"{file} is in both {first.name} and {second.name}; give each its own "
                            "images"
                        )


def choose_detectors(
    words: Sequence[str] | None, model: Classifier, folders: Folders
) -> dict[str, Detector]:
    """Those that the network or the folders do not allow are refused if named, else left out."""
    detectors = detectors_from(words or USUAL)
    if not detectors:
        raise ValueError("--detectors names no detector")
    is_named = words and "all" not in re.split(r"[,\s]+", ",".join(words).lower())

    def leave_out(need: str, has_need: Callable[[Detector], bool]) -> None:
        unfit = [name for name, detector in detectors.items() if has_need(detector)]
        if unfit and is_named:
            raise ValueError(f"these detectors need {need}: {', '.join(unfit)}")
        if unfit:
            warnings.warn(f"Left out, because they need {need}: {', '.join(unfit)}", stacklevel=1)
        for name in unfit:
            del detectors[name]

    if folders.train is None:
        leave_out("--train", lambda d: d.needs_training_data)
    elif folders.train.labels() is None:
        need = "every image of --train in the subfolder of its class"
        leave_out(need, lambda d: isinstance(d, Mahalanobis | POD))
    if model.outputs(folders.test.files[:1], folders.test.name).head is None:
        need = "features that one linear layer turns into the logits, which --layer may rule out"
        leave_out(need, lambda d: isinstance(d, ViM | ReAct | ASH | SCALE | FDBD))
    return detectors


def try_out(model: Classifier, test: ImageSet) -> dict[str, str]:
    """Run a few test images. A low accuracy is how wrong weights or preprocessing show."""
    count = min(_TRIAL_IMAGES, len(test.files))
    chosen = np.arange(count) * len(test.files) // count
    logits = model.outputs([test.files[index] for index in chosen], test.name).logits
    labels = test.labels()
    if labels is None or len(labels.unique()) != logits.shape[1]:
        return {}
    right = int((logits.argmax(dim=1) == labels[chosen]).sum())
    return {"Accuracy": f"{right} of {count} test images, if the logits follow the folders' order"}


def calibrate(
    result: Comparison,
    model: Classifier,
    images: ImageSet,
    promise: tuple[float, float],
    folder: Path,
) -> list[Path]:
    """Set every detector's threshold from one shared pass, and save it. Returns the files."""
    detectors = list(result.detectors.values())
    scores = Scorer(model, detectors).score(images, progress=True)
    for detector, row in zip(detectors, scores, strict=True):
        detector.calibration = Calibration.of(row, *promise)
    saved = []
    for name, detector in result.detectors.items():
        path = folder / (re.sub(r"[^\w.,=-]", "_", name) + ".safetensors")
        try:
            detector.save(path)
            saved.append(path)
        except TypeError as error:  # a user's class with state that the format cannot hold
            warnings.warn(str(error), stacklevel=1)
    return saved


def warn_of_older_detectors(folder: Path, saved: Sequence[Path]) -> None:
    """They may be in use, so they are not deleted."""
    if older := sorted(set(folder.glob("*.safetensors")) - set(saved)):
        warnings.warn(
            f"These files in {printable(folder)} are from an earlier run, and keep its fit and "
            f"threshold: {', '.join(printable(path.name) for path in older)}",
            stacklevel=1,
        )


def write_results(
    result: Comparison,
    folders: Folders,
    facts: Mapping[str, str],
    cautions: Sequence[str],
    output: Path,
) -> Path:
    """Write the CSV files, then the report, whose path is returned."""
    from oodpaper.report.comparison_page import comparison_page  # it loads matplotlib

    def per_image(ood: str, images: ImageSet, scores: Mapping[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({"file": list(map(path_cell, images.files)), "ood": ood, **scores})

    scores = [per_image("", folders.test, result.id_scores)]
    for ood, images in folders.ood.items():
        scores.append(per_image(ood, images, {d: s[ood] for d, s in result.ood_scores.items()}))
    tables = {
        "metrics": result.table,
        "differences": result.differences,
        "scores": pd.concat(scores),
    }
    for name, table in tables.items():
        write_bytes(output / f"{name}.csv", as_csv(table))
    ood_files = {name: images.files for name, images in folders.ood.items()}
    page = comparison_page(result, folders.test.files, ood_files, facts, cautions)
    write_bytes(output / "report.html", page)
    return output / "report.html"
