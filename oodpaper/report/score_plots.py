"""Histograms and ROC curves of per-image scores. Both take arrays by detector."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oodpaper.report import style
from oodpaper.report.names import DETECTORS

Scores = Mapping[str, np.ndarray]
_ID, _OOD = style.GREY, style.OOD_COLOUR
_OWN_COLOURS = ("#EE3377", "#009988", "#4B4BFF", "#A0522D", "#777777")  # for names that have none
_BINS, _TAIL = 30, 0.01
_PHONE = 3.6  # inches; on a screen of 360 px, text of 9 pt is then 11 px high


def histograms(id_scores: Scores, ood_scores: Scores, narrow: bool = False) -> Figure:
    """A panel per detector. The outermost 1% of the scores on each side joins the last bar."""
    rows = math.ceil(len(id_scores) / (2 if narrow else 4))
    columns = math.ceil(len(id_scores) / rows)
    height = 1.45 * rows if narrow or columns > 2 else 2
    figure, axes = style.subplots(rows, columns, height=0.7 + height)
    if narrow:
        figure.set_figwidth(_PHONE)
    for axis, name in zip(axes, id_scores, strict=False):
        edges = _edges(np.concatenate([id_scores[name], ood_scores[name]]))
        for scores, shade in [(id_scores[name], _ID), (ood_scores[name], _OOD)]:
            shares = np.histogram(scores.clip(edges[0], edges[-1]), edges)[0] / len(scores)
            axis.stairs(shares, edges, fill=True, color=shade, alpha=0.3)
            axis.stairs(shares, edges, color=shade, linestyle="-" if shade == _ID else "--")
        axis.set_title(_wrapped(name, narrow), fontsize=9, parse_math=False)
        axis.xaxis.set_major_locator(MaxNLocator(2 if narrow else 3))
        axis.xaxis.set_major_formatter("{x:.4g}")
        axis.tick_params(labelsize=9 if narrow else 8)
        axis.set_yticks([])
        axis.spines["left"].set_visible(False)
    for axis in axes[len(id_scores) :]:
        axis.remove()
    looks = {"ID": {"color": _ID, "linestyle": "-"}, "OOD": {"color": _OOD, "linestyle": "--"}}
    style.legend(figure, looks)
    figure.supxlabel("Score (higher looks more in-distribution)", fontsize="medium")
    return figure


def roc_curves(id_scores: Scores, ood_scores: Scores, narrow: bool = False) -> Figure:
    figure, (axis,) = style.subplots(height=4.2)
    axis.plot([0, 1], [0, 1], color=style.LIGHT_GREY, linestyle=":")
    lines, looks = [], _looks(id_scores)
    for number, name in enumerate(id_scores):
        look = looks[name] | {"markevery": (0.03 * number, 0.25), "clip_on": False}
        lines += axis.plot(*roc(id_scores[name], ood_scores[name]), linewidth=1.4, **look)
    axis.set(xlabel="ID images flagged (false alarms)", ylabel="OOD images flagged")
    axis.set(xlim=(0, 1), ylim=(0, 1))
    for side in (axis.xaxis, axis.yaxis):
        side.set_major_formatter(PercentFormatter(1))
    names = [_wrapped(name, narrow).replace("$", r"\$") for name in id_scores]
    if narrow:
        legend = figure.legend(lines, names, loc="outside lower center", ncols=2, fontsize=9)
        figure.set_size_inches(_PHONE, 3.2 + legend.get_window_extent().height / figure.dpi)
    else:
        figure.legend(lines, names, loc="outside right upper", fontsize=9)
    return figure


def roc(inside: np.ndarray, outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of ID and of OOD images that are flagged, as the threshold rises."""
    thresholds = np.unique(np.concatenate([inside, outside]))
    false_alarms, caught = (
        np.append(0, np.searchsorted(np.sort(scores), thresholds, "right")) / len(scores)
        for scores in (inside, outside)
    )
    return false_alarms, caught


def _wrapped(name: str, narrow: bool) -> str:
    """A line for each setting. A narrow figure breaks a long line too, at a `_` if it can."""
    lines = name.split(",")
    if narrow:
        lines = [part for line in lines for part in re.findall(r".{1,17}$|.{1,16}_|.{1,17}", line)]
    return "\n".join(lines)


def _looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour of its own for each name, whatever their order."""
    keys = {name: key for key, shown in DETECTORS.items() for name in (key, shown)}
    looks: dict[str, dict[str, Any]] = {}
    own = []
    for name in sorted(names):
        if name in keys and style.point_style(keys[name]) not in looks.values():
            looks[name] = style.point_style(keys[name])
        else:
            own.append(name)
    colours: Any = _OWN_COLOURS
    if len(own) > len(colours):
        colours = map(tuple, colormaps["turbo"](np.linspace(0, 1, len(own))))
    return looks | {n: {"color": c, "linestyle": "--"} for n, c in zip(own, colours, strict=False)}


def _edges(scores: np.ndarray) -> np.ndarray:
    finite = scores[np.isfinite(scores)]
    low, high = np.quantile(finite, [_TAIL, 1 - _TAIL]) if len(finite) else (0, 0)
    if high - low <= 1e-9 * abs(low):  # all tied
        low, high = low - 0.5 - abs(low) / 100, high + 0.5 + abs(high) / 100
    return np.linspace(low, high, _BINS + 1)
