"""A Sphinx extension for finding things by number or by name, in the menu and in the search."""

import html
import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat
from sphinx.application import Sphinx

from oodpaper.book.pages import outputs_of, record_of
from oodpaper.book.show import Item, in_order


def setup(app: Sphinx) -> None:
    items: dict[str, list[Item]] = {}

    def read(app: Sphinx, page: str, source: list[str]) -> None:
        if Path(app.env.doc2path(page)).suffix == ".ipynb":
            records = map(record_of, outputs_of(nbformat.reads(source[0], as_version=4)))
            items[page] = [record for record in records if record.get("kind") == "item"]

    def write(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
        _number_the_menu(context, items)
        if page == "search":
            app.add_js_file(None, body=f"var EXACT_MATCHES = {json.dumps(_matches(app, items))};")

    app.connect("source-read", read)
    app.connect("html-page-context", write, priority=501)  # just after the theme


def _number_the_menu(context: dict[str, Any], items: dict[str, list[Item]]) -> None:
    themes_menu = context["generate_toctree_html"]

    def menu(**options: Any) -> str:
        text = str(themes_menu(**options))
        for page, held in items.items():
            if numbers := _numbers(held):
                link = rf'(href="{re.escape(context["pathto"](page))}">.*?)</a>'
                text = re.sub(link, rf'\1 <small class="numbers">{numbers}</small></a>', text)
        return text

    context["generate_toctree_html"] = menu


def _numbers(items: list[Item]) -> str:
    """Such as "Tables 3, 4 · Figure 2"."""
    parts = []
    for form, titles in groupby((i["title"].split() for i in in_order(items)), lambda t: t[0]):
        numbers = list(dict.fromkeys(number for _, number in titles))
        parts.append(f"{form}{'s' * (len(numbers) > 1)}&nbsp;{', '.join(numbers)}")
    return " · ".join(parts)


def _matches(app: Sphinx, items: dict[str, list[Item]]) -> list[Any]:
    """For `book.js`: the names of each item and API entry, and its line among the results."""
    matches = [
        [[i["title"]], [page, html.escape(i["title"]), f"#{i['anchor']}", _in(app, page)]]
        for page, held in items.items()
        for i in held
    ]
    for name, _, kind, page, anchor, _ in app.env.get_domain("py").get_objects():
        parts = name.split(".")
        names = [".".join(parts[n:]) for n in range(len(parts))] + [".".join(["op", *parts[1:]])]
        if name == anchor:  # not the alias under the module that defines it
            matches.append([names, [page, name, f"#{anchor}", f"{kind}, {_in(app, page)}"]])
    return matches


def _in(app: Sphinx, page: str) -> str:
    return f"in {html.escape(app.env.titles[page].astext())}"
