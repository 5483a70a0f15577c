"""What the second part of the book keeps of a network's per-image scores and features.

Runs are not committed, so each analysis leaves enough in its rows to combine seeds without them.
Random choices use `RandomState`, whose stream NumPy never changes: every seed, on any machine,
gets the same folds and draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from oodpaper.detectors import Detector
from oodpaper.metrics.intervals import placements
from oodpaper.study.experiments import Analysis, Metrics, Row, Scores, percent
from oodpaper.system.checks import check_count

FOLDS = 20


@dataclass(frozen=True)
class FoldMetrics(Metrics):
    """`Metrics`, and how far each of 20 fixed folds of the test images moves the AUROC.

    Column `fold_k` is the mean DeLong placement of the ID images of fold k plus that of its OOD
    images, each less the AUROC, in points. The columns are close to independent, so the variance
    of their mean is the AUROC's. That holds too for a difference of detectors or a mean of seeds.
    """

    table: ClassVar[str] = "folds"

    def rows(self, scores: Scores, ood: str, detectors: Sequence[Detector]) -> list[Row]:
        (detector,), (metrics,) = detectors, super().rows(scores, ood, detectors)
        shifts = fold_shifts(scores.of(detector, scores.recipe.dataset), scores.of(detector, ood))
        return [metrics | {f"fold_{k}": round(100 * float(v), 2) + 0 for k, v in enumerate(shifts)}]


def fold_shifts(id_scores: np.ndarray, ood_scores: np.ndarray) -> np.ndarray:
    shifts = np.zeros(FOLDS)
    for values in placements(id_scores, ood_scores):
        fold = np.random.RandomState(len(values)).permutation(len(values)) % FOLDS
        shifts += np.bincount(fold, values - values.mean(), FOLDS) * FOLDS / len(values)
    return shifts


@dataclass(frozen=True)
class HeldOutTuning(Analysis):
    """Choose among a method's settings on a few OOD images, and measure on the others.

    A draw tunes on that many OOD images against one half of the ID test set, and is measured on
    the remaining OOD images against the other half. The halves swap from draw to draw. A row
    gives the mean `auroc` of the draws, their 5th and 95th percentiles, and the mean `oracle`:
    the AUROC of the setting that is best on the measured images themselves.

    Args:
        images: The numbers of OOD images to tune on. One above half of a set has no row.
        draws: How often each is drawn.
    """

    table: ClassVar[str] = "held_out"
    images: tuple[int, ...] = (10, 100, 1000)
    draws: int = 200

    def __post_init__(self) -> None:
        if not isinstance(self.images, list | tuple) or not self.images:
            raise ValueError(f"images must be a list of one or more counts; got {self.images!r}")
        for count in self.images:
            check_count("each entry of images", count)
        check_count("draws", self.draws, minimum=2, maximum=10**6)
        object.__setattr__(self, "images", tuple(sorted(set(self.images))))

    def groups(self, methods: Mapping[str, list[Detector]]) -> list[tuple[str, list[Detector]]]:
        return list(methods.items())

    def rows(self, scores: Scores, ood: str, detectors: Sequence[Detector]) -> list[Row]:
        inside, outside = (
            np.stack([scores.of(detector, name) for detector in detectors])
            for name in (scores.recipe.dataset, ood)
        )
        if self.images[0] > outside.shape[1] / 2:
            raise ValueError(
                f"images={list(self.images)} leaves too few of the {outside.shape[1]} images of "
                f"{ood} to measure on; tune on half of them at most"
            )
        return self.tune(inside, outside)

    def tune(self, inside: np.ndarray, outside: np.ndarray) -> list[Row]:
        """From settings x images arrays of scores."""
        half = np.random.RandomState(0).permutation(inside.shape[1]) % 2
        # Halves x settings x OOD images. The mean over any of the images is their AUROC.
        placed = np.array(
            [
                [placements(a[half == side], b)[1] for a, b in zip(inside, outside, strict=True)]
                for side in (0, 1)
            ]
        )
        total, totals, rows = outside.shape[1], placed.sum(axis=2), []
        for count in (count for count in self.images if count <= total / 2):
            rng, chosen, oracle = np.random.RandomState(count), [], []
            for draw in range(self.draws):
                tuning, measuring = draw % 2, 1 - draw % 2
                drawn = placed[:, :, rng.permutation(total)[:count]].sum(axis=2)
                on_the_rest = (totals[measuring] - drawn[measuring]) / (total - count)
                chosen.append(on_the_rest[drawn[tuning].argmax()])  # the first wins a tie
                oracle.append(on_the_rest.max())
            rows.append(
                {
                    "images": count,
                    "auroc": percent(np.mean(chosen).item()),
                    "auroc_p5": percent(np.percentile(chosen, 5).item()),
                    "auroc_p95": percent(np.percentile(chosen, 95).item()),
                    "oracle": percent(np.mean(oracle).item()),
                }
            )
        return rows


@dataclass(frozen=True)
class FeatureStatistics(Analysis):
    """The geometry of a network's features. It takes no detectors.

    Of the training features: `scatter_ratio` (within over between classes, as traces), the mean
    `norm` and its coefficient of variation `norm_spread`, `samples_per_dimension`, the
    `effective_dimension` (participation ratio of the within-class covariance) and
    `train_accuracy`. Of the ID test features: `test_norm`. Of the OOD features: `ood_norm`.
    """

    table: ClassVar[str] = "features"

    def groups(self, methods: Mapping[str, list[Detector]]) -> list[tuple[str, list[Detector]]]:
        return [("features", [])]

    def rows(self, scores: Scores, ood: str, detectors: Sequence[Detector]) -> list[Row]:
        train = scores.training_outputs
        features, labels = train.features, train.labels
        assert labels is not None
        means = torch.stack([features[labels == c].mean(dim=0) for c in labels.unique()])[labels]
        within = (features - means).T @ (features - means) / len(train)
        between = (means - features.mean(dim=0)).square().sum(dim=1).mean()
        norms = features.norm(dim=1)
        statistics = {
            "classes": train.logits.shape[1],
            "dimensions": features.shape[1],
            "samples_per_dimension": len(train) / features.shape[1],
            "scatter_ratio": within.trace() / between,
            "effective_dimension": within.trace().square() / within.square().sum(),
            "norm": norms.mean(),
            "norm_spread": norms.std() / norms.mean(),
            "train_accuracy": 100 * (train.logits.argmax(dim=1) == labels).double().mean(),
            "test_norm": scores.outputs(scores.recipe.dataset).features.norm(dim=1).mean(),
            "ood_norm": scores.outputs(ood).features.norm(dim=1).mean(),
        }
        return [{name: float(f"{float(value):.5g}") for name, value in statistics.items()}]  # type: ignore[arg-type]
