"""Rendering the book, or one re-executed page of it, with Jupyter Book.

Each is rendered beside its target, so that a failure keeps the last good one.
"""

import os
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from bs4 import BeautifulSoup
from filelock import FileLock
from jupyter_book.sphinx import build_sphinx
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from oodpaper.book.executed import records_in
from oodpaper.book.not_run import overview
from oodpaper.book.notebooks import Notebook, execute_all, notebooks_of, save
from oodpaper.book.pages import as_page, outputs_of, record_of
from oodpaper.book.parameters import understood

SITE = Path("book/_build/html")
_LOOSE_LINKS = {"suppress_warnings": ["myst.xref_missing", "ref"]}


def build_book(root: Path, executed: Mapping[str, NotebookNode]) -> Path:
    """Build the site, with warnings as errors. Returns its front page."""
    book, site = root / "book", root / SITE
    site.parent.mkdir(exist_ok=True)
    with FileLock(site.parent / ".lock"), tempfile.TemporaryDirectory(dir=site.parent) as scratch:
        notebooks = notebooks_of(root)
        records = records_in({n.name: executed[n.name] for n in notebooks if not n.is_reader})
        unfinished = overview(executed)
        for n in notebooks:
            page = as_page(n, executed[n.name], records=records)
            page.cells[1:1] = unfinished if n is notebooks[0] else []
            save(page, book / f"{n.name}.ipynb")
        new, overrides = Path(scratch) / "html", _LOOSE_LINKS if unfinished else {}
        if not _sphinx(book, new, overrides, warningiserror=True, keep_going=True):
            raise ValueError("the book has the faults listed above, and was not replaced")
        if unfinished:  # a page that is not run lacks the tables that others link to
            _unlink_the_absent(new)
        if site.exists():
            site.rename(new.with_name("old"))
        new.rename(site)
    return site / "index.html"


def build_page(root: Path, name: str, parameters: Mapping[str, Any], folder: Path) -> Path:
    """Execute one notebook into `folder`, and render it as a page of its own."""
    notebook = Notebook.named(name, root / "notebooks")
    parameters = understood(parameters, notebook.parameters)
    output, page = folder / f"{notebook.name}.ipynb", folder / "html" / f"{notebook.name}.html"
    page.parent.mkdir(parents=True, exist_ok=True)  # an unwritable folder fails before the work
    with tempfile.TemporaryDirectory() as scratch:
        source, new = Path(scratch) / "book", Path(scratch) / "html"
        shutil.copytree(root / "book" / "_static", source / "_static")
        for path in (root / "book" / "_config.yml", *(root / "book").glob("*.bib")):
            shutil.copy(path, source)
        cited = f"{notebook.name}-bibliography"  # the folder may hold other pages, with theirs
        (source / f"{cited}.md").write_text("# Bibliography\n\n```{bibliography}\n```\n")
        toc = f"format: jb-book\nroot: {notebook.name}\nchapters: [file: {cited}]\n"
        (source / "_toc.yml").write_text(toc)

        def keep(_: Notebook, executed: NotebookNode) -> None:
            save(_reexecuted(notebook, executed), source / output.name)

        execute_all({notebook: parameters}, keep)
        if not _sphinx(source, new, _LOOSE_LINKS):
            raise ValueError(f"{notebook.path.name} ran, but could not be rendered")
        _link_to_book(new / page.name, root / SITE, page.parent)
        if notebook.name != "index":  # Sphinx's redirect would replace a re-executed front page
            (new / "index.html").unlink(missing_ok=True)
        shutil.copytree(new, page.parent, dirs_exist_ok=True)
        shutil.copy(source / output.name, output)
    return page


def _reexecuted(notebook: Notebook, executed: NotebookNode) -> NotebookNode:
    """The kernel's box of what changed takes the place of the page's plain list of values."""
    page = as_page(notebook, executed, reexecuted=True)
    for output in outputs_of(executed):
        if record_of(output).get("kind") == "change":
            place = next(n for n, cell in enumerate(page.cells) if "{div} changed" in cell.source)
            page.cells[place] = new_markdown_cell(output.data["text/markdown"])
    for cell in (cell for cell in page.cells if cell.cell_type == "code"):
        cell.outputs = [o for o in cell.outputs if record_of(o).get("kind") != "change"]
    return page


def _unlink_the_absent(site: Path) -> None:
    for page in site.rglob("*.html"):
        if "xref myst" in (text := page.read_text(encoding="utf-8")):
            soup = BeautifulSoup(text, "html.parser")
            for link in soup.select("article a:has(> .xref.myst)"):
                link.unwrap()
            page.write_text(str(soup), encoding="utf-8")


def _link_to_book(page: Path, site: Path, folder: Path) -> None:
    """Point links that leave the page at the built book, or make them plain text.

    MyST writes a link that it cannot resolve as `#methods.ipynb#odin` or `#table-8`.
    """
    soup = BeautifulSoup(page.read_bytes(), "html.parser")
    book = {p: p.read_text(encoding="utf-8") for p in sorted(site.rglob("*.html"))}
    for link in soup.select("article a[href]"):
        href = unquote(str(link["href"]))
        scheme, _, path, _, anchor = urlsplit(href)
        if scheme or (
            (page.parent / path).is_file() if path else soup.find(id=anchor) or not anchor
        ):
            continue
        name, _, anchor = href.removeprefix("#").partition("#")
        if Path(name).suffix in (".ipynb", ".md", ".html"):
            targets = [p for p in book if p == site / Path(name).with_suffix(".html")]
        else:
            anchor, targets = name, [p for p in book if f'id="{name}"' in book[p]]
        if targets:
            known = f'id="{anchor}"' in book[targets[0]]
            link["href"] = quote(os.path.relpath(targets[0], folder)) + f"#{anchor}" * known
        else:
            link.unwrap()
    page.write_text(str(soup), encoding="utf-8")


def _sphinx(
    source: Path, site: Path, overrides: Mapping[str, Any] | None = None, **options: Any
) -> bool:
    """Sphinx's caches and MyST-NB's scratch copies are left beside `site`."""
    toc = source / "_toc.yml"
    required = {"external_toc_path": toc.as_posix(), "latex_individualpages": False}
    with warnings.catch_warnings():
        # This extension inspects every live object, and so touches torch's deprecated ones.
        warnings.filterwarnings("ignore", category=FutureWarning, module="sphinx_external_toc")
        status = build_sphinx(
            source,
            site,
            noconfig=True,
            path_config=source / "_config.yml",
            confoverrides={**required, **(overrides or {})},
            quiet=True,
            **options,
        )
    if isinstance(status, KeyboardInterrupt):
        raise status
    return status == 0
