"""Running a comparison: detectors, or grids of them, on one model and any number of OOD sets."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Number

import pandas as pd
import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs, check_same_widths
from oodpaper.classifier.wrapper import Classifier
from oodpaper.comparison.result import Comparison, metrics_table
from oodpaper.comparison.stand_ins import MISTAKES, corrupted_sets, right_predictions
from oodpaper.datasets.image_set import Images, ImageSet, warn_of_other_sizes
from oodpaper.detectors.base import Detector
from oodpaper.metrics.detection import auroc, fnr_at_95
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer, check_model, open_input
from oodpaper.scoring.serving import Label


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
    grids = _grids(detectors, validation)
    if ood is not None and (not isinstance(ood, Mapping) or not ood):
        raise ValueError("ood must be a dict with one or more named entries")
    # Opened first, so that a mistyped folder is refused before the long pass over `train`.
    given = {"test": test} | {f"ood[{name!r}]": images for name, images in (ood or {}).items()}
    sets = {name: open_input(model, images, name) for name, images in given.items()}
    tuned_on = [open_input(model, s, f"validation[{i}]") for i, s in enumerate(validation or ())]
    if tuned_on:
        check_unseen(tuned_on, sets)
    sets |= {f"validation[{index}]": images for index, images in enumerate(tuned_on)}
    check_same_widths({name: s.widths() for name, s in sets.items() if isinstance(s, Outputs)})
    pictures = [images for images in sets.values() if isinstance(images, ImageSet)]
    for images in pictures:
        images.check_headers()
    test = sets["test"]
    outliers = {name: sets[f"ood[{name!r}]"] for name in ood} if ood else corrupted_sets(test)

    members = [detector for grid in grids.values() for _, detector in grid]
    if train is not None and any(detector.needs_training_data for detector in members):
        train = open_input(model, train, "train")
    fit_to_images(members, model, train)
    fitted, tuning = {name: grid[0][1] for name, grid in grids.items()}, None
    if choices := {name: grid for name, grid in grids.items() if len(grid) > 1}:
        tuning = tune(model, choices, tuned_on)
        for name, rows in tuning.groupby("detector", sort=False):
            fitted[name] = choices[name][rows["chosen"].argmax()][1]  # type: ignore[index]

    predictor, scorer = _Predictor(), Scorer(model, list(fitted.values()))
    *inside, predicted = Scorer(model, [*fitted.values(), predictor]).score(test, "test", True)
    # Read now: a DataLoader may shuffle anew at each pass.
    labels = None if ood else test.labels if isinstance(test, Outputs) else test.labels()
    by_set = {n: scorer.score(s, f"ood[{n!r}]", progress=True) for n, s in outliers.items()}
    warn_of_other_sizes([*pictures, train] if isinstance(train, ImageSet) else pictures)
    is_right = None
    if ood is None:
        if (is_right := right_predictions(labels, predicted, predictor.classes)) is not None:
            by_set[MISTAKES] = [scores[~is_right] for scores in inside]  # type: ignore[assignment]
        elif not by_set:
            raise ValueError("nothing can stand in for OOD images: pass `ood`, or test as images")
    id_scores = dict(zip(fitted, inside, strict=True))
    ood_scores = {
        detector: {name: scores[row] for name, scores in by_set.items()}
        for row, detector in enumerate(fitted)
    }
    table = metrics_table(id_scores, ood_scores, is_right, tuning)
    found = tuning, ood is None, predicted.astype(int), is_right
    return Comparison(table, fitted, id_scores, ood_scores, *found)


class _Predictor(Label):
    """Also notes the number of classes, and bears with `Outputs` that have no logits."""

    classes = 0

    def score_outputs(self, batch: Outputs) -> Tensor:
        width = batch.widths().get("logits", 0)
        self.classes = 2 if width == 1 else width
        return super().score_outputs(batch) if width else torch.zeros(len(batch))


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


_DUPLICATES = 0.05  # of the smaller set; real collections do hold a few images twice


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


def check_unseen(
    validation: Sequence[ImageSet | Outputs], measured: Mapping[str, ImageSet | Outputs]
) -> None:
    """By content, so that a slice or a copy of a test set is noticed too."""
    tuned_on = _hashes(validation[0]) | _hashes(validation[1])
    for name, images in measured.items():
        hashes = _hashes(images)
        if (shared := len(hashes & tuned_on)) > _DUPLICATES * min(len(hashes), len(tuned_on)):
            raise ValueError(
                f"{shared} validation images are also in {name}, so tuning on them would flatter "
                "its result; give validation its own images"
            )


def tune(
    model: Classifier | None,
    grids: Mapping[str, Sequence[tuple[str, Detector]]],
    validation: Sequence[ImageSet | Outputs],
) -> pd.DataFrame:
    """A row per named setting. The best AUROC is chosen; FNR@95 breaks a tie, and then order."""
    scorer = Scorer(model, [detector for grid in grids.values() for _, detector in grid])
    sides = [scorer.score(s, f"validation[{i}]", progress=True) for i, s in enumerate(validation)]
    names = [(name, setting) for name, grid in grids.items() for setting, _ in grid]
    rows = pd.DataFrame(names, columns=["detector", "setting"])
    rows = rows.assign(auroc=list(map(auroc, *sides)), fnr95=list(map(fnr_at_95, *sides)))
    ranked = rows.sort_values(["auroc", "fnr95"], ascending=[False, True])
    return rows.assign(chosen=~ranked["detector"].duplicated())


def _hashes(images: ImageSet | Outputs) -> set[int]:
    if isinstance(images, Outputs):
        batches = [next(iter(images.known().values()))]
    else:
        batches = [] if images.is_read_once else images.batches(16)  # type: ignore[assignment]
    return {hash(row.tobytes()) for batch in batches for row in batch.float().cpu().numpy()}
