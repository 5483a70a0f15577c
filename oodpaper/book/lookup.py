"""A Sphinx extension for finding things by number or by name, in the menu and in the search."""

import html
import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from sphinx.application import Sphinx

from oodpaper.book.pages import outputs_of, record_of
from oodpaper.book.show import Item, in_order

APPENDICES = {  # where the book covers the paper's
    "discussion#related-work": "A",
    "setup": "B B.1 B.2 B.3 B.4",
    "pod_schemes#how-many-references": "B.5",
    "subset": "B.6",
    "hyperparameters": "C C.3 C.4 C.5 C.6",
    "methods": "C.1 C.2",
    "toy_generation": "D D.1 D.2 D.3",
    "pod_schemes": "E E.1 E.2 E.3",
    "finetuning": "F F.1 F.2",
    "accuracy": "G",
    "full_results": "H",
    "full_vs_low": "I",
    "training_length": "J",
}


def setup(app: Sphinx) -> None:
    items: dict[str, list[Item]] = {}
    places = {  # by title
        f"Appendix {letter}": place
        for place, letters in APPENDICES.items()
        for letter in letters.split()
    }

    def read(app: Sphinx, page: str, source: list[str]) -> None:
        if Path(app.env.doc2path(page)).suffix == ".ipynb":
            records = map(record_of, outputs_of(nbformat.reads(source[0], as_version=4)))
            items[page] = [record for record in records if record.get("kind") == "item"]

    def anchor_equations(app: Sphinx, document: nodes.document) -> None:
        for equation in document.findall(nodes.math_block):
            if tag := re.search(r"\\tag\{(\d+)\}", equation.astext()):
                equation["ids"].append(f"eq-{tag[1]}")
                places[f"Eq. {tag[1]}"] = f"{app.env.docname}#eq-{tag[1]}"

    def write(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
        _number_the_menu(context, items)
        if page == "search":
            matches = json.dumps(_matches(app, items, places))
            app.add_js_file(None, body=f"var EXACT_MATCHES = {matches};")

    app.connect("source-read", read)
    app.connect("doctree-read", anchor_equations)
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


def _matches(app: Sphinx, items: dict[str, list[Item]], places: dict[str, str]) -> list[Any]:
    """For `book.js`: the names of each item, place and API entry, and its line in the results."""
    named = [(i["title"], f"{page}#{i['anchor']}") for page, held in items.items() for i in held]
    matches = []
    for title, place in [*named, *places.items()]:
        page, mark, anchor = place.partition("#")
        if page in app.env.titles:
            matches.append([[title], [page, html.escape(title), mark + anchor, _in(app, page)]])
    for name, _, kind, page, anchor, _ in app.env.get_domain("py").get_objects():
        parts = name.split(".")
        names = [".".join(parts[n:]) for n in range(len(parts))] + [".".join(["op", *parts[1:]])]
        if name == anchor:  # not the alias under the module that defines it
            matches.append([names, [page, name, f"#{anchor}", f"{kind}, {_in(app, page)}"]])
    return matches


def _in(app: Sphinx, page: str) -> str:
    return f"in {html.escape(app.env.titles[page].astext())}"
