"""The files that a page offers: under a table or figure, what it shows and the rows behind it.

In a notebook, each link holds its file. As a Sphinx extension, this moves the large ones out.
"""

import base64
import hashlib
import html
import io
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from oodpaper.report.spreadsheets import as_csv
from oodpaper.report.tables import NOT_RUN, Cell, label_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from sphinx.application import Sphinx

_TYPES = {
    ".csv": "text/csv",
    ".ipynb": "application/x-ipynb+json",
    ".pdf": "application/pdf",
    ".tex": "application/x-tex",
}
# On a file:// address a browser ignores `download`, and would show the two small kinds as text.
_LARGE = re.compile(r'<a download="([\w-]*\.(?:csv|pdf))" href="data:[^,"]*;base64,([^"]*)"')


def plain_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Under one header row, with a column for each number of a `Cell`."""

    def numbers(value: Any) -> dict[str, Any]:
        if isinstance(value, Cell):
            return dict(value.numbers)
        if isinstance(value, str):
            return {} if value in ("–", NOT_RUN) else {"": value.replace("\n", ", ")}
        return {"": value}

    parts = [table.index.to_frame(index=False)] if label_names(table) else []
    for column, cells in table.items():
        name = ", ".join(map(str, column)) if isinstance(column, tuple) else str(column)
        found = pd.DataFrame(list(map(numbers, cells)))
        parts.append(found.set_axis([f"{name}: {key}" if key else name for key in found], axis=1))
    return pd.concat(parts, axis=1).round(6).convert_dtypes()


def as_pdf(figure: "Figure") -> bytes:
    """As it was last laid out. It has no date to vary, and no Type 3 font, which venues refuse."""
    from matplotlib import rc_context

    pdf = io.BytesIO()
    with rc_context({"pdf.fonttype": 42, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)  # saves two more draws
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue()


def link(file: str, words: str, content: bytes) -> str:
    address = f"data:{_TYPES[Path(file).suffix]};base64,{base64.b64encode(content).decode()}"
    return f'<a download="{html.escape(file)}" href="{address}">{words}</a> '


def setup(app: "Sphinx") -> None:
    app.connect("html-page-context", _move_files_out)


def _move_files_out(app: "Sphinx", _: str, __: str, context: dict[str, Any], ___: Any) -> None:
    def moved(found: re.Match[str]) -> str:
        name, content = found[1], base64.b64decode(found[2])
        path = Path("_downloads", hashlib.sha256(content).hexdigest()[:12], name)
        (app.outdir / path).parent.mkdir(parents=True, exist_ok=True)
        (app.outdir / path).write_bytes(content)
        return f'<a download="{name}" href="{context["pathto"](path.as_posix(), resource=True)}"'

    if "body" in context:
        context["body"] = _LARGE.sub(moved, context["body"])


def download_links(name: str, markup: str, rows: pd.DataFrame | None) -> str:
    """The links in `markup`, and then one to the rows, with their columns explained."""
    if rows is not None:
        known, columns = meanings(), (re.sub(r"^fold_\d+$", "fold_k", c) for c in map(str, rows))
        terms = "".join(
            f"<dt>{html.escape(column)}</dt><dd>{html.escape(known[column])}</dd>"
            for column in dict.fromkeys(columns)
            if column in known
        )
        markup += link(f"{name}-rows.csv", "The rows behind it (CSV)", as_csv(rows))
        markup += f'<details class="columns"><summary>Columns</summary><dl>{terms}</dl></details>'
    return f'<div class="downloads">{markup}</div>'


@cache
def meanings() -> dict[str, str]:
    """Of the columns of rows."""
    return dict(pd.read_csv(Path(__file__).with_name("columns.csv")).to_numpy())
