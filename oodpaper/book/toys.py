"""Data in the plane, for the several pages that draw or score the paper's toys."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from oodpaper.base.checks import check_count, check_number
from oodpaper.methods.toys import Point, Toy, ToyDetectors, toy_1, toy_2
from oodpaper.report import style
from oodpaper.report.names import detector_name
from oodpaper.report.published import published
from oodpaper.report.standings import as_printed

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
