"""The figures of the sweeps, from the rows of `sweeps.on_axes`."""

from collections.abc import Callable
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oodpaper.report import style, sweeps
from oodpaper.report.names import dataset_name
from oodpaper.report.tables import NOT_RUN

_UNITS = {"fraction": "Share of the data", "width": "Channels of the first stage"}


def sweep_curves(rows: pd.DataFrame) -> Figure:
    """The mean AUROC over the OOD sets, in a band from the worst seed to the best."""

    def draw(axis: Axes, part: pd.DataFrame) -> None:
        for method, own in part.groupby("method", sort=False):
            _curve(axis, own.pivot_table("auroc", "value", "seed"), style.point_style(str(method)))

    figure = _panel_per_axis(rows, draw, "AUROC (%)")
    style.detector_legend(figure, rows["method"].unique())
    return figure


def gap_curves(rows: pd.DataFrame) -> Figure:
    """The gap between the families on each OOD set, in a band as for `sweep_curves`."""
    looks = dict(zip(rows["ood"].unique(), cycle(style.DATASET_LOOKS)))

    def draw(axis: Axes, part: pd.DataFrame) -> None:
        axis.axhline(0, color=style.INK, linewidth=1)
        for ood, own in sweeps.family_gaps(part, "seed").rename("gap").reset_index().groupby("ood"):
            _curve(axis, own.pivot_table("gap", "value", "seed"), looks[ood])

    figure = _panel_per_axis(rows, draw, "Distance minus softmax (AUROC points)")
    style.legend(figure, {dataset_name(ood): look for ood, look in looks.items()})
    return figure


def accuracy_scatter(rows: pd.DataFrame) -> Figure:
    """A mark for each network and method, and the lines of `sweeps.spread_at_equal_accuracy`."""
    by_ood = sweeps.with_accuracy(rows).groupby("ood", sort=False)
    lines = ceil(len(by_ood) / 2)
    figure, axes = style.subplots(lines, 2, height=0.8 + 2.3 * lines, sharey=True)
    for axis, (ood, part) in zip(axes, by_ood, strict=False):
        for method, own in part.sort_values("accuracy").groupby("method"):
            look = style.point_style(str(method))
            axis.plot(own["accuracy"], own["auroc"], ls="none", markersize=3.5, alpha=0.8, **look)
            axis.plot(own["accuracy"], sweeps.fitted_line(own), color=look["color"], linewidth=1)
        axis.set_title(dataset_name(str(ood)))
    for axis in axes[len(by_ood) :]:
        axis.remove()
    figure.supxlabel("ID accuracy (%)", size="medium")
    figure.supylabel("AUROC (%)", size="medium")
    style.detector_legend(figure, rows["method"].unique())
    return figure


def _panel_per_axis(
    rows: pd.DataFrame, draw: Callable[[Axes, pd.DataFrame], None], quantity: str
) -> Figure:
    figure, axes = style.subplots(2, 2, height=5.4, sharey=True)
    for axis, (name, title) in zip(axes, sweeps.AXES.items(), strict=True):
        part = rows[rows["axis"] == name]
        axis.set(title=title, xlabel=_UNITS.get(name, "Epochs"))
        if part.empty:
            axis.text(0.5, 0.5, NOT_RUN, ha="center", color=style.GREY, transform=axis.transAxes)
            axis.set_xticks([])
            continue
        draw(axis, part)
        values = np.sort(part["value"].unique())
        axis.set_xscale("log")
        axis.set_xticks(values, [f"{value:g}" for value in values])
        axis.minorticks_off()
    figure.supylabel(quantity, size="medium")
    return figure


def _curve(axis: Axes, by_seed: pd.DataFrame, look: dict[str, Any]) -> None:
    axis.plot(by_seed.mean(axis=1), **look)
    band = by_seed.min(axis=1), by_seed.max(axis=1)
    axis.fill_between(by_seed.index, *band, color=look["color"], alpha=0.18, lw=0)
