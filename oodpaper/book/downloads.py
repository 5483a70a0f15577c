"""The files under a table: its figures as plain numbers, and the rows behind them, explained."""

import base64
import html
import re
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from oodpaper.report.spreadsheets import as_csv
from oodpaper.report.tables import NOT_RUN, Cell


def plain_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Under one header row, with a column for each number of a `Cell`."""

    def numbers(value: Any) -> dict[str, Any]:
        if isinstance(value, Cell):
            return dict(value.numbers)
        if isinstance(value, str):
            return {} if value in ("–", NOT_RUN) else {"": value.replace("\n", ", ")}
        return {"": value}

    labelled = not isinstance(table.index, pd.RangeIndex)
    parts = [table.index.to_frame(index=False)] if labelled else []
    for column, cells in table.items():
        name = ", ".join(map(str, column)) if isinstance(column, tuple) else str(column)
        found = pd.DataFrame(list(map(numbers, cells)))
        parts.append(found.set_axis([f"{name}: {key}" if key else name for key in found], axis=1))
    return pd.concat(parts, axis=1).round(6).convert_dtypes()


def download_links(name: str, figures: pd.DataFrame | None, rows: pd.DataFrame | None) -> str:
    def link(file: str, words: str, table: pd.DataFrame) -> str:
        address = f"data:text/csv;base64,{base64.b64encode(as_csv(table)).decode()}"
        return f'<a class="csv" download="{file}.csv" href="{address}">{words} (CSV)</a> '

    markup = "" if figures is None else link(name, "These figures", figures)
    if rows is not None:
        known, columns = meanings(), (re.sub(r"^fold_\d+$", "fold_k", c) for c in map(str, rows))
        terms = "".join(
            f"<dt>{html.escape(column)}</dt><dd>{html.escape(known[column])}</dd>"
            for column in dict.fromkeys(columns)
            if column in known
        )
        markup += link(f"{name}-rows", "The rows behind it", rows)
        markup += f'<details class="columns"><summary>Columns</summary><dl>{terms}</dl></details>'
    return f'<div class="downloads">{markup}</div>'


@cache
def meanings() -> dict[str, str]:
    """Of the columns of rows."""
    return dict(pd.read_csv(Path(__file__).with_name("columns.csv")).to_numpy())
