"""Prose, tables, figures and source code, shown alike in the book and in JupyterLab.

An output that another page lists carries a record of itself, which `executed.records` collects.
"""

import base64
import html
import io
import os
import re
from collections.abc import Iterable
from inspect import cleandoc, getsource
from textwrap import dedent
from typing import TYPE_CHECKING, Any

import pandas as pd

from oodpaper.book.downloads import as_pdf, download_links, link, plain_numbers
from oodpaper.book.html_tables import as_html
from oodpaper.report.latex import as_latex
from oodpaper.report.spreadsheets import as_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ON_THE_BOOKS_ROWS = "_OODPAPER_ON_THE_BOOKS_ROWS"  # as a variable, it reaches the kernels
Item = dict[str, Any]  # the record of a table, figure or algorithm
_FORMS = ["Table", "Figure", "Algorithm"]
_SCREEN_DPI = 110
# A sentence that is wrapped just before its last word, "1.", would start a list there.
_FIGURE_ON_A_NEW_LINE = re.compile(r"(?<=[\w,])\n *(?=\d+[.)](\s|$))")


def say(text: str, box: str | None = None) -> None:
    """Show Markdown as part of the page. It must be true of any rows.

    Args:
        text: Its common indentation is removed. `[Table 8](#table-8)` links to a table or figure.
        box: A class of `book.css`, such as "answer".
    """
    display_text(tidied(text), box)


def remark(text: str, *, tested: object) -> None:
    """Show the author's reading of the book's own rows. Any other page leaves it out in silence.

    Args:
        tested: What must be true of those rows. If it is not, `make test-book` names the remark.
    """
    if not os.environ.get(ON_THE_BOOKS_ROWS):
        return
    if tested:
        say(text)
    else:
        record(kind="untrue remark", text=cleandoc(text))


def tidied(text: str) -> str:
    return _FIGURE_ON_A_NEW_LINE.sub(" ", cleandoc(text))


def show_table(
    table: pd.DataFrame,
    title: str,
    caption: str,
    csv: pd.DataFrame | None = None,
    decimals: int = 1,
) -> None:
    """Show a table under its caption, with links that download it and the rows behind it.

    Args:
        table: Numbers, words or `Cell`s. Its index labels the lines, unless it merely counts them.
        title: The paper's number, such as "Table E.3", which `#table-e-3` then links to; or a few
            words, for a table that the paper does not have.
        caption: Markdown.
        csv: The rows behind it, such as one per seed.
    """
    name, item = _slug(title), _item("table", title, caption)
    titled = f"**{title}.** {cleandoc(caption)}"
    display_text(titled, "table-caption", name)
    words = _plain(cleandoc(caption) if has_number(item) else titled)  # LaTeX numbers it anew
    latex = as_latex(table, words, f"tab:{name}", decimals=decimals)
    links = link(f"{name}.csv", "These figures (CSV)", as_csv(plain_numbers(table)))
    links += link(f"{name}.tex", "This table (LaTeX)", latex.encode())
    markup = as_html(table, decimals) + download_links(name, links, csv)
    _display({"text/html": markup, "text/plain": table.to_string()}, **item)


def show_figure(
    figure: "Figure", title: str, caption: str, csv: pd.DataFrame | None = None
) -> None:
    """Show a figure above its caption. The arguments are as for `show_table`."""
    from matplotlib import pyplot

    png, item = io.BytesIO(), _item("figure", title, caption)
    figure.savefig(png, format="png")
    pdf = link(f"{_slug(title)}.pdf", "This figure (PDF)", as_pdf(figure))
    pyplot.close(figure)  # or the kernel would show a pyplot figure a second time
    display_text("&nbsp;", "anchor", _slug(title))
    image = {"width": round(figure.get_figwidth() * _SCREEN_DPI)}
    image_metadata = {"image/png": image | {"alt": f"{title}. {item['caption']}"}}
    bundle = {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": title}
    _display(bundle, image_metadata, **item)
    display_text(f"**{title}.** {cleandoc(caption)}", "figure-caption")
    _display({"text/html": download_links(_slug(title), pdf, csv)})


def show_algorithm(title: str, description: str, code: Any) -> None:
    """Show an algorithm in words, and then the source of the function or class that performs it."""
    text = f"**{title}.** {cleandoc(description)}\n\n```python\n{getsource(code)}```"
    display_text(text, "algorithm", _slug(title), **_item("algorithm", title, description))


def show_source(*code: Any) -> None:
    """Show the package's own source of these functions, under the name of their file."""
    source = "\n\n".join(dedent(getsource(each)) for each in code)
    display_text(f"```python\n# {code[0].__module__.replace('.', '/')}.py\n{source}```", "source")


def record(**fields: str) -> None:
    """Leave a record for another page, and show nothing."""
    _display({"text/html": ""}, **fields)


def display_text(markdown: str, box: str | None, label: str = "", /, **record: str) -> None:
    """The book prefers Markdown, which may hold MyST's directives. JupyterLab prefers HTML."""
    bundle = {"text/markdown": markdown}
    if box:
        named = f":name: {label}\n" if label else ""
        bundle["text/markdown"] = f"::::{{div}} {box}\n{named}\n{markdown}\n::::"
        bundle["text/html"] = _rendered(markdown)
    _display(bundle, **record)


def _display(bundle: dict[str, str], metadata: dict | None = None, /, **record: str) -> None:
    from IPython.display import display

    display(bundle, metadata=(metadata or {}) | ({"oodpaper": record} if record else {}), raw=True)


def _item(form: str, title: str, caption: str) -> Item:
    sentence = re.split(r"(?<=\.)\s", cleandoc(caption))[0].replace("\n", " ")
    return {
        "kind": "item",
        "form": form,
        "title": title,
        "anchor": _slug(title),
        "caption": sentence,
    }


def has_number(item: Item) -> bool:
    """Whether its title is one of the paper's, such as "Table 7" or "Table E.3"."""
    return bool(re.fullmatch(rf"({'|'.join(_FORMS)}) [\dA-Z][.\d]*", item["title"]))


def in_order(items: Iterable[Item]) -> list[Item]:
    """Those that have a number: tables first, 9 before 10, and the appendices' letters last."""

    def place(item: Item) -> tuple[int, str]:
        form, number = item["title"].split()
        return _FORMS.index(form), re.sub(r"\d+", lambda digits: digits[0].zfill(3), number)

    return sorted(filter(has_number, items), key=place)


def _rendered(markdown: str) -> str:
    from markdown_it import MarkdownIt

    return MarkdownIt().enable("table").render(markdown)


def _plain(markdown: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", _rendered(markdown))).strip()


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
