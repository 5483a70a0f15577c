"""The figures of the book's second part."""

from collections.abc import Collection, Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from oodpaper.report import regret, style
from oodpaper.report.honest_tuning import ORACLE
from oodpaper.report.names import dataset_name, detector_name, pair_name, regime_name
from oodpaper.report.predictors import STATISTICS
from oodpaper.report.trial import COMBINED

_WIN, _LOSS = "#0072B2", "#D55E00"


def verdict_bars(compared: pd.DataFrame) -> Figure:
    """For each match-up, the pairs that each side wins, and how surely."""
    kinds = {
        2: ("Left wins", _WIN),
        1: ("Left, on these networks", style.tint(_WIN, 0.4)),
        0: ("Undecided", "#e4e4e4"),
        -1: ("Right, on these networks", style.tint(_LOSS, 0.4)),
        -2: ("Right wins", _LOSS),
    }
    compared = compared.assign(
        kind=(2 * compared["seeds"]).where(compared["seeds"] != 0, compared["images"])
    )
    regimes = compared.groupby("regime", sort=False)
    figure, axes = style.subplots(len(regimes), height=0.9 + 2.1 * len(regimes), sharex=True)
    for axis, (regime, part) in zip(axes, regimes, strict=True):
        match_ups = part.groupby(["first", "second"], sort=False)["kind"]
        for y, (_, found) in enumerate(match_ups):
            left = 0
            for kind, (_, shade) in kinds.items():
                if count := int((found == kind).sum()):
                    axis.barh(y, count, 0.8, left, color=shade)
                    ink = style.ink_on(shade)
                    axis.text(left + count / 2, y, count, ha="center", va="center", color=ink)
                left += count
        sides = match_ups.size().index.to_frame().map(detector_name)
        axis.set_yticks(range(len(sides)), sides["first"])
        right = axis.secondary_yaxis("right")
        right.set_yticks(range(len(sides)), sides["second"])
        for frame in (axis, right):
            frame.spines[:].set_visible(False)
            frame.tick_params(length=0)
        axis.set(title=regime_name(str(regime)), xlim=(0, left), xticks=[])
        axis.grid(False)
        axis.invert_yaxis()
    axes[-1].set_xlabel("Pairs")
    square = {"marker": "s", "markersize": 10}
    entries = {kinds[k][0]: square | {"color": kinds[k][1]} for k in (2, 1, -2, -1, 0)}
    style.legend(figure, entries, columns=3)
    return figure


def rank_intervals(panels: Mapping[str, pd.DataFrame]) -> Figure:
    """Tables of `mean_ranks` for the same methods, side by side."""
    order = list(pd.concat(panels.values()).groupby("method")["rank"].mean().sort_values().index)
    figure, axes = style.subplots(1, len(panels), height=1 + 0.27 * len(order), sharey=True)
    for axis, (title, ranks) in zip(axes, panels.items(), strict=True):
        for y, method in enumerate(order):
            rank, low, high = ranks.loc[method, ["rank", "low", "high"]]
            axis.errorbar(rank, y, xerr=[[rank - low], [high - rank]], **style.point_style(method))
        axis.set(title=title, xlabel="Mean rank (1 is best)", xlim=(0.8, len(order) + 0.2))
        axis.set_xticks(range(1, len(order) + 1, 1 + len(order) // 7))
    _label_detectors(axes[0], order)
    return figure


def regret_strips(
    panels: Mapping[str, pd.DataFrame],
    goal: float | None = None,
    flagged: Collection[str] = (),
) -> Figure:
    """Tables of `regrets`: a dot per pair and regime, hollow for the `flagged` OOD sets."""
    order = list(regret.summary(pd.concat(panels.values())).index)
    size = {"height": 1.3 + 0.26 * len(order), "sharey": True, "sharex": True}
    figure, axes = style.subplots(1, len(panels), **size)  # type: ignore[arg-type]
    for axis, (title, table) in zip(axes, panels.items(), strict=True):
        is_flagged = table.index.get_level_values("ood").isin(flagged)
        for y, method in enumerate(order):
            values, shade = table[method].to_numpy(), style.colour(method)
            faces = ["white" if hollow else shade for hollow in is_flagged]
            heights = y + np.linspace(-0.22, 0.22, len(values))
            axis.scatter(values, heights, 14, faces, edgecolors=shade, linewidths=0.8)
            axis.plot(values.mean(), y, "|", color=style.INK, markersize=13, markeredgewidth=1.8)
            worst = f"{values.max():.1f}".replace("-", "−")
            axis.annotate(
                worst, (values.max(), y), (5, 0), textcoords="offset points", va="center", size=9
            )
        if goal is not None:
            axis.axvline(goal, color=style.GREY, linestyle="--", linewidth=1)
        axis.set_title(title)
    figure.supxlabel("Regret (AUROC points; logarithmic beyond 5)", size="medium")
    # One detector that fails badly must not squeeze all the others.
    regrets = pd.concat(panels.values()).to_numpy()
    axes[0].set_xscale("symlog", linthresh=5, linscale=0.5)
    ticks = [-20, -5, 0, 5, 10, 20, 40, 80]
    axes[0].set_xticks(ticks, [str(tick).replace("-", "−") for tick in ticks])
    axes[0].set_xticks([], minor=True)
    axes[0].set_xlim(min(1.2 * regrets.min(), 0) - 0.6, 2.4 * max(regrets.max(), 5))
    _label_detectors(axes[0], order)
    entries: dict[str, dict[str, object]] = {
        "A pair and regime": {"marker": "o", "color": style.GREY, "markersize": 4.5},
        "Mean": {"marker": "|", "color": style.INK, "markersize": 13, "markeredgewidth": 1.8},
    }
    if flagged:
        entries["OOD from ImageNet"] = entries["A pair and regime"] | {"markerfacecolor": "white"}
    if goal is not None:
        entries["Goal"] = {"linestyle": "--", "color": style.GREY, "linewidth": 1}
    style.legend(figure, entries)
    return figure


def regret_map(table: pd.DataFrame, flagged: Collection[str] = ()) -> Figure:
    """A table of `regrets` in full: a line per detector, and a panel per regime."""
    import seaborn

    order, limit = list(regret.summary(table).index), 30
    shades = seaborn.color_palette("rocket_r", as_cmap=True)
    regimes = table.groupby("regime", sort=False)
    height = 1.6 + len(regimes) * (0.4 + 0.2 * len(order))
    figure, axes = style.subplots(len(regimes), height=height, sharex=True)
    for axis, (regime, part) in zip(axes, regimes, strict=True):
        behind = part[order].to_numpy().T
        axis.imshow(behind, cmap=shades, vmin=0, vmax=limit, aspect="auto")
        for (y, x), gap in np.ndenumerate(behind):
            text = "best" if gap == 0 else f"{gap:.0f}" if gap >= 9.95 else f"{gap:.1f}"
            look = {"color": style.ink_on(shades(gap / limit)), "weight": 700 if gap == 0 else 400}
            axis.text(x, y, text, ha="center", va="center", size=8, **look)  # type: ignore[arg-type]
        pairs = [pair_name(a, b) + " †" * (b in flagged) for _, a, b in part.index]
        axis.set_xticks(range(len(pairs)), pairs, rotation=40, ha="right", size=9)
        axis.set_yticks(range(len(order)), map(detector_name, order), size=9)
        axis.set_title(regime_name(str(regime)))
        axis.grid(False)
    return figure


def tuning_gains(gains: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """Each strategy's gain: a dot per pair and regime, and a bar for their mean."""
    figure, axes = style.subplots(1, len(titles), height=3, sharex=True, sharey=True)
    strategies = list(gains["strategy"].unique())
    for axis, (method, title) in zip(axes, titles.items(), strict=True):
        shade = style.colour(method) if method.endswith("_tuned") else style.GREY
        own = gains[gains["method"] == method]
        for y, strategy in enumerate(strategies):
            values = own["gain"][own["strategy"] == strategy]
            hatch = "///" if strategy == ORACLE else None
            axis.barh(
                y, values.mean(), 0.75, color=style.tint(shade, 0.4), hatch=hatch, edgecolor="w"
            )
            axis.scatter(values, y + np.linspace(-0.25, 0.25, len(values)), 9, shade, zorder=3)
        axis.axvline(0, color=style.INK, linewidth=1)
        axis.set_title(title)
        axis.grid(axis="y", visible=False)
    axes[0].set_yticks(range(len(strategies)), [name.capitalize() for name in strategies])
    axes[0].invert_yaxis()
    figure.supxlabel("Gain over no tuning (AUROC points)", size="medium")
    return figure


def gap_scatter(table: pd.DataFrame) -> Figure:
    """The gap between the families against each statistic. Pretrained features are hollow."""
    figure, axes = style.subplots(2, 3, height=5, sharey=True)
    looks = dict(zip(table["id"].unique(), cycle(style.DATASET_LOOKS)))
    for axis, (name, title) in zip(axes, STATISTICS.items(), strict=True):
        for (dataset, is_pretrained), part in table.groupby(["id", "is_pretrained"], sort=False):
            look = looks[dataset] | ({"markerfacecolor": "none"} if is_pretrained else {})
            axis.plot(part[name], part["gap"], linestyle="none", markersize=3.5, alpha=0.7, **look)
        axis.axhline(0, color=style.INK, linewidth=1)
        if table[name].max() > 5 * table[name].min():
            axis.set_xscale("log")
            wide = table[name].max() > 40 * table[name].min()
            axis.xaxis.set_major_locator(LogLocator(subs=[1] if wide else [1, 2, 5]))
            axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.xaxis.set_minor_formatter(NullFormatter())
        axis.set_xlabel(title)
    figure.supylabel("Distance minus softmax (AUROC points)", size="medium")
    style.legend(figure, {f"ID: {dataset_name(name)}": look for name, look in looks.items()})
    return figure


def _label_detectors(axis: Axes, order: list[str]) -> None:
    axis.set_yticks(range(len(order)), map(detector_name, order))
    if COMBINED in order:
        axis.get_yticklabels()[order.index(COMBINED)].set_fontweight("bold")
    axis.set_ylim(len(order) - 0.4, -0.6)
    axis.tick_params(axis="y", length=0)
