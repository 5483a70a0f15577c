"""A comparison as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from oodpaper.comparison.choice import Choice
from oodpaper.comparison.result import Comparison
from oodpaper.datasets.image_files import read_image
from oodpaper.report import score_plots

_MISTAKES, _THUMBNAIL_SIDE, _CLASSES = 8, 160, 10


def comparison_page(
    result: Comparison,
    test_files: Sequence[str],
    ood_files: Mapping[str, Sequence[str]],
    facts: Mapping[str, str],
    cautions: Sequence[str],
    summary: pd.DataFrame,
    false_alarms: pd.DataFrame | None,
    choice: Choice,
    commands: Sequence[str],
) -> bytes:
    """`facts` say what was run, and `cautions` are the warnings that it raised.

    `summary` has a row per detector, best first, and `commands` deploy the `choice`.
    """
    sets = list(result.table["ood"].unique())
    aurocs = result.table.pivot(index="detector", columns="ood", values="auroc")
    if false_alarms is not None:
        false_alarms = false_alarms.sort_values("flagged", ascending=False, kind="stable")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": lambda x: f"{100 * x:z.1f}".replace("-", "−")}
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        result=result,
        aurocs=aurocs.loc[result.overall["detector"], sets],
        summary=summary.to_dict("records"),
        false_alarms=false_alarms,
        most_classes=_CLASSES,
        choice=choice,
        commands=commands,
        sections=[_section(result, name, test_files, ood_files.get(name, [])) for name in sets],
        facts=facts,
        cautions=cautions,
    )
    return page.encode(errors="backslashreplace")  # a file's name may not be Unicode


def _section(
    result: Comparison, ood: str, test_files: Sequence[str], ood_files: Sequence[str]
) -> dict[str, Any]:
    ranking = result.ranking(ood)
    best = ranking["detector"][0]
    inside, outside = result.scores_against(ood)
    inside = {name: inside[name] for name in ranking["detector"]}
    gaps = result.differences
    gaps = gaps[(gaps["ood"] == ood) & (gaps["opponent"] == best)]
    return {
        "name": ood,
        "best": best,
        "verdict": result.verdicts()[ood],
        "rows": ranking.to_dict("records"),
        "gaps": {row["detector"]: row for row in gaps.to_dict("records")},
        "lowest": np.floor(20 * ranking["auroc_low"].min()) / 20,
        "roc": _picture(score_plots.roc_curves(inside, outside, narrow=True)),
        "histograms": _picture(score_plots.histograms(inside, outside, narrow=True)),
        "missed": _thumbnails(ood_files, outside[best], -1) if ood_files else [],
        "doubted": _thumbnails(test_files, inside[best], 1) if ood_files else [],
    }


def _thumbnails(files: Sequence[str], scores: np.ndarray, sign: int) -> list[dict]:
    shown = []
    for index in np.argsort(sign * scores, kind="stable")[:_MISTAKES]:
        pixels = read_image(files[index], scaled_to=[_THUMBNAIL_SIDE])
        image, content = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.save(content, "webp", quality=90, lossless=max(image.size) < _THUMBNAIL_SIDE)
        file = Path(files[index])
        name = str(Path(file.parent.name, file.name))
        shown.append({"uri": _uri(content, "webp"), "name": name, "score": scores[index]})
    return shown


def _picture(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=240)
    return _uri(content, "png")


def _uri(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
