"""From tidy rows to the tables that several chapters show.

A function that takes `sources` sets the same table out for each source of rows, such as
`{"Published": ..., "Ours": ...}`, with their lines next to each other.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oodpaper.report import standings, uncertainty
from oodpaper.report.names import dataset_name, detector_name, pair_name, regime_name
from oodpaper.report.standings import as_printed, spread_out

Sources = Mapping[str, pd.DataFrame]

PUBLISHED, OURS, NOT_RUN = "Published", "Ours", "not run"
_DARKEST = 30  # the regret, in AUROC points, at which a heat map stops darkening
_TIE_BREAKS = {"auroc": ("fnr95", -1), "fnr95": ("auroc", 1)}
_HEADINGS = {"id": "ID", "ood": "OOD", "regime": "Regime", "method": "Detector", "source": "Source"}
_NAMES = {"id": dataset_name, "ood": dataset_name, "regime": regime_name, "method": detector_name}


@dataclass(frozen=True, eq=False)
class Cell:
    """What a table shows, and the plain numbers that its file holds in place of that.

    Args:
        text: A second line is smaller.
        numbers: By what each adds to the column's name.
        best: Whether it is bold.
        shade: From 0 to 1, in a heat map.
    """

    text: str
    numbers: Mapping[str, float]
    best: bool = False
    shade: float | None = None

    def __str__(self) -> str:
        return self.text


def as_cell(value: Any, decimals: int = 1) -> Cell:
    if isinstance(value, Cell):
        return value
    if pd.isna(value) is True:
        return Cell("–", {})
    is_float = isinstance(value, float | np.floating)
    return Cell(f"{value:z.{decimals}f}".replace("-", "−") if is_float else str(value), {})


def label_names(table: pd.DataFrame) -> list[Any]:
    """Of the index's levels; none if it merely counts the lines."""
    merely_counts = isinstance(table.index, pd.RangeIndex) and table.index.name is None
    return [] if merely_counts else list(table.index.names)


def is_numeric(column: pd.Series) -> bool:
    return all(re.fullmatch(rf"({NOT_RUN}|[^A-Za-z]*)(\n.*)?", as_cell(v).text) for v in column)


def mean_and_spread(values: pd.Series, decimals: int = 1) -> Cell:
    """The mean as the paper prints it, then the standard deviation if there are two values."""
    mean = f"{as_printed(values.mean(), decimals):.{decimals}f}"
    if len(values) == 1:
        return Cell(mean, {"": values.mean()})
    numbers = {"": values.mean(), "standard deviation": values.std()}
    return Cell(f"{mean} ± {values.std():.{decimals}f}", numbers)


def metric_table(
    sources: Sources,
    metric: str = "auroc",
    lines: Sequence[str] = ("id", "ood"),
    columns: str = "method",
    bold: str | None = "highest",
    decimals: int = 1,
) -> pd.DataFrame:
    """The metric's mean ± standard deviation over seeds, with each line's best in bold.

    As in the paper, FNR@95 breaks a tie in AUROC, if the rows have it. So does AUROC one in FNR@95.

    Args:
        lines: The columns of the rows that tell the table's lines apart. So does the network.
        columns: The one that tells its columns apart.
        bold: "highest", "lowest" or None.
    """
    tables = {}
    for source, rows in sources.items():
        families = [c for c in standings.case_columns(rows)[:-3] if c not in [*lines, columns]]
        keys = [*families, *lines, columns]
        if rows.duplicated([*keys, "seed"] if "seed" in rows else keys).any():
            raise ValueError(f"a cell may hold one row per seed; {keys} do not tell them apart")
        groups = rows.groupby(keys, sort=False)[metric]
        cells = groups.agg(mean_and_spread, decimals)
        if bold:
            merit = {"highest": 1, "lowest": -1}[bold] * as_printed(groups.mean(), decimals)
            other, sign = _TIE_BREAKS.get(metric, ("", 0))
            if other in rows:
                second = as_printed(rows.groupby(keys, sort=False)[other].mean()).fillna(0)
                merit += sign * second / 10 ** (decimals + 3)
            is_best = merit == merit.groupby(keys[:-1], sort=False).transform("max")
            cells = cells.combine(is_best, lambda cell, best: replace(cell, best=best))
        tables[source] = spread_out(cells, columns)
    return side_by_side(tables)


def win_table(sources: Sources, methods: Sequence[str]) -> pd.DataFrame:
    """Tables 1 and 2. A source is either metric rows or the published counts.

    With several seeds, a cell's second line is the range of the counts that each gives alone.
    """

    def cell(count: pd.Series) -> Cell:
        text, numbers = f"{count['wins']}/{count['pairs']}", {"wins": count["wins"]}
        if "min" in count:
            low, high = count[["min", "max"]]
            text += f"\n{low if low == high else f'{low}–{high}'} by seed"
            numbers |= {"fewest wins of a seed": low, "most wins of a seed": high}
        return Cell(text, numbers | {"pairs": count["pairs"]}, count["wins"] > count["losses"])

    tables = {}
    for source, rows in sources.items():
        if "opponent" in rows:
            counts = rows.set_index(["regime", "method", "opponent"])[["wins", "pairs"]]
            counts["losses"] = counts["wins"].swaplevel().rename_axis(counts.index.names)
        else:
            counts = standings.count_wins(rows, methods)
        if "seed" in rows and rows["seed"].nunique() > 1:
            alone = [standings.count_wins(own, methods)["wins"] for _, own in rows.groupby("seed")]
            counts = counts.join(pd.concat(alone, axis=1).agg(["min", "max"], axis=1))
        table = spread_out(counts.apply(cell, axis=1), "opponent")
        table = table.reindex(columns=list(methods)).astype(object)  # none is published of a user's
        tables[source] = table.fillna("–").rename(columns=detector_name)
    return side_by_side(tables)


def regret_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean AUROC, rank and regret, from the lowest worst regret to the highest."""
    regret = standings.regrets(rows)
    ranks = uncertainty.mean_ranks(rows).apply(
        lambda r: Cell(
            "{:.1f} ({:.1f}–{:.1f})".format(*r), {"": r["rank"], "from": r["low"], "to": r["high"]}
        ),
        axis=1,
    )
    table = {
        "Mean AUROC": standings.means(rows).mean(),
        "Mean rank": ranks,
        "First places": standings.first_places(rows),
        "Mean regret": regret.mean(),
        "Worst regret": regret.max(),
        "Worst on": regret.idxmax().map(lambda c: f"{pair_name(*c[-2:])}\n{regime_name(c[-3])}"),
    }
    ordered = pd.DataFrame(table).sort_values(["Worst regret", "Mean regret"])
    return readable(ordered.rename_axis("method"))


def regret_map(sources: Sources) -> pd.DataFrame:
    """From tables of `regrets`: a heat map, in which a few large gaps do not wash out the rest.

    A line's best is bold unless it is tied, since regrets alone cannot break a tie.
    """

    def line(gaps: pd.Series) -> pd.Series:
        is_alone = (gaps == 0).sum() == 1
        return gaps.map(
            lambda gap: Cell(f"{gap:.1f}", {"": gap}, is_alone and gap == 0, min(gap / _DARKEST, 1))
        )

    return side_by_side({source: table.apply(line, axis=1) for source, table in sources.items()})


def side_by_side(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The tables' lines interleaved, and `readable`. A source shows only the lines that it has."""
    joined = pd.concat(tables, names=["source"])
    levels = list(map(str, joined.index.names[1:]))
    keys = joined.index.to_frame(index=False)
    ranks = [keys.groupby(levels[: n + 1], sort=False).ngroup() for n in range(len(levels))]
    joined = joined.iloc[np.lexsort(ranks[::-1])].reorder_levels([*levels, "source"])
    return readable(joined.droplevel("source") if len(tables) == 1 else joined)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Display names in place of the rows' keys, and "not run" in the empty cells."""
    for level in table.index.names:
        if level in _NAMES:
            table = table.rename(index=_NAMES[str(level)], level=level)
    if table.columns.name in _NAMES:
        table = table.rename(columns=_NAMES[str(table.columns.name)])
    headings: list[Any] = [_HEADINGS.get(str(name), name) for name in table.index.names]
    return table.astype(object).where(table.notna(), NOT_RUN).rename_axis(index=headings)


def tidy_sources(sources: Sources) -> pd.DataFrame:
    """The rows behind a table, for its file."""
    return pd.concat(sources, names=["source"]).reset_index("source").convert_dtypes()
