"""Running a comparison: detectors, or grids of them, on one model and any number of OOD sets."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Number

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from oodpaper.classifier.basis import Basis, check_same_basis
from oodpaper.classifier.outputs import Outputs, checksums
from oodpaper.classifier.preprocessing import check_preprocessing
from oodpaper.classifier.wrapper import Classifier
from oodpaper.comparison.result import Comparison, metrics_table
from oodpaper.comparison.stand_ins import MISTAKES, corrupted_sets, right_predictions
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.detectors.base import Detector
from oodpaper.metrics.detection import auroc, fnr_at_95
from oodpaper.scoring.fitted_to import FittedTo
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer, check_model, open_input
from oodpaper.scoring.seen import Seen, check_unseen
from oodpaper.scoring.serving import Checksum, Label

_EARLY = 32  # images of a set, that are read before the long passes


def compare(
    model: Classifier | None,
    detectors: Mapping[str, Detector | Sequence[Detector]],
    *,
    train: Images | Outputs | None = None,
    test: Images | Outputs,
    ood: Mapping[str, Images | Outputs] | None = None,
    validation: tuple[Images | Outputs, Images | Outputs] | None = None,
) -> Comparison:
    """Fit copies of the detectors and measure each against each OOD set, in shared passes.

    Args:
        model: The classifier that every detector reads, or None if every set is `Outputs`.
        detectors: The detectors, by the names to show. A list under one name is a grid.
        train: Labelled ID images, for the detectors that learn.
        test: Held-out ID images.
        ood: Sets of OOD images, by name. Without them, corrupted test images and the network's
            wrong predictions stand in.
        validation: `(id_images, ood_images)`, apart from all of the above. Each grid's setting is
            chosen on these, and only that setting is measured.
    """
    check_model(model)
    if model:
        model.refresh()
    grids = _grids(detectors, validation)
    if ood is not None and (not isinstance(ood, Mapping) or not ood):
        raise ValueError("ood must be a dict with one or more named entries")
    # Opened first, so that a mistyped folder is refused before the long pass over `train`.
    given = {"test": test} | {f"ood[{name!r}]": images for name, images in (ood or {}).items()}
    sets = {name: open_input(model, images, name) for name, images in given.items()}
    tuned_on = [open_input(model, s, f"validation[{i}]") for i, s in enumerate(validation or ())]
    sets |= {f"validation[{index}]": images for index, images in enumerate(tuned_on)}
    check_same_basis({name: s.basis() for name, s in sets.items() if isinstance(s, Outputs)})
    test = sets["test"]
    outliers = {name: sets[f"ood[{name!r}]"] for name in ood} if ood else corrupted_sets(test)
    members = [detector for grid in grids.values() for _, detector in grid]
    if train is not None and (model or isinstance(train, Outputs)):
        train = open_input(model, train, "train")
    _check_early(model, members, train, sets)
    if any(len(grid) > 1 for grid in grids.values()):
        measured = [sets[name] for name in given]
        _check_samples_differ("validation", tuned_on, measured)

    model = fit_to_images(members, model, train)
    for images in sets.values():
        if model and isinstance(images, ImageSet):  # with no size to scale to, all must have one
            list(model.batches(model.open(images, images.name).sample(1), progress=False))
    fitted, tuning = {name: grid[0][1] for name, grid in grids.items()}, None
    fitted_to, tuned = members[0].fitted_to, {}
    if choices := {name: grid for name, grid in grids.items() if len(grid) > 1}:
        tuning, found = tune(model, choices, tuned_on)
        check_unseen(fitted_to.seen, found[0], "validation[0]")
        tuned = {"validation": Seen(torch.cat(found))}
        for name, grid in choices.items():
            fitted[name] = grid[tuning["chosen"][tuning["detector"] == name].argmax()][1]
            fitted[name].fitted_to = replace(fitted_to, seen=fitted_to.seen | tuned)

    def measure(images: ImageSet | Outputs, name: str, seen: dict[str, Seen]) -> list[np.ndarray]:
        riders = [Label(members[0]), *([Checksum()] if seen else [])]
        scores = list(Scorer(model, [*fitted.values(), *riders]).score(images, name, True))
        if seen:
            check_unseen(seen, torch.from_numpy(scores.pop()).long(), name)
        return scores

    *inside, predicted = measure(test, "test", fitted_to.seen | tuned)
    fitted_to.check_classes(test, "test")
    by_set = {n: measure(s, f"ood[{n!r}]", tuned)[:-1] for n, s in outliers.items()}
    predicted, is_right = predicted.astype(int), None
    if ood is None:
        widths = test.widths() if isinstance(test, Outputs) else {}
        widths = widths or (model.basis(model.last_shape).widths if model else {})
        if (is_right := right_predictions(test, predicted, widths, fitted_to.classes)) is not None:
            by_set[MISTAKES] = [scores[~is_right] for scores in inside]
        elif not by_set:
            raise ValueError("nothing can stand in for OOD images: pass `ood`, or test as images")
    id_scores = dict(zip(fitted, inside, strict=True))
    ood_scores = {
        detector: {name: scores[row] for name, scores in by_set.items()}
        for row, detector in enumerate(fitted)
    }
    table = metrics_table(id_scores, ood_scores, is_right, tuning)
    return Comparison(
        table, fitted, id_scores, ood_scores, tuning, ood is None, predicted, is_right
    )


def _check_early(
    model: Classifier | None,
    detectors: Sequence[Detector],
    train: Images | Outputs | None,
    sets: Mapping[str, ImageSet | Outputs],
) -> None:
    """What shows in files' headers, in the labels, or in a few images of each set."""
    pictures, test = [s for s in sets.values() if isinstance(s, ImageSet)], sets["test"]
    for images in pictures:
        images.check_headers()
    has_labels = isinstance(train, ImageSet) and train.may_have_labels
    if model and isinstance(test, ImageSet) and not has_labels:
        first = next(train.sample(1).batches(1)) if isinstance(train, ImageSet) else None
        check_preprocessing(model if first is None else model.bound(first.shape[1:]), test)
    if not isinstance(train, ImageSet):
        return
    if (names := train.class_names()) and any(d.needs_training_data for d in detectors):
        at_best = Basis({"logits": len(names)})  # the fit will show whether it has more classes
        FittedTo(at_best, learnt=list(names.values())).check_classes(test, "test")
    _check_samples_differ("training", [train], [test])


def _check_samples_differ(
    role: str, used: Sequence[ImageSet | Outputs], measured: Sequence[ImageSet | Outputs]
) -> None:
    """A set that is given twice shows in a few of its images. A part shows only in its pass."""
    seen, found = (
        {
            images.name: torch.cat(list(map(checksums, images.sample(_EARLY).batches(1))))
            for images in sets
            if isinstance(images, ImageSet)
        }
        for sets in (used, measured)
    )
    for ours, (name, theirs) in product(seen.values(), found.items()):
        check_unseen({role: Seen(ours)}, theirs, name)


def _grids(
    detectors: Mapping[str, Detector | Sequence[Detector]], validation: object
) -> dict[str, list[tuple[str, Detector]]]:
    """Under each name, one or more copies, each with the name of its setting."""
    if not isinstance(detectors, Mapping) or not detectors:
        raise ValueError("detectors must be a dict with one or more named entries")
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise ValueError("validation must be the pair (id_images, ood_images)")
    grids = {}
    for name, given in detectors.items():
        grid: list = list(given) if isinstance(given, list | tuple) else [given]
        if not grid or not all(isinstance(detector, Detector) for detector in grid):
            raise TypeError(
                f"detectors[{name!r}] must be a Detector, like MSP(), or a list; got {given}"
            )
        if len(grid) > 1 and validation is None:
            raise ValueError(
                f"{name} is a grid of {len(grid)} settings, and choosing one on the test images "
                "would flatter it. Give it other images to choose on: validation=(id_images, "
                "ood_images), or --validation ID OOD on the command line."
            )
        grids[name] = list(zip(setting_names(grid), [d.copy() for d in grid], strict=True))
    if validation is not None and all(len(grid) == 1 for grid in grids.values()):
        warnings.warn("The validation images are not used: no detector is a grid.", stacklevel=3)
    return grids


def setting_names(grid: Sequence[Detector]) -> list[str]:
    """What sets each apart from the others, such as `k=10`, or else its place in the list."""
    plain = Number | str | list | tuple | None
    states = [
        {"class": type(detector).__name__}
        | {key: str(v) for key, v in vars(detector).items() if isinstance(v, plain)}
        for detector in grid
    ]
    return [
        ", ".join(f"{k}={v}" for k, v in state.items() if any(s.get(k) != v for s in states))
        or f"number {number}"
        for number, state in enumerate(states, 1)
    ]


def tune(
    model: Classifier | None,
    grids: Mapping[str, Sequence[tuple[str, Detector]]],
    validation: Sequence[ImageSet | Outputs],
) -> tuple[pd.DataFrame, list[Tensor]]:
    """A row per named setting, and the checksums of each side's images.

    The best AUROC is chosen; FNR@95 breaks a tie, and then order.
    """
    scorer = Scorer(model, [*(d for grid in grids.values() for _, d in grid), Checksum()])
    sides = [scorer.score(s, f"validation[{i}]", progress=True) for i, s in enumerate(validation)]
    found, sides = [torch.from_numpy(s[-1]).long() for s in sides], [s[:-1] for s in sides]
    names = [(name, setting) for name, grid in grids.items() for setting, _ in grid]
    rows = pd.DataFrame(names, columns=["detector", "setting"])
    rows = rows.assign(auroc=list(map(auroc, *sides)), fnr95=list(map(fnr_at_95, *sides)))
    ranked = rows.sort_values(["auroc", "fnr95"], ascending=[False, True])
    return rows.assign(chosen=~ranked["detector"].duplicated()), found
