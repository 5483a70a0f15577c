"""The folders and detectors of `oodpaper compare`, checked before the long passes."""

import argparse
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from oodpaper.classifier.classes import classified_rightly
from oodpaper.classifier.preprocessing import check_preprocessing
from oodpaper.classifier.wrapper import Classifier
from oodpaper.cli.detector_names import USUAL, detectors_from
from oodpaper.datasets.image_set import ImageSet
from oodpaper.detectors import Detector
from oodpaper.report.spreadsheets import printable
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer
from oodpaper.scoring.seen import Seen, check_unseen
from oodpaper.system.storage import file_hash

_TRIAL_IMAGES, _TRIAL_PAIRS = 100, 8
_FEWEST_TO_CHOOSE = 10


@dataclass(frozen=True)
class Folders:
    train: ImageSet | None
    test: ImageSet
    held_out: ImageSet | None
    ood: dict[str, ImageSet]
    validation: list[ImageSet]

    @staticmethod
    def open(model: Classifier, options: argparse.Namespace) -> "Folders":
        """An OOD set is named after its folder, or by its whole path if that is not enough.

        A model with no `size` gets that of the training images.
        """
        if train := options.train and model.open(options.train, "--train"):
            check_preprocessing(model, train)
            if model.form.size is None:
                *_, (_, pixels) = model.batches(train.sample(_TRIAL_IMAGES), progress=False)
                model.form = model.bound(pixels.shape[1:]).form
        paths = list(dict.fromkeys(options.ood or []))
        names = [printable(path.absolute().name) for path in paths]
        names = [
            n if names.count(n) == 1 else printable(p) for n, p in zip(names, paths, strict=True)
        ]
        folders = Folders(
            train and model.open(train, "--train"),
            model.open(options.test, "--test"),
            options.calibrate and model.open(options.calibrate, "--calibrate"),
            {n: model.open(p, f"--ood {n}") for n, p in zip(names, paths, strict=True)},
            [model.open(p, f"--validation {printable(p)}") for p in options.validation or []],
        )
        folders._check_apart()
        if folders.train:
            for images in filter(None, [folders.test, folders.held_out, *folders.validation[:1]]):
                _check_no_copies(folders.train, images)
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

    def split_shared(self, needed: int, is_choosing: bool) -> np.ndarray:
        """Images that choose a setting or a detector would break the promise of its threshold.

        So the calibration gives up half of those that it shares, but keeps the `needed` number.
        Returns which test images it does not keep.
        """
        assert self.held_out
        choosers = [*self.validation[:1], *[self.test] * is_choosing]
        digests = {f: file_hash(Path(f)) for s in [self.held_out, *choosers] for f in s.files}
        own = {digests[file] for file in self.held_out.files}
        shared = sorted(own & {digests[file] for s in choosers for file in s.files})  # shuffled so
        own -= set(shared[max(needed - len(own) + len(shared), len(shared) // 2) :])
        self.held_out.keep_files([file for file in self.held_out.files if digests[file] in own])
        for tuned_on in self.validation[:1]:
            rest = [file for file in tuned_on.files if digests[file] not in own]
            if len(rest) < min(_FEWEST_TO_CHOOSE, len(tuned_on.files)):
                raise ValueError(
                    f"--calibrate and --validation share too few images to split: the threshold "
                    f"takes {needed}, and tuning {_FEWEST_TO_CHOOSE} more"
                )
            tuned_on.keep_files(rest)
        return np.array([digests.get(file) not in own for file in self.test.files])


def _check_no_copies(train: ImageSet, held_out: ImageSet) -> None:
    """By their bytes. Copies in another format show later, by their pixels."""
    sizes = {Path(file).stat().st_size for file in held_out.files}
    alike = [file for file in train.files if Path(file).stat().st_size in sizes]
    ours, theirs = (
        torch.tensor([int(file_hash(Path(f))[:14], 16) for f in files], dtype=torch.long)
        for files in (alike, held_out.files)
    )
    check_unseen({"training": Seen(ours)}, theirs, held_out.name)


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
            Scorer(fit_to_images(trials, model, few), trials).score(folders.test.files[:2])
    except ValueError as error:
        for images in filter(None, [few, folders.test.files[:2]]):
            model.outputs(images)  # raises if the fault lies with an image or the network
        return str(error)
    return None


def sample_accuracy(model: Classifier, test: ImageSet) -> dict[str, str]:
    """Run a few test images. A low accuracy is how wrong weights show."""
    sample = test.sample(_TRIAL_IMAGES)
    if sample.labels() is None or "logits" not in (outputs := model.outputs(sample)).known():
        return {}
    right = classified_rightly(
        outputs, outputs.predicted().numpy(), outputs.widths(), model.classes
    )
    return {} if right is None else {"Accuracy": f"{right.sum()} of {len(right)} test images"}
