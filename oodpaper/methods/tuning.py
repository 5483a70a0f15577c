"""Choosing one setting from each grid, on images that the comparison does not measure."""

from collections.abc import Mapping, Sequence
from numbers import Number

import pandas as pd

from oodpaper.base.classifier import Classifier
from oodpaper.base.images import ImageSet
from oodpaper.base.metrics import auroc, fnr_at_95
from oodpaper.base.outputs import Outputs
from oodpaper.methods.detectors.base import Detector
from oodpaper.methods.scoring import Scorer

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
