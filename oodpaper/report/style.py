"""One look for every figure, and one colour and marker for each detector.

The paper's detectors have the colours of Okabe and Ito: blues for those that read the softmax, warm
ones for those that measure a distance. Later ones have Paul Tol's. No palette keeps twenty colours
apart for every reader, so a marker or a label always goes with the colour.
"""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oodpaper.report.names import detector_name

WIDTH = 7.0  # inches
INK, GREY, LIGHT_GREY = "#222222", "#777777", "#cccccc"
OOD_COLOUR = "#8B0A50"  # for OOD points and scores; no detector of the paper is as dark
ON_A_CARD: dict[str, Any] = {"bbox": {"facecolor": "white", "linewidth": 0, "pad": 1}}  # over lines
DATASET_LOOKS: list[dict[str, Any]] = [
    {"color": "#332288", "marker": "o"},
    {"color": "#44AA99", "marker": "s"},
    {"color": "#CC6677", "marker": "^"},
    {"color": "#999933", "marker": "D"},
    {"color": "#882255", "marker": "v"},
    {"color": "#777777", "marker": "P"},
]

_LOOKS = {
    "msp": ("#0072B2", "o"),
    "odin": ("#56B4E9", "s"),
    "mahalanobis": ("#D55E00", "D"),
    "pod": ("#E69F00", "^"),
    "pod_ft": ("#CC79A7", "v"),
    "(min, average)": ("#E69F00", "^"),  # POD's own scheme
    "(min, min)": ("#B07800", "v"),
    "(average, average)": ("#F0C566", "s"),
    "max_logit": ("#332288", "P"),
    "energy": ("#77AADD", "X"),
    "gen": ("#99DDFF", "p"),
    "react": ("#009E73", "<"),
    "ash": ("#44BB99", ">"),
    "scale": ("#117733", "h"),
    "knn": ("#DDCC77", "d"),
    "relative_mahalanobis": ("#882255", "X"),
    "normalised_mahalanobis": ("#EE8866", "P"),
    "vim": ("#AA4499", "p"),
    "nnguide": ("#999933", "<"),
    "fdbd": ("#CC6677", ">"),
    "combined": ("#000000", "*"),
}
_SPARE_COLOURS = ("#225555", "#666633", "#663333", "#222255", "#555555", "#225522")
_SPARE_MARKERS = "8H*Xd"


def colour(method: str) -> str:
    """A tuned detector keeps its colour. One of the user's own gets a colour from its name."""
    return _look(method)[0]


def point_style(method: str) -> dict[str, Any]:
    """Keywords for `plot` and `errorbar`. A tuned detector's marker is hollow."""
    face = "white" if method.endswith("_tuned") else colour(method)
    return {"color": colour(method), "marker": _look(method)[1], "markerfacecolor": face}


def swatch(shade: Any) -> dict[str, Any]:
    """A legend's entry for an area."""
    return {"color": shade, "marker": "s", "markersize": 9}


def tint(shade: str, strength: float) -> tuple[float, float, float]:
    """The colour mixed with white: all of it at strength 1."""
    red, green, blue = 1 - strength * (1 - np.array(to_rgb(shade)))
    return red, green, blue


def ink_on(background: Any) -> str:
    """The text colour that can be read on this background."""
    return "white" if np.dot(to_rgb(background), [0.299, 0.587, 0.114]) < 0.52 else INK


def stacked_bar(axis: Axes, y: float, counts: Iterable[int], shades: Iterable[Any]) -> None:
    """One horizontal bar, whose parts carry their counts."""
    left = 0
    for count, shade in zip(counts, shades, strict=True):
        if count:
            axis.barh(y, count, 0.85, left, color=shade)
            axis.text(
                left + count / 2, y, str(count), ha="center", va="center", color=ink_on(shade)
            )
        left += count


def subplots(
    rows: int = 1, columns: int = 1, *, height: float = 3.6, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure of the book's style and width, and its axes as a flat array."""
    matplotlib.style.use(Path(__file__).with_name("book.mplstyle"))
    figure = Figure(figsize=(WIDTH, height))
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def legend(figure: Figure, entries: Mapping[str, Mapping[str, Any]], columns: int = 4) -> None:
    """A legend above the panels, from each label's line keywords."""
    handles = [Line2D([], [], **{"linestyle": "none", **look}) for look in entries.values()]
    figure.legend(handles, list(entries), loc="outside upper center", ncols=columns)


def detector_legend(figure: Figure, methods: Iterable[str]) -> None:
    legend(figure, {detector_name(method): point_style(method) for method in methods})


def _look(method: str) -> tuple[str, str]:
    method = method.removesuffix("_tuned")
    number = zlib.crc32(method.encode())
    spare = (
        _SPARE_COLOURS[number % len(_SPARE_COLOURS)],
        _SPARE_MARKERS[number % len(_SPARE_MARKERS)],
    )
    return _LOOKS.get(method, spare)
