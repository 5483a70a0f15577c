"""The two toy datasets in the plane (Section 4.1, Algorithms 1-4): drawn, scored and plotted."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors import MSP, POD
from oodpaper.metrics.detection import auroc
from oodpaper.report import style
from oodpaper.report.names import detector_name
from oodpaper.report.published import published
from oodpaper.report.standings import as_printed
from oodpaper.system.checks import check_count, check_number

Point = tuple[float, float]
SCHEMES = [("min", "min"), ("min", "average"), ("average", "average")]  # Table E.2's (g_cls, g_ex)


@dataclass(frozen=True, eq=False)
class Toy:
    """Points are N x 2 arrays; labels are 0 or 1."""

    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray
    ood: np.ndarray


def cluster(rng: np.random.Generator, mean: Point, std: float | Point, count: int) -> np.ndarray:
    """Algorithm 1: points from an axis-aligned Gaussian."""
    check_count("count", count)
    return rng.normal(mean, std, size=(count, 2))


def ring(centre: Point, radius: float, count: int) -> np.ndarray:
    """Algorithm 2: points spaced evenly on a circle."""
    check_number("radius", radius)
    check_count("count", count)
    theta = 2 * np.pi * np.arange(1, count + 1) / count
    return np.asarray(centre) + radius * np.column_stack([np.cos(theta), np.sin(theta)])


def toy_1(seed: int = 0, *, ood_mean: Point = (6.5, 6.5), std: float = 0.5) -> Toy:
    """Algorithm 3: the OOD points lie far from the data, and further still from the boundary."""
    rng = np.random.default_rng(seed)
    classes = [cluster(rng, (-10, -10), std, 100), cluster(rng, (-2, -2), std, 100)]
    ood = cluster(rng, ood_mean, std, 40)
    return _split(rng, classes, ood, train_share=0.8)


def toy_2(
    seed: int = 0,
    *,
    outlier_mean: Point = (-0.8, -0.8),
    ood_mean: Point = (0.0, 0.0),
    radius: float = 2.5,
) -> Toy:
    """Algorithm 4: the OOD points lie near the boundary, beside a few ID outliers."""
    rng = np.random.default_rng(seed)
    outliers = cluster(rng, outlier_mean, 0.2, 6)
    classes = [np.concatenate([ring((-5, -5), radius, 9), outliers]), ring((8, 8), radius, 15)]
    ood = cluster(rng, ood_mean, 0.3, 10)
    # 7 train and 8 test points per class: the paper's 32.5% = 52/160 needs 16 test points.
    return _split(rng, classes, ood, train_share=0.5)


def _split(
    rng: np.random.Generator, classes: list[np.ndarray], ood: np.ndarray, train_share: float
) -> Toy:
    train, test = zip(
        *(np.split(rng.permutation(c), [int(train_share * len(c))]) for c in classes), strict=True
    )
    train_labels, test_labels = (np.repeat([0, 1], list(map(len, part))) for part in (train, test))
    return Toy(np.concatenate(train), train_labels, np.concatenate(test), test_labels, ood)


class ToyDetectors:
    """MSP on a logistic regression, and POD's schemes on the points themselves."""

    def __init__(self, toy: Toy, regularisation_c: float = 1.0) -> None:
        from sklearn.linear_model import LogisticRegression  # slow to import, and used only here

        self.toy = toy
        self.linear = LogisticRegression(C=regularisation_c).fit(toy.train, toy.train_labels)
        self.detectors: dict[str, MSP | POD] = {"msp": MSP()}
        for g_cls, g_ex in SCHEMES:
            # Every training point is a reference, and Table E.2 negates every distance.
            self.detectors[f"({g_cls}, {g_ex})"] = POD(len(toy.train), g_cls, g_ex, sign=-1)
        for detector in self.detectors.values():
            detector.fit_outputs(self._outputs(toy.train, torch.as_tensor(toy.train_labels)))

    def scores(self, points: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self._outputs(points)
        return {name: d.score_outputs(outputs).numpy() for name, d in self.detectors.items()}

    def aurocs(self) -> dict[str, float]:
        inside, outside = self.scores(self.toy.test), self.scores(self.toy.ood)
        return {name: auroc(inside[name], outside[name]) for name in self.detectors}

    def accuracies(self) -> dict[str, float]:
        outputs = self._outputs(self.toy.test)
        return {
            name: float(np.mean(detector.classify_outputs(outputs).numpy() == self.toy.test_labels))
            for name, detector in self.detectors.items()
        }

    def _outputs(self, points: np.ndarray, labels: torch.Tensor | None = None) -> Outputs:
        logit = points @ self.linear.coef_[0] + self.linear.intercept_[0]
        logits = np.column_stack([np.zeros_like(logit), logit])
        return Outputs(torch.as_tensor(points).double(), torch.as_tensor(logits), labels)


Drawers = Mapping[int, Callable[[int], Toy]]  # by the toy's number; each takes a seed


def drawers(
    toy_1_ood: Sequence[float],
    toy_1_std: float,
    toy_2_ood: Sequence[float],
    toy_2_outliers: Sequence[float],
    toy_2_radius: float,
) -> Drawers:
    """The toys with a notebook's geometry."""
    check_number("toy_1_std", toy_1_std)
    check_number("toy_2_radius", toy_2_radius)
    return {
        1: partial(toy_1, ood_mean=_point("toy_1_ood", toy_1_ood), std=toy_1_std),
        2: partial(
            toy_2,
            ood_mean=_point("toy_2_ood", toy_2_ood),
            outlier_mean=_point("toy_2_outliers", toy_2_outliers),
            radius=toy_2_radius,
        ),
    }


def auroc_rows(toys: Drawers, draws: int) -> pd.DataFrame:
    """Rows of `toy, seed, method, auroc`, for the seeds from 0 on."""
    check_count("draws", draws, maximum=10**6)
    with threadpool_limits(1):  # on a few points, threads only wait for one another
        found = [
            (number, seed, method, round(100 * value, 3))
            for seed in range(draws)
            for number, draw in toys.items()
            for method, value in ToyDetectors(draw(seed)).aurocs().items()
        ]
    return pd.DataFrame(found, columns=["toy", "seed", "method", "auroc"])


def spread_table(rows: pd.DataFrame, shown: Mapping[int, ToyDetectors], seed: int) -> pd.DataFrame:
    """The published AUROC, that of the draws `shown`, and the spread of the `auroc_rows`."""
    printed = published("toys").set_index(["toy", "method"])["auroc"].to_dict()
    lines = {
        (f"Toy {number}", detector_name(str(method))): {
            "Published": printed[number, method],
            f"Seed {seed}": 100 * shown[int(str(number))].aurocs()[str(method)],
            "Mean": auroc.mean(),
            "5th percentile": auroc.quantile(0.05),
            "95th percentile": auroc.quantile(0.95),
            "Draws as published (%)": 100 * (as_printed(auroc) == printed[number, method]).mean(),
        }
        for (number, method), auroc in rows.groupby(["toy", "method"], sort=False)["auroc"]
    }
    return pd.DataFrame(lines).T.rename_axis(["Toy", "Score"])


def toy_figure(fitted: ToyDetectors, titles: Mapping[str, str]) -> Figure:
    """Each titled method's score over the plane, under the toy's points."""
    toy, aurocs = fitted.toy, fitted.aurocs()
    x, y, grid = grid_around(np.concatenate([toy.train, toy.test, toy.ood]))
    figure, axes = style.subplots(1, len(titles), height=6.7 / len(titles) + 1, sharey=True)
    for (method, title), axis in zip(titles.items(), axes, strict=True):
        shade(axis, x, y, fitted.scores(grid)[method], method)
        entries = mark_toy(axis, toy)
        axis.set_title(f"{title}\nAUROC {aurocs[method]:.1%}")
    style.legend(figure, entries)
    return figure


def grid_around(points: np.ndarray, aspect: float = 1) -> tuple[np.ndarray, ...]:
    """A mesh's x and y, and the same as N x 2 points."""
    centre = (points.max(axis=0) + points.min(axis=0)) / 2
    reach = 0.6 * max(np.ptp(points, axis=0) / [aspect, 1]) * np.array([aspect, 1])
    x, y = np.meshgrid(*np.linspace(centre - reach, centre + reach, 160).T)
    return x, y, np.column_stack([x.ravel(), y.ravel()])


def shade(axis: Axes, x: np.ndarray, y: np.ndarray, scores: np.ndarray, method: str) -> None:
    """Only the order of scores matters, so each step of the shade covers an equal area."""
    order = pd.Series(scores).rank(pct=True).to_numpy().reshape(x.shape)
    tints = [style.tint(style.colour(method), strength) for strength in np.linspace(0.03, 0.8, 12)]
    axis.contourf(x, y, order, levels=np.linspace(0, 1, 13), colors=tints)
    axis.set_aspect("equal")
    axis.spines[:].set_visible(True)
    axis.grid(False)


def mark_classes(axis: Axes, points: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Returns the entries of a legend."""
    entries = {}
    for n in np.unique(labels):
        look: Any = {"color": style.INK, "mfc": "white", "mew": 0.7, "marker": "o^s"[n], "ms": 4.5}
        axis.plot(*points[labels == n].T, linestyle="none", **look)
        entries[f"ID class {n + 1}"] = look
    return entries


def mark_toy(axis: Axes, toy: Toy) -> dict[str, Any]:
    labels = np.concatenate([toy.train_labels, toy.test_labels])
    entries = mark_classes(axis, np.concatenate([toy.train, toy.test]), labels)
    entries["OOD"] = {"marker": "x", "color": style.OOD_COLOUR, "markeredgewidth": 1.4}
    axis.plot(*toy.ood.T, linestyle="none", **entries["OOD"])
    return entries


def _point(name: str, value: Sequence[float]) -> Point:
    if len(value) != 2 or not all(type(v) in (int, float) and math.isfinite(v) for v in value):
        raise ValueError(f"{name} must be two numbers, such as [1,-2]; got {value!r}")
    return value[0], value[1]
