"""The whole book on the committed rows. Notebooks that `make book` has executed are reused."""

import pytest
from nbformat.v4 import new_notebook

from oodpaper.book import readme
from oodpaper.book.executed import execute_book, records_in
from tests.tiny_study import ROOT


@pytest.fixture(scope="module")
def executed():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        patch.delenv("OODPAPER_RESULTS", raising=False)
        return execute_book()


def test_no_guard_is_false_on_the_committed_rows(executed):
    records = records_in(executed)
    assert {"answer", "claim", "item"} <= {record["kind"] for record in records}
    assert [(r["page"], r["text"]) for r in records if r["kind"] == "dropped"] == []


def test_the_readmes_findings_are_those_of_the_committed_rows(executed):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert readme.with_findings(text, executed["index"]) == text, "run `oodpaper headline`"


def test_a_readme_without_the_marks_is_refused():
    with pytest.raises(ValueError, match="must have the lines"):
        readme.with_findings(f"# Title\n\n{readme.START}\n\nAll the rest.", new_notebook())
