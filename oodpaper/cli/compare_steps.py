"""The steps of `oodpaper compare`: what can be refused before the long passes, and what follows."""

import argparse
import os
import re
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from oodpaper.classifier.foreign import Foreign
from oodpaper.classifier.wrapper import Classifier
from oodpaper.cli.detector_names import USUAL, detectors_from
from oodpaper.cli.output_folder import OutputFolder
from oodpaper.comparison.result import Comparison, leaders
from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.datasets.image_files import class_folder
from oodpaper.datasets.image_set import ImageSet
from oodpaper.detectors import Detector
from oodpaper.report.spreadsheets import as_csv, path_cell, printable
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer
from oodpaper.system.storage import write_bytes

_TRIAL_IMAGES, _TRIAL_PAIRS = 100, 8


@dataclass(frozen=True)
class Folders:
    train: ImageSet | None
    test: ImageSet
    held_out: ImageSet | None
    ood: dict[str, ImageSet]
    validation: list[ImageSet]

    @staticmethod
    def open(model: Classifier, options: argparse.Namespace) -> "Folders":
        """An OOD set is named after its folder, or by its whole path if that is not enough."""
        paths = list(dict.fromkeys(options.ood or []))
        names = [printable(path.absolute().name) for path in paths]
        names = [
            n if names.count(n) == 1 else printable(p) for n, p in zip(names, paths, strict=True)
        ]
        folders = Folders(
            options.train and model.open(options.train, "--train"),
            model.open(options.test, "--test"),
            options.calibrate and model.open(options.calibrate, "--calibrate"),
            {n: model.open(p, f"--ood {n}") for n, p in zip(names, paths, strict=True)},
            [model.open(p, f"--validation {printable(p)}") for p in options.validation or []],
        )
        folders._check_apart()
        return folders

    def describe(self) -> dict[str, str]:
        sets = {"Training": self.train, "Test": self.test, "Calibration": self.held_out}
        sets |= {f"OOD set {name}": images for name, images in self.ood.items()}
        sets |= dict(zip(["ID validation", "OOD validation"], self.validation, strict=False))
        return {
            name: f"{s.count:,} images in {printable(s.folder)}" for name, s in sets.items() if s
        }

    def _check_apart(self) -> None:
        """The calibration images may be among the other ID images that no training has seen."""
        may_share = [{self.held_out, s} for s in (self.test, *self.validation[:1])]
        given = [self.train, self.test, *self.validation, self.held_out, *self.ood.values()]
        sets = list(filter(None, given))
        files = {images: {os.path.realpath(f): f for f in images.files} for images in sets}
        for first, second in combinations(sets, 2):
            if first not in self.ood.values() and {first, second} not in may_share:
                for shared in sorted(files[first].keys() & files[second].keys())[:1]:
                    raise ValueError(
                        f"{files[second][shared]} is in both {first.name} and {second.name}; give "
                        "each its own images"
                    )


def choose_detectors(
    words: Sequence[str] | None, model: Classifier, folders: Folders
) -> dict[str, Detector | list[Detector]]:
    """Those that the network or the folders do not allow are refused if named, else left out."""
    detectors = detectors_from(words or USUAL)
    if not detectors:
        raise ValueError("--detectors names no detector")
    grids = {name: d if isinstance(d, list) else [d] for name, d in detectors.items()}
    unfit: dict[str, list[str]] = {}
    with warnings.catch_warnings(action="ignore"):  # they would be about the trial's few images
        if _obstacle(sum(grids.values(), []), model, folders):
            for name, grid in grids.items():
                if cause := _obstacle(grid, model, folders):
                    unfit.setdefault(cause.replace(type(grid[0]).__name__, "it"), []).append(name)
                    del detectors[name]
    is_named = words and "all" not in re.split(r"[,\s]+", ",".join(words).lower())
    for cause, names in unfit.items():
        if is_named or not detectors:
            raise ValueError(f"{', '.join(names)} cannot run: {cause}")
        warnings.warn(f"Left out {', '.join(names)}: {cause}", stacklevel=1)
    return detectors


def _obstacle(detectors: Sequence[Detector], model: Classifier, folders: Folders) -> str | None:
    """Why one of them fails on a few images, if any does."""
    few = None
    if train := folders.train:
        # Neighbours share a class, so that the classes vary.
        starts = np.arange(_TRIAL_PAIRS) * len(train.files) // _TRIAL_PAIRS
        chosen = np.union1d(starts, (starts + 1) % len(train.files))
        labels = train.labels()
        few = [train.files[index] for index in chosen], None if labels is None else labels[chosen]
    elif any(detector.needs_training_data for detector in detectors):
        return "it needs --train"
    trials = []
    for detector in detectors:
        if not detector.needs_training_data:
            trials.append(detector.copy())
        elif detector.is_built_in:
            # Other settings, such as k, may ask for more images, and so may a user's own fit.
            kept = {key: v for key, v in vars(detector).items() if key in ("epsilon", "layers")}
            trials.append(type(detector)(**kept))
    try:
        if trials:
            fit_to_images(trials, model, few)
            Scorer(model, trials).score(folders.test.files[:2])
    except ValueError as error:
        for images in filter(None, [few, folders.test.files[:2]]):
            model.outputs(images)  # raises if the fault lies with an image or the network
        return str(error)
    return None


def sample_accuracy(model: Classifier, test: ImageSet) -> dict[str, str]:
    """Run a few test images. A low accuracy is how wrong weights or preprocessing show."""
    count = min(_TRIAL_IMAGES, len(test.files))
    chosen = np.arange(count) * len(test.files) // count
    logits = model.outputs([test.files[index] for index in chosen], test.name).logits
    labels = test.labels()
    if labels is None or len(labels.unique()) != logits.shape[1]:
        return {}
    right = int((logits.argmax(dim=1) == labels[chosen]).sum())
    return {"Accuracy": f"{right} of {count} test images, if the logits follow the folders' order"}


def write_results(
    result: Comparison,
    folders: Folders,
    options: argparse.Namespace,
    output: OutputFolder,
    facts: Mapping[str, str],
    cautions: Sequence[str],
) -> list[str]:
    """Write the detectors, the CSV files and the report. Returns the commands that deploy one."""
    from oodpaper.report.comparison_page import comparison_page  # it loads matplotlib

    test = folders.test
    summary = result.overall.merge(result.costs(test))
    tables = {
        "metrics": result.table,
        "differences": result.differences,
        "scores": _scores_by_file(result, folders),
        "tuning": result.tuning,
    }
    if folders.held_out:
        classes = [printable(class_folder(file, test.folder) or "") for file in test.files]
        tables["false_alarms"] = result.false_alarms(classes if all(classes) else None)
    with output.replacing() as draft:
        saved = {}
        for name, file in output.detector_files.items():
            try:
                result.detectors[name].save(draft(file))
                saved[name] = path_cell(str(file))
            except TypeError as error:  # a user's class with state that the format cannot hold
                warnings.warn(str(error), stacklevel=1)
        promises = [result.detectors[name].calibration for name in summary["detector"]]
        summary["threshold"] = [promise.threshold if promise else np.nan for promise in promises]
        summary["file"] = [saved.get(name, "") for name in summary["detector"]]
        for name, table in (tables | {"detectors": summary}).items():
            if table is not None:
                write_bytes(draft(output.path / f"{name}.csv"), as_csv(table))

        # Of the detectors that are level at the top, the smallest.
        usable = summary[summary["file"] != ""] if saved else summary
        usable = usable.set_index("detector")
        winner = str(usable["bytes"][leaders(usable["mean_auroc"])].fillna(np.inf).idxmin())
        commands = _commands(result.detectors[winner], saved[winner], options) if saved else []
        ood_files = {name: images.files for name, images in folders.ood.items()}
        deployment = summary, tables.get("false_alarms"), winner, commands
        page = comparison_page(result, test.files, ood_files, facts, cautions, *deployment)
        write_bytes(draft(output.path / "report.html"), page)
    return commands


def _scores_by_file(result: Comparison, folders: Folders) -> pd.DataFrame:
    """A corrupted image goes by its original's file. Wrong predictions get no second row."""
    parts = []
    for ood in ["", *(name for name in result.table["ood"].unique() if name != MISTAKES)]:
        columns = {
            "file": list(map(path_cell, folders.ood.get(ood, folders.test).files)),
            "ood": ood,
        }
        for name, inside in result.id_scores.items():
            column = f"{name} (detector)" if name in ("file", "ood") else name
            columns[column] = result.ood_scores[name].get(ood, inside)  # type: ignore[assignment]
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _commands(detector: Detector, file: str, options: argparse.Namespace) -> list[str]:
    given = ["--model", options.model]
    given += ["--weights", path_cell(str(options.weights))] if options.weights else []
    for word in map(str.strip, ",".join(options.detectors or []).split(",")):
        if word.endswith(f":{type(detector).__name__}") and word not in given:
            given += ["--detector-class", word]
    commands = [["score", file, "NEW_IMAGES", *given]]
    if not detector.epsilon and detector.model and not isinstance(detector.model.net, Foreign):
        commands.append(["onnx", file, *given, "--output", "detector.onnx"])
    return [shlex.join(["oodpaper", *command]) for command in commands]
