"""The figures that several chapters draw. `sources` maps the title of each panel to its rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oodpaper.report import style
from oodpaper.report.names import dataset_name, detector_name, regime_name
from oodpaper.report.tables import NOT_RUN, Sources

Heights = dict[tuple[str, str], float]  # of each (ID, OOD) pair's line


def dots(sources: Sources, value: str = "auroc", label: str = "AUROC (%)") -> Figure:
    """A mark for each method and regime on each pair, with its standard deviation over seeds."""
    figure, panels = panels_by_pair(sources, line_height=0.29, sharex=True)
    everything = pd.concat(sources.values())
    kinds = list(everything.groupby(["method", "regime"], sort=False).groups)
    offsets = dict(zip(kinds, np.linspace(-0.24, 0.24, len(kinds)), strict=True))
    entries = {}
    for (title, rows), (axis, heights) in zip(sources.items(), panels, strict=True):
        for (method, regime), part in rows.groupby(["method", "regime"], sort=False):
            found = part.groupby(["id", "ood"], sort=False)[value].agg(["mean", "std"])
            y = np.array([heights[pair] for pair in found.index]) + offsets[method, regime]
            look, name = style.point_style(str(method)), detector_name(str(method))
            if everything["regime"].nunique() > 1:
                look["markerfacecolor"] = look["color"] if regime == "full" else "white"
                name += f", {regime_name(str(regime)).lower()}"
            axis.errorbar(found["mean"], y, xerr=found["std"], ls="none", ms=4.5, lw=1, **look)
            entries[name] = look
        for y in heights.values():
            axis.axhspan(y - 0.44, y + 0.44, color="#f4f4f4", zorder=0)
        if everything[value].min() < (level := 50 if value == "auroc" else 0) + 1:
            axis.axvline(level, color=style.GREY, linewidth=1, linestyle=":")
        axis.set(title=title, xlabel=label)
    style.legend(figure, entries, columns=4 if len(max(entries, key=len)) < 15 else 2)
    return figure


def panels_by_pair(
    sources: Sources, line_height: float, sharex: bool = False
) -> tuple[Figure, list[tuple[Axes, Heights]]]:
    """A panel per source, with a line per pair. Panels share their lines if they share pairs."""
    pairs = [list(rows.groupby(["id", "ood"], sort=False).groups) for rows in sources.values()]
    shared = bool(set(pairs[0]) & set(pairs[-1]))
    lines = [_heights(sum(pairs, []) if shared else own) for own in pairs]
    depth = max(max(heights.values()) for heights in lines)
    figure, axes = style.subplots(1, len(pairs), height=line_height * depth + 1.3, sharex=sharex)
    for axis, heights, own in zip(axes, lines, pairs, strict=True):
        headings = {dataset: y - 1 for (dataset, _), y in reversed(heights.items())}
        labels = [f"ID: {dataset_name(dataset)}" for dataset in headings]
        labels += [f"vs {dataset_name(ood)}" for _, ood in heights]
        axis.set_yticks([*headings.values(), *heights.values()], labels)
        for heading in axis.get_yticklabels()[: len(headings)]:
            heading.set_fontweight("bold")
        axis.tick_params(axis="y", length=0, labelleft=axis is axes[0] or not shared)
        for pair in heights.keys() - set(own):
            look = style.ON_A_CARD | {"transform": axis.get_yaxis_transform(), "color": style.GREY}
            axis.text(0.5, heights[pair], NOT_RUN, ha="center", va="center", size=9, **look)
        axis.set_ylim(depth + 0.6, -0.5)
        axis.spines["left"].set_visible(False)
        axis.grid(axis="y", visible=False)
    return figure, list(zip(axes, lines, strict=True))


def _heights(pairs: list) -> Heights:
    """With room for a heading above each ID set's pairs."""
    datasets = list(dict(pairs))
    ordered = sorted(dict.fromkeys(pairs), key=lambda pair: datasets.index(pair[0]))
    return {pair: n + 1.1 * (1 + datasets.index(pair[0])) for n, pair in enumerate(ordered)}


def curves(axis: Axes, rows: pd.DataFrame, x: str, metric: str = "auroc") -> dict[str, dict]:
    """A line per method and regime: the mean over pairs, ± its standard deviation over seeds.

    Returns the entries of its `style.legend`.
    """
    entries: dict[str, dict] = {}
    for (method, regime), part in rows.groupby(["method", "regime"], sort=False):
        by_seed = part.pivot_table(metric, x, "seed")
        mean, spread = by_seed.mean(axis=1), by_seed.std(axis=1)
        look = style.point_style(str(method))
        axis.plot(mean, linestyle="-" if regime == "full" else "--", **look)
        axis.fill_between(mean.index, mean - spread, mean + spread, color=look["color"], alpha=0.15)
        entries[detector_name(str(method))] = look
    if rows["regime"].nunique() > 1:
        for regime, dashes in [("full", "-"), ("low", "--")]:
            entries[regime_name(regime)] = {"color": style.GREY, "linestyle": dashes}
    return entries


def regret_strips(
    panels: Mapping[str, pd.DataFrame], behind: str = "the best detector", goal: float | None = None
) -> Figure:
    """Tables of `regrets`: a dot per case, a bar at their mean, and the worst as a number."""
    everything = pd.concat(panels.values())
    order = list(everything.max().sort_values(kind="stable").index)
    height = 1.3 + 0.26 * len(order)
    figure, axes = style.subplots(1, len(panels), height=height, sharex=True, sharey=True)
    mean = {"marker": "|", "color": style.INK, "markersize": 13, "markeredgewidth": 1.8}
    entries = {"A case": {"marker": "o", "color": style.GREY, "markersize": 4}, "Mean": mean}
    for axis, (title, table) in zip(axes, panels.items(), strict=True):
        for method, values in table.items():
            y, worst = order.index(method), values.max()
            heights = y + np.linspace(-0.22, 0.22, len(values))
            axis.scatter(values, heights, 12, style.colour(str(method)))
            axis.plot(values.mean(), y, **mean)
            beside = {"textcoords": "offset points", "va": "center", **style.ON_A_CARD}
            axis.annotate(f"{worst:.1f}".replace("-", "−"), (worst, y), (6, 0), size=9, **beside)
        if goal is not None:
            entries["Goal"] = {"linestyle": "--", "color": style.GREY, "linewidth": 1}
            axis.axvline(goal, zorder=1, **entries["Goal"])
        axis.set_title(title)
    # One detector that fails badly must not squeeze all the others.
    axes[0].set_xscale("symlog", linthresh=5, linscale=0.5)
    ticks = [-20, -5, 0, 5, 10, 20, 40, 80]
    axes[0].set_xticks(ticks, [str(tick).replace("-", "−") for tick in ticks])
    axes[0].minorticks_off()
    lowest, highest = np.nanmin(everything), np.nanmax(everything)
    axes[0].set_xlim(min(1.2 * lowest, 0) - 0.6, 2.4 * max(highest, 5))
    axes[0].set_yticks(range(len(order)), map(detector_name, order))
    axes[0].set_ylim(len(order) - 0.4, -0.6)
    figure.supxlabel(f"AUROC points behind {behind} (logarithmic beyond 5)", size="medium")
    style.legend(figure, entries)
    return figure
