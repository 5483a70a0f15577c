"""A table as HTML. Each line has one label, so that a phone can keep it in view."""

import html
from typing import Any

import pandas as pd

from oodpaper.report.tables import PUBLISHED, as_cell, is_numeric, label_names


def as_html(table: pd.DataFrame, decimals: int = 1) -> str:
    """The index's last level labels a line, with its source. Earlier levels make headings."""
    names = label_names(table)
    has_source = len(names) > 1 and names[-1] == "Source"
    depth = len(names) - 1 - has_source
    kinds = ["number" if is_numeric(column) else "words" for _, column in table.items()]
    head = f'<th scope="col">{_markup(names[depth] or "")}</th>' if names else ""
    for column, kind in zip(table.columns, kinds, strict=True):
        heading = "\n".join(map(str, column)) if isinstance(column, tuple) else str(column)
        heading = heading.replace(" (tuned)", "\n(tuned)")  # or Table 8 would not fit
        head += f'<th scope="col" class="{kind}">{_markup(heading)}</th>'

    lines, above = [], ("",)
    for index, values in zip(table.index, table.to_numpy(dtype=object), strict=True):
        key: Any = index if isinstance(index, tuple) else (index,)
        if depth > 0 and key[:depth] != above[:depth]:
            parts = zip(names, key[:depth], strict=False)
            text = html.escape(" · ".join(f"ID: {v}" if n == "ID" else str(v) for n, v in parts))
            wide = f'<th scope="rowgroup" colspan="{len(kinds) + 1}"><span>{text}</span></th>'
            lines.append(f'<tr class="heading">{wide}</tr>')
        continued = has_source and key[:-1] == above[:-1]
        label = "" if continued or not names else html.escape(str(key[depth]))
        label += f" <small>{html.escape(key[-1])}</small>" if has_source else ""
        classes = "continued " * continued + "published" * (key[-1] == PUBLISHED)
        cells = [f'<th scope="row">{label}</th>'] if names else []
        cells += [_data(value, kind, decimals) for value, kind in zip(values, kinds, strict=True)]
        lines.append(f'<tr class="{classes}">{"".join(cells)}</tr>')
        above = key
    content = f"<thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody>"
    return f'<div class="table-scroll" tabindex="0"><table class="result">{content}</table></div>'


def _data(value: Any, kind: str, decimals: int) -> str:
    cell = as_cell(value, decimals)
    shaded = "" if cell.shade is None else f' shaded" style="--shade: {cell.shade:.2f}'
    return f'<td class="{kind}{shaded}">{_markup(cell.text, cell.best)}</td>'


def _markup(text: Any, bold: bool = False) -> str:
    first, _, second = html.escape(str(text)).partition("\n")
    mean, plus_minus, spread = first.partition(" ± ")
    markup = f"<strong>{mean}</strong>" if bold else mean
    markup += f"<small>&nbsp;±{spread}</small>" if plus_minus else ""
    return markup + (f"<br><small>{second}</small>" if second else "")
