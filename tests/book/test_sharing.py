"""What a reader takes away: LaTeX, PDFs, notebooks and a citation."""

import base64
import re
from contextlib import chdir

import nbformat
import pandas as pd
import papermill
import pytest
import yaml
from bs4 import BeautifulSoup
from pybtex.database import parse_file

import oodpaper
from oodpaper.book import show_figure, show_table
from oodpaper.book.executed import execute_book, records_in
from oodpaper.book.kernels import Kernel
from oodpaper.book.pages import outputs_of
from oodpaper.cli.main import main
from oodpaper.report import style
from tests.pdflatex import compiled, needs_latex
from tests.small_book import SmallBook
from tests.tiny_study import ROOT


def files_in(markup):
    links = BeautifulSoup(markup, "html.parser").select("a[download]")
    return {link["download"]: base64.b64decode(link["href"].partition(",")[2]) for link in links}


@pytest.fixture
def offered(monkeypatch):
    """Calls a function of `show`, and returns the files that it offers."""
    bundles = []
    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: bundles.append(bundle))
    return lambda show, *arguments: show(*arguments) or files_in(bundles[-1]["text/html"])


@pytest.mark.parametrize(
    ("title", "start"),
    [("Table E.3", r"\caption{See"), ("Gains", r"\caption{Gains. See")],
)
def test_a_tables_caption_is_plain_and_leaves_its_number_to_latex(offered, title, start):
    files = offered(show_table, pd.DataFrame({"a": [1]}), title, r"See [`a_b`](x.md) \& 5\%.")
    name = title.lower().replace(" ", "-").replace(".", "-")
    assert list(files) == [f"{name}.csv", f"{name}.tex"]
    assert rf"{start} a\_b \& 5\%.}}\label{{tab:{name}}}" in files[f"{name}.tex"].decode()


def test_a_figure_is_a_vector_pdf_with_truetype_fonts_and_no_date(offered):
    figure, (axis,) = style.subplots(height=3)
    axis.plot([0, 1])
    pdf = offered(show_figure, figure, "Figure 2", "A line.")["figure-2.pdf"]
    assert pdf.startswith(b"%PDF") and b"/MediaBox [ 0 0 504 216 ]" in pdf and b"/FontFile2" in pdf
    assert not re.search(b"/Type3|/Subtype /Image|/CreationDate", pdf)


@needs_latex
@pytest.mark.book
def test_every_item_of_the_book_has_its_file_and_the_tables_compile_together(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("OODPAPER_RESULTS", raising=False)
    tables = []
    for name, notebook in execute_book().items():
        files = files_in(
            "".join(o.get("data", {}).get("text/html", "") for o in outputs_of(notebook))
        )
        for item in records_in({name: notebook}):
            if item.get("form") == "table":
                tables.append(files[f"{item['anchor']}.tex"].decode() + "\\clearpage\n")
            elif item.get("form") == "figure":
                assert 1e3 < len(files[f"{item['anchor']}.pdf"]) < 1e6
    assert len(tables) > 50
    assert not re.findall("Overfull.*|Float too large.*", compiled("".join(tables), tmp_path))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    book = SmallBook(tmp_path_factory.mktemp("small"))
    book.write("book/guide/reexecuting.md", "# Guide")  # which each page links to
    book.write("book/_toc.yml", "- file: guide/reexecuting\n", "a")
    with chdir(book.root):
        assert main(["book", "--profile", "cpu"]) == 0
    return book.site


@pytest.fixture
def run_download(site, tmp_path, monkeypatch):
    """Runs a page's notebook in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(name, **parameters):
        content = files_in((site / f"{name}.html").read_bytes())[f"{name}.ipynb"]
        nbformat.validate(notebook := nbformat.reads(content.decode(), 4))
        assert outputs_of(notebook) == [] and "pip install" in notebook.cells[1].source
        return papermill.execute_notebook(notebook, None, parameters, kernel_manager_class=Kernel)

    return run


def test_a_downloaded_page_runs_with_the_values_that_made_it(run_download):
    assert records_in({"first": run_download("first")})[0]["text"] == "first on cpu committed"


def test_a_downloaded_reader_carries_what_it_quotes_and_refuses_other_values(run_download):
    printed = outputs_of(run_download("index"))[0].text
    assert printed == "['first on cpu committed', 'second on cpu committed']\n"
    with pytest.raises(papermill.PapermillExecutionError, match="run this one in a clone"):
        run_download("index", profile="demo")


def test_the_citation_file_agrees_with_the_package_and_the_bibliography():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert citation["version"] == oodpaper.__version__
    (cited,), paper = citation["references"], parse_file(ROOT / "book/references.bib")
    paper = paper.entries["tajwar2021"]
    assert cited["title"] == re.sub("[{}]", "", paper.fields["title"])
    names = [f"{a['family-names']}, {a['given-names']}" for a in cited["authors"]]
    assert names == list(map(str, paper.persons["author"]))
